"""A linear layer that keeps its weight as stored, and casts it to the matmul dtype in tiles."""

import threading
from collections import Counter
from collections.abc import Iterator
from concurrent.futures import CancelledError
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import nn
from transformers.pytorch_utils import Conv1D

from hfkit.engine.linear import int8
from hfkit.engine.linear.matmul import (
    apply_gelu,
    compute_linear,
    prepack_half_weight,
    prepack_weight,
    should_prepack,
)
from hfkit.engine.loading.mmap_weights import MappedFiles

_CPU_TILE_SIZE = 1 << 21  # weights cast at once: what the processor's cache holds
_GPU_TILE_SIZE = 1 << 26
_MIN_ROWS_TO_CACHE = 256  # input rows, over all calls so far, that amortize a cached weight
_MIN_PREPACKED_CALL_RATIO = 0.25  # calls that gain from prepacking, for each that does not


class ForwardState(threading.local):
    """The dtypes and scratch tensors of the forward pass that runs in this thread."""

    def __init__(self) -> None:
        self.matmul_dtype = self.activation_dtype = torch.float32
        self.tile_buffers: dict[torch.dtype, torch.Tensor] = {}
        self.last_cast: tuple[torch.Tensor, torch.Tensor] | None = None
        self.last_quantized: tuple[torch.Tensor, int8.QuantizedInput] | None = None
        # Bool [tokens]: a decoder's first tokens, which int8 layers leave unquantized.
        self.first_token_mask: torch.Tensor | None = None


@dataclass
class Workspace:
    """The state that the layers of one inference model share."""

    device: torch.device
    cache_weights: bool  # memory suffices for a copy of every weight in the matmul dtype
    streamed_weights: MappedFiles | None  # set if memory does not hold even the stored weights
    cache_eagerly: bool = False  # the job is large enough to cache each weight on first use
    cancelled: bool = False  # no caller waits for the running batches any more
    rotation_block_size: int = int8.DECODER_BLOCK_SIZE
    has_immutable_inputs: bool = False  # the model never modifies a linear layer's input in place
    int8_cache_bytes: int = 0  # memory that is left for quantized weights
    cache_lock: threading.Lock = field(default_factory=threading.Lock)
    state: ForwardState = field(default_factory=ForwardState)

    @contextmanager
    def use_dtypes(
        self, matmul_dtype: torch.dtype, activation_dtype: torch.dtype
    ) -> Iterator[None]:
        state = self.state
        state.matmul_dtype, state.activation_dtype = matmul_dtype, activation_dtype
        try:
            yield
        finally:
            state.matmul_dtype = state.activation_dtype = torch.float32
            state.last_cast = state.last_quantized = state.first_token_mask = None

    def cast_input(self, x: torch.Tensor, dtype: torch.dtype) -> torch.Tensor:
        """The query, key and value projections share their input, which is cast once."""
        if dtype in (x.dtype, torch.float32) or dtype != self.state.activation_dtype:
            return x.to(dtype)
        if self.state.last_cast is None or self.state.last_cast[0] is not x:
            self.state.last_cast = x, x.to(dtype)
        return self.state.last_cast[1]

    def quantize_input(self, x: torch.Tensor) -> int8.QuantizedInput:
        """Return `x` [..., in] quantized, once for consecutive layers that share it."""
        if self.state.last_quantized and self.state.last_quantized[0] is x:
            return self.state.last_quantized[1]
        rows = x.reshape(-1, x.shape[-1]).float()
        quantized = int8.quantize_input(rows, self.rotation_block_size)
        self.state.last_quantized = (x, quantized) if self.has_immutable_inputs else None
        return quantized

    def cast_tile(self, tile: torch.Tensor, dtype: torch.dtype) -> torch.Tensor:
        """Return the tile as `dtype` on the device. It is valid until the next call."""
        if tile.dtype == dtype and tile.device.type == self.device.type:
            return tile
        buffers = self.state.tile_buffers
        if dtype not in buffers or len(buffers[dtype]) < tile.numel():
            with torch.inference_mode(False):
                buffers[dtype] = torch.empty(tile.numel(), dtype=dtype, device=self.device)
        return buffers[dtype][: tile.numel()].view(tile.shape).copy_(tile)

    def release(self, tensor: torch.Tensor) -> None:
        if self.streamed_weights:
            self.streamed_weights.release(tensor)


