"""Preventing transformers from downloading and running kernel code from the Hub.

transformers requests kernels in `from_pretrained` and again whenever `train()` changes the mode,
for an attention or experts implementation that the config names, in the constructors of some
architectures (RWKV, YOSO, MRA), on importing GPT-Neo, and for some quantization methods.
"""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, NoReturn
from unittest import mock

from hfkit.errors import InputError

# Keywords of AutoConfig.from_pretrained that override the implementations in config.json.
BUILTIN_IMPLEMENTATIONS = {"attn_implementation": None, "experts_implementation": None}
_DEQUANTIZABLE_METHODS = ("fp8", "gguf", "metal", "mxfp4")
_KERNEL_ONLY_METHODS = ("eetq", "fbgemm_fp8", "nvfp4")


@contextmanager
def block_hub_kernels() -> Iterator[None]:
    """Disable Hub kernels for models loaded in this context; a direct request raises InputError.

    The environment variable does not cover direct requests, so both names of `get_kernel` are
    replaced.
    """

    def reject_kernel(repository: str, **_: Any) -> NoReturn:
        raise InputError(
            f"The model runs code from the Hub repository {repository}. "
            "If you trust it, add --trust-remote-code."
        )

    with (
        mock.patch.dict(os.environ, USE_HUB_KERNELS="NO"),
        mock.patch("transformers.integrations.hub_kernels.get_kernel_hub", reject_kernel),
        mock.patch("kernels.get_kernel", reject_kernel),
    ):
        yield


def select_builtin_implementations(config: Any) -> None:
    """Reset the attention and experts implementations of `config` to the default, unless eager."""
    for name in BUILTIN_IMPLEMENTATIONS:
        setattr(config, f"_{name}", "eager" if getattr(config, f"_{name}") == "eager" else None)


def disable_quantization_kernels(name: str, quantization_config: dict[str, Any]) -> None:
    """Edit `quantization_config` in place, so that the model `name` requests no Hub kernel.

    The weights are then dequantized at load time. Raises InputError if the method cannot do that.
    """
    method = quantization_config.get("quant_method")
    if method in _KERNEL_ONLY_METHODS:
        raise InputError(
            f"{name} is quantized with {method}, which runs kernel code from the Hub. "
            "If you trust it, add --trust-remote-code."
        )
    if method in _DEQUANTIZABLE_METHODS:
        quantization_config["dequantize"] = True
    quantization_config.pop("use_optimized_inference", None)  # compressed-tensors' FP8 kernels


def remove_hub_kernels(model: Any) -> Any:
    """Restore the torch layers in a copy of a caller's `model`, before `train()` or `eval()`."""
    for module in model.modules():
        if getattr(module, "use_kernels", False):
            module.use_kernels = False
    return model
