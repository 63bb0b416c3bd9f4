"""The inference and metric benchmarks of every_path.py: data, CLI command and API call."""

import csv
import json
import re
import tempfile
import unicodedata
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import timing
import transformers
from peers import QUERY, TARGET_WORD, Rows, get_texts, join_texts

import hfkit

DISTILGPT2, MINILM = "distilbert/distilgpt2", "sentence-transformers/all-MiniLM-L12-v2"
BERT = "google-bert/bert-base-uncased"
WMT19 = "mt-outputs/wmt19-en-fi/newstest2019"
TEMPORARY_ROOT = tempfile.TemporaryDirectory()
create_temporary_directory = partial(tempfile.mkdtemp, dir=TEMPORARY_ROOT.name)


@dataclass(frozen=True)
class Benchmark:
    """One row of docs/speed.md."""

    peer_name: str
    model: str
    read_rows: Callable[[], Rows]
    # A format string. Its fields: the JSON Lines {file} of the rows, their {texts}, {count} and
    # training {steps}, the prepared {inputs}, and an empty directory {out}.
    command: str
    call_api: Callable[[Any, Any], Any]  # takes the loaded model and the prepared inputs
    # Takes a result or rows in JSON form. Returns the outputs, or one estimate if stochastic.
    extract_outputs: Callable[[Any], list[Any] | dict[str, float]]
    load_model: Callable[[str], Any] = str
    min_row_count: int = 1
    prepare_inputs: Callable[[Rows], Any] = list  # converts the rows for hfkit; not timed


def read_lines(name: str, count: int) -> list[str]:
    return timing.read_data_text(name).split("\n")[:count]


def read_text_rows(name: str, count: int) -> Rows:
    return [{"text": line.split("\t")[0]} for line in read_lines(name, count)]


def read_aligned_rows(text_name: str, reference_name: str, count: int) -> Rows:
    pairs = zip(read_lines(text_name, count), read_lines(reference_name, count), strict=True)
    return [{"text": text, "ref": reference} for text, reference in pairs]


def read_table(name: str, count: int, *column_names: str) -> Rows:
    """Return the first `count` rows after the header. A column with an empty name is dropped."""
    lines = read_lines(name, 1 + count)[1:]
    rows = csv.reader(lines) if name.endswith(".csv") else (line.split("\t") for line in lines)
    return [{k: cell for k, cell in zip(column_names, row, strict=False) if k} for row in rows]


read_captions = partial(read_text_rows, "translation/multi30k/val.en")
read_news_sources = partial(read_text_rows, f"{WMT19}-enfi-src.en")
read_news_translations = partial(
    read_aligned_rows, f"{WMT19}.GTCOM-Primary.6917.en-fi", f"{WMT19}-enfi-ref.fi", 1997
)
read_sts_pairs = partial(read_table, "sts/stsb-en-dev.csv", 320, "sentence1", "sentence2", "score")


def read_summaries(count: int) -> Rows:
    directory = "summaries/cnndm-realsumm/t5"
    rows = read_aligned_rows(f"{directory}/out_11B.txt", f"{directory}/ref.txt", count)

    def normalize_text(text: str) -> str:
        """hfkit would apply NFC and remove sentence tags, which the peers do not."""
        return unicodedata.normalize("NFC", re.sub("</?t>", "", text)).strip()

    return [{key: normalize_text(text) for key, text in row.items()} for row in rows]


def read_mmlu_questions() -> Rows:
    with timing.get_data_path("tasks/mmlu/marketing_test.csv").open(encoding="utf-8") as file:
        rows = list(csv.reader(file))[1:51]
    return [
        {"question": row[0].strip(), "choices": row[1:5], "answer": "ABCD"[int(row[5])]}
        for row in rows
    ]


def read_xquad_questions() -> Rows:
    articles = json.loads(timing.read_data_text("tasks/xquad.en.json"))["data"]
    paragraphs = [paragraph for article in articles for paragraph in article["paragraphs"]][-40:]
    return [{"question": p["qas"][0]["question"], "context": p["context"]} for p in paragraphs]


def read_analogies() -> Rows:
    lines = [line.lower().split() for line in read_lines("words/questions-words.txt", 20_000)]
    return [dict(zip("abcd", words, strict=True)) for words in lines[1::4] if len(words) == 4]


def read_masked_captions() -> Rows:
    texts = get_texts(read_captions(20))
    return [{"text": re.sub(r" \w+", " [MASK]", text, count=1)} for text in texts]


