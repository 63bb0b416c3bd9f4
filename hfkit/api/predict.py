"""Applying a fine-tuned model to new texts."""

import os
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

from hfkit import progress
from hfkit.api.inputs import parse_input_options
from hfkit.data.chunks import read_chunks
from hfkit.data.columns import normalize_name
from hfkit.data.formats.tables import to_list
from hfkit.data.output_cells import restore_error_code
from hfkit.data.pandas_index import get_index_columns
from hfkit.data.row_output import prepare_row_output
from hfkit.engine.loading.checkpoints import resolve_checkpoint
from hfkit.files import write_on_main_process
from hfkit.inference.predictor import iter_predicted_rows
from hfkit.options import (
    INPUT_KEYWORDS,
    MODEL_KEYWORDS,
    ModelOptions,
    accept_keywords,
    build_options,
)
from hfkit.results import deduplicate_names
from hfkit.tasks.registry import get_task, parse_prediction_file, select_task


@accept_keywords(INPUT_KEYWORDS, MODEL_KEYWORDS)
def predict(
    texts: Any = None,
    model: Any = None,
    *,
    task: str | None = None,
    file: str | os.PathLike[str] | None = None,
    out: str | os.PathLike[str] | None = None,
    overwrite: bool = False,
    text: str | int | Sequence[str | int] | None = None,
    abstain: bool | None = None,
    **options: Any,
) -> Iterator[dict[str, Any]]:
    """Yield each input row, in order, with its predicted label, entities or answer span.

    `texts` is a string, a list of strings or of pairs, a Path, a DataFrame or a Dataset. Question
    answering takes (question, passage) pairs. `task` defaults to that of the model's head.

    Rows are computed lazily. With `out`, they are written to that file and none is yielded. A
    pandas index other than the default 0, 1, 2, ... leads each row, under its name or as `index`.
    """
    read_options, limit = parse_input_options(options, *to_list(text))
    requested_task = None if task is None else get_task(task, "predict")
    output = prepare_row_output(out, texts, file, limit, overwrite)
    read_options = replace(read_options, custom_parser=parse_prediction_file)
    chunks = read_chunks(texts, file, read_options, limit)
    chunks = output.protect_input(chunks) if output else chunks
    table = chunks.first
    model_options = build_options(ModelOptions, options)
    model = resolve_checkpoint(model, model_options)
    spec = select_task(model, "predict", requested_task)
    task_keywords = spec.check_options(abstain=abstain)
    text_columns = spec.select_columns(table, to_list(text))
    predictor = spec.get_function("predict")(
        model, model_options, len(text_columns), **task_keywords
    )

    for note in table.notes:
        progress.warn_once(note)
    if len(table.columns) > len(text_columns) and text is None:
        progress.warn_once(f"Text column: {' + '.join(table.columns[i] for i in text_columns)}.")
    added_columns = predictor.columns
    if set(map(normalize_name, added_columns)) & set(map(normalize_name, table.columns)):
        added_columns = [f"predicted_{name}" for name in added_columns]
    index_columns = get_index_columns(texts, [*table.columns, *added_columns])
    columns = deduplicate_names([*index_columns, *table.columns, *added_columns])
    rows = iter_predicted_rows(predictor, chunks, text_columns)
    if index_columns:
        index_rows = zip(*index_columns.values(), strict=True)
        rows = ([*index, *row] for row, index in zip(rows, index_rows, strict=False))
    if output:
        write_on_main_process(output.path, rows, lambda *_: output.write(table, columns, rows))
    return (dict(zip(columns, map(restore_error_code, row), strict=True)) for row in rows)


@accept_keywords(MODEL_KEYWORDS)
def load_predictor(model: Any, **options: Any) -> Any:
    """Load a fine-tuned model once, to pass as `model` to many calls of `predict`."""
    model_options = ModelOptions(**options)
    model = resolve_checkpoint(model, model_options)

    from hfkit.inference.task_model import load_task_model

    return load_task_model(model, select_task(model, "predict").head or "", model_options)
