"""Outputs whose size depends on data: their order on a stream, and their bounds."""

import numpy as np
import pytest

import snugrt
from sized import page_size
from support import load, make_model, node, random, torch_on_gpu

SIZE = 64
BUSY_CYCLES = 2_000_000_000


def finder(runtime):
    return load(
        runtime, make_model([node("NonZero", "x", "y")], {"x": (np.float32, ["size"])}, ["y"])
    )


def tail(count):
    return (np.arange(SIZE) >= SIZE - count).astype(np.float32)


@pytest.fixture
def torch():
    return torch_on_gpu()


def test_a_copy_enqueued_next_needs_no_synchronisation(cuda_runtime, torch):
    context = finder(cuda_runtime).context()
    counts = [run * 7 % (SIZE + 1) for run in range(1000)]
    expected = np.full((len(counts), SIZE), -1)
    inputs = torch.from_numpy(np.stack([tail(count) for count in counts])).cuda()
    copies = torch.from_numpy(expected).cuda()
    torch.cuda.synchronize()
    stream = torch.cuda.Stream()
    with torch.cuda.stream(stream):
        for run, count in enumerate(counts):
            found = context.bind({"x": inputs[run]}).enqueue(stream)["y"]
            assert found.shape == (1, count)
            expected[run, :count] = np.arange(SIZE - count, SIZE)
            if count > 0:
                # By its bare address, since DLPack would order the streams itself.
                copies[run, :count].copy_(
                    torch.as_tensor(Bare(found.address, count), device="cuda")
                )
    stream.synchronize()
    np.testing.assert_array_equal(copies.cpu().numpy(), expected)


class Bare:
    def __init__(self, address, count):
        self.__cuda_array_interface__ = {
            "shape": (count,),
            "typestr": "<i8",
            "data": (address, False),
            "version": 2,
        }


def test_enqueue_returns_while_the_stream_is_busy(cuda_runtime, torch):
    x = random(4, SIZE)
    nodes = [node("Softmax", "x", "a"), node("CumSum", "a axis", "b"), node("Softmax", "b", "y")]
    engine = load(cuda_runtime, make_model(nodes, {"x": x}, ["y"], {"axis": 1}), tuning=False)
    expected = engine.run({"x": x})["y"]
    context = engine.context({"x": cuda_runtime.to_device(x)}, {"y": cuda_runtime.empty(x.shape)})
    stream = torch.cuda.Stream()
    for _ in range(6):
        context.enqueue(stream)
    context.wait()
    with torch.cuda.stream(stream):
        torch.cuda._sleep(BUSY_CYCLES)
        earlier_work = stream.record_event()
    y = context.enqueue(stream)["y"]
    assert not earlier_work.query()
    np.testing.assert_allclose(y.numpy(), expected, rtol=1e-5)


def test_an_output_that_gets_no_memory_fails_that_run_alone(device):
    page = page_size(device)
    runtime = snugrt.Runtime(device, budget=16 * page)
    model = make_model(
        [node("Range", "zero limit one", "y")],
        {"limit": np.int64(0)},
        ["y"],
        {"zero": np.int64(0), "one": np.int64(1)},
    )
    engine = load(runtime, model)
    with pytest.raises(snugrt.OutOfMemory):
        engine.run({"limit": np.array(4 * page)}, stream=0, location="device")
    for count in (5, 0):
        found = engine.run({"limit": np.array(count)}, stream=0, location="device")["y"]
        np.testing.assert_array_equal(found.numpy(), np.arange(count))


BOXES = np.array([[[10 * i, 0, 10 * i + 5, 5] for i in range(7)]], np.float32)
SUPPRESS = node("NonMaxSuppression", "boxes scores most", "kept")
DETECTIONS = {"boxes": BOXES, "scores": np.ones((1, 3, 7), np.float32)}
ONES = np.ones((3, 5), np.float32)

# Nodes, inputs that reach the bound, and constants.
BOUNDED = {
    "static": ([node("Transpose", "x", "y")], {"x": ONES}, {}),
    "NonZero": ([node("NonZero", "x", "y")], {"x": ONES}, {}),
    "Compress": (
        [node("Compress", "x mask", "y", axis=1)],
        {"x": ONES, "mask": np.ones(5, bool)},
        {},
    ),
    "Unique": ([node("Unique", "x", "y")], {"x": np.arange(6, dtype=np.float32)}, {}),
    "TopK": ([node("TopK", "x k", "y places")], {"x": ONES, "k": np.array([5])}, {}),
    "suppression": ([SUPPRESS, node("Identity", "kept", "y")], DETECTIONS, {"most": [4]}),
    "derived": (
        [SUPPRESS, node("Concat", "kept kept", "both", axis=0), node("Reshape", "both flat", "y")],
        DETECTIONS,
        {"most": [100], "flat": [-1]},
    ),
}


@pytest.mark.parametrize("case", BOUNDED)
def test_an_output_can_reach_its_bound(runtime, case):
    nodes, inputs, constants = BOUNDED[case]
    declared = {
        name: (array.dtype, [1] if name == "k" else [None] * array.ndim)
        for name, array in inputs.items()
    }
    engine = load(runtime, make_model(nodes, declared, ["y"], constants))
    bounds = engine.output_bounds({name: array.shape for name, array in inputs.items()})
    assert engine.stats().runs == 0
    assert bounds["y"] == engine.run(inputs)["y"].shape
