"""Parallel corpora: every layout gives the same pairs, and invalid input fails before training."""

import random
import string

import pandas
import pytest
from hypothesis import given
from hypothesis import strategies as st

import hfkit
from hfkit import InputError
from hfkit.data.language import split_words

PAIRS = [
    (f"Minulla on {index} kissaa ja yksi väsynyt koira.", f"I have {index} cats and one tired dog.")
    for index in range(40)
]


def list_pairs(corpus):
    return sorted(pair.texts for split in corpus.splits.values() for pair in split)


def write_lines(path, lines, encoding="utf-8"):
    path.write_text("".join(f"{line}\n" for line in lines), encoding)
    return path


@pytest.mark.parametrize(
    ("name", "leading_lines", "template", "options"),
    [
        ("a.txt", [], "{0}\t{1}", {}),
        ("fin.txt", [], "{1}\t{0}", {"source": 2, "target": 1}),
        ("fin.txt", [], "{1}\t{0}\tCC-BY 2.0 (France) Attribution: #7", {"source_lang": "fi"}),
        ("fin.txt", [], "{1}\t{0}", {"target_lang": "English"}),
        ("a.tsv", ["fi\ten"], "{0}\t{1}", {}),
        ("a.csv", ["Käännökset", "", "Englanti;SUOMI"], "{1};{0}", {"source": "suomi"}),
        ("a.csv", ["id,target,source"], "7,{1},{0}", {}),
        ("a.jsonl", [], '{{"translation": {{"en": "{1}", "fi": "{0}"}}}}', {"source_lang": "fin"}),
    ],
)
@pytest.mark.parametrize("encoding", ["utf-8", "cp1252", "utf-16"])
def test_load_pairs_reads_every_layout(tmp_path, name, leading_lines, template, options, encoding):
    file = write_lines(
        tmp_path / name, [*leading_lines, *(template.format(*pair) for pair in PAIRS)], encoding
    )
    corpus = hfkit.load_pairs(file, **options)
    assert list_pairs(corpus) == sorted(PAIRS)
    assert str(corpus.direction) == "Finnish to English"
    assert f"“{PAIRS[0][0]}” → “{PAIRS[0][1]}”" in str(corpus.notes)


@pytest.fixture
def aligned_directory(tmp_path):
    for split, rows in (("train", PAIRS[:30]), ("test_2016", PAIRS[30:])):
        write_lines(tmp_path / f"{split}.fi", ["", *(finnish for finnish, _ in rows)])
        write_lines(tmp_path / f"{split}.en", ["Lost.", *(english for _, english in rows)])
    return tmp_path


def test_load_pairs_reads_line_aligned_files(aligned_directory):
    corpus = hfkit.load_pairs(aligned_directory, source="fi", target="en")
    assert list_pairs(corpus) == sorted(PAIRS)
    assert [pair.texts for pair in corpus.test] == PAIRS[30:]
    assert "skipped 1 row with an empty side, first on line 1" in str(corpus.notes)


def test_load_pairs_accepts_file_prefixes(aligned_directory):
    prefixes = aligned_directory / "train", aligned_directory / "test_2016"
    expected = hfkit.load_pairs(aligned_directory, source="fi", target="en")
    assert hfkit.load_pairs(*prefixes, source="fi", target="en").splits == expected.splits


def test_load_pairs_requires_suffixes_of_aligned_files(aligned_directory):
    with pytest.raises(InputError, match="--source and --target, from the suffixes: en, fi"):
        hfkit.load_pairs(aligned_directory)


def test_load_pairs_rejects_unequal_line_counts(aligned_directory):
    write_lines(aligned_directory / "train.en", ["One line."])
    with pytest.raises(InputError, match=r"31 lines in .*train.fi but 1 in .*train.en"):
        hfkit.load_pairs(aligned_directory, source="fi", target="en")


def test_load_pairs_detects_shifted_alignment():
    rng = random.Random(0)
    texts = ["".join(rng.choices(string.ascii_lowercase, k=rng.randint(5, 80))) for _ in range(400)]
    with pytest.raises(InputError, match=r"misaligned.*1 line below"):
        hfkit.load_pairs({"source": texts[1:], "target": texts[:-1]})


