"""The fastest common implementation of each task in paths.py, with a peer library.

`build_TASK_peer(model_id)` loads the model, and returns a function from rows to outputs.
As a script, this is the peer's command: python peers.py TASK MODEL FILE
"""

import json
import sys
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

Rows = list[dict[str, Any]]
Peer = Callable[[Rows], list[Any]]
QUERY, TARGET_WORD = "A dog on the beach", "dog"


def get_texts(rows: Rows) -> list[str]:
    return [row["text"] for row in rows]


def get_references(rows: Rows) -> list[str]:
    return [row["ref"] for row in rows]


def join_texts(rows: Rows) -> Rows:
    return [{"text": " ".join(get_texts(rows))}]


def run_sorted_by_length(batch_fn: Callable[[list[str]], list[Any]], texts: list[str]) -> list[Any]:
    """Call `batch_fn` on `texts` sorted by length, to minimize padding, and restore their order."""
    order = sorted(range(len(texts)), key=lambda index: len(texts[index]))
    outputs = dict(zip(order, batch_fn([texts[index] for index in order]), strict=True))
    return [outputs[index] for index in range(len(texts))]


def _build_likelihood_scorer(model_id: str) -> Callable[[list[tuple[str, str]]], list[float]]:
    from lm_eval.api.instance import Instance
    from lm_eval.models.huggingface import HFLM

    model = HFLM(model_id, device="cpu", dtype="float32", batch_size=16)

    def score_pairs(pairs: list[tuple[str, str]]) -> list[float]:
        requests = [Instance("loglikelihood", {}, pair, 0) for pair in pairs]
        return [value for value, _ in model.loglikelihood(requests, disable_tqdm=True)]

    return score_pairs


def build_perplexity_peer(model_id: str) -> Peer:
    score_pairs = _build_likelihood_scorer(model_id)
    return lambda rows: [-value for value in score_pairs([("", text) for text in get_texts(rows)])]


def build_choices_peer(model_id: str) -> Peer:
    score_pairs, template = _build_likelihood_scorer(model_id), "Question: {question}\nAnswer:"
    return lambda rows: score_pairs(
        [(template.format(**row), f" {choice}") for row in rows for choice in row["choices"]]
    )


def build_bleu_peer(_: str) -> Peer:
    import bleuscore

    def compute_bleu(rows: Rows) -> list[float]:
        references = [[row["ref"]] for row in rows]
        scores = bleuscore.compute(references, get_texts(rows), ref_len_method="closest")
        return [100 * scores["bleu"]]

    return compute_bleu


def build_ter_peer(_: str) -> Peer:
    import sacrebleu

    return lambda rows: [sacrebleu.corpus_ter(get_texts(rows), [get_references(rows)]).score]


def build_meteor_peer(_: str) -> Peer:
    from types import SimpleNamespace

    import Stemmer
    from nltk.translate.meteor_score import single_meteor_score
    from sacrebleu.tokenizers.tokenizer_13a import Tokenizer13a

    matchers = {
        "stemmer": SimpleNamespace(stem=Stemmer.Stemmer("finnish").stemWord),
        "wordnet": SimpleNamespace(synsets=lambda _: []),
    }
    tokenize = Tokenizer13a()

    def score_row(row: dict[str, str]) -> float:
        reference, hypothesis = tokenize(row["ref"]).split(), tokenize(row["text"]).split()
        return single_meteor_score(reference, hypothesis, **matchers)

    return lambda rows: [sum(map(score_row, rows)) / len(rows)]


def build_chrf_peer(_: str) -> Peer:
    import sacrebleu

    return lambda rows: [sacrebleu.corpus_chrf(get_texts(rows), [get_references(rows)]).score]


def build_rouge_peer(_: str) -> Peer:
    from rouge_score_rs.rouge_scorer import RougeScorer

    score_pair = RougeScorer(["rougeL"]).score
    return lambda rows: [
        sum(score_pair(row["ref"], row["text"])["rougeL"][2] for row in rows) / len(rows)
    ]


