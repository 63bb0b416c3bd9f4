"""Learning curves from Trainer's log history."""

from hfkit.results import Figure, Table

TRAINING_LOSS, VALIDATION_LOSS = "training loss", "validation loss"
_SERIES_NAMES = {
    "loss": TRAINING_LOSS,
    "eval_loss": VALIDATION_LOSS,
    "eval_nll": VALIDATION_LOSS,  # the exact mean over tokens, which replaces eval_loss if logged
    "eval_accuracy": "validation accuracy",
    "eval_macro_f1": "validation macro-F1",
    "eval_f1": "validation F1",
    "eval_pearson": "validation Pearson",
    "eval_spearman": "validation Spearman",
    "eval_top1": "validation top-1",
}


def build_learning_curves(log_history: list[dict[str, float]]) -> tuple[Table, list[Figure]]:
    """Return the table of metrics by step, and the plots of the losses and the other metrics."""
    series = {
        name: points
        for key, name in _SERIES_NAMES.items()
        if (points := {entry["step"]: entry[key] for entry in log_history if key in entry})
    }
    plots = []
    for title, is_loss in (("Loss", True), ("Validation", False)):
        lines = [
            {"name": name, "x": list(points), "y": list(points.values())}
            for name, points in series.items()
            if name.endswith("loss") == is_loss
        ]
        if lines:
            plots.append(Figure("curve", title, {"series": lines, "x_axis": "step"}))

    training_losses = series.pop(TRAINING_LOSS, {})
    # One row per evaluation or, without a validation split, per five logged losses.
    steps = sorted(next(iter(series.values()), None) or list(training_losses)[::-5])
    rows = []
    for start, end in zip([0, *steps], steps, strict=False):
        losses = [loss for step, loss in training_losses.items() if start < step <= end]
        mean_loss = round(sum(losses) / len(losses), 3) if losses else None
        rows.append([end, mean_loss, *(round(points[end], 3) for points in series.values())])
    return Table("Learning curve", ["step", TRAINING_LOSS, *series], rows), plots
