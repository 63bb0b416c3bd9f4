"""The accessors and the serialization of a Result."""

import json
import math

import pytest
from tiny_runs import FIXTURES

import hfkit
from hfkit.results import Result, Table


def test_result_without_systems_has_no_metrics_and_no_items():
    result = hfkit.words("cat", FIXTURES / "data/vectors.txt")
    assert (result.systems, result.metrics, result.items) == ([], {}, [])


@pytest.mark.parametrize(
    ("value", "expected"), [(0.1, 0.1), (math.nan, None), (math.inf, None), (-math.inf, None)]
)
def test_to_json_and_to_dict_replace_only_non_finite_floats(value, expected):
    result = Result("words", [], {}, tables=[Table("Title", ["word", "score"], [("NaN ä", value)])])

    assert result.to_dict()["tables"][0]["rows"] == [["NaN ä", expected]]
    assert json.loads(result.to_json()) == result.to_dict()
    assert "NaN ä" in result.to_json()
