"""Read multiple-choice questions and minimal pairs from a table."""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from itertools import zip_longest
from typing import Any

from hfkit.data import columns as data_columns
from hfkit.data import labels
from hfkit.data.examples import Example
from hfkit.data.labeled import ColumnOptions
from hfkit.data.table import Table, format_cell, parse_list_cell
from hfkit.errors import InputError

_GRAMMATICAL_ALIASES = f"""sentence_good good grammatical correct oikein korrekt_mening جملة_صحيحة
    {data_columns.POSITIVE}"""
_UNGRAMMATICAL_ALIASES = f"""sentence_bad bad ungrammatical incorrect väärin felaktig_mening
    جملة_خاطئة {data_columns.NEGATIVE}"""
_ARABIC_LETTERS = {"أ": "a", "ا": "a", "ب": "b", "ج": "c", "د": "d", "ه": "e", "هـ": "e"}
_CHOICE_LIST_ALIASES = "choices options endings candidate_answers vaihtoehdot alternativ خيارات"
_ANSWER_ALIASES = f"{data_columns.ANSWER} answerkey answer_key key correct label gold oikea facit"
_QUESTION_ALIASES = f"{data_columns.QUESTION} instruction ctx prompt goal text stem item"
_OPTION_LABEL = re.compile(
    r"(?:choice|option|answer|ending|vaihtoehto|alternativ)?[ _]?([a-z]|\d{1,3})"
)
# Instruction-tuning datasets put the question and its choices in one string.
_INLINE_OPTION = re.compile(r"\s*\b(?:Answer|Option|Ending|Solution)\d: ")


@dataclass(frozen=True)
class MultipleChoiceExample(Example):
    """`texts` is the question, which is empty for a minimal pair, followed by the choices."""

    gold_index: int
    subject: str

    def encode_label(self, class_ids: dict[str, int]) -> Any:
        return self.gold_index


def read_choice_examples(
    table: Table, column_options: ColumnOptions, default_subject: str
) -> tuple[list[MultipleChoiceExample], list[str]]:
    """Return the examples and notes. `default_subject` applies to rows without a subject."""
    good_column = table.find_column_by_alias(_GRAMMATICAL_ALIASES)
    bad_column = table.find_column_by_alias(_UNGRAMMATICAL_ALIASES)
    if (
        good_column is not None
        and bad_column is not None
        and table.find_column_by_alias(_QUESTION_ALIASES) is None
        and not column_options.text
    ):
        pairs = zip(table.get_texts(good_column), table.get_texts(bad_column), strict=True)
        rows = [["", *pair] for pair in pairs]
        gold_indices = [0] * len(rows)
        notes = [
            f"Minimal pairs: {table.columns[good_column]} against {table.columns[bad_column]}."
        ]
    else:
        rows, gold_indices, notes = _read_questions(table, column_options)
    column = table.find_column_by_alias("subject uid aihe ämne")
    subjects = [""] * len(rows) if column is None else table.get_texts(column)
    for row, texts in enumerate(rows):
        if len(texts) < 3 or not all(map(str.strip, texts[1:])):
            raise InputError(
                f"{table.format_location(row)} needs at least 2 choices, none of them empty."
            )
    subjects = [subject or default_subject for subject in subjects]
    fields = zip(rows, gold_indices, table.lines, subjects, strict=True)
    return [
        MultipleChoiceExample(tuple(texts), subject, line, gold_index, subject)
        for texts, gold_index, line, subject in fields
    ], table.notes + notes


