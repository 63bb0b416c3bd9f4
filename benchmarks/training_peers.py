"""The peers of training_paths.py, in the form of peers.py. Each trains, saves and tests a model."""

import re
import tempfile
from functools import partial
from itertools import pairwise
from typing import Any

from peers import (
    Peer,
    Rows,
    compute_spearman,
    get_texts,
    main,
    run_sorted_by_length,
    translate_with_t5,
)

BATCH_SIZE = 16
LEARNING_RATE = 5e-4  # high, so that a few steps change the metric


def count_steps(rows: Rows) -> int:
    """Return the step count of two epochs on the training half of `rows`."""
    return len(rows) // BATCH_SIZE


def split_train_test(rows: list[Any]) -> tuple[list[Any], list[Any]]:
    return rows[::2], rows[1::2]


def build_ngram_peer(_: str) -> Peer:
    from nltk.lm import Laplace
    from nltk.util import trigrams

    def train_and_evaluate(rows: Rows) -> list[float]:
        sequences = [["</s>", "</s>", *text, "</s>"] for text in get_texts(rows)]
        ngrams = [ngram for sequence in sequences for ngram in trigrams(sequence)]
        model = Laplace(3)
        model.fit([ngrams], {token for sequence in sequences for token in sequence})
        return [model.perplexity(ngrams)]

    return train_and_evaluate


def build_skipgram_peer(_: str) -> Peer:
    from gensim.models import Word2Vec

    def train_and_evaluate(rows: Rows) -> list[list[str]]:
        sentences = [re.findall(r"[^\W_]+", text.lower()) for text in get_texts(rows)]
        vectors = Word2Vec(sentences, sg=1, min_count=2, workers=1, seed=0).wv
        with tempfile.NamedTemporaryFile() as file:
            vectors.save_word2vec_format(file.name)
        query_words = vectors.index_to_key[min(100, len(vectors) // 4) :: 25][:8]
        return [[word, ", ".join(dict(vectors.most_similar(word, topn=6)))] for word in query_words]

    return train_and_evaluate


def _build_training_kwargs(rows: list[Any]) -> dict[str, Any]:
    return {
        "per_device_train_batch_size": BATCH_SIZE, "max_steps": count_steps(rows),
        "learning_rate": LEARNING_RATE, "warmup_steps": 0.1, "save_strategy": "no",
        "disable_tqdm": True, "use_cpu": True,
    }  # fmt: skip


def _train_and_save(model: Any, features: list[Any], collator: Any, class_prefix: str = "") -> Any:
    """Train on the training half of `features`, grouped by length, and return the trainer."""
    import transformers

    with tempfile.TemporaryDirectory() as output_directory:
        arguments = getattr(transformers, f"{class_prefix}TrainingArguments")(
            output_directory,
            train_sampling_strategy="group_by_length",
            **_build_training_kwargs(features),
        )
        trainer = getattr(transformers, f"{class_prefix}Trainer")(
            model, arguments, collator, split_train_test(features)[0]
        )
        trainer.remove_callback(transformers.PrinterCallback)
        trainer.train()
        trainer.save_model()
    return trainer


def build_classifier_peer(model_id: str) -> Peer:
    import transformers

    def train_and_evaluate(rows: Rows) -> list[float]:
        tokenizer = transformers.AutoTokenizer.from_pretrained(model_id)
        model = transformers.AutoModelForSequenceClassification.from_pretrained(model_id)
        features = [
            {**tokenizer(row["sentence1"], row["sentence2"]), "label": int(row["label"])}
            for row in rows
        ]
        trainer = _train_and_save(model, features, transformers.DataCollatorWithPadding(tokenizer))
        output = trainer.predict(split_train_test(features)[1])
        return [(output.predictions.argmax(1) == output.label_ids).mean()]

    return train_and_evaluate


def build_tagger_peer(model_id: str) -> Peer:
    import conlleval
    import transformers

    def train_and_evaluate(rows: Rows) -> list[float]:
        tags = sorted({tag for row in rows for tag in row["ner_tags"]})
        tokenizer, features = transformers.AutoTokenizer.from_pretrained(model_id), []
        for row in rows:
            encoding = tokenizer(row["tokens"], is_split_into_words=True)
            labels = [
                -100 if word_id in (None, previous_id) else tags.index(row["ner_tags"][word_id])
                for previous_id, word_id in pairwise([None, *encoding.word_ids()])
            ]
            features.append({**encoding, "labels": labels})
        model = transformers.AutoModelForTokenClassification.from_pretrained(
            model_id, num_labels=len(tags)
        )
        collator = transformers.DataCollatorForTokenClassification(tokenizer)
        output = _train_and_save(model, features, collator).predict(split_train_test(features)[1])
        conll_lines = []
        for id_rows in zip(output.label_ids, output.predictions.argmax(2), strict=True):
            conll_lines += [
                f"w {tags[gold_id]} {tags[predicted_id]}"
                for gold_id, predicted_id in zip(*id_rows, strict=True)
                if gold_id >= 0
            ]
            conll_lines.append("")
        return [conlleval.evaluate(conll_lines)["overall"]["chunks"]["evals"]["f1"]]

    return train_and_evaluate


def build_embedder_peer(model_id: str) -> Peer:
    import datasets
    import sentence_transformers as st
    from sentence_transformers.sentence_transformer.losses import CosineSimilarityLoss

    def train_and_evaluate(rows: Rows) -> list[float]:
        model = st.SentenceTransformer(model_id)
        train_rows, test_rows = split_train_test(rows)
        initial_scores = compute_spearman(model, test_rows)
        train_dataset = datasets.Dataset.from_list(
            [row | {"score": float(row["score"]) / 5} for row in train_rows]
        )
        with tempfile.TemporaryDirectory() as output_directory:
            arguments = st.SentenceTransformerTrainingArguments(
                output_directory, **_build_training_kwargs(rows)
            )
            loss = CosineSimilarityLoss(model)
            st.SentenceTransformerTrainer(model, arguments, train_dataset, loss=loss).train()
            model.save(output_directory, create_model_card=False)
        return initial_scores + compute_spearman(model, test_rows)

    return train_and_evaluate


def build_translator_peer(model_id: str) -> Peer:
    import sacrebleu
    import transformers

    def train_and_evaluate(rows: Rows) -> list[float]:
        tokenizer = transformers.AutoTokenizer.from_pretrained(model_id)
        model = transformers.AutoModelForSeq2SeqLM.from_pretrained(model_id)
        sources, targets = zip(*(row.values() for row in split_train_test(rows)[1]), strict=True)

        def compute_test_bleu() -> float:
            translate = partial(translate_with_t5, model.eval(), tokenizer, "German", num_beams=1)
            return sacrebleu.corpus_bleu(run_sorted_by_length(translate, sources), [targets]).score

        initial_bleu, prefix = compute_test_bleu(), "translate English to German: "
        features = [tokenizer(prefix + row["english"], text_target=row["german"]) for row in rows]
        collator = transformers.DataCollatorForSeq2Seq(tokenizer, model)
        _train_and_save(model, features, collator, "Seq2Seq")
        return [initial_bleu, compute_test_bleu()]

    return train_and_evaluate


if __name__ == "__main__":
    main(globals())
