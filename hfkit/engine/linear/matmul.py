"""The matmul of a linear layer."""

import math
import os
import platform
from dataclasses import dataclass
from functools import cache
from typing import Any

import torch
from torch.nn import functional

# Without AVX-512, MKL is a sixth faster, except on so few rows that the weight's layout decides.
AVX512 = torch.backends.cpu.get_cpu_capability() == "AVX512"
_FEW_ROWS = 64
_FEW_ROWS_OF_HALF_WEIGHT = 257  # up to a full decoding batch, FBGEMM beats both
_GELU_EXPONENT_SCALE = -2 * math.sqrt(2 / math.pi) * math.log2(math.e)


@dataclass(frozen=True)
class HalfWeight:
    """A weight that FBGEMM stores in float16 and multiplies in float32: half the memory traffic."""

    packed: Any


def has_native_bfloat16() -> bool:
    """Return whether the CPU has AVX512-BF16 or AMX-BF16. HFKIT_CPU_BFLOAT16=0 or 1 overrides."""
    if override := os.environ.get("HFKIT_CPU_BFLOAT16"):
        return override != "0"
    # Not `_is_mkldnn_bf16_supported`, which includes the slow emulation on any AVX-512 CPU.
    capabilities = torch.cpu.get_capabilities()
    return bool(capabilities.get("avx512_bf16") or capabilities.get("amx_bf16"))


@cache
def has_onednn_linear(dtype: torch.dtype) -> bool:
    """Return whether torch's private oneDNN operators exist and match `functional.linear`.

    torch sends fp32 matmuls to MKL, which leaves AVX-512 unused on AMD processors. oneDNN is
    twice as fast there and as fast on Intel.
    """
    if platform.machine().lower() not in ("x86_64", "amd64") or dtype == torch.float16:
        return False
    values = torch.arange(-8, 8, device="cpu", dtype=dtype).view(4, 4) / 8
    expected = functional.gelu(values.float() @ values.float().T + values[0], approximate="tanh")
    try:
        weight = torch.ops.mkldnn._reorder_linear_weight(values, 1024)
        actual = torch.ops.mkldnn._linear_pointwise(values, weight, values[0], "gelu", [], "tanh")
    except (AttributeError, RuntimeError, TypeError):
        return False
    return torch.allclose(actual.float(), expected.float(), atol=0.05)


def compute_linear(
    x: torch.Tensor,
    weight: torch.Tensor | HalfWeight,
    bias: torch.Tensor | None = None,
    gelu: str = "",
) -> torch.Tensor:
    """Multiply x [..., in] by weight [out, in] of the same dtype. Not differentiable.

    `gelu` applies that activation, and names its approximation as torch does: `tanh` or `none`.
    """
    if isinstance(weight, HalfWeight):
        y = torch.ops.quantized.linear_dynamic_fp16(x, weight.packed)
        y = y if bias is None else y.add_(bias)
    elif x.numel() and (weight.is_mkldnn or (AVX512 and _supports_onednn(weight))):
        if gelu and AVX512:
            return torch.ops.mkldnn._linear_pointwise(x, weight, bias, "gelu", [], gelu)
        y = torch.ops.mkldnn._linear_pointwise(x, weight, bias, "none", [], "")
    else:
        y = functional.linear(x, weight, bias)
    return apply_gelu(y, gelu)


def apply_gelu(y: torch.Tensor, gelu: str) -> torch.Tensor:
    """Return GELU of `y`, which is overwritten. `gelu` is `tanh`, `none`, or empty for no GELU."""
    if gelu == "tanh" and y.is_cpu and y.dtype == torch.float32:
        # y * sigmoid(2u), through exp2, takes a third of the time of torch's tanh kernel.
        exponents = torch.addcmul(y, y * y, y, value=0.044715).mul_(_GELU_EXPONENT_SCALE)
        return y.div_(exponents.exp2_().add_(1))
    return torch.ops.aten.gelu_(y, approximate=gelu) if gelu else y


def should_prepack(row_count: int, is_stored_in_half: bool = False) -> bool:
    max_rows = _FEW_ROWS_OF_HALF_WEIGHT if is_stored_in_half and _has_half_kernel() else _FEW_ROWS
    return row_count > 0 and (AVX512 or row_count < max_rows)


def prepack_half_weight(weight: torch.Tensor) -> torch.Tensor | HalfWeight:
    """Like `prepack_weight`, but keep a float32 weight in float16 if that loses no precision."""
    if weight.dtype != torch.float32 or not _has_half_kernel():
        return prepack_weight(weight)
    # bfloat16 values below 2^-17 are rounded. float32 must round the largest value by more.
    if (weight.half() - weight).abs().max() <= 2**-24 * weight.abs().max():
        return HalfWeight(torch.ops.quantized.linear_prepack_fp16(weight.contiguous(), None))
    return prepack_weight(weight)


@cache
def _has_half_kernel() -> bool:
    """With AVX-512, it has not been measured against oneDNN."""
    if torch.backends.cpu.get_cpu_capability() != "AVX2":
        return False
    values = torch.arange(-8.0, 8.0, device="cpu").view(4, 4)
    try:
        weight = HalfWeight(torch.ops.quantized.linear_prepack_fp16(values, None))
        return torch.equal(compute_linear(values, weight), values @ values.T)
    except (AttributeError, RuntimeError, TypeError):
        return False


def prepack_weight(weight: torch.Tensor) -> torch.Tensor:
    """Return a copy of the weight in the layout that oneDNN would otherwise make on every call."""
    if _supports_onednn(weight):
        return torch.ops.mkldnn._reorder_linear_weight(weight, 1024)
    return weight


def _supports_onednn(weight: torch.Tensor) -> bool:
    return weight.is_cpu and has_onednn_linear(weight.dtype)
