"""Exact match, token F1 and numeric match of short answers."""

from typing import Any

from hfkit.data.language import resolve_language
from hfkit.data.reasoning import find_answer_start
from hfkit.metrics.base import Corpus, MetricOptions, MetricScores
from hfkit.metrics.numbers import extract_number, find_marked_answer, is_number
from hfkit.metrics.squad import get_normalization_rules, score_answer
from hfkit.progress import pluralize
from hfkit.stats import Metric, build_mean_metric

_LABELS = {"exact_match": "exact match", "token_f1": "token F1", "numeric_match": "numeric match"}


def compute_scores(names: list[str], corpus: Corpus, options: MetricOptions) -> MetricScores:
    """Compute the metrics in `names` for each segment, as the maximum over its references.

    With `numeric_match`, a segment also has its extracted `number`, which is None if it has none.
    """
    texts = corpus.first_references
    if not any(character.isalpha() for text in texts for character in text):
        texts = corpus.sources or corpus.systems[0]
    language, notes = resolve_language(options.language, texts)
    references = [list(map(_get_final_answer, texts)) for texts in corpus.references]
    values: list[dict[str, list[Any]]] = [{} for _ in corpus.systems]
    if "numeric_match" in names:
        gold_numbers = [
            {extract_number(text, language) for text in texts} - {None}
            for texts in corpus.references
        ]
        if missing_count := gold_numbers.count(set()):
            notes.append(
                f"The reference has no number in {pluralize(missing_count, 'segment')}, "
                "which numeric match scores as no match."
            )
    for columns, hypotheses in zip(values, corpus.systems, strict=True):
        answers = [text[find_answer_start(text) :] for text in hypotheses]
        if text_names := [name for name in names if name != "numeric_match"]:
            scores = [
                _score_text(_get_final_answer(answer), texts, language)
                for answer, texts in zip(answers, references, strict=True)
            ]
            for name in text_names:
                columns[name] = [score[name.removeprefix("token_")] for score in scores]
        if "numeric_match" in names:
            numbers = [extract_number(answer, language) for answer in answers]
            columns["numeric_match"] = list(map(int, map(set.__contains__, gold_numbers, numbers)))
            columns["number"] = [None if number is None else float(number) for number in numbers]
    return MetricScores({"language": language}, [f"answers language:{language}"], values, notes)


def get_metrics(settings: dict[str, Any]) -> dict[str, Metric]:
    """Return the mean of each metric over the segments."""
    return {key: build_mean_metric(key, label) for key, label in _LABELS.items()}


def _score_text(answer: str, references: list[str], language: str) -> dict[str, float]:
    """Score as SQuAD does, except where its normalization would equate different answers."""
    rules, scores = get_normalization_rules(language), []
    bare_answer = answer.strip().removesuffix(".")
    for reference in references:
        if is_number(bare_answer) and is_number(reference):  # -5 is not 5, and 3.5 is not 35
            match = extract_number(answer, language) == extract_number(reference, language)
        elif score_answer("", [reference], rules)["exact_match"]:  # no token is left of A or +
            expected = reference.strip().casefold()
            match = bool(expected) and expected in (
                answer.strip().casefold(),
                bare_answer.casefold(),
            )
        else:
            scores.append(score_answer(answer, [reference], rules))
            continue
        scores.append({"exact_match": int(match), "f1": float(match)})
    return {key: max(score[key] for score in scores) for key in scores[0]}


def _get_final_answer(text: str) -> str:
    return find_marked_answer(text) or text
