"""Each section of the tutorial runs on the real models, and its output supports its text."""

import re
import shlex

import pytest
from docs_workspace import extract_code, read_page

import hfkit

SECTIONS = dict(re.findall(r"(?s)\n## (.*?)\n(.*?)(?=\n## |\Z)", read_page("tutorial")))


@pytest.fixture
def run_section(hfkit_cli, tmp_path, monkeypatch):
    """A function that runs the commands under a heading, and returns the stdout of each."""
    monkeypatch.chdir(tmp_path)

    def run(heading):
        outputs = []
        for command in extract_code(SECTIONS[heading], "sh").splitlines():
            cli_result = hfkit_cli(*shlex.split(command)[1:])
            assert cli_result.exit_code == 0, (command, cli_result.stderr)
            assert cli_result.out.strip(), command
            outputs.append(cli_result.out)
        return outputs

    return run


def parse_rows(stdout):
    """Map the first cell of each table row to its numbers. The first row with a label wins."""
    rows = {}
    for label, cells in re.findall(r"(?m)^ *(\S.*?)((?:  +-?\d[\d,.]*)+) *$", stdout):
        rows.setdefault(label, [float(cell.replace(",", "")) for cell in cells.split()])
    return rows


def load_metric_values(run_directory, metric_key):
    result = hfkit.Result.load(f"{run_directory}/report/result.json")
    return [system.metrics[metric_key].value for system in result.systems]


def test_every_section_has_a_test():
    assert len(SECTIONS) == sum(name.startswith("test_section_") for name in globals())


def test_section_bigram_beats_uniform_and_samples_names(run_section):
    _, next_tokens, samples = run_section("A bigram language model")

    bigram_perplexity, uniform_perplexity = load_metric_values("runs/bigram", "perplexity")
    assert bigram_perplexity < uniform_perplexity / 2
    assert len(parse_rows(next_tokens)) == 5
    assert len(samples.splitlines()) == 10


def test_section_ngrams_get_worse_with_longer_context(run_section):
    [ranking] = run_section("Longer n-grams")

    rows = parse_rows(ranking)
    assert rows["ngram-1-char"][0] < rows["ngram-2-char"][0] < rows["ngram-4-char"][0]


def test_section_mlp_embeds_vowels_close_together(run_section):
    _, neighbors = run_section("A neural language model")

    characters = list(parse_rows(neighbors))
    assert len(characters) == 5
    assert set(characters[:3]) <= set("eiouyäö")


def test_section_attention_is_causal_and_prefers_the_real_name(run_section):
    _, heatmap, perplexities = run_section("Self-attention")

    masked_counts = [line.count("·") for line in heatmap.splitlines() if "·" in line]
    assert masked_counts == list(range(len("marjatta"), 0, -1))
    real, shuffled = re.findall(r"(?m)^ +[12] +(?:marjatta|tmrjaaat) +9 +([\d.]+)", perplexities)
    assert float(real) < float(shuffled) / 2


def test_section_subwords_split_finnish_and_solve_the_analogy(run_section):
    tokens, neighbors = run_section("Subword tokens and word embeddings")

    assert "[good]" in tokens
    assert "[h] [##y] [##va]" in tokens
    assert list(parse_rows(neighbors)) == ["queen", "princess", "kings"]


def test_section_contextual_embeddings_diverge_and_fill_the_mask(run_section):
    similarities, predictions = run_section("Contextual embeddings")

    cosine_by_layer = parse_rows(similarities)
    assert cosine_by_layer["static"] == [1]
    assert cosine_by_layer["6"][0] < 0.7 < cosine_by_layer["0"][0]
    assert list(parse_rows(predictions))[:2] == ["supermarket", "store"]


def test_section_sentence_embeddings_favor_the_contrastive_model(run_section):
    ranking, training_summary = run_section("Sentence embeddings")

    rows = {label.split(":")[0]: values for label, values in parse_rows(ranking).items()}
    spearman_column, unrelated_column = 0, 3
    assert rows["contrastive"][spearman_column] > rows["mean"][spearman_column] + 0.1
    assert rows["mean"][unrelated_column] > 0.6
    assert rows["contrastive"][unrelated_column] < 0.1
    assert "Spearman" in training_summary
    assert parse_rows(training_summary).keys() >= {"runs/embeddings", "before training"}
