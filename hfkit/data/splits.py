"""Create the validation and test splits that the user did not supply."""

import random
from collections import Counter, defaultdict
from collections.abc import Hashable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from hfkit.data.columns import normalize_name
from hfkit.data.examples import Example, count_classes
from hfkit.errors import InputError

_MIN_NESTED_FRACTION = 0.5
_SEARCH_CHUNK_SIZE = 10_000  # texts that are joined for a substring search
_uses_exact_keys = ContextVar("uses_exact_keys", default=False)


@dataclass(frozen=True)
class DatasetSplits:
    """The training, validation and test examples of any task."""

    name: str
    test_name: str
    train: list[Example]
    validation: list[Example]  # empty if every possible validation split would leak
    test: list[Example]
    notes: list[str]

    @property
    def splits(self) -> dict[str, list[Example]]:
        return {"train": self.train, "validation": self.validation, "test": self.test}

    def find_leaks(self, split: str) -> list[bool]:
        """Return, for each example of `split`, whether it also occurs in the training split."""
        return [
            not self._train_keys.isdisjoint(example.dedup_keys) for example in self.splits[split]
        ]

    @cached_property
    def _train_keys(self) -> set[Hashable]:
        return {key for example in self.train for key in example.dedup_keys}


@contextmanager
def use_exact_keys() -> Iterator[None]:
    """Within this context, created splits treat texts that differ in punctuation as different."""
    token = _uses_exact_keys.set(True)
    try:
        yield
    finally:
        _uses_exact_keys.reset(token)


def subsample(examples: list[Example], limit: int, seed: int) -> list[Example]:
    """Return `limit` random examples that cover every class: files are often sorted by label."""
    order = random.Random(seed).sample(range(len(examples)), len(examples))
    index_by_class = {label: index for index in order for label in examples[index].classes}
    indices = list(dict.fromkeys([*index_by_class.values(), *order]))[:limit]
    return [examples[index] for index in sorted(indices)]


def create_missing_splits(
    splits: dict[str, list[Example]],
    limit: int | None,
    seed: int,
    notes: list[str],
    max_test_rows: int = 5000,
    max_validation_rows: int = 2000,
) -> tuple[list[Example], list[Example], list[Example]]:
    """Return the training, validation and test examples, splitting missing ones off training.

    `limit` subsamples each supplied split first. Each decision is appended to `notes`.
    """
    if limit:
        notes.append(f"Used a random {limit:,} rows at most of each supplied split.")
        splits = {split: subsample(examples, limit, seed) for split, examples in splits.items()}
    train, validation, test = (splits.get(split, []) for split in ("train", "validation", "test"))
    test_keys = {example.key for example in test}
    if sum(example.key in test_keys for example in validation) > len(validation) / 2:
        validation = []
        notes.append("The validation split is the test set, so it does not choose the checkpoint.")
    if validation and not test:
        validation, test = [], validation
        notes.append("With no labelled test split, the validation split is the test set.")
    is_nested = not validation and len(train[0].texts) == 1 and _are_nested(train)
    if not test:
        # A small test set has a wide confidence interval, so small data uses a larger fraction.
        train, test = _split_off(
            train, 0.2 if len(train) < 2000 else 0.1, max_test_rows, seed, notes
        )
        if not test:
            raise InputError(
                "There are too few different texts to keep some for testing. Add --test."
            )
        method = " stratified," if len(count_classes(train)) > 1 else ""
        notes.append(f"Set {len(test):,} rows aside for testing,{method} with seed {seed}.")
        if is_nested:
            notes.append(
                "Most texts are parts of others, so the test scores are inflated. Add --test."
            )
    if is_nested:
        notes.append("The training texts are nested phrases, so none are set aside for validation.")
    elif not validation:
        train, validation = _split_off(train, 0.1, max_validation_rows, seed, notes)
        notes.append(f"Set {len(validation):,} training rows aside for validation.")
    if missing_classes := count_classes(train).keys() - count_classes(test).keys():
        notes.append(f"The test set has no row of: {', '.join(sorted(missing_classes)[:20])}.")
    return train, validation, test


def _split_off(
    examples: list[Example], fraction: float, max_rows: int, seed: int, notes: list[str]
) -> tuple[list[Example], list[Example]]:
    """Return the remaining and the held-out examples, stratified by rarest class or by quartile."""
    strata: Sequence[Hashable]
    if counts := count_classes(examples):
        strata = [min(example.classes, key=counts.__getitem__, default="") for example in examples]
    else:
        values = np.array([example.label for example in examples])
        strata = np.searchsorted(np.quantile(values, [0.25, 0.5, 0.75]), values).tolist()
    fraction = min(fraction, max_rows / len(examples))
    keys = [example.exact_key if _uses_exact_keys.get() else example.key for example in examples]
    held_out = sample_stratified_groups(keys, strata, fraction, seed)
    if len(keys[0]) > 1 and len(held_out) < fraction * len(examples) / 4:  # e.g. one fixed question
        held_out = sample_stratified_groups([[key] for key in keys], strata, fraction, seed)
        notes.append("Most pairs share a text with others, so only equal pairs stay in one split.")
    remaining = [example for index, example in enumerate(examples) if index not in held_out]
    return remaining, [examples[index] for index in sorted(held_out)]


def sample_stratified_groups(
    keys: Sequence[Sequence[Hashable]], strata: Sequence[Hashable], fraction: float, seed: int
) -> set[int]:
    """Return the row indices of about `fraction` of each stratum.

    `keys` and `strata` have one entry per row. Rows that share a key are selected together. A
    stratum's last rows are never selected, so that the training split keeps every class.
    """
    groups = _group_by_shared_key(keys)
    random.Random(seed).shuffle(groups)
    remaining = Counter(strata)
    quota = {stratum: round(fraction * count) for stratum, count in remaining.items()}
    selected: set[int] = set()
    for indices in groups:
        group_counts = Counter(strata[index] for index in indices)
        if all(
            count <= quota[stratum] and count < remaining[stratum]
            for stratum, count in group_counts.items()
        ):
            selected.update(indices)
            for stratum, count in group_counts.items():
                quota[stratum] -= count
                remaining[stratum] -= count
    return selected


def _are_nested(examples: list[Example]) -> bool:
    """Return whether most texts are substrings of others, as in SST-2. Any split of those leaks."""
    texts = list(dict.fromkeys(f" {normalize_name(example.texts[0])} " for example in examples))
    phrases = [text for text in texts if text.count(" ") > 3]
    probes = phrases[:: 1 + len(phrases) // 100]
    match_counts = Counter[str]()
    for start in range(0, len(texts), _SEARCH_CHUNK_SIZE):
        chunk = "\n".join(texts[start : start + _SEARCH_CHUNK_SIZE])
        match_counts.update({probe: chunk.count(probe) for probe in probes})
    return sum(count > 1 for count in match_counts.values()) > _MIN_NESTED_FRACTION * len(probes)


def _group_by_shared_key(keys: Sequence[Sequence[Hashable]]) -> list[list[int]]:
    """Return the row indices of each connected component, using union-find over the keys."""
    parents: dict[Hashable, Hashable] = {}

    def find_root(key: Hashable) -> Hashable:
        while parents.get(key, key) != key:
            parents[key] = parents.get(parents[key], parents[key])
            key = parents[key]
        return key

    for first, *others in keys:
        for other in others:
            parents[find_root(other)] = find_root(first)
    groups = defaultdict(list)
    for index, row_keys in enumerate(keys):
        groups[find_root(row_keys[0])].append(index)
    return list(groups.values())
