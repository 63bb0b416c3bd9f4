"""Read word vector benchmarks: analogies, or word pairs with human similarity scores."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from hfkit.data.formats.tables import TABLES, ReadOptions, convert_to_table, parse_table, read_table
from hfkit.data.formats.text import get_suffix, read_text, split_lines
from hfkit.data.language import normalize_word
from hfkit.data.sentence_pairs import read_scored_pairs
from hfkit.data.table import parse_number
from hfkit.errors import InputError


@dataclass(frozen=True)
class WordBenchmark:
    name: str
    rows: list[tuple[str, ...]]  # normalized words: a pair, or "a is to b as c is to d"
    gold_scores: list[Any]  # each row's section, or its score
    notes: list[str]


def read_word_benchmark(
    data: Any, text_columns: Sequence[Any], label_columns: Sequence[Any], read_options: ReadOptions
) -> WordBenchmark:
    """Read a file or table as analogies if it has four word columns, or else as scored pairs."""
    if not (table := convert_to_table(data)):
        path = Path(data)
        if get_suffix(path) in set(TABLES) - {".csv", ".tsv"}:
            table = read_table(path, read_options)
        else:
            file = read_text(path, read_options.encoding)
            lines = ["" if line.startswith("#") else line for line in split_lines(file.text)]
            cells = next((line.split() for line in lines if line.strip() and line[0] != ":"), [])
            if (
                len(cells) == 4
                and parse_number(cells[3]) is None
                and get_suffix(path) not in TABLES
            ):
                return _parse_analogies(file.name, lines, file.notes)
            table = parse_table(replace(file, text="\n".join(lines)), read_options)
    columns = [
        index
        for index in range(len(table.columns))
        if index not in table.find_columns_by_role("id")
    ]
    numbers = (parse_number(row[column]) for row in table.rows[:100] for column in columns)
    if len(columns) == 4 and all(number is None for number in numbers):
        analogy_lines = list(map(" ".join, zip(*map(table.get_texts, columns), strict=True)))
        return _parse_analogies(table.name, analogy_lines, table.notes)
    pairs, notes = read_scored_pairs(table, text_columns, label_columns)
    rows = [tuple(normalize_word(word.strip()) for word in pair.texts) for pair in pairs]
    return WordBenchmark(table.name, rows, [pair.label for pair in pairs], notes)


def _parse_analogies(name: str, lines: list[str], notes: list[str]) -> WordBenchmark:
    rows, sections, section = [], [], "all"
    for line_number, line in enumerate(lines, 1):
        if line.startswith(":"):
            section = line[1:].strip()
        elif len(row := tuple(normalize_word(line).split())) == 4:
            rows.append(row)
            sections.append(section)
        elif row:
            raise InputError(
                f"Line {line_number} of {name} has {len(row)} words; an analogy has four."
            )
    return WordBenchmark(name, rows, sections, notes)
