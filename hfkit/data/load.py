"""Load a dataset's splits as tables from a file, a directory, the Hub or memory."""

import os
import re
from collections import Counter, defaultdict
from collections.abc import Callable, Collection
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, TypeVar

from hfkit.data import hub
from hfkit.data.formats import delimited
from hfkit.data.formats.tables import (
    TABLES,
    ReadOptions,
    apply_read_options,
    convert_to_table,
    read_table,
)
from hfkit.data.formats.text import TextFile, get_suffix, read_text, split_lines, strip_compression
from hfkit.data.hub_requests import HubAccessError, HubNotFoundError
from hfkit.data.table import (
    Table,
    concatenate_tables,
    format_cell,
    get_column_set,
    select_text_column,
)
from hfkit.errors import InputError
from hfkit.progress import warn_once

UNSPLIT = "all"  # the split name of a dataset without splits
SAMPLE, SAMPLE_NAME = "sample", "the model-labelled sample"
FALLBACK_SAMPLE_NAME = f"{SAMPLE_NAME} (fallback)"  # published results keep names, not notes
SAMPLES = Path(__file__).with_name("samples")
_SPLIT_NAMES = {
    "train": "train", "training": "train", "test": "test", "testing": "test",
    "dev": "validation", "val": "validation", "valid": "validation", "validation": "validation",
    "newstest": "test", "tst": "test", "devtest": "test", "newsdev": "validation",
}  # fmt: skip
_TEST_SPLITS = ("test", "validation", "dev", UNSPLIT)  # in order of preference
_NON_DATA_FILE = re.compile(
    r"(?i)[._~].*|(readme|licen[cs]e|dataset_\w+)(\..*)?|thumbs\.db|desktop\.ini"
    r"|.*\.(md|py|ipynb|pdf|docx?|pptx?|png|jpe?g|zip|tgz|tar(\.\w+)?)"
)
_LABEL_PREFIXED_LINE = re.compile(r"((?:__label__\S+ +)+|-?\d+ +)(\S.*)")

T = TypeVar("T")


@dataclass(frozen=True)
class RawDataset:
    """Tables by split name, before a task has interpreted their columns."""

    name: str
    splits: dict[str, Table]
    notes: list[str] = field(default_factory=list)
    is_sample: bool = False


def read_or_default(
    data: Any, read_options: ReadOptions, default_dataset: str, sample: str, allow_fallback: bool
) -> RawDataset:
    """Read `data`, or the Hub dataset `default_dataset` if `data` is None.

    With `allow_fallback`, a definite failure of the default falls back to the bundled `sample`.
    """
    try:
        return load_dataset(default_dataset if data is None else data, read_options, sample)
    except (HubAccessError, HubNotFoundError) as error:
        if data is not None or not allow_fallback:
            raise
        note = f"{error} Using the small built-in sample instead, which is only a demo."
        warn_once(note)
        return replace(
            load_dataset(SAMPLE, read_options, sample), name=FALLBACK_SAMPLE_NAME, notes=[note]
        )


def load_dataset(source: Any, read_options: ReadOptions, sample: str = "sentiment") -> RawDataset:
    """Read a path, a Hub id, an in-memory table, or a dict of those by split name.

    `sample` names the bundled sample that the source "sample" refers to.
    """
    if isinstance(source, dict) and source and source.keys() <= _SPLIT_NAMES.keys():
        datasets = {split: load_dataset(value, read_options) for split, value in source.items()}
        tables = {_SPLIT_NAMES[split]: get_test_split(value) for split, value in datasets.items()}
        return RawDataset("the given splits", tables)
    if not isinstance(source, str | os.PathLike):
        if not (table := convert_to_table(source)):
            raise InputError(f"Expected a file, a Hub id or a table, got {type(source).__name__}.")
        return RawDataset(table.name, {UNSPLIT: apply_read_options(table, read_options)})
    name, path = str(source), Path(source).expanduser()
    if source == SAMPLE:
        table = read_table(next(SAMPLES.glob(f"{sample}.*")), ReadOptions(text_unit="auto"))
        return RawDataset(SAMPLE_NAME, {UNSPLIT: replace(table, name=SAMPLE_NAME)}, is_sample=True)
    if name == "-" or (path.exists() and not path.is_dir()):
        return RawDataset(name, split_by_sheet(_read_file(path, read_options)))
    if path.is_dir() and not is_hub_copy(path):
        return RawDataset(name, _read_directory(path, replace(read_options, limit=None)))
    return RawDataset(name, _read_hub_splits(name, read_options))


