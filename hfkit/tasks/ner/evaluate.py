"""Evaluation of a token classifier against gold entities and baselines."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import replace
from itertools import groupby

from hfkit.data import labels
from hfkit.data.columns import normalize_name
from hfkit.data.examples import count_classes
from hfkit.data.labeled import describe_examples, read_splits
from hfkit.errors import InputError
from hfkit.evaluation.builder import (
    build_baseline_system,
    build_class_table,
    build_confusion_heatmap,
    build_error_table,
    build_model_system,
    build_result,
    summarize_warnings,
)
from hfkit.evaluation.config import EvaluateConfig, build_overlap_warnings
from hfkit.inference.task_model import TaskModel, collect_with_progress, describe_windows
from hfkit.metrics.ner import METRICS
from hfkit.progress import truncate_text
from hfkit.results import Figure, Item, Result, Table
from hfkit.tasks.ner.conll import parse_conll
from hfkit.tasks.ner.data import NerExample, get_type_map, read_ner_examples, rename_entity_types
from hfkit.tasks.ner.model import TagPrediction, load_token_classifier, predict_tags
from hfkit.tasks.ner.tags import OUTSIDE, Entity, decode_entities, split_tag

TASK = "ner"
_NO_ENTITY = "(none)"
_CONTEXT_WORD_COUNT = 4  # on each side of an entity in the error table


def evaluate(config: EvaluateConfig) -> Result:
    """Map the dataset's entity types to the model's, and score the predicted entities."""
    tables = config.read_test_tables("ner", parse_conll)
    model = load_token_classifier(config.model, config.options)
    training_label_map = model.training_info.get("label_map", {})
    label_map = config.column_options.label_map or training_label_map
    column_options = replace(config.column_options, label_map=label_map)
    split, examples, notes = next(
        read_splits(tables, lambda table: read_ner_examples(table, column_options))
    )
    data_name = tables[split].name
    if label_map != config.column_options.label_map:
        notes.append("Applied the --label-map that the model was trained with.")
    notes += build_overlap_warnings(split, examples, model)

    model_types = labels.sort_labels(name for _, name in map(split_tag, model.labels) if name)
    known_types = [*count_classes(examples), *model_types, *training_label_map]
    type_map = get_type_map(label_map, known_types)
    examples = rename_entity_types(examples, type_map)
    dropped_types = [name for name in model_types if type_map.get(normalize_name(name)) == ""]
    tags = [OUTSIDE if split_tag(tag)[1] in dropped_types else tag for tag in model.labels]
    model = replace(model, labels=tags)
    model_types = [name for name in model_types if name not in dropped_types]
    data_types = labels.sort_labels(count_classes(examples))
    if not (matches := labels.match_names(data_types, model_types)):
        raise InputError(
            f"The entity types in {data_name} are: {', '.join(data_types) or 'none'}. The model's "
            f"are: {', '.join(model_types[:30])}. Map the types with --label-map OLD=NEW."
        )
    notes += labels.describe_match(matches)
    if unknown_types := [name for name in data_types if name not in matches]:
        notes.append(
            f"The model has no type {', '.join(unknown_types)}, so those entities are all false "
            "negatives. --label-map OLD=NEW renames a type, and OLD= drops it."
        )
    if unused_types := [name for name in model_types if name not in matches.values()]:
        notes.append(
            f"The data has no {', '.join(unused_types)}, so each such prediction is a false "
            f"positive. --label-map {unused_types[0]}= drops a type."
        )
    examples = rename_entity_types(
        examples, {normalize_name(old): new for old, new in matches.items()}
    )
    return evaluate_ner(model, data_name, config.subsample(examples, notes), [], config.seed, notes)


def evaluate_ner(
    model: TaskModel,
    data_name: str,
    examples: list[NerExample],
    train_examples: list[NerExample],
    seed: int,
    notes: Sequence[str] = (),
) -> Result:
    """Score `model` on `examples`, with paired tests against the baselines.

    `train_examples` supply the entities of the lookup baseline, which is omitted if there are none.
    `notes` precede the result's own.
    """
    predictions = collect_with_progress(
        model, predict_tags(model, (example.words for example in examples)), len(examples)
    )
    items = build_items(examples, [decode_entities(prediction.tags) for prediction in predictions])
    for item, example in zip(items, examples, strict=True):
        item["text"] = example.texts[0]
    entity_types = ",".join(sorted({split_tag(tag)[1] for tag in model.labels} - {""}))
    settings = {"types": entity_types, "window": model.max_length}
    baselines = {}
    if train_examples:
        baselines["names seen in training"] = _predict_by_lookup(train_examples, examples)
    baselines["capitalised words"] = _predict_by_case(train_examples or examples, examples)
    systems = [build_model_system(model.runner, settings, items)]
    systems += [
        build_baseline_system(name, {}, build_items(examples, entities))
        for name, entities in baselines.items()
    ]
    data = describe_examples(data_name, list(examples))
    parts = [*_build_type_report(items), _list_errors(examples, predictions, items)]
    warnings = summarize_warnings(describe_windows(output.window_count) for output in predictions)
    return build_result(
        TASK, data, systems, metrics=METRICS, parts=parts, notes=[*notes, *warnings], seed=seed
    )


def build_items(examples: Sequence[NerExample], predictions: Sequence[list[Entity]]) -> list[Item]:
    """Return the gold and predicted entities of each example, as [start, end, type] lists."""
    return [
        {
            "id": index,
            "label": list(map(list, example.entities)),
            "prediction": list(map(list, entities)),
        }
        for index, (example, entities) in enumerate(zip(examples, predictions, strict=True))
    ]


def _predict_by_lookup(
    train_examples: list[NerExample], examples: list[NerExample]
) -> list[list[Entity]]:
    """Tag the longest phrases that are entities in training, with their most frequent type."""
    type_counts: dict[tuple[str, ...], Counter[str]] = defaultdict(Counter)
    for example in train_examples:
        for start, end, entity_type in example.entities:
            type_counts[example.words[start:end]][entity_type] += 1
    lengths = sorted(set(map(len, type_counts)), reverse=True)
    predictions: list[list[Entity]] = [[] for _ in examples]
    for entities, example in zip(predictions, examples, strict=True):
        start, words = 0, example.words
        while start < len(words):
            candidates = (words[start : start + length] for length in lengths)
            if phrase := next(filter(type_counts.__contains__, candidates), ()):
                [(entity_type, _)] = type_counts[phrase].most_common(1)
                entities.append((start, start + len(phrase), entity_type))
            start += len(phrase) or 1
    return predictions


def _predict_by_case(
    train_examples: list[NerExample], examples: list[NerExample]
) -> list[list[Entity]]:
    """Tag runs of capitalized words, except a sentence's first word, as the most frequent type."""
    [(entity_type, _)] = count_classes(train_examples).most_common(1)
    predictions = []
    for example in examples:
        groups = groupby(enumerate(example.words[1:], 1), lambda pair: pair[1][:1].isupper())
        runs = [[index for index, _ in group] for is_capitalized, group in groups if is_capitalized]
        predictions.append([(indices[0], indices[-1] + 1, entity_type) for indices in runs])
    return predictions


