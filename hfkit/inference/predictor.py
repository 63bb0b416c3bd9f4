"""Appending a model's predictions to the rows of a table. Does not import torch."""

from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

from hfkit import progress
from hfkit.data.chunks import TableChunks
from hfkit.data.texts import to_strings

# For each input: its predicted cells, and its warning templates.
Predictions = Iterator[tuple[list[Any], list[str]]]


@dataclass(frozen=True)
class Predictor:
    """A loaded model of one task. An input of `predict` has one text for each text column."""

    columns: list[str]
    predict: Callable[[list[tuple[str, ...]]], Predictions]


def iter_predicted_rows(
    predictor: Predictor, chunks: TableChunks, text_columns: list[int]
) -> Iterator[list[Any]]:
    """Yield each row of `chunks` followed by its predicted cells, or by None if a text is blank."""
    warning_counts = Counter[str]()
    blank_prediction = [None] * len(predictor.columns), ["Left {} with no text unlabeled."]
    with progress.show_progress_bar("Predicting", chunks.total) as advance:
        for table in chunks.tables:
            columns = (to_strings(table.get_texts(column), "text") for column in text_columns)
            inputs = list(zip(*columns, strict=True))
            predictions = predictor.predict([row for row in inputs if all(map(str.strip, row))])
            for row, texts in zip(table.rows, inputs, strict=True):
                has_text = all(map(str.strip, texts))
                cells, warnings = next(predictions) if has_text else blank_prediction
                warning_counts.update(warnings)
                yield [*row, *cells]
                advance(1)
    for note in progress.format_warning_counts(warning_counts, "row"):
        progress.warn_once(note)
