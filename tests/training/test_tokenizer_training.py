"""The tokenizers of models that are trained from scratch."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

import hfkit
from hfkit.training.tokenizer_training import train_lossless_tokenizer

TEXTS = ["Älä mene, Tom.", "Tom ei mene.", "Mene, Tom!", "USA ei mene.", "iPhone", "كتب"]
ALPHABET = "abäö -.\n<>/s"


@pytest.fixture(scope="module")
def cased_tokenizer():
    return hfkit.train_tokenizer(TEXTS[:4] * 9 + TEXTS)


def test_train_tokenizer_lowercases_first_word_except_proper_noun(cased_tokenizer):
    tokenize = cased_tokenizer.tokenize
    assert tokenize("Mene Tom") == tokenize("mene Tom") == ["▁mene", "▁Tom"]
    assert tokenize("Tom") == ["▁Tom"]


@pytest.mark.parametrize("text", [*TEXTS, "Tom. Älä mene."])
def test_train_tokenizer_restores_case_in_decoding(cased_tokenizer, text):
    assert cased_tokenizer.decode(cased_tokenizer.encode(text), skip_special_tokens=True) == text


@given(st.lists(st.text("aäÄAb ,", min_size=1).map("a{}b".format), min_size=1))
def test_train_tokenizer_round_trips_lowercase_corpus(texts):
    tokenizer = hfkit.train_tokenizer(texts)
    actual = tokenizer.batch_decode(tokenizer(texts).input_ids, skip_special_tokens=True)
    assert actual == [" ".join(text.split()) for text in texts]


@pytest.mark.parametrize("tokenizer_type", ["char", "bpe:60", "word"])
@given(st.text(ALPHABET, max_size=30))
def test_train_lossless_tokenizer_falls_back_to_characters(tokenizer_type, text):
    tokenizer = train_lossless_tokenizer(["ab ab äö äö."] * 2, tokenizer_type, set(ALPHABET))
    token_ids = tokenizer(text, split_special_tokens=True).input_ids
    assert tokenizer.decode(token_ids, skip_special_tokens=True) == text
    assert len(tokenizer(" äö").input_ids) == (3 if tokenizer_type == "char" else 1)
