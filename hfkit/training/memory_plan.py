"""Fitting the training of a language model into memory."""

import ctypes
import gc
import os
import sys
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import torch

from hfkit.engine.chunked_loss import get_chunk_size
from hfkit.engine.loading.downloads import format_bytes
from hfkit.engine.memory import get_available_device_memory, get_available_memory, parse_size
from hfkit.errors import InputError

BYTES_PER_TRAINABLE_PARAMETER = 16  # the float32 weight, its gradient and Adam's two moments
_RESERVED_BYTES = 500_000_000  # for tiles, kernels and the allocator's overhead
_MAX_CACHED_BYTES = 4_000_000_000  # a larger model gains nothing from a copy in the matmul dtype
_MAX_RESIDENT_FRACTION = 0.6  # of the memory; larger frozen weights are streamed
_FRAGMENTATION_FACTORS = {"cuda": 1.1, "cpu": 1.3, "mps": 1.3}
# Tokens in a forward pass. Few fit the CPU cache; more amortize casting and reading the weights.
_CACHED_PASS_TOKENS, _UNCACHED_PASS_TOKENS, _GPU_PASS_TOKENS = 1024, 2048, 32_768


@dataclass(frozen=True)
class MemoryPlan:
    cache_weights: bool  # frozen weights are copied to the matmul dtype
    is_streamed: bool  # the pages of frozen weights are released after each use
    use_checkpointing: bool
    token_budget: int  # of one forward pass; a larger batch is split
    estimated_bytes: int

    def describe(self) -> str:
        """Return a note on the estimated memory and the measures that reduce it."""
        measures = [
            *["frozen weights are read layer by layer"] * self.is_streamed,
            *["activations are recomputed in the backward pass"] * self.use_checkpointing,
        ]
        suffix = f": {' and '.join(measures)}" if measures else ""
        return f"Training needs about {format_bytes(self.estimated_bytes)} of memory{suffix}."


def get_training_memory(device: torch.device, max_memory: str | int | None) -> int:
    """Return the bytes that this process can allocate on `device`, within `max_memory`."""
    if device.type == "cpu":
        process_count = int(os.environ.get("LOCAL_WORLD_SIZE", 1)) if max_memory is None else 1
        return get_available_memory(max_memory) // process_count - _RESERVED_BYTES
    available_bytes = get_available_device_memory(device)
    if max_memory is not None:
        used_bytes = torch.accelerator.memory_allocated() if device.type == "cuda" else 0
        available_bytes = min(available_bytes, parse_size(max_memory) - used_bytes)
    return available_bytes - _RESERVED_BYTES


def release_parameters(model: torch.nn.Module) -> None:
    """Drop the references of `model` to its parameters, after which it cannot run."""
    for module in model.modules():
        module._parameters.clear()


def release_free_memory() -> None:
    """Return freed memory to the system, so that `max_memory` does not count it as used."""
    gc.collect()
    if sys.platform == "linux":
        with suppress(AttributeError):  # musl has no malloc_trim
            ctypes.CDLL(None).malloc_trim(0)


