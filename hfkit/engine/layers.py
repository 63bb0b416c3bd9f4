"""An inference copy of a model: it shares the weights, and the engine sets its dtypes."""

import copy
from functools import partial
from itertools import pairwise
from typing import Any

import torch
from torch import nn
from torch.nn import functional
from transformers import PreTrainedModel
from transformers.pytorch_utils import Conv1D

from hfkit.engine.architectures import Architecture
from hfkit.engine.linear.tiled import TiledLinear, Workspace, freeze_tensor
from hfkit.engine.loading.hub_kernels import remove_hub_kernels

_MIN_LARGE_TENSOR_SIZE = 1 << 22  # a tensor of fewer values is always held in float32
_GELUS = dict.fromkeys(("NewGELUActivation", "GELUTanh", "FastGELUActivation"), "tanh")
_GELUS["GELUActivation"] = "none"


def clone_with_shared_weights(model: Any) -> Any:
    """Return a copy of the modules that shares every tensor's memory, in evaluation mode."""
    shared: dict[int, Any] = {
        id(p): freeze_tensor(p) for p in model.parameters() if type(p) is nn.Parameter
    }
    for tensor in (*model.parameters(), *model.buffers()):
        shared.setdefault(id(tensor), tensor)
    return remove_hub_kernels(copy.deepcopy(model, shared)).eval()


def replace_layers(model: Any, architecture: Architecture, workspace: Workspace) -> None:
    """Make a clone compute in the dtypes of `workspace`, whatever dtype its weights have."""
    if getattr(model.config, "rescale_every", 0) and not model.base_model.layers_are_rescaled:
        model.config.rescale_every = 0  # RWKV would divide its weights in place, to suit fp16
    stacks = (module for module in model.modules() if isinstance(module, nn.ModuleList))
    stacked_modules = {module for stack in stacks for module in stack.modules()}
    for parent in list(model.modules()):
        for name, child in parent.named_children():
            if type(child) in (nn.Linear, Conv1D) and not has_hooks(child):
                setattr(parent, name, TiledLinear(child, workspace, child in stacked_modules))
        if architecture.fused_activation:
            _fuse_gelu(parent, *architecture.fused_activation)
        if architecture.supports_packing:
            _replace_forward(parent, workspace)
        if isinstance(parent, PreTrainedModel):  # GPT-2's check waits for the device in every batch
            vars(parent)["warn_if_padding_and_no_attention_mask"] = lambda *_: None
    linears = [module for module in model.modules() if isinstance(module, TiledLinear)]
    for layer, next_layer in pairwise(linears):
        layer.prefetched = [next_layer.stored.data]
    for module in model.modules():
        if not isinstance(module, TiledLinear):
            _upcast_tensors(module, workspace)


def smooth_lm_head(model: Any) -> None:
    """Let a decoder's LM head run in int8, with smoothing from the final normalization's gain.

    That gain makes a few of the head's input features a hundred times as large as the others.
    """
    head = model.get_output_embeddings()
    norms = [module for module in model.modules() if type(module).__name__.endswith("Norm")]
    gain = getattr(norms[-1], "weight", None) if norms else None
    if isinstance(head, TiledLinear) and gain is not None and gain.shape == (head.in_features,):
        head.smoothing = (gain.abs() + 0.1 * gain.abs().mean() + 1e-6).sqrt()


def has_hooks(module: nn.Module) -> bool:
    return bool(module._forward_hooks or module._forward_pre_hooks)


def _fuse_gelu(parent: nn.Module, linear_name: str, activation_name: str) -> None:
    linear = getattr(parent, linear_name, None)
    activation = getattr(parent, activation_name, None)
    if isinstance(linear, TiledLinear) and type(activation).__name__ in _GELUS:
        linear.gelu = _GELUS[type(activation).__name__]
        setattr(parent, activation_name, nn.Identity())


def _replace_forward(module: Any, workspace: Workspace) -> None:
    """Normalise in one float32 kernel, and keep rotated queries and keys in float16."""
    class_name = type(module).__name__
    if class_name.endswith("RMSNorm") and hasattr(module, "variance_epsilon"):
        module.forward = partial(_compute_rms_norm, module)
    elif type(module).forward is nn.LayerNorm.forward:
        module.forward = partial(_compute_layer_norm, module)
    elif class_name.endswith("RotaryEmbedding"):
        module.register_forward_hook(partial(_cast_rotation, workspace))


def _compute_rms_norm(module: Any, x: torch.Tensor) -> torch.Tensor:
    return functional.rms_norm(x.float(), x.shape[-1:], module.weight, module.variance_epsilon)


def _compute_layer_norm(module: nn.LayerNorm, x: torch.Tensor) -> torch.Tensor:
    return nn.LayerNorm.forward(module, x.float())


def _cast_rotation(workspace: Workspace, _module: Any, _inputs: Any, cos_sin: Any) -> Any:
    if workspace.state.activation_dtype != torch.float16:  # bfloat16 is too coarse for angles
        return cos_sin
    return tuple(values.half() for values in cos_sin)


def _upcast_tensors(module: nn.Module, workspace: Workspace) -> None:
    for name, buffer in list(module.named_buffers(recurse=False)):
        if buffer.is_floating_point():
            setattr(module, name, buffer.float())
    is_embedding = type(module) is nn.Embedding or type(module).__name__.endswith("WordEmbedding")
    for name, parameter in list(module.named_parameters(recurse=False)):
        is_half = parameter.is_floating_point() and parameter.dtype != torch.float32
        is_large = parameter.numel() >= _MIN_LARGE_TENSOR_SIZE
        if (
            is_embedding
            and name == "weight"
            and is_large
            and (is_half or workspace.streamed_weights)
        ):
            _upcast_rows_on_use(module, workspace)
        elif is_half and is_large and not workspace.cache_weights:
            _upcast_on_use(module, name, workspace)
        elif is_half:
            setattr(module, name, freeze_tensor(parameter.float()))


def _upcast_on_use(module: nn.Module, name: str, workspace: Workspace) -> None:
    """Hold a tensor in float32 only while its module runs."""
    stored = []

    def upcast_tensor(*_: Any) -> None:
        stored.append(getattr(module, name))
        setattr(module, name, freeze_tensor(stored[-1].to(workspace.device, torch.float32)))
        workspace.release(stored[-1])

    module.register_forward_pre_hook(upcast_tensor)
    module.register_forward_hook(lambda *_: setattr(module, name, stored.pop()), always_call=True)


def _upcast_rows_on_use(embedding: Any, workspace: Workspace) -> None:
    """Keep an embedding matrix as `stored_matrix`, and upcast only the rows of each call."""
    embedding.stored_matrix = embedding.weight.data
    embedding.weight = freeze_tensor(embedding.stored_matrix[:1].float())
    embedding.padding_idx = None

    def embed_tokens(input_ids: torch.Tensor) -> torch.Tensor:
        matrix = embedding.stored_matrix
        if matrix.is_cpu:
            distinct_ids, indices = input_ids.unique(return_inverse=True)
            rows = []
            for chunk in distinct_ids.cpu().split(64):
                rows.append(matrix[chunk])
                workspace.release(matrix)
        else:  # `unique` would wait for the device
            rows = [matrix[input_ids.flatten()]]
            indices = torch.arange(input_ids.numel(), device=input_ids.device).view_as(input_ids)
        clone = copy.copy(embedding)  # another batch may be using the module
        clone._parameters = {"weight": torch.cat(rows).to(indices.device, torch.float32)}
        return type(embedding).forward(clone, indices)

    embedding.forward = embed_tokens
