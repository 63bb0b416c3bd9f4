"""Load a labeled dataset with training, validation and test splits."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import chain
from typing import Any

from hfkit.data import labels
from hfkit.data.columns import normalize_name
from hfkit.data.examples import (
    Example,
    count_classes,
    find_columns,
    get_label_cells,
    read_examples,
    rename_labels,
    select_text_columns,
)
from hfkit.data.labels import MAX_CLASSES, MULTI_LABEL, PROBLEMS, REGRESSION
from hfkit.data.load import UNSPLIT, RawDataset, get_training_tables
from hfkit.data.splits import DatasetSplits, create_missing_splits
from hfkit.data.table import Table
from hfkit.errors import InputError, UnlabeledError, check_choice
from hfkit.results import compute_rows_fingerprint

_HIDDEN_LABELS_NOTE = "{} has no gold labels, so the validation split is the test set."


@dataclass(frozen=True)
class ColumnOptions:
    """The user's --text, --label, --label-map and --problem options."""

    text: Sequence[str | int]
    label: Sequence[str | int]
    label_map: dict[str, str]
    problem: str | None = None


@dataclass(frozen=True)
class LabeledDataset(DatasetSplits):
    problem: str
    classes: list[str]
    label_map: dict[str, str]

    def encode_targets(self, examples: list[Example]) -> list[Any]:
        """Return the loss targets: class ids, multi-hot vectors, or one-element score lists."""
        if self.problem == REGRESSION:
            return [[example.label] for example in examples]
        if self.problem == MULTI_LABEL:
            return [
                [float(name in example.classes) for name in self.classes] for example in examples
            ]
        class_ids = {name: index for index, name in enumerate(self.classes)}
        return [class_ids[example.classes[0]] for example in examples]


def describe_examples(name: str, examples: list[Example]) -> dict[str, Any]:
    """Return a Result's `data`. The fingerprint ignores class names, which vary between models."""
    class_ids = {name: index for index, name in enumerate(count_classes(examples))}
    rows = ([example.texts, example.encode_label(class_ids)] for example in examples)
    return {"name": name, "fingerprint": compute_rows_fingerprint(rows), "rows": len(examples)}


def compute_text_fingerprint(examples: Iterable[Example]) -> str:
    """Return a fingerprint that is equal for the same texts in any order."""
    return compute_rows_fingerprint(sorted({example.exact_key for example in examples}))


def read_tables(
    tables: dict[str, Table], column_options: ColumnOptions
) -> tuple[str, dict[str, list[Example]], list[str]]:
    """Return the problem type, the examples of each non-empty split, and notes."""
    notes = []
    if _has_hidden_test_labels(tables, column_options):
        notes.append(_HIDDEN_LABELS_NOTE.format(tables["test"].name))
        tables = {split: table for split, table in tables.items() if split != "test"}
    columns = {
        split: find_columns(table, column_options.text, column_options.label)
        for split, table in tables.items()
    }
    main_split = next(
        (split for split in ("train", UNSPLIT) if split in tables), next(iter(tables))
    )
    table, problem_type = tables[main_split], column_options.problem
    if len({len(indices.texts) for indices in columns.values()}) > 1:
        raise InputError("Some splits have pairs of texts and others single ones. Use --text.")
    if problem_type is None:
        cells = get_label_cells(table, columns[main_split])
        if column_options.label_map:
            cells = [
                column_options.label_map.get(labels.normalize_label_key(cell), cell)
                for cell in cells
            ]
        problem_type = labels.infer_problem_type(
            cells, table.columns[columns[main_split].labels[0]]
        )
    check_choice("--problem", problem_type, PROBLEMS)
    examples, notes = {}, [*notes, columns[main_split].describe(table)]
    if problem_type != labels.SINGLE_LABEL and column_options.problem is None:
        notes.append(f"Inferred a {problem_type} problem; --problem overrides.")
    for split, table in tables.items():
        split_examples, split_notes = read_examples(
            table, columns[split], problem_type, column_options.label_map
        )
        notes += split_notes
        if split_examples:
            examples[split] = split_examples
    if not examples:
        raise InputError(f"{table.name} has no row with both a text and a label.")
    return problem_type, examples, notes


def load_labeled_dataset(
    source: RawDataset,
    test: RawDataset | None,
    column_options: ColumnOptions,
    sentiment: bool,
    limit: int | None,
    seed: int,
) -> LabeledDataset:
    """Read and validate the examples, and create the missing splits.

    `test` overrides the test split of `source`. With `sentiment`, the labels 0 and 1 are named
    negative and positive. `limit` is the maximum row count of each supplied split.
    """
    tables = get_training_tables(source, test)
    problem_type, splits, notes = read_tables(tables, column_options)
    if "train" not in splits:
        raise InputError(f"{source.name} has no labelled training rows.")
    if test and "test" not in splits:
        raise InputError(f"{test.name} has no row with both a text and a label.")
    _check_label_map(column_options, [tables[split] for split in splits])

    all_labels = list(count_classes(chain(*splits.values())).elements())
    names, label_map = labels.get_modal_spellings(all_labels), column_options.label_map
    if merged := sorted(set(all_labels) - set(names.values())):
        notes.append(f"Merged labels that differ only in case: {', '.join(merged[:10])}.")
    if label_map and (unmapped := set(names) - set(map(normalize_name, label_map.values()))):
        unmapped_names = ", ".join(labels.sort_labels(names[name] for name in unmapped)[:10])
        notes.append(
            f"Not in --label-map, and kept as they are: {unmapped_names}. LABEL= drops one."
        )
    if sentiment and problem_type != MULTI_LABEL and names.keys() == labels.BINARY_SENTIMENT.keys():
        names = labels.BINARY_SENTIMENT
        notes.append("Named label 0 negative and 1 positive; --label-map overrides.")
    splits = {split: rename_labels(examples, names) for split, examples in splits.items()}
    _check_labels(problem_type, splits, tables)
    return build_labeled_dataset(
        source, test, splits, problem_type, column_options, limit, seed, notes
    )


