"""Loading a model with its tokenizer from a Checkpoint, or wrapping the caller's model."""

import copy
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import torch
import transformers

import hfkit.scratch  # noqa: F401  (registers its models)
from hfkit.engine.loading.adapters import update_config_for_adapter
from hfkit.engine.loading.checkpoints import Checkpoint, find_tokenizer, reject_export
from hfkit.engine.loading.hf_logging import suppress_hf_logging
from hfkit.engine.loading.hub_kernels import (
    block_hub_kernels,
    disable_quantization_kernels,
    select_builtin_implementations,
)
from hfkit.engine.loading.load_errors import convert_load_errors
from hfkit.engine.loading.mmap_weights import MappedFiles
from hfkit.engine.loading.tokenizers import load_tokenizer
from hfkit.engine.loading.weights import load_weights
from hfkit.engine.memory import get_available_memory
from hfkit.errors import InputError
from hfkit.options import ModelOptions


@dataclass(frozen=True)
class LoadedModel:
    """A model in the dtype that its checkpoint stores, with its tokenizer."""

    model: Any
    tokenizer: Any
    name: str
    revision: str | None = None
    files: MappedFiles = field(default_factory=MappedFiles)
    caller_owned: bool = False  # the caller loaded `model`, and chose its device

    @property
    def model_info(self) -> dict[str, Any]:
        """The id and revision that results record."""
        return {"id": self.name, "revision": self.revision}


def copy_for_training(model_class: Any, config: Any, state_dict: dict[str, torch.Tensor]) -> Any:
    """Return a `model_class` instance with a float32 copy of `state_dict`, on the CPU."""
    if any(".base_layer." in name for name in state_dict):
        raise InputError(
            "The model has an unmerged PEFT adapter, so it cannot be fine-tuned. Merge it with "
            "peft's merge_and_unload(); hfkit merges an adapter only if enough memory is free."
        )
    copies = {
        name: tensor.to("cpu", torch.float32 if tensor.is_floating_point() else None, copy=True)
        for name, tensor in state_dict.items()
    }
    config = copy.deepcopy(config)
    select_builtin_implementations(config)
    with suppress_hf_logging(), block_hub_kernels():
        return model_class.from_pretrained(
            None, config=config, state_dict=copies, dtype=torch.float32
        )


def load_config(checkpoint: Checkpoint, options: ModelOptions) -> Any:
    """Return the config of `checkpoint`, updated for its adapter and without Hub kernels."""
    reject_export(checkpoint)
    with convert_load_errors(checkpoint.name, options.trust_remote_code):
        config = transformers.AutoConfig.from_pretrained(
            checkpoint.get_config_directory(), trust_remote_code=options.trust_remote_code
        )
        if checkpoint.base:
            update_config_for_adapter(config, checkpoint)
    select_builtin_implementations(config)
    if not options.trust_remote_code:
        disable_quantization_kernels(
            checkpoint.name, getattr(config, "quantization_config", None) or {}
        )
    return config


def load_model(
    model: Any,
    get_auto_class: Callable[[str, Any], Any],
    options: ModelOptions,
    tokenizer: Any = None,
    optional_prefixes: tuple[str, ...] = (),
) -> LoadedModel:
    """Load a Checkpoint, or wrap a loaded model or a (model, tokenizer) pair without copying it.

    `get_auto_class(name, config)` returns the `AutoModelFor*` class, and raises InputError for an
    unsupported architecture. Parameters whose names start with one of `optional_prefixes` may be
    missing from the checkpoint.

    Raises HfkitError if weights that cannot be memory-mapped exceed the available memory.
    """
    if isinstance(model, tuple):
        model, tokenizer = model
    if not isinstance(model, Checkpoint):
        return _wrap_caller_model(model, tokenizer, get_auto_class, options)
    available_bytes, config = get_available_memory(options.max_memory), load_config(model, options)
    auto_class = get_auto_class(model.name, config)
    tokenizer = tokenizer or load_tokenizer(model.get_tokenizer_checkpoint(), options)
    with convert_load_errors(model.name, options.trust_remote_code):
        module, missing_keys, files = load_weights(
            model, auto_class, config, options, available_bytes
        )
    if required_keys := [key for key in missing_keys if not key.startswith(optional_prefixes)]:
        raise InputError(
            f"{model.name} has no weights for {min(required_keys)} of {type(module).__name__}, "
            "which would be randomly initialized. Choose a checkpoint that was trained for this "
            "task."
        )
    return LoadedModel(module, tokenizer, model.name, model.revision, files)


def _wrap_caller_model(
    model: Any, tokenizer: Any, get_auto_class: Callable[..., Any], options: ModelOptions
) -> LoadedModel:
    if not isinstance(model, torch.nn.Module) or not hasattr(model, "config"):
        raise InputError(f"Expected a model's name or a loaded model, got {type(model).__name__}.")
    config: Any = model.config
    name = config.name_or_path or type(model).__name__
    get_auto_class(name, config)  # raises for an unsupported architecture
    if tokenizer is None:
        if not config.name_or_path:
            raise InputError(f"Pass the tokenizer of {name} too: tokenizer=...")
        tokenizer = load_tokenizer(find_tokenizer(name, options), options)
    return LoadedModel(model, tokenizer, name, caller_owned=True)
