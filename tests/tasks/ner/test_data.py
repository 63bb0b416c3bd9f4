"""Reading NER examples from CoNLL files, tables and datasets."""

import json
import re

import pandas
import pytest
from ner_samples import SENTENCES, format_conll

import hfkit
from hfkit import InputError
from hfkit.data.formats.tables import ReadOptions
from hfkit.data.labeled import ColumnOptions
from hfkit.data.load import load_dataset as load_raw_dataset
from hfkit.tasks.ner.conll import parse_conll
from hfkit.tasks.ner.data import load_ner_dataset, read_ner_examples

CONLL = format_conll(SENTENCES)
TAG_NAMES = ["O", "B-PER", "I-PER", "B-LOC"]
WORDS = ["We", "saw", "Mona", "Lisa", "today"]
ENTITY_TYPES = [
    "Work of art", "R&D", "R & D", "WORK_OF_ART", "Työ_ja vapaa-aika", "C++", "Date (ISO)",
]  # fmt: skip


def format_word_rows(separator, tags, header=""):
    rows = "".join(f"{word}{separator}{tag}\n" for word, tag in zip(WORDS, tags, strict=True))
    return header + f"{rows}\n" * 3


FORMATTERS = {
    "tabs.conll": lambda tags: format_word_rows("\t", tags),
    "spaces.conll": lambda tags: format_word_rows(" -X- _ ", tags),
    "words.csv": lambda tags: format_word_rows(",", tags, "word,tag\n"),
    "lists.jsonl": lambda tags: (json.dumps({"tokens": WORDS, "ner_tags": tags}) + "\n") * 3,
    "sentences.csv": lambda tags: "tokens,tags\n" + f"{' '.join(WORDS)},{' '.join(tags)}\n" * 3,
}


def read_examples(source, label_map=None):
    [table] = load_raw_dataset(source, ReadOptions(custom_parser=parse_conll)).splits.values()
    examples, _ = read_ner_examples(table, ColumnOptions([], [], label_map or {}))
    return examples


def read_sentences(source, label_map=None):
    examples = read_examples(source, label_map)
    return [(list(example.words), list(example.label)) for example in examples]


def write_and_read_entities(path, tags):
    path.write_text(FORMATTERS[path.name](tags), "utf-8")
    return [example.entities for example in read_examples(path)]


def load_dataset(source, label_map=None):
    raw_dataset = load_raw_dataset(source, ReadOptions(custom_parser=parse_conll))
    return load_ner_dataset(raw_dataset, None, ColumnOptions([], [], label_map or {}), None, 0)


@pytest.fixture
def integer_tag_dataset():
    import datasets

    return datasets.Dataset.from_list(
        [
            {"tokens": words, "ner_tags": list(map(TAG_NAMES.index, tags))}
            for words, tags in SENTENCES
        ]
    )


@pytest.mark.parametrize(
    ("text", "encoding"),
    [
        (CONLL, "utf-8"),
        (format_conll(SENTENCES, separator_line="\t").replace("\n", "\r\n"), "utf-16"),
        ("-DOCSTART- -X- -X- O\n\n" + format_conll(SENTENCES, "{} NN B-NP {}"), "utf-8-sig"),
        ("Annotated in class\nSana\tTag\n" + CONLL, "utf-8"),
        ("# text = Tove\n" + format_conll(SENTENCES, "1\t{}\t{}\t-") + "\n\n", "utf-8"),
        (CONLL.replace("B-", "I-"), "utf-8"),
        (CONLL.replace("I-PER", "I-per"), "utf-8"),
        (format_conll(SENTENCES, "s1\t{}\t{}\tO").replace("I-PER\tO", "I-PER\tB-LOC"), "utf-8"),
        (CONLL.replace("I-PER", "E-PER").replace("B-LOC", "s-LOC"), "utf-8"),
        (CONLL.replace("B-", "").replace("I-", ""), "utf-8"),
        (re.sub("[BI]-", "", CONLL).replace("\tO", " 0").replace("\t", " "), "utf-8"),
        (CONLL.replace("B-", "B_").replace("I-", "I_"), "utf-8"),
        (re.sub(r"([BI])-(\w+)", r"\2-\1", CONLL), "utf-8"),
        ("#begin document\n<doc id=1>\n" + CONLL.replace("\n\n", "\n</s>\n"), "utf-8"),
        (format_conll(SENTENCES, "{}\t{}\tO\tO").replace("I-PER\tO", "I-PER\tB-ORG"), "utf-8"),
    ],
    ids=[
        "iob2", "crlf", "docstart", "title-and-header", "comment", "iob1", "lowercase-type",
        "nested-tags", "bioes", "no-prefix", "zero", "underscore", "trailing-prefix", "markers",
        "three-tag-columns",
    ],
)  # fmt: skip
def test_parse_conll_reads_each_dialect(text, encoding, tmp_path):
    (path := tmp_path / "sentences.txt").write_bytes(text.encode(encoding))
    assert read_sentences(path) == SENTENCES


