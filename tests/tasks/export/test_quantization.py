"""The int8 rewrite of a one-layer graph, against a NumPy matmul."""

import numpy as np
import onnx
import onnxruntime
import pytest
from onnx import numpy_helper

from hfkit.tasks.export.quantization import quantize_graph


def build_graph(weight):
    model = onnx.parser.parse_model(
        '<ir_version: 10, opset_import: ["" : 18]> '
        "linear (float[rows, 64] x) => (float[rows, 48] y) { y = MatMul(x, weight) }"
    )
    model.graph.initializer.append(numpy_helper.from_array(weight, "weight"))
    return model


def run_graph(model, inputs):
    onnx.checker.check_model(model, full_check=True)
    return onnxruntime.InferenceSession(model.SerializeToString()).run(None, {"x": inputs})[0]


@pytest.mark.parametrize("is_calibrated", [True, False])
@pytest.mark.parametrize("seed", range(3))
def test_rows_are_accurate_and_independent_despite_outlier_channels(seed, is_calibrated):
    generator = np.random.default_rng(seed)
    weight = generator.standard_normal((64, 48), np.float32)
    inputs = generator.standard_normal((200, 64), np.float32)
    inputs[:, 3] += 300
    inputs[:, 7] *= 20
    weight[[3, 7]] /= 20
    model = quantize_graph(build_graph(weight), [{"x": inputs[100:]}] * is_calibrated)

    outputs, expected = run_graph(model, inputs[:100]), inputs[:100] @ weight

    assert np.std(outputs - expected) < (0.03 if is_calibrated else 0.3) * expected.std(0).mean()
    np.testing.assert_allclose(run_graph(model, inputs[:1]), outputs[:1], atol=1e-4)
    assert model.ByteSize() < weight.nbytes / 2


def test_largest_products_do_not_saturate_16_bit_sums():
    weight, inputs = np.ones((64, 48), np.float32), np.ones((4, 64), np.float32)
    model = quantize_graph(build_graph(weight), [{"x": np.vstack([inputs, -inputs])}])

    [values] = (t for t in model.graph.initializer if t.data_type == onnx.TensorProto.INT8)
    assert 2 * 255 * int(np.abs(numpy_helper.to_array(values)).max()) < 2**15
    np.testing.assert_allclose(run_graph(model, inputs), 64, rtol=1e-5)
    np.testing.assert_array_equal(run_graph(model, 0 * inputs), 0)
