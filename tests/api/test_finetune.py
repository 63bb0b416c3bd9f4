"""`hfkit.finetune` keeps access tokens out of the run directory."""

import pytest
import transformers
from tiny import save_tiny_model

import hfkit

DUMMY_TOKEN = "hf_secret"

pytestmark = pytest.mark.usefixtures("hub")


@pytest.fixture(scope="module")
def encoder(tmp_path_factory):
    return save_tiny_model("bert", tmp_path_factory.mktemp("bert"), transformers.AutoModel)


def test_finetune_rejects_hub_token_argument(encoder, tmp_path):
    with pytest.raises(hfkit.InputError, match="hf auth login"):
        hfkit.finetune("ner", "sample", encoder, out=tmp_path, arguments={"hub_token": DUMMY_TOKEN})
    assert not any(tmp_path.iterdir())


def test_finetune_writes_no_environment_token(encoder, tmp_path, monkeypatch):
    for name in ("HF_TOKEN", "WANDB_API_KEY"):
        monkeypatch.setenv(name, DUMMY_TOKEN)
    hfkit.finetune("ner", "sample", encoder, out=tmp_path / "run", arguments={"max_steps": 1})
    paths = [path for path in (tmp_path / "run").rglob("*") if path.is_file()]
    assert len(paths) > 6
    assert not [path for path in paths if DUMMY_TOKEN.encode() in path.read_bytes()]
