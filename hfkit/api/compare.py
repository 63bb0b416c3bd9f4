"""Paired tests between saved results of any task."""

import os
from dataclasses import replace

from hfkit.errors import InputError
from hfkit.evaluation.builder import build_result
from hfkit.evaluation.comparability import compare_systems, find_incompatibility
from hfkit.results import Result, deduplicate_names
from hfkit.tasks.registry import get_system_metrics

ResultOrPath = Result | str | os.PathLike[str]


def compare(a: ResultOrPath, b: ResultOrPath, *more: ResultOrPath, seed: int = 0) -> Result:
    """Test the first system of `b`, and of each of `more`, against the first system of `a`.

    No model runs. Raises InputError if the results have different data, or settings that define
    their metrics differently.
    """
    sources = (a, b, *more)
    results = [item if isinstance(item, Result) else Result.load(item) for item in sources]
    labels = [
        f"result {index}" if isinstance(source, Result) else str(source)
        for index, source in enumerate(sources, 1)
    ]
    notes = []
    for label, result in zip(labels, results, strict=True):
        if not result.systems:
            raise InputError(f"{label} has no metrics to compare.")
        if len(result.systems) > 1:
            first_name = result.systems[0].name
            notes.append(f"{label} holds several systems; compared its first, {first_name}.")
    names = [result.systems[0].name for result in results]
    if len(set(names)) < len(names):
        names = deduplicate_names(labels)
    systems = [
        replace(result.systems[0], name=name) for result, name in zip(results, names, strict=True)
    ]

    task, comparisons = results[0].task, []
    for result, label, system in zip(results[1:], labels[1:], systems[1:], strict=True):
        if reason := find_incompatibility(results[0], result, get_system_metrics):
            raise InputError(f"Cannot compare {labels[0]} with {label}: {reason}.")
        tests, test_notes = compare_systems(task, systems[0], system, get_system_metrics, seed)
        comparisons += tests
        notes += test_notes
    return build_result(
        task, results[0].data, systems, comparisons=comparisons, notes=notes, libraries=()
    )
