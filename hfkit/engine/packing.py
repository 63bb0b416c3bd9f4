"""Index arithmetic for sequences that are concatenated into one row."""

from collections.abc import Sequence, Sized
from dataclasses import dataclass

import numpy as np


@dataclass(frozen=True)
class PackedRow:
    """The layout of a row. A prefix that consecutive sequences share is stored once."""

    lengths: np.ndarray  # [sequences]
    offsets: np.ndarray  # [sequences + 1] into token_indices
    token_indices: np.ndarray  # [sum of lengths] the index in the row of each sequence's tokens
    positions: np.ndarray  # [size] the position of each of the row's tokens in its sequence

    @property
    def size(self) -> int:
        return len(self.positions)


def get_lengths(sequences: Sequence[Sized]) -> np.ndarray:
    return np.fromiter(map(len, sequences), np.int64, len(sequences))


def compute_offsets(lengths: np.ndarray) -> np.ndarray:
    return np.concatenate([[0], lengths.cumsum()])


def compute_positions(lengths: np.ndarray) -> np.ndarray:
    """Return arange(length) for each length, concatenated."""
    offsets = compute_offsets(lengths)
    return np.arange(offsets[-1]) - offsets[:-1].repeat(lengths)


def compute_padded_indices(lengths: np.ndarray, starts: np.ndarray | None = None) -> np.ndarray:
    """Return [sequences, max length] indices, in which a short sequence repeats its last token.

    `starts` defaults to the offsets of the concatenated sequences.
    """
    starts = compute_offsets(lengths)[:-1] if starts is None else starts
    return starts[:, None] + np.minimum(np.arange(lengths.max()), lengths[:, None] - 1)


def compute_shared_lengths(sequences: Sequence[np.ndarray], causal: bool) -> np.ndarray:
    """Return how many leading tokens of each sequence have the preceding sequence's states."""
    lengths, token_ids = get_lengths(sequences), np.concatenate(sequences)
    positions, previous_lengths = compute_positions(lengths), np.concatenate([[0], lengths[:-1]])
    shifts = previous_lengths.repeat(lengths)
    differs = (positions >= shifts) | (token_ids != token_ids[np.arange(len(token_ids)) - shifts])
    shared_lengths = np.minimum.reduceat(
        np.where(differs, positions, lengths.repeat(lengths)), compute_offsets(lengths)[:-1]
    )
    if causal:
        return shared_lengths
    return np.where((shared_lengths == lengths) & (lengths == previous_lengths), lengths, 0)


def pack_row(lengths: np.ndarray, shared_lengths: np.ndarray | None = None) -> PackedRow:
    """Lay out sequences in order. The first one must have a shared length of 0."""
    positions, offsets = compute_positions(lengths), compute_offsets(lengths)
    if shared_lengths is None or not shared_lengths.any():
        return PackedRow(lengths, offsets, np.arange(len(positions)), positions)
    is_stored = positions >= shared_lengths.repeat(lengths)
    token_indices = is_stored.cumsum() - 1
    # A shared token takes the index of the last stored token at the same position.
    order = positions.argsort(kind="stable")
    last_stored = np.maximum.accumulate(np.where(is_stored[order], np.arange(len(order)), 0))
    token_indices[order] = token_indices[order[last_stored]]
    return PackedRow(lengths, offsets, token_indices, positions[is_stored])
