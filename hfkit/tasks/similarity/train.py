"""Fine-tuning sentence embeddings on scored pairs, positive pairs, triplets or sentences."""

from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
from sentence_transformers.base.evaluation import BaseEvaluator
from sentence_transformers.sentence_transformer import losses

from hfkit import stats
from hfkit.data.examples import Example
from hfkit.data.sentence_pairs import SCORED, UNPAIRED
from hfkit.engine.loading.sentence_transformers import find_embedder
from hfkit.engine.tokenization import encode_with_special_tokens, escape_special_tokens
from hfkit.inference.sentence_model import (
    PASSAGE,
    QUERY,
    get_prompts,
)
from hfkit.metrics.similarity import COMPARED_METRICS
from hfkit.results import Result
from hfkit.tasks.similarity import scoring
from hfkit.tasks.similarity.data import EmbeddingDataset
from hfkit.tasks.similarity.methods import compute_contrastive_vectors
from hfkit.training.arguments import TrainingDefaults
from hfkit.training.audit import AuditOptions
from hfkit.training.config import FinetuneConfig
from hfkit.training.contrastive import LOSS_NAME, ContrastiveLoss
from hfkit.training.run_directory import RunDirectory
from hfkit.training.sentence_encoder import ARGUMENTS_CLASS, USAGE, load_trainable_encoder
from hfkit.training.spec import (
    PreparedRun,
    TrainerComponents,
    TrainingSpec,
    build_trainer,
)


class _SimilarityEvaluator(BaseEvaluator):
    def __init__(self, pairs: list[Example], prompt: str) -> None:
        super().__init__()
        self.pairs, self.prompt = pairs, prompt

    def __call__(self, model: Any, **_: Any) -> dict[str, float]:
        texts = scoring.list_distinct_sentences(self.pairs)
        vectors = model.encode(texts, prompt=self.prompt, batch_size=64, show_progress_bar=False)
        items = scoring.build_items(self.pairs, vectors, 0)
        return stats.compute_metric_values(COMPARED_METRICS, items)


def prepare_run(config: FinetuneConfig) -> PreparedRun:
    """Build the Trainer, with a cosine loss for scored pairs and in-batch negatives otherwise."""
    data, is_scored = config.data, config.data.data_format == SCORED
    encoder = load_trainable_encoder(config)
    tokenizer, prompts = encoder.tokenizer, get_prompts(encoder.model)
    columns = [escape_special_tokens(tokenizer, texts) for texts in _build_columns(data, prompts)]
    row_lengths, truncated_count, sequences = encoder.measure_columns(columns)
    if is_scored:
        labels = np.array([example.label for example in data.train], dtype=np.float32)
        scores = ((labels - labels.min()) / np.ptp(labels)).tolist()
        loss, loss_name = losses.CosineSimilarityLoss(encoder.model), "CosineSimilarityLoss"
    else:
        scores, loss, loss_name = None, ContrastiveLoss(encoder.model, uses_cosine=True), LOSS_NAME

    def build_components(arguments: Any) -> TrainerComponents:
        texts = [prompts[None] + text for text in scoring.list_distinct_sentences(data.validation)]
        all_sequences = sequences + encode_with_special_tokens(tokenizer, texts)[0]
        evaluator = _SimilarityEvaluator(data.validation, prompts[None]) if texts else None
        return encoder.build_components(arguments, all_sequences, loss, columns, scores, evaluator)

    spec = TrainingSpec(
        task=scoring.TASK,
        data=data,
        tokenizer=tokenizer,
        row_lengths=row_lengths,
        defaults=_get_defaults(config, is_scored),
        arguments_class=ARGUMENTS_CLASS,
        eval_metric_names=list(COMPARED_METRICS),
        build_components=build_components,
        evaluate_model=partial(_evaluate_run, config),
        audit=AuditOptions(config.language, truncated_count),
        settings=encoder.settings | {"shape": data.data_format, "loss": loss_name},
        usage=USAGE,
    )
    return build_trainer(spec, config.arguments, config.options)


def _evaluate_run(config: FinetuneConfig, run: RunDirectory) -> Result:
    """Test the model saved in `run` against the base model."""
    data, options = config.data, config.options
    texts = scoring.list_distinct_sentences(data.test)
    models = {str(run.path): find_embedder(run.path, options), "before training": config.model}
    embeddings = [
        replace(compute_contrastive_vectors(model, texts, options), name=name, seconds=None)
        for name, model in models.items()
    ]
    return scoring.evaluate_similarity(data.test_name, data.test, embeddings, False, config.seed)


def _get_defaults(config: FinetuneConfig, is_scored: bool) -> TrainingDefaults:
    learning_rate, directory = config.tuning.learning_rate, getattr(config.model, "directory", None)
    is_plain_encoder = directory is not None and not (directory / "modules.json").exists()
    if is_plain_encoder and is_scored and config.tuning.name == "full":
        learning_rate *= 3  # unlike a trained embedding model, it needs large updates
    return TrainingDefaults(
        batch_size=16 if is_scored else 32,
        epochs=1,
        learning_rate=learning_rate,
        evaluation_count=4,
        max_epochs=10,
        # A repeated text would be a false in-batch negative.
        extra_kwargs={} if is_scored else {"batch_sampler": "no_duplicates"},
    )


def _build_columns(data: EmbeddingDataset, prompts: dict[str | None, str]) -> list[list[str]]:
    """An unpaired sentence is paired with itself, as in SimCSE: only the dropout differs."""
    rows = [example.texts * (2 if data.data_format == UNPAIRED else 1) for example in data.train]
    is_symmetric = data.data_format in (SCORED, UNPAIRED)
    roles = [None, None] if is_symmetric else [QUERY, PASSAGE, PASSAGE]
    columns = zip(roles, zip(*rows, strict=True), strict=False)
    return [[prompts[role] + text for text in texts] for role, texts in columns]
