"""`predict` keeps the index of a DataFrame or a Series."""

import pandas
import pytest
from tiny_runs import FIXTURES, read_rows

import hfkit


@pytest.fixture(scope="module")
def predictor():
    return hfkit.load_predictor(FIXTURES / "finished/classifier")


@pytest.fixture
def frame():
    return pandas.DataFrame(read_rows("lm")[:4])


@pytest.mark.parametrize(
    "index",
    [
        pandas.Index([7, 3, 3, 0]),
        pandas.Index([f"An id that is longer than the text, number {row}" for row in range(4)]),
        pandas.RangeIndex(4, name="ticket"),
        pandas.date_range("2020-01-01", periods=4, name="day"),
        pandas.MultiIndex.from_product([["a", "b"], [1, 2]], names=["shop", None]),
    ],
)
def test_predict_prepends_index_like_reset_index(predictor, frame, index):
    expected = pandas.DataFrame(hfkit.predict(frame["text"].tolist(), predictor))
    actual = hfkit.predict(frame.set_axis(index), predictor)
    assert list(actual) == expected.set_axis(index).reset_index().to_dict("records")


def test_predict_omits_default_index(predictor, frame):
    assert list(next(hfkit.predict(frame, predictor))) == ["text", "label", "p_bad", "p_good"]


def test_predict_prefixes_index_name_that_equals_a_column(predictor, frame):
    row = next(hfkit.predict(frame.set_index("text", drop=False), predictor))
    assert row["index_text"] == row["text"] == frame["text"][0]


def test_predict_writes_series_index_up_to_limit(predictor, frame, tmp_path):
    hfkit.predict(frame["text"][::-1], predictor, out=tmp_path / "rows.csv", limit=3)
    actual = pandas.read_csv(tmp_path / "rows.csv", index_col="index")["text"]
    assert actual.to_dict() == frame["text"][:0:-1].to_dict()


def test_predict_keeps_index_of_blank_rows(predictor):
    frame = pandas.DataFrame({"text": [None, "Aino likes Pori", ""]}, index=[5, 6, 7])
    actual = [(row["index"], row["label"] is None) for row in hfkit.predict(frame, predictor)]
    assert actual == [(5, True), (6, False), (7, True)]
