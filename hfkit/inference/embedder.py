"""A sentence-transformers model whose encoder runs on the engine, followed by its pooling."""

import copy
from collections.abc import Callable, Generator, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import torch

from hfkit import progress
from hfkit.engine.architectures import get_max_length
from hfkit.engine.batching import Batch, launch_batches
from hfkit.engine.distributed import map_distributed
from hfkit.engine.encoder import build_encoder_runner
from hfkit.engine.loading.checkpoints import compute_fingerprint, is_export
from hfkit.engine.loading.models import LoadedModel
from hfkit.engine.memory import select_device
from hfkit.engine.precision import EMBEDDING_BOUND, FLOAT32, select_precision
from hfkit.engine.runner import ModelRunner
from hfkit.engine.tokenization import encode_with_special_tokens
from hfkit.engine.transfer import copy_to_device
from hfkit.errors import InputError
from hfkit.inference.sentence_model import (
    get_pooling_name,
    get_prompts,
    is_standard_encoder,
    load_exported_runner,
    load_sentence_model,
)
from hfkit.inference.windows import describe_truncation
from hfkit.options import ModelOptions

_GROUP_CHARACTERS = 400_000

Embedding = tuple[np.ndarray, bool]  # a vector, and whether its text was truncated


@dataclass(frozen=True, repr=False)
class Embedder:
    model: Any  # the SentenceTransformer, or the OnnxModel of an export
    model_info: dict[str, Any]
    fingerprint: str | None  # of its files, if it was loaded from any
    prompts: dict[str | None, str]  # by role; None is for texts without a role
    runner: ModelRunner | None  # None for a model that only sentence-transformers can run
    pooling_modules: Any  # the modules after the encoder; None if the runner's model pools

    @property
    def max_length(self) -> int | None:
        limit = self.model.max_seq_length
        if self.runner:
            return min(limit or 1 << 30, get_max_length(self.runner.model, self.model.tokenizer))
        return limit if isinstance(limit, int) else None

    def describe_truncation(self, truncated_count: int) -> list[str]:
        return describe_truncation(self.model_info["id"], truncated_count, self.max_length)

    def get_settings(self, prompt: str) -> dict[str, Any]:
        pooling = get_pooling_name(self.model)
        return {"pooling": pooling, "max_length": self.max_length, "prompt": prompt or None}

    def get_precision_settings(self) -> dict[str, Any]:
        if self.runner:
            return self.runner.precision.get_settings()
        return {"precision": str(self.model.dtype or FLOAT32).removeprefix("torch.")}


def build_embedder(model: Any, options: ModelOptions) -> Embedder:
    """Load an embedding model for inference, or start a new job on an Embedder."""
    if isinstance(model, Embedder):
        return replace(model, runner=model.runner and model.runner.start_job(options))
    if is_export(model):
        onnx_runner = load_exported_runner(model, options)
        return Embedder(
            onnx_runner.model, onnx_runner.loaded.model_info, compute_fingerprint(model),
            get_prompts(onnx_runner.model), onnx_runner, None,
        )  # fmt: skip
    sentence_model, model_info = load_sentence_model(model, options)
    fingerprint = compute_fingerprint(model) if sentence_model is not model else None
    runner, pooling_modules = None, None
    if is_standard_encoder(sentence_model):
        loaded = LoadedModel(
            sentence_model[0].model,
            sentence_model.tokenizer,
            model_info["id"],
            caller_owned=sentence_model is model,
        )
        runner = build_encoder_runner(loaded, options)
        pooling_modules = copy.deepcopy(torch.nn.Sequential(*list(sentence_model)[1:])).to(
            runner.device, torch.float32
        )
    elif options.precision not in ("auto", FLOAT32):
        raise InputError(
            f"{model_info['id']} has modules that only sentence-transformers can run, so "
            f"--precision cannot be {options.precision}. Use auto or float32."
        )
    elif sentence_model is not model:
        sentence_model.to(select_device(options.device))
    return Embedder(
        sentence_model,
        model_info,
        fingerprint,
        get_prompts(sentence_model),
        runner,
        pooling_modules and pooling_modules.eval(),
    )


