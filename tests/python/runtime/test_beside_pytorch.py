"""Snug in a process that also uses PyTorch: device-wide waits, its graphs, and its other GPUs."""

import contextlib
import sys
import threading
import time
import types

import numpy as np
import pytest

import snugrt
from snugrt import _tensors
from support import assert_outputs_close, load, make_model, node, random, reference, torch_on_gpu

LAYERS = 12


def network():
    """Convolutions that tuning times with our kernels and with the libraries'."""
    nodes = [
        node("Conv", f"x{i} w", f"x{i + 1}", pads=[1] * 4, strides=[1 + (i == 3)] * 2)
        for i in range(LAYERS)
    ]
    inputs = {"x0": (np.float32, ["n", 64, "h", "w"])}
    return make_model(nodes, inputs, f"x{LAYERS}", {"w": random(64, 64, 3, 3) / 24})


def on_host(outputs):
    return {name: tensor.cpu().numpy() for name, tensor in outputs.items()}


def test_device_wide_waits_on_other_threads_disturb_nothing(cuda_runtime):
    torch = torch_on_gpu()
    model = network()
    engine = load(snugrt.Runtime("cuda", cache=False), model, "fp16")
    stop, failures = threading.Event(), []

    def synchronize():
        try:
            while not stop.is_set():
                torch.cuda.synchronize()
        except Exception as error:
            failures.append(error)

    threads = [threading.Thread(target=synchronize) for _ in range(3)]
    for thread in threads:
        thread.start()
    sizes = np.random.default_rng(0)
    end = time.monotonic() + 20
    try:
        while time.monotonic() < end and not failures:
            x = torch.rand(1, 64, *sizes.integers(8, 100, 2).tolist(), device="cuda")
            # Often enough to be tuned and to get a graph.
            for _ in range(8):
                outputs = engine.run({"x0": x})
                torch.cuda.synchronize()
    finally:
        stop.set()
        for thread in threads:
            thread.join()
    assert failures == []
    assert engine.stats().replays > 0
    found = {name: array.numpy() for name, array in outputs.items()}
    assert_outputs_close(found, reference(model, on_host({"x0": x})), precision="fp16")


@pytest.mark.parametrize("precision", ["fp32", "fp16"])
@pytest.mark.parametrize("is_warm", [False, True])
def test_an_enqueue_joins_the_callers_graph(cuda_runtime, precision, is_warm):
    torch = torch_on_gpu()
    runtime, model = snugrt.Runtime("cuda", cache=False), network()
    engine = load(runtime, model, precision)
    inputs = {"x0": torch.rand(1, 64, 20, 20, device="cuda")}
    outputs = {f"x{LAYERS}": torch.zeros(1, 64, 10, 10, device="cuda")}
    context, pooled = engine.context(inputs, outputs), engine.context(inputs, outputs)
    context.set_scratch(torch.empty(context.memory().scratch, dtype=torch.uint8, device="cuda"))
    side = torch.cuda.Stream()
    for _ in range(8 * is_warm):
        context.enqueue(side)
        engine.wait_tuned()

    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        inputs["x0"].mul_(2)
        with pytest.raises(snugrt.Error, match="being captured.*set_scratch"):
            pooled.enqueue(torch.cuda.current_stream())
        with pytest.raises(snugrt.Error, match="being captured"):
            engine.run(inputs, stream=torch.cuda.current_stream())
        context.enqueue(torch.cuda.current_stream())
    runtime.trim()
    with pytest.raises(snugrt.Error, match="captured"):
        engine.evict()
    for _ in range(2):
        graph.replay()
        expected = reference(model, on_host(inputs))
        assert_outputs_close(on_host(outputs), expected, precision=precision)
    del graph, context
    engine.evict()


def test_a_tensor_is_borrowed_with_its_own_gpu_current(monkeypatch):
    """A stand-in for PyTorch, which refuses otherwise, since few machines have two GPUs."""
    current = [0]

    class Tensor:
        def __dlpack_device__(self):
            return _tensors.DLPACK_CUDA, 1

        def __dlpack__(self, **options):
            if current[-1] != 1:
                raise BufferError("Can't export tensors on a different CUDA device index")
            return "capsule"

    @contextlib.contextmanager
    def device(ordinal):
        current.append(ordinal)
        yield
        current.pop()

    cuda = types.SimpleNamespace(current_device=lambda: current[-1], device=device)
    monkeypatch.setitem(sys.modules, "torch", types.SimpleNamespace(Tensor=Tensor, cuda=cuda))
    place = types.SimpleNamespace(cuda_ordinal=1)
    assert _tensors.source_of(Tensor(), place, 0, False) == ("capsule", 0, True)
    assert current == [0]
