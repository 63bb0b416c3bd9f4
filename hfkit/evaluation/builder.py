"""Construction of a Result, its systems and its standard tables. Does not import torch."""

from __future__ import annotations

import heapq
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import replace
from itertools import chain, pairwise, product
from typing import TYPE_CHECKING, Any, Literal

from hfkit import results, stats
from hfkit.progress import format_warning_counts
from hfkit.results import Comparison, Figure, Item, Result, System, Table

if TYPE_CHECKING:
    from hfkit.engine.runner import ModelRunner

MAX_LISTED_ERRORS = 10
_MAX_SCATTER_POINTS = 2000


def build_result(
    task: str,
    data: dict[str, Any],
    systems: Sequence[System] = (),
    *,
    metrics: Mapping[str, stats.Metric] | None = None,
    tested_metrics: Mapping[str, stats.Metric] | None = None,
    pairing: Literal["first", "adjacent"] = "first",
    comparisons: Sequence[Comparison] = (),
    parts: Sequence[Table | Figure | str] = (),
    notes: Sequence[str] = (),
    libraries: Sequence[str] = ("torch", "transformers"),
    seed: int = 0,
) -> Result:
    """Return the Result of a task, with confidence intervals and paired tests.

    Args:
        data: The dataset's name, fingerprint and row count, from `results.describe_data` or
            `data.labeled.describe_examples`.
        systems: In display order: the user's models, then the baselines. Names must be unique.
        metrics: Bootstrapped from every system's items, and put before the estimates that the
            system already has. Omit it if the systems are already scored.
        tested_metrics: The metrics of the paired tests; defaults to `metrics`. Only systems that
            have the same subset of them are compared, so a causal LM is never tested against a
            masked LM.
        pairing: "first" tests the first system against each other one. "adjacent" tests each
            system against the next, for systems that the caller has ranked.
        comparisons: Paired tests that the caller has already run.
        parts: Tables, plots and notes, in any mixture. Each type keeps its order.
        notes: Put before the notes in `parts`. A repeated note is kept once.
        libraries: The distributions whose versions are recorded, besides Python and hfkit.
        seed: Seeds the bootstrap and the permutation tests.

    Examples:
        A model and its baselines, from per-item statistics:

            build_result("ner", data, [model, *baselines], metrics=METRICS, parts=[table])

        A ranking of scored systems:

            build_result("sts", data, ranked, tested_metrics=METRICS, pairing="adjacent")

        A report without systems:

            build_result("words", data, parts=tables, libraries=())
    """
    if metrics:
        systems = [
            replace(
                system,
                metrics=stats.bootstrap_metrics(metrics, system.items, seed) | system.metrics,
            )
            for system in systems
        ]
    if tested_metrics is None:
        tested_metrics = metrics or {}
    return Result(
        task,
        list(systems),
        data,
        [*comparisons, *_compare_systems(systems, tested_metrics, pairing, seed)],
        [part for part in parts if isinstance(part, Table)],
        [part for part in parts if isinstance(part, Figure)],
        list(dict.fromkeys([*notes, *(part for part in parts if isinstance(part, str))])),
        results.get_versions(*libraries),
    )


def _compare_systems(
    systems: Sequence[System], metrics: Mapping[str, stats.Metric], pairing: str, seed: int
) -> list[Comparison]:
    groups = defaultdict(list)
    for system in systems:
        if keys := tuple(key for key in metrics if key in system.metrics):
            groups[keys].append(system)
    return [
        comparison
        for keys, group in groups.items()
        for a, b in (pairwise(group) if pairing == "adjacent" else product(group[:1], group[1:]))
        for comparison in stats.run_paired_tests({key: metrics[key] for key in keys}, a, b, seed)
    ]


def build_model_system(
    runner: ModelRunner,
    settings: dict[str, Any],
    items: list[Item],
    unsigned_keys: Collection[str] = (),
) -> System:
    """Return the unscored system of a model, with its precision added to `settings`.

    The signature omits the settings in `unsigned_keys`.
    """
    loaded, settings = runner.loaded, settings | runner.precision.get_settings()
    signed_settings = {key: value for key, value in settings.items() if key not in unsigned_keys}
    signature = results.format_signature(loaded.model_info, signed_settings)
    return System(loaded.name, loaded.model_info, settings, signature, {}, items)


