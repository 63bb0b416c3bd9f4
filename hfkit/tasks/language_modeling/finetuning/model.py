"""The trainable copy of a language model: selecting the tuning method, loading it and saving it."""

import warnings
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import torch
from torch import nn

from hfkit.engine import frozen_layers
from hfkit.engine.layers import clone_with_shared_weights
from hfkit.engine.loading.checkpoints import Checkpoint
from hfkit.engine.loading.downloads import format_bytes
from hfkit.engine.loading.model_files import read_adapter_config
from hfkit.engine.loading.models import LoadedModel
from hfkit.engine.memory import get_available_memory, select_device
from hfkit.errors import InputError
from hfkit.inference.language_models import load_language_model_weights
from hfkit.progress import get_world_size
from hfkit.scratch.base import ScratchModel
from hfkit.training.config import FinetuneConfig
from hfkit.training.language_model import can_chunk_loss, can_pack
from hfkit.training.memory_plan import (
    BYTES_PER_TRAINABLE_PARAMETER,
    get_training_memory,
    release_parameters,
)
from hfkit.training.tuning import TuningMethod, add_lora_adapters

DEFAULT_LORA_RANK = 16
_MAX_SMALL_MODEL_PARAMETERS = 600_000_000  # tuned in full, or merged, by default
_MAX_STATE_FRACTION = 0.6  # of the memory, for the weights, gradients and optimizer of full tuning


@dataclass
class TrainableModel:
    """A copy of a model that shares its frozen weights. The original is never modified."""

    loaded: LoadedModel
    network: Any
    tune: str  # the resolved value of --tune
    merge: bool  # whether the saved model has all its weights, and no adapter
    note: str
    peft_model: Any = None  # wraps `network`
    _stored_weights: list[tuple[Any, torch.Tensor]] = field(default_factory=list)

    def patch_frozen_layers(self, is_streamed: bool = False) -> list[Any]:
        """Patch the layers that accept a frozen weight of any dtype, and return those weights."""
        files = self.loaded.files if is_streamed else None
        weights: list[Any] = frozen_layers.fuse_lora_layers(self.network, files)
        embedding, head = self.network.get_input_embeddings(), self.network.get_output_embeddings()
        if self.peft_model and can_pack(self.network) and can_chunk_loss(self.network):
            if type(embedding) is nn.Embedding:  # a subclass can scale in the weight's dtype
                weights += [embedding.weight, head.weight]
            elif head.weight is not embedding.weight:
                weights.append(head.weight)
        return list({id(weight): weight for weight in weights}.values())

    def cast_weights(
        self, frozen_weights: list[Any], dtype: torch.dtype | None, is_streamed: bool, device: Any
    ) -> None:
        """Copy `frozen_weights` to `dtype`, unless it is None, and the others to float32."""
        frozen_ids = set(map(id, frozen_weights))
        files = self.loaded.files if is_streamed else None
        if isinstance(embedding := self.network.get_input_embeddings(), nn.Embedding):
            frozen_layers.upcast_embedding_output(embedding, files)
        for parameter in self.network.parameters():
            stored = parameter.data
            if parameter.requires_grad:
                parameter.data = stored.to(device, torch.float32, copy=True)
            elif id(parameter) in frozen_ids:
                self._stored_weights.append((parameter, stored))
                parameter.data = stored.to(device, dtype or stored.dtype)
            elif type(parameter) is nn.Parameter and parameter.is_floating_point():
                is_quantized = stored.element_size() == 1  # float8
                parameter.data = stored if is_quantized else stored.to(device, torch.float32)
            self.loaded.files.release(stored)

    def save(self, directory: Path) -> None:
        """Save the tokenizer, and a float32 model or a PEFT adapter. This ends training."""
        self.loaded.tokenizer.save_pretrained(directory)
        if not self.merge:
            with warnings.catch_warnings(action="ignore"):
                self.peft_model.save_pretrained(directory, save_embedding_layers=False)
            (directory / "README.md").unlink(missing_ok=True)  # peft's empty model card
            return
        for parameter, stored in self._stored_weights:  # the training copy may be rounded
            parameter.data = stored
        for parameter in self.network.parameters():  # merging writes to the frozen weights
            parameter.data = parameter.data.to(
                "cpu", torch.float32, copy=not parameter.requires_grad
            )
        self.network.cpu()
        if self.peft_model:
            self.peft_model.merge_and_unload()
        self.network.save_pretrained(directory)

    def load_saved_adapter(self, directory: Path) -> Any:
        """Return a copy of the caller's model with the adapter in `directory`, unmerged."""
        import peft

        network = clone_with_shared_weights(self.loaded.model)
        peft.PeftModel.from_pretrained(network, str(directory), torch_device="cpu")
        network.config.name_or_path = str(directory)
        return network

    def release(self) -> None:
        """Free the weights and gradients, so that evaluation has the memory."""
        release_parameters(self.network)
        self._stored_weights.clear()


