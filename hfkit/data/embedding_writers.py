"""Streaming embeddings to .npy or .parquet."""

from collections.abc import Iterable, Iterator
from itertools import chain
from pathlib import Path

import numpy as np

from hfkit.data.row_output import RowOutput
from hfkit.data.table import Table
from hfkit.files import write_atomically
from hfkit.results import deduplicate_names

EMBEDDING_FORMATS = (".npy", ".parquet")

EmbeddedChunk = tuple[Table, np.ndarray]  # rows, and their [row count, dimension] embeddings


def write_embeddings(output: RowOutput, chunks: Iterator[EmbeddedChunk]) -> None:
    """Write the embeddings as .npy, or as the column `embedding` after the input's columns."""
    if output.path.suffix.lower() == ".npy":
        _write_npy(output.path, chunks)
        return
    import pyarrow

    first_table, first_embeddings = first_chunk = next(chunks)
    rows = (
        [*row, embedding]
        for table, embeddings in chain([first_chunk], chunks)
        for row, embedding in zip(table.rows, embeddings, strict=True)
    )
    columns = deduplicate_names([*first_table.columns, "embedding"])
    vector_type = pyarrow.list_(pyarrow.float32(), first_embeddings.shape[1])
    output.write(first_table, columns, rows, **{columns[-1]: vector_type})


def _write_npy(path: Path, chunks: Iterable[EmbeddedChunk]) -> None:
    def write_header(row_count: int, dimension: int) -> None:
        # numpy pads the header, so its length does not depend on `row_count`.
        header = {"descr": "<f4", "fortran_order": False, "shape": (row_count, dimension)}
        np.lib.format.write_array_header_1_0(file, header)

    with write_atomically(path) as temporary_path, temporary_path.open("wb") as file:
        row_count = 0
        for _, embeddings in chunks:
            if not row_count:
                write_header(0, embeddings.shape[1])
            file.write(embeddings.astype("<f4").tobytes())
            row_count += len(embeddings)
        file.seek(0)
        write_header(row_count, embeddings.shape[1])
