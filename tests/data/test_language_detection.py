"""Per-row language detection. The texts of this file are model-labelled."""

import random

import pytest

import hfkit
from hfkit.data.language import detect_language, find_non_english, resolve_language

FINNISH = [
    "Kiitos paljon", "Liian hidas", "Ihan ok", "Hyvä tuote", "Rikki heti", "Toimii hyvin",
    "Liian kallis",
]  # fmt: skip
SWEDISH = [
    "Tack så mycket",
    "För långsamt",
    "Gick sönder direkt",
    "Fungerar bra",
    "Alldeles för dyr",
]
ARABIC = ["شكرا جزيلا", "بطيء جدا", "منتج جيد", "يعمل بشكل جيد"]
ENGLISH = [
    "The parcel arrived on time and everything in it was exactly as described on the website",
    "I had to wait for three weeks and nobody at the customer service answered the phone",
    "The staff were friendly, although the price was higher than I would have expected",
]
FAQ = ["How do I change my password?", "When will my order arrive?", "Where is your shop?"]
FINNISH_QUERY = "Miten vaihdan salasanan?"


@pytest.mark.parametrize(("rows", "expected"), [(FINNISH, "fi"), (SWEDISH, "sv"), (ARABIC, "ar")])
@pytest.mark.parametrize("repeats", [1, 10_000])
def test_detect_language_counts_rows_not_characters(rows, expected, repeats):
    assert detect_language((rows + ENGLISH) * repeats) == expected


def test_resolve_language_prefers_large_minority_only_for_model():
    rows = ENGLISH * 5 + FINNISH
    assert resolve_language(None, rows, for_model=True)[0] == "fi"
    assert resolve_language(None, rows)[0] == "en"


def test_resolve_language_notes_fraction_of_rows():
    assert "Finnish text in 70% of the rows" in resolve_language(None, FINNISH + ENGLISH)[1][0]


def test_resolve_language_ignores_rows_without_letters():
    assert resolve_language(None, ["", "12", "?!"] * 9 + FINNISH)[0] == "fi"
    assert resolve_language(None, ["", "12"])[0] == "en"


@pytest.mark.parametrize(
    "query", [FINNISH_QUERY, "salasana", "lasku", "byta lösenord", "كلمة المرور"]
)
def test_resolve_language_considers_non_english_query(query):
    assert resolve_language(None, FAQ * 100, [query])[0] != "en"
    assert resolve_language("en", FAQ, [query]) == ("en", [])


def test_find_non_english_ignores_short_english_queries():
    assert find_non_english(["password", "refund", "wifi", "iPhone 15 Pro", "login error"]) == []


@pytest.mark.parametrize(
    ("path", "column", "expected"),
    [
        ("sentiment/sst2/train.tsv", 0, "en"),
        ("sts/stsb-en-test.csv", 0, "en"),
        ("words/simlex999.txt", 0, "en"),
        ("translation/fin.txt", 0, "en"),
        ("translation/fin.txt", 1, "fi"),
        ("sentiment/finnish-subtitles/train/pos.txt", 0, "fi"),
    ],
)
def test_resolve_language_is_stable_on_samples_of_short_rows(data, path, column, expected):
    lines = (data / path).read_text("utf-8").splitlines()[:3000]
    rows, rng = [line.split("\t")[column] for line in lines], random.Random(0)
    samples = [rows, *(rng.sample(rows, 20) for _ in range(10))]
    assert {resolve_language(None, sample, for_model=True)[0] for sample in samples} == {expected}


def test_search_selects_the_multilingual_model_for_a_finnish_query(tmp_path):
    multilingual = "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2"
    expected = hfkit.search(FINNISH_QUERY, FAQ, multilingual, index=tmp_path)
    assert expected[0]["row"] == 1
    assert hfkit.search(FINNISH_QUERY, FAQ, index=tmp_path) == expected
    assert len(list(tmp_path.iterdir())) == 1

    index = hfkit.load_index(FAQ, index=tmp_path)
    english_hits = hfkit.search(
        "shop", FAQ, "sentence-transformers/all-MiniLM-L6-v2", index=tmp_path
    )
    assert hfkit.search(["shop", FINNISH_QUERY], index) == english_hits + expected
