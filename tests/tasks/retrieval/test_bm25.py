"""BM25 and its analyzers."""

import math
import subprocess
import sys
import unicodedata

import pytest

import hfkit


def search_rows(query, texts, **options):
    return [hit["row"] for hit in hfkit.search(query, texts, method="bm25", **options)]


def test_scores_equal_the_lucene_formula():
    documents = [["cat", "dog", "cat"], ["dog"], ["bird", "fish", "dog", "cat", "fish"], ["cow"]]

    def compute_score(words):
        saturation = 1.5 * (0.25 + 0.75 * len(words) / 2.5)
        return sum(
            math.log(1 + (4 - frequency + 0.5) / (frequency + 0.5))
            * words.count(term)
            / (words.count(term) + saturation)
            for term, frequency in (("cat", 2), ("dog", 3))
        )

    hits = hfkit.search("The cats, a DOG", map(" ".join, documents), method="bm25", language="en")

    expected = {row: compute_score(documents[row - 1]) for row in (1, 2, 3)}
    assert {hit["row"]: hit["score"] for hit in hits} == pytest.approx(expected, abs=1e-5)


@pytest.mark.parametrize(
    ("query", "other", "relevant"),
    [
        (
            "salasanan vaihto",
            "Kirjasto on auki joka päivä.",
            "Voit vaihtaa salasanasi asetuksista.",
        ),
        ("kort", "Vi har öppet varje dag hela året.", "Ditt bibliotekskort är gratis för dig."),
        ("كِتَاب", "ذهبت إلى السوق في الصباح", "قرأت والكتاب على الطاولة"),
        ("图书馆", "今天天气很好", "我明天去图书馆看书"),
        ("도서관", "오늘 날씨가 좋다", "나는 도서관에서 책을 읽었다"),
        (unicodedata.normalize("NFD", "pää"), "Kirjasto on nyt auki.", "Minulla on pää kipeä."),
    ],
)
def test_analyzer_follows_the_detected_language(query, other, relevant):
    assert search_rows(query, [other, relevant]) == [2]


@pytest.mark.parametrize("texts", [["a cat", "a dog"], ["the", "!"]])
def test_query_without_a_known_term_has_no_hits(texts):
    assert search_rows("the zebra", texts, language="en") == []


def test_hit_in_a_long_document_has_the_passage_with_the_query_terms():
    filler = "The committee discussed the budget. " * 100
    texts = [f"{filler}Dogs are welcome. {filler}", "A short budget."]

    [hit] = hfkit.search("dog", texts, method="bm25")

    assert "Dogs are welcome." in hit["passage"] and len(hit["passage"]) <= 1000


def test_bm25_does_not_import_torch():
    code = (
        "import sys, hfkit; hfkit.search('cat', ['a cat'], method='bm25')\n"
        "hfkit.evaluate(data='sample', task='retrieval', method='bm25').to_markdown()\n"
        "print('torch' in sys.modules)"
    )

    assert subprocess.check_output([sys.executable, "-c", code]).strip() == b"False"


@pytest.mark.parametrize(
    ("name", "minimum"),
    [
        ("retrieval/scifact", 0.68),
        ("generation/tydiqa/finnish_tydiqa_dev.json.gz", 0.9),
        ("generation/tydiqa/arabic_tydiqa_dev.json.gz", 0.9),
    ],
)
def test_default_analyzer_reaches_the_reference_ndcg(data, name, minimum):
    result = hfkit.evaluate(data=data / name, task="retrieval", method="bm25")

    assert result.metrics["ndcg@10"].value >= minimum
