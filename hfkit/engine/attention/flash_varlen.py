"""Packed attention in one call of torch's variable-length FlashAttention kernel."""

from dataclasses import dataclass
from functools import cache
from typing import Any

import torch


@dataclass(frozen=True)
class VarlenAttention:
    """For sequences that share no token, without a soft cap."""

    offsets: torch.Tensor  # int32 [sequences + 1]
    max_length: int
    causal: bool
    dtype: torch.dtype  # float16 or bfloat16. Hooks and adapters can leave the states in float32.

    @property
    def starts(self) -> torch.Tensor:
        return self.offsets[:-1]

    def attend(
        self,
        query: torch.Tensor,
        key: torch.Tensor,
        value: torch.Tensor,
        scale: float | None,
        dropout: float,
        sliding_window: int | None,
        softcap: float | None,
    ) -> torch.Tensor:
        window = {}
        if sliding_window and sliding_window < self.max_length:
            window = {"window_size_left": sliding_window - 1, "window_size_right": 0}
        # torch.nn.attention.varlen wraps this operator, but has no dropout.
        outputs = torch.ops.aten._flash_attention_forward(
            *(states.to(self.dtype).squeeze(0).transpose(0, 1) for states in (query, key, value)),
            self.offsets, self.offsets, self.max_length, self.max_length, dropout, self.causal,
            False, scale=scale, **window,
        )  # fmt: skip
        return outputs[0][None].to(value.dtype)


def supports_varlen(config: Any, device: torch.device, dtype: torch.dtype) -> bool:
    """Return whether the kernel can run the attention of a model with this config."""
    if device.type != "cuda" or getattr(config, "attn_logit_softcapping", None):
        return False
    head_size = getattr(config, "head_dim", None) or (
        config.hidden_size // config.num_attention_heads
    )
    return _probe_kernel(device, dtype, head_size)


@cache
def _probe_kernel(device: torch.device, dtype: torch.dtype, head_size: int) -> bool:
    """The kernel needs Ampere or later, a half dtype, and a multiple of 8 as the head size."""
    if dtype == torch.float32 or torch.cuda.get_device_capability(device)[0] < 8:
        return False
    states = torch.ones(1, 1, 2, head_size, device=device, dtype=dtype)
    offsets = torch.tensor([0, 2], device=device, dtype=torch.int32)
    backend = VarlenAttention(offsets, 2, True, dtype)
    try:
        output = backend.attend(states, states, states, None, 0.0, None, None)
    except (RuntimeError, AttributeError):
        return False
    return bool((output == 1).all())
