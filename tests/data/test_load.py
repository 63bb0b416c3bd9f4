"""Reading splits from files, directories and Hub layouts."""

import datasets
import pandas
import pytest
from data_support import LABELED_ROWS, list_rows, load_dataset, make_dataframe

from hfkit import InputError
from hfkit.data import load
from hfkit.data.formats.tables import ReadOptions


def test_load_dataset_gives_same_rows_for_every_format(tmp_path):
    table = pandas.DataFrame(LABELED_ROWS, columns=["Palaute", "Luokka"])
    table.to_csv(tmp_path / "a.csv", sep=";", encoding="cp1252")
    table.to_csv(tmp_path / "b.tsv", sep="\t", header=False, index=False)
    table.to_json(tmp_path / "c.jsonl", orient="records", lines=True)
    table.to_parquet(tmp_path / "d.parquet")
    table.to_excel(tmp_path / "e.xlsx", startrow=2)
    (tmp_path / "f.txt").write_text(
        "".join(f"__label__{label} {text}\n" for text, label in LABELED_ROWS), "utf-8"
    )
    for index, (text, label) in enumerate(LABELED_ROWS):
        (tmp_path / "g" / label).mkdir(parents=True, exist_ok=True)
        (tmp_path / "g" / label / f"{index}.txt").write_text(text, "utf-8")
    for source in [table, datasets.Dataset.from_pandas(table), *tmp_path.iterdir()]:
        assert list_rows(load_dataset(source)) == sorted(LABELED_ROWS), source


def test_load_dataset_uses_validation_if_hub_test_labels_are_hidden(tmp_path):
    names = datasets.ClassLabel(names=["negative", "positive"])
    for split, values in {"train": [0, 1] * 20, "validation": [1, 0], "test": [-1, -1]}.items():
        texts = [f"{split} sentence {index}" for index in range(len(values))]
        rows = datasets.Dataset.from_dict(
            {"idx": range(len(texts)), "sentence": texts, "label": values}
        )
        rows.cast_column("label", names).to_parquet(
            tmp_path / f"data/{split}-00000-of-00001.parquet"
        )
    assert [example.label for example in load_dataset(tmp_path).test] == ["positive", "negative"]


def test_load_dataset_keeps_splits_named_by_file_or_sheet(tmp_path):
    frames = {
        "reviews": make_dataframe(["a", "b"] * 20),
        "test": make_dataframe(["b", "a"]).assign(text=["x", "z"]),
    }
    (tmp_path / "splits").mkdir()
    with pandas.ExcelWriter(tmp_path / "a.xlsx") as workbook:
        for name, split_frame in frames.items():
            split_frame.to_csv(tmp_path / f"splits/{name}.csv", index=False)
            split_frame.to_excel(workbook, sheet_name=name, index=False)
    for source in tmp_path.iterdir():
        assert [example.texts for example in load_dataset(source).test] == [("x",), ("z",)]


def test_class_label_names_are_read_from_parquet_and_saved_datasets(tmp_path):
    rows = datasets.Dataset.from_dict({"text": ["a", "b"], "label": [1, -1], "tags": [[0], [1, 0]]})
    rows = rows.cast_column("label", datasets.ClassLabel(names=["bad", "good"]))
    rows = rows.cast_column("tags", datasets.List(datasets.ClassLabel(names=["O", "B-X"])))
    rows.to_parquet(tmp_path / "a.parquet")
    rows.save_to_disk(tmp_path / "saved")
    datasets.DatasetDict(train=rows.select([0]), test=rows).save_to_disk(tmp_path / "splits")
    for source in [rows, rows.select([1, 0]).select([1, 0]), *tmp_path.iterdir()]:
        table = load.get_test_split(load.load_dataset(source, ReadOptions()))
        assert list(table.rows) == [["a", "good", ["O"]], ["b", None, ["B-X", "O"]]], source
        assert table.rows[-1][0] == "b"


def test_directory_reads_each_shard_once_and_names_skipped_files(tmp_path):
    frame = pandas.DataFrame(LABELED_ROWS, columns=["text", "label"])
    frame[:20].to_csv(tmp_path / "train-1.csv", index=False)
    frame[20:40].to_csv(tmp_path / "train-2.csv.gz", index=False)
    frame[40:].to_csv(tmp_path / "test.tsv", sep="\t", index=False)
    frame[40:].to_json(tmp_path / "test.jsonl", orient="records", lines=True)
    (tmp_path / "test.stats").write_text("Twenty rows were counted\n")

    splits = load.load_dataset(tmp_path, ReadOptions()).splits

    assert list(map(tuple, [*splits["train"].rows, *splits["test"].rows])) == LABELED_ROWS
    assert all(name in " ".join(splits["test"].notes) for name in ("test.stats", "test.tsv"))


@pytest.mark.parametrize(("name", "split"), [("test.csv", "test"), ("palaute.csv", "all")])
def test_directory_skips_text_file_beside_table(tmp_path, name, split):
    pandas.DataFrame(LABELED_ROWS, columns=["text", "label"]).to_csv(tmp_path / name, index=False)
    (tmp_path / "classes.txt").write_text("World\nSports\n")
    (tmp_path / "Thumbs.db").write_bytes(bytes(8))

    [(actual_split, table)] = load.load_dataset(tmp_path, ReadOptions()).splits.items()

    assert (actual_split, list(map(tuple, table.rows))) == (split, LABELED_ROWS)
    assert sum("classes.txt" in note for note in table.notes) == 1


def test_files_with_one_stem_are_compared_by_content(tmp_path):
    frame = pandas.DataFrame(LABELED_ROWS, columns=["text", "label"])
    frame[:30].to_csv(tmp_path / "data.csv", index=False)
    frame[30:].to_csv(tmp_path / "data.tsv", sep="\t", index=False)
    assert list_rows(load_dataset(tmp_path)) == sorted(LABELED_ROWS)
    frame[:20].to_csv(tmp_path / "data.tsv", sep="\t", index=False)
    with pytest.raises(InputError, match="versions of one table, with 30 and 20 rows"):
        load_dataset(tmp_path)
