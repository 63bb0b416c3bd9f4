"""Perplexity against lm-eval, CTranslate2 and the plain forward pass, with models loaded."""

import csv
import json
import math
import re
import tempfile
from collections.abc import Callable
from functools import partial
from typing import Any

import timing
import torch
from lm_eval.api.instance import Instance
from lm_eval.models.huggingface import HFLM
from lm_eval.tasks.wikitext.preprocess_wikitext import wikitext_detokenizer
from timing import compute_max_relative_error
from transformers import AutoModelForCausalLM, AutoTokenizer

import hfkit

GPT2, SMOLLM = "openai-community/gpt2", "HuggingFaceTB/SmolLM2-135M"
Scorer = Callable[[], list[float]]  # returns the NLL of each text


def read_sts_sentences() -> list[str]:
    """Return both sentences of every fifth pair of STS-B test."""
    with timing.get_data_path("sts/stsb-en-test.csv").open(encoding="utf-8") as file:
        return [text for row in list(csv.reader(file))[::5] for text in row[:2]]


def load_pretrained(model_id: str) -> tuple[Any, Any]:
    return AutoModelForCausalLM.from_pretrained(model_id), AutoTokenizer.from_pretrained(model_id)


def build_hfkit_scorer(model: Any, texts: list[str], **options: Any) -> Scorer:
    loaded_model = hfkit.load_lm(model) if isinstance(model, str) else model
    return lambda: [item["nll"] for item in hfkit.perplexity(texts, loaded_model, **options).items]


def build_lm_eval_scorer(model_id: str, texts: list[str], **options: Any) -> Scorer:
    model = HFLM(model_id, device="cpu", **options)
    requests = [Instance("loglikelihood_rolling", {}, (text,), 0) for text in texts]
    return lambda: [-value for value in model.loglikelihood_rolling(requests, disable_tqdm=True)]


def build_sorted_lm_eval_scorer(model_id: str, texts: list[str], **options: Any) -> Scorer:
    """Compute the same NLLs through `loglikelihood`, which batches by length and so is faster."""
    model = HFLM(model_id, device="cpu", **options)
    requests = [Instance("loglikelihood", {}, ("", text), 0) for text in texts]
    return lambda: [-value for value, _ in model.loglikelihood(requests, disable_tqdm=True)]


def build_ctranslate2_contenders(
    model_id: str, texts: list[str], batch_sizes: list[int]
) -> timing.Contenders:
    import ctranslate2

    with tempfile.TemporaryDirectory() as directory:
        ctranslate2.converters.TransformersConverter(model_id).convert(directory, force=True)
        model = ctranslate2.Generator(
            directory, compute_type="float32", intra_threads=torch.get_num_threads()
        )
    tokenizer = AutoTokenizer.from_pretrained(model_id)

    def score_texts(batch_size: int) -> list[float]:
        tokens = [[tokenizer.bos_token, *tokenizer.tokenize(text)] for text in texts]
        outputs = model.score_batch(tokens, max_batch_size=batch_size)
        return [-sum(output.log_probs) for output in outputs]

    return {f"CTranslate2 fp32, batch {size}": partial(score_texts, size) for size in batch_sizes}


def compare_on_sentences(
    model_id: str, texts: list[str], data_name: str, batch_sizes: list[int], **other_peers: Scorer
) -> None:
    """Time hfkit, lm-eval at each of `batch_sizes`, and `other_peers`, on `texts`."""
    contenders = {
        "hfkit": build_hfkit_scorer(model_id, texts),
        "hfkit, runner built on each call": build_hfkit_scorer(load_pretrained(model_id), texts),
    }
    for size in batch_sizes:
        contenders[f"lm-eval fp32, by length, batch {size}"] = build_sorted_lm_eval_scorer(
            model_id, texts, dtype="float32", batch_size=size
        )
    title = f"{model_id}, {len(texts)} {data_name}"
    timing.compare_timings(title, contenders | other_peers, compute_max_relative_error)


def time_gpt2() -> None:
    texts = read_sts_sentences()
    other_peers = build_ctranslate2_contenders(GPT2, texts, [32, 64, 128])
    compare_on_sentences(GPT2, texts, "STS-B sentences", [16, 32], **other_peers)


def time_smollm() -> None:
    compare_on_sentences(SMOLLM, read_sts_sentences(), "STS-B sentences", [16, 32])