def _read_hub_splits(name: str, read_options: ReadOptions) -> dict[str, Table]:
    loaded = hub.load_splits(name, streaming=read_options.test_only)
    splits: dict[str, str] = {}
    for split in loaded:
        # Where there are both, dev holds the examples for few-shot prompts.
        split_name = (
            split if split == "dev" and "validation" in loaded else infer_split_name(split) or split
        )
        if not splits or split_name in _SPLIT_NAMES:
            splits.setdefault(split_name, split)
    selected = list_test_splits(splits) if read_options.test_only else list(splits)
    tables = {}
    for split_name in selected[:1] if read_options.test_only and read_options.limit else selected:
        rows = hub.read_stream(loaded[splits[split_name]], name, read_options.limit)
        table = convert_to_table(rows, f"{name} ({splits[split_name]})")
        assert table
        if read_options.limit and len(table.rows) >= read_options.limit:
            table = replace(table, rows=table.rows[: read_options.limit], is_partial=True)
        tables[split_name if len(splits) > 1 else UNSPLIT] = apply_read_options(table, read_options)
    if unused_splits := [split for split in loaded if split not in splits.values()]:
        next(iter(tables.values())).notes.append(f"Left out the splits {', '.join(unused_splits)}.")
    return tables


def list_test_splits(splits: Collection[str]) -> list[str]:
    """Return the names among `splits` to test on, best first: the held-out ones, or else all."""
    return [split for split in _TEST_SPLITS if split in splits] or list(splits)


def get_test_split(source: RawDataset) -> Table:
    """Return the table of `source` that `list_test_splits` prefers."""
    split = list_test_splits(source.splits)[0]
    notes = [] if split in _TEST_SPLITS else [f"{source.name} has no test split; used {split}."]
    return replace(source.splits[split], notes=source.splits[split].notes + notes)


def get_training_tables(source: RawDataset, test: RawDataset | None) -> dict[str, Table]:
    """Return the train, validation and test tables that exist. `test` overrides the test split."""
    tables = {
        "train" if split == UNSPLIT else split: table for split, table in source.splits.items()
    }
    check_trainable(source.name, tables)
    tables = {split: tables[split] for split in ("train", "validation", "test") if split in tables}
    return tables | ({"test": get_test_split(test)} if test else {})


def check_trainable(name: str, splits: Collection[str]) -> None:
    """Raise InputError if the dataset `name` has no "train" among its `splits`."""
    if "train" not in splits:
        raise InputError(f"{name} has no training split, only: {', '.join(splits)}.")


def is_hub_copy(path: Path) -> bool:
    """Return whether `path` is a copy of a Hub repository or the output of `save_to_disk`."""
    return any(path.glob("*/*-of-*.parquet")) or hub.is_saved_dataset(path)


def _read_file(path: Path, read_options: ReadOptions) -> Table:
    if (
        get_suffix(path) not in TABLES
        and not read_options.custom_parser
        and not read_options.text_unit
    ):
        read_options = replace(read_options, custom_parser=_parse_label_prefixed)
    return read_table(path, read_options)


