"""hfkit's default precision beside half-precision peers, on one CUDA device.

Models have their published shapes and random weights. HFKIT_CONFIGS can name a directory that
holds their configs and tokenizers, in subdirectories named as the keys of MODELS.
"""

import csv
import os
import runpy
import statistics
import tempfile
import time
from collections.abc import Callable
from functools import cache, partial
from pathlib import Path
from typing import Any

import numpy as np
import timing
import torch
import transformers

import hfkit
from hfkit.options import ModelOptions

MODELS = {
    "minilm": "sentence-transformers/all-MiniLM-L6-v2",
    "bert": "google-bert/bert-base-uncased",
    "distilbert": "distilbert/distilbert-base-uncased",
    "smol": "HuggingFaceTB/SmolLM2-135M",
}
STEP_COUNT = 500
WORK_DIRECTORY = tempfile.TemporaryDirectory()


@cache
def save_random_model(name: str, head: str = "") -> str:
    source = Path(os.environ["HFKIT_CONFIGS"], name) if "HFKIT_CONFIGS" in os.environ else None
    directory = f"{WORK_DIRECTORY.name}/{name}{head}"
    config = transformers.AutoConfig.from_pretrained(source or MODELS[name])
    with torch.device("cuda"):
        model = getattr(transformers, f"AutoModel{head}").from_config(config)
    model.save_pretrained(directory)
    transformers.AutoTokenizer.from_pretrained(source or MODELS[name]).save_pretrained(directory)
    return directory


def read_lines(name: str) -> list[str]:
    return timing.get_data_path(name).read_text("utf-8").splitlines()


def read_phrases() -> list[str]:
    phrases = (line.split("\t")[0] for line in read_lines("sentiment/sst2/train.tsv")[1:])
    return list(dict.fromkeys(phrases))[:30_000]


def compare_warm(title: str, contenders: timing.Contenders) -> None:
    """Time the contenders after one untimed call each. They return values on the host."""
    for run in contenders.values():
        run()

    def compute_relative_error(actual: Any, expected: Any) -> float:
        return np.linalg.norm(np.subtract(actual, expected)) / np.linalg.norm(actual)

    timing.compare_timings(title, contenders, compute_relative_error)


def add_float32(run: Callable[..., Any]) -> timing.Contenders:
    return {"hfkit": run, "hfkit, float32": partial(run, precision="float32")}


def time_embedding() -> None:
    from sentence_transformers import SentenceTransformer

    texts = read_phrases()
    for name in ("minilm", "bert"):
        directory = save_random_model(name)
        peer = SentenceTransformer(directory, model_kwargs={"dtype": torch.float16})
        contenders = add_float32(partial(hfkit.embed, texts, hfkit.load_embedder(directory))) | {
            f"sentence-transformers, batch {size}": partial(peer.encode, texts, batch_size=size)
            for size in (256, 1024)
        }
        compare_warm(f"Embedding 30,000 SST-2 phrases, {name}", contenders)


def time_prediction() -> None:
    texts, directory = read_phrases(), save_random_model("distilbert", "ForSequenceClassification")
    model = hfkit.load_predictor(directory)
    pipeline = transformers.pipeline("text-classification", directory, dtype=torch.float16)

    def run_hfkit(**options: str) -> list[float]:
        return [row["p_LABEL_1"] for row in hfkit.predict(texts, model, **options)]

    def run_pipeline(batch_size: int) -> list[float]:
        rows = pipeline(texts, batch_size=batch_size)
        return [r["score"] if r["label"] == "LABEL_1" else 1 - r["score"] for r in rows]

    peers = {f"pipeline, batch {size}": partial(run_pipeline, size) for size in (256, 1024)}
    compare_warm("Classifying 30,000 SST-2 phrases, DistilBERT", add_float32(run_hfkit) | peers)


