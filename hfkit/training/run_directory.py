"""The run directory: locking, resuming and finalizing it without data loss."""

import json
import os
import shutil
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from hfkit.engine.loading.checkpoints import Checkpoint
from hfkit.errors import HfkitError, InputError, format_first_line
from hfkit.files import check_output_path, write_text
from hfkit.progress import is_main_process
from hfkit.results import Result
from hfkit.training.redaction import Allowlist, redact_model_configs, redact_result, redact_settings

FORMAT_VERSION = 1
_MODEL_FILE_PATTERNS = (
    "config.json", "model*.safetensors*", "generation_config.json", "modules.json",
    "*sentence_*.json", "adapter_config.json", "adapter_model.safetensors", "chat_template.jinja",
    "tokenizer*.json", "vocab.*", "merges.txt", "*.spm", "*_tokens*.json", "vectors.txt",
)  # fmt: skip


@dataclass(frozen=True)
class RunDirectory:
    path: Path
    resume: bool = False
    overwrite: bool = False
    allowlist: Allowlist = field(default_factory=Allowlist)  # of the run's task

    @property
    def settings_path(self) -> Path:
        return self.path / "settings.json"

    @property
    def private_settings_path(self) -> Path:
        """The complete settings, of which `settings_path` holds the publishable part."""
        return self.report / "settings.json"

    @property
    def result_path(self) -> Path:
        """Written last, so it marks a finished run."""
        return self.path / "result.json"

    @property
    def private_result_path(self) -> Path:
        """The complete result, of which `result_path` holds the publishable part."""
        return self.report / "result.json"

    @property
    def report(self) -> Path:
        """The only directory that holds user text."""
        return self.path / "report"

    @property
    def checkpoint_directory(self) -> Path:
        return self.path / "checkpoints"

    @property
    def export_directory(self) -> Path:
        """The staging directory of the final model, which `install_model` moves into `path`."""
        return self.checkpoint_directory / "final"


def select_run_directory(
    output_directory: Any, default_name: str, resume: bool, overwrite: bool
) -> RunDirectory:
    """Return `output_directory` as a run directory, after checking that it can be used.

    If it is None, select runs/`default_name`, with a numeric suffix if that exists; `resume`
    selects the latest existing one. Nothing is written.
    """
    if resume and overwrite:
        raise InputError("Choose either --resume or --overwrite.")
    if output_directory is None:
        overwrite = False  # only an explicitly named run is ever replaced
        paths = [Path("runs", default_name)]
        while (next_path := Path("runs", f"{default_name}-{len(paths) + 1}")).exists():
            paths.append(next_path)
        output_directory = next_path if paths[-1].exists() and not resume else paths[-1]
    run = RunDirectory(Path(output_directory).expanduser(), resume, overwrite)
    if is_main_process():
        _check_available(run)
    return run


def check_output_not_input(run: RunDirectory, *models: Any) -> None:
    """Raise InputError if a Checkpoint among `models` is inside `run`, which would replace it."""
    directories = (model.directory.resolve() for model in models if isinstance(model, Checkpoint))
    if any(directory.is_relative_to(run.path.resolve()) for directory in directories):
        raise InputError("--out cannot be the directory of --model or --teacher. Choose another.")


@contextmanager
def lock_run_directory(run: RunDirectory, settings: dict[str, Any]) -> Iterator[None]:
    """Lock `run` against other processes, clear any run that it replaces, and write `settings`."""
    from filelock import FileLock, Timeout

    run.path.mkdir(parents=True, exist_ok=True)
    try:
        lock = FileLock(run.path / ".lock").acquire(blocking=False)
    except Timeout as error:
        raise InputError(f"Another run is using {run.path}. Choose another --out.") from error
    with lock:
        _check_available(run)
        if run.resume:
            check_resume_settings(run, settings)
        # The subdirectories of a run that ranks several models.
        previous_subdirectories = set((_read_settings(run.settings_path) or {}).get("parts", ()))
        if not (run.resume and run.settings_path.exists()):
            for stale_path in (run.checkpoint_directory, run.report):
                shutil.rmtree(stale_path, ignore_errors=True)
            run.result_path.unlink(missing_ok=True)
        _write_settings(run, settings)
        yield
        _remove_subdirectories(run, previous_subdirectories.difference(settings.get("parts", ())))


def read_resumed_setting(run: RunDirectory, name: str) -> Any:
    """Return the setting `name` that `run` was started with, or None unless it is resumed."""
    return (_read_settings(run.settings_path) or {}).get(name) if run.resume else None


