"""A signal or a full disk during `write_rows` loses no data and leaves no temporary file."""

import os
import signal
import subprocess
import sys

import pytest

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="needs POSIX signals and limits")


def run_writer(path, row_expression, **options):
    """Write 5,000 rows to `path` in a new process, whose TMPDIR is the parent of `path`."""
    script = f"""
import os, pathlib, signal
from hfkit.cli import process
from hfkit.data.writers import write_rows

rows = ([{row_expression}] for index in range(5000))
process.run_program(lambda: write_rows(pathlib.Path({str(path)!r}), ["text"], rows))
"""
    environment = os.environ | {"TMPDIR": str(path.parent), "PYTHONDONTWRITEBYTECODE": "1"}
    command = [sys.executable, "-c", script]
    return subprocess.run(command, capture_output=True, text=True, env=environment, **options)


@pytest.mark.parametrize("name", ["rows.csv", "rows.xlsx"])
@pytest.mark.parametrize("signal_number", [signal.SIGINT, signal.SIGTERM])
def test_write_rows_leaves_no_file_after_signal(tmp_path, name, signal_number):
    expression = f"index < 100 or os.kill(os.getpid(), {signal_number:d})"
    completed = run_writer(
        tmp_path / name, expression,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    )  # fmt: skip
    assert (completed.returncode, completed.stderr) == (128 + signal_number, "")
    assert list(tmp_path.iterdir()) == []


@pytest.mark.parametrize(
    ("row_expression", "size_limit"),
    [("str(index)", 10_000), ("None", 1000)],
    ids=["while writing rows", "while packaging"],
)
def test_write_rows_reports_full_disk_and_keeps_previous_xlsx(tmp_path, row_expression, size_limit):
    import resource

    (path := tmp_path / "rows.xlsx").write_text("previous")
    completed = run_writer(
        path, row_expression,
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (size_limit, size_limit)),
    )  # fmt: skip
    assert completed.returncode == 1
    assert completed.stderr == f"Error: Cannot write {path}: File too large.\n"
    assert [file.read_text() for file in tmp_path.iterdir()] == ["previous"]
