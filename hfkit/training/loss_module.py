"""The base class of the modules that Trainer trains."""

from typing import Any

import numpy as np
import torch
from transformers.modeling_layers import GradientCheckpointingLayer

from hfkit.engine import training_patches
from hfkit.training.tuning import TuningMethod


class LossModule(torch.nn.Module):
    """A model with its loss, patched for training until `export` is called.

    `tuning` freezes parameters or adds LoRA adapters. If `trainable_token_ids` is given, the input
    embeddings are pruned to those rows, so they must not be tied to an LM head.

    A subclass defines `forward`, whose loss is a plain mean over rows: only that averages correctly
    across processes and accumulation steps. `forward` must take no **kwargs, or Trainer treats the
    loss as a sum. Trainer checkpoints the module as a plain state dict, so no weight is lost to
    the key renaming of `from_pretrained`.
    """

    _keys_to_ignore_on_save = None  # Trainer reads this attribute
    supports_cuda_graphs = True  # the inputs are padded tensors

    def __init__(
        self, model: Any, tuning: TuningMethod, trainable_token_ids: np.ndarray | None = None
    ) -> None:
        super().__init__()
        self.network, self.config = model, model.config  # `network.` prefixes the checkpoint keys
        self._merge_adapters = tuning.apply(model)
        training_patches.use_onednn_linear(model)
        self._restore_embeddings = training_patches.prune_input_embeddings(
            model, trainable_token_ids
        )

    def export(self) -> Any:
        """Return the trained model on the CPU, with a standard state dict. This ends training."""
        model = self.network.cpu()
        self._restore_embeddings()
        if self._merge_adapters:
            self._merge_adapters()
        return model

    def state_dict(self, *args: Any, **kwargs: Any) -> Any:
        """List each tied weight once, since safetensors rejects two names for one tensor."""
        unique_names = dict(self.named_parameters()).keys() | dict(self.named_buffers()).keys()
        state = super().state_dict(*args, **kwargs)
        return {name: tensor for name, tensor in state.items() if name in unique_names}

    def split_batch(self, inputs: dict[str, Any]) -> list[dict[str, Any]]:
        """Return batches that fit in memory, and whose losses sum to that of `inputs`."""
        return [inputs]

    def get_input_embeddings(self) -> torch.nn.Module:
        return self.network.get_input_embeddings()

    def activation_checkpointing_enable(self, **kwargs: Any) -> None:
        self.network.activation_checkpointing_enable(**kwargs)
        for layer in self.network.modules() if torch.backends.mps.is_available() else ():
            if isinstance(layer, GradientCheckpointingLayer):
                layer.register_forward_pre_hook(reseed_mps)


def reseed_mps(*_: Any) -> None:
    """Checkpointing restores the CPU's generator for the recomputation, but not that of MPS."""
    torch.mps.manual_seed(int(torch.randint(1 << 31, ())))


def build_model_inputs(
    input_ids: Any, attention_mask: Any, token_type_ids: Any = None
) -> dict[str, Any]:
    """Return the keyword arguments of a forward pass, without `token_type_ids` if it is None."""
    optional_inputs = {} if token_type_ids is None else {"token_type_ids": token_type_ids}
    return {"input_ids": input_ids, "attention_mask": attention_mask, **optional_inputs}
