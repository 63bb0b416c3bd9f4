"""Downloading the snapshot of a Hub model, or finding it in the cache. Does not import torch."""

import json
import logging
import os
import re
import shutil
from collections.abc import Callable
from contextlib import nullcontext, suppress
from pathlib import Path
from typing import Any

from hfkit.data.hub import is_hub_id
from hfkit.data.hub_requests import CONNECT_TIMEOUT, call_hub, get_timeout
from hfkit.engine.loading.model_files import (
    ADAPTER_CONFIG_NAME,
    check_pickle,
    has_tokenizer,
    read_json_object,
    select_hub_weights,
)
from hfkit.errors import HfkitError, InputError
from hfkit.options import ModelOptions
from hfkit.progress import is_verbose, log_info

LARGE_DOWNLOAD = 2_000_000_000  # bytes
_MAX_METADATA_BYTES = 200_000_000  # a larger file holds weights or data, whatever its suffix
_IGNORED_SUFFIXES = (
    "safetensors bin pt pth ckpt pkl pickle h5 msgpack ot onnx onnx_data tflite gguf nemo npy npz "
    "zip tar gz parquet arrow md pdf ipynb png jpg jpeg gif svg webp mp4 wav"
).split()
# The modules of a sentence-transformers model, and named chat templates.
_METADATA_DIRECTORY = re.compile(r"\d+_\w+|additional_chat_templates")

# Takes a repository name, its snapshot directory and a predicate for whether the repository has a
# file. Returns the paths of the weight files to download.
WeightSelector = Callable[[str, Path, Callable[[str], bool]], list[str]]


def format_bytes(size: float) -> str:
    """Format `size` bytes in decimal GB or MB."""
    return f"{size / 1e9:.1f} GB" if size >= 1e9 else f"{size / 1e6:.0f} MB"


def resolve_directory(
    name: str,
    options: ModelOptions,
    is_complete: Callable[[str, Path], bool],
    select_weights: WeightSelector = lambda *_: [],
    advice: str = "",
) -> tuple[Path, str | None]:
    """Return the directory of the local path or Hub id `name`, and a Hub snapshot's commit hash.

    A cached snapshot that satisfies `is_complete(name, directory)` is used without a request.
    Otherwise the metadata files (configs, tokenizer, templates) at `options.revision` are
    downloaded, and then `select_weights`. `advice` is logged with a large download.
    """
    path = Path(name).expanduser()
    if name and path.is_dir():
        options.reject_revision(f"the local directory {name}")
        return path, None
    if not is_hub_id(name) or path.exists():
        raise InputError(f"The model {name!r} is neither a directory nor a Hub id.")
    subject = f"The model {name}" + (f" at revision {options.revision}" if options.revision else "")
    directory = call_hub(subject, lambda: _find_cached_snapshot(name, options.revision))
    if directory and is_complete(name, directory) and _has_required_code(directory, options):
        _download_missing_metadata(subject, name, directory, options)
    else:
        directory = _download_snapshot(subject, name, options, select_weights, advice)
    if options.trust_remote_code:
        _download_external_code(directory)
    return directory, directory.name


def is_complete_snapshot(name: str, directory: Path) -> bool:
    """Return whether the cached snapshot `directory` has the files that loading `name` needs."""
    paths = select_hub_weights(name, directory, lambda path: (directory / path).is_file())
    if not paths or not all((directory / path).is_file() for path in paths):
        return False
    if (directory / ADAPTER_CONFIG_NAME).is_file():  # the repository may also hold the base weights
        file_sizes = get_cached_file_sizes(name, directory)
        expected_paths = select_hub_weights(name, directory, file_sizes.__contains__)
        return set(expected_paths) <= set(paths)
    return (directory / "config.json").is_file() and has_tokenizer(directory)


def get_cached_file_sizes(name: str, directory: Path) -> dict[str, int]:
    """Return each file's size at the commit of `directory`, or {} if no listing is cached."""
    from huggingface_hub import errors, get_cached_repo_tree

    try:
        files = get_cached_repo_tree(name, revision=directory.name)
    except errors.CachedRepoTreeNotFoundError:
        return {}
    return {file.path: file.size for file in files}


def _find_cached_snapshot(name: str, revision: str | None) -> Path | None:
    from huggingface_hub import errors, snapshot_download

    with suppress(errors.LocalEntryNotFoundError):
        return Path(
            snapshot_download(name, revision=revision, local_files_only=True, allow_patterns=[])
        )
    return None


def _download_files(subject: str, name: str, revision: str | None, **patterns: Any) -> Path:
    import huggingface_hub as hub

    show_progress = is_verbose() and os.isatty(2)
    with nullcontext() if show_progress else hub.utils.disable_progress_bars():
        return Path(
            call_hub(subject, lambda: hub.snapshot_download(name, revision=revision, **patterns))
        )


