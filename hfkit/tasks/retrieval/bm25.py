"""BM25 on bm25s, with an analyzer for each language. Does not import torch."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cache, partial
from itertools import chain, count, pairwise
from typing import Any

import bm25s
import numpy as np

from hfkit.data.language import UNSPACED_LANGUAGES, detect_script, split_words
from hfkit.inference.windows import build_overlapping_ranges
from hfkit.tasks.retrieval.ranking import Scores

_K1, _B = 1.5, 0.75
_NGRAM_LENGTH = 4
_PASSAGE_CHARACTERS = 1000
_ARABIC_VARIANTS = str.maketrans("أإآٱىة", "اااايه")


@dataclass(frozen=True)
class Analyzer:
    name: str
    split_terms: Callable[[str], list[str]]


def select_analyzer(language: str, texts: list[str]) -> Analyzer:
    """Return the analyzer for the code `language` and the script of `texts`.

    English gets stems without stop words. Other languages get character n-grams, which also match
    the parts of compounds and the words behind clitics.
    """
    if language in (*UNSPACED_LANGUAGES, "ko") or detect_script(texts) != "spaced":
        return Analyzer("character 1-2-grams", _split_bigrams)
    if language == "en":
        import Stemmer

        stem_word, stop_words = Stemmer.Stemmer("english").stemWord, bm25s.stopwords.STOPWORDS_EN
        name = "english stems"

        def convert_word(word: str) -> list[str]:
            return [] if word in stop_words else [stem_word(word)]
    else:
        name, convert_word = f"character {_NGRAM_LENGTH}-grams", _split_ngrams
    convert = cache(convert_word)
    return Analyzer(name, lambda text: list(chain.from_iterable(map(convert, _split_words(text)))))


class Bm25Retriever:
    """Lucene's variant of BM25 on whole documents. A document with no query term is not a hit."""

    def __init__(self, texts: list[str], analyzer: Analyzer) -> None:
        self._texts, self._analyzer = texts, analyzer
        self.settings: dict[str, Any] = {"analyzer": analyzer.name, "k1": _K1, "b": _B}
        self.has_passages = max(map(len, texts)) > _PASSAGE_CHARACTERS
        vocabulary = defaultdict[str, int](count().__next__)
        term_ids = [list(map(vocabulary.__getitem__, analyzer.split_terms(t))) for t in texts]
        self._vocabulary, self._index = dict(vocabulary), bm25s.BM25(k1=_K1, b=_B)
        if vocabulary:
            self._index.index((term_ids, self._vocabulary), False, show_progress=False)

    def score(self, queries: list[str]) -> Iterator[Scores]:
        for query in queries:
            terms = [term for term in self._analyzer.split_terms(query) if term in self._vocabulary]
            values = self._index.get_scores(terms) if terms else np.zeros(len(self._texts), "f")
            values[values == 0] = -np.inf
            yield Scores(values, partial(self._find_passage, terms))

    def _find_passage(self, terms: list[str], index: int) -> str:
        """Return the window whose distinct query `terms` have the highest total IDF."""
        text, boundaries = self._texts[index], self._index.scores["indptr"]
        if len(text) <= _PASSAGE_CHARACTERS:
            return text
        term_ids = np.array([self._vocabulary[term] for term in terms])
        weights = np.log1p(len(self._texts) / (boundaries[term_ids + 1] - boundaries[term_ids]))

        def weigh_passage(passage: str) -> float:
            passage_terms = set(self._analyzer.split_terms(passage))
            return weights[[term in passage_terms for term in terms]].sum()

        ranges = build_overlapping_ranges(len(text), _PASSAGE_CHARACTERS, _PASSAGE_CHARACTERS // 4)
        return max((_trim_to_words(text, span) for span in ranges), key=weigh_passage)


def _trim_to_words(text: str, span: range) -> str:
    passage = text[span.start : span.stop]
    if span.start:
        passage = re.sub(r"^\S{0,50}\s+", "", passage)
    return re.sub(r"\s\S{0,50}$", "", passage) if span.stop < len(text) else passage


def _split_words(text: str) -> list[str]:
    """NFKC also maps the ligatures and Arabic presentation forms of text from a PDF."""
    return split_words(unicodedata.normalize("NFKC", text))


def _split_ngrams(word: str) -> list[str]:
    padded = f" {word.translate(_ARABIC_VARIANTS)} "
    starts = range(max(1, len(padded) - _NGRAM_LENGTH + 1))
    return [padded[start : start + _NGRAM_LENGTH] for start in starts]


def _split_bigrams(text: str) -> list[str]:
    """Return the characters of unspaced scripts and Hangul, other words, and adjacent pairs."""
    units = _split_words(re.sub("[가-힣]", r"\g<0> ", unicodedata.normalize("NFC", text)))
    return [*units, *map(" ".join, pairwise(units))]
