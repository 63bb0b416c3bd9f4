"""Batching token id sequences with as little padding and repetition as the model allows."""

import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from itertools import pairwise
from typing import Any, TypeVar

import numpy as np
import torch

from hfkit.engine import packing
from hfkit.engine.architectures import get_position_offset, uses_dynamic_rope
from hfkit.engine.attention import AttentionBackend
from hfkit.engine.attention.flash_varlen import VarlenAttention, supports_varlen
from hfkit.engine.attention.sdpa_blocks import build_block_attention
from hfkit.engine.attention.sdpa_buckets import build_bucket_attention, prefers_buckets
from hfkit.engine.runner import ModelRunner
from hfkit.engine.thread_pool import get_worker_count, run_batch_jobs
from hfkit.engine.transfer import copy_to_device, start_copy_to_host

# Shared prefixes need the slower block attention, which is worthwhile above this fraction.
_MIN_SHARED_FRACTION = 0.5

T = TypeVar("T")


@dataclass(frozen=True)
class Batch:
    inputs: dict[str, Any]  # the model's keyword arguments
    sequence_indices: list[int]  # the indices of its sequences
    lengths: np.ndarray  # [sequences]
    token_indices: np.ndarray  # [sum of lengths] the sequences' tokens in the flattened output

    @cached_property
    def offsets(self) -> np.ndarray:
        return packing.compute_offsets(self.lengths)

    @cached_property
    def token_indices_by_sequence(self) -> list[np.ndarray]:
        """`token_indices`, split by sequence."""
        return [self.token_indices[start:stop] for start, stop in pairwise(self.offsets.tolist())]

    def scatter_per_token(self, values: Sequence[np.ndarray]) -> torch.Tensor:
        """Arrange per-token values of all the sequences, such as token types, like input_ids."""
        input_ids = self.inputs["input_ids"]
        flat = np.zeros(input_ids.numel(), dtype=np.int64)
        flat[self.token_indices] = np.concatenate(
            [values[index] for index in self.sequence_indices]
        )
        return copy_to_device(flat, input_ids.device).view_as(input_ids)

    def gather_tokens(self, states: torch.Tensor) -> torch.Tensor:
        """Return the sequences' rows of the output [batch, tokens, ...], concatenated in order."""
        flat = states.flatten(0, 1)
        if len(flat) == len(self.token_indices):  # no padding and no shared token
            return flat
        return flat.index_select(0, copy_to_device(self.token_indices, flat.device))


BatchPlan = tuple[int, Callable[[], Batch]]  # the token count, and the function that builds it


def iter_groups(items: Iterable[T], size: Callable[[T], int], limit: int) -> Iterator[list[T]]:
    """Yield consecutive groups whose sizes sum to about `limit`, so that memory is bounded."""
    group, total = [], 0
    for item in items:
        group.append(item)
        total += size(item)
        if total >= limit:
            yield group
            group, total = [], 0
    if group:
        yield group


def launch_batches(
    runner: ModelRunner,
    sequences: Sequence[np.ndarray],
    compute: Callable[[Batch], Sequence[torch.Tensor] | None],
    store: Callable[..., None] = lambda *_: None,
) -> Callable[[], None]:
    """Run batches that hold every sequence once, and return a function that waits for them.

    `compute(batch)` returns tensors, which reach `store(batch, *arrays)` on the host. On CUDA
    nothing waits for the device until the returned function is called. Both callbacks can run in
    any order and thread, and again in a wider dtype after an overflow.
    """
    if not sequences:
        return lambda: None
    policy, dtype_name = runner.precision, runner.precision.dtype_name
    max_length = max(map(len, sequences))
    plan_batches = _plan_packed_batches if runner.packed else _plan_padded_batches
    pending: list[Callable[[], None]] = []
    overflowed = threading.Event()

    def run_batch(build_batch: Callable[[], Batch]) -> None:
        batch = build_batch()
        outputs = compute(batch) or ()
        wait_for_copy = start_copy_to_host(policy.pop_checksum(), *outputs)
        store_later = partial(store_batch, replace(batch, inputs={}), wait_for_copy)
        if runner.device.type == "cuda":
            pending.append(store_later)
        else:
            store_later()

    def store_batch(batch: Batch, wait_for_copy: Callable[[], list[np.ndarray]]) -> None:
        checksum, *arrays = wait_for_copy()
        if np.isfinite(checksum):
            store(batch, *arrays)
        else:
            overflowed.set()

    plans = plan_batches(runner, sequences, runner.get_token_budget(max_length))
    jobs = [(size, partial(run_batch, build_batch)) for size, build_batch in plans]
    run_batch_jobs(runner, jobs, get_worker_count(runner, max_length))

    def wait_for_batches() -> None:
        for store_later in pending:
            store_later()
        if overflowed.is_set():
            policy.handle_overflow(dtype_name)
            run_batches(runner, sequences, compute, store)

    return wait_for_batches


