"""Confidence intervals and paired tests for any metric that aggregates per-item statistics."""

import math
import operator
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import accumulate, chain, pairwise, starmap

import numpy as np

from hfkit.results import Comparison, Estimate, Item, System

RESAMPLE_COUNT = 1000
PERMUTATION_COUNT = 2000
_MAX_CHUNK_ELEMENTS = 1 << 18  # samples x items in memory at once
# From this ratio of rows to unique rows, it is faster to sample a count for each unique row.
_MIN_ROWS_PER_UNIQUE_ROW = 20


@dataclass(frozen=True)
class Metric:
    """The computation of a metric from per-item statistics, and its display format."""

    label: str
    statistics: Callable[[Item], Sequence[float]]
    aggregate: Callable[[np.ndarray], np.ndarray]  # sums [samples, statistics] -> [samples]
    digits: int = 4
    is_primary: bool = True  # shown in the summary table
    # Set if `aggregate` takes the rows, [samples, rows, statistics], and not their sums. It maps
    # one system's rows to terms whose mean is the metric, on a scale that all systems share.
    terms: Callable[[np.ndarray], np.ndarray] | None = None
    greater_is_better: bool = True

    @property
    def is_summed(self) -> bool:
        return self.terms is None


def compute_ratio(sums: np.ndarray) -> np.ndarray:
    """Divide the first summed statistic by the second, for each sample."""
    return sums[:, 0] / sums[:, 1]


def build_mean_metric(key: str, label: str, is_primary: bool = True) -> Metric:
    """Return the metric that averages `item[key]`."""
    return Metric(label, lambda item: (item[key], 1), compute_ratio, is_primary=is_primary)


def to_finite_or_none(value: float) -> float | None:
    """Replace NaN and infinity by None, which marks an undefined value in a Result."""
    return float(value) if math.isfinite(value) else None


def compute_item_values(metrics: Mapping[str, Metric], items: Sequence[Item]) -> dict[str, list]:
    """Return each metric's value on each single item. The metrics must be summed ones."""
    return {
        key: list(map(to_finite_or_none, _aggregate(metric, _stack_statistics(metric, items))))
        for key, metric in metrics.items()
    }


def compute_metric_values(metrics: Mapping[str, Metric], items: Sequence[Item]) -> dict[str, float]:
    """Return each metric's point estimate over all items; NaN if it is undefined."""
    matrices = {key: _stack_statistics(metric, items)[None] for key, metric in metrics.items()}
    return {
        key: _aggregate(metric, matrices[key].sum(1) if metric.is_summed else matrices[key])[0]
        for key, metric in metrics.items()
    }


def bootstrap_metrics(
    metrics: Mapping[str, Metric], items: Sequence[Item], seed: int = 0
) -> dict[str, Estimate]:
    """Return each metric's value with a 95% percentile bootstrap confidence interval.

    All metrics share the same resamples. A single item gets no interval.
    """
    if len(items) < 2:
        return {
            key: Estimate(to_finite_or_none(value))
            for key, value in compute_metric_values(metrics, items).items()
        }
    matrices = {key: _stack_statistics(metric, items) for key, metric in metrics.items()}
    rng, samples = np.random.default_rng(abs(seed)), defaultdict[str, list[float]](list)
    summed = {key: matrix for key, matrix in matrices.items() if metrics[key].is_summed}
    joint_matrix, columns = _concatenate_columns(summed, len(items))
    for indices, sums in _resample_rows(joint_matrix, rng, len(summed) < len(matrices)):
        for key, metric in metrics.items():
            statistics = sums[:, columns[key]] if metric.is_summed else matrices[key][indices]
            samples[key] += _aggregate(metric, statistics)
    return {key: _build_estimate(values[0], values[1:]) for key, values in samples.items()}


def run_paired_tests(
    metrics: Mapping[str, Metric], a: System, b: System, seed: int = 0
) -> list[Comparison]:
    """Return a two-sided paired permutation test of `a` against `b` for each metric.

    Each permutation swaps the two systems' outputs on a random subset of the items (approximate
    randomization). The systems must have the same items in the same order.
    """
    row_count, rng = len(a.items), np.random.default_rng(abs(seed))
    matrices = {
        key: [_stack_summable_statistics(metric, system.items) for system in (a, b)]
        for key, metric in metrics.items()
    }
    metrics = {
        key: metric if metric.is_summed else replace(metric, aggregate=compute_ratio)
        for key, metric in metrics.items()
    }
    differences: dict[str, list[float]] = {key: [] for key in metrics}
    totals = {key: (rows_a.sum(0), rows_b.sum(0)) for key, (rows_a, rows_b) in matrices.items()}
    joint_matrix, columns = _concatenate_columns(
        {key: rows_b - rows_a for key, (rows_a, rows_b) in matrices.items()}, row_count
    )
    for sums in _sample_permutations(joint_matrix, rng):
        for key, metric in metrics.items():
            shift, (total_a, total_b) = sums[:, columns[key]], totals[key]
            differences[key] += map(
                operator.sub,
                _aggregate(metric, total_a + shift),
                _aggregate(metric, total_b - shift),
            )
    return [
        Comparison(
            a.name, b.name, key, to_finite_or_none(values[0]), _compute_p_value(values, row_count)
        )
        for key, values in differences.items()
    ]