def split_by_sheet(table: Table) -> dict[str, Table]:
    """Return a workbook's rows by split, if sheets have split names such as train and test."""
    if table.columns[-1:] != ["sheet"]:
        return {UNSPLIT: table}
    row_splits = [infer_split_name(sheet) or "train" for sheet in table.get_strings(-1)]
    if len(set(row_splits)) == 1:
        return {UNSPLIT: table}
    return {
        split: table.filter_rows([row_split == split for row_split in row_splits])
        for split in set(row_splits)
    }


def _parse_label_prefixed(file: TextFile) -> Table | None:
    """Parse lines such as `1 a fine film` or `__label__good a fine film`, or return None."""
    rows, line_numbers = [], []
    for line_number, line in enumerate(split_lines(file.text), 1):
        if match := _LABEL_PREFIXED_LINE.fullmatch(line):
            labels = match[1].replace("__label__", "").split()
            rows.append([labels if len(labels) > 1 else labels[0], match[2]])
            line_numbers.append(line_number)
        elif line.strip():
            return None
    return Table(file.name, ["label", "text"], rows, line_numbers) if rows else None


def list_data_files(directory: Path) -> list[Path]:
    """Return the sorted entries of `directory`, except hidden files, documentation and archives."""
    return sorted(path for path in directory.iterdir() if not _NON_DATA_FILE.fullmatch(path.name))


def infer_split_name(name: str) -> str | None:
    """Return "train", "validation" or "test" if a word in `name` indicates that split."""
    words = re.split(r"[\W_\d]+", name.lower())
    return next((_SPLIT_NAMES[word] for word in words if word in _SPLIT_NAMES), None)


def group_by_split(
    items: list[T], get_name: Callable[[T], str]
) -> tuple[dict[str, list[T]], list[str]]:
    """Group `items` by the split that `get_name(item)` indicates, with notes on skipped items."""
    groups: dict[Any, list[T]] = defaultdict(list)
    for item in items:
        groups[infer_split_name(get_name(item))].append(item)
    unnamed = groups.pop(None, [])
    if unnamed and "train" not in groups:  # reviews.csv beside test.csv
        return {"train" if groups else UNSPLIT: unnamed, **groups}, []
    return dict(groups), [f"Left out {get_name(item)}, which names no split." for item in unnamed]


def _read_directory(directory: Path, read_options: ReadOptions) -> dict[str, Table]:
    entries, notes = _remove_sidecars(list_data_files(directory), read_options)
    split_names = {infer_split_name(path.name) for path in entries}
    has_classes = "train" in split_names or any(
        path.is_dir() and not infer_split_name(path.name) for path in entries
    )
    # One class may be named "training". _merge_files rejects an empty directory.
    if not entries or (None in split_names and len(split_names) < 3 and has_classes):
        table = _merge_files(directory, entries, read_options)
        return {UNSPLIT: replace(table, notes=table.notes + notes)}
    splits, split_notes = group_by_split(entries, lambda path: path.name)
    tables = {}
    for split, paths in splits.items():
        is_directory = len(paths) == 1 and paths[0].is_dir()
        location = (paths[0], list_data_files(paths[0])) if is_directory else (directory, paths)
        tables[split] = _merge_files(*location, read_options)
        tables[split].notes.extend(notes + split_notes)
    return tables


