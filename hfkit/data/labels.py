"""Parse labels, infer the problem type, and match different spellings of a label."""

import re
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from functools import lru_cache
from typing import Any

from hfkit.data.columns import DIRECTION_MARKS, get_column_role, normalize_name
from hfkit.data.formats.tables import to_list
from hfkit.data.table import format_cell, parse_list_cell, parse_number
from hfkit.errors import InputError

SINGLE_LABEL, MULTI_LABEL, REGRESSION = "single-label", "multi-label", "regression"
PROBLEMS = (SINGLE_LABEL, MULTI_LABEL, REGRESSION)
MAX_CLASSES = 1000

Label = str | tuple[str, ...] | float

_MISSING = ("", "na", "n/a", "#n/a", "nan", "<na>", "unlabeled", "unlabelled")
_PLACEHOLDERS = ("-", "--", "–", "—", "?", "_", ".", "null")
_SEPARATOR = re.compile(r"[,;|]")
_SYNONYMS = {
    "negative": "negative neg negatiivinen kielteinen negativ سلبي",
    "neutral": "neutral neu neutraali محايد",
    "positive": "positive pos positiivinen myönteinen positiv إيجابي",
    "person": "person per pers prs henkilö",
    "location": "location loc paikka plats",
    "organization": "organization organisation org organisaatio",
}
_CANONICAL_NAMES = {word: name for name, words in _SYNONYMS.items() for word in words.split()}
BINARY_SENTIMENT = {"0": "negative", "1": "positive"}


def format_label(cell: Any) -> str:
    """Return the label as a string, with `1.0` and `1,0` as `1`. `1,000` may be a thousand."""
    return _format_label_text(format_cell(cell))


@lru_cache(MAX_CLASSES)  # the rows of a class also share one string
def _format_label_text(text: str) -> str:
    text = " ".join(DIRECTION_MARKS.sub("", text).split())
    return match[1] if (match := re.fullmatch(r"([-+]?\d+)(?![.,]000$)[.,]0+", text)) else text


def normalize_label_key(cell: Any) -> str:
    """Return a key that is equal for all spellings of a label."""
    key = normalize_name(format_label(cell))
    return "".join(str(int(digit)) for digit in key) if key.isdecimal() else key  # ١ is 1


def parse_label_lists(raw_cells: list[Any]) -> list[Any]:
    """Parse stringified lists. Multi-hot vectors such as `[1, 0, 1]` become tuples of indices."""
    cells = list(map(parse_list_cell, raw_cells))
    is_binary = all(
        isinstance(cell, list) and all(value in (0, 1) for value in cell) for cell in cells
    )
    if is_binary and len(set(map(len, cells))) == 1 and len(cells[0]) > 1:
        return [tuple(index for index, value in enumerate(cell) if value) for cell in cells]
    # The string "[18, 65]" may name one class, so it is left for infer_problem_type.
    return [
        str(cell) if isinstance(raw_cell, str) and re.match(r"\[[-\d ]", raw_cell) else cell
        for raw_cell, cell in zip(raw_cells, cells, strict=True)
    ]


def split_labels(cell: Any) -> list[str]:
    """Return the labels of a multi-label cell: a list, or a string like `a, b` or `['a', 'b']`."""
    parts = (
        cell if isinstance(cell, list | tuple) else _SEPARATOR.split(format_cell(cell).strip("[]"))
    )
    return [name for part in parts if (name := format_label(part).strip("'\""))]


def find_missing_values(cells: Sequence[Any]) -> tuple[str, ...]:
    """Return the label keys that mean a missing gold label among `cells`.

    Among names, a placeholder such as `-` is a class if it is frequent, or beside `+`, or beside
    only one other class.
    """
    counts = Counter[str]()
    for text, count in Counter(map(format_cell, cells)).items():
        counts[normalize_label_key(text)] += count
    names = counts.keys() - {*_MISSING, *_PLACEHOLDERS}
    if (numbers := names - {"none"}) and None not in map(parse_number, numbers):
        # Hub datasets mark a few rows with -1 beside the class ids. -1, 0, 1 is a scale.
        has_ids = numbers == set(map(str, range(-1, max(3, len(numbers) - 1))))
        is_rare = has_ids and all(2 * counts["-1"] < counts[name] for name in numbers - {"-1"})
        return (*_MISSING, *_PLACEHOLDERS, "none", *(["-1"] if is_rare else []))
    are_words = len(names) > 1 and all(any(map(str.isalnum, name)) for name in names)
    rare_names = [name for name in _PLACEHOLDERS if counts[name] < max(5, counts.total() / 10)]
    return (*_MISSING, *rare_names) if are_words else _MISSING


def describe_placeholder_classes(names: Iterable[str]) -> list[str]:
    """Return a note for each of the class `names` that could also mean a missing label."""
    return [
        f"The label {name} is a class. If it marks unlabeled rows, give --label-map '{name}='."
        for name in names
        if normalize_name(name) in _PLACEHOLDERS
    ]


