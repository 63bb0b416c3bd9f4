"""The registry selects a task, and a new row needs no other change in hfkit/."""

import json
import subprocess
import sys
from dataclasses import replace
from pkgutil import resolve_name

import pytest
import transformers
from tiny import TEXTS, build_tiny_tokenizer, save_tiny_model

import hfkit
from hfkit import InputError, Result
from hfkit.data.load import SAMPLES
from hfkit.evaluation.builder import build_baseline_system, build_result
from hfkit.inference.predictor import Predictor
from hfkit.results import Figure, Table, describe_data
from hfkit.stats import build_mean_metric
from hfkit.tasks.registry import TASKS, LazyFunction, TaskSpec, get_task
from hfkit.training.audit import AuditOptions
from hfkit.training.model_card import ModelCardUsage
from hfkit.training.redaction import Allowlist
from hfkit.training.spec import TrainerComponents, TrainingSpec, build_trainer

LENGTH_METRICS = {"mean_length": build_mean_metric("length", "mean length")}


def build_length_result(texts, notes, extra_length=0):
    """Of each pair of keys, tables and plots, the task's Allowlist has only the first."""
    settings = {"unit": "character", "example": texts[0]}
    systems = [
        build_baseline_system(
            name, settings, [{"length": len(text) + offset, "passage": text} for text in texts]
        )
        for name, offset in (("length", extra_length), ("padded", 10))
    ]
    parts = [Table(title, ["count"], [[1]]) for title in ("Lengths", "Longest texts")]
    parts += [Figure.from_estimates(title, {}) for title in ("Histogram", "Words")]
    data = describe_data("texts", texts)
    return build_result("length", data, systems, metrics=LENGTH_METRICS, parts=parts, notes=notes)


def prepare_length_run(config):
    texts = [example.texts[0] for example in config.data.test]
    spec = TrainingSpec(
        task="length",
        data=config.data,
        tokenizer=build_tiny_tokenizer(),
        row_lengths=[],
        defaults=None,
        eval_metric_names=[],
        build_components=lambda _: TrainerComponents({}, lambda path: path.mkdir(parents=True)),
        evaluate_model=lambda _: build_length_result(texts, []),
        settings={
            "model": {"id": "counter", "revision": None},
            "arguments": {},
            "unit": "character",
            "example": texts[0],
        },
        audit=AuditOptions(language=None),
        usage=ModelCardUsage("text-classification", ""),
        notes=[f"{config.task} {config.model.name}"],
    )
    return build_trainer(spec, config.arguments, config.options)


def evaluate_length(config):
    return build_length_result(TEXTS, [f"shots={config.shots}"], extra_length=10 + config.shots)


def build_length_predictor(model, options, column_count):
    return Predictor(["length"], lambda rows: (([len(text)], []) for [text] in rows))


@pytest.fixture
def length_task(monkeypatch, tiny_lm):
    """A registered task that predicts the number of characters."""
    task = TaskSpec(
        "length",
        "character counting",
        aliases=("character-count",),
        options=("shots",),
        default_models={"*": tiny_lm},
        metrics=f"{__name__}:LENGTH_METRICS",
        allowlist=Allowlist(("unit",), ("length",), ("Lengths",), ("Histogram",)),
        train=prepare_length_run,
        evaluate=evaluate_length,
        predict=build_length_predictor,
    )
    monkeypatch.setitem(TASKS, task.name, task)
    return task


@pytest.fixture
def length_run(length_task, tmp_path):
    """The run directory of the registered task."""
    hfkit.finetune("length", "sample", out=tmp_path)
    return tmp_path


@pytest.fixture(scope="module")
def classifier(tmp_path_factory):
    directory = tmp_path_factory.mktemp("classifier")
    return save_tiny_model("bert", directory, transformers.AutoModelForSequenceClassification)


def test_finetune_command_runs_a_new_task(length_task, hfkit_cli, tiny_lm, tmp_path):
    arguments = ["character-count", "--data", "sample", "--out", tmp_path / "run", "--dry-run"]

    cli_result = hfkit_cli("finetune", *arguments, "--json")

    assert json.loads(cli_result.out)["notes"][-1] == f"length {tiny_lm}"
    assert not (tmp_path / "run").exists()


def test_finetune_publishes_only_the_allowlist_of_a_new_task(length_run):
    result = Result.load(length_run)
    settings = json.loads((length_run / "settings.json").read_bytes())

    assert settings["unit"] == "character" and "example" not in settings
    assert result.systems[0].settings == {"unit": "character"}
    assert result.items[0].keys() == {"length"}
    assert {table.title for table in result.tables} & {"Lengths", "Longest texts"} == {"Lengths"}
    assert [figure.title for figure in result.figures] == ["Histogram"]


