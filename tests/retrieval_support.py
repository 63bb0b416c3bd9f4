"""A BEIR directory, and pytrec_eval as the reference for retrieval metrics."""

import json

import pytrec_eval

_MEASURES = {
    "ndcg@10": "ndcg_cut_10", "recall@10": "recall_10", "recall@100": "recall_100", "map": "map",
}  # fmt: skip


def write_beir(directory, documents, queries, **qrels_by_split):
    """Write texts by id, and for each split the grades by query id and document id."""
    (directory / "qrels").mkdir(parents=True)
    for name, texts in (("corpus", documents), ("queries", queries)):
        lines = (json.dumps({"_id": key, "text": text}) + "\n" for key, text in texts.items())
        (directory / f"{name}.jsonl").write_text("".join(lines))
    for split, qrels in qrels_by_split.items():
        rows = (f"{q}\t{d}\t{grade}\n" for q in qrels for d, grade in qrels[q].items())
        (directory / f"qrels/{split}.tsv").write_text(
            "query-id\tcorpus-id\tscore\n" + "".join(rows)
        )
    return directory


def compute_reference_metrics(qrels, run):
    """Return pytrec_eval's values for each query of `qrels`, which must all be in `run`."""
    values = pytrec_eval.RelevanceEvaluator(qrels, {*_MEASURES.values(), "recip_rank"}).evaluate(
        run
    )
    return [
        {key: row[measure] for key, measure in _MEASURES.items()}
        | {"mrr@10": row["recip_rank"] if row["recip_rank"] >= 0.1 else 0}
        for row in map(values.__getitem__, qrels)
    ]


def assert_items_match(items, expected_rows):
    assert len(items) == len(expected_rows)
    for item, expected in zip(items, expected_rows, strict=True):
        assert all(abs(item[key] - value) < 1e-9 for key, value in expected.items()), (
            item,
            expected,
        )
