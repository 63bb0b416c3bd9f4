"""Decoding with CTranslate2, from a converted model in the Hugging Face cache."""

from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch

from hfkit.engine.loading.checkpoints import Checkpoint
from hfkit.engine.loading.conversions import get_cached_conversion, get_merged_checkpoint
from hfkit.engine.loading.hf_logging import suppress_hf_logging
from hfkit.engine.loading.hub_kernels import BUILTIN_IMPLEMENTATIONS, block_hub_kernels
from hfkit.engine.loading.model_files import read_json_object
from hfkit.errors import HfkitError, InputError, format_first_line
from hfkit.options import ModelOptions

# Takes the source ids, each source's max_length and a GenerationConfig. Returns the output ids.
DecodeFunction = Callable[[Sequence[np.ndarray], Sequence[int], Any], list[list[int]]]
_BATCH_SIZE = 32


def build_ctranslate2_decoder(
    checkpoint: Any, tokenizer: Any, device: torch.device, options: ModelOptions
) -> DecodeFunction:
    """Return the CTranslate2 counterpart of `generate_with_beams`, converting on first use."""
    if not isinstance(checkpoint, Checkpoint):
        raise InputError("--engine ctranslate2 needs the model's name or directory.")
    try:
        import ctranslate2
    except ImportError as error:
        raise HfkitError(
            "CTranslate2 is not installed. In hfkit's source directory, run: "
            "pip install '.[ctranslate2]'"
        ) from error
    checkpoint = get_merged_checkpoint(checkpoint, options)
    directory = get_cached_conversion(
        checkpoint, ("ctranslate2", ctranslate2.__version__), "Converting",
        partial(_convert_checkpoint, checkpoint, ctranslate2),
    )  # fmt: skip
    is_cuda = device.type == "cuda"
    # On a CPU, one batch per core is faster than one batch on all cores.
    model = ctranslate2.Translator(
        str(directory), "cuda" if is_cuda else "cpu", device_index=device.index or 0,
        compute_type="float32", intra_threads=1,
        inter_threads=1 if is_cuda else torch.get_num_threads(),
    )  # fmt: skip
    adds_start_token = read_json_object(directory / "config.json")["decoder_start_token"]

    def decode(sources: Sequence[np.ndarray], max_lengths: Sequence[int], config: Any) -> list[Any]:
        start_token_id = None if adds_start_token else config.decoder_start_token_id
        prefix = tokenizer.convert_ids_to_tokens(
            [token for token in (start_token_id, config.forced_bos_token_id) if token is not None]
        )
        futures: dict[int, Any] = {}
        # All batches are queued before the first result is read, so that no core is idle.
        for max_length in sorted(set(max_lengths), reverse=True):
            indices = [index for index, length in enumerate(max_lengths) if length == max_length]
            batch_futures = model.translate_batch(
                [tokenizer.convert_ids_to_tokens(sources[index].tolist()) for index in indices],
                [prefix] * len(indices) if prefix else None, asynchronous=True,
                max_batch_size=_BATCH_SIZE, beam_size=config.num_beams, max_input_length=0,
                max_decoding_length=max_length - 1, return_end_token=True,
                min_decoding_length=max(0, (config.min_length or 0) - 1),
                length_penalty=1 if config.length_penalty is None else config.length_penalty,
                repetition_penalty=config.repetition_penalty or 1,
                no_repeat_ngram_size=config.no_repeat_ngram_size or 0,
            )  # fmt: skip
            futures.update(zip(indices, batch_futures, strict=True))
        hypotheses = (futures[index].result().hypotheses[0] for index in range(len(sources)))
        return list(map(tokenizer.convert_tokens_to_ids, hypotheses))

    return decode


def _convert_checkpoint(checkpoint: Checkpoint, ctranslate2: Any, output_directory: Path) -> None:
    with suppress_hf_logging(), block_hub_kernels():

        class Converter(ctranslate2.converters.TransformersConverter):
            """Ignores an attention kernel that config.json names."""

            def load_model(self, model_class: Any, directory: str, **kwargs: Any) -> Any:
                return model_class.from_pretrained(directory, **kwargs | BUILTIN_IMPLEMENTATIONS)

        converter = Converter(str(checkpoint.directory))
        try:
            converter.convert(str(output_directory), quantization="float32")
        except (ValueError, AttributeError, KeyError, NotImplementedError) as error:
            raise InputError(
                f"CTranslate2 cannot convert {checkpoint.name} ({format_first_line(error)[:80]}). "
                "Omit --engine."
            ) from error
