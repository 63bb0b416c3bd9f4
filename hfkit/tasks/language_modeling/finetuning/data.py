"""The splits of a text corpus or of conversations. Does not import torch."""

from collections import Counter
from dataclasses import dataclass, replace
from typing import Any

from hfkit.data.conversations import ASSISTANT, USER, Conversation, read_conversations
from hfkit.data.corpus import get_training_texts, load_corpus, read_corpus
from hfkit.data.examples import NO_LABEL, Example
from hfkit.data.formats.tables import ReadOptions
from hfkit.data.load import SAMPLE, get_training_tables, list_test_splits, load_dataset
from hfkit.data.splits import DatasetSplits, create_missing_splits
from hfkit.data.table import Table, format_cell
from hfkit.data.texts import TextCollection
from hfkit.errors import InputError
from hfkit.progress import pluralize

_MAX_HELD_OUT_CONVERSATIONS = 200  # per created split, since a large model is slow to evaluate


@dataclass(frozen=True)
class PretrainingCorpus(DatasetSplits):
    retention: TextCollection | None = None  # texts on which forgetting is measured


@dataclass(frozen=True)
class ChatExample(Example):
    """Its text is the joined prompts, so rows that share only a response are not duplicates."""

    conversation: Conversation

    def encode_label(self, class_ids: dict[str, int]) -> Any:
        return repr(self.conversation)


def load_pretraining_corpus(
    data: Any, test: Any, columns: Any, read_options: ReadOptions, limit: int | None, seed: int,
    split: str | None = None, retention_test: Any = None, **_: Any,
) -> PretrainingCorpus:  # fmt: skip
    """Read the texts of `finetune lm`. `split` is as in `read_texts`."""
    if len(columns.text) > 1 or columns.label:
        raise InputError("hfkit finetune lm takes one --text column, and no --label.")
    column = columns.text[0] if columns.text else None
    name = None
    if isinstance(data, str) and data == SAMPLE:
        sample = get_training_texts(read_corpus(data, None, None, ReadOptions(), "corpus.txt"))
        data, name = sample.texts, sample.name
    corpus = load_corpus(data, test, column, split, read_options, limit, seed)
    retention = None
    if retention_test is not None:
        splits = read_corpus(retention_test, column, split, read_options, "corpus.txt")
        retention = splits[list_test_splits(splits)[0]]
        retention = replace(retention, texts=retention.texts[:limit])
    test_name = f"{name} (test)" if name and test is None else corpus.test_name
    return PretrainingCorpus(
        name or corpus.name, test_name, corpus.train, corpus.validation, corpus.test,
        corpus.notes, retention,
    )  # fmt: skip


def load_conversations(
    data: Any, test: Any, columns: Any, read_options: ReadOptions, limit: int | None, seed: int,
    **_: Any,
) -> DatasetSplits:  # fmt: skip
    """Read the conversations of `finetune sft`. Equal prompts stay in one created split."""
    if len(columns.label) > 1:
        raise InputError("hfkit finetune sft takes one --label column: the response.")
    source = load_dataset(data, read_options, "instructions")
    test_source = None if test is None else load_dataset(test, read_options, "instructions")
    notes = list(source.notes)
    splits = {
        split: _read_examples(table, columns, notes)
        for split, table in get_training_tables(source, test_source).items()
    }
    limits = _MAX_HELD_OUT_CONVERSATIONS, _MAX_HELD_OUT_CONVERSATIONS
    all_splits = create_missing_splits(splits, limit, seed, notes, *limits)
    test_name = test_source.name if test_source else f"{source.name} (test)"
    return DatasetSplits(source.name, test_name, *all_splits, list(dict.fromkeys(notes)))


def _read_examples(table: Table, columns: Any, notes: list[str]) -> list[Example]:
    conversations, column_notes = read_conversations(table, columns.text, *columns.label)
    # In KTO's format, the label false marks an undesirable response.
    label_column = table.find_column_by_alias("label")
    is_response = any(table.get_column_index(name) == label_column for name in columns.label)
    labels = [] if label_column is None or is_response else table.get_cells(label_column)
    labels = [format_cell(label).lower() for label in labels]
    if not labels or not set(labels) <= {"true", "false"}:
        labels = ["true"] * len(conversations)
    examples, skip_counts = list[Example](), Counter[str]()
    for conversation, label, line in zip(conversations, labels, table.lines, strict=True):
        roles = {
            message["role"]
            for index, message in enumerate(conversation.messages)
            if (message["content"] or "tool_calls" in message)
            and index not in conversation.unsupervised_indices
        }
        if label == "false":
            skip_counts["whose label is false"] += 1
        elif not roles >= {USER, ASSISTANT}:
            skip_counts["with no response" if USER in roles else "with no prompt"] += 1
        else:
            prompt = "\n".join(m["content"] for m in conversation.messages if m["role"] == USER)
            examples.append(ChatExample((prompt,), NO_LABEL, line, conversation))
    skipped = [f"{pluralize(count, 'row')} {reason}" for reason, count in skip_counts.items()]
    if not examples:
        raise InputError(f"{table.name} has no usable row: {', '.join(skipped) or 'it is empty'}.")
    notes += [*table.notes, *column_notes, *(f"{table.name}: skipped {rows}." for rows in skipped)]
    return examples
