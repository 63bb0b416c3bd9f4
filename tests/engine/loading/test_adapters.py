"""PEFT adapters give the outputs of plain peft in float32, for every head."""

import json
import shutil

import numpy as np
import peft
import pytest
import torch
import transformers
from engine_support import assert_reference_nll, update_json
from safetensors.torch import load_file
from sentence_transformers import SentenceTransformer
from sentence_transformers.sentence_transformer.modules import Dense
from tiny import (
    TEXTS,
    build_tiny_tokenizer,
    compute_reference_masked_nll,
    save_tiny_model,
)
from tiny_seq2seq import save_seq2seq
from transformers import AutoModel, AutoModelForCausalLM, AutoModelForMaskedLM

import hfkit
from hfkit import InputError
from hfkit.engine.encoder import load_encoder_model
from hfkit.engine.loading import adapters
from hfkit.engine.loading.checkpoints import find_checkpoint
from hfkit.options import ModelOptions

LORA = {"target_modules": "all-linear", "task_type": "CAUSAL_LM"}
CLASSIFIER = transformers.AutoModelForSequenceClassification


@pytest.fixture(params=["merged", "unmerged"])
def merge_mode(request, monkeypatch):
    """An adapter runs unmerged when a float32 copy of its base does not fit in memory."""
    if request.param == "unmerged":
        monkeypatch.setattr(adapters, "can_merge", lambda *_: False)


def save_adapter(base, directory, config, auto_class=AutoModelForCausalLM, scale=0.1, **kwargs):
    """Save an adapter with random weights, and return the peft model as the reference."""
    torch.manual_seed(1)
    vocab_size = kwargs.pop("vocab_size", None)
    model = auto_class.from_pretrained(base, dtype=torch.float32, use_kernels=False, **kwargs)
    if vocab_size:
        model.resize_token_embeddings(vocab_size, mean_resizing=False)
    model = peft.get_peft_model(model, config).eval()
    with torch.no_grad():
        for parameter in model.parameters():
            parameter.add_(scale * torch.randn_like(parameter) * parameter.requires_grad)
    model.save_pretrained(directory)
    return model


def update_adapter_config(directory, **fields):
    update_json(directory / "adapter_config.json", **fields)


def assert_same_nll(model, reference, **options):
    assert_reference_nll(hfkit.perplexity(TEXTS, model, **options), reference, rel=3e-6)


def encode_text(text):
    return {"input_ids": build_tiny_tokenizer(framed=True)(text, return_tensors="pt").input_ids}


@pytest.mark.parametrize(
    ("architecture", "config"),
    [
        ("llama", peft.LoraConfig(**LORA)),
        ("llama", peft.LoraConfig(**LORA, use_dora=True)),
        ("llama", peft.LoraConfig(**LORA, modules_to_save=["lm_head", "norm"])),
        ("llama", peft.LoraConfig(**LORA, trainable_token_indices=[1, 40, 260])),
        ("llama", peft.LoraConfig(target_modules=["embed_tokens", "lm_head"])),
        ("llama", peft.IA3Config(task_type="CAUSAL_LM")),
        ("gpt2", peft.LoraConfig(**LORA, bias="all", fan_in_fan_out=True)),
        ("gpt2", peft.LoraConfig(target_modules=["lm_head"])),  # tied to the embeddings
    ],
)
def test_causal_lm_adapter_on_bfloat16_weights_matches_peft(
    tmp_path, merge_mode, architecture, config
):
    base = save_tiny_model(architecture, tmp_path / "base", dtype=torch.bfloat16)
    assert_same_nll(tmp_path / "adapter", save_adapter(base, tmp_path / "adapter", config))


def test_merge_keeps_an_update_below_bfloat16_resolution(tmp_path):
    base = save_tiny_model("llama", tmp_path / "base", dtype=torch.bfloat16)
    reference = save_adapter(base, tmp_path / "adapter", peft.LoraConfig(**LORA), scale=1e-4)
    model = hfkit.load_lm(tmp_path / "adapter").loaded.model
    torch.testing.assert_close(
        model.state_dict(), reference.merge_and_unload().state_dict(), rtol=0, atol=1e-7
    )


