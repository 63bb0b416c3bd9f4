"""METEOR against NLTK."""

from types import SimpleNamespace

from hypothesis import given
from metrics_support import CORPORA, match_exactly, split_corpus
from nltk.translate.meteor_score import meteor_score
from sacrebleu.metrics import BLEU

import hfkit


@given(CORPORA)
def test_meteor_matches_nltk(corpus):
    def tokenize_text(text):
        return BLEU().tokenizer(text).split()

    empty_wordnet = SimpleNamespace(synsets=lambda _: [])
    expected = [
        meteor_score(map(tokenize_text, references), tokenize_text(text), wordnet=empty_wordnet)
        for text, references in corpus
    ]
    result = hfkit.score(*split_corpus(corpus), "meteor", language="en")
    assert [item["meteor"] for item in result.items] == match_exactly(expected)


def test_meteor_matches_stems_without_wordnet():
    result = hfkit.score("the cats sat down", "the cat sat quietly", "meteor", language="en")
    assert result.metrics["meteor"].value == match_exactly(0.75 * (1 - 0.5 * (1 / 3) ** 3))
    assert "synonyms:no" in result.systems[0].signature
