"""The detail tables of a text scoring result."""

import heapq

from hfkit.metrics.text import ScoredSystems
from hfkit.results import Table

_MAX_LISTED_SEGMENTS = 10  # for each pair of systems


def build_precision_recall_tables(scored: ScoredSystems, explain: bool) -> list[Table]:
    """Return a table of precision, recall and F, or no table if no metric has them.

    With `explain`, ROUGE is omitted, because its explanation shows the same values.
    """
    rows = []
    for key, metric in scored.metrics.items():
        prefix = key.removesuffix("_f1")
        if f"{prefix}_recall" in scored.metrics and not (explain and key.startswith("rouge")):
            keys = (f"{prefix}_precision", f"{prefix}_recall", key)
            for system in scored.systems:
                values = (round(system.metrics[name].value or 0, 4) for name in keys)
                rows.append([metric.label, system.name, *values])
    columns = ["metric", "system", "precision", "recall", "F"]
    return [Table("Precision and recall", columns, rows, len(scored.systems) > 1)] if rows else []


def build_difference_tables(scored: ScoredSystems) -> list[Table]:
    """Return, for each system after the first, the segments with the largest score difference."""
    primary_keys = [key for key, metric in scored.metrics.items() if metric.is_primary]
    if not primary_keys:
        return []
    key = "chrf" if "chrf" in primary_keys else primary_keys[0]  # chrF is most stable per segment
    metric, (baseline, *systems) = scored.metrics[key], scored.systems
    tables = []
    for system in systems:
        item_pairs = zip(baseline.items, system.items, strict=True)
        rows = [
            [a["id"] + 1, a["references"][0], a["text"], b["text"], b[key] - a[key]]
            for a, b in item_pairs
            if a[key] != b[key]
        ]
        rows = heapq.nlargest(_MAX_LISTED_SEGMENTS, rows, key=lambda row: abs(row[-1]))
        rows = [[*cells, round(gain, metric.digits)] for *cells, gain in rows]
        columns = ["row", "reference", baseline.name, system.name, f"{metric.label} gain"]
        tables.append(Table(f"Where {system.name} differs most", columns, rows, page_only=True))
    return tables
