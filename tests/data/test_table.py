"""Cell parsing and row restoration."""

import pandas
import pytest
from data_support import SENTENCES

from hfkit import InputError
from hfkit.data.formats.tables import ReadOptions, read_table
from hfkit.data.table import Table, parse_list_cell


def test_parse_list_cell_accepts_python_r_and_numpy_syntax():
    for cell in ("('a', 'b')", 'c("a", "b")', "{'a', 'b'}", "['a' 'b']"):
        assert parse_list_cell(cell) == ["a", "b"]
    assert list(map(parse_list_cell, ("(a)", "{'a': 'b'}", "('a',)"))) == ["(a)", {"a": "b"}, ["a"]]


def test_restore_empty_rows_keeps_leading_and_trailing_missing_values(tmp_path):
    pandas.Series([None, *SENTENCES, None]).to_csv(tmp_path / "a.csv")
    assert read_table(tmp_path / "a.csv", ReadOptions()).restore_empty_rows().get_texts(0) == [
        "",
        *SENTENCES,
        "",
    ]


@pytest.mark.parametrize(
    ("cells", "options", "expected"),
    [
        (["1,200", "3.5", "n/a"], {}, [1200, 3.5, None]),
        (["1,200", "3,5"], {}, [1.2, 3.5]),
        (["1.200", "1.234,5", "2 000"], {}, [1200, 1234.5, 2000]),
        (["1.200", "4"], {}, [1.2, 4]),
        (["4,5", "3.5", "0,125"], {}, [4.5, 3.5, 0.125]),
        (["1,200", "4"], {"uses_semicolons": True}, [1.2, 4]),
        (["1,200", "4"], {"decimal": "."}, [1200, 4]),
        ([1.125, "3,5"], {}, [1.125, 3.5]),
    ],
)
def test_get_numbers_decides_decimal_separator_by_column(cells, options, expected):
    table = Table("t", ["x"], [[cell] for cell in cells], [1, 2, 3], **options)
    assert table.get_numbers(0) == expected


def test_ambiguous_number_error_names_line_and_option():
    with pytest.raises(InputError, match=r"Line 8 of t has '1,200'.*--decimal"):
        Table("t", ["x"], [["950"], ["1,200"]], [7, 8]).get_numbers(0)
