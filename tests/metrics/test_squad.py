"""SQuAD exact match and F1, with torchmetrics as the reference."""

import pytest
from hypothesis import given
from hypothesis import strategies as st
from torchmetrics.functional.text import squad

from hfkit.metrics.squad import score_answer

WORDS = st.sampled_from(["The", "a", "cat", "Cat,", "ä", "an-t", "!", "5"])
PHRASES = st.lists(WORDS).map(" ".join)
GOLD_ANSWERS = st.lists(PHRASES.map("x {}".format), min_size=1, max_size=3)


@given(PHRASES, GOLD_ANSWERS)
def test_score_answer_matches_torchmetrics(prediction, gold_answers):
    target = {"id": "0", "answers": {"text": gold_answers, "answer_start": [0]}}
    percentages = squad({"id": "0", "prediction_text": prediction}, target)
    expected = {name: value.item() / 100 for name, value in percentages.items()}
    assert score_answer(prediction, gold_answers) == pytest.approx(expected)


@given(GOLD_ANSWERS)
def test_score_answer_ignores_case(gold_answers):
    assert score_answer(gold_answers[0].upper(), gold_answers) == {"exact_match": 1, "f1": 1}


def test_score_answer_requires_empty_prediction_for_unanswerable_question():
    assert score_answer("", [])["f1"] == 1
    assert score_answer("cat", [])["f1"] == 0


def test_score_answer_supports_character_tokenization():
    assert score_answer("北京市", ["北京"], "letters")["f1"] == pytest.approx(0.8)
