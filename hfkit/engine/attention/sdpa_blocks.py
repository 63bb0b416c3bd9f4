"""Packed attention in masked blocks of queries: any device, any dtype, shared prefixes."""

from contextlib import nullcontext
from dataclasses import dataclass
from itertools import pairwise

import numpy as np
import torch
from torch.nn import functional
from torch.nn.attention import SDPBackend, sdpa_kernel

from hfkit.engine.packing import PackedRow
from hfkit.engine.transfer import copy_to_device

# Queries in a block. A block computes its masked pairs too, so on a CPU it stays small.
_CPU_BLOCK_SIZE = 64
_GPU_BLOCK_SIZE = 1024
# Without cuDNN, which builds an execution plan for each shape: almost every block has a new one.
_CUDA_BACKENDS = [SDPBackend.EFFICIENT_ATTENTION, SDPBackend.MATH]


@dataclass(frozen=True)
class AttentionBlock:
    """Consecutive queries, and the only keys that any of them attends to."""

    queries: slice
    keys: slice | torch.Tensor
    mask: torch.Tensor  # bool [queries, keys]


@dataclass(frozen=True)
class BlockAttention:
    blocks: list[AttentionBlock]
    positions: torch.Tensor  # of each token in its sequence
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
        outputs, positions = [], self.positions
        if query.is_cuda:  # whose memory-efficient kernel has no grouped-query attention
            key, value = _repeat_heads(key, query), _repeat_heads(value, query)
        # A split has one gradient, where each slice would have a full-size one.
        sizes = [len(block.mask) for block in self.blocks]
        chunks = (states.split(sizes, dim=2) for states in (query, key, value))
        for block, q, k, v in zip(self.blocks, *chunks, strict=True):
            if block.keys is not block.queries:
                k, v = _select_tokens(key, block.keys), _select_tokens(value, block.keys)
            mask = block.mask
            if sliding_window and sliding_window < k.shape[2]:
                distances = positions[block.queries, None] - positions[block.keys]
                mask = mask & (distances < sliding_window)
            if softcap or (dropout and not q.is_cuda):  # torch has no fused kernel for these
                output = attend_unfused(
                    q, k, v, mask, scale or q.shape[-1] ** -0.5, softcap, dropout
                )
            else:
                with sdpa_kernel(_CUDA_BACKENDS) if q.is_cuda else nullcontext():
                    output = functional.scaled_dot_product_attention(
                        q, k, v, mask, dropout, scale=scale, enable_gqa=q.shape[1] != k.shape[1]
                    )
            outputs.append(output.transpose(1, 2))
        return torch.cat(outputs, dim=1)


def build_block_attention(row: PackedRow, causal: bool, device: torch.device) -> BlockAttention:
    first_indices = row.token_indices[row.offsets[:-1]]
    ends = row.token_indices[row.offsets[1:] - 1] + 1
    # Query i attends to key j if query_start[j] <= i < query_end[j].
    query_start, query_end = np.arange(row.size), np.zeros(row.size, np.int64)
    np.maximum.at(query_end, row.token_indices, ends.repeat(row.lengths))
    if not causal:
        query_start -= row.positions
    starts_on_device = copy_to_device(query_start, device)
    ends_on_device = copy_to_device(query_end, device)
    indices = torch.arange(row.size, device=device)[:, None]

    blocks = []
    for start, stop in pairwise(_find_boundaries(ends.tolist(), causal, device)):
        key_indices = np.flatnonzero(query_end[:stop] > start)
        queries = slice(start, stop)
        keys: slice | torch.Tensor = slice(int(key_indices[0]), stop)
        if keys == queries:
            keys = queries
        elif stop - key_indices[0] > len(key_indices):
            keys = copy_to_device(key_indices, device)
        mask = (starts_on_device[keys] <= indices[queries]) & (
            indices[queries] < ends_on_device[keys]
        )
        blocks.append(AttentionBlock(queries, keys, mask))
    positions = copy_to_device(row.positions, device)
    return BlockAttention(blocks, positions, copy_to_device(first_indices, device))


def _find_boundaries(ends: list[int], causal: bool, device: torch.device) -> list[int]:
    """Blocks end where a sequence ends, except inside a long causal sequence."""
    block_size = _CPU_BLOCK_SIZE if device.type == "cpu" else _GPU_BLOCK_SIZE
    boundaries = [0]
    for end in ends:
        if causal:  # such blocks skip the keys that follow them
            boundaries += range(boundaries[-1] + 3 * block_size, end - block_size, 3 * block_size)
        if end - boundaries[-1] >= 0.75 * block_size:
            boundaries.append(end)
    if boundaries[-1] < ends[-1]:
        boundaries.append(ends[-1])
    return boundaries


def _select_tokens(states: torch.Tensor, tokens: slice | torch.Tensor) -> torch.Tensor:
    if isinstance(tokens, slice):
        return states[:, :, tokens]
    # A token's heads are contiguous in memory, so this copies whole rows.
    return states[0].transpose(0, 1).index_select(0, tokens).transpose(0, 1)[None]


def _repeat_heads(states: torch.Tensor, query: torch.Tensor) -> torch.Tensor:
    repeats = query.shape[1] // states.shape[1]
    return states.repeat_interleave(repeats, dim=1) if repeats > 1 else states


def attend_unfused(
    q: torch.Tensor,
    k: torch.Tensor,
    v: torch.Tensor,
    mask: torch.Tensor,
    scale: float,
    softcap: float | None,
    dropout: float,
) -> torch.Tensor:
    scores = (q @ _repeat_heads(k, q).mT).float()
    if softcap:
        scores, scale = torch.tanh(scores * (scale / softcap)), softcap
    weights = torch.add(mask.float().log(), scores, alpha=scale).softmax(-1)
    return functional.dropout(weights, dropout).to(v.dtype) @ _repeat_heads(v, q)
