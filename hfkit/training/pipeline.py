"""The stages of a training run: audit, train, save, evaluate."""

from contextlib import nullcontext
from dataclasses import replace
from typing import Any

from accelerate.utils import broadcast_object_list

from hfkit import progress, results, stats
from hfkit.data.labeled import LabeledDataset, describe_examples
from hfkit.data.overlap import write_training_hashes
from hfkit.data.splits import DatasetSplits
from hfkit.engine.distributed import wait_for_processes
from hfkit.engine.loading.hf_logging import suppress_hf_logging
from hfkit.errors import InputError
from hfkit.evaluation.builder import build_baseline_warnings, build_result
from hfkit.metrics.registry import MetricLookup, get_command_metrics
from hfkit.results import Result, Table
from hfkit.training import run_directory
from hfkit.training.arguments import get_training_precision
from hfkit.training.curves import build_learning_curves
from hfkit.training.model_card import render_model_card
from hfkit.training.redaction import redact_result, redact_settings
from hfkit.training.run_directory import RunDirectory
from hfkit.training.spec import PreparedRun


def run_training(
    prepared: PreparedRun,
    run: RunDirectory,
    dry_run: bool,
    get_metrics: MetricLookup = get_command_metrics,
) -> Result:
    """Train the model, save it in `run`, and return its test result.

    With `dry_run`, nothing is written, and the result holds only the audit and a time estimate.
    """
    spec, trainer, data = prepared.spec, prepared.trainer, prepared.spec.data
    data_info = describe_examples(data.name, data.train + data.validation)
    data_info["rows"] = len(data.train)
    settings: dict[str, Any] = prepared.settings | {
        "data": data_info,
        "test": {"fingerprint": describe_examples(data.test_name, data.test)["fingerprint"]},
        "processes": progress.get_world_size(),
    }
    if trainer:
        settings["precision"] = get_training_precision(trainer.args)
    elif progress.get_world_size() > 1:
        raise InputError("An n-gram model trains in one process. Run this without a launcher.")
    [run] = broadcast_object_list([run])  # all processes use the directory that rank 0 selected
    if run.resume:
        run_directory.check_resume_settings(run, settings)
        if run.result_path.exists():
            progress.log_info(f"{run.path} is already finished.")
            has_report = run.private_result_path.exists()
            return Result.load(run.private_result_path if has_report else run.result_path)

    parts = [*prepared.audit_tables, *spec.figures]
    preview = build_result(spec.task, data_info, parts=parts, libraries=())  # type: ignore[arg-type]
    can_estimate = trainer and not trainer.is_fsdp_enabled  # whose model is not sharded yet
    notes = [*prepared.notes, _format_time_estimate(prepared)] if can_estimate else prepared.notes
    if dry_run:
        return replace(preview, notes=notes)
    progress.log_info(f"{preview}\n")
    for note in notes:
        progress.warn_once(note)

    is_main_process = progress.is_main_process()
    with run_directory.lock_run_directory(run, settings) if is_main_process else nullcontext():
        if spec.prepare_data:
            spec.prepare_data()
        if trainer:
            from hfkit.training.trainer import run_trainer

            run_trainer(trainer, run)
        if is_main_process:
            with run_directory.convert_save_errors(run.path), suppress_hf_logging():
                prepared.save_model(run.export_directory)
                run_directory.install_model(run)
            if isinstance(data, LabeledDataset):
                write_training_hashes(run.path, data.train, settings["model"]["id"])
        wait_for_processes()
        result = spec.evaluate_model(run)
        metrics = get_metrics(result.task, result.systems[0])
        result = _add_training_details(result, prepared, metrics)
        if is_main_process:
            _write_reports(
                run, result, prepared, settings, build_baseline_warnings(result, metrics)
            )
            progress.log_info(
                f"Saved the model in {run.path}; its report is {run.report}/index.html"
            )
    wait_for_processes()
    return Result.load(run.private_result_path)


def _write_reports(
    run: RunDirectory,
    result: Result,
    prepared: PreparedRun,
    settings: dict[str, Any],
    warnings: list[str],
) -> None:
    """Add the baseline `warnings` to `result`, and write it and the model card."""
    model_card = render_model_card(
        run.path.resolve().name,
        redact_result(result, settings, warnings, run.allowlist),
        redact_settings(settings, run.allowlist),
        prepared.spec.usage,
        sum(prepared.spec.data.find_leaks("test")),
    )
    result = replace(result, notes=[*result.notes, *warnings])
    run_directory.finalize_run(run, result, model_card, warnings)


def _format_time_estimate(prepared: PreparedRun) -> str:
    from hfkit.training.trainer import count_training_steps, estimate_training_seconds

    trainer = prepared.trainer
    minutes = round(estimate_training_seconds(trainer, prepared.spec.row_lengths) / 60)
    return (
        f"Training {prepared.settings['model']['id']} on {trainer.args.device.type} for "
        f"{progress.pluralize(count_training_steps(trainer), 'step')} takes about "
        f"{progress.pluralize(max(1, minutes), 'minute')}."
    )


def _add_training_details(
    result: Result, prepared: PreparedRun, metrics: dict[str, stats.Metric]
) -> Result:
    """Add the audit, the learning curves and the training settings of the first system."""
    trainer, settings = prepared.trainer, prepared.settings
    tables = [*_build_nonoverlap_tables(prepared.spec.data, result, metrics), *result.tables]
    audit_tables = [replace(table, page_only=True) for table in prepared.audit_tables]
    notes = [*prepared.notes, *result.notes]
    if not trainer:
        return replace(result, tables=[*tables, *audit_tables], notes=notes)
    best_step = trainer.state.best_global_step if trainer.args.load_best_model_at_end else None
    selected_step = (
        f"step {best_step:,}, the best on the validation rows" if best_step else "the last step"
    )
    training_settings: dict[str, Any] = {
        key: settings[key] for key in ("tune", "loss") if key in settings
    }
    if "teacher" in settings:
        training_settings["teacher"] = settings["teacher"]["id"]
    training_settings |= {"step": best_step or trainer.state.global_step, "seed": trainer.args.seed}
    training_signature = results.format_signature(
        settings["model"], training_settings | {"precision": get_training_precision(trainer.args)}
    )
    origin = "from scratch as" if settings.get("from_scratch") else "from"
    system, *baselines = result.systems
    system = replace(
        system,
        settings=system.settings | training_settings,
        signature=f"{system.signature}; trained {origin} {training_signature}",
    )
    curve_table, curve_plots = build_learning_curves(trainer.state.log_history)
    return replace(
        result,
        systems=[system, *baselines],
        tables=[*tables, curve_table, *audit_tables],
        figures=curve_plots + result.figures,
        notes=[*notes, f"Kept the weights of {selected_step}."],
    )


def _build_nonoverlap_tables(
    data: DatasetSplits, result: Result, all_metrics: dict[str, stats.Metric]
) -> list[Table]:
    """Return a table of the primary metrics on the unseen test rows, if only some are unseen."""
    indices = [index for index, is_leaked in enumerate(data.find_leaks("test")) if not is_leaked]
    if len(indices) in (0, len(data.test)):
        return []
    metrics = {key: metric for key, metric in all_metrics.items() if metric.is_primary}
    rows = []
    for system in result.systems:
        values = stats.compute_metric_values(metrics, [system.items[index] for index in indices])
        rows.append([system.name, *(round(values[key], metrics[key].digits) for key in metrics)])
    title = f"On the {len(indices):,} test rows that are not in the training data"
    return [Table(title, ["system", *(metric.label for metric in metrics.values())], rows)]
