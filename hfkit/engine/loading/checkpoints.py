"""Resolving a model name to a Checkpoint. Does not import torch, so bad input fails quickly."""

import hashlib
import json
import os
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from hfkit.engine.loading.downloads import (
    get_cached_file_sizes,
    is_complete_snapshot,
    resolve_directory,
)
from hfkit.engine.loading.model_files import (
    ADAPTER_CONFIG_NAME,
    ADAPTER_WEIGHT_NAMES,
    ONNX_NAME,
    check_pickle,
    has_separate_base,
    has_tokenizer,
    is_export_directory,
    list_weight_files,
    read_adapter_config,
    read_json_object,
    select_hub_weights,
)
from hfkit.errors import HfkitError, InputError
from hfkit.options import ModelOptions

# The suffix of the Auto class for each of hfkit's tasks, and for each of peft's task types.
HEADS = {
    "classification": "SequenceClassification",
    "entities": "TokenClassification",
    "answers": "QuestionAnswering",
}
ADAPTER_HEADS = {
    "SEQ_CLS": HEADS["classification"],
    "TOKEN_CLS": HEADS["entities"],
    "QUESTION_ANS": HEADS["answers"],
    "CAUSAL_LM": "CausalLM",
    "SEQ_2_SEQ_LM": "Seq2SeqLM",
}
# These need peft's wrapper around the forward pass, as do the methods with virtual tokens.
_UNSUPPORTED_PEFT_TYPES = (None, "ADAPTION_PROMPT", "ALORA", "POLY", "XLORA")


@dataclass(frozen=True)
class Checkpoint:
    """The local files of a model or of a PEFT adapter."""

    name: str
    directory: Path
    revision: str | None  # the commit hash of a Hub snapshot
    weights: list[Path]
    base: "Checkpoint | None" = None  # set if `weights` are a PEFT adapter's
    source: "Checkpoint | None" = None  # set if `weights` are a cached merge of that adapter

    def get_tokenizer_checkpoint(self) -> "Checkpoint":
        """Return this checkpoint, or the base of an adapter that was saved without a tokenizer."""
        return self.base if self.base and not has_tokenizer(self.directory) else self

    def get_config_directory(self) -> Path:
        """Return the directory of config.json: the base's, for an adapter saved without one."""
        has_config = (self.directory / "config.json").is_file()
        return self.base.directory if self.base and not has_config else self.directory


def is_export(model: Any) -> bool:
    """Return whether `model` is the Checkpoint of a directory from `hfkit export`."""
    return isinstance(model, Checkpoint) and [path.name for path in model.weights] == [ONNX_NAME]


def reject_export(model: Any) -> None:
    """Raise InputError if `model` is an ONNX export, where PyTorch weights are required."""
    if is_export(model):
        has_head = any(head in get_architecture(model) for head in HEADS.values())
        commands = "predict and evaluate" if has_head else "embed, search and sts"
        raise InputError(
            f"{model.name} is an ONNX export, which runs only in hfkit {commands}. "
            "Use the model that it was exported from."
        )


def list_dependencies(model: Any) -> list[Checkpoint]:
    """Return `model`, if it is a Checkpoint, and the checkpoints that it is built from."""
    if not isinstance(model, Checkpoint):
        return []
    return [model, *list_dependencies(model.base), *list_dependencies(model.source)]


def resolve_checkpoint(model: Any, options: ModelOptions, advice: str = "") -> Any:
    """Return `find_checkpoint` of a name or path. A loaded model is returned unchanged."""
    if model is None:
        raise InputError("Name the model with --model.")
    if isinstance(model, str | os.PathLike):
        return find_checkpoint(model, options, advice)
    options.reject_revision("a loaded model")
    return model


def find_checkpoint(
    model: str | os.PathLike[str], options: ModelOptions, advice: str = ""
) -> Checkpoint:
    """Return the Checkpoint of a local directory or a Hub id, downloading it if necessary.

    `advice` names a small alternative, in the messages about a large or unavailable model.
    """
    name = str(model)
    directory, revision = _resolve_model_directory(name, options, advice)
    if not (adapter_config := read_adapter_config(directory)):
        return _build_checkpoint(name, directory, revision, options)
    _check_adapter_type(name, adapter_config)
    weights = list_weight_files(directory, ADAPTER_WEIGHT_NAMES)
    if not weights:
        raise InputError(f"{name} has {ADAPTER_CONFIG_NAME} but no {ADAPTER_WEIGHT_NAMES[0]}.")
    check_pickle(name, weights[0].name, options)
    if list_weight_files(directory) and not (revision and has_separate_base(name, directory)):
        base = _build_checkpoint(name, directory, revision, options)
    else:
        base = _find_base_checkpoint(name, adapter_config, options)
    return Checkpoint(name, directory, revision, weights, base)


def _resolve_model_directory(
    name: str, options: ModelOptions, advice: str = ""
) -> tuple[Path, str | None]:
    try:
        return resolve_directory(name, options, is_complete_snapshot, _select_model_weights, advice)
    except HfkitError as error:
        if Path(name).is_dir():  # for which no alternative model helps
            raise
        raise type(error)(f"{error} {advice}".strip()) from error


