"""The model card. It is publishable, so it contains no user text, path or secret."""

import json
from dataclasses import dataclass, replace
from pathlib import PurePath
from typing import Any

from hfkit.data.load import FALLBACK_SAMPLE_NAME
from hfkit.results import Result

_FALLBACK_WARNING = (
    " The default dataset was unavailable, so training fell back to this built-in sample. "
    "The model is only a demo."
)


@dataclass(frozen=True)
class ModelCardUsage:
    """The usage example and Hub metadata of a model card."""

    pipeline_tag: str
    code: str  # Python, in which MODEL_PATH is replaced by the name of the run directory
    library_name: str = "transformers"


def render_model_card(
    title: str, result: Result, settings: dict[str, Any], usage: ModelCardUsage, leak_count: int
) -> str:
    """Return the Markdown of a run's README.md, from its redacted `result` and `settings`.

    `leak_count` is the number of test rows that are also training rows.
    """
    base_model, data = settings["model"]["id"], settings["data"]
    front_matter = {"library_name": usage.library_name, "pipeline_tag": usage.pipeline_tag}
    if "language" in settings:
        front_matter["language"] = settings["language"]
    if settings["model"]["revision"]:  # only a Hub model has one
        front_matter["base_model"] = base_model
    else:
        base_model = PurePath(base_model).name
    method = "trained from scratch" if settings.get("from_scratch") else "fine-tuned"
    if "teacher" in settings:
        method += " by distillation"
    data_name = PurePath(data["name"]).name  # drops a local path, and the owner of a Hub dataset
    leak_note = f" {leak_count:,} of the test rows are also in the training data."

    names = {system.name: system.name for system in result.systems}
    names[result.systems[0].name] = title
    public_result = replace(
        result,
        systems=[replace(s, name=names[s.name], signature="") for s in result.systems],
        comparisons=[replace(c, a=names[c.a], b=names[c.b]) for c in result.comparisons],
    )
    # Other fields can hold paths, or the private names of an experiment tracker.
    listed = {key: settings[key] for key in ("tune", "loss", "optimizer") if key in settings}
    listed |= {k: v for k, v in settings["arguments"].items() if isinstance(v, int | float)}
    return "\n".join(
        [
            "---",
            *(f"{key}: {json.dumps(value)}" for key, value in front_matter.items()),
            "---",
            "",
            f"# {title}",
            "",
            f"`{base_model}`, {method} with hfkit on `{data_name}`: {data['rows']:,} training rows."
            + (_FALLBACK_WARNING if data_name == FALLBACK_SAMPLE_NAME else ""),
            "",
            "```python",
            usage.code.replace("MODEL_PATH", json.dumps(title)),
            "```",
            "",
            f"## Results on {result.data['rows']:,} test rows",
            "",
            public_result.to_markdown().rstrip(),
            "",
            "These metrics may not generalize to text that differs from the test set."
            + (leak_note if leak_count else ""),
            "",
            "## Training",
            "",
            "| Setting | Value |",
            "| --- | --- |",
            *(f"| {key} | {value} |" for key, value in listed.items()),
            "",
        ]
    )
