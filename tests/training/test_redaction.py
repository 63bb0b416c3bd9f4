"""No path and no user text is written outside the report/ of a run directory."""

import json
import shutil
from dataclasses import replace

import pandas
import pytest
import transformers
from tiny_runs import ENCODER, FIXTURES, finetune_encoder, read_rows
from tiny_seq2seq import save_seq2seq

import hfkit
from hfkit import Result, stats
from hfkit.data.examples import Example
from hfkit.data.overlap import hash_example
from hfkit.results import Figure, Table
from hfkit.tasks.registry import get_system_metrics, get_task
from hfkit.training.redaction import Allowlist, redact_model_configs, redact_result, redact_settings

CANARY = "zqcanary"
SENTENCES = [f"{row['text']} {CANARY}" for row in read_rows("lm")]
ARGUMENTS = {"max_steps": 2, "run_name": CANARY, "logging_steps": 1}
TASKS = [
    "classify", "multi-label", "regression", "distillation", "ner", "qa", "embeddings",
    "translator", "summarizer", "lm", "ranking", "words",
]  # fmt: skip


def build_columns(task):
    labels = ["good", "bad"] * 30
    scores = [index / 7 for index in range(60)]
    if task == "ner":
        return {"tokens": SENTENCES, "tags": ["B-PER O B-LOC O"] * 60}
    if task == "qa":
        return {"question": SENTENCES, "context": SENTENCES, "answer": [CANARY] * 60}
    if task == "embeddings":
        return {"sentence1": SENTENCES, "sentence2": [f"{s} a" for s in SENTENCES], "score": scores}
    if task in ("translator", "summarizer"):
        return {"source": SENTENCES, "target": [f"{text} a" for text in SENTENCES]}
    labels = {"regression": scores, "multi-label": ["a; b", "a", "b"] * 20}.get(task, labels)
    return {f"{CANARY} heading": SENTENCES, "label": labels}


def copy_encoder(directory):
    """Copy the encoder, with the paths that earlier versions of transformers saved."""
    shutil.copytree(ENCODER, directory)
    for name, keys in (
        ("config.json", ["_name_or_path", "pretrained_source"]),
        ("tokenizer_config.json", ["name_or_path", "special_tokens_map_file", "cache_dir"]),
    ):
        config = json.loads((directory / name).read_bytes()) | dict.fromkeys(keys, str(directory))
        (directory / name).write_text(json.dumps(config))
    return directory


@pytest.fixture(scope="module", params=TASKS)
def run_directory(request, tmp_path_factory):
    """A finished run whose directory path, data path, model path and rows contain the canary."""
    task, root = request.param, tmp_path_factory.mktemp(CANARY)
    data, output_directory = root / "rows.csv", root / "run"
    pandas.DataFrame(build_columns(task)).to_csv(data, index=False)
    options = {"out": output_directory, "arguments": ARGUMENTS}
    if task in ("translator", "summarizer"):
        languages = {"source_lang": "fi", "target_lang": "en"} if task == "translator" else {}
        pairs = hfkit.load_pairs(data, summarize=task == "summarizer", **languages)
        model = save_seq2seq("marian" if task == "translator" else "bart", root / "base")
        hfkit.train_translator(pairs, model, beams=1, max_length=32, **options)
    elif task in ("lm", "ranking"):
        arch = "gpt" if task == "lm" else ["ngram", "mlp"]
        hfkit.train("lm", data, text=1, arch=arch, width=8, layers=1, hidden=8, **options)
    elif task == "words":
        pytest.importorskip("gensim")
        hfkit.train("words", data, text=1, width=4, epochs=1, out=output_directory)
    else:
        teacher = None
        if task == "distillation":
            teacher = shutil.copytree(FIXTURES / "finished/classifier", root / "large")
        name = task if task in ("ner", "qa", "embeddings") else "classify"
        model = copy_encoder(root / "base")
        finetune_encoder(name, data, output_directory, model, ARGUMENTS, teacher=teacher)
    return output_directory


def read_public_files(directory):
    """vectors.txt is the model itself, and lists the words of the corpus."""
    paths = [path.relative_to(directory) for path in directory.rglob("*") if path.is_file()]
    return {
        str(path): (directory / path).read_bytes()
        for path in paths
        if "report" not in path.parts and path.name != "vectors.txt"
    }


def test_public_files_contain_no_canary(run_directory):
    files = read_public_files(run_directory)
    assert {"README.md", "result.json", "settings.json"} <= files.keys()
    assert [name for name, content in files.items() if CANARY.encode() in content] == []
    assert CANARY in (run_directory / "report/result.json").read_text("utf-8")


def test_public_files_contain_no_row_hash(run_directory):
    content = b"".join(read_public_files(run_directory).values())
    assert not any(hash_example(Example((text,), "", 1)).encode() in content for text in SENTENCES)


def test_public_items_reproduce_metrics(run_directory):
    public, private = (Result.load(run_directory / name) for name in (".", "report"))
    for system, private_system in zip(public.systems, private.systems, strict=True):
        metrics = get_system_metrics(private.task, private_system)
        expected = {key: private_system.metrics[key].value for key in metrics}
        actual = {
            key: stats.to_finite_or_none(value)
            for key, value in stats.compute_metric_values(metrics, system.items).items()
        }
        assert actual and actual == pytest.approx(expected)


def test_allowlist_covers_every_setting_that_hfkit_writes(run_directory):
    public, private = (
        json.loads((run_directory / name / "settings.json").read_bytes())
        for name in (".", "report")
    )
    assert public.keys() - {"redacted"} == private.keys()
    public, private = (Result.load(run_directory / name).systems for name in (".", "report"))
    for actual, expected in zip(public, private, strict=True):
        assert actual.settings | {"teacher": None} == expected.settings | {"teacher": None}


def test_redact_result_drops_unknown_fields():
    result = Result.load(FIXTURES / "finished/classifier/report")
    system = result.systems[0]
    system = replace(
        system,
        model=system.model | {"directory": CANARY},
        settings=system.settings | {"example": CANARY},
        signature=f"{system.signature}|example:{CANARY}",
        items=[item | {"passage": CANARY} for item in system.items],
    )
    result = replace(
        result,
        systems=[system, *result.systems[1:]],
        data=result.data | {"first_row": CANARY},
        tables=[Table("Examples", ["sentence"], [[CANARY]])],
        figures=[Figure("bars", "Words", {"labels": [CANARY]})],
        notes=[CANARY],
    )
    assert (
        CANARY
        not in redact_result(result, {}, [], get_task("classify", "train").allowlist).to_json()
    )


def test_redaction_keeps_precision_and_hub_model_id():
    precision = {"precision": "bfloat16", "precision_error": 1e-4}
    settings = precision | {"model": {"id": "owner/name", "revision": "abc"}}
    assert redact_settings(settings, Allowlist()) == settings
    result = Result.load(FIXTURES / "results/ner.json")
    result = replace(result, systems=[replace(s, settings=precision) for s in result.systems])
    assert redact_result(result, {}, [], Allowlist()).systems[0].settings == precision


def test_redact_model_configs_keeps_path_like_labels_and_tokens(tmp_path):
    config = transformers.BertConfig(id2label={0: "/person/artist"}, separator="/", eos_token="/s")
    config.save_pretrained(tmp_path)
    expected = (tmp_path / "config.json").read_bytes()
    redact_model_configs(tmp_path)
    assert (tmp_path / "config.json").read_bytes() == expected