def test_adapter_with_resized_vocabulary_matches_peft(tiny_lm, tmp_path, merge_mode):
    reference = save_adapter(tiny_lm, tmp_path, peft.LoraConfig(**LORA), vocab_size=1310)
    assert_same_nll(tmp_path, reference)


@pytest.mark.parametrize(
    "fields", [{"init_lora_weights": "olora"}, {"trainable_token_indices": [1, 40, 260]}]
)
def test_adapter_that_requires_a_merge_loads_only_if_it_fits(tmp_path, monkeypatch, fields):
    base = save_tiny_model("llama", tmp_path / "base", tie_word_embeddings=True)
    assert_same_nll(tmp_path, save_adapter(base, tmp_path, peft.LoraConfig(**LORA, **fields)))
    monkeypatch.setattr(adapters, "can_merge", lambda *_: False)
    with pytest.raises(hfkit.HfkitError, match="must be merged"):
        hfkit.load_lm(tmp_path)


def test_an_unmerged_adapter_leaves_the_base_memory_mapped(tmp_path, monkeypatch):
    base = save_tiny_model("llama", tmp_path / "base", dtype=torch.bfloat16)
    save_adapter(base, tmp_path / "adapter", peft.LoraConfig(**LORA))
    monkeypatch.setattr(adapters, "can_merge", lambda *_: False)
    loaded = hfkit.load_lm(tmp_path / "adapter").loaded
    addresses = {
        parameter.data_ptr()
        for name, parameter in loaded.model.named_parameters()
        if "lora_" not in name
    }
    assert addresses == {tensor.data_ptr() for tensor in loaded.files.tensors.values()}


@pytest.mark.parametrize("is_pickled", [False, True])
def test_adapter_uses_base_weights_in_the_same_directory(tmp_path, is_pickled):
    save_tiny_model("llama", tmp_path)
    state_dict = AutoModelForCausalLM.from_pretrained(tmp_path, use_kernels=False).state_dict()
    reference = save_adapter(tmp_path, tmp_path, peft.LoraConfig(**LORA))
    update_adapter_config(tmp_path, base_model_name_or_path="/moved/away")
    if is_pickled:
        torch.save(state_dict, tmp_path / "pytorch_model.bin")
        (tmp_path / "model.safetensors").unlink()
    assert_same_nll(tmp_path, reference, allow_pickle=is_pickled)


def test_a_hub_adapter_uses_the_recorded_base_revision(hub, tiny_lm, tmp_path):
    reference = save_adapter(tiny_lm, tmp_path / "adapter", peft.LoraConfig(**LORA))
    update_adapter_config(tmp_path / "adapter", base_model_name_or_path="a/base", revision="v1")
    hub.add_repository("a/base", save_tiny_model("gpt2", tmp_path / "main"))
    hub.add_repository("a/base", tiny_lm, "v1")
    hub.add_repository("a/adapter", tmp_path / "adapter", "v2")
    assert_same_nll("a/adapter", reference, revision="v2")
    hub.requests.clear()
    assert_same_nll("a/adapter", reference, revision="v2")
    assert hfkit.inspect("tokens", "Kissa", "a/adapter", revision="v2").tables
    assert hub.requests == []


@pytest.mark.parametrize("has_merged_weights", [False, True])
def test_hub_adapter_with_full_weights_is_applied_once(hub, tiny_lm, tmp_path, has_merged_weights):
    directory = shutil.copytree(tiny_lm, tmp_path / "adapter")
    reference = save_adapter(tiny_lm, directory, peft.LoraConfig(**LORA))
    base_name = "a/base" if has_merged_weights else "/moved/away"
    update_adapter_config(directory, base_model_name_or_path=base_name)
    if has_merged_weights:
        reference.merge_and_unload().save_pretrained(directory)
    hub.add_repository("a/base", tiny_lm)
    hub.add_repository("a/adapter", directory)
    assert_same_nll("a/adapter", reference)


