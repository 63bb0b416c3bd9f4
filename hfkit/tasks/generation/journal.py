"""The completions of an unfinished job, from which the same command resumes."""

import hashlib
import json
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from hfkit.errors import HfkitError
from hfkit.inference.completions import Completion
from hfkit.progress import is_main_process, log_info


class Journal:
    """JSON Lines at `path` of [key, text, finish reason], appended as the rows finish.

    A key is a hash of all that determines its completion, so an entry is never stale: after a
    change to a row or a setting, it is only unused. With `path` None, nothing is stored.
    """

    def __init__(self, path: Path | None, job_fingerprint: str) -> None:
        self._path, self._job_fingerprint = path, job_fingerprint
        self._completions: dict[str, Completion] = {}
        if path and path.is_file():
            with path.open("rb") as file:
                for line in file:
                    with suppress(ValueError, TypeError):  # a kill can cut a line short
                        key, text, finish_reason = json.loads(line)
                        self._completions[key] = Completion(text, finish_reason)

    def compute_key(self, *inputs: Any) -> str:
        return hashlib.sha256(repr([self._job_fingerprint, *inputs]).encode()).hexdigest()[:32]

    def get_completion(self, key: str) -> Completion | None:
        """Return the completion that an earlier run stored."""
        return self._completions.get(key)

    def append_completion(self, key: str, completion: Completion) -> None:
        if not (self._path and is_main_process()):
            return
        try:
            self._path.parent.mkdir(parents=True, exist_ok=True)
            with self._path.open("a", encoding="ascii") as file:
                # The newline comes first, so that it also ends a line that was cut short.
                file.write("\n" + json.dumps([key, completion.text, completion.finish_reason]))
        except OSError as error:
            raise HfkitError(f"Cannot write {self._path}: {error.strerror or error}.") from error


@contextmanager
def open_journal(output_path: Path | None, job_fingerprint: str) -> Iterator[Journal]:
    """Yield the journal beside `output_path`, and delete it if the block succeeds."""
    path = output_path and output_path.with_name(f"{output_path.name}.hfkit-progress")
    try:
        yield Journal(path, job_fingerprint)
    except BaseException:
        if path and path.exists():
            log_info(f"The finished rows are in {path}. Run the same command to resume.")
        raise
    if path and is_main_process():
        path.unlink(missing_ok=True)
