"""The examples of the README and the manual run as written, and give the documented output."""

import json
import re
import runpy
import shlex
import shutil
import sys
from functools import partial
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pandas
import pytest
from docs_workspace import PAGES, ROOT, build_workspace, extract_code, read_page, read_sample
from tiny import TEXTS, build_tiny_tokenizer

import hfkit

# Commands run in this process; the launchers have their own tests.
PROGRAM = r"(?:\./run |torchrun --nproc-per-node 2 -m )?hfkit|accelerate launch recipes/\w+\.py"
NUMBER = r"-?\d[\d,.e+]*"
INTERVAL = rf"{NUMBER}(?:–| to ){NUMBER}"
PERPLEXITY_KEYS = {"perplexity", "word_perplexity", "bits_per_byte", "bits_per_char"}
STS_METHODS = ["overlap", "tfidf", "static", "mean", "cls", "whitened", "contrastive"]


def build_row_pattern(label, count=1):
    """Return a pattern for `count` consecutive table rows that have `label` and then a number."""
    return rf"(?:^ *{label} +{NUMBER}.*\n){{{count}}}"


# A pattern of the command, and the patterns that its standard output must match.
EXPECTED_STDOUT = {
    r"^finetune lm": ["perplexity +bits/byte", build_row_pattern("before training"), "Forgetting"],
    r"^finetune sft .*--dry-run": ["Tokens per training row", r"Assistant:\[ "],
    r"^finetune sft .*--no-merge": ["loss +perplexity +bits/byte", "Sample completions"],
    r"^perplexity": ["perplexity", "word perplexity", "bits/byte", "bits/char", r"\|protocol:"],
    r'^perplexity "lause"': ["model:LumiOpen/Viking-7B", build_row_pattern("lause")],
    r"^perplexity .*volcano": ["Surprisal", "expected", build_row_pattern(r".* volcano\.")],
    r"^perplexity .*--model .*--model": [build_row_pattern("distilbert/distilgpt2"), r"p=1\.000"],
    r"^perplexity .*--precision float16": ["precision:float16"],
    r"^score --hyp system": [r"BLEU +100\.00", r"chrF +100\.00", r"ROUGE-L +1\.0000", INTERVAL],
    r"^score .*--format latex": [r"System & BLEU & TER", r"system\.fi & 100\.00", "nrefs:2"],
    r"^score .*--human": ["Pearson", "Spearman", r"chrF +-0\.0358"],
    r"^score .*--explain": [r"BLEU +14\.72", "clipped", "brevity penalty", "common subsequence"],
    r"^compare": [build_row_pattern(r"a\.json"), build_row_pattern(r"b\.json"), r"p=1\.000"],
    r"^finetune (sentiment|classify)": ["accuracy +macro-F1", "TF-IDF", "majority", INTERVAL],
    r"^finetune .*--teacher": ["teacher", "parameters", "sentences/s"],
    r"^finetune ner": ["F1 +precision +recall", build_row_pattern("PER")],
    r"^finetune qa|^evaluate --model runs/answers": ["F1 +exact match", INTERVAL],
    r"^finetune embeddings": ["Spearman", build_row_pattern("before training")],
    r"^evaluate --model runs/feedback": ["accuracy +macro-F1", build_row_pattern("majority")],
    r"^evaluate .*gpt2": ["accuracy .*normali", r"chance +0\.3333"],
    r"^evaluate .*--shots 5": [r"prompt:letters\|shots:5"],
    r"^evaluate .*--prompt text": ["prompt:text"],
    r"^predict --model runs/names": ["text +entities", r"^Tove Jansson lived in Helsinki\."],
    r"^predict --model runs/answers": ["answer +start +end +score", r"^When does it open\?"],
    r"^export": [build_row_pattern("exported"), "minus original", "MB +texts/s"],
    r"^predict --model feedback-onnx": [r"^The parcel arrived early\."],
    r"^recipes/translate": ["BLEU", "chrF", INTERVAL],
    r"^translate --model runs/translate": [r"\A.*\n\Z"],
    r"^translate .*--ref": [build_row_pattern("BLEU"), build_row_pattern("chrF")],
    r"^sts": ["Spearman +Pearson +top-1 +unrelated", "sentences/s"],
    r"^sts(?! --data)": [build_row_pattern(rf"{method}(?:: \S+)?") for method in STS_METHODS],
    r"^sts --data": [build_row_pattern(rf"\S* ?\S*{name}") for name in ("small-v2", "embeddings")],
    r"^evaluate --task retrieval": ["nDCG@10 +recall@10", "^hybrid, reranked", "Worst queries"],
    r"^finetune retriever": [build_row_pattern("before training"), "training positive"],
    r"^score --run": [r"recall@100 +1\.0000"],
    r"^search --file faq": ["score +row +text", build_row_pattern(r"0\.\d+", 5)],
    r"^train lm": ["loss +perplexity +bits/char", build_row_pattern("uniform")],
    r"^train lm .*--arch mlp": ["^ngram-2-char", "^mlp-3-char", "^gpt-64-char"],
    r"^train lm .*--tokenizer": ["^gpt-64-char", "^gpt-64-bpe1000", "^gpt-64-word"],
    r"^generate .*--count 10": [r"\A(?:.*\n){10}\Z", r"\(new\)"],
    r"^generate .*--chat": [r"\A(?!What is)"],
    r"^evaluate .*--task generation": ["exact match +token F1", "truncated", r"\|shots:3\|"],
    r"^generate .*Once upon": [r"\AOnce upon a time."],
    r"^generate .*--next 5": ["probability", build_row_pattern("['\"].*['\"]", 5)],
    r"^words .*kissa": [build_row_pattern("istuu")],
    r"^words .*king": [r"─\nqueen +0\.65"],
    r"^words .*--data": ["accuracy +coverage", build_row_pattern(r"b - a \+ c")],
    r"^inspect mask": ["probability", r"(?:.* 0\.\d{4}\n){10}"],
}


