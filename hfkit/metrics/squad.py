"""Exact match and token F1 as in SQuAD 2.0, with equivalent normalization for other languages."""

import string
from collections import Counter
from collections.abc import Sequence

import regex

from hfkit.data.language import UNSPACED_LANGUAGES, normalize_word, split_words
from hfkit.stats import build_mean_metric

METRICS = {
    "f1": build_mean_metric("f1", "F1"),
    "exact_match": build_mean_metric("exact_match", "exact match"),
}
_ASCII_PUNCTUATION = regex.escape(string.punctuation)
_UNICODE_PUNCTUATION = rf"[\p{{P}}\p{{Cf}}{_ASCII_PUNCTUATION}]"
# Maps the name of a rule set to its patterns for punctuation and for articles.
_IGNORED_PATTERNS = {
    "squad": (f"[{_ASCII_PUNCTUATION}]", r"\b(an?|the)\b"),
    "words": (_UNICODE_PUNCTUATION, r"\bال(?=\w\w)"),
    "letters": (_UNICODE_PUNCTUATION, r"\s"),
}


def get_normalization_rules(language: str) -> str:
    """Return the name of the rule set that `score_answer` should use for a language code."""
    return "squad" if language == "en" else "letters" if language in UNSPACED_LANGUAGES else "words"


def score_answer(
    prediction: str, gold_answers: Sequence[str], rules: str = "squad"
) -> dict[str, float]:
    """Return the maximum exact match and F1 of `prediction` over `gold_answers`.

    With no gold answers, only an empty prediction is correct. `rules` is a value of
    `get_normalization_rules`.
    """
    predicted = _tokenize_answer(prediction, rules)
    gold = [tokens for text in gold_answers if (tokens := _tokenize_answer(text, rules))] or [[]]
    return {
        "exact_match": int(predicted in gold),
        "f1": max(_compute_f1(predicted, tokens) for tokens in gold),
    }


def _tokenize_answer(text: str, rules: str) -> list[str]:
    punctuation, articles = _IGNORED_PATTERNS[rules]
    normalized = regex.sub(articles, " ", regex.sub(punctuation, "", normalize_word(text)))
    return split_words(normalized) if rules == "letters" else normalized.split()


def _compute_f1(predicted: list[str], gold: list[str]) -> float:
    if not (predicted and gold):
        return float(predicted == gold)
    return 2 * (Counter(predicted) & Counter(gold)).total() / (len(predicted) + len(gold))
