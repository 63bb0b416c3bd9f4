"""A complete decoder-only Transformer.

Shapes: B is the batch size, T the sequence length, H the head count and D the hidden size.
"""

import math
from typing import Any

import torch
from torch import nn

from hfkit.scratch.base import ScratchConfig, ScratchModel


class GptConfig(ScratchConfig):
    model_type = "hfkit-gpt"
    hidden_size: int = 64
    num_hidden_layers: int = 4
    num_attention_heads: int = 4
    max_position_embeddings: int = 65  # the context length plus the BOS token
    positions: str = "learned"  # or "sinusoidal"
    dropout: float = 0.1
    initializer_range: float = 0.05


def compute_attention(
    queries: torch.Tensor, keys: torch.Tensor, values: torch.Tensor
) -> tuple[torch.Tensor, torch.Tensor]:
    """Return causal scaled dot-product attention [B, H, T, D/H] and its weights [B, H, T, T]."""
    length, head_size = queries.shape[-2:]
    # Unscaled scores grow with head_size, which saturates the softmax on a single key.
    scores = queries @ keys.mT / math.sqrt(head_size)
    # The causal mask: a position must not attend to its target token or to any later token.
    is_future = torch.ones(length, length, dtype=torch.bool, device=scores.device).triu(1)
    weights = scores.masked_fill(is_future, -math.inf).softmax(-1)
    return weights @ values, weights


def build_sinusoidal_embeddings(length: int, hidden_size: int) -> torch.Tensor:
    """Return [T, D]: interleaved sines and cosines, with wavelengths from 2π to 10,000 × 2π."""
    exponents = torch.arange(0, hidden_size, 2) / hidden_size
    angles = torch.arange(length)[:, None] / 10_000**exponents
    return torch.stack([angles.sin(), angles.cos()], 2).flatten(1)[:, :hidden_size]


class MultiHeadAttention(nn.Module):
    """Each head uses a separate slice of the D dimensions, so it can learn a separate pattern."""

    def __init__(self, config: GptConfig) -> None:
        super().__init__()
        self.heads = config.num_attention_heads
        self.project = nn.Linear(config.hidden_size, 3 * config.hidden_size)  # QKV projection
        self.mix = nn.Linear(config.hidden_size, config.hidden_size)  # output projection

    def forward(self, x: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        """Return the output [B, T, D] and the attention weights [B, H, T, T]."""
        qkv = self.project(x).unflatten(2, (3, self.heads, -1))  # [B, T, 3, H, D/H]
        queries, keys, values = qkv.permute(2, 0, 3, 1, 4)  # each [B, H, T, D/H]
        head_outputs, weights = compute_attention(queries, keys, values)
        return self.mix(head_outputs.transpose(1, 2).flatten(2)), weights


class Block(nn.Module):
    """A pre-norm Transformer layer."""

    def __init__(self, config: GptConfig) -> None:
        super().__init__()
        hidden_size = config.hidden_size
        self.attention_norm, self.attention = nn.LayerNorm(hidden_size), MultiHeadAttention(config)
        self.feed_forward_norm = nn.LayerNorm(hidden_size)
        self.feed_forward = nn.Sequential(
            nn.Linear(hidden_size, 4 * hidden_size),
            nn.GELU(),
            nn.Linear(4 * hidden_size, hidden_size),
        )
        self.dropout = nn.Dropout(config.dropout)

    def forward(self, x: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        """Apply attention across positions, then the feed-forward network to each position.

        Both have a residual connection, so gradients reach every layer directly.
        """
        attention_output, weights = self.attention(self.attention_norm(x))
        x = x + self.dropout(attention_output)
        return x + self.dropout(self.feed_forward(self.feed_forward_norm(x))), weights


class GptForCausalLM(ScratchModel):
    config_class = GptConfig

    def __init__(self, config: GptConfig) -> None:
        super().__init__(config)
        self.tokens = nn.Embedding(config.vocab_size, config.hidden_size)
        if config.positions == "learned":
            self.positions = nn.Embedding(config.max_position_embeddings, config.hidden_size)
        self.blocks = nn.ModuleList(Block(config) for _ in range(config.num_hidden_layers))
        self.norm = nn.LayerNorm(config.hidden_size)
        self.lm_head = nn.Linear(config.hidden_size, config.vocab_size)
        self.post_init()

    def compute_outputs(self, input_ids: torch.Tensor) -> dict[str, Any]:
        """Return the logits, and the hidden states and attention weights for `hfkit inspect`."""
        length, hidden_size = input_ids.shape[1], self.config.hidden_size
        # Attention is invariant to the order of its keys, so position embeddings are added.
        if self.config.positions == "learned":
            x = self.tokens(input_ids) + self.positions(
                torch.arange(length, device=input_ids.device)
            )
        else:  # scale the token embeddings, or the sinusoids would dominate the sum
            sinusoids = build_sinusoidal_embeddings(length, hidden_size).to(input_ids.device)
            x = self.tokens(input_ids) * math.sqrt(hidden_size) + sinusoids
        hidden_states, attentions = [x], []
        for block in self.blocks:
            x, weights = block(x)
            hidden_states.append(x)
            attentions.append(weights)
        return {
            "logits": self.lm_head(self.norm(x)),  # [B, T, vocab_size]
            "hidden_states": tuple(hidden_states),
            "attentions": tuple(attentions),
        }