@pytest.mark.parametrize(
    ("architecture", "base_class"),
    [("bert", CLASSIFIER), ("roberta", AutoModelForMaskedLM), ("distilbert", AutoModelForMaskedLM)],
)
def test_classifier_adapter_matches_peft(tmp_path, merge_mode, architecture, base_class):
    base = save_tiny_model(architecture, tmp_path / "base", base_class, torch.bfloat16)
    config = peft.LoraConfig(task_type="SEQ_CLS", target_modules="all-linear")
    reference = save_adapter(
        base, tmp_path / "adapter", config, CLASSIFIER, num_labels=3, ignore_mismatched_sizes=True
    )
    for text, row in zip(TEXTS, hfkit.predict(TEXTS, tmp_path / "adapter"), strict=True):
        expected = reference(**encode_text(text)).logits[0].softmax(0).tolist()
        assert [row[f"p_LABEL_{index}"] for index in range(3)] == pytest.approx(expected, abs=1e-5)


@pytest.mark.parametrize(
    ("task_type", "head", "inputs"),
    [
        ("TOKEN_CLS", "TokenClassification", TEXTS),
        ("QUESTION_ANS", "QuestionAnswering", [("Kissa", text) for text in TEXTS]),
    ],
)
def test_ner_and_qa_adapters_match_peft(tmp_path, merge_mode, task_type, head, inputs):
    base = save_tiny_model("bert", tmp_path / "base", AutoModelForMaskedLM)
    auto_class = getattr(transformers, f"AutoModelFor{head}")
    labels = {"id2label": {0: "O", 1: "B-PER", 2: "I-PER"}} if task_type == "TOKEN_CLS" else {}
    config = peft.LoraConfig(task_type=task_type)
    reference = save_adapter(base, tmp_path / "adapter", config, auto_class, **labels)
    reference.config.save_pretrained(tmp_path / "adapter")
    expected = hfkit.predict(
        inputs, (reference.merge_and_unload(), build_tiny_tokenizer(framed=True))
    )
    actual = hfkit.predict(inputs, tmp_path / "adapter")
    assert round_floats(list(actual)) == round_floats(list(expected))


def round_floats(rows):
    return json.loads(json.dumps(rows), parse_float=lambda text: round(float(text), 2))


def test_adapter_with_missing_head_weights_is_rejected(tmp_path):
    base = save_tiny_model("bert", tmp_path / "base", AutoModelForMaskedLM)  # has no pooler
    save_adapter(base, tmp_path / "adapter", peft.LoraConfig(task_type="SEQ_CLS"), CLASSIFIER)
    with pytest.raises(InputError, match=r"no weights for bert\.pooler"):
        hfkit.load_predictor(tmp_path / "adapter")


def test_masked_lm_adapter_matches_peft(tmp_path, merge_mode):
    base = save_tiny_model("bert", tmp_path / "base", AutoModelForMaskedLM)
    reference = save_adapter(base, tmp_path / "adapter", peft.LoraConfig(), AutoModelForMaskedLM)
    expected = sum(
        compute_reference_masked_nll(reference, build_tiny_tokenizer(framed=True), TEXTS[1])
    )
    actual = hfkit.perplexity(TEXTS[1], tmp_path / "adapter").items[0]["nll"]
    assert actual == pytest.approx(expected, rel=1e-5)


def test_seq2seq_adapter_matches_peft(tmp_path, merge_mode):
    auto_class = transformers.AutoModelForSeq2SeqLM
    base = save_tiny_model(
        "t5",
        tmp_path / "base",
        auto_class,
        decoder_start_token_id=0,
        num_decoder_layers=2,
        vocab_size=290,
    )
    config = peft.LoraConfig(task_type="SEQ_2_SEQ_LM", target_modules="all-linear")
    reference = save_adapter(base, tmp_path / "adapter", config, auto_class, scale=0.5)
    merged = reference.merge_and_unload(), build_tiny_tokenizer(framed=True)
    expected, actual, without_adapter = (
        list(hfkit.translate(TEXTS[1:4], model, prefix="", beams=1))
        for model in (merged, tmp_path / "adapter", base)
    )
    assert actual == expected != without_adapter


