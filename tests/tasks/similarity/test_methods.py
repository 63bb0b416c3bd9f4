"""The lexical, static-vector and embedding-model methods of `hfkit.sts`."""

import struct

import numpy as np
import pytest
from safetensors.numpy import save_file
from sts_samples import SAMPLE, SENTENCES, compute_reference_similarities, get_similarities
from tiny import build_tiny_tokenizer

import hfkit
from hfkit.data.language import split_words


def test_sts_reproduces_baseline_correlations(data):
    result = hfkit.sts(data / "sts", "overlap static contrastive")
    actual = {
        system.settings["method"]: system.metrics["spearman"].value for system in result.systems
    }
    expected = {"overlap": 0.5648, "static": 0.5671, "contrastive": 0.8203}
    assert actual == pytest.approx(expected, abs=5e-4)
    is_significant = [
        comparison.p_value < 0.05
        for comparison in result.comparisons
        if comparison.metric == "spearman"
    ]
    assert is_significant == [True, False]


@pytest.mark.parametrize("filename", ["glove.txt", "fasttext.vec", "word2vec.bin"])
def test_static_method_averages_word_vectors(filename, tmp_path):
    words = [*sorted({word for text in SENTENCES for word in split_words(text)}), "hyvää"]
    matrix = np.random.default_rng(0).normal(size=(len(words), 5)).astype("f4")
    vectors = dict(zip(words, matrix, strict=True))
    content = b"" if filename == "glove.txt" else f"{len(words)} 5\n".encode()
    for word, vector in vectors.items():
        if filename == "word2vec.bin":
            content += f"{word} ".encode() + struct.pack("5f", *vector) + b"\n"
        else:
            content += f"{word} {' '.join(map(str, vector))} \n".encode()
    (path := tmp_path / filename).write_bytes(content)

    result = hfkit.sts(SAMPLE, "static", vectors=path)

    expected = compute_reference_similarities(
        lambda text: np.mean([vectors[word] for word in split_words(text)], 0)
    )
    np.testing.assert_allclose(get_similarities(result.systems[0]), expected, atol=1e-5)


def test_static_method_averages_model2vec_token_vectors(tmp_path):
    tokenizer = build_tiny_tokenizer()
    matrix = np.random.default_rng(0).normal(size=(300, 5)).astype("f4")
    tokenizer.save_pretrained(tmp_path)
    save_file({"embeddings": matrix}, tmp_path / "model.safetensors")
    (tmp_path / "config.json").write_text('{"model_type": "model2vec"}')

    result = hfkit.sts(SAMPLE, "static", vectors=tmp_path)

    expected = compute_reference_similarities(
        lambda text: matrix[tokenizer(text).input_ids].mean(0)
    )
    np.testing.assert_allclose(get_similarities(result.systems[0]), expected, atol=1e-5)