def check_resume_settings(run: RunDirectory, settings: dict[str, Any]) -> None:
    """Raise InputError if `settings` differ from those that `run` was started with."""
    stored = _read_settings(run.private_settings_path) or _read_settings(run.settings_path)
    if stored is None:
        return
    if stored.pop("redacted", False):  # report/ was deleted
        settings = redact_settings(settings, run.allowlist)
    previous, current = (
        _flatten_settings(stored),
        _flatten_settings(json.loads(json.dumps(settings))),
    )
    # precision_error is a measurement, not an option. Older runs do not record their precision.
    ignored = {"hfkit_run", "data name", "precision_error"} | ({"precision"} - previous.keys())
    for name in sorted((previous.keys() | current.keys()) - ignored):
        if previous.get(name) != current.get(name):
            raise InputError(
                f"{run.path} was started with {name} {previous.get(name)}, not "
                f"{current.get(name)}. Repeat its command to resume it, or choose another --out."
            )


@contextmanager
def convert_save_errors(directory: Path) -> Iterator[None]:
    """Raise HfkitError for a failed save: torch and safetensors each have a disk-full error."""
    from safetensors import SafetensorError

    try:
        yield
    except (OSError, RuntimeError, SafetensorError) as error:
        raise HfkitError(
            f"Cannot save to {directory} ({format_first_line(error)}). If the disk is full, "
            "free some space; then repeat the command with --resume."
        ) from error


def finalize_run(
    run: RunDirectory, result: Result, model_card: str, public_notes: Sequence[str]
) -> None:
    """Write the model card, the report and the redacted result, then delete the checkpoints.

    `model_card` and `public_notes` are published, so they must hold no path or user text.
    """
    write_text(run.path / "README.md", model_card)
    result.save(run.private_result_path)
    result.save(run.report / "index.html")
    settings = _read_settings(run.private_settings_path) or {}
    redact_result(result, settings, public_notes, run.allowlist).save(run.result_path)
    shutil.rmtree(run.checkpoint_directory, ignore_errors=True)


def remove_model(run: RunDirectory) -> None:
    """Delete the model files of a replaced run, which could be loaded with the new ones."""
    with suppress(OSError, ValueError, KeyError, TypeError):  # only an embedder has modules
        modules = json.loads((run.path / "modules.json").read_bytes())
        _remove_subdirectories(run, [module["path"] for module in modules])
    for pattern in _MODEL_FILE_PATTERNS:
        for stale_path in run.path.glob(pattern):
            stale_path.unlink()


def _remove_subdirectories(run: RunDirectory, names: Collection[str]) -> None:
    for directory in run.path.iterdir():
        if directory.name in names:
            shutil.rmtree(directory, ignore_errors=True)


def install_model(run: RunDirectory) -> None:
    """Move the exported model into `run`. The config is last, since loading starts from it."""
    redact_model_configs(run.export_directory)
    remove_model(run)
    files = [path for path in run.export_directory.rglob("*") if path.is_file()]
    configs = [run.export_directory / name for name in ("config.json", "adapter_config.json")]
    for file in sorted(files, key=configs.__contains__):
        with file.open("rb+") as handle:
            os.fsync(handle.fileno())
        shutil.copymode(run.settings_path, file)  # safetensors creates files with mode 600
        target = run.path / file.relative_to(run.export_directory)
        target.parent.mkdir(parents=True, exist_ok=True)
        file.replace(target)


def _write_settings(run: RunDirectory, settings: dict[str, Any]) -> None:
    public_settings = {"redacted": True, **redact_settings(settings, run.allowlist)}
    for path, content in (
        (run.settings_path, public_settings),
        (run.private_settings_path, settings),
    ):
        write_text(path, json.dumps({"hfkit_run": FORMAT_VERSION, **content}, indent=2) + "\n")


def _read_settings(path: Path) -> dict[str, Any] | None:
    try:
        stored = json.loads(path.read_bytes())
    except (OSError, ValueError):
        return None
    return stored if isinstance(stored, dict) and "hfkit_run" in stored else None


def _check_available(run: RunDirectory) -> None:
    check_output_path(run.settings_path, overwrite=True)
    if not any(not path.name.startswith(".") for path in run.path.glob("*")):
        return
    if _read_settings(run.settings_path) is None:
        raise InputError(
            f"{run.path} holds other files and is not a run directory. Choose an empty --out."
        )
    if not (run.resume or run.overwrite):
        hint = ": add --resume" if run.checkpoint_directory.exists() else ""
        state = "a finished run" if run.result_path.exists() else f"an unfinished run{hint}"
        raise InputError(f"{run.path} holds {state}. Choose another --out, or add --overwrite.")


def _flatten_settings(settings: dict[str, Any], prefix: str = "") -> dict[str, Any]:
    flattened: dict[str, Any] = {}
    for name, value in settings.items():
        flattened |= (
            _flatten_settings(value, f"{name} ")
            if isinstance(value, dict)
            else {prefix + name: value}
        )
    return flattened