def _concatenate_columns(
    matrices: dict[str, np.ndarray], row_count: int
) -> tuple[np.ndarray, dict[str, slice]]:
    """Return one matrix, so that one matmul serves all metrics, and each metric's columns."""
    boundaries = accumulate((matrix.shape[1] for matrix in matrices.values()), initial=0)
    columns = dict(zip(matrices, starmap(slice, pairwise(boundaries)), strict=True))
    return np.hstack([np.empty((row_count, 0)), *matrices.values()]), columns


def _resample_rows(
    matrix: np.ndarray, rng: np.random.Generator, needs_indices: bool
) -> Iterator[tuple[np.ndarray | None, np.ndarray]]:
    """Yield the row indices and column sums of the original sample, then of chunks of resamples."""
    row_count = len(matrix)
    yield np.arange(row_count)[None], matrix.sum(0)[None]
    if not needs_indices and (unique := _count_unique_rows(matrix)):
        unique_rows, counts = unique
        for chunk_size in _get_chunk_sizes(RESAMPLE_COUNT, len(unique_rows)):
            yield None, rng.multinomial(row_count, counts / row_count, chunk_size) @ unique_rows
        return
    for chunk_size in _get_chunk_sizes(RESAMPLE_COUNT, row_count):
        indices = rng.integers(row_count, size=(chunk_size, row_count), dtype=np.int32)
        flat_indices = (indices + row_count * np.arange(chunk_size)[:, None]).ravel()
        counts = np.bincount(flat_indices, minlength=indices.size)
        yield indices, counts.reshape(indices.shape).astype(float) @ matrix


def _sample_permutations(matrix: np.ndarray, rng: np.random.Generator) -> Iterator[np.ndarray]:
    """Yield the column sums of the empty subset of rows, then of chunks of random subsets."""
    yield np.zeros((1, matrix.shape[1]))
    rows, counts = _count_unique_rows(matrix) or (matrix, None)
    for chunk_size in _get_chunk_sizes(PERMUTATION_COUNT, len(rows)):
        shape = chunk_size, len(rows)
        if counts is None:
            yield rng.integers(2, size=shape, dtype=bool).astype(float) @ rows
        else:
            yield rng.binomial(counts, 0.5, shape) @ rows


def _count_unique_rows(matrix: np.ndarray) -> tuple[np.ndarray, np.ndarray] | None:
    """Return the unique rows and their counts, or None if sampling counts would not be faster.

    Accuracy has two unique rows for any number of items, and sampling their counts is equivalent
    to sampling the items. That saves 0.1 s per 5,000 items, a fifth of a word analogy evaluation.
    """
    if len(matrix) < 100 * _MIN_ROWS_PER_UNIQUE_ROW or not matrix.size:
        return None
    counts = Counter(row.tobytes() for row in matrix)
    if len(counts) > len(matrix) / _MIN_ROWS_PER_UNIQUE_ROW:
        return None
    return np.array(list(map(np.frombuffer, counts))), np.array([*counts.values()])


def _build_estimate(value: float, resampled_values: list[float]) -> Estimate:
    samples = np.array(resampled_values)
    samples = np.sort(samples[~np.isnan(samples)])
    if not math.isfinite(value) or not len(samples):
        return Estimate(to_finite_or_none(value))
    tail_size = len(samples) // 40  # 2.5%
    # With identical items, rounding error can put the value just outside the resampled values.
    return Estimate(
        value,
        to_finite_or_none(min(samples[tail_size], value)),
        to_finite_or_none(max(samples[-1 - tail_size], value)),
    )


def _compute_p_value(differences: list[float], row_count: int) -> float | None:
    """`differences` has the observed difference first, then those of the permutations."""
    if row_count < 2 or not math.isfinite(differences[0]):
        return None
    magnitudes = np.abs(differences)
    # The tolerance keeps exact ties, which rounding error would otherwise break at random.
    return float(np.mean(~(magnitudes < magnitudes[0] * (1 - 1e-9) - 1e-12)))


def _stack_statistics(metric: Metric, items: Sequence[Item]) -> np.ndarray:
    values = np.fromiter(chain.from_iterable(map(metric.statistics, items)), dtype=float)
    return values.reshape(len(items), -1)


def _stack_summable_statistics(metric: Metric, items: Sequence[Item]) -> np.ndarray:
    matrix = _stack_statistics(metric, items)
    if metric.terms is None:
        return matrix
    with np.errstate(all="ignore"):
        return np.column_stack([metric.terms(matrix), np.ones(len(matrix))])


def _aggregate(metric: Metric, statistics: np.ndarray) -> list[float]:
    with np.errstate(all="ignore"):
        return metric.aggregate(statistics).tolist()


def _get_chunk_sizes(sample_count: int, row_count: int) -> list[int]:
    step = max(1, _MAX_CHUNK_ELEMENTS // row_count)
    return [min(step, sample_count - start) for start in range(0, sample_count, step)]
