"""Modules of the `evaluate` library. They execute code, so they run only on explicit request."""

from numbers import Real
from pathlib import Path
from typing import Any

from hfkit.errors import HfkitError, InputError, format_first_line
from hfkit.metrics.base import Corpus, MetricOptions, MetricScores, SegmentValues
from hfkit.stats import Metric, build_mean_metric

PREFIX = "evaluate:"


def compute_scores(names: list[str], corpus: Corpus, options: MetricOptions) -> MetricScores:
    """Run the modules in `names`, each `evaluate:ID` or `evaluate:PATH`, on every system.

    A scalar output becomes a corpus score, and a list with a number per segment becomes segment
    values. Other outputs are ignored.
    """
    values: SegmentValues = [{} for _ in corpus.systems]
    corpus_scores: list[dict[str, float]] = [{} for _ in corpus.systems]
    for name in names:
        module_id = name.removeprefix(PREFIX)
        module = _load_module(module_id)
        inputs = _build_inputs(module_id, module, corpus)
        for hypotheses, columns, scores in zip(corpus.systems, values, corpus_scores, strict=True):
            try:
                output = module.compute(predictions=hypotheses, **inputs)
            except Exception as error:
                raise HfkitError(
                    f"The module {module_id} failed: {format_first_line(error)}."
                ) from error
            for key, value in (output if isinstance(output, dict) else {"score": output}).items():
                key = f"{Path(module_id).stem}.{key}"
                if isinstance(value, Real):
                    scores[key] = float(value)
                elif _is_per_segment(key, value, len(hypotheses)):
                    columns[key] = list(map(float, value))
    if not values[0] and not corpus_scores[0]:
        raise HfkitError(f"{', '.join(names)} returned no numeric values.")
    return MetricScores(
        {"per_segment": list(values[0])}, names, values, corpus_scores=corpus_scores
    )


def get_metrics(settings: dict[str, Any]) -> dict[str, Metric]:
    """Return the mean over segments of each output in `settings["per_segment"]`."""
    return {key: build_mean_metric(key, key) for key in settings["per_segment"]}


def _is_per_segment(key: str, value: Any, segment_count: int) -> bool:
    # BLEU-like modules return a value per n-gram order, which is ambiguous with 4 segments.
    is_per_order = key.endswith((".precisions", ".counts", ".totals"))
    has_segment_count = hasattr(value, "__len__") and len(value) == segment_count
    return has_segment_count and not is_per_order and all(isinstance(x, Real) for x in value)


def _load_module(module_id: str) -> Any:
    import evaluate

    try:
        return evaluate.load(module_id, keep_in_memory=True)
    except Exception as error:
        raise InputError(
            f"Cannot load the module {module_id}: {format_first_line(error)}."
        ) from error


def _build_inputs(module_id: str, module: Any, corpus: Corpus) -> dict[str, Any]:
    """Return the references and sources in a format that `module.features` declares."""
    schemas = module.features if isinstance(module.features, list) else [module.features]
    inputs: dict[str, Any] = {}
    if "references" in schemas[0]:
        if any(hasattr(schema["references"], "feature") for schema in schemas):
            inputs["references"] = corpus.references
        elif (reference_count := len(corpus.reference_columns)) > 1:
            raise InputError(
                f"The module {module_id} accepts 1 reference per segment, not {reference_count}."
            )
        else:
            inputs["references"] = corpus.first_references
    if "sources" in schemas[0]:
        if corpus.sources is None:
            raise InputError(f"The module {module_id} requires the source texts: add --src.")
        inputs["sources"] = corpus.sources
    return inputs