def test_read_ner_examples_accepts_one_row_per_word_or_per_sentence(tmp_path):
    sentence_rows = pandas.DataFrame(SENTENCES, columns=["tokens", "ner_tags"])
    sentence_rows.to_csv(tmp_path / "sentences.csv")
    sentence_rows.to_json(tmp_path / "sentences.jsonl", orient="records", lines=True)
    word_rows = sentence_rows.explode(["tokens", "ner_tags"]).rename_axis("Sentence #")
    word_rows.reset_index().to_csv(tmp_path / "words.csv", sep=";", index=False)
    word_rows.reset_index().to_excel(tmp_path / "words.xlsx", index=False)
    for source in (sentence_rows, *tmp_path.iterdir()):
        assert read_sentences(source) == SENTENCES, source


def test_read_ner_examples_names_integer_tags_from_class_label(integer_tag_dataset):
    import datasets

    feature = datasets.List(datasets.ClassLabel(names=TAG_NAMES))
    assert read_sentences(integer_tag_dataset.cast_column("ner_tags", feature)) == SENTENCES


def test_read_ner_examples_names_integer_tags_from_label_map(integer_tag_dataset):
    label_map = {str(index): name for index, name in enumerate(TAG_NAMES)}
    assert read_sentences(integer_tag_dataset, label_map) == SENTENCES


def test_read_ner_examples_rejects_unnamed_integer_tags(integer_tag_dataset):
    with pytest.raises(InputError, match="--label-map 0=O"):
        read_sentences(integer_tag_dataset)


@pytest.mark.parametrize("filename", FORMATTERS)
@pytest.mark.parametrize("entity_type", ENTITY_TYPES)
def test_read_ner_examples_keeps_punctuation_in_prefixed_type(tmp_path, filename, entity_type):
    tags = ["O", "O", f"B-{entity_type}", f"I-{entity_type}", "O"]
    assert write_and_read_entities(tmp_path / filename, tags) == [[(2, 4, entity_type)]] * 3


@pytest.mark.parametrize("filename", ["tabs.conll", "words.csv", "lists.jsonl"])
@pytest.mark.parametrize("entity_type", ENTITY_TYPES)
def test_read_ner_examples_keeps_punctuation_in_unprefixed_type(tmp_path, filename, entity_type):
    tags = ["O", "O", entity_type, entity_type, "O"]
    assert write_and_read_entities(tmp_path / filename, tags) == [[(2, 4, entity_type)]] * 3


def test_read_ner_examples_keeps_sentence_boundaries_across_sheets(tmp_path):
    sheets = {"train": SENTENCES * 3, "more": SENTENCES[:1], "test": SENTENCES[::-1]}
    with pandas.ExcelWriter(path := tmp_path / "words.xlsx") as workbook:
        for name, sentences in sheets.items():
            rows = [line.partition("\t")[::2] for line in format_conll(sentences).splitlines()]
            frame = pandas.DataFrame(rows, columns=["word", "tag"])
            frame.to_excel(workbook, sheet_name=name, index=False)
    tables = load_raw_dataset(path, ReadOptions()).splits
    for split, expected_count in (("train", 7), ("test", 2)):
        examples, _ = read_ner_examples(tables[split], ColumnOptions([], [], {}))
        assert len(examples) == expected_count


