"""Model downloads and revisions, against a mock Hub on loopback."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import huggingface_hub
import numpy as np
import pytest
import transformers
from mock_hub import GATED, Failure
from sentence_transformers import SentenceTransformer
from sentence_transformers.sentence_transformer.modules import Dense
from tiny import TEXTS, compute_reference_text_nll, load_reference_model, save_tiny_model

import hfkit
from hfkit import InputError
from hfkit.engine.loading import downloads
from hfkit.engine.loading.checkpoints import find_checkpoint
from hfkit.errors import UnavailableError
from hfkit.options import ModelOptions

TEXT = "Kissa istuu"


CUSTOM_CODE = b"""from transformers import BertModel

class CustomModel(BertModel):
    def forward(self, *args, **kwargs):
        output = super().forward(*args, **kwargs)
        output.last_hidden_state = -output.last_hidden_state
        return output
"""
pytestmark = pytest.mark.usefixtures("retry_delays")


@pytest.fixture(scope="module")
def encoder(tmp_path_factory):
    return save_tiny_model("bert", tmp_path_factory.mktemp("encoder"), transformers.AutoModel)


def compute_nll(model, **options):
    return hfkit.perplexity(TEXT, model, **options).items[0]["nll"]


def compute_reference_nll(directory):
    return pytest.approx(
        compute_reference_text_nll(*load_reference_model(directory), TEXT).sum(), rel=1e-5
    )


def run_perplexity(hub, home, *arguments, **environment):
    environment |= {"HF_ENDPOINT": hub.url, "HF_HOME": str(home), "HF_HUB_DISABLE_TELEMETRY": "1"}
    inherited = {k: v for k, v in os.environ.items() if not k.startswith(("HF_", "HFKIT_"))}
    command = [sys.executable, "-m", "hfkit", "perplexity", *arguments]
    return subprocess.run(command, env=inherited | environment, capture_output=True, text=True)


@pytest.mark.parametrize(
    ("model", "exit_status", "cause"),
    [("a/missing", 2, "Check the name"), ("a/gated", 1, "hf auth login"), ("a/huge", 1, "HF_HOME")],
)
def test_unavailable_model_prints_one_error_line(hub, tiny_lm, tmp_path, model, exit_status, cause):
    hub.add_repository("a/gated", tiny_lm)
    hub.add_repository("a/huge", tiny_lm)
    hub.failures.append(Failure("gated/resolve", 401, GATED))
    hub.reported_sizes["model.safetensors"] = 10**16
    process = run_perplexity(hub, tmp_path, "lause", HFKIT_MODEL=model)
    [line] = process.stderr.splitlines()
    assert process.returncode == exit_status
    assert model in line and cause in line
    assert "hfkit perplexity --model HuggingFaceTB/SmolLM2-135M" in line


def test_offline_error_names_default_model(hub, tmp_path):
    process = run_perplexity(hub, tmp_path, "lause", HF_HUB_OFFLINE="1")
    assert process.returncode == 1
    assert "LumiOpen/Viking-7B is not downloaded" in process.stderr


def test_announce_download_logs_large_download_without_verbose(tmp_path, caplog, monkeypatch):
    monkeypatch.setattr(downloads, "LARGE_DOWNLOAD", 5_000_000)
    downloads.announce_download("a/b", 6_000_000, tmp_path, "Try c.")
    assert "6 MB" in caplog.text and "Try c." in caplog.text


def test_truncated_download_is_repeated_and_then_cached(hub, tiny_lm):
    hub.add_repository("a/b", tiny_lm)
    hub.truncated_files.add("model.safetensors")
    with pytest.raises(UnavailableError, match=r"downloaded \(Consistency check"):
        compute_nll("a/b")
    hub.truncated_files.clear()
    assert compute_nll("a/b") == compute_reference_nll(tiny_lm)
    hub.requests.clear()
    assert compute_nll("a/b", trust_remote_code=True) == compute_reference_nll(tiny_lm)
    assert hub.requests == []


def test_download_includes_all_metadata_and_one_weight_format(hub, tiny_lm):
    expected = ["chat_template.jinja", "additional_chat_templates/tool.jinja", "tokenizer.model.v3"]
    ignored = ["pytorch_model.bin", "model.fp16.safetensors", "onnx/config.json", "modeling.py"]
    hub.add_repository("a/b", tiny_lm, extra_files=dict.fromkeys(expected + ignored, b"{}"))
    find_checkpoint("a/b", ModelOptions())
    assert hub.list_requested_files() == {
        *expected,
        *(path.name for path in Path(tiny_lm).iterdir()),
    }


def test_download_includes_all_shards(hub, tiny_lm, tmp_path):
    for component in load_reference_model(tiny_lm):
        component.save_pretrained(tmp_path / "sharded", max_shard_size="200KB")
    hub.add_repository("a/b", tmp_path / "sharded")
    assert compute_nll("a/b") == compute_reference_nll(tiny_lm)
    assert len(find_checkpoint("a/b", ModelOptions()).weights) > 1


@pytest.mark.parametrize("is_online", [True, False])
def test_cached_model_downloads_missing_template_if_online(hub, tiny_lm, is_online):
    hub.add_repository("a/b", tiny_lm, extra_files={"chat_template.jinja": b"x"})
    huggingface_hub.snapshot_download("a/b", ignore_patterns="*.jinja")
    if not is_online:
        hub.stop()
    directory = find_checkpoint("a/b", ModelOptions()).directory
    assert (directory / "chat_template.jinja").is_file() == is_online


def test_tokenizer_is_downloaded_if_only_config_is_cached(hub, tiny_lm):
    hub.add_repository("a/b", tiny_lm)
    huggingface_hub.hf_hub_download("a/b", "tokenizer_config.json")
    [table] = hfkit.inspect("tokens", TEXT, "a/b").tables
    assert len(load_reference_model(tiny_lm)[1]) in table.rows[0]
    assert "model.safetensors" not in hub.list_requested_files()


def test_pickled_weights_are_not_downloaded_without_permission(hub, tiny_lm, tmp_path):
    directory = Path(shutil.copytree(tiny_lm, tmp_path / "model"))
    (directory / "model.safetensors").rename(directory / "pytorch_model.bin")
    hub.add_repository("a/b", directory)
    with pytest.raises(InputError, match="--allow-pickle"):
        compute_nll("a/b")
    assert "pytorch_model.bin" not in hub.list_requested_files()


@pytest.mark.parametrize("code_repository", ["a/b", "a/code"])
def test_remote_code_is_downloaded_only_with_trust(hub, encoder, tmp_path, code_repository):
    directory = Path(shutil.copytree(encoder, tmp_path / "model"))
    config = json.loads((directory / "config.json").read_text())
    reference = ("a/code--" if code_repository == "a/code" else "") + "custom.CustomModel"
    (directory / "config.json").write_text(
        json.dumps(config | {"auto_map": {"AutoModel": reference}})
    )
    hub.add_repository("a/b", directory)
    hub.add_repository(code_repository, directory, extra_files={"custom.py": CUSTOM_CODE})
    builtin = hfkit.embed(TEXT, "a/b")
    assert "custom.py" not in hub.list_requested_files()
    np.testing.assert_allclose(
        hfkit.embed(TEXT, "a/b", trust_remote_code=True), -builtin, atol=1e-5
    )
    hub.requests.clear()
    np.testing.assert_allclose(
        hfkit.embed(TEXT, "a/b", trust_remote_code=True), -builtin, atol=1e-5
    )
    assert hub.requests == []


def test_embed_downloads_files_that_transformers_omitted(hub, encoder, tmp_path):
    model = SentenceTransformer(str(encoder))
    model.append(Dense(32, 8))
    model.save(str(tmp_path / "embedder"), create_model_card=False)
    hub.add_repository("a/b", tmp_path / "embedder")
    load_reference_model("a/b", transformers.AutoModel)
    np.testing.assert_allclose(hfkit.embed(TEXTS, "a/b"), model.encode(TEXTS), atol=1e-5)
    hub.requests.clear()
    hfkit.embed(TEXT, "a/b")
    assert hub.requests == []


def test_xet_failure_prints_one_error_line(hub, tiny_lm, tmp_path):
    hub.add_repository("a/b", tiny_lm)
    hub.file_headers["model.safetensors"] = {
        "X-Xet-Hash": "a" * 64,
        "X-Xet-Refresh-Route": f"{hub.url}/xet-read-token",
    }
    hub.failures.append(Failure("^/cas", 400))
    process = run_perplexity(hub, tmp_path, "lause", "--model", "a/b")
    assert process.returncode == 1 and "Traceback" not in process.stderr
    assert "HF_HUB_DISABLE_XET=1" in process.stderr.splitlines()[-1]


def test_revision_selects_the_weights_and_is_recorded(hub, tiny_lm, tmp_path):
    old_model = save_tiny_model("gpt2", tmp_path / "old")
    hub.add_repository("a/b", tiny_lm)
    commit = hub.add_repository("a/b", old_model, "v1")
    assert compute_nll("a/b") == compute_reference_nll(tiny_lm)
    assert compute_nll("a/b", revision="v1") == compute_reference_nll(old_model)
    hub.requests.clear()
    assert compute_nll("a/b") == compute_reference_nll(tiny_lm)
    for revision in ("v1", commit):
        [system] = hfkit.perplexity(TEXT, "a/b", revision=revision).systems
        assert system.model == {"id": "a/b", "revision": commit}
    assert hub.requests == []


def test_revision_must_exist(hub, tiny_lm):
    hub.add_repository("a/b", tiny_lm)
    compute_nll("a/b")
    with pytest.raises(InputError, match="revision v9 does not exist"):
        compute_nll("a/b", revision="v9")


@pytest.mark.parametrize(
    "arguments",
    [
        "perplexity a --model LOCAL",
        "perplexity a --model a/b --model a/c",
        "embed a --model LOCAL",
        "predict a --model LOCAL",
        "words a --model LOCAL/config.json",
        "inspect tokens a --model LOCAL",
        "inspect tokens a",
        "sts --data sample --encoder a/b",
        "score --hyp-text a --ref-text b --metric bertscore --model LOCAL",
    ],
)
def test_revision_requires_exactly_one_hub_model(hub, hfkit_cli, tiny_lm, arguments):
    argv = [argument.replace("LOCAL", tiny_lm) for argument in arguments.split()]
    cli_result = hfkit_cli(*argv, "--revision", "v1")
    assert (cli_result.exit_code, "Error: --revision" in cli_result.stderr, hub.requests) == (
        2,
        True,
        [],
    )


def test_revision_is_rejected_for_a_loaded_model(tiny_lm):
    with pytest.raises(InputError, match="not a loaded model"):
        compute_nll(load_reference_model(tiny_lm), revision="v1")


def test_revision_does_not_apply_to_the_teacher(hub, encoder, tmp_path):
    keywords = {"arguments": {"max_steps": 1}}
    hfkit.finetune("sentiment", "sample", encoder, out=tmp_path / "teacher", **keywords)
    hub.add_repository("a/teacher", tmp_path / "teacher")
    commit = hub.add_repository("a/b", encoder, "v1")
    result = hfkit.finetune(
        "sentiment", "sample", "a/b", teacher="a/teacher", revision="v1", out=tmp_path / "run",
        **keywords,
    )  # fmt: skip
    assert commit[:7] in result.systems[0].signature


@pytest.mark.parametrize("pattern", ["api/models/a/b$", "/revision/"])
def test_model_download_waits_for_retry_after(hub, tiny_lm, retry_delays, pattern):
    hub.add_repository("a/b", tiny_lm)
    hub.failures.append(Failure(pattern, 429, {"Retry-After": 7}, count=1))
    assert find_checkpoint("a/b", ModelOptions()).weights[0].is_file()
    assert retry_delays == [7]
