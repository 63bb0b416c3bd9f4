"""Loading a SentenceTransformer, and reading its prompts and module layout."""

import logging
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import torch
from tokenizers import normalizers

from hfkit.engine.backends.onnx_runtime import OnnxModel, load_onnx_runner
from hfkit.engine.loading.checkpoints import Checkpoint, get_architecture, reject_export
from hfkit.engine.loading.hub_kernels import BUILTIN_IMPLEMENTATIONS, disable_quantization_kernels
from hfkit.engine.loading.load_errors import convert_load_errors
from hfkit.engine.loading.model_files import read_json_object, read_module_entries
from hfkit.engine.loading.tokenizers import restore_published_pipeline
from hfkit.engine.runner import ModelRunner
from hfkit.errors import InputError
from hfkit.options import ModelOptions

QUERY, PASSAGE = "query", "passage"
_PASSAGE_PROMPT_NAMES = ("document", "passage", "corpus")
_POST_POOLING_MODULES = ("Dense", "Normalize", "LayerNorm", "Dropout")
# E5 was trained with these prompts, but only its model card lists them.
_E5_PATTERN = re.compile(r"(?i)(^|[/-])e5-(small|base|large)(?!.*instruct)")
# An architecture with any head but a pretraining one, such as BertForSequenceClassification.
_TASK_HEAD_PATTERN = re.compile(r"For(?!MaskedLM|CausalLM|PreTraining|ConditionalGeneration)[A-Z]")
# These override the model's config files, which could select Hub kernels or unsafe unpickling.
_MODEL_KWARGS = BUILTIN_IMPLEMENTATIONS | {
    "use_kernels": False, "kernel_config": None, "weights_only": True, "dtype": torch.float32,
}  # fmt: skip


def load_sentence_model(model: Any, options: ModelOptions) -> tuple[Any, dict[str, Any]]:
    """Return a SentenceTransformer for `model`, and its id and revision.

    An encoder without modules.json gets the library's default pooling.
    """
    from sentence_transformers import SentenceTransformer

    if isinstance(model, SentenceTransformer):
        config = getattr(model[0], "config", None)
        return model, {"id": getattr(config, "name_or_path", "the given model"), "revision": None}
    if not isinstance(model, Checkpoint):
        raise InputError(f"Expected a name or a SentenceTransformer, got {type(model).__name__}.")
    reject_export(model)
    _check_model_type(model)
    logger = logging.getLogger("sentence_transformers")
    level = logger.level
    logger.setLevel(logging.ERROR)
    try:
        with convert_load_errors(model.name, options.trust_remote_code):
            config_kwargs = _get_config_overrides(model, options)
            loaded = SentenceTransformer(
                str(model.directory), device="cpu", trust_remote_code=options.trust_remote_code,
                local_files_only=True, model_kwargs=dict(_MODEL_KWARGS),
                config_kwargs=config_kwargs,
            )  # fmt: skip
            for module, directory in _iter_modules(loaded, model):
                _restore_tokenizer(module, directory)
    finally:
        logger.setLevel(level)
    if not loaded.supports("text"):
        raise _build_model_type_error(model.name, get_architecture(model))
    if _E5_PATTERN.search(model.name) and not any(loaded.prompts.values()):
        loaded.prompts, loaded.default_prompt_name = (
            {QUERY: "query: ", "document": "passage: "},
            QUERY,
        )
    return loaded, {"id": model.name, "revision": model.revision}


def load_exported_runner(checkpoint: Checkpoint, options: ModelOptions) -> ModelRunner:
    """Load the ONNX export of an embedding model, whose graph includes the pooling."""
    if "pooling" not in read_json_object(checkpoint.directory / "config.json"):
        raise _build_model_type_error(checkpoint.name, get_architecture(checkpoint))
    return load_onnx_runner(checkpoint, options)


def _check_model_type(checkpoint: Checkpoint) -> None:
    """Reject a model whose modules or task head the library would replace by mean pooling."""
    config = read_json_object(checkpoint.directory / "config_sentence_transformers.json")
    model_type = config.get("model_type", "SentenceTransformer")
    if model_type != "SentenceTransformer":
        raise _build_model_type_error(checkpoint.name, model_type)
    if not (checkpoint.directory / "modules.json").is_file():
        class_name = get_architecture(checkpoint)
        if class_name.endswith("ForSequenceClassification"):
            class_name = f"cross-encoder or classifier ({class_name})"
        if _TASK_HEAD_PATTERN.search(class_name):
            raise _build_model_type_error(checkpoint.name, class_name)


