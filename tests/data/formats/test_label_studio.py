"""Reading Label Studio exports."""

import json

import pytest
from data_support import DEFAULT_COLUMNS, parse_string

from hfkit import InputError
from hfkit.data.labeled import read_tables
from hfkit.tasks.ner.data import read_ner_examples


def annotate(result_type, *values, **fields):
    results = [{"from_name": "label", "type": result_type, "value": value} for value in values]
    return {"result": results, **fields}


def choose(name, **fields):
    return annotate("choices", {"choices": [name]}, **fields)


def parse_tasks(*annotation_lists):
    tasks = [
        {"id": index, "annotations": annotations, "data": {"text": f"Anna {index}", "label": "x"}}
        for index, annotations in enumerate(annotation_lists)
    ]
    return parse_string("\n".join(map(json.dumps, tasks)))


def test_choices_of_the_selected_annotation_are_classes():
    table = parse_tasks(
        [choose("a"), choose("b")],
        [choose("a", ground_truth=True), choose("b")],
        [choose("a", was_cancelled=True)],
        [],
    )
    problem, splits, notes = read_tables({"train": table}, DEFAULT_COLUMNS)
    actual = [(*example.texts, example.label) for example in splits["train"]]
    assert (problem, actual) == ("single-label", [("Anna 0", "b"), ("Anna 1", "a")])
    assert "2 tasks with several" in str(notes) and "2 rows with no label" in str(notes)


def test_annotation_without_spans_is_kept_and_unannotated_task_is_skipped():
    span = {"start": 0, "end": 4, "text": "Anna", "labels": ["PER"]}
    table = parse_tasks([annotate("labels", span)], [annotate("labels")], [])
    examples, _ = read_ner_examples(table, DEFAULT_COLUMNS)
    assert [example.label for example in examples] == [("B-PER", "O"), ("O", "O")]


def test_malformed_task_error_names_its_line():
    with pytest.raises(InputError, match=r"Line 2 .* Label Studio"):
        parse_tasks([choose("a")], [{"id": 1}])