def select_embedding_precision(embedder: Embedder, texts: Sequence[str], prompt: str) -> None:
    """Select the job's precision by the cosine to float32 on a sample of `texts`."""

    def compute_vectors(sample: list[str]) -> np.ndarray:
        return stack_embeddings(embedder, _launch_on_engine(embedder, prompt, sample)())[0]

    if embedder.runner:
        select_precision(embedder.runner.precision, texts, compute_vectors, EMBEDDING_BOUND)


def iter_embeddings(
    embedder: Embedder, texts: Iterable[str], prompt: str, total: int | None
) -> Generator[Embedding, None, None]:
    """Yield the embedding of each text, in order, in the precision that is already selected."""
    launch = partial(_launch_on_engine if embedder.runner else _encode_in_library, embedder, prompt)
    device = (embedder.runner or embedder.model).device
    with progress.show_progress_bar(
        f"Embedding with {embedder.model_info['id']}", total
    ) as advance:
        for embedding in map_distributed(launch, texts, device, _GROUP_CHARACTERS):
            advance(1)
            yield embedding


def stack_embeddings(embedder: Embedder, embeddings: Iterable[Embedding]) -> tuple[np.ndarray, int]:
    """Return the vectors as [texts, size], and the number of truncated texts."""
    vectors, truncated = zip(*embeddings, strict=True)
    return np.array(vectors)[:, : embedder.model.truncate_dim], sum(truncated)


def embed_texts(embedder: Embedder, texts: Sequence[str], prompt: str) -> tuple[np.ndarray, int]:
    """Return a vector for each text, [texts, size], and the number of truncated texts."""
    distinct = list(dict.fromkeys(texts))
    select_embedding_precision(embedder, distinct, prompt)
    embeddings = iter_embeddings(embedder, distinct, prompt, len(distinct))
    by_text = dict(zip(distinct, embeddings, strict=True))
    return stack_embeddings(embedder, map(by_text.__getitem__, texts))


def _encode_in_library(embedder: Embedder, prompt: str, texts: list[str]) -> list[Embedding]:
    was_training = embedder.model.training
    vectors = embedder.model.encode(texts, prompt=prompt, show_progress_bar=False)
    embedder.model.train(was_training)
    return [(vector, False) for vector in vectors]


def _launch_on_engine(
    embedder: Embedder, prompt: str, texts: list[str]
) -> Callable[[], list[Embedding]]:
    runner, tokenizer = embedder.runner, embedder.model.tokenizer
    assert runner
    # Models such as SPECTER are trained on `title[SEP]abstract`.
    sequences, truncated = encode_with_special_tokens(
        tokenizer, [prompt + text for text in texts], embedder.max_length, parse_special_tokens=True
    )
    sequences = [ids if len(ids) else np.zeros(1, np.int32) for ids in sequences]
    prompt_features = {}
    if prompt:  # which some pooling modes exclude
        [ids], _ = encode_with_special_tokens(tokenizer, [prompt], parse_special_tokens=True)
        prompt_features["prompt_length"] = len(ids) - (ids[-1] in tokenizer.all_special_ids)
    vectors: dict[int, np.ndarray] = {}

    def embed_batch(batch: Batch) -> list[torch.Tensor]:
        if embedder.pooling_modules is None:
            return [runner.run(batch.inputs)[0]]
        sequence_indices = np.arange(len(batch.sequence_indices)).repeat(batch.lengths)
        features = {
            "token_embeddings": batch.gather_tokens(runner.run(batch.inputs)[0]).float()[None],
            "cu_seq_lens_q": copy_to_device(batch.offsets, runner.device),
            "seq_idx": copy_to_device(sequence_indices[None], runner.device),
        }
        return [embedder.pooling_modules(features | prompt_features)["sentence_embedding"]]

    def store_vectors(batch: Batch, matrix: np.ndarray) -> None:
        # The copy frees page-locked memory for the next batches.
        vectors.update(zip(batch.sequence_indices, matrix.copy(), strict=True))

    wait_for_batches = launch_batches(runner, sequences, embed_batch, store_vectors)

    def wait_for_embeddings() -> list[Embedding]:
        wait_for_batches()
        return [(vectors[index], is_truncated) for index, is_truncated in enumerate(truncated)]

    return wait_for_embeddings