def load_trainable_model(config: FinetuneConfig) -> TrainableModel:
    """Load `config.model`, and freeze it or add adapters as `config.tune` says.

    LoRA on a checkpoint that is a LoRA adapter continues to train that adapter.
    """
    source, merge = config.model, config.task_options.get("merge")
    loaded = load_language_model_weights(source, None, config.options)
    if loaded.caller_owned and _has_adapter(loaded.model):
        raise InputError(
            "The model has an unmerged PEFT adapter. Pass the adapter's directory as the model, "
            "or merge it with peft's merge_and_unload()."
        )
    if isinstance(loaded.model, ScratchModel):
        raise InputError(f"{loaded.name} is not a pretrained model. Train it with hfkit train lm.")
    is_quantized = getattr(loaded.model, "is_quantized", False)
    parameter_count = sum(parameter.numel() for parameter in loaded.model.parameters())
    is_small = parameter_count <= _MAX_SMALL_MODEL_PARAMETERS and not is_quantized
    tune, reason = _select_tuning(config, parameter_count, is_small, is_quantized)
    tuning = TuningMethod.parse(tune, DEFAULT_LORA_RANK)
    if tuning.name == "full":
        if merge is False or _has_adapter(loaded.model):
            raise InputError(
                f"{'--no-merge' if merge is False else loaded.name} needs --tune lora."
            )
        network = clone_with_shared_weights(loaded.model).requires_grad_(True)
        return TrainableModel(loaded, network, tune, True, f"Tuning all weights{reason}.")

    merge = _resolve_merge(config, merge, parameter_count, is_small, is_quantized)
    adapter = source if isinstance(source, Checkpoint) and source.base else None
    if adapter and (_has_adapter(loaded.model) or not merge):
        _check_continuable(adapter)
        source = adapter.base
        base_model = load_language_model_weights(source, loaded.tokenizer, config.options)
        loaded = replace(loaded, model=base_model.model, files=base_model.files)
        network, peft_model = _load_adapter(loaded.model, adapter)
    else:
        network = clone_with_shared_weights(loaded.model)
        peft_model = add_lora_adapters(network, tuning.lora_rank)
    adapter_config = peft_model.active_peft_config
    adapter_config.task_type = "CAUSAL_LM" if network.can_generate() else None
    adapter_config.base_model_name_or_path, adapter_config.revision = _get_base_reference(
        source, loaded
    )
    trainable_count = sum(p.numel() for p in network.parameters() if p.requires_grad)
    note = (
        f"Tuning LoRA adapters of rank {adapter_config.r}, {trainable_count:,} weights{reason}. "
        + ("They are merged into the saved model." if merge else "The run saves a PEFT adapter.")
    )
    return TrainableModel(loaded, network, f"lora:{adapter_config.r}", merge, note, peft_model)


def _has_adapter(model: Any) -> bool:
    return any(hasattr(module, "base_layer") for module in model.modules())


