"""Selecting the Completer of a job. Imports torch only for a local model."""

from typing import Any

from hfkit.engine.loading.checkpoints import resolve_checkpoint
from hfkit.errors import InputError
from hfkit.inference.completions import Completer, SamplingConfig
from hfkit.inference.generation_options import GenerationOptions
from hfkit.options import ModelOptions


def resolve_model(model: Any, model_options: ModelOptions, options: GenerationOptions) -> Any:
    """Return `resolve_checkpoint` of `model` or, with `options.base_url`, its name there."""
    if options.base_url is None:
        return resolve_checkpoint(model, model_options)
    if not isinstance(model, str):
        raise InputError("--base-url needs --model, the name of the model on that server.")
    for name, value in vars(model_options).items():
        if value != getattr(ModelOptions, name):
            raise InputError(f"--{name.replace('_', '-')} does not apply with --base-url. Omit it.")
    return model


def build_completer(
    model: Any, model_options: ModelOptions, sampling: SamplingConfig, options: GenerationOptions
) -> Completer:
    """Load `model`, a result of `resolve_model`, or connect to its server."""
    if options.base_url is not None:
        from hfkit.inference.server_completions import ServerCompleter

        return ServerCompleter(model, sampling, options)
    from hfkit.inference.language_models import load_language_model
    from hfkit.inference.local_completions import LocalCompleter

    return LocalCompleter(load_language_model(model, None, model_options), sampling, options)
