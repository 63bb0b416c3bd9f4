"""Speed and peak memory on a 7B checkpoint, each contender in its own process. Linux only.

python benchmarks/large_model.py DIRECTORY [CONTENDER...]

ROUNDS and TOKEN_COUNTS in the environment set the repetitions and the text lengths. A reduced
precision is timed as in a long job: after a warmup, and without the sample check.
"""

import json
import os
import resource
import statistics
import sys
import time
from collections.abc import Callable
from pathlib import Path

import timing

MAX_MEMORY = "2.5GB"
CONTENDER_TITLES = {
    "hfkit": "hfkit",
    "limited": f"hfkit --max-memory {MAX_MEMORY}",
    "cold": f"hfkit --max-memory {MAX_MEMORY}, cold page cache",
    "bfloat16": "hfkit --precision bfloat16",
    "int8": "hfkit --precision int8",
    "int8-limited": f"hfkit --precision int8 --max-memory {MAX_MEMORY}",
    "plain": "plain transformers (bf16)",
}
REDUCED_PRECISIONS = {"bfloat16": "bfloat16", "int8": "int8", "int8-limited": "int8"}
DEFAULT_ROUNDS = 3


def build_scorer(model_directory: str, contender: str, token_count: int) -> Callable[[], float]:
    """Load the model, and return a function that gives the perplexity of `token_count` tokens."""
    import torch
    from transformers import AutoModelForCausalLM, AutoTokenizer

    tokenizer = AutoTokenizer.from_pretrained(model_directory)
    corpus = " ".join(timing.read_data_text("lm/fi_tdt-test.txt").split()[:2000])
    text = tokenizer.decode(tokenizer(corpus).input_ids[:token_count])
    if contender == "plain":
        model = AutoModelForCausalLM.from_pretrained(model_directory)
        input_ids = torch.tensor([[tokenizer.bos_token_id, *tokenizer(text).input_ids]])
        return torch.inference_mode()(lambda: model(input_ids, labels=input_ids).loss.exp().item())

    import hfkit.engine.precision
    from hfkit.cli.process import configure_process

    configure_process()
    hfkit.engine.precision.measure_precision = lambda *_: None
    precision = REDUCED_PRECISIONS.get(contender, "float32")
    max_memory = MAX_MEMORY if contender in ("limited", "cold", "int8-limited") else None
    runner = hfkit.load_lm(model_directory, precision=precision, max_memory=max_memory)
    return lambda: hfkit.perplexity(text, runner).metrics["perplexity"].value or 0


def measure_contender(model_directory: str, contender: str, token_count: int) -> None:
    """Print the seconds, the peak RSS in bytes and the perplexity of this process, as JSON."""
    compute_perplexity = build_scorer(model_directory, contender, token_count)
    if contender == "cold":
        for path in Path(model_directory).glob("*.safetensors"):
            with path.open("rb") as file:
                os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
    elif token_count < 100 or contender in REDUCED_PRECISIONS:
        compute_perplexity()  # without a warmup, page faults would dominate a short run
    start = time.perf_counter()
    perplexity = compute_perplexity()
    seconds = time.perf_counter() - start
    peak_bytes = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024
    print(json.dumps([seconds, peak_bytes, perplexity]))


def main(model_directory: str, *contenders: str) -> None:
    for token_count in map(int, os.environ.get("TOKEN_COUNTS", "43,512").split(",")):
        runs: dict[str, list[list[float]]] = {name: [] for name in contenders or CONTENDER_TITLES}
        for _ in range(int(os.environ.get("ROUNDS", DEFAULT_ROUNDS))):
            for name, measurements in runs.items():
                arguments = "--child", model_directory, name, token_count
                measurements.append(json.loads(timing.run_command("python", __file__, *arguments)))
        print(f"\n### {token_count} tokens\n\n| | Seconds | Peak RSS, GB | Perplexity |")
        print("| --- | --: | --: | --: |")
        for name, measurements in runs.items():
            seconds, peak_bytes, perplexity = map(
                statistics.median, zip(*measurements, strict=True)
            )
            cells = f"{seconds:.1f} | {peak_bytes / 1e9:.2f} | {perplexity:.1f}"
            print(f"| {CONTENDER_TITLES[name]} | {cells} |", flush=True)


if __name__ == "__main__":
    if sys.argv[1] == "--child":
        measure_contender(sys.argv[2], sys.argv[3], int(sys.argv[4]))
    else:
        main(*sys.argv[1:])