def run_batches(
    runner: ModelRunner,
    sequences: Sequence[np.ndarray],
    compute: Callable[[Batch], Sequence[torch.Tensor] | None],
    store: Callable[..., None] = lambda *_: None,
) -> None:
    """Call `launch_batches` and wait for the batches."""
    launch_batches(runner, sequences, compute, store)()


def build_packed_inputs(
    row: packing.PackedRow,
    causal: bool,
    device: torch.device,
    varlen_dtype: torch.dtype | None,
    offset: int,
    use_buckets: bool = False,
) -> dict[str, Any]:
    """Return the position ids, which start at `offset`, and the attention backend of a row.

    The backend is FlashAttention in `varlen_dtype`. If that is None, it is SDPA in blocks or, with
    `use_buckets`, in buckets.
    """
    attention: AttentionBackend
    if varlen_dtype:
        offsets = copy_to_device(row.offsets.astype(np.int32), device)
        attention = VarlenAttention(offsets, int(row.lengths.max()), causal, varlen_dtype)
    elif use_buckets:
        attention = build_bucket_attention(row, causal)
    else:
        attention = build_block_attention(row, causal, device)
    position_ids = copy_to_device(row.positions[None] + offset, device)
    return {"position_ids": position_ids, "packed_attention": attention}


def _plan_packed_batches(
    runner: ModelRunner, sequences: Sequence[np.ndarray], token_budget: int
) -> Iterator[BatchPlan]:
    """Sorted sequences are a prefix tree in depth-first order."""
    use_varlen = supports_varlen(runner.model.config, runner.device, runner.precision.dtype)
    order = list(range(len(sequences)))
    shared_lengths = np.zeros(len(order), np.int64)
    if runner.causal or not use_varlen:
        order.sort(key=lambda index: sequences[index].tobytes())
        shared_lengths = packing.compute_shared_lengths(
            [sequences[i] for i in order], runner.causal
        )
    lengths = packing.get_lengths(sequences)[order]
    use_varlen &= bool(shared_lengths.sum() < _MIN_SHARED_FRACTION * lengths.sum())
    if use_varlen:
        shared_lengths[:] = 0

    def build_batch(members: slice) -> Batch:
        row = packing.pack_row(lengths[members], shared_lengths[members])
        input_ids = np.zeros((1, row.size), np.int64)
        input_ids[0, row.token_indices] = np.concatenate([sequences[i] for i in order[members]])
        offset = get_position_offset(runner.architecture, runner.model.config)
        varlen_dtype = runner.precision.dtype if use_varlen else None
        causal, device = runner.causal, runner.device
        use_buckets = device.type == "cpu" and prefers_buckets(row, causal, runner.precision.dtype)
        inputs = build_packed_inputs(row, causal, device, varlen_dtype, offset, use_buckets)
        inputs["input_ids"] = copy_to_device(input_ids, runner.device)
        return Batch(inputs, order[members], row.lengths, row.token_indices)

    start, stored_offsets = 0, packing.compute_offsets(lengths - shared_lengths)
    while start < len(order):
        # The first sequence of a batch stores its prefix again.
        base, shared_lengths[start] = stored_offsets[start] - shared_lengths[start], 0
        stop = max(start + 1, int(stored_offsets.searchsorted(base + token_budget, "right")) - 1)
        yield int(stored_offsets[stop] - base), partial(build_batch, slice(start, stop))
        start = stop


def _plan_padded_batches(
    runner: ModelRunner, sequences: Sequence[np.ndarray], token_budget: int
) -> Iterator[BatchPlan]:
    """Batch equal lengths. A causal model never attends to right padding, so it gets some."""
    allows_padding = runner.causal and not uses_dynamic_rope(runner.model.config)
    members: list[int] = []

    def plan_batch() -> BatchPlan:
        size = len(sequences[members[0]]) * len(members)
        return size, partial(_build_padded_batch, runner, sequences, members)

    for index in sorted(range(len(sequences)), key=lambda i: -len(sequences[i])):
        if members:
            padded_length = len(sequences[members[0]])
            max_padding = max(3, padded_length // 8) if allows_padding else 0
            is_full = padded_length * (len(members) + 1) > token_budget
            if is_full or padded_length - len(sequences[index]) > max_padding:
                yield plan_batch()
                members = []
        members.append(index)
    yield plan_batch()


def _build_padded_batch(
    runner: ModelRunner, sequences: Sequence[np.ndarray], members: list[int]
) -> Batch:
    selected = [sequences[index] for index in members]
    lengths = packing.get_lengths(selected)
    padded_ids = np.concatenate(selected).astype(np.int64)[packing.compute_padded_indices(lengths)]
    input_ids = copy_to_device(padded_ids, runner.device)
    token_indices = np.flatnonzero(np.arange(padded_ids.shape[1]) < lengths[:, None])
    inputs = {"input_ids": input_ids, "attention_mask": torch.ones_like(input_ids)}
    return Batch(inputs, members, lengths, token_indices)
