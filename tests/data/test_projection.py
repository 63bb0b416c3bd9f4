"""Reading selected columns in chunks gives the cells of the whole table."""

import gzip
import json

import pytest

import hfkit
from hfkit.data import projection
from hfkit.data.formats import text
from hfkit.data.formats.tables import ReadOptions, read_table
from hfkit.data.writers import write_rows

COLUMNS = ["article", "hypothesis", "reference", "rating"]
ROWS = [[f"long text {i}", f"a b {i % 3}", f"a b {i % 2}", str(i % 5)] for i in range(200)]


@pytest.fixture(autouse=True)
def use_small_chunks(monkeypatch):
    monkeypatch.setattr(projection, "CHUNK_BYTES", 2000)


@pytest.mark.parametrize("name", ["a.csv", "a.jsonl"])
def test_read_columns_keeps_only_selected_cells(tmp_path, name):
    write_rows(path := tmp_path / name, COLUMNS, ROWS)
    table = projection.read_columns(path, ReadOptions(), lambda _: [1])
    assert table.rows == [[None, row[1], None, None] for row in ROWS]
    assert list(table.lines) == list(read_table(path, ReadOptions()).lines)


def test_read_columns_keeps_key_that_only_last_record_has(tmp_path):
    records = [{"text": "a b c"}] * 500 + [{"text": "d", "late": "e"}]
    (path := tmp_path / "a.jsonl").write_text("\n".join(map(json.dumps, records)))
    assert projection.read_columns(path, ReadOptions(), lambda _: [0]).rows[-1] == ["d", "e"]


def test_score_of_chunked_file_equals_that_of_table(tmp_path):
    write_rows(path := tmp_path / "a.csv", COLUMNS, ROWS)
    records = [dict(zip(COLUMNS, row, strict=True)) for row in ROWS]
    actual, expected = (
        hfkit.score(file=file, metrics="rouge1", human="rating") for file in (path, records)
    )
    assert (actual.items, actual.tables) == (expected.items, expected.tables)


def test_read_columns_applies_size_limit_after_decompression(tmp_path, monkeypatch):
    monkeypatch.setattr(text, "MAX_BYTES", 5000)
    (path := tmp_path / "a.csv.gz").write_bytes(gzip.compress(b"text\n" + b"a b c\n" * 2000))
    with pytest.raises(hfkit.InputError, match="past the limit"):
        projection.read_columns(path, ReadOptions(), lambda _: [0])
