"""Embedding against sentence-transformers and ONNX Runtime; the STS table; training."""

import csv
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import timing
import torch
from scipy.stats import spearmanr
from sentence_transformers import SentenceTransformer
from sentence_transformers.sentence_transformer import modules

import hfkit
from hfkit.cli.process import configure_process

MINILM, BERT = "sentence-transformers/all-MiniLM-L6-v2", "google-bert/bert-base-uncased"
STSB_TEST = "sts/stsb-en-test.csv"


def read_stsb() -> tuple[list[str], list[float]]:
    """Return the sentences of STS-B test, two per pair, and the score of each pair."""
    with timing.get_data_path(STSB_TEST).open(encoding="utf-8") as file:
        rows = list(csv.reader(file))
    return [text for row in rows for text in row[:2]], [float(row[2]) for row in rows]


def build_onnx_contender(texts: list[str], tokenizer: Any) -> Callable[[], np.ndarray]:
    """Return a function that embeds `texts` with MiniLM on ONNX Runtime, batched by length."""
    import onnxruntime
    from huggingface_hub import hf_hub_download

    session = onnxruntime.InferenceSession(
        hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx")
    )

    def embed_texts() -> np.ndarray:
        order = np.argsort(list(map(len, texts)))
        embeddings = np.zeros((len(texts), 384), np.float32)
        for indices in np.split(order, range(32, len(texts), 32)):
            inputs = tokenizer([texts[i] for i in indices], padding=True, return_tensors="np")
            hidden_states = session.run(None, dict(inputs))[0]
            sums = (hidden_states * inputs["attention_mask"][..., None]).sum(1)
            embeddings[indices] = sums / np.linalg.norm(sums, axis=1, keepdims=True)
        return embeddings

    return embed_texts


def compare_embedders(model_id: str, texts: list[str], data_name: str, rounds: int) -> None:
    peer = SentenceTransformer(model_id)
    contenders = {
        "hfkit": partial(hfkit.embed, texts, hfkit.load_embedder(model_id)),
        "sentence-transformers": partial(peer.encode, texts),
    }
    if model_id == MINILM:
        contenders["ONNX Runtime fp32, by length"] = build_onnx_contender(texts, peer.tokenizer)
    title = f"{model_id}, {len(texts):,} {data_name}"
    timing.compare_timings(title, contenders, timing.compute_max_absolute_error, rounds)


def time_bert() -> None:
    compare_embedders(BERT, read_stsb()[0], "STS-B sentences", rounds=1)


def time_minilm() -> None:
    compare_embedders(MINILM, read_stsb()[0], "STS-B sentences", rounds=3)
    finnish_texts = timing.read_data_text("lm/fi_tdt-test.txt").splitlines()[:500]
    compare_embedders(MINILM, finnish_texts, "Finnish sentences", rounds=3)


def time_sts_table() -> None:
    """Both load their models. The peer computes no confidence intervals, p-values or retrieval."""
    from sklearn.decomposition import PCA
    from sklearn.feature_extraction.text import CountVectorizer, TfidfVectorizer

    texts, gold_scores = read_stsb()

    def run_hfkit() -> list[float]:
        result = hfkit.sts(timing.get_data_path(STSB_TEST))
        print(result.to_markdown())
        spearmans = {s.settings["method"]: s.metrics["spearman"].value or 0 for s in result.systems}
        return [spearmans[key] for key in ("mean", "cls", "whitened", "contrastive", "static")]

    def embed_with_bert(pooling_mode: str, *extra_modules: Any, **config: Any) -> np.ndarray:
        encoder = modules.Transformer(BERT, config_kwargs=config)
        pooling = modules.Pooling(768, pooling_mode)
        return SentenceTransformer(modules=[encoder, *extra_modules, pooling]).encode(texts)

    def run_peer() -> list[float]:
        for vectorizer in (CountVectorizer(binary=True), TfidfVectorizer()):
            vectorizer.fit_transform(texts)
        layer_weights = torch.nn.Parameter(torch.tensor([1.0, *[0] * 10, 1]))
        layer_pooling = modules.WeightedLayerPooling(768, 12, 1, layer_weights)
        first_last_mean = embed_with_bert("mean", layer_pooling, output_hidden_states=True)
        encoder = modules.Transformer(BERT)
        weights = encoder.model.get_input_embeddings().weight.detach()
        static = SentenceTransformer(modules=[modules.StaticEmbedding(encoder.tokenizer, weights)])
        # hfkit fits the whitening on unique texts.
        unique_embeddings = first_last_mean[np.unique(texts, return_index=True)[1]]
        whitening = PCA(256, whiten=True, svd_solver="full").fit(unique_embeddings)
        matrices = [
            embed_with_bert("mean"),
            embed_with_bert("cls"),
            whitening.transform(first_last_mean),
            SentenceTransformer(MINILM).encode(texts),
            static.encode(texts),
        ]
        normalized = [m / np.linalg.norm(m, axis=1, keepdims=True) for m in matrices]
        return [spearmanr(gold_scores, (m[::2] * m[1::2]).sum(1))[0] for m in normalized]

    contenders = {"hfkit": run_hfkit, "sentence-transformers, row by row": run_peer}
    timing.compare_timings(
        "The default STS-B table", contenders, timing.compute_max_absolute_error, rounds=1
    )


def time_training() -> None:
    data_path = timing.get_data_path("sts")
    timing.time_training_command("hfkit", "finetune", "embeddings", "--data", data_path)


if __name__ == "__main__":
    configure_process()
    timing.main(
        {
            "bert": time_bert,
            "minilm": time_minilm,
            "table": time_sts_table,
            "training": time_training,
        }
    )
