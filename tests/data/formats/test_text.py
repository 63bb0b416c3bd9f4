"""Decoding text files."""

import bz2
import gzip
import lzma

import pytest

from hfkit import InputError
from hfkit.data.formats import text
from hfkit.data.formats.text import read_text


def test_read_text_logs_no_decoding_failure_for_an_empty_file(tmp_path, caplog):
    (path := tmp_path / "empty.txt").touch()

    file = read_text(path, None)

    assert (file.text, file.notes, caplog.messages) == ("", [], [])


@pytest.mark.parametrize(
    ("data", "expected"),
    [
        (b"the cat\rsat\na dog\n", "the cat\rsat\na dog\n"),
        (b"one\rtwo\r", "one\ntwo\n"),
        (b"one\ntwo\nthree\r", "one\ntwo\nthree\n"),
        (b"one\r\r\ntwo\r\n", "one\ntwo\n"),
    ],
)
def test_carriage_return_ends_line_only_if_it_is_the_terminator(tmp_path, data, expected):
    (path := tmp_path / "a.hyp").write_bytes(data)
    assert read_text(path).text == expected


@pytest.mark.parametrize(("suffix", "module"), [("gz", gzip), ("bz2", bz2), ("xz", lzma)])
def test_read_text_decompresses_and_reports_truncation(tmp_path, suffix, module):
    (path := tmp_path / f"a[1].txt.{suffix}").write_bytes(module.compress("yö\n".encode()))
    assert read_text(path).text == "yö\n"
    path.write_bytes(path.read_bytes()[:-9])
    with pytest.raises(InputError, match="Cannot read"):
        read_text(path)


def test_csv_rows_end_with_carriage_return_despite_line_feeds_in_cells(tmp_path):
    (path := tmp_path / "a.csv").write_bytes(b'text\r"a\nb\nc"')
    assert read_text(path).text == 'text\n"a\nb\nc"'


def test_encoding_is_detected_on_whole_file_unless_streamed(tmp_path, monkeypatch):
    monkeypatch.setattr(text, "_ENCODING_SAMPLE_BYTES", 100)
    content = "plain words\n" * 20 + "Hyvää päivää, tämä on myöhäinen rivi.\n"
    (path := tmp_path / "a.txt").write_text(content, "cp1252")
    file = read_text(path)
    assert file.text == content and "Hyvää" in file.notes[0]
    with pytest.raises(InputError, match="Give its --encoding"):
        list(text.iter_text_blocks(path, None, is_streamed=True))
