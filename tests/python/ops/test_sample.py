"""RoiAlign and GridSample."""

import numpy as np
import pytest

import snugrt
from support import assert_close, check_model, check_node, load, node_model, random, reference

WILD = [np.nan, np.inf, -np.inf, 3e38, -3e38, 1e9, -1e9, 0, 2]


def run(runtime, op, arguments, **options):
    model, inputs = node_model(op, arguments, **options)
    return load(runtime, model).run(inputs)["out0"]


def regions(count, batches=2):
    """For a picture of about 12 by 15; some reach outside it."""
    corners = random(count, 2) * 4 + 4
    ends = corners + np.abs(random(count, 2)) * 8
    return [np.concatenate([corners, ends], -1), np.arange(count) % batches]


@pytest.mark.parametrize("samples", [0, 1, 3])
@pytest.mark.parametrize("mode", ["avg", "max"])
@pytest.mark.parametrize("transformation", ["half_pixel", "output_half_pixel"])
def test_roi_align(runtime, transformation, mode, samples):
    check_node(
        runtime,
        "RoiAlign",
        [random(2, 8, 12, 15), *regions(20)],
        coordinate_transformation_mode=transformation,
        mode=mode,
        sampling_ratio=samples,
        spatial_scale=0.9,
        output_height=3,
        output_width=4,
    )


def test_roi_align_of_opset_10(runtime):
    check_node(runtime, "RoiAlign", [random(2, 3, 12, 15), *regions(5)], opset=10, output_width=2)


@pytest.mark.parametrize("precision", ["fp32", "fp16", "bf16"])
def test_roi_align_sizes(runtime, precision):
    options = {"output_height": 7, "output_width": 7, "sampling_ratio": 2, "dynamic": True}
    model, _ = node_model("RoiAlign", [random(2, 1, 1, 1), *regions(1)], **options)
    cases = [(1, 1, 9), (3, 12, 0), (6, 12, 1), (20, 12, 9), (264, 12, 5)]
    requests = [
        dict(zip(["in0", "in1", "in2"], [random(2, depth, side, 15), *regions(count)], strict=True))
        for depth, side, count in cases
    ]
    check_model(runtime, model, *requests, precision=precision)


@pytest.mark.parametrize("dtype", [np.float16, np.float64])
def test_roi_align_dtypes(runtime, dtype):
    corners, batches = regions(6)
    reals = [random(2, 8, 12, 15).astype(dtype), corners.astype(dtype)]
    model, inputs = node_model("RoiAlign", [*(x.astype(np.float32) for x in reals), batches])
    expected = reference(model, inputs)["out0"].astype(dtype)
    assert_close(run(runtime, "RoiAlign", [*reals, batches]), expected)


@pytest.mark.parametrize("mode", ["avg", "max"])
def test_roi_align_of_regions_far_larger_than_the_picture(runtime, mode):
    corners = np.array([[-200, -150, 90, 300], [-50, 2, 400, 9], [3, 3, 3, 3]], np.float32)
    arguments = [random(1, 4, 6, 5) + 1, corners, np.zeros(3, np.int64)]
    check_node(runtime, "RoiAlign", arguments, mode=mode, output_height=2, tolerance=1e-3)


@pytest.mark.parametrize("samples", [0, 2])
def test_roi_align_of_wild_corners_reads_only_the_picture(runtime, samples):
    corners = np.random.default_rng(0).choice(WILD, (300, 4)).astype(np.float32)
    arguments = [np.ones((1, 4, 5, 6), np.float32), corners, np.zeros(300, np.int64)]
    result = run(runtime, "RoiAlign", arguments, sampling_ratio=samples, output_width=3)
    assert ((result >= 0) & (result < 1.001)).all()


@pytest.mark.parametrize("batch", [-1, 2, 2**62])
def test_roi_align_batch_out_of_range(runtime, batch):
    model, inputs = node_model("RoiAlign", [random(2, 8, 12, 15), *regions(3)])
    engine = load(runtime, model)
    with pytest.raises(snugrt.Error, match="out of range"):
        engine.run(inputs | {"in2": np.array([0, batch, 1])})
    assert_close(engine.run(inputs)["out0"], reference(model, inputs)["out0"])


@pytest.mark.parametrize(
    "attribute",
    [{"mode": "sum"}, {"output_width": 0}, {"sampling_ratio": -1}, {"sampling_ratio": 2**40}],
)
def test_roi_align_refusals(runtime, attribute):
    with pytest.raises(snugrt.Error, match=next(iter(attribute))):
        run(runtime, "RoiAlign", [random(2, 3, 12, 15), *regions(3)], **attribute)


@pytest.mark.parametrize("align", [0, 1])
@pytest.mark.parametrize("padding", ["zeros", "border", "reflection"])
@pytest.mark.parametrize("mode", ["linear", "nearest", "cubic"])
def test_grid_sample(runtime, mode, padding, align):
    options = {"mode": mode, "padding_mode": padding, "align_corners": align}
    grid = np.concatenate([random(2, 5, 7, 2) * 2, np.round(random(2, 5, 7, 2) * 4) / 4], 1)
    check_node(runtime, "GridSample", [random(2, 3, 4, 9), grid], **options)
    if mode != "cubic":
        check_node(runtime, "GridSample", [random(2, 2, 3, 4, 5), random(2, 3, 2, 4, 3)], **options)


@pytest.mark.parametrize("mode", ["bilinear", "bicubic"])
def test_grid_sample_of_opset_16(runtime, mode):
    check_node(runtime, "GridSample", [random(1, 2, 4, 5), random(1, 3, 3, 2)], opset=16, mode=mode)


def test_grid_sample_moves_integers_exactly(runtime):
    line = np.array([[[2**62 + 1, -3, 5]]])
    grid = np.array([[[1], [-1], [9], [0]]], np.float32)
    result = run(runtime, "GridSample", [line, grid], mode="nearest", align_corners=1)
    assert result.tolist() == [[[5, 2**62 + 1, 0, -3]]]


@pytest.mark.parametrize("padding", ["zeros", "border", "reflection"])
@pytest.mark.parametrize("mode", ["linear", "nearest", "cubic"])
def test_grid_sample_of_wild_places_reads_only_the_picture(runtime, mode, padding):
    grid = np.stack(np.meshgrid(WILD[:-2], WILD[:-2]), -1)[None].astype(np.float32)
    arguments = [np.ones((1, 2, 1, 3), np.float32), grid]
    result = run(runtime, "GridSample", arguments, mode=mode, padding_mode=padding)
    np.testing.assert_allclose(result, float(padding != "zeros"), atol=1e-6)


@pytest.mark.parametrize("grid", [(1, 3, 3, 3), (2, 3, 3, 2), (1, 3, 2)])
def test_grid_sample_refuses_a_grid_that_does_not_suit(runtime, grid):
    with pytest.raises(snugrt.Error, match="does not suit"):
        run(runtime, "GridSample", [random(1, 2, 4, 5), random(*grid)], dynamic=True)