def build_baseline_system(name: str, settings: dict[str, Any], items: list[Item]) -> System:
    """Return the unscored system of a baseline, which has no model."""
    return System(name, None, settings, f"baseline:{name}", {}, items)


def build_baseline_warnings(result: Result, metrics: Mapping[str, stats.Metric]) -> list[str]:
    """Return a warning for each baseline that beats the first system on a tested metric.

    The model before training counts as a baseline; a distillation teacher does not. The warnings
    contain only baseline names, metric names and numbers, so they can be published.
    """
    model, *other_systems = result.systems
    warnings = []
    for baseline in other_systems:
        if baseline.name == "teacher":
            continue
        details = []
        for test in result.comparisons:
            if (test.a, test.b) != (model.name, baseline.name) or test.difference is None:
                continue
            metric = metrics[test.metric]
            deficit = -test.difference if metric.greater_is_better else test.difference
            if metric.is_primary and round(deficit, metric.digits) > 0:
                score, baseline_score = (
                    f"{system.metrics[test.metric].value:.{metric.digits}f}"
                    for system in (model, baseline)
                )
                p_value = "" if test.p_value is None else f" (p = {test.p_value:.2g})"
                details.append(f"{metric.label} {score} against {baseline_score}{p_value}")
        if details:
            warnings.append(
                f"The model scores worse than the baseline '{baseline.name}': {'; '.join(details)}."
            )
    return warnings


def build_class_table(
    class_header: str, support_header: str, class_names: Sequence[str], counts: Iterable[Any]
) -> Table:
    """Return the precision, recall and F1 of each class.

    `counts` has each class's true positives, support and prediction count. The headers name the
    first two columns.
    """

    def divide(numerator: int, denominator: int) -> float | None:
        return round(numerator / denominator, 3) if denominator else None

    rows = [
        [
            name,
            support,
            divide(true_positives, predicted),
            divide(true_positives, support),
            divide(2 * true_positives, support + predicted),
        ]
        for name, (true_positives, support, predicted) in zip(class_names, counts, strict=True)
    ]
    columns = [class_header, support_header, "precision", "recall", "F1"]
    return Table(f"Each {class_header}", columns, rows)


def build_error_table(
    columns: list[str],
    rows: Sequence[Sequence[Any]],
    severities: Sequence[Any] | None = None,
    title: str = "Most confident errors",
) -> Table:
    """Return the MAX_LISTED_ERRORS rows of highest severity. Ties keep their order.

    The last cell of a row is a score, which is rounded to three decimals. `severities` has a sort
    key for each row, and defaults to those scores.
    """
    if severities is None:
        severities = [row[-1] for row in rows]
    indices = heapq.nlargest(MAX_LISTED_ERRORS, range(len(rows)), key=severities.__getitem__)
    top_rows = [[*rows[index][:-1], round(rows[index][-1], 3)] for index in indices]
    return Table(title, columns, top_rows)


def build_confusion_heatmap(title: str, class_names: list[str], matrix: list[list[int]]) -> Figure:
    """Return the plot of a confusion matrix, whose rows are the gold classes."""
    cells = {"rows": class_names, "columns": class_names, "values": matrix}
    return Figure("heatmap", title, cells | {"x_axis": "predicted", "y_axis": "true"})


def build_scatter_plot(
    title: str, x_axis: str, y_axis: str, x: list[float], y: list[float]
) -> Figure:
    """Return a plot of `y` against `x`, evenly subsampled to _MAX_SCATTER_POINTS points."""
    step = 1 + len(x) // _MAX_SCATTER_POINTS
    return Figure(
        "scatter", title, {"x": x[::step], "y": y[::step], "x_axis": x_axis, "y_axis": y_axis}
    )


def summarize_warnings(warnings_by_row: Iterable[list[str]]) -> list[str]:
    """Return a note for each distinct warning template, with the number of rows it applies to."""
    return format_warning_counts(Counter(chain.from_iterable(warnings_by_row)), "row")