def _read_questions(
    table: Table, column_options: ColumnOptions
) -> tuple[list[list[str]], list[int], list[str]]:
    """Return each row's question and choices, the gold indices, and notes."""
    is_unnamed = all(name.isdecimal() for name in table.columns)
    question_column = table.find_column_by_alias(_QUESTION_ALIASES)
    answer_column = table.find_column_by_alias(_ANSWER_ALIASES)
    list_column = table.find_column_by_alias(_CHOICE_LIST_ALIASES)
    if is_unnamed:
        question_column, answer_column = 0, len(table.columns) - 1
    if column_options.text:
        question_column = table.get_column_index(column_options.text[0])
    if column_options.label:
        answer_column = table.get_column_index(column_options.label[0])
    if question_column is None or answer_column is None or question_column == answer_column:
        raise InputError(
            f"A language model is scored on multiple choice or minimal pairs, but {table.name} "
            "lacks the columns question and answer (or --text and --label), and sentence_good and "
            f"sentence_bad. For plain text, use hfkit perplexity. {table.format_columns()}"
        )
    option_labels = _find_option_columns(table, (question_column, answer_column))
    columns = [table.get_column_index(column) for column in column_options.text[1:]] or (
        [list_column]
        if list_column is not None
        else _sort_by_label([(label, column) for column, label in option_labels.items()])
    )
    cell_columns = [table.get_cells(column) for column in (question_column, *columns)]
    parsed_rows = [
        _parse_row(question, cells) for question, *cells in zip(*cell_columns, strict=True)
    ]
    rows = [texts for texts, _ in parsed_rows]
    passage_column = table.find_column_by_alias(f"{data_columns.PASSAGE} article")
    used_columns = (question_column, answer_column, *columns)
    for row, texts in enumerate(rows):
        if not texts[0].strip():
            raise InputError(f"{table.format_location(row)} has no question.")
    if passage_column is not None and passage_column not in used_columns:
        for texts, passage in zip(rows, table.get_texts(passage_column), strict=True):
            texts[0] = f"{passage.strip()}\n{texts[0]}"
    if all(len(texts) < 3 for texts in rows):
        raise InputError(
            f"Cannot find the choices in {table.name}. Call their columns A, B and so on, or give "
            f"--text for the question and then for each choice. {table.format_columns()}"
        )
    first_label = "" if is_unnamed or not columns else table.columns[columns[0]][-1]
    cells = table.get_texts(answer_column)
    gold_indices = [
        _find_option_index(_parse_choice_key(cell), keys[: len(texts) - 1]) if cell.strip() else -1
        for cell, (texts, keys) in zip(cells, parsed_rows, strict=True)
    ]
    answer_format = "the keys of the choices"
    if -1 in gold_indices:
        gold_indices, answer_format = _parse_gold_indices(
            table, cells, [texts[1:] for texts in rows], first_label
        )
    choice_names = ", ".join(table.columns[column] for column in columns or [question_column])
    note = f"Question: {table.columns[question_column]}. Choices: {choice_names}."
    return rows, gold_indices, [f"{note} Answers: {answer_format}."]


def _parse_option_label(text: Any) -> str:
    """Return the letter or number in `B`, `(b)` or `choice2`, or an empty string."""
    key = labels.normalize_label_key(text).strip("(). ")
    match = _OPTION_LABEL.fullmatch(_ARABIC_LETTERS.get(key, key))
    return match[1] if match else ""


def _find_option_columns(table: Table, excluded: tuple[int, ...]) -> dict[int, str]:
    """Return the longest run of option labels, such as A to D, which excludes a stray `n`."""
    option_labels = {
        column: label
        for column, name in enumerate(table.columns)
        if column not in excluded and (label := _parse_option_label(name))
    }
    ordinals = {
        column: int(label) if label.isdecimal() else 2000 + ord(label)
        for column, label in option_labels.items()
    }
    runs: list[dict[int, str]] = [{}]
    for column in sorted(ordinals, key=ordinals.__getitem__):
        # A run may skip one label.
        if runs[-1] and ordinals[column] > 2 + max(map(ordinals.__getitem__, runs[-1])):
            runs.append({})
        runs[-1][column] = option_labels[column]
    return max(runs, key=len)


def _sort_by_label(labeled_choices: list[tuple[str, Any]]) -> list[Any]:
    """Return the choices in the order of their labels, which the answers refer to."""
    return [choice for _, choice in sorted(labeled_choices, key=lambda pair: pair[0].zfill(3))]


