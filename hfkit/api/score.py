"""Text metrics for one or more systems against references."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from hfkit.api.inputs import parse_input_options
from hfkit.data.formats.tables import to_list
from hfkit.errors import InputError
from hfkit.evaluation.builder import build_result
from hfkit.metrics.base import MetricOptions
from hfkit.metrics.text import score_systems
from hfkit.options import (
    INPUT_KEYWORDS,
    MODEL_KEYWORDS,
    ModelOptions,
    accept_keywords,
    build_options,
    list_keywords,
)
from hfkit.progress import pluralize
from hfkit.results import Result
from hfkit.tasks.text_scoring.human import build_agreement_table, read_human_scores
from hfkit.tasks.text_scoring.inputs import read_inputs
from hfkit.tasks.text_scoring.tables import build_difference_tables, build_precision_recall_tables

_METRIC_KEYWORDS = list_keywords(MetricOptions, exclude=["model_options"])


@accept_keywords(_METRIC_KEYWORDS, INPUT_KEYWORDS, MODEL_KEYWORDS)
def score(
    hypotheses: Any = None,
    references: Any = None,
    metrics: str | Sequence[str] | None = None,
    *,
    sources: Any = None,
    human: Any = None,
    file: Any = None,
    runs: Any = None,
    qrels: Any = None,
    normalize: bool = True,
    seed: int = 0,
    **options: Any,
) -> Result:
    """Score hypotheses against references, and test each further system against the first.

    `references[i]` is the reference, or the list of references, of `hypotheses[i]`. Either can
    also be a Path or a list of Paths, and `hypotheses` a dict of named systems. With `file`, a
    table or its path, both name columns. docs/score.md describes the keywords of each metric,
    such as `stem="fi"` or `smooth="none"`. Alternatively, `runs` has the paths of TREC runs, which
    are scored against the relevance judgments at the path `qrels`.
    """
    columns = [*to_list(hypotheses), *to_list(references)] if file is not None else []
    read_options, limit = parse_input_options(options, *columns)
    if runs or qrels:
        text_arguments = hypotheses, references, metrics or None, sources, human or None, file
        if not (runs and qrels) or any(value is not None for value in text_arguments):
            raise InputError(
                "To score a TREC run, pass --run and --qrels, and no text or --metric."
            )
        from hfkit.tasks.retrieval.score import score_runs

        return score_runs(to_list(runs), qrels, read_options.encoding, limit, seed)
    options["model_options"] = build_options(ModelOptions, options)
    metric_options = build_options(MetricOptions, options)
    if metric_options.model is None:
        metric_options.model_options.check_revision_target(0)
    explain = metric_options.explain
    if file is not None and human is None:  # aligning several files needs all their rows
        read_options = replace(read_options, limit=limit)
    inputs = read_inputs(hypotheses, references, sources, human, file, limit, read_options)
    if explain and (len(inputs.names), len(inputs.corpus.references)) != (1, 1):
        raise InputError("--explain takes one pair: pass --hyp-text and --ref-text.")
    ratings = None if human is None else read_human_scores(human, inputs, limit, read_options)

    scored = score_systems(
        inputs.names, inputs.corpus, to_list(metrics), metric_options, normalize, seed
    )
    parts = [
        *scored.explanation,
        *build_precision_recall_tables(scored, explain),
        *build_difference_tables(scored),
    ]
    if ratings is not None:
        parts.insert(0, build_agreement_table(ratings, scored, seed))
    notes = inputs.notes + scored.notes
    if isinstance(ratings, list) and (unrated_count := sum(row.count(None) for row in ratings)):
        notes.append(f"The correlation leaves out {pluralize(unrated_count, 'unrated segment')}.")
    if explain and not scored.explanation:
        notes.append("--explain supports only bleu, rouge and bertscore.")
    return build_result(
        "score",
        scored.describe_data(inputs.data_name),
        scored.systems,
        comparisons=scored.run_paired_tests(seed),
        parts=parts,
        notes=notes,
        libraries=["sacrebleu"],
    )
