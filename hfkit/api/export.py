"""Exporting a model to ONNX, for deployment on a CPU."""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from hfkit.api.evaluate import evaluate
from hfkit.api.sts import sts
from hfkit.data.hub import check_exists
from hfkit.engine.loading.checkpoints import (
    HEADS,
    Checkpoint,
    find_checkpoint,
    get_architecture,
    reject_export,
)
from hfkit.engine.loading.model_files import check_onnx_installed
from hfkit.engine.loading.sentence_transformers import find_embedder
from hfkit.errors import InputError, check_choice
from hfkit.options import (
    INPUT_KEYWORDS,
    InputOptions,
    ModelOptions,
    accept_keywords,
    list_keywords,
    select_keywords,
)
from hfkit.results import Result
from hfkit.tasks.export.directory import check_model_size, check_output_directory
from hfkit.tasks.registry import get_system_metrics

PRECISIONS = ("float32", "int8")
_LOADING_KEYWORDS = list_keywords(ModelOptions, exclude=["device", "precision", "max_memory"])


@accept_keywords(INPUT_KEYWORDS, _LOADING_KEYWORDS)
def export(
    model: str | os.PathLike[str],
    out: str | os.PathLike[str],
    *,
    precision: str = "float32",
    data: Any = None,
    text: str | int | Sequence[str | int] | None = None,
    label: str | int | Sequence[str | int] | None = None,
    label_map: Mapping[Any, Any] | str | Sequence[str] | None = None,
    overwrite: bool = False,
    seed: int = 0,
    **options: Any,
) -> Result:
    """Write a classifier, tagger or embedding model to the directory `out` as ONNX.

    `model` is a Hub id or a directory, and `precision` is `float32` or `int8`. The result has a
    table of the size, speed and output error. With `data`, which is read as in `evaluate` or `sts`,
    it also has the metrics of the export and of the original, and their paired tests. An export
    outside the bounds of docs/export.md raises HfkitError, and nothing is written.
    """
    check_choice("--precision", precision, PRECISIONS)
    check_onnx_installed("onnx", "onnxruntime", "onnxscript")
    output_directory = Path(out).expanduser()
    check_output_directory(output_directory, overwrite)
    data_options: dict[str, Any] = {"text": text, "label": label, "label_map": label_map}
    data_options |= select_keywords(InputOptions, options)
    data_options = {name: value for name, value in data_options.items() if value is not None}
    if data is None and data_options:
        raise InputError(f"--{min(data_options).replace('_', '-')} requires --data.")
    if isinstance(data, str | os.PathLike):
        check_exists(str(data))  # before the model is downloaded
    model_options = ModelOptions("cpu", **select_keywords(ModelOptions, options))
    checkpoint, head = _find_exportable_model(model, model_options)
    if head is None and label_map is not None:
        raise InputError("--label-map does not apply to an embedding model.")

    def evaluate_model(candidate: Any) -> Result:
        if head:
            return evaluate(candidate, data, seed=seed, **data_options)
        return sts(data, "contrastive", model=candidate, seed=seed, **data_options)

    from hfkit.tasks.export.pipeline import export_model

    return export_model(
        checkpoint, head, model_options, output_directory, precision=precision, overwrite=overwrite,
        evaluate=None if data is None else evaluate_model, get_metrics=get_system_metrics,
        seed=seed,
    )  # fmt: skip


def _find_exportable_model(model: Any, options: ModelOptions) -> tuple[Checkpoint, str | None]:
    """Return the checkpoint and its head, which is None for an embedding model."""
    if not isinstance(model, str | os.PathLike):
        raise InputError(
            f"Expected a Hub id or a directory, got {type(model).__name__}. Save the model first."
        )
    checkpoint = find_checkpoint(model, options)
    reject_export(checkpoint)
    check_model_size(checkpoint)
    architecture = get_architecture(checkpoint)
    for head in (HEADS["classification"], HEADS["entities"]):
        if head in architecture:
            return checkpoint, head
    checkpoint = find_embedder(model, options)
    is_encoder = architecture.endswith(("Model", "ForMaskedLM")) and "LMHead" not in architecture
    if not (is_encoder or (checkpoint.directory / "modules.json").is_file()):
        raise InputError(
            f"{checkpoint.name} is a {architecture or 'model of unknown type'}. Choose a text "
            "classifier, a token classifier (NER) or an embedding model to export."
        )
    return checkpoint, None
