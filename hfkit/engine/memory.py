"""Selecting a device, and measuring the available host and device memory."""

import os
import re
from collections.abc import Iterator
from pathlib import Path

import psutil
import torch

from hfkit.errors import InputError

_CGROUP_ROOT = Path("/sys/fs/cgroup")
_PROCESS_CGROUPS = Path("/proc/self/cgroup")


def select_device(name: str | None) -> torch.device:
    """Return the device `name`; for None or "auto", the first available of CUDA, MPS and CPU.

    Under a distributed launcher, the CUDA index follows LOCAL_RANK unless `name` has an index.
    """
    backends = {"cuda": torch.cuda, "mps": torch.backends.mps}
    accelerators = [key for key, backend in backends.items() if backend.is_available()]
    cuda_names = [f"cuda:{index}" for index in range(torch.cuda.device_count())]
    if "cuda" in accelerators and name in (None, "auto", "cuda") and "LOCAL_RANK" in os.environ:
        return torch.device("cuda", int(os.environ["LOCAL_RANK"]) % len(cuda_names))
    if name in (None, "auto"):
        return torch.device([*accelerators, "cpu"][0])
    if str(name) not in (choices := ["auto", "cpu", *accelerators, *cuda_names]):
        raise InputError(f"This machine has no device {name!r}. Choose from: {', '.join(choices)}.")
    return torch.device(str(name))


def parse_size(size: str | int) -> int:
    """Return the byte count of `2.5GB`, `2,5 gb`, `8G`, `800MiB` or an integer number of bytes."""
    if isinstance(size, int) and size >= 0:
        return size
    # accelerate's parser rejects `8G`, and reads `8gb` as bits.
    match = re.fullmatch(r"(\d+(?:[.,]\d+)?) *([KMGT])(I?)B?", str(size).strip().upper())
    if not match:
        raise InputError(f"--max-memory takes a size with a unit, such as 2.5GB, not {size!r}.")
    number, unit, binary = match.groups()
    base = 1024 if binary else 1000
    return int(float(number.replace(",", ".")) * base ** ("KMGT".index(unit) + 1))


def get_available_memory(max_memory: str | int | None) -> int:
    """Return the bytes that this process can still allocate within `max_memory`.

    For None, the limit is the free memory of the system and of each enclosing cgroup.
    """
    if max_memory is not None:
        return parse_size(max_memory) - psutil.Process().memory_info().rss
    return min([psutil.virtual_memory().available, *_iter_cgroup_available_bytes()])


def get_available_device_memory(device: torch.device) -> int:
    """Return the bytes that torch can still allocate on the CUDA or MPS `device`."""
    if device.type == "cuda":
        cached_bytes = torch.cuda.memory_reserved(device) - torch.cuda.memory_allocated(device)
        return torch.cuda.mem_get_info(device)[0] + cached_bytes
    # An MPS device shares the system's memory.
    mps_bytes = torch.mps.recommended_max_memory() - torch.mps.current_allocated_memory()
    return min(mps_bytes, psutil.virtual_memory().available)


def _iter_cgroup_available_bytes() -> Iterator[int]:
    """Yield the limit minus the usage of each enclosing cgroup (a container, a Slurm job).

    The page cache can be evicted, so it does not count as usage.
    """
    for line in _PROCESS_CGROUPS.read_text().splitlines() if _PROCESS_CGROUPS.exists() else []:
        _, controllers, cgroup_name = line.split(":", 2)
        if controllers not in ("", "memory"):  # cgroup v2, cgroup v1
            continue
        limit_filename = "memory.limit_in_bytes" if controllers else "memory.max"
        cgroup = Path(cgroup_name.lstrip("/"))
        for directory in (_CGROUP_ROOT / controllers / path for path in (cgroup, *cgroup.parents)):
            try:
                limit = int((directory / limit_filename).read_text())
                statistics = (directory / "memory.stat").read_text()
            except (OSError, ValueError):  # the file is absent, or the limit is "max"
                continue
            usage = re.search(r"(?m)^(?:anon|total_rss) (\d+)", statistics)
            yield limit - (int(usage[1]) if usage else 0)
