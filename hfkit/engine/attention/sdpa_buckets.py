"""Packed attention for inference on a CPU: sequences of similar length attend as one batch.

A key's column is its position in its own sequence, so the rounding of a token's output does not
depend on the other sequences. Int8 layers would amplify such differences to their full error.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch.nn import functional

from hfkit.engine.attention.sdpa_blocks import attend_unfused
from hfkit.engine.linear.matmul import AVX512
from hfkit.engine.packing import PackedRow, compute_offsets, compute_positions

_QUERY_MULTIPLE = 8
_KEY_MULTIPLE = 16 if AVX512 else 8  # the SIMD width: the softmax of a remainder is scalar code
_MAX_CAUSAL_QUERIES = 192  # in a span, which skips the keys that follow it
_MAX_BUCKET_KEYS = 2048  # each span gets its own copy of a shared prefix's keys


@dataclass(frozen=True)
class AttentionBucket:
    """The spans of several sequences that have the same padded range of positions."""

    queries: torch.Tensor  # [spans, queries] indices in the row
    keys: torch.Tensor  # [spans, keys] indices in the row, from position 0
    first_position: int  # of the queries
    mask: torch.Tensor  # bool, broadcasts to [spans, 1, queries, keys]


@dataclass(frozen=True)
class BucketAttention:
    buckets: list[AttentionBucket]
    output_indices: torch.Tensor  # of each token in the buckets' concatenated queries
    starts: torch.Tensor

    def attend(
        self,
        query: torch.Tensor,
        key: torch.Tensor,
        value: torch.Tensor,
        scale: float | None,
        dropout: float,
        sliding_window: int | None,
        softcap: float | None,
    ) -> torch.Tensor:
        outputs = []
        query, key, value = (x[0].transpose(0, 1).contiguous() for x in (query, key, value))
        for bucket in self.buckets:
            q = _gather_tokens(query, bucket.queries)
            k, v = _gather_tokens(key, bucket.keys), _gather_tokens(value, bucket.keys)
            mask = bucket.mask
            if sliding_window and sliding_window < k.shape[2]:
                positions = bucket.first_position + torch.arange(q.shape[2])
                mask = mask & (positions[:, None] - torch.arange(k.shape[2]) < sliding_window)
            if softcap:
                output = attend_unfused(q, k, v, mask, scale or q.shape[-1] ** -0.5, softcap, 0)
            else:
                output = functional.scaled_dot_product_attention(
                    q, k, v, mask, scale=scale, enable_gqa=q.shape[1] != k.shape[1]
                )
            outputs.append(output.transpose(1, 2).flatten(0, 1))
        concatenated = torch.cat(outputs) if len(outputs) > 1 else outputs[0]
        return concatenated.index_select(0, self.output_indices)[None]


def prefers_buckets(row: PackedRow, causal: bool, dtype: torch.dtype) -> bool:
    """Return whether `row` should use buckets, not blocks, with matmuls in `dtype`.

    Blocks are faster for long causal sequences, whose keys they read without a copy.
    """
    return dtype == torch.int8 or not causal or bool(row.lengths.max() <= _MAX_CAUSAL_QUERIES)


def build_bucket_attention(row: PackedRow, causal: bool) -> BucketAttention:
    """Return the attention of `row`, whose queries are each sequence's unshared tokens."""
    sequence_starts, lengths = row.offsets[:-1], row.lengths
    ends = np.maximum.accumulate(row.token_indices[row.offsets[1:] - 1] + 1)
    stored_counts = np.diff(ends, prepend=0)
    # Each stored token belongs to one span: a sequence, and a range of its positions.
    owners = np.arange(len(lengths)).repeat(stored_counts)
    span_size = _MAX_CAUSAL_QUERIES if causal else lengths.max()
    is_first = (np.diff(owners, prepend=-1) > 0) | (row.positions % span_size == 0)
    first_tokens = np.flatnonzero(is_first)
    token_counts, first_positions = np.diff(first_tokens, append=row.size), row.positions[is_first]
    ranges = np.stack(
        [
            first_positions // _QUERY_MULTIPLE * _QUERY_MULTIPLE,
            _round_up(first_positions + token_counts, _QUERY_MULTIPLE),
        ],
        axis=1,
    )
    distinct_ranges, bucket_indices = np.unique(ranges, axis=0, return_inverse=True)

    buckets = []
    for bucket_index, (start, stop) in enumerate(distinct_ranges.tolist()):
        members = owners[first_tokens[bucket_indices == bucket_index], None]
        # A shared prefix can be in any bucket, and SDPA rounds a single vector of keys differently.
        positions = np.arange(_round_up(max(stop, 2 * _KEY_MULTIPLE * causal), _KEY_MULTIPLE))
        span_count = max(1, _MAX_BUCKET_KEYS // len(positions))
        for sequences in np.split(members, range(span_count, len(members), span_count)):
            clamped = np.minimum(positions, lengths[sequences] - 1)  # padding repeats a token
            keys = torch.from_numpy(row.token_indices[sequence_starts[sequences] + clamped])
            if causal:
                mask = positions <= positions[start:stop, None]
            else:
                mask = (positions < lengths[sequences])[:, None, None]
            queries = keys[:, start:stop].contiguous()
            buckets.append(AttentionBucket(queries, keys, start, torch.from_numpy(mask)))

    order, span_offsets = bucket_indices.argsort(kind="stable"), np.empty_like(first_tokens)
    span_offsets[order] = compute_offsets((ranges[:, 1] - ranges[:, 0])[order])[:-1]
    first_outputs = span_offsets + first_positions - ranges[:, 0]
    output_indices = first_outputs.repeat(token_counts) + compute_positions(token_counts)
    starts = row.token_indices[sequence_starts]
    return BucketAttention(buckets, torch.from_numpy(output_indices), torch.from_numpy(starts))


def _round_up(count: Any, multiple: int) -> Any:
    return -(-count // multiple) * multiple


def _gather_tokens(states: torch.Tensor, indices: torch.Tensor) -> torch.Tensor:
    """Select `indices` [spans, tokens] of [tokens, heads, size] as [spans, heads, tokens, size]."""
    return states.index_select(0, indices.flatten()).unflatten(0, indices.shape).transpose(1, 2)
