"""Evaluating a model on labeled data."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from hfkit.api.inputs import parse_input_options
from hfkit.data.formats.tables import to_list
from hfkit.data.hub import check_exists
from hfkit.data.labeled import ColumnOptions
from hfkit.data.labels import parse_label_map
from hfkit.errors import InputError, check_choice
from hfkit.evaluation.builder import build_baseline_warnings
from hfkit.evaluation.config import PROMPTS, EvaluateConfig
from hfkit.inference.completers import resolve_model
from hfkit.inference.generation_options import GENERATION_KEYWORDS, GenerationOptions
from hfkit.options import (
    INPUT_KEYWORDS,
    LANGUAGE_MODEL_KEYWORDS,
    ModelOptions,
    accept_keywords,
    build_options,
)
from hfkit.results import Result
from hfkit.tasks.registry import get_system_metrics, get_task, select_task


@accept_keywords(GENERATION_KEYWORDS, INPUT_KEYWORDS, LANGUAGE_MODEL_KEYWORDS)
def evaluate(
    model: Any = None,
    data: Any = None,
    *,
    task: str | None = None,
    text: str | int | Sequence[str | int] | None = None,
    label: str | int | Sequence[str | int] | None = None,
    label_map: Mapping[Any, Any] | str | Sequence[str] | None = None,
    shots: int = 0,
    prompt: str | None = None,
    abstain: bool | None = None,
    metrics: str | Sequence[str] | None = None,
    method: str | Sequence[str] | None = None,
    reranker: Any = None,
    rerank_top: int | None = None,
    passages: bool | None = None,
    language: str | None = None,
    seed: int = 0,
    **options: Any,
) -> Result:
    """Evaluate a model on labeled data, with confidence intervals and baselines.

    `task` defaults to that of the model's head (`classify`, `ner` or `qa`), and for a causal
    language model to `choice`. `data` is a labeled file, or a directory or a Hub dataset with a
    test split. Labels are matched to the model's by name. `task="generation"` scores generated
    answers. docs/finetune.md, docs/choices.md and docs/generate.md describe the other keywords.
    `task="retrieval"` takes any number of embedding models: see docs/retrieval.md.
    """
    generation_options = build_options(GenerationOptions, options)
    columns = [*to_list(text), *to_list(label), *generation_options.template_columns]
    read_options, limit = parse_input_options(options, *columns)
    requested_task = None if task is None else get_task(task, "evaluate")
    if data is None:
        raise InputError("Set --data to a labeled file, a directory or a Hub id.")
    if shots < 0:
        raise InputError(f"--shots cannot be {shots}.")
    if prompt is not None:
        check_choice("--prompt", prompt, PROMPTS)
    if isinstance(data, str | os.PathLike):
        check_exists(str(data))  # before the model is downloaded
    column_options = ColumnOptions(to_list(text), to_list(label), parse_label_map(label_map))
    model_options = build_options(ModelOptions, options)
    if requested_task and requested_task.compares_models:
        spec = requested_task
    else:
        model = resolve_model(_get_single_model(model), model_options, generation_options)
        if generation_options.base_url:
            spec = requested_task or get_task("generation", "evaluate")
        else:
            spec = select_task(model, "evaluate", requested_task)
    read_options = replace(read_options, custom_parser=spec.parse_training_file)
    task_options = spec.check_options(
        **vars(generation_options) | {"rendered": generation_options.rendered or None},
        metrics=metrics or None,
        method=method or None,
        reranker=reranker,
        rerank_top=rerank_top,
        passages=passages,
        shots=shots or None,
        prompt=prompt,
        max_memory=model_options.max_memory or None,
        label_map=column_options.label_map or None,
        abstain=abstain,
    )
    config = EvaluateConfig(
        model, data, read_options, column_options, language, limit, model_options, seed, shots,
        prompt, abstain, task_options,
    )  # fmt: skip
    result = spec.get_function("evaluate")(config)
    warnings = build_baseline_warnings(result, get_system_metrics(result.task, result.systems[0]))
    return replace(result, notes=[*result.notes, *warnings])


def _get_single_model(model: Any) -> Any:
    models = model if isinstance(model, list) else [model] * (model is not None)
    if len(models) != 1:
        raise InputError(f"Set one --model, not {len(models)}, or use --task retrieval.")
    return models[0]
