"""Per-row language identification with py3langid."""

import random
from collections import Counter
from collections.abc import Collection, Sequence

_MAX_ROWS = 200
_MAX_CHARACTERS = 300  # per row
# Log-likelihood ratio, in nats, above which a row is not in a given language. py3langid ranks
# another language first for most single English words, but by less than this margin.
_MIN_MARGIN = 10.0
_MIN_COMMON_LANGUAGE_MARGIN = 5.0  # fewer alternatives give fewer false positives
_MIN_CANDIDATE_FRACTION = 0.1
# "No linguistic content", and varieties that outrank standard English or Arabic on short rows.
_EXCLUDED_LANGUAGES = ("zxx", "pcm", "ary", "arz")

LanguageScores = dict[str, float]


def count_row_languages(texts: Sequence[str]) -> Counter[str]:
    """Count the rows of each language in a seeded sample of `texts`. Rows need a letter to count.

    A short row is ambiguous among all languages, so each row is assigned to the best of a few
    candidates. The first candidate fits the whole sample best. Another is added while at least
    `_MIN_CANDIDATE_FRACTION` of the rows are clearly in none of the candidates.
    """
    indices = random.Random(0).sample(range(len(texts)), min(len(texts), _MAX_ROWS))
    sample = dict(enumerate(texts[index][:_MAX_CHARACTERS] for index in indices))
    rows = {index: scores for index, text in sample.items() if (scores := _score_languages(text))}
    candidates: list[str] = []
    unmatched = list(rows)
    while unmatched and len(unmatched) >= _MIN_CANDIDATE_FRACTION * len(rows):
        pooled = _score_languages(" ".join(sample[index] for index in unmatched))
        ranking = pooled or rows[unmatched[0]]
        candidates.append(next(code for code in ranking if code not in candidates))
        unmatched = [i for i in unmatched if _get_margin(rows[i], candidates[-1]) > _MIN_MARGIN]
    return Counter(max(candidates, key=scores.__getitem__) for scores in rows.values())


def is_non_english(text: str, common_languages: Collection[str]) -> bool:
    """Whether `text` alone rules out English. One of `common_languages` needs less evidence."""
    if not (scores := _score_languages(text[:_MAX_CHARACTERS])):
        return False
    common_scores = {code: scores[code] for code in ("en", *common_languages)}
    return (
        _get_margin(scores, "en") > _MIN_MARGIN
        or _get_margin(common_scores, "en") > _MIN_COMMON_LANGUAGE_MARGIN
    )


def _get_margin(scores: LanguageScores, language: str) -> float:
    return max(scores.values()) - scores[language]


def _score_languages(text: str) -> LanguageScores:
    """Return each language's log-likelihood, best first; empty if `text` has no known n-gram."""
    import py3langid

    if not any(map(str.isalpha, text)):
        return {}
    ranking = py3langid.rank(text)
    if ranking[0][1] == ranking[-1][1]:
        return {}
    return {code: score for code, score in ranking if code not in _EXCLUDED_LANGUAGES}