def check_run_directory(directory, metric_keys, labels=None):
    for name in ("config.json", "model.safetensors", "README.md", "settings.json"):
        assert Path(directory, name).is_file()
    for name in ("index.html", "result.json", "settings.json"):
        assert Path(directory, "report", name).is_file()
    assert not Path(directory, "checkpoints").exists()
    assert metric_keys <= hfkit.Result.load(Path(directory, "result.json")).metrics.keys()
    if labels:
        config = json.loads(Path(directory, "config.json").read_bytes())
        assert set(config["id2label"].values()) == labels


def check_translation_run(directory):
    check_run_directory(directory, {"bleu", "chrf"})
    paths = [Path(directory, f"report/{n}.txt") for n in ("hypotheses", "sources", "references")]
    assert len({path.read_text("utf-8").count("\n") for path in paths}) == 1


def check_predictions():
    predictions = pandas.read_excel("labelled.xlsx", engine="openpyxl", dtype={"label": str})
    probabilities = predictions.filter(regex="^p_")
    assert list(predictions.columns) == ["text", "label", *probabilities.columns]
    assert predictions["text"].tolist() == pandas.read_csv("new.csv")["text"].tolist()
    assert set("p_" + predictions["label"]) <= set(probabilities.columns)
    np.testing.assert_allclose(probabilities.sum(axis=1), 1, atol=1e-3)


def check_completions():
    rows = pandas.read_csv("replies.csv")
    assert list(rows.columns) == ["text", "completion", "finish_reason"] and len(rows) == 4


def check_embeddings():
    embeddings = np.load("vectors.npy")
    assert embeddings.shape == (len(TEXTS), 32)
    assert np.isfinite(embeddings).all()


def check_sts_report():
    html = Path("sts.html").read_text("utf-8")
    assert all(word in html for word in (*STS_METHODS, "layer"))


def check_translations():
    assert Path("test.out").read_text("utf-8").count("\n") == len(TEXTS)


def check_trec_run():
    assert Path("bm25.trec").read_text("utf-8").startswith("q Q0 d0 1 ")


def check_word_vectors():
    header, *rows = Path("runs/words/vectors.txt").read_text("utf-8").splitlines()
    assert header == f"{len(rows)} {len(rows[0].split()) - 1}"


