"""Commands are generated from the signatures of the public functions."""

import inspect
import subprocess
import sys
from pathlib import Path

import pytest

import hfkit
from hfkit.api.train import TRAINING_FUNCTIONS
from hfkit.cli.main import COMMAND_SUMMARIES, load_command

COMMANDS = [name for name in COMMAND_SUMMARIES if name != "train"] + ["train lm", "train words"]
OUTPUT_OPTIONS = {"format", "json", "html", "out", "overwrite", "segments"}
CLI_ONLY = {"compare": {"results"}, "predict": {"pair"}, "score": {"hyp_text", "ref_text"}}
API_ONLY = {
    "compare": {"a", "b", "more"},
    "perplexity": {"tokenizer"},
    "search": {"corpus"},
    "sts": {"or_sample"},
}


def get_parameters(command_name):
    """Return the command's click parameters and its function's parameters, both by name."""
    name, _, subcommand = command_name.partition(" ")
    command = load_command(name).commands[subcommand] if subcommand else load_command(name)
    function = TRAINING_FUNCTIONS[subcommand] if subcommand else getattr(hfkit, name)
    return {item.name: item for item in command.params}, inspect.signature(function).parameters


@pytest.mark.parametrize("command_name", COMMANDS)
def test_command_has_an_option_for_each_keyword(command_name):
    options, keywords = get_parameters(command_name)

    assert keywords.keys() - options.keys() == API_ONLY.get(command_name, set())
    assert options.keys() - keywords.keys() - OUTPUT_OPTIONS == CLI_ONLY.get(command_name, set())


@pytest.mark.parametrize("command_name", COMMANDS)
def test_cli_defaults_equal_api_defaults(command_name):
    options, keywords = get_parameters(command_name)
    expected = {
        name: None if keyword.default is keyword.empty else keyword.default
        for name, keyword in keywords.items()
        if name in options
    }

    assert {name: options[name].default for name in expected} == expected


@pytest.mark.parametrize(
    ("arguments", "keyword", "expected"),
    [
        ("finetune ner --lr 0.5", "learning_rate", 0.5),
        ("finetune ner --output-dir run", "out", Path("run")),
        ("train lm --data sample --lr 0.5", "learning_rate", 0.5),
        ("train lm --data sample --output-dir run", "out", Path("run")),
        ("train words --data sample --output-dir run", "out", Path("run")),
        ("generate --model a --max-new-tokens 7", "length", 7),
    ],
)
def test_transformers_spelling_sets_its_keyword(
    hfkit_cli, monkeypatch, arguments, keyword, expected
):
    function_name, received = arguments.split()[0], {}
    load_command(function_name)  # reads the real signature

    def record_keywords(*_, **keywords):
        received.update(keywords)
        raise hfkit.InputError("recorded")

    monkeypatch.setitem(vars(hfkit), function_name, record_keywords)
    hfkit_cli(*arguments.split())

    assert received[keyword] == expected


@pytest.mark.parametrize(
    "term",
    [
        "named entity recognition",
        "question answering",
        "semantic search",
        "fill-mask",
        "confidence interval",
    ],
)
def test_top_level_help_uses_standard_terms(hfkit_cli, term):
    unwrapped_help = " ".join(hfkit_cli("--help").out.split()).replace("- ", "-")

    assert term in unwrapped_help


def test_command_help_imports_no_heavy_library():
    code = (
        "import sys; from hfkit.cli.main import COMMAND_SUMMARIES, load_command\n"
        "for name in COMMAND_SUMMARIES: load_command(name)\n"
        "import hfkit.api.train_translator\n"  # which the translation recipe imports for its help
        "heavy = 'torch transformers huggingface_hub pandas pyarrow scipy sacrebleu rich'.split()\n"
        "print(*sys.modules.keys() & heavy)"
    )

    assert subprocess.check_output([sys.executable, "-c", code]).strip() == b""
