"""BERTScore, with bert-score's layers and baselines. Only `compute_scores` imports torch."""

from typing import Any

from hfkit.data.language import resolve_language
from hfkit.engine.defaults import get_default_encoder
from hfkit.engine.loading.checkpoints import resolve_checkpoint
from hfkit.errors import InputError
from hfkit.metrics.base import Corpus, MetricOptions, MetricScores
from hfkit.stats import Metric, build_mean_metric

_LABELS = {
    "bertscore_precision": "BERTScore precision",
    "bertscore_recall": "BERTScore recall",
    "bertscore_f1": "BERTScore",
}


def compute_scores(names: list[str], corpus: Corpus, options: MetricOptions) -> MetricScores:
    """Compute BERTScore with `options.model`, or with the language's default encoder."""
    if options.idf and len(set(corpus.first_references)) < 2:
        raise InputError(
            "--idf computes its weights from the references, so it requires at least 2 distinct "
            "references."
        )
    model, language, notes = options.model, "", list[str]()
    if model is None or options.rescale:
        language, notes = resolve_language(options.language, corpus.first_references)
    hint = "For a small encoder, add --model distilbert/distilbert-base-multilingual-cased."
    model = resolve_checkpoint(
        get_default_encoder("bertscore", language) if model is None else model,
        options.model_options,
        hint,
    )

    from hfkit.metrics.bertscore.matching import compute_bertscore

    scores = compute_bertscore(model, language, corpus, options, list(_LABELS))
    scores.notes[:0] = notes
    return scores


def get_metrics(settings: dict[str, Any]) -> dict[str, Metric]:
    """Return the mean precision, recall and F1. Only F1 is a primary metric."""
    return {
        key: build_mean_metric(key, label, key == "bertscore_f1") for key, label in _LABELS.items()
    }
