"""The forward and backward pass of a training step as one CUDA graph for each batch shape.

A small model's step is bound by the time to launch its kernels, which a graph replay removes.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch

from hfkit.engine.training_patches import MIN_ROW_SIZE_STEP, STATIC_ROW_SIZE, get_bucket_step

IGNORE_INDEX = -100
_MAX_GRAPH_COUNT = 64
_MIN_LENGTH_STEP = 8
_MIN_PACKED_LENGTH = 64  # the padding of a packed model is not computed, so it can be long
_SEQUENCE_INPUTS = ("input_ids", "attention_mask", "token_type_ids", "decoder_input_ids")

Inputs = dict[str, torch.Tensor]


@dataclass(frozen=True)
class CapturedStep:
    graph: Any
    inputs: Inputs  # the buffers that the graph reads
    loss: torch.Tensor
    has_gradient: list[bool]  # by parameter


def round_up_to_bucket(size: int, min_step: int) -> int:
    step = get_bucket_step(size, min_step)
    return -(-size // step) * step


class GraphedBackward:
    """Computes a batch's loss, and sets the gradient of each trainable parameter.

    `compute_loss` must neither wait for the device nor depend on right padding. `max_length` bounds
    the padded length. `is_packed` says that the model packs its batch into one row.
    """

    def __init__(
        self, model: Any, compute_loss: Callable[[Inputs], Any], max_length: int, is_packed: bool
    ) -> None:
        self.parameters = [parameter for parameter in model.parameters() if parameter.requires_grad]
        self.compute_loss, self.max_length, self.is_packed = compute_loss, max_length, is_packed
        self.steps: dict[Any, CapturedStep | None] = {}
        self.gradients: list[torch.Tensor] = []  # which every graph writes
        self.stream, self.memory_pool = torch.cuda.Stream(), torch.cuda.graph_pool_handle()

    def __call__(self, inputs: Inputs) -> torch.Tensor | None:
        """Return the loss, or None if this batch must run without a graph."""
        shapes, row_size = self._get_padded_shapes(inputs), None
        if self.is_packed:  # with at least one padding token
            token_count = int(inputs["attention_mask"].sum())
            row_size = round_up_to_bucket(token_count + 1, MIN_ROW_SIZE_STEP)
        key = *shapes.items(), row_size
        if key not in self.steps and len(self.steps) < _MAX_GRAPH_COUNT:
            buffers = {name: inputs[name].new_empty(shape) for name, shape in shapes.items()}
            _copy_with_padding(inputs, buffers)
            self.steps[key] = self._capture_step(buffers, row_size)
        if (step := self.steps.get(key)) is None:
            return None
        _copy_with_padding(inputs, step.inputs)
        step.graph.replay()
        for parameter, gradient, is_used in zip(
            self.parameters, self.gradients, step.has_gradient, strict=True
        ):
            parameter.grad = gradient if is_used else None
        return step.loss.clone()

    def _get_padded_shapes(self, inputs: Inputs) -> dict[str, tuple[int, ...]]:
        labels, labelled_ids = (
            inputs["labels"],
            inputs.get("decoder_input_ids", inputs["input_ids"]),
        )
        has_token_labels = labels.shape == labelled_ids.shape and not labels.is_floating_point()
        shapes = {name: tuple(tensor.shape) for name, tensor in inputs.items()}
        for name in shapes:
            if name in _SEQUENCE_INPUTS or (name == "labels" and has_token_labels):
                row_count, length = shapes[name]
                padded_length = round_up_to_bucket(length, _MIN_LENGTH_STEP)
                if self.is_packed:
                    padded_length = max(_MIN_PACKED_LENGTH, 1 << (length - 1).bit_length())
                shapes[name] = row_count, max(length, min(padded_length, self.max_length))
        return shapes

    def _capture_step(self, inputs: Inputs, row_size: int | None) -> CapturedStep | None:
        """Return None if the device lacks the memory for a graph's private pool."""
        self.gradients = self.gradients or list(map(torch.zeros_like, self.parameters))

        def run_backward() -> tuple[torch.Tensor, list[bool]]:
            token = STATIC_ROW_SIZE.set(row_size)
            try:
                loss = self.compute_loss(dict(inputs))
            finally:
                STATIC_ROW_SIZE.reset(token)
            gradients = torch.autograd.grad(loss, self.parameters, allow_unused=True)
            pairs = [
                pair for pair in zip(self.gradients, gradients, strict=True) if pair[1] is not None
            ]
            torch._foreach_copy_([buffer for buffer, _ in pairs], [value for _, value in pairs])
            return loss.detach(), [gradient is not None for gradient in gradients]

        # A resumed run captures at other steps, so the warm-up must not consume random numbers.
        with torch.random.fork_rng([torch.cuda.current_device()]):
            self.stream.wait_stream(torch.cuda.current_stream())
            with torch.cuda.stream(self.stream):
                run_backward()
            torch.cuda.synchronize()
            activation_bytes = torch.cuda.memory_reserved() - torch.cuda.memory_allocated()
            if torch.cuda.mem_get_info()[0] < activation_bytes:
                torch.cuda.empty_cache()
                return None
            graph = torch.cuda.CUDAGraph()
            # The data loader's thread may allocate page-locked memory during the capture.
            with torch.cuda.graph(graph, self.memory_pool, self.stream, "thread_local"):
                loss, has_gradient = run_backward()
        return CapturedStep(graph, inputs, loss, has_gradient)


def _copy_with_padding(inputs: Inputs, buffers: Inputs) -> None:
    for name, buffer in buffers.items():
        if buffer.shape != inputs[name].shape:
            buffer.fill_(IGNORE_INDEX if name == "labels" else 0)
            buffer = buffer[:, : inputs[name].shape[1]]
        buffer.copy_(inputs[name])
