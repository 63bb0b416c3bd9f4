"""The checks before an export, and the atomic write of its directory. Does not import torch."""

import math
import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from safetensors import SafetensorError, safe_open

from hfkit.engine.loading.checkpoints import Checkpoint
from hfkit.engine.loading.model_files import ONNX_NAME, is_export_directory
from hfkit.errors import HfkitError, InputError
from hfkit.files import check_output_path

MAX_PARAMETERS = 500_000_000  # in float32; an ONNX file is a protobuf message, of at most 2 GiB


def check_output_directory(output_directory: Path, overwrite: bool) -> None:
    """Raise InputError unless the directory is new, empty or, with `overwrite`, an export."""
    check_output_path(output_directory / ONNX_NAME, overwrite=True)
    if not any(output_directory.glob("[!.]*")):
        return
    if not is_export_directory(output_directory):
        raise InputError(
            f"{output_directory} holds files that are not part of an export. Choose an empty --out."
        )
    if not overwrite:
        raise InputError(
            f"{output_directory} holds an export. Choose another --out, or add --overwrite."
        )


def list_weights(checkpoint: Checkpoint) -> list[Path]:
    """Return the weight files of `checkpoint`, with those of an adapter's base model."""
    return [*checkpoint.weights, *(checkpoint.base.weights if checkpoint.base else ())]


def check_model_size(checkpoint: Checkpoint) -> None:
    """Raise InputError if the weight files hold more than MAX_PARAMETERS parameters."""
    if (count := sum(map(_count_parameters, list_weights(checkpoint)))) > MAX_PARAMETERS:
        raise InputError(
            f"{checkpoint.name} has {count:,} parameters, and export supports {MAX_PARAMETERS:,}: "
            "an ONNX file is limited to 2 GiB. Distill it first, with finetune --teacher."
        )


def _count_parameters(path: Path) -> int:
    try:
        with safe_open(path, "numpy") as file:
            return sum(math.prod(file.get_slice(key).get_shape()) for key in file.keys())  # noqa: SIM118
    except SafetensorError:  # a pickle, or a corrupt file, which loading reports
        return path.stat().st_size // 4


@contextmanager
def write_directory_atomically(output_directory: Path, overwrite: bool) -> Iterator[Path]:
    """Yield a staging directory, whose files move to `output_directory` if the block succeeds.

    The directory itself is not renamed, since it can be a mount point. config.json is removed
    first and moved last, so that a mixture of two exports never loads.
    """
    is_new = not output_directory.exists()
    try:
        output_directory.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(".part", ".export.", output_directory) as name:
            yield Path(name)
            paths = sorted(Path(name).iterdir(), key=lambda path: path.name == "config.json")
            for path in paths:
                with path.open("rb+") as file:
                    os.fsync(file.fileno())
            check_output_directory(output_directory, overwrite)  # it can have changed meanwhile
            (output_directory / "config.json").unlink(missing_ok=True)
            for path in paths:
                path.replace(output_directory / path.name)
    except OSError as error:
        raise HfkitError(f"Cannot write {output_directory}: {error.strerror or error}.") from error
    finally:
        if is_new and output_directory.is_dir() and not any(output_directory.iterdir()):
            output_directory.rmdir()
