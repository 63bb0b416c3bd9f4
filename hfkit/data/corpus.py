"""Load unlabeled training text: a list of items such as names, or running text."""

import os
import re
import unicodedata
from dataclasses import dataclass, replace
from pathlib import Path
from statistics import median
from typing import Any

from hfkit.data.examples import NO_LABEL, Example
from hfkit.data.formats.tables import ReadOptions
from hfkit.data.load import SAMPLE, UNSPLIT, check_trainable, list_test_splits, load_dataset
from hfkit.data.splits import DatasetSplits, create_missing_splits
from hfkit.data.texts import TextCollection, extract_texts, read_texts, set_text_unit
from hfkit.errors import InputError

_MIN_TEXTS = 10  # to make three splits
_PASSAGE = re.compile(r"(?s).{1,1000}(?:\n|$)|.{1,1000}\s|.{1,1000}")


@dataclass(frozen=True)
class TextCorpus(DatasetSplits):
    is_list: bool  # short items, for which the novelty of generated samples is measurable

    def get_texts(self, split: str) -> list[str]:
        """Return the texts of "train", "validation" or "test"."""
        return [example.texts[0] for example in self.splits[split]]


def is_sample(data: Any) -> bool:
    """Return whether `data` refers to the bundled sample."""
    return isinstance(data, str) and data == SAMPLE


def read_corpus(
    data: Any, column: Any, split: str | None, read_options: ReadOptions, sample: str = "names.txt"
) -> dict[str, TextCollection]:
    """Return the non-blank texts by split name. Data without splits is all "train".

    `column` and `split` are as in `read_texts`. `sample` is the file name of the bundled sample.
    """
    if isinstance(data, str | os.PathLike):
        source = load_dataset(data, set_text_unit(read_options, split), Path(sample).stem)
        collections = {
            key: replace(extract_texts(table, column, split, unwrap=True), name=source.name)
            for key, table in source.splits.items()
        }
    else:
        collection = read_texts(data, None, None, column, split, read_options)
        collections = {UNSPLIT: replace(collection, name="the given texts")}
    corpus = {}
    for key, collection in collections.items():
        texts = [unicodedata.normalize("NFC", text.strip()) for text in collection.texts]
        if not any(texts):
            raise InputError(f"There is no text in {collection.name}.")
        corpus["train" if key == UNSPLIT else key] = replace(
            collection, texts=list(filter(None, texts))
        )
    return corpus


def get_training_texts(corpus: dict[str, TextCollection]) -> TextCollection:
    """Return the training split of `read_corpus`'s result, or raise InputError."""
    check_trainable(next(iter(corpus.values())).name, corpus)
    return corpus["train"]


def load_corpus(
    data: Any,
    test: Any,
    column: Any,
    split: str | None,
    read_options: ReadOptions,
    limit: int | None,
    seed: int,
) -> TextCorpus:
    """Read `data` and create the missing splits. `test` overrides the test split.

    `column` and `split` are as in `read_texts`. `limit` is the maximum text count of each supplied
    split.
    """
    corpus = read_corpus(data, column, split, read_options)
    name = get_training_texts(corpus).name
    test_name = f"{name} (test)"
    if test is not None:
        test_corpus = read_corpus(test, column, split, read_options)
        corpus["test"] = test_corpus[list_test_splits(test_corpus)[0]]
        test_name = corpus["test"].name
    notes, splits = [note for part in corpus.values() for note in part.notes], {}
    for key, part in corpus.items():
        texts = part.texts
        if len(texts) < _MIN_TEXTS:  # a whole book as one text
            texts = [
                passage for text in texts for passage in _PASSAGE.findall(text) if passage.strip()
            ]
        splits[key] = [
            Example((text,), NO_LABEL, line_number) for line_number, text in enumerate(texts, 1)
        ]
    if len(splits["train"]) < _MIN_TEXTS:
        raise InputError(f"{name} is too short to train on. Give at least {_MIN_TEXTS} lines.")
    is_list = median(len(example.texts[0].split()) for example in splits["train"]) <= 3
    all_splits = create_missing_splits(splits, limit, seed, notes)
    return TextCorpus(name, test_name, *all_splits, list(dict.fromkeys(notes)), is_list)