def read_splits(
    tables: dict[str, Table],
    read_examples_fn: Callable[[Table], tuple[list[Any], list[str]]],
    is_user_test: bool = False,
) -> Iterator[tuple[str, list[Any], list[str]]]:
    """Yield each split's name, examples and notes, skipping a test split with hidden labels.

    With `is_user_test`, the user specified the test set, so hidden labels are an error.
    """
    hidden_notes = []
    for split, table in tables.items():
        try:
            rows, notes = read_examples_fn(table)
        except UnlabeledError:
            if is_user_test or split != "test" or "validation" not in tables:
                raise
            hidden_notes = [_HIDDEN_LABELS_NOTE.format(table.name)]
        else:
            yield split, rows, hidden_notes + notes


def build_labeled_dataset(
    source: RawDataset,
    test: RawDataset | None,
    splits: dict[str, list[Example]],
    problem_type: str,
    column_options: ColumnOptions,
    limit: int | None,
    seed: int,
    notes: list[str],
) -> LabeledDataset:
    """Create the missing splits and return the dataset. `test` is used only for its name."""
    classes = labels.sort_labels(count_classes(chain(*splits.values())))
    train, validation, test_examples = create_missing_splits(splits, limit, seed, notes)
    notes = list(dict.fromkeys(source.notes + notes))
    test_name = test.name if test else f"{source.name} (test)"
    return LabeledDataset(
        source.name,
        test_name,
        train,
        validation,
        test_examples,
        notes,
        problem_type,
        classes,
        column_options.label_map,
    )


def read_training_splits(
    source: RawDataset,
    test: RawDataset | None,
    column_options: ColumnOptions,
    read_examples_fn: Callable[[Table, ColumnOptions], tuple[list[Any], list[str]]],
) -> tuple[dict[str, list[Any]], list[str]]:
    """Return the examples of each split, and notes, for a task that has no problem type."""
    splits, notes = {}, []
    tables = get_training_tables(source, test)
    for split, examples, split_notes in read_splits(
        tables, lambda table: read_examples_fn(table, column_options), bool(test)
    ):
        splits[split] = examples
        notes += split_notes
    return splits, notes


def _has_hidden_test_labels(tables: dict[str, Table], column_options: ColumnOptions) -> bool:
    """Return whether the test split has no label column, or -1 in every row, as in benchmarks."""
    if not {"test", "validation"} <= tables.keys():
        return False
    validation, test = tables["validation"], tables["test"]
    column = validation.columns[
        find_columns(validation, column_options.text, column_options.label).labels[0]
    ]
    if normalize_name(column) not in map(normalize_name, test.columns):
        return len(select_text_columns(test, column_options.text)) + len(
            test.find_columns_by_role("id")
        ) == len(test.columns)
    return set(test.get_strings(test.get_column_index(column))) == {"-1"}


def _check_label_map(column_options: ColumnOptions, tables: list[Table]) -> None:
    used_labels = set()
    for table in tables if column_options.label_map else ():
        for cell in get_label_cells(
            table, find_columns(table, column_options.text, column_options.label)
        ):
            used_labels |= {
                labels.normalize_label_key(cell),
                *map(labels.normalize_label_key, labels.split_labels(cell)),
            }
    if unknown_labels := column_options.label_map.keys() - used_labels:
        label_list = ", ".join(labels.sort_labels(filter(None, used_labels))[:30])
        raise InputError(
            f"--label-map names {min(unknown_labels)!r}, but the labels are: {label_list}."
        )


def _check_labels(
    problem_type: str, splits: dict[str, list[Example]], tables: dict[str, Table]
) -> None:
    name, class_counts = tables["train"].name, count_classes(splits["train"])
    if len({example.label for example in splits["train"]}) < 2 or len(class_counts) == 1:
        only_label = splits["train"][0].label
        raise InputError(f"{name} has only one label, {only_label!r}. Training needs at least two.")
    if problem_type != REGRESSION and (
        len(class_counts) > MAX_CLASSES
        or max(class_counts.values()) < 2
        or list(class_counts.values()).count(1) > max(20, class_counts.total() / 2)
    ):
        raise InputError(
            f"{name} has {len(class_counts):,} different labels in {len(splits['train']):,} "
            f"rows, too many to be classes (the limit is {MAX_CLASSES:,}). "
            "Check --label, or merge them."
        )
    for split, examples in splits.items():
        for example in examples:
            if unseen := [label for label in example.classes if label not in class_counts]:
                raise InputError(
                    f"{tables[split].unit} {example.line} of {tables[split].name} has the label "
                    f"{unseen[0]!r}, which the training data lacks. Correct it, or use --label-map."
                )
