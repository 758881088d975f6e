"""Calibration of a float model."""

import re
import warnings

import numpy as np
import pytest

import snugrt
from calibrated import classifier
from net import Net, linear

SIZE = {"N": 2, "H": 12, "W": 10}


def feeds(net, count=5):
    return (net.feed(SIZE) for _ in range(count))


def answer(engine, feed):
    return next(iter(engine.run(feed).values()))


def distance(found, expected):
    return np.linalg.norm(found - expected) / np.linalg.norm(expected)


def load_noting(runtime, model, **options):
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        return runtime.load(model, **options), " ".join(str(each.message) for each in caught)


@pytest.mark.parametrize("precision, most", [("int8", 0.02), ("fp8", 0.08)])
def test_a_calibrated_model_is_close_to_fp32(runtime, precision, most):
    net, model = classifier()
    engine, said = load_noting(runtime, model, precision=precision, calibration=feeds(net))
    feed = net.feed({"N": 1, "H": 9, "W": 14})
    error = distance(answer(engine, feed), answer(runtime.load(model, precision="fp32"), feed))
    report = engine.calibration
    assert report.requests == 5 and 1e-3 < report.distance < most and error < most
    losses = [layer.loss for layer in report.layers]
    assert len(losses) == 5 and losses == sorted(losses, reverse=True) and losses[-1] > 0
    if engine.info.precision != precision:
        assert f"has no kernels for {precision}, so the model runs in fp" in said
        return
    assert not said and error > 1e-3 and engine.info.splits_batches
    assert engine.dump().count("= Quantized") == 5
    if precision == "int8":
        # From the stem's result to the last convolution, all is bytes.
        types = re.findall(r": (\w+)\[.* = (?:QuantizedConv|MaxPool|Concat)\(", engine.dump())
        assert types[:-1] == ["uint8"] * 5


def test_the_file_keeps_the_calibration(cpu_runtime, tmp_path):
    net, model = classifier()
    engine, _ = load_noting(cpu_runtime, model, precision="int8", calibration=feeds(net))
    engine.save(tmp_path / "a.snug")
    loaded, _ = load_noting(cpu_runtime, tmp_path / "a.snug")
    feed = net.feed(SIZE)
    assert (loaded.calibration, loaded.info.precision) == (
        engine.calibration,
        engine.info.precision,
    )
    np.testing.assert_array_equal(answer(loaded, feed), answer(engine, feed))
    assert cpu_runtime.load(tmp_path / "a.snug", precision="fp32").calibration is None
    with pytest.raises(snugrt.Error, match="fp8 needs calibration data"):
        cpu_runtime.load(tmp_path / "a.snug", precision="fp8")


def test_other_data_is_no_hit_in_the_cache(open_runtime):
    net, model = classifier()
    feed = net.feed(SIZE)
    small = {name: array / 20 for name, array in feed.items()}
    runtime = open_runtime("test")
    first, second = (runtime.load(model, precision="int8", calibration=[x]) for x in (feed, small))
    assert distance(answer(second, feed), answer(first, feed)) > 0.1


def two_layers(gains=1):
    net = Net()
    x = net.add("Mul", net.input("N", 64), np.float32(gains))
    weights = net.noise(64, 64) / np.float32(gains).reshape(-1, 1)
    return net, net.model([linear(net, net.add("MatMul", x, weights), 64, 8)])


def rows(net, count, number=8):
    return [net.feed({"N": count}) for _ in range(number)]


def test_the_layer_that_loses_most_stays_in_floating_point(cpu_runtime):
    net, model = two_layers([300] * 8 + [1] * 56)
    engine, _ = load_noting(cpu_runtime, model, precision="int8", calibration=rows(net, 50))
    worst, other = engine.calibration.layers
    assert (worst.name, worst.quantized, other.quantized) == ("MatMul1_0", False, True)
    assert worst.loss > 0.3 and engine.calibration.distance < 0.03


def test_an_offset_of_all_outputs_hides_no_loss(cpu_runtime):
    losses = []
    for offset in (0, -5):
        net = Net()
        y = net.add("Add", linear(net, net.input("N", 64), 64, 8), np.float32(offset))
        options = {"precision": "int8", "calibration": rows(net, 50)}
        losses += load_noting(cpu_runtime, net.model([y]), **options)[0].calibration.layers
    assert losses[1].loss == pytest.approx(losses[0].loss, rel=0.05)


