"""Appending a completion to each row of a table."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from hfkit import progress
from hfkit.data.chunks import TableChunks
from hfkit.inference.completions import LENGTH, PROMPT_TOO_LONG, Completer, SamplingConfig
from hfkit.inference.generation_options import GenerationOptions
from hfkit.results import format_signature
from hfkit.tasks.generation.journal import Journal
from hfkit.tasks.generation.prompts import read_prompts

COLUMNS = ["completion", "finish_reason"]
_RESUMED = "resumed"
_WARNINGS = {
    _RESUMED: "Reused {} from an interrupted run.",
    None: "Left {} with no prompt empty.",
    LENGTH: "Truncated {} at the token limit (finish_reason: length); see --max-new-tokens.",
    PROMPT_TOO_LONG: "Left {} empty: the prompt exceeds the model's context length.",
}


@dataclass(frozen=True)
class BatchJob:
    completer: Completer
    sampling: SamplingConfig
    options: GenerationOptions
    text_columns: Sequence[str | int]  # the values of --text
    sample_count: int  # for each row

    def get_fingerprint(self) -> str:
        return repr([self.completer.get_fingerprint(), self.sampling, self.completer.stop_strings])

    def iter_rows(self, chunks: TableChunks, journal: Journal) -> Iterator[list[Any]]:
        """Yield each row of `chunks` `sample_count` times, followed by the cells of COLUMNS."""
        for note in self.completer.notes:
            progress.warn_once(note)
        counts, row_count = Counter[str | None](), 0
        total = chunks.total and chunks.total * self.sample_count
        with progress.show_progress_bar("Generating", total) as advance:
            for table in chunks.tables:
                row_prompts, _ = read_prompts(table, self.text_columns, self.options)
                rows = [row for row in table.rows for _ in range(self.sample_count)]
                prompts = {
                    row_count + index: prompt
                    for index in range(len(rows))
                    if (prompt := row_prompts[index // self.sample_count])
                }
                keys = {  # the index seeds a sample
                    index: journal.compute_key(prompt, index if self.sampling.temperature else None)
                    for index, prompt in prompts.items()
                }
                completions = {index: journal.get_completion(key) for index, key in keys.items()}
                pending = {index: prompts[index] for index in prompts if not completions[index]}
                counts[_RESUMED] += len(prompts) - len(pending)
                advance(len(rows) - len(pending))
                for index, completion in self.completer.complete(pending):
                    if completion.finish_reason != PROMPT_TOO_LONG:  # a server's limit can change
                        journal.append_completion(keys[index], completion)
                    completions[index] = completion
                    advance(1)
                for index, row in enumerate(rows, row_count):
                    result = completions.get(index)
                    cells = [result.text, result.finish_reason] if result else [None, None]
                    counts[cells[1]] += 1
                    yield [*row, *cells]
                row_count += len(rows)
        warning_counts = {text: counts[key] for key, text in _WARNINGS.items() if counts[key]}
        for note in progress.format_warning_counts(warning_counts, "row"):
            progress.warn_once(note)
        settings = describe_settings(self.completer, self.sampling)
        progress.log_info(format_signature(self.completer.model_info, settings))


def describe_settings(completer: Completer, sampling: SamplingConfig) -> dict[str, Any]:
    """Return the decoding settings of a finished job, for its signature."""
    settings: dict[str, Any] = {"max_new_tokens": sampling.length}
    settings["temperature"] = sampling.temperature
    if sampling.temperature:
        settings |= {"top_k": sampling.top_k, "top_p": sampling.top_p, "seed": sampling.seed}
    return settings | {"stop": completer.stop_strings or None} | completer.get_settings()
