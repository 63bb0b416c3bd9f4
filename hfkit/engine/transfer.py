"""Copies between the host and a device that do not wait for a CUDA stream."""

from collections.abc import Callable

import numpy as np
import torch


def copy_to_device(array: np.ndarray, device: torch.device) -> torch.Tensor:
    tensor = torch.from_numpy(array)
    if device.type == "cuda":
        return tensor.pin_memory().to(device, non_blocking=True)
    return tensor.to(device)


def start_copy_to_host(*tensors: torch.Tensor) -> Callable[[], list[np.ndarray]]:
    """Queue the copies, and return a function that waits for them and returns the arrays."""
    copies = [tensor.to("cpu", non_blocking=tensor.is_cuda) for tensor in tensors]
    devices = {tensor.device for tensor in tensors if tensor.is_cuda}
    events = [torch.cuda.current_stream(device).record_event() for device in devices]

    def wait_for_copy() -> list[np.ndarray]:
        for event in events:
            event.synchronize()
        return [copy.numpy() for copy in copies]

    return wait_for_copy