def score_two_systems() -> Rows:
    """Return each WMT19 segment's reference, and its hypotheses and METEOR in two systems."""
    paths = sorted(timing.get_data_path(WMT19).parent.glob("*.en-fi"))[:2]
    references = timing.get_data_path(f"{WMT19}-enfi-ref.fi")
    first, second = hfkit.score(paths, references, "meteor", language="fi").systems
    return [
        {"ref": a["references"], "a": a["text"], "b": b["text"],
         "scores": [a["meteor"], b["meteor"]]}
        for a, b in zip(first.items, second.items, strict=True)
    ]  # fmt: skip


def save_results(rows: Rows) -> Path:
    """Save the results of systems `a` and `b`, and return their directory."""
    directory, references = Path(create_temporary_directory()), [row["ref"] for row in rows]
    for name in "ab":
        hypotheses = [row[name] for row in rows]
        hfkit.score(hypotheses, references, "meteor", language="fi").save(directory / name)
    return directory


def load_pretrained(head: str, model_id: str) -> tuple[Any, Any]:
    """Return the model, loaded with `AutoModel{head}`, and its tokenizer."""
    model = getattr(transformers, f"AutoModel{head}").from_pretrained(model_id)
    return model, transformers.AutoTokenizer.from_pretrained(model_id)


def write_word_vectors(path: str) -> str:
    """Write MiniLM's input embeddings to `path` in word2vec's binary format, and return `path`."""
    from gensim.models import KeyedVectors

    model, tokenizer = load_pretrained("", MINILM)
    weights = model.get_input_embeddings().weight.detach().numpy()
    vectors = KeyedVectors(weights.shape[1])
    vectors.add_vectors(tokenizer.convert_ids_to_tokens(range(len(weights))), weights)
    vectors.save_word2vec_format(path, binary=True)
    return path


def get_estimate(key: str, result: dict[str, Any]) -> dict[str, float]:
    return result["systems"][0]["metrics"][key]


def get_metric_value(key: str, result: dict[str, Any]) -> list[float]:
    return [get_estimate(key, result)["value"]]


def build_score_benchmark(
    metric: str, peer_name: str, read_rows: Any, model_id: str = "", **options: str
) -> Benchmark:
    def score_rows(model: Any, rows: Rows) -> Any:
        references = [row["ref"] for row in rows]
        return hfkit.score(get_texts(rows), references, metric, model=model or None, **options)

    flags = "".join(f" --{name.replace('_', '-')} {value}" for name, value in options.items())
    return Benchmark(
        peer_name, model_id, read_rows,
        f"hfkit score --file {{file}} --hyp text --ref ref --metric {metric} --json{flags}",
        score_rows, partial(get_metric_value, f"{metric}_f1" if model_id else metric),
        partial(load_pretrained, "") if model_id else str,
    )  # fmt: skip


def build_predict_benchmark(
    peer_name: str, model_id: str, read_rows: Any, get_prediction: Callable[[Any], Any]
) -> Benchmark:
    return Benchmark(
        peer_name, model_id, read_rows, "hfkit predict --file {file} --json",
        lambda model, rows: list(hfkit.predict(rows, model)),
        lambda rows: list(map(get_prediction, rows)), hfkit.load_predictor,
    )  # fmt: skip


def build_inspect_benchmark(
    view: str, peer_name: str, read_rows: Any, extract_outputs: Any, **fields: Any
) -> Benchmark:
    words = [TARGET_WORD] if view == "senses" else []
    return Benchmark(
        peer_name, BERT, read_rows, f"hfkit inspect {view} {''.join(words)} {{texts}} --json",
        lambda model, rows: hfkit.inspect(view, words + get_texts(rows), model), extract_outputs,
        **{"load_model": partial(load_pretrained, "")} | fields,
    )  # fmt: skip


def translate_to_french(model: Any, rows: Rows) -> Rows:
    translations = hfkit.translate(get_texts(rows), model, target_lang="fr")
    return [{"translation": translation} for translation in translations]


def search_rows(model: Any, rows: Rows) -> Rows:
    return hfkit.search(QUERY, get_texts(rows), model, index=create_temporary_directory())


