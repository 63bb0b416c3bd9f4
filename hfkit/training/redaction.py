"""Allowlists for the files of a run directory outside report/, which users publish.

A key, table or plot stays in report/ unless it is listed here or in its task's Allowlist.
Local paths are reduced to their last component. Class names and the source prefix are kept: the
model cannot be used without them. So is the base model of a PEFT adapter, even if it is a path.
"""

import json
import os
import re
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path, PurePosixPath, PureWindowsPath
from typing import Any

from hfkit.files import write_text
from hfkit.results import Item, Result, System, deduplicate_names, format_signature

# Keys of a system's settings and of settings.json, at any depth.
_SETTING_KEYS = frozenset(
    # Training
    "task problem classes language tune loss optimizer step seed processes "
    "from_scratch shape vocabulary precision precision_error "
    # Inference
    "window max_length context stride "
    "start_token end_token protocol direction source target summarize prefix engine beams "
    "length_penalty no_repeat_ngram min_length split_above "
    # Text metrics
    "bleu smooth_method smooth_value max_ngram_order tokenize lowercase chrf beta rouge tok stem "
    "sentences skip text normalize vowel_marks "
    # Models trained from scratch
    "design models parts arch tokenizer add_k width hidden layers heads positions negative "
    "min_count epochs workers".split()
)
# The string fields of TrainingArguments that are enumerations. Others hold paths or tracker names.
_ENUM_ARGUMENTS = (
    "optim", "lr_scheduler_type", "eval_strategy", "save_strategy", "logging_strategy",
    "metric_for_best_model", "train_sampling_strategy", "batch_sampler",
)  # fmt: skip
# The per-row values from which `compare` recomputes the metrics.
_ITEM_KEYS = re.compile(
    r"id|tokens|words|chars|bytes|nll|(bleu|chrf)(_statistics)?"
    r"|rouge(1|2|L|Lsum)(_precision|_recall)?"
)
_TABLE_TITLES = re.compile(
    r"Data( \([a-z-]+\))?|Audit|Learning curve"
    r"|On the [\d,]+ test rows that are not in the training data"
)
_PLOT_TITLES = ("Loss", "Validation", "Validation loss")


@dataclass(frozen=True)
class Allowlist:
    """The exact names that one task publishes, besides the shared ones above.

    List only what can hold no path and no user text.
    """

    setting_keys: tuple[str, ...] = ()
    item_keys: tuple[str, ...] = ()
    table_titles: tuple[str, ...] = ()
    plot_titles: tuple[str, ...] = ()


def redact_result(
    result: Result, settings: Mapping[str, Any], notes: Sequence[str], allowlist: Allowlist
) -> Result:
    """Return the publishable part of `result`.

    `settings` are the run's, and name the base model and the teacher. `notes` replace the result's
    notes, which can contain file paths, column names and excerpts of the data.
    """
    names = [system.name for system in result.systems]
    public_names = dict(zip(names, deduplicate_names(list(map(_strip_path, names))), strict=True))
    models = [system.model for system in result.systems]
    models += [settings.get("model"), settings.get("teacher")]
    public_ids = {model["id"]: _redact_model(model)["id"] for model in models if model}
    tables = [
        table
        for table in result.tables
        if _TABLE_TITLES.fullmatch(table.title) or table.title in allowlist.table_titles
    ]
    return Result(
        task=result.task,
        systems=[
            replace(_redact_system(system, public_ids, allowlist), name=public_names[system.name])
            for system in result.systems
        ],
        data=_redact_data(result.data),
        comparisons=[
            replace(comparison, a=public_names[comparison.a], b=public_names[comparison.b])
            for comparison in result.comparisons
        ],
        tables=[
            replace(table, rows=[[public_names[name], *cells] for name, *cells in table.rows])
            if table.columns[0] == "system"
            else table
            for table in tables
        ],
        figures=[
            figure
            for figure in result.figures
            if figure.title in _PLOT_TITLES + allowlist.plot_titles
        ],
        notes=list(notes),
        versions=result.versions,
    )


