"""The arguments of a training run, which are parsed and validated before torch loads."""

import json
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from hfkit.errors import InputError
from hfkit.options import ModelOptions, TrainingOptions
from hfkit.training.tuning import TuningMethod


@dataclass(frozen=True)
class FinetuneConfig:
    """The validated arguments of `hfkit.finetune`, which a task's `prepare_run` receives."""

    task: str
    data: Any  # the task's subclass of DatasetSplits
    model: Any
    arguments: dict[str, Any]  # the user's overrides of TrainingArguments fields
    language: str = "en"
    tune: str = "full"
    max_length: int | None = None
    class_weights: bool | None = None
    options: ModelOptions = field(default_factory=ModelOptions)
    teacher: Any = None
    task_options: dict[str, Any] = field(default_factory=dict)  # those in the task's `options`

    @property
    def seed(self) -> int:
        return self.arguments["seed"]

    @property
    def tuning(self) -> TuningMethod:
        return TuningMethod.parse(self.tune)


def check_seed(seed: int) -> None:
    """Raise InputError unless `seed` is an unsigned 32-bit integer, as NumPy requires."""
    if not 0 <= seed < 2**32:
        raise InputError(f"--seed must be from 0 to {2**32 - 1}, not {seed}.")


def parse_overrides(options: TrainingOptions) -> dict[str, Any]:
    """Return the fields of TrainingArguments that the user set.

    `options.arguments` is a mapping or FIELD=VALUE strings, and overrides the named options.
    """
    check_seed(options.seed)
    named_fields = {
        "seed": options.seed,
        "num_train_epochs": options.epochs,
        "per_device_train_batch_size": options.batch_size,
        "learning_rate": options.learning_rate,
    }
    arguments = options.arguments or []
    fields = arguments if isinstance(arguments, Mapping) else map(_parse_assignment, arguments)
    return {name: value for name, value in named_fields.items() if value is not None} | dict(fields)


def _parse_assignment(assignment: str) -> tuple[str, Any]:
    name, separator, value = assignment.partition("=")
    if not separator:
        raise InputError(f"--set takes FIELD=VALUE, as in weight_decay=0.01, not {assignment!r}.")
    name = name.strip().replace("-", "_")
    try:
        return name, json.loads(value.lower() if value in ("True", "False") else value)
    except ValueError:
        return name, value