def infer_problem_type(cells: Sequence[Any], column_name: str) -> str:
    """Return SINGLE_LABEL, MULTI_LABEL or REGRESSION. Raise InputError if `cells` is ambiguous."""
    if any(isinstance(cell, tuple) for cell in cells):  # multi-hot
        return MULTI_LABEL
    if label_lists := {
        tuple(split_labels(cell)) for cell in cells if isinstance(cell, list) and cell
    }:
        # Annotation tools export a single class as a list too.
        is_single = len(label_lists) > 1 and max(map(len, label_lists)) == 1
        return SINGLE_LABEL if is_single else MULTI_LABEL
    missing_values = find_missing_values(cells)
    counts = Counter(name for name in map(normalize_label_key, cells) if name not in missing_values)
    numbers = {name: value for name in counts if (value := parse_number(name)) is not None}
    if sum(map(counts.__getitem__, numbers)) >= 0.9 * counts.total():
        fractions = [name for name, value in numbers.items() if value % 1]
        if _can_be_label_lists(fractions, counts):
            raise InputError(
                f"Is {fractions[0]!r} in column {column_name} a number or two labels? "
                "Specify --problem regression or --problem multi-label."
            )
        role = get_column_role(column_name)
        if not fractions and role != "score" and _are_identifiers(numbers, counts, column_name):
            raise InputError(
                f"Column {column_name} looks like identifiers, such as {next(iter(numbers))}. "
                "Name the label column with --label, or specify --problem regression."
            )
        is_score = role == "score" and len(numbers) > 10
        is_sparse = role != "label" and len(numbers) > max(20, counts.total() / 3)
        return REGRESSION if fractions or is_score or is_sparse else SINGLE_LABEL
    # "Food, drink" is one class, unless its parts also occur in other labels.
    part_counts = Counter(part for name in counts for part in set(split_labels(name)))
    combined = [name for name in counts if len(split_labels(name)) > 1]
    shared_count = sum(
        all(part_counts[part] > 1 for part in split_labels(name)) for name in combined
    )
    return MULTI_LABEL if combined and shared_count >= len(combined) / 2 else SINGLE_LABEL


def parse_label_map(option: Mapping[Any, Any] | str | Iterable[str] | None) -> dict[str, str]:
    """Parse `1=bad,2=bad,3=` into a dict by normalized label. An empty name drops the label."""
    if isinstance(option, Mapping):
        return {normalize_label_key(old): format_label(new) for old, new in option.items()}
    label_map: dict[str, str] = {}
    for text in to_list(option):
        old_labels = []
        for entry in text.split(","):  # 1,2=bad maps both
            old, equals, new = entry.partition("=")
            old_labels.append(normalize_label_key(old))
            if equals:
                label_map |= dict.fromkeys(old_labels, format_label(new))
                old_labels = []
        if old_labels:
            raise InputError(f"--label-map takes OLD=NEW, as in 1=bad,2=bad, not {text!r}.")
    return label_map


def get_modal_spellings(names: Iterable[str]) -> dict[str, str]:
    """Return the most frequent spelling of each label, by normalized name."""
    return {normalize_label_key(name): name for name, _ in reversed(Counter(names).most_common())}


def sort_labels(names: Iterable[str]) -> list[str]:
    """Return the distinct names, sorted by numeric value and then alphabetically."""
    return sorted(set(names), key=lambda name: (parse_number(name) or 0, normalize_name(name)))


def match_names(data_labels: Iterable[str], model_labels: Sequence[str]) -> dict[str, str]:
    """Map each of `data_labels` to the model label with the same name or a synonym, if any."""

    def get_canonical_name(name: str) -> str:
        key = re.sub(r"^label_(?=\d+$)", "", normalize_label_key(name))
        return _CANONICAL_NAMES.get(key, key)

    lookup = {get_canonical_name(name): name for name in model_labels} | {
        normalize_label_key(name): name for name in model_labels
    }
    if set(map(get_canonical_name, model_labels)) == set(BINARY_SENTIMENT.values()):
        lookup |= {digit: lookup[name] for digit, name in BINARY_SENTIMENT.items()}
    matches = {
        name: lookup.get(normalize_label_key(name)) or lookup.get(get_canonical_name(name))
        for name in data_labels
    }
    return {name: match for name, match in matches.items() if match}


def describe_match(matched: dict[str, str]) -> list[str]:
    """Return a note on the pairs from `match_names` whose names differ, if there are any."""
    inferred = [
        f"{old} as {new}"
        for old, new in matched.items()
        if normalize_name(old) != normalize_name(new)
    ]
    note = f"Read the labels {', '.join(inferred)}; --label-map overrides."
    return [note] if inferred else []


def _are_identifiers(integers: dict[str, float], counts: Counter[str], column_name: str) -> bool:
    """Detect integers that seldom repeat and are named as ids, or are serial or fixed-width."""
    if len(integers) <= max(20, counts.total() / 3):
        return False
    widths = set(map(len, integers))
    is_serial = max(integers.values()) - min(integers.values()) < 1.5 * len(integers)
    is_fixed_width = len(widths) == 1 and min(widths) > 6
    return bool(re.search(r"(?i:(^|[ _])id)$|[a-z]I[Dd]$", column_name)) or (
        len(integers) > 0.95 * counts.total() and (is_serial or is_fixed_width)
    )


def _can_be_label_lists(fractions: list[str], counts: Counter[str]) -> bool:
    """Detect `0,1` and `2,3` among the labels `0` to `3`. Values all ending in `,5` are numbers."""
    pairs = [name.partition(",")[::2] for name in fractions]
    return len({right for _, right in pairs}) > 1 and all(
        left in counts and right in counts for left, right in pairs
    )
