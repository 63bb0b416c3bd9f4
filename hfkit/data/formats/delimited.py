"""Parse delimited text into rows of cells, detecting the separator and the quoting."""

import csv
import re
from collections import Counter
from collections.abc import Collection, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import chain, islice, tee
from statistics import mode

from hfkit.data.formats.formulas import is_unescaped_formula, unescape_formula
from hfkit.data.formats.header import MAX_HEADER_DEPTH, is_header_row
from hfkit.data.formats.skipped_rows import NumberedRow
from hfkit.data.formats.text import CHUNK_BYTES, MAX_LINE_LENGTH, split_lines
from hfkit.data.table import parse_number

# In order of preference: if both `;` and `,` match, the commas are decimal commas.
SEPARATORS = ("\t", ";", ",", "|")
_NO_SEPARATOR = "\x1f"
_SAMPLE_CHARACTERS = 200_000
# A quoting writer leaves no quote in an unquoted cell, and no text after a closing quote.
_VALID_TSV_LINE = re.compile(r'(("([^"]++|"")*+"|[^"\t]*+)(\t|\Z))*+')


@dataclass(frozen=True)
class Dialect:
    separator: str
    skip_initial_space: bool = False
    has_literal_quotes: bool = False  # only a multi-line cell of a TSV file can be quoted
    has_escapes: bool = False  # a file with an unescaped formula has only literal apostrophes
    column_count: int | None = None
    known_cells: Collection[tuple[int, str]] = ()  # column index and value, from single-line rows


def detect_dialect(text: str, expected_columns: Collection[str] = ()) -> Dialect:
    """Return the dialect of `text`. A row with one of `expected_columns` is the header."""
    separator = _detect_separator(text, expected_columns)
    first_line = text[:1000].strip().partition("\n")[0]
    is_padded = 0 < first_line.count(separator) == first_line.count(separator + " ")
    dialect = Dialect(separator, is_padded and separator != "\t")
    may_be_unquoted = separator in ("\t", _NO_SEPARATOR)
    size = CHUNK_BYTES // 2 if may_be_unquoted else _SAMPLE_CHARACTERS
    lines = split_lines(text[: 2 * size])  # the second half closes the quotes of the first
    rows = [
        (line, cells)
        for line, cells in iter_rows(lines, dialect)
        if "\n" not in "".join(cells) and (len(text) <= size or line <= len(lines) / 2)
    ]
    return replace(
        dialect,
        has_literal_quotes=may_be_unquoted
        and not all(_VALID_TSV_LINE.fullmatch(lines[line - 1]) for line, _ in rows),
        has_escapes=not any(
            is_unescaped_formula(cell) for _, cells in rows[:1000] for cell in cells
        ),
        column_count=mode([len(cells) for _, cells in rows if cells[1:]] or [None]),
        known_cells={cell for _, cells in rows[:1000] for cell in enumerate(cells)},
    )


def iter_rows(lines: Iterable[str], dialect: Dialect) -> Iterator[NumberedRow]:
    """Yield the line number and the cells of each record in `lines`, which have no newlines.

    The quotes of a record that is not valid CSV are literal.
    """
    csv.field_size_limit(max(csv.field_size_limit(), MAX_LINE_LENGTH))
    [numbered_lines], scanned_line = tee(enumerate(lines, 1), 1), 0
    for line_number, line in numbered_lines:
        cells = line.split(dialect.separator)
        if '"' in line or dialect.skip_initial_space:
            # Scanning each line once for a closing quote keeps the time linear.
            lookahead = tee(numbered_lines)[1] if line_number >= scanned_line else ()
            reader = csv.reader(
                (f"{text}\n" for _, text in chain([(line_number, line)], lookahead)),
                delimiter=dialect.separator,
                skipinitialspace=dialect.skip_initial_space,
                strict=True,
            )
            with suppress(csv.Error):
                record = next(reader)
                span = [
                    line,
                    *(text for _, text in islice(tee(numbered_lines)[1], reader.line_num - 1)),
                ]
                if not _are_quotes_literal(record, span, dialect):
                    cells = record
                    list(islice(numbered_lines, len(span) - 1))
            scanned_line = max(scanned_line, line_number + reader.line_num - 1)
            del reader, lookahead  # an idle copy of the iterator buffers all later lines
        if dialect.has_escapes and "'" in "".join(cells):
            cells = list(map(unescape_formula, cells))
        yield line_number, cells


