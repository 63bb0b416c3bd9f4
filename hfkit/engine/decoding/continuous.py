"""Continuous batching: finished requests leave the batch, and waiting ones enter it."""

import heapq
from collections import deque
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import torch

from hfkit.engine import packing
from hfkit.engine.attention.paged import (
    PAGE_SIZE,
    CacheShape,
    DecodeAttention,
    PagedCache,
    PrefillAttention,
    count_pages,
)
from hfkit.engine.decoding.sampling import Request, Sampler
from hfkit.engine.lm_head import (
    CPU_HEAD_TILE_ROWS,
    compute_logits_at,
    has_tiled_head,
    iter_logit_tiles,
)
from hfkit.engine.loading.downloads import format_bytes
from hfkit.engine.precision import INT8
from hfkit.engine.runner import ModelRunner
from hfkit.engine.transfer import copy_to_device
from hfkit.errors import InputError

_MAX_CPU_BATCH_SIZE, _MAX_GPU_BATCH_SIZE = 256, 1024  # larger matmuls are no more efficient
_LOGIT_BYTES = 16  # for each vocabulary entry of a request: the logits, and sampling's copies
_MAX_CACHE_FRACTION = 0.6  # of the memory budget, unless one request needs more
# A prefill reads all the weights, so it waits until this fraction of the batch has finished.
_REFILL_FRACTION = 1 / 8
_HEAD_TILE_ROWS = 4096


