"""Atomic file writes, and validation of output paths."""

import os
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TypeVar

from hfkit.errors import HfkitError, InputError
from hfkit.progress import is_main_process, log_info

T = TypeVar("T")


def check_output_path(path: Path, overwrite: bool) -> None:
    """Raise InputError if `path` cannot be written. Call it before the computation starts."""
    if not is_main_process():  # only rank 0 writes, and it may already have created the file
        return
    if path.is_dir():
        raise InputError(f"{path} is a directory. Specify a file path.")
    if path.exists() and not overwrite:
        raise InputError(f"{path} already exists. Choose another name, or add --overwrite.")
    directory = next(parent for parent in path.absolute().parents if parent.exists())
    if not directory.is_dir() or not os.access(directory, os.W_OK):
        raise InputError(f"Cannot write {path}: {directory} is not a writable directory.")


def is_same_file(path: Path, source: object) -> bool:
    """Return whether `source` is a path of the regular file `path`. `-` is standard input."""
    if not isinstance(source, str | os.PathLike):
        return False
    try:
        return path.is_file() and path.samefile("/dev/stdin" if str(source) == "-" else source)
    except (OSError, ValueError):  # `source` is missing, or is a text and not a path
        return False


def check_inputs_are_kept(path: Path, inputs: Iterable[object]) -> None:
    """Raise InputError if the output `path` is one of `inputs`, each a value or a list of them."""
    for value in inputs:
        sources = value if isinstance(value, list | tuple) else [value]
        if any(is_same_file(path, source) for source in sources):
            raise InputError(f"{path} is both an input and an output. Choose another output name.")


@contextmanager
def write_atomically(path: Path) -> Iterator[Path]:
    """Yield a temporary path, which is renamed to `path` if the block succeeds."""
    if path.exists() and not path.is_file():  # /dev/stdout or a pipe must not be replaced
        yield path
        return
    path = path.resolve()
    temporary_path = path.with_name(f".{path.name}.{os.getpid()}.part")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        yield temporary_path
        with temporary_path.open("rb+") as file:
            os.fsync(file.fileno())
        temporary_path.replace(path)
    except OSError as error:
        raise HfkitError(f"Cannot write {path}: {error.strerror or error}.") from error
    finally:
        if temporary_path.exists():
            temporary_path.unlink()


def write_on_main_process(
    path: Path, rows: Iterator[T], write: Callable[[Path, Iterator[T]], None]
) -> None:
    """Call `write(path, rows)` on rank 0, and exhaust the lazy `rows` on every rank."""
    if is_main_process():
        write(path, rows)
        log_info(f"Wrote {path}")
    deque(rows, 0)  # the other ranks compute their shards only when they iterate


def write_text(path: str | os.PathLike[str], text: str) -> None:
    """Write `text` to `path` atomically, as UTF-8."""
    with write_atomically(Path(path)) as temporary_path:
        temporary_path.write_text(text, encoding="utf-8")