def plan_memory(
    model: Any,
    frozen_weights: list[Any],
    device: torch.device,
    dtype: torch.dtype,
    max_memory: str | int | None,
    *,
    max_length: int,
    step_tokens: int,
    is_mapped: bool,
    is_packed: bool,
    has_chunked_loss: bool,
    shard_count: int = 1,
) -> MemoryPlan:
    """Return the fastest plan that fits, or raise InputError.

    Args:
        frozen_weights: The parameters of `model` that need not be float32.
        dtype: Of the matmuls.
        max_length: The token count of the longest row.
        step_tokens: The token count of a large batch of one process.
        is_mapped: Whether `frozen_weights` are memory-mapped.
        shard_count: The number of processes over which FSDP shards the weights. Its processes must
            run equally many passes, so their batches are not split.
    """
    frozen_ids = set(map(id, frozen_weights))
    fixed_bytes = sum(
        parameter.numel() * (BYTES_PER_TRAINABLE_PARAMETER if parameter.requires_grad else 4)
        for parameter in model.parameters()
        # A quantized weight is already in memory.
        if id(parameter) not in frozen_ids and type(parameter) is torch.nn.Parameter
    )
    available_bytes = get_training_memory(device, max_memory)
    stored_bytes = sum(
        w.nbytes for w in frozen_weights if is_mapped or w.device.type != device.type
    )
    cached_bytes = sum(w.numel() * dtype.itemsize for w in frozen_weights if w.dtype != dtype)
    cache_weights = cached_bytes < min(_MAX_CACHED_BYTES, (available_bytes - fixed_bytes) / 4)
    is_streamed = (
        device.type == "cpu"
        and is_mapped
        and stored_bytes > _MAX_RESIDENT_FRACTION * (available_bytes - fixed_bytes)
    )
    cache_weights = (cache_weights and not is_streamed) or (
        device.type == "cuda" and dtype == torch.bfloat16
    )
    if cache_weights and device.type != "cpu":
        stored_bytes = sum(w.nbytes for w in frozen_weights if w.dtype == dtype and w.is_cpu)
    fixed_bytes += cached_bytes * cache_weights + stored_bytes * (not is_streamed)
    fixed_bytes //= shard_count

    config = model.config.get_text_config()
    layer_bytes, input_bytes = _estimate_layer_bytes(config, dtype, max_length, is_packed)
    head_bytes = 10 * config.vocab_size  # a token's logits, their softmax and a cast of it
    if has_chunked_loss:
        fixed_bytes += head_bytes * min(step_tokens, get_chunk_size(config.vocab_size, device))
    extra_bytes = 2 * layer_bytes + (0 if has_chunked_loss else 2 * head_bytes)
    min_tokens = step_tokens if shard_count > 1 else max_length
    for use_checkpointing in (False, True):
        saved_bytes = config.num_hidden_layers * (input_bytes if use_checkpointing else layer_bytes)
        token_bytes = int((saved_bytes + extra_bytes) * _FRAGMENTATION_FACTORS[device.type])
        token_budget = (available_bytes - fixed_bytes) // token_bytes
        if token_budget >= min_tokens:
            break
    else:
        missing_bytes = fixed_bytes + min_tokens * token_bytes - available_bytes
        raise InputError(
            f"Training needs {format_bytes(missing_bytes + 1e6)} more memory on {device.type}. "
            "Use --tune lora, a smaller --max-length or a smaller model, or raise any --max-memory."
        )
    cpu_tokens = _CACHED_PASS_TOKENS if cache_weights else _UNCACHED_PASS_TOKENS
    token_budget = min(token_budget, cpu_tokens if device.type == "cpu" else _GPU_PASS_TOKENS)
    activation_bytes = max(min_tokens, min(token_budget, step_tokens)) * token_bytes
    return MemoryPlan(
        cache_weights, is_streamed, use_checkpointing, token_budget,
        fixed_bytes + activation_bytes + _RESERVED_BYTES,
    )  # fmt: skip


def _estimate_layer_bytes(
    config: Any, dtype: torch.dtype, max_length: int, is_packed: bool
) -> tuple[int, int]:
    """Return the bytes that a layer saves for each token, without and with checkpointing."""
    hidden_size = config.hidden_size
    intermediate_size = getattr(config, "intermediate_size", None)
    if not isinstance(intermediate_size, int):
        intermediate_size = 4 * hidden_size
    intermediate_size *= getattr(config, "num_experts_per_tok", None) or 1
    # The float32 inputs of two norms; their outputs, and attention's inputs and output; the MLP.
    layer_bytes = 8 * hidden_size + dtype.itemsize * (7 * hidden_size + 4 * intermediate_size)
    if not is_packed or has_dropout(config):  # the attention weights are materialized
        layer_bytes += 12 * getattr(config, "num_attention_heads", 0) * max_length
    return layer_bytes, 4 * hidden_size


def has_dropout(config: Any) -> bool:
    """Return whether `config` sets any dropout probability that applies to a language model."""
    return any(
        isinstance(value, float) and value > 0
        for name, value in vars(config).items()
        if ("drop" in name or "jitter" in name) and not name.startswith(("summary", "classifier"))
    )
