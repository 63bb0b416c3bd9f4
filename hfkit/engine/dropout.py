"""Fast dropout on a CPU, where torch samples a mask one element at a time on one core."""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch.nn import functional
from torch.overrides import TorchFunctionMode

_UINT16_RANGE = 1 << 16  # the dropout rate is rounded to a multiple of its reciprocal


class FastDropout(TorchFunctionMode):
    """A context in which dropout masks come from bulk random bits, seeded by torch's generator."""

    def __torch_function__(
        self, function: Callable[..., Any], _types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        return (_apply_dropout if function is functional.dropout else function)(
            *args, **kwargs or {}
        )


def _apply_dropout(
    x: torch.Tensor, p: float = 0.5, training: bool = True, inplace: bool = False
) -> Any:
    threshold = round(p * _UINT16_RANGE)
    if not (training and x.is_cpu and 0 < threshold < _UINT16_RANGE) or inplace:
        return functional.dropout(x, p, training, inplace)
    bits = np.random.SFC64(int(torch.randint(1 << 62, ()))).random_raw(-(-x.numel() // 4))
    keep_mask = torch.from_numpy(bits.view(np.uint16)[: x.numel()] >= threshold).view(x.shape)
    return x * keep_mask.to(x.dtype).mul_(_UINT16_RANGE / (_UINT16_RANGE - threshold))
