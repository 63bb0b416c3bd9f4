"""A model that is loaded for inference: its device, precision and memory plan."""

import inspect
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any

import torch

from hfkit import results
from hfkit.engine import layers
from hfkit.engine.architectures import UNKNOWN, Architecture, get_capabilities, uses_dynamic_rope
from hfkit.engine.attention import PACKED
from hfkit.engine.dispatch import dispatch_to_device
from hfkit.engine.linear import int8
from hfkit.engine.linear.tiled import Workspace
from hfkit.engine.loading.downloads import format_bytes
from hfkit.engine.loading.hf_logging import suppress_hf_logging
from hfkit.engine.loading.models import LoadedModel
from hfkit.engine.memory import get_available_device_memory, get_available_memory, select_device
from hfkit.engine.precision import INT8, NonFiniteError, PrecisionPolicy, get_fast_dtypes
from hfkit.errors import InputError
from hfkit.options import ModelOptions
from hfkit.progress import log_info

_MAX_CACHED_MODEL_BYTES = 4_000_000_000  # in float32; a larger model gains nothing from a cache
_MAX_RESIDENT_FRACTION = 0.75  # of the available memory; larger weights are streamed
_RESERVED_BYTES = 200_000_000  # bytes for tiles, generated kernels and allocator overhead
_MIN_ACTIVATION_BYTES = 2_000_000_000  # that the int8 cache of a large model leaves free
# Tokens in a batch. Small ones fit the CPU cache; large ones amortize reading the weights.
_CACHED_BATCH_TOKENS = 1024
_STREAMED_BATCH_TOKENS = 2048
_GPU_BATCH_TOKENS = 32_768
GPU_HEAD_TILE_ROWS = 4096  # logits that the LM head holds for each token


