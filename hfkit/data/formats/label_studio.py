"""Flatten the tasks of a Label Studio JSON export."""

from collections import defaultdict
from dataclasses import replace
from typing import Any

from hfkit.data.table import Table
from hfkit.errors import InputError
from hfkit.progress import pluralize


def convert_label_studio(table: Table) -> Table | None:
    """Return a column for each field of `data` and each control, or None for another schema.

    A control's cell is None if the task has no annotation, and [] if the annotation omits it.
    """
    if not {"data", "annotations"} <= set(table.columns):
        return None
    tasks = [dict(zip(table.columns, row, strict=True)) for row in table.rows]
    if not all(isinstance(task["data"], dict) for task in tasks):
        return None
    values_by_task, multiple_count = [], 0
    for index, task in enumerate(tasks):
        try:
            annotations = [
                entry for entry in task["annotations"] or () if not entry.get("was_cancelled")
            ]
            annotations.sort(key=lambda entry: bool(entry.get("ground_truth")))
            values_by_task.append(_read_results(annotations[-1]["result"]) if annotations else None)
        except (KeyError, TypeError, AttributeError) as error:
            raise InputError(
                f"{table.format_location(index)} is not a valid Label Studio task: {error!r}."
            ) from error
        multiple_count += len(annotations) > 1
    columns = {
        name: [task[name] for task in tasks]
        for name in table.columns
        if name == "id" or "." in name
    }
    controls = dict.fromkeys(name for values in values_by_task for name in values or ())
    for name in dict.fromkeys(name for task in tasks for name in task["data"]):
        is_taken = name in controls or name in columns
        columns[f"data.{name}" if is_taken else name] = [task["data"].get(name) for task in tasks]
    for name in controls:
        columns[name] = [None if values is None else values[name] for values in values_by_task]
    notes = list(table.notes)
    if multiple_count:
        notes.append(
            f"{table.name}: used the ground truth, or else the last annotation, of "
            f"{pluralize(multiple_count, 'task')} with several."
        )
    rows = list(map(list, zip(*columns.values(), strict=True)))
    return replace(table, columns=list(columns), rows=rows, notes=notes)


def _read_results(results: list[dict[str, Any]]) -> dict[str, Any]:
    """Return each control's spans, choices, text or number."""
    values: dict[str, Any] = defaultdict(list)
    for result in results:
        value = result.get("value", {})  # a relation has none
        if "labels" in value:
            values[result["from_name"]].append(value)
        elif value and "start" not in value:  # with offsets, it is an attribute of a span
            values[result["from_name"]] = value.get(result["type"], next(iter(value.values())))
    return values