def _merge_files(directory: Path, paths: list[Path], read_options: ReadOptions) -> Table:
    """Build a table from a directory per label, a file per label, or tables to concatenate."""
    if not paths:
        raise InputError(f"{directory} has no data files.")
    rows = []
    paths, notes = _remove_sidecars(paths, read_options)
    subdirectories = [path for path in paths if path.is_dir()]
    files = [path for path in paths if path.is_file()]
    if files and read_options.text_unit:
        return _concatenate_files(directory, files, read_options)
    if subdirectories:
        notes += [f"Left out {path}, which is in no label directory." for path in files]
        for subdirectory in subdirectories:
            rows += [
                [subdirectory.name, read_text(path, read_options.encoding).text.strip()]
                for path in list_data_files(subdirectory)
                if path.is_file()
            ]
    elif not files[1:] or any(_is_table(path, read_options) for path in files):
        table = _concatenate_files(directory, files, read_options)
        return replace(table, notes=table.notes + notes)
    else:
        for path in files:
            words = re.split(r"([_.-])", strip_compression(path).stem)
            label = "".join(word for word in words if word.lower() not in _SPLIT_NAMES).strip("_.-")
            file = read_text(path, read_options.encoding)
            rows += [[label, line] for line in split_lines(file.text) if line.strip()]
            notes += file.notes
    labels = ", ".join(Counter(label for label, _ in rows))
    notes.append(f"Inferred the labels from the names in {directory}: {labels}.")
    return Table(str(directory), ["label", "text"], rows, range(1, len(rows) + 1), notes)


def _concatenate_files(directory: Path, paths: list[Path], read_options: ReadOptions) -> Table:
    """Concatenate the shards in `paths`, except copies in another format."""
    tables, notes, first_by_stem = [], [], dict[str, tuple[Path, Table]]()
    for path in paths:
        table = _read_file(path, read_options)
        first_path, first = first_by_stem.setdefault(strip_compression(path).stem, (path, table))
        # The suffixes of train.001 and train.002 are not formats.
        is_other_format = get_suffix(path) in (*TABLES, get_suffix(first_path))
        if first is table or not is_other_format or not _has_same_texts(first, table):
            tables.append(table)
        elif len(table.rows) == len(first.rows):
            notes.append(f"Left out {path}, which is a copy of {first_path.name}.")
        else:
            raise InputError(
                f"{first_path} and {path} are versions of one table, with {len(first.rows):,} and "
                f"{len(table.rows):,} rows. Name one of them, or move the other."
            )
    if read_options.text_unit and len(set(map(get_column_set, tables))) > 1:
        tables = [_keep_text_column(table, read_options) for table in tables]
    table = concatenate_tables(str(directory), tables) if tables[1:] else tables[0]
    return replace(table, notes=table.notes + notes)


def _keep_text_column(table: Table, read_options: ReadOptions) -> Table:
    column, notes = select_text_column(table, next(iter(read_options.columns), None))
    rows = [[text] for text in table.get_texts(column)]
    return replace(table, columns=[*read_options.columns[:1]] or ["text"], rows=rows, notes=notes)


def _has_same_texts(*tables: Table) -> bool:
    """Return whether two tables share most rows of the smaller, by each row's longest cell."""
    first, second = (
        {max(map(format_cell, row), key=lambda text: (len(text), text)) for row in table.rows}
        for table in tables
    )
    return len(first & second) >= min(len(first), len(second)) / 2


def _remove_sidecars(paths: list[Path], read_options: ReadOptions) -> tuple[list[Path], list[str]]:
    """Return `paths` without the files that accompany a table but are not one, and notes."""
    if read_options.text_unit:  # any text file is data
        return paths, []
    files = [path for path in paths if path.is_file()]
    has_tables = any(get_suffix(path) in TABLES for path in files)
    paths_by_stem = defaultdict(list)
    for path in files:
        paths_by_stem[strip_compression(path).stem].append(path)
    sidecars = []
    for group in paths_by_stem.values():
        if group[1:] or (has_tables and not infer_split_name(group[0].name)):
            others = [path for path in group if not _is_table(path, read_options)]
            sidecars += others if has_tables or others != group else []
    notes = [f"Left out {path}, which is not a table." for path in sidecars]
    return [path for path in paths if path not in sidecars], notes


def _is_table(path: Path, read_options: ReadOptions) -> bool:
    if get_suffix(path) in TABLES:
        return True
    file = read_text(path, read_options.encoding)
    parse_file = read_options.custom_parser or _parse_label_prefixed
    return delimited.is_tab_separated(file.text) or bool(parse_file(file))