def _parse_row(question: Any, cells: list[Any]) -> tuple[list[str], list[str]]:
    """Return the question followed by the choices, and the choices' keys if they have any."""
    if isinstance(nested := parse_list_cell(question), dict) and "stem" in nested:
        question, cells = nested["stem"], cells or [nested.get("choices")]
    if not cells:
        question, *choices = _INLINE_OPTION.split(format_cell(question))
        # A paragraph after the last choice is a further instruction.
        return [question, *(choice.partition("\n\n")[0].rstrip() for choice in choices)], []
    has_choice_columns = len(cells) > 2
    cells, keys = (cells, []) if len(cells) > 1 else _parse_choice_list(parse_list_cell(cells[0]))
    texts = list(map(format_cell, cells))
    missing_values = ("", "NA") if has_choice_columns else ("",)  # R writes a missing value as NA
    while texts and texts[-1].strip() in missing_values:  # fewer choices than other questions
        texts.pop()
    return [format_cell(question), *texts], keys


def _parse_choice_key(key: Any) -> str:
    return _parse_option_label(key) or labels.normalize_label_key(key)


def _parse_choice_list(cell: Any) -> tuple[list[Any], list[str]]:
    """Return the choices and their keys, which are empty for a plain list."""
    pairs: Iterable[tuple[Any, Any]]
    if isinstance(cell, dict):
        texts = cell.get("text")
        pairs = zip_longest(cell.get("label", ()), texts) if texts else cell.items()
    elif not isinstance(cell, list):
        separator = next((char for char in "|\n" if char in format_cell(cell)), ";")
        return [part.strip() for part in format_cell(cell).split(separator)], []
    elif all(isinstance(choice, dict) for choice in cell):
        pairs = ((choice.get("label"), choice.get("text")) for choice in cell)
    else:
        return cell, []
    # Arrow gives each row the keys of all rows, with null for those that it lacks.
    ordered = _sort_by_label(
        [(_parse_option_label(key), (key, text)) for key, text in pairs if text is not None]
    )
    return [text for _, text in ordered], [_parse_choice_key(key) for key, _ in ordered]


def _parse_gold_indices(
    table: Table, cells: list[str], options: list[list[str]], first_label: str
) -> tuple[list[int], str]:
    """Return the gold indices under the answer format that is valid for most rows, and its name.

    `first_label` is the last character of the first choice's column name.
    """
    option_labels = list(map(_parse_option_label, cells))
    indices_by_format = {
        f"numbers from {base}" if any(map(str.isdecimal, option_labels)) else "letters": [
            int(label) - base if label.isdecimal() else ord(label or "`") - ord("a")
            for label in option_labels
        ]
        for base in ((0,) if first_label == "0" else (1, 0))
    }
    indices_by_format["the text of a choice"] = list(map(_find_option_index, cells, options))
    invalid_rows = {
        answer_format: [
            row for row, index in enumerate(indices) if not 0 <= index < len(options[row])
        ]
        for answer_format, indices in indices_by_format.items()
    }
    answer_format, *alternatives = (
        name
        for name in indices_by_format
        if len(invalid_rows[name]) == min(map(len, invalid_rows.values()))
    )
    for row in invalid_rows[answer_format]:
        raise InputError(
            f"{table.format_location(row)} has the answer {cells[row]!r}, which is none of its "
            f"{len(options[row])} choices. The other answers are {answer_format}."
        )
    alternatives = [
        other
        for other in alternatives
        if indices_by_format[other] != indices_by_format[answer_format]
    ]
    if (
        alternatives
        and answer_format != "letters"
        and (first_label, alternatives) != ("1", ["numbers from 0"])
    ):
        raise InputError(
            f"The answers in {table.name} could be {answer_format} or {alternatives[0]}. "
            "Write them as letters."
        )
    return indices_by_format[answer_format], answer_format


def _find_option_index(answer: str, options: list[str]) -> int:
    """Match `answer` exactly, or else case-insensitively. Return -1 unless one option matches."""
    for normalize in (str.strip, labels.normalize_label_key):
        matches = {option for option in options if normalize(option) == normalize(answer)}
        if len(matches) == 1:
            return options.index(matches.pop())
    return -1
