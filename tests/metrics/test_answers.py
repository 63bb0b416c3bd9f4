"""Exact match, token F1 and numeric match."""

import gzip
import json
from fractions import Fraction

import pytest
from hypothesis import given
from hypothesis import strategies as st
from torchmetrics.functional.text import squad

import hfkit
from hfkit.metrics.numbers import extract_number


@pytest.mark.parametrize(
    ("text", "language", "expected"),
    [
        ("Yhteensä 1 250 euroa.", "fi", "1250"),
        ("12\u202f500,50 kr", "sv", "12500.5"),
        ("Tulos on −7,25.", "fi", "-7.25"),
        ("2,5", "en", "2.5"),
        ("1,200", "en", "1200"),
        ("1,200", "fi", "1.2"),
        ("1.200", "fi", "1.2"),
        ("1.200", "de", "1200"),
        ("0,125", "en", "0.125"),
        ("It costs $1,200.00.", "fi", "1200"),
        ("a loss of -$29.00", "en", "-29"),
        ("الجواب هو ١٨", "ar", "18"),
        ("١٬٢٠٠٫٥", "ar", "1200.5"),
        ("١٫٢٠٠", "ar", "1.2"),
        (r"So \boxed{15} after 3 steps", "en", "15"),
        (r"\boxed{1{,}200 \text{ m}} in 2 h", "en", "1200"),
        (r"\boxed{-\frac{3}{4}}", "en", "-0.75"),
        ("The area is 12 m^2", "en", "12"),
        ("5 km2", "en", "5"),
        ("3x4", "en", "4"),
        ("The answer on day 3 was 7", "en", "7"),
        ("3/4", "en", "0.75"),
        ("It is .5", "en", "0.5"),
        ("1e-05", "en", "0.00001"),
        ("10-3", "en", "3"),
        ("The primes are 2,3,5", "en", "5"),
        ("In 2020 100 came", "en", "100"),
        ("The answer is 12 eggs in 2 boxes.", "en", "12"),
        ("**Answer:** 3 + 4 = 7 apples for 2 people", "en", "7"),
        ("Vastaus: 4 omenaa 2 korissa", "fi", "4"),
        ("5 + 3\n#### 8", "en", "8"),
        ("#### 1. First step\nShe has 9", "en", "9"),
        ("Answer: Tom has 3 bags. Each has 4 pears. So he has 12.", "en", "12"),
    ],
)
def test_number_is_extracted_by_value(text, language, expected):
    assert extract_number(text, language) == Fraction(expected)


@given(st.integers(-(10**12), 10**12), st.sampled_from([",.en", " ,fi", ".,de", "٬٫ar"]))
def test_formatted_number_round_trips(cents, locale):
    digits = "٠١٢٣٤٥٦٧٨٩" if locale[2:] == "ar" else "0123456789"
    text = f"{cents / 100:,.2f}".translate(str.maketrans(",.0123456789", locale[:2] + digits))
    assert extract_number(f"7 + x → {text}.", locale[2:]) == Fraction(cents, 100)


@given(st.text("0123456789٤.,٫٬، -/\\{}=#\n", max_size=25))
def test_any_text_with_a_digit_has_a_number(text):
    assert (extract_number(text) is not None) == any(map(str.isdecimal, text))


@pytest.mark.parametrize(
    "text",
    ["9" * 100_000, r"\boxed{2\sqrt{3}}", r"\boxed{10^{3}}", r"\boxed{\frac{\sqrt{3}}{2}}"],
    ids=lambda text: text[:20],
)
def test_repetition_loop_or_expression_has_no_number(text):
    assert extract_number(text) is None


def test_numeric_match_agrees_with_gsm8k_flags(data):
    with gzip.open(data / "generation/gsm8k/example_model_solutions.jsonl.gz") as file:
        rows = list(map(json.loads, file))
    names = [name for name in rows[0] if name[0].isdigit()]
    hypotheses = {name: [row[name]["solution"] for row in rows] for name in names}
    result = hfkit.score(hypotheses, [row["ground_truth"] for row in rows], "numeric_match")
    matches = [[item["numeric_match"] for item in system.items] for system in result.systems]
    assert matches == [[row[name]["is_correct"] for row in rows] for name in names]
    assert list(map(sum, matches)) == [45, 75, 65, 110]


def test_english_scores_equal_squad():
    answers = ["The Eiffel Tower.", "in Paris, France", "a dog"]
    references = [["Eiffel tower"], ["Paris", "in the capital of France"], ["the cat"]]
    expected = squad(
        [{"prediction_text": text, "id": str(i)} for i, text in enumerate(answers)],
        [{"answers": {"text": texts}, "id": str(i)} for i, texts in enumerate(references)],
    )
    metrics = hfkit.score(answers, references, ["exact_match", "token_f1"], language="en").metrics
    assert 100 * metrics["exact_match"].value == pytest.approx(float(expected["exact_match"]))
    assert 100 * metrics["token_f1"].value == pytest.approx(float(expected["f1"]))


@pytest.mark.parametrize(
    ("answer", "reference", "language", "expected"),
    [
        ("قاهرة", "القَاهِرَة،", None, 1),
        ("فيتامين a", "فيتامين", None, 0),
        ("", "A", "en", 0),
        ("a.", "A", "en", 1),
        ("<", "+", "en", 0),
        ("-5", "5", "en", 0),
        ("3.5", "35", "en", 0),
        ("1,200.", "1200", "en", 1),
        ("vitamin A", "vitamin", "sv", 0),
        ("<think>Oslo?</think> Helsinki", "helsinki", "fi", 1),
        ("<think>Helsinki", "helsinki", "fi", 0),
    ],
)
def test_normalization_follows_the_language(answer, reference, language, expected):
    result = hfkit.score([answer], [reference], "exact_match", language=language)
    assert result.metrics["exact_match"].value == expected
