"""Fine-tuning a retriever with in-batch negatives and mined hard negatives."""

import random
from collections import defaultdict
from functools import partial
from typing import Any

import numpy as np

from hfkit import stats
from hfkit.data.language import VOWEL_MARKS
from hfkit.engine.loading.sentence_transformers import find_embedder
from hfkit.engine.tokenization import escape_special_tokens
from hfkit.errors import InputError
from hfkit.evaluation.builder import build_result
from hfkit.inference.sentence_model import PASSAGE, QUERY, get_prompts
from hfkit.metrics.retrieval import METRICS
from hfkit.results import Result, System, Table
from hfkit.tasks.retrieval import systems
from hfkit.tasks.retrieval.bm25 import Bm25Retriever, select_analyzer
from hfkit.tasks.retrieval.dense import build_dense_retriever
from hfkit.tasks.retrieval.ranking import Retriever
from hfkit.tasks.retrieval.training_data import RetrievalDataset
from hfkit.training.arguments import TrainingDefaults
from hfkit.training.audit import AuditOptions
from hfkit.training.config import FinetuneConfig
from hfkit.training.contrastive import LOSS_NAME, ContrastiveLoss
from hfkit.training.run_directory import RunDirectory
from hfkit.training.sentence_encoder import (
    ARGUMENTS_CLASS,
    USAGE,
    load_trainable_encoder,
)
from hfkit.training.spec import PreparedRun, TrainerComponents, TrainingSpec, build_trainer

_DEFAULT_NEGATIVE_COUNT = 1
_MINING_POOL_SIZE = 10  # the top documents, besides the positives, from which negatives are drawn
_SUBSET_TITLE = "nDCG@10 by whether a relevant document was a training positive"

Row = tuple[str, ...]  # a query, a positive, and any negatives


def prepare_run(config: FinetuneConfig) -> PreparedRun:
    """Build the Trainer, on pairs with hard negatives that BM25 has mined, as in DPR."""
    data: RetrievalDataset = config.data
    negative_count = config.task_options.get("negatives", _DEFAULT_NEGATIVE_COUNT)
    if negative_count < 0:
        raise InputError(f"--negatives must be at least 0, not {negative_count}.")
    is_separate = bool(config.task_options.get("separate_encoders"))
    encoder = load_trainable_encoder(config, is_separate)
    texts = list(data.collection.documents.values())
    bm25 = Bm25Retriever(texts, select_analyzer(config.language, texts))
    rows = build_training_rows(data, bm25, negative_count, config.seed)
    prompts = get_prompts(encoder.model)
    columns = [
        [prompts[PASSAGE if index else QUERY] + VOWEL_MARKS.sub("", text) for text in column]
        for index, column in enumerate(zip(*rows, strict=True))
    ]
    columns = [escape_special_tokens(encoder.tokenizer, column) for column in columns]
    row_lengths, truncated_count, sequences = encoder.measure_columns(columns)

    def build_components(arguments: Any) -> TrainerComponents:
        encoder.disable_dropout()
        loss = ContrastiveLoss(encoder.model, encoder.model.similarity_fn_name != "dot")
        return encoder.build_components(arguments, sequences, loss, columns)

    routes = {f"text{index}": "document" if index else "query" for index in range(len(columns))}
    spec = TrainingSpec(
        task=systems.TASK,
        data=data,
        tokenizer=encoder.tokenizer,
        row_lengths=row_lengths,
        defaults=TrainingDefaults(
            batch_size=16,
            epochs=2 if len(data.train) < 5000 else 1,
            # The best rate falls with the width; that of `tuning` suits a hidden size of 768.
            learning_rate=config.tuning.learning_rate * min(2, 768 / encoder.hidden_size),
            evaluation_count=4,
            min_steps=50,
            max_epochs=10,
            extra_kwargs={"router_mapping": routes} if encoder.has_router else {},
        ),
        arguments_class=ARGUMENTS_CLASS,
        eval_metric_names=[],
        build_components=build_components,
        evaluate_model=partial(_evaluate_run, config, bm25),
        audit=AuditOptions(config.language, truncated_count),
        settings=encoder.settings
        | {
            "loss": LOSS_NAME,
            "negatives": len(columns) - 2,
            "separate_encoders": encoder.has_router,
        },
        usage=USAGE,
        notes=[
            f"Testing embeds the {len(texts):,} documents with both the base model and the trained "
            "one, which the time estimate does not include."
        ],
    )
    return build_trainer(spec, config.arguments, config.options)