@pytest.mark.parametrize(
    ("rows", "options", "cause"),
    [
        (PAIRS, {"source_lang": "xx"}, "Unknown language 'xx'"),
        (PAIRS, {"source": 1, "target": 2, "source_lang": "en", "target_lang": "fi"}, "Swap"),
        (PAIRS, {"source": 1, "target": 1}, "two different columns"),
        ([(finnish, "") for finnish, _ in PAIRS], {}, "is empty"),
        ([(finnish, "") for finnish, _ in PAIRS] + PAIRS[:2], {}, "empty side in 40 of its 42"),
    ],
)
def test_load_pairs_rejects_invalid_input(rows, options, cause):
    with pytest.raises(InputError, match=cause):
        hfkit.load_pairs(pandas.DataFrame(rows, columns=["a", "b"]), **options)


@given(
    st.lists(st.tuples(st.integers(0, 200), st.integers(0, 200)), max_size=60), st.integers(0, 9)
)
def test_created_splits_share_no_sentence(sentence_ids, seed):
    rows = PAIRS + [
        (f"Lause {source_id}{'.!'[target_id % 2]}", f"{'sS'[source_id % 2]}entence {target_id}")
        for source_id, target_id in sentence_ids
    ]
    corpus = hfkit.load_pairs(pandas.DataFrame(rows, columns=["fi", "en"]), seed=seed)
    sentence_sets = [
        {tuple(split_words(text)) for pair in split for text in pair.texts}
        for split in corpus.splits.values()
    ]
    assert sum(map(len, sentence_sets)) == len(set().union(*sentence_sets))
    assert list_pairs(corpus) == sorted(rows)


def test_load_pairs_reads_default_hub_dataset_in_both_directions(tmp_path, monkeypatch):
    (tmp_path / "en-fi").mkdir()
    for split, rows in (("train", PAIRS[:30]), ("dev", PAIRS[30:])):
        frame = pandas.DataFrame(rows, columns=["non_english", "english"]).iloc[:, ::-1]
        frame.to_parquet(tmp_path / f"en-fi/{split}-00000-of-00001.parquet")
    files = "".join(
        f"  - split: {split}\n    path: en-fi/{split}-*\n" for split in ("train", "dev")
    )
    write_lines(
        tmp_path / "README.md", [f"---\nconfigs:\n- config_name: en-fi\n  data_files:\n{files}---"]
    )
    monkeypatch.setitem(hfkit.data.hub.SHORT_NAMES, "tatoeba-fi-en", f"{tmp_path}:en-fi")
    assert [pair.texts for pair in hfkit.load_pairs().test] == PAIRS[30:]
    assert hfkit.load_pairs(source_lang="en").test[0].texts == PAIRS[30][::-1]


def test_load_pairs_reads_public_datasets(data):
    directory = data / "translation"
    for path, options, row_count, direction in [
        (directory / "fin.txt", {}, 59_490, "English to Finnish"),
        (directory / "tatoeba-fi-en", {}, 59_490, "Finnish to English"),
        (directory / "multi30k", {"source": "de", "target": "en"}, 31_014, "German to English"),
        (data / "summaries/news-writers", {}, 302, "text to a summary in English"),
    ]:
        corpus = hfkit.load_pairs(path, **options)
        assert (len(list_pairs(corpus)), str(corpus.direction)) == (row_count, direction)
        assert "fin.txt" not in str(path) or not any(corpus.find_leaks("test"))


def test_load_pairs_skips_files_without_split_name(tmp_path):
    for stem, rows in (("train", PAIRS[:30]), ("newstest2019", PAIRS[30:]), ("extra", PAIRS[30:])):
        write_lines(tmp_path / f"{stem}.fi", (finnish for finnish, _ in rows))
        write_lines(tmp_path / f"{stem}.en", (english for _, english in rows))
    corpus = hfkit.load_pairs(tmp_path, source="fi", target="en")
    assert list_pairs(corpus) == sorted(PAIRS) and "Left out extra" in str(corpus.notes)


def test_load_pairs_matches_test_columns_by_language(tmp_path):
    train = write_lines(
        tmp_path / "a.txt", (f"{english}\t{finnish}" for finnish, english in PAIRS[:30])
    )
    test = write_lines(
        tmp_path / "b.txt", (f"{finnish}\t{english}" for finnish, english in PAIRS[30:])
    )
    assert hfkit.load_pairs(train, test, source=2, target=1).test[0].texts == PAIRS[30]
