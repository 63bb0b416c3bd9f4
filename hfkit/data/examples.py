"""Select the text and label columns of a table, and read its rows as examples."""

from collections import Counter
from collections.abc import Hashable, Iterable, Sequence
from dataclasses import dataclass, field, replace
from functools import cache
from itertools import chain
from typing import Any

import regex

from hfkit.data import labels
from hfkit.data.columns import normalize_name
from hfkit.data.labels import MULTI_LABEL, REGRESSION, Label
from hfkit.data.table import Table, find_text_candidates, parse_number
from hfkit.errors import InputError
from hfkit.progress import pluralize

PAIR_COLUMN_NAMES = (
    ("sentence1", "sentence2"), ("premise", "hypothesis"), ("question1", "question2"),
    ("question", "sentence"), ("text1", "text2"), ("text_a", "text_b"), ("text", "text_pair"),
    ("lause1", "lause2"), ("mening1", "mening2"), ("#1 string", "#2 string"),
    ("sentence_a", "sentence_b"), ("anchor", "positive"),
)  # fmt: skip
# The label of translation pairs and language modeling text. Stored fingerprints include it.
NO_LABEL = 0.0
_PUNCTUATION = regex.compile(r"\p{P}(?<![-.,:/](?=\d))")  # except in numbers: 1.5 is not 15


def normalize_text(text: str) -> str:
    """Return `text` without case, spaces and punctuation, unless it is only punctuation."""
    text = normalize_name(text).replace(" ", "")
    return _PUNCTUATION.sub("", text) or text


@dataclass(frozen=True, slots=True)
class Example:
    texts: tuple[str, ...]  # one text, or a pair
    label: Label
    line: int
    _key: tuple[int, ...] = field(default_factory=tuple, init=False, repr=False, compare=False)

    @property
    def classes(self) -> tuple[str, ...]:
        """The class names in the label; empty for a regression score."""
        if isinstance(self.label, float):
            return ()
        return (self.label,) if isinstance(self.label, str) else self.label

    @property
    def key(self) -> tuple[Hashable, ...]:
        """A hash of each text, equal for texts that differ only in case, spacing or punctuation.

        Hashes take less memory than copies of the texts. They are valid within one process only.
        """
        if not self._key:
            hashes = tuple(hash(normalize_text(text)) for text in self.texts)
            object.__setattr__(self, "_key", hashes)
        return self._key

    @property
    def exact_key(self) -> tuple[str, ...]:
        """The texts with case and spacing normalized, and punctuation kept."""
        return tuple(map(normalize_name, self.texts))

    @property
    def dedup_keys(self) -> tuple[Hashable, ...]:
        """A test example has leaked if a training example shares any of these keys."""
        return (self.key,)

    def encode_label(self, class_ids: dict[str, int]) -> Any:
        """Return the label for a data fingerprint, with `class_ids` replacing the class names."""
        is_number = isinstance(self.label, float)
        return self.label if is_number else sorted(class_ids[name] for name in self.classes)


@dataclass(frozen=True)
class Columns:
    """The indices of a table's text and label columns."""

    texts: list[int]
    labels: list[int]  # if several, one binary column per class

    def describe(self, table: Table) -> str:
        """Return a note that names the columns."""
        texts, names = (
            " + ".join(table.columns[i] for i in indices) for indices in (self.texts, self.labels)
        )
        return f"Text column: {texts}. Label column: {names}."


def select_text_columns(table: Table, text_columns: Sequence[str | int]) -> list[int]:
    """Return the indices of one or two text columns, inferred if `text_columns` is empty."""
    if len(text_columns) > 2:
        raise InputError("--text takes one column, or two for pairs.")
    if text_columns:
        return [table.get_column_index(column) for column in text_columns]
    names = list(map(normalize_name, table.columns))
    for pair in PAIR_COLUMN_NAMES:
        if set(pair) <= set(names):
            return list(map(names.index, pair))
    candidates = find_text_candidates(table)
    is_unnamed_pair = len(candidates) == 2 and all(names[index].isdecimal() for index in candidates)
    if len(candidates) != 1 and not is_unnamed_pair:
        raise InputError(
            f"Cannot tell which column of {table.name} is the text; name it with --text "
            f"(twice for pairs). {table.format_columns()}"
        )
    return candidates


def find_columns(
    table: Table, text_columns: Sequence[str | int], label_columns: Sequence[str | int]
) -> Columns:
    """Resolve the user's column names or numbers, inferring those that are empty."""
    label_indices = [table.get_column_index(column) for column in label_columns]
    text_indices = select_text_columns(table, text_columns)
    if set(label_indices) & set(text_indices):
        raise InputError(f"One column cannot be both text and label. {table.format_columns()}")
    if not label_indices:
        candidates = [
            index
            for index in range(len(table.columns))
            if index not in (*text_indices, *table.find_columns_by_role("id"))
        ]
        label_indices = (
            [
                index
                for index in candidates
                if normalize_name(table.columns[index]) in ("label", "labels")
            ]
            or [index for index in candidates if index in table.find_columns_by_role("label")]
            or [
                index for index in candidates if len(candidates) == 1 or _can_be_label(table, index)
            ]
        )
        if len(label_indices) != 1:
            raise InputError(
                f"Cannot tell which column of {table.name} is the label; name it with --label. "
                + table.format_columns()
            )
    return Columns(text_indices, label_indices)


