"""Continued pretraining on plain text, with the causal or the masked objective."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from hfkit.data.examples import Example
from hfkit.engine.runner import ModelRunner
from hfkit.engine.tokenization import get_special_token_affixes, tokenize
from hfkit.errors import InputError
from hfkit.evaluation.builder import build_result
from hfkit.inference.language_models import find_bos_token_id, is_masked
from hfkit.inference.windows import build_overlapping_ranges
from hfkit.metrics.perplexity import get_metrics
from hfkit.results import Result, System, Table, describe_data
from hfkit.tasks.language_modeling.finetuning import train
from hfkit.tasks.language_modeling.inputs import PerplexityOptions
from hfkit.tasks.language_modeling.perplexity import score_model
from hfkit.training.audit import AuditOptions
from hfkit.training.config import FinetuneConfig
from hfkit.training.cuda_graphs import IGNORE_INDEX
from hfkit.training.model_card import ModelCardUsage
from hfkit.training.spec import PreparedRun, Row

_CAUSAL_RELATIVE_RATE, _MASKED_RELATIVE_RATE = 3e-3, 1e-3
_MASK_FRACTION = 0.15
_USAGE = """from transformers import pipeline

print(pipeline("{tag}", MODEL_PATH)("{prompt}"))"""


def prepare_run(config: FinetuneConfig) -> PreparedRun:
    """Tokenize the corpus of `config`, and build the Trainer for a copy of its model."""
    model, max_length = train.load_model(config)
    tokenizer, masked = model.loaded.tokenizer, is_masked(model.network.config)
    notes = []
    if masked:
        build_rows = partial(_build_masked_rows, tokenizer, max_length)
        notes.append(f"{model.loaded.name} is an encoder, so it trains the masked-LM objective.")
    else:
        bos_token_id = find_bos_token_id(tokenizer, model.network.config)
        build_rows = partial(_build_causal_rows, tokenizer, bos_token_id, max_length)
    train_rows, validation_rows = build_rows(config.data.train), build_rows(config.data.validation)
    if not train_rows:
        raise InputError(f"The tokenizer of {model.loaded.name} gives no tokens for the text.")
    if masked:  # with the same masks in every evaluation
        masked_rows = MaskedRows(tokenizer, config.seed, validation_rows, None)
        validation_rows = [masked_rows[index] for index in range(len(masked_rows))]
    tag, prompt = (
        ("fill-mask", f"… {tokenizer.mask_token} …") if masked else ("text-generation", "…")
    )
    return train.build_language_model_trainer(
        config,
        model,
        max_length,
        train_rows,
        validation_rows,
        relative_rate=_MASKED_RELATIVE_RATE if masked else _CAUSAL_RELATIVE_RATE,
        evaluate=partial(_evaluate, config, masked),
        audit=AuditOptions(config.language),
        usage=ModelCardUsage(tag, _USAGE.format(tag=tag, prompt=prompt)),
        mask_rows=partial(MaskedRows, tokenizer, config.seed) if masked else None,
        notes=notes,
    )


def _build_causal_rows(
    tokenizer: Any, bos_token_id: int | None, max_length: int, examples: list[Example]
) -> list[Row]:
    """Each token, and a final EOS, is a label once. Every window starts with BOS, as in scoring."""
    prefix, suffix = (
        np.array([] if token_id is None else [token_id], np.int32)
        for token_id in (bos_token_id, tokenizer.eos_token_id)
    )
    rows = []
    for tokens in tokenize(tokenizer, [example.texts[0] for example in examples]):
        ids = np.concatenate([tokens.ids, suffix])
        for span in build_overlapping_ranges(len(ids), max_length + 1 - len(prefix), overlap=1):
            window = np.concatenate([prefix, ids[span.start : span.stop]])
            labels = window[1:].copy()
            if span.start:  # the previous window predicts this token
                labels[: len(prefix)] = IGNORE_INDEX
            if len(labels):
                rows.append({"input_ids": window[:-1], "labels": labels})
    return rows


def _build_masked_rows(tokenizer: Any, max_length: int, examples: list[Example]) -> list[Row]:
    """Return unmasked windows, whose labels are the tokens that can be masked."""
    affixes = [np.array(ids, np.int32) for ids in get_special_token_affixes(tokenizer)]
    prefix_length, suffix_length = map(len, affixes)
    rows = []
    for tokens in tokenize(tokenizer, [example.texts[0] for example in examples]):
        capacity = max_length - prefix_length - suffix_length
        for span in build_overlapping_ranges(len(tokens.ids), capacity, overlap=0):
            ids = tokens.ids[span.start : span.stop]
            labels = np.pad(ids, (prefix_length, suffix_length), constant_values=IGNORE_INDEX)
            rows.append(
                {"input_ids": np.concatenate([affixes[0], ids, affixes[1]]), "labels": labels}
            )
    return rows


@dataclass(frozen=True)
class MaskedRows:
    """BERT's masking, which depends only on the seed, the row and the epoch of `sampler`."""

    tokenizer: Any
    seed: int
    rows: Sequence[Row]
    sampler: Any

    def __len__(self) -> int:
        return len(self.rows)

    def __getitem__(self, index: int) -> Row:
        row = self.rows[index]
        rng = np.random.default_rng(
            [self.seed, index, self.sampler.epoch + 1 if self.sampler else 0]
        )
        candidates = np.flatnonzero(row["labels"] != IGNORE_INDEX)
        count = max(1, int(_MASK_FRACTION * len(candidates) + rng.random()))
        selected, draws = rng.choice(candidates, count, replace=False), rng.random(count)
        input_ids, labels = row["input_ids"].copy(), np.full_like(row["labels"], IGNORE_INDEX)
        labels[selected] = input_ids[selected]
        # Of the selected tokens, 80% are masked, 10% are random and 10% are unchanged.
        input_ids[selected[draws < 0.9]] = rng.integers(len(self.tokenizer), size=sum(draws < 0.9))
        input_ids[selected[draws < 0.8]] = self.tokenizer.mask_token_id
        return {"input_ids": input_ids, "labels": labels}


