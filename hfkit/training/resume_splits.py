"""Recreate the splits of a stored run, so that it can be resumed."""

from collections.abc import Callable
from typing import TypeVar

from hfkit.data.labeled import describe_examples
from hfkit.data.splits import DatasetSplits, use_exact_keys
from hfkit.training.run_directory import RunDirectory, _read_settings

SplitsT = TypeVar("SplitsT", bound=DatasetSplits)


def load_run_splits(run: RunDirectory, load_splits: Callable[[], SplitsT]) -> SplitsT:
    """Return the result of `load_splits`, grouped by exact text if the resumed `run` was.

    A run directory does not record the grouping, so its data fingerprint identifies it.
    """
    splits = load_splits()
    if not run.resume:
        return splits
    # A run that ranks several models has a subdirectory for each.
    paths = [run.settings_path, *run.path.glob(f"*/{run.settings_path.name}")]
    stored = [(_read_settings(path) or {}).get("data", {}).get("fingerprint") for path in paths]

    def matches_run(data: DatasetSplits) -> bool:
        return describe_examples("", data.train + data.validation)["fingerprint"] in stored

    if not any(stored) or matches_run(splits):
        return splits
    with use_exact_keys():
        exact_splits = load_splits()
    return exact_splits if matches_run(exact_splits) else splits
