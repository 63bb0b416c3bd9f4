"""The training benchmarks of every_path.py: data, CLI command and API call."""

import json
from collections.abc import Callable
from functools import partial
from pathlib import Path
from statistics import fmean
from typing import Any

import timing
from paths import (
    Benchmark,
    create_temporary_directory,
    get_estimate,
    get_metric_value,
    read_aligned_rows,
    read_sts_pairs,
    read_table,
    read_text_rows,
)
from peers import Rows, get_texts
from training_peers import BATCH_SIZE, LEARNING_RATE, count_steps, split_train_test

import hfkit

ENCODER = "sentence-transformers/all-MiniLM-L6-v2"  # small enough to train in seconds
RECIPE = Path(__file__).parents[1] / "recipes/translate.py"
TRAINING_FLAGS = (
    "--data {inputs} --out {out} --json --set max_steps={steps} "
    f"--batch-size {BATCH_SIZE} --learning-rate {LEARNING_RATE}"
)


def read_ner_rows() -> Rows:
    """Return the sentences with the highest entity density, so that a few steps raise the F1."""
    blocks = timing.read_data_text("tasks/turku-ner/train.tsv").split("\n\n")
    sentences = [[line.split("\t") for line in block.splitlines()] for block in blocks]
    sentences.sort(key=lambda sentence: fmean([tag == "O" for _, tag in sentence] or [1]))
    return [
        {"tokens": [word for word, _ in sentence], "ner_tags": [tag for _, tag in sentence]}
        for sentence in sentences[:1280]
    ]


def read_translation_rows() -> Rows:
    rows = read_aligned_rows("translation/multi30k/val.en", "translation/multi30k/val.de", 96)
    return [{"english": row["text"], "german": row["ref"]} for row in rows]


def write_lm_splits(rows: Rows) -> Path:
    """With an explicit validation row, hfkit holds none out, and counts the peer's n-grams."""
    directory, texts = Path(create_temporary_directory()), get_texts(rows)
    for split, lines in {"train": texts, "test": texts, "validation": [texts[0] * 2]}.items():
        (directory / f"{split}.txt").write_text("\n".join(lines), encoding="utf-8")
    return directory


def write_train_test_splits(rows: Rows) -> Path:
    """Write the splits to a new directory, whose name is the step count, and return it."""
    directory = Path(create_temporary_directory(), str(count_steps(rows)))
    directory.mkdir()
    for split, split_rows in zip(("train", "test"), split_train_test(rows), strict=True):
        (directory / f"{split}.jsonl").write_text("\n".join(map(json.dumps, split_rows)))
    return directory


def build_training_options(data_directory: Path) -> dict[str, Any]:
    return {
        "batch_size": BATCH_SIZE,
        "learning_rate": LEARNING_RATE,
        "arguments": {"max_steps": int(data_directory.name)},
        "out": create_temporary_directory(),
    }


def build_finetune_benchmark(
    task: str, peer_name: str, read_rows: Callable[[], Rows], metric: str
) -> Benchmark:
    return Benchmark(
        peer_name, ENCODER, read_rows, f"hfkit finetune {task} {TRAINING_FLAGS}",
        lambda model, path: hfkit.finetune(task, path, model, **build_training_options(path)),
        partial(get_estimate, metric), min_row_count=32, prepare_inputs=write_train_test_splits,
    )  # fmt: skip


BENCHMARKS = {
    "classifier": build_finetune_benchmark(
        "classify", "`Trainer`",
        partial(
            read_table, "tasks/mrpc/msr_paraphrase_test.txt", 320, "label", "", "", "sentence1",
            "sentence2",
        ),
        "accuracy",
    ),
    "tagger": build_finetune_benchmark("ner", "`Trainer`", read_ner_rows, "f1"),
    "embedder": build_finetune_benchmark(
        "embeddings", "sentence-transformers", read_sts_pairs, "spearman"
    ),
    "translator": Benchmark(
        "`Seq2SeqTrainer`", "google-t5/t5-small", read_translation_rows,
        f"python {RECIPE} --beams 1 {TRAINING_FLAGS}",
        lambda model, path: hfkit.train_translator(
            hfkit.load_pairs(path), model, beams=1, **build_training_options(path)
        ),
        partial(get_estimate, "bleu"), min_row_count=32, prepare_inputs=write_train_test_splits,
    ),
    "ngram": Benchmark(
        "NLTK", "", partial(read_text_rows, "names/names.txt", 10_000),
        "hfkit train lm --data {inputs} --out {out} --arch ngram --add-k 1 --json",
        lambda _, path: hfkit.train(
            "lm", path, arch="ngram", add_k=1, out=create_temporary_directory()
        ),
        partial(get_metric_value, "perplexity"), min_row_count=20, prepare_inputs=write_lm_splits,
    ),
    "skipgram": Benchmark(
        "gensim", "", partial(read_text_rows, "translation/multi30k/train.de", 20_000),
        "hfkit train words --data {file} --out {out} --epochs 5 --min-count 2 --json",
        lambda _, rows: hfkit.train(
            "words", rows, out=create_temporary_directory(), epochs=5, min_count=2
        ),
        lambda result: result["tables"][0]["rows"], min_row_count=20,
    ),
}  # fmt: skip
