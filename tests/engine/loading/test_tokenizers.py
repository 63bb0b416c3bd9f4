"""Commands and saved runs use the ids that `tokenizers` gives for the model's tokenizer.json."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
import transformers
from engine_support import get_index_vectors, update_json
from huggingface_hub import snapshot_download
from sentence_transformers import SentenceTransformer
from sentence_transformers.sentence_transformer.modules import Pooling, Router, Transformer
from tiny import build_tiny_model, compute_reference_nll
from tiny_seq2seq import save_seq2seq
from tokenizers import Regex, Tokenizer, decoders, models, normalizers, pre_tokenizers, trainers

import hfkit
from hfkit.engine.loading.checkpoints import Checkpoint
from hfkit.engine.loading.tokenizers import load_tokenizer
from hfkit.inference import sentence_model
from hfkit.options import ModelOptions

TEXTS = [
    "Hyvää päivää, äiti! Jäätelö maksaa 12,50 €.",
    "ذَهَبْتُ إلى السوق ١٢٣",
    "Add ½ cup of milk in 2024.",
    "To make tea:\n\n1. Boil.\n\n2.  Wait.\t\n",
]
ONE_STEP = {"arguments": {"max_steps": 1}}


def load_from_directory(directory):
    return load_tokenizer(Checkpoint(str(directory), directory, None, []), ModelOptions())


def encode_reference(directory, *texts):
    tokenizer = Tokenizer.from_file(str(directory / "tokenizer.json"))
    tokenizer.no_padding()
    tokenizer.no_truncation()
    return tokenizer.encode(*texts)


def get_reference_ids(directory):
    return [encode_reference(directory, text).ids for text in TEXTS]


def save_byte_level_llama(directory, tokenizer_class):
    """A Llama with a byte-level BPE and a custom split pattern, as Viking has."""
    tokenizer = Tokenizer(models.BPE())
    tokenizer.pre_tokenizer = pre_tokenizers.Sequence(
        [
            pre_tokenizers.Split(Regex(r" ?[^\s.,!?]+"), "isolated"),
            pre_tokenizers.Digits(individual_digits=True),
            pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False),
        ]
    )
    tokenizer.decoder = decoders.ByteLevel()
    special_tokens = {"pad_token": "<pad>", "bos_token": "<s>", "eos_token": "</s>"}
    trainer = trainers.BpeTrainer(
        vocab_size=400, special_tokens=[*special_tokens.values()], show_progress=False,
        initial_alphabet=pre_tokenizers.ByteLevel.alphabet(),
    )  # fmt: skip
    tokenizer.train_from_iterator(TEXTS, trainer)
    tokenizer.enable_padding(length=64, pad_token="<pad>")
    tokenizer.enable_truncation(3)
    build_tiny_model("llama").save_pretrained(directory)
    tokenizer.save(str(directory / "tokenizer.json"))
    config = special_tokens | {"tokenizer_class": tokenizer_class}
    (directory / "tokenizer_config.json").write_text(json.dumps(config | {"unk_token": "<pad>"}))
    return directory


@pytest.fixture(scope="module")
def llama(tmp_path_factory):
    directory = save_byte_level_llama(tmp_path_factory.mktemp("llama"), "GPT2Tokenizer")
    rebuilt = transformers.AutoTokenizer.from_pretrained(directory)
    assert rebuilt(TEXTS).input_ids != get_reference_ids(directory)
    return directory


@torch.no_grad()
def embed_reference(directory, texts):
    model = transformers.AutoModel.from_pretrained(directory)
    inputs = [torch.tensor([encode_reference(directory, text).ids]) for text in texts]
    return np.stack([model(input_ids)[0][0, -1] for input_ids in inputs])


@pytest.mark.parametrize(
    "tokenizer_class",
    ["LlamaTokenizerFast", "GPT2Tokenizer", "BloomTokenizer", "Qwen2Tokenizer", None],
)
def test_perplexity_uses_the_published_ids(tmp_path, tokenizer_class):
    save_byte_level_llama(tmp_path, tokenizer_class)
    model = build_tiny_model("llama")
    expected = [
        compute_reference_nll(model, [1, *ids]).sum() for ids in get_reference_ids(tmp_path)
    ]
    actual = [item["nll"] for item in hfkit.perplexity(TEXTS, tmp_path).items]
    assert actual == pytest.approx(expected, rel=1e-5)


def test_a_callers_model_without_a_tokenizer_gets_the_published_ids(llama):
    model = transformers.AutoModelForCausalLM.from_pretrained(llama)
    actual = [item["tokens"] for item in hfkit.perplexity(TEXTS, model).items]
    assert actual == list(map(len, get_reference_ids(llama)))


def test_inspect_counts_the_published_tokens(llama):
    [row] = hfkit.inspect("tokens", TEXTS, llama).tables[0].rows
    assert row[2] == sum(map(len, get_reference_ids(llama)))


def test_stored_padding_and_truncation_are_cleared_and_other_settings_kept(llama, tmp_path):
    shutil.copytree(llama, tmp_path, dirs_exist_ok=True)
    (tmp_path / "chat_template.jinja").write_text("{{ 1 }}")
    tokenizer = load_from_directory(tmp_path)
    assert tokenizer.backend_tokenizer.encode(TEXTS[0]).ids == get_reference_ids(llama)[0]
    assert (tokenizer.chat_template, tokenizer.bos_token_id) == ("{{ 1 }}", 1)
    assert tokenizer.decode(tokenizer.encode(TEXTS[3])) == TEXTS[3]


def test_embed_uses_the_published_ids(llama):
    np.testing.assert_allclose(hfkit.embed(TEXTS, llama), embed_reference(llama, TEXTS), atol=1e-4)


@pytest.mark.parametrize("do_lower_case", [False, True])
def test_a_routers_modules_use_per_module_tokenizer_files(llama, tmp_path, do_lower_case):
    route = [Transformer(str(llama), do_lower_case=do_lower_case), Pooling(32, "lasttoken")]
    SentenceTransformer(modules=[Router({"document": route})]).save(str(tmp_path))
    published = (llama / "tokenizer.json").read_bytes()
    (tmp_path / "document_0_Transformer" / "tokenizer.json").write_bytes(published)
    update_json(
        tmp_path / "document_0_Transformer" / "sentence_bert_config.json",
        do_lower_case=do_lower_case,
    )
    expected = embed_reference(
        llama, [text.lower() if do_lower_case else text for text in TEXTS[:3]]
    )
    np.testing.assert_allclose(hfkit.embed(TEXTS[:3], tmp_path), expected, atol=1e-4)


def test_search_ignores_an_index_built_from_other_token_ids(llama, tmp_path, monkeypatch):
    texts = TEXTS[2:]  # search removes the diacritics of the Arabic text
    with monkeypatch.context() as patch:
        patch.setattr(sentence_model, "restore_published_pipeline", lambda tokenizer, _: tokenizer)
        stale = get_index_vectors(hfkit.load_index(texts, llama, index=tmp_path))
    expected = embed_reference(llama, texts)
    expected /= np.linalg.norm(expected, axis=1, keepdims=True)
    assert not np.allclose(stale, expected, atol=1e-4)
    actual = get_index_vectors(hfkit.load_index(texts, llama, index=tmp_path))
    np.testing.assert_allclose(actual, expected, atol=1e-4)


@pytest.mark.parametrize("task", ["sentiment", "embeddings"])
def test_a_saved_run_gives_the_published_ids_in_every_library(llama, tmp_path, task):
    hfkit.finetune(task, "sample", llama, out=tmp_path, **ONE_STEP)
    expected = get_reference_ids(llama)
    saved = Tokenizer.from_file(str(tmp_path / "tokenizer.json"))
    assert [encoding.ids for encoding in saved.encode_batch(TEXTS)] == expected
    assert transformers.AutoTokenizer.from_pretrained(tmp_path)(TEXTS).input_ids == expected
    assert SentenceTransformer(str(tmp_path)).tokenizer(TEXTS).input_ids == expected
    assert load_from_directory(tmp_path)(TEXTS).input_ids == expected


def test_a_model_saved_with_a_rebuilt_tokenizer_keeps_those_ids(llama, tmp_path):
    rebuilt = transformers.AutoTokenizer.from_pretrained(llama)
    rebuilt.save_pretrained(tmp_path)
    build_tiny_model("llama").config.save_pretrained(tmp_path)
    assert load_from_directory(tmp_path)(TEXTS).input_ids == rebuilt(TEXTS).input_ids


def test_resume_rejects_a_run_that_started_with_other_ids(llama, tmp_path, monkeypatch):
    with monkeypatch.context() as patch:
        target = "hfkit.engine.loading.tokenizers.restore_published_pipeline"
        patch.setattr(target, lambda tokenizer, _: tokenizer)
        hfkit.finetune("sentiment", "sample", llama, out=tmp_path, **ONE_STEP)
    with pytest.raises(hfkit.InputError, match=r"tokenizer\.json"):
        hfkit.finetune("sentiment", "sample", llama, out=tmp_path, resume=True, **ONE_STEP)


@pytest.mark.parametrize("model_type", ["mbart", "mbart50", "nllb"])
def test_language_codes_are_kept(tmp_path, model_type):
    save_seq2seq(model_type, tmp_path)
    published = Tokenizer.from_file(str(tmp_path / "tokenizer.json"))
    published.normalizer = normalizers.Replace("a", "b")
    published.save(str(tmp_path / "tokenizer.json"))
    actual = load_from_directory(tmp_path)
    expected = transformers.AutoTokenizer.from_pretrained(tmp_path)
    for tokenizer in (actual, expected):
        codes = ("fin_Latn", "swe_Latn") if model_type == "nllb" else ("fi_FI", "ar_AR")
        tokenizer.src_lang, tokenizer.tgt_lang = codes
    assert actual("kissa", text_target="katt") == expected("kissb", text_target="kbtt")


def test_options_that_change_no_token_keep_the_class(tmp_path):
    transformers.Qwen2Tokenizer({"a": 0, "b": 1, "c": 2}, []).save_pretrained(tmp_path)
    options = {"add_prefix_space": False, "trim_offsets": False, "use_regex": False}
    update_json(tmp_path / "tokenizer.json", decoder={"type": "ByteLevel", **options})
    assert type(load_from_directory(tmp_path)) is transformers.Qwen2Tokenizer


def save_bert_tokenizer(directory):
    tokens = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", "Äiti", "äiti", "aiti", "1", "2"]
    vocabulary = {token: index for index, token in enumerate(tokens)}
    transformers.BertTokenizer(vocabulary, do_lower_case=False).save_pretrained(directory)


def test_an_explicit_setting_of_tokenizer_config_overrides_the_file(tmp_path):
    save_bert_tokenizer(tmp_path)
    update_json(tmp_path / "tokenizer_config.json", do_lower_case=True, strip_accents=False)
    assert load_from_directory(tmp_path).tokenize("Äiti") == ["äiti"]


def test_a_class_default_does_not_override_the_file(tmp_path):
    save_bert_tokenizer(tmp_path)
    (tmp_path / "tokenizer_config.json").write_text('{"tokenizer_class": "BertTokenizer"}')
    load_from_directory(tmp_path).save_pretrained(tmp_path / "saved")
    expected = encode_reference(tmp_path, "Äiti 1", "2")
    actual = transformers.AutoTokenizer.from_pretrained(tmp_path / "saved")("Äiti 1", "2")
    assert (actual.input_ids, actual.token_type_ids) == (expected.ids, expected.type_ids)


@pytest.mark.parametrize(
    ("name", "class_name"),
    [
        ("HuggingFaceTB/SmolLM2-135M", "TokenizersBackend"),
        ("google/flan-t5-small", "TokenizersBackend"),
        ("openai-community/gpt2", "GPT2Tokenizer"),
        ("google-bert/bert-base-uncased", "BertTokenizer"),
        ("FacebookAI/roberta-base", "RobertaTokenizer"),
        ("FacebookAI/xlm-roberta-base", "XLMRobertaTokenizer"),
        ("google-t5/t5-small", "T5Tokenizer"),
        ("sentence-transformers/all-MiniLM-L6-v2", "BertTokenizer"),
        ("sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2", "TokenizersBackend"),
    ],
)
def test_hub_tokenizers_give_their_published_ids(name, class_name):
    directory = Path(snapshot_download(name, allow_patterns=["config.json", "tokenizer*.json"]))
    tokenizer = load_from_directory(directory)
    reference = Tokenizer.from_file(str(directory / "tokenizer.json"))
    reference.no_padding()
    assert tokenizer(TEXTS).input_ids == [reference.encode(text).ids for text in TEXTS]
    assert tokenizer(*TEXTS[:2]).input_ids == reference.encode(*TEXTS[:2]).ids
    assert type(tokenizer).__name__ == class_name
