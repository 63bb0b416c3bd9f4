"""Convert entities that are annotated as character spans to words and word-level entities."""

from bisect import bisect_left, bisect_right
from collections import Counter
from typing import Any, NamedTuple

import regex

from hfkit.data.labels import format_label
from hfkit.data.table import Table, parse_list_cell
from hfkit.errors import InputError
from hfkit.progress import pluralize, quote_user_text
from hfkit.tasks.ner.tags import Entity

# Treebank tokenization: EU:n and Etelä-Suomi are single words, and the English 's is separate.
_LETTER = r"[\w--[\p{Han}\p{Hiragana}\p{Katakana}\p{Thai}]]"
WORD = regex.compile(
    rf"(?V1)https?://\S+|['’]s\b|[@#]?{_LETTER}+"
    rf"(?:(?:[-:]|['’](?!s\b)|(?<=\d)[.,](?=\d)){_LETTER}+)*|(?=\S)\X"
)


class Span(NamedTuple):
    start: int
    end: int
    entity_type: str
    text: str | None = None  # the annotation tool's copy, which verifies the offsets


def has_spans(table: Table, column: int) -> bool:
    """Return whether the first non-empty cell of `column` is a list of character spans."""
    cells = map(parse_list_cell, table.get_cells(column))
    cell = next((cell for cell in cells if cell and cell == cell), None)  # NaN != NaN
    return isinstance(cell, list) and _parse_span(cell[0]) is not None


def read_span_rows(
    table: Table, text_column: int, span_column: int
) -> tuple[list[tuple[list[str], list[Entity], int]], list[str]]:
    """Return the words, entities and line number of each annotated text, and notes."""
    # Label Studio's JSON-MIN and CSV leave the cell empty for an annotated text without entities.
    id_column = table.find_column_by_alias("annotation_id")
    is_annotated = [""] * len(table.lines) if id_column is None else table.get_texts(id_column)
    rows, skipped_count, change_counts = [], 0, Counter[str]()
    cells = map(parse_list_cell, table.get_cells(span_column))
    for index, (text, cell) in enumerate(zip(table.get_texts(text_column), cells, strict=True)):
        if not text.strip() or (cell in (None, "") and not is_annotated[index]):
            skipped_count += 1
            continue
        values = cell if isinstance(cell, list) else [cell] if cell else []
        spans = [_check_span(value, text, table.format_location(index)) for value in values]
        rows.append((*align_spans(text, spans, change_counts), table.lines[index]))
    notes = [
        f"{table.name}: {change.format(pluralize(count, 'span'))}."
        for change, count in change_counts.items()
    ]
    if skipped_count:
        skipped_rows = pluralize(skipped_count, "row")
        notes.append(f"{table.name}: skipped {skipped_rows} with no text or no annotation.")
    return rows, notes


def align_spans(
    text: str, spans: list[Span], change_counts: Counter[str]
) -> tuple[list[str], list[Entity]]:
    """Return the words of `text`, split as in `predict`, and the entities that `spans` cover.

    A span is extended to whole words, and the longest of overlapping spans is kept.
    `change_counts` counts both, by message template.
    """
    matches = list(WORD.finditer(text))
    starts, ends = [word.start() for word in matches], [word.end() for word in matches]
    entities, tagged_indices = [], set[int]()
    for span in sorted(spans, key=lambda span: span.start - span.end):
        first, stop = bisect_right(ends, span.start), bisect_left(starts, span.end)
        if first >= stop or not tagged_indices.isdisjoint(range(first, stop)):
            change_counts["skipped {} with no word, or overlapping a longer span"] += 1
            continue
        if starts[first] < span.start or ends[stop - 1] > span.end:
            change_counts["extended {} to whole words"] += 1
        tagged_indices.update(range(first, stop))
        entities.append((first, stop, span.entity_type))
    return [word[0] for word in matches], sorted(entities)


def _parse_span(value: Any) -> Span | None:
    """Parse `[start, end, type]`, or an object with those fields."""
    match value:
        case [int(start), int(end), str(entity_type)]:
            return Span(start, end, format_label(entity_type))
        case (
            {"start": int(start), "end": int(end), "labels": [str(entity_type), *_]}
            | {"start": int(start), "end": int(end), "label": str(entity_type)}
            | {"start_offset": int(start), "end_offset": int(end), "label": str(entity_type)}
        ):
            return Span(start, end, format_label(entity_type), value.get("text"))
    return None


def _check_span(value: Any, text: str, location: str) -> Span:
    span = _parse_span(value)
    if not (span and span.entity_type and 0 <= span.start < span.end <= len(text)):
        raise InputError(
            f"{location} has {quote_user_text(str(value), 80)} where [start, end, type] is "
            f"expected, with offsets from 0 to {len(text)}."
        )
    actual = text[span.start : span.end]
    # Label Studio escapes the line breaks in its copy.
    if span.text and _split_words(str(span.text)) != _split_words(actual):
        raise InputError(
            f"{location} has the span {quote_user_text(str(span.text), 50)}, but characters "
            f"{span.start} to {span.end} are {quote_user_text(actual, 50)}. Correct the offsets."
        )
    return span


def _split_words(text: str) -> list[str]:
    return text.replace("\\n", " ").split()
