"""Int8 matmuls on a CPU, with a scale for each token and for each output feature.

Inputs and weights are both multiplied by a block-diagonal Hadamard matrix. The matrix is
orthogonal, so the product is unchanged, and it spreads an outlier feature over its block.
Nothing is calibrated on data, and every step treats each token separately.
"""

import math
from dataclasses import dataclass
from functools import cache

import numpy as np
import torch
from torch.nn import functional

from hfkit.engine.linear.matmul import compute_linear, prepack_weight

# Features in a Hadamard block. Decoders have larger outliers; the cost grows with the size.
ENCODER_BLOCK_SIZE, DECODER_BLOCK_SIZE = 16, 64
_MAX_WEIGHT = 127
_TYPICAL_ROW_COUNT = 1024  # for which oneDNN selects the weight's layout


@dataclass(frozen=True)
class QuantizedInput:
    """Rotated activations, approximately `values * scales + minimums`."""

    values: torch.Tensor  # uint8 [tokens, in]; oneDNN has no fast kernel for signed inputs
    scales: torch.Tensor  # [tokens, 1]
    minimums: torch.Tensor  # [tokens, 1]


@dataclass(frozen=True)
class QuantizedWeight:
    """A rotated weight, approximately `values * scales`."""

    values: torch.Tensor  # int8, in oneDNN's layout
    scales: torch.Tensor  # [out]
    zero_points: torch.Tensor  # [out], all 0
    sums: torch.Tensor  # [out], of each dequantized row


def quantize_input(x: torch.Tensor, block_size: int) -> QuantizedInput:
    """Rotate float32 `x` [tokens, in] in blocks of `block_size`, and quantize each token."""
    # One fused pass. Each row ends with its float32 scale and minimum.
    rows = torch.ops.quantized.embedding_bag_byte_prepack(_rotate_features(x, block_size))
    parameters = rows[:, -8:].clone(memory_format=torch.contiguous_format).view(torch.float32)
    return QuantizedInput(_pad_features(rows[:, :-8]), parameters[:, :1], parameters[:, 1:])


def quantize_weight(weight: torch.Tensor, block_size: int) -> QuantizedWeight:
    """Rotate float32 `weight` [out, in] in blocks of `block_size`, and quantize each row."""
    rotated = _rotate_features(weight, block_size)
    limits = _compute_max_magnitudes(rotated)
    if has_saturating_kernel():
        # 255 * 128 fits in int16, so a pair may sum to 127 and its two rounding errors.
        pairs = functional.pad(rotated, (0, 1)) if weight.shape[1] % 2 else rotated
        limits = limits.maximum(_compute_max_magnitudes(pairs[:, ::2] + pairs[:, 1::2]))
    scales = limits.div_(_MAX_WEIGHT).clamp_(min=torch.finfo().tiny)
    values = rotated.div_(scales[:, None]).round_()
    return _pack_weight(values.to(torch.int8), scales, values.sum(1) * scales)


def compute_int8_linear(
    x: QuantizedInput, weight: QuantizedWeight, bias: torch.Tensor | None
) -> torch.Tensor:
    """Return float32 `x @ weight.T + bias`, as [tokens, out]."""
    # oneDNN accepts one input scale only, so the per-token scales cannot be a post-op.
    y = torch.ops.onednn.qlinear_pointwise(
        x.values, 1.0, 0, weight.values, weight.scales, weight.zero_points, None,
        1.0, 0, torch.float32, "none", [], "",
    )  # fmt: skip
    y = y.mul_(x.scales) if bias is None else torch.addcmul(bias, y, x.scales, out=y)
    return y.addcmul_(x.minimums, weight.sums)


@cache
def has_int8_kernels() -> bool:
    """Return whether torch's private int8 operators exist and match `functional.linear`."""
    x = torch.arange(256.0, device="cpu").view(8, 32).sin()
    try:
        actual = compute_int8_linear(quantize_input(x, 16), quantize_weight(x, 16), x[:, 0])
    except (AttributeError, RuntimeError, TypeError):
        return False
    return torch.allclose(actual, functional.linear(x, x, x[:, 0]), atol=0.5)


@cache
def has_saturating_kernel() -> bool:
    """Return whether the matmul sums adjacent products in int16, as x86 without VNNI does."""
    ones = torch.ones(64, 64, device="cpu")
    x = QuantizedInput((255 * ones).to(torch.uint8), ones[:, :1], 0 * ones[:, :1])
    weight = _pack_weight((_MAX_WEIGHT * ones).to(torch.int8), ones[0], ones[0])
    return bool((compute_int8_linear(x, weight, None) != 64 * 255 * _MAX_WEIGHT).any())


def _pack_weight(values: torch.Tensor, scales: torch.Tensor, sums: torch.Tensor) -> QuantizedWeight:
    values = _pad_features(values)
    packed = torch.ops.onednn.qlinear_prepack(values, [_TYPICAL_ROW_COUNT, values.shape[1]])
    return QuantizedWeight(packed, scales, torch.zeros_like(scales, dtype=torch.long), sums)


def _pad_features(values: torch.Tensor) -> torch.Tensor:
    """Rows that are a multiple of 2 KB apart share cache sets, which makes packing 4x slower."""
    return functional.pad(values, (0, 64)) if values.shape[1] % 2048 == 0 else values.contiguous()


def _compute_max_magnitudes(rows: torch.Tensor) -> torch.Tensor:
    return rows.amax(1).maximum(-rows.amin(1))


def _rotate_features(rows: torch.Tensor, block_size: int) -> torch.Tensor:
    size = math.gcd(rows.shape[1], block_size)
    return compute_linear(rows.reshape(-1, size), _build_rotation(size)).view(rows.shape)


@cache
def _build_rotation(size: int) -> torch.Tensor:
    """Random signs keep the common mean of a block's features from summing into one output."""
    indices = np.arange(size)
    hadamard = (-1.0) ** np.bitwise_count(indices[:, None] & indices)
    signs = np.random.RandomState(0).choice([-1, 1], size)
    return prepack_weight(torch.from_numpy(hadamard * signs / size**0.5).float())
