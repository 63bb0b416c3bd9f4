"""The small language models on first names, and word analogies against gensim."""

import tempfile
from pathlib import Path

import timing
from gensim.models import KeyedVectors
from transformers import AutoModel, AutoTokenizer

import hfkit

ENCODER = "distilbert/distilbert-base-uncased"


def train_name_models() -> None:
    command = "hfkit", "train", "lm", "--data", timing.get_data_path("names/names.txt"), "--arch"
    for architecture in ("ngram --context 1 --add-k 1", "ngram --context 5", "mlp", "gpt"):
        timing.time_training_command(*command, *architecture.split())


def compare_with_gensim(vectors_name: str, vectors_path: Path, rounds: int) -> None:
    """Time the analogy evaluation. Both contenders read the vectors from `vectors_path`."""
    analogies_path = timing.get_data_path("words/questions-words.txt")

    def run_hfkit() -> float | None:
        return hfkit.words(model=vectors_path, data=analogies_path).metrics["accuracy"].value

    def run_gensim() -> float:
        vectors = KeyedVectors.load_word2vec_format(vectors_path)
        return vectors.evaluate_word_analogies(analogies_path)[0]

    contenders = {"hfkit, three methods with confidence intervals": run_hfkit, "gensim": run_gensim}
    title = f"Word analogies on {vectors_name}"
    timing.compare_timings(title, contenders, timing.compute_max_absolute_error, rounds)


def time_analogies() -> None:
    with tempfile.TemporaryDirectory() as directory:
        corpus_path = timing.get_data_path("words/enwiki-text8-style.txt")
        hfkit.train("words", corpus_path, out=directory, workers=2)
        compare_with_gensim("skip-gram vectors", Path(directory, "vectors.txt"), rounds=3)
        weights = AutoModel.from_pretrained(ENCODER).get_input_embeddings().weight.detach().numpy()
        tokens = AutoTokenizer.from_pretrained(ENCODER).convert_ids_to_tokens(range(len(weights)))
        vectors = KeyedVectors(300)
        vectors.add_vectors(tokens, weights[:, :300])
        vectors_path = Path(directory, "input_embeddings.txt")
        vectors.save_word2vec_format(vectors_path)
        compare_with_gensim("300 dimensions of DistilBERT's embeddings", vectors_path, rounds=1)


if __name__ == "__main__":
    timing.main({"names": train_name_models, "analogies": time_analogies})
