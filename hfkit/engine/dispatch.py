"""Moving an inference model to a GPU, with the layers that do not fit offloaded."""

from typing import Any

import torch

from hfkit.engine.linear.tiled import TiledLinear, Workspace, freeze_tensor


def dispatch_to_device(model: Any, workspace: Workspace, available_bytes: int) -> int:
    """Move a clone to its GPU, and offload the layers that do not fit.

    Returns the bytes that are left for activations.
    """
    from accelerate import cpu_offload

    device, head = workspace.device, model.get_output_embeddings()
    activation_bytes = min(available_bytes // 3, 4_000_000_000)
    moved: dict[tuple[Any, ...], torch.Tensor] = {}  # tied weights share one copy

    def count_required_bytes(tensor: torch.Tensor) -> int:
        return tensor.nbytes if tensor.is_cpu and _get_view_key(tensor) not in moved else 0

    def move_tensor(tensor: torch.Tensor) -> torch.Tensor:
        if (key := _get_view_key(tensor)) not in moved:
            moved[key] = tensor.to(device)
            workspace.release(tensor)
        return moved[key]

    modules = sorted(model.modules(), key=lambda module: isinstance(module, TiledLinear))
    is_resident = True
    for module in modules:
        tensors = dict(module.named_parameters(recurse=False))
        tensors |= dict(module.named_buffers(recurse=False))
        size = sum(map(count_required_bytes, tensors.values()))
        if isinstance(module, TiledLinear) and size > available_bytes - activation_bytes:
            is_resident = False
            if module is not head:  # the head copies its weight to the device in tiles
                cpu_offload(module, execution_device=device)
            continue
        for name, tensor in tensors.items():
            is_parameter, copy = isinstance(tensor, torch.nn.Parameter), move_tensor(tensor)
            setattr(module, name, freeze_tensor(copy) if is_parameter else copy)
        available_bytes -= size
    half_weight_bytes = 0
    for module in modules:
        if isinstance(module, TiledLinear):
            module.prefetched = [t for t in module.prefetched if _get_view_key(t) not in moved]
            half_weight_bytes += 2 * module.in_features * module.out_features
        elif hasattr(module, "stored_matrix"):
            size = count_required_bytes(module.stored_matrix)
            if size <= max(0, available_bytes - activation_bytes):
                module.stored_matrix = move_tensor(module.stored_matrix)
                available_bytes -= size
    # Otherwise each matmul casts its weight, which costs a few percent of a large batch.
    if is_resident and half_weight_bytes < available_bytes - 2 * activation_bytes:
        workspace.cache_weights = True
        available_bytes -= half_weight_bytes
    return available_bytes * 3 // 4


def _get_view_key(tensor: torch.Tensor) -> tuple[Any, ...]:
    """Tensors with equal keys are the same view of the same memory."""
    return tensor.data_ptr(), tensor.dtype, tensor.shape, tensor.stride()
