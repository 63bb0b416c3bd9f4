"""Select the source and target columns of a table, and detect their languages."""

from dataclasses import replace
from statistics import median

from hfkit.data.columns import normalize_name
from hfkit.data.language import detect_language, find_language_code
from hfkit.data.language_pair import LanguagePair
from hfkit.data.table import Table, find_text_columns
from hfkit.errors import InputError

_ARTICLE_ALIASES = ("article", "document", "text", "dialogue", "artikkeli", "teksti", "artikel")
_SUMMARY_ALIASES = ("summary", "highlights", "abstract", "tiivistelmä", "sammanfattning", "ملخص")
_MIN_COMPRESSION_RATIO = 2.5  # source length / target length, for a target to be a summary

Column = str | int | None


def flatten_dict_column(table: Table) -> Table:
    """Expand a Hub-style column of dicts, such as {"translation": {"en": …, "fi": …}}."""
    for index, cell in enumerate(table.rows[0] if table.rows else ()):
        if isinstance(cell, dict):
            if len(find_text_columns(table)) > 1 and "translation" not in table.columns:
                break  # the pairs are in the other columns
            rows = [[(row[index] or {}).get(key) for key in cell] for row in table.rows]
            return replace(table, columns=list(cell), rows=rows)
    return table


def find_pair_columns(
    table: Table, source: Column, target: Column, user_languages: LanguagePair
) -> tuple[tuple[int, int], LanguagePair]:
    """Return the source and target column indices, and the language pair.

    `source`, `target` and the languages of `user_languages` are inferred where they are None.
    """
    text_columns = find_text_columns(table)
    selected = [None if name is None else table.get_column_index(name) for name in (source, target)]
    if selected == [None, None] and any(user_languages.codes):
        languages = {column: _detect_column_language(table, column) for column in text_columns}
        for position, code in enumerate(user_languages.codes):
            if (
                len(matching := [column for column in text_columns if languages[column] == code])
                == 1
            ):
                selected[position] = matching[0]
    source_index, target_index = _infer_missing_columns(table, selected, text_columns)
    detected = LanguagePair(
        _detect_column_language(table, source_index), _detect_column_language(table, target_index)
    )
    reverse = LanguagePair(*detected.codes[::-1])
    if detected.conflicts_with(user_languages) and not reverse.conflicts_with(user_languages):
        raise InputError(
            f"The pairs of {table.name} look like {detected}, not {user_languages}. "
            "Swap --source and --target, or the two languages."
        )
    resolved = LanguagePair(
        user_languages.source or detected.source, user_languages.target or detected.target
    )
    lengths = [
        median(map(len, table.sample(column) or [""])) for column in (source_index, target_index)
    ]
    can_be_summary = (
        len(set(resolved.codes)) == 1
        or normalize_name(table.columns[target_index]) in _SUMMARY_ALIASES
    )
    return (source_index, target_index), replace(
        resolved, summarize=can_be_summary and lengths[0] > _MIN_COMPRESSION_RATIO * lengths[1]
    )


def match_pair_columns(
    table: Table, train_columns: tuple[int, int], direction: LanguagePair, train_column_count: int
) -> tuple[int, int]:
    """Return the source and target column indices of a split other than the training split."""
    if len(table.columns) != train_column_count:
        return find_pair_columns(table, None, None, direction)[0]
    reverse = LanguagePair(
        _detect_column_language(table, train_columns[1]),
        _detect_column_language(table, train_columns[0]),
    )
    is_swapped = len(set(direction.codes)) == 2 and not reverse.conflicts_with(direction)
    return (train_columns[1], train_columns[0]) if is_swapped else train_columns


def _infer_missing_columns(
    table: Table, selected: list[int | None], text_columns: list[int]
) -> tuple[int, int]:
    """Replace each None in `selected`, by column name or else by column order."""
    source_index, target_index = selected
    remaining = [column for column in text_columns if column not in selected]

    def pop_named_column(role: str, names: tuple[str, ...]) -> int | None:
        matches = [
            column
            for column in remaining
            if column in table.find_columns_by_role(role)
            or normalize_name(table.columns[column]) in names
        ]
        return remaining.pop(remaining.index(matches[0])) if len(matches) == 1 else None

    target_index = (
        pop_named_column("reference", _SUMMARY_ALIASES) if target_index is None else target_index
    )
    source_index = (
        pop_named_column("source", _ARTICLE_ALIASES) if source_index is None else source_index
    )
    if len(remaining) == (source_index is None) + (target_index is None):
        source_index = remaining.pop(0) if source_index is None else source_index
        target_index = remaining.pop(0) if target_index is None else target_index
    if empty := [
        column
        for column in range(len(table.columns))
        if not table.sample(column) and None in (source_index, target_index)
    ]:
        raise InputError(f"Column {table.columns[empty[0]]} of {table.name} is empty.")
    if len(table.columns) < 2:
        raise InputError(f"{table.name} has text on one side only. Pairs need two columns.")
    if source_index is None or target_index is None or source_index == target_index:
        raise InputError(
            f"Name two different columns of {table.name} with --source and --target. "
            + table.format_columns()
        )
    return source_index, target_index


def _detect_column_language(table: Table, column: int) -> str:
    return find_language_code(table.columns[column]) or detect_language(table.sample(column))
