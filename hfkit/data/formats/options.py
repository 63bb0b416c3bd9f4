"""The options that every reader receives."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from hfkit.data.formats.text import TextFile
from hfkit.data.table import Table


@dataclass(frozen=True)
class ReadOptions:
    """The user's options for reading a file. `header=None` infers whether there is one."""

    encoding: str | None = None
    sheets: Sequence[str] = ()
    header: bool | None = None
    columns: Sequence[str] = ()  # user-specified column names, which identify the header row
    custom_parser: Callable[[TextFile], Table | None] | None = None  # task-specific, tried first
    decimal: str | None = None  # "." or ",", for numbers such as 1,200
    # The rows of a text file that is not a table: a key of TEXT_SPLITTERS, or "auto" for its lines
    # unless they contain tabs. With None, every text file is a table.
    text_unit: str | None = None
    limit: int | None = None  # reading may stop after this many rows; see `Table.is_partial`
    chunk_size: int | None = None  # approximate characters per chunk; None reads the whole file
    is_accumulated: bool = False  # the caller keeps every chunk, so the size limit applies
    test_only: bool = False  # stream only the test splits of a Hub dataset that is not cached
