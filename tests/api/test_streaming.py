"""Input files that are read in chunks, and the limit on line length."""

import json

import pandas
import pytest
import transformers
from tiny import save_tiny_model
from tiny_seq2seq import save_seq2seq

import hfkit
from hfkit.data import chunks
from hfkit.data.formats import text as text_format
from hfkit.data.formats.tables import ReadOptions


@pytest.mark.parametrize("filename", ["texts.txt", "texts.csv"])
def test_read_text_accepts_line_of_maximum_length(filename, tmp_path, monkeypatch):
    monkeypatch.setattr(text_format, "MAX_LINE_LENGTH", 100)
    (path := tmp_path / filename).write_text("text\n" * 70 + "a" * 100 + "\nb\n")
    assert text_format.read_text(path).text.endswith("b\n")


@pytest.mark.parametrize("filename", ["texts.txt", "texts.csv"])
def test_overlong_line_is_rejected_before_model_download(filename, hub, tmp_path, monkeypatch):
    monkeypatch.setattr(text_format, "MAX_LINE_LENGTH", 100)
    (path := tmp_path / filename).write_text("text\n" * 70 + "a" * 101)
    with pytest.raises(hfkit.InputError, match="100 characters"):
        hfkit.perplexity(file=path, model="mock/model")
    assert not hub.requests


def test_chunked_input_keeps_every_row_and_key_of_last_record(tmp_path, monkeypatch):
    records = [{"text": f"Kissa {index}"} for index in range(90)] + [{"text": "a", "extra": "x"}]
    (input_path := tmp_path / "input.jsonl").write_text("\n".join(map(json.dumps, records)))
    auto_class = transformers.AutoModelForSequenceClassification
    classifier = save_tiny_model("bert", tmp_path / "classifier", auto_class)
    translator = save_seq2seq("marian", tmp_path / "translator")

    def compute_outputs():
        output_path = tmp_path / "translations.csv"
        hfkit.translate(input_path, translator, out=output_path, beams=1, overwrite=True)
        return pandas.DataFrame(hfkit.predict(input_path, classifier)), pandas.read_csv(output_path)

    unchunked_outputs = compute_outputs()
    monkeypatch.setattr(chunks, "CHUNK_BYTES", 500)
    for actual, expected in zip(compute_outputs(), unchunked_outputs, strict=True):
        pandas.testing.assert_frame_equal(actual, expected, atol=1e-5)
        assert actual["extra"].iloc[-1] == "x"


def test_read_chunks_keeps_multiline_cells(tmp_path, monkeypatch):
    monkeypatch.setattr(chunks, "CHUNK_BYTES", 700)
    texts = [f"First {index}.\nSecond.\nThird." for index in range(200)]
    pandas.DataFrame({"text": texts}).to_csv(path := tmp_path / "texts.tsv", sep="\t")
    tables = chunks.read_chunks(path, None, ReadOptions()).tables
    assert [text for table in tables for text in table.get_texts(1)] == texts


def test_read_chunks_error_names_line_of_file(tmp_path, monkeypatch):
    monkeypatch.setattr(chunks, "CHUNK_BYTES", 700)
    (path := tmp_path / "texts.tsv").write_text("id\ttext\n" + "1\tKissa\n" * 500 + "1\ta\tb\n")
    with pytest.raises(hfkit.InputError, match="Line 502 of"):
        list(chunks.read_chunks(path, None, ReadOptions()).tables)
