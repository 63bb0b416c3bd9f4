"""The CLI's output streams and files, including failed writes."""

import io
import json
import os
import subprocess
import sys

import pytest
from rich.console import Console

import hfkit
from hfkit import Result, files
from hfkit.report import terminal

SCORE_COMMAND = [
    sys.executable, "-m", "hfkit", "score", "--hyp-text", "ذهبت ä", "--ref-text", "ذهبت ö",
]  # fmt: skip
MARKUP_TEXT = "<script>alert(1)</script> [red]x[/red] \x1b[2J $x^{$"

linux_only = pytest.mark.skipif(sys.platform != "linux", reason="requires EPIPE and RLIMIT_FSIZE")


def render_terminal_output(result, **console_options):
    stream = io.StringIO()
    terminal.print_result(result, Console(file=stream, **console_options))
    return stream.getvalue()


@pytest.fixture(scope="module")
def markup_result(tiny_lm):
    return hfkit.perplexity([MARKUP_TEXT, "a"], tiny_lm)


def test_json_on_stdout_is_valid_and_equals_output_file(hfkit_cli, tiny_lm, tmp_path):
    path = tmp_path / "new/result.json"
    options = "--model", tiny_lm, "--no-bos", "--json", "--out", path

    result = hfkit_cli("perplexity", *options, "a", "äö")

    assert result.exit_code == 0
    document = json.loads(result.out, parse_constant=pytest.fail)
    assert (document["format"], document["task"]) == (1, "perplexity")
    assert document["systems"][0]["items"][0]["perplexity"] is None
    assert Result.load(path).to_dict() == document
    assert Result.load(path).to_pandas(items=True)["text"].tolist() == ["a", "äö"]


def test_to_html_escapes_user_text(markup_result):
    html = markup_result.to_html()
    assert "<script" not in html
    assert "&lt;script&gt;" in html


def test_print_result_escapes_markup_and_control_characters(markup_result):
    output = render_terminal_output(markup_result, force_terminal=True, width=200)
    assert "[red]x[/red]" in output
    assert "\x1b[2J" not in output


def test_print_result_keeps_digits_in_narrow_terminal(tiny_lm):
    result = hfkit.perplexity(["yksi kaksi", "kolme"], tiny_lm)
    output = render_terminal_output(result, width=30)
    assert all(f"{item['bits_per_char']:.3f}" in output for item in result.items)


@pytest.mark.parametrize("encoding", ["ascii", "cp1252"])
def test_table_prints_with_non_utf8_stdout(encoding):
    environment = os.environ | {"PYTHONIOENCODING": encoding}
    assert b"0.5000" in subprocess.check_output([*SCORE_COMMAND, "--explain"], env=environment)


@pytest.mark.parametrize("encoding", ["ascii", "cp1252"])
def test_json_keeps_text_with_non_utf8_stdout(encoding):
    environment = os.environ | {"PYTHONIOENCODING": encoding}
    document = json.loads(subprocess.check_output([*SCORE_COMMAND, "--json"], env=environment))
    assert document["systems"][0]["items"][0]["text"] == "ذهبت ä"


@linux_only
def test_broken_pipe_is_silent_and_output_file_is_written(tmp_path):
    read_fd, write_fd = os.pipe()
    os.close(read_fd)
    path = tmp_path / "result.json"
    process = subprocess.run(
        [*SCORE_COMMAND, "--out", path], stdout=write_fd, stderr=subprocess.PIPE
    )
    os.close(write_fd)
    assert (process.returncode, process.stderr) == (1, b"")
    assert Result.load(path).metrics["rouge1"].value == 0.5


@linux_only
def test_failed_write_keeps_old_file_and_prints_result(tmp_path):
    import resource

    (path := tmp_path / "result.json").write_text("old")
    process = subprocess.run(
        [*SCORE_COMMAND, "--out", path, "--overwrite"], capture_output=True, text=True,
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (100, 100)),
        env=os.environ | {"PYTHONDONTWRITEBYTECODE": "1"},
    )  # fmt: skip
    assert process.returncode == 1
    assert "ROUGE-1" in process.stdout
    assert process.stderr.splitlines()[-1] == f"Error: Cannot write {path}: File too large."
    assert [file.read_text() for file in tmp_path.iterdir()] == ["old"]


def test_write_atomically_keeps_old_file_on_error(tmp_path):
    (path := tmp_path / "result.json").write_text("old")
    with (
        pytest.raises(hfkit.HfkitError, match="No space"),
        files.write_atomically(path) as temporary_path,
    ):
        temporary_path.write_text("partial")
        raise OSError(28, "No space left on device")
    assert [file.read_text() for file in tmp_path.iterdir()] == ["old"]


@pytest.mark.parametrize("command", ["finetune sentiment --data sample", "perplexity a"])
def test_read_only_directory_is_rejected_before_model_download(
    command, hfkit_cli, hub, tmp_path, monkeypatch
):
    (directory := tmp_path / "outputs").mkdir(0o500)
    if os.access(directory, os.W_OK):  # permission bits do not restrict root
        monkeypatch.setattr(os, "access", lambda *_: False)
    result = hfkit_cli(*command.split(), "--model", "mock/model", "--out", directory / "result")
    [line] = result.stderr.splitlines()
    assert result.exit_code == 2
    assert f"{directory} is not a writable" in line
    assert not hub.requests
