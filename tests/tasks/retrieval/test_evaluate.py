"""Evaluating retrievers and TREC runs, with sentence-transformers and pytrec_eval as references."""

import json

import pandas
import pytest
import transformers
from retrieval_support import assert_items_match, compute_reference_metrics, write_beir
from sentence_transformers import CrossEncoder, SentenceTransformer
from tiny import save_tiny_model
from tiny_embedder import RETRIEVAL_PROMPTS, save_embedder

import hfkit
from hfkit.data.load import SAMPLES
from hfkit.errors import InputError

SAMPLE = pandas.read_csv(SAMPLES / "retrieval.tsv", sep="\t", quoting=3)
DOCUMENTS = {f"d{index}": text for index, text in enumerate(SAMPLE["answer"][::2])}
QUERIES = {f"q{index}": text for index, text in enumerate(SAMPLE["question"][:16:2])}
QRELS = {f"q{index}": {f"d{index}": 2, f"d{index + 9}": 1, "d23": 0} for index in range(8)}


def evaluate_bm25(data, **options):
    return hfkit.evaluate(data=data, task="retrieval", method="bm25", language="en", **options)


@pytest.fixture(scope="module")
def models(tmp_path_factory):
    directory, auto_class = (
        tmp_path_factory.mktemp("m"),
        transformers.AutoModelForSequenceClassification,
    )
    reranker = save_tiny_model("bert", directory / "reranker", auto_class, num_labels=1)
    return save_embedder(directory, prompts=RETRIEVAL_PROMPTS), str(reranker)


@pytest.fixture(scope="module")
def result(models, tmp_path_factory):
    directory = write_beir(tmp_path_factory.mktemp("beir"), DOCUMENTS, QUERIES, test=QRELS)
    embedder = SentenceTransformer(models[0])  # a model in memory leaves nothing in the cache
    return hfkit.evaluate(embedder, directory, task="retrieval", reranker=models[1])


def build_run(score_rows):
    rows = (dict(zip(DOCUMENTS, row.tolist(), strict=True)) for row in score_rows)
    return dict(zip(QUERIES, rows, strict=True))


def test_dense_metrics_equal_the_reference_with_prompts_applied_and_shown(result, models):
    model = SentenceTransformer(models[0])
    scores = (
        model.encode_query([*QUERIES.values()]) @ model.encode_document([*DOCUMENTS.values()]).T
    )

    assert_items_match(result.items, compute_reference_metrics(QRELS, build_run(scores)))
    assert "prompt:d: |query_prompt:q: " in result.systems[0].signature
    assert any("truncated" in note and "--passages" in note for note in result.notes)


def test_reranked_metrics_equal_the_reference(result, models):
    pairs = [(query, text) for query in QUERIES.values() for text in DOCUMENTS.values()]
    scores = CrossEncoder(models[1]).predict(pairs, activation_fn=lambda x: x)

    expected = compute_reference_metrics(QRELS, build_run(scores.reshape(len(QUERIES), -1)))
    assert_items_match(result.systems[2].items, expected)


def test_reranker_is_tested_against_its_first_stage_and_bm25(result):
    tests = {(t.a, t.b): t for t in result.comparisons if t.metric == "ndcg@10"}

    assert [system.name for system in result.systems[1:]] == ["hybrid", "hybrid, reranked", "BM25"]
    assert ("hybrid, reranked", "hybrid") in tests
    reranked, bm25 = (system.metrics["ndcg@10"].value for system in result.systems[2:])
    assert tests["hybrid, reranked", "BM25"].difference == pytest.approx(reranked - bm25)
    assert 0 < tests["hybrid, reranked", "BM25"].p_value <= 1


def test_tied_documents_follow_trec_eval_and_not_corpus_order(tmp_path):
    documents = dict.fromkeys(["10", "2", "1"], "same text")
    data = write_beir(tmp_path, documents, {"q": "text"}, test={"q": {"10": 1}})

    assert evaluate_bm25(data).items[0]["rank"] == 2


def test_queries_without_results_and_missing_ids_count(tmp_path):
    qrels = {"1": {"a": 1, "absent": 1}, "2": {"a": 1}, "unknown": {"a": 1}}
    data = write_beir(tmp_path, {"a": "cat", "b": "dog"}, {"1": "cat", "2": "zebra"}, test=qrels)

    result = evaluate_bm25(data)

    assert [item["recall@10"] for item in result.items] == [0.5, 0, 0]
    assert "“absent”" in result.notes[0] and "“unknown”" in result.notes[1]


def test_only_a_document_that_is_the_query_itself_is_excluded(tmp_path):
    documents = {
        "1": "cat food",
        "2": "the dog food bowl",
        "3": "cat toys",
        "4": "old bowl of soup",
    }
    qrels = {"1": {"3": 1}, "2": {"4": 1}}
    data = write_beir(tmp_path, documents, {"1": "cat food", "2": "dog bowl"}, test=qrels)

    assert [item["rank"] for item in evaluate_bm25(data).items] == [1, 2]


