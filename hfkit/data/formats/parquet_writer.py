"""Stream rows to Parquet, with column types that hold the values of all rows."""

import pickle
import tempfile
from collections.abc import Iterable, Mapping, Sequence
from datetime import date, datetime, time
from itertools import islice
from pathlib import Path
from typing import Any

import pyarrow
import pyarrow.parquet

from hfkit.data.output_cells import restore_error_code, to_scalar

_BATCH_ROWS = 10_000
_CONVERSION_ERRORS = (pyarrow.ArrowException, OverflowError, TypeError, ValueError)
_MAX_EXACT_INTEGER = 2**53  # in float64


def write_parquet(
    path: Path, columns: Sequence[str], rows: Iterable[Sequence[Any]], types: Mapping[str, Any]
) -> None:
    """Write `rows` to `path`. `types` has the Arrow type of the columns for which it is known.

    A column whose values have no common type is written as strings. Since the last row can change
    a type, the batches are buffered in a temporary file until the schema is known.
    """
    rows, batch_count = iter(rows), 0
    batch_types: list[set[Any]] = [set() for _ in columns]
    inexact_columns = set()  # they have an integer that float64 would round
    with tempfile.TemporaryFile(dir=path.parent) as buffer:
        while batch := list(islice(rows, _BATCH_ROWS)):
            cells = [list(map(restore_error_code, column)) for column in zip(*batch, strict=True)]
            for index, column in enumerate(cells):
                batch_types[index].add(_infer_type(column, types.get(columns[index])))
                if any(type(cell) is int and abs(cell) > _MAX_EXACT_INTEGER for cell in column):
                    inexact_columns.add(index)
            pickle.dump(cells, buffer)
            batch_count += 1
        schema = pyarrow.schema(
            (name, _unify_types(batch_types[index], index in inexact_columns))
            for index, name in enumerate(columns)
        )
        buffer.seek(0)
        with pyarrow.parquet.ParquetWriter(path, schema) as writer:
            for _ in range(batch_count):
                arrays = list(map(_to_array, pickle.load(buffer), schema.types))
                writer.write_table(pyarrow.table(arrays, schema=schema))


def _infer_type(cells: list[Any], known_type: Any) -> Any:
    """Return `known_type` if it holds `cells`, or else an inferred type, or else string."""
    values = _replace_empty_strings(cells)
    classes = set(map(type, values)) - {type(None)}
    if classes == {date, datetime} and known_type is None:
        return pyarrow.timestamp("us")
    # Arrow would coerce other mixtures, such as True and 1.5.
    if len(classes) <= 1 or classes == {int, float}:
        for data_type in dict.fromkeys([known_type, None]):
            try:
                return pyarrow.array(values, data_type).type
            except _CONVERSION_ERRORS:
                continue
    return pyarrow.string()


def _unify_types(batch_types: set[Any], has_large_integer: bool) -> Any:
    """Return the type that holds all `batch_types` exactly and that Parquet supports, or string."""
    schemas = [pyarrow.schema({"column": data_type}) for data_type in batch_types]
    if batch_types - {pyarrow.null()} == {pyarrow.date32(), pyarrow.timestamp("us")}:
        return pyarrow.timestamp("us")
    try:
        schema = pyarrow.unify_schemas(schemas, promote_options="permissive")
        pyarrow.parquet.write_table(schema.empty_table(), pyarrow.BufferOutputStream())
    except _CONVERSION_ERRORS:
        return pyarrow.string()
    [data_type] = schema.types
    is_lossy = has_large_integer and pyarrow.types.is_floating(data_type)
    return pyarrow.string() if is_lossy or pyarrow.types.is_null(data_type) else data_type


def _to_array(cells: list[Any], data_type: Any) -> Any:
    value_type = data_type.value_type if pyarrow.types.is_dictionary(data_type) else data_type
    if value_type in (pyarrow.string(), pyarrow.large_string(), pyarrow.string_view()):
        values = [None if value is None else str(value) for value in map(to_scalar, cells)]
    else:
        values = _replace_empty_strings(cells)
    if pyarrow.types.is_timestamp(data_type):
        values = [datetime.combine(v, time()) if type(v) is date else v for v in values]
    return pyarrow.array(values, data_type)


def _replace_empty_strings(cells: list[Any]) -> list[Any]:
    """Return `cells` with None for "", which is a workbook's empty cell in a column of any type."""
    return [None if isinstance(cell, str) and not cell else cell for cell in cells]
