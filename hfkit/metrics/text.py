"""Scoring generated text against references, for `hfkit score` and for training."""

import re
import unicodedata
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from hfkit import stats
from hfkit.data.columns import DIRECTION_MARKS
from hfkit.data.language import VOWEL_MARKS, has_vowel_marks
from hfkit.metrics.base import Corpus, MetricOptions
from hfkit.metrics.registry import describe_unused_options, group_by_module, import_text_metric
from hfkit.progress import pluralize
from hfkit.results import Comparison, Estimate, Figure, System, Table, describe_data

_SENTENCE_TAG = re.compile("</?t>")


@dataclass(frozen=True)
class ScoredSystems:
    """The output of `score_systems`."""

    systems: list[System]
    metrics: dict[str, stats.Metric]
    references: list[list[str]]  # after normalization
    notes: list[str]
    explanation: list[Table | Figure]

    def describe_data(self, name: str) -> dict[str, Any]:
        """Return a Result's `data`. The order of a segment's references does not affect it."""
        return describe_data(name, list(map(sorted, self.references)))

    def run_paired_tests(self, seed: int) -> list[Comparison]:
        """Test each other system against the first, on the primary metrics."""
        first, *others = self.systems
        metrics = {key: metric for key, metric in self.metrics.items() if metric.is_primary}
        return [
            test for other in others for test in stats.run_paired_tests(metrics, first, other, seed)
        ]


def score_systems(
    names: Sequence[str],
    corpus: Corpus,
    metrics: list[str],
    options: MetricOptions,
    normalize: bool = True,
    seed: int = 0,
) -> ScoredSystems:
    """Score each system of `corpus`, with bootstrap confidence intervals drawn from `seed`.

    `names` are the system names, and `metrics` are values of --metric. `normalize` applies NFC and
    removes Unicode direction marks.
    """
    names_by_module = group_by_module(metrics)
    corpus, normalizations, notes = _normalize_corpus(corpus, normalize, options.vowel_marks)
    if names_by_module.keys() - {"rouge", "modules"}:
        notes += _describe_vowel_mark_mismatches(names, corpus)
    notes += describe_unused_options(options, names_by_module)
    modules = {name: import_text_metric(name) for name in names_by_module}
    scores_by_module = {
        name: module.compute_scores(names_by_module[name], corpus, options)
        for name, module in modules.items()
    }
    all_scores = scores_by_module.values()
    settings = {name: scores.settings for name, scores in scores_by_module.items()}
    settings["text"] = {"normalize": normalize, "vowel_marks": options.vowel_marks}
    signature = "; ".join(
        [line for scores in all_scores for line in scores.signatures] + normalizations
    )
    metrics_by_key = {
        key: metric
        for name, scores in scores_by_module.items()
        for key, metric in modules[name].get_metrics(scores.settings).items()
        if key in scores.values[0]
    }

    systems = []
    for index, (name, hypotheses) in enumerate(zip(names, corpus.systems, strict=True)):
        columns = {
            "id": range(len(hypotheses)),
            "text": hypotheses,
            "references": corpus.references,
            **{
                key: column for scores in all_scores for key, column in scores.values[index].items()
            },
        }
        items = [
            dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)
        ]
        estimates = stats.bootstrap_metrics(metrics_by_key, items, seed) | {
            key: Estimate(stats.to_finite_or_none(value))
            for scores in all_scores
            if scores.corpus_scores
            for key, value in scores.corpus_scores[index].items()
        }
        systems.append(System(name, None, settings, signature, estimates, items))
        if empty_count := sum(not text.strip() for text in hypotheses):
            notes.append(
                f"{name} has {pluralize(empty_count, 'empty segment')}, scored as no match."
            )
    notes += [note for scores in all_scores for note in scores.notes]
    explanation = [element for scores in all_scores for element in scores.explanation]
    return ScoredSystems(
        systems, metrics_by_key, corpus.references, list(dict.fromkeys(notes)), explanation
    )


def compute_metrics(
    tokenizer: Any, metrics: Sequence[str] = (), **options: Any
) -> Callable[[Any], dict[str, float]]:
    """Return a `compute_metrics` callback for a Seq2SeqTrainer with `predict_with_generate=True`.

    `tokenizer` decodes the predictions and labels, ignoring the padding value -100. `metrics` and
    `options` are as in `hfkit.score`.
    """
    metric_names = [metrics] if isinstance(metrics, str) else list(metrics)
    metric_options = MetricOptions.from_keywords(**options)
    group_by_module(metric_names)  # raises for an unknown name now, not after the first epoch

    def decode_ids(ids: Any) -> list[str]:
        ids = np.asarray(ids[0] if isinstance(ids, tuple) else ids)
        if ids.ndim != 2:
            raise ValueError("Got logits, not token ids: set predict_with_generate=True.")
        return [tokenizer.decode(row[row >= 0], skip_special_tokens=True).strip() for row in ids]

    def score_predictions(eval_prediction: Any) -> dict[str, float]:
        references = [[text] for text in decode_ids(eval_prediction.label_ids)]
        corpus = Corpus([decode_ids(eval_prediction.predictions)], references)
        [system] = score_systems(["model"], corpus, metric_names, metric_options).systems
        return {
            key: estimate.value
            for key, estimate in system.metrics.items()
            if estimate.value is not None
        }

    return score_predictions


def _normalize_corpus(
    corpus: Corpus, normalize: bool, keep_vowel_marks: bool
) -> tuple[Corpus, list[str], list[str]]:
    """Return the normalized corpus, the signature entries of the applied steps, and notes."""
    normalizations = set()

    def normalize_text(text: str) -> str:
        if normalize and not text.isascii() and DIRECTION_MARKS.search(text):
            normalizations.add("direction-marks:removed")
            text = DIRECTION_MARKS.sub("", text)
        if normalize and not unicodedata.is_normalized("NFC", text):
            normalizations.add("unicode:NFC")
            text = unicodedata.normalize("NFC", text)
        if not keep_vowel_marks:
            normalizations.add("vowel-marks:removed")
            text = VOWEL_MARKS.sub("", text)
        if "</t>" in text and "<t>" in text:
            normalizations.add("sentence-marks:<t>")
            # The trailing newline disables sentence splitting, even for a single tagged sentence.
            sentences = filter(None, map(str.strip, _SENTENCE_TAG.split(text)))
            text = "".join(f"{sentence}\n" for sentence in sentences)
        return text

    systems = [list(map(normalize_text, column)) for column in corpus.systems]
    references = [
        [normalize_text(text) for text in texts if text.strip()] or [""]
        for texts in corpus.references
    ]
    notes = []
    if empty_count := references.count([""]):
        notes.append(
            f"The reference is empty in {pluralize(empty_count, 'segment')}: chrF skips those, "
            "and the other metrics score them as no match."
        )
    if len(set(map(len, references))) > 1:
        notes.append("Segments have different numbers of references; blank references are ignored.")
    return Corpus(systems, references, corpus.sources), sorted(normalizations), notes


def _describe_vowel_mark_mismatches(names: Sequence[str], corpus: Corpus) -> list[str]:
    references_have_marks = has_vowel_marks(corpus.first_references)
    return [
        f"Arabic vowel marks occur in only one of {name} and the references, and count as "
        "mismatches. hfkit score --no-vowel-marks removes them from both."
        for name, hypotheses in zip(names, corpus.systems, strict=True)
        if has_vowel_marks(hypotheses) != references_have_marks
    ]
