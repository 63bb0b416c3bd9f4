"""The CLI's inputs, exit codes and imports."""

import io
import json
import os
import subprocess
import sys

import pytest
import transformers
from tiny import save_tiny_model


def test_perplexity_reads_stdin_and_skips_blank_lines(hfkit_cli, tiny_lm, monkeypatch):
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO("yksi\n\nkäki\n".encode())))
    result = hfkit_cli("perplexity", "--model", tiny_lm, "--json")
    items = json.loads(result.out)["systems"][0]["items"]
    assert [(item["id"], item["text"]) for item in items] == [(0, "yksi"), (2, "käki")]
    assert "1 blank text" in result.stderr


@pytest.mark.skipif(sys.platform == "win32", reason="requires a pseudo-terminal")
def test_interactive_prompt_scores_each_line(tiny_lm):
    controller_fd, terminal_fd = os.openpty()
    os.write(controller_fd, b"yksi\nkaksi\n\n")
    command = [sys.executable, "-m", "hfkit", "perplexity", "--model", tiny_lm, "--json"]
    lines = subprocess.check_output(command, stdin=terminal_fd, timeout=120).splitlines()
    texts = [json.loads(line)["systems"][0]["items"][0]["text"] for line in lines]
    assert texts == ["yksi", "kaksi"]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ([" "], "nothing to score"),
        (["--file", "empty.txt"], "nothing to score"),
        (["--file", "image.png"], "image.png is a binary file"),
        (["--file", "missing.txt"], "No such file"),
        (["a", "--file", "empty.txt"], "--file"),
        (["a", "--no-bos"], "two tokens"),
        (["a", "--context", "1"], "at least 2"),
        (["a", "--context", "301"], "300 tokens"),
        (["a", "--stride", "301"], "--stride 301"),
        (["a", "--context", "8", "--stride", "0"], "--stride"),
        (["a", "--device", "tpu"], "'tpu'"),
        (["a", "--max-memory", "lots"], "2.5GB"),
        (["a", "--out", "empty.txt"], "--overwrite"),
        (["a", "--html", "empty.txt"], "--overwrite"),
    ],
)
def test_invalid_input_exits_with_one_line_error(
    hfkit_cli, tiny_lm, tmp_path, monkeypatch, arguments, message
):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "empty.txt").touch()
    (tmp_path / "image.png").write_bytes(b"\x89PNG\r\n\x1a\n" + bytes(range(256)))
    result = hfkit_cli("perplexity", "--model", tiny_lm, *arguments)
    [line] = result.stderr.splitlines()
    assert (result.exit_code, result.out) == (2, "")
    assert message in line


@pytest.mark.parametrize(
    ("model_type", "auto_class_name"),
    [("t5", "AutoModelForSeq2SeqLM"), ("gpt2", "AutoModelForSequenceClassification")],
)
def test_perplexity_rejects_unsupported_architecture(
    hfkit_cli, tmp_path, model_type, auto_class_name
):
    model = save_tiny_model(model_type, tmp_path, getattr(transformers, auto_class_name))
    result = hfkit_cli("perplexity", "a", "--model", model)
    assert result.exit_code == 2
    assert "not a causal or masked language model" in result.stderr


def test_cli_module_imports_no_slow_dependency():
    code = "import sys, hfkit.cli.main; print(*{'torch', 'numpy', 'rich'} & sys.modules.keys())"
    assert subprocess.check_output([sys.executable, "-c", code]).strip() == b""
