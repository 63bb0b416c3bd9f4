"""The one result type that every task returns."""

from __future__ import annotations

import hashlib
import json
import os
import re
import sys
from collections.abc import Iterable
from dataclasses import dataclass, field, is_dataclass
from functools import cache
from importlib.metadata import version
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

from hfkit.errors import InputError, format_first_line

if TYPE_CHECKING:
    import pandas

FORMAT = 1
_STRING_OR_NON_FINITE = re.compile(r'("(?:[^"\\]++|\\.)*+")|NaN|-?Infinity')
_get_version = cache(version)  # each lookup searches the file system

Item = dict[str, Any]


@dataclass(frozen=True)
class Estimate:
    """A metric value and its 95% bootstrap confidence interval. None means undefined."""

    value: float | None
    low: float | None = None
    high: float | None = None


@dataclass(frozen=True)
class System:
    """One model, hypothesis file or baseline. Its metrics can be recomputed from `items`."""

    name: str
    model: dict[str, Any] | None
    settings: dict[str, Any]
    signature: str
    metrics: dict[str, Estimate]
    items: list[Item] = field(repr=False)


@dataclass(frozen=True)
class Comparison:
    """A paired test. `difference` is the metric value of `a` minus that of `b`."""

    a: str
    b: str
    metric: str
    difference: float | None
    p_value: float | None


@dataclass(frozen=True)
class Table:
    """A titled table of strings and numbers. None is a missing value."""

    title: str
    columns: list[str]
    rows: list[list[Any]]
    page_only: bool = False  # shown in the HTML report, but not in the terminal


@dataclass(frozen=True)
class Figure:
    """The data of a plot. docs/results.md gives the fields of each kind."""

    kind: Literal["text", "bars", "curve", "scatter", "heatmap"]
    title: str
    data: dict[str, Any]

    @staticmethod
    def from_estimates(title: str, estimates: dict[str, Estimate]) -> Figure:
        """Return a bar plot with confidence intervals. The keys of `estimates` label the bars."""
        data = {
            "labels": list(estimates),
            "values": [estimate.value for estimate in estimates.values()],
            "low": [estimate.low for estimate in estimates.values()],
            "high": [estimate.high for estimate in estimates.values()],
        }
        return Figure("bars", title, data)


