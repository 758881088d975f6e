"""snugrt.InferenceSession does what onnxruntime.InferenceSession does, in the same program."""

import queue

import numpy as np
import onnx
import onnxruntime
import pytest
from onnx import helper

import snugrt
from support import assert_close, make_model, node, random

CPU = ["CPUExecutionProvider"]
X = random(3, 4, seed=1)


def model():
    nodes = [node("MatMul", "x w", "a"), node("Mul", "a gain", "y"), node("Relu", "a", "z")]
    inputs = {"x": (np.float32, ["batch", 4]), "gain": (np.float32, [2])}
    made = make_model(nodes, inputs, "y z", {"w": random(4, 2, seed=2), "gain": np.float32([2, 3])})
    helper.set_model_props(made, {"names": "{0: 'person'}"})
    made.producer_name, made.doc_string, made.model_version = "tests", "a small model", 7
    made.domain, made.graph.doc_string = "org.example", "two outputs"
    return made.SerializeToString()


def described(session):
    ports = [*session.get_inputs(), *session.get_outputs(), *session.get_overridable_initializers()]
    fields = (
        "producer_name domain description graph_name graph_description version custom_metadata_map"
    )
    metadata = [getattr(session.get_modelmeta(), field) for field in fields.split()]
    return [(port.name, port.type, port.shape) for port in ports], metadata, session.get_providers()


def program(ort):
    options = ort.SessionOptions()
    options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_ENABLE_ALL
    options.log_severity_level = 4
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    session = ort.InferenceSession(model(), options, providers=CPU)
    results = session.run(None, {"x": X}) + session.run(["z"], {"x": X.tolist()}, ort.RunOptions())
    results += session.run(["y"], {"x": X, "gain": np.float32([5, 7])})
    results += session.run(["y"], {"x": ort.OrtValue.ortvalue_from_numpy(X)})

    x, y = X.copy(), np.zeros((3, 2), np.float32)
    binding = session.io_binding()
    binding.bind_input("x", "cpu", 0, np.float32, x.shape, x.ctypes.data)
    binding.bind_output("z")
    binding.bind_output("y", "cpu", 0, np.float32, y.shape, y.ctypes.data)
    for _ in range(2):
        session.run_with_iobinding(binding)
        results += [*binding.copy_outputs_to_cpu(), y.copy()]
        x *= -2
    return described(session), results


@pytest.mark.usefixtures("cpu_runtime")
def test_one_program_runs_on_both():
    (description, results), (expected_description, expected) = program(snugrt), program(onnxruntime)
    assert description == expected_description
    for actual, wanted in zip(results, expected, strict=True):
        assert_close(actual, wanted)


def test_a_path_and_an_asynchronous_run(tmp_path):
    (tmp_path / "model.onnx").write_bytes(model())
    session = snugrt.InferenceSession(tmp_path / "model.onnx")
    answers = queue.Queue()
    session.run_async(["z"], {"x": X}, lambda *answer: answers.put(answer), "mine")
    (z,), user_data, error = answers.get(timeout=60)
    assert (user_data, error) == ("mine", "")
    np.testing.assert_array_equal(z, session.run(None, {"x": X})[1])


@pytest.mark.usefixtures("cpu_runtime")
def test_sessions_share_a_runtime():
    first, second = (snugrt.InferenceSession(model(), providers=CPU) for _ in range(2))
    assert first.engine._model.place is second.engine._model.place


@pytest.mark.usefixtures("cpu_runtime")
def test_a_provider_that_is_not_available_is_passed_over_with_a_warning():
    providers = ["CoreMLExecutionProvider", ("CUDAExecutionProvider", {"device_id": 4096})]
    with pytest.warns(RuntimeWarning, match="ExecutionProvider is not available") as caught:
        assert snugrt.InferenceSession(model(), providers=providers).get_providers() == CPU
    assert len(caught) == 2


@pytest.mark.usefixtures("cpu_runtime")
def test_mistakes_are_named():
    session = snugrt.InferenceSession(model(), providers=CPU)
    with pytest.raises(snugrt.Error, match="no output 'q': it has 'y', 'z'"):
        session.run(["q"], {"x": X})
    binding = session.io_binding()
    binding.bind_cpu_input("x", X)
    binding.bind_ortvalue_output(
        "y", snugrt.OrtValue.ortvalue_from_shape_and_type([9, 2], onnx.TensorProto.FLOAT)
    )
    with pytest.raises(snugrt.Error, match=r"shape \(3, 2\), but is bound as \(9, 2\)"):
        session.run_with_iobinding(binding)


@pytest.mark.usefixtures("cuda_runtime")
def test_tensorrts_options_and_tensors_on_the_gpu():
    providers = [("TensorrtExecutionProvider", {"trt_fp16_enable": True}), "CUDAExecutionProvider"]
    session = snugrt.InferenceSession(model(), providers=providers)
    assert session.get_providers() == snugrt.get_available_providers()
    assert session.engine.info.precision == "fp16"
    x = snugrt.OrtValue.ortvalue_from_numpy(X * 0, "cuda")
    x.update_inplace(X)
    y = snugrt.OrtValue.ortvalue_from_shape_and_type([3, 2], np.float32, "cuda")
    binding = session.io_binding()
    binding.bind_input("x", "cuda", 0, np.float32, x.shape(), x.data_ptr())
    binding.bind_output("y", "cuda", 0, np.float32, y.shape(), y.data_ptr())
    binding.bind_output("z", "cuda")
    session.run_with_iobinding(binding)
    z = binding.get_outputs()[1]
    assert z.device_name() == "cuda"
    expected = onnxruntime.InferenceSession(model(), providers=CPU).run(None, {"x": X})
    for actual, wanted in zip((y, z), expected, strict=True):
        assert_close(actual.numpy(), wanted, "fp16")
