"""Data-parallel inference under torchrun matches a single process."""

import json
import os
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas
import transformers
from tiny import TEXTS, save_tiny_model
from tiny_seq2seq import save_seq2seq

from hfkit import Result

TORCHRUN = "-m torch.distributed.run --nproc-per-node 2 --master-addr 127.0.0.1 --master-port 29521"
# One script runs all the commands, because each torchrun launch takes seconds.
SCRIPT = """
import json, sys
from hfkit.cli.main import app

for arguments in json.loads(sys.argv[1]):
    app(arguments, standalone_mode=False)
"""


def test_two_processes_match_single_process(hfkit_cli, tiny_lm, tmp_path):
    (input_path := tmp_path / "texts.txt").write_text("\n".join([*TEXTS, "", *TEXTS[:2]]), "utf-8")
    auto_class = transformers.AutoModelForSequenceClassification
    classifier = save_tiny_model("bert", tmp_path / "classifier", auto_class)
    translator = save_seq2seq("marian", tmp_path / "translator")
    encoder = save_tiny_model("bert", tmp_path / "encoder", transformers.AutoModel)
    commands = {
        "choice.json": f"evaluate --model {tiny_lm} --data sample",
        "perplexity.json": f"perplexity --model {tiny_lm} --file {input_path}",
        "predictions.csv": f"predict --model {classifier} --file {input_path}",
        "translations.tsv": f"translate --model {translator} --file {input_path}",
        "embeddings.npy": f"embed --model {encoder} --file {input_path}",
    }

    def build_commands(output_directory):
        return [
            f"{command} --device cpu --out {tmp_path / output_directory / filename}".split()
            for filename, command in commands.items()
        ]

    def read_outputs(filename, read_file):
        """Return the distributed output and the single-process output."""
        return [read_file(tmp_path / name / filename) for name in ("distributed", "single")]

    assert [hfkit_cli(*command).exit_code for command in build_commands("single")] == [0] * 5
    (script_path := tmp_path / "run_commands.py").write_text(SCRIPT)
    stdout = subprocess.check_output(
        [sys.executable, *TORCHRUN.split(), script_path, json.dumps(build_commands("distributed"))],
        env=os.environ | {"GLOO_SOCKET_IFNAME": "lo"},
    )

    assert stdout.count(b"bits/byte") == stdout.count(b"95% ") == 2  # only rank 0 prints
    for filename, key in (("perplexity.json", "nll"), ("choice.json", "log_likelihoods")):
        results = read_outputs(filename, Result.load)
        actual, expected = ([item[key] for item in result.items] for result in results)
        np.testing.assert_allclose(actual, expected, rtol=1e-5)
    pandas.testing.assert_frame_equal(*read_outputs("predictions.csv", pandas.read_csv), atol=1e-5)
    actual, expected = read_outputs("translations.tsv", Path.read_bytes)
    assert actual == expected
    np.testing.assert_allclose(*read_outputs("embeddings.npy", np.load), atol=1e-5)


def test_multiple_processes_reject_stdin(hfkit_cli, tiny_lm, monkeypatch):
    monkeypatch.setenv("WORLD_SIZE", "2")
    result = hfkit_cli("perplexity", "--model", tiny_lm, "--file", "-")
    assert result.exit_code == 2
    assert re.search("processes.*standard input", result.stderr)
