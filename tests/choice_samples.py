"""Questions for the multiple-choice tests, and their CSV serialization."""

import csv

ROWS = [
    ["Kissa istuu, missä?", "matolla", "ulos ja sataa", "a"],
    ["Mikä sataa tänään ulkona?", "mjölk", "4", "lunta"],
    ["Kuka katsoo ikkunasta ulos?", "äiti", "Kissa", "السوق"],
]


def write_questions(path, answer_keys, header=None, rows=ROWS):
    """Write `rows` as CSV with `answer_keys` as the last column, and return `path`."""
    records = [[*row, key] for row, key in zip(rows, answer_keys, strict=True)]
    with path.open("w", encoding="utf-8", newline="") as file:
        csv.writer(file).writerows([header, *records] if header else records)
    return path