class TiledLinear(nn.Module):
    """Replaces nn.Linear and Conv1D. `reducible=False` keeps a layer in float32, as for a head."""

    def __init__(self, layer: Any, workspace: Workspace, reducible: bool = True) -> None:
        super().__init__()
        weight = layer.weight.T if isinstance(layer, Conv1D) else layer.weight
        self.stored = freeze_tensor(weight)  # [out, in]
        self._host_weight = weight.detach()
        self.bias = None if layer.bias is None else freeze_tensor(layer.bias.float())
        self.out_features, self.in_features = weight.shape
        self.workspace, self.reducible = workspace, reducible
        self.gelu = ""
        self.smoothing: torch.Tensor | None = None  # [in]; int8 moves it from input to weight
        self.prefetched: list[torch.Tensor] = []  # weights to read from disk while this layer runs
        tile_size = _CPU_TILE_SIZE if workspace.device.type == "cpu" else _GPU_TILE_SIZE
        self._tile_rows = max(64, tile_size // self.in_features // 64 * 64)
        # (weight, bias) tiles by dtype, tile rows and whether they are prepacked.
        self._cache: dict[tuple[torch.dtype, int, bool], list[tuple[torch.Tensor, Any]]] = {}
        self._int8_cache: dict[int, list[tuple[int8.QuantizedWeight, Any]]] = {}  # by tile rows
        self._row_counts, self._call_counts = Counter[bool](), Counter[bool]()

    @property
    def weight(self) -> torch.Tensor:
        """For the architectures that read a layer's weight instead of calling the layer."""
        stored = self._host_weight if self.stored.is_meta else self.stored  # meta if offloaded
        return stored.to(self.workspace.device, torch.float32)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        workspace, state = self.workspace, self.workspace.state
        dtype = state.matmul_dtype if self.reducible else torch.float32
        if dtype == torch.int8:
            return self._forward_int8(x)
        output_dtype = state.activation_dtype if self.reducible else torch.float32
        is_resident = self.stored.device.type == x.device.type and not workspace.streamed_weights
        needs_no_copy = is_resident and self.stored.dtype == dtype
        is_whole = needs_no_copy or self._can_cache(dtype) or self._tile_rows >= self.out_features
        x = workspace.cast_input(x, dtype)
        if is_whole:
            tiles = self.iter_tiles(x, self.out_features)
            [y] = (compute_linear(x, weight, bias, self.gelu) for weight, bias in tiles)
            return y.to(output_dtype)
        y = x.new_empty(*x.shape[:-1], self.out_features, dtype=output_dtype)
        for index, (weight, bias) in enumerate(self.iter_tiles(x, self._tile_rows)):
            start = index * self._tile_rows
            y[..., start : start + self._tile_rows] = compute_linear(x, weight, bias, self.gelu)
        return y

    def _forward_int8(self, x: torch.Tensor) -> torch.Tensor:
        if not x.numel():  # an expert without tokens
            return x.new_empty(*x.shape[:-1], self.out_features)
        if self.stored.numel() <= 2 * _CPU_TILE_SIZE:
            [y] = self.iter_int8_outputs(x, self.out_features)
        else:
            y = torch.empty(x.numel() // self.in_features, self.out_features)
            outputs = self.iter_int8_outputs(x, self._tile_rows)
            for columns, output in zip(y.split(self._tile_rows, 1), outputs, strict=True):
                columns.copy_(output)
        mask = self.workspace.state.first_token_mask
        if mask is not None and len(mask) == len(y):
            indices = mask.nonzero()[:, 0]
            y[indices] = self._compute_unquantized(x.reshape(len(y), -1)[indices])
        return apply_gelu(y, self.gelu).view(*x.shape[:-1], -1)

    def _compute_unquantized(self, rows: torch.Tensor) -> torch.Tensor:
        """In float64, since the rounding of a float32 matmul depends on the number of `rows`."""
        rows, outputs = rows.double(), []
        for tile in self.stored.split(self._tile_rows // 4):
            outputs.append(rows @ self.workspace.cast_tile(tile, rows.dtype).T)
            self.workspace.release(tile)
        y = torch.cat(outputs, 1).float()
        return y if self.bias is None else y + self.bias

    def iter_int8_outputs(self, x: torch.Tensor, tile_rows: int) -> Iterator[torch.Tensor]:
        """Yield the float32 outputs of int8 matmuls of `x` [..., in], as [tokens, `tile_rows`].

        The first layers that fit in `int8_cache_bytes` keep their quantized weight. The others
        quantize it on every call.
        """
        workspace = self.workspace
        if workspace.cancelled:
            raise CancelledError
        if tile_rows not in self._int8_cache:
            with workspace.cache_lock:
                fits = self.stored.numel() <= workspace.int8_cache_bytes
                if fits and tile_rows not in self._int8_cache:
                    self._int8_cache[tile_rows] = list(self._quantize_tiles(tile_rows))
                    workspace.int8_cache_bytes -= self.stored.numel()
        quantized = workspace.quantize_input(x if self.smoothing is None else x / self.smoothing)
        for weight, bias in self._int8_cache.get(tile_rows) or self._quantize_tiles(tile_rows):
            yield int8.compute_int8_linear(quantized, weight, bias)

    def _quantize_tiles(self, tile_rows: int) -> Iterator[tuple[int8.QuantizedWeight, Any]]:
        workspace = self.workspace
        if workspace.streamed_weights and self.prefetched:
            workspace.streamed_weights.prefetch(self.prefetched)
        for tile, bias in self._split_tiles(tile_rows, torch.empty(0)):
            weight = workspace.cast_tile(tile, torch.float32)
            if self.smoothing is not None:
                weight = weight * self.smoothing
            yield int8.quantize_weight(weight, workspace.rotation_block_size), bias
            workspace.release(tile)
        workspace.release(self.stored)

    def iter_tiles(
        self, x: torch.Tensor, tile_rows: int
    ) -> Iterator[tuple[torch.Tensor, torch.Tensor | None]]:
        """Yield the weight and bias in the dtype of input `x`, `tile_rows` outputs at a time."""
        workspace = self.workspace
        if workspace.cancelled:
            raise CancelledError
        if cached_tiles := self._get_cached_tiles(x, tile_rows):
            yield from cached_tiles
            return
        if workspace.streamed_weights and self.prefetched:
            workspace.streamed_weights.prefetch(self.prefetched)
        for tile, bias in self._split_tiles(tile_rows, x):
            yield workspace.cast_tile(tile, x.dtype), bias
            workspace.release(tile)
        workspace.release(self.stored)

    def _split_tiles(self, tile_rows: int, x: torch.Tensor) -> list[tuple[torch.Tensor, Any]]:
        tiles = self.stored.split(tile_rows)
        if self.bias is None:
            return [(tile, None) for tile in tiles]
        return list(zip(tiles, self.bias.to(x.device, x.dtype).split(tile_rows), strict=True))

    def _can_cache(self, dtype: torch.dtype) -> bool:
        """On a GPU, the cast is a small part of a float32 matmul."""
        return self.workspace.cache_weights and (self.stored.is_cpu or dtype != torch.float32)

    def _get_cached_tiles(self, x: torch.Tensor, tile_rows: int) -> list[Any] | None:
        if not self._can_cache(x.dtype):
            return None
        row_count = x.numel() // self.in_features
        is_half = self.stored.itemsize == 2
        prepack = x.is_cpu and should_prepack(row_count, is_half)
        key = x.dtype, tile_rows, prepack
        self._row_counts[prepack] += row_count
        self._call_counts[prepack] += 1
        is_amortized = (
            self.workspace.cache_eagerly
            or not x.is_cpu
            or self._row_counts[prepack] >= _MIN_ROWS_TO_CACHE
        )
        # One short batch of a long job must not add a second copy of every weight.
        is_frequent = not prepack or (
            self._call_counts[True] >= _MIN_PREPACKED_CALL_RATIO * self._call_counts[False]
        )
        if key not in self._cache and is_amortized and is_frequent:
            with self.workspace.cache_lock:  # worker threads get here together
                if key not in self._cache:
                    self._cache = {k: v for k, v in self._cache.items() if k[:2] == key[:2]}
                    pack: Any = prepack_half_weight if is_half else prepack_weight
                    pack = pack if prepack else lambda tile: tile
                    tiles = self._split_tiles(tile_rows, x)
                    self._cache[key] = [(pack(_cast_weight(t, x.dtype)), bias) for t, bias in tiles]
        return self._cache.get(key) or self._cache.get((x.dtype, tile_rows, False))


def _cast_weight(weight: torch.Tensor, dtype: torch.dtype) -> torch.Tensor:
    """A CPU's half-precision matmul is far slower on the transposed weight of a Conv1D."""
    memory_format = torch.preserve_format if dtype == torch.float32 else torch.contiguous_format
    return weight.to(dtype, memory_format=memory_format)


def freeze_tensor(tensor: torch.Tensor) -> nn.Parameter:
    return nn.Parameter(tensor.detach(), requires_grad=False)