def test_load_ner_dataset_applies_label_map_once():
    rows = [{"tokens": f"a b c {index}", "tags": "PER LOC MISC O"} for index in range(20)]
    dataset = load_dataset(rows, {"per": "LOC", "loc": "PER", "misc": "O"})
    assert dataset.train[0].label == ("B-LOC", "B-PER", "O", "O")


def test_load_ner_dataset_rejects_unknown_type_in_label_map():
    rows = [{"tokens": f"a b c {index}", "tags": "PER LOC MISC O"} for index in range(20)]
    with pytest.raises(InputError, match=r"--label-map.*'persn'"):
        load_dataset(rows, {"persn": "X"})


@pytest.mark.parametrize("line_format", ["{}", "{}\tO"])
def test_load_ner_dataset_replaces_unlabeled_test_split_with_validation(tmp_path, line_format):
    for split in ("train", "dev"):
        (tmp_path / f"{split}.conll").write_text(format_conll(SENTENCES * 5), "utf-8")
    (tmp_path / "test.conll").write_text(format_conll(SENTENCES[1:] * 3, line_format), "utf-8")
    dataset = load_dataset(tmp_path)
    assert len(dataset.test) == 10
    assert all(example.entities for example in dataset.test)


@pytest.mark.parametrize(
    ("name", "split_sizes", "type_count"),
    [("wnut17", [3394, 1009, 1287], 6), ("turku-ner", [12217, 1364, 1555], 6)],
)
def test_load_ner_dataset_reads_public_datasets(name, split_sizes, type_count, data):
    dataset = load_dataset(data / "tasks" / name)
    assert list(map(len, dataset.splits.values())) == split_sizes
    assert len(dataset.classes) == type_count


@pytest.mark.usefixtures("hub")
@pytest.mark.parametrize("line", ["Malmö\tB-", "Malmö\t0", "Malmö", "Malmö\tLOC"])
def test_malformed_tag_error_names_file_and_line(line, tmp_path):
    (tmp_path / "train1.conll").write_text(CONLL, "utf-8")
    (tmp_path / "train2.conll").write_text(CONLL.replace("Malmö\tB-LOC", line), "utf-8")
    with pytest.raises(InputError, match=r"Line 10 of .*train2\.conll"):
        hfkit.finetune("ner", tmp_path, out=tmp_path / "run")


@pytest.mark.parametrize("separator", ["\t", ","])
def test_section_markers_end_sentences(tmp_path, separator):
    lines = ["<TITLE>,,", ",,", "Anna,B-PER,O", "asuu,O,O", "<BODY>,,", "Tom,B-PER,O", "lähti,O,O"]
    text = "\n".join(["word,tag,inner", *lines] if separator == "," else lines)
    (path := tmp_path / "news.csv").write_text(text.replace(",", separator), "utf-8")
    assert [words for words, _ in read_sentences(path)] == [["Anna", "asuu"], ["Tom", "lähti"]]


def test_hash_sign_with_tags_is_a_word(tmp_path):
    (path := tmp_path / "a.conll").write_text("# text = #\n#\tB-X\t-\n#b\tO\t-\nc\tO\t-\n")
    assert read_sentences(path) == [(["#", "#b", "c"], ["B-X", "O", "O"])]


def test_entities_inside_chunks_are_not_nested_entities(tmp_path):
    (path := tmp_path / "a.conll").write_text("EU B-NP B-ORG\nsays B-VP O\n. O O\n. O O\n")
    assert read_sentences(path)[0][1] == ["B-ORG", "O", "O", "O"]
