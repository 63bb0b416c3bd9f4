import os
import sys
import time
from dataclasses import dataclass
from pathlib import Path
from types import SimpleNamespace

import pytest
from hypothesis import settings

# pytest-xdist runs two workers, so more threads per worker would oversubscribe the CPU.
os.environ.setdefault("OMP_NUM_THREADS", str(max(1, (os.cpu_count() or 1) // 4)))
# On a CPU with bfloat16, `auto` would use it where tests compare with float32 references.
os.environ.setdefault("HFKIT_CPU_BFLOAT16", "0")

settings.register_profile("quick", derandomize=True, max_examples=60, deadline=None, database=None)
settings.load_profile("quick")


@pytest.fixture(scope="session")
def data():
    """The HFKIT_DATA directory of public datasets, which docs/development.md describes."""
    if not os.environ.get("HFKIT_DATA"):
        pytest.skip("HFKIT_DATA is not set")
    return Path(os.environ["HFKIT_DATA"])


@pytest.fixture(scope="session")
def large_download(data):
    """Skip a test that downloads large models, unless HFKIT_DATA enables the full suite."""


@pytest.fixture(scope="session")
def tiny_lm(tmp_path_factory):
    """The directory of a two-layer Llama with random weights."""
    from tiny import save_tiny_model

    return str(save_tiny_model("llama", tmp_path_factory.mktemp("tiny-llama")))


@dataclass
class CliResult:
    exit_code: int
    out: str  # standard output
    stderr: str


@pytest.fixture
def hfkit_cli(capfd, monkeypatch):
    """A function that runs the CLI in this process, which avoids one torch import per call."""
    from hfkit.cli import process
    from hfkit.cli.main import main

    monkeypatch.setattr(process, "configure_process", lambda: None)

    def run_cli(*arguments):
        capfd.readouterr()
        monkeypatch.setattr(sys, "argv", ["hfkit", *map(str, arguments)])
        with pytest.raises(SystemExit) as exit_info:
            main()
        return CliResult(exit_info.value.code, *capfd.readouterr())

    return run_cli


@pytest.fixture
def hub(monkeypatch, tmp_path):
    """An empty mock Hub, which this process's Hub clients use with empty caches."""
    from mock_hub import MockHub, redirect_clients

    server = MockHub()
    redirect_clients(monkeypatch, server, tmp_path / "hf-home")
    yield server
    server.stop()


@pytest.fixture
def retry_delays(monkeypatch):
    """The delays that hfkit requests between Hub attempts, which are recorded and skipped."""
    from hfkit.data import hub_requests

    delays = []
    monkeypatch.setattr(hub_requests, "time", SimpleNamespace(sleep=delays.append, time=time.time))
    return delays
