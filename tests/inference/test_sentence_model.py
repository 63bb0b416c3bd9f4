"""The embedding commands reject other model types, and request no Hub kernels."""

import json

import numpy as np
import pytest
import transformers
from engine_support import record_kernel_requests, update_json
from sentence_transformers import CrossEncoder, SentenceTransformer, SparseEncoder
from tiny import save_tiny_model

import hfkit

COMMANDS = {
    "embed": lambda model, _: hfkit.embed("a", model),
    "search": lambda model, directory: hfkit.search("a", ["a", "b"], model, index=directory),
    "sts": lambda model, _: hfkit.sts("sample", model=model, methods="contrastive"),
    "finetune": lambda model, directory: hfkit.finetune(
        "embeddings", "sample", model, out=directory
    ),
}


@pytest.mark.parametrize("command", COMMANDS)
def test_a_cross_encoder_is_rejected(tmp_path, command):
    auto_class = transformers.AutoModelForSequenceClassification
    model = save_tiny_model("bert", tmp_path / "model", auto_class, num_labels=1)
    with pytest.raises(hfkit.InputError, match=r"cross-encoder.*BertForSequenceClassification"):
        COMMANDS[command](model, tmp_path / "out")


@pytest.mark.parametrize("head", ["TokenClassification", "QuestionAnswering", "MultipleChoice"])
def test_a_task_head_is_rejected(tmp_path, head):
    save_tiny_model("bert", tmp_path, getattr(transformers, f"AutoModelFor{head}"))
    with pytest.raises(hfkit.InputError, match=f"is a BertFor{head}"):
        hfkit.embed("a", tmp_path)


@pytest.mark.parametrize("model_class", [CrossEncoder, SparseEncoder])
def test_another_sentence_transformers_type_is_rejected(tmp_path, model_class):
    base = save_tiny_model("bert", tmp_path / "base", transformers.AutoModelForMaskedLM)
    model_class(str(base)).save_pretrained(str(tmp_path / "model"), create_model_card=False)
    with pytest.raises(hfkit.InputError, match=f"is a {model_class.__name__}"):
        hfkit.embed("a", tmp_path / "model")


@pytest.fixture
def embedder_directory(tmp_path):
    base = save_tiny_model("bert", tmp_path / "base", transformers.AutoModelForMaskedLM)
    model = SentenceTransformer(str(base), model_kwargs={"use_kernels": False})
    model.save_pretrained(str(tmp_path / "model"), create_model_card=False)
    return tmp_path / "model"


def test_an_embedder_whose_config_names_a_task_head_is_accepted(embedder_directory):
    expected = hfkit.embed("a", embedder_directory)
    update_json(embedder_directory / "config.json", architectures=["BertForSequenceClassification"])
    np.testing.assert_array_equal(hfkit.embed("a", embedder_directory), expected)


@pytest.mark.parametrize("section", ["model_kwargs", "config_kwargs", "config.json"])
def test_the_models_files_cannot_select_a_kernel(embedder_directory, monkeypatch, section):
    requests = record_kernel_requests(monkeypatch)
    expected = hfkit.embed("a", embedder_directory)
    fields = {"attn_implementation": "kernels-community/flash-attn2"}
    if section == "config.json":
        update_json(embedder_directory / "config.json", **fields)
    else:
        path = embedder_directory / "sentence_bert_config.json"
        path.write_text(json.dumps({section: fields | {"use_kernels": True}}))
    np.testing.assert_array_equal(hfkit.embed("a", embedder_directory), expected)
    assert requests == []


def test_kernel_only_quantization_requires_trust(embedder_directory):
    update_json(embedder_directory / "config.json", quantization_config={"quant_method": "eetq"})
    with pytest.raises(hfkit.InputError, match="--trust-remote-code"):
        hfkit.embed("a", embedder_directory)


def test_finetuning_a_callers_model_requests_no_kernels(embedder_directory, monkeypatch, tmp_path):
    requests = record_kernel_requests(monkeypatch)
    model = SentenceTransformer(str(embedder_directory))
    requests.clear()
    hfkit.finetune("embeddings", "sample", model, out=tmp_path / "run", arguments={"max_steps": 1})
    assert requests == []
