"""Differentiable layers whose frozen weights stay in their stored dtype, in both passes."""

from collections.abc import Iterator
from functools import partial
from typing import Any

import torch
from torch import nn
from torch.nn import functional
from transformers.pytorch_utils import Conv1D

from hfkit.engine.linear.matmul import compute_linear
from hfkit.engine.loading.mmap_weights import MappedFiles

_CPU_TILE_SIZE = 1 << 22  # weights cast at once: what the processor's cache holds
_GPU_TILE_SIZE = 1 << 26


def get_matmul_dtype(x: torch.Tensor) -> torch.dtype:
    """Return the autocast dtype of the device of `x`, or float32 outside autocast."""
    is_autocast = torch.is_autocast_enabled(x.device.type)
    return torch.get_autocast_dtype(x.device.type) if is_autocast else torch.float32


def get_linear_weight(layer: Any) -> torch.Tensor:
    """Return the weight of an nn.Linear or a Conv1D as [out, in]."""
    return layer.weight.T if isinstance(layer, Conv1D) else layer.weight


def _iter_tiles(
    weight: torch.Tensor, dtype: torch.dtype, files: MappedFiles | None
) -> Iterator[tuple[slice, torch.Tensor]]:
    """Yield ranges of rows of `weight`, each with a copy in `dtype` that the next overwrites."""
    tile_size = _CPU_TILE_SIZE if weight.is_cpu else _GPU_TILE_SIZE
    row_count = min(len(weight), max(64, tile_size // weight.shape[1] // 64 * 64))
    buffer = weight.new_empty(row_count, weight.shape[1], dtype=dtype)
    for index, tile in enumerate(weight.split(row_count)):
        yield slice(index * row_count, (index + 1) * row_count), buffer[: len(tile)].copy_(tile)
        if files and tile.is_contiguous():
            files.release(tile)
    if files:
        files.release(weight)


def compute_output(
    x: torch.Tensor, weight: torch.Tensor, bias: torch.Tensor | None, files: MappedFiles | None
) -> torch.Tensor:
    """Return x [tokens, in] times weight [out, in], in the dtype of `x`. Not differentiable.

    If `files` is given, the pages of a memory-mapped `weight` are released after use.
    """
    bias = None if bias is None else bias.to(x.dtype)
    if weight.dtype == x.dtype and not files:
        return compute_linear(x, weight, bias)
    output = x.new_empty(len(x), len(weight))
    for rows, tile in _iter_tiles(weight, x.dtype, files):
        output[:, rows] = compute_linear(x, tile, None if bias is None else bias[rows])
    return output


def compute_input_gradient(
    grad: torch.Tensor, weight: torch.Tensor, files: MappedFiles | None
) -> torch.Tensor:
    """Return the gradient of `compute_output` for `x`, from that of its output, [tokens, out]."""
    if weight.dtype == grad.dtype and not files:
        return compute_linear(grad, weight.T)
    total = grad.new_zeros(len(grad), weight.shape[1], dtype=torch.float32)
    for rows, tile in _iter_tiles(weight, grad.dtype, files):
        total += compute_linear(grad[:, rows].contiguous(), tile.T)
    return total.to(grad.dtype)


class _LoraLinear(torch.autograd.Function):
    """x Wᵀ + scale · x Aᵀ Bᵀ, with each sum accumulated by its matmul and no copy of W saved."""

    @staticmethod
    def forward(
        context: Any, x: Any, a: Any, b: Any, weight: Any, bias: Any, scale: float, files: Any
    ) -> torch.Tensor:
        rows, a, b = x.flatten(0, -2), a.to(x.dtype), b.to(x.dtype)
        projected = rows @ a.T
        context.save_for_backward(rows, projected, a, b, weight)
        context.scale, context.files = scale, files
        output = compute_output(rows, weight, bias, files).addmm_(projected, b.T, alpha=scale)
        return output.unflatten(0, x.shape[:-1]).detach()  # a view could not be modified in place

    @staticmethod
    def backward(context: Any, grad: torch.Tensor) -> tuple[torch.Tensor | None, ...]:
        rows, projected, a, b, weight = context.saved_tensors
        grad_rows, grad_x = grad.flatten(0, -2), None
        grad_projected = (grad_rows @ b).mul_(context.scale)
        if context.needs_input_grad[0]:
            grad_x = compute_input_gradient(grad_rows, weight, context.files)
            grad_x = grad_x.addmm_(grad_projected, a).unflatten(0, grad.shape[:-1])
        grad_b = (grad_rows.T @ projected).mul_(context.scale)
        return grad_x, grad_projected.T @ rows, grad_b, None, None, None, None


def _run_lora_linear(layer: Any, files: MappedFiles | None, x: torch.Tensor) -> torch.Tensor:
    base, [name] = layer.base_layer, layer.scaling
    return _LoraLinear.apply(
        x.to(get_matmul_dtype(x)), layer.lora_A[name].weight, layer.lora_B[name].weight,
        get_linear_weight(base), base.bias, layer.scaling[name], files,
    )  # fmt: skip


def fuse_lora_layers(model: Any, files: MappedFiles | None) -> list[nn.Parameter]:
    """Patch peft's plain LoRA layers in `model`, and return their frozen weights.

    Those weights can then have any floating-point dtype. `files` is as in `compute_output`.
    """
    from peft.tuners import lora

    weights = []
    for layer in model.modules():
        is_lora_linear = type(layer) is lora.Linear
        if (
            is_lora_linear
            and type(layer.base_layer) in (nn.Linear, Conv1D)
            and not (layer.lora_variant or any(layer.lora_bias.values()))
            and all(isinstance(dropout, nn.Identity) for dropout in layer.lora_dropout.values())
        ):
            layer.forward = partial(_run_lora_linear, layer, files)
            weights.append(layer.base_layer.weight)
    return weights


def upcast_embedding_output(embedding: nn.Embedding, files: MappedFiles | None) -> None:
    """Start the residual stream in float32, whatever dtype the matrix has."""

    def upcast_output(_module: Any, _inputs: Any, output: torch.Tensor) -> torch.Tensor:
        if files:
            files.release(embedding.weight)
        return output.float()

    embedding.register_forward_hook(upcast_output)


class _RmsNorm(torch.autograd.Function):
    """On a CPU, torch composes the normalization and its gradient from many full passes."""

    @staticmethod
    def forward(context: Any, x: torch.Tensor, weight: torch.Tensor, epsilon: float) -> Any:
        norms = torch.linalg.vector_norm(x, dim=-1, keepdim=True)
        scales = norms.square_().div_(x.shape[-1]).add_(epsilon).rsqrt_()
        context.save_for_backward(x, weight, scales)
        return (x * scales).mul_(weight)

    @staticmethod
    def backward(context: Any, grad: torch.Tensor) -> tuple[torch.Tensor | None, ...]:
        x, weight, scales = context.saved_tensors
        products = grad * x
        grad_weight = None
        if context.needs_input_grad[1]:
            grad_weight = scales.flatten() @ products.flatten(0, -2)
        projections = (products @ weight)[..., None].mul_(scales.square()).div_(-x.shape[-1])
        grad_x = torch.mul(grad, weight, out=products).addcmul_(x, projections).mul_(scales)
        return grad_x, grad_weight, None


def _run_rms_norm(module: Any, x: torch.Tensor) -> torch.Tensor:
    """The output has the matmul dtype, so the layers that share it do not each cast and save it."""
    if x.is_cpu:
        output = _RmsNorm.apply(x.float(), module.weight.float(), module.variance_epsilon)
    else:
        weight = module.weight.float()
        output = functional.rms_norm(x.float(), x.shape[-1:], weight, module.variance_epsilon)
    return output.to(get_matmul_dtype(x))


def fuse_rms_norms(model: Any) -> None:
    """Patch the Llama-style RMSNorm layers of `model`, which must be a listed architecture."""
    for module in model.modules():
        if type(module).__name__.endswith("RMSNorm") and hasattr(module, "variance_epsilon"):
            module.forward = partial(_run_rms_norm, module)