def time_bertscore() -> None:
    import bert_score

    hypotheses, references = (
        read_lines(f"summaries/xsum-brio/xsum.test.{name}")[:5000]
        for name in ("ours.out", "reference")
    )
    directory = save_random_model("bert")
    model = transformers.AutoModel.from_pretrained(directory).cuda()
    tokenizer = transformers.AutoTokenizer.from_pretrained(directory)
    peer = bert_score.BERTScorer(directory, num_layers=9, use_fast_tokenizer=True)
    peer._model.half()

    def run_hfkit(**options: str) -> list[float]:
        result = hfkit.score(
            hypotheses, references, metrics=["bertscore"], model=(model, tokenizer), layer=9,
            **options,
        )  # fmt: skip
        return [item["bertscore_f1"] for item in result.items]

    def run_peer(batch_size: int) -> list[float]:
        return peer.score(hypotheses, references, batch_size=batch_size)[2].tolist()

    peers = {f"bert-score, batch {size}": partial(run_peer, size) for size in (256, 1024)}
    compare_warm("BERTScore of 5,000 XSum summaries, BERT-base", add_float32(run_hfkit) | peers)


def time_sentence_perplexity() -> None:
    from lm_eval.api.instance import Instance
    from lm_eval.models.huggingface import HFLM

    rows = csv.reader(read_lines("sts/stsb-en-train.csv"))
    texts = list(dict.fromkeys(text for row in rows for text in row[:2]))
    directory = save_random_model("smol", "ForCausalLM")
    model = hfkit.load_lm(directory)
    requests = [Instance("loglikelihood", {}, ("", text), 0) for text in texts]

    def run_hfkit(**options: str) -> list[float]:
        return [item["nll"] for item in hfkit.perplexity(texts, model, **options).items]

    def run_peer(peer: Any) -> list[float]:
        return [-value for value, _ in peer.loglikelihood(requests, disable_tqdm=True)]

    peers = {
        f"lm-eval, batch {size}": partial(
            run_peer, HFLM(directory, dtype="float16", batch_size=size)
        )
        for size in (256, 1024)
    }
    title = f"Perplexity of {len(texts):,} STS-B sentences, SmolLM2-135M"
    compare_warm(title, add_float32(run_hfkit) | peers)


def measure_seconds(run: Callable[[], Any]) -> float:
    """Return the median of three calls that follow an untimed one."""
    times = []
    for _ in range(4):
        start = time.perf_counter()
        run()
        torch.cuda.synchronize()
        times.append(time.perf_counter() - start)
    return statistics.median(times[1:])


def build_viking_shape() -> tuple[Any, Any]:
    config = transformers.LlamaConfig(
        num_hidden_layers=32, hidden_size=4096, intermediate_size=11_008, num_attention_heads=32,
        vocab_size=131_072, max_position_embeddings=4096,
    )  # fmt: skip
    with torch.device("cuda"):
        model = transformers.AutoModelForCausalLM.from_config(config, dtype=torch.bfloat16)
    return model, transformers.AutoTokenizer.from_pretrained(
        save_random_model("smol", "ForCausalLM")
    )


def time_large_model() -> None:
    """The rate counts only the linear layers' arithmetic on the scored tokens."""
    model, tokenizer = build_viking_shape()
    runner, text = hfkit.load_lm((model, tokenizer)), "\n".join(read_lines("lm/wiki.test.raw"))
    run = partial(hfkit.perplexity, text[:600_000], runner, context=2048, stride=2048)
    seconds, result = measure_seconds(run), run()
    weights = (m.weight for m in model.modules() if isinstance(m, torch.nn.Linear))
    token_count = result.items[0]["tokens"]
    rate = 2 * sum(weight.numel() for weight in weights) * token_count / seconds
    a, b = torch.randn(2, 8192, 8192, device="cuda", dtype=torch.float16)
    matmul_rate = 2 * 8192**3 * 200 / measure_seconds(lambda: [(a @ b).shape for _ in range(200)])
    print(f"\n### Viking shape, {token_count:,} tokens\n\n{result.systems[0].signature}")
    print(f"{seconds:.2f} s, {token_count / seconds:,.0f} tokens/s, {rate / 1e12:.0f} TFLOP/s:")
    print(f"{rate / matmul_rate:.0%} of the float16 matmul rate of {matmul_rate / 1e12:.0f}")


