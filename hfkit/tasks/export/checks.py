"""Measuring an exported graph against the PyTorch model: output error and throughput."""

import time
from collections.abc import Sequence
from importlib.resources import files
from pathlib import Path

import numpy as np
import torch
from scipy.special import expit, softmax
from tokenizers import Tokenizer

from hfkit.engine.batching import run_batches
from hfkit.engine.precision import EMBEDDING_BOUND, REGRESSION_BOUND, SCORE_BOUND
from hfkit.engine.runner import ModelRunner
from hfkit.tasks.export.quantization import Feed
from hfkit.tasks.export.source import ExportSource

Row = str | tuple[str, ...]  # a text or a pair

# Each bundled sample, and the number of texts that are read from its first column.
_SAMPLE_SIZES = {"sentiment": 100, "ner": 50, "sts": 30, "translation": 20}
_CHECK_BATCH_SIZE = 8
# The description of each error measure, and its largest mean in float32 and in int8.
_ERROR_LIMITS = {
    "1 − cosine": {"float32": 1e-6, "int8": 0.005},
    "probability change": {"float32": 1e-4, "int8": 0.005},
    "change in standard deviations": {"float32": 1e-3, "int8": 0.05},
}


def read_sample_rows(source: ExportSource) -> tuple[list[Row], list[Row]]:
    """Return disjoint calibration and test rows from the bundled samples, with the prompt."""
    texts = []
    for name, count in _SAMPLE_SIZES.items():
        lines = files("hfkit.data").joinpath(f"samples/{name}.tsv").read_text("utf-8").splitlines()
        texts += [line.split("\t")[0] for line in lines[1 : count + 1]]

    def build_rows(half: list[str]) -> list[Row]:
        rows: list[Row] = [*half, " ".join(half)]  # the last one reaches most models' length limit
        if "problem_type" in source.fields:  # a classifier can also get pairs
            rows += zip(half[::8], half[1::8], strict=False)
        return add_prompt(source, rows)

    return build_rows(texts[::2]), build_rows(texts[1::2])


def add_prompt(source: ExportSource, rows: Sequence[Row]) -> list[Row]:
    """Return `rows` with the default prompt of an embedding model."""
    prompt = source.fields.get("prompts", {}).get("default", "")
    return [prompt + row if isinstance(row, str) else row for row in rows]


def encode_rows(source: ExportSource, rows: Sequence[Row]) -> list[Feed]:
    """Return an unpadded batch of one for each row, from the original tokenizer."""
    options = {"truncation": True, "max_length": source.fields["max_length"]}
    encodings = (
        source.tokenizer(*([row] if isinstance(row, str) else row), **options) for row in rows
    )
    return [
        {name: np.array([encoding[name]], np.int64) for name in source.input_names}
        for encoding in encodings
    ]


@torch.inference_mode()
def compute_reference_outputs(source: ExportSource, feeds: Sequence[Feed]) -> np.ndarray:
    """Return the PyTorch outputs, with a row for each text or, from a tagger, for each token."""
    outputs = [
        source.module(**{name: torch.from_numpy(ids) for name, ids in feed.items()})
        for feed in feeds
    ]
    return np.vstack([output[0].numpy() for output in outputs])


def compute_exported_outputs(
    runner: ModelRunner, directory: Path, rows: Sequence[Row]
) -> np.ndarray:
    """Return the same outputs as a program without hfkit gets them: from padded batches."""
    tokenizer, outputs = Tokenizer.from_file(str(directory / "tokenizer.json")), {}
    lengths = [sum(tokenizer.encode_batch([row])[0].attention_mask) for row in rows]
    order = np.argsort(lengths)
    # The longest row runs alone, so that a batch size of 1 is also checked.
    for indices in np.split(order, range(len(order) - 1, 0, -_CHECK_BATCH_SIZE)[::-1]):
        encodings = tokenizer.encode_batch([rows[index] for index in indices])
        fields = zip(
            *((row.ids, row.attention_mask, row.type_ids) for row in encodings), strict=True
        )
        input_ids, mask, token_types = map(torch.tensor, fields)
        batch = runner.model(input_ids, attention_mask=mask, token_type_ids=token_types)[0].numpy()
        for index, output in zip(indices, batch, strict=True):
            outputs[index] = output[: lengths[index]] if output.ndim == 2 else output
    return np.vstack([outputs[index] for index in range(len(rows))])


def measure_output_error(
    source: ExportSource, actual: np.ndarray, expected: np.ndarray, precision: str
) -> tuple[str, float, float]:
    """Return the name of the error measure, its mean over the rows, and its limit."""
    problem_type = source.fields.get("problem_type")
    if "pooling" in source.fields:
        measure, bound = "1 − cosine", EMBEDDING_BOUND
    elif problem_type == "regression":
        measure, bound = "change in standard deviations", REGRESSION_BOUND
    else:
        measure, bound = "probability change", SCORE_BOUND
        is_multi_label = problem_type == "multi_label_classification"
        actual, expected = (
            expit(logits) if is_multi_label else softmax(logits, 1) for logits in (actual, expected)
        )
    error = abs(float(bound.compute_errors(actual, expected).mean()))
    return measure, error, _ERROR_LIMITS[measure][precision]


def measure_throughput(runner: ModelRunner, feeds: Sequence[Feed]) -> float:
    """Return the texts per second of the engine's forward passes: the faster of two runs."""
    sequences, durations = [feed["input_ids"][0].astype(np.int32) for feed in feeds], []
    for _ in range(2):
        start_time = time.perf_counter()
        run_batches(runner, sequences, lambda batch: [runner.run(batch.inputs)[0]])
        durations.append(time.perf_counter() - start_time)
    return len(sequences) / min(durations)
