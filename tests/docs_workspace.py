"""The manual's pages, and a working directory with the models and files that their examples name.

A local directory takes precedence over a Hub id of the same name, so tiny models replace the
published ones without a change to the examples.
"""

import re
import shutil
from pathlib import Path

import pandas
import transformers
from retrieval_support import write_beir
from tiny import TEXTS, save_tiny_model

import hfkit

ROOT = Path(__file__).parents[1]
SAMPLE_DIRECTORY = ROOT / "hfkit/data/samples"
PAGES = {path.stem: path for path in (ROOT / "README.md", *sorted(ROOT.glob("docs/*.md")))}
CAUSAL_LMS = [
    "LumiOpen/Viking-7B",
    "HuggingFaceTB/SmolLM2-135M",
    "HuggingFaceTB/SmolLM2-135M-Instruct",
    "openai-community/gpt2",
    "distilbert/distilgpt2",
]


def read_page(page_name):
    return PAGES[page_name].read_text("utf-8")


def extract_code(markdown, language):
    """Return the concatenated code blocks that are fenced as `language`."""
    return "".join(re.findall(rf"(?s)```{language}\n(.*?)```", markdown))


def read_sample(name):
    return pandas.read_csv(SAMPLE_DIRECTORY / f"{name}.tsv", sep="\t", quoting=3)


def save_models(directory):
    for model_id in CAUSAL_LMS:
        save_tiny_model("llama", directory / model_id)
    defaults_section = read_page("models").split("## Defaults by language")[1].split("\n## ")[0]
    encoder_ids = set(re.findall(r"`([\w-]+/[\w.-]+)`", defaults_section))
    encoder_ids |= {"intfloat/e5-small-v2", "google/electra-small-discriminator"}
    encoder_ids.remove("google-bert/bert-base-uncased")  # `words` needs a real vocabulary
    for model_id in encoder_ids:
        head = "QuestionAnswering" if "squad" in model_id else "MaskedLM"
        save_tiny_model("bert", directory / model_id, getattr(transformers, f"AutoModelFor{head}"))
    reranker = directory / "cross-encoder/ms-marco-MiniLM-L6-v2"
    save_tiny_model("bert", reranker, transformers.AutoModelForSequenceClassification, num_labels=1)


def write_tables(directory):
    reviews, translations = read_sample("sentiment"), read_sample("translation")
    ratings = pandas.DataFrame({"text": reviews.iloc[:, 0], "stars": [1, 2, 3, 4, 5] * 32})
    outputs = pandas.DataFrame({"translation": TEXTS, "reference": TEXTS[::-1], "rating": range(7)})
    tables = {
        "feedback.xlsx": ratings, "autumn.csv": ratings, "new.csv": ratings[["text"]],
        "faq.xlsx": ratings[["text"]], "pairs.csv": read_sample("sts"), "pairs.tsv": translations,
        "outputs.xlsx": outputs, "sst2/all.csv": reviews, "stsb/all.csv": read_sample("sts"),
        "turku-ner/all.csv": read_sample("ner"), "mmlu/all.csv": read_sample("choices"),
        "tatoeba-fi-en/all.csv": translations,
    }  # fmt: skip
    for name, table in tables.items():
        path = directory / name
        path.parent.mkdir(exist_ok=True)
        if path.suffix == ".xlsx":
            table.to_excel(path, index=False)
        else:
            table.to_csv(path, index=False, sep="\t" if path.suffix == ".tsv" else ",")
    first_names = (SAMPLE_DIRECTORY / "names.txt").read_text("utf-8").split()
    with pandas.ExcelWriter(directory / "etunimet.xlsx") as workbook:
        for offset, sheet_name in enumerate(("Miehet kaikki", "Naiset kaikki")):
            sheet = pandas.DataFrame({"Etunimi": first_names[offset::2]})
            sheet.to_excel(workbook, sheet_name=sheet_name, index=False)


def write_text_files(directory):
    reviews, translations = read_sample("sentiment").iloc[:, 0], read_sample("translation")
    aligned_names = "system.fi reference.fi baseline.fi a.fi b.fi test.de test.en".split()
    lines_by_name = dict.fromkeys([*aligned_names, "essays.txt", "texts.txt"], TEXTS) | {
        "multi30k/train.de": translations["fi"],
        "multi30k/train.en": translations["en"],
        "fin.txt": (translations["en"] + "\t" + translations["fi"] + "\tCC-BY 2.0 (France)")[:16],
        "novel.txt": reviews,
        "corpus.txt": [*TEXTS, *reviews] * 9,
        "glove.6B.100d.txt": [f"{word} {n} 1 {n * n}" for n, word in enumerate("abcdef")],
        "questions-words.txt": [": letters", "a b c d", "b c d e"],
    }
    (directory / "multi30k").mkdir()
    for name, lines in lines_by_name.items():
        (directory / name).write_text("\n".join(lines), "utf-8")
    shutil.copy(SAMPLE_DIRECTORY / "names.txt", directory)


def build_workspace(directory):
    save_models(directory)
    write_tables(directory)
    write_text_files(directory)
    documents = {f"d{index}": text for index, text in enumerate(TEXTS)}
    write_beir(directory / "scifact", documents, {"q": "lunta"}, test={"q": {"d0": 1}})
    for name in ("a.json", "b.json"):
        hfkit.score(TEXTS, TEXTS).save(directory / name)
    return directory