def _select_tuning(
    config: FinetuneConfig, parameter_count: int, is_small: bool, is_quantized: bool
) -> tuple[str, str]:
    """Return the value of --tune, and the reason for an automatic choice."""
    if config.tune != "auto":
        if config.tuning.name not in ("full", "lora") or (is_quantized and config.tune == "full"):
            choices = "lora, as the model is quantized" if is_quantized else "full, lora, lora:RANK"
            raise InputError(f"--tune cannot be {config.tune} here. Choose from: {choices}.")
        return config.tune, ""
    if not is_small:
        size = (
            "is quantized" if is_quantized else f"has {parameter_count / 1e9:.1f} billion weights"
        )
        return "lora", f", as the model {size}"
    if config.task_options.get("merge") is False:
        return "lora", ", as --no-merge implies"
    state_bytes = BYTES_PER_TRAINABLE_PARAMETER * parameter_count
    device = select_device(config.options.device)
    fits = state_bytes < _MAX_STATE_FRACTION * get_training_memory(
        device, config.options.max_memory
    )
    [fits] = broadcast_from_main_process([fits], device)
    if fits:
        return "full", f", as their optimizer state of {format_bytes(state_bytes)} fits in memory"
    return "lora", f", as tuning all needs {format_bytes(state_bytes)} for the optimizer state"


def broadcast_from_main_process(values: list[Any], device: torch.device) -> list[Any]:
    """Return the `values` of rank 0: each process measures a different amount of free memory."""
    if get_world_size() == 1:
        return values
    from accelerate import PartialState
    from accelerate.utils import broadcast_object_list

    PartialState(cpu=device.type == "cpu")
    return broadcast_object_list(values)


def _resolve_merge(
    config: FinetuneConfig,
    merge: bool | None,
    parameter_count: int,
    is_small: bool,
    is_quantized: bool,
) -> bool:
    """Merging into half-precision or quantized weights would round the update away."""
    fits = 4 * parameter_count < _MAX_STATE_FRACTION * get_available_memory(
        config.options.max_memory
    )
    if merge and (is_quantized or not fits):
        cause = (
            "the model is quantized"
            if is_quantized
            else f"its float32 weights need {format_bytes(4 * parameter_count)} of memory"
        )
        raise InputError(f"--merge is not possible: {cause}. Omit it to save a PEFT adapter.")
    [merge] = broadcast_from_main_process(
        [is_small and fits if merge is None else merge], select_device(config.options.device)
    )
    return bool(merge)


def _check_continuable(adapter: Checkpoint) -> None:
    adapter_config = read_adapter_config(adapter.directory)
    is_plain = (
        adapter_config["peft_type"] == "LORA"
        and adapter_config.get("init_lora_weights", True) in (True, False, "gaussian")
        and adapter_config.get("bias", "none") == "none"
        and not any(map(adapter_config.get, ("modules_to_save", "trainable_token_indices")))
    )
    if not is_plain:
        raise InputError(
            f"{adapter.name} is not a plain LoRA adapter, so its training cannot continue. "
            "Add --merge, or merge it with peft."
        )


def _load_adapter(model: Any, adapter: Checkpoint) -> tuple[Any, Any]:
    import peft

    network = clone_with_shared_weights(model)
    weights = peft.load_peft_weights(str(adapter.directory), device="cpu")
    if not all(".lora_" in name and "lm_head" not in name for name in weights):
        raise InputError(
            f"{adapter.name} replaces base weights. Add --merge, or merge it with peft."
        )
    return network, peft.PeftModel.from_pretrained(
        network, str(adapter.directory), is_trainable=True, torch_device="cpu"
    )


def _get_base_reference(source: Any, loaded: LoadedModel) -> tuple[str, str | None]:
    """Return a Hub id and its commit, or an absolute path, by which peft finds the base model."""
    if isinstance(source, Checkpoint):
        name = source.name if source.revision else str(source.directory.resolve())
        return name, source.revision
    path = Path(loaded.name)
    return str(path.resolve()) if path.is_dir() else loaded.name, None