def build_training_rows(
    data: RetrievalDataset, retriever: Retriever, negative_count: int, seed: int
) -> list[Row]:
    """Return each training pair with `negative_count` documents that are not its query's positives.

    They are drawn from the top hits of `retriever` and, if it has too few, from random documents.
    """
    texts, positives = list(data.collection.documents.values()), defaultdict(set)
    for example in data.train:
        positives[example.texts[0]].add(example.texts[1])
    distinct_texts, max_positive_count = (
        list(dict.fromkeys(texts)),
        max(map(len, positives.values())),
    )
    negative_count = min(negative_count, len(distinct_texts) - max_positive_count)
    if not negative_count:
        return [example.texts for example in data.train]
    pool_size, generator, pools = (
        max(_MINING_POOL_SIZE, 2 * negative_count),
        random.Random(seed),
        {},
    )
    depth = min(pool_size + max_positive_count, len(distinct_texts))
    rankings = systems.retrieve(retriever, data.collection, data.train_queries, depth)
    for query, ranking in zip(data.train_queries, rankings, strict=True):
        hits = [texts[candidate.index] for candidate in ranking]
        candidates = dict.fromkeys(hits + generator.sample(distinct_texts, depth))
        pools[query.text] = [t for t in candidates if t not in positives[query.text]][:pool_size]
    return [
        (*example.texts, *generator.sample(pools[example.texts[0]], negative_count))
        for example in data.train
    ]


def _evaluate_run(config: FinetuneConfig, bm25: Retriever, run: RunDirectory) -> Result:
    """Test the model saved in `run` against the base model and BM25."""
    data: RetrievalDataset = config.data
    collection, queries = data.collection, data.test_queries
    models = {
        str(run.path): find_embedder(run.path, config.options),
        "before training": config.model,
    }
    texts, runs, notes = list(collection.documents.values()), [], []
    for name, model in models.items():
        dense = build_dense_retriever(
            model,
            texts,
            config.options,
            None,
            not collection.has_qrels,
            use_cache=model is config.model,
        )
        runs.append(systems.run_retriever(name, dense, collection, queries, dense.model_info))
        notes = dense.notes
    runs.append(systems.run_retriever("BM25", bm25, collection, queries))
    scored = [system_run.to_system(collection, queries) for system_run in runs]
    parts = [
        *_compare_subsets(data, scored, config.seed),
        systems.build_worst_query_table(runs[0], scored[0], collection, queries),
    ]
    description = systems.describe_queries(data.test_name, collection, queries)
    return build_result(
        systems.TASK, description, scored, metrics=METRICS, parts=parts, notes=notes,
        seed=config.seed,
    )  # fmt: skip


def _compare_subsets(data: RetrievalDataset, scored: list[System], seed: int) -> list[Table | str]:
    """Separate the gain on documents that training has seen, which is partly memorization."""
    seen_ids = {name for query in data.train_queries for name in query.positives}
    is_seen = np.array([not seen_ids.isdisjoint(query.positives) for query in data.test_queries])
    metrics, rows, notes = {"ndcg@10": METRICS["ndcg@10"]}, [], list[str]()
    for label, mask in (("yes", is_seen), ("no", ~is_seen)):
        if mask.any():
            subsets = [
                System("", None, {}, "", {}, [system.items[i] for i in np.flatnonzero(mask)])
                for system in scored
            ]
            means = [stats.compute_metric_values(metrics, s.items)["ndcg@10"] for s in subsets]
            [test] = stats.run_paired_tests(metrics, subsets[0], subsets[1], seed)
            p_value = test.p_value and round(test.p_value, 4)
            rows.append([label, int(mask.sum()), *(round(mean, 4) for mean in means), p_value])
            if label == "no" and means[0] < means[1]:
                notes.append(
                    f"On queries whose documents were not training positives, nDCG@10 fell from "
                    f"{means[1]:.4f} to {means[0]:.4f}. If such queries are typical, keep the base "
                    "model, or lower --epochs or --learning-rate."
                )
    columns = ["training positive", "queries", "after", "before", "BM25", "p (after, before)"]
    return [Table(_SUBSET_TITLE, columns, rows), *notes]
