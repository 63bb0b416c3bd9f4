"""An int8 export against ONNX Runtime's own dynamic quantization of the same graph."""

import tempfile
from functools import partial
from pathlib import Path

import numpy as np
import timing
from onnxruntime.quantization import quantize_dynamic
from tokenizers import Tokenizer

import hfkit
from hfkit.engine.backends.onnx_runtime import create_session

MODEL = "distilbert/distilbert-base-uncased-finetuned-sst-2-english"
BATCH_SIZE = 16


def time_classifier() -> None:
    rows = [
        line.split("\t") for line in timing.read_data_text("sentiment/sst2/dev.tsv").splitlines()
    ]
    with tempfile.TemporaryDirectory() as name:
        paths = {key: Path(name, key, "model.onnx") for key in ("int8", "float32")}
        for precision, path in paths.items():
            hfkit.export(MODEL, path.parent, precision=precision)
        paths["quantize_dynamic"] = Path(name, "peer.onnx")
        quantize_dynamic(
            paths["float32"], paths["quantize_dynamic"], per_channel=True, reduce_range=True
        )
        tokenizer = Tokenizer.from_file(str(paths["int8"].with_name("tokenizer.json")))
        sessions = {key: create_session(str(path)) for key, path in paths.items()}
    rows = sorted(rows[1:], key=lambda row: len(tokenizer.encode(row[0])))

    def predict_classes(key: str) -> list[int]:
        logits = []
        for start in range(0, len(rows), BATCH_SIZE):
            batch = tokenizer.encode_batch([text for text, _ in rows[start : start + BATCH_SIZE]])
            inputs = {
                "input_ids": np.array([row.ids for row in batch]),
                "attention_mask": np.array([row.attention_mask for row in batch]),
            }
            logits += sessions[key].run(None, inputs)
        predictions[key] = np.vstack(logits).argmax(1)
        return predictions[key].tolist()

    predictions: dict[str, np.ndarray] = {}
    contenders = {key: partial(predict_classes, key) for key in sessions}
    timing.compare_timings(f"{MODEL}, SST-2 validation", contenders, timing.count_mismatches, 2)
    for key, classes in predictions.items():
        accuracy = np.mean(classes == [int(label) for _, label in rows])
        changed_count = np.sum(classes != predictions["float32"])
        print(f"{key}: accuracy {accuracy:.4f}, {changed_count} predictions differ from float32")


if __name__ == "__main__":
    timing.main({"classifier": time_classifier})
