"""Token probabilities from a language-model head, without materializing all the logits."""

import math
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from itertools import pairwise
from typing import Any

import numpy as np
import torch

from hfkit.engine.linear.matmul import compute_linear
from hfkit.engine.linear.tiled import TiledLinear
from hfkit.engine.packing import compute_offsets
from hfkit.engine.runner import GPU_HEAD_TILE_ROWS, ModelRunner
from hfkit.engine.transfer import copy_to_device

CPU_HEAD_TILE_ROWS = 512  # logits held for each token: what the processor's cache holds
_MAX_CHUNK_LOGITS = 1 << 24


def has_tiled_head(runner: ModelRunner) -> bool:
    """Return whether the logits can be computed in vocabulary tiles."""
    return runner.architecture.has_linear_lm_head and isinstance(
        runner.model.get_output_embeddings(), TiledLinear
    )


@torch.inference_mode()
def score_targets(
    runner: ModelRunner,
    inputs: dict[str, Any],
    rows: np.ndarray,
    targets: np.ndarray,
    top_k: int = 0,
) -> tuple[torch.Tensor, torch.Tensor]:
    """Score token targets[i] at output row rows[i]. A row can occur several times.

    Returns the NLL in nats, [targets], and the ids of the `top_k` most probable tokens at each
    target's row, [targets, top_k]. Both are on the runner's device.
    """
    distinct_rows, row_indices = np.unique(rows, return_inverse=True)
    reduce_logits = (
        _score_in_vocabulary_tiles if has_tiled_head(runner) else _score_in_position_chunks
    )
    device_rows, device_indices = (
        copy_to_device(a, runner.device) for a in (distinct_rows, row_indices)
    )
    nll, top_ids = reduce_logits(
        runner, inputs, top_k, device_rows, device_indices, targets.astype(np.int64)
    )
    runner.precision.record_output(nll)
    return nll, top_ids[device_indices]


