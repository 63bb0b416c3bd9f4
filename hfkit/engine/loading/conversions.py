"""Converted copies of a checkpoint in the Hugging Face cache, such as a merged adapter."""

import shutil
import tempfile
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path

from hfkit.engine.loading.checkpoints import Checkpoint, compute_fingerprint
from hfkit.engine.loading.model_files import list_weight_files
from hfkit.options import ModelOptions
from hfkit.progress import log_info

_SENTENCE_TRANSFORMER_FILES = ("modules.json", "sentence_*.json", "config_sentence_*.json", "*.py")


def get_cached_conversion(
    checkpoint: Checkpoint,
    namespace: tuple[str, ...],
    action: str,
    convert: Callable[[Path], object],
) -> Path:
    """Return the directory under `namespace` that holds a conversion of `checkpoint`.

    On a cache miss, `action` is logged and `convert(output_directory)` creates the directory,
    which then enters the cache atomically.
    """
    from huggingface_hub import cached_assets_path

    directory = cached_assets_path("hfkit", *namespace) / compute_fingerprint(checkpoint)
    if not directory.exists():
        log_info(f"{action} {checkpoint.name} once, into {directory}")
        with tempfile.TemporaryDirectory(dir=directory.parent) as temporary_directory:
            output_directory = Path(temporary_directory, "model")
            convert(output_directory)
            if not directory.exists():  # another process may have finished first
                output_directory.rename(directory)
    return directory


def get_merged_checkpoint(checkpoint: Checkpoint, options: ModelOptions) -> Checkpoint:
    """Return `checkpoint` itself if it has no adapter, or else a cached float32 merge.

    The merge is for libraries that read a model from a directory.
    """
    if checkpoint.base is None:
        return checkpoint
    save = partial(_save_merged_model, checkpoint, options)
    directory = get_cached_conversion(checkpoint, ("merged-adapters",), "Merging the adapter", save)
    weights = list_weight_files(directory)
    return replace(checkpoint, directory=directory, weights=weights, base=None, source=checkpoint)


def _save_merged_model(
    checkpoint: Checkpoint, options: ModelOptions, output_directory: Path
) -> None:
    # These import torch, which resolving a model without an adapter must not do.
    import transformers

    from hfkit.engine.loading.adapters import build_merge_memory_error
    from hfkit.engine.loading.hf_logging import suppress_hf_logging
    from hfkit.engine.loading.models import load_model

    assert checkpoint.base
    loaded = load_model(
        checkpoint, lambda *_: transformers.AutoModel, options, optional_prefixes=("pooler.",)
    )
    if hasattr(loaded.model, "peft_config") or hasattr(loaded.model.base_model, "peft_config"):
        raise build_merge_memory_error(checkpoint)
    with suppress_hf_logging():
        loaded.model.save_pretrained(output_directory)
        loaded.tokenizer.save_pretrained(output_directory)
    has_modules = (checkpoint.directory / "modules.json").is_file()
    source_directory = checkpoint.directory if has_modules else checkpoint.base.directory
    for pattern in _SENTENCE_TRANSFORMER_FILES:
        for path in source_directory.glob(pattern):
            shutil.copyfile(path, output_directory / path.name)
    for path in source_directory.glob("[0-9]*_*/"):
        shutil.copytree(path, output_directory / path.name)
