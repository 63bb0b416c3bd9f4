"""Results as Markdown and LaTeX."""

from dataclasses import replace

import hfkit
from hfkit.results import Comparison, Result, Table

NEIGHBORS = Table("Near *king*", ["word", "cosine"], [["a|b_c", 0.5]])
TABLE_RESULT = Result("words", [], {}, tables=[NEIGHBORS])


def test_to_markdown_marks_significance_against_the_row_above_in_a_ranking():
    result = hfkit.score({name: ["x y", "z"] for name in "abc"}, ["x y", "z"], "chrf")
    tests = [Comparison("a", "b", "chrf", 0, 0.5), Comparison("b", "c", "chrf", 9, 0.01)]
    ranking = replace(result, comparisons=tests).to_markdown()
    assert [r"\*" in line for line in ranking.splitlines()[2:5]] == [False, False, True]
    assert "the row above" in ranking and "the first row" in result.to_markdown()


def test_to_markdown_renders_the_tables_of_a_result_without_systems():
    expected = [r"Near \*king\*", "", "| word | cosine |", "| --- | --: |", r"| a\|b\_c | 0.5 |"]
    assert TABLE_RESULT.to_markdown().splitlines() == expected


def test_to_latex_renders_the_tables_of_a_result_without_systems():
    latex = TABLE_RESULT.to_latex()
    assert r"{lr}" in latex and r"a\textbar{}b\_c & 0.5 \\" in latex
