"""Hypothesis strategies, assertions and input files for the tests of the text metrics."""

import pytest
from hypothesis import strategies as st

import hfkit
from hfkit.data.formats.text import split_lines

_WORDS = "a b c A cat cats running runs the 3.5 it's , . ! (x)".split()
_TEXTS = st.lists(st.sampled_from(_WORDS), max_size=30).map(" ".join)
# Lists of (hypothesis, references), with the same number of references in every segment.
CORPORA = st.integers(1, 3).flatmap(
    lambda count: st.lists(
        st.tuples(_TEXTS, st.lists(_TEXTS.filter(bool), min_size=count, max_size=count)),
        min_size=1,
        max_size=5,
    )
)


def match_exactly(expected):
    """Return a matcher that tolerates only floating-point rounding."""
    return pytest.approx(expected, abs=1e-9)


def compute_score(hypotheses, references, metric, **options):
    """Return the corpus-level value of `metric`."""
    return hfkit.score(hypotheses, references, metric, **options).metrics[metric].value


def split_corpus(corpus):
    """Return the hypotheses and the references of a value of CORPORA."""
    return map(list, zip(*corpus, strict=True))


def assert_matches_sacrebleu(corpus, reference_metrics, **options):
    """Compare corpus scores, signatures and segment scores with sacrebleu's metrics, by name."""
    hypotheses, references = split_corpus(corpus)
    [system] = hfkit.score(hypotheses, references, list(reference_metrics), **options).systems
    for name, reference_metric in reference_metrics.items():
        expected = reference_metric.corpus_score(hypotheses, list(zip(*references, strict=True)))
        assert system.metrics[name].value == match_exactly(expected.score)
        assert str(reference_metric.get_signature()) in system.signature
        reference_metric.effective_order = True
        expected_scores = [reference_metric.sentence_score(*segment).score for segment in corpus]
        assert [item[name] for item in system.items] == match_exactly(expected_scores)


def read_lines(path):
    return split_lines(path.read_text(encoding="utf-8"))


def get_wmt19_paths(data_directory):
    """Return the paths of an English-Finnish system's output and of its reference."""
    directory = data_directory / "mt-outputs/wmt19-en-fi"
    return (
        directory / "newstest2019.Helsinki_NLP.6860.en-fi",
        directory / "newstest2019-enfi-ref.fi",
    )


def get_wmt21_paths(data_directory):
    """Return the path of an English-Chinese system's output, and the paths of its references."""
    directory = data_directory / "mt-outputs/wmt21-en-zh"
    return directory / "newstest2021.en-zh.hyp.Online-B.zh", sorted(directory.glob("*.ref.*"))


def score_files_with_sacrebleu(metric, hypothesis_path, reference_paths, limit=None):
    """Return the corpus score of a sacrebleu `metric` on the first `limit` lines."""
    hypotheses, *references = (
        read_lines(path)[:limit] for path in (hypothesis_path, *reference_paths)
    )
    return metric.corpus_score(hypotheses, references).score


def write_score_files(directory):
    """Write 12 segments' references, system outputs and human scores; return each file's lines."""
    references = [f"the {index} cats sat on the red mat today" for index in range(12)]
    lines_by_name = {
        "ref": references,
        "good": [
            line.replace("red", "blue") if index % 2 else line
            for index, line in enumerate(references)
        ],
        "bad_&1": [
            " ".join(line.split()[: 3 + index % 3]) for index, line in enumerate(references)
        ],
        "short": references[:11],
        "human": [f"{index % 2 * -3 + index / 10}".replace(".", ",") for index in range(12)],
    }
    for name, lines in lines_by_name.items():
        (directory / name).write_text("\n".join(lines) + "\n")
    return lines_by_name
