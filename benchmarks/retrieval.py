"""Retrieval on SciFact against sentence-transformers, and exact search in a million passages.

Usage: python benchmarks/retrieval.py [quality] [evaluate] [rerank] [million] [finetune]

FRACTION=0.1 makes `evaluate` and `rerank` use that fraction of their documents and queries.
"""

import gzip
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from functools import partial
from pathlib import Path

import numpy as np
from timing import (
    compare_timings,
    compute_max_absolute_error,
    get_data_path,
    main,
    measure_command,
    run_command,
    time_training_command,
)

import hfkit
from hfkit.cli.process import configure_process

MODEL, RERANKER = "sentence-transformers/all-MiniLM-L6-v2", "cross-encoder/ms-marco-MiniLM-L6-v2"
FRACTION = float(os.environ.get("FRACTION", 1))
_PEER_SCRIPT = """
import json, sys
from sentence_transformers import SentenceTransformer
from sentence_transformers.sentence_transformer.evaluation import InformationRetrievalEvaluator
corpus, queries, qrels = json.load(open(sys.argv[2]))
evaluator = InformationRetrievalEvaluator(queries, corpus, {q: set(d) for q, d in qrels.items()})
print(evaluator(SentenceTransformer(sys.argv[1]))["cosine_ndcg@10"])
"""


def read_scifact(fraction: float) -> tuple[dict[str, str], dict[str, str], dict[str, list[str]]]:
    """Return the documents, test queries and positives. A subset keeps its queries' positives."""
    directory = get_data_path("retrieval/scifact")
    with gzip.open(directory / "corpus.jsonl.gz") as file:
        corpus = {r["_id"]: f"{r['title']} {r['text']}".strip() for r in map(json.loads, file)}
    lines = (directory / "queries.jsonl").read_bytes().splitlines()
    queries, qrels = {row["_id"]: row["text"] for row in map(json.loads, lines)}, {}
    for line in (directory / "qrels/test.tsv").read_text().splitlines()[1:]:
        qrels.setdefault(line.split()[0], []).append(line.split()[1])
    qrels = dict(list(qrels.items())[: round(fraction * len(qrels))])
    ids = list(dict.fromkeys([*(name for names in qrels.values() for name in names), *corpus]))
    corpus = {name: corpus[name] for name in ids[: round(fraction * len(corpus))]}
    return corpus, {name: queries[name] for name in qrels}, qrels


def benchmark_quality() -> None:
    """Print the default comparison on SciFact, and BM25 on TyDi QA."""
    print(hfkit.evaluate(data=get_data_path("retrieval/scifact"), task="retrieval").to_markdown())
    for language in ("finnish", "arabic"):
        data = get_data_path(f"generation/tydiqa/{language}_tydiqa_dev.json.gz")
        print(hfkit.evaluate(data=data, task="retrieval", method="bm25").to_markdown())


def benchmark_evaluate() -> None:
    """Time whole processes. hfkit starts with an empty cache of embeddings."""
    corpus, queries, qrels = read_scifact(FRACTION)
    with tempfile.TemporaryDirectory() as name:
        directory = Path(name)
        (directory / "peer.json").write_text(json.dumps([corpus, queries, qrels]))
        for stem, texts in (("corpus", corpus), ("queries", queries)):
            lines = (json.dumps({"_id": key, "text": text}) for key, text in texts.items())
            (directory / f"{stem}.jsonl").write_text("\n".join(lines))
        judgments = (f"{query} 0 {document} 1" for query in qrels for document in qrels[query])
        (directory / "qrels.txt").write_text("\n".join(judgments))

        def run_hfkit(precision: str) -> float:
            os.environ["HF_ASSETS_CACHE"] = tempfile.mkdtemp(dir=directory)
            output = run_command(
                "python", "-m", "hfkit", "evaluate", "--task", "retrieval", "--method", "dense",
                "--data", directory, "--model", MODEL, "--precision", precision, "--json",
            )  # fmt: skip
            del os.environ["HF_ASSETS_CACHE"]
            return json.loads(output)["systems"][0]["metrics"]["ndcg@10"]["value"]

        def run_peer() -> float:
            return float(run_command("python", "-c", _PEER_SCRIPT, MODEL, directory / "peer.json"))

        contenders = {
            "hfkit": partial(run_hfkit, "auto"),
            "hfkit, int8": partial(run_hfkit, "int8"),
            "InformationRetrievalEvaluator": run_peer,
        }
        title = f"nDCG@10 of {len(queries)} queries in {len(corpus):,} documents"
        compare_timings(title, contenders, compute_max_absolute_error, rounds=1)


