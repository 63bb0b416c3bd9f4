"""Evaluation of a sequence classifier against gold labels and baselines."""

import time
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from hfkit import progress
from hfkit.data import labels
from hfkit.data.columns import normalize_name
from hfkit.data.examples import Example, count_classes, find_columns, get_label_cells, rename_labels
from hfkit.data.labeled import ColumnOptions, describe_examples, read_tables
from hfkit.data.labels import MULTI_LABEL, REGRESSION, SINGLE_LABEL
from hfkit.data.table import Table as DataTable
from hfkit.errors import InputError
from hfkit.evaluation.builder import (
    build_baseline_system,
    build_class_table,
    build_confusion_heatmap,
    build_error_table,
    build_model_system,
    build_result,
    build_scatter_plot,
    summarize_warnings,
)
from hfkit.evaluation.config import EvaluateConfig, build_overlap_warnings
from hfkit.inference.sequence_classifier import (
    Classifier,
    check_pairs,
    classify,
    decode_label,
    load_classifier,
)
from hfkit.inference.task_model import collect_with_progress, describe_windows
from hfkit.metrics.classification import count_class_outcomes, get_metrics, to_label_set
from hfkit.results import Estimate, Figure, Item, Result, System, Table

TASK = "classification"
_MAX_CONFUSION_TABLE_CLASSES = 12  # a larger matrix is only plotted


def evaluate(config: EvaluateConfig) -> Result:
    """Map the dataset's labels to the model's classes, and score it against a constant baseline."""
    tables, user_label_map = config.read_test_tables("sentiment"), config.column_options.label_map
    classifier = load_classifier(config.model, config.options)
    column_options = replace(config.column_options, problem=classifier.problem)
    first_table = next(iter(tables.values()))
    if not user_label_map and _needs_training_label_map(classifier, first_table, column_options):
        column_options = replace(
            column_options, label_map=classifier.model.training_info["label_map"]
        )
    _, splits, notes = read_tables(tables, column_options)
    if column_options.label_map and not user_label_map:
        notes.append("Applied the --label-map that the model was trained with.")
    split, examples = next(iter(splits.items()))  # the first split that has labels
    notes += build_overlap_warnings(split, examples, classifier.model)
    data_name = tables[split].name
    check_pairs(classifier, len(examples[0].texts))

    data_labels = labels.sort_labels(count_classes(examples))
    matches = labels.match_names(data_labels, classifier.classes)
    if unknown_labels := [label for label in data_labels if label not in matches]:
        raise InputError(
            f"{data_name} has the label {unknown_labels[0]!r}, but the model's labels are: "
            f"{', '.join(classifier.classes[:30])}. Map the labels with --label-map OLD=NEW."
        )
    notes += labels.describe_match(matches)
    examples = rename_labels(examples, {normalize_name(old): new for old, new in matches.items()})
    examples = config.subsample(examples, notes)
    baselines = predict_constant_baseline(classifier.problem, examples, len(examples))
    return evaluate_classifier(classifier, data_name, examples, baselines, config.seed, notes=notes)


def _needs_training_label_map(
    classifier: Classifier, table: DataTable, column_options: ColumnOptions
) -> bool:
    """Return False if the labels are already the model's, as 0 and 1 are after the map 1=0,2=1."""
    if not (label_map := classifier.model.training_info.get("label_map")):
        return False
    cells = get_label_cells(table, find_columns(table, column_options.text, column_options.label))
    data_labels = set(map(labels.normalize_label_key, cells))
    data_labels.difference_update(labels.find_missing_values(cells))
    matches = labels.match_names(data_labels, classifier.classes)
    return data_labels <= label_map.keys() or len(matches) < len(data_labels)


def evaluate_classifier(
    classifier: Classifier,
    data_name: str,
    examples: list[Example],
    baselines: dict[str, list[Any]],
    seed: int,
    teacher: Classifier | None = None,
    notes: Sequence[str] = (),
) -> Result:
    """Score `classifier` on `examples`, with paired tests against `teacher` and the baselines.

    `baselines` maps each baseline's name to its predictions. `notes` precede the result's own.
    """
    problem, classes = classifier.problem, classifier.classes
    settings: dict[str, Any] = {"problem": problem, "classes": classes}
    model_system, model_notes = _run_classifier(classifier, examples)
    systems = [model_system]
    if teacher:
        systems.append(replace(_run_classifier(teacher, examples)[0], name="teacher"))
    systems += [
        build_baseline_system(name, settings, build_items(examples, predictions))
        for name, predictions in baselines.items()
    ]
    # Size and throughput matter only in distillation, and timings make results irreproducible.
    cost_keys = list(model_system.metrics) if teacher else []
    systems = [
        replace(system, metrics={key: system.metrics.get(key, Estimate(None)) for key in cost_keys})
        for system in systems
    ]
    items = model_system.items
    parts: list[Table | Figure]
    if problem == REGRESSION:
        gold, predicted = ([item[key] for item in items] for key in ("label", "prediction"))
        parts = [build_scatter_plot("Predictions", "true", "predicted", gold, predicted)]
        model_notes.append(
            "The correlation of a constant baseline, such as the mean, is undefined."
        )
    else:
        parts = _build_class_report(problem, classes, items)
    parts.append(_list_errors(problem, examples, items))
    data, metrics = describe_examples(data_name, examples), get_metrics(settings)
    return build_result(
        TASK, data, systems, metrics=metrics, parts=[*parts, *model_notes], notes=notes, seed=seed
    )


