"""Load parallel corpora: pairs of a source text and its translation or summary."""

from collections.abc import Hashable, Iterable
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from hfkit.data.columns import normalize_name
from hfkit.data.examples import NO_LABEL, Example
from hfkit.data.language import split_words
from hfkit.data.language_pair import LanguagePair
from hfkit.data.load import RawDataset, get_training_tables
from hfkit.data.splits import DatasetSplits, create_missing_splits
from hfkit.data.table import Table
from hfkit.errors import InputError
from hfkit.progress import pluralize, quote_user_text
from hfkit.tasks.seq2seq.columns import (
    Column,
    find_pair_columns,
    flatten_dict_column,
    match_pair_columns,
)

_MAX_HELD_OUT_ROWS = 1500  # per created split, since decoding is slow
_MIN_CORRELATION_GAIN = 0.2  # in length correlation, for a shift to indicate misalignment
_MIN_PAIRS_TO_CHECK_ALIGNMENT = 200


class TranslationExample(Example):
    @cached_property
    def key(self) -> tuple[str, ...]:
        """The normalized texts, equal for sentences that differ only in case or punctuation."""
        return tuple(" ".join(split_words(normalize_name(text))) or text for text in self.texts)

    @property
    def dedup_keys(self) -> tuple[Hashable, ...]:
        return self.key


@dataclass(frozen=True)
class ParallelCorpus(DatasetSplits):
    direction: LanguagePair
    is_sample: bool = False

    @property
    def texts(self) -> list[str]:
        """The source and target texts of the training split, for training a tokenizer."""
        return [text for pair in self.train for text in pair.texts]


def load_parallel_corpus(
    data: RawDataset,
    test: RawDataset | None,
    source: Column,
    target: Column,
    user_languages: LanguagePair,
    summarize: bool | None,
    limit: int | None,
    seed: int,
) -> ParallelCorpus:
    """Read the pairs, check their alignment, and create the missing splits.

    `source` and `target` select the columns, and `user_languages` the language pair. Whatever is
    None, including `summarize`, is inferred. `test` overrides the test split of `data`. `limit` is
    the maximum row count of each supplied split.
    """
    tables = {
        split: flatten_dict_column(table)
        for split, table in get_training_tables(data, test).items()
    }
    train_columns, direction = find_pair_columns(tables["train"], source, target, user_languages)
    direction = direction if summarize is None else replace(direction, summarize=summarize)
    names = [tables["train"].columns[index] for index in train_columns]
    splits, notes = {}, list(data.notes)
    for split, table in tables.items():
        columns: Iterable[int] = train_columns
        if split != "train" and not names[0].isdecimal() and set(names) <= set(table.columns):
            columns = map(table.get_column_index, names)
        elif split != "train":  # without the same column names, match by language
            columns = match_pair_columns(
                table, train_columns, direction, len(tables["train"].columns)
            )
        splits[split] = _read_pairs(table, columns, notes)
    first_source, first_target = (quote_user_text(text, 80) for text in splits["train"][0].texts)
    notes.append(
        f"Direction: {direction}, from {names[0]} to {names[1]}. "
        f"First pair: {first_source} → {first_target}"
    )
    if not direction.summarize:
        _check_aligned(tables["train"].name, splits["train"])
    all_splits = create_missing_splits(
        splits, limit, seed, notes, _MAX_HELD_OUT_ROWS, _MAX_HELD_OUT_ROWS
    )
    test_name = test.name if test else f"{data.name} (test)"
    notes = list(dict.fromkeys(notes))
    return ParallelCorpus(data.name, test_name, *all_splits, notes, direction, data.is_sample)


def _read_pairs(table: Table, columns: Iterable[int], notes: list[str]) -> list[Example]:
    column_texts = [[text.strip() for text in table.get_texts(column)] for column in columns]
    rows = list(zip(table.lines, zip(*column_texts, strict=True), strict=True))
    pairs: list[Example] = [
        TranslationExample(texts, NO_LABEL, line) for line, texts in rows if all(texts)
    ]
    incomplete_lines = [line for line, texts in rows if any(texts) and not all(texts)]
    location = f", first on line {incomplete_lines[0]}" if incomplete_lines else ""
    if len(incomplete_lines) >= len(pairs):
        raise InputError(
            f"{table.name} has an empty side in {len(rows) - len(pairs):,} of its "
            f"{pluralize(len(rows), 'row')}{location}. A pair needs both a source and a target."
        )
    notes += table.notes
    if skipped_count := len(rows) - len(pairs):
        notes.append(
            f"{table.name}: skipped {pluralize(skipped_count, 'row')} with an empty side{location}."
        )
    return pairs


def _check_aligned(name: str, pairs: list[Example]) -> None:
    """Raise InputError if the lengths of sources and targets correlate better after a shift."""
    lengths = np.log([list(map(len, pair.texts)) for pair in pairs])
    if len(pairs) < _MIN_PAIRS_TO_CHECK_ALIGNMENT or lengths.std(0).min() < 0.2:
        return
    correlation = np.corrcoef(*lengths.T)[0, 1]
    for shift in (1, -1, 2, -2, 3, -3):
        shifted_correlation = np.corrcoef(lengths[:, 0], np.roll(lengths[:, 1], shift))[0, 1]
        if shifted_correlation > max(correlation, 0) + _MIN_CORRELATION_GAIN + 2 / np.sqrt(
            len(pairs)
        ):
            raise InputError(
                f"{name} is misaligned: by their lengths, the sources match the targets that lie "
                f"{pluralize(abs(shift), 'line')} {'above' if shift > 0 else 'below'} them. "
                "Look for a missing or extra line."
            )
