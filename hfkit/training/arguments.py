"""TrainingArguments: defaults that depend on the dataset size, and the user's overrides."""

import difflib
import math
import tempfile
from collections.abc import Iterable
from dataclasses import dataclass, field, fields
from itertools import chain
from typing import Any

import numpy as np
import torch

from hfkit import progress
from hfkit.engine.memory import select_device
from hfkit.engine.precision import FLOAT32, get_fast_dtypes
from hfkit.errors import InputError, format_first_line
from hfkit.options import ModelOptions

# The fields that the user cannot set, each with the alternative or the reason.
_RESERVED_FIELDS = {
    "output_dir": "use --out",
    "resume_from_checkpoint": "use --resume",
    "save_only_model": "--resume needs the optimizer state",
    "push_to_hub": "upload the finished run with: hf upload NAME DIRECTORY --exclude 'report/*'",
    "hub_token": "log in with: hf auth login",
}
_GENERATION_FIELD_PREFIXES = ("predict_with_generate", "generation_", "sortish_sampler")


@dataclass(frozen=True)
class TrainingDefaults:
    """A job's default hyperparameters."""

    batch_size: int  # rows per step, over all processes
    epochs: float
    learning_rate: float
    evaluation_count: int = 10  # per run; each evaluation saves a checkpoint
    min_steps: int = 150  # a pretrained model needs about this many updates to converge
    max_epochs: int = 20  # takes precedence over min_steps
    extra_kwargs: dict[str, Any] = field(default_factory=dict)  # other TrainingArguments fields


def get_finetuning_defaults(row_count: int, learning_rate: float) -> TrainingDefaults:
    """Return the defaults of sequence-level tasks, which work from 200 rows to 67,000."""
    epochs = 1 if row_count > 50_000 else 2 if row_count > 20_000 else 3
    return TrainingDefaults(16 if row_count < 2000 else 32, epochs, learning_rate)


def get_token_task_defaults(row_count: int, learning_rate: float) -> TrainingDefaults:
    """Return the defaults of token-level tasks, whose per-token labels need fewer epochs."""
    epochs = 1 if row_count > 10_000 else 2 if row_count > 5000 else 3
    return TrainingDefaults(16, epochs, learning_rate, evaluation_count=4)