def _run_classifier(classifier: Classifier, examples: list[Example]) -> tuple[System, list[str]]:
    """Return the classifier's system, whose only metrics are size and throughput, and notes."""
    model, problem, start_time = classifier.model, classifier.problem, time.perf_counter()
    outputs = collect_with_progress(
        model, classify(classifier, (example.texts for example in examples)), len(examples)
    )
    costs = {
        "parameters": Estimate(sum(p.numel() for p in model.runner.loaded.model.parameters())),
        "sentences_per_second": Estimate(len(examples) / (time.perf_counter() - start_time)),
    }
    items = build_items(
        examples, [decode_label(problem, classifier.classes, output.scores) for output in outputs]
    )
    for item, example, output in zip(items, examples, outputs, strict=True):
        item["text"] = " ‖ ".join(example.texts)
        if problem == SINGLE_LABEL:
            item["confidence"] = float(output.scores.max())
        elif problem == MULTI_LABEL:
            item["confidence"] = float(abs(output.scores - 0.5).min() + 0.5)
    settings = {"problem": problem, "classes": classifier.classes, "window": model.max_length}
    system = build_model_system(model.runner, settings, items, unsigned_keys=["classes"])
    notes = summarize_warnings(describe_windows(output.windows) for output in outputs)
    return replace(system, metrics=costs), notes


def build_items(examples: Sequence[Example], predictions: Sequence[Any]) -> list[Item]:
    """Return the gold label and the prediction of each example, as the metrics read them."""
    return [
        {"id": index, "label": _to_json_label(example.label), "prediction": _to_json_label(label)}
        for index, (example, label) in enumerate(zip(examples, predictions, strict=True))
    ]


def predict_constant_baseline(
    problem: str, train_examples: Sequence[Example], prediction_count: int
) -> dict[str, list[Any]]:
    """Return the baseline's name and predictions: the mean or majority of `train_examples`."""
    train_labels: list[Any] = [example.label for example in train_examples]
    if problem == REGRESSION:
        return {"mean": [float(np.mean(train_labels))] * prediction_count}
    return {"majority": [Counter(train_labels).most_common(1)[0][0]] * prediction_count}


def _to_json_label(label: Any) -> Any:
    return list(label) if isinstance(label, tuple) else label


def _build_class_report(
    problem: str, classes: list[str], items: list[Item]
) -> list[Table | Figure]:
    counts = np.sum([count_class_outcomes(item, classes) for item in items], axis=0).reshape(3, -1)
    parts: list[Table | Figure] = [build_class_table("class", "rows", classes, counts.T.tolist())]
    if problem == MULTI_LABEL:
        return parts
    pair_counts = Counter((item["label"], item["prediction"]) for item in items)
    matrix = [[pair_counts[gold, predicted] for predicted in classes] for gold in classes]
    if len(classes) <= _MAX_CONFUSION_TABLE_CLASSES:
        rows = [[name, *row] for name, row in zip(classes, matrix, strict=True)]
        parts.append(Table("Confusion matrix", ["true \\ predicted", *classes], rows))
    return [*parts, build_confusion_heatmap("Confusion matrix", classes, matrix)]


def _list_errors(problem: str, examples: list[Example], items: list[Item]) -> Table:
    rows, columns = [], ["line", "text", "label", "predicted"]
    for example, item in zip(examples, items, strict=True):
        gold, predicted = item["label"], item["prediction"]
        if problem == REGRESSION or to_label_set(gold) != to_label_set(predicted):
            score = abs(gold - predicted) if problem == REGRESSION else item["confidence"]
            cells = (
                ", ".join(label) if isinstance(label, list) else label
                for label in (gold, predicted)
            )
            rows.append([example.line, progress.truncate_text(item["text"], 200), *cells, score])
    if problem == REGRESSION:
        return build_error_table([*columns, "error"], rows, title="Largest errors")
    return build_error_table([*columns, "confidence"], rows)
