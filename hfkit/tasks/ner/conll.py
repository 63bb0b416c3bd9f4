"""Parse CoNLL files: a word and its tags on each line, and a blank line after each sentence."""

import re
from collections import Counter
from itertools import compress, count, islice

from hfkit.data.columns import TAGS, normalize_name
from hfkit.data.formats.header import MAX_HEADER_DEPTH
from hfkit.data.formats.text import TextFile, split_lines
from hfkit.data.table import Table
from hfkit.errors import InputError
from hfkit.progress import pluralize, quote_user_text
from hfkit.tasks.ner.tags import OUTSIDE, is_tag

_SAMPLE_LINES = 2000
SECTION_MARKER = re.compile(r"(?i)-DOCSTART-.*|<[/a-z][^<>]*>")


def parse_conll(file: TextFile) -> Table | None:
    """Return a table with one row per word, or None for another format. Quotes are literal."""
    separator = "\t" if file.text.count("\t") > file.text.count("\n") / 3 else " +"
    if separator != "\t" and file.name.lower().endswith(".csv"):
        return None
    grid = [
        (line_number, _split_fields(line, separator))
        for line_number, line in enumerate(split_lines(file.text), 1)
    ]
    if separator != "\t":
        grid = _join_multiword_types(grid)
    sample = list(
        islice((cells for _, cells in grid if cells and cells[0][:1] != "#"), _SAMPLE_LINES)
    )
    tagged_rows = list(filter(_has_tag, sample))
    if len(tagged_rows) <= len(sample) / 3:  # among bare types, only O is recognized
        return None
    field_count = Counter(map(len, tagged_rows)).most_common(1)[0][0]
    # With one sentence per line, the field count varies.
    if sum(len(cells) == field_count for cells in tagged_rows) < 0.8 * len(tagged_rows):
        return None

    content_rows = [
        (line, cells) for line, cells in grid if cells and not _is_comment(cells, field_count)
    ]
    can_start = (
        len(cells) == field_count or is_tag(cells[-1])
        for _, cells in content_rows[:MAX_HEADER_DEPTH]
    )
    title_count = next(compress(count(), can_start), 0)
    notes = [f"{file.name}: skipped {pluralize(title_count, 'title row')}."] if title_count else []
    line, first_row = content_rows[title_count]
    has_header = (
        not any(map(is_tag, first_row[1:])) and normalize_name(first_row[-1]) in TAGS.split()
    )
    columns = first_row if has_header else list(map(str, range(1, field_count + 1)))
    rows: list[list[str]] = []
    line_numbers, boundaries = [], []
    for line_number, cells in grid[line - 1 + has_header :]:
        if not cells:
            boundaries.append(len(rows))
        elif not _is_comment(cells, field_count):
            if len(cells) != field_count:
                raise InputError(
                    f"Line {line_number} of {file.name}, {quote_user_text(' '.join(cells), 50)}, "
                    f"has {pluralize(len(cells), 'field')} where the others have {field_count}."
                )
            rows.append(cells)
            line_numbers.append(line_number)
    boundaries.append(len(rows))  # another file may be concatenated
    return Table(file.name, columns, rows, line_numbers, notes, boundaries)


def _split_fields(line: str, separator: str) -> list[str]:
    """Return no fields for a blank line or a section marker, both of which end a sentence."""
    line = line.rstrip(" \t")
    if not line or SECTION_MARKER.fullmatch(line):
        return []
    return [cell.strip(" ") for cell in re.split(separator, line)]


def _join_multiword_types(grid: list[tuple[int, list[str]]]) -> list[tuple[int, list[str]]]:
    """Rejoin a last field such as `B-Work of art`. The lines that end in O give the field count."""
    field_counts = Counter(
        len(cells) for _, cells in grid[:_SAMPLE_LINES] if cells[-1:] == [OUTSIDE]
    )
    if not field_counts:
        return grid
    last = field_counts.most_common(1)[0][0] - 1
    return [
        (line, [*cells[:last], tag])
        if len(cells) > last + 1 and is_tag(tag := " ".join(cells[last:]))
        else (line, cells)
        for line, cells in grid
    ]


def _has_tag(cells: list[str]) -> bool:
    """Some corpora write O as the digit 0."""
    return any(map(is_tag, cells[1:])) or cells[1:][-1:] == ["0"]


def _is_comment(cells: list[str], field_count: int) -> bool:
    """Match `# text = …` and `#begin document`, but not the word # or a hashtag, with its tag."""
    if not cells[0].startswith("#"):
        return False
    if len(cells) != field_count or "=" in cells:
        return True
    return cells[0].split()[0] == "#" and not (_has_tag(cells) or cells[-1].isupper())