def _evaluate(config: FinetuneConfig, masked: bool, compare_models: train.CompareModels) -> Result:
    """Score both models as `hfkit perplexity` does, on the test split and any retention texts."""
    data, options = config.data, PerplexityOptions(seed=config.seed)
    corpora = [(data.test_name, [example.texts[0] for example in data.test])]
    if data.retention:
        corpora.append((data.retention.name, data.retention.texts))

    def score_corpora(runner: ModelRunner) -> list[System]:
        return [
            score_model(runner.start_job(config.options), dict(enumerate(texts)), options).systems[
                0
            ]
            for _, texts in corpora
        ]

    metrics = {
        key: metric
        for key, metric in get_metrics(masked).items()
        if key.removeprefix("pseudo_") in ("perplexity", "bits_per_byte")
    }
    result, *retention_results = (
        build_result(
            "perplexity",
            describe_data(name, texts),
            [replace(after, metrics={}), replace(before, name=train.BASE_SYSTEM_NAME, metrics={})],
            metrics=metrics,
            seed=config.seed,
        )
        for (name, texts), after, before in zip(
            corpora, *compare_models(score_corpora), strict=True
        )
    )
    return replace(result, tables=[_build_retention_table(r, metrics) for r in retention_results])


def _build_retention_table(result: Result, metrics: dict[str, Any]) -> Table:
    rows = []
    for test in result.comparisons:
        after, before = (system.metrics[test.metric].value or 0 for system in result.systems)
        metric, change = metrics[test.metric], f"{after / before - 1:+.1%}"
        p_value = None if test.p_value is None else float(f"{test.p_value:.2g}")
        rows.append(
            [metric.label, *(round(v, metric.digits) for v in (before, after)), change, p_value]
        )
    return Table("Forgetting on the retention texts", ["", "before", "after", "change", "p"], rows)