def test_finetune_warns_with_the_metrics_of_a_new_task(length_run):
    assert "worse than the baseline 'padded': mean length" in Result.load(length_run).notes[0]


def test_compare_reads_the_published_result_of_a_new_task(length_run):
    [test] = hfkit.compare(length_run, length_run / "report").comparisons

    assert (test.metric, test.difference, test.p_value) == ("mean_length", 0, 1)


def test_compare_tests_the_metrics_of_a_new_task(length_task, tiny_lm):
    results = [hfkit.evaluate(tiny_lm, "sample", task="length", shots=count) for count in (3, 1)]
    comparison = hfkit.compare(*results)

    assert [test.difference for test in comparison.comparisons] == pytest.approx([2])
    assert "mean length" in comparison.to_markdown()


def test_evaluate_runs_a_new_task(length_task, tiny_lm):
    assert hfkit.evaluate(tiny_lm, "sample", task="length", shots=2).notes == ["shots=2"]


def test_predict_runs_a_new_task(length_task, tiny_lm):
    rows = hfkit.predict(["ab", "äöå"], tiny_lm, task="length")

    assert [row["length"] for row in rows] == [2, 3]


def test_select_task_detects_the_head_of_a_new_task(length_task, monkeypatch, tiny_lm):
    monkeypatch.setitem(TASKS, "length", replace(length_task, head="CausalLM"))

    assert next(hfkit.predict("abc", tiny_lm))["length"] == 3


@pytest.mark.parametrize("task", TASKS.values(), ids=TASKS)
def test_every_lazy_function_resolves(task):
    values = [getattr(value, "func", value) for value in vars(task).values()]  # unwrap partial

    for function in (value for value in values if isinstance(value, LazyFunction)):
        assert callable(resolve_name(function.path))


def test_metrics_of_every_task_resolve_without_torch():
    code = (
        "import pkgutil, sys, hfkit.api.compare; from hfkit.tasks.registry import TASKS\n"
        "for task in TASKS.values(): task.metrics and pkgutil.resolve_name(task.metrics)\n"
        "print('torch' in sys.modules)"
    )

    assert subprocess.check_output([sys.executable, "-c", code]).strip() == b"False"


@pytest.mark.parametrize("task", TASKS.values(), ids=TASKS)
def test_every_sample_is_bundled(task):
    assert (SAMPLES / f"{task.sample}.tsv").is_file()


def test_names_and_aliases_are_unique():
    names = [name for task in TASKS.values() for name in (task.name, *task.aliases)]

    assert len(set(names)) == len(names)


def test_get_task_lists_the_tasks_of_the_stage():
    with pytest.raises(InputError, match=r"--task .*'choice'.* classify, sentiment, ner, qa\."):
        get_task("choice", "predict")


def test_explicit_task_equals_the_default_task(classifier):
    actual = list(hfkit.predict(TEXTS, classifier, task="text-classification"))

    assert actual == list(hfkit.predict(TEXTS, classifier))


@pytest.mark.parametrize(
    ("task", "expected"), [("ner", "a TokenClassification head"), ("choice", "no task head")]
)
def test_select_task_rejects_a_model_with_another_head(classifier, task, expected):
    message = f"{expected}, but .* is a BertForSequenceClassification. Use --task classify"

    with pytest.raises(InputError, match=message):
        hfkit.evaluate(classifier, "sample", task=task)


def test_select_task_rejects_a_model_without_a_head(tiny_lm):
    with pytest.raises(InputError, match=r"QuestionAnswering head.* Fine-tune it first"):
        hfkit.predict([("a", "b")], tiny_lm, task="qa")


@pytest.mark.parametrize(
    ("keyword", "value", "accepting_task"),
    [
        ("shots", 1, "choice, generation"),
        ("max_memory", "1GB", "lm, sft, choice, generation"),
        ("abstain", False, "qa"),
    ],
)
def test_evaluate_rejects_an_option_of_another_task(classifier, keyword, value, accepting_task):
    flag = keyword.replace("_", "-")

    with pytest.raises(InputError, match=rf"--{flag} does not apply .* it: {accepting_task}\."):
        hfkit.evaluate(classifier, "sample", **{keyword: value})


@pytest.mark.parametrize("task", ["qa", "embeddings"])
@pytest.mark.parametrize(("keyword", "value"), [("label_map", "a=b"), ("problem", "regression")])
def test_finetune_rejects_label_options_for_a_task_without_classes(task, keyword, value):
    with pytest.raises(InputError, match=f"--{keyword.replace('_', '-')} does not apply"):
        hfkit.finetune(task, "sample", **{keyword: value})


def test_finetune_rejects_an_option_of_another_task():
    with pytest.raises(InputError, match="--class-weights does not apply to the task ner"):
        hfkit.finetune("ner", "sample", class_weights=False)
