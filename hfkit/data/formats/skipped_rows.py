"""Find the rows below a header that are not data: second headers, repeated headers and totals."""

import re
from collections.abc import Sequence
from typing import Any

from hfkit.data.columns import normalize_name
from hfkit.data.table import format_cell, parse_number

NumberedRow = tuple[int, list[Any]]  # line number, cells

_MAX_FOOTER_ROWS = 8
_TOTAL_LABEL = re.compile(
    r"\b((sub)?totals?|sum|average|avg|mean|median|std|stdev|sd|min|max|count"
    r"|yhteensä|yht|(väli)?summa|keskiarvo|ka|mediaani|keskihajonta|lukumäärä"
    r"|totalt|medel(värde)?|genomsnitt|standardavvikelse|antal|(ال)?(مجموع|[إا]جمالي|متوسط|وسيط))\b"
)
_DATE_OR_TIME = re.compile(r"(\d+[-./]\d+[-./]\d|\d+:\d)[-+./:\dA-Z ]*")
_ANNOTATION = re.compile(r"|[(\[].*[)\]]|(Open-Ended )?Response")  # the last is SurveyMonkey's


def list_non_empty(cells: Sequence[Any]) -> list[str]:
    """Return the non-empty `cells` as stripped strings."""
    return [text for cell in cells if (text := format_cell(cell).strip())]


def find_repeated_headers(header: list[Any], body: list[NumberedRow]) -> list[int]:
    """Return the line numbers of the rows that equal `header`, except for case and a BOM."""

    def normalize_cell(cell: Any) -> str:
        return format_cell(cell).strip('\ufeff" ').casefold()

    names = list(map(normalize_cell, header))
    return [
        line
        for line, cells in (body if names else ())
        if normalize_cell(cells[-1]) == names[-1] and list(map(normalize_cell, cells)) == names
    ]


def find_metadata_rows(header: list[Any], body: list[NumberedRow]) -> list[int]:
    """Return the line numbers of the further header rows, such as units, that begin `body`."""
    for count in (2, 1):
        rows = [cells for _, cells in body[:count]]
        if rows and all(text.startswith('{"ImportId"') for text in list_non_empty(rows[-1])):
            return [line for line, _ in body[:count]]  # Qualtrics
    numeric_cells, has_text = [], False  # of the first row, by the type of the column below
    columns = zip(*(cells for _, cells in body[:1000]), strict=False)
    for name, (first_cell, *cells) in zip(header, columns, strict=False):
        text, values = format_cell(first_cell).strip(), list_non_empty(cells)
        if _is_numeric(text) or (text in values and not _ANNOTATION.fullmatch(text)):
            return []
        if values[1:] and sum(map(_is_numeric, values)) >= 0.9 * len(values):
            numeric_cells.append(text)
        elif text != name and not _ANNOTATION.fullmatch(text):  # a merged header repeats its name
            has_text = True
    # Beside a text, a blank, NA or the same phrase twice is a missing answer, not a name.
    names = {text for text in numeric_cells if len(text) > 4}
    is_header = len(names) == len(numeric_cells) > 1 if has_text else any(numeric_cells)
    return [body[0][0]] if is_header else []


def _is_numeric(text: str) -> bool:
    return parse_number(text.removesuffix("%")) is not None or bool(_DATE_OR_TIME.fullmatch(text))


def find_total_rows(body: list[NumberedRow]) -> list[int]:
    """Return the line numbers of a footer that summarizes `body`, and then of its subtotals."""
    end = len(body)
    while end > max(2, len(body) - _MAX_FOOTER_ROWS) and (
        _has_total_label(cells := body[end - 1][1]) or all(map(_is_numeric, list_non_empty(cells)))
    ):
        end -= 1
    if end == len(body):
        return []
    labeled_lines = {line for line, cells in body if _has_total_label(cells)}
    data = [cells for line, cells in body[:end] if line not in labeled_lines]
    for index in range(end, len(body)) if data else ():
        if _is_total_row(cells := body[index][1], data):
            return _find_subtotals(body[:index], labeled_lines) + [line for line, _ in body[index:]]
        if not _has_total_label(cells):
            data.append(cells)
    return []


def _find_subtotals(body: list[NumberedRow], labeled_lines: set[int]) -> list[int]:
    """Return those of `labeled_lines` that summarize the rows since the previous one."""
    lines, group = [], list[list[Any]]()
    for line, cells in body:
        if line not in labeled_lines:
            group.append(cells)
            continue
        if group[1:] and _is_total_row(cells, group):
            lines.append(line)
        group = []
    return lines


def _has_total_label(cells: list[Any]) -> bool:
    """Return whether `cells` has only short texts, and a word such as Total among them."""
    texts = list_non_empty(cells)
    return all(len(text.split(maxsplit=3)) <= 3 for text in texts) and bool(
        _TOTAL_LABEL.search(normalize_name(" ".join(texts)))
    )


def _is_total_row(cells: list[Any], data: list[list[Any]]) -> bool:
    """Return whether a number in `cells` summarizes its column of `data`.

    A word is no evidence by itself: "Average" is also a review, and "mean" an entry of a lexicon.
    """
    has_label = _has_total_label(cells)
    is_sparse = len(list_non_empty(cells)) < min(len(list_non_empty(row)) for row in data[-10:])
    for index, number in enumerate(map(parse_number, cells)):
        if number is None or not (has_label or is_sparse):
            continue
        numbers = (parse_number(row[index]) for row in data if row[index:])
        if not (values := [value for value in numbers if value is not None]):
            continue
        is_rounded = number not in values or (has_label and is_sparse)
        decimal_count = len(format_cell(number).partition(".")[2]) if is_rounded else 9
        error = min(abs(number - sum(values) / divisor) for divisor in (1, len(values)))
        # These also detect a count, a median, and a total of more rows than `data` has.
        is_outlier = abs(number) > 2 * max(map(abs, values))
        is_mean = bool(number % 1) and (is_sparse or not any(value % 1 for value in values))
        if error <= 0.51 * 10**-decimal_count or (has_label and (is_outlier or is_mean)):
            return True
    return False
