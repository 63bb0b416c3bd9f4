"""Applying a PEFT adapter to a loaded base model, without rounding it or writing to the base."""

import warnings
from collections.abc import Iterable
from typing import Any

import torch
import transformers

from hfkit.engine.loading.checkpoints import ADAPTER_HEADS, Checkpoint, get_adapter_class_name
from hfkit.engine.loading.load_errors import convert_load_errors
from hfkit.errors import HfkitError

_KEY_PREFIX = "base_model.model."
_HEAD_WEIGHTS = ("classifier.out_proj.weight", "classifier.weight", "score.weight")
# Values of LoRA's init_lora_weights that do not modify the base weights when the adapter loads.
_READ_ONLY_INITIALIZATIONS = (True, False, "gaussian", "eva", "orthogonal")


def _read_adapter_shapes(checkpoint: Checkpoint) -> dict[str, torch.Size]:
    """Return the shape of each adapter tensor, by its name in the model that the adapter wraps."""
    import peft

    with convert_load_errors(checkpoint.name, trust_remote_code=False):
        weights = peft.load_peft_weights(str(checkpoint.directory), device="cpu")
    return {key.removeprefix(_KEY_PREFIX): tensor.shape for key, tensor in weights.items()}


def update_config_for_adapter(config: Any, checkpoint: Checkpoint) -> None:
    """Set the class, label count and vocabulary size that the adapter was trained with."""
    if class_name := get_adapter_class_name(checkpoint):
        if class_name.startswith("AutoModelFor"):
            auto_class = getattr(transformers, class_name)
            class_name = auto_class._model_mapping.get(type(config), auto_class).__name__
        config.architectures = [class_name]
    shapes = _read_adapter_shapes(checkpoint)
    label_count = next((shapes[key][0] for key in _HEAD_WEIGHTS if key in shapes), None)
    if label_count not in (None, config.num_labels):
        config.num_labels, config.problem_type = label_count, None
    for key, shape in shapes.items():
        module_name = key.replace(".base_layer", "").removesuffix(".weight").rpartition(".")[2]
        if module_name in ("embed_tokens", "word_embeddings", "wte", "embed_in", "shared"):
            config.get_text_config().vocab_size = shape[0]


def get_auto_class(config: Any) -> Any:
    """Return the Auto class that builds `config.architectures[0]`."""
    name = (config.architectures or [""])[0]
    for head in (*ADAPTER_HEADS.values(), "MaskedLM"):
        auto_class = getattr(transformers, f"AutoModelFor{head}")
        model_class = auto_class._model_mapping.get(type(config), auto_class)
        if name == model_class.__name__:
            return auto_class
    return transformers.AutoModel


def is_adapter_root(model: Any, checkpoint: Checkpoint) -> bool:
    """Return whether the adapter's tensor names start at `model`, not a wrapper or submodule."""
    return all(hasattr(model, key.partition(".")[0]) for key in _read_adapter_shapes(checkpoint))


def can_merge(model: Any, available_bytes: int) -> bool:
    """Return whether a float32 copy of `model` leaves memory for activations or for training."""
    float32_bytes = 4 * sum(parameter.numel() for parameter in model.parameters())
    return float32_bytes <= available_bytes / 3 and not getattr(model, "is_quantized", False)


def apply_adapter(model: Any, checkpoint: Checkpoint, merge: bool) -> set[str]:
    """Modify `model` in place, and return the names of its parameters that the adapter replaced.

    With `merge`, `model` gets a float32 copy of the weights and keeps its layer classes. Otherwise
    the base weights stay memory-mapped as stored, and peft's float32 layers wrap them.
    """
    import peft

    config = peft.PeftConfig.from_pretrained(str(checkpoint.directory))
    target = model if is_adapter_root(model, checkpoint) else model.base_model
    if target is not model:
        config.task_type = None
    if merge:
        _copy_to_float32(model.parameters())
    elif _requires_merge(config, model):
        raise build_merge_memory_error(checkpoint)
    replaced_ids: set[int] = set()

    def prepare_parameters(module: Any, state_dict: dict[str, Any], prefix: str, *_: Any) -> None:
        """Loading copies into these parameters, which may be read-only or in half precision."""
        named_parameters = module.named_parameters(prefix.rstrip("."), remove_duplicate=False)
        parameters = [parameter for name, parameter in named_parameters if name in state_dict]
        _copy_to_float32(parameters)
        replaced_ids.update(map(id, parameters))

    with warnings.catch_warnings(action="ignore"):
        with target.register_load_state_dict_pre_hook(prepare_parameters):
            wrapper = peft.PeftModel.from_pretrained(
                target, str(checkpoint.directory), config=config, torch_device="cpu",
                strict_adapter_check="error",
            )  # fmt: skip
        replaced_names = {
            name.replace(".modules_to_save.default", "").replace(".base_layer", "")
            for name, parameter in model.named_parameters(remove_duplicate=False)
            if id(parameter) in replaced_ids
        }
        if merge:
            _untie_adapted_layers(model)
            wrapper.merge_and_unload()
    return replaced_names


def build_merge_memory_error(checkpoint: Checkpoint) -> HfkitError:
    """Return the error for an adapter that must be merged when `can_merge` is false."""
    return HfkitError(
        f"The adapter {checkpoint.name} must be merged into a float32 copy of its base model, "
        "which does not fit in memory. Close other programs, raise any --max-memory, or merge it "
        "with peft."
    )


def _requires_merge(config: Any, model: Any) -> bool:
    """Return whether peft's unmerged layers write to the base weights or need plain nn.Linear."""
    has_tied_head = getattr(model.config, "tie_word_embeddings", False)
    return (
        config.peft_type not in ("LORA", "IA3")
        or getattr(config, "init_lora_weights", True) not in _READ_ONLY_INITIALIZATIONS
        or bool(has_tied_head and getattr(config, "trainable_token_indices", None))
    )


def _copy_to_float32(parameters: Iterable[torch.nn.Parameter]) -> None:
    for parameter in parameters:
        if parameter.is_floating_point():
            parameter.data = parameter.data.to(torch.float32, copy=True)


def _untie_adapted_layers(model: Any) -> None:
    """Merging into a tied weight would also change the layers that share it."""
    from peft.tuners.tuners_utils import BaseTunerLayer

    for module in model.modules():
        if isinstance(module, BaseTunerLayer) and hasattr(module.get_base_layer(), "weight"):
            layer = module.get_base_layer()
            layer.weight = torch.nn.Parameter(layer.weight.detach().clone())
