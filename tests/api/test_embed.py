"""`hfkit.embed`, with SentenceTransformer as the reference."""

import json
import shutil

import numpy as np
import pandas
import pytest
import torch
from sentence_transformers import SentenceTransformer
from sentence_transformers.sentence_transformer import modules
from tiny import TEXTS, build_tiny_tokenizer
from tiny_embedder import RETRIEVAL_PROMPTS, save_embedder

import hfkit
from hfkit import InputError
from hfkit.data import chunks

MINILM, E5 = "sentence-transformers/all-MiniLM-L6-v2", "intfloat/e5-small-v2"
EDGE_CASE_TEXTS = [*TEXTS, "", "  A Dog. ", TEXTS[0], "word " * 600]


@pytest.fixture(scope="module")
def model_directory(tmp_path_factory):
    return save_embedder(tmp_path_factory.mktemp("embedder"), prompts=RETRIEVAL_PROMPTS)


@pytest.mark.parametrize(
    "model_name",
    [
        MINILM,
        E5,
        "sentence-transformers/all-mpnet-base-v2",
        "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2",
    ],
)
def test_embed_matches_reference_for_pretrained_model(model_name, request):
    if model_name not in (MINILM, E5):
        request.getfixturevalue("large_download")
    actual = hfkit.embed(EDGE_CASE_TEXTS, model_name)
    prompt = "query: " if model_name == E5 else ""
    expected = SentenceTransformer(model_name).encode(EDGE_CASE_TEXTS, prompt=prompt, batch_size=2)
    np.testing.assert_allclose(actual, expected, atol=1e-4)


@pytest.mark.parametrize("pooling", ["mean", "cls", "max", "lasttoken", "weightedmean"])
@pytest.mark.parametrize("model_type", ["bert", "llama", "mpnet"])
def test_embed_applies_configured_pooling_prompt_and_max_length(model_type, pooling, tmp_path):
    directory = save_embedder(
        tmp_path, model_type, pooling, include_prompt=pooling != "mean",
        prompts={"query": "Kissa "}, default_prompt_name="query",
    )  # fmt: skip
    reference_model = SentenceTransformer(directory)
    expected = np.stack([reference_model.encode(text) for text in EDGE_CASE_TEXTS])
    assert hfkit.load_embedder(directory).runner
    np.testing.assert_allclose(hfkit.embed(EDGE_CASE_TEXTS, directory), expected, atol=1e-5)


def test_embed_falls_back_to_sentence_transformers_for_static_model(tmp_path):
    static_embedding = modules.StaticEmbedding(build_tiny_tokenizer(), embedding_dim=4)
    SentenceTransformer(modules=[static_embedding]).save(str(tmp_path))
    expected = SentenceTransformer(str(tmp_path)).encode(TEXTS)
    np.testing.assert_allclose(hfkit.embed(TEXTS, tmp_path), expected, atol=1e-6)


def test_embed_does_not_modify_loaded_model(model_directory):
    model = SentenceTransformer(model_directory).train()
    module_tree, attention = str(model[0].model), model[0].model.config._attn_implementation

    actual = hfkit.embed(TEXTS, model, role="passage")

    assert model.training
    assert str(model[0].model) == module_tree
    assert model[0].config._attn_implementation == attention
    np.testing.assert_allclose(actual, model.encode_document(TEXTS), atol=1e-5)


def test_embed_rejects_pickled_module_weights(model_directory, tmp_path):
    directory = shutil.copytree(model_directory, tmp_path / "model")
    (directory / "2_Dense/model.safetensors").unlink()
    torch.save({}, directory / "2_Dense/pytorch_model.bin")
    with pytest.raises(InputError, match="--allow-pickle"):
        hfkit.embed("a", directory)


def test_embed_rejects_custom_module_class(model_directory, tmp_path):
    directory = shutil.copytree(model_directory, tmp_path / "model")
    (directory / "modules.json").write_text(json.dumps([{"path": "", "type": "custom.Module"}]))
    with pytest.raises(InputError, match="--trust-remote-code"):
        hfkit.embed("a", directory)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16", "cp1252"])
@pytest.mark.parametrize("filename", ["texts.txt", "texts.csv", "texts.jsonl"])
def test_embed_of_chunked_file_matches_embed_of_list(
    model_directory, tmp_path, monkeypatch, filename, encoding
):
    texts = [f'Hyvää päivää, "äiti" {index}' if index % 7 else "" for index in range(1, 300)]
    if filename == "texts.csv":
        texts = [text.replace(", ", ",\n") for text in texts]
    frame = pandas.DataFrame({"id": range(len(texts)), "text": texts})
    contents = {
        "texts.txt": "\n".join(texts),
        "texts.csv": "Palaute\n\n" + frame.to_csv(sep=";"),
        "texts.jsonl": frame.to_json(orient="records", lines=True, force_ascii=False),
    }
    (input_path := tmp_path / filename).write_text(contents[filename], encoding)
    monkeypatch.setattr(chunks, "CHUNK_BYTES", 1500)
    embedder = hfkit.load_embedder(model_directory)
    expected = hfkit.embed(texts, embedder)

    for output_name in ("embeddings.npy", "embeddings.parquet"):
        hfkit.embed(file=input_path, model=embedder, out=tmp_path / output_name)

    table = pandas.read_parquet(tmp_path / "embeddings.parquet")
    assert list(table["text"]) == texts
    np.testing.assert_allclose(np.stack(table["embedding"]), expected, atol=1e-5)
    np.testing.assert_allclose(np.load(tmp_path / "embeddings.npy"), expected, atol=1e-5)


def test_embed_rejects_existing_output_file(model_directory, tmp_path):
    hfkit.embed(TEXTS, model_directory, out=tmp_path / "embeddings.npy")
    with pytest.raises(InputError, match="already exists"):
        hfkit.embed(TEXTS, model_directory, out=tmp_path / "embeddings.npy")
