"""The file formats of trec_eval: relevance judgments (qrels) and runs."""

import math
import re
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from hfkit.data.formats.text import read_text, split_lines
from hfkit.data.table import Table
from hfkit.errors import InputError
from hfkit.files import write_text

RUN_SUFFIXES = (".trec", ".run")
QRELS_COLUMNS = ["query-id", "corpus-id", "score"]

Qrels = dict[str, dict[str, int]]  # grades, by query id and document id
Run = dict[str, dict[str, float]]  # scores, by query id and document id


def read_qrels(path: Path, encoding: str | None) -> Table:
    """Return the QRELS_COLUMNS of a file with TREC's four columns, or with BEIR's three."""
    file, rows, line_numbers = read_text(path, encoding), list[list[Any]](), []
    for line_number, line in enumerate(split_lines(file.text), 1):
        fields = _split_fields(line)
        is_header = not rows and not any(map(str.isdigit, "".join(fields[-1:])))
        if not fields or is_header:
            continue
        if len(fields) not in (3, 4) or not re.fullmatch(r"-?\d+(\.0*)?", fields[-1]):
            raise InputError(
                f"Line {line_number} of {file.name} is not a relevance judgment. Expected "
                "QUERY_ID [0] DOCUMENT_ID GRADE, where GRADE is an integer."
            )
        rows.append([fields[0], fields[-2], int(float(fields[-1]))])
        line_numbers.append(line_number)
    if not rows:
        raise InputError(f"{file.name} has no relevance judgments.")
    return Table(file.name, QRELS_COLUMNS, rows, line_numbers, file.notes)


def group_qrels(table: Table) -> Qrels:
    """Return the grades of a table from `read_qrels`. Raise InputError if two conflict."""
    qrels: Qrels = {}
    for index, (query_id, document_id, grade) in enumerate(table.rows):
        if qrels.setdefault(query_id, {}).setdefault(document_id, grade) != grade:
            raise InputError(
                f"{table.format_location(index)} has a second, different grade for the query "
                f"{query_id!r} and the document {document_id!r}. Remove one."
            )
    return qrels


def read_run(path: Path, encoding: str | None) -> Run:
    """Return the scores of the TREC run at `path`. Like trec_eval, ignore its rank column."""
    file, run = read_text(path, encoding), Run()
    for line_number, line in enumerate(split_lines(file.text), 1):
        if not (fields := line.split()):
            continue
        try:
            query_id, _, document_id, _, score_text, _ = fields
            score = float(score_text)
        except ValueError:
            score = math.nan
        if math.isnan(score):
            raise InputError(
                f"Line {line_number} of {file.name} is not a line of a TREC run. Expected "
                "QUERY_ID Q0 DOCUMENT_ID RANK SCORE TAG, where SCORE is a number."
            )
        if document_id in run.setdefault(query_id, {}):
            raise InputError(
                f"Line {line_number} of {file.name} repeats the document {document_id!r} for the "
                f"query {query_id!r}. Remove one of the lines."
            )
        run[query_id][document_id] = score
    return run


def write_run(path: Path, hits: Iterable[tuple[str, str, int, float]], tag: str) -> None:
    """Write a TREC run named `tag`. A hit is a query id, a document id, a rank and a score."""
    lines = []
    for query_id, document_id, rank, score in hits:
        for name in (query_id, document_id):
            if name.split() != [name]:
                raise InputError(
                    f"A TREC run cannot hold the id {name!r}, which is empty or has whitespace. "
                    "Change the id, or set --out to a table such as hits.csv."
                )
        lines.append(f"{query_id} Q0 {document_id} {rank} {score} {tag}\n")
    write_text(path, "".join(lines))


def _split_fields(line: str) -> list[str]:
    """Split at tabs if they separate all the fields, since an id can then have spaces."""
    fields = [field.strip() for field in line.strip().split("\t")]
    if len(fields) < 3:
        fields = line.split()
    return fields if len(fields) > 2 else re.findall(r"[^\s,;]+", line)