def _are_quotes_literal(record: list[str], lines: list[str], dialect: Dialect) -> bool:
    """Return whether `lines`, which parse as one `record`, are in fact complete, unquoted rows."""
    if len(lines) == 1 or dialect.separator == _NO_SEPARATOR:
        return dialect.has_literal_quotes
    # Tabs are rare in a text, so two complete rows are enough evidence.
    checked_lines = [lines[0], lines[-1]] if dialect.separator == "\t" else filter(None, lines)
    rows = [line.split(dialect.separator) for line in checked_lines]
    column_count = dialect.column_count or len(record)
    if column_count == 1 or any(len(cells) != column_count for cells in rows):
        return False
    # Prose contains commas too, so some column must also resemble the single-line rows.
    return dialect.separator == "\t" or any(
        all(
            (index, cell) in dialect.known_cells or parse_number(cell) is not None for cell in cells
        )
        for index, cells in enumerate(zip(*rows, strict=True))
    )


def is_tab_separated(text: str) -> bool:
    """Return whether `text` is a tab-separated table rather than prose."""
    non_empty_lines = [line for line in split_lines(text[:_SAMPLE_CHARACTERS]) if line.strip()]
    tabbed_count = sum("\t" in line.strip() for line in non_empty_lines)
    return tabbed_count >= 2 and tabbed_count >= 0.75 * len(non_empty_lines)


def _detect_separator(text: str, expected_columns: Collection[str]) -> str:
    sample = text[: text.find("\n", _SAMPLE_CHARACTERS) + 1 or None]
    if match := re.match(r'.*\n"1"([\t;, ])"', sample):  # R's row names, which have no header cell
        return match[1]
    scores = {}
    for separator in SEPARATORS:
        grid = iter_rows(split_lines(sample), Dialect(separator))
        rows = [cells for _, cells in grid if any(map(str.strip, cells))]
        if any(
            len(cells) > 1 and is_header_row(cells, expected_columns)
            for cells in rows[:MAX_HEADER_DEPTH]
        ):
            return separator
        scores[separator] = _score_separator(rows, separator)
    if is_header_row([sample.strip().partition("\n")[0].strip('"')], expected_columns):
        return _NO_SEPARATOR
    best_separator = max(SEPARATORS, key=scores.__getitem__)
    if scores[best_separator] >= 0.8:
        return best_separator
    return " " if _is_space_separated(sample) else _NO_SEPARATOR


def _is_space_separated(sample: str) -> bool:
    """Return whether all lines have the same word count, and some column is numeric."""
    rows = [line.split(" ") for line in split_lines(sample) if line]
    return (
        len(rows) > 2
        and len(set(map(len, rows))) == 1 < len(rows[0])
        and any(None not in map(parse_number, column[1:]) for column in zip(*rows, strict=True))
    )


def _score_separator(rows: list[list[str]], separator: str) -> float:
    """Return the fraction of rows, excluding title rows, that have the modal cell count."""
    length_counts = Counter(len(cells) for cells in rows if len(cells) > 1)
    if not length_counts:
        return 0
    column_count, row_count = length_counts.most_common(1)[0]
    title_count = next(i for i, cells in enumerate(rows) if len(cells) == column_count)
    # A space after each separator indicates prose, unless a column has only one-word values.
    if separator != "\t" and all(cell.startswith(" ") for cells in rows for cell in cells[1:]):
        columns = zip(*(cells for cells in rows if len(cells) == column_count), strict=True)
        if not any(all(len(cell.split()) == 1 for cell in column) for column in columns):
            return 0
    return row_count / (
        len(rows) - (title_count if title_count < min(MAX_HEADER_DEPTH, row_count) else 0)
    )