BENCHMARKS = {
    "perplexity": Benchmark(
        "lm-eval", DISTILGPT2, partial(read_text_rows, "translation/multi30k/val.de", 150),
        "hfkit perplexity --file {file} --json",
        lambda model, rows: hfkit.perplexity(get_texts(rows), model),
        lambda result: [item["nll"] for item in result["systems"][0]["items"]], hfkit.load_lm,
    ),
    "choices": Benchmark(
        "lm-eval", DISTILGPT2, read_mmlu_questions,
        "hfkit evaluate --data {file} --prompt text --json",
        lambda model, rows: hfkit.evaluate(model, rows, prompt="text"),
        lambda result: [
            value for item in result["systems"][0]["items"] for value in item["log_likelihoods"]
        ],
        hfkit.load_lm,
    ),
    "bleu": build_score_benchmark("bleu", "bleuscore", read_news_translations, smooth="none"),
    "ter": build_score_benchmark("ter", "sacrebleu", read_news_translations),
    "meteor": build_score_benchmark("meteor", "NLTK", read_news_translations, language="fi"),
    "chrf": build_score_benchmark("chrf", "sacrebleu", read_news_translations),
    "rouge": build_score_benchmark(
        "rougeL", "rouge-score-rs", partial(read_summaries, 100), rouge_tokenizer="rouge-score"
    ),
    "bertscore": build_score_benchmark(
        "bertscore", "bert-score", partial(read_summaries, 40), "distilbert/distilbert-base-uncased"
    ),
    "classify": build_predict_benchmark(
        "pipeline", "distilbert/distilbert-base-uncased-finetuned-sst-2-english",
        partial(read_captions, 400), lambda row: row["label"],
    ),
    "entities": build_predict_benchmark(
        "pipeline", "dslim/bert-base-NER", partial(read_news_sources, 100),
        lambda row: ["{label} {start} {end}".format(**entity) for entity in row["entities"]],
    ),
    "answers": build_predict_benchmark(
        "a plain loop", "distilbert/distilbert-base-cased-distilled-squad", read_xquad_questions,
        lambda row: row["answer"],
    ),
    "translate": Benchmark(
        "generate", "google-t5/t5-small", partial(read_captions, 32),
        "hfkit translate --file {file} --target-lang fr --json", translate_to_french,
        lambda rows: [row["translation"] for row in rows], partial(load_pretrained, "ForSeq2SeqLM"),
    ),
    "embed": Benchmark(
        "sentence-transformers", MINILM, partial(read_news_sources, 400),
        "hfkit embed --file {file} --out {out}/a.npy",
        lambda model, rows: hfkit.embed(get_texts(rows), model), list, hfkit.load_embedder,
    ),
    "generate": Benchmark(
        "generate", DISTILGPT2, lambda: [{"text": "The train to Oulu"}] * 8,
        "hfkit generate 'The train to Oulu' --temperature 0 --count {count} --json",
        lambda model, rows: hfkit.generate(rows[0]["text"], model, count=len(rows), temperature=0),
        get_texts, hfkit.load_lm,
    ),
    "search": Benchmark(
        "sentence-transformers", MINILM, partial(read_captions, 400),
        f"hfkit search '{QUERY}' --file {{file}} --index {{out}} --json", search_rows, get_texts,
        hfkit.load_embedder,
    ),
    "sts": Benchmark(
        "sentence-transformers", MINILM, read_sts_pairs,
        "hfkit sts --data {file} --method contrastive --json",
        lambda model, rows: hfkit.sts(rows, "contrastive", model=model),
        partial(get_metric_value, "spearman"), hfkit.load_embedder, min_row_count=5,
    ),
    "words": Benchmark(
        "gensim", f"{TEMPORARY_ROOT.name}/vectors.bin", read_analogies,
        "hfkit words --data {file} --json", lambda model, rows: hfkit.words(model=model, data=rows),
        partial(get_metric_value, "accuracy"), write_word_vectors, min_row_count=5,
    ),
    "mask": build_inspect_benchmark(
        "mask", "pipeline", read_masked_captions,
        lambda result: [table["rows"][0][0] for table in result["tables"]],
        load_model=partial(load_pretrained, "ForMaskedLM"),
    ),
    "attention": build_inspect_benchmark(
        "attention", "a plain pass", partial(read_captions, 8),
        lambda result: [np.array(figure["data"]["values"]) for figure in result["figures"]],
        prepare_inputs=join_texts,
    ),
    "senses": build_inspect_benchmark(
        "senses", "a plain pass",
        lambda: [row for row in read_captions(400) if f" {TARGET_WORD} " in row["text"]][:8],
        lambda result: [value for row in result["tables"][1]["rows"][1:] for value in row[1:]],
        min_row_count=2,
    ),
    "tokens": build_inspect_benchmark(
        "tokens", "`AutoTokenizer`", partial(read_captions, 1000),
        lambda result: [result["tables"][0]["rows"][0][2]],
        load_model=transformers.AutoTokenizer.from_pretrained,
    ),
    "compare": Benchmark(
        "SciPy", "", score_two_systems, "hfkit compare {inputs}/a {inputs}/b --json",
        lambda _, directory: hfkit.compare(directory / "a", directory / "b"),
        lambda result: [result["comparisons"][0]["difference"]],
        min_row_count=20, prepare_inputs=save_results,
    ),
}  # fmt: skip
