"""The CPU within what a process is allowed: addresses, descriptors, forks, and many tensors."""

import os
import subprocess
import sys
import textwrap
import time

import numpy as np
import pytest

import snugrt
from support import load, make_model, node, random

START = """
import os, resource, signal, sys
import numpy as np, snugrt
"""


def run_program(tmp_path, model, code):
    path = tmp_path / "model.onnx"
    path.write_bytes(model.SerializeToString())
    program = [sys.executable, "-c", START + textwrap.dedent(code), path]
    done = subprocess.run(program, capture_output=True, text=True, timeout=120)
    assert done.returncode == 0, done.stderr


@pytest.mark.skipif("asan" in os.environ.get("LD_PRELOAD", ""), reason="ASan reserves terabytes")
def test_requests_run_and_grow_under_a_limit_on_addresses(cpu_runtime, tmp_path):
    """The second segment needs more scratch than the first, whose result it must keep."""
    nodes = [
        node("Softmax", "x", "a"),
        node("Abs", "shape", "sizes"),
        node("Expand", "a sizes", "b"),
        node("Softmax", "b", "c"),
        node("Softmax", "c", "d"),
        node("Add", "d a", "y"),
    ]
    model = make_model(nodes, {"x": random(1, 64), "shape": np.ones(2, np.int64)}, "y")
    run_program(
        tmp_path,
        model,
        """
        def softmax(x):
            return np.exp(x) / np.exp(x).sum()

        resource.setrlimit(resource.RLIMIT_AS, (3 << 30, 3 << 30))
        engine = snugrt.Runtime("cpu", threads=2).load(sys.argv[1])
        x = np.linspace(0, 3, 64, dtype=np.float32)[None]
        expected = softmax(softmax(softmax(x))) + softmax(x)
        for rows in (1, 5000, 3, 90000):
            y = engine.run({"x": x, "shape": np.array([rows, 64])})["y"]
            np.testing.assert_allclose(y, expected.repeat(rows, 0), rtol=1e-4)
        try:
            engine.run({"x": x, "shape": np.array([1 << 24, 64])})
            sys.exit("4 GiB fitted")
        except snugrt.OutOfMemory:
            engine.run({"x": x, "shape": np.array([2, 64])})
        """,
    )


def test_a_forked_child_does_not_wait_for_its_parents_futures(cpu_runtime, tmp_path):
    run_program(
        tmp_path,
        make_model([node("MatMul", "x x", "y")], {"x": random(2, 2)}, "y", dynamic=True),
        """
        engine = snugrt.Runtime("cpu", lanes=1).load(sys.argv[1])
        futures = [engine.submit({"x": np.ones((1000, 1000), np.float32)}) for _ in range(8)]
        if (child := os.fork()) == 0:
            signal.alarm(60)
            assert "only in the parent" in str(futures[-1].exception())
        else:
            assert os.waitpid(child, 0)[1] == 0
            assert futures[-1].result()["y"][0, 0] == 1000
        """,
    )


def test_evicted_engines_hold_no_descriptors(cpu_runtime):
    runtime = snugrt.Runtime("cpu", cache=False)
    before = len(os.listdir("/proc/self/fd"))
    x, engines = random(1, 256), []
    for _ in range(20):
        w = random(256, 256)
        engine = load(runtime, make_model([node("MatMul", "x w", "y")], {"x": x}, "y", {"w": w}))
        engine.evict()
        engines.append((engine, w))
    assert len(os.listdir("/proc/self/fd")) <= before
    for engine, w in engines:
        np.testing.assert_allclose(engine.run({"x": x})["y"], x @ w, atol=1e-3)


def test_the_time_of_a_run_grows_with_its_tensors_and_no_faster(cpu_runtime):
    def seconds(count):
        nodes = [node("Neg", f"x{i}", f"y{i}") for i in range(count)]
        inputs = {f"x{i}": np.full(1, i, np.float32) for i in range(count)}
        engine = load(cpu_runtime, make_model(nodes, inputs, [f"y{i}" for i in range(count)]))
        times = []
        for _ in range(5):
            start = time.thread_time()
            outputs = engine.run(inputs)
            times.append(time.thread_time() - start)
        assert outputs[f"y{count - 1}"][0] == 1 - count
        return min(times)

    # Searching every tensor for every other would take some 250 times as long.
    assert seconds(8000) < 64 * seconds(500)
