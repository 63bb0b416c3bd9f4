"""Read line-aligned files whose suffixes name the columns, as in train.de and train.en."""

import os
from collections import defaultdict
from pathlib import Path
from typing import Any

from hfkit.data.aligned import read_aligned_table
from hfkit.data.formats.tables import TABLES, ReadOptions
from hfkit.data.load import UNSPLIT, RawDataset, group_by_split, infer_split_name, list_data_files
from hfkit.data.table import Table, concatenate_tables
from hfkit.errors import InputError


def read_aligned_files(
    data: Any, source: Any, target: Any, read_options: ReadOptions
) -> RawDataset | None:
    """Read the files in the directory `data`, or with the prefix `data`, such as corpus/train.

    `source` and `target` are file suffixes, which become the column names. Return None if `data` is
    not line-aligned files.
    """
    if not isinstance(data, str | os.PathLike):
        return None
    path = Path(data).expanduser()
    if path.is_file() and not (source and target and _split_file_name(path)[1] in (source, target)):
        return None
    directory = path if path.is_dir() else path.parent
    files_by_stem: dict[str, dict[str, Path]] = defaultdict(dict)
    for file in list_data_files(directory) if directory.is_dir() else ():
        stem, suffix = _split_file_name(file)
        is_selected = path.is_dir() or stem == (
            _split_file_name(path)[0] if path.is_file() else path.name
        )
        if (
            is_selected
            and file.is_file()
            and file.suffix.lower() not in TABLES
            and not infer_split_name(suffix)
        ):
            files_by_stem[stem][suffix] = file
    if all(len(files) < 2 for files in files_by_stem.values()):
        return None

    suffixes = sorted({suffix for files in files_by_stem.values() for suffix in files})
    column_names = [str(name).lower().lstrip(".") for name in (source, target)]
    if not set(column_names) <= set(suffixes) or column_names[0] == column_names[1]:
        raise InputError(
            f"{data} holds line-aligned files. Choose two with --source and --target, "
            f"from the suffixes: {', '.join(suffixes)}."
        )
    pair_files = {
        stem: [group[suffix] for suffix in column_names if suffix in group]
        for stem, group in files_by_stem.items()
    }
    stems, notes = group_by_split([stem for stem in pair_files if pair_files[stem]], str)
    tables = {}
    for split, group in stems.items():
        if unpaired := [pair_files[stem][0] for stem in group if len(pair_files[stem]) == 1]:
            raise InputError(f"{unpaired[0]} has no counterpart with the same stem in {directory}.")
        tables[split] = _join_tables(
            [read_aligned_table(pair_files[stem], column_names, read_options) for stem in group]
        )
        tables[split].notes.extend(notes)
    return RawDataset(
        str(data), tables if len(tables) > 1 else {UNSPLIT: next(iter(tables.values()))}
    )


def _split_file_name(file: Path) -> tuple[str, str]:
    stem, _, suffix = file.name.removesuffix(".txt").rpartition(".")
    return stem, suffix.lower()


def _join_tables(tables: list[Table]) -> Table:
    joined = concatenate_tables("; ".join(table.name for table in tables), tables)
    if len(tables) > 1:
        joined.notes.append(f"Joined into one split: {joined.name}.")
    return joined
