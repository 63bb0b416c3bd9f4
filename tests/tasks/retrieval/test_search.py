"""Search, its passages and outputs, and the reuse of its stored index."""

import json
import re
import shutil

import numpy as np
import pandas
import pytest
import transformers
from hypothesis import given
from hypothesis import strategies as st
from sentence_transformers import CrossEncoder, SentenceTransformer
from tiny import TEXTS, build_tiny_tokenizer, save_tiny_model
from tiny_embedder import RETRIEVAL_PROMPTS, save_embedder

import hfkit
from hfkit.errors import InputError
from hfkit.tasks.retrieval.passages import split_passages

E5 = "intfloat/e5-small-v2"
TOKENIZER = build_tiny_tokenizer(framed=True)


@pytest.fixture(scope="module")
def model_directory(tmp_path_factory):
    return save_embedder(tmp_path_factory.mktemp("embedder"), prompts=RETRIEVAL_PROMPTS)


@pytest.fixture
def run_search(hfkit_cli, model_directory, tmp_path):
    """A function that searches texts, checks the hits and returns the embedded count.

    The model is tmp_path/model, and tmp_path/index already holds the index of TEXTS.
    """
    model_copy = shutil.copytree(model_directory, tmp_path / "model")

    def search_texts(texts):
        (corpus := tmp_path / "corpus.txt").write_text("\n".join(texts), "utf-8")
        options = "--file", corpus, "--model", model_copy, "--index", tmp_path / "index", "--json"
        result = hfkit_cli("search", "Kissa", *options)
        expected = hfkit.search("Kissa", texts, SentenceTransformer(str(model_copy)))
        hits = list(map(json.loads, result.out.splitlines()))
        assert hits == [pytest.approx(hit, abs=1e-5) for hit in expected]
        return sum(map(int, re.findall(r"embeddings of (\d+) text", result.stderr)))

    assert search_texts(TEXTS)
    return search_texts


def test_search_matches_reference_ranking_with_e5_prompts(tmp_path):
    corpus = ["Cats sleep a lot.", "", "The bank raised its rates.", "Kittens nap.", "It snows."]
    reference_model = SentenceTransformer(E5)
    query_embedding = reference_model.encode("query: a sleepy cat")
    scores = reference_model.encode(corpus, prompt="passage: ") @ query_embedding
    expected_indices = [index for index in np.argsort(-scores) if corpus[index]]

    hits = hfkit.search("a sleepy cat", corpus, E5, top=9, index=tmp_path)

    assert [hit["row"] - 1 for hit in hits] == expected_indices
    assert [hit["score"] for hit in hits] == pytest.approx(scores[expected_indices], abs=1e-5)


def test_search_ignores_arabic_diacritics(model_directory, tmp_path):
    texts = ["كتب الولد", "كَتَبَ الوَلَدُ"]
    hits = hfkit.search(texts, texts, model_directory, index=tmp_path)
    assert [hit["text"] for hit in hits] == texts * 2
    assert len({hit["score"] for hit in hits}) == 1


def test_search_reuses_index_of_same_corpus_and_model(run_search):
    assert not run_search(TEXTS)


def test_search_embeds_only_new_and_edited_rows(run_search):
    assert run_search(["Uusi rivi", *TEXTS[:0:-1], TEXTS[0] + "!", TEXTS[1]]) == 2


def test_search_rebuilds_index_for_modified_weights(run_search, tmp_path):
    dense_module = SentenceTransformer(str(tmp_path / "model"))[2]
    dense_module.linear.weight.data.neg_()
    dense_module.save(str(tmp_path / "model/2_Dense"))
    assert run_search(TEXTS)


def test_search_rebuilds_truncated_index(run_search, tmp_path):
    for path in (tmp_path / "index").iterdir():
        path.write_bytes(path.read_bytes()[:-9])
    assert run_search(TEXTS)


def test_answer_at_the_end_of_a_long_document_is_found(tmp_path):
    document = "The committee discussed the budget in detail. " * 70 + "Dogs are welcome at work."
    texts = ["The kitchen is cleaned weekly.", document, "Parking permits are renewed in March."]

    hit = hfkit.search("Can I bring my dog?", texts, E5, index=tmp_path)[0]

    assert hit["row"] == 2 and document.endswith(hit["passage"]) and hit["passage"] != document


