"""The training pairs and the test queries of a retriever."""

from collections.abc import Hashable
from dataclasses import dataclass

from hfkit.data.examples import NO_LABEL, Example
from hfkit.data.labeled import ColumnOptions
from hfkit.data.load import (
    RawDataset,
    get_training_tables,
)
from hfkit.data.splits import DatasetSplits
from hfkit.errors import InputError
from hfkit.tasks.retrieval.collection import Collection, Query
from hfkit.tasks.retrieval.data import FILE_STEMS, build_collection, sample_queries

_TEST_FRACTION = 0.2
_MAX_TEST_QUERIES = 2000
_MIN_QUERY_COUNT = 5


class _QueryExample(Example):
    @property
    def dedup_keys(self) -> tuple[Hashable, ...]:
        """A test query has leaked if it is a training query, with any document."""
        return self.key[:1]


@dataclass(frozen=True)
class RetrievalDataset(DatasetSplits):
    """Its training examples are (query, positive) pairs, and its test examples are queries."""

    collection: Collection
    train_queries: list[Query]
    test_queries: list[Query]


def load_retrieval_dataset(
    source: RawDataset,
    test: RawDataset | None,
    column_options: ColumnOptions,
    limit: int | None,
    seed: int,
) -> RetrievalDataset:
    """Return the training pairs and the test queries of `source`.

    `test` overrides the test split. Without one, the validation split or else a random fifth of the
    queries is held out. `limit` is the maximum query count of each split.
    """
    if column_options.label:
        raise InputError("A retriever has no --label. Give --text twice: the query, the document.")
    if test and "corpus" in source.splits:
        raise InputError(
            f"{source.name} has qrels: put the test set in qrels/test.tsv, not --test."
        )
    tables = get_training_tables(source, test)
    tables |= {role: source.splits[role] for role in FILE_STEMS if role in source.splits}
    collection = build_collection(tables, column_options.text)
    splits = {name: sample_queries(rows, limit, seed) for name, rows in collection.splits.items()}
    train, test_queries = splits["train"], splits.get("test") or splits.get("validation")
    notes = [*source.notes, *collection.notes]
    if limit:
        notes.append(f"Used a random {limit:,} queries at most of each split.")
    if len(train) < _MIN_QUERY_COUNT:
        raise InputError(
            f"{source.name} has {len(train)} training queries. At least {_MIN_QUERY_COUNT} are "
            "required."
        )
    if not test_queries:
        test_count = min(_MAX_TEST_QUERIES, round(_TEST_FRACTION * len(train)))
        test_queries = sample_queries(train, test_count, seed)
        test_ids = {query.id for query in test_queries}
        train = [query for query in train if query.id not in test_ids]
        notes.append(f"Set {test_count:,} of the queries aside for testing, with seed {seed}.")
    train_examples: list[Example] = [
        _QueryExample((query.text, collection.documents[name]), NO_LABEL, 0)
        for query in train
        for name in query.positives
        if query.text and name in collection.documents
    ]
    if len({example.texts[1] for example in train_examples}) < 2:
        raise InputError(f"The training queries of {source.name} need two different documents.")
    test_examples: list[Example] = [_QueryExample((q.text,), NO_LABEL, 0) for q in test_queries]
    return RetrievalDataset(
        source.name, test.name if test else f"{source.name} (test)", train_examples, [],
        test_examples, list(dict.fromkeys(notes)), collection, train, test_queries,
    )  # fmt: skip
