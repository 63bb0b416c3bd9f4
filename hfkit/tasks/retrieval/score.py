"""Scoring TREC runs against relevance judgments."""

import os
from collections.abc import Sequence
from pathlib import Path

from hfkit import results
from hfkit.errors import InputError
from hfkit.evaluation.builder import build_result
from hfkit.metrics.retrieval import METRICS, rank_documents
from hfkit.results import Result, System
from hfkit.tasks.retrieval.data import format_ids
from hfkit.tasks.retrieval.systems import TASK, build_items
from hfkit.tasks.retrieval.trec import group_qrels, read_qrels, read_run


def score_runs(
    run_paths: Sequence[str | os.PathLike[str]],
    qrels_path: str | os.PathLike[str],
    encoding: str | None,
    limit: int | None,
    seed: int,
) -> Result:
    """Return the metrics of each run, with paired tests against the first.

    The first `limit` queries of the qrels are scored, including those that a run lacks.
    """
    table = read_qrels(Path(qrels_path), encoding)
    all_qrels, notes, systems = group_qrels(table), list(table.notes), []
    qrels = dict(list(all_qrels.items())[:limit])
    for name, path in zip(
        results.deduplicate_names([*map(str, run_paths)]), run_paths, strict=True
    ):
        run = read_run(Path(path), encoding)
        if run.keys().isdisjoint(all_qrels):
            raise InputError(
                f"{name} has none of the query ids of {table.name}, such as "
                f"{format_ids(list(qrels))}. Use the same ids in both files."
            )
        if missing := [query_id for query_id in qrels if query_id not in run]:
            notes.append(
                f"{name} has no result for {len(missing):,} of the judged queries, which score 0: "
                f"{format_ids(missing)}."
            )
        if unjudged_count := len(run.keys() - all_qrels.keys()):
            notes.append(
                f"Left out {unjudged_count:,} of the queries of {name}, which have no qrels."
            )
        items = build_items(qrels, [rank_documents(run.get(query_id, {})) for query_id in qrels])
        systems.append(System(name, None, {}, "ties:trec_eval|gain:linear", {}, items))
    data = results.describe_data(table.name, [[q, sorted(qrels[q].items())] for q in qrels])
    return build_result(TASK, data, systems, metrics=METRICS, notes=notes, libraries=(), seed=seed)
