"""Running batches concurrently on a CPU, in worker threads that divide the cores among them.

Cores that share one batch synchronize after every operation, and are idle while Python runs.
"""

import heapq
import os
from collections.abc import Callable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor, wait
from functools import lru_cache
from threading import Thread

import torch

from hfkit.engine.linear.tiled import Workspace
from hfkit.engine.loading.hf_logging import suppress_hf_logging
from hfkit.engine.runner import ModelRunner

BatchJob = tuple[int, Callable[[], None]]  # the cost, in any unit, and the function to run
_MAX_WORKERS = 8  # more would contend for the GIL
_MIN_LOAD_RATIO = 0.92  # lowest worker load / highest; below it, concurrency gives no speedup


def get_worker_count(runner: ModelRunner, max_sequence_length: int) -> int:
    """Return the number of worker threads that can run batches concurrently.

    The count divides `torch.get_num_threads()`, so that workers get equal numbers of
    intra-op threads, and their activations fit in `runner.activation_budget_bytes`.
    """
    if not runner.thread_safe or not torch.backends.openmp.is_available():
        return 1
    batch_tokens = max(max_sequence_length, runner.max_batch_tokens)
    batch_bytes = batch_tokens * runner.estimate_bytes_per_token(max_sequence_length)
    max_workers = max(1, min(runner.activation_budget_bytes // batch_bytes, _MAX_WORKERS))
    return max(count for count in range(1, max_workers + 1) if torch.get_num_threads() % count == 0)


def run_batch_jobs(runner: ModelRunner, jobs: Sequence[BatchJob], worker_count: int) -> None:
    """Run `jobs` in inference mode: the costliest in the pool, the remainder in this thread.

    Jobs may run in any order and in any thread, so each must write only its own results.
    """
    sorted_jobs = sorted(jobs, key=lambda job: -job[0])
    functions = [torch.inference_mode()(function) for _, function in sorted_jobs]
    costs = [cost for cost, _ in sorted_jobs]
    concurrent_count = _count_balanced_jobs(costs, worker_count) if worker_count > 1 else 0
    if concurrent_count:
        _run_concurrently(runner.workspace, functions[:concurrent_count], worker_count)
    for function in functions[concurrent_count:]:
        function()


def _run_concurrently(
    workspace: Workspace, functions: list[Callable[[], None]], worker_count: int
) -> None:
    workspace.cache_eagerly = True
    pool = _get_pool(worker_count, torch.get_num_threads(), os.getpid())
    futures: list[Future[None]] = []
    with suppress_hf_logging():
        try:
            futures += map(pool.submit, functions)
            for future in futures:
                future.result()
        finally:
            workspace.cancelled = True  # after an exception or Ctrl-C, this stops the running jobs
            wait([future for future in futures if not future.cancel()])
            workspace.cancelled = False


@lru_cache(maxsize=1)
def _get_pool(worker_count: int, thread_count: int, process_id: int) -> ThreadPoolExecutor:
    """The pool is reused, since each new thread could fill another malloc arena.

    `process_id` is part of the cache key, because a forked process does not inherit the threads.
    """
    initargs = thread_count // worker_count, thread_count
    return ThreadPoolExecutor(worker_count, initializer=_set_worker_threads, initargs=initargs)


def _set_worker_threads(thread_count: int, default_thread_count: int) -> None:
    torch.get_num_threads()  # otherwise the thread's first operation would reset the count
    torch.set_num_threads(thread_count)
    # That call also set the default for new threads, which only another thread can restore.
    restore_thread = Thread(target=torch.set_num_threads, args=(default_thread_count,))
    restore_thread.start()
    restore_thread.join()


def _count_balanced_jobs(costs: list[int], worker_count: int) -> int:
    """Return the length of the longest prefix of `costs` that loads all workers evenly."""
    loads, balanced_count = [0] * worker_count, 0
    for job_count, cost in enumerate(costs, 1):
        heapq.heapreplace(loads, loads[0] + cost)
        if loads[0] >= _MIN_LOAD_RATIO * max(loads):
            balanced_count = job_count
    return balanced_count
