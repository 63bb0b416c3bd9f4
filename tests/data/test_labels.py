"""Parsing labels and inferring the problem type."""

import numpy as np
import pytest
from data_support import list_rows, load_dataset, make_dataframe

from hfkit import InputError
from hfkit.data import labels


def test_scored_pairs_are_inferred_as_regression(data):
    dataset = load_dataset(data / "sts/stsb-en-train.csv", data / "sts/stsb-en-test.csv")
    assert (dataset.problem, dataset.test[0].label, len(dataset.test)) == ("regression", 2.5, 1379)


@pytest.mark.parametrize(
    ("cells", "problem", "classes"),
    [
        ([1.0, 0.0, "1,0", "NA"], "single-label", ["0", "1"]),
        (["Hyvä", "Hyvä", " hyvä ", "None"], "single-label", ["Hyvä", "None"]),
        (["Food, drink", "Cars"], "single-label", ["Cars", "Food, drink"]),
        (["a; b", "a", "b; c", "c"], "multi-label", ["a", "b", "c"]),
        ([["a", "b"], ["b"], []], "multi-label", ["a", "b"]),
        (["1,5", "2", "4,25", "NA"], "regression", []),
        (["yes", "no"] * 5 + ["-", "NULL"], "single-label", ["no", "yes"]),
        (["kyllä", "ei", "?", "unlabeled"], "single-label", ["?", "ei", "kyllä"]),
        (["1", "1", "١", "٢"], "single-label", ["1", "٢"]),
        (["１．５", "２．５", "－３"], "regression", []),
        (["+", "-", "0"], "single-label", ["+", "-", "0"]),
        (["spam", "-"], "single-label", ["-", "spam"]),
        ([0, 1, 2] * 3 + [-1], "single-label", ["0", "1", "2"]),
        ([0, 1] * 3 + [-1], "single-label", ["-1", "0", "1"]),
        ([["a"], ["b"], []], "single-label", ["a", "b"]),
        ([[1, 0], [0, 1], [0, 0]], "multi-label", ["0", "1"]),
        (["pos", "neg", "NA"], "single-label", ["neg", "pos"]),
        ([[1, 0, 0], [0, 1, 1], [0, 0, 0]], "multi-label", ["0", "1", "2"]),
    ],
)
def test_problem_type_and_classes_are_inferred(cells, problem, classes):
    dataset = load_dataset(make_dataframe(cells * 15))
    assert (dataset.problem, dataset.classes) == (problem, classes)


def test_binary_label_columns_are_multi_label():
    table = make_dataframe([1, 0, 1] * 15).assign(z=["x", "", ""] * 15)
    assert {row[1] for row in list_rows(load_dataset(table, label=["y", "z"]))} == {
        ("y", "z"),
        (),
        ("y",),
    }


@pytest.mark.parametrize("convert", [str, np.array, lambda cell: str(np.array(cell))])
@pytest.mark.parametrize("cells", [[[1, 0, 1], [0, 0, 0], [0, 1, 0]], [["a", "b"], ["a"], ["c"]]])
def test_label_lists_are_parsed_from_arrays_and_strings(cells, convert):
    actual, expected = (
        load_dataset(make_dataframe(list(map(convert, cells * 9)))),
        load_dataset(make_dataframe(cells * 9)),
    )
    assert actual.problem == labels.MULTI_LABEL and list_rows(actual) == list_rows(expected)


def test_bracketed_range_is_one_class():
    assert load_dataset(make_dataframe(["[0, 18]", "[19, 65]"] * 9)).classes == [
        "[0, 18]",
        "[19, 65]",
    ]


@pytest.mark.parametrize(
    ("cells", "cause"),
    [
        (range(100, 160), "identifiers"),
        ([10**9 + index**3 for index in range(60)], "identifiers"),
        ([f"remark {index}" for index in range(58)] + ["ok", "ok"], "too many to be classes"),
        ([[[0, 3, "PER"]]] * 9, "task ner"),
        (["1,200", "2,500", "3,750"] * 9, "--decimal"),
    ],
)
def test_unsuitable_label_column_is_rejected(cells, cause):
    with pytest.raises(InputError, match=cause):
        load_dataset(make_dataframe(list(cells)))


def test_free_text_with_one_number_is_not_a_label_candidate():
    remarks = ["2.5", *(f"remark {index}" for index in range(29))]
    assert load_dataset(make_dataframe(["a", "b"] * 15).assign(z=remarks)).classes == ["a", "b"]


def test_regression_targets_share_one_decimal_separator():
    dataset = load_dataset(make_dataframe(["1,200", "1,000", "3.5"] * 9))
    assert {label for _, label in list_rows(dataset)} == {1200, 1000, 3.5}


def test_frequent_placeholder_is_a_class_unless_label_map_drops_it():
    frame = make_dataframe(["PER", "LOC", "-"] * 15)
    assert any("--label-map '-='" in note for note in load_dataset(frame).notes)
    assert load_dataset(frame, label_map="-=").classes == ["LOC", "PER"]


def test_distinct_integer_scores_are_not_identifiers():
    frame = make_dataframe([index * 37 % 100 for index in range(80)])
    assert load_dataset(frame.rename(columns={"y": "score"})).problem == labels.REGRESSION