def get_max_batch_size(runner: ModelRunner) -> int:
    """Return the most requests in a step. Their logits take at most a fifth of the memory."""
    row_bytes = _LOGIT_BYTES * runner.model.config.get_text_config().vocab_size
    limit = _MAX_CPU_BATCH_SIZE if runner.device.type == "cpu" else _MAX_GPU_BATCH_SIZE
    return max(1, min(limit, runner.activation_budget_bytes // (5 * row_bytes)))


class ContinuousBatch:
    """Runs `requests` on a model that supports packing, in the job's current precision.

    Requests enter in sorted order, and each shares the whole pages of the prefix that it has in
    common with its predecessor.
    """

    def __init__(self, runner: ModelRunner, requests: Sequence[Request], sampler: Sampler) -> None:
        self._runner, self._sampler = runner, sampler
        self._waiting = deque(sorted(requests, key=lambda request: request.ids.tobytes()))
        self._page_tables: dict[Request, list[int]] = {}  # of the running requests
        self._previous_ids, self._previous_pages = np.zeros(1, np.int32) - 1, list[int]()
        self._max_size = get_max_batch_size(runner)
        self._cache, self._token_budget = _plan_memory(runner, requests, self._max_size)

    def iter_finished(self) -> Iterator[Request]:
        """Yield each request as soon as it is finished."""
        refill_size = self._max_size  # the batch size at or below which requests enter
        while self._waiting or self._page_tables:
            size = len(self._page_tables)
            if size > refill_size:
                self._decode()
            elif self._prefill():
                refill_size = self._max_size
            else:
                refill_size = int(size * (1 - _REFILL_FRACTION))
            for request in [request for request in self._page_tables if request.finish_reason]:
                self._cache.release(self._page_tables.pop(request))
                yield request

    def _admit_requests(self) -> Iterator[tuple[Request, int]]:
        """Allocate pages for the requests that fit, and yield each with its shared length."""
        cache, token_count = self._cache, 0
        reserved_count = sum(
            count_pages(request.max_input_length) - len(pages)
            for request, pages in self._page_tables.items()
        )
        while self._waiting and len(self._page_tables) < self._max_size:
            request = self._waiting[0]
            ids = request.ids
            shared_length = int(packing.compute_shared_lengths([self._previous_ids, ids], True)[1])
            # The last token is always an input, since its logits are needed.
            shared_count = min(shared_length, len(ids) - 1) // PAGE_SIZE
            cache.release(self._previous_pages[shared_count:])
            del self._previous_pages[shared_count:]
            required_count = count_pages(request.max_input_length) - shared_count
            if not token_count:  # an earlier step's tokens are available only in whole pages
                shared_length = shared_count * PAGE_SIZE
            elif token_count + len(ids) - shared_length > self._token_budget:
                return
            if reserved_count + required_count > len(cache.free_pages):
                return
            new_pages = cache.allocate(count_pages(len(ids)) - shared_count)
            self._page_tables[request] = cache.retain(self._previous_pages) + new_pages
            self._previous_pages += cache.retain(new_pages)
            self._previous_ids = ids
            reserved_count += required_count - len(new_pages)
            token_count += len(ids) - shared_length
            yield self._waiting.popleft(), shared_length

    @torch.inference_mode()
    def _prefill(self) -> bool:
        """Run the prompts that can enter the batch, and return whether there were any."""
        if not (shared_by_request := dict(self._admit_requests())):
            return False
        requests = list(shared_by_request)
        sequences = [request.ids for request in requests]
        page_tables = [self._page_tables[request] for request in requests]
        lengths = packing.get_lengths(sequences)
        shared_lengths = np.array(list(shared_by_request.values()))
        first_writes = np.minimum(shared_lengths, lengths - 1) // PAGE_SIZE * PAGE_SIZE
        cached_length, shared_lengths[0] = shared_lengths[0], 0
        row = packing.pack_row(lengths, shared_lengths)
        input_ids = np.zeros(row.size, np.int64)
        input_ids[row.token_indices] = np.concatenate(sequences)
        self._cache.clear([pages[-1] for pages in page_tables])
        self._run_step(
            requests,
            input_ids[cached_length:],
            row.positions[cached_length:],
            PrefillAttention(self._cache, row, page_tables, first_writes),
            row.token_indices[row.offsets[1:] - 1] - cached_length,
        )
        return True

    @torch.inference_mode()
    def _decode(self) -> None:
        requests, page_tables = list(self._page_tables), list(self._page_tables.values())
        positions = np.array([len(r.prompt) + len(r.tokens) - 1 for r in requests])
        full_tables = [page_tables[index] for index in np.flatnonzero(positions % PAGE_SIZE == 0)]
        for pages in full_tables:
            pages += self._cache.allocate(1)
        self._cache.clear([pages[-1] for pages in full_tables])
        input_ids = np.array([request.tokens[-1] for request in requests])
        attention = DecodeAttention(self._cache, page_tables, positions)
        self._run_step(requests, input_ids, positions, attention, np.arange(len(requests)))

    def _run_step(
        self,
        requests: list[Request],
        input_ids: np.ndarray,
        positions: np.ndarray,
        attention: Any,
        output_rows: np.ndarray,
    ) -> None:
        runner = self._runner
        inputs = {
            "input_ids": copy_to_device(input_ids[None], runner.device),
            "position_ids": copy_to_device(positions[None], runner.device),
            "packed_attention": attention,
        }
        logits = _compute_logits(runner, inputs, copy_to_device(output_rows, runner.device))
        self._sampler.append_tokens(runner, requests, logits)


def _compute_logits(runner: ModelRunner, inputs: dict[str, Any], rows: torch.Tensor) -> Any:
    if not has_tiled_head(runner):
        return compute_logits_at(runner, inputs, rows)
    head = runner.model.get_output_embeddings()
    hidden = runner.compute_input_to(head, inputs)[rows].float()
    # The int8 cache has room for one copy of the head, which the precision check has tiled.
    tile_rows = CPU_HEAD_TILE_ROWS if runner.precision.dtype == torch.int8 else _HEAD_TILE_ROWS
    return torch.cat(list(iter_logit_tiles(runner, hidden, tile_rows)), 1)


def _plan_memory(
    runner: ModelRunner, requests: Sequence[Request], batch_size: int
) -> tuple[PagedCache, int]:
    """Return the cache, and the most tokens in a prefill. Raise InputError if memory is short."""
    precision, shape = runner.precision, CacheShape.from_config(runner.model.config)
    dtype = precision.dtype
    if precision.is_reduced and runner.device.type == "cpu":
        dtype = torch.float16  # attention is bound by the memory bandwidth
    page_bytes = shape.count_page_bytes(dtype)
    budget_bytes = runner.activation_budget_bytes
    budget_bytes -= runner.int8_cache_bytes if precision.requested == INT8 else 0
    page_counts = heapq.nlargest(batch_size, (count_pages(r.max_input_length) for r in requests))
    max_length = max(len(request.prompt) + len(request.tokens) for request in requests)
    token_bytes = runner.estimate_bytes_per_token(max_length)
    missing_bytes = page_counts[0] * page_bytes + max_length * token_bytes - budget_bytes
    if missing_bytes > 0:
        raise InputError(
            f"{runner.loaded.name} needs {format_bytes(missing_bytes + 1e6)} more memory for a "
            f"sequence of {max(r.max_input_length for r in requests):,} tokens. Raise "
            "--max-memory, lower --max-new-tokens, or shorten the longest prompt."
        )
    cache_bytes = min(
        int(_MAX_CACHE_FRACTION * budget_bytes), budget_bytes - max_length * token_bytes
    )
    page_count = max(page_counts[0], min(sum(page_counts), cache_bytes // page_bytes))
    token_budget = (budget_bytes - page_count * page_bytes) // (2 * token_bytes)
    cache = PagedCache(shape, page_count, dtype, runner.device)
    return cache, min(runner.max_batch_tokens, token_budget)
