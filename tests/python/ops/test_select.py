"""NonZero, Compress, Unique, TopK and NonMaxSuppression."""

import numpy as np
import pytest

import snugrt
from support import Const, check_model, check_node, load, make_model, node, node_model, random

DTYPES = [np.float16, np.float32, np.float64, np.int8, np.uint8, np.int16, np.uint16, np.int32]
DTYPES += [np.uint32, np.int64, np.uint64]


def run(runtime, op, arguments, **options):
    model, inputs = node_model(op, arguments, **options)
    return list(load(runtime, model).run(inputs).values())


def assert_all_equal(actual, expected):
    for got, wanted in zip(actual, expected, strict=True):
        np.testing.assert_array_equal(got, wanted, strict=True)


def extremes(dtype):
    limits = np.iinfo(dtype) if np.dtype(dtype).kind in "iu" else np.finfo(dtype)
    return np.array([limits.max, limits.min, 0, 1], dtype)


# ---- NonZero and Compress ----


def test_nonzero_around_tiles(runtime):
    model, _ = node_model("NonZero", [random(1)], dynamic=True)
    engine = load(runtime, model)
    for size in [0, 1, 31, 32, 33, 1023, 1024, 1025, 8193, 1_100_000]:
        for threshold in [-10, 0, 2, 10] if size < 10_000 else [2]:
            x = (random(size) > threshold).astype(np.float32)
            assert_all_equal(engine.run({"in0": x}).values(), [np.array(np.nonzero(x))])


@pytest.mark.parametrize("dtype", [np.bool_, *DTYPES])
def test_nonzero_dtypes(runtime, dtype):
    x = random(3, 5, 7, 11, dtype=dtype) * random(3, 5, 7, 11, dtype=np.bool_)
    assert_all_equal(run(runtime, "NonZero", [x]), [np.array(np.nonzero(x))])


def test_nonzero_counts_nan_and_not_negative_zero(runtime):
    x = np.array([-0.0, np.nan, 0.0, 1e-45, -np.inf], np.float32)
    assert run(runtime, "NonZero", [x])[0].tolist() == [[1, 3, 4]]


def test_nonzero_of_a_scalar_has_no_coordinates(runtime):
    assert run(runtime, "NonZero", [np.float32(2)])[0].shape == (0, 1)


def test_nonzero_of_a_view_and_of_a_constant(runtime):
    inputs = {"x": random(37, 45, dtype=np.bool_)}
    nodes = [node("Transpose", "x", "t"), node("NonZero", "t", "y"), node("NonZero", "c", "z")]
    constants = {"c": random(4, 5, dtype=np.bool_)}
    check_model(runtime, make_model(nodes, inputs, "y z", constants), inputs)


def test_only_the_shape_of_a_selection_is_used(runtime):
    inputs = {"x": random(3000, dtype=np.bool_), "b": boxes(1, 50), "s": random(1, 2, 50)}
    nodes = [
        node("NonZero", "x", "positions"),
        node("Shape", "positions", "y"),
        node("NonMaxSuppression", "b s most", "kept"),
        node("Shape", "kept", "z"),
    ]
    check_model(runtime, make_model(nodes, inputs, "y z", {"most": np.array([40])}), inputs)


@pytest.mark.parametrize(("axis", "length"), [(None, 60), (None, 7), (0, 3), (1, 2), (-1, 5)])
def test_compress(runtime, axis, length):
    x = random(3, 4, 5)
    for condition in [np.arange(length) % 3 != 1, np.zeros(length, bool)]:
        check_node(runtime, "Compress", [x, condition], axis=axis)


def test_compress_past_the_end_is_an_error(runtime):
    with pytest.raises(snugrt.Error, match="out of range"):
        run(runtime, "Compress", [random(2, 3), np.array([True, False, True])], axis=0)


# ---- Unique ----


@pytest.mark.parametrize("is_sorted", [0, 1])
@pytest.mark.parametrize("axis", [None, 0, 1, -1])
def test_unique(runtime, axis, is_sorted):
    x = np.tile(random(3, 2, 5, dtype=np.bool_), (3, 4, 2)).astype(np.float32)
    check_node(runtime, "Unique", [x], outputs=4, axis=axis, sorted=is_sorted)


@pytest.mark.parametrize("dtype", DTYPES)
def test_unique_dtypes(runtime, dtype):
    x = np.concatenate([random(1030, dtype=dtype), extremes(dtype)])
    expected = np.unique(x, return_index=True, return_inverse=True, return_counts=True)
    assert_all_equal(run(runtime, "Unique", [x], outputs=4), expected)


