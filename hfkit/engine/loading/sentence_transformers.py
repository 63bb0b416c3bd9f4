"""Resolving the files of a sentence-transformers model, which has a directory for each module."""

import os
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any

from hfkit.engine.loading.checkpoints import Checkpoint, find_checkpoint, resolve_checkpoint
from hfkit.engine.loading.conversions import get_merged_checkpoint
from hfkit.engine.loading.downloads import (
    get_cached_file_sizes,
    is_complete_snapshot,
    resolve_directory,
)
from hfkit.engine.loading.model_files import (
    ADAPTER_CONFIG_NAME,
    build_remote_code_error,
    check_pickle,
    list_weight_files,
    read_module_entries,
    select_hub_weights,
    select_weight_names,
)
from hfkit.errors import InputError
from hfkit.options import ModelOptions

_MODULES_WITHOUT_WEIGHTS = ("Normalize", "Pooling", "Dropout")


def find_embedder(model: Any, options: ModelOptions) -> Any:
    """Resolve `model` as `resolve_checkpoint` does, with its pooling, prompts and dense layers.

    An adapter is merged into its base model.
    """
    if not isinstance(model, str | os.PathLike):
        return resolve_checkpoint(model, options)
    checkpoint = _find_checkpoint_with_modules(str(model), options)
    base, has_modules = checkpoint.base, (checkpoint.directory / "modules.json").is_file()
    if base and not has_modules and base.directory != checkpoint.directory:
        # The adapter uses the modules of its base model, which this call downloads and checks.
        _find_checkpoint_with_modules(base.name, replace(options, revision=base.revision))
    return get_merged_checkpoint(checkpoint, options)


def _find_checkpoint_with_modules(name: str, options: ModelOptions) -> Checkpoint:
    directory, revision = resolve_directory(name, options, _has_all_modules, _select_module_weights)
    modules = read_module_entries(name, directory)
    if not options.trust_remote_code and not all(map(_is_builtin_module, modules)):
        raise build_remote_code_error(name)
    weights, paths = [], [module["path"] for module in modules]
    for path in dict.fromkeys(paths):
        safetensors = sorted((directory / path).glob("*.safetensors"))
        for file in () if safetensors else (directory / path).glob("pytorch_model*.bin"):
            check_pickle(name, file.name, options)
        weights += safetensors
    if any(path and (directory / path / ADAPTER_CONFIG_NAME).is_file() for path in paths):
        raise InputError(f"{name} has an adapter in a module directory. Merge it with peft first.")
    if not modules or (directory / ADAPTER_CONFIG_NAME).is_file():
        return find_checkpoint(name, options)
    return Checkpoint(name, directory, revision, weights)


def _is_builtin_module(module: dict[str, str]) -> bool:
    return module["type"].startswith("sentence_transformers.")


def _select_module_weights(
    name: str, directory: Path, has_file: Callable[[str], bool]
) -> list[str]:
    return [
        path
        for module in read_module_entries(name, directory)
        if module["path"]
        for path in select_weight_names(directory, has_file, prefix=f"{module['path']}/")
    ] + select_hub_weights(name, directory, has_file)


def _has_all_modules(name: str, directory: Path) -> bool:
    """A snapshot that plain transformers downloaded lacks modules.json and the modules."""
    if not (modules := read_module_entries(name, directory)):
        paths = get_cached_file_sizes(name, directory)
        has_no_modules = bool(paths) and "modules.json" not in paths
        return has_no_modules and is_complete_snapshot(name, directory)
    for module in modules:
        module_directory, class_name = directory / module["path"], module["type"]
        if class_name.endswith("Pooling") and not (module_directory / "config.json").is_file():
            return False
        requires_weights = module["path"] and not class_name.endswith(_MODULES_WITHOUT_WEIGHTS)
        if (
            _is_builtin_module(module)
            and requires_weights
            and not list_weight_files(module_directory)
        ):
            return False
    return all(module["path"] for module in modules) or is_complete_snapshot(name, directory)
