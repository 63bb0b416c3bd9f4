"""Reading hypotheses, references and sources from files, lists or the columns of a table."""

import os
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from hfkit.data.aligned import AlignedColumn, align_columns, read_aligned_column
from hfkit.data.formats.tables import ReadOptions, convert_to_table, to_list
from hfkit.data.projection import read_columns
from hfkit.data.table import Table
from hfkit.data.texts import is_file_name, to_strings
from hfkit.errors import InputError
from hfkit.metrics.base import Corpus
from hfkit.results import deduplicate_names

MAX_SEGMENT_LENGTH = 1_000_000  # characters; n-gram counting uses about 100 bytes for each


@dataclass(frozen=True)
class ScoreInputs:
    """The aligned inputs of `hfkit.score`."""

    names: list[str]  # of the systems
    corpus: Corpus
    data_name: str
    notes: list[str]
    table: Table | None  # from --file
    hypothesis_table: Table | None  # contains the first system's segments, and possibly their ids


def read_inputs(
    hypotheses: Any,
    references: Any,
    sources: Any,
    human: Any,
    file: Any,
    limit: int | None,
    read_options: ReadOptions,
) -> ScoreInputs:
    """Read and align the first `limit` segments of the arguments of `hfkit.score`.

    If `file` is a table or its path, then `hypotheses`, `references` and `sources` name its
    columns. Otherwise each is a text, a list of texts, one or more Paths, or a dict of these.
    The returned table also has the columns that `human` names.
    """
    table = None
    if file is not None:
        if isinstance(file, str | os.PathLike):
            names = [
                name
                for value in (hypotheses, references, sources, human)
                for name in to_list(value)
            ]
            table = read_columns(Path(file), read_options, partial(_list_used_columns, names))
        else:
            table = convert_to_table(file)
        if table is None:
            raise InputError(f"Expected a file or a table, got {type(file).__name__}.")
        system_columns = _select_columns(table, hypotheses, "hypothesis", "--hyp")
        reference_columns = _select_columns(table, references, "reference", "--ref")
        source_columns = _select_columns(table, sources, "source", "--src") if sources else []
    elif hypotheses is None or references is None:
        raise InputError("Both hypotheses and references are required: --hyp FILE --ref FILE.")
    else:
        system_columns = _read_columns(hypotheses, "the hypotheses", read_options)
        is_single_segment = isinstance(hypotheses, str) and isinstance(references, list)
        if is_single_segment and len(references) != 1 and not _to_paths(references):
            references = [references]
        reference_columns = _read_columns(references, "the references", read_options)
        source_columns = (
            [] if sources is None else _read_columns(sources, "the sources", read_options)
        )
    if not system_columns or not reference_columns:
        raise InputError("There is nothing to score: the hypotheses or the references are empty.")

    columns = align_columns([*system_columns, *reference_columns, *source_columns])
    notes = [note for column in columns for note in column.notes] + (table.notes if table else [])
    if table and table.is_partial:
        notes.append(f"Scored the first {limit:,} segments.")
    elif limit and limit < len(columns[0].rows):
        notes.append(f"Scored the first {limit:,} of {len(columns[0].rows):,} segments.")
    cells, system_count = [column.rows[:limit] for column in columns], len(system_columns)
    reference_rows = zip(*cells[system_count : system_count + len(reference_columns)], strict=True)
    corpus = Corpus(
        [to_strings(column, "hypothesis") for column in cells[:system_count]],
        [
            [text for cell in row for text in to_strings(cell, "reference")]
            for row in reference_rows
        ],
        to_strings(cells[-1], "source") if source_columns else None,
    )
    if not any(text.strip() for texts in corpus.references for text in texts):
        raise InputError(
            f"There is nothing to score against: {reference_columns[0].name} has no text."
        )
    for index, (texts, *outputs) in enumerate(zip(corpus.references, *corpus.systems, strict=True)):
        if (length := max(map(len, texts + outputs))) > MAX_SEGMENT_LENGTH:
            raise InputError(
                f"Segment {index + 1} has {length:,} characters, which exceeds the limit of "
                f"{MAX_SEGMENT_LENGTH:,}. Split it into documents or sentences."
            )
    data_name = table.name if table else ", ".join(_get_display_names(reference_columns))
    return ScoreInputs(
        _get_display_names(system_columns),
        corpus,
        data_name,
        notes,
        table,
        table or system_columns[0].table,
    )


def _list_used_columns(names: list[Any], table: Table) -> list[int]:
    """Return the columns of `table` that are in `names`, or that scoring can select by default."""
    roles = ("hypothesis", "reference", "id")
    return [index for role in roles for index in table.find_columns_by_role(role)] + [
        table.get_column_index(name) for name in names if isinstance(name, str | int)
    ]


def _to_paths(value: Any) -> list[Path]:
    """Return the paths in `value`, or an empty list unless every element is a PathLike."""
    paths = to_list(value)
    return list(map(Path, paths)) if all(isinstance(path, os.PathLike) for path in paths) else []


def _read_columns(value: Any, name: str, read_options: ReadOptions) -> list[AlignedColumn]:
    """Return one column for a text or a list of texts, or one for each Path or dict entry."""
    if isinstance(value, Mapping):
        columns = {
            str(key): _read_columns(entry, str(key), read_options)[0]
            for key, entry in value.items()
        }
        return [AlignedColumn(key, column.rows, column.notes) for key, column in columns.items()]
    if paths := _to_paths(value):
        return [read_aligned_column(path, read_options) for path in paths]
    if isinstance(value, str):
        if is_file_name(value):
            raise InputError(f"{value} looks like a file. Pass Path({value!r}) to score its lines.")
        return [AlignedColumn(name, [value])]
    if not isinstance(value, Iterable) or convert_to_table(value):
        raise InputError(f"Pass {name} as a list of texts or a Path; pass a table as file=.")
    return [AlignedColumn(name, list(value))]


def _select_columns(table: Table, requested: Any, role: str, option: str) -> list[AlignedColumn]:
    """Return the `requested` columns, or by default those whose names indicate `role`."""
    indices = [
        table.get_column_index(column) for column in to_list(requested)
    ] or table.find_columns_by_role(role)
    if not indices:
        raise InputError(
            f"Cannot infer which column of {table.name} is the {role}; name it with {option}. "
            + table.format_columns()
        )
    notes = (
        [] if requested else [f"{role.capitalize()} column: {table.columns[i]}." for i in indices]
    )
    return [
        AlignedColumn(table.columns[index], table.get_text_lists(index, role == "reference"), notes)
        for index in indices
    ]


def _get_display_names(columns: list[AlignedColumn]) -> list[str]:
    """Return unique names. A file's directory is omitted unless it disambiguates the name."""
    full_names = [column.name for column in columns]
    base_names = [Path(column.name).name if column.is_file else column.name for column in columns]
    return deduplicate_names(
        base_names if len(set(base_names)) == len(set(full_names)) else full_names
    )
