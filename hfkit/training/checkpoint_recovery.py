"""Selecting the checkpoint that an interrupted run resumes from."""

import json
import re
import shutil
import zipfile
from pathlib import Path, PurePath
from typing import Any

from hfkit import progress
from hfkit.errors import HfkitError, format_first_line
from hfkit.files import write_text

_STATE_FILE = "trainer_state.json"  # Trainer writes it last
_WEIGHTS_FILE = "model.safetensors"


def recover_checkpoint(directory: Path, process_count: int) -> Path | None:
    """Return the newest complete checkpoint in `directory`, and delete the newer ones.

    Returns None if no checkpoint was ever completed. Raises HfkitError, and deletes nothing, if
    checkpoints were completed but each has a missing or damaged file.
    """
    checkpoints = sorted(
        (path for path in directory.glob("*") if re.fullmatch(r"checkpoint-\d+", path.name)),
        key=lambda path: -int(path.name.rpartition("-")[2]),
    )
    errors: dict[Path, str] = {}
    for checkpoint in checkpoints:
        error = _find_checkpoint_error(checkpoint, process_count, is_fallback=bool(errors))
        if error is None:
            if errors:
                _reset_deleted_best_checkpoint(checkpoint)
            _discard_checkpoints(errors)
            return checkpoint
        errors[checkpoint] = error
    if len(checkpoints) > 1 or any(_is_saved(checkpoint) for checkpoint in checkpoints):
        raise HfkitError(
            f"Cannot resume: {errors[checkpoints[0]]}, and no earlier checkpoint is complete. "
            "Restore the file, or replace --resume with --overwrite to train from step 0."
        )
    _discard_checkpoints(errors)  # the run was interrupted during its first save
    return None


def _is_saved(checkpoint: Path) -> bool:
    return _find_file_error(checkpoint / _STATE_FILE) is None


def _find_checkpoint_error(checkpoint: Path, process_count: int, is_fallback: bool) -> str | None:
    """Describe the first missing or damaged file that resuming from `checkpoint` needs."""
    if error := _find_file_error(checkpoint / _STATE_FILE):
        return error
    suffixes = [f"_{rank}" for rank in range(process_count)] if process_count > 1 else [""]
    # The files of FSDP depend on its config. They are written before the state file.
    is_sharded = any(checkpoint.glob("pytorch_model_fsdp*"))
    names = [
        *(() if is_sharded else (_WEIGHTS_FILE, "optimizer.pt")),
        "scheduler.pt",
        *(f"rng_state{suffix}.pth" for suffix in suffixes),
    ]
    paths = [checkpoint / name for name in names]
    paths += checkpoint.glob("scaler.pt")  # only with fp16
    best_checkpoint = _get_best_checkpoint(checkpoint)
    if best_checkpoint and not is_sharded and (best_checkpoint.exists() or not is_fallback):
        paths.append(best_checkpoint / _WEIGHTS_FILE)
    return next(filter(None, map(_find_file_error, paths)), None)


def _find_file_error(path: Path) -> str | None:
    """Validate the container format of `path` without loading its tensors."""
    from safetensors import SafetensorError, safe_open

    if not path.exists():
        return f"{path} is missing"
    try:
        if path.suffix == ".json":
            json.loads(path.read_bytes())["global_step"]
        elif path.suffix == ".safetensors":
            safe_open(path, "numpy")  # compares the header with the file size
        else:
            with zipfile.ZipFile(path) as archive:  # the format of torch.save
                if archive.testzip():
                    return f"{path} is damaged (CRC mismatch)"
    except (
        ValueError,
        KeyError,
        TypeError,
        EOFError,
        SafetensorError,
        zipfile.BadZipFile,
    ) as error:
        return f"{path} is damaged ({format_first_line(error)})"
    return None


def _read_state(checkpoint: Path) -> dict[str, Any]:
    return json.loads((checkpoint / _STATE_FILE).read_bytes())


def _get_best_checkpoint(checkpoint: Path) -> Path | None:
    """The stored path is stale if the run directory has moved, so only its name is used."""
    stored_path = _read_state(checkpoint).get("best_model_checkpoint")
    return checkpoint.with_name(PurePath(stored_path).name) if stored_path else None


def _reset_deleted_best_checkpoint(checkpoint: Path) -> None:
    """Reset the best checkpoint if rotation deleted it.

    Rotation deletes it only after a later step scored better. That step is trained again, so the
    run still selects the same weights.
    """
    best_checkpoint = _get_best_checkpoint(checkpoint)
    if best_checkpoint and not best_checkpoint.exists():
        reset = dict.fromkeys(("best_metric", "best_global_step", "best_model_checkpoint"))
        write_text(checkpoint / _STATE_FILE, json.dumps(_read_state(checkpoint) | reset, indent=2))


def _discard_checkpoints(errors: dict[Path, str]) -> None:
    for checkpoint, error in errors.items():
        progress.log_info(f"Discarding {checkpoint.name}: {error}.")
        shutil.rmtree(checkpoint, ignore_errors=True)
