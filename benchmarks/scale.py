"""Each command's time and peak memory at a typical row count, and at ten times that.

The models are tiny, with real tokenizers. A real model's cost is linear in the token count, and
would hide any part of hfkit that is superlinear in the input size.
"""

import csv
import random
import tempfile
import time
from functools import partial
from pathlib import Path

import timing
import transformers

import hfkit

TINY_CONFIG = {
    "hidden_size": 16, "num_hidden_layers": 1, "num_attention_heads": 1, "intermediate_size": 16,
    "bos_token_id": 101, "eos_token_id": 102, "pad_token_id": 0, "vocab_size": 30_522,
}  # fmt: skip
OUTPUT_FLAGS = "--out run --overwrite"
PARQUET_FLAGS = "--file rows.csv --text text --out a.parquet --overwrite"
TRAINING_FLAGS = f"--set max_steps=5 {OUTPUT_FLAGS}"
# The typical row count, the suffix of the AutoModel class (None for no model), and the command.
BENCHMARKS = {
    "perplexity": (1000, "ForCausalLM", "perplexity --file rows.csv --text text --json"),
    "score": (5000, None, "score --file rows.csv --hyp text --ref context --json"),
    "parquet": (10_000, "ForSequenceClassification", f"predict {PARQUET_FLAGS}"),
    "predict": (10_000, "ForSequenceClassification", "predict --file rows.csv --text text"),
    "entities": (5000, "ForTokenClassification", "predict --file rows.csv --text text"),
    "answers": (3000, "ForQuestionAnswering", "predict --file rows.csv --text text --text context"),
    "evaluate": (3000, "ForSequenceClassification", "evaluate --data rows.csv --text text"),
    "translate": (100, "ForSeq2SeqLM", "translate --file rows.csv --text text --beams 1"),
    "embed": (10_000, "", "embed --file rows.csv --text text --out a.npy --overwrite"),
    "search": (5000, "", "search --file rows.csv --text text --index index dog"),
    "sts": (1500, None, "sts --data rows.csv --text text --text context --label id --method tfidf"),
    "finetune": (3000, "", f"finetune classify --data rows.csv --text text {TRAINING_FLAGS}"),
    "train": (3000, None, f"train lm --data rows.csv --text text --arch ngram {OUTPUT_FLAGS}"),
}  # fmt: skip


def save_tiny_model(head: str, directory: Path) -> None:
    tokenizer = transformers.AutoTokenizer.from_pretrained("distilbert/distilbert-base-uncased")
    model_type = {"ForCausalLM": "llama", "ForSeq2SeqLM": "bart"}.get(head, "bert")
    id2label = {0: "O", 1: "B-X"}
    config = transformers.AutoConfig.for_model(model_type, **TINY_CONFIG, id2label=id2label)
    config.update({"decoder_layers": 1, "encoder_ffn_dim": 16, "decoder_ffn_dim": 16})
    getattr(transformers, f"AutoModel{head}").from_config(config).save_pretrained(directory)
    tokenizer.save_pretrained(directory)


def write_random_rows(path: Path, row_count: int, words: list[str], rng: random.Random) -> None:
    with path.open("w", encoding="utf-8", newline="") as file:
        writer = csv.writer(file)
        writer.writerow(["id", "text", "context", "label"])
        for index in range(row_count):
            text, context = (" ".join(rng.choices(words, k=12)) for _ in range(2))
            writer.writerow([index, text, context, "B-X" if index % 2 else "O"])


def measure_scaling(name: str) -> None:
    base_row_count, head, command = BENCHMARKS[name]
    words = timing.read_data_text("translation/multi30k/train.en").split()
    rng, cells = random.Random(0), []
    with tempfile.TemporaryDirectory() as directory:
        if head is not None:
            save_tiny_model(head, Path(directory, "tiny"))
            command += " --model tiny"
        for row_count in (base_row_count, 10 * base_row_count):
            write_random_rows(Path(directory, "rows.csv"), row_count, words, rng)
            seconds, peak_gb = timing.measure_command(*command.split(), cwd=directory)
            cells += [f"{seconds:.1f}", f"{peak_gb:.2f}"]
    print(f"| `{name}` | {base_row_count:,} | {' | '.join(cells)} |", flush=True)


def measure_long_pair(word_count: int = 40_000) -> None:
    """Print each metric's time on one pair of WikiText passages of `word_count` words."""
    words = timing.read_data_text("lm/wiki.test.raw").split()
    hypothesis, reference = (" ".join(words[i : i + word_count]) for i in (0, word_count))
    for metric in ("bleu", "chrf++", "rouge2", "rougeL", "rougeLsum", "meteor"):
        hfkit.score("a", "a", metric)  # imports the metric's dependencies
        start = time.perf_counter()
        hfkit.score([hypothesis], [reference], metric)
        print(f"{metric} on {word_count:,} words: {time.perf_counter() - start:.2f} s", flush=True)


if __name__ == "__main__":
    print("| Name | Rows | Seconds | GB | Seconds at 10× | GB at 10× |")
    benchmarks = {name: partial(measure_scaling, name) for name in BENCHMARKS}
    timing.main({**benchmarks, "long-pair": measure_long_pair})