@pytest.mark.parametrize(
    ("auto_class", "task_type"),
    [(AutoModel, "FEATURE_EXTRACTION"), (AutoModelForMaskedLM, None)],
)
def test_embed_applies_an_encoder_adapter(hub, tmp_path, auto_class, task_type):
    base = save_tiny_model("bert", tmp_path / "base", AutoModelForMaskedLM)
    reference = save_adapter(
        base, tmp_path / "adapter", peft.LoraConfig(task_type=task_type), auto_class
    )
    encoder = reference.get_base_model().base_model
    expected = [encoder(**encode_text(text))[0][0].mean(0).detach() for text in TEXTS]
    np.testing.assert_allclose(hfkit.embed(TEXTS, tmp_path / "adapter"), expected, atol=1e-5)


def test_bertscore_uses_the_encoder_of_a_classifier_adapter(tmp_path, merge_mode):
    base = save_tiny_model("bert", tmp_path / "base", AutoModel)
    config = peft.LoraConfig(task_type="SEQ_CLS")
    merged = save_adapter(base, tmp_path / "adapter", config, CLASSIFIER).merge_and_unload()
    expected, actual = (
        hfkit.score(TEXTS[:2], TEXTS[2:4], "bertscore", model=model, layer=2).metrics
        for model in ((merged, build_tiny_tokenizer(framed=True)), tmp_path / "adapter")
    )
    assert actual["bertscore_f1"].value == pytest.approx(expected["bertscore_f1"].value, abs=1e-6)


@pytest.mark.parametrize("has_modules", [True, False])
def test_embed_applies_a_sentence_transformer_adapter_from_the_hub(hub, tmp_path, has_modules):
    model = SentenceTransformer(str(save_tiny_model("bert", tmp_path / "encoder", AutoModel)))
    model.append(Dense(32, 8))
    model.save(str(tmp_path / "base"), create_model_card=False)
    model.add_adapter(peft.LoraConfig(init_lora_weights=False))
    if has_modules:
        model.save(str(tmp_path / "adapter"), create_model_card=False)
    else:
        model[0].model.save_pretrained(tmp_path / "adapter")
    update_adapter_config(tmp_path / "adapter", base_model_name_or_path="a/base")
    hub.add_repository("a/base", tmp_path / "base")
    hub.add_repository("a/adapter", tmp_path / "adapter")
    np.testing.assert_allclose(hfkit.embed(TEXTS, "a/adapter"), model.encode(TEXTS), atol=1e-5)


def test_finetuning_starts_from_the_merged_weights(tmp_path):
    base = save_tiny_model("bert", tmp_path / "base", AutoModel)
    reference = save_adapter(base, tmp_path / "adapter", peft.LoraConfig(), AutoModel)
    hfkit.finetune(
        "sentiment", "sample", tmp_path / "adapter", out=tmp_path / "run", tune="head",
        arguments={"max_steps": 1},
    )  # fmt: skip
    trained = load_encoder_model(
        find_checkpoint(tmp_path / "run", ModelOptions()), ModelOptions()
    ).model
    expected = reference.merge_and_unload().encoder.state_dict()
    torch.testing.assert_close(trained.encoder.state_dict(), expected)


def test_finetuning_rejects_an_unmerged_adapter(tmp_path, monkeypatch):
    base = save_tiny_model("bert", tmp_path / "base", AutoModel)
    save_adapter(base, tmp_path / "adapter", peft.LoraConfig(), AutoModel)
    monkeypatch.setattr(adapters, "can_merge", lambda *_: False)
    with pytest.raises(InputError, match="unmerged"):
        hfkit.finetune("sentiment", "sample", tmp_path / "adapter", out=tmp_path / "run")


