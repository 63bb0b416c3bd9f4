"""The model of Bengio et al. (2003): one hidden layer over the concatenated context embeddings.

With a context of 1 and no hidden layer it is a neural bigram model, which converges to the
relative frequencies of the bigrams.
"""

from typing import Any

import torch
from torch import nn

from hfkit.scratch.base import ScratchConfig, ScratchModel


class MlpConfig(ScratchConfig):
    model_type = "hfkit-mlp"
    hidden_size: int = 32  # the embedding size
    intermediate_size: int = 256  # the size of the hidden layer; 0 omits the layer
    initializer_range: float = 0.1


class MlpForCausalLM(ScratchModel):
    config_class = MlpConfig

    def __init__(self, config: MlpConfig) -> None:
        super().__init__(config)
        input_size, unit_count = config.context * config.hidden_size, config.intermediate_size
        self.tokens = nn.Embedding(config.vocab_size, config.hidden_size)
        self.hidden = (
            nn.Sequential(nn.Linear(input_size, unit_count), nn.Tanh())
            if unit_count
            else nn.Identity()
        )
        self.lm_head = nn.Linear(unit_count or input_size, config.vocab_size)
        self.post_init()

    def compute_outputs(self, input_ids: torch.Tensor) -> dict[str, Any]:
        """Return the logits of each position, computed from its context window."""
        x = self.tokens(self.get_context_windows(input_ids))  # [batch, length, context, hidden]
        return {"logits": self.lm_head(self.hidden(x.flatten(2)))}
