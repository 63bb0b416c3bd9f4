"""Safetensors weights as views of read-only memory maps, whose pages can be released."""

import json
import mmap
import threading
import warnings
from collections import deque
from collections.abc import Iterable
from pathlib import Path

import torch

from hfkit.errors import HfkitError

_DTYPES = {
    "F64": torch.float64, "F32": torch.float32, "F16": torch.float16, "BF16": torch.bfloat16,
    "I64": torch.int64, "I32": torch.int32, "I16": torch.int16, "I8": torch.int8,
    "U8": torch.uint8, "BOOL": torch.bool,
}  # fmt: skip
_HUGE_PAGE_BYTES = 2 << 20  # one page fault can map this many bytes around its address
_READ_AHEAD_BYTES = 128 << 10  # the kernel may truncate a longer request to this size
# After this many prefetches without a disk read, the files are assumed to be in the page cache.
_READ_HISTORY_LENGTH = 8


class MappedFiles:
    """The tensors of safetensors files, which are read from disk on first access.

    The mappings are read-only, so releasing a page cannot lose data. `release` and `prefetch`
    ignore a tensor outside the mappings.
    """

    def __init__(self, files: Iterable[Path] = ()) -> None:
        self.tensors: dict[str, torch.Tensor] = {}
        self._mappings: list[tuple[int, mmap.mmap]] = []  # with their start addresses
        self._read_counts = deque([-1], _READ_HISTORY_LENGTH)  # of this process, at each prefetch
        for file in files:
            try:
                self._map_file(file)
            except (ValueError, KeyError, RuntimeError) as error:
                raise HfkitError(
                    f"{file} is corrupt or truncated. Delete it, and download or save it again."
                ) from error

    def _map_file(self, file: Path) -> None:
        with file.open("rb") as handle:
            mapping = mmap.mmap(handle.fileno(), 0, access=mmap.ACCESS_READ)
        with warnings.catch_warnings(action="ignore"):  # torch warns of read-only memory
            data_offset = 8 + int.from_bytes(mapping[:8], "little")
            address = torch.frombuffer(mapping, dtype=torch.uint8).data_ptr()
            self._mappings.append((address, mapping))
            header = json.loads(mapping[8 : min(data_offset, 100_000_000)])
            header.pop("__metadata__", None)
            for name, entry in header.items():
                dtype, (start, end) = _DTYPES[entry["dtype"]], entry["data_offsets"]
                count = (end - start) // dtype.itemsize
                flat_tensor = (
                    torch.frombuffer(mapping, dtype=dtype, count=count, offset=data_offset + start)
                    if count
                    else torch.empty(0, dtype=dtype)
                )
                self.tensors[name] = flat_tensor.view(entry["shape"])

    def release(self, tensor: torch.Tensor) -> None:
        """Drop the pages of `tensor` from this process. They stay in the system's page cache."""
        if (location := self._find_mapping(tensor)) and hasattr(mmap, "MADV_DONTNEED"):
            mapping, offset = location
            start = max(0, offset // _HUGE_PAGE_BYTES - 1) * _HUGE_PAGE_BYTES
            mapping.madvise(mmap.MADV_DONTNEED, start, offset + tensor.nbytes - start)

    def prefetch(self, tensors: Iterable[torch.Tensor]) -> None:
        """Start reading `tensors` from disk in a background thread."""
        if hasattr(mmap, "MADV_WILLNEED") and self._has_recent_disk_reads():
            threading.Thread(target=self._read_ahead, args=(tensors,), daemon=True).start()

    def _has_recent_disk_reads(self) -> bool:
        """Prefetching pages that are already cached only takes a core from the matmuls."""
        import resource

        usage = resource.getrusage(resource.RUSAGE_SELF)
        self._read_counts.append(usage.ru_inblock + usage.ru_majflt)
        return self._read_counts[0] != self._read_counts[-1]

    def _read_ahead(self, tensors: Iterable[torch.Tensor]) -> None:
        for tensor in tensors:
            if location := self._find_mapping(tensor):
                mapping, offset = location
                aligned_offset = offset - offset % _READ_AHEAD_BYTES
                for start in range(aligned_offset, offset + tensor.nbytes, _READ_AHEAD_BYTES):
                    mapping.madvise(mmap.MADV_WILLNEED, start, _READ_AHEAD_BYTES)

    def _find_mapping(self, tensor: torch.Tensor) -> tuple[mmap.mmap, int] | None:
        """Return the mapping that contains `tensor`, and the tensor's byte offset in it."""
        for address, mapping in self._mappings:
            if tensor.is_cpu and 0 <= tensor.data_ptr() - address < len(mapping):
                return mapping, tensor.data_ptr() - address
        return None
