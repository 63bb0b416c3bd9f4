"""Exports of tiny models, against transformers and sentence-transformers."""

import json
import re
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import pytest
import torch
import transformers
from sentence_transformers import SentenceTransformer
from tiny import TEXTS, load_reference_model, save_tiny_model
from tiny_embedder import RETRIEVAL_PROMPTS, save_embedder
from tiny_runs import finetune_encoder, read_rows

import hfkit
from hfkit.tasks.export import checks, directory, pipeline

CLASSIFIER = transformers.AutoModelForSequenceClassification
LABELS = {0: "negative", 1: "positive"}
FILE_NAMES = ["config.json", "model.onnx", "tokenizer.json", "tokenizer_config.json"]


@pytest.fixture(scope="module", autouse=True)
def cached_tracing():
    """Trace each model once: tracing takes most of an export's time."""
    graphs, trace_graph = {}, pipeline.trace_graph

    def get_graph(source):
        if (name := source.runner.loaded.name) not in graphs:
            graphs[name] = trace_graph(source)
        return graphs[name]

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(pipeline, "trace_graph", get_graph)
        yield


@pytest.fixture(scope="module")
def classifier(tmp_path_factory):
    path = tmp_path_factory.mktemp("private-directory")
    save_tiny_model("bert", path, CLASSIFIER, id2label=LABELS, num_hidden_layers=1, note=str(path))
    tokenizer = transformers.AutoTokenizer.from_pretrained(
        path, model_input_names=["input_ids", "token_type_ids", "attention_mask"]
    )
    tokenizer.save_pretrained(path)
    return path


@pytest.fixture(scope="module")
def exported(classifier, tmp_path_factory):
    path = tmp_path_factory.mktemp("exports") / "feedback-onnx"
    hfkit.export(classifier, path)
    return path


@torch.no_grad()
def compute_reference_probabilities(model_directory, rows):
    model, tokenizer = load_reference_model(model_directory, CLASSIFIER)
    logits = [model(**tokenizer(*row, return_tensors="pt")).logits[0] for row in rows]
    return torch.stack(logits).softmax(1).numpy()


@pytest.mark.parametrize(
    "rows", [[(text,) for text in TEXTS], list(zip(TEXTS, TEXTS[::-1], strict=True))]
)
def test_predict_on_an_export_equals_transformers(classifier, exported, rows):
    inputs = [row if len(row) == 2 else row[0] for row in rows]

    predictions = hfkit.predict(inputs, hfkit.load_predictor(exported))

    expected = compute_reference_probabilities(classifier, rows)[:, 1]
    assert [row["p_positive"] for row in predictions] == pytest.approx(expected, abs=1e-4)


def test_documented_example_runs_without_hfkit_and_torch(classifier, exported):
    page = (Path(hfkit.__file__).parents[1] / "docs/export.md").read_text("utf-8")
    code = "import sys; sys.modules.update(torch=None, hfkit=None, transformers=None)\n"
    code += re.search(r"```python\n(.*?)```", page, re.S)[1]

    output = subprocess.check_output([sys.executable, "-c", code], cwd=exported.parent, text=True)

    rows = [("The parcel arrived early.",), ("Never again.",)]
    indices = compute_reference_probabilities(classifier, rows).argmax(1)
    assert output.strip() == str([LABELS[index] for index in indices])


def test_export_is_valid_onnx_and_holds_no_path(exported):
    assert sorted(path.name for path in exported.iterdir()) == FILE_NAMES
    onnx.checker.check_model(exported / "model.onnx", full_check=True)
    for path in exported.iterdir():
        assert not re.search(rb"private-directory|site-packages|\.py\b", path.read_bytes())


def test_int8_export_reports_the_metric_of_evaluate_with_a_paired_test(
    classifier, tmp_path, hfkit_cli
):
    output = hfkit_cli(
        "export", "--model", classifier, "--out", tmp_path, "--precision", "int8",
        "--data", "sample", "--json",
    )  # fmt: skip

    result = json.loads(output.out)
    for system, model in zip(result["systems"], (tmp_path, classifier), strict=True):
        expected = hfkit.evaluate(model, "sample").metrics["accuracy"].value
        assert system["metrics"]["accuracy"]["value"] == expected
    assert "ONNX int8" in result["systems"][0]["signature"]
    assert [test["metric"] for test in result["comparisons"]] == ["accuracy", "macro_f1"]


def test_int8_outside_the_bound_falls_back_and_then_keeps_the_previous_export(
    classifier, tmp_path, monkeypatch
):
    def export_with_limit(limit):
        monkeypatch.setitem(checks._ERROR_LIMITS["probability change"], "int8", limit)
        return hfkit.export(classifier, tmp_path / "out", precision="int8", overwrite=True)

    _, matmuls, _, _, error = export_with_limit(1).tables[0].rows[0]
    fallback = export_with_limit(0.9 * error)
    previous_graph = (tmp_path / "out/model.onnx").read_bytes()
    with pytest.raises(hfkit.HfkitError, match=r"not exported: in int8.*probability change"):
        export_with_limit(1e-9)

    assert (matmuls, fallback.tables[0].rows[0][1]) == ("int8", "float32")
    assert "only the stored weights are int8" in fallback.notes[0]
    assert (tmp_path / "out/model.onnx").read_bytes() == previous_graph
    assert [path.name for path in tmp_path.iterdir()] == ["out"]


