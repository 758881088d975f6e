"""Tensors may live anywhere, a run executes once, and tuning leaves the caller's memory alone."""

import numpy as np
import pytest

from sized import Sized
from support import assert_close, load, make_model, node, random, torch_on_gpu, unaligned

WARM = 6


@pytest.fixture(scope="module")
def model(runtime):
    return Sized(runtime)


def pinned(runtime, array):
    return torch_for(runtime).from_numpy(array).pin_memory()


def strided_on_device(runtime, array):
    padded = torch_for(runtime).from_numpy(np.pad(array, 1)).cuda()
    return padded[1:-1, 1:-1, 1:-1, 1:-1]


def torch_for(runtime):
    if not runtime.device.name.startswith("cuda"):
        pytest.skip("only PyTorch on a GPU can make this tensor")
    return torch_on_gpu()


PLACES = {
    "pageable": lambda runtime, array: array.copy(),
    "unaligned": lambda runtime, array: unaligned(array),
    "transposed": lambda runtime, array: np.asfortranarray(array),
    "reversed": lambda runtime, array: array[::-1, :, ::-1].copy()[::-1, :, ::-1],
    "device": lambda runtime, array: runtime.to_device(array),
    "pinned": pinned,
    "strided_on_device": strided_on_device,
}


def on_host(tensor):
    tensor = tensor.cpu() if hasattr(tensor, "cpu") else tensor
    return tensor if isinstance(tensor, np.ndarray) else tensor.numpy()


@pytest.mark.parametrize("place", PLACES)
def test_each_place_mixes_with_the_others(runtime, model, place):
    inputs, expected = model.request(2, side=7)
    for other in ("pageable", "device", place):
        for source, target in ((place, other), (other, place)):
            image = PLACES[source](runtime, inputs["image"])
            y = PLACES[target](runtime, np.zeros_like(expected))
            model.engine.run({**inputs, "image": image}, outputs={"y": y})
            assert_close(on_host(y), expected, name=f"{source} to {target}")
            np.testing.assert_array_equal(on_host(image), inputs["image"])


def test_device_tensors_are_not_copied_or_touched_by_tuning(runtime, model):
    inputs, expected = model.request(2, side=9)
    on_device = {name: runtime.to_device(array) for name, array in inputs.items()}
    context = model.engine.context(on_device, {"y": runtime.empty(expected.shape)})
    before = model.engine.stats()
    for _ in range(WARM):
        assert_close(on_host(context.run()["y"]), expected)
        np.testing.assert_array_equal(on_host(on_device["image"]), inputs["image"])
    assert model.engine.stats().staged_bytes == before.staged_bytes
    assert runtime.device.is_host or model.engine.stats().replays > before.replays


def test_a_replay_follows_tensors_that_move(runtime, model):
    kept = []
    for repeats in (WARM, 1, 1, 2, 20, 1):
        inputs, expected = model.request(side=6)
        on_device = {name: runtime.to_device(array) for name, array in inputs.items()}
        y = runtime.to_device(np.zeros_like(expected))
        for _ in range(repeats):
            model.engine.run(on_device, outputs={"y": y})
        kept.append((on_device, y, expected))
    for _, y, expected in kept:
        assert_close(on_host(y), expected)


def test_a_run_reads_the_inputs_as_they_are_then(model):
    bound, _ = model.request(side=5)
    context = model.engine.context(bound)
    for _ in range(WARM):
        inputs, expected = model.request(side=5)
        bound["image"][...] = inputs["image"]
        assert_close(context.run()["y"], expected)


def test_a_run_executes_exactly_once(runtime):
    """The output is its own input, so each execution is counted in the result."""
    nodes = [
        node("MatMul", "x identity", "same"),
        node("CumSum", "same axis", "again"),
        node("MatMul", "again identity", "still"),
        node("Add", "still one", "y"),
    ]
    constants = {"identity": np.eye(8, dtype=np.float32), "axis": 0, "one": np.float32(1)}
    start = random(1, 8)
    engine = load(runtime, make_model(nodes, {"x": start}, ["y"], constants))
    counter = runtime.to_device(start)
    for count in range(1, WARM + 1):
        engine.run({"x": counter}, outputs={"y": counter})
        assert_close(on_host(counter), start + np.float32(count))


def test_an_output_over_its_input_does_not_spoil_what_is_still_to_be_read(runtime):
    x = random(70, 70)
    nodes = [node("Transpose", "x", "turned"), node("Sub", "x turned", "y")]
    engine = load(runtime, make_model(nodes, {"x": x}, ["y"]))
    both = runtime.to_device(x)
    engine.run({"x": both}, outputs={"y": both})
    np.testing.assert_array_equal(on_host(both), x - x.T)


def test_large_pageable_tensors_arrive_whole(runtime):
    x = random(3, 300_001)[:, ::-1]
    engine = load(runtime, make_model([node("Neg", "x", "y")], {"x": x}, ["y"]))
    np.testing.assert_array_equal(engine.run({"x": x})["y"], -x)


def test_enqueued_runs_keep_their_order(runtime, model):
    requests = [model.request(side=6) for _ in range(WARM)]
    results = [model.engine.run(inputs, stream=0, location="device") for inputs, _ in requests]
    model.engine.evict()
    runtime.trim()
    for result, (_, expected) in zip(results, requests, strict=True):
        assert_close(on_host(result["y"]), expected)
    model.engine.wait()