def _align_spans(item: Item) -> list[tuple[tuple[int, int], str, str]]:
    """Return each gold or predicted span with its gold type and its predicted type."""
    gold, predicted = (
        {(start, end): entity_type for start, end, entity_type in item[key]}
        for key in ("label", "prediction")
    )
    return [
        (span, gold.get(span, _NO_ENTITY), predicted.get(span, _NO_ENTITY))
        for span in sorted(gold | predicted)
    ]


def _build_type_report(items: list[Item]) -> list[Table | Figure]:
    pair_counts = Counter(
        (gold, predicted) for item in items for _, gold, predicted in _align_spans(item)
    )
    entity_types = sorted({name for pair in pair_counts for name in pair} - {_NO_ENTITY})
    classes = [*entity_types, _NO_ENTITY]
    matrix = [[pair_counts[gold, predicted] for predicted in classes] for gold in classes]
    counts = [
        [matrix[index][index], sum(matrix[index]), sum(row[index] for row in matrix)]
        for index in range(len(entity_types))
    ]
    return [
        build_class_table("type", "entities", entity_types, counts),
        build_confusion_heatmap("Types of equal spans", classes, matrix),
    ]


def _list_errors(
    examples: list[NerExample], predictions: list[TagPrediction], items: list[Item]
) -> Table:
    rows = []
    for example, prediction, item in zip(examples, predictions, items, strict=True):
        for (start, end), gold, predicted in _align_spans(item):
            if gold != predicted:
                left = " ".join(example.words[max(0, start - _CONTEXT_WORD_COUNT) : start])
                right = " ".join(example.words[end : end + _CONTEXT_WORD_COUNT])
                text = f"{left} [{' '.join(example.words[start:end])}] {right}".strip()
                confidence = min(prediction.confidence[start:end])
                rows.append([example.line, truncate_text(text, 200), gold, predicted, confidence])
    return build_error_table(["line", "text", "label", "predicted", "confidence"], rows)