CLASSIFICATION_KEYS = {"accuracy", "macro_f1"}
# A pattern of the command, and the check of the files that it writes.
FILE_CHECKS = {
    r"^generate .*replies": check_completions,
    r"^finetune sentiment": partial(
        check_run_directory, "runs/sentiment", CLASSIFICATION_KEYS, {"negative", "positive"}
    ),
    r"^finetune .*--teacher": partial(check_run_directory, "runs/sentiment-2", CLASSIFICATION_KEYS),
    r"^finetune classify": partial(check_run_directory, "runs/feedback", CLASSIFICATION_KEYS),
    r"^finetune .*--label-map": partial(
        check_run_directory, "runs/feedback", CLASSIFICATION_KEYS, {"bad", "good"}
    ),
    r"--out runs/names": partial(check_run_directory, "runs/names", {"f1", "precision", "recall"}),
    r"--out runs/answers": partial(check_run_directory, "runs/answers", {"f1", "exact_match"}),
    r"^finetune embeddings": partial(check_run_directory, "runs/embeddings", {"spearman"}),
    r"^recipes/translate.py$": partial(check_translation_run, "runs/translate"),
    r"--out runs/de-en": partial(check_translation_run, "runs/de-en"),
    r"^train lm --data names.txt$": partial(check_run_directory, "runs/lm", {"bits_per_char"}),
    r"--out labelled.xlsx": check_predictions,
    r"--out vectors.npy": check_embeddings,
    r"--html sts.html": check_sts_report,
    r"--out test.out": check_translations,
    r"--out runs/retriever": partial(check_run_directory, "runs/retriever", {"ndcg@10", "map"}),
    r"--out bm25.trec": check_trec_run,
    r"--out runs/words": check_word_vectors,
}


def find_commands(page_name):
    """Return the page's commands without the launcher, `hfkit` and comments."""
    code = extract_code(read_page(page_name), "sh")
    return [
        f"{program.split()[-1].removeprefix('hfkit')} {arguments.split(' # ')[0]}".strip()
        for program, arguments in re.findall(rf"(?m)^({PROGRAM}) ?(.*)", code)
    ]


def select_matching(values_by_pattern, command):
    return [value for pattern, value in values_by_pattern.items() if re.search(pattern, command)]


def run_python_example(page_name, **variables):
    """Run the page's Python blocks with `variables` predefined, and return their namespace."""
    namespace = {"hfkit": hfkit, "Path": Path, **variables}
    exec(extract_code(read_page(page_name), "python"), namespace)
    return SimpleNamespace(**namespace)


@pytest.fixture(scope="module")
def workspace_template(tmp_path_factory):
    return build_workspace(tmp_path_factory.mktemp("docs-workspace"))


@pytest.fixture
def docs_workspace(workspace_template, tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(workspace_template, tmp_path / "workspace"))
    monkeypatch.delenv("HFKIT_MODEL", raising=False)


@pytest.fixture
def run_command(hfkit_cli, capfd, monkeypatch):
    """A function that runs a command, with training limited to 2 steps, and returns its stdout."""

    def run_recipe(path, *arguments):
        capfd.readouterr()
        monkeypatch.setattr(sys, "argv", [path, *arguments, "--beams", "1", "--limit", "20"])
        with pytest.raises(SystemExit) as exit_info:
            runpy.run_path(str(ROOT / path), run_name="__main__")
        stdout, stderr = capfd.readouterr()
        assert exit_info.value.code == 0, stderr
        return stdout

    def run(command):
        arguments = shlex.split(command)
        if command.startswith(("recipes/", "finetune", "train lm")):
            arguments += ["--set", "max_steps=2"]
        if command.startswith("recipes/"):
            return run_recipe(*arguments)
        cli_result = hfkit_cli(*arguments)
        assert cli_result.exit_code == 0, (command, cli_result.stderr)
        assert cli_result.out or "Wrote" in cli_result.stderr, command
        return cli_result.out

    return run


# test_tutorial.py runs the tutorial on the real models.
@pytest.mark.parametrize("page_name", [n for n in PAGES if n != "tutorial" and find_commands(n)])
def test_commands_give_documented_output(page_name, docs_workspace, run_command):
    for command in find_commands(page_name):
        stdout_patterns = [p for group in select_matching(EXPECTED_STDOUT, command) for p in group]
        file_checks = select_matching(FILE_CHECKS, command)
        assert stdout_patterns or file_checks, f"Add the expected output of: {command}"

        stdout = run_command(command)

        for pattern in stdout_patterns:
            assert re.search(pattern, stdout, re.MULTILINE), f"{command}: no {pattern} in\n{stdout}"
        for check_files in file_checks:
            check_files()


def test_every_output_check_matches_a_command():
    commands = "\n".join(c for name in PAGES if name != "tutorial" for c in find_commands(name))
    for pattern in (*EXPECTED_STDOUT, *FILE_CHECKS):
        assert re.search(pattern, commands, re.MULTILINE), pattern


def test_readme_screenshot_matches_real_model(run_command):
    stdout = run_command(find_commands("README")[0])

    for row in (r"istuu +32\.3 +is a", r"matolla\. +31\.0", r"volcano\. +23\.1 +doorstep \| mat"):
        assert re.search(row, stdout)


