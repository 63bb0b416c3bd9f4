"""The files of a model directory or Hub repository: configs, weights and tokenizer."""

import json
from collections.abc import Callable
from contextlib import suppress
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from hfkit.data.hub import is_hub_id
from hfkit.errors import HfkitError, InputError
from hfkit.options import ModelOptions

ADAPTER_CONFIG_NAME = "adapter_config.json"
ADAPTER_WEIGHT_NAMES = ("adapter_model.safetensors", "adapter_model.bin")
ONNX_NAME = "model.onnx"
EXPORT_KEY, EXPORT_FORMAT = "hfkit_export", 1  # in the config.json that `hfkit export` writes
_WEIGHT_NAMES = ("model.safetensors", "pytorch_model.bin")
_TOKENIZER_PATTERNS = ("tokenizer*", "vocab*", "*.model")


def read_json_object(path: Path) -> dict[str, Any]:
    """Return the JSON object in `path`, or {} if the file does not exist."""
    if not path.is_file():
        return {}
    with suppress(ValueError):
        if isinstance(content := json.loads(path.read_bytes()), dict):
            return content
    raise InputError(f"{path} is not a valid JSON object.")


def read_adapter_config(directory: Path) -> dict[str, Any]:
    """Return the PEFT adapter config in `directory`, or {} if there is no adapter."""
    return read_json_object(directory / ADAPTER_CONFIG_NAME)


def is_export_directory(directory: Path) -> bool:
    """Return whether `hfkit export` wrote `directory`."""
    has_graph = (directory / ONNX_NAME).is_file()
    return has_graph and EXPORT_KEY in read_json_object(directory / "config.json")


def check_onnx_installed(*packages: str) -> None:
    """Raise HfkitError unless all `packages`, which the extra `onnx` installs, can be imported."""
    if missing := [package for package in packages if find_spec(package) is None]:
        raise HfkitError(
            f"{missing[0]} is not installed. In hfkit's source directory, run: "
            "pip install '.[onnx]'"
        )


def read_module_entries(name: str, directory: Path) -> list[dict[str, str]]:
    """Return the name, path and type of each sentence-transformers module of the model `name`."""
    if not (path := directory / "modules.json").is_file():
        return []
    try:
        return [
            {"name": entry.get("name"), "path": entry["path"], "type": entry["type"]}
            for entry in json.loads(path.read_bytes())
        ]
    except (ValueError, KeyError, TypeError, AttributeError) as error:
        raise InputError(f"The modules.json of {name} is malformed.") from error


def has_tokenizer(directory: Path) -> bool:
    """Return whether `directory` contains a tokenizer or vocabulary file."""
    return any(any(directory.glob(pattern)) for pattern in _TOKENIZER_PATTERNS)


def has_separate_base(name: str, directory: Path) -> bool:
    """Return whether the Hub adapter `name` names another repository as its base model.

    Full weights in such a repository usually contain the adapter already, so they are not used.
    """
    base_name = read_adapter_config(directory).get("base_model_name_or_path") or ""
    return is_hub_id(base_name) and base_name != name


def select_weight_names(
    directory: Path,
    has_file: Callable[[str], bool],
    names: tuple[str, ...] = _WEIGHT_NAMES,
    prefix: str = "",
) -> list[str]:
    """Return the first of `names` under `prefix` that satisfies `has_file`, or its shards."""
    for name in names:
        if has_file(prefix + name):
            return [prefix + name]
        if index := read_json_object(directory / f"{prefix}{name}.index.json"):
            shards = [prefix + shard for shard in sorted(set(index["weight_map"].values()))]
            if any(map(has_file, shards)):
                return shards
    return []


def list_weight_files(directory: Path, names: tuple[str, ...] = _WEIGHT_NAMES) -> list[Path]:
    """Return the paths of the weight file or shards in `directory`. A shard may be missing."""
    paths = select_weight_names(directory, lambda path: (directory / path).is_file(), names)
    return [directory / path for path in paths]


def select_hub_weights(name: str, directory: Path, has_file: Callable[[str], bool]) -> list[str]:
    """Return the weight files that loading the Hub repository `name` reads from it."""
    adapter_paths = []
    if (directory / ADAPTER_CONFIG_NAME).is_file():
        adapter_paths = select_weight_names(directory, has_file, ADAPTER_WEIGHT_NAMES)
        if not adapter_paths or has_separate_base(name, directory):
            return adapter_paths
    return adapter_paths + select_weight_names(directory, has_file)


def check_pickle(name: str, filename: str, options: ModelOptions) -> None:
    """Raise InputError if the weight file `filename` is a pickle and `allow_pickle` is off."""
    if filename.endswith(".bin") and not options.allow_pickle:
        raise InputError(
            f"{name} has only pickled weights, which can run code. "
            "If you trust its source, add --allow-pickle."
        )


def build_remote_code_error(name: str) -> InputError:
    """Return the error for a model with custom code that is loaded without `trust_remote_code`."""
    return InputError(f"{name} runs custom code. If you trust it, add --trust-remote-code.")
