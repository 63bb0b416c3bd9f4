"""Read Parquet files and Datasets as tables whose cells stay in Arrow memory."""

import json
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

from hfkit.data.cells import ArrowRows
from hfkit.data.formats.options import ReadOptions
from hfkit.data.formats.text import open_binary, read_bytes
from hfkit.data.table import Table
from hfkit.errors import InputError, format_first_line

_BATCH_ROWS = 10_000


def convert_arrow(content: Any, name: str, first_record: int = 1) -> Table:
    """Wrap the pyarrow Table or RecordBatch `content`, whose rows count from `first_record`.

    The ids of a `ClassLabel` column read as its names, and the hidden label -1 as None.
    """
    metadata = json.loads((content.schema.metadata or {}).get(b"huggingface", "{}"))
    class_names = {}
    for column, feature in (metadata.get("info", {}).get("features") or {}).items():
        item = feature[0] if isinstance(feature, list) else feature.get("feature", feature)
        if isinstance(item, dict) and item.get("_type") == "ClassLabel":
            class_names[column] = dict(enumerate(item["names"]))
    records = range(first_record, first_record + len(content))
    rows = ArrowRows(content, class_names)
    return Table(name, content.column_names, rows, records, unit="Record")


def iter_parquet_tables(path: Path, read_options: ReadOptions) -> Iterator[Table]:
    """Yield the file at `path` as one table, or in batches if `read_options.chunk_size` is set."""
    import pyarrow.parquet

    try:
        if not read_options.chunk_size:
            file = pyarrow.parquet.ParquetFile(pyarrow.BufferReader(read_bytes(path)))
            yield convert_arrow(file.read(), str(path))
            return
        with open_binary(path) as binary:
            file, row_count = pyarrow.parquet.ParquetFile(binary), 0
            for batch in file.iter_batches(max(_BATCH_ROWS, read_options.limit or 0)):
                table = convert_arrow(batch, str(path), row_count + 1)
                row_count += len(batch)
                yield replace(table, is_partial=row_count < file.metadata.num_rows)
    except pyarrow.ArrowException as error:
        raise InputError(f"Cannot read {path} as Parquet: {format_first_line(error)}.") from error
