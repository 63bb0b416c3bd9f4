"""Hashes of a run's training rows, with which `evaluate` detects train/test overlap.

A hash confirms a guessed text, so the file is in report/, the private part of a run directory.
"""

import hashlib
import json
import os
from collections.abc import Iterable
from pathlib import Path

from hfkit.data.examples import Example, normalize_text
from hfkit.files import write_text

_HASH_FILE = "report/training_row_hashes.txt"


def hash_example(example: Example) -> str:
    """Return a 64-bit hash of the example's texts that ignores case, spacing and punctuation."""
    return _hash_texts(map(normalize_text, example.texts))


def count_training_rows(run_directory: str | os.PathLike[str], examples: Iterable[Example]) -> int:
    """Return how many of `examples` the model in `run_directory` was trained on."""
    if not (hashes := read_training_hashes(run_directory)):
        return 0
    # A stored run can hold hashes of either normalization.
    return sum(
        hash_example(example) in hashes or _hash_texts(example.exact_key) in hashes
        for example in examples
    )


def _hash_texts(texts: Iterable[str]) -> str:
    return hashlib.sha256(json.dumps(list(texts)).encode()).hexdigest()[:16]


def read_training_hashes(run_directory: str | os.PathLike[str]) -> set[str]:
    """Return the stored hashes, or an empty set if `run_directory` has no readable record."""
    try:
        return set(Path(run_directory, _HASH_FILE).expanduser().read_text("ascii").split())
    except (OSError, ValueError):
        return set()


def write_training_hashes(
    run_directory: Path, examples: Iterable[Example], base_model: str
) -> None:
    """Store the hashes of `examples`, and those of `base_model` if it is a run directory too."""
    hashes = read_training_hashes(base_model).union(map(hash_example, examples))
    write_text(run_directory / _HASH_FILE, "".join(f"{digest}\n" for digest in sorted(hashes)))
