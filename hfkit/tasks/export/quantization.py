"""Rewriting a float32 ONNX graph to int8, with standard operators only.

ONNX Runtime's own dynamic quantization has one activation scale for a whole batch, so a text's
output depends on the other texts, and outlier channels cost it most of the 8 bits.
"""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

from hfkit.engine.backends.onnx_runtime import create_session

_INT8_MAX = 127
# Without VNNI, x86 kernels add two uint8 * int8 products in an int16: 2 * 255 * 64 < 32,768.
_MATMUL_WEIGHT_MAX = 64
_MIN_MATRIX_SIDE = 32  # a smaller matrix, such as a task head, stays float32
_MIN_TABLE_ROWS = 1025  # so do position and token type embeddings
_EPSILON = np.float32(1e-8)

Feed = dict[str, np.ndarray]


class _NodeBuilder:
    """Collects the nodes of the rewritten graph, in topological order."""

    def __init__(self, graph: Any) -> None:
        self.graph = graph
        self.nodes: list[Any] = []

    def add_node(self, op_type: str, *inputs: Any, output: str = "", **attributes: Any) -> str:
        """Append a node and return its output's name. An input is a name or a NumPy constant."""
        output, names = output or f"int8_{len(self.nodes)}", []
        for index, value in enumerate(inputs):
            names.append(value if isinstance(value, str) else f"{output}_constant_{index}")
            if not isinstance(value, str):
                self.graph.initializer.append(numpy_helper.from_array(np.asarray(value), names[-1]))
        self.nodes.append(helper.make_node(op_type, names, [output], **attributes))
        return output


def quantize_graph(float_model: Any, calibration_feeds: Sequence[Feed]) -> Any:
    """Return a copy of the ModelProto `float_model` with int8 weight matrices and embeddings.

    `calibration_feeds` are unpadded inputs, from which the activations' channels are equalized.
    Without any, only the stored weights are int8, and the matmuls run in float32.
    """
    model = onnx.ModelProto()
    model.CopyFrom(float_model)
    graph, consumers = model.graph, defaultdict(list)
    for node in float_model.graph.node:
        for name in node.input:
            consumers[name].append(node)
    matrices = {
        tensor.name: tensor
        for tensor in float_model.graph.initializer
        if tensor.data_type == TensorProto.FLOAT
        and len(tensor.dims) == 2
        and min(tensor.dims) >= _MIN_MATRIX_SIDE
    }
    linear_nodes = defaultdict(list)  # by input, which the query, key and value layers share
    for name, (first, *others) in ((name, consumers[name]) for name in matrices):
        if (
            calibration_feeds
            and first.op_type == "MatMul"
            and first.input[1] == name
            and not others
        ):
            linear_nodes[first.input[0]].append(first)
    statistics = _measure_activations(model, list(linear_nodes), calibration_feeds)

    builder = _NodeBuilder(graph)
    replaced_outputs: set[str] = set()
    for node in float_model.graph.node:
        if node.output[0] in replaced_outputs:
            continue
        if node.op_type == "MatMul" and node in (group := linear_nodes.get(node.input[0], ())):
            weights = {n.output[0]: numpy_helper.to_array(matrices[n.input[1]]) for n in group}
            _add_integer_matmuls(builder, node.input[0], weights, *statistics[node.input[0]])
            replaced_outputs.update(weights)
        elif _is_vocabulary_lookup(node, matrices):
            table, scales = _quantize_matrix(numpy_helper.to_array(matrices[node.input[0]]), 1)
            rows = builder.add_node("Gather", table, node.input[1])
            rows = builder.add_node("Cast", rows, to=TensorProto.FLOAT)
            row_scales = builder.add_node("Gather", scales, node.input[1])
            builder.add_node("Mul", rows, row_scales, output=node.output[0])
        else:
            builder.nodes.append(node)
    other_nodes = list(builder.nodes)
    used_names = {name for node in other_nodes for name in node.input}
    for name in [name for name in matrices if name in used_names]:
        if all(node.op_type == "MatMul" for node in consumers[name]):
            # The runtime folds these two nodes into a float32 constant when it loads the graph.
            values, scales = _quantize_matrix(numpy_helper.to_array(matrices[name]), 0)
            values = builder.add_node("Cast", values, to=TensorProto.FLOAT)
            builder.add_node("Mul", values, scales, output=name)
            used_names.remove(name)
    for index in reversed(range(len(graph.initializer))):
        if (name := graph.initializer[index].name) in matrices and name not in used_names:
            del graph.initializer[index]
    del graph.node[:]
    graph.node.extend([*builder.nodes[len(other_nodes) :], *other_nodes])
    return model