class StepTimer(transformers.TrainerCallback):
    """Times all the steps, graph captures included, without the setup of the data loader."""

    def on_step_begin(self, args: Any, state: Any, *_: Any, **__: Any) -> None:
        if not state.global_step:
            self.start = time.perf_counter()

    def on_step_end(self, args: Any, state: Any, *_: Any, **__: Any) -> None:
        if state.global_step == state.max_steps:
            torch.cuda.synchronize()
            self.step_seconds = (time.perf_counter() - self.start) / state.max_steps


def compare_trainers(title: str, builders: dict[str, Callable[[], Any]], rounds: int = 3) -> None:
    times: dict[str, list[float]] = {name: [] for name in builders}
    losses = {}
    for _ in range(rounds):
        for name, build_trainer in builders.items():
            trainer, timer = build_trainer(), StepTimer()
            trainer.remove_callback(transformers.PrinterCallback)
            trainer.add_callback(timer)
            losses[name] = trainer.train().training_loss
            times[name].append(timer.step_seconds)
    print(
        f"\n### {title}\n\n| | ms a step | Against hfkit | Mean loss |\n| --- | --: | --: | --: |"
    )
    medians = {name: statistics.median(seconds) for name, seconds in times.items()}
    for name, seconds in medians.items():
        ratio = seconds / medians["hfkit"]
        print(f"| {name} | {1000 * seconds:.1f} | {ratio:.2f}× | {losses[name]:.3f} |", flush=True)


def build_stock_arguments(like: Any) -> Any:
    names = "per_device_train_batch_size learning_rate label_smoothing_factor weight_decay"
    names += " warmup_steps max_steps logging_steps"
    return type(like)(
        WORK_DIRECTORY.name, bf16=True, train_sampling_strategy="group_by_length",
        save_strategy="no", disable_tqdm=True, **{n: getattr(like, n) for n in names.split()},
    )  # fmt: skip


def time_classifier_training() -> None:
    from finetune import build_hfkit_trainer

    directory = save_random_model("distilbert")
    build_trainer = partial(
        build_hfkit_trainer, directory, max_steps=STEP_COUNT, save_strategy="no"
    )
    trainer = build_trainer()

    def build_stock_trainer() -> Any:
        return transformers.Trainer(
            transformers.AutoModelForSequenceClassification.from_pretrained(directory),
            build_stock_arguments(trainer.args), train_dataset=trainer.train_dataset,
            processing_class=transformers.AutoTokenizer.from_pretrained(directory),
        )  # fmt: skip

    builders = {"hfkit": build_trainer, "Trainer, bf16, grouped by length": build_stock_trainer}
    compare_trainers(f"DistilBERT, {STEP_COUNT} steps of 32 SST-2 rows", builders)


def time_translator_training() -> None:
    from hfkit.inference.seq2seq import DecodingConfig
    from hfkit.tasks.seq2seq.train import prepare_run

    pairs = hfkit.load_pairs(timing.get_data_path("translation/tatoeba-fi-en"))
    recipe = runpy.run_path(str(Path(__file__).parents[1] / "recipes/translate.py"))
    model, tokenizer = recipe["build_model"](pairs.texts, recipe["SIZES"]["small"], 0)
    settings = {"max_steps": STEP_COUNT, "save_strategy": "no", "eval_strategy": "no"}

    def build_trainer() -> Any:
        return prepare_run(
            pairs, (model, tokenizer), ModelOptions(), settings, None, DecodingConfig()
        ).trainer

    trainer = build_trainer()
    rows = [{k: row[k].tolist() for k in ("input_ids", "labels")} for row in trainer.train_dataset]

    def build_stock_trainer() -> Any:
        stock_model = type(model)(model.config)
        collator = transformers.DataCollatorForSeq2Seq(tokenizer, stock_model)
        arguments = build_stock_arguments(trainer.args)
        return transformers.Seq2SeqTrainer(stock_model, arguments, collator, rows)

    builders = {"hfkit": build_trainer, "Seq2SeqTrainer, bf16, grouped": build_stock_trainer}
    compare_trainers(f"The default translator, {STEP_COUNT} steps on Tatoeba", builders)


if __name__ == "__main__":
    print(torch.cuda.get_device_name(), "torch", torch.__version__)
    timing.main({name[5:]: run for name, run in dict(globals()).items() if name[:5] == "time_"})
