"""Confidence intervals and paired tests, against SciPy."""

import numpy as np
import pytest
import scipy.stats
from hypothesis import given
from hypothesis import strategies as st

from hfkit import stats
from hfkit.results import Estimate, System

MEAN = {"x": stats.build_mean_metric("x", "x")}


def make_system(values):
    return System("s", None, {}, "", {}, [{"x": value} for value in values])


def test_bootstrap_metrics_matches_scipy_interval():
    values = np.random.default_rng(1).exponential(size=400)
    actual = stats.bootstrap_metrics(MEAN, make_system(values).items)["x"]
    expected = scipy.stats.bootstrap([values], np.mean, method="percentile", rng=0)
    assert actual.value == pytest.approx(values.mean())
    assert (actual.low, actual.high) == pytest.approx(expected.confidence_interval, abs=0.015)


def test_bootstrap_metrics_is_deterministic():
    items = make_system(np.random.default_rng(1).exponential(size=400)).items
    assert stats.bootstrap_metrics(MEAN, items) == stats.bootstrap_metrics(MEAN, items)


def test_bootstrap_metrics_gives_no_interval_for_one_item():
    assert stats.bootstrap_metrics(MEAN, [{"x": 2}]) == {"x": Estimate(2)}


def test_run_paired_tests_matches_exact_permutation_test():
    a, b = np.random.default_rng(2).normal([[0.6], [0]], size=(2, 11))
    expected = scipy.stats.permutation_test(
        (a, b), lambda a, b: (a - b).mean(), permutation_type="samples"
    )
    [actual] = stats.run_paired_tests(MEAN, make_system(a), make_system(b))
    assert actual.p_value == pytest.approx(expected.pvalue, abs=0.015)


@given(st.lists(st.floats(0, 100), min_size=2, max_size=30))
def test_run_paired_tests_gives_p_value_one_for_identical_systems(values):
    [actual] = stats.run_paired_tests(MEAN, make_system(values), make_system(values))
    assert (actual.difference, actual.p_value) == (0, 1)


def test_run_paired_tests_has_five_percent_false_positive_rate():
    rng = np.random.default_rng(3)
    pairs = rng.normal(size=(3000, 1, 40)) + rng.normal(size=(3000, 2, 40))
    p_values = [
        stats.run_paired_tests(MEAN, make_system(a), make_system(b))[0].p_value for a, b in pairs
    ]
    assert np.mean(np.array(p_values) < 0.05) == pytest.approx(0.05, abs=0.012)


@pytest.fixture(scope="module")
def binary_systems():
    """Two systems with 10,000 binary outcomes, of which 430 differ."""
    return (
        make_system([1] * 7000 + [1] * 230 + [0] * 200 + [0] * 2570),
        make_system([1] * 7000 + [0] * 230 + [1] * 200 + [0] * 2570),
    )


def test_bootstrap_metrics_matches_binomial_interval_on_binary_items(binary_systems):
    actual = stats.bootstrap_metrics(MEAN, binary_systems[0].items)["x"]
    expected = np.array(scipy.stats.binom.interval(0.95, 10_000, 0.723)) / 10_000
    assert actual.value == 0.723 and [actual.low, actual.high] == pytest.approx(expected, abs=1e-3)


def test_run_paired_tests_matches_binomial_test_on_binary_items(binary_systems):
    a, b = binary_systems
    [test] = stats.run_paired_tests(MEAN, a, b)
    assert test.p_value == pytest.approx(scipy.stats.binomtest(230, 430).pvalue, abs=0.02)
    assert stats.run_paired_tests(MEAN, a, a)[0].p_value == 1
