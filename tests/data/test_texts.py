"""Reading input texts from a file."""

import json

import pytest
from data_support import read_file_texts

from hfkit import InputError
from hfkit.data.formats import tables, text
from hfkit.data.formats.tables import ReadOptions
from hfkit.data.load import SAMPLE_NAME
from hfkit.data.texts import read_texts


def test_read_texts_requires_column_if_ambiguous(tmp_path):
    (path := tmp_path / "a.tsv").write_text(
        "fi\ten\nMinä olen tässä nyt.\tI am here now.\n", "utf-8"
    )
    with pytest.raises(InputError, match="Its columns are: fi, en"):
        read_file_texts(path)
    assert read_file_texts(path, "EN") == read_file_texts(path, 2) == ["I am here now."]


def test_read_texts_splits_by_line_paragraph_or_not_at_all(tmp_path):
    (path := tmp_path / "a.txt").write_bytes("yksi\r\nkaksi\u2028ja\r\n\r\nkolme\r\n".encode())
    assert read_file_texts(path) == ["yksi", "kaksi\u2028ja", "", "kolme"]
    assert read_file_texts(path, split="paragraphs") == ["yksi kaksi\u2028ja", "kolme"]
    assert read_file_texts(path, split="none") == ["yksi\nkaksi\u2028ja\n\nkolme\n"]


def test_read_texts_rejects_file_over_max_bytes(tmp_path, monkeypatch):
    monkeypatch.setattr(text, "MAX_BYTES", 5)
    (tmp_path / "a.txt").write_text("too long")
    with pytest.raises(InputError, match="past the limit"):
        read_file_texts(tmp_path / "a.txt")


def test_dotted_path_selects_nested_text_and_list_is_rejected(tmp_path):
    record = {"messages": [{"role": "user", "content": "Hello there"}, {"content": "Hi"}]}
    (path := tmp_path / "chat.jsonl").write_text(f"{json.dumps(record)}\n" * 2)
    assert read_file_texts(path, "messages.-1.content") == ["Hi", "Hi"]
    with pytest.raises(InputError, match=r"Line 1 .* list .* --text messages\.0\.content"):
        read_file_texts(path)
    with pytest.raises(InputError, match="no column"):
        read_file_texts(path, "messages.0.body")


def test_lone_surrogate_error_names_line(tmp_path):
    (path := tmp_path / "a.jsonl").write_text('{"text": "\\ud83d\\ude00"}\n{"text": "a\\ud83d"}\n')
    with pytest.raises(InputError, match=r"Line 2 .* surrogate"):
        read_file_texts(path)


def test_overlong_json_text_is_rejected(tmp_path):
    (path := tmp_path / "a.json").write_text(json.dumps(["a", "a" * (text.MAX_LINE_LENGTH + 1)]))
    with pytest.raises(InputError, match=r"Record 2 .* 10,000,000 characters"):
        read_file_texts(path)


def test_limit_stops_reading_after_enough_non_blank_texts(tmp_path, monkeypatch):
    monkeypatch.setattr(tables, "CHUNK_BYTES", 100)
    (path := tmp_path / "a.csv").write_text("id,text\n" + "1,\n" * 300 + "2,a\n" * 5000 + "3,a,b\n")
    assert 3 < read_file_texts(path, limit=3).count("a") < 5000


def test_data_sample_is_the_bundled_sample():
    collection = read_texts(None, None, "sample", None, None, ReadOptions())
    assert (collection.name, len(collection.texts)) == (SAMPLE_NAME, 160)