def redact_settings(settings: Mapping[str, Any], allowlist: Allowlist) -> dict[str, Any]:
    """Return the publishable part of a run's settings."""
    allowed_keys = _SETTING_KEYS.union(allowlist.setting_keys)
    public: dict[str, Any] = {}
    for key, value in settings.items():
        if key in ("model", "teacher"):
            public[key] = _redact_model(value)
        elif key in ("data", "test"):
            public[key] = _redact_data(value)
        elif key == "config":
            public[key] = _remove_paths(value)
        elif key == "arguments":
            public[key] = {
                name: argument
                for name, argument in value.items()
                if isinstance(argument, int | float | None) or name in _ENUM_ARGUMENTS
            }
        elif key in allowed_keys:
            public[key] = _filter_keys(value, allowed_keys)
    return public


def redact_model_configs(model_directory: Path) -> None:
    """Remove the paths that the libraries copy from the base model into its config files.

    Each architecture and tokenizer has its own keys, so these files are filtered by value.
    """
    for path in model_directory.rglob("*config*.json"):
        if path.name == "adapter_config.json":
            continue
        config = json.loads(path.read_bytes())
        if (public_config := _remove_paths(config)) != config:
            write_text(path, json.dumps(public_config, indent=2, ensure_ascii=False) + "\n")


def _redact_system(system: System, public_ids: Mapping[str, str], allowlist: Allowlist) -> System:
    settings = _filter_keys(system.settings, _SETTING_KEYS.union(allowlist.setting_keys))
    if teacher := system.settings.get("teacher"):
        settings["teacher"] = public_ids[teacher]
    signature = system.signature
    for key, value in system.settings.items():
        if key not in settings and value is not None:
            signature = signature.replace(f"|{format_signature(None, {key: value})}", "")
    for model_id in sorted(public_ids, key=len, reverse=True):
        for key in ("model", "teacher"):
            signature = signature.replace(f"{key}:{model_id}", f"{key}:{public_ids[model_id]}")
    model = _redact_model(system.model) if system.model else None
    items = [_redact_item(item, allowlist) for item in system.items]
    return System(system.name, model, settings, signature, system.metrics, items)


def _redact_item(item: Item, allowlist: Allowlist) -> Item:
    return {
        key: value
        for key, value in item.items()
        if key in allowlist.item_keys or _ITEM_KEYS.fullmatch(key)
    }


def _redact_model(model: Mapping[str, Any]) -> dict[str, Any]:
    """Only a Hub model has a revision; any other id may be a path."""
    revision = model["revision"]
    return {"id": model["id"] if revision else _strip_path(model["id"]), "revision": revision}


def _redact_data(data: Mapping[str, Any]) -> dict[str, Any]:
    public = _filter_keys(data, ("name", "rows", "fingerprint"))
    return public | {"name": _strip_path(data["name"])} if "name" in data else public


def _filter_keys(value: Any, allowed_keys: Collection[str]) -> Any:
    if isinstance(value, Mapping):
        return {k: _filter_keys(v, allowed_keys) for k, v in value.items() if k in allowed_keys}
    if isinstance(value, list):
        return [_filter_keys(element, allowed_keys) for element in value]
    return value


def _strip_path(name: str) -> str:
    """Return the last component of a path. `abspath` gives "." and ".." a name."""
    return Path(os.path.abspath(name)).name  # noqa: PTH100


def _remove_paths(config: Any) -> Any:
    """Drop the entries that name the source model or hold an absolute path."""
    if isinstance(config, list):
        return [_remove_paths(element) for element in config if not _is_absolute_path(element)]
    if not isinstance(config, dict):
        return config
    public = {}
    for key, value in config.items():
        # A label, a token or a prompt can look like a path, as the entity type /person/artist does.
        if re.search(r"label|token(s|s_decoder)?$|^prompts$|^hfkit$", str(key)):
            public[key] = value
        elif not (str(key).endswith("name_or_path") or _is_absolute_path(value)):
            public[key] = _remove_paths(value)
    return public


def _is_absolute_path(value: Any) -> bool:
    if not isinstance(value, str):
        return False
    paths = PurePosixPath(value), PureWindowsPath(value)
    return any(path.is_absolute() and len(path.parts) > 1 for path in paths)