def resolve_training_kwargs(
    row_count: int, defaults: TrainingDefaults, overrides: dict[str, Any], arguments_class: Any
) -> dict[str, Any]:
    """Validate the user's `overrides`, and merge them with `defaults` for `row_count` rows.

    The keys of the result are fields of `arguments_class`.
    """
    _check_overrides(overrides, arguments_class)
    world_size = progress.get_world_size()
    batch_size = overrides.get(
        "per_device_train_batch_size", max(1, defaults.batch_size // world_size)
    )
    rows_per_step = batch_size * world_size * overrides.get("gradient_accumulation_steps", 1)
    steps_per_epoch = math.ceil(row_count / rows_per_step)
    min_epochs = min(defaults.max_epochs, math.ceil(defaults.min_steps / steps_per_epoch))
    epochs = overrides.get("num_train_epochs", max(defaults.epochs, min_epochs))
    max_steps = overrides.get("max_steps", 0)
    step_count = max_steps if max_steps > 0 else math.ceil(steps_per_epoch * epochs)
    eval_interval = (
        overrides.get("eval_steps")
        or overrides.get("save_steps")
        or min(1000, max(20, math.ceil(step_count / defaults.evaluation_count)))
    )
    return {
        **defaults.extra_kwargs,
        "per_device_train_batch_size": batch_size,
        "num_train_epochs": epochs,
        "learning_rate": defaults.learning_rate,
        "warmup_steps": 0.1,
        "eval_steps": eval_interval,
        "save_steps": eval_interval,
        "logging_steps": max(1, step_count // 50),
        **overrides,
    }


def build_training_arguments(
    training_kwargs: dict[str, Any],
    eval_metric_names: list[str],
    options: ModelOptions,
    arguments_class: Any,
) -> Any:
    """Instantiate `arguments_class` for `training_kwargs` and the device and precision options.

    `eval_metric_names` is empty without a validation split. By default, its first metric selects
    the best checkpoint.
    """
    selection_metric = training_kwargs.get(
        "metric_for_best_model", eval_metric_names[0] if eval_metric_names else None
    )
    if selection_metric and str(selection_metric).removeprefix("eval_") not in eval_metric_names:
        metric_names = ", ".join(name for name in eval_metric_names if name != "selection")
        choices = metric_names or "none, as there is no validation split"
        raise InputError(
            f"metric_for_best_model cannot be {selection_metric!r}. The choices are: {choices}."
        )
    device = select_device(options.device)
    if device.index and options.device == str(device):
        raise InputError(f"To train on {device}, set CUDA_VISIBLE_DEVICES={device.index} instead.")
    strategy = training_kwargs.get("eval_strategy", training_kwargs.get("save_strategy", "steps"))
    load_best_model = selection_metric is not None and strategy != "no"
    if selection_metric is None and training_kwargs.get("eval_strategy", "no") != "no":
        raise InputError("This data has no validation split, so eval_strategy cannot be set.")
    base_kwargs = {
        # Trainer creates this directory even in a dry run. run_trainer sets the real one.
        "output_dir": tempfile.gettempdir(),
        "eval_strategy": strategy if selection_metric else "no",
        "save_strategy": strategy if load_best_model else "steps",
        "load_best_model_at_end": load_best_model,
        "metric_for_best_model": selection_metric if load_best_model else None,
        "greater_is_better": not str(selection_metric).endswith(("loss", "rmse", "nll")),
        "per_device_eval_batch_size": training_kwargs["per_device_train_batch_size"],
        "save_total_limit": 2,
        "report_to": "none",
        "use_cpu": device.type == "cpu",
        "dataloader_pin_memory": device.type == "cuda",
        "remove_unused_columns": False,
        "label_names": ["labels"],
        "ddp_find_unused_parameters": False,
        "disable_tqdm": True,
    }
    if not training_kwargs.keys() & {"bf16", "fp16"}:
        dtype_name = _select_autocast_dtype(options.precision, device)
        base_kwargs |= {"bf16": dtype_name == "bfloat16", "fp16": dtype_name == "float16"}
    elif options.precision != "auto":
        raise InputError("Give either --precision, or bf16 or fp16 in --set, not both.")
    elif training_kwargs.get("fp16") and device.type == "cpu":
        raise InputError("Training on a CPU cannot use --set fp16=true. Use --precision bfloat16.")
    if device.type == "cuda" and not (base_kwargs | training_kwargs).get("fp16"):
        base_kwargs["logging_nan_inf_filter"] = False  # which waits for the device in every step
    if device.type == "cuda":  # or copying each batch waits for the previous step
        base_kwargs["accelerator_config"] = {"non_blocking": True}
    try:
        arguments = arguments_class(**base_kwargs | training_kwargs)
    except (ValueError, TypeError, ImportError, RuntimeError) as error:
        raise InputError(
            f"The training settings are not valid: {format_first_line(error)}."
        ) from error
    if torch.cuda.device_count() > 1:  # several GPUs need a launcher, not DataParallel
        arguments._n_gpu = 1
    return arguments


def _select_autocast_dtype(precision: str, device: torch.device) -> str:
    """`auto` avoids float16, in which some models overflow whatever the loss scale."""
    if precision == "auto":
        has_bfloat16 = device.type != "mps" and "bfloat16" in get_fast_dtypes(device)
        return "bfloat16" if has_bfloat16 else FLOAT32
    if precision == "int8":
        raise InputError(
            "--precision int8 is for inference only. Train with auto or bfloat16, and then give "
            "int8 to predict or evaluate."
        )
    if precision == "float16" and device.type == "cpu":
        raise InputError("Training on a CPU cannot use --precision float16. Use bfloat16.")
    return precision


def get_training_precision(arguments: Any) -> str:
    """Return the name of the autocast dtype of `arguments`, or float32 without autocast."""
    return "bfloat16" if arguments.bf16 else "float16" if arguments.fp16 else FLOAT32


def get_trainable_token_ids(
    arguments: Any, sequences: Iterable[Iterable[int]]
) -> np.ndarray | None:
    """Return the ids in `sequences`, or None if the optimizer updates all input embeddings."""
    if arguments.weight_decay or arguments.optim.value not in ("adamw_torch", "adamw_torch_fused"):
        return None
    return np.array(sorted(set(chain.from_iterable(sequences))), dtype=np.int64)


def _check_overrides(overrides: dict[str, Any], arguments_class: Any) -> None:
    defaults = {f.name: f.default for f in fields(arguments_class) if f.init}
    for name, value in overrides.items():
        if name not in defaults:
            matches = difflib.get_close_matches(name, defaults, 1)
            hint = f" Did you mean {matches[0]}?" if matches else ""
            raise InputError(f"TrainingArguments has no field {name!r}.{hint}")
        if name in _RESERVED_FIELDS:
            raise InputError(f"{name} cannot be set here: {_RESERVED_FIELDS[name]}.")
        if name.startswith(_GENERATION_FIELD_PREFIXES):
            raise InputError(f"{name} cannot be set here: validation uses the loss. See --beams.")
        default = defaults[name]
        if isinstance(default, bool) and not isinstance(value, bool):
            raise InputError(f"{name} must be true or false, not {value!r}.")
        must_be_positive = name.endswith(
            ("batch_size", "accumulation_steps", "epochs", "learning_rate", "eval_steps")
        )
        if (type(default) in (int, float) or must_be_positive) and type(value) not in (int, float):
            raise InputError(f"{name} must be a number, not {value!r}.")
        if must_be_positive and not value > 0:
            raise InputError(f"{name} must be more than 0, not {value}.")