@pytest.mark.parametrize("where", [np.s_[3, 5], np.s_[:, :]])
def test_ranges_resist_outliers(cpu_runtime, where):
    net, model = two_layers()
    requests = rows(net, 50, 9)
    requests[5]["input0"][where] *= 1e4
    engine, _ = load_noting(cpu_runtime, model, precision="int8", calibration=requests)
    first = next(layer for layer in engine.calibration.layers if layer.name == "MatMul1_0")
    assert 2.5 < first.high < 33 and 2.5 < -first.low < 33


def test_progress_rises_and_can_cancel(cpu_runtime):
    net, model = two_layers()
    seen = []
    options = {"precision": "int8", "calibration": rows(net, 2)}
    load_noting(cpu_runtime, model, progress=lambda *step: seen.append(step), **options)
    fractions = [fraction for _, fraction in seen]
    assert fractions == sorted(fractions) and seen[-1] == ("done", 1)
    assert sum(stage == "calibrating" for stage, _ in seen) > 8
    with pytest.raises(snugrt.Error, match="cancelled while calibrating"):
        cpu_runtime.load(model, progress=lambda _, done: done < 0.5, **options)


ROW = np.ones((1, 64), np.float32)


@pytest.mark.parametrize(
    "options, words",
    [
        ({}, "not quantised, so int8 needs calibration data"),
        ({"calibration": []}, "holds no requests"),
        ({"calibration": {"input0": ROW}}, "calibration is a dict: expected a list"),
        ({"calibration": [ROW]}, "request 0 is a ndarray"),
        ({"calibration": [{"image": ROW}]}, "request 0: input 'input0' is missing"),
        ({"calibration": [{"input0": ROW[:, :9]}]}, "request 0: .*input0"),
        (
            {"calibration": [{"input0": ROW}, {"input0": ROW * np.nan}]},
            "request 1: the input of layer 'MatMul1_0' holds NaN",
        ),
        ({"calibration": [{"input0": ROW}], "precision": "fp16"}, "int8 and fp8, not fp16"),
        ({"calibration": [{"input0": ROW}], "calibration_tolerance": -1}, "expected above 0"),
    ],
)
def test_bad_calibration_data(cpu_runtime, options, words):
    with pytest.raises(snugrt.Error, match=words):
        cpu_runtime.load(two_layers()[1], **{"precision": "int8", **options})


def test_zeros_leave_their_layers_in_floating_point(cpu_runtime):
    net = Net()
    x = net.add("MatMul", net.add("Relu", net.input("N", 64)), net.noise(64, 64))
    model = net.model([linear(net, x, 64, 8)])
    calibration = [{"input0": -ROW}]
    engine, said = load_noting(cpu_runtime, model, precision="int8", calibration=calibration)
    assert "zero in every" in said and "2 in all, first 'MatMul1_0'" in said
    assert "runs in fp32" in said
    expected = answer(cpu_runtime.load(model), {"input0": ROW})
    assert distance(answer(engine, {"input0": ROW}), expected) < 1e-5


def test_blank_requests_leave_the_model_in_floating_point(cpu_runtime):
    """The biases give every layer but the first a range, which is far too narrow."""
    net, model = classifier()
    feed = net.feed(SIZE)
    blank = [{"input0": 0 * feed["input0"]}]
    engine, said = load_noting(cpu_runtime, model, precision="int8", calibration=blank)
    assert "the inputs were zero in every" in said and "runs in fp32" in said
    assert distance(answer(engine, feed), answer(cpu_runtime.load(model), feed)) < 1e-5


def test_a_quantised_file_takes_no_calibration(open_runtime):
    net = Net()
    x, scale, zero = net.add("DynamicQuantizeLinear", net.input("N", 64), outputs=3)
    model = net.model([net.add("MatMulInteger", x, np.ones((64, 8), np.int8), zero), scale])
    runtime = open_runtime("test")
    assert runtime.load(model, precision="int8").info.precision == "int8"
    with pytest.raises(snugrt.Error, match="quantised already"):
        runtime.load(model, precision="int8", calibration=[{"input0": ROW}])