@pytest.mark.parametrize("values", [[], [3], [np.nan, 1, -0.0, np.nan, 0, -np.inf]])
def test_unique_of_odd_values(runtime, values):
    x = np.array(values, np.float32)
    assert_all_equal(run(runtime, "Unique", [x]), [np.unique(x)])


# ---- TopK ----


def top_k(x, k, largest=True):
    """Along the last axis, with ties in their order and NaN the largest."""
    ranks = np.unique(x, return_inverse=True)[1].reshape(x.shape)
    indices = np.argsort(-ranks if largest else ranks, axis=-1, kind="stable")[..., :k]
    return np.take_along_axis(x, indices, -1), indices


@pytest.mark.parametrize("largest", [0, 1])
@pytest.mark.parametrize("axis", [0, 1, -1])
def test_top_k_axes_and_ties(runtime, axis, largest):
    x = random(6, 9, 70, dtype=np.int32).astype(np.float32)
    check_node(runtime, "TopK", [x, Const([5])], outputs=2, axis=axis, largest=largest)


def test_top_k_of_opset_9_and_with_one_output(runtime):
    x = random(4, 50)
    check_node(runtime, "TopK", [x], outputs=2, opset=9, k=3)
    assert_all_equal(run(runtime, "TopK", [x, Const([3])], sorted=0), top_k(x, 3)[:1])


@pytest.mark.parametrize(
    ("rows", "length", "counts"),
    [
        (3, 1, [0, 1]),
        (0, 5, [2]),
        (300, 33, [1, 32, 33]),
        (2, 1025, [1, 1024, 1025]),
        (2, 2048, [100, 2048]),
        (2, 2049, [100, 2048, 2049]),
        (1, 4097, [1, 4096, 4097]),
        (3, 9000, [1, 1000, 5000, 9000]),
        (1, 70_000, [1000, 70_000]),
    ],
)
def test_top_k_sizes(runtime, rows, length, counts):
    model, _ = node_model("TopK", [random(1, 1), np.array([1])], outputs=2, dynamic=True)
    engine = load(runtime, model)
    for x in [random(rows, length), np.round(random(rows, length))]:
        values, indices = top_k(x, length)
        for k in counts:
            actual = engine.run({"in0": x, "in1": np.array([k])}).values()
            assert_all_equal(actual, [values[:, :k], indices[:, :k]])


def test_top_k_of_millions(cuda_runtime):
    x = np.stack([random(2_000_001), np.ones(2_000_001, np.float32)])
    order = np.argsort(-x, kind="stable")
    for k in [1, 1000, 100_000]:
        expected = [np.take_along_axis(x, order[:, :k], -1), order[:, :k]]
        assert_all_equal(run(cuda_runtime, "TopK", [x, Const([k])], outputs=2), expected)


@pytest.mark.parametrize("largest", [0, 1])
@pytest.mark.parametrize("dtype", DTYPES)
def test_top_k_dtypes(runtime, dtype, largest):
    x = np.concatenate([random(5000, dtype=dtype), extremes(dtype)])
    actual = run(runtime, "TopK", [x, Const([700])], outputs=2, largest=largest)
    assert_all_equal(actual, top_k(x, 700, largest))


@pytest.mark.parametrize("largest", [0, 1])
def test_top_k_takes_nan_as_the_largest(runtime, largest):
    x = np.tile(np.array([0, -np.nan, np.inf, -0.0, np.nan, -np.inf, 1], np.float32), 700)
    actual = run(runtime, "TopK", [x, Const([4000])], outputs=2, largest=largest)
    assert_all_equal(actual, top_k(x, 4000, largest))


@pytest.mark.parametrize("k", [[-1], [6], [2**63 - 1], [-(2**63)], [1, 2]])
def test_top_k_out_of_range(runtime, k):
    with pytest.raises(snugrt.Error, match="'K'"):
        run(runtime, "TopK", [random(2, 5), np.array(k)], outputs=2)


# ---- NonMaxSuppression ----


def boxes(batches, count, spread=3):
    """With corners in either order."""
    corners = random(batches, count, 2) * spread
    return np.concatenate([corners, corners + random(batches, count, 2) + 1], -1)


def settings(most, overlap=None, score=None):
    thresholds = [Const([value], np.float32) for value in (overlap, score) if value is not None]
    return [Const([most]), *thresholds]


@pytest.mark.parametrize("centred", [0, 1])
@pytest.mark.parametrize(
    "given", [(), (0,), (-1, 0.5), (7,), (7, 0.3), (2**63 - 1, 1.0), (50, 0.2, 0.5), (9, 0.5, 99)]
)
def test_suppression_settings(runtime, given, centred):
    arguments = [boxes(2, 90), random(2, 3, 90), *(settings(*given) if given else [])]
    check_node(runtime, "NonMaxSuppression", arguments, center_point_box=centred)


