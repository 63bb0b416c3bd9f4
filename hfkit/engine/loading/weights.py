"""Instantiating a model from the weights of a checkpoint, memory-mapped where possible."""

from collections import Counter
from functools import partial
from typing import Any

import torch
import transformers

from hfkit.engine.loading import adapters
from hfkit.engine.loading.checkpoints import Checkpoint
from hfkit.engine.loading.downloads import format_bytes
from hfkit.engine.loading.mmap_weights import MappedFiles
from hfkit.errors import HfkitError
from hfkit.options import ModelOptions


def load_weights(
    checkpoint: Checkpoint,
    auto_class: Any,
    config: Any,
    options: ModelOptions,
    available_bytes: int,
) -> tuple[Any, set[str], MappedFiles]:
    """Return the model, the names of the parameters that `checkpoint` lacks, and the mapped files.

    An adapter is applied to its base model, whose head and embeddings it may replace.
    Raises HfkitError if weights that cannot be memory-mapped exceed `available_bytes`.
    """
    if not checkpoint.base:
        return _load_full_weights(checkpoint, auto_class, config, options, available_bytes)
    is_encoder = auto_class is transformers.AutoModel
    if is_encoder:  # the adapter may have been trained under a head, which its keys then include
        with torch.device("meta"):
            meta_model = auto_class.from_config(config, trust_remote_code=options.trust_remote_code)
        if config.is_encoder_decoder or not adapters.is_adapter_root(meta_model, checkpoint):
            auto_class = adapters.get_auto_class(config)
    model, missing_keys, files = _load_full_weights(
        checkpoint.base, auto_class, config, options, available_bytes, ignore_mismatched_sizes=True
    )
    merge = adapters.can_merge(model, available_bytes)
    missing_keys -= adapters.apply_adapter(model, checkpoint, merge)
    if is_encoder and model.base_model is not model:
        prefix = f"{model.base_model_prefix}."
        missing_keys = {key.removeprefix(prefix) for key in missing_keys if key.startswith(prefix)}
    return model, missing_keys, MappedFiles() if merge else files


def _load_full_weights(
    checkpoint: Checkpoint,
    auto_class: Any,
    config: Any,
    options: ModelOptions,
    available_bytes: int,
    ignore_mismatched_sizes: bool = False,
) -> tuple[Any, set[str], MappedFiles]:
    is_mappable = checkpoint.weights[0].suffix == ".safetensors" and not (
        getattr(config, "quantization_config", None)
        or (options.trust_remote_code and getattr(config, "auto_map", None))
    )
    files = MappedFiles(checkpoint.weights if is_mappable else ())
    if is_mappable:  # transformers stacks the experts of a mixture into new tensors
        copied_bytes = sum(
            tensor.nbytes for name, tensor in files.tensors.items() if ".experts." in name
        )
    else:
        copied_bytes = 2 * sum(file.stat().st_size for file in checkpoint.weights)
    if copied_bytes > max(available_bytes, 0):
        raise HfkitError(
            f"{checkpoint.name} cannot be memory-mapped and needs {format_bytes(copied_bytes)} "
            "of memory. Close other programs, raise any --max-memory, or choose a smaller model."
        )
    load_kwargs = {
        "use_kernels": False,
        "output_loading_info": True,
        "ignore_mismatched_sizes": ignore_mismatched_sizes,
    }
    if is_mappable:
        model, loading_info = _load_mapped_weights(files, auto_class, config, load_kwargs)
        load = partial(transformers.GenerationConfig.from_pretrained, checkpoint.directory)
        if (checkpoint.directory / "generation_config.json").is_file():
            model.generation_config = load()
        elif model.can_generate():  # older models store the generation settings in config.json
            model.generation_config = load(config_file_name="config.json", _from_model_config=True)
    else:
        model, loading_info = auto_class.from_pretrained(
            checkpoint.directory, config=config, dtype=torch.float32,
            trust_remote_code=options.trust_remote_code, **load_kwargs,
            adapter_kwargs={"subfolder": "no-adapter"},  # or an adapter here is applied twice
        )  # fmt: skip
    mismatched_keys = (key for key, *_ in loading_info["mismatched_keys"])
    return model, {*loading_info["missing_keys"], *mismatched_keys}, files


def _load_mapped_weights(
    files: MappedFiles, auto_class: Any, config: Any, load_kwargs: dict[str, bool]
) -> tuple[Any, dict[str, Any]]:
    """Load in the most frequent stored dtype, so that the parameters are views of `files`."""
    element_counts: Counter[torch.dtype] = Counter()
    for tensor in files.tensors.values():
        element_counts[tensor.dtype] += tensor.numel() if tensor.is_floating_point() else 0
    dtype = element_counts.most_common(1)[0][0]
    with torch.device("meta"):
        meta_model = auto_class.from_config(config)
    model, loading_info = type(meta_model).from_pretrained(
        None, config=meta_model.config, state_dict=dict(files.tensors), dtype=dtype, **load_kwargs
    )
    if dtype != torch.float32:
        _restore_float32_tensors(model, files)
    return model, loading_info


def _restore_float32_tensors(model: Any, files: MappedFiles) -> None:
    """Restore what loading in half precision rounded: float32 weights and computed buffers."""
    float32_tensors = {
        name: tensor for name, tensor in files.tensors.items() if tensor.dtype == torch.float32
    }
    model.load_state_dict(float32_tensors, strict=False, assign=True)
    state_dict = model.state_dict()
    rounded_names = [
        name
        for name, buffer in model.named_buffers()
        if name not in state_dict and buffer.is_floating_point() and buffer.dtype != torch.float32
    ]
    if rounded_names:  # such as Gemma's embedding scale
        from accelerate import init_empty_weights

        with init_empty_weights(include_buffers=False):
            empty_model = type(model)(model.config)
        for name in rounded_names:
            module_name, _, buffer_name = name.rpartition(".")
            setattr(model.get_submodule(module_name), buffer_name, empty_model.get_buffer(name))