def test_metric_loss_above_the_bound_is_rejected(classifier, tmp_path, monkeypatch):
    monkeypatch.setattr(pipeline, "_MAX_METRIC_LOSS", -1)

    with pytest.raises(hfkit.HfkitError, match="accuracy falls from"):
        hfkit.export(classifier, tmp_path / "out", precision="int8", data="sample", limit=20)

    assert not list(tmp_path.iterdir())


def test_exported_tagger_equals_the_original_on_a_text_of_several_windows(tmp_path):
    model = save_tiny_model(
        "roberta", tmp_path / "model", transformers.AutoModelForTokenClassification,
        id2label={0: "O", 1: "B-PER", 2: "I-PER"}, num_hidden_layers=1,
    )  # fmt: skip
    hfkit.export(model, tmp_path / "out")

    actual, expected = (
        [
            (entity["start"], entity["end"], entity["label"])
            for row in hfkit.predict([*TEXTS, " ".join(TEXTS * 5)], path)
            for entity in row["entities"]
        ]
        for path in (tmp_path / "out", model)
    )
    assert actual == expected != []


@pytest.mark.parametrize(
    ("problem", "labels"),
    [("multi-label", [["a"], ["a", "b"], ["b", "c"]]), ("regression", [0.5, 12.25, 40.0])],
)
def test_exported_run_predicts_like_the_run(problem, labels, tmp_path):
    texts = [row["text"] for row in read_rows("classifier")]
    rows = [{"text": text, "label": labels[index % 3]} for index, text in enumerate(texts)]
    finetune_encoder("classify", rows, tmp_path / "run", problem=problem)

    result = hfkit.export(tmp_path / "run", tmp_path / "out", data=rows)

    texts = [*texts[:5], "الخدمة ممتازة", " ".join(texts * 3)]
    actual, expected = (hfkit.predict(texts, tmp_path / name) for name in ("out", "run"))
    for actual_row, expected_row in zip(actual, expected, strict=True):
        assert actual_row == {
            key: pytest.approx(value, abs=1e-3) for key, value in expected_row.items()
        }
    assert result.comparisons[0].difference == pytest.approx(0, abs=1e-3)


@pytest.mark.parametrize(
    "command", ["export --model {model} --out {new}", "predict --model {export} a"]
)
def test_missing_extra_is_named(command, classifier, exported, tmp_path, hfkit_cli, monkeypatch):
    monkeypatch.setitem(sys.modules, "onnxruntime", None)
    paths = {"export": exported, "model": classifier, "new": tmp_path / "new"}

    output = hfkit_cli(*(word.format(**paths) for word in command.split()))

    assert (output.exit_code, list(tmp_path.iterdir())) == (1, [])
    assert "onnxruntime is not installed" in output.stderr and "[onnx]" in output.stderr


def test_exported_embedder_keeps_pooling_prompts_and_truncation(tmp_path):
    model = save_embedder(tmp_path, prompts=RETRIEVAL_PROMPTS, truncate_dim=6)
    path, texts = tmp_path / "out", [*TEXTS, " ".join(TEXTS)]

    result = hfkit.export(model, path, data="sample")

    reference = SentenceTransformer(model)
    queries, passages = reference.encode_query(texts), reference.encode_document(texts)
    np.testing.assert_allclose(hfkit.embed(texts, path, role="query"), queries, atol=1e-5)
    np.testing.assert_allclose(hfkit.embed(texts, path, role="passage"), passages, atol=1e-5)
    assert result.comparisons[0].difference == pytest.approx(0, abs=1e-3)
    with pytest.raises(hfkit.InputError, match="runs only in hfkit embed, search and sts"):
        hfkit.finetune("embeddings", "sample", path, out=tmp_path / "run")


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("finetune classify --data sample --model {export} --out {new}", "is an ONNX export"),
        ("perplexity --model {export} text", "runs only in hfkit predict and evaluate"),
        ("embed --model {export} text --out {new}.npy", "not a text embedding model"),
        ("predict --model {export} --precision float16 text", "was exported in float32"),
        ("export --model {export} --out {new}", "is an ONNX export"),
        ("export --model {lm} --out {new}", "is a LlamaForCausalLM"),
        ("export --model {model} --out {export}", "add --overwrite"),
        ("export --model {model} --out {model} --overwrite", "not part of an export"),
        ("export --model {model} --out {new} --precision float16", "float32, int8"),
        ("export --model {model} --out {new} --limit 5", "--limit requires --data"),
    ],
)
def test_unsupported_use_is_an_input_error(
    command, message, classifier, exported, tiny_lm, tmp_path, hfkit_cli
):
    paths = {"export": exported, "model": classifier, "lm": tiny_lm, "new": tmp_path / "new"}

    output = hfkit_cli(*(word.format(**paths) for word in command.split()))

    assert (output.exit_code, list(tmp_path.iterdir())) == (2, [])
    assert message in output.stderr


def test_model_above_the_parameter_limit_is_rejected(classifier, tmp_path, monkeypatch):
    monkeypatch.setattr(directory, "MAX_PARAMETERS", 1000)
    count = CLASSIFIER.from_pretrained(classifier).num_parameters()

    with pytest.raises(hfkit.InputError, match=f"has {count:,} parameters"):
        hfkit.export(classifier, tmp_path)


def test_truncated_graph_is_an_input_error(exported, tmp_path):
    path = shutil.copytree(exported, tmp_path / "copy")
    (path / "model.onnx").write_bytes((exported / "model.onnx").read_bytes()[:1000])

    with pytest.raises(hfkit.InputError, match="Copy or export it again"):
        hfkit.load_predictor(path)
