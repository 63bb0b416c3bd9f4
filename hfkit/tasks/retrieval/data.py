"""Reading a corpus, queries and relevance judgments."""

import os
import random
import re
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from hfkit.data.columns import QUESTION
from hfkit.data.formats.tables import ReadOptions, read_table
from hfkit.data.load import (
    UNSPLIT,
    RawDataset,
    infer_split_name,
    list_data_files,
    list_test_splits,
)
from hfkit.data.table import Table, select_text_column
from hfkit.errors import InputError
from hfkit.progress import pluralize, quote_user_text
from hfkit.tasks.retrieval.collection import Collection, Query
from hfkit.tasks.retrieval.pairs import build_from_pairs
from hfkit.tasks.retrieval.trec import group_qrels, read_qrels

DOCUMENT_ID_ALIASES = "docid doc_id document_id pid corpus-id _id id tunniste"
QUERY_ID_ALIASES = "qid query_id query-id _id id tunniste"
_CORPUS, _QUERIES = "corpus", "queries"
FILE_STEMS = {_CORPUS: "corpus collection documents docs", _QUERIES: "queries topics"}


def read_qrels_directory(data: Any, read_options: ReadOptions) -> RawDataset | None:
    """Read a directory with a corpus, queries and qrels, or return None for other `data`.

    The tables are "corpus", "queries", and the qrels of each split.
    """
    if not isinstance(data, str | os.PathLike):
        return None
    directory = Path(data).expanduser()
    if directory.is_file() and "qrel" in directory.name.lower():
        raise InputError(f"Set --data to the directory with the corpus, the queries and {data}.")
    entries = list_data_files(directory) if directory.is_dir() else []
    qrels_paths = [
        path
        for entry in entries
        if "qrel" in entry.name.lower()
        for path in (list_data_files(entry) if entry.is_dir() else [entry])
    ]
    if not qrels_paths:
        return None
    tables, read_options = {}, replace(read_options, custom_parser=None, columns=())
    for role, stems in FILE_STEMS.items():
        paths = [
            path
            for path in entries
            if re.split("[._-]", path.name.lower())[0] in stems.split() and path not in qrels_paths
        ]
        if len(paths) != 1:
            raise InputError(
                f"{data} has qrels, so it needs one file named {role}, such as {role}.jsonl or "
                f"{role}.tsv, with an id and a text in each row. It has {len(paths)}."
            )
        tables[role] = read_table(paths[0], read_options)
    for path in qrels_paths:
        if (split := infer_split_name(path.name) or UNSPLIT) in tables:
            raise InputError(f"{tables[split].name} and {path} are qrels of one split. Keep one.")
        tables[split] = read_qrels(path, read_options.encoding)
    return RawDataset(str(data), tables)


def build_collection(tables: dict[str, Table], text_columns: Sequence[str | int]) -> Collection:
    """Interpret `tables`, from `read_qrels_directory` or with a question and an answer in each row.

    `text_columns` is empty, or names the query column and the document column.
    """
    notes = [note for table in tables.values() for note in table.notes]
    if _CORPUS not in tables:
        return build_from_pairs(tables, text_columns, notes)
    if text_columns:
        raise InputError("--text names the columns of a table of pairs, but --data has qrels.")
    documents = _read_texts_by_id(tables[_CORPUS], DOCUMENT_ID_ALIASES)
    query_texts = _read_texts_by_id(tables[_QUERIES], QUERY_ID_ALIASES)
    splits = {}
    for split, table in tables.items():
        if split in FILE_STEMS:
            continue
        qrels = group_qrels(table)
        queries = [Query(name, query_texts.get(name, ""), qrels[name]) for name in qrels]
        positives = dict.fromkeys(name for query in queries for name in query.positives)
        for names, known, role in ((positives, documents, _CORPUS), (qrels, query_texts, _QUERIES)):
            if missing := [name for name in names if name not in known]:
                message = (
                    f"{tables[role].name} has no text for {pluralize(len(missing), 'id')} of "
                    f"{table.name}: {format_ids(missing)}."
                )
                if len(missing) == len(names):
                    raise InputError(f"{message} Use the same ids in both files.")
                notes.append(f"{message} Those judgments count as not retrieved.")
        splits[split] = queries
    return Collection(documents, splits, notes, has_qrels=True)


def select_test_tables(source: RawDataset) -> tuple[dict[str, Table], str]:
    """Return the tables of `source` that an evaluation needs, and the name of its test split."""
    split = list_test_splits([name for name in source.splits if name not in FILE_STEMS])[0]
    if _CORPUS not in source.splits:  # the documents of all the splits form the corpus
        return source.splits, split
    return {name: source.splits[name] for name in (*FILE_STEMS, split)}, split


def sample_queries(queries: list[Query], limit: int | None, seed: int) -> list[Query]:
    """Return at most `limit` random `queries`, in their order."""
    if not limit or limit >= len(queries):
        return queries
    return [queries[i] for i in sorted(random.Random(seed).sample(range(len(queries)), limit))]


def format_ids(ids: Sequence[str]) -> str:
    """Return the first five `ids`, for a note."""
    return ", ".join(quote_user_text(name, 40) for name in ids[:5]) + (", …" if ids[5:] else "")


def find_id_column(table: Table, aliases: str) -> int | None:
    """Return the index of the column named in `aliases`, or the first of two unnamed columns."""
    is_unnamed_pair = len(table.columns) == 2 and all(map(str.isdecimal, table.columns))
    return 0 if is_unnamed_pair else table.find_column_by_alias(aliases)


def read_ids(table: Table, column: int) -> list[str]:
    """Return the ids in `column`. Raise InputError if one is repeated."""
    ids, seen_ids = [name.strip() for name in table.get_texts(column)], set()
    for index, name in enumerate(ids):
        if name and name in seen_ids:
            raise InputError(f"{table.format_location(index)} repeats the id {name!r}. Change it.")
        seen_ids.add(name)
    return ids


def read_titled_texts(table: Table, text_column: int) -> list[str]:
    """Return the texts of `text_column`, each after its row's `title`, if the table has any."""
    columns = dict.fromkeys([table.find_column_by_alias("title"), text_column])
    parts = zip(*(table.get_texts(column) for column in columns if column is not None), strict=True)
    return [" ".join(row).strip() for row in parts]


def _read_texts_by_id(table: Table, id_aliases: str) -> dict[str, str]:
    """Return the non-blank texts by id."""
    id_column = find_id_column(table, id_aliases) or 0
    default = 1 - id_column if len(table.columns) == 2 else table.find_column_by_alias(QUESTION)
    texts = read_titled_texts(table, select_text_column(table, None, default)[0])
    return {
        name: text for name, text in zip(read_ids(table, id_column), texts, strict=True) if text
    }
