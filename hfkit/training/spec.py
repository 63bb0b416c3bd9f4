"""The description of a training job, and the one function that builds its Trainer."""

import copy
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import transformers

from hfkit.data.splits import DatasetSplits
from hfkit.engine.architectures import get_max_length
from hfkit.engine.loading.models import LoadedModel
from hfkit.errors import InputError
from hfkit.options import ModelOptions
from hfkit.results import Figure, Result, Table
from hfkit.training.arguments import (
    TrainingDefaults,
    build_training_arguments,
    resolve_training_kwargs,
)
from hfkit.training.audit import AuditOptions, audit_dataset
from hfkit.training.model_card import ModelCardUsage
from hfkit.training.run_directory import RunDirectory

DEFAULT_MAX_LENGTH = 512  # tokens; a higher limit makes training on long documents very slow

Row = dict[str, Any]  # the model inputs and labels of one training sequence


@dataclass(frozen=True)
class TrainerComponents:
    """The part of a job that depends on its TrainingArguments."""

    trainer_kwargs: dict[str, Any]  # for `create_trainer`: the model, the datasets, the collator
    save_model: Callable[[Path], None]  # writes the trained model in its standard format
    settings: dict[str, Any] = field(default_factory=dict)  # added to the spec's


@dataclass(frozen=True, kw_only=True)
class TrainingSpec:
    """Everything that is specific to one training job."""

    task: str  # of the Result
    data: DatasetSplits
    tokenizer: Any
    row_lengths: list[int]  # the token count of each training row
    defaults: TrainingDefaults | None  # None for a count-based model, which needs no Trainer
    eval_metric_names: list[str]  # by default, the first selects the best checkpoint
    build_components: Callable[[Any], TrainerComponents]  # from the TrainingArguments
    # Loads the saved model as a user would, and scores it on the test split, in every process.
    evaluate_model: Callable[[RunDirectory], Result]
    settings: dict[str, Any]  # with the data and the arguments, these determine the weights
    audit: AuditOptions
    usage: ModelCardUsage
    notes: list[str] = field(default_factory=list)
    figures: list[Figure] = field(default_factory=list)  # shown with the audit
    arguments_class: Any = transformers.TrainingArguments
    prepare_data: Callable[[], None] | None = None  # slow preprocessing, which a dry run skips


@dataclass(frozen=True)
class PreparedRun:
    """A job that `run_training` can run."""

    spec: TrainingSpec
    trainer: Any  # None for a count-based model
    save_model: Callable[[Path], None]
    settings: dict[str, Any]
    audit_tables: list[Table]
    notes: list[str]


def build_trainer(
    spec: TrainingSpec, overrides: dict[str, Any], options: ModelOptions
) -> PreparedRun:
    """Resolve the TrainingArguments of `spec`, build its Trainer and audit its data.

    `overrides` are the TrainingArguments fields that the user set. The random generators are
    seeded before `spec.build_components` is called, so it can initialize new weights.
    """
    settings, arguments, trainer = dict(spec.settings), None, None
    if spec.defaults:
        settings["arguments"] = resolve_training_kwargs(
            len(spec.row_lengths), spec.defaults, overrides, spec.arguments_class
        )
        eval_metric_names = spec.eval_metric_names if spec.data.validation else []
        arguments = build_training_arguments(
            settings["arguments"], eval_metric_names, options, spec.arguments_class
        )
        transformers.set_seed(arguments.seed)
    components = spec.build_components(arguments)
    if arguments:
        from hfkit.training.trainer import create_trainer  # slow, so count-based models skip it

        trainer = create_trainer(arguments, **components.trainer_kwargs)
    audit_tables, warnings = audit_dataset(spec.data, spec.tokenizer, spec.audit)
    return PreparedRun(
        spec,
        trainer,
        components.save_model,
        settings | components.settings,
        audit_tables,
        [*spec.data.notes, *warnings, *spec.notes],
    )


def build_training_tokenizer(loaded: LoadedModel, max_length: int | None) -> Any:
    """Return a copy of the tokenizer that pads on the right and truncates at `max_length`."""
    tokenizer = copy.deepcopy(loaded.tokenizer)
    if tokenizer.pad_token is None:  # GPT-2
        tokenizer.pad_token = tokenizer.eos_token
    tokenizer.padding_side = "right"
    limit = get_max_length(loaded.model, tokenizer)
    tokenizer.model_max_length = (
        min(limit, DEFAULT_MAX_LENGTH) if max_length is None else max_length
    )
    if not 16 <= tokenizer.model_max_length <= limit:
        raise InputError(f"--max-length must be from 16 to {limit} for {loaded.name}.")
    return tokenizer


def save_pretrained(export_model: Callable[[], Any], tokenizer: Any, directory: Path) -> None:
    """Save the model that `export_model` returns, and `tokenizer`, in `directory`."""
    export_model().save_pretrained(directory)
    tokenizer.save_pretrained(directory)