def test_document_has_the_score_of_its_best_passage(model_directory, tmp_path):
    model, texts = SentenceTransformer(model_directory), [" ".join(TEXTS * 3), "a", " ".join(TEXTS)]

    for hit in hfkit.search(TEXTS, texts, model_directory, index=tmp_path):
        expected = model.encode_query(hit["query"]) @ model.encode_document(hit["passage"])
        assert hit["score"] == pytest.approx(expected, abs=1e-5)
        assert hit["passage"] in hit["text"]


@given(st.lists(st.sampled_from([*" ".join(TEXTS).split(), "\n"]), max_size=60), st.integers(8, 40))
def test_passages_cover_the_text(words, capacity):
    text = " ".join(words)

    [spans] = split_passages(TOKENIZER, [text], capacity)

    covered = {index for start, end in spans for index in range(start, end)}
    assert all(index in covered or letter.isspace() for index, letter in enumerate(text))
    assert (len(spans) > 1) == (len(TOKENIZER.tokenize(text)) > capacity)


def test_large_index_in_float16_keeps_the_scores(model_directory, tmp_path, monkeypatch):
    expected = hfkit.search("Kissa", TEXTS, model_directory, index=tmp_path)
    monkeypatch.setattr("hfkit.tasks.retrieval.dense._MAX_FLOAT32_BYTES", 0)
    monkeypatch.setattr("hfkit.tasks.retrieval.dense._TILE_ROWS", 3)

    hits = hfkit.search("Kissa", TEXTS, model_directory, index=tmp_path)

    assert hits != expected and hits == [pytest.approx(hit, abs=5e-4) for hit in expected]


def test_hybrid_score_is_the_weighted_mean_of_z_scores(model_directory, tmp_path):
    def search_scores(method, model):
        hits = hfkit.search("Kissa", TEXTS, model, method=method, top=9, index=tmp_path)
        scores = {hit["row"] - 1: hit["score"] for hit in hits}
        return np.array([scores.get(row, 0) for row in range(len(TEXTS))])

    parts = search_scores("bm25", None), search_scores("dense", model_directory)

    expected = np.average([(p - p.mean()) / p.std() for p in parts], 0, [0.3, 0.7])
    assert search_scores("hybrid", model_directory) == pytest.approx(expected, abs=1e-3)


def test_reranker_scores_the_best_passage_of_the_top_hits(tmp_path):
    auto_class = transformers.AutoModelForSequenceClassification
    reranker = str(save_tiny_model("bert", tmp_path, auto_class, num_labels=1))
    texts = [*TEXTS, " ".join(TEXTS * 9)]

    hits = hfkit.search("Kissa", texts, method="bm25", reranker=reranker, language="fi")

    pairs = [("Kissa", hit["passage"]) for hit in hits]
    expected = CrossEncoder(reranker).predict(pairs, activation_fn=lambda x: x)
    assert sorted(hit["row"] for hit in hits) == [1, 2, 3, 8]
    assert [hit["score"] for hit in hits] == pytest.approx(sorted(expected)[::-1], abs=1e-5)


def test_directory_has_a_document_for_each_text_file(tmp_path):
    for name in ("README.md", "a/b.txt", ".git/c.txt", "d.pdf"):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text("Hyvää päivää,\näiti!", "utf-16")

    hits = hfkit.search("äiti", tmp_path, method="bm25")

    assert [hit["file"] for hit in hits] == ["README.md", "a/b.txt"]
    assert hits[0]["passage"] == "Hyvää päivää,\näiti!"


def test_query_file_gives_a_table_that_is_not_overwritten(tmp_path):
    (tmp_path / "queries.txt").write_text("nukkuu\n\nmjölk\n", "utf-8")
    options = {"query_file": tmp_path / "queries.txt", "out": tmp_path / "hits.csv"}

    hfkit.search(corpus=TEXTS, method="bm25", top=1, **options)

    assert pandas.read_csv(options["out"])[["query_id", "row"]].values.tolist() == [[1, 2], [3, 5]]
    with pytest.raises(InputError, match="already exists"):
        hfkit.search(corpus=TEXTS, method="bm25", **options)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"method": "sparse"}, "--method cannot be"),
        ({"method": "bm25", "model": E5}, "uses no --model"),
        ({"rerank_top": 9}, "requires --reranker"),
        ({"reranker": E5, "rerank_top": 2}, "--top 5 exceeds"),
        ({"reranker": E5}, "Use a cross-encoder"),
    ],
)
def test_search_rejects_conflicting_options(options, message):
    with pytest.raises(InputError, match=message):
        hfkit.search("a", TEXTS, **options)