def build_bertscore_peer(model_id: str) -> Peer:
    from bert_score import BERTScorer

    scorer = BERTScorer(model_id, num_layers=5, batch_size=8)
    return lambda rows: [scorer.score(get_texts(rows), get_references(rows))[2].mean().item()]


def build_classify_peer(model_id: str) -> Peer:
    from transformers import pipeline

    classifier = pipeline("text-classification", model_id, batch_size=16)
    return lambda rows: [
        prediction["label"] for prediction in run_sorted_by_length(classifier, get_texts(rows))
    ]


def build_entities_peer(model_id: str) -> Peer:
    from transformers import pipeline

    ner = pipeline("token-classification", model_id, aggregation_strategy="first", batch_size=16)
    return lambda rows: [
        ["{entity_group} {start} {end}".format(**entity) for entity in entities]
        for entities in run_sorted_by_length(ner, get_texts(rows))
    ]


def build_answers_peer(model_id: str) -> Peer:
    """transformers 5 has no question-answering pipeline, so this is the tests' reference loop."""
    from transformers import AutoModelForQuestionAnswering, AutoTokenizer

    sys.path.append(str(Path(__file__).parents[1] / "tests"))
    from reference_spans import predict_reference_answer

    model = AutoModelForQuestionAnswering.from_pretrained(model_id)
    tokenizer = AutoTokenizer.from_pretrained(model_id)
    return lambda rows: [
        predict_reference_answer(model, tokenizer, row["question"], row["context"]) for row in rows
    ]


def translate_with_t5(
    model: Any, tokenizer: Any, language: str, texts: list[str], num_beams: int = 4
) -> list[str]:
    """Translate `texts` from English into `language` with `generate`, in batches of 16."""
    translations = []
    for start in range(0, len(texts), 16):
        prompts = [f"translate English to {language}: {text}" for text in texts[start : start + 16]]
        inputs = tokenizer(prompts, padding=True, return_tensors="pt")
        output_ids = model.generate(**inputs, num_beams=num_beams, max_length=256)
        translations += tokenizer.batch_decode(output_ids, skip_special_tokens=True)
    return [" ".join(translation.split()) for translation in translations]


def build_translate_peer(model_id: str) -> Peer:
    from transformers import AutoModelForSeq2SeqLM, AutoTokenizer

    model = AutoModelForSeq2SeqLM.from_pretrained(model_id)
    translate = partial(translate_with_t5, model, AutoTokenizer.from_pretrained(model_id), "French")
    return lambda rows: run_sorted_by_length(translate, get_texts(rows))


def build_embed_peer(model_id: str) -> Peer:
    from sentence_transformers import SentenceTransformer

    model = SentenceTransformer(model_id)
    return lambda rows: model.encode(get_texts(rows)).tolist()


def build_generate_peer(model_id: str) -> Peer:
    from transformers import AutoModelForCausalLM, AutoTokenizer

    model = AutoModelForCausalLM.from_pretrained(model_id)
    tokenizer = AutoTokenizer.from_pretrained(model_id)

    def generate_texts(rows: Rows) -> list[str]:
        inputs = tokenizer([tokenizer.bos_token + rows[0]["text"]] * len(rows), return_tensors="pt")
        output_ids = model.generate(**inputs, max_new_tokens=50, do_sample=False)
        return tokenizer.batch_decode(output_ids, skip_special_tokens=True)

    return generate_texts


def build_search_peer(model_id: str) -> Peer:
    from sentence_transformers import SentenceTransformer, util

    model = SentenceTransformer(model_id)

    def search_rows(rows: Rows) -> list[str]:
        [hits] = util.semantic_search(model.encode(QUERY), model.encode(get_texts(rows)), top_k=5)
        return [rows[hit["corpus_id"]]["text"] for hit in hits]

    return search_rows


def compute_spearman(model: Any, rows: Rows) -> list[float]:
    from sentence_transformers.sentence_transformer.evaluation import EmbeddingSimilarityEvaluator

    first, second, scores = zip(*(row.values() for row in rows), strict=True)
    evaluator = EmbeddingSimilarityEvaluator(first, second, list(map(float, scores)), batch_size=32)
    return [evaluator(model)["spearman_cosine"]]


