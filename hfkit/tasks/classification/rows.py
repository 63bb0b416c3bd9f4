"""The tokenized rows of a classification split, stored in flat arrays."""

from array import array
from collections import defaultdict
from collections.abc import Sequence
from typing import Any

from hfkit.data.examples import Example
from hfkit.data.labeled import LabeledDataset
from hfkit.inference.sequence_classifier import encode_for_training
from hfkit.training.spec import Row

_CHUNK_SIZE = 1000  # rows; the tokenizer's output takes over 100 bytes per token


class TokenizedRows(Sequence[Row]):
    """The model inputs and the target of each example. A row is built when it is accessed."""

    def __init__(self, tokenizer: Any, data: LabeledDataset, examples: list[Example]) -> None:
        # Columns with one value per row.
        self.targets: dict[str, Sequence[Any]] = {"labels": data.encode_targets(examples)}
        self.truncated_count = 0
        self._offsets = array("q", [0])
        # Attention masks and token types fit in a byte.
        self._inputs: dict[str, array[int]] = defaultdict(lambda: array("b"), input_ids=array("i"))
        for start in range(0, len(examples), _CHUNK_SIZE):
            chunk = examples[start : start + _CHUNK_SIZE]
            self._append_texts(tokenizer, [example.texts for example in chunk])

    def __len__(self) -> int:
        return len(self._offsets) - 1

    def __getitem__(self, index: Any) -> Any:
        index = range(len(self))[index]
        start, end = self._offsets[index : index + 2]
        inputs = {name: values[start:end].tolist() for name, values in self._inputs.items()}
        return inputs | {name: values[index] for name, values in self.targets.items()}

    def _append_texts(self, tokenizer: Any, texts: list[tuple[str, ...]]) -> None:
        encoded = encode_for_training(tokenizer, texts, truncation=True)
        for name, sequences in encoded.items():
            for sequence in sequences:
                self._inputs[name].fromlist(sequence)
        max_length, full_texts = tokenizer.model_max_length, []
        for row_texts, token_ids in zip(texts, encoded["input_ids"], strict=True):
            self._offsets.append(self._offsets[-1] + len(token_ids))
            if len(token_ids) == max_length:
                full_texts.append(row_texts)
        if full_texts:  # only a row of the maximum length can have been truncated
            sequences = encode_for_training(tokenizer, full_texts).input_ids
            self.truncated_count += sum(len(token_ids) > max_length for token_ids in sequences)
