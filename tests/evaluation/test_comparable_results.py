"""The differences between two results that `compare` accepts and rejects."""

from dataclasses import replace

import pytest
from tiny_runs import FIXTURES, read_rows

import hfkit
from hfkit import InputError, Result

VECTORS = FIXTURES / "data/vectors.txt"


def test_compare_rejects_word_pairs_with_other_gold_scores():
    rows = read_rows("words")
    changed_rows = [rows[0] | {"score": 9.5}, *rows[1:]]
    results = [hfkit.words(model=VECTORS, data=data) for data in (rows, changed_rows)]
    with pytest.raises(InputError, match="gold scores differ"):
        hfkit.compare(*results)


@pytest.mark.parametrize("task", ["perplexity", "classification", "translation", "score"])
def test_compare_accepts_results_that_differ_in_precision(task):
    def set_precision(result, **precision):
        system = result.systems[0]
        settings = system.settings | precision | {"bertscore": precision}
        return replace(result, systems=[replace(system, settings=settings)])

    result = Result.load(FIXTURES / f"results/{task}.json")
    exact = set_precision(result, precision="float32", precision_error=None)
    reduced = set_precision(result, precision="bfloat16", precision_error=3e-4)
    assert {test.p_value for test in hfkit.compare(exact, reduced).comparisons} == {1}