def _score_in_vocabulary_tiles(
    runner: ModelRunner,
    inputs: dict[str, Any],
    top_k: int,
    rows: torch.Tensor,
    row_indices: torch.Tensor,
    targets: np.ndarray,
) -> tuple[torch.Tensor, torch.Tensor]:
    head, device = runner.model.get_output_embeddings(), runner.device
    tile_rows = CPU_HEAD_TILE_ROWS if device.type == "cpu" else GPU_HEAD_TILE_ROWS
    tile_count = -(-head.out_features // tile_rows)
    hidden = runner.compute_input_to(head, inputs)[rows].float()
    # Sorted by tile on the host, so that the loop never waits for the device.
    host_order = targets.argsort()
    boundaries = compute_offsets(np.bincount(targets // tile_rows, minlength=tile_count)).tolist()
    order = copy_to_device(host_order, device)
    sorted_indices, columns = (
        row_indices[order],
        copy_to_device(targets[host_order] % tile_rows, device),
    )
    # Allocated first: small blocks kept between the tiles can stop malloc from reusing theirs.
    target_logits = hidden.new_empty(len(targets))
    shifts, sums = hidden.new_ones(2, tile_count, len(rows), 1)
    top_logits = hidden.new_full((len(rows), tile_count, top_k), -math.inf)
    top_ids = torch.zeros_like(top_logits, dtype=torch.long)
    tiles = zip(iter_logit_tiles(runner, hidden, tile_rows), pairwise(boundaries), strict=True)
    for tile, (logits, (start, stop)) in enumerate(tiles):
        if start < stop:
            target_logits[start:stop] = logits[sorted_indices[start:stop], columns[start:stop]]
        if count := min(top_k, logits.shape[1]):
            values, ids = logits.topk(count)
            top_logits[:, tile, :count], top_ids[:, tile, :count] = values, ids + tile * tile_rows
        if logits.is_cpu:  # exp2 is several times as fast as exp
            torch.amax(logits, 1, keepdim=True, out=shifts[tile])
            exponentials = logits.sub_(shifts[tile]).mul_(math.log2(math.e)).exp2_()
            torch.sum(exponentials, 1, keepdim=True, out=sums[tile])
        else:  # the log-sum-exp from one fused kernel; torch.logsumexp makes four passes
            torch.sub(logits[:, :1], logits.log_softmax(1)[:, :1], out=shifts[tile])
    max_shift = shifts.amax(0)
    log_sums = (sums * (shifts - max_shift).exp()).sum(0).log()
    nll = torch.empty_like(target_logits)
    nll[order] = (max_shift[sorted_indices, 0] - target_logits) + log_sums[sorted_indices, 0]
    return nll, top_ids.flatten(1).gather(1, top_logits.flatten(1).topk(top_k).indices)


def iter_logit_tiles(
    runner: ModelRunner, hidden: torch.Tensor, tile_rows: int
) -> Iterator[torch.Tensor]:
    """Yield the float32 logits of float32 `hidden` [rows, size], `tile_rows` tokens at a time.

    `runner` must satisfy `has_tiled_head`.
    """
    head, policy = runner.model.get_output_embeddings(), runner.precision
    if policy.dtype == torch.int8 and head.smoothing is not None:
        yield from head.iter_int8_outputs(hidden, tile_rows)
        return
    # Large logits need a float32 output, which only CUDA's native half-precision matmuls have.
    if hidden.is_cuda and policy.dtype_name in policy.fast_dtypes:
        hidden = hidden.to(policy.dtype)
    for weight, bias in head.iter_tiles(hidden, tile_rows):
        if hidden.dtype == torch.float32:
            yield compute_linear(hidden, weight, bias)
        else:
            logits = torch.mm(hidden, weight.T, out_dtype=torch.float32)
            yield logits if bias is None else logits.add_(bias)


def _score_in_position_chunks(
    runner: ModelRunner,
    inputs: dict[str, Any],
    top_k: int,
    rows: torch.Tensor,
    row_indices: torch.Tensor,
    targets: np.ndarray,
) -> tuple[torch.Tensor, torch.Tensor]:
    """Use the model's forward pass, which applies any scale or soft cap, on chunks of rows."""
    model, target_ids = runner.model, copy_to_device(targets, runner.device)
    chunk_size = max(1, _MAX_CHUNK_LOGITS // model.config.get_text_config().vocab_size)
    nll = torch.empty(len(targets), device=runner.device)
    top_ids = []
    with _cache_base_model_output(model):
        for start in range(0, len(rows), chunk_size):
            logits = compute_logits_at(runner, inputs, rows[start : start + chunk_size])
            # Indexing with a boolean mask would wait for the device.
            chunk_indices = (row_indices - start).clamp(0, len(logits) - 1)
            chunk_nll = -logits.log_softmax(1)[chunk_indices, target_ids]
            nll = chunk_nll.where(chunk_indices == row_indices - start, nll)
            top_ids.append(logits.topk(top_k).indices)
    return nll, torch.cat(top_ids)


def compute_logits_at(
    runner: ModelRunner, inputs: dict[str, Any], rows: torch.Tensor
) -> torch.Tensor:
    """Return the model's logits at the flat output indices `rows`. This is not thread-safe."""
    is_selected = False

    def select_rows(_: torch.nn.Module, arguments: tuple[Any, ...]) -> tuple[Any, ...]:
        nonlocal is_selected
        hidden, *rest = arguments
        is_selected = hidden.shape[:-1] == inputs["input_ids"].shape
        return (
            (hidden.flatten(0, 1)[rows.to(hidden.device)][None], *rest)
            if is_selected
            else arguments
        )

    with ExitStack() as hooks:
        if (head := runner.model.get_output_embeddings()) is not None:
            hooks.enter_context(head.register_forward_pre_hook(select_rows))
        logits = runner.run(inputs).logits.flatten(0, 1).to(runner.device, torch.float32)
    return logits if is_selected else logits[rows]


@contextmanager
def _cache_base_model_output(model: Any) -> Iterator[None]:
    """Make the base model return its first output again inside the block."""
    unwrapped = model.get_base_model() if hasattr(model, "get_base_model") else model  # under peft
    base_model, outputs = unwrapped.base_model, list[Any]()
    if base_model is unwrapped:
        yield
        return
    forward = base_model.forward

    def forward_cached(*arguments: Any, **options: Any) -> Any:
        if not outputs:
            outputs.append(forward(*arguments, **options))
        return outputs[0]

    base_model.forward = forward_cached
    try:
        yield
    finally:
        base_model.forward = forward
