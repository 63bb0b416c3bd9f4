"""A sequence classifier applied to texts."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import torch
from tokenizers.models import Unigram

from hfkit.data.labels import MULTI_LABEL, REGRESSION, SINGLE_LABEL
from hfkit.engine.batching import Batch, launch_batches
from hfkit.engine.loading.checkpoints import HEADS
from hfkit.engine.packing import compute_offsets, get_lengths
from hfkit.engine.precision import REGRESSION_BOUND, SCORE_BOUND, select_precision
from hfkit.engine.tokenization import encode_batch, escape_special_tokens, to_arrays
from hfkit.errors import InputError
from hfkit.inference.task_model import TaskModel, Texts, load_task_model, map_rows, run_encoder
from hfkit.inference.windows import split_encoding
from hfkit.options import ModelOptions

PROBLEM_TYPES = {
    SINGLE_LABEL: "single_label_classification",
    MULTI_LABEL: "multi_label_classification",
    REGRESSION: "regression",
}


@dataclass(frozen=True)
class Classifier:
    model: TaskModel
    problem: str
    classes: list[str]
    outputs: list[int]  # the model's output for each class


@dataclass(frozen=True)
class ClassScores:
    scores: np.ndarray  # each class's probability, or the one predicted number
    windows: int


def load_classifier(model: Any, options: ModelOptions) -> Classifier:
    """Load a sequence classifier, with the problem type of its config."""
    task_model = load_task_model(model, HEADS["classification"], options)
    runner, labels = task_model.runner, task_model.labels
    by_type = {name: problem for problem, name in PROBLEM_TYPES.items()}
    # One output and no stated problem is a regression, as in transformers' loss.
    default_problem = REGRESSION if len(labels) == 1 else SINGLE_LABEL
    problem = by_type.get(runner.model.config.problem_type, default_problem)
    return Classifier(task_model, problem, labels, list(range(len(labels))))


def check_pairs(classifier: Classifier, text_count: int) -> None:
    """Raise InputError if the model was trained on rows with another number of texts."""
    if classifier.model.training_info.get("pairs", text_count == 2) != (text_count == 2):
        expected = "single texts" if text_count == 2 else "pairs: give --text twice, or --pair"
        raise InputError(f"{classifier.model.runner.loaded.name} was trained on {expected}.")


def encode_for_training(tokenizer: Any, texts: Sequence[Texts], **options: Any) -> Any:
    """Tokenize texts or pairs for training. `options` go to the tokenizer."""
    columns = _escape_columns(tokenizer, texts)
    return tokenizer(*columns, split_special_tokens=True, verbose=False, **options)


def classify(classifier: Classifier, texts: Iterable[Texts]) -> Iterator[ClassScores]:
    """Yield the scores of each row, in order. A long row gets the mean over its windows."""
    rows, launch_rows = list(texts), partial(_launch_rows, classifier)

    def compute_scores(sample: list[Texts]) -> np.ndarray:
        return np.stack([row.scores for row in launch_rows(sample)()])

    bound = REGRESSION_BOUND if classifier.problem == REGRESSION else SCORE_BOUND
    select_precision(classifier.model.runner.precision, rows, compute_scores, bound)
    return map_rows(classifier.model, launch_rows, rows)


def decode_label(problem: str, classes: Sequence[str], scores: np.ndarray) -> Any:
    """Return the predicted number, list of classes or class."""
    if problem == REGRESSION:
        return float(scores[0])
    if problem == MULTI_LABEL:
        return [name for name, score in zip(classes, scores, strict=True) if score >= 0.5]
    return classes[int(scores.argmax())]


def compute_probabilities(problem: str, logits: torch.Tensor) -> np.ndarray:
    """Return float64 class probabilities or, for a regression, the logits."""
    logits = logits.cpu().double()
    if problem == REGRESSION:
        return logits.numpy()
    return (logits.sigmoid() if problem == MULTI_LABEL else logits.softmax(1)).numpy()


def _escape_columns(tokenizer: Any, texts: Sequence[Texts]) -> list[list[str]]:
    columns = [list(column) for column in zip(*texts, strict=True)]
    if tokenizer.is_fast and isinstance(tokenizer.backend_tokenizer.model, Unigram):
        # Such a vocabulary has `<s>` as an ordinary piece too.
        return [escape_special_tokens(tokenizer, column) for column in columns]
    return columns


def encode_windows(
    tokenizer: Any, texts: Sequence[Texts], max_length: int
) -> tuple[list[np.ndarray], list[np.ndarray], np.ndarray]:
    """Return the ids and the token types (if any) of every window, and each row's window count."""
    columns = _escape_columns(tokenizer, texts)
    inputs = columns[0] if len(columns) == 1 else list(zip(*columns, strict=True))
    has_types = "token_type_ids" in tokenizer.model_input_names
    from_end = tokenizer.truncation_side == "left"
    id_rows, type_rows, window_counts = [], [], np.ones(len(texts), np.int64)
    for index, encoding in enumerate(encode_batch(tokenizer, inputs, True, True)):
        if len(encoding) <= max_length:
            id_rows.append(encoding.ids)
            if has_types:
                type_rows.append(encoding.type_ids)
            continue
        windows = split_encoding(encoding.sequence_ids, max_length, max_length // 8, from_end)
        ids, types = np.array(encoding.ids), np.array(encoding.type_ids)
        id_rows += [ids[window].tolist() for window in windows]
        if has_types:
            type_rows += [types[window].tolist() for window in windows]
        window_counts[index] = len(windows)
    return to_arrays(id_rows), to_arrays(type_rows), window_counts


def _launch_rows(classifier: Classifier, texts: list[Texts]) -> Callable[[], list[ClassScores]]:
    model, runner = classifier.model, classifier.model.runner
    sequences, token_types, window_counts = encode_windows(model.tokenizer, texts, model.max_length)
    logits = np.zeros((len(sequences), len(classifier.classes)))

    def store_logits(batch: Batch, batch_logits: np.ndarray) -> None:
        logits[batch.sequence_indices] = batch_logits[:, classifier.outputs]

    wait_for_batches = launch_batches(
        runner, sequences, lambda batch: [run_encoder(runner, batch, token_types).logits.float()],
        store_logits,
    )  # fmt: skip

    def wait_for_scores() -> list[ClassScores]:
        wait_for_batches()
        scores = compute_probabilities(classifier.problem, torch.from_numpy(logits))
        starts, lengths = compute_offsets(window_counts)[:-1], get_lengths(sequences)[:, None]
        means = np.add.reduceat(scores * lengths, starts) / np.add.reduceat(lengths, starts)
        return list(map(ClassScores, means, window_counts.tolist()))

    return wait_for_scores