def _get_config_overrides(checkpoint: Checkpoint, options: ModelOptions) -> dict[str, Any]:
    """Return the config fields that keep a quantized model from requesting Hub kernels."""
    quantization = read_json_object(checkpoint.directory / "config.json").get("quantization_config")
    if options.trust_remote_code or not quantization:
        return {}
    disable_quantization_kernels(checkpoint.name, quantization)
    return {"quantization_config": quantization}


def _build_model_type_error(name: str, model_type: str) -> InputError:
    return InputError(
        f"{name} is a {model_type}, not a text embedding model. Set --model to a "
        "sentence-transformers model, such as sentence-transformers/all-MiniLM-L6-v2."
    )


def _iter_modules(model: Any, checkpoint: Checkpoint) -> Iterator[tuple[Any, Path]]:
    """Yield each module, and each module of a Router's routes, with the directory of its files."""
    entries = read_module_entries(checkpoint.name, checkpoint.directory)
    paths = {entry["name"]: entry["path"] for entry in entries}
    for name, module in model.named_children():
        module_directory = checkpoint.directory / paths.get(name, "")
        yield module, module_directory
        routes = read_json_object(module_directory / "router_config.json").get("structure", {})
        for route, subdirectories in routes.items() if hasattr(module, "sub_modules") else ():
            for child, subdirectory in zip(module.sub_modules[route], subdirectories, strict=True):
                yield child, module_directory / subdirectory


def _restore_tokenizer(module: Any, directory: Path) -> None:
    """Give a Transformer module the pipeline of its tokenizer.json."""
    if not hasattr(module, "processor"):
        return
    tokenizer = restore_published_pipeline(module.tokenizer, directory)
    if tokenizer is module.tokenizer:
        return
    if module.do_lower_case:  # which the library implements as a normalizer
        backend = tokenizer.backend_tokenizer
        steps = [normalizers.Lowercase(), backend.normalizer]
        backend.normalizer = normalizers.Sequence([step for step in steps if step is not None])
    if module.processor is module.tokenizer:
        module.processor = module.input_formatter.processor = tokenizer
    else:  # a multimodal processor
        module.processor.tokenizer = tokenizer


def get_prompts(model: Any) -> dict[str | None, str]:
    """Return the default prompt under the key None, and the QUERY and PASSAGE prompts."""
    if isinstance(model, OnnxModel):
        return {role: model.config.prompts[role or "default"] for role in (None, QUERY, PASSAGE)}
    prompts = model.prompts
    default = prompts.get(model.default_prompt_name) or ""
    passage = next((prompts[name] for name in _PASSAGE_PROMPT_NAMES if prompts.get(name)), "")
    return {None: default, QUERY: prompts.get(QUERY) or "", PASSAGE: passage}


def get_pooling_name(model: Any) -> str:
    """Return the pooling mode and the modules that follow it, as in `mean+normalize`."""
    if isinstance(model, OnnxModel):
        return model.config.pooling
    module_names = [getattr(m, "pooling_mode", type(m).__name__.lower()) for m in model]
    return "+".join(str(name) for name in module_names if name != "transformer")


def is_standard_encoder(model: Any) -> bool:
    """Return whether `model` is a text encoder, a pooling, and layers on the pooled vector."""
    class_names = [type(module).__name__ for module in model]
    transformer = model[0]
    return (
        class_names[:2] == ["Transformer", "Pooling"]
        and all(class_name in _POST_POOLING_MODULES for class_name in class_names[2:])
        and all(type(module).__module__.startswith("sentence_transformers.") for module in model)
        and transformer.backend == "torch"
        and list(transformer.modality_config) == ["text"]
        and transformer.modality_config["text"]["method_output_name"] == "last_hidden_state"
        and not (
            transformer.processing_kwargs or transformer.query_length or transformer.document_length
        )
    )
