"""Base classes that add the transformers interface: saving, loading, the loss and `generate`.

In this package, config fields are keys of config.json, and the names of submodules, parameters
and buffers are keys of model.safetensors. Renaming one breaks saved models.
"""

from typing import Any

import torch
from torch.nn import functional
from transformers import GenerationMixin, PreTrainedConfig, PreTrainedModel
from transformers.modeling_outputs import CausalLMOutput


class ScratchConfig(PreTrainedConfig):
    vocab_size: int = 2
    context: int = 1  # the number of tokens that a prediction is conditioned on
    # BOS, EOS and padding are the same token.
    bos_token_id: int = 0
    eos_token_id: int = 0
    pad_token_id: int = 0
    use_cache: bool = False


class ScratchModel(PreTrainedModel, GenerationMixin):
    """A causal language model. A subclass implements `compute_outputs`."""

    _input_embed_layer = "tokens"

    def compute_outputs(self, input_ids: torch.Tensor) -> dict[str, Any]:
        """Return the fields of a CausalLMOutput for `input_ids` [batch, length].

        The logits are [batch, length, vocab_size]; logits[:, i] scores the token at position i + 1.
        """
        raise NotImplementedError

    def forward(
        self,
        input_ids: torch.Tensor,
        attention_mask: torch.Tensor | None = None,  # unused: right padding needs no mask
        labels: torch.Tensor | None = None,
        **_: Any,
    ) -> CausalLMOutput:
        """Return the outputs, with the next-token cross-entropy loss if `labels` is set."""
        outputs = self.compute_outputs(input_ids)
        if labels is not None:
            outputs["loss"] = functional.cross_entropy(outputs["logits"][:, :-1].mT, labels[:, 1:])
        return CausalLMOutput(**outputs)

    def prepare_inputs_for_generation(
        self, input_ids: torch.Tensor, **kwargs: Any
    ) -> dict[str, Any]:
        """Truncate `input_ids` to the BOS token and the last `config.context` tokens."""
        context_ids = input_ids[:, 1:][:, -self.config.context :]
        return {"input_ids": torch.cat([input_ids[:, :1], context_ids], 1)}

    def get_context_windows(self, input_ids: torch.Tensor) -> torch.Tensor:
        """Return each position's context as [batch, length, context], left-padded with BOS."""
        context_length = self.config.context
        padded_ids = functional.pad(input_ids, (context_length, 0), value=self.config.bos_token_id)
        return padded_ids.unfold(1, context_length, 1)[:, 1:]
