"""Converting the input keywords of a public function to the reader's options."""

from collections.abc import Mapping
from typing import Any

from hfkit.data.formats.tables import ReadOptions, to_list
from hfkit.options import DECIMAL_SEPARATORS, InputOptions, build_options


def parse_input_options(
    keywords: Mapping[str, Any], *columns: Any
) -> tuple[ReadOptions, int | None]:
    """Return the ReadOptions and the validated `limit` from the InputOptions in `keywords`.

    `columns` are the columns that the caller named, which identify the header row.
    """
    options = build_options(InputOptions, keywords)
    column_names = [str(column) for column in columns if column is not None]
    decimal = DECIMAL_SEPARATORS.get(options.decimal or "")
    read_options = ReadOptions(
        options.encoding, to_list(options.sheet), options.header, column_names, decimal=decimal
    )
    return read_options, options.limit
