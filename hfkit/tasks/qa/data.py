"""Read extractive question answering data from SQuAD JSON or a table."""

import json
import re
import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import median
from typing import Any

from hfkit.data import columns as data_columns
from hfkit.data.examples import Example
from hfkit.data.formats.text import TextFile
from hfkit.data.labeled import (
    ColumnOptions,
    LabeledDataset,
    build_labeled_dataset,
    read_training_splits,
)
from hfkit.data.language import VOWEL_MARKS
from hfkit.data.load import RawDataset
from hfkit.data.table import Table, format_cell, parse_list_cell, parse_number
from hfkit.errors import InputError, UnlabeledError
from hfkit.progress import pluralize, quote_user_text

ANSWERS = "answers"
_MAX_MEDIAN_QUESTION_LENGTH = 300  # characters; longer texts are probably the passages


@dataclass(frozen=True)
class QaExample(Example):
    """`texts` is the question and the passage; `label` is the tuple of accepted answers."""

    span: tuple[int, int] | None  # of the first answer, in characters

    @property
    def answers(self) -> tuple[str, ...]:
        assert isinstance(self.label, tuple)
        return self.label

    @property
    def classes(self) -> tuple[str, ...]:
        return ("answerable" if self.span else "unanswerable",)

    def encode_label(self, class_ids: dict[str, int]) -> Any:
        return self.label


def parse_squad(file: TextFile) -> Table | None:
    """Return a table with one row per question, or None if `file` is not SQuAD JSON."""
    if not file.text.lstrip().startswith(("{", "[")) or not re.search(r'"qas"\s*:', file.text):
        return None
    try:
        document = json.loads(file.text)
        rows = [
            [qa.get("id"), qa["question"], paragraph["context"], _get_squad_answers(qa)]
            for article in (document["data"] if isinstance(document, dict) else document)
            for paragraph in article.get("paragraphs", [article])
            for qa in paragraph["qas"]
        ]
    except json.JSONDecodeError:
        return None  # the generic JSON parser reports the line number
    except (KeyError, TypeError, AttributeError) as error:
        raise InputError(f"{file.name} is not in SQuAD format: it lacks {error}.") from error
    columns = ["id", "question", "context", "answers"]
    return Table(file.name, columns, rows, range(1, len(rows) + 1), unit="Record")


def _get_squad_answers(qa: dict[str, Any]) -> Any:
    return [] if qa.get("is_impossible") else qa.get("answers")


def select_qa_columns(table: Table, text_columns: Sequence[str | int]) -> list[int]:
    """Return the indices of the question and passage columns. Empty `text_columns` infers them."""
    named_columns = [
        table.find_column_by_alias(data_columns.QUESTION),
        table.find_column_by_alias(data_columns.PASSAGE),
    ]
    columns = [table.get_column_index(column) for column in text_columns] or [
        index for index in named_columns if index is not None
    ]
    if not text_columns and table.columns == ["text", "text_pair"]:
        columns = [0, 1]
    if len(columns) != 2:
        raise InputError(
            f"Cannot find both a question and a passage in {table.name}. "
            "Give --passage, or name the two columns with --text, the question first. "
            + table.format_columns()
        )
    question_length, passage_length = (
        median(map(len, table.sample(column) or [""])) for column in columns
    )
    is_question_first = columns == named_columns or any(
        text.endswith(("?", "؟")) for text in table.sample(columns[0])[:1]
    )
    if not is_question_first and question_length > max(_MAX_MEDIAN_QUESTION_LENGTH, passage_length):
        raise InputError(
            f"The questions of {table.name} are longer than their passages. "
            "Give the question first, then the passage."
        )
    return columns


def load_qa_dataset(
    source: RawDataset,
    test: RawDataset | None,
    column_options: ColumnOptions,
    limit: int | None,
    seed: int,
) -> LabeledDataset:
    """Read the questions and create the missing splits.

    `test` overrides the test split of `source`. `limit` is the maximum row count of each supplied
    split.
    """
    splits, notes = read_training_splits(source, test, column_options, read_qa_examples)
    return build_labeled_dataset(source, test, splits, ANSWERS, column_options, limit, seed, notes)


