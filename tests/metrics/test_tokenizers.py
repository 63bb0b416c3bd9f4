"""The fast path of the 13a tokenizer against sacrebleu."""

import string
from itertools import product

from hypothesis import example, given, settings
from hypothesis import strategies as st
from sacrebleu.metrics import BLEU

from hfkit.metrics.tokenizers import tokenize_texts


@settings(max_examples=500)
@given(st.text("aÄ19.,-' \n\xa0" + string.punctuation + "0.,-" * 9, max_size=9), st.booleans())
@example("1..5 a...5 3.5, -1-2 &quot;a-\nb<skipped>", False)
def test_tokenize_texts_matches_13a(text, lowercase):
    bleu = BLEU(lowercase)
    assert tokenize_texts(bleu, [text]) == [bleu._preprocess_segment(text).split()]


def test_tokenize_texts_matches_13a_on_all_short_punctuation_sequences():
    texts, bleu = list(map("".join, product("a1.,-( ", repeat=5))), BLEU()
    assert tokenize_texts(bleu, texts) == [bleu._preprocess_segment(text).split() for text in texts]
