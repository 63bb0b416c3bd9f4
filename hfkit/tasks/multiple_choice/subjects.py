"""Load a multiple-choice benchmark with a file per subject, and its few-shot examples."""

import os
import re
from collections import defaultdict
from dataclasses import replace
from pathlib import Path
from typing import Any

from hfkit.data.columns import QUESTION
from hfkit.data.fewshot import FEWSHOT_SPLITS
from hfkit.data.formats.tables import ReadOptions, read_table
from hfkit.data.labeled import ColumnOptions
from hfkit.data.load import (
    UNSPLIT,
    infer_split_name,
    is_hub_copy,
    list_data_files,
    list_test_splits,
    load_dataset,
    split_by_sheet,
)
from hfkit.errors import InputError
from hfkit.tasks.multiple_choice.data import MultipleChoiceExample, read_choice_examples

_MMLU_NAME = re.compile(r"(?i)(.+)_(test|dev|val|train)")
# In order of preference.


def load_choice_dataset(
    data: Any, read_options: ReadOptions, column_options: ColumnOptions, shot_count: int
) -> tuple[str, list[MultipleChoiceExample], list[MultipleChoiceExample], list[str]]:
    """Return the dataset name, the test examples, the few-shot examples, and notes.

    The few-shot examples come from another split, and are read only if `shot_count` is positive.
    """
    # The question column identifies a header whose other names are numbers.
    read_options = replace(read_options, columns=[*read_options.columns, *QUESTION.split()])
    path = Path(data).expanduser() if isinstance(data, str | os.PathLike) else None
    if path and path.exists() and not is_hub_copy(path):
        name, tables_by_split = str(data), _read_subject_files(path, read_options, shot_count)
    else:
        source = load_dataset(data, read_options, "choices")
        name = source.name
        tables_by_split = {split: [("", table)] for split, table in source.splits.items()}
    if not tables_by_split:
        raise InputError(f"{name} has no data files.")
    # A dev split holds few-shot examples, so it is the last resort.
    test_split = list_test_splits(
        [split for split in tables_by_split if split != "dev"] or ["dev"]
    )[0]
    fewshot_split = next(
        (split for split in FEWSHOT_SPLITS if split in tables_by_split and split != test_split), ""
    )
    examples: dict[str, list[MultipleChoiceExample]] = {test_split: [], fewshot_split: []}
    unused = tables_by_split.keys() - {test_split, "dev", "validation", "train"}
    notes = [
        f"Left out {table.name}, which names no split."
        for split in unused
        for _, table in tables_by_split[split]
    ]
    for split in (test_split, fewshot_split) if shot_count and fewshot_split else (test_split,):
        for subject, table in tables_by_split[split]:
            table_examples, table_notes = read_choice_examples(table, column_options, subject)
            examples[split] += table_examples
            notes += table_notes
    return name, examples[test_split], examples[fewshot_split], list(dict.fromkeys(notes))


def _read_subject_files(
    path: Path, read_options: ReadOptions, shot_count: int
) -> dict[str, list[Any]]:
    """Return the subject and the table of each file, by split."""
    if path.is_dir():
        files = [
            file
            for entry in list_data_files(path)
            for file in (list_data_files(entry) if entry.is_dir() else [entry])
        ]
        splits = {file: _infer_file_split(file, path) for file in files if file.is_file()}
    else:  # the few-shot examples of astronomy_test.csv are in astronomy_dev.csv
        dev_name = re.sub(r"test(?=\.\w+$)", "dev", path.name)
        candidates = [path.with_name(dev_name), path.parent.parent / "dev" / dev_name]
        dev_files = [
            file for file in candidates if shot_count and dev_name != path.name and file.is_file()
        ]
        splits = {path: "test"} | dict.fromkeys(dev_files[:1], "dev")
    tables_by_split = defaultdict(list)
    for file, split in splits.items():
        match = _MMLU_NAME.fullmatch(file.stem)
        file_table = read_table(file, read_options)
        # Most sheets are subjects, even where one of them is called Final test.
        sheets = (
            split_by_sheet(file_table)
            if all(map(infer_split_name, set(file_table.get_strings(-1))))
            else {UNSPLIT: file_table}
        )
        for sheet_split, table in sheets.items():
            tables_by_split[split if sheet_split == UNSPLIT else sheet_split].append(
                (match[1] if match else "", table)
            )
    return dict(tables_by_split)


def _infer_file_split(file: Path, directory: Path) -> str:
    """Return the split name. MMLU has both dev, for few-shot examples, and val."""
    name = (file.stem if file.parent == directory else file.parent.name).lower()
    return "dev" if name.rpartition("_")[2] == "dev" else infer_split_name(name) or UNSPLIT
