"""The arguments of `evaluate`, and the data steps that all tasks share."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any

from hfkit.data.formats.tables import ReadOptions
from hfkit.data.labeled import ColumnOptions, compute_text_fingerprint
from hfkit.data.load import list_test_splits, load_dataset
from hfkit.data.overlap import count_training_rows
from hfkit.data.splits import subsample
from hfkit.data.table import Table
from hfkit.options import ModelOptions

if TYPE_CHECKING:
    from hfkit.inference.task_model import TaskModel

PROMPTS = ("letters", "text")


@dataclass(frozen=True)
class EvaluateConfig:
    """The validated arguments of `hfkit.evaluate`, which a task's `evaluate` receives."""

    model: Any
    data: Any
    read_options: ReadOptions
    column_options: ColumnOptions
    language: str | None
    limit: int | None
    options: ModelOptions
    seed: int
    shots: int
    prompt: str | None
    abstain: bool | None
    task_options: dict[str, Any] = field(default_factory=dict)  # those in the task's `options`

    def read_test_tables(self, sample_name: str, custom_parser: Any = None) -> dict[str, Table]:
        """Return the candidate test splits by name, in order of preference.

        `sample_name` is the bundled dataset that `--data sample` selects. `custom_parser` reads
        the task's file format, such as CoNLL.
        """
        read_options = replace(
            self.read_options, custom_parser=custom_parser, test_only=bool(self.limit)
        )
        splits = load_dataset(self.data, read_options, sample_name).splits
        return {name: splits[name] for name in list_test_splits(splits)}

    def subsample(self, examples: list[Any], notes: list[str]) -> list[Any]:
        """Return at most `limit` random examples. Appends to `notes` if any are dropped."""
        if not self.limit or self.limit >= len(examples):
            return examples
        notes.append(f"Used a random sample of {self.limit:,} of {len(examples):,} rows.")
        return subsample(examples, self.limit, self.seed)


def build_overlap_warnings(split: str, examples: Sequence[Any], model: "TaskModel") -> list[str]:
    """Return a warning if `model` was trained on any of `examples`, the rows of `split`."""
    if overlap_count := count_training_rows(model.runner.loaded.name, examples):
        return [
            f"{overlap_count:,} of the {len(examples):,} rows are training rows of this model, "
            "so the scores are too optimistic. Evaluate on held-out rows."
        ]
    # Without report/, only a whole split can be recognized, by the fingerprints in config.json.
    if split == "train" or compute_text_fingerprint(examples) in model.training_info.get(
        "seen", ()
    ):
        return ["These are training rows, so the scores are too optimistic. Use held-out rows."]
    return []
