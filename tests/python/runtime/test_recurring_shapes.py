"""What happens to a shape that recurs: background tuning, side-by-side branches, and equal bits."""

import subprocess
import sys

import numpy as np
import pytest

import snugrt
from support import assert_outputs_close, load, make_model, node, random, reference


def branching_model(blocks=3, channels=64):
    """Blocks of three branches of unequal length, which end in a concatenation."""
    inputs = {"x0": random(2, channels, 14, 14)}
    constants = {}
    nodes = []

    def convolve(source, name, outputs, inputs, size):
        scale = np.float32(np.sqrt(2 / inputs) / size)
        constants[f"{name}_w"] = random(outputs, inputs, size, size) * scale
        nodes.append(node("Conv", [source, f"{name}_w"], f"{name}_c", pads=[size // 2] * 4))
        nodes.append(node("Relu", f"{name}_c", name))
        return name

    for i in range(blocks):
        nodes.append(node("MaxPool", f"x{i}", f"p{i}", kernel_shape=[3, 3], pads=[1] * 4))
        parts = [
            convolve(f"x{i}", f"a{i}", channels // 4, channels, 1),
            convolve(convolve(f"x{i}", f"b{i}", 32, channels, 1), f"c{i}", channels // 2, 32, 3),
            convolve(f"p{i}", f"d{i}", channels // 4, channels, 1),
        ]
        nodes.append(node("Concat", parts, f"x{i + 1}", axis=1))
    return make_model(nodes, inputs, f"x{blocks}", constants), inputs


def test_answers_hold_before_during_and_after_tuning(cuda_runtime, tmp_path, monkeypatch):
    log = tmp_path / "log"
    monkeypatch.setenv("SNUG_TUNING_LOG", str(log))
    model, inputs = branching_model(blocks=14)
    requests = [inputs, {"x0": random(*inputs["x0"].shape)}]
    expected = [reference(model, request) for request in requests]
    runtime = snugrt.Runtime(cuda_runtime.device.name, cache_dir=tmp_path)
    engine = load(runtime, model, "fp16")
    for turn in range(40):
        if turn == 20:
            engine.wait_tuned()
            assert "tile:" in log.read_text()
        assert_outputs_close(engine.run(requests[turn % 2]), expected[turn % 2], "fp16")
    assert engine.stats().replays > 30


@pytest.mark.parametrize("precision", ["fp32", "fp16"])
def test_a_deterministic_engine_repeats_its_bits(runtime, precision):
    model, inputs = branching_model(blocks=1, channels=16)
    engine = load(runtime, model, precision, deterministic=True)
    first = engine.run(inputs)["x1"]
    load(runtime, model, precision).tune()
    engine.tune()
    for other in (engine, load(runtime, model, precision, deterministic=True)):
        for _ in range(5):
            np.testing.assert_array_equal(other.run(inputs)["x1"], first)
            other.wait_tuned()


CHILD = """
import ctypes, sys, numpy, snugrt
device, folder, deterministic = sys.argv[1:]
runtime = snugrt.Runtime(device, cache_dir=folder)
engine = runtime.load(f"{folder}/model.onnx", precision="fp16", deterministic=bool(deterministic))
inputs = {"x0": numpy.load(f"{folder}/x.npy")}
for _ in range(3):
    outputs = engine.run(inputs)
numpy.save(f"{folder}/y.npy", outputs["x3"])
ctypes.pythonapi.Py_IncRef(ctypes.py_object(engine))
"""


def run_in_a_process(runtime, folder, model, inputs, *, deterministic):
    """The process never releases its engine."""
    (folder / "model.onnx").write_bytes(model.SerializeToString())
    np.save(folder / "x.npy", inputs["x0"])
    arguments = [runtime.device.name, folder, "yes" if deterministic else ""]
    subprocess.run([sys.executable, "-c", CHILD, *arguments], check=True, timeout=60)
    return np.load(folder / "y.npy")


def test_another_process_gives_the_same_bits(cuda_runtime, tmp_path):
    model, inputs = branching_model()
    runtime = snugrt.Runtime(cuda_runtime.device.name, cache_dir=tmp_path)
    ours = load(runtime, model, "fp16", deterministic=True).run(inputs)["x3"]
    load(runtime, model, "fp16").tune()
    theirs = run_in_a_process(runtime, tmp_path, model, inputs, deterministic=True)
    np.testing.assert_array_equal(theirs, ours)


def test_a_process_may_exit_while_it_tunes(cuda_runtime, tmp_path):
    model, inputs = branching_model(channels=512)
    outputs = run_in_a_process(cuda_runtime, tmp_path, model, inputs, deterministic=False)
    assert_outputs_close({"x3": outputs}, reference(model, inputs), "fp16")
