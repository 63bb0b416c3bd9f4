"""Hub datasets, retries and the sample fallback, against a mock Hub on loopback."""

import time
from email.utils import formatdate
from types import SimpleNamespace

import pandas
import pytest
import transformers
from mock_hub import GATED, Failure
from tiny import save_tiny_model

import hfkit
from hfkit import InputError
from hfkit.data import hub_requests
from hfkit.data.formats.tables import ReadOptions
from hfkit.data.load import load_dataset, read_or_default
from hfkit.data.texts import read_texts
from hfkit.errors import UnavailableError

pytestmark = pytest.mark.usefixtures("retry_delays")


@pytest.fixture(scope="module")
def encoder(tmp_path_factory):
    return save_tiny_model("bert", tmp_path_factory.mktemp("encoder"), transformers.AutoModel)


@pytest.fixture
def sst2(hub, tmp_path):
    (directory := tmp_path / "sst2").mkdir()
    rows = pandas.DataFrame({"sentence": ["good film", "bad film"], "label": [1, 0]})
    rows.to_csv(directory / "train.csv", index=False)
    hub.add_repository("stanfordnlp/sst2", directory)


def read_sentiment_data(data=None):
    return read_or_default(data, ReadOptions(), "sst2", "sentiment", True)


def test_missing_dataset_exits_with_status_2(hub, hfkit_cli):
    cli_result = hfkit_cli("perplexity", "--data", "a/missing")
    assert (cli_result.exit_code, "The data set a/missing" in cli_result.stderr) == (2, True)


def test_read_texts_selects_config_and_split_of_local_copy(tmp_path):
    (tmp_path / "raw").mkdir()
    for split in ("train", "validation", "test"):
        frame = pandas.DataFrame({"text": [f"{split} one", ""]})
        frame.to_parquet(tmp_path / f"raw/{split}-00000-of-00001.parquet")
    (tmp_path / "README.md").write_text("---\nconfigs:\n- config_name: raw\n  data_dir: raw\n---\n")
    for suffix, expected in ((":raw", "test one"), (":raw:validation", "validation one")):
        actual = read_texts(None, None, f"{tmp_path}{suffix}", None, None, ReadOptions())
        assert actual.texts == [expected, ""]


@pytest.mark.parametrize(
    ("failure", "expected_delays"),
    [
        (Failure("sst2$", 429, {"Retry-After": 17}, count=1), [17]),
        (Failure("sst2$", 429, {"RateLimit": '"api";r=0;t=55'}, count=1), [55]),
        (Failure("sst2$", 503, count=3), [1, 2, 4]),
        (Failure("sst2$", None, count=1), [1]),
        (Failure("sst2/revision", 429, {"Retry-After": 9}, count=1), [9]),
    ],
)
def test_call_hub_retries_transient_failure(hub, sst2, retry_delays, failure, expected_delays):
    hub.failures.append(failure)
    [table] = read_sentiment_data().splits.values()
    assert (table.get_texts(0), retry_delays) == (["good film", "bad film"], expected_delays)


def test_parse_retry_after_accepts_date():
    response = SimpleNamespace(headers={"Retry-After": formatdate(time.time() + 200, usegmt=True)})
    assert hub_requests.parse_retry_after(response) == pytest.approx(200, abs=30)


@pytest.mark.parametrize(
    "failure",
    [
        Failure("sst2", 429),
        Failure("sst2", 429, {"Retry-After": 86400}),
        Failure("sst2", 500),
        Failure("sst2", None, delay=0.3),
    ],
)
def test_read_or_default_raises_after_repeated_transient_failures(hub, sst2, monkeypatch, failure):
    monkeypatch.setattr(hub_requests, "READ_TIMEOUT", 0.1)
    hub.failures.append(failure)
    with pytest.raises(UnavailableError, match="Try again later"):
        read_sentiment_data()


@pytest.mark.parametrize(
    "failure",
    [
        None,
        Failure("sst2", 403),
        Failure("sst2", 404, {"X-Error-Code": "RepoNotFound"}),
        Failure("sst2/resolve", 401, GATED),
    ],
)
def test_read_or_default_falls_back_only_from_default_dataset(hub, sst2, failure):
    if failure:
        hub.failures.append(failure)
    else:
        hub.stop()
    assert read_sentiment_data().is_sample
    with pytest.raises(hfkit.HfkitError, match="stanfordnlp/sst2"):
        read_sentiment_data("sst2")


@pytest.mark.parametrize("task", ["sentiment", "ner", "embeddings"])
def test_finetune_records_fallback(hub, encoder, tmp_path, monkeypatch, task):
    monkeypatch.chdir(tmp_path)
    result = hfkit.finetune(task, model=encoder, arguments={"max_steps": 1})
    assert any("built-in sample instead" in note for note in result.notes)
    assert "fallback" in hfkit.Result.load(f"runs/{task}-sample/result.json").data["name"]
    assert "fell back" in (tmp_path / f"runs/{task}-sample/README.md").read_text("utf-8")


def test_finetune_with_test_set_does_not_fall_back(hub, encoder, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(InputError, match="stanfordnlp/sst2"):
        hfkit.finetune("sentiment", model=encoder, test="sample")


@pytest.fixture
def sharded_dataset(hub, tmp_path):
    for split in ("train", "test"):
        for shard in range(3):
            texts = [f"{split} {shard} {index}" for index in range(2000)]
            (directory := tmp_path / "shards").mkdir(exist_ok=True)
            frame = pandas.DataFrame({"text": texts})
            frame.to_parquet(directory / f"{split}-{shard:05}-of-00003.parquet")
    hub.add_repository("mock/shards", tmp_path / "shards")


def test_limit_streams_only_first_test_shard(hub, sharded_dataset):
    for _ in range(2):  # streaming must not leave the dataset marked as cached
        collection = read_texts(None, None, "mock/shards", None, None, ReadOptions(limit=2))
        assert (collection.texts[:2], collection.is_partial) == (["test 0 0", "test 0 1"], True)
    shards = {name for name in hub.list_requested_files() if name.endswith(".parquet")}
    # datasets reads the schema from the first training shard.
    assert shards <= {"test-00000-of-00003.parquet", "train-00000-of-00003.parquet"}


def test_test_only_streams_whole_test_split(hub, sharded_dataset):
    splits = load_dataset("mock/shards", ReadOptions(test_only=True)).splits
    assert {split: len(table.rows) for split, table in splits.items()} == {"test": 6000}
    assert "train-00001-of-00003.parquet" not in hub.list_requested_files()