def test_trec_files_equal_the_beir_directory(tmp_path):
    expected = evaluate_bm25(write_beir(tmp_path / "beir", DOCUMENTS, QUERIES, test=QRELS))
    for name, texts in (("collection", DOCUMENTS), ("topics", QUERIES)):
        (tmp_path / f"{name}.tsv").write_text("".join(f"{k}\t{t}\n" for k, t in texts.items()))
    lines = (f"{q} 0 {d} {grade}\r\n" for q in QRELS for d, grade in QRELS[q].items())
    (tmp_path / "qrels.txt").write_text("".join(lines))

    assert evaluate_bm25(tmp_path).items == expected.items


def test_squad_file_equals_the_table_of_pairs(tmp_path):
    paragraphs = [
        {"context": answer, "qas": [{"question": text, "answers": []} for text in rows["question"]]}
        for answer, rows in SAMPLE.groupby("answer", sort=False)
    ]
    (tmp_path / "squad.json").write_text(json.dumps({"data": [{"paragraphs": paragraphs}]}))

    assert evaluate_bm25(tmp_path / "squad.json").items == evaluate_bm25("sample").items


def test_repeated_question_is_one_query_with_all_its_answers():
    table = {"vastaus": ["cat a", "cat b", "dog", "cow"], "kysymys": ["cat", "Cat", "dog", ""]}

    result = evaluate_bm25(pandas.DataFrame(table))

    assert [item["map"] for item in result.items] == [1, 1]
    assert result.tables[0].title == "Time on 4 documents"


def test_run_of_search_scores_like_evaluate(tmp_path, hfkit_cli):
    data = write_beir(tmp_path, DOCUMENTS, QUERIES, test=QRELS)
    files = "--file", data / "corpus.jsonl", "--query-file", data / "queries.jsonl"
    hfkit_cli("search", *files, "--method", "bm25", "--top", 100, "--out", tmp_path / "a.trec")

    output = hfkit_cli(
        "score", "--run", data / "a.trec", "--qrels", data / "qrels/test.tsv", "--json"
    )

    assert json.loads(output.out)["systems"][0]["items"] == evaluate_bm25(data).items


def test_score_counts_a_query_that_the_run_lacks(tmp_path):
    (tmp_path / "qrels").write_text("1 0 a 1\n2 0 a 1\n")
    (tmp_path / "run").write_text("1 Q0 a 1 0.5 x\n1 Q0 b 2 0.5 x\n3 Q0 a 1 1 x\n")

    result = hfkit.score(runs=tmp_path / "run", qrels=tmp_path / "qrels")

    assert result.metrics["mrr@10"].value == 0.25
    assert "no result for 1 of" in result.notes[0] and "Left out 1 of" in result.notes[1]


@pytest.mark.parametrize(
    ("qrels", "run", "message"),
    [
        ("1 0 a 1", "1 Q0 a 1 nan x", "Line 1 .* TREC run"),
        ("1 0 a 1", "1 Q0 a 1 2 x\n1 Q0 a 2 1 x", "Line 2 .* repeats the document 'a'"),
        ("1 0 a 1", "q1 Q0 a 1 2 x", "none of the query ids"),
        ("1 0 a 1\n1 0 a 0", "1 Q0 a 1 2 x", "Line 2 .* different grade"),
        ("1 Q0 a 1 2 run1", "1 Q0 a 1 2 x", "Line 1 .* not a relevance judgment"),
    ],
)
def test_score_rejects_invalid_files(tmp_path, qrels, run, message):
    (tmp_path / "qrels").write_text(qrels)
    (tmp_path / "run").write_text(run)

    with pytest.raises(InputError, match=message):
        hfkit.score(runs=tmp_path / "run", qrels=tmp_path / "qrels")


def test_pair_with_label_0_is_a_document_but_not_a_positive():
    table = pandas.DataFrame({"question": "cat", "answer": ["cat", "a cat toy"], "label": [0, 1]})

    assert evaluate_bm25(table).items[0]["rank"] == 2
    with pytest.raises(InputError, match="looks like relevance"):
        evaluate_bm25(table.assign(label=["wrong", "right"]))


def test_negative_column_adds_documents():
    table = pandas.DataFrame({"anchor": ["cat"], "positive": ["a cat toy"], "negative": ["cat"]})

    assert evaluate_bm25(table).items[0]["rank"] == 2


def test_search_uses_beir_titles_and_the_query_id_column(tmp_path):
    (tmp_path / "queries.csv").write_text("doc_id,question,query_id\nd9,zebra,q7\n")
    corpus = pandas.DataFrame({"_id": ["a", "b"], "title": ["Cat", "Zebra"], "text": "An animal."})

    [hit] = hfkit.search(corpus=corpus, query_file=tmp_path / "queries.csv", method="bm25")

    assert (hit["query_id"], hit["_id"]) == ("q7", "b")
