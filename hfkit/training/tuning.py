"""Selecting the trainable parameters: all, the head, the top layers, or LoRA adapters."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from hfkit.errors import InputError, format_first_line

# Fewer trainable parameters need a higher learning rate.
_LEARNING_RATES = {"full": 3e-5, "top": 1e-4, "lora": 5e-4, "head": 1e-3}


@dataclass(frozen=True)
class TuningMethod:
    name: str = "full"
    top_layer_count: int = 0
    lora_rank: int = 0

    @staticmethod
    def parse(text: str, default_rank: int = 8) -> "TuningMethod":
        """Parse the value of --tune, and raise InputError if it is invalid."""
        if not re.fullmatch(r"full|head|top:[1-9]\d*|lora(:[1-9]\d*)?", text):
            raise InputError(
                f"--tune cannot be {text!r}. Choose from: full, head, top:N, lora, lora:RANK."
            )
        name, _, value = text.partition(":")
        if name == "lora":
            return TuningMethod(name, lora_rank=int(value or default_rank))
        return TuningMethod(name, top_layer_count=int(value or 0))

    @property
    def learning_rate(self) -> float:
        return _LEARNING_RATES[self.name]

    def apply(self, model: Any) -> Callable[[], object] | None:
        """Freeze the parameters of `model` that this method does not train.

        For LoRA, add the adapters and return the function that merges them into `model`.
        """
        from hfkit.engine.encoder import get_layers

        if self.name == "full":
            return None
        base_parameter_ids = {
            id(parameter)
            for name, parameter in model.base_model.named_parameters()
            if not name.startswith("pooler.")
        }
        head_parameters = [p for p in model.parameters() if id(p) not in base_parameter_ids]
        model.requires_grad_(False)
        peft_model = add_lora_adapters(model, self.lora_rank) if self.lora_rank else None
        if self.top_layer_count:
            layers = get_layers(model)
            if self.top_layer_count > len(layers):
                raise InputError(
                    f"--tune top:{self.top_layer_count} is more than the model's "
                    f"{len(layers)} layers."
                )
            layers[-self.top_layer_count :].requires_grad_(True)
        for parameter in head_parameters:
            parameter.requires_grad_(True)
        return peft_model.merge_and_unload if peft_model else None


FULL_TUNING = TuningMethod()


def add_lora_adapters(model: Any, rank: int) -> Any:
    """Add adapters to the linear layers of the base model, in place. Return the PeftModel."""
    import peft
    import torch
    from transformers.pytorch_utils import Conv1D

    base_modules = set(model.base_model.modules())
    targets = {
        name: module
        for name, module in model.named_modules()
        if module in base_modules
        and isinstance(module, torch.nn.Linear | Conv1D)
        and "pooler" not in name
        and module is not model.get_output_embeddings()
    }
    is_transposed = any(isinstance(module, Conv1D) for module in targets.values())
    config = peft.LoraConfig(
        r=rank, lora_alpha=2 * rank, target_modules=list(targets), fan_in_fan_out=is_transposed
    )
    try:
        return peft.get_peft_model(model, config)
    except ValueError as error:  # Mamba, for example, reads its layers' weights directly
        raise InputError(
            f"LoRA does not support this model: {format_first_line(error)}. Use --tune full."
        ) from error
