"""Nearest-neighbour queries on word vectors from files and from models."""

import numpy as np
import pytest
from safetensors.numpy import save_file
from tokenizers import Tokenizer, decoders, models
from word_vectors_support import save_word_vectors

import hfkit
from hfkit import InputError

DISTILBERT = "distilbert/distilbert-base-uncased"


def get_neighbors(query, model):
    return [word for word, _ in hfkit.words(query, model).tables[0].rows]


@pytest.mark.parametrize("query", [["b1", "-", "ä1", "+", "ä2"], "b1 - ä1 + ä2", "b1-ä1+ä2"])
def test_words_arithmetic_matches_gensim(query, tmp_path):
    path, reference_vectors = save_word_vectors(tmp_path)
    [table] = hfkit.words(query, path).tables
    words, cosines = zip(*table.rows, strict=True)
    expected = reference_vectors.most_similar(["b1", "ä2"], ["ä1"])
    assert list(words) == [word for word, _ in expected]
    assert cosines == pytest.approx([cosine for _, cosine in expected], abs=1e-4)


def test_build_word_vectors_reads_wordpiece_input_embeddings():
    assert get_neighbors("King - man + woman", DISTILBERT)[0] == "queen"


def test_build_word_vectors_strips_byte_level_word_prefix():
    assert "cats" in get_neighbors("cat", "distilbert/distilgpt2")


def test_build_word_vectors_reads_character_model(tmp_path):
    hfkit.train("lm", "sample", arch="mlp", epochs=1, out=tmp_path)
    assert set(map(len, get_neighbors("ä", tmp_path))) == {1}


def test_build_word_vectors_excludes_model2vec_subwords(tmp_path):
    tokens = ["<unk>", "koira", "▁koira", "▁kissa", "▁talo"]
    tokenizer = Tokenizer(models.Unigram([(token, -1.0) for token in tokens], 0))
    tokenizer.decoder = decoders.Metaspace()
    tokenizer.save(str(tmp_path / "tokenizer.json"))
    embeddings = np.array([[1, 1], [0, 1], [1, 0], [1, 0.1], [0, 1]], np.float32)
    save_file({"embeddings": embeddings}, tmp_path / "model.safetensors")
    (tmp_path / "config.json").write_text('{"model_type": "model2vec"}')
    assert get_neighbors("koira", tmp_path) == ["kissa", "talo"]


def test_get_row_index_rejects_word_of_several_tokens():
    with pytest.raises(InputError, match="no single token for 'kissanpentu'"):
        hfkit.words("kissanpentu", DISTILBERT)


def test_get_row_index_suggests_spellings_for_unknown_word(tmp_path):
    path, _ = save_word_vectors(tmp_path)
    with pytest.raises(InputError, match=r"no vector for 'b111'.*b11"):
        hfkit.words("b111", path)