@dataclass(frozen=True, repr=False)
class ModelRunner:
    model: Any  # a clone of loaded.model that shares its weights
    loaded: LoadedModel
    architecture: Architecture
    causal: bool
    packed: bool
    device: torch.device
    precision: PrecisionPolicy
    max_batch_tokens: int
    activation_budget_bytes: int
    workspace: Workspace
    thread_safe: bool = False  # several batches may run at once
    has_half_activations: bool = False  # a linear layer's output stays in the matmul dtype
    int8_cache_bytes: int = 0  # the part of `activation_budget_bytes` that int8 weights may take

    def __post_init__(self) -> None:
        if self.precision.requested != INT8:
            return
        if self.device.type != "cpu":
            raise InputError(
                f"--precision int8 runs only on a CPU, and the device is {self.device}. "
                "Use --precision auto, or add --device cpu."
            )
        if not int8.has_int8_kernels():
            raise InputError(
                f"torch {torch.__version__} has no int8 kernels for this CPU. Use --precision auto."
            )

    @property
    def signature(self) -> str:
        return results.format_signature(self.loaded.model_info, self.precision.get_settings())

    def start_job(self, options: ModelOptions) -> "ModelRunner":
        """Return this runner with a new precision policy. An explicit precision overrides."""
        requested = self.precision.requested
        if options.precision != "auto" and not requested.endswith("as loaded"):
            requested = options.precision
        return replace(self, precision=PrecisionPolicy(requested, self.precision.fast_dtypes))

    def estimate_bytes_per_token(self, max_length: int) -> int:
        """Return the activation bytes of each token, in sequences of up to `max_length` tokens."""
        config = self.model.config.get_text_config()
        hidden_size = getattr(config, "hidden_size", 1024)
        intermediate_size = getattr(config, "intermediate_size", None)
        token_bytes = 4 * (
            4 * (intermediate_size if isinstance(intermediate_size, int) else 4 * hidden_size)
            + 8 * hidden_size
        )
        if self.packed:
            token_bytes += max_length
        elif config._attn_implementation == "eager":  # it holds the whole attention matrix
            token_bytes += 12 * getattr(config, "num_attention_heads", 0) * max_length
        if self.device.type != "cpu":
            token_bytes = max(token_bytes, 8 * (GPU_HEAD_TILE_ROWS + hidden_size))
        return token_bytes

    def get_token_budget(self, max_length: int) -> int:
        """Return the batch size in tokens. Raise InputError if one sequence exceeds the memory."""
        token_bytes = self.estimate_bytes_per_token(max_length)
        budget_bytes = self.activation_budget_bytes
        if self.precision.requested == INT8:
            budget_bytes -= self.int8_cache_bytes
        if (missing_bytes := max_length * token_bytes - budget_bytes) > 0:
            raise InputError(
                f"{self.loaded.name} needs {format_bytes(missing_bytes + 1e6)} "
                f"more memory for a sequence of {max_length:,} tokens. Close other programs or use "
                "shorter texts; in perplexity, raise --max-memory or lower --context."
            )
        return min(self.max_batch_tokens, budget_bytes // token_bytes)

    def run(self, inputs: dict[str, Any], **options: Any) -> Any:
        """Return the outputs of a forward pass in the job's precision, without a KV cache."""
        parameters = inspect.signature(self.model.forward).parameters
        if self.causal and ("use_cache" in parameters or "kwargs" in parameters):
            options["use_cache"] = False
        dtype = self.precision.dtype
        # A CPU gains little from bfloat16 activations, which would also round the attention.
        is_half = dtype == torch.float16 or (dtype == torch.bfloat16 and self.device.type != "cpu")
        activation_dtype = dtype if is_half and self.has_half_activations else torch.float32
        with suppress_hf_logging(), self.workspace.use_dtypes(dtype, activation_dtype):
            _mark_first_tokens(self, inputs)
            outputs = self.model(**inputs, **options)
        self.precision.record_output(outputs[0])
        return outputs

    def compute_input_to(self, module: torch.nn.Module, inputs: dict[str, Any]) -> torch.Tensor:
        """Run the model only as far as `module`, and return its input as [tokens, size]."""

        def stop_forward(_: torch.nn.Module, arguments: tuple[torch.Tensor, ...]) -> None:
            raise _EarlyExit(arguments[0])

        with module.register_forward_pre_hook(stop_forward):
            try:
                self.run(inputs)
            except _EarlyExit as early_exit:
                self.precision.record_output(early_exit.args[0])
                return early_exit.args[0].flatten(0, -2)
        raise RuntimeError(f"{self.loaded.name} never called {type(module).__name__}")


class _EarlyExit(Exception):
    """Ends a forward pass early."""


def _mark_first_tokens(runner: ModelRunner, inputs: dict[str, Any]) -> None:
    """Exclude a decoder's first tokens from int8. All later tokens attend to their outliers."""
    if not runner.causal or runner.precision.dtype != torch.int8:
        return
    if (positions := inputs.get("position_ids")) is None:
        cache, input_ids = inputs.get("past_key_values"), inputs["input_ids"]
        positions = torch.arange(input_ids.shape[1]) + (cache.get_seq_length() if cache else 0)
    mask = (positions == 0).expand_as(inputs["input_ids"]).flatten()
    runner.workspace.state.first_token_mask = mask if mask.any() else None


def build_runner(
    loaded: LoadedModel,
    causal: bool,
    options: ModelOptions,
    pack: bool = True,
) -> ModelRunner:
    """Select the device, memory plan and fast paths. `loaded.model` is not modified.

    `pack=False` is for a head that cannot locate its sequences in a packed row.
    """
    device, model = options.device, layers.clone_with_shared_weights(loaded.model)
    host_bytes = get_available_memory(options.max_memory) - _RESERVED_BYTES
    if getattr(model, "hf_quantizer", None) or any(hasattr(m, "_hf_hook") for m in model.modules()):
        # Quantised or spread over devices: its layers cannot be replaced.
        target = model.device if model.device.type != "meta" else select_device(device)
        policy = PrecisionPolicy(f"{model.dtype} as loaded".removeprefix("torch."))
        return ModelRunner(
            model, loaded, UNKNOWN, causal, False, target, policy, _CACHED_BATCH_TOKENS,
            host_bytes, Workspace(target, False, None),
        )  # fmt: skip
    target = (
        model.device if loaded.caller_owned and device in (None, "auto") else select_device(device)
    )
    on_cpu = target.type == "cpu"
    mapped_bytes = sum(tensor.nbytes for tensor in loaded.files.tensors.values())
    float32_bytes = 4 * sum(parameter.numel() for parameter in model.parameters())
    cache_weights = (
        on_cpu
        and float32_bytes < _MAX_CACHED_MODEL_BYTES
        and mapped_bytes + float32_bytes < host_bytes / 2
    )
    is_streamed = mapped_bytes > _MAX_RESIDENT_FRACTION * host_bytes
    workspace = Workspace(target, cache_weights, loaded.files if is_streamed else None)
    architecture = get_capabilities(model)
    layers.replace_layers(model, architecture, workspace)

    packed = pack and architecture.supports_packing and not uses_dynamic_rope(model.config)
    _set_attention(model, loaded, packed)
    int8_cache_bytes = 0
    if on_cpu:
        model.to(target)
        activation_bytes = (
            host_bytes
            - (0 if is_streamed else mapped_bytes)
            - (float32_bytes if cache_weights else 0)
        )
        batch_tokens = _CACHED_BATCH_TOKENS if cache_weights else _STREAMED_BATCH_TOKENS
        free_bytes = activation_bytes - (0 if cache_weights else _MIN_ACTIVATION_BYTES)
        int8_cache_bytes = max(0, min(float32_bytes // 4, free_bytes * 3 // 4))
        workspace.int8_cache_bytes = int8_cache_bytes
        if architecture.post_attention_module and not causal:
            workspace.rotation_block_size = int8.ENCODER_BLOCK_SIZE
        if causal and architecture.has_linear_lm_head:
            layers.smooth_lm_head(model)
        if is_streamed and activation_bytes > 0:
            log_info(
                f"{loaded.name} takes {format_bytes(mapped_bytes)}, so it is read layer by layer."
            )
    else:
        available_bytes = get_available_device_memory(target)
        if target.type == "mps":  # whose tensors are in this process's memory
            available_bytes = min(available_bytes, host_bytes)
        activation_bytes, batch_tokens = (
            dispatch_to_device(model, workspace, available_bytes),
            _GPU_BATCH_TOKENS,
        )
    # A large model's matmuls already use all the cores, and a caller's hooks can have state.
    has_hooks = any(map(layers.has_hooks, loaded.model.modules()))
    workspace.has_immutable_inputs = packed and not has_hooks
    thread_safe = (
        cache_weights
        and architecture.thread_safe
        and not (has_hooks or uses_dynamic_rope(model.config))
    )
    policy = PrecisionPolicy(options.precision, get_fast_dtypes(target))
    return ModelRunner(
        model, loaded, architecture, causal, packed, target, policy, batch_tokens,
        activation_bytes, workspace, thread_safe, has_half_activations=packed and not has_hooks,
        int8_cache_bytes=int8_cache_bytes,
    )  # fmt: skip


@contextmanager
def use_generation_mode(runner: ModelRunner) -> Iterator[None]:
    """Prepare the model for `generate`, whose cache needs the stock attention.

    Inside the block, a forward pass that overflows raises NonFiniteError.
    """

    def check_logits(_module: Any, _inputs: Any, outputs: Any) -> None:
        if runner.precision.is_reduced and outputs.logits[:, -1].isnan().any():
            raise NonFiniteError

    _set_attention(runner.model, runner.loaded, False)
    try:
        with (
            suppress_hf_logging(),
            runner.workspace.use_dtypes(runner.precision.dtype, torch.float32),
            runner.model.register_forward_pre_hook(
                lambda _module, _args, inputs: _mark_first_tokens(runner, inputs), with_kwargs=True
            ),
            runner.model.register_forward_hook(check_logits),
        ):
            yield
    finally:
        _set_attention(runner.model, runner.loaded, runner.packed)


def _set_attention(model: Any, loaded: LoadedModel, packed: bool) -> None:
    # sdpa ignores the soft cap.
    softcap = getattr(model.config.get_text_config(), "attn_logit_softcapping", None)
    implementation = (
        PACKED if packed else "eager" if softcap else loaded.model.config._attn_implementation
    )
    if implementation != model.config._attn_implementation:
        with suppress_hf_logging():
            model.set_attn_implementation(implementation)