def _build_ignore_patterns(file_sizes: dict[str, int], options: ModelOptions) -> list[str]:
    """Return the `ignore_patterns` that exclude everything except the metadata files."""
    directories = {path.partition("/")[0] for path in file_sizes if "/" in path}
    return [
        *(".*", "LICEN[CS]E*", "NOTICE*"),
        *(f"*.{suffix}" for suffix in _IGNORED_SUFFIXES),
        *([] if options.trust_remote_code else ["*.py"]),
        *(f"{path}/*" for path in directories if not _METADATA_DIRECTORY.fullmatch(path)),
        *(path for path, size in file_sizes.items() if size > _MAX_METADATA_BYTES),
    ]


def _download_missing_metadata(
    subject: str, name: str, directory: Path, options: ModelOptions
) -> None:
    """Add the metadata files that a usable snapshot lacks, at its commit, if the Hub responds."""
    from huggingface_hub import errors, model_info
    from huggingface_hub.utils import filter_repo_objects, httpx

    file_sizes = get_cached_file_sizes(name, directory)
    patterns = _build_ignore_patterns(file_sizes, options)
    paths = filter_repo_objects(file_sizes, ignore_patterns=patterns)
    if not all((directory / path).is_file() for path in paths):
        with suppress(HfkitError, httpx.HTTPError, errors.OfflineModeIsEnabled):
            model_info(name, timeout=CONNECT_TIMEOUT)  # fails at once, where a download retries
            _download_files(subject, name, directory.name, ignore_patterns=patterns)


def _download_snapshot(
    subject: str, name: str, options: ModelOptions, select_weights: WeightSelector, advice: str
) -> Path:
    import huggingface_hub as hub

    info = call_hub(
        subject,
        lambda: hub.model_info(
            name, revision=options.revision, files_metadata=True, timeout=get_timeout()
        ),
    )
    file_sizes = {file.rfilename: file.size or 0 for file in info.siblings or []}
    patterns = _build_ignore_patterns(file_sizes, options)
    directory = _download_files(subject, name, options.revision, ignore_patterns=patterns)
    # Weights come last, so their presence implies that the metadata files are complete.
    weights = select_weights(name, directory, file_sizes.__contains__)
    for path in weights:
        check_pickle(name, path, options)
    if missing_paths := [path for path in weights if not (directory / path).is_file()]:
        size = sum(file_sizes.get(path, 0) for path in missing_paths)
        announce_download(name, size, Path(hub.constants.HF_HUB_CACHE), advice)
        _download_files(subject, name, directory.name, allow_patterns=missing_paths)
    return directory


def announce_download(name: str, size: int, cache_directory: Path, advice: str) -> None:
    """Log a download of `size` bytes, or raise HfkitError if it exceeds the free disk space."""
    existing_directory = next(
        path for path in (cache_directory, *cache_directory.parents) if path.exists()
    )
    free_bytes = shutil.disk_usage(existing_directory).free
    required, available = format_bytes(size), format_bytes(free_bytes)
    if size > free_bytes:
        raise HfkitError(
            f"{name} takes {required}, but {cache_directory} has {available} free. "
            "Free disk space, or set HF_HOME to a directory on another disk."
        )
    message = f"Downloading {name} once: {required}, with {available} of disk free."
    if size >= LARGE_DOWNLOAD:  # logged even when progress messages are off
        logging.getLogger("hfkit").warning("%s %s", message, advice)
    else:
        log_info(message)


def _list_code_references(directory: Path) -> set[tuple[str, str]]:
    """Return (repository, filename) for each class in an `auto_map`; "" is this repository."""
    references = set()
    for filename in ("config.json", "tokenizer_config.json"):
        auto_map = read_json_object(directory / filename).get("auto_map", {})
        for repository, module in re.findall(
            r'"(?:([\w./-]+)--)?([\w-]+)\.\w+"', json.dumps(auto_map)
        ):
            references.add((repository, f"{module}.py"))
    return references


def _has_required_code(directory: Path, options: ModelOptions) -> bool:
    return not options.trust_remote_code or all(
        repository or (directory / filename).is_file()
        for repository, filename in _list_code_references(directory)
    )


def _download_external_code(directory: Path) -> None:
    """Cache the other repositories' code that `auto_map` names, so loading sends no request."""
    for repository, filename in sorted(_list_code_references(directory)):
        if repository:
            snapshot = _find_cached_snapshot(repository, None)
            if not (snapshot and (snapshot / filename).is_file()):
                _download_files(
                    f"The code in {repository}", repository, None, allow_patterns="*.py"
                )
