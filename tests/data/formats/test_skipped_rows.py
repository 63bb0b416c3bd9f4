"""Rows that are not data, and data rows that resemble them."""

import pandas
import pytest
from data_support import format_delimited, parse_string

from hfkit.data.formats.tables import ReadOptions, read_table

REVIEWS = [
    "The parcel came on time", "Slow, and the box was torn", "Friendly staff at the desk",
    "Nobody answered the phone", "Works as it should", "It broke after a week",
]  # fmt: skip
RATED = [[text, rating] for text, rating in zip(REVIEWS, "515131", strict=True)]
NUMBERED = [[str(number), *row] for number, row in enumerate(RATED, 1)]


def parse_rows(rows, **options):
    return parse_string(format_delimited(rows), **options)


@pytest.mark.parametrize(
    "footer",
    [
        [["Total", "16"]],
        [["", "16"]],
        [[], ["Yhteensä:", "16"], ["Keskiarvo", "2,67"]],
        [["المجموع", "16"]],
        [["الاجمالي", "16"]],
        [["Kaikki yhteensä", "16"]],
        [["", "2,7"]],
        [["Summa", "16"], ["Medel", "2,67"], ["Median", "3"], ["Standardavvikelse", "1,97"]],
    ],
)
def test_total_rows_are_skipped_with_line_numbers(footer):
    table = parse_rows([["text", "rating"], *RATED, *footer])
    expected_lines = [line for line, row in enumerate(footer, 8) if row]
    assert (table.restore_empty_rows().rows, table.skipped_lines) == (RATED, expected_lines)
    assert f"{expected_lines[-1]})" in table.notes[-1]


def test_total_row_with_empty_text_is_skipped_in_workbook(tmp_path):
    frame = pandas.DataFrame([*NUMBERED, ["Average", None, 3]], columns=["id", "text", "rating"])
    frame.to_excel(tmp_path / "a.xlsx", index=False)
    assert read_table(tmp_path / "a.xlsx", ReadOptions()).get_texts(1) == REVIEWS


@pytest.mark.parametrize("last_row", [["Average", "3"], ["Total rubbish", "0"], ["", "4"]])
def test_data_row_resembling_total_is_kept(last_row):
    assert parse_rows([["text", "rating"], *RATED, last_row]).rows == [*RATED, last_row]


@pytest.mark.parametrize(
    "rows",
    [
        [["id", "text", "rating"], *NUMBERED, ["7", "Average", "3"]],
        [["id", "النص", "التقييم"], *NUMBERED, ["7", "متوسط", "3"]],
        [["id", "text", "rating"], *NUMBERED, ["7", "Total", ""]],
        [["text", "rating", "note"], [*RATED[0], "x"], [*RATED[1], ""], ["Average", "5", ""]],
        [["sana", "frekvenssi"], ["talo", "91"], ["kissa", "72"], ["auto", "43"], ["summa", "7"]],
        [["word", "score"], ["kind", "8.2"], ["dull", "3.3"], ["nice", "7.1"], ["mean", "2.4"]],
    ],
)
def test_total_label_without_aggregate_is_data(rows):
    assert parse_rows(rows).rows == rows[1:]


def test_subtotals_are_skipped_above_a_total():
    rows = [*RATED[:3], ["Subtotal", "11"], *RATED[3:], ["Subtotal", "5"], ["Total", "16"]]
    assert parse_rows([["text", "rating"], *rows]).rows == RATED


@pytest.mark.parametrize(
    "repeated", [["text", "rating"], ["\ufefftext", "rating"], ["Text", "Rating"]]
)
def test_repeated_header_is_skipped(repeated):
    table = parse_rows([["text", "rating"], *RATED[:3], repeated, *RATED[3:]])
    assert (table.rows, table.notes) == (RATED, ["t: skipped 1 repeated header (line 5)."])


@pytest.mark.parametrize(
    "metadata",
    [
        [["Response ID", "Tell us more", "How satisfied were you?"], ['{"ImportId":"Q"}'] * 3],
        [["", "Open-Ended Response", "Response"]],
        [["Response ID", "Tell us more", "How satisfied were you?"]],
        [["", "", "1–5"]],
        [["", "(text)", "points"]],
        [["ResponseId", "Q1", "Anna"]],
    ],
)
def test_survey_metadata_rows_are_skipped(metadata):
    table = parse_rows([["ResponseId", "Q1", "Q2"], *metadata, *NUMBERED])
    assert (table.columns, table.restore_empty_rows().rows) == (
        ["ResponseId", "Q1", "Q2"],
        NUMBERED,
    )
    assert table.skipped_lines == [2, 3][: len(metadata)]


@pytest.mark.parametrize(
    ("first", "last"),
    [("0", "unknown"), ("-0.75", "-0.25"), ("", "En osaa sanoa"), ("unknown", "unknown")],
)
def test_first_row_with_negative_or_missing_numbers_is_not_metadata(first, last):
    rows = [[first, "No opinion yet", last], *NUMBERED]
    assert parse_rows([["id", "text", "rating"], *rows]).rows == rows


@pytest.mark.parametrize(
    "header",
    [
        ["Timestamp", "What could we do better next time?", "How satisfied were you with us?"],
        ["Aikaleima", "Kerro vapaasti lisää kokemuksestasi.", "Arvioi palvelu asteikolla 1–5."],
        ["The number that the student gave to this row", "text", "label"],
    ],
)
def test_long_column_names_are_a_header(header):
    table = parse_rows([header, *NUMBERED])
    assert (table.columns, table.rows) == (header, NUMBERED)


def test_sparse_first_rows_without_header_are_data():
    labels = ["", "", "urgent", "urgent", "later", "later"]
    assert parse_rows(zip(REVIEWS, labels, strict=True)).get_texts(0) == REVIEWS


def test_class_named_like_column_is_not_a_header():
    texts = ["Why was my parcel so very late?", *REVIEWS]
    rows = zip(texts, ["question", "praise"] * 4, strict=False)
    assert parse_rows(rows).get_texts(0) == texts


def test_closing_code_fence_is_skipped():
    assert parse_rows([["```csv"], ["text", "rating"], *RATED, ["```"]]).rows == RATED