@pytest.mark.parametrize("most", [40, 2**63 - 1])
def test_suppression_sizes_and_ties(runtime, most):
    arguments = [boxes(1, 1), random(1, 1, 1), *settings(most, 0.3)]
    model, _ = node_model("NonMaxSuppression", arguments, dynamic=True)
    shapes = [(1, 1, count) for count in [0, 1, 63, 64, 65, 1024, 1025, 2049, 4100]]
    shapes += [(3, 400, 20), (1, 40, 300), (2, 2, 1100)]
    requests = [
        {"in0": boxes(shape[0], shape[2]), "in1": np.round(random(*shape), 1)} for shape in shapes
    ]
    check_model(runtime, model, *requests)


@pytest.mark.parametrize(("classes", "count", "spread"), [(1, 9000, 20), (130, 600, 2)])
def test_suppression_of_many_boxes(cuda_runtime, classes, count, spread):
    for given in [(2**63 - 1, 0.4), (3000, 0.6, 0.5), (100, 0.5, 2.0)]:
        arguments = [boxes(1, count, spread), random(1, classes, count), *settings(*given)]
        check_node(cuda_runtime, "NonMaxSuppression", arguments)


def test_suppression_along_a_chain(runtime):
    """Each box overlaps only its neighbours, so its fate hangs on every box before it."""
    left = np.arange(1500, dtype=np.float32)
    chain = np.stack([0 * left, left, 0 * left + 1, left + 1.9], -1)[None]
    arguments = [chain, -left[None, None], *settings(10_000, 0.1)]
    assert run(runtime, "NonMaxSuppression", arguments)[0][:, 2].tolist() == [*range(0, 1500, 2)]


def test_suppression_with_settings_and_views_as_inputs(runtime):
    inputs = {
        "b": boxes(2, 70).transpose(0, 2, 1).copy(),
        "s": random(2, 70, 3),
        "most": np.array([6]),
        "overlap": np.array([0.1], np.float32),
    }
    nodes = [node("Transpose", name, name + "t", perm=[0, 2, 1]) for name in "bs"]
    nodes.append(node("NonMaxSuppression", "bt st most overlap", "y"))
    check_model(runtime, make_model(nodes, inputs, "y"), inputs, inputs | {"most": np.array([60])})


def test_suppression_drops_nan_scores_and_ignores_nan_boxes(runtime):
    unit, nan, inf = [0, 0, 1, 1], np.nan, np.inf
    corners = [unit, unit, [0, 0, nan, 1], unit, [-inf, -inf, inf, inf], [5, 5, 6, 6]]
    scores = np.array([[[nan, inf, 2, 1, 0, -inf]]], np.float32)
    arguments = [np.array([corners], np.float32), scores, *settings(9, 0.5)]
    assert run(runtime, "NonMaxSuppression", arguments)[0][:, 2].tolist() == [1, 2, 4, 5]


@pytest.mark.parametrize(
    ("shapes", "overlap", "message"),
    [
        ([(1, 5, 4), (1, 1, 5)], 1.5, "iou_threshold"),
        ([(1, 5, 4), (1, 1, 5)], np.nan, "iou_threshold"),
        ([(1, 5, 4), (1, 1, 6)], 0.5, "'scores'"),
        ([(1, 5, 4), (2, 1, 5)], 0.5, "'scores'"),
        ([(1, 5, 3), (1, 1, 5)], 0.5, "'boxes'"),
    ],
)
def test_suppression_refusals(runtime, shapes, overlap, message):
    arguments = [random(*shape) for shape in shapes] + settings(3, overlap)
    with pytest.raises(snugrt.Error, match=message):
        run(runtime, "NonMaxSuppression", arguments, dynamic=True)


@pytest.mark.parametrize("precision", ["fp16", "bf16"])
def test_selections_stay_exact_in_16_bits(runtime, precision):
    """The inputs differ from each other, or from zero, by less than 16 bits can tell."""
    inputs = {"x": random(1, 1, 300) * 1e-4 + 1, "b": boxes(1, 300) + 5000, "t": random(99) * 1e-9}
    nodes = [
        node("NonZero", "t", "positions"),
        node("Unique", "x", "distinct firsts"),
        node("TopK", "x most", "values places"),
        node("NonMaxSuppression", "b x most", "kept"),
    ]
    model = make_model(nodes, inputs, "positions firsts places kept", {"most": np.array([40])})
    check_model(runtime, model, inputs, precision=precision)
