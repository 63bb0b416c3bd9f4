"""Load embedding training data: scored pairs, positive pairs, triplets or unpaired sentences."""

import os
import random
import re
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from hfkit.data.aligned import read_aligned_table
from hfkit.data.examples import Example
from hfkit.data.formats.tables import TABLES, ReadOptions
from hfkit.data.formats.text import get_suffix
from hfkit.data.labeled import ColumnOptions
from hfkit.data.language import detect_language
from hfkit.data.load import (
    UNSPLIT,
    RawDataset,
    get_training_tables,
    infer_split_name,
    list_data_files,
    load_dataset,
)
from hfkit.data.rows import read_rows
from hfkit.data.sentence_pairs import (
    SCORED,
    TRIPLETS,
    UNPAIRED,
    has_varying_scores,
    infer_data_format,
    read_scored_pairs,
    read_sentence_examples,
    select_sentence_columns,
)
from hfkit.data.splits import DatasetSplits, create_missing_splits, subsample
from hfkit.errors import InputError, UnavailableError
from hfkit.progress import quote_user_text

_MAX_VALIDATION_PAIRS = 500  # embedding them is a large part of a short run's time


@dataclass(frozen=True)
class EmbeddingDataset(DatasetSplits):
    """The validation and test examples are scored pairs, whatever the training `data_format`."""

    data_format: str

    def find_leaks(self, split: str) -> list[bool]:
        """Flag pairs that occur in training in either order, or include an unpaired sentence."""
        train_keys = {
            frozenset((example.key[0], other))
            for example in self.train
            for other in example.key[1:] or example.key
        }
        return [
            not train_keys.isdisjoint(
                [frozenset(example.key), *(frozenset([text]) for text in example.key)]
            )
            for example in self.splits[split]
        ]


def read_sentence_files(data: Any, read_options: ReadOptions) -> RawDataset | None:
    """Read a file of sentences, or a directory of 2–3 line-aligned files; else return None."""
    if not isinstance(data, str | os.PathLike):
        return None
    path = Path(data).expanduser()
    if path.is_file() and get_suffix(path) not in TABLES:
        return RawDataset(str(data), {UNSPLIT: read_rows(None, path, read_options)})
    files = list_data_files(path) if path.is_dir() else []
    are_text_files = all(file.is_file() and get_suffix(file) not in TABLES for file in files)
    if (
        not are_text_files
        or len(files) not in (2, 3)
        or len({infer_split_name(f.name) for f in files}) > 1
    ):
        return None
    return RawDataset(
        str(data), {UNSPLIT: read_aligned_table(files, _infer_column_names(files), read_options)}
    )


def _infer_column_names(files: list[Path]) -> list[str]:
    """Return the distinguishing part of each file name: `negative` for train.negative."""
    name_parts = [re.split("[._-]", file.name) for file in files]
    shared = set(name_parts[0]).intersection(*name_parts)
    names = ["_".join(part for part in parts if part not in shared) for parts in name_parts]
    return names if all(names) and len(set(names)) == len(files) else [f.name for f in files]


def load_embedding_dataset(
    source: RawDataset,
    test: RawDataset | None,
    column_options: ColumnOptions,
    limit: int | None,
    seed: int,
) -> EmbeddingDataset:
    """Read the examples, create the missing splits, and convert held-out rows to scored pairs.

    `test` overrides the test split of `source`; for unpaired English sentences it defaults to
    STS-B. `limit` is the maximum row count of each supplied split.
    """
    tables = get_training_tables(source, test)
    columns = select_sentence_columns(tables["train"], column_options.text, column_options.label)
    data_format, (train, notes) = (
        infer_data_format(columns),
        read_sentence_examples(tables["train"], columns),
    )
    if len(train) < 4:
        raise InputError(f"{tables['train'].name} has too few rows to train on: {len(train)}.")
    preview = " ‖ ".join(quote_user_text(text, 60) for text in train[0].texts)
    order_hint = " (anchor, positive, negative)" if data_format == TRIPLETS else ""
    notes = [*source.notes, *notes, f"Training on {data_format}{order_hint}. The first: {preview}"]
    if data_format == UNPAIRED and not test:
        test = _load_default_test_set(train)
        tables = {"train": tables["train"], "test": test.splits["test"]}
    if test and {"validation", "test"} <= test.splits.keys() and "validation" not in tables:
        tables["validation"] = test.splits["validation"]

    splits = {"train": train}
    for split in [name for name in tables if name != "train"]:
        table = tables[split]
        has_same_columns = table.columns == tables["train"].columns
        text, label = (column_options.text, column_options.label) if has_same_columns else ((), ())
        if (
            data_format in (SCORED, UNPAIRED)
            or (split_columns := select_sentence_columns(table, text, label)).labels
        ):
            splits[split], split_notes = read_scored_pairs(table, text, label)
        else:
            splits[split], split_notes = read_sentence_examples(table, split_columns)
        notes += split_notes
    if data_format == UNPAIRED:  # no pairs can be split off unpaired sentences
        train, validation, test_examples = (
            subsample(rows, limit or len(rows), seed)
            for rows in (train, splits.get("validation", []), splits["test"])
        )
    else:
        train, validation, test_examples = create_missing_splits(
            splits, limit, seed, notes, 2000, _MAX_VALIDATION_PAIRS
        )
    if data_format == SCORED and not has_varying_scores(train):
        raise InputError(f"Every training pair of {source.name} has the same score.")
    if len(validation) > _MAX_VALIDATION_PAIRS:
        notes.append(
            f"Validating on a random {_MAX_VALIDATION_PAIRS} of {len(validation):,} pairs."
        )
        validation = subsample(validation, _MAX_VALIDATION_PAIRS, seed)
    if data_format != SCORED and not has_varying_scores(validation):
        validation = _convert_to_scored_pairs(validation, seed)
    if data_format != SCORED and not has_varying_scores(test_examples):
        test_examples = _convert_to_scored_pairs(test_examples, seed)
        notes.append("With no scores to test on, true pairs score 1 and false ones 0.")
    if not has_varying_scores(validation):
        validation = []
    test_name = test.name if test else f"{source.name} (test)"
    notes = list(dict.fromkeys(notes))
    return EmbeddingDataset(
        source.name, test_name, train, validation, test_examples, notes, data_format
    )


def _load_default_test_set(train: list[Example]) -> RawDataset:
    hint = "Sentences alone give nothing to test on. Add --test, with scored pairs."
    if detect_language([example.texts[0] for example in train]) != "en":
        raise InputError(hint)
    try:
        return load_dataset("stsb", ReadOptions())
    except UnavailableError as error:
        raise UnavailableError(f"{error} {hint}") from error


def _convert_to_scored_pairs(rows: list[Example], seed: int) -> list[Example]:
    """Return the positive pairs, then each anchor with its negative or another row's positive."""
    shuffled = random.Random(seed).sample(rows, len(rows))
    negative_pairs = [
        Example((row.texts[0], row.texts[2] if row.texts[2:] else other.texts[1]), 0.0, row.line)
        for row, other in zip(shuffled, shuffled[1:] + shuffled[:1], strict=True)
    ]
    return [replace(row, texts=row.texts[:2]) for row in rows] + negative_pairs
