"""Loading a language model, and choosing the windows in which it scores a text."""

from typing import Any

import numpy as np
import torch
import transformers
from transformers.models.auto import modeling_auto

from hfkit.engine.architectures import get_max_positions
from hfkit.engine.lm_head import score_targets
from hfkit.engine.loading.models import LoadedModel, load_model
from hfkit.engine.runner import ModelRunner, build_runner
from hfkit.engine.tokenization import get_special_token_affixes
from hfkit.errors import InputError
from hfkit.inference.windows import CausalWindows, MaskedWindows
from hfkit.options import ModelOptions
from hfkit.scratch.base import ScratchModel

TRAINING_ITEMS_FILE = "report/items.txt"  # in the run directory of a model trained on a list
MAX_DEFAULT_CONTEXT = 8192
_FALLBACK_CONTEXT = 2048  # for a model with no position limit, such as Bloom or Mamba
_HF_GUIDE_STRIDE = 512
_TASK_HEAD_SUFFIXES = ("Classification", "ForQuestionAnswering", "ForMultipleChoice")


def load_language_model(model: Any, tokenizer: Any, options: ModelOptions) -> ModelRunner:
    """Return a runner for a causal or masked language model.

    `model` is a Checkpoint, a loaded model, a (model, tokenizer) pair or a runner to reuse.
    With `tokenizer` None, the model's tokenizer is loaded.
    """
    if isinstance(model, ModelRunner):
        return model.start_job(options)
    loaded = load_language_model_weights(model, tokenizer, options)
    causal = not is_masked(loaded.model.config)
    runner = build_runner(loaded, causal, options)
    if causal and not (
        isinstance(loaded.model, ScratchModel)
        or runner.architecture.supports_packing
        or runner.architecture.has_linear_lm_head
    ):
        _check_causal(runner)
    return runner


def load_language_model_weights(model: Any, tokenizer: Any, options: ModelOptions) -> LoadedModel:
    """Load `model` as `load_language_model` does, without preparing it for inference."""
    loaded = load_model(model, _get_auto_class, options, tokenizer)
    if (
        loaded.caller_owned
        and not isinstance(loaded.model, ScratchModel)
        and loaded.model.get_output_embeddings() is None
    ):
        raise InputError(
            f"{loaded.name} was loaded without a language-model head. "
            "Load it with AutoModelForCausalLM or AutoModelForMaskedLM."
        )
    return loaded


def get_bos_token_id(runner: ModelRunner) -> int | None:
    """Return `find_bos_token_id` of the runner's model."""
    return find_bos_token_id(runner.loaded.tokenizer, runner.model.config)


def find_bos_token_id(tokenizer: Any, config: Any) -> int | None:
    """Return the tokenizer's BOS id, else the config's, else the EOS that separates documents."""
    candidates = (
        tokenizer.bos_token_id,
        getattr(config.get_text_config(), "bos_token_id", None),
        tokenizer.eos_token_id,
    )
    special_ids = tokenizer.all_special_ids
    return next((token_id for token_id in candidates if token_id in special_ids), None)


def plan_windows(
    runner: ModelRunner, protocol: str, context: int | None, stride: int | None, bos: bool
) -> CausalWindows | MaskedWindows:
    """Return the function that splits a text's token ids into windows under `protocol`.

    `context` and `stride` count tokens, and None selects the protocol's default. With `bos`, the
    first token of a text is predicted from a BOS token, if the model and the protocol have one.
    """
    name, tokenizer = runner.loaded.name, runner.loaded.tokenizer
    max_positions = get_max_positions(runner.model)
    if context is None:
        context = max_positions or _FALLBACK_CONTEXT
        if protocol == "hfkit":
            context = min(context, MAX_DEFAULT_CONTEXT)
    elif max_positions and context > max_positions:
        raise InputError(
            f"--context {context} exceeds the maximum length of {name}, {max_positions} tokens."
        )
    if not runner.causal:
        prefix_ids, suffix_ids = get_special_token_affixes(tokenizer)
        if context <= (special_count := len(prefix_ids) + len(suffix_ids)):
            raise InputError(
                f"--context {context} must exceed the {special_count} special tokens of {name}."
            )
        return MaskedWindows(context, tokenizer.mask_token_id, prefix_ids, suffix_ids)

    if stride is None:
        default_strides = {"hfkit": context // 2, "lm-eval": context, "hf-guide": _HF_GUIDE_STRIDE}
        stride = min(default_strides[protocol], context)
    elif stride > context:
        raise InputError(f"--stride {stride} is more than the context of {context} tokens.")
    bos_token_id = get_bos_token_id(runner) if bos and protocol != "hf-guide" else None
    return CausalWindows(context, stride, bos_token_id, protocol)


def is_masked(config: Any) -> bool:
    """Return whether `config` describes a masked language model."""
    return config.model_type in modeling_auto.MODEL_FOR_MASKED_LM_MAPPING_NAMES and not (
        getattr(config, "is_decoder", False) or getattr(config, "causal", False)
    )


def _get_auto_class(name: str, config: Any) -> Any:
    architecture = (config.architectures or [config.model_type])[0]
    if not config.is_encoder_decoder and not architecture.endswith(_TASK_HEAD_SUFFIXES):
        if is_masked(config):
            return transformers.AutoModelForMaskedLM
        if config.model_type in modeling_auto.MODEL_FOR_CAUSAL_LM_MAPPING_NAMES or (
            "AutoModelForCausalLM" in getattr(config, "auto_map", {})
            or architecture.endswith("ForCausalLM")
        ):
            return transformers.AutoModelForCausalLM
    raise InputError(
        f"{name} is a {architecture}, not a causal or masked language model. "
        "Choose a language model such as openai-community/gpt2."
    )


def _check_causal(runner: ModelRunner) -> None:
    """Some models that load as causal, such as XLNet, attend to the token that they predict."""
    ids = torch.tensor([[5, 6, 7, 8], [5, 6, 9, 10]], device=runner.device)
    inputs = {"input_ids": ids, "attention_mask": torch.ones_like(ids)}
    positions, targets = np.array([1, 1, 5, 5]), np.array([7, 9, 7, 9])
    runner = runner.start_job(ModelOptions(precision="float32"))  # which the tolerance assumes
    nll = score_targets(runner, inputs, positions, targets)[0].cpu()
    if not np.allclose(nll[:2], nll[2:], rtol=1e-4, atol=1e-3, equal_nan=True):
        raise InputError(
            f"{runner.loaded.name} looks ahead: its attention is not causal, so it has no "
            "perplexity. Choose a causal language model such as openai-community/gpt2."
        )