@pytest.mark.parametrize(
    ("safetensors_path", "pickle_name"),
    [
        ("base/model.safetensors", "pytorch_model.bin"),
        ("adapter/adapter_model.safetensors", "adapter_model.bin"),
    ],
)
@pytest.mark.parametrize("load", [hfkit.load_lm, hfkit.load_embedder])
def test_pickled_base_or_adapter_weights_require_allow_pickle(
    tmp_path, safetensors_path, pickle_name, load
):
    save_adapter(
        save_tiny_model("llama", tmp_path / "base"), tmp_path / "adapter", peft.LoraConfig()
    )
    path = tmp_path / safetensors_path
    path.rename(path.with_name(pickle_name))
    with pytest.raises(InputError, match="--allow-pickle"):
        load(tmp_path / "adapter")


def test_custom_code_of_the_base_model_requires_trust_remote_code(tmp_path):
    base = save_tiny_model("llama", tmp_path / "base")
    save_adapter(base, tmp_path / "adapter", peft.LoraConfig())
    config = {"model_type": "custom", "auto_map": {"AutoConfig": "custom.Config"}}
    (base / "config.json").write_text(json.dumps(config))
    with pytest.raises(InputError, match="--trust-remote-code"):
        hfkit.load_lm(tmp_path / "adapter")


@pytest.mark.parametrize(
    ("fields", "cause"),
    [
        ({"base_model_name_or_path": "/moved/away"}, "base model of the adapter"),
        ({"base_model_name_or_path": None}, "no base_model_name_or_path"),
        ({"peft_type": "PREFIX_TUNING", "num_virtual_tokens": 4}, "PREFIX_TUNING"),
        ({"target_modules": ["q_proj"]}, "unexpected adapter keys"),
    ],
)
def test_invalid_adapter_config_is_rejected(tiny_lm, tmp_path, fields, cause):
    save_adapter(tiny_lm, tmp_path, peft.LoraConfig())
    update_adapter_config(tmp_path, **fields)
    with pytest.raises(InputError, match=cause):
        hfkit.load_lm(tmp_path)


def test_ctranslate2_converts_the_merged_weights(hub, tmp_path):
    save_seq2seq("marian", base := tmp_path / "base")
    config = peft.LoraConfig(task_type="SEQ_2_SEQ_LM", target_modules=["q_proj", "v_proj"])
    auto_class = transformers.AutoModelForSeq2SeqLM
    reference = save_adapter(base, tmp_path / "adapter", config, auto_class, scale=0.5)
    reference.merge_and_unload().save_pretrained(shutil.copytree(base, tmp_path / "merged"))
    expected, actual, without_adapter = (
        list(hfkit.translate(TEXTS[1:3], tmp_path / name, beams=1, engine="ctranslate2"))
        for name in ("merged", "adapter", "base")
    )
    assert actual == expected != without_adapter


@pytest.mark.parametrize("auto_class", [AutoModel, AutoModelForMaskedLM])
def test_finetuning_an_adapter_keeps_the_pretrained_head_layers(tmp_path, auto_class):
    base = tmp_path / "base"
    save_tiny_model("modernbert", base, AutoModelForMaskedLM, cls_token_id=1, sep_token_id=2)
    save_adapter(base, tmp_path / "adapter", peft.LoraConfig(target_modules=["Wqkv"]), auto_class)
    hfkit.finetune(
        "sentiment", "sample", tmp_path / "adapter", out=tmp_path / "run", learning_rate=1e-12,
        arguments={"max_steps": 1},
    )  # fmt: skip
    expected, actual = (load_file(path / "model.safetensors") for path in (base, tmp_path / "run"))
    torch.testing.assert_close(actual["head.dense.weight"], expected["head.dense.weight"])


def test_truncated_adapter_is_reported_as_corrupt(tiny_lm, tmp_path):
    save_adapter(tiny_lm, tmp_path, peft.LoraConfig(task_type="CAUSAL_LM"))
    weights = tmp_path / "adapter_model.safetensors"
    weights.write_bytes(weights.read_bytes()[:200])

    with pytest.raises(hfkit.HfkitError, match="corrupt or truncated"):
        hfkit.perplexity("a", tmp_path)
