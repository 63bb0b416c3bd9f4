"""Fine-tuning a pretrained model with transformers' Trainer."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

from hfkit.api.inputs import parse_input_options
from hfkit.data.corpus import is_sample
from hfkit.data.formats.tables import to_list
from hfkit.data.labeled import ColumnOptions
from hfkit.data.labels import parse_label_map
from hfkit.data.language import resolve_language
from hfkit.data.load import load_dataset, read_or_default
from hfkit.engine.loading.checkpoints import list_dependencies, resolve_checkpoint
from hfkit.errors import InputError
from hfkit.options import (
    INPUT_KEYWORDS,
    LANGUAGE_MODEL_KEYWORDS,
    TRAINING_KEYWORDS,
    ModelOptions,
    TrainingOptions,
    accept_keywords,
    build_options,
)
from hfkit.results import Result
from hfkit.tasks.registry import get_system_metrics, get_task
from hfkit.training.config import FinetuneConfig, parse_overrides
from hfkit.training.resume_splits import load_run_splits
from hfkit.training.run_directory import (
    check_output_not_input,
    read_resumed_setting,
    select_run_directory,
)
from hfkit.training.tuning import TuningMethod


@accept_keywords(TRAINING_KEYWORDS, INPUT_KEYWORDS, LANGUAGE_MODEL_KEYWORDS)
def finetune(
    task: str,
    data: Any = None,
    model: Any = None,
    *,
    test: Any = None,
    text: str | int | Sequence[str | int] | None = None,
    label: str | int | Sequence[str | int] | None = None,
    label_map: Mapping[Any, Any] | str | Sequence[str] | None = None,
    problem: str | None = None,
    language: str | None = None,
    teacher: Any = None,
    tune: str = "auto",
    merge: bool | None = None,
    class_weights: bool | None = None,
    split: str | None = None,
    retention_test: Any = None,
    negatives: int | None = None,
    separate_encoders: bool = False,
    **options: Any,
) -> Result:
    """Fine-tune a model, evaluate it on the test split, and save it in the run directory `out`.

    `task` is a name that `hfkit finetune --help` lists. `data` and `test` are files, directories,
    Hub ids, DataFrames or Datasets; `data` can also be a dict of splits. `arguments` sets any
    fields of TrainingArguments. docs/finetune.md and finetune-lm.md describe the other keywords.
    """
    spec = get_task(task, "train")
    read_options, limit = parse_input_options(options, *to_list(text), *to_list(label))
    tune = spec.default_tune if tune == "auto" else tune
    if tune != "auto":
        TuningMethod.parse(tune)
    if data is None and not spec.default_data:
        raise InputError(f"hfkit finetune {task} needs --data: a file, a directory or a Hub id.")
    training = build_options(TrainingOptions, options)
    overrides = parse_overrides(training)
    columns = ColumnOptions(to_list(text), to_list(label), parse_label_map(label_map), problem)
    task_options = spec.check_options(
        teacher=teacher,
        class_weights=class_weights,
        label_map=columns.label_map or None,
        problem=problem,
        negatives=negatives,
        separate_encoders=separate_encoders or None,
        merge=merge,
        split=split,
        retention_test=retention_test,
        max_memory=options.get("max_memory"),
    )

    if spec.load_splits:
        uses_sample = is_sample(data)
        load_splits = partial(spec.load_splits, data, test, columns, read_options, **task_options)
    else:
        read_options = replace(read_options, custom_parser=spec.parse_training_file)
        source = spec.read_files(data, read_options) if spec.read_files else None
        if source is None:
            allow_sample = not training.out and test is None
            default_data = spec.default_data or ""
            source = read_or_default(data, read_options, default_data, spec.sample, allow_sample)
        test_source = None if test is None else load_dataset(test, read_options, spec.sample)
        uses_sample = source.is_sample
        load_splits = partial(spec.load_dataset, source, test_source, columns)
    run_name = f"{spec.name}-sample" if uses_sample else spec.name
    run = select_run_directory(training.out, run_name, training.resume, training.overwrite)
    run = replace(run, allowlist=spec.allowlist)
    if tune == "auto":  # the choice depends on the free memory, which can have changed
        tune = read_resumed_setting(run, "tune") or tune
    splits = load_run_splits(run, partial(load_splits, limit=limit, seed=training.seed))
    train_texts = [example.texts[0] for example in splits.train]
    language, language_notes = resolve_language(language, train_texts, for_model=True)
    splits = replace(splits, notes=splits.notes + language_notes)

    model_options = build_options(ModelOptions, options)
    model = spec.get_default_model(language) if model is None else model
    model = spec.resolve_model(model, model_options)
    model_options = replace(model_options, revision=None)  # it applies to `model` only
    teacher = None if teacher is None else resolve_checkpoint(teacher, model_options)
    check_output_not_input(run, *list_dependencies(model), *list_dependencies(teacher))
    config = FinetuneConfig(
        spec.name, splits, model, overrides, language, tune, training.max_length, class_weights,
        model_options, teacher, task_options,
    )  # fmt: skip
    # torch loads only now, so invalid data and a missing model fail immediately.
    from hfkit.training.pipeline import run_training

    prepared = spec.get_function("train")(config)
    return run_training(prepared, run, training.dry_run, get_system_metrics)
