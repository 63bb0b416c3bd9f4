"""Convert the cells of a table to texts, numbers and lists."""

import ast
import math
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

from hfkit.data.columns import get_column_role
from hfkit.errors import InputError

MAX_LINE_LENGTH = 10_000_000  # characters; a long novel has three million
# By decimal separator: the pattern, and the translation for `float`, which reads Arabic digits too.
_NUMBER_FORMATS = {
    decimal: (
        re.compile(
            rf"[-+−－]?((\d+|(?!0)\d{{1,3}}([{grouping}]\d{{3}})+)([{points}]\d*)?|[{points}]\d+)"
            r"([eE][-+]?\d+)?"
        ),
        str.maketrans(f"−－{points}", "--" + "." * len(points), grouping),
    )
    for decimal, points, grouping in (
        (".", ".٫．", ",，٬ \xa0\u202f"),
        (",", ",，", ".． \xa0\u202f"),
    )
}
_SPACE_BETWEEN_QUOTES = re.compile(r"""(?<=['"])\s+(?=['"])""")
_NUMERIC_ARRAY = re.compile(r"\[[-\d.\s]+\]")
_TUPLE_OR_SET = re.compile(r"""c?\((['"].*['"],?)\)|\{(['"].*['"])\}""")  # or R's c()
_ARRAY_REPR = re.compile(r"(?s)(?<=: )array\((\[.*?\])(,\s+dtype=\w+)?\)")
_SURROGATE = re.compile("[\ud800-\udfff]")
_BATCH_ROWS = 1000


@dataclass(frozen=True, eq=False)
class ArrowRows(Sequence[list[Any]]):
    """Read-only rows in Arrow memory, which become Python objects only when they are accessed."""

    content: Any  # a pyarrow Table or RecordBatch
    class_names: dict[str, dict[int, str]]  # by column name and class id

    def __len__(self) -> int:
        return len(self.content)

    def __getitem__(self, index: Any) -> Any:
        if isinstance(index, slice):
            return replace(self, content=self.content[index])
        return next(iter(replace(self, content=self.content.slice(range(len(self))[index], 1))))

    def __iter__(self) -> Iterator[list[Any]]:
        for start in range(0, len(self), _BATCH_ROWS):
            columns = map(
                self[start : start + _BATCH_ROWS].get_cells, range(self.content.num_columns)
            )
            yield from map(list, zip(*columns, strict=True))

    def get_cells(self, column: int) -> list[Any]:
        """Convert only the values of `column`."""
        cells = self.content.column(column).to_pylist()
        if not (names := self.class_names.get(self.content.column_names[column])):
            return cells
        return [
            list(map(names.get, cell)) if isinstance(cell, list) else names.get(cell)
            for cell in cells
        ]


def check_text(text: str, location: str) -> None:
    """Raise InputError, naming `location`, if `text` is too long or has an unpaired surrogate."""
    if len(text) > MAX_LINE_LENGTH:
        raise InputError(
            f"{location} has a text past the limit of {MAX_LINE_LENGTH:,} characters. Split it."
        )
    if match := _SURROGATE.search(text):
        raise InputError(
            f"{location} has the unpaired surrogate {match[0]!r}, which is half of a character "
            "such as an emoji. Remove it."
        )


def find_text_path(cell: Any) -> str:
    """Return the dotted path of the probable text in a nested `cell`, such as .0.content."""
    if isinstance(cell, list) and cell:
        return f".0{find_text_path(cell[0])}"
    if isinstance(cell, dict) and cell:
        key = max(cell, key=lambda key: (get_column_role(key) == "text", len(str(cell[key]))))
        return f".{key}{find_text_path(cell[key])}"
    return ""


def format_cell(cell: Any) -> str:
    """Return the cell as a string, which is empty for None and NaN."""
    if type(cell) is str:  # the common case
        return cell
    if isinstance(cell, float):  # pandas stores a column with missing values as floats
        return "" if math.isnan(cell) else str(int(cell) if cell.is_integer() else cell)
    return "" if cell is None else str(cell)


def parse_number(cell: Any) -> float | None:
    """Parse one number, or return None. For a column's values, use `Table.get_numbers`."""
    values = list_number_readings(cell)
    return min(values.values(), key=abs) if values else None


def list_number_readings(cell: Any) -> dict[str, float]:
    """Return the value of `cell` under each decimal separator with which it is a number."""
    text = format_cell(cell).strip()
    return {
        decimal: float(text.translate(translation))
        for decimal, (pattern, translation) in _NUMBER_FORMATS.items()
        if pattern.fullmatch(text) and (decimal == "." or isinstance(cell, str))
    }


def parse_list_cell(cell: Any) -> Any:
    """Parse a stringified list or dict, or convert an array to a list. Keep any other cell."""
    if hasattr(cell, "tolist") or isinstance(cell, tuple | set):  # as stored in a DataFrame
        return list(cell) if isinstance(cell, tuple | set) else cell.tolist()
    if isinstance(cell, dict):
        return {
            key: parse_list_cell(value) if hasattr(value, "tolist") else value
            for key, value in cell.items()
        }
    if isinstance(cell, str) and (match := _TUPLE_OR_SET.fullmatch(cell)):
        parsed = parse_list_cell(f"[{match[1] or match[2]}]")
        cell = parsed if isinstance(parsed, list) else cell
    if isinstance(cell, str) and cell.startswith(("[", "{")):
        # NumPy prints no commas, and Python would concatenate adjacent string literals.
        text = cell if re.search(r"""['"], ?['"]""", cell) else _SPACE_BETWEEN_QUOTES.sub(",", cell)
        text = _ARRAY_REPR.sub(r"\1", text)
        if _NUMERIC_ARRAY.fullmatch(text):
            text = f"[{','.join(text[1:-1].split())}]"
        with suppress(ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
            return ast.literal_eval(text)
    return cell