def time_smollm_default() -> None:
    texts = read_sts_sentences()
    build_peer = partial(build_lm_eval_scorer, SMOLLM, texts)
    contenders = {
        "hfkit": build_hfkit_scorer(SMOLLM, texts),
        "lm-eval, default precision (bf16), batch 16": build_peer(batch_size=16),
        "lm-eval, all defaults (bf16, batch 1)": build_peer(),
    }
    title = f"{SMOLLM}, {len(texts)} STS-B sentences"
    timing.compare_timings(title, contenders, compute_max_relative_error, rounds=2)


def time_finnish() -> None:
    model_id = "distilbert/distilgpt2"
    texts = timing.read_data_text("lm/fi_tdt-test.txt").splitlines()[:200]
    other_peers = build_ctranslate2_contenders(model_id, texts, [16])
    compare_on_sentences(model_id, texts, "Finnish sentences", [8], **other_peers)


def time_windows() -> None:
    model, tokenizer = load_pretrained(GPT2)
    token_ids = tokenizer(timing.read_data_text("lm/wiki.test.raw")[:50_000]).input_ids
    texts = [tokenizer.decode(token_ids[start : start + 1024]) for start in range(0, 8192, 1024)]

    @torch.inference_mode()
    def run_forward_passes() -> list[float]:
        windows = [tokenizer(text, return_tensors="pt").input_ids for text in texts]
        return [model(ids, labels=ids).loss.item() * (ids.shape[1] - 1) for ids in windows]

    contenders = {
        "hfkit": build_hfkit_scorer(GPT2, texts, bos=False),
        "model(ids, labels=ids)": run_forward_passes,
    }
    timing.compare_timings(
        "gpt2, 8 windows of 1,024 tokens", contenders, compute_max_relative_error
    )


def time_commands() -> None:
    script = f"""if True:
        import torch, transformers
        tokenizer = transformers.AutoTokenizer.from_pretrained("{GPT2}")
        model = transformers.AutoModelForCausalLM.from_pretrained("{GPT2}")
        input_ids = torch.tensor([tokenizer("<|endoftext|>lause").input_ids])
        with torch.inference_mode():
            print(model(input_ids, labels=input_ids).loss.item() * 2)
    """

    def run_hfkit() -> list[float]:
        stdout = timing.run_command("hfkit", "perplexity", "--model", GPT2, "lause", "--json")
        return [json.loads(stdout)["systems"][0]["items"][0]["nll"]]

    contenders = {
        "hfkit": run_hfkit,
        "a transformers script": lambda: [float(timing.run_command("python", "-c", script))],
    }
    title = "gpt2, one word, whole command"
    timing.compare_timings(title, contenders, compute_max_relative_error, rounds=5)
    run_help = partial(timing.run_command, "hfkit", "--help")
    timing.compare_timings("hfkit --help", {"hfkit": run_help}, None, rounds=9)


def check_wikitext_parity() -> None:
    """Print the perplexities on all of WikiText-2 test, to compare with the published values."""
    path = timing.get_data_path("lm/wiki.test.raw")
    result = hfkit.perplexity(file=path, model=GPT2, protocol="hf-guide", stride=1024)
    print(f"\nhf-guide, stride 1,024: perplexity {result.metrics['perplexity'].value:.4f}")

    # lm-eval scores whole articles, detokenized, and counts the words of the originals.
    corpus = path.read_text(encoding="utf-8").replace("\n \n", "\n\n")
    articles = re.split(r"(?m)^(?= = [^=\n]+ = $)", corpus)[1:]
    texts = [wikitext_detokenizer({"page": article}) for article in articles]
    word_count = sum(len(re.split(r"\s+", article)) for article in articles)
    nlls = build_hfkit_scorer(GPT2, texts, protocol="lm-eval")()
    word_perplexity = math.exp(sum(nlls) / word_count)
    print(f"lm-eval protocol, {len(texts)} articles: word perplexity {word_perplexity:.4f}")
    error = compute_max_relative_error(nlls[::10], build_lm_eval_scorer(GPT2, texts[::10])())
    print(f"Maximum relative error against lm-eval, on every tenth article: {error:.0e}")


if __name__ == "__main__":
    timing.main(
        {
            "gpt2": time_gpt2,
            "smollm": time_smollm,
            "smollm_default": time_smollm_default,
            "finnish": time_finnish,
            "windows": time_windows,
            "commands": time_commands,
            "wikitext": check_wikitext_parity,
        }
    )
