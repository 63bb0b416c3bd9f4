"""Fine-tuning a retriever, with sentence-transformers and pytrec_eval as references."""

import huggingface_hub.constants
import pandas
import pytest
from retrieval_support import assert_items_match, compute_reference_metrics, write_beir
from sentence_transformers import SentenceTransformer
from tiny_embedder import RETRIEVAL_PROMPTS, save_embedder

import hfkit
from hfkit.data.formats.tables import ReadOptions
from hfkit.data.labeled import ColumnOptions
from hfkit.data.load import SAMPLES, load_dataset
from hfkit.tasks.retrieval.bm25 import Bm25Retriever, select_analyzer
from hfkit.tasks.retrieval.train import build_training_rows
from hfkit.tasks.retrieval.training_data import load_retrieval_dataset

SAMPLE = pandas.read_csv(SAMPLES / "retrieval.tsv", sep="\t", quoting=3)[:24]
DOCUMENTS = {f"d{index}": text for index, text in enumerate(SAMPLE["answer"][::2])}
TRAIN_QUERIES = {f"t{index}": text for index, text in enumerate(SAMPLE["question"][:20:2])}
TEST_QUERIES = {f"q{index}": f"{text}?" for index, text in enumerate(SAMPLE["question"][::2])}
TRAIN_QRELS, TEST_QRELS = (
    {name: {f"d{name[1:]}": 1} for name in queries} for queries in (TRAIN_QUERIES, TEST_QUERIES)
)


@pytest.fixture(scope="module", params=[False, True], ids=["shared", "separate"])
def run(request, tmp_path_factory):
    """The run directory, the result, and whether the encoders are separate."""
    directory = tmp_path_factory.mktemp("retriever")
    data = write_beir(
        directory / "data",
        DOCUMENTS,
        TRAIN_QUERIES | TEST_QUERIES,
        train=TRAIN_QRELS,
        test=TEST_QRELS,
    )
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(huggingface_hub.constants, "HF_ASSETS_CACHE", str(directory / "assets"))
        result = hfkit.finetune(
            "retriever", data, save_embedder(directory, prompts=RETRIEVAL_PROMPTS), language="en",
            out=directory / "run", learning_rate=5e-3, epochs=20, separate_encoders=request.param,
        )  # fmt: skip
    return directory / "run", result, request.param


def test_finetune_improves_on_the_base_model(run):
    _, result, _ = run

    assert [system.name for system in result.systems[1:]] == ["before training", "BM25"]
    assert result.comparisons[0].difference > 0.1


def test_reported_metrics_equal_those_of_the_model_in_sentence_transformers(run):
    directory, result, is_separate = run
    model, texts = SentenceTransformer(str(directory)), [*DOCUMENTS.values()]
    scores = model.encode_query([*TEST_QUERIES.values()]) @ model.encode_document(texts).T
    rows = (dict(zip(DOCUMENTS, row.tolist(), strict=True)) for row in scores)

    expected = compute_reference_metrics(TEST_QRELS, dict(zip(TEST_QUERIES, rows, strict=True)))
    assert_items_match(result.items, expected)
    vectors = [encode("a", prompt="") for encode in (model.encode_query, model.encode_document)]
    assert (abs(vectors[0] - vectors[1]).max() > 1e-3) == is_separate


def test_queries_of_unseen_documents_are_reported_separately(run):
    table = hfkit.Result.load(run[0]).tables[1]

    assert [row[:2] for row in table.rows] == [["yes", 10], ["no", 2]]


def test_publishable_files_have_no_user_text(run):
    for path in [*run[0].glob("*.md"), *run[0].glob("*.json")]:
        assert not any(text[:20] in path.read_text("utf-8") for text in SAMPLE.to_numpy().flat)


@pytest.mark.parametrize("negative_count", [1, 99])
def test_mined_negatives_exclude_every_positive_of_the_query(negative_count):
    pairs = [(f"topic{i}", f"topic{i} answer{j}") for i in range(6) for j in range(3)]
    table = pandas.DataFrame(pairs, columns=["query", "positive"])
    source, columns = load_dataset(table, ReadOptions()), ColumnOptions((), (), {})
    data = load_retrieval_dataset(source, None, columns, None, 0)
    texts = list(data.collection.documents.values())

    rows = build_training_rows(
        data, Bm25Retriever(texts, select_analyzer("en", [])), negative_count, 0
    )

    assert [len(set(row[2:])) for row in rows] == [min(negative_count, 15)] * 15
    assert not any(row[0] in negative for row in rows for negative in row[2:])
    assert data.test_queries[0].text not in {row[0] for row in rows}
