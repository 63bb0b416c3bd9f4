"""Multiple choice and minimal pairs against lm-eval, both in fp32."""

import csv
import json
from pathlib import Path

import timing
from lm_eval.api.instance import Instance
from lm_eval.models.huggingface import HFLM

import hfkit
from hfkit.cli.process import configure_process

MODEL = "distilbert/distilgpt2"


def compare_with_lm_eval(
    title: str, path: Path, shots: int, pairs: list[tuple[str, str]], batch_size: int
) -> None:
    """Time hfkit on the file at `path`, and lm-eval on its (prompt, continuation) `pairs`."""
    model = hfkit.load_lm(MODEL)
    peer = HFLM(MODEL, device="cpu", dtype="float32", batch_size=batch_size)
    requests = [Instance("loglikelihood", {}, pair, 0) for pair in pairs]

    def run_hfkit() -> list[float]:
        items = hfkit.evaluate(model, path, shots=shots).items
        return [value for item in items for value in item["log_likelihoods"]]

    def run_lm_eval() -> list[float]:
        return [value for value, _ in peer.loglikelihood(requests, disable_tqdm=True)]

    contenders = {"hfkit": run_hfkit, f"lm-eval, batch {batch_size}": run_lm_eval}
    timing.compare_timings(title, contenders, timing.compute_max_relative_error, 1 if shots else 3)


def time_mmlu() -> None:
    def read_rows(split: str) -> list[list[str]]:
        path = timing.get_data_path(f"tasks/mmlu/astronomy_{split}.csv")
        with path.open(encoding="utf-8") as file:
            return list(csv.reader(file))[1:]

    def format_prompt(row: list[str]) -> str:
        return "{}\nA. {}\nB. {}\nC. {}\nD. {}\nAnswer:".format(row[0].strip(), *row[1:5])

    prefix = "The following are multiple choice questions (with answers) about astronomy.\n\n"
    prefix += "".join(f"{format_prompt(row)} {'ABCD'[int(row[5])]}\n\n" for row in read_rows("dev"))
    prompts = [prefix + format_prompt(row) for row in read_rows("test")]
    pairs = [(prompt, f" {letter}") for prompt in prompts for letter in "ABCD"]
    path = timing.get_data_path("tasks/mmlu/astronomy_test.csv")
    compare_with_lm_eval(f"{MODEL}, MMLU astronomy, 5-shot", path, 5, pairs, batch_size=1)


def time_blimp() -> None:
    path = timing.get_data_path("lm/blimp/regular_plural_subject_verb_agreement_1.jsonl")
    rows = map(json.loads, path.read_text(encoding="utf-8").splitlines())
    pairs = [("", " " + row[key]) for row in rows for key in ("sentence_good", "sentence_bad")]
    compare_with_lm_eval(f"{MODEL}, 1,000 BLiMP pairs", path, 0, pairs, batch_size=32)


if __name__ == "__main__":
    configure_process()
    timing.main({"mmlu": time_mmlu, "blimp": time_blimp})
