"""Fine-tuning a classifier for each problem type."""

import pytest
import transformers
from sklearn.metrics import f1_score
from tiny import save_tiny_model
from training_support import FINETUNE_OPTIONS, build_learnable_rows

import hfkit
from hfkit import InputError


@pytest.fixture(scope="module")
def encoder(tmp_path_factory):
    return str(save_tiny_model("bert", tmp_path_factory.mktemp("bert"), transformers.AutoModel))


def test_finetune_learns_multi_label_data(encoder, tmp_path):
    rows = build_learnable_rows().replace({"label": {"shop": "cat, milk"}})
    result = hfkit.finetune("classify", rows, encoder, out=tmp_path, **FINETUNE_OPTIONS)
    labels, predictions = (
        [[name in item[key] for name in ("cat", "milk")] for item in result.items]
        for key in ("label", "prediction")
    )
    expected_f1 = f1_score(labels, predictions, average="micro")
    assert result.metrics["f1"].value == pytest.approx(expected_f1)
    assert result.metrics["accuracy"].value > 0.8


@pytest.fixture(scope="module")
def regression_run(tmp_path_factory):
    """The run directory and result of GPT-2, fine-tuned with LoRA on scored text pairs."""
    rows = build_learnable_rows().rename(columns={"text": "sentence2"})
    rows["sentence1"] = [f"a{index}" for index in range(len(rows))]
    rows["label"] = rows["label"].map({"cat": 0.5, "milk": 20.5, "shop": 40.5})
    model = save_tiny_model("gpt2", tmp_path_factory.mktemp("gpt2"))
    directory, options = tmp_path_factory.mktemp("run"), FINETUNE_OPTIONS | {"epochs": 12}
    return directory, hfkit.finetune("classify", rows, model, out=directory, tune="lora", **options)


def test_finetune_learns_pair_regression_with_lora(regression_run):
    assert regression_run[1].metrics["pearson"].value > 0.8


def test_regression_prediction_equals_transformers_pipeline(regression_run):
    directory, result = regression_run
    item = result.items[0]
    pair = dict(zip(("text", "text_pair"), item["text"].split(" ‖ "), strict=True))
    expected = transformers.pipeline("text-classification", str(directory))(pair)["score"]
    assert item["prediction"] == pytest.approx(expected, abs=1e-3)


def test_pair_model_rejects_single_text(regression_run):
    with pytest.raises(InputError, match="trained on pairs"):
        hfkit.predict("a", regression_run[0])


def test_evaluate_uses_saved_label_map_and_recognizes_training_rows(encoder, tmp_path):
    rows = build_learnable_rows().assign(label=[1, 2, 2] * 60)
    hfkit.finetune("classify", rows, encoder, out=tmp_path, label_map="1=0,2=1", epochs=0.1)
    for data in (rows, rows.assign(label=rows["label"] - 1)):
        result = hfkit.evaluate(tmp_path, data)
        assert [item["label"] for item in result.items[:3]] == ["0", "1", "1"]
        assert "training rows" in str(result.notes)


@pytest.fixture
def offline_hub(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("HF_DATASETS_CACHE", str(tmp_path))
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)


def test_default_data_falls_back_to_sample_offline(hfkit_cli, encoder, tmp_path, offline_hub):
    cli_result = hfkit_cli("finetune", "sentiment", "--model", encoder, "--epochs", "1")
    assert cli_result.exit_code == 0
    assert "sample" in cli_result.out.splitlines()[0]
    model_card = (tmp_path / "runs/sentiment-sample/README.md").read_text("utf-8")
    assert "model-labelled sample" in model_card


@pytest.mark.parametrize("option", [("--out", "x"), ("--data", "sst2")])
def test_explicit_option_disables_offline_fallback(hfkit_cli, encoder, offline_hub, option):
    assert hfkit_cli("finetune", "sentiment", "--model", encoder, *option).exit_code == 1