def build_sts_peer(model_id: str) -> Peer:
    from sentence_transformers import SentenceTransformer

    return partial(compute_spearman, SentenceTransformer(model_id))


def build_words_peer(vectors_path: str) -> Peer:
    """The vectors are read on each call, as they are in hfkit."""
    from gensim.models import KeyedVectors

    def evaluate_analogies(rows: Rows) -> list[float]:
        with tempfile.NamedTemporaryFile("w") as file:
            lines = (" ".join(row.values()) for row in rows)
            print(": all", *lines, sep="\n", file=file, flush=True)
            vectors = KeyedVectors.load_word2vec_format(vectors_path, binary=True)
            return [vectors.evaluate_word_analogies(file.name)[0]]

    return evaluate_analogies


def build_mask_peer(model_id: str) -> Peer:
    from transformers import pipeline

    fill_mask = pipeline("fill-mask", model_id, batch_size=16, top_k=10)

    def predict_top_tokens(texts: list[str]) -> list[str]:
        predictions = fill_mask(texts) if len(texts) > 1 else [fill_mask(texts)]
        return [candidates[0]["token_str"] for candidates in predictions]

    return lambda rows: run_sorted_by_length(predict_top_tokens, get_texts(rows))


def _load_encoder(model_id: str, **model_options: Any) -> Callable[..., Any]:
    import torch
    from transformers import AutoModel, AutoTokenizer

    model = AutoModel.from_pretrained(model_id, **model_options)
    tokenizer = AutoTokenizer.from_pretrained(model_id)

    @torch.inference_mode()
    def encode_rows(rows: Rows, **output_flags: bool) -> tuple[Any, Any]:
        inputs = tokenizer(get_texts(rows), padding=True, return_tensors="pt")
        return inputs, model(**inputs, **output_flags)

    return encode_rows


def build_attention_peer(model_id: str) -> Peer:
    encode_rows = _load_encoder(model_id, attn_implementation="eager")
    return lambda rows: [
        layer[0].mean(0).tolist()
        for layer in encode_rows(join_texts(rows), output_attentions=True)[1].attentions
    ]


def build_senses_peer(model_id: str) -> Peer:
    import torch

    encode_rows = _load_encoder(model_id)

    def compute_similarities(rows: Rows) -> list[float]:
        inputs, output = encode_rows(rows, output_hidden_states=True)
        positions = [inputs.tokens(index).index(TARGET_WORD) for index in range(len(rows))]
        states = torch.stack(output.hidden_states)[:, range(len(rows)), positions]
        first, second = torch.triu_indices(len(rows), len(rows), 1)
        similarities = torch.cosine_similarity(states[:, first], states[:, second], dim=2)
        return similarities.flatten().tolist()

    return compute_similarities


def build_tokens_peer(model_id: str) -> Peer:
    from transformers import AutoTokenizer

    tokenize = partial(AutoTokenizer.from_pretrained(model_id), add_special_tokens=False)
    return lambda rows: [sum(map(len, tokenize(get_texts(rows)).input_ids))]


def build_compare_peer(_: str) -> Peer:
    from scipy.stats import permutation_test

    def run_permutation_test(rows: Rows) -> list[float]:
        differences = [first - second for first, second in (row["scores"] for row in rows)]
        result = permutation_test(
            [differences], lambda values, axis: values.mean(axis), permutation_type="samples",
            n_resamples=2000,
        )  # fmt: skip
        return [result.statistic]

    return run_permutation_test


def main(namespace: dict[str, Any]) -> None:
    """Run the peer that `namespace` defines for the task in argv, and print its outputs as JSON."""
    task, model_id, path = sys.argv[1:]
    rows = list(map(json.loads, Path(path).read_text(encoding="utf-8").splitlines()))
    print(json.dumps(namespace[f"build_{task}_peer"](model_id)(rows)))


if __name__ == "__main__":
    main(globals())
