"""Reading tables of questions and answers as a corpus with judged queries."""

from collections.abc import Sequence

from hfkit.data.columns import ANSWER, NEGATIVE, PASSAGE, POSITIVE, QUESTION, normalize_name
from hfkit.data.table import Table, find_text_columns, parse_number
from hfkit.errors import InputError
from hfkit.progress import pluralize
from hfkit.tasks.retrieval.collection import Collection, Query
from hfkit.tasks.retrieval.trec import QRELS_COLUMNS

_DOCUMENT_ALIASES = f"{POSITIVE} {PASSAGE} document {ANSWER}"
_GRADE_ALIASES = "relevance relevant is_relevant grade label score"
_BOOLEANS = {"true": "1", "false": "0", "yes": "1", "no": "0"}


def _select_pair_columns(table: Table, text_columns: Sequence[str | int]) -> list[int]:
    if table.columns == QRELS_COLUMNS:
        raise InputError(f"Set --data to the directory with the corpus, queries and {table.name}.")
    columns = [table.get_column_index(column) for column in text_columns]
    if not columns:
        named = map(table.find_column_by_alias, (f"{QUESTION} anchor", _DOCUMENT_ALIASES))
        columns = [column for column in named if column is not None]
        if len(columns) < 2:
            query_column = table.find_column_by_alias(QUESTION)
            columns = sorted(find_text_columns(table), key=lambda column: column != query_column)
    if len(set(columns)) != 2:
        raise InputError(
            f"Cannot tell which columns of {table.name} are the query and the document. Name "
            f"both, as in --text question --text answer. {table.format_columns()}"
        )
    return columns


def _read_grades(table: Table, notes: list[str]) -> list[int]:
    """Return each row's relevance, which is 1 without a column of grades. Appends to `notes`."""
    if (column := table.find_column_by_alias(_GRADE_ALIASES)) is None:
        return [1] * len(table.rows)
    name, cells = table.columns[column], [c.strip().lower() for c in table.get_strings(column)]
    numbers = [parse_number(_BOOLEANS.get(cell, cell)) for cell in cells]
    grades = [int(number) for number in numbers if number is not None and number == int(number)]
    if len(grades) == len(cells):
        notes.append(f"Relevance column: {name}. A row whose value is 0 adds only a document.")
        return grades
    if len(set(cells)) > 2 and all(number is None for number in numbers):  # such as topics
        notes.append(f"Ignored the column {name}: every row counts as a relevant pair.")
        return [1] * len(cells)
    raise InputError(
        f"The column {name!r} of {table.name} looks like relevance, but not every value is an "
        "integer. Use 0 for an irrelevant pair and 1 or more for a relevant one, or rename it."
    )


def build_from_pairs(
    tables: dict[str, Table], text_columns: Sequence[str | int], notes: list[str]
) -> Collection:
    """Return the collection of `tables`, by split, with `notes` and further ones.

    Equal documents are one document, and equal questions are one query with all its answers.
    `text_columns` is empty, or names the query column and the document column.
    """
    documents: dict[str, tuple[str, str]] = {}  # the id and the text, by normalized text

    def add_document(text: str) -> str:
        return documents.setdefault(normalize_name(text), (str(len(documents) + 1), text.strip()))[
            0
        ]

    splits = {}
    for split, table in tables.items():
        columns, queries = _select_pair_columns(table, text_columns), dict[str, Query]()
        names = [table.columns[column] for column in columns]
        notes.append("Query column: {}. Document column: {}.".format(*names))
        incomplete_count, grades = 0, _read_grades(table, notes)
        for question, answer, grade in zip(*map(table.get_texts, columns), grades, strict=True):
            document_id = add_document(answer) if answer.strip() else None
            if not (question.strip() and document_id):
                incomplete_count += 1
            elif grade > 0:
                new_query = Query(str(len(queries) + 1), question.strip(), {})
                queries.setdefault(normalize_name(question), new_query).grades[document_id] = grade
        if not queries:
            raise InputError(f"{table.name} has no relevant pair of {names[0]!r} and {names[1]!r}.")
        if incomplete_count:
            rows = pluralize(incomplete_count, "row")
            notes.append(f"Made no query of {rows} of {table.name} with a blank cell.")
        if (column := table.find_column_by_alias(NEGATIVE)) is not None and column not in columns:
            notes.append(f"Added the texts of the column {table.columns[column]} to the corpus.")
            for text in filter(str.strip, table.get_texts(column)):
                add_document(text)
        splits[split] = list(queries.values())
    return Collection(dict(documents.values()), splits, notes, has_qrels=False)