@dataclass(frozen=True, repr=False)
class Result:
    """The output of a command. `systems` lists the user's models, then the baselines."""

    task: str
    systems: list[System]
    data: dict[str, Any]
    comparisons: list[Comparison] = field(default_factory=list)
    tables: list[Table] = field(default_factory=list)
    figures: list[Figure] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    versions: dict[str, str] = field(default_factory=dict)

    @property
    def metrics(self) -> dict[str, Estimate]:
        """The first system's metrics; empty if nothing was scored."""
        return self.systems[0].metrics if self.systems else {}

    @property
    def items(self) -> list[Item]:
        """The first system's per-item values; empty if nothing was scored."""
        return self.systems[0].items if self.systems else []

    def to_dict(self) -> dict[str, Any]:
        """Return the content of `to_json` as dicts and lists."""
        return json.loads(self.to_json())

    def to_json(self) -> str:
        """Return the result as strict JSON, in which NaN and infinity are null."""
        text = json.dumps(
            {"format": FORMAT, **vars(self)},
            ensure_ascii=False,
            default=lambda value: vars(value) if is_dataclass(value) else list(value),
        )
        if "NaN" in text or "Infinity" in text:
            return _STRING_OR_NON_FINITE.sub(lambda match: match[1] or "null", text)
        return text

    def to_pandas(self, items: bool = False) -> pandas.DataFrame:
        """Return a row per system and metric or, with `items`, per system and item."""
        import pandas

        if items:
            rows = [
                {"system": system.name, **item} for system in self.systems for item in system.items
            ]
        else:
            rows = [
                {"system": system.name, "metric": key, **vars(estimate)}
                for system in self.systems
                for key, estimate in system.metrics.items()
            ]
        return pandas.DataFrame(rows)

    def to_html(self) -> str:
        """Return a self-contained HTML report."""
        from hfkit.report.html import render_html

        return render_html(self)

    def to_markdown(self) -> str:
        """Return the summary as a Markdown table."""
        from hfkit.report.markup import render_markdown

        return render_markdown(self)

    def to_latex(self) -> str:
        """Return the summary as a LaTeX table, which requires the booktabs package."""
        from hfkit.report.markup import render_latex

        return render_latex(self)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the result in the format of the suffix of `path`; docs/results.md lists them."""
        from hfkit.report.export import save_result

        save_result(self, Path(path))

    @staticmethod
    def load(path: str | os.PathLike[str]) -> Result:
        """Read a result from a JSON file or a run directory."""
        path = Path(path, "result.json") if Path(path).is_dir() else path
        try:
            stored = json.loads(Path(path).read_bytes())
            format_version = stored.pop("format")
            if format_version == FORMAT:
                return _from_dict(stored)
        except OSError as error:
            raise InputError(f"Cannot read {path}: {error.strerror}.") from error
        except (ValueError, KeyError, TypeError, AttributeError) as error:
            raise InputError(
                f"{path} is not an hfkit result ({format_first_line(error)}). Save one with --out."
            ) from error
        raise InputError(f"{path} is in result format {format_version}. Upgrade hfkit to read it.")

    def __repr__(self) -> str:
        from hfkit.report.terminal import render_text

        return render_text(self)

    def _repr_html_(self) -> str:
        from hfkit.report.html import render_html

        return render_html(self, fragment=True)


def get_versions(*libraries: str) -> dict[str, str]:
    """Return the versions of Python, hfkit and the installed distributions in `libraries`."""
    python = ".".join(map(str, sys.version_info[:3]))
    return {"python": python, **{name: _get_version(name) for name in ("hfkit", *libraries)}}


def format_signature(model: dict[str, Any] | None, settings: dict[str, Any]) -> str:
    """Return the model and the settings that affect the metrics as one line. None is omitted."""
    parts = []
    if model:
        revision = f"@{model['revision'][:8]}" if model.get("revision") else ""
        parts.append(f"model:{model['id']}{revision}")
    for name, value in settings.items():
        if isinstance(value, bool):
            parts.append(f"{name}:{'yes' if value else 'no'}")
        elif value is not None:
            parts.append(f"{name}:{value}")
    return "|".join(parts)


def describe_data(name: str, rows: list[Any]) -> dict[str, Any]:
    """Return a Result's `data`. Equal fingerprints mean equal rows in the same order."""
    return {"name": name, "fingerprint": compute_rows_fingerprint(rows), "rows": len(rows)}


def compute_rows_fingerprint(rows: Iterable[Any]) -> str:
    """Return a hash of the JSON array of `rows`, without building that array in memory."""
    digest, separator, iterator = hashlib.sha256(b"["), "", iter(rows)
    while chunk := list(islice(iterator, 1000)):
        digest.update((separator + json.dumps(chunk)[1:-1]).encode())
        separator = ", "
    digest.update(b"]")
    return digest.hexdigest()[:16]


def deduplicate_names(names: list[str]) -> list[str]:
    """Append a counter to repeated names, since comparisons refer to systems by name."""
    return [
        name if names.count(name) == 1 else f"{name} ({names[: index + 1].count(name)})"
        for index, name in enumerate(names)
    ]


def _from_dict(stored: dict[str, Any]) -> Result:
    for system in stored["systems"]:
        system["metrics"] = {key: Estimate(**fields) for key, fields in system["metrics"].items()}
    classes = {"systems": System, "comparisons": Comparison, "tables": Table, "figures": Figure}
    for key, entry_class in classes.items():
        stored[key] = [entry_class(**fields) for fields in stored[key]]
    return Result(**stored)
