"""Property tests: a table in any dialect reads back unchanged, and bad input is an InputError."""

import csv
import gzip
import json
from contextlib import suppress

from data_support import format_delimited
from hypothesis import given, settings
from hypothesis import strategies as st

from hfkit import InputError
from hfkit.data.formats.tables import ReadOptions, iter_tables, read_table

WORDS = [
    "hyvä",
    "Total",
    "text",
    "5",
    "1,5",
    "a;b",
    '"ei"',
    '5"',
    "it's",
    "x|y",
    "جيد",
    "a\nb",
    "?",
]
TEXTS = st.lists(st.sampled_from(WORDS), min_size=2, max_size=5).map(" ".join)
ROWS = st.lists(st.tuples(TEXTS, st.sampled_from(["pos", "neg"])), min_size=1, max_size=60)
FRAGMENTS = [
    b",", b";", b"\t", b'"', b"\n", b"\r", b" ", b"text", b"label", b"Total", b"0", b"1", b"\xe4",
    b"\xff\xfe", b"{", b"}", b"[", b"]", b'{"text":', b'"\\ud83d"', b"null", b'{"data":', b"?",
]  # fmt: skip


@settings(max_examples=100, derandomize=True, deadline=None)
@given(
    ROWS,
    st.sampled_from(",;\t|"),
    st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
    st.sampled_from(["\n", "\r\n"]),
    st.sampled_from(["utf-8", "utf-8-sig", "utf-16"]),
    st.sampled_from([[], [["Survey 2024"], []]]),
    st.sampled_from(["a.csv", "a.csv.gz", "a.jsonl"]),
    st.sampled_from([None, 300]),
)
def test_table_round_trips_in_any_dialect_and_chunk_size(
    tmp_path_factory, rows, separator, quoting, newline, encoding, titles, name, chunk_size
):
    if name == "a.jsonl":
        content = newline.join(json.dumps({"text": text, "label": label}) for text, label in rows)
    else:
        grid = [*titles, ("text", "label"), *rows]
        content = format_delimited(grid, separator, quoting=quoting, lineterminator=newline)
    data = content.encode(encoding)
    path = tmp_path_factory.getbasetemp() / name
    path.write_bytes(gzip.compress(data) if name.endswith(".gz") else data)

    tables = list(iter_tables(path, ReadOptions(chunk_size=chunk_size)))

    assert {tuple(table.columns) for table in tables} == {("text", "label")}
    assert [tuple(row) for table in tables for row in table.rows] == rows


@settings(max_examples=300, derandomize=True, deadline=None)
@given(
    st.lists(st.sampled_from(FRAGMENTS), max_size=25).map(b"".join),
    st.sampled_from(["a.csv", "a.txt", "a.json", "a.jsonl", "a.csv.gz", "a.parquet"]),
    st.sampled_from([None, True, False]),
)
def test_arbitrary_bytes_give_rectangular_table_or_input_error(
    tmp_path_factory, data, name, header
):
    (path := tmp_path_factory.getbasetemp() / name).write_bytes(data)
    with suppress(InputError):
        table = read_table(path, ReadOptions(header=header))
        assert {len(row) for row in table.rows} == {len(table.columns)}
        assert len(table.lines) == len(table.rows)
