"""Separator and quote detection in delimited text."""

import pytest
from data_support import format_delimited, parse_string
from hypothesis import given
from hypothesis import strategies as st

from hfkit import InputError
from hfkit.data.formats import delimited

CELL_STRATEGY = st.text('abä ,;"\t\n|', min_size=1, max_size=12).filter(str.strip)


@given(
    st.lists(st.tuples(CELL_STRATEGY, st.sampled_from("01")), min_size=1), st.sampled_from(",;\t")
)
def test_parse_table_round_trips_csv_writer_output(rows, separator):
    if separator == "\t":  # a cell with a tab and a newline equals two stray quotes
        rows = [(cell.replace("\t", " ") if "\n" in cell else cell, label) for cell, label in rows]
    table = parse_string(format_delimited([("text", "label"), *rows], separator))
    assert list(map(tuple, table.rows)) == rows


@pytest.mark.parametrize("separator", ["\t", ","])
def test_parse_table_keeps_unpaired_quotes_literal(separator):
    rows = [['"Hei sinä', "1"], ["keskellä", "0"], ['loppu"', "1"], ['"auki', "0"], ["x", "1"]]
    for row_count in (3, 5):
        lines = [separator.join(row) for row in [["text", "label"], *rows[:row_count]]]
        assert parse_string("\n".join(lines)).rows == rows[:row_count]


@pytest.mark.parametrize("header", ["", "teksti\n"])
def test_parse_table_keeps_commas_in_single_column(header):
    lines = ["Hyvä tuote, nopea toimitus.", "En tiedä, ehkä ostan.", "Kiitos, kaikki hyvin."]
    assert parse_string(header + "\n".join(lines)).get_texts(0) == lines


def test_parse_table_reports_line_with_extra_cells():
    with pytest.raises(InputError, match="Line 3 of t has 3 cells"):
        parse_string("text,label\ngood,1\nbad, very,0\n")


def test_unescaped_quote_does_not_break_multiline_cell():
    content = 'id,text,label\n1,"Best" purchase ever,positive\n2,"Slow, torn\nbox",negative\n'
    assert parse_string(content).get_texts(1) == ['"Best" purchase ever', "Slow, torn\nbox"]


def test_quotation_across_lines_of_prose_does_not_merge_rows():
    lines = ['"It was late.', 'We left."', 'She said "no" twice.']
    assert parse_string("\n".join(lines)).get_texts(0) == lines


def test_sample_that_ends_inside_quotes_does_not_make_quotes_literal(monkeypatch):
    monkeypatch.setattr(delimited, "CHUNK_BYTES", 210)
    rows = [['a "b"\nc\nd', "1"], ['say "x"', "0"]] * 30
    assert parse_string(format_delimited([["text", "label"], *rows], "\t")).rows == rows


def test_quote_tokens_in_different_sentences_do_not_merge_rows():
    table = parse_string('Anna\tB-PER\n"\tO\nHi\tO\n\nBye\tO\n"\tO\n', header=False)
    assert table.get_texts(0) == ["Anna", '"', "Hi", "Bye", '"']


def test_apostrophe_is_literal_in_file_with_unescaped_formula():
    assert parse_string("text\n'@anna hi\n@bo hi\n").get_texts(0) == ["'@anna hi", "@bo hi"]
    assert parse_string("text\n'@anna hi\n'@bo hi\n").get_texts(0) == ["@anna hi", "@bo hi"]