def _select_model_weights(name: str, directory: Path, has_file: Callable[[str], bool]) -> list[str]:
    paths = select_hub_weights(name, directory, has_file)
    if not paths or not (has_file("config.json") or has_file(ADAPTER_CONFIG_NAME)):
        raise InputError(f"{name} is not a transformers model with PyTorch weights.")
    return paths


def _build_checkpoint(
    name: str, directory: Path, revision: str | None, options: ModelOptions
) -> Checkpoint:
    if not (directory / "config.json").is_file():
        raise InputError(f"{name} has no config.json, so it is not a transformers model.")
    if is_export_directory(directory):
        return Checkpoint(name, directory, revision, [directory / ONNX_NAME])
    weights = list_weight_files(directory)
    if not weights or not all(file.is_file() for file in weights):
        raise InputError(f"{name} lacks some or all of its weight files (model.safetensors).")
    check_pickle(name, weights[0].name, options)
    return Checkpoint(name, directory, revision, weights)


def _check_adapter_type(name: str, adapter_config: dict[str, Any]) -> None:
    is_alora = adapter_config.get("alora_invocation_tokens")
    peft_type = "ALORA" if is_alora else adapter_config.get("peft_type")
    if "num_virtual_tokens" in adapter_config or peft_type in _UNSUPPORTED_PEFT_TYPES:
        raise InputError(
            f"{name} is a PEFT adapter with peft_type {peft_type}, which hfkit cannot load. "
            "Supported adapters, such as LoRA and IA3, can be merged into the weights."
        )


def _get_base_reference(
    name: str, adapter_config: dict[str, Any], options: ModelOptions
) -> tuple[str, ModelOptions]:
    """Return the base model's name, and `options` with the revision that the adapter records."""
    if not (base_name := adapter_config.get("base_model_name_or_path")):
        raise InputError(f"The {ADAPTER_CONFIG_NAME} of {name} has no base_model_name_or_path.")
    revision = None if Path(base_name).expanduser().is_dir() else adapter_config.get("revision")
    return base_name, replace(options, revision=revision)


def _find_base_checkpoint(
    name: str, adapter_config: dict[str, Any], options: ModelOptions
) -> Checkpoint:
    base_name, options = _get_base_reference(name, adapter_config, options)
    try:
        directory, revision = _resolve_model_directory(base_name, options)
        if read_adapter_config(directory):
            raise InputError(f"{base_name} is also an adapter. Merge it with peft first.")
        return _build_checkpoint(base_name, directory, revision, options)
    except HfkitError as error:
        raise type(error)(f"Cannot load the base model of the adapter {name}. {error}") from error


def find_tokenizer(model: str | os.PathLike[str], options: ModelOptions) -> Checkpoint:
    """Return a Checkpoint with the tokenizer files of `model`, without downloading its weights."""
    name = str(model)
    directory, _ = resolve_directory(name, options, _has_cached_tokenizer)
    if (adapter_config := read_adapter_config(directory)) and not has_tokenizer(directory):
        base_name, options = _get_base_reference(name, adapter_config, options)
        directory, _ = resolve_directory(base_name, options, _has_cached_tokenizer)
    return Checkpoint(name, directory, None, [])


def _has_cached_tokenizer(name: str, directory: Path) -> bool:
    """With a cached file listing, `resolve_directory` downloads any missing metadata file."""
    has_listing = bool(get_cached_file_sizes(name, directory))
    has_files = has_tokenizer(directory) or (directory / ADAPTER_CONFIG_NAME).is_file()
    return (directory / "tokenizer.json").is_file() or (has_listing and has_files)


def get_adapter_class_name(checkpoint: Checkpoint) -> str | None:
    """Return the name of the Auto class or model class that an adapter's config records."""
    adapter_config = read_adapter_config(checkpoint.directory)
    if head := ADAPTER_HEADS.get(adapter_config.get("task_type") or ""):
        return f"AutoModelFor{head}"
    return (adapter_config.get("auto_mapping") or {}).get("base_model_class")


def get_architecture(model: Any) -> str:
    """Return the class name of a Checkpoint, a loaded model or a (model, tokenizer) pair."""
    if not isinstance(model, Checkpoint):
        model = model[0] if isinstance(model, tuple) else model
        model = model.runner.loaded.model if hasattr(model, "runner") else model
        if hasattr(model, "exported_architecture"):
            return model.exported_architecture
        return type(getattr(model, "get_base_model", lambda: model)()).__name__  # unwraps peft
    if model.base and (class_name := get_adapter_class_name(model)):
        return class_name
    try:
        return read_json_object(model.get_config_directory() / "config.json")["architectures"][0]
    except (InputError, LookupError, TypeError):
        return ""  # loading reports an invalid config


def compute_fingerprint(checkpoint: Checkpoint) -> str:
    """Return a cache key from the paths, sizes and modification times of the checkpoint's files."""
    directory = checkpoint.directory.resolve()
    files = sorted({*directory.glob("*"), *directory.glob("[0-9]*/*"), *checkpoint.weights})
    entries = [
        [str(file), file.stat().st_size, file.stat().st_mtime_ns]
        for file in files
        if file.is_file()
    ]
    entries += [[compute_fingerprint(checkpoint.base)]] if checkpoint.base else []
    return hashlib.sha256(json.dumps(entries).encode()).hexdigest()[:16]
