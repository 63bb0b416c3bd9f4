"""Read a command's input texts from arguments, a file, a table or the Hub."""

import math
import os
import re
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from itertools import islice
from pathlib import Path
from statistics import median
from typing import Any

from hfkit.data.formats.tables import ReadOptions, apply_read_options, convert_to_table
from hfkit.data.formats.text import TEXT_SPLITTERS, split_paragraphs
from hfkit.data.load import get_test_split, load_dataset
from hfkit.data.projection import read_columns
from hfkit.data.table import Table, select_text_column
from hfkit.errors import InputError, check_choice


@dataclass(frozen=True)
class TextCollection:
    """Texts in input order, including blank ones."""

    name: str
    texts: list[str]
    notes: list[str] = field(default_factory=list)
    from_lines: bool = False
    is_partial: bool = False  # the source has more texts


def read_texts(
    texts: Any,
    file: str | os.PathLike[str] | None,
    data: Any,
    column: str | int | None,
    split: str | None,
    read_options: ReadOptions,
) -> TextCollection:
    """Read exactly one of `texts`, `file` and `data`, of which the test split is used.

    `column` selects a table's text column. `split` is a key of `TEXT_SPLITTERS`. Reading may stop
    after `read_options.limit` non-blank texts.
    """
    if sum(source is not None for source in (texts, file, data)) != 1:
        raise InputError("Give the texts in one way: as arguments, with --file or with --data.")
    source = next(value for value in (texts, file, data) if value is not None)
    read_options = set_text_unit(read_options, split)
    if isinstance(source, os.PathLike) or (texts is None and isinstance(source, str)):
        limit = read_options.limit if split != "none" and str(source) != "-" else None
        row_limit = limit and 4 * limit + 100  # allows for blank rows
        while True:
            options = replace(read_options, limit=row_limit, test_only=bool(limit))
            table = (
                _read_text_column(Path(source), column, options)
                if data is None
                else get_test_split(load_dataset(data, options))
            )
            collection = extract_texts(table, column, split)
            if not table.is_partial or sum(map(bool, map(str.strip, collection.texts))) > (
                limit or 0
            ):
                break
            row_limit = 10 * len(table.rows)
    elif source_table := convert_to_table(source):
        collection = extract_texts(apply_read_options(source_table, read_options), column)
    else:
        strings = to_strings(source, "text")
        names = filter(is_file_name, strings[:10])
        notes = [f"Treated {name} as a text. To read that file, use --file." for name in names]
        if split in ("lines", "paragraphs"):
            strings = [part for text in strings for part in TEXT_SPLITTERS[split](text)]
        collection = TextCollection("the given texts", strings, notes)
    if split == "none" and len(collection.texts) > 1:
        joined = "".join(text if text.endswith("\n") else text + "\n" for text in collection.texts)
        return replace(collection, texts=[joined])
    return collection


def _read_text_column(path: Path, column: str | int | None, read_options: ReadOptions) -> Table:
    return read_columns(path, read_options, lambda table: [select_text_column(table, column)[0]])


def set_text_unit(read_options: ReadOptions, split: str | None) -> ReadOptions:
    """Return `read_options` for plain text that is divided by `split`, the option --split."""
    if split is not None:
        check_choice("--split", split, TEXT_SPLITTERS)
    return replace(read_options, text_unit=split or "auto")


def to_strings(source: Any, noun: str) -> list[str]:
    """Validate a string or an iterable of strings, and return a list.

    None and NaN become empty strings, like empty cells. `noun` names an item in errors.
    """
    items = source if isinstance(source, Iterable) and not isinstance(source, str) else [source]
    strings = [
        "" if text is None or (isinstance(text, float) and math.isnan(text)) else text
        for text in items
    ]
    for position, text in enumerate(strings, 1):
        if not isinstance(text, str):
            raise InputError(f"Expected a string as {noun} {position}, got {type(text).__name__}.")
        try:
            text.encode()
        except UnicodeEncodeError as error:
            raise InputError(
                f"The {noun} {position} is not valid Unicode. Is the terminal set to UTF-8?"
            ) from error
    return strings


def is_file_name(text: str) -> bool:
    """Return whether `text` is probably a file name that was passed as a text."""
    if re.fullmatch(r"\S+\.(txt|csv|tsv|jsonl|xlsx)", text):
        return True
    return "." in text and os.path.isfile(text)  # noqa: PTH113  (Path raises on a long text)


def extract_texts(
    table: Table, column: str | int | None, split: str | None = None, unwrap: bool = False
) -> TextCollection:
    """Return the texts of `column`, which is inferred if None.

    `split` is the unit by which plain text was read. If it is None, `unwrap` joins the lines of a
    hard-wrapped file into paragraphs.
    """
    if not table.rows:
        return TextCollection(table.name, [])
    column_index, notes = select_text_column(table, column)
    texts = to_strings(table.get_texts(column_index), "text")
    if table.is_plain_text and split is None:
        lines, texts = iter(texts), []
        for name, line_count in Counter(table.origins or [table.name] * len(table.rows)).items():
            file_texts = list(islice(lines, line_count))
            if unwrap and _is_hard_wrapped(file_texts):
                file_texts = split_paragraphs("\n".join(file_texts))
                notes.append(f"Joined the hard-wrapped lines of {name}; --split lines overrides.")
            elif _is_hard_wrapped(file_texts):
                notes.append(f"{name} looks hard-wrapped: --split paragraphs joins its lines.")
            texts += file_texts
    from_lines = table.is_plain_text and split in (None, "lines")
    return TextCollection(table.name, texts, notes, from_lines, table.is_partial)


def _is_hard_wrapped(texts: list[str]) -> bool:
    lines = [line for text in texts[:2000] if (line := text.strip())]
    if len(lines) < 20 or max(map(len, lines)) > 100:
        return False
    return median(map(len, lines)) > 50 and median(text[-1].isalpha() for text in lines) > 0.5
