"""The steps of an export: trace, quantize, check against the PyTorch model, and report."""

from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any

from hfkit import progress, results
from hfkit.engine.backends.onnx_runtime import load_onnx_runner
from hfkit.engine.loading.checkpoints import Checkpoint
from hfkit.engine.loading.model_files import ONNX_NAME
from hfkit.errors import HfkitError
from hfkit.evaluation.builder import build_result
from hfkit.evaluation.comparability import compare_systems
from hfkit.metrics.registry import MetricLookup
from hfkit.options import ModelOptions
from hfkit.results import Result, Table
from hfkit.tasks.export import checks
from hfkit.tasks.export.directory import list_weights, write_directory_atomically
from hfkit.tasks.export.quantization import quantize_graph
from hfkit.tasks.export.source import ExportSource, load_source, trace_graph, write_metadata

_BOUNDED_METRICS = ("f1", "accuracy", "spearman")  # the first that a task has is its main metric
_MAX_METRIC_LOSS = 0.005
_DATA_CHARACTERS = 20_000  # of the rows on which the outputs and the throughput are compared
_GROSS_ERROR_RATIO = 10  # times the limit; it catches a graph that mishandles padding
_PAIR_SEPARATOR = " ‖ "  # in the `text` of a Result's items
_LIBRARIES = ("torch", "transformers", "onnx", "onnxruntime")


def export_model(
    checkpoint: Checkpoint,
    head: str | None,
    options: ModelOptions,
    output_directory: Path,
    *,
    precision: str,
    overwrite: bool,
    evaluate: Callable[[Any], Result] | None,
    get_metrics: MetricLookup,
    seed: int,
) -> Result:
    """Export `checkpoint`, whose head is `head`, and return its comparison with the original.

    `evaluate(model)` scores a model on the user's data, if there is any. Raises HfkitError, and
    writes nothing, if no graph in `precision` is within the error bounds.
    """
    source = load_source(checkpoint, head, options)
    baseline = evaluate(source.model) if evaluate else None  # bad data fails before the export
    calibration_rows, sample_rows = checks.read_sample_rows(source)
    rows = _select_data_rows(source, baseline) if baseline else sample_rows
    if baseline:
        rows.append(max(sample_rows, key=len))  # a long text is always checked
    feeds = checks.encode_rows(source, rows)
    expected = checks.compute_reference_outputs(source, feeds)
    progress.log_info(f"Exporting {checkpoint.name}")
    float_graph, notes = trace_graph(source), list(baseline.notes if baseline else ())
    calibrations = [checks.encode_rows(source, calibration_rows), []]

    with write_directory_atomically(output_directory, overwrite) as directory:
        write_metadata(source, precision, directory)
        exported = Checkpoint(str(output_directory), directory, None, [directory / ONNX_NAME])
        for calibration in calibrations if precision == "int8" else [None]:
            graph = float_graph if calibration is None else quantize_graph(float_graph, calibration)
            exported.weights[0].write_bytes(graph.SerializeToString())
            runner = load_onnx_runner(exported, options)
            actual = checks.compute_exported_outputs(runner, directory, rows)
            measure, error, limit = checks.measure_output_error(source, actual, expected, precision)
            violation = None
            # On labeled data, a classifier's metric supersedes the proxy for it.
            if baseline and head and precision == "int8":
                limit *= _GROSS_ERROR_RATIO
            if not error <= limit:
                violation = f"the mean output error ({measure}) is {error:.2g}, above {limit:g}"
            elif evaluate and baseline:
                result = _compare_results(evaluate(exported), baseline, get_metrics, seed)
                violation = _describe_metric_loss(result)
            if violation is None:
                break
            if not calibration:
                raise _build_bound_error(checkpoint.name, precision, violation, bool(baseline))
            notes.append(
                f"With int8 matmuls, {violation}. So only the stored weights are int8, and the "
                "model has the speed of float32."
            )
        weight_files = exported.weights, list_weights(checkpoint)
        sizes = [sum(path.stat().st_size for path in paths) / 1e6 for paths in weight_files]
        speeds = [checks.measure_throughput(item, feeds) for item in (runner, source.runner)]
    progress.log_info(f"Wrote {output_directory}")

    if not baseline:
        data = results.describe_data("the bundled samples", rows)
        result = build_result("export", data, libraries=_LIBRARIES)
        if precision == "int8":
            notes.append("Checked on the bundled sample texts. Add --data to measure your metric.")
    matmuls = "int8" if calibration else "float32"
    table = Table(
        f"Size, and speed and error on {len(rows)} texts",
        ["model", "matmuls", "MB", "texts/s", measure],
        [
            [exported.name, matmuls, round(sizes[0], 1), round(speeds[0]), float(f"{error:.2g}")],
            [checkpoint.name, "float32", round(sizes[1], 1), round(speeds[1]), None],
        ],
    )
    return replace(result, tables=[table], notes=notes)


def _select_data_rows(source: ExportSource, baseline: Result) -> list[checks.Row]:
    rows: list[checks.Row] = []
    step = 1 + sum(len(item["text"]) for item in baseline.items) // _DATA_CHARACTERS
    for item in baseline.items[::step]:
        texts = item["text"].split(_PAIR_SEPARATOR, 1)
        rows.append(tuple(texts) if len(texts) == 2 and "id2label" in source.fields else texts[0])
    return checks.add_prompt(source, rows)


def _compare_results(
    result: Result, baseline: Result, get_metrics: MetricLookup, seed: int
) -> Result:
    """Return the first systems of both results, without their timings, and the paired tests."""
    systems = []
    for system, name in ((result.systems[0], "exported"), (baseline.systems[0], "original")):
        metrics = {key: system.metrics[key] for key in get_metrics(result.task, system)}
        systems.append(replace(system, name=name, metrics=metrics))
    tests, _ = compare_systems(result.task, systems[0], systems[1], get_metrics, seed)
    return build_result(result.task, result.data, systems, comparisons=tests, libraries=_LIBRARIES)


def _describe_metric_loss(result: Result) -> str | None:
    key = next(key for key in _BOUNDED_METRICS if key in result.metrics)
    exported, original = (system.metrics[key].value or 0 for system in result.systems)
    if round(original - exported, 9) <= _MAX_METRIC_LOSS:
        return None
    return (
        f"{key} falls from {original:.4f} to {exported:.4f} on {result.data['rows']:,} rows, by "
        f"more than {_MAX_METRIC_LOSS}"
    )


def _build_bound_error(name: str, precision: str, violation: str, has_data: bool) -> HfkitError:
    next_step = "This architecture's graph does not reproduce it on padded batches."
    if precision == "int8":
        data_advice = "more rows in --data" if has_data else "--data, to check the metric instead"
        next_step = f"Omit --precision, or give {data_advice}."
    return HfkitError(f"{name} was not exported: in {precision}, {violation}. {next_step}")
