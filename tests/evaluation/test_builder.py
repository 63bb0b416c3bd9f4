"""build_result and the tables that the tasks share."""

import subprocess
import sys
from dataclasses import replace

from hfkit import stats
from hfkit.evaluation.builder import (
    MAX_LISTED_ERRORS,
    build_baseline_system,
    build_error_table,
    build_result,
)
from hfkit.results import Estimate, Figure, Table, describe_data

ACCURACY = stats.build_mean_metric("correct", "accuracy")
METRICS = {"accuracy": ACCURACY}
DATA = describe_data("test.csv", list(range(4)))


def make_system(name, correct_count, *metric_keys):
    items = [{"correct": index < correct_count} for index in range(4)]
    metrics = dict.fromkeys(metric_keys, Estimate(correct_count / 4))
    return replace(build_baseline_system(name, {}, items), metrics=metrics)


def list_comparisons(result):
    return [(test.a, test.b, test.metric, test.difference) for test in result.comparisons]


def test_build_result_puts_bootstrapped_metrics_before_existing_estimates():
    result = build_result("task", DATA, [make_system("a", 3, "coverage")], metrics=METRICS)

    assert list(result.metrics) == ["accuracy", "coverage"]
    accuracy = result.metrics["accuracy"]
    assert accuracy.low < accuracy.value == 0.75 < accuracy.high


def test_build_result_tests_first_system_against_each_other_system():
    systems = [make_system("a", 4), make_system("b", 3), make_system("c", 1)]

    result = build_result("task", DATA, systems, metrics=METRICS)

    assert list_comparisons(result) == [("a", "b", "accuracy", 0.25), ("a", "c", "accuracy", 0.75)]


def test_build_result_tests_adjacent_systems_of_a_ranking():
    systems = [make_system("a", 4), make_system("b", 3), make_system("c", 1)]

    result = build_result("task", DATA, systems, metrics=METRICS, pairing="adjacent")

    assert list_comparisons(result) == [("a", "b", "accuracy", 0.25), ("b", "c", "accuracy", 0.5)]


def test_build_result_compares_only_systems_with_the_same_metrics():
    systems = [
        make_system("a", 4, "causal"),
        make_system("b", 3, "masked"),
        make_system("c", 2, "causal"),
        make_system("d", 0, "masked"),
    ]

    tested_metrics = {"causal": ACCURACY, "masked": ACCURACY}
    result = build_result("task", DATA, systems, tested_metrics=tested_metrics)

    assert list_comparisons(result) == [("a", "c", "causal", 0.5), ("b", "d", "masked", 0.75)]


def test_build_result_separates_parts_by_type():
    table, figure = Table("Table", ["column"], []), Figure("bars", "Plot", {})

    result = build_result("task", DATA, parts=["second", figure, table, "first"], notes=["first"])

    assert (result.tables, result.figures, result.notes) == ([table], [figure], ["first", "second"])


def test_build_result_records_versions_of_listed_libraries():
    result = build_result("task", DATA, libraries=["numpy"])

    assert list(result.versions) == ["python", "hfkit", "numpy"]


def test_builder_does_not_import_torch():
    script = "import sys, hfkit.evaluation.builder; assert 'torch' not in sys.modules"
    subprocess.run([sys.executable, "-c", script], check=True)


def test_build_error_table_keeps_rows_with_highest_scores():
    rows = [[line, line / 30] for line in range(30)]

    table = build_error_table(["line", "confidence"], rows)

    assert len(table.rows) == MAX_LISTED_ERRORS
    assert table.rows[:2] == [[29, 0.967], [28, 0.933]]


def test_build_error_table_keeps_order_of_equal_severities():
    table = build_error_table(["line", "score"], [[1, 0.1], [2, 0.2], [3, 0.3]], [5, 9, 5])

    assert [line for line, _ in table.rows] == [2, 1, 3]
