"""Data parallelism over the processes of `accelerate launch` or `torchrun`."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, TypeVar

import torch

from hfkit.engine.batching import iter_groups
from hfkit.engine.precision import count_characters
from hfkit.progress import get_world_size

T = TypeVar("T", bound=str | tuple[str, ...])
# Returns an output for each row, or a function that waits for the device and then returns them.
Launch = Callable[[list[T]], Sequence[Any] | Callable[[], Sequence[Any]]]


def wait_for_processes() -> None:
    """Wait until every process reaches this call. A Trainer has initialized the process group."""
    if get_world_size() > 1:
        from accelerate import PartialState

        PartialState().wait_for_everyone()


def map_distributed(
    launch: Launch[T], rows: Iterable[T], device: torch.device, group_characters: int
) -> Iterator[Any]:
    """Yield the output for each row. `launch` gets the distinct rows of one group at a time.

    On CUDA, the next group is tokenised and queued while the device computes this one. Every
    process must call this with the same rows, and gets all the outputs.
    """
    pending: deque[Callable[[], list[Any]]] = deque()
    for group in iter_groups(rows, lambda row: 1 + count_characters(row), group_characters):
        pending.append(_launch_group(launch, group, device))
        if len(pending) > 1 or device.type != "cuda":
            yield from pending.popleft()()
    for wait_for_outputs in pending:
        yield from wait_for_outputs()


def _launch_group(
    launch: Launch[T], group: list[T], device: torch.device
) -> Callable[[], list[Any]]:
    distinct, process_count = list(dict.fromkeys(group)), get_world_size()
    local_rows = distinct
    if process_count > 1:
        from accelerate import PartialState

        # Interleaved, because files are often sorted by length.
        local_rows = distinct[PartialState(cpu=device.type == "cpu").process_index :: process_count]
    launched = launch(local_rows) if local_rows else []

    def wait_for_outputs() -> list[Any]:
        outputs = launched() if callable(launched) else launched
        if process_count > 1:
            from accelerate.utils import gather_object

            shards = gather_object([list(outputs)])
            outputs = [shards[i % process_count][i // process_count] for i in range(len(distinct))]
        return list(map(dict(zip(distinct, outputs, strict=True)).__getitem__, group))

    return wait_for_outputs
