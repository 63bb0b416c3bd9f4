"""Decompress and decode files to text, and split text into lines or paragraphs."""

import io
import lzma
import re
import sys
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import IO

from hfkit.data.cells import MAX_LINE_LENGTH
from hfkit.errors import InputError
from hfkit.progress import get_world_size, quote_user_text

MAX_BYTES = 1_000_000_000
CHUNK_BYTES = 4_000_000  # bytes or characters
_COMPRESSIONS = {".gz": "gzip", ".bz2": "bz2", ".xz": "xz"}  # fsspec's names
_ENCODING_SAMPLE_BYTES = 16_000_000
_TRAILING_CARRIAGE_RETURNS = re.compile(r"\r(?<!\r\r)\r*+(?=\n)")


@dataclass(frozen=True)
class TextFile:
    name: str
    text: str  # line endings are normalized to \n
    notes: list[str]


def strip_compression(path: Path) -> Path:
    """Return `path` without a compression suffix: a.csv for a.csv.gz."""
    return path.with_suffix("") if path.suffix.lower() in _COMPRESSIONS else path


def get_suffix(path: Path) -> str:
    """Return the lowercase suffix that names the format: .csv for a.CSV and a.csv.gz."""
    return strip_compression(path).suffix.lower()


@contextmanager
def open_binary(path: Path) -> Iterator[IO[bytes]]:
    """Open `path`, or standard input for `-`, as a seekable and decompressed stream."""
    if str(path) == "-" and get_world_size() > 1:
        raise InputError("Several processes cannot share standard input. Name a file.")
    try:
        if str(path) == "-":
            yield io.BytesIO(_read_limited(sys.stdin.buffer, path))
            return
        with path.open("rb") as file:
            if compression := _COMPRESSIONS.get(path.suffix.lower()):
                from fsspec.compression import compr

                yield compr[compression](file, mode="rb")
            else:
                yield file if file.seekable() else io.BytesIO(_read_limited(file, path))
    except (OSError, EOFError, zlib.error, lzma.LZMAError) as error:
        cause = getattr(error, "strerror", None) or error
        raise InputError(f"Cannot read {path}: {cause}.") from error


def read_bytes(path: Path) -> bytes:
    """Return the decompressed content of `path`, up to `MAX_BYTES`."""
    with open_binary(path) as file:
        return _read_limited(file, path)


def _read_limited(file: IO[bytes], path: Path) -> bytes:
    check_size(path)
    check_size(path, len(data := file.read(MAX_BYTES + 1)))
    return data


def check_size(path: Path, bytes_read: int = 0) -> None:
    """Raise InputError if the file at `path`, or `bytes_read` from it, exceeds `MAX_BYTES`."""
    if max(bytes_read, path.stat().st_size if path.is_file() else 0) > MAX_BYTES:
        raise InputError(f"{_get_display_name(path)} is past the limit of 1 GB. Split the file.")


def _get_display_name(path: Path) -> str:
    return "standard input" if str(path) == "-" else str(path)


def read_text(path: Path, encoding: str | None = None) -> TextFile:
    """Read and decode a whole text file. An `encoding` of None is detected."""
    blocks = list(iter_text_blocks(path, encoding))
    return replace(blocks[0], text="".join(block.text for block in blocks))


def iter_text_blocks(
    path: Path, encoding: str | None, is_streamed: bool = False
) -> Iterator[TextFile]:
    """Yield at least one block of whole lines. An `encoding` of None is detected.

    `MAX_BYTES` applies unless `is_streamed`.
    """
    name, notes = _get_display_name(path), list[str]()
    with open_binary(path) as binary:
        if not encoding:
            encoding, notes = _detect_encoding(binary, path, is_streamed)
        try:
            file, is_first = io.TextIOWrapper(binary, encoding, newline="\n"), True
            while (text := file.read(CHUNK_BYTES) + file.readline(MAX_BYTES)) or is_first:
                if not is_streamed:
                    check_size(path, binary.tell())
                text = _TRAILING_CARRIAGE_RETURNS.sub("", text.removeprefix("\ufeff"))
                if _has_cr_line_endings(text, path):
                    text = text.replace("\r", "\n")
                _check_text(text, name)
                yield TextFile(name, text, notes if is_first else [])
                is_first = False
        except (LookupError, UnicodeError) as error:
            raise InputError(
                f"Cannot read {name} as {encoding}: {error}. Give its --encoding."
            ) from error


def _has_cr_line_endings(text: str, path: Path) -> bool:
    """Return whether the lone carriage returns of `text` end lines, rather than occur in them."""
    # Excel for Mac ends the rows of a CSV file with CR, and the lines within a cell with LF.
    ends_header = get_suffix(path) == ".csv" and 0 <= text.find("\r") < text.find("\n")
    return ends_header or text.endswith("\r") or text.count("\r") > text.count("\n")


def _detect_encoding(binary: IO[bytes], path: Path, is_streamed: bool) -> tuple[str, list[str]]:
    """Return the encoding, and a note if it is not UTF-8. Rewinds `binary`.

    If `is_streamed`, only the first lines are examined.
    """
    from bs4 import UnicodeDammit

    name = _get_display_name(path)
    sample = binary.read(_ENCODING_SAMPLE_BYTES) if is_streamed else _read_limited(binary, path)
    if len(sample) == _ENCODING_SAMPLE_BYTES:  # end between two characters
        sample += binary.readline(MAX_BYTES).removesuffix(b"\n")
    binary.seek(0)
    decoded = UnicodeDammit(sample or b" ", user_encodings=["utf-8"])  # b"" logs a failure
    text, encoding = decoded.unicode_markup or "", decoded.original_encoding or "utf-8"
    _check_text(text[:100_000], name)
    if encoding == "utf-8":
        return encoding, []
    word = re.search(r"(?<!\S)\S{0,20}[^\x00-\x7f]\S{0,20}", text)
    hint = f" If {quote_user_text(word[0], 50)} looks wrong, give --encoding." if word else ""
    return encoding, [f"Read {name} as {encoding}.{hint}"]


def _check_text(text: str, name: str) -> None:
    """Reject binary data, and a long line: a tokenizer uses hundreds of bytes per character."""
    if "\0" in text:
        raise InputError(
            f"{name} is a binary file, not text. Extract it if it is an archive, save it as "
            "plain text, or name its --encoding."
        )
    # JSON can be one line, so its reader checks each string.
    needs_check = len(text) > MAX_LINE_LENGTH and "json" not in get_suffix(Path(name))
    if needs_check and max(map(len, split_lines(text))) > MAX_LINE_LENGTH:
        raise InputError(
            f"{name} has a line past the limit of {MAX_LINE_LENGTH:,} characters. Break it into "
            "lines."
        )


def split_lines(text: str) -> list[str]:
    """Split at newlines, keeping blank lines. Unlike `splitlines`, ignore form feed and U+2028."""
    return text.removesuffix("\n").split("\n") if text else []


def split_paragraphs(text: str) -> list[str]:
    """Split at blank lines, and join the hard-wrapped lines of each paragraph."""
    blocks = re.split(r"\n\s*\n", text.strip())
    return [" ".join(line.strip() for line in block.split("\n")) for block in blocks]


TEXT_SPLITTERS = {"lines": split_lines, "paragraphs": split_paragraphs, "none": lambda text: [text]}
