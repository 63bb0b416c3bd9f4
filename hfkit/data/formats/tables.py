"""Read a file in any supported format, whole or as a stream of tables."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from itertools import chain, islice
from pathlib import Path
from typing import Any, TypeVar

from hfkit.data.formats import delimited
from hfkit.data.formats.arrow import iter_parquet_tables
from hfkit.data.formats.header import iter_grid_tables
from hfkit.data.formats.options import ReadOptions as ReadOptions
from hfkit.data.formats.records import add_nested_columns, parse_json, parse_json_lines
from hfkit.data.formats.records import convert_to_table as convert_to_table
from hfkit.data.formats.registry import RECORD_CONVERTERS, TEXT_PARSERS
from hfkit.data.formats.text import (
    CHUNK_BYTES,
    TEXT_SPLITTERS,
    TextFile,
    get_suffix,
    iter_text_blocks,
    read_text,
    split_lines,
)
from hfkit.data.formats.workbook import read_workbook
from hfkit.data.table import Table
from hfkit.errors import InputError

WORKBOOKS = (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods")
JSON_LINES = (".jsonl", ".ndjson")
TABLES = (".csv", ".tsv", ".parquet", ".json", *JSON_LINES, *WORKBOOKS, *TEXT_PARSERS)
_MIN_LAST_CHUNK_ROWS = 20  # so that total rows are in one chunk with some data rows

T = TypeVar("T")


def to_list(value: Any) -> list[Any]:
    """Return an option's value, which is None, a scalar or a sequence, as a list."""
    if value is None:
        return []
    return list(value) if isinstance(value, list | tuple) else [value]


def read_table(path: Path, read_options: ReadOptions) -> Table:
    """Read the file at `path`, or at least its first `read_options.limit` rows."""
    chunk_size = CHUNK_BYTES if read_options.limit else None
    return next(iter_tables(path, replace(read_options, chunk_size=chunk_size)))


def iter_tables(path: Path, read_options: ReadOptions) -> Iterator[Table]:
    """Yield the file at `path` as at least one table. Only plain text may have no rows."""
    tables: Iterator[Table]
    suffix = get_suffix(path)
    if suffix in WORKBOOKS:
        tables = iter([read_workbook(path, read_options)])
    elif suffix == ".parquet":
        tables = iter_parquet_tables(path, read_options)
    elif suffix in (".json", *TEXT_PARSERS) or read_options.text_unit in ("paragraphs", "none"):
        tables = iter([parse_table(read_text(path, read_options.encoding), read_options)])
    else:
        is_streamed = bool(read_options.chunk_size) and not read_options.is_accumulated
        blocks = iter_text_blocks(path, read_options.encoding, is_streamed)
        tables = _parse_blocks(next(blocks), blocks, read_options)
    first = next(tables, None)
    if first is None or not (first.rows or first.is_plain_text):
        raise InputError(f"{first.name if first else path} has no rows of data.")
    for table in chain([first], tables):
        yield apply_read_options(table, read_options)


def apply_read_options(table: Table, read_options: ReadOptions) -> Table:
    """Return `table` with the dotted columns and the decimal separator of `read_options`."""
    return replace(add_nested_columns(table, read_options.columns), decimal=read_options.decimal)


def parse_table(file: TextFile, read_options: ReadOptions) -> Table:
    """Parse the text of `file` as one table."""
    read_options = replace(read_options, chunk_size=None)
    return next(_parse_blocks(file, iter(()), read_options))


def _parse_blocks(
    first: TextFile, rest: Iterator[TextFile], read_options: ReadOptions
) -> Iterator[Table]:
    """Parse a text file in the format that its suffix or its `first` block indicates."""
    name, suffix, unit = first.name, get_suffix(Path(first.name)), read_options.text_unit
    lines = chain.from_iterable(split_lines(block.text) for block in chain([first], rest))
    parse_file = read_options.custom_parser
    tables: Iterable[Table]
    if (
        unit
        and suffix not in TABLES
        and not read_options.columns
        and not (unit == "auto" and delimited.is_tab_separated(first.text))
    ):
        texts = lines if unit in ("auto", "lines") else TEXT_SPLITTERS[unit](first.text)
        tables = _iter_text_tables(name, iter(texts), read_options)
    elif parse_file and (table := parse_file(first)):
        if remainder := "".join(block.text for block in rest):
            whole_file = replace(first, text=first.text + remainder, notes=[])
            table = parse_table(whole_file, read_options)
        tables = [replace(table, is_converted=True)]
    elif suffix in TEXT_PARSERS:
        tables = [replace(TEXT_PARSERS[suffix](first), is_converted=True)]
    elif suffix in (".json", *JSON_LINES) or first.text[:1000].lstrip().startswith('{"'):
        tables = (
            _convert_records(add_nested_columns(table, read_options.columns))
            for table in _parse_json_blocks(first, lines, read_options)
        )
    else:
        dialect = delimited.detect_dialect(first.text, read_options.columns)
        chunks = _iter_chunks(delimited.iter_rows(lines, dialect), read_options)
        tables = (
            replace(table, uses_semicolons=dialect.separator == ";")
            for table in iter_grid_tables(name, chunks, read_options.header, read_options.columns)
        )
    for index, table in enumerate(tables):
        yield table if index else replace(table, notes=first.notes + table.notes)


def _iter_text_tables(
    name: str, texts: Iterator[str], read_options: ReadOptions
) -> Iterator[Table]:
    end = 1
    for chunk, is_partial in _iter_chunks(texts, read_options):
        rows = [[text] for text in chunk]
        lines = range(end, end := end + len(rows))
        yield Table(name, ["text"], rows, lines, is_plain_text=True, is_partial=is_partial)


def _parse_json_blocks(
    first: TextFile, lines: Iterator[str], read_options: ReadOptions
) -> Iterator[Table]:
    is_whole_file = len(first.text) < (read_options.chunk_size or CHUNK_BYTES) / 2
    if is_whole_file or get_suffix(Path(first.name)) == ".json":
        yield parse_json(first)
        return
    for chunk, is_partial in _iter_chunks(enumerate(lines, 1), read_options):
        yield replace(parse_json_lines(first.name, chunk), is_partial=is_partial)


def _convert_records(table: Table) -> Table:
    converted = next(filter(None, (convert(table) for convert in RECORD_CONVERTERS)), table)
    return replace(converted, is_partial=table.is_partial, is_converted=converted is not table)


def _iter_chunks(
    items: Iterator[T], read_options: ReadOptions
) -> Iterator[tuple[Iterable[T], bool]]:
    """Yield at least one chunk of `items`, each with whether another follows."""
    chunk, size = list[T](), 0
    for item in items if read_options.chunk_size else ():
        chunk.append(item)
        size += len(str(item))
        if size >= (read_options.chunk_size or 0) and len(chunk) >= (read_options.limit or 0):
            following = list(islice(items, _MIN_LAST_CHUNK_ROWS))
            if len(following) == _MIN_LAST_CHUNK_ROWS:
                yield chunk, True
                chunk, size = [], 0
            chunk += following
    yield chain(chunk, items), False
