"""Loading and validating a labeled dataset."""

import openpyxl
import pandas
import pytest
from data_support import DEFAULT_COLUMNS, SENTENCES, load_dataset, make_dataframe

from hfkit import InputError
from hfkit.data.examples import count_classes
from hfkit.data.formats.tables import ReadOptions
from hfkit.data.labeled import load_labeled_dataset, read_splits
from hfkit.data.load import load_dataset as load_raw_dataset
from hfkit.tasks.ner.data import read_ner_examples


@pytest.mark.parametrize(
    ("name", "classes", "train_count", "test_count", "has_validation"),
    [
        ("sentiment/sst2", "negative positive", 67349, 872, False),
        ("sentiment/sst2-sentences", "negative positive", 6920 + 872, 1821, True),
        ("sentiment/finnish-subtitles", "neg pos", 2567 + 3207, 291 + 362, True),
        ("tasks/mrpc", "0 1", 4076, 1725, True),
    ],
)
def test_load_labeled_dataset_reads_public_datasets(
    data, name, classes, train_count, test_count, has_validation
):
    dataset = load_dataset(data / name, sentiment="sentiment" in name)
    assert (dataset.classes, bool(dataset.validation)) == (classes.split(), has_validation)
    assert (len(dataset.train) + len(dataset.validation), len(dataset.test)) == (
        train_count,
        test_count,
    )
    assert len(dataset.train[0].texts) == 1 + ("mrpc" in name)


def test_label_map_merges_and_drops_workbook_ratings(tmp_path):
    workbook = openpyxl.Workbook()
    workbook.active.append(["Lue tämä ensin."])
    for name in ("Kevät", "Syksy"):
        sheet = workbook.create_sheet(name)
        sheet.append(["Pvm", "Kauppa", "Palaute", "Tähdet"])
        for index in range(50):
            sheet.append(
                [f"{index}.1.", "AB"[index % 2], f"{name} toi palautteen {index}", index % 5 + 1]
            )
        sheet.append(["1.1.", "A", "Ei arvosanaa", None])
    workbook.save(tmp_path / "a.xlsx")
    assert load_dataset(tmp_path / "a.xlsx").classes == list("12345")
    merged = load_dataset(tmp_path / "a.xlsx", label_map="1,2=huono,3=,4=hyvä,5=hyvä")
    assert count_classes(merged.train + merged.validation + merged.test) == {
        "huono": 40,
        "hyvä": 40,
    }
    assert "2 rows with no label" in str(merged.notes) and "20 rows that" in str(merged.notes)


@pytest.mark.parametrize(
    ("source", "options", "cause"),
    [
        (make_dataframe(["a"] * 9), {}, "only one label"),
        (make_dataframe(["0", "1", "2", "0,1", "1,2"] * 9), {}, "a number or two labels"),
        (make_dataframe([None] * 9), {}, "no row with both"),
        (
            make_dataframe(["a", "b"] * 9),
            {"test": make_dataframe(["a", "c"])},
            "Line 2 .* label 'c'",
        ),
        (make_dataframe(["a", "b"] * 9), {"label_map": "x=a"}, "the labels are: a, b"),
        (
            make_dataframe(["a", "b"] * 9).assign(z=["c", "d"] * 9),
            {},
            "--label. Its columns are: text, y, z",
        ),
        (make_dataframe(["a", "b"]), {}, "too many|too few"),
    ],
)
def test_load_labeled_dataset_rejects_invalid_labels(source, options, cause):
    with pytest.raises(InputError, match=cause):
        load_dataset(source, **options)


def test_index_column_is_not_inferred_as_label(tmp_path):
    pandas.DataFrame({"sentence": SENTENCES}).to_csv(tmp_path / "a.csv")
    with pytest.raises(InputError, match="is the label; name it"):
        load_labeled_dataset(
            load_raw_dataset(tmp_path / "a.csv", ReadOptions()),
            None,
            DEFAULT_COLUMNS,
            False,
            None,
            0,
        )


@pytest.mark.parametrize("hidden", ["", "[]"])
def test_read_splits_skips_test_split_with_empty_tags(hidden):
    tags = {"test": hidden, "validation": "B-PER O"}
    splits = {split: [{"tokens": "Tove tuli", "tags": cell}] for split, cell in tags.items()}
    tables = load_raw_dataset(splits, ReadOptions()).splits
    assert (
        next(read_splits(tables, lambda table: read_ner_examples(table, DEFAULT_COLUMNS)))[0]
        == "validation"
    )
