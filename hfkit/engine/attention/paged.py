"""Attention over a paged KV cache, in which sequences have no padding and can share pages."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from torch.nn import functional

from hfkit.engine import packing
from hfkit.engine.attention.sdpa_blocks import build_block_attention
from hfkit.engine.transfer import copy_to_device

PAGE_SIZE = 64  # tokens
_LOG2_E = math.log2(math.e)  # exp2 is twice as fast as exp on a CPU


def count_pages(token_count: int) -> int:
    return -(-token_count // PAGE_SIZE)


@dataclass(frozen=True)
class CacheShape:
    layer_count: int
    query_heads: int
    key_heads: int
    head_size: int

    @classmethod
    def from_config(cls, config: Any) -> "CacheShape":
        heads = config.num_attention_heads
        key_heads = getattr(config, "num_key_value_heads", None) or heads
        head_size = getattr(config, "head_dim", None) or config.hidden_size // heads
        return cls(config.num_hidden_layers, heads, key_heads, head_size)

    def count_page_bytes(self, dtype: torch.dtype) -> int:
        return 2 * self.layer_count * self.key_heads * self.head_size * PAGE_SIZE * dtype.itemsize


@dataclass
class LayerCache:
    keys: torch.Tensor  # [pages, key heads, head size, PAGE_SIZE]
    values: torch.Tensor  # [pages, key heads, PAGE_SIZE, head size]
    # [key heads, head size], subtracted from every key. That leaves the softmax unchanged, and
    # keeps a large key bias, such as Qwen2's, from exhausting the precision of half scores.
    key_center: torch.Tensor | None = None

    def write(self, slots: torch.Tensor, key: torch.Tensor, value: torch.Tensor) -> None:
        """Store states [tokens, key heads, head size] at `slots`, [(page, offset), tokens]."""
        if self.key_center is not None:
            key = key - self.key_center
        pages, offsets = slots
        self.keys[pages, :, :, offsets] = key.to(self.keys.dtype)
        self.values[pages, :, offsets] = value.to(self.values.dtype)

    def read(self, pages: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        """Return the keys and values of whole `pages`, as [tokens, key heads, head size]."""
        key = self.keys[pages].permute(0, 3, 1, 2).flatten(0, 1)
        value = self.values[pages].transpose(1, 2).flatten(0, 1)
        return key if self.key_center is None else key + self.key_center, value


class PagedCache:
    """The preallocated keys and values of all layers, with a reference count for each page."""

    def __init__(
        self, shape: CacheShape, page_count: int, dtype: torch.dtype, device: torch.device
    ) -> None:
        self.shape, self.device = shape, device
        self._storage = torch.empty(
            shape.layer_count, 2, page_count, shape.key_heads, shape.head_size, PAGE_SIZE,
            dtype=dtype, device=device,
        )  # fmt: skip
        self.layers = [
            LayerCache(keys, values.view(values.mT.shape)) for keys, values in self._storage
        ]
        self.free_pages = list(reversed(range(page_count)))  # a stack, so that pages are reused
        self._reference_counts = np.zeros(page_count, np.int64)

    def allocate(self, page_count: int) -> list[int]:
        return self.retain([self.free_pages.pop() for _ in range(page_count)])

    def retain(self, pages: list[int]) -> list[int]:
        self._reference_counts[pages] += 1
        return pages

    def release(self, pages: list[int]) -> None:
        self._reference_counts[pages] -= 1
        self.free_pages += [page for page in pages if not self._reference_counts[page]]

    def clear(self, pages: list[int]) -> None:
        """Zero `pages` before they are partly filled: a masked NaN would still propagate."""
        if pages:
            self._storage.index_fill_(2, copy_to_device(np.array(pages), self.device), 0)


class PrefillAttention:
    """Packed attention over new prompts, which also writes their states to the cache.

    The first `cached_length` tokens of `row`, whole pages of its first sequence, are not inputs.
    Sequence i has the pages `page_tables[i]`, and writes its tokens from `first_writes[i]` on.
    """

    def __init__(
        self,
        cache: PagedCache,
        row: packing.PackedRow,
        page_tables: Sequence[list[int]],
        first_writes: np.ndarray,
    ) -> None:
        self.cached_length, device = int(first_writes[0]), cache.device
        attention = build_block_attention(row, True, device)
        blocks = [  # the outputs of cached tokens are discarded, so one key suffices
            replace(block, keys=slice(0, 1), mask=block.mask[:, :1])
            if block.queries.stop <= self.cached_length
            else block
            for block in attention.blocks
        ]
        self._attention, self.starts = replace(attention, blocks=blocks), attention.starts
        self._layers: Iterator[LayerCache] = iter(cache.layers)
        positions = packing.compute_positions(row.lengths)
        is_written = positions >= first_writes.repeat(row.lengths)
        first_entries = packing.compute_offsets(packing.get_lengths(page_tables))[:-1]
        entries = first_entries.repeat(row.lengths) + positions // PAGE_SIZE
        slots = np.stack([np.concatenate(page_tables)[entries], positions % PAGE_SIZE])
        self._slots = copy_to_device(slots[:, is_written], device)
        self._written_tokens = copy_to_device(row.token_indices[is_written], device)
        cached_pages = np.array(page_tables[0][: self.cached_length // PAGE_SIZE], np.int64)
        self._cached_pages = copy_to_device(cached_pages, device)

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
        layer = next(self._layers)
        states = [x[0].transpose(0, 1) for x in (query, key, value)]  # [tokens, heads, head size]
        if layer.key_center is None and layer.keys.dtype != torch.float32 and not softcap:
            layer.key_center = states[1].mean(0)
        if self.cached_length:
            cached = (query.new_zeros(self.cached_length, *states[0].shape[1:]),)
            pairs = zip(cached + layer.read(self._cached_pages), states, strict=True)
            states = [torch.cat([old.to(new.dtype), new]) for old, new in pairs]
        layer.write(self._slots, *(x.index_select(0, self._written_tokens) for x in states[1:]))
        query, key, value = (x.transpose(0, 1)[None] for x in states)
        output = self._attention.attend(query, key, value, scale, 0.0, sliding_window, softcap)
        return output[:, self.cached_length :]


class DecodeAttention:
    """Attention of one new token per sequence, at `positions`, over the sequence's pages.

    Both products are weighted sums of rows of the cache, which `embedding_bag` computes in place.
    Gathering the pages for SDPA would copy the cache in every step. An entry is one page of one
    sequence, and a bag is one query head of an entry.
    """

    def __init__(
        self, cache: PagedCache, page_tables: Sequence[list[int]], positions: np.ndarray
    ) -> None:
        shape, device = cache.shape, cache.device
        self._layers: Iterator[LayerCache] = iter(cache.layers)
        page_counts, pages = packing.get_lengths(page_tables), np.concatenate(page_tables)
        offsets = packing.compute_offsets(page_counts)
        owners = np.arange(len(positions)).repeat(page_counts)
        slots = np.stack([pages[offsets[1:] - 1], positions % PAGE_SIZE])
        page_distances = positions[owners] - PAGE_SIZE * packing.compute_positions(page_counts)
        key_heads = np.arange(shape.query_heads) * shape.key_heads // shape.query_heads
        bags = (pages[:, None] * shape.key_heads + key_heads).astype(np.int32).reshape(-1, 1)
        self._slots, self._owners, self._first_entries, first_distances, device_bags = (
            copy_to_device(array, device)
            for array in (slots, owners, offsets[:-1], page_distances, bags)
        )
        self.starts = torch.arange(len(positions), device=device)
        self._entries = torch.arange(len(pages), device=device)
        # From each key to its query, [entries, 1, PAGE_SIZE].
        self._distances = first_distances[:, None, None] - torch.arange(PAGE_SIZE, device=device)
        self._masks: dict[int | None, torch.Tensor] = {}  # by sliding window
        self._bag_rows = {}  # by bag size: the row indices, and each bag's offset
        for size in {shape.head_size, PAGE_SIZE}:
            rows = device_bags * size + torch.arange(size, dtype=torch.int32, device=device)
            bag_offsets = torch.arange(0, rows.numel(), size, dtype=torch.int32, device=device)
            self._bag_rows[size] = rows.flatten(), bag_offsets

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
        layer = next(self._layers)
        query, key, value = (x[0].transpose(0, 1) for x in (query, key, value))
        layer.write(self._slots, key, value)
        query = (query * ((scale or query.shape[-1] ** -0.5) * _LOG2_E)).to(layer.keys.dtype)
        scores = self._multiply(query.index_select(0, self._owners), layer.keys)
        if softcap:
            scores = scores.div_(softcap * _LOG2_E).tanh_().mul_(softcap * _LOG2_E)
        scores += self._get_mask(sliding_window)
        maxima = self._reduce_entries(scores.amax(2), "max")
        weights = scores.sub_(maxima.index_select(0, self._owners)[..., None]).exp2_()
        outputs = self._multiply(weights.to(layer.values.dtype), layer.values)
        output = self._reduce_entries(outputs.flatten(1), "sum").view(query.shape)
        output /= self._reduce_entries(weights.sum(2), "sum")[..., None]
        return output[None].to(value.dtype)

    def _multiply(self, vectors: torch.Tensor, matrices: torch.Tensor) -> torch.Tensor:
        """Multiply [entries, query heads, n] by [pages, key heads, n, m]. Returns float32."""
        indices, offsets = self._bag_rows[vectors.shape[2]]
        products = functional.embedding_bag(
            indices, matrices.flatten(0, 2), offsets, mode="sum",
            per_sample_weights=vectors.flatten(),
        )  # fmt: skip
        return products.float().view(*vectors.shape[:2], -1)

    def _reduce_entries(self, values: torch.Tensor, mode: str) -> torch.Tensor:
        """Reduce [entries, n] to [sequences, n]. `index_add` is not deterministic on CUDA."""
        return functional.embedding_bag(self._entries, values, self._first_entries, mode=mode)

    def _get_mask(self, sliding_window: int | None) -> torch.Tensor:
        if sliding_window not in self._masks:
            is_visible = (self._distances >= 0) & (self._distances < (sliding_window or 1 << 40))
            self._masks[sliding_window] = is_visible.float().log()
        return self._masks[sliding_window]