def get_label_cells(table: Table, columns: Columns) -> list[Any]:
    """Return each row's label cell. Binary columns are merged into a tuple of class names."""
    if len(columns.labels) == 1:
        cells = labels.parse_label_lists(table.get_cells(columns.labels[0]))
        for row_index, cell in enumerate(cells):
            values = cell if isinstance(cell, list) else [cell]
            if any(isinstance(value, list | dict) for value in values):
                raise InputError(
                    f"{table.format_location(row_index)} has a nested value in the label column "
                    f"{table.columns[columns.labels[0]]}. Name a field with --label COLUMN.FIELD, "
                    "or use the task ner for character spans."
                )
        return cells
    truth_values = dict.fromkeys(("1", "true", "yes", "x", "kyllä", "ja"), True)
    truth_values |= dict.fromkeys(("0", "false", "no", "", "ei", "nej"), False)
    for row_index, row in enumerate(table.rows):
        for cell in (row[column] for column in columns.labels):
            if labels.normalize_label_key(cell) not in truth_values:
                raise InputError(
                    f"{table.format_location(row_index)} has {cell!r} where 0 or 1 is expected."
                )
    return [
        tuple(
            table.columns[column]
            for column in columns.labels
            if truth_values[labels.normalize_label_key(row[column])]
        )
        for row in table.rows
    ]


def read_examples(
    table: Table, columns: Columns, problem_type: str, label_map: dict[str, str]
) -> tuple[list[Example], list[str]]:
    """Return the rows that have a text and a label, and notes that count the skipped rows.

    `label_map` renames labels by normalized name; an empty name drops the label.
    """
    cells = get_label_cells(table, columns)
    if problem_type != MULTI_LABEL:
        cells = [_unwrap_label(cell, table, row_index) for row_index, cell in enumerate(cells)]
    missing_values = set(labels.find_missing_values(cells)) - label_map.keys()
    if problem_type == REGRESSION:
        rows = [[label_map.get(labels.normalize_label_key(cell), cell)] for cell in cells]
        numbers = replace(table, columns=["label"], rows=rows).get_numbers(0)
    examples, skip_counts = [], Counter[str]()
    texts = zip(*(table.get_texts(column) for column in columns.texts), strict=True)
    for row_index, (line, text, cell) in enumerate(zip(table.lines, texts, cells, strict=True)):
        names = (
            labels.split_labels(cell)
            if problem_type == MULTI_LABEL
            else [labels.format_label(cell)]
        )
        names = [
            new_name
            for name in names
            if (new_name := label_map.get(labels.normalize_label_key(name), name))
        ]
        if labels.normalize_label_key(cell) in missing_values:
            skip_counts[f"with the label {names[0]}" if names else "with no label"] += 1
        elif not all(map(str.strip, text)):
            skip_counts["with no text"] += 1
        elif problem_type == MULTI_LABEL:
            examples.append(Example(text, tuple(names), line))
        elif not names:
            skip_counts["that --label-map drops"] += 1
        elif problem_type != REGRESSION:
            examples.append(Example(text, names[0], line))
        elif (value := numbers[row_index]) is not None:
            examples.append(Example(text, value, line))
        else:
            raise InputError(
                f"{table.format_location(row_index)} has {cell!r} where a number is expected."
            )
    notes = [
        f"{table.name}: skipped {pluralize(count, 'row')} {reason}."
        for reason, count in skip_counts.items()
    ]
    notes += labels.describe_placeholder_classes(count_classes(examples))
    return examples, table.notes + notes


def count_classes(examples: Iterable[Example]) -> Counter[str]:
    """Count the occurrences of each class."""
    return Counter(chain.from_iterable(example.classes for example in examples))


def rename_labels(examples: Iterable[Example], names: dict[str, str]) -> list[Example]:
    """Return `examples` with their classes looked up in `names` by normalized name."""
    names = {labels.normalize_label_key(key): name for key, name in names.items()}

    @cache
    def rename(label: Label) -> Label:
        if isinstance(label, tuple):
            return tuple(
                labels.sort_labels(names[labels.normalize_label_key(name)] for name in label)
            )
        return names[labels.normalize_label_key(label)] if isinstance(label, str) else label

    return [
        example
        if (label := rename(example.label)) == example.label
        else replace(example, label=label)
        for example in examples
    ]


def _unwrap_label(cell: Any, table: Table, row_index: int) -> Any:
    """Return the only label of a list, None for an empty list, and any other `cell` unchanged."""
    if not isinstance(cell, list | tuple):
        return cell
    if len(cell) > 1:
        raise InputError(
            f"{table.format_location(row_index)} has {len(cell)} labels where one is expected. "
            "Several labels need a model trained with --problem multi-label."
        )
    return cell[0] if cell else None


def _can_be_label(table: Table, column: int) -> bool:
    sample = table.sample(column)
    numbers = [number for cell in sample if (number := parse_number(cell)) is not None]
    are_scores = len(numbers) > len(sample) / 2 and any(number % 1 for number in numbers)
    return len(set(sample)) > 1 and (are_scores or table.is_low_cardinality(column))
