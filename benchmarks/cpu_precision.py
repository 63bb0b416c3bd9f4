"""Reduced precision on a CPU, against ONNX Runtime, OpenVINO and plain float32.

The peers' models are converted once, into the Hugging Face assets cache: `convert` does only that.
ROUNDS and ROW_COUNT in the environment set the repetitions and limit the input.
"""

# ruff: noqa: E402
import os
import sys
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

# The peers would otherwise send usage statistics.
os.environ["ORT_DISABLE_TELEMETRY"] = "1"
sys.modules["openvino_telemetry"] = None  # type: ignore[assignment]

import embeddings
import numpy as np
import onnxruntime
import openvino
import timing
import torch
import transformers
from huggingface_hub import cached_assets_path
from sentence_transformers import SentenceTransformer

import hfkit
from hfkit.cli.process import configure_process
from hfkit.engine.linear.int8 import has_saturating_kernel
from hfkit.engine.linear.matmul import has_native_bfloat16

DISTILBERT = "distilbert/distilbert-base-uncased-finetuned-sst-2-english"
BATCH_SIZE, CALIBRATION_ROW_COUNT = 32, 300
ROUNDS, ROW_COUNT = int(os.environ.get("ROUNDS", 3)), int(os.environ.get("ROW_COUNT", 10_000))
INPUT_NAMES = ["input_ids", "attention_mask"]

Inputs = dict[str, np.ndarray]


def read_sst2(split: str) -> list[str]:
    lines = timing.read_data_text(f"sentiment/sst2/{split}.tsv").splitlines()[1:]
    return [line.split("\t")[0].strip() for line in lines]


def iter_batches(tokenizer: Any, texts: list[str]) -> Iterator[tuple[np.ndarray, Inputs]]:
    """Yield the indices and the padded inputs of batches that are sorted by token count."""
    sequences = tokenizer(texts).input_ids
    order = np.argsort(list(map(len, sequences)))
    for indices in np.split(order, range(BATCH_SIZE, len(texts), BATCH_SIZE)):
        batch = tokenizer.pad({"input_ids": [sequences[i] for i in indices]}, return_tensors="np")
        yield indices, {name: batch[name] for name in INPUT_NAMES}


def convert_model(model_id: str) -> Path:
    """Return a directory with the model for ONNX Runtime in int8 and for OpenVINO."""
    directory = cached_assets_path("hfkit", "benchmarks", model_id)
    if (directory / "int8.xml").exists():
        return directory
    import nncf
    from onnxruntime.quantization import quantize_dynamic
    from onnxruntime.transformers.optimizer import optimize_model

    head = "ForSequenceClassification" if model_id == DISTILBERT else ""
    model = getattr(transformers, f"AutoModel{head}").from_pretrained(model_id)
    tokenizer = transformers.AutoTokenizer.from_pretrained(model_id)
    calibration_texts = read_sst2("train")[:CALIBRATION_ROW_COUNT]
    batches = [inputs for _, inputs in iter_batches(tokenizer, calibration_texts)]
    torch.onnx.export(
        model,
        f=directory / "float32.onnx",
        kwargs={name: torch.tensor(values) for name, values in batches[-1].items()},
        dynamic_shapes={name: {0: "batch", 1: "tokens"} for name in INPUT_NAMES},
        external_data=False,
    )
    fused = optimize_model(str(directory / "float32.onnx"), "bert", opt_level=1)
    fused.save_model_to_file(str(directory / "fused.onnx"))
    quantize_dynamic(
        directory / "fused.onnx",
        directory / "int8.onnx",
        per_channel=True,
        reduce_range=has_saturating_kernel(),
        extra_options={"DefaultTensorType": 1},  # float32, for the fused operators
    )
    quantized = nncf.quantize(
        openvino.Core().read_model(directory / "float32.onnx"),
        nncf.Dataset(batches),
        model_type=nncf.ModelType.TRANSFORMER,
    )
    openvino.save_model(quantized, directory / "int8.xml")
    return directory


