"""Sample rows and loading helpers for the tests of hfkit.data."""

import csv
import io

import pandas

from hfkit.data import labels, load
from hfkit.data.formats.tables import ReadOptions, parse_table
from hfkit.data.formats.text import TextFile
from hfkit.data.labeled import ColumnOptions, load_labeled_dataset
from hfkit.data.texts import read_texts

FEEDBACK = [
    "Hyvä tuote, nopea toimitus ja ystävällinen palvelu.",
    'Myyjä sanoi "ei käy"; en tilaa enää täältä.',
    "NA",
    "null",
    "Älä osta, pettymys oli täydellinen.",
    "Väri on kaunis mutta koko väärä.",
]
ROWS = [[sentence, f"{index},5"] for index, sentence in enumerate(FEEDBACK)]
DEFAULT_COLUMNS = ColumnOptions([], [], {})
SENTENCES = [f"Tämä on lause numero {index}, ja se päättyy." for index in range(12)]
LABELED_ROWS = [
    (f"Tämä on palaute numero {index} tuotteesta", "hyvä" if index % 4 else "huono")
    for index in range(60)
]


def format_delimited(rows, separator=",", **options):
    buffer = io.StringIO()
    csv.writer(buffer, delimiter=separator, **options).writerows(rows)
    return buffer.getvalue()


def parse_string(content, **options):
    return parse_table(TextFile("t", content.replace("\r\n", "\n"), []), ReadOptions(**options))


def read_file_texts(path, column=None, split=None, **options):
    return read_texts(
        None,
        path,
        None,
        column,
        split,
        ReadOptions(columns=[str(column)] if column else [], **options),
    ).texts


def load_dataset(source, test=None, text=(), label=(), label_map=None, sentiment=False, limit=None):
    source, test = (
        None if value is None else load.load_dataset(value, ReadOptions())
        for value in (source, test)
    )
    column_options = ColumnOptions(text, label, labels.parse_label_map(label_map))
    return load_labeled_dataset(source, test, column_options, sentiment, limit, 0)


def list_rows(dataset):
    return sorted(
        (*example.texts, example.label)
        for examples in dataset.splits.values()
        for example in examples
    )


def make_dataframe(label_cells):
    return pandas.DataFrame(
        {"text": [f"row {index} of all" for index in range(len(label_cells))], "y": label_cells}
    )