def benchmark_rerank() -> None:
    """Time the logits of BM25's top 100 for 20 queries, with the models loaded."""
    from sentence_transformers import CrossEncoder

    from hfkit.engine.loading.checkpoints import resolve_checkpoint
    from hfkit.options import ModelOptions
    from hfkit.tasks.retrieval.ranking import Candidate
    from hfkit.tasks.retrieval.rerank import Reranker, load_reranker

    corpus, all_queries, _ = read_scifact(1)
    texts, queries = list(corpus.values()), list(all_queries.values())[: round(20 * FRACTION)]
    index = hfkit.load_index(texts, method="bm25")
    rankings = [
        [Candidate(hit["row"] - 1, 0) for hit in hfkit.search(query, index, top=100)]
        for query in queries
    ]
    pairs = [
        (q, texts[c.index]) for q, ranking in zip(queries, rankings, strict=True) for c in ranking
    ]

    def run_hfkit(reranker: Reranker) -> list[float]:
        scores = []
        for old, new in zip(rankings, reranker.rerank(queries, rankings, texts), strict=True):
            score_by_index = {candidate.index: candidate.score for candidate in new}
            scores += [score_by_index[candidate.index] for candidate in old]
        return scores

    contenders, peer = {}, CrossEncoder(RERANKER)
    for name, precision in (("hfkit", "auto"), ("hfkit, int8", "int8")):
        options = ModelOptions(precision=precision)
        reranker = load_reranker(resolve_checkpoint(RERANKER, options), options, 100, False)
        contenders[name] = partial(run_hfkit, reranker)
    for size in (1, 4, 32):
        contenders[f"CrossEncoder, batch size {size}"] = partial(
            peer.predict, pairs, batch_size=size, activation_fn=lambda logits: logits
        )
    compare_timings(f"Reranking {len(pairs):,} pairs", contenders, compute_max_absolute_error, 1)


def write_synthetic_index(directory: str) -> None:
    """Write a million one-line texts, and an index in which their vectors are random."""
    from hfkit.tasks.retrieval import dense

    def embed_randomly(_: object, texts: list[str], __: str) -> tuple[np.ndarray, int]:
        vectors = generator.random((len(texts), 384), np.float32) - 0.5
        return vectors / np.linalg.norm(vectors, axis=1, keepdims=True), 0

    generator, dense._embed = np.random.default_rng(0), embed_randomly
    lines = (f"Passage {number:07} {'of synthetic text ' * 5}"[:100] for number in range(10**6))
    Path(directory, "corpus.txt").write_text("\n".join(lines))
    hfkit.load_index(file=Path(directory, "corpus.txt"), model=MODEL, index=directory)


def measure_million(directory: str) -> None:
    """Print the peak RSS of a search in the synthetic index, and the time of a query."""
    corpus, durations = Path(directory, "corpus.txt"), []
    arguments = "--file", corpus, "--model", MODEL, "--index", directory
    seconds, gigabytes = measure_command("search", "a query", *arguments)
    index = hfkit.load_index(file=corpus, model=MODEL, index=directory)
    for query in list(read_scifact(1)[1].values())[:20]:
        start = time.perf_counter()
        hfkit.search(query, index, top=10)
        durations.append(time.perf_counter() - start)
    print(
        f"\n### A million passages\n\nThe command takes {seconds:.1f} s and {gigabytes:.2f} GB. "
        f"A query takes {1000 * statistics.median(durations):.0f} ms, with its embedding."
    )


def benchmark_million() -> None:
    with tempfile.TemporaryDirectory() as directory:
        code = f"from retrieval import *; write_synthetic_index({directory!r})"
        subprocess.run([sys.executable, "-c", code], cwd=Path(__file__).parent, check=True)
        measure_million(directory)


def benchmark_finetune() -> None:
    """Train on SciFact with only the titles as documents, and then with the whole abstracts."""
    data = get_data_path("retrieval/scifact")
    with tempfile.TemporaryDirectory() as directory, gzip.open(data / "corpus.jsonl.gz") as file:
        rows = ({"_id": row["_id"], "text": row["title"]} for row in map(json.loads, file))
        Path(directory, "corpus.jsonl").write_text("\n".join(map(json.dumps, rows)))
        for name in ("qrels", "queries.jsonl"):
            Path(directory, name).symlink_to((data / name).resolve())
        for path in (directory, data):
            time_training_command("hfkit", "finetune", "retriever", "--data", path)


if __name__ == "__main__":
    configure_process()
    main(
        {
            "quality": benchmark_quality,
            "evaluate": benchmark_evaluate,
            "rerank": benchmark_rerank,
            "million": benchmark_million,
            "finetune": benchmark_finetune,
        }
    )
