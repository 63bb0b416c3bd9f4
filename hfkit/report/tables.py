"""Formatting of a Result's metrics and tables as strings, shared by all renderers."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from decimal import Decimal
from typing import Any

from hfkit.progress import pluralize
from hfkit.results import Comparison, Estimate, Result, Table
from hfkit.tasks.registry import get_system_metrics

SIGNIFICANCE_LEVEL = 0.05
_MISSING_VALUE = "–"
# The label and decimal count of the estimates that no Metric describes.
_COST_FORMATS = {"parameters": ("parameters", 0), "sentences_per_second": ("sentences/s", 0)}


@dataclass(frozen=True)
class FormattedTable:
    """A table whose cells are ready to display."""

    title: str
    columns: list[str]
    rows: list[list[str]]  # a cell's second line, if any, is its confidence interval or p-value
    is_numeric: list[bool]  # for each column


@dataclass(frozen=True)
class MetricColumn:
    """The display format of a metric in the summary."""

    key: str
    label: str
    digits: int


def get_primary_metrics(result: Result) -> list[MetricColumn]:
    """Return the metrics that the summary shows, in order of first occurrence."""
    columns = {}
    for system in result.systems:
        metrics = get_system_metrics(result.task, system)
        for key in system.metrics:
            if key not in metrics:
                columns[key] = MetricColumn(key, *_COST_FORMATS.get(key, (key, 4)))
            elif metrics[key].is_primary:
                columns[key] = MetricColumn(key, metrics[key].label, metrics[key].digits)
    return list(columns.values())


def build_metric_table(
    title: str, first_header: str, metrics: Sequence[MetricColumn], rows: list[list[str]]
) -> FormattedTable:
    """Return a table with a text column named `first_header`, then a column for each metric."""
    columns = [first_header, *(metric.label for metric in metrics)]
    return FormattedTable(title, columns, rows, [False] + [True] * len(metrics))


def format_summaries(result: Result) -> list[FormattedTable]:
    """Return the metric values with their confidence intervals.

    One system gets a row per metric. Several get a row each, in one table per set of metrics.
    """
    metrics = get_primary_metrics(result)
    title = f"{pluralize(result.data['rows'], 'row')} of {result.data['name']}"
    if len(result.systems) == 1:
        rows = [[metric.label, *_format_estimate(result.metrics, metric)] for metric in metrics]
        column_count = 3 if any(row[2] for row in rows) else 2
        columns = [result.systems[0].name, "value", "95% interval"][:column_count]
        rows = [row[:column_count] for row in rows]
        return [FormattedTable(title, columns, rows, [False, True, True][:column_count])]
    if result.data["rows"] > 1:
        title += ", with 95% confidence intervals"
    rows_by_metrics = defaultdict(list)
    for system in result.systems:
        available = tuple(metric for metric in metrics if metric.key in system.metrics)
        cells = ["\n".join(_format_estimate(system.metrics, m)).strip() for m in available]
        rows_by_metrics[available].append([system.name, *cells])
    return [build_metric_table(title, "system", *entry) for entry in rows_by_metrics.items()]


def format_comparisons(result: Result) -> list[FormattedTable]:
    """Return the paired tests, with a row per pair of systems; an empty list if there are none."""
    tests = {
        (test.a, test.b, test.metric): test
        for test in result.comparisons
        if test.p_value is not None
    }
    tested_keys = {key for *_, key in tests}
    metrics = [metric for metric in get_primary_metrics(result) if metric.key in tested_keys]
    rows = [
        [f"{a}\nminus {b}", *(_format_test(tests.get((a, b, m.key)), m.digits) for m in metrics)]
        for a, b in dict.fromkeys((a, b) for a, b, _ in tests)
    ]
    title = f"Paired tests; * marks a significant difference (p < {SIGNIFICANCE_LEVEL})"
    return [build_metric_table(title, "difference", metrics, rows)] if rows else []


def list_signatures(result: Result) -> list[str]:
    """Return the distinct signatures. A text metric's signature is a separate entry."""
    lines = (line for system in result.systems for line in system.signature.split("; "))
    return list(dict.fromkeys(lines))


def format_table(table: Table) -> FormattedTable:
    """Format each numeric column with the decimal count of its longest value, up to four."""
    columns, is_numeric = [], []
    for cells in zip(*table.rows, strict=True):
        numbers = [cell for cell in cells if isinstance(cell, int | float)]
        digits = min(4, max(map(_count_decimals, numbers), default=0))
        columns.append(
            [cell if isinstance(cell, str) else format_number(cell, digits) for cell in cells]
        )
        is_numeric.append(bool(numbers))
    rows = [list(row) for row in zip(*columns, strict=True)]
    return FormattedTable(
        table.title, table.columns, rows, is_numeric or [False] * len(table.columns)
    )


def format_number(value: float | None, digits: int) -> str:
    """Format `value` with `digits` decimals, or in scientific notation if it is a large float."""
    if value is None:
        return _MISSING_VALUE
    return f"{value:.2e}" if abs(value) >= 1e7 and digits else f"{value:z,.{digits}f}"


def format_interval(estimate: Estimate, digits: int) -> str:
    """Return the confidence interval, or an empty string if the estimate has none."""
    if estimate.low is None:
        return ""
    separator = " to " if estimate.low < 0 else "–"
    return separator.join(format_number(bound, digits) for bound in (estimate.low, estimate.high))


def compute_background(value: float | None, data: dict[str, Any]) -> str | None:
    """Return the hex color of `value`: white at 0, through amber, to red at `data["max"]`."""
    if value is None:
        return None
    level = min(1.0, max(0.0, value / data["max"]))
    return f"#ff{round(255 - 165 * level**1.5):02x}{round(245 - 175 * level**0.7):02x}"


def build_legend(data: dict[str, Any]) -> list[tuple[str, str | None]]:
    """Return the labels and colors of a text figure's scale; an empty list if it has no unit."""
    if not data.get("unit"):
        return []
    ticks = [data["max"] * quarter / 4 for quarter in range(5)]
    return [
        *((f" {tick:g} ", compute_background(tick, data)) for tick in ticks),
        (f" {data['unit']}", None),
    ]


def _format_estimate(estimates: dict[str, Estimate], metric: MetricColumn) -> tuple[str, str]:
    estimate = estimates[metric.key]
    return format_number(estimate.value, metric.digits), format_interval(estimate, metric.digits)


def _format_test(test: Comparison | None, digits: int) -> str:
    if test is None or test.p_value is None:
        return _MISSING_VALUE
    sign = "+" if (test.difference or 0) > 0 else ""
    p_value = "p<0.001" if test.p_value < 0.001 else f"p={test.p_value:.3f}"
    asterisk = "*" if test.p_value < SIGNIFICANCE_LEVEL else ""
    return f"{sign}{format_number(test.difference, digits)}\n{p_value}{asterisk}"


def _count_decimals(value: float) -> int:
    exponent = Decimal(str(value)).as_tuple().exponent
    return max(0, -exponent) if isinstance(exponent, int) else 0