def test_every_python_example_has_a_test():
    for page_name in PAGES:
        # tests/tasks/export/ runs the export example, in a process without hfkit.
        if page_name not in ("development", "export") and extract_code(
            read_page(page_name), "python"
        ):
            assert any(name.startswith(f"test_{page_name}_example") for name in globals())


def test_perplexity_example_returns_documented_keys(docs_workspace):
    result = run_python_example("perplexity").result

    assert result.metrics.keys() == PERPLEXITY_KEYS
    assert [item["text"] for item in result.items] == ["Hyvää päivää", "Hyvää yötä"]
    count_keys = {"id", "text", "tokens", "words", "chars", "bytes", "nll"}
    assert result.items[0].keys() >= PERPLEXITY_KEYS | count_keys


def test_score_example_returns_metrics_and_trainer_callback(docs_workspace):
    tokenizer, trainer_arguments = build_tiny_tokenizer(), {}

    example = run_python_example(
        "score", baseline_outputs=TEXTS[::-1], system_outputs=TEXTS, references=TEXTS,
        tokenizer=tokenizer, Seq2SeqTrainer=lambda _, **kwargs: trainer_arguments.update(kwargs),
    )  # fmt: skip

    assert example.result.metrics.keys() >= {"chrf", "rouge1", "rouge2", "rougeL", "rougeLsum"}
    assert example.result.metrics["rouge1"].value == pytest.approx(6 / 7)
    token_ids = np.array([[*tokenizer(TEXTS[0]).input_ids, -100]])
    prediction = SimpleNamespace(predictions=token_ids, label_ids=token_ids)
    scores = trainer_arguments["compute_metrics"](prediction)
    assert scores == pytest.approx({"bleu": 100, "chrf": 100})


def test_finetune_example_prints_a_label(docs_workspace, capsys, monkeypatch):
    monkeypatch.setattr(hfkit, "finetune", partial(hfkit.finetune, arguments={"max_steps": 2}))

    example = run_python_example("finetune", dataframe=read_sample("sentiment"))

    check_run_directory("runs/feedback", CLASSIFICATION_KEYS)
    assert example.result.metrics.keys() == CLASSIFICATION_KEYS
    assert capsys.readouterr().out == f"{example.row['label']}\n"
    assert example.row[f"p_{example.row['label']}"] >= 0.5


def test_embeddings_example_returns_vectors(docs_workspace):
    assert run_python_example("embeddings").vectors.shape == (1, 32)


def test_retrieval_example_returns_ranked_hits_and_metrics(docs_workspace):
    example = run_python_example("retrieval")

    assert [system.name for system in example.result.systems[1:]] == ["BM25"]
    scores = [hit["score"] for hit in example.hits]
    assert len(scores) == 3
    assert scores == sorted(scores, reverse=True)
    corpus = pandas.read_excel("faq.xlsx", engine="openpyxl")["text"]
    assert all(hit["text"] == corpus[hit["row"] - 1] for hit in example.hits)


def test_translate_example_trains_and_translates(docs_workspace, monkeypatch):
    train_two_steps = partial(hfkit.train_translator, arguments={"max_steps": 2}, beams=1)
    monkeypatch.setattr(hfkit, "train_translator", train_two_steps)

    example = run_python_example("translate")

    check_translation_run("runs/fi-en")
    assert example.result.systems[0].settings["source"] == "fi"
    assert [type(line) for line in example.lines] == [str]


def test_development_page_names_existing_files():
    page = read_page("development")
    paths = re.findall(r"`((?:hfkit|tests)/[a-z_/.]*)`", page)
    for directory, table in re.findall(r"(?s)\| In `(\S+)` \|(.*?)\n\n", page):
        first_cells = " ".join(re.findall(r"(?m)^\| (.*?) \|", table))
        paths += [directory + name for name in re.findall(r"`(\S+?)`", first_cells)]

    assert len(paths) > 30
    assert [path for path in paths if not any(ROOT.glob(path))] == []


def find_anchors(path):
    headings = re.findall(r"(?m)^#+ (.*)", path.read_text("utf-8"))
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page_name", PAGES)
def test_links_resolve(page_name):
    for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", read_page(page_name)):
        path = PAGES[page_name].parent / target if target else PAGES[page_name]
        assert path.exists(), target
        assert not anchor or anchor in find_anchors(path), f"{target}#{anchor}"
