"""Training under FSDP2, which an accelerate config or the `fsdp` training argument enables."""

import os
from typing import Any

import transformers

from hfkit.engine.layers import clone_with_shared_weights
from hfkit.errors import InputError


def uses_fsdp(arguments: Any) -> bool:
    """Return whether Trainer will shard the model. Raise InputError if it cannot."""
    if not arguments.fsdp and os.environ.get("ACCELERATE_USE_FSDP", "").lower() != "true":
        return False
    if arguments.device.type != "cuda" or "LOCAL_RANK" not in os.environ:
        raise InputError("FSDP needs CUDA devices and a launcher, such as accelerate launch.")
    version = (arguments.fsdp_plugin_args or {}).get("fsdp_version", os.environ.get("FSDP_VERSION"))
    if str(version) != "2":
        raise InputError("Only FSDP2 is supported. Set fsdp_version: 2 in the accelerate config.")
    return True


def clone_for_sharding(model: Any) -> Any:
    """Return a copy of `model` whose parameters FSDP can replace. It shares their memory."""
    clone = clone_with_shared_weights(model)
    for parameter, original in zip(clone.parameters(), model.parameters(), strict=True):
        parameter.requires_grad = original.requires_grad
    return clone


class GatherWeightsCallback(transformers.TrainerCallback):
    """After training, copies the trained shards into the main process's unsharded `network`."""

    def __init__(self, network: Any) -> None:
        self.network = network

    def on_train_end(self, args: Any, state: Any, control: Any, model: Any, **_: Any) -> None:
        targets = dict(self.network.named_parameters("network", remove_duplicate=False))
        # Unlike the parameters, the state dict is sharded even after an evaluation, and its names
        # omit any wrapper modules.
        for name, shard in model.state_dict().items():
            if name in targets and targets[name].requires_grad:
                weight = shard.to(args.device).full_tensor()
                if state.is_world_process_zero:
                    targets[name].data = weight.to("cpu", targets[name].dtype)
