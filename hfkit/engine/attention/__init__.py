"""Attention over sequences that are packed into one row, without padding."""

from typing import Any, Protocol

import torch
from transformers import AttentionInterface

PACKED = "hfkit_packed"


class AttentionBackend(Protocol):
    """The attention of one packed batch. The model receives it as `packed_attention`."""

    @property
    def starts(self) -> torch.Tensor:
        """The index of each sequence's first token."""

    def attend(
        self,
        query: torch.Tensor,  # [1, heads, tokens, head size]
        key: torch.Tensor,  # [1, key heads, tokens, head size]
        value: torch.Tensor,
        scale: float | None,
        dropout: float,
        sliding_window: int | None,
        softcap: float | None,
    ) -> torch.Tensor:
        """Return [1, tokens, heads, head size]."""


def compute_packed_attention(
    module: torch.nn.Module,
    query: torch.Tensor,
    key: torch.Tensor,
    value: torch.Tensor,
    attention_mask: None,
    *,
    packed_attention: AttentionBackend,
    scaling: float | None = None,
    dropout: float = 0.0,
    sliding_window: int | None = None,
    softcap: float | None = None,
    **_: Any,
) -> tuple[torch.Tensor, None]:
    # Rotary embeddings and normalisation can leave the queries and keys in float32.
    query, key = query.to(value.dtype), key.to(value.dtype)
    output = packed_attention.attend(query, key, value, scaling, dropout, sliding_window, softcap)
    return output, None


AttentionInterface.register(PACKED, compute_packed_attention)
