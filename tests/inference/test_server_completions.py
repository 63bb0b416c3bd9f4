"""`--base-url`, against a mock server and llama.cpp on loopback."""

import json
import os
import shutil
import socket
import subprocess
import threading
import time
from collections import Counter
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

import hfkit
from hfkit.errors import HfkitError, InputError
from hfkit.inference import server_completions

openai = pytest.importorskip("openai")
API_KEY = "sk-test-0123456789"


class Handler(BaseHTTPRequestHandler):
    """Answers with the prompt in upper case. Some prompts select a fault."""

    def do_POST(self):
        server, body = self.server, json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        prompt = body.get("prompt") or body["messages"][-1]["content"]
        with server.lock:
            server.requests.append((self.path, self.headers["Authorization"], body))
            server.attempts[prompt] += 1
            server.active_count += 1
            server.max_active_count = max(server.max_active_count, server.active_count)
        time.sleep(0.1 if prompt == "slow" else 0.005)
        with server.lock:
            server.active_count -= 1
        text, is_early = prompt.upper(), server.attempts[prompt] < 3
        if prompt == "think":
            text = "<think>a\nb</think>5\nmore"
            text = text.partition(body["stop"][0])[0] if "stop" in body else text
        if prompt == "drop" and is_early:
            return
        if prompt == "limit" and is_early:
            self.send_json(429, {"error": {"message": "Too many requests"}})
        elif prompt == "huge" or (prompt == "tight" and body["max_tokens"]):
            self.send_json(400, {"error": {"message": "Exceeds the maximum context length"}})
        elif prompt == "deny" and server.attempts[prompt] == 1:
            self.send_json(401, {"error": {"message": f"Bad key {self.headers['Authorization']}"}})
        else:
            choice = {"text": text, "message": {"content": text}, "finish_reason": "stop"}
            self.send_json(200, {"choices": [choice] * (prompt != "empty")})

    def send_json(self, status, body):
        self.send_response(status)
        self.send_header("Content-Type", "application/json")
        self.end_headers()
        self.wfile.write(json.dumps(body).encode())

    def log_message(self, *_):
        pass


@pytest.fixture
def server(monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", API_KEY)
    monkeypatch.setenv("NO_PROXY", "127.0.0.1")
    monkeypatch.setattr(openai._base_client, "INITIAL_RETRY_DELAY", 0.001)
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.requests, server.attempts, server.lock = [], Counter(), threading.Lock()
        server.active_count = server.max_active_count = 0
        server.url = f"http://127.0.0.1:{server.server_port}/v1"
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.shutdown()


def test_order_is_kept_through_retries_within_the_concurrency(server):
    prompts = ["slow", "limit", "drop", *"abcdefgh"]
    rows = hfkit.generate(prompts, "served", base_url=server.url, concurrency=3)
    assert [row["completion"] for row in rows] == [prompt.upper() for prompt in prompts]
    assert (server.attempts["limit"], server.attempts["drop"], server.attempts["a"]) == (3, 3, 1)
    assert 2 <= server.max_active_count <= 3


def test_request_has_the_settings_of_the_job(server):
    hfkit.generate(["a"], "served", base_url=server.url, system="b", stop="x", length=7)
    hfkit.generate(["a"], "served", base_url=server.url, chat=False)
    messages = [{"role": "system", "content": "b"}, {"role": "user", "content": "a"}]
    expected = {"model": "served", "max_tokens": 7, "temperature": 0, "stop": ["x"]}
    assert server.requests[0] == (
        "/v1/chat/completions", f"Bearer {API_KEY}", expected | {"messages": messages}
    )  # fmt: skip
    assert server.requests[1][0] == "/v1/completions"


def test_stop_string_in_a_reasoning_block_does_not_end_the_answer(server):
    [row] = hfkit.generate(["think"], "served", base_url=server.url, stop="\n")
    assert row["completion"] == "<think>a\nb</think>5"


def test_long_prompt_fails_only_its_row(server):
    rows = hfkit.generate(["huge", "tight"], "served", base_url=server.url)
    assert [row["finish_reason"] for row in rows] == ["prompt_too_long", "stop"]


def test_failed_job_hides_the_key_and_resumes(server, hfkit_cli, tmp_path):
    (tmp_path / "in.csv").write_text("prompt\na\nb\ndeny\nc\n")
    arguments = ["generate", "--model", "served", "--base-url", server.url, "--concurrency", 1]
    arguments += ["--file", tmp_path / "in.csv", "--out", tmp_path / "out.csv"]
    run = hfkit_cli(*arguments)
    assert run.exit_code == 1 and "401" in run.stderr and "resume" in run.stderr
    assert API_KEY not in run.stderr + "".join(path.read_text() for path in tmp_path.iterdir())
    assert hfkit_cli(*arguments).exit_code == 0
    assert server.attempts == {"a": 1, "b": 1, "deny": 2, "c": 1}
    assert (tmp_path / "out.csv").read_text().splitlines()[1:3] == ["a,A,stop", "b,B,stop"]


@pytest.mark.parametrize(("prompt", "message"), [("drop", "did not respond"), ("empty", "without")])
def test_lasting_fault_is_a_message(server, monkeypatch, prompt, message):
    monkeypatch.setattr(server_completions, "_MAX_RETRIES", 1)
    with pytest.raises(HfkitError, match=message):
        hfkit.generate([prompt], "served", base_url=server.url)


def test_credential_in_the_url_is_refused_and_not_printed(server):
    with pytest.raises(InputError, match="OPENAI_API_KEY") as error:
        hfkit.generate(["a"], "served", base_url=server.url.replace("//", "//me:secret@"))
    assert "secret" not in str(error.value) and not server.requests


@pytest.mark.parametrize(
    ("base_url", "key_url", "expected_key"),
    [
        ("http://localhost:8000/v1", "", API_KEY),
        ("https://api.openai.com/v1", "", API_KEY),
        ("http://api.openai.com/v1", "", ""),
        ("https://server.invalid/v1", "", ""),
        ("https://server.invalid/v1", "https://server.invalid/v1/", API_KEY),
        ("https://api.openai.com/v1", "https://server.invalid/v1", ""),
    ],
)
def test_api_key_is_read_only_for_its_server(monkeypatch, base_url, key_url, expected_key):
    monkeypatch.setenv("OPENAI_API_KEY", API_KEY)
    monkeypatch.setenv("OPENAI_BASE_URL", key_url)
    assert server_completions.read_api_key(base_url) == expected_key


@pytest.mark.skipif(
    not (shutil.which("llama-server") and os.environ.get("HFKIT_GGUF")),
    reason="needs llama-server, and HFKIT_GGUF set to SmolLM2-135M-Instruct in F32",
)
def test_real_server_gives_the_local_answers(monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", API_KEY)
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    command = ["llama-server", "-m", os.environ["HFKIT_GGUF"], "-t", "1", "--api-key", API_KEY]
    options = {"task": "generation", "shots": 2, "limit": 3, "max_new_tokens": 5}
    with subprocess.Popen([*command, "--host", "127.0.0.1", "--port", str(port)]) as process:
        try:
            local = hfkit.evaluate("HuggingFaceTB/SmolLM2-135M-Instruct", "sample", **options)
            served = hfkit.evaluate(
                "a", "sample", base_url=f"http://127.0.0.1:{port}/v1", **options
            )
        finally:
            process.terminate()
    assert served.items == local.items and API_KEY not in served.to_json()