def _is_vocabulary_lookup(node: Any, matrices: dict[str, Any]) -> bool:
    if node.op_type != "Gather" or node.input[0] not in matrices:
        return False
    gathers_rows = all(attribute.i == 0 for attribute in node.attribute)
    return gathers_rows and matrices[node.input[0]].dims[0] >= _MIN_TABLE_ROWS


def _quantize_matrix(matrix: np.ndarray, axis: int, limit: int = _INT8_MAX) -> tuple[Any, Any]:
    """Return int8 values within ±`limit`, and the scales, each of which is shared along `axis`."""
    scales = np.maximum(np.abs(matrix).max(axis, keepdims=True), _EPSILON) / limit
    return np.rint(matrix / scales).astype(np.int8), scales


def _measure_activations(
    model: Any, names: list[str], feeds: Iterable[Feed]
) -> dict[str, tuple[np.ndarray, np.ndarray]]:
    """Return the mean and the standard deviation of each channel of the values `names`."""
    if not names:
        return {}
    model.graph.output.extend(helper.make_empty_tensor_value_info(name) for name in names)
    session = create_session(model.SerializeToString())
    del model.graph.output[-len(names) :]
    totals: dict[str, Any] = defaultdict(float)
    for feed in feeds:
        for name, values in zip(names, session.run(names, feed), strict=True):
            rows = values.reshape(-1, values.shape[-1]).astype(np.float64)
            totals[name] += np.stack([(rows**power).sum(0) for power in range(3)])
    statistics = {}
    for name, (count, total, square_total) in totals.items():
        mean = total / count
        deviation = np.sqrt(np.maximum(square_total / count - mean**2, 0))
        statistics[name] = mean.astype(np.float32), deviation.astype(np.float32)
    return statistics


def _add_integer_matmuls(
    builder: _NodeBuilder,
    input_name: str,
    weights: dict[str, np.ndarray],
    mean: np.ndarray,
    deviation: np.ndarray,
) -> None:
    """Add `x @ W = ((x - mean) / s) @ (s * W) + mean @ W` for each output name and W in `weights`.

    `s` moves part of each channel's range from x to W, as in SmoothQuant (Xiao et al., 2023).
    The activations then get a scale for each token, and the weights one for each output channel.
    """
    # The floor limits the gain of a channel that the calibration texts happen not to activate.
    deviation = np.maximum(deviation, np.median(deviation) + _EPSILON)
    weight_rms = np.sqrt(np.square(np.hstack(list(weights.values()))).mean(1))
    smoothing = np.sqrt(deviation / np.maximum(weight_rms, 0.1 * weight_rms.mean() + _EPSILON))
    add_node, zero_point = builder.add_node, np.uint8(128)
    smoothed = add_node("Mul", add_node("Sub", input_name, mean), 1 / smoothing)
    token_max = add_node("Max", add_node("ReduceMax", add_node("Abs", smoothed), [-1]), _EPSILON)
    normalized = add_node("Div", smoothed, token_max)
    quantized = add_node("QuantizeLinear", normalized, np.float32(1 / _INT8_MAX), zero_point)
    for output_name, weight in weights.items():
        values, scales = _quantize_matrix(weight * smoothing[:, None], 0, _MATMUL_WEIGHT_MAX)
        product = add_node("MatMulInteger", quantized, values, zero_point)
        product = add_node("Cast", product, to=TensorProto.FLOAT)
        product = add_node("Mul", add_node("Mul", product, scales[0] / _INT8_MAX), token_max)
        add_node("Add", product, mean @ weight, output=output_name)