def build_runtime_contenders(
    model_id: str, texts: list[str], reduce_output: Callable[[np.ndarray, Inputs], np.ndarray]
) -> timing.Contenders:
    """Return ONNX Runtime and OpenVINO. `reduce_output` maps a batch's output to its rows."""
    directory, tokenizer = (
        convert_model(model_id),
        transformers.AutoTokenizer.from_pretrained(model_id),
    )

    def run_batches(run_model: Callable[[Inputs], Any]) -> np.ndarray:
        rows = {}
        for indices, inputs in iter_batches(tokenizer, texts):
            rows.update(zip(indices, reduce_output(run_model(inputs)[0], inputs), strict=True))
        return np.array([rows[index] for index in range(len(texts))])

    runtimes = {
        "ONNX Runtime int8": partial(
            onnxruntime.InferenceSession(directory / "int8.onnx").run, None
        ),
        "OpenVINO int8": openvino.compile_model(directory / "int8.xml", "CPU"),
        "OpenVINO default": openvino.compile_model(directory / "float32.onnx", "CPU"),
    }
    return {name: partial(run_batches, run_model) for name, run_model in runtimes.items()}


def compare_precisions(
    title: str,
    run_hfkit: Callable[..., np.ndarray],
    peers: timing.Contenders,
    compute_error: Callable[[Any, Any], float],
) -> None:
    """Time hfkit, whose times include its sample check, and `peers`. Errors are against float32."""
    precisions = ["float32", "int8", *["auto"] * has_native_bfloat16()]
    contenders = {f"hfkit {name}": partial(run_hfkit, precision=name) for name in precisions}
    timing.compare_timings(title, contenders | peers, compute_error, ROUNDS)


def time_embedding(model_id: str) -> None:
    def pool_mean(states: np.ndarray, inputs: Inputs) -> np.ndarray:
        return (inputs["attention_mask"][:, None].astype(np.float32) @ states)[:, 0]

    def compute_cosine_distance(expected: np.ndarray, actual: np.ndarray) -> float:
        cosines = torch.cosine_similarity(*torch.tensor(np.stack([expected, actual])).double())
        return 1 - cosines.mean().item()

    texts = list(dict.fromkeys(embeddings.read_stsb()[0]))[:ROW_COUNT]
    peers = build_runtime_contenders(model_id, texts, pool_mean)
    peers["sentence-transformers"] = partial(SentenceTransformer(model_id).encode, texts)
    title = f"{model_id}, {len(texts):,} distinct STS-B sentences; 1 − mean cosine"
    run_hfkit = partial(hfkit.embed, texts, hfkit.load_embedder(model_id))
    compare_precisions(title, run_hfkit, peers, compute_cosine_distance)


def time_prediction() -> None:
    texts, predictor = read_sst2("dev")[:ROW_COUNT], hfkit.load_predictor(DISTILBERT)

    def predict_probabilities(precision: str) -> np.ndarray:
        rows = hfkit.predict(texts, predictor, precision=precision)
        return np.array([row["p_POSITIVE"] for row in rows])

    peers = build_runtime_contenders(
        DISTILBERT, texts, lambda logits, _: torch.tensor(logits).softmax(1)[:, 1].numpy()
    )
    title = f"{DISTILBERT}, {len(texts):,} SST-2 sentences; mean change in probability"
    compare_precisions(title, predict_probabilities, peers, lambda a, b: np.abs(a - b).mean())


def convert_models() -> None:
    for model_id in (embeddings.MINILM, DISTILBERT, embeddings.BERT):
        convert_model(model_id)


if __name__ == "__main__":
    configure_process()
    capabilities = torch.cpu.get_capabilities()
    names = ("avx2", "avx512_f", "avx_vnni", "avx512_vnni", "avx512_bf16", "amx_int8", "amx_bf16")
    print(f"{capabilities['cpu_name']}: {', '.join(filter(capabilities.get, names))}")
    timing.main(
        {
            "convert": convert_models,
            "minilm": partial(time_embedding, embeddings.MINILM),
            "bert": partial(time_embedding, embeddings.BERT),
            "predict": time_prediction,
        }
    )
