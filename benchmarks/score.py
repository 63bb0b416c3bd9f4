"""Text metrics against sacrebleu, rouge-score, bert-score and their Rust reimplementations."""

import json
import re
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import timing
from timing import compute_max_absolute_error

import hfkit
from hfkit.data.formats.text import split_lines

ROUGE_KEYS = ["rouge1", "rouge2", "rougeL"]
XSUM_FILES = [
    "summaries/xsum-brio/xsum.test.ours.out.tokenized",
    "summaries/xsum-brio/xsum.test.reference",
]
WMT19 = "mt-outputs/wmt19-en-fi"
ROBERTA = "FacebookAI/roberta-base"


def read_lines(name: str) -> list[str]:
    return split_lines(timing.read_data_text(name))


def compute_scores(metric_keys: list[str], *arguments: Any, **options: Any) -> list[float]:
    metrics = hfkit.score(*arguments, metric_keys, **options).metrics
    return [metrics[key].value or 0 for key in metric_keys]


def time_rouge() -> None:
    import rouge_score.rouge_scorer
    import rouge_score_rs.rouge_scorer

    hypotheses, references = map(read_lines, XSUM_FILES)

    def compute_mean(scores: Any) -> Any:
        return np.mean([[score[key].fmeasure for key in ROUGE_KEYS] for score in scores], axis=0)

    python_scorer = rouge_score.rouge_scorer.RougeScorer(ROUGE_KEYS, True)
    rust_scorer = rouge_score_rs.rouge_scorer.RougeScorer(ROUGE_KEYS, True)
    run_hfkit = partial(compute_scores, ROUGE_KEYS, hypotheses, references, stem="en")
    contenders = {
        "hfkit, with confidence intervals": run_hfkit,
        "hfkit, rouge-score's tokenizer": partial(run_hfkit, rouge_tokenizer="rouge-score"),
        "rouge-score": lambda: compute_mean(map(python_scorer.score, references, hypotheses)),
        "rouge-score-rs": lambda: compute_mean(rust_scorer.score_batch(references, hypotheses)),
    }
    title = f"Stemmed ROUGE-1/2/L, {len(hypotheses):,} XSum pairs"
    timing.compare_timings(title, contenders, compute_max_absolute_error, rounds=5)


def time_bleu() -> None:
    import bleuscore
    import sacrebleu

    hypotheses = read_lines(f"{WMT19}/newstest2019.Helsinki_NLP.6860.en-fi")
    references = read_lines(f"{WMT19}/newstest2019-enfi-ref.fi")
    run_hfkit = partial(compute_scores, ["bleu"], hypotheses, references)
    contenders = {
        "hfkit, with a confidence interval": run_hfkit,
        "sacrebleu": lambda: sacrebleu.corpus_bleu(hypotheses, [references]).score,
        "bleuscore": lambda: 100 * bleuscore.compute([[r] for r in references], hypotheses)["bleu"],
    }
    title = "BLEU, one WMT19 system"
    timing.compare_timings(title, contenders, compute_max_absolute_error, rounds=5)


def compare_commands(
    title: str, systems: list[Path], references: list[Path], metrics: list[str], *peer_flags: str
) -> None:
    """Time `hfkit score` and the `sacrebleu` command, which also gets `peer_flags`."""

    def run_hfkit() -> list[list[float]]:
        options = {"--hyp": systems, "--ref": references, "--metric": metrics}
        arguments = [f"{flag}={value}" for flag, values in options.items() for value in values]
        result = json.loads(timing.run_command("hfkit", "score", *arguments, "--json"))
        return [[s["metrics"][key]["value"] for key in metrics] for s in result["systems"]]

    def run_sacrebleu(job_count: int) -> list[list[float]]:
        flags = ["-m", *metrics, "--paired-bs", "--paired-jobs", job_count, "-f", "text", "-w", 10]
        table = timing.run_command("sacrebleu", *references, "-i", *systems, *flags, *peer_flags)
        scores = np.array(re.findall(r"([\d.]+) \([\d.]+ ±", table), dtype=float)
        return scores.reshape(len(systems), -1).tolist()

    contenders = {
        "hfkit": run_hfkit,
        "sacrebleu": partial(run_sacrebleu, 1),
        "sacrebleu --paired-jobs 2": partial(run_sacrebleu, 2),
    }
    title += ", confidence intervals and paired tests, whole command"
    timing.compare_timings(title, contenders, compute_max_absolute_error)


def time_commands() -> None:
    directory = timing.get_data_path(WMT19)
    paths = sorted(directory.glob("*.en-fi")), list(directory.glob("*-ref.fi"))
    compare_commands("BLEU, chrF and TER, 3 WMT19 systems", *paths, ["bleu", "chrf", "ter"])
    directory = timing.get_data_path("mt-outputs/wmt21-en-zh")
    paths = sorted(directory.glob("*.hyp.*")), sorted(directory.glob("*.ref.*"))
    title = "BLEU and chrF, 3 WMT21 Chinese systems"
    compare_commands(title, *paths, ["bleu", "chrf"], "-l", "en-zh")
    command = "hfkit", "score", "--hyp-text", "Kissa istuu.", "--ref-text", "Kissa nukkuu."
    contenders = {"hfkit": partial(timing.run_command, *command)}
    timing.compare_timings("One pair, whole command", contenders, None, rounds=9)


def time_bertscore() -> None:
    import bert_score
    from transformers import AutoModel, AutoTokenizer

    hypotheses, references = (read_lines(name)[:300] for name in XSUM_FILES)
    model = AutoModel.from_pretrained(ROBERTA), AutoTokenizer.from_pretrained(ROBERTA)
    peer = bert_score.BERTScorer(ROBERTA, num_layers=10)
    peer._tokenizer = AutoTokenizer.from_pretrained(ROBERTA, add_prefix_space=True)

    def run_hfkit() -> list[float]:
        items = hfkit.score(hypotheses, references, "bertscore", model=model).items
        return [item["bertscore_f1"] for item in items]

    def run_peer(batch_size: int) -> list[float]:
        return peer.score(hypotheses, references, batch_size=batch_size)[2].tolist()

    contenders = {"hfkit": run_hfkit, "bert-score, default batch of 64": partial(run_peer, 64)}
    contenders |= {f"bert-score, batch {size}": partial(run_peer, size) for size in (8, 16)}
    title = "BERTScore, roberta-base, 300 XSum pairs"
    timing.compare_timings(title, contenders, compute_max_absolute_error)


def measure_bertscore_memory() -> None:
    hypothesis_path, reference_path = map(timing.get_data_path, XSUM_FILES)
    for pair_count in (250, 2500):
        _, peak_gb = timing.measure_command(
            "score", "--metric", "bertscore", "--model", ROBERTA, "--limit", pair_count,
            "--hyp", hypothesis_path, "--ref", reference_path,
        )  # fmt: skip
        print(f"BERTScore, {pair_count:,} pairs: peak RSS {peak_gb:.2f} GB")


if __name__ == "__main__":
    timing.main(
        {
            "rouge": time_rouge,
            "bleu": time_bleu,
            "commands": time_commands,
            "bertscore": time_bertscore,
            "bertscore_memory": measure_bertscore_memory,
        }
    )
