"""Read word vectors in the word2vec text and binary, GloVe and fastText .vec formats."""

import gzip
from collections.abc import Container, Iterator
from itertools import chain, islice
from pathlib import Path
from typing import IO, Any

import numpy as np

from hfkit.data.language import normalize_word
from hfkit.errors import InputError, format_first_line


def read_vectors(
    path: Path, vocabulary: Container[str] | None = None, max_words: int | None = None
) -> tuple[list[str], np.ndarray, int]:
    """Return the words, their vectors [words, dimension], and the file's total word count.

    Only the first `max_words` entries are read. With `vocabulary`, only words whose normalized form
    is in it are kept in memory.
    """
    opener: Any = gzip.open if path.suffix == ".gz" else open
    word_vectors, entry_count = {}, 0
    try:
        with opener(path, "rb") as file:
            first_line = file.readline(1 << 20).removeprefix(b"\xef\xbb\xbf")
            fields = first_line.split()
            has_header = len(fields) == 2 and all(map(bytes.isdigit, fields))
            dimension = int(fields[1]) if has_header else len(fields) - 1
            is_binary = has_header and not _is_text(file.peek(4 * dimension + 100))
            entries = (
                _iter_binary_entries(file, dimension)
                if is_binary
                else _iter_text_entries(
                    file if has_header else chain([first_line], file), dimension
                )
            )
            for entry_count, (word_bytes, values) in enumerate(islice(entries, max_words), 1):  # noqa: B007
                word = word_bytes.decode(errors="replace")
                if word not in word_vectors and (
                    vocabulary is None or normalize_word(word) in vocabulary
                ):
                    word_vectors[word] = (
                        np.frombuffer(values, "<f4")
                        if is_binary
                        else np.array(values.split(), "<f4")
                    )
        vectors = np.array(list(word_vectors.values()), dtype=np.float32).reshape(
            len(word_vectors), dimension
        )
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror or error}.") from error
    except (ValueError, EOFError) as error:
        raise InputError(
            f"Entry {entry_count:,} of {path} is not a word and its numbers "
            f"({format_first_line(error)[:60]}). Give a word2vec, GloVe or fastText .vec file."
        ) from error
    if not entry_count or dimension < 1:
        raise InputError(f"{path} holds no word vectors.")
    return list(word_vectors), vectors, int(fields[0]) if has_header else entry_count


def _is_text(prefix: bytes) -> bool:
    values = prefix.partition(b" ")[2].partition(b"\n")[0][:200]
    return len(values) > 2 and not values.translate(None, b"0123456789+-.eE \t\r")


def _iter_text_entries(lines: Any, dimension: int) -> Iterator[tuple[bytes, bytes]]:
    for line in filter(None, map(bytes.rstrip, lines)):
        word, values = line.split(None, 1)
        if values.count(b" ") >= dimension:  # a few of GloVe's words have spaces in them
            word = line.rsplit(None, dimension)[0]
            values = line[len(word) :]
        yield word, values


def _iter_binary_entries(file: IO[bytes], dimension: int) -> Iterator[tuple[bytes, bytes]]:
    while word := b"".join(iter(lambda: file.read(1).replace(b" ", b""), b"")).lstrip(b"\n"):
        yield word, file.read(4 * dimension)
