"""Conversion of typed cells to the values that an output format can store."""

import base64
import json
import math
from datetime import timedelta
from typing import Any


class ErrorCell(str):
    """A spreadsheet error such as `#N/A`: an empty text as input, and its `code` as output."""

    code: str

    @staticmethod
    def from_code(code: str) -> "ErrorCell":
        """Return the cell that a spreadsheet displays as `code`."""
        cell = ErrorCell()
        cell.code = code
        return cell


def restore_error_code(cell: Any) -> Any:
    """Return the code of an ErrorCell, and any other cell unchanged."""
    return cell.code if isinstance(cell, ErrorCell) else cell


def to_json_value(cell: Any) -> Any:
    """Return `cell` as strict JSON types. NaN becomes None, and a type that JSON lacks a string."""
    if isinstance(cell, str | int | None):
        return restore_error_code(cell)
    if isinstance(cell, float):
        return cell if math.isfinite(cell) else None if math.isnan(cell) else str(cell)
    if isinstance(cell, dict):
        return {str(key): to_json_value(value) for key, value in cell.items()}
    if isinstance(cell, list | tuple):
        return list(map(to_json_value, cell))
    if isinstance(cell, timedelta):
        return _format_duration(cell)
    if isinstance(cell, bytes):
        return base64.b64encode(cell).decode()
    return to_json_value(cell.tolist()) if hasattr(cell, "tolist") else str(cell)


def to_scalar(cell: Any) -> str | float | None:
    """Like `to_json_value`, but return a list or a dict as its JSON text."""
    value = to_json_value(cell)
    return json.dumps(value, ensure_ascii=False) if isinstance(value, list | dict) else value


def _format_duration(duration: timedelta) -> str:
    """Return hours and minutes as a spreadsheet displays them, such as 36:00, and any seconds."""
    minutes, remainder = divmod(abs(duration), timedelta(minutes=1))
    text = f"{'-' if duration.days < 0 else ''}{minutes // 60}:{minutes % 60:02}"
    if remainder:
        text += f":{remainder.total_seconds():09.6f}".rstrip("0").removesuffix(".")
    return text
