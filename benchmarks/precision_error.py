"""The error that a reduced-precision job measures on its sample, and its error on all rows."""

import os
import sys
from functools import partial
from itertools import product
from typing import Any

import numpy as np
import timing
import torch

import hfkit
from hfkit.cli.process import configure_process
from hfkit.inference.embedder import embed_texts
from hfkit.inference.sequence_classifier import classify, load_classifier
from hfkit.options import ModelOptions

DTYPE_NAMES = os.environ.get("PRECISIONS", "float16,bfloat16,int8").split(",")
ROW_COUNT, LM_ROW_COUNT = 600, 200
EMBEDDERS = {
    "minilm": ("sentence-transformers/all-MiniLM-L6-v2", "en"),
    "bert": ("google-bert/bert-base-uncased", "en"),
    "multilingual": ("sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2", "fi"),
}
LANGUAGE_MODELS = {
    "distilgpt2": "distilbert/distilgpt2",
    "gpt2": "openai-community/gpt2",
    "smollm": "HuggingFaceTB/SmolLM2-135M",
}


def read_sentences(language: str) -> list[str]:
    """Return SST-2 validation sentences for `en`, and UD Finnish-TDT test sentences for `fi`."""
    if language == "fi":
        return timing.read_data_text("lm/fi_tdt-test.txt").splitlines()[:ROW_COUNT]
    lines = timing.read_data_text("sentiment/sst2/dev.tsv").splitlines()
    return [line.split("\t")[0].strip() for line in lines[1 : ROW_COUNT + 1]]


def print_errors(title: str, dtype_name: str, settings: dict[str, Any], error: float) -> None:
    print(
        f"| {title} | {dtype_name} | {settings['precision_error']:.1e} | {error:.1e} |", flush=True
    )


def measure_perplexity_error(model: str, language: str) -> None:
    run = partial(hfkit.perplexity, read_sentences(language)[:LM_ROW_COUNT], hfkit.load_lm(model))
    expected = run(precision="float32").metrics["perplexity"].value
    for dtype_name in DTYPE_NAMES:
        result = run(precision=dtype_name)
        error = abs(result.metrics["perplexity"].value / expected - 1)
        title = f"Perplexity, {model}, {language}"
        print_errors(title, dtype_name, result.systems[0].settings, error)


def measure_embedding_error(model: str, language: str) -> None:
    texts = read_sentences(language)
    expected = torch.tensor(hfkit.embed(texts, model, precision="float32")).double()
    for dtype_name in DTYPE_NAMES:
        embedder = hfkit.load_embedder(model, precision=dtype_name)
        actual = torch.tensor(embed_texts(embedder, texts, "")[0]).double()
        error = 1 - torch.cosine_similarity(actual, expected).mean().item()
        title = f"Embeddings, {model}, {language}"
        print_errors(title, dtype_name, embedder.get_precision_settings(), error)


def measure_classifier_error() -> None:
    """Use all of SST-2 validation, and print the accuracy too."""
    model = "distilbert/distilbert-base-uncased-finetuned-sst-2-english"
    lines = timing.read_data_text("sentiment/sst2/dev.tsv").splitlines()[1:]
    texts, labels = zip(*(line.split("\t") for line in lines), strict=True)

    def classify_texts(dtype_name: str) -> tuple[np.ndarray, dict[str, Any]]:
        classifier = load_classifier(
            hfkit.load_predictor(model), ModelOptions(precision=dtype_name)
        )
        rows = classify(classifier, [(text.strip(),) for text in texts])
        probabilities = np.array([row.scores[1] for row in rows])
        accuracy = np.mean((probabilities > 0.5) == np.array(labels, int))
        print(f"Accuracy in {dtype_name}: {accuracy:.2%}", file=sys.stderr)
        return probabilities, classifier.model.runner.precision.get_settings()

    expected, _ = classify_texts("float32")
    for dtype_name in DTYPE_NAMES:
        actual, settings = classify_texts(dtype_name)
        print_errors(f"Classes, {model}", dtype_name, settings, abs(actual - expected).mean())


if __name__ == "__main__":
    configure_process()
    print("| Job | dtype | Sample | All rows |\n| --- | --- | --: | --: |")
    benchmarks = {"classifier": measure_classifier_error}
    for name, (model, language) in EMBEDDERS.items():
        benchmarks[name] = partial(measure_embedding_error, model, language)
    for (name, model), language in product(LANGUAGE_MODELS.items(), ("en", "fi")):
        benchmarks[f"{name}-{language}"] = partial(measure_perplexity_error, model, language)
    timing.main(benchmarks)
