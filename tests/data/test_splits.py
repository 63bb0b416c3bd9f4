"""Creating and subsampling splits."""

import hashlib
import json

import pandas
from data_support import LABELED_ROWS, list_rows, load_dataset, make_dataframe
from hypothesis import given, settings
from hypothesis import strategies as st

from hfkit.data.examples import Example, count_classes
from hfkit.data.labeled import describe_examples
from hfkit.data.overlap import count_training_rows, write_training_hashes
from hfkit.data.splits import sample_stratified_groups
from hfkit.results import describe_data
from hfkit.training.audit import _check_rows
from hfkit.training.resume_splits import load_run_splits
from hfkit.training.run_directory import RunDirectory


def test_created_splits_are_stratified_and_keep_duplicates_together():
    rows = (
        LABELED_ROWS
        + [(text.upper(), label) for text, label in LABELED_ROWS[:20]]
        + [("ainoa", "harvinainen")]
    )
    dataset = load_dataset(pandas.DataFrame(rows, columns=["text", "label"]))
    keys = [{example.key for example in examples} for examples in dataset.splits.values()]
    assert sum(map(len, keys)) == len(set.union(*keys))
    assert count_classes(dataset.test) == {"hyvä": 12, "huono": 4}
    assert "harvinainen" in count_classes(dataset.train)


def test_subsample_keeps_rare_class_in_train_split():
    dataset = load_dataset(make_dataframe(["a"] * 100 + ["b"] * 100 + ["c"]), limit=40)
    assert (len(list_rows(dataset)), len(count_classes(dataset.train))) == (40, 3)


@given(
    st.lists(st.tuples(st.text("abcdefgh", min_size=2, max_size=2), st.booleans())), st.integers()
)
def test_sample_stratified_groups_keeps_shared_keys_together(rows, seed):
    keys, strata = [list(pair) for pair, _ in rows], [stratum for _, stratum in rows]
    selected = sample_stratified_groups(keys, strata, 0.4, seed)
    remaining = set(range(len(rows))) - selected
    assert not {key for row in selected for key in keys[row]} & {
        key for row in remaining for key in keys[row]
    }
    assert {strata[row] for row in remaining} == set(strata)


def test_validation_split_never_overlaps_test_split(tmp_path):
    make_dataframe(["a", "b"] * 20).to_csv(tmp_path / "train.csv", index=False)
    make_dataframe(["a", "b"]).assign(text=["one", "two"]).to_csv(tmp_path / "dev.csv", index=False)
    dataset = load_dataset(tmp_path, tmp_path / "dev.csv")
    assert not {example.key for example in dataset.validation} & {
        example.key for example in dataset.test
    }
    (tmp_path / "test.tsv").write_text("index\tsentence\n0\tno label here\n1\tnor here\n")
    assert load_dataset(tmp_path).test == dataset.test


def test_pairs_with_constant_text_are_still_split():
    pairs = (
        make_dataframe(["a", "b"] * 50)
        .rename(columns={"text": "premise"})
        .assign(hypothesis="Is it?")
    )
    assert len(load_dataset(pairs).test) == 20


VARIANTS = [
    "parcel {} late",
    "Parcel {} late.",
    "PARCEL {}, LATE!",
    "“parcel {} late”",
    "parcel {} late ؟",
]


def make_variants(variants):
    rows = [(text.format(index), "ab"[index % 2]) for index in range(30) for text in variants]
    return pandas.DataFrame(rows, columns=["text", "label"])


@settings(derandomize=True, max_examples=15, deadline=None)
@given(st.lists(st.sampled_from(VARIANTS), min_size=2, max_size=4, unique=True))
def test_punctuation_variants_stay_in_one_split(variants):
    dataset = load_dataset(make_variants(variants))
    parcels = [
        {"".join(filter(str.isdecimal, example.texts[0])) for example in examples}
        for examples in dataset.splits.values()
    ]
    assert sum(map(len, parcels)) == 30 and dataset.test
    assert _check_rows(dataset)[0][1] == (30 - len(parcels[2])) * (len(variants) - 1)


def test_supplied_test_split_is_kept_and_its_variants_are_counted():
    test = make_variants(VARIANTS[1:2])
    dataset = load_dataset(
        {"train": make_variants(VARIANTS[:1]), "dev": make_dataframe(["a", "b"]), "test": test}
    )
    assert [example.texts[0] for example in dataset.test] == list(test.text)
    assert (len(dataset.train), sum(dataset.find_leaks("test"))) == (30, 30)


def test_numbers_and_bare_punctuation_have_distinct_keys():
    texts = ["1.5", "15", "-15", ":)", ":("]
    assert len({Example((text,), "a", 1).key for text in texts}) == len(texts)


def test_resumed_run_recreates_splits_that_separate_variants(tmp_path):
    fingerprint = "ac5fd49b0b691b63"  # of the splits grouped by exact text
    settings_json = json.dumps({"hfkit_run": 1, "data": {"fingerprint": fingerprint}})
    (tmp_path / "settings.json").write_text(settings_json)
    for resume in (True, False):
        run = RunDirectory(tmp_path, resume)
        data = load_run_splits(run, lambda: load_dataset(make_variants(VARIANTS)))
        actual = describe_examples("", data.train + data.validation)["fingerprint"]
        assert (actual == fingerprint) == resume


def test_training_rows_are_counted_under_either_stored_hash(tmp_path):
    examples = [Example((text,), "a", 1) for text in ("Late, again!", "late again", "Early")]
    write_training_hashes(tmp_path, examples[:1], "none")
    assert count_training_rows(tmp_path, examples) == 2
    [path] = (tmp_path / "report").iterdir()
    path.write_text(hashlib.sha256(b'["late, again!"]').hexdigest()[:16])
    assert count_training_rows(tmp_path, examples) == 1


def test_streamed_fingerprint_equals_that_of_the_whole_list():
    examples = [Example((f"ä {index}",), float(index), 1) for index in range(2500)]
    rows = [[example.texts, example.label] for example in examples]
    assert describe_examples("a", examples) == describe_data("a", rows)