def read_qa_examples(
    table: Table, column_options: ColumnOptions
) -> tuple[list[QaExample], list[str]]:
    """Return the examples and notes. A question with an empty answer is unanswerable."""
    question_column, passage_column = select_qa_columns(table, column_options.text)
    answer_column = (
        table.get_column_index(column_options.label[0])
        if column_options.label
        else table.find_column_by_alias(data_columns.ANSWER)
    )
    if answer_column is None:
        raise UnlabeledError(
            f"Name the answers of {table.name} with --label. {table.format_columns()}"
        )
    start_column, examples = table.find_column_by_alias("answer_start start"), []
    for row_index, cells in enumerate(table.rows):
        texts = format_cell(cells[question_column]), format_cell(cells[passage_column])
        if not all(map(str.strip, texts)):
            continue
        answers = _parse_answers(
            cells[answer_column], texts[1], None if start_column is None else cells[start_column]
        )
        spans = [_find_answer_span(text, texts[1], start_hint) for text, start_hint in answers]
        if None in spans:
            quoted_answer = quote_user_text(answers[spans.index(None)][0], 60)
            raise InputError(
                f"{table.format_location(row_index)}: the answer {quoted_answer} to "
                f"{quote_user_text(texts[0], 60)} is not in its passage. "
                "Copy it from there exactly."
            )
        accepted = tuple(dict.fromkeys(text for text, _ in answers))
        examples.append(
            QaExample(texts, accepted, table.lines[row_index], spans[0] if spans else None)
        )
    if not any(example.span for example in examples):
        raise UnlabeledError(f"{table.name} has no question with a passage and an answer.")
    template = "Question column: {}. Passage column: {}. Answer column: {}."
    notes = [
        *table.notes,
        template.format(
            *(table.columns[column] for column in (question_column, passage_column, answer_column))
        ),
    ]
    if skipped_count := len(table.rows) - len(examples):
        notes.append(
            f"{table.name}: skipped {pluralize(skipped_count, 'row')} with no question or passage."
        )
    if unanswerable_count := sum(not example.span for example in examples):
        notes.append(
            f"{table.name}: {pluralize(unanswerable_count, 'question')} with no answer, "
            "as unanswerable."
        )
    return examples, notes


def _parse_answers(cell: Any, passage: str, start: Any) -> list[tuple[str, Any]]:
    """Return each answer's text and stated start, from the SQuAD, Hub or plain text format."""
    if not (isinstance(cell, str) and cell in passage):  # "[1]" and R's "NA" can be answers
        cell = "" if isinstance(cell, str) and cell == "NA" else parse_list_cell(cell)
    if isinstance(cell, dict) and isinstance(cell.get("text"), list):
        starts = cell.get("answer_start") or [None] * len(cell["text"])
        pairs = list(zip(cell["text"], starts, strict=False))
    else:
        pairs = [
            (answer.get("text"), answer.get("answer_start"))
            if isinstance(answer, dict)
            else (answer, start)
            for answer in (cell if isinstance(cell, list) else [cell])
        ]
    answers = [(format_cell(value).strip(), start_hint) for value, start_hint in pairs]
    return [
        (text, start_hint)
        for text, start_hint in answers
        if text and (text not in "-–—" or start_hint)
    ]


def _find_answer_span(answer: str, passage: str, start_hint: Any) -> tuple[int, int] | None:
    """Return the occurrence nearest to `start_hint`, which line endings and editing can shift."""
    start = parse_number(start_hint)
    if start is not None and passage.startswith(answer, int(start)):
        return int(start), int(start) + len(answer)
    unvowelled = VOWEL_MARKS.sub("", answer)
    diacritics = f"{VOWEL_MARKS.pattern}*" if VOWEL_MARKS.search(passage) else ""
    forms = (unicodedata.normalize(form, unvowelled).split() for form in ("NFC", "NFD"))
    word_patterns = (
        ["".join(re.escape(char) + diacritics for char in word) for word in words]
        for words in forms
    )
    answer_pattern = "(?:{})".format("|".join(r"\s+".join(words) for words in word_patterns))
    patterns = [rf"(?<!\w){answer_pattern}(?!\w)", rf"(?i)(?<!\w){answer_pattern}(?!\w)"]
    # Finnish endings and Arabic clitics put an answer inside a word, but `no` is not in `not`.
    if len(answer) > 4 or not answer.isascii() or start is not None:
        patterns.append(f"(?i){answer_pattern}")
    for pattern in patterns:
        if spans := [match.span() for match in re.finditer(pattern, passage)]:
            return min(spans, key=lambda span: abs(span[0] - (start or 0)))
    return None
