"""The disk cache of passage embeddings.

A segment file holds the passages of some documents, each identified by a hash of its text. Its name
starts with a hash of the model and the settings. Segments are never modified, so a corpus is read
from any that have its documents, and only the other documents are embedded.
"""

import hashlib
import json
import re
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import safetensors.numpy

from hfkit import progress
from hfkit.engine.loading.tokenizers import get_tokenizer_settings
from hfkit.errors import HfkitError
from hfkit.files import write_atomically
from hfkit.inference.embedder import Embedder

_CACHE_FORMAT = 2


class Segment(NamedTuple):
    """Passages, of which those of one document are consecutive."""

    digests: np.ndarray  # [passages] of each one's document
    spans: np.ndarray  # [passages, 2] character offsets in the document
    vectors: np.ndarray  # [passages, dimension]


def hash_texts(texts: list[str]) -> np.ndarray:
    """Return a 64-bit digest of each text."""
    digests = (hashlib.blake2b(text.encode(), digest_size=8).digest() for text in texts)
    return np.frombuffer(b"".join(digests), "<u8")


class VectorCache:
    """The vectors in `directory` that `embedder`, whose precision is selected, would compute."""

    def __init__(self, directory: Path, embedder: Embedder, settings: dict[str, Any]) -> None:
        self._directory, self._embedder, self._settings = directory, embedder, settings
        self.has_hits = False
        self._precisions: list[dict[str, str]] = [{}]  # float32 vectors serve every precision
        if embedder.runner and embedder.runner.precision.is_reduced:
            self._precisions.append({"precision": embedder.runner.precision.dtype_name})

    def iter_segments(self, digests: np.ndarray) -> Iterator[Segment]:
        """Yield the cached passages of the documents with the sorted `digests`, each once."""
        is_missing = np.ones(len(digests), bool)
        for precision in self._precisions:
            for path in sorted(self._directory.glob(f"{self._get_prefix(precision)}-*")):
                # The documents of an unreadable segment are embedded again.
                with (
                    suppress(OSError, safetensors.SafetensorError),
                    safetensors.safe_open(path, "numpy") as file,
                ):
                    stored = file.get_tensor("digests")
                    indices = np.searchsorted(digests, stored).clip(max=len(digests) - 1)
                    if (mask := (digests[indices] == stored) & is_missing[indices]).any():
                        rows = slice(None) if mask.all() else mask  # a mask makes a copy
                        segment = Segment(*(file.get_tensor(key)[rows] for key in Segment._fields))
                        is_missing[indices[mask]], self.has_hits = False, True
                        yield segment

    def write_segment(self, segment: Segment) -> None:
        """Add `segment` to the cache, or log why it cannot be written."""
        name = hashlib.sha256(segment.digests.tobytes()).hexdigest()[:16]
        path = self._directory / f"{self._get_prefix(self._precisions[-1])}-{name}.safetensors"
        try:
            with write_atomically(path) as temporary_path:
                temporary_path.write_bytes(safetensors.numpy.save(segment._asdict()))
            text_count = progress.pluralize(len(np.unique(segment.digests)), "text")
            progress.log_info(f"Kept the embeddings of {text_count} in {path}")
        except HfkitError as error:
            progress.warn_once(f"{error} The next search will embed the corpus again.")

    def read_format_1(self, texts: list[str]) -> dict[str, np.ndarray]:
        """Return the vectors by text of an index of version 0.1 for exactly `texts`, if it exists.

        Such an index is one .npy file, with a vector for each text up to the token limit.
        """
        if not any(self._directory.glob("*.npy")):
            return {}
        settings = {key: value for key, value in self._settings.items() if key != "passages"}
        settings |= self._get_encoding_settings(texts)
        for precision in self._precisions:
            name = _hash_key([1, self._embedder.fingerprint, settings | precision, texts])
            with suppress(OSError, ValueError, EOFError):
                vectors = np.load(self._directory / f"{name}.npy", mmap_mode="r")
                self.has_hits = True
                return dict(zip(texts, vectors, strict=True))
        return {}

    def _get_prefix(self, precision: dict[str, str]) -> str:
        settings = self._settings | self._get_encoding_settings([]) | precision
        return _hash_key([_CACHE_FORMAT, self._embedder.fingerprint, settings])

    def _get_encoding_settings(self, texts: list[str]) -> dict[str, Any]:
        """Return the non-default settings of tokenization and attention."""
        settings: dict[str, Any] = {}
        for module in self._embedder.model.modules():
            settings |= get_tokenizer_settings(getattr(module, "tokenizer", None))
        if runner := self._embedder.runner:
            tokenizer, config = self._embedder.model.tokenizer, runner.model.config
            special_token = re.compile("|".join(map(re.escape, tokenizer.all_special_tokens)))
            flags = {
                "left_truncation": tokenizer.truncation_side == "left",
                "special_tokens_in_text": any(map(special_token.search, texts)),
                "bidirectional": getattr(config, "use_bidirectional_attention", False)
                or not getattr(config, "is_causal", True),
            }
            settings |= {name: True for name, is_set in flags.items() if is_set}
        return settings


def _hash_key(key: list[Any]) -> str:
    return hashlib.sha256(json.dumps(key).encode()).hexdigest()[:32]
