"""Whether two results can be compared, and the paired tests between their first systems."""

from dataclasses import replace
from typing import Any

from hfkit import stats
from hfkit.data.labels import REGRESSION
from hfkit.metrics.classification import to_label_set
from hfkit.metrics.registry import MetricLookup
from hfkit.results import Comparison, Result, System

# These describe how a system was computed, and do not change the definition of a metric.
_PRECISION_SETTINGS = ("precision", "precision_error")
_PER_TOKEN_METRICS = ("perplexity", "pseudo_perplexity", "loss")


def find_incompatibility(
    result_a: Result, result_b: Result, get_metrics: MetricLookup
) -> str | None:
    """Return the reason why the first systems of two results are not comparable, or None."""
    task, system_a, system_b = result_a.task, result_a.systems[0], result_b.systems[0]
    if task != result_b.task and {task, result_b.task} != {"score", "translation"}:
        return f"one is a {task} result and the other a {result_b.task} result"
    if result_a.data["fingerprint"] != result_b.data["fingerprint"]:
        datasets = (
            "{name}, {rows:,} rows".format(**data) for data in (result_a.data, result_b.data)
        )
        return "their data differ ({} against {}). Run both on the same data".format(*datasets)
    if not get_metrics(task, system_a).keys() & system_b.metrics.keys():
        return "they have no metric in common"
    if task == "words":
        if _list_covered_ids(system_a) != _list_covered_ids(system_b):
            return "their vectors cover different rows"
        # The fingerprint of word pairs covers only the words.
        if _get_column(system_a, "score") != _get_column(system_b, "score"):
            return "their gold scores differ. Run both on the same data"
    if len(system_a.items) < 2:
        return "a paired test needs several rows, and they have one"
    settings_a = _get_comparable_settings(task, system_a, system_b)
    settings_b = _get_comparable_settings(task, system_b, system_a)
    differences = [
        f"{name} is {value} in one and {settings_b[name]} in the other"
        for name, value in settings_a.items()
        if settings_b.get(name, value) != value
    ]
    return "; ".join(differences) + ". Run both with the same settings" if differences else None


def compare_systems(
    task: str, reference: System, system: System, get_metrics: MetricLookup, seed: int
) -> tuple[list[Comparison], list[str]]:
    """Return the paired tests on the metrics that both systems define equally, and any notes."""
    if task == "classification" and system.settings["problem"] != REGRESSION:
        system = _align_class_names(reference, system)
    keys, notes = set(reference.metrics), []
    if task == "perplexity" and _get_column(system, "tokens") != _get_column(reference, "tokens"):
        keys.difference_update(_PER_TOKEN_METRICS)
        notes.append("The tokenizers differ, so token perplexity is not tested.")
    metrics = {key: item for key, item in get_metrics(task, system).items() if key in keys}
    return stats.run_paired_tests(metrics, reference, system, seed), notes


def _get_comparable_settings(task: str, system: System, other: System) -> dict[str, Any]:
    """Return the settings of `system` that define its metrics, and so must match `other`'s."""
    if task == "perplexity":
        names = ["start_token", "end_token", "protocol"]
        if any(
            max(_get_column(candidate, "tokens")) > candidate.settings["context"]
            for candidate in (system, other)
        ):
            names += ["context", "stride"]
        return {name: system.settings.get(name) for name in names}
    return {
        f"{metric} {name}": value
        for metric, metric_settings in system.settings.items()
        if isinstance(metric_settings, dict)
        for name, value in metric_settings.items()
        if name not in _PRECISION_SETTINGS
    }


def _align_class_names(reference: System, system: System) -> System:
    """Rename the classes of `system` to those of `reference`, such as `neg` to `NEGATIVE`.

    Two classes are the same if they are the gold label of the same rows.
    """
    reference_names = _get_class_by_rows(reference)
    renames = {
        name: reference_names.get(rows, name) for rows, name in _get_class_by_rows(system).items()
    }
    items = [
        {
            key: [renames.get(name, name) for name in to_label_set(item[key])]
            for key in ("label", "prediction")
        }
        for item in system.items
    ]
    renamed_classes = (renames.get(name, name) for name in system.settings["classes"])
    classes = sorted({*reference.settings["classes"], *renamed_classes})
    return replace(system, items=items, settings=system.settings | {"classes": classes})


def _get_class_by_rows(system: System) -> dict[tuple[int, ...], str]:
    gold_labels = list(map(to_label_set, _get_column(system, "label")))
    return {
        rows: name
        for name in system.settings["classes"]
        if (rows := tuple(index for index, labels in enumerate(gold_labels) if name in labels))
    }


def _list_covered_ids(system: System) -> list[int]:
    return [item["id"] for item in system.items if item.get("known", True)]


def _get_column(system: System, key: str) -> list[Any]:
    return [item.get(key) for item in system.items]
