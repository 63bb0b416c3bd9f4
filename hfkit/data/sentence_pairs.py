"""Read scored pairs, positive pairs, triplets or unpaired sentences from a table."""

from collections.abc import Sequence
from typing import Any

from hfkit.data.columns import NEGATIVE, POSITIVE, normalize_name
from hfkit.data.examples import PAIR_COLUMN_NAMES, Columns, Example, read_examples
from hfkit.data.labels import REGRESSION
from hfkit.data.table import Table, find_text_columns, parse_number
from hfkit.errors import InputError
from hfkit.progress import pluralize

SCORED, POSITIVE_PAIRS = "scored pairs", "positive pairs"
TRIPLETS, UNPAIRED = "triplets", "sentences"
_COLUMN_NAME_GROUPS = (
    ("anchor", "positive", "negative"),
    ("query", "positive", "negative"),
    *PAIR_COLUMN_NAMES,
)


def read_scored_pairs(
    table: Table, text_columns: Sequence[Any], label_columns: Sequence[Any]
) -> tuple[list[Example], list[str]]:
    """Return the scored pairs and notes. Raise InputError if no correlation can be computed."""
    columns = select_sentence_columns(table, text_columns, label_columns)
    if infer_data_format(columns) != SCORED:
        raise InputError(
            f"{table.name} needs two sentences and their score in each row. Name the columns "
            f"with --text (twice) and --label. {table.format_columns()}"
        )
    examples, notes = read_sentence_examples(table, columns)
    if len(examples) < 2:
        raise InputError(f"A correlation needs several pairs; {table.name} has {len(examples)}.")
    if not has_varying_scores(examples):
        raise InputError(
            f"Every pair in {table.name} has the score {examples[0].label:g}, so nothing can "
            "correlate with it."
        )
    return examples, notes


def has_varying_scores(examples: list[Example]) -> bool:
    """Return whether there are at least two different scores."""
    return len({example.label for example in examples}) > 1


def select_sentence_columns(
    table: Table, text_columns: Sequence[Any], label_columns: Sequence[Any]
) -> Columns:
    """Resolve or infer one to three sentence columns and, for pairs, an optional score column."""
    names = list(map(normalize_name, table.columns))
    known_names = next((group for group in _COLUMN_NAME_GROUPS if set(group) <= set(names)), ())
    textual = find_text_columns(table)
    if len(textual) > 2 and not text_columns:  # a genre or a source repeats, and has few words
        textual = [
            index
            for index in textual
            if " " in "".join(table.sample(index)) or not table.is_low_cardinality(index)
        ]
    texts = list(map(table.get_column_index, text_columns or known_names)) or textual
    if len(texts) == 3 and not text_columns:
        positive, negative = map(table.find_column_by_alias, (POSITIVE, NEGATIVE))
        texts.sort(
            key=lambda column: (column == negative, column == positive and negative is not None)
        )
    if not 1 <= len(texts) <= 3:
        raise InputError(
            f"Cannot tell which columns of {table.name} hold the sentences; name each with "
            f"--text. {table.format_columns()}"
        )
    if label_columns or len(texts) != 2:
        return Columns(texts, [table.get_column_index(column) for column in label_columns[:1]])
    remaining = [index for index in range(len(names)) if index not in texts]
    numeric = [
        index
        for index in remaining
        if table.sample(index) and index not in table.find_columns_by_role("id") + textual
    ]
    numeric = [index for index in numeric if not _is_row_index(table, index)]
    scores = (
        [index for index in remaining if index in table.find_columns_by_role("score")]
        or [index for index in remaining if index in table.find_columns_by_role("label")]
        or [
            index
            for index in numeric
            if any((parse_number(cell) or 0) % 1 for cell in table.sample(index))
        ]
        or [index for index in numeric if table.is_low_cardinality(index) or len(numeric) == 1]
    )
    if len(scores) > 1:
        raise InputError(
            f"Cannot tell which column of {table.name} is the score; name it with --label. "
            + table.format_columns()
        )
    return Columns(texts, scores)


def _is_row_index(table: Table, column: int) -> bool:
    """Return whether a column has only distinct integers, like a pandas index."""
    cells = table.get_texts(column)
    return len(cells) > 10 and len(set(cells)) == len(cells) and all(map(str.isdecimal, cells))


def infer_data_format(columns: Columns) -> str:
    """Return SCORED, UNPAIRED, POSITIVE_PAIRS or TRIPLETS."""
    if columns.labels and len(columns.texts) != 2:
        raise InputError("A score belongs to a pair: give --text twice with --label.")
    return (
        SCORED if columns.labels else (UNPAIRED, POSITIVE_PAIRS, TRIPLETS)[len(columns.texts) - 1]
    )


def read_sentence_examples(table: Table, columns: Columns) -> tuple[list[Example], list[str]]:
    """Return the rows without blank texts, and notes. Rows without a score get the label 1.0."""
    if columns.labels:
        examples, notes = read_examples(table, columns, REGRESSION, {})
        return examples, [columns.describe(table), *notes]
    texts = zip(*map(table.get_texts, columns.texts), strict=True)
    rows = zip(texts, table.lines, strict=True)
    examples = [
        Example(row_texts, 1.0, line) for row_texts, line in rows if all(map(str.strip, row_texts))
    ]
    skipped_count = len(table.rows) - len(examples)
    note = f"{table.name}: skipped {pluralize(skipped_count, 'row')} with no text."
    return examples, table.notes + ([note] if skipped_count else [])
