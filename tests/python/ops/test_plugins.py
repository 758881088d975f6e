"""The plug-ins of TensorRT and mmdeploy, against their definitions in NumPy or in plain ONNX."""

import numpy as np
import pytest

import snugrt
from net import table
from support import Const, assert_close, load, make_model, node, node_model, random, reference

f32 = np.float32


def plugin(runtime, op, arguments, outputs=1, domain="TRT", **attributes):
    model, inputs = node_model(
        op,
        arguments,
        outputs=outputs,
        domain=domain,
        dynamic=True,
        plugin_version="1",
        **attributes,
    )
    engine = load(runtime, model)
    assert not engine.info.data_dependent
    return list(engine.run(inputs).values())


def standard(op, arguments, **attributes):
    return reference(*node_model(op, arguments, **attributes))["out0"]


# NMS. Corners on a coarse grid and scores in steps give ties, and overlaps equal to the threshold.


def candidates(seed, count, classes, sets=()):
    generator = np.random.default_rng(seed)
    low = generator.integers(0, 12, (2, count, *sets, 2))
    boxes = np.concatenate([low, low + generator.integers(0, 6, low.shape)], -1).astype(f32)
    return boxes, (generator.integers(0, 16, (2, count, classes)) / 16).astype(f32)


def overlap(a, b, pixel=0):
    sides = np.minimum(a[2:], b[2:]) - np.maximum(a[:2], b[:2])
    shared = (sides + pixel).prod() if (sides >= 0).all() else 0
    areas = (a[2:] - a[:2] + pixel).prod() + (b[2:] - b[:2] + pixel).prod()
    return shared / (areas - shared) if shared > 0 else 0


def greedy(ranked, limit, clash):
    """Candidates are (score, class, number, box)."""
    kept = []
    for own in ranked:
        if len(kept) < limit and not any(clash(own, other) for other in kept):
            kept.append(own)
    return kept


def pairs(boxes, scores):
    for number, label in np.ndindex(scores.shape):
        box = boxes[number] if boxes.ndim == 2 else boxes[number, min(label, boxes.shape[1] - 1)]
        yield scores[number, label], label, number, box


def by_score(found):
    return sorted(found, key=lambda item: -item[0])


def padded(kept, limit, blank_label):
    rows = kept + [(0, blank_label, -1, np.zeros(4))] * (limit - len(kept))
    return [np.array(column) for column in zip(*rows, strict=True)]


@pytest.mark.parametrize("agnostic", [0, 1])
@table(
    "count, sets, threshold, limit",
    {
        "full": (60, (), 0.25, 10),
        "many": (250, (3,), 0.125, 300),
        "few": (4, (1,), 0.5, 20),
        "none": (9, (), 2.0, 3),
        "empty": (0, (), 0.5, 3),
    },
)
def test_efficient_nms(runtime, count, sets, threshold, limit, agnostic):
    boxes, scores = candidates(count, count, 3, sets)
    found = plugin(
        runtime,
        "EfficientNMS_TRT",
        [boxes, scores],
        4,
        score_threshold=threshold,
        iou_threshold=0.5,
        max_output_boxes=limit,
        background_class=1,
        score_activation=0,
        box_coding=0,
        class_agnostic=agnostic,
    )
    assert [array.dtype for array in found] == [np.int32, f32, f32, np.int32]
    for row in range(2):
        ranked = by_score(
            p for p in pairs(boxes[row], scores[row]) if p[0] >= threshold and p[1] != 1
        )
        kept = greedy(
            ranked, limit, lambda a, b: (agnostic or a[1] == b[1]) and overlap(a[3], b[3]) >= 0.5
        )
        best, labels, _, corners = padded(kept, limit, 0)
        for actual, expected in zip(found, ([len(kept)], corners, best, labels), strict=True):
            np.testing.assert_array_equal(actual[row], expected)


def efficient(boxes, scores, threshold, limit, agnostic):
    """The definition for one picture, quick enough for thousands of candidates."""
    order = np.argsort(-scores.ravel(), kind="stable")[:5000]
    numbers, labels = np.divmod(order[scores.ravel()[order] >= threshold], scores.shape[1])
    low, high = boxes[numbers, :2], boxes[numbers, 2:]
    areas = (high - low).prod(1)
    alive, kept = np.ones(len(numbers), bool), []
    while alive.any() and len(kept) < limit:
        kept.append(best := alive.argmax())
        shared = (np.minimum(high, high[best]) - np.maximum(low, low[best])).clip(0).prod(1)
        rivals = (labels == labels[best]) | bool(agnostic)
        alive &= ~(rivals & (shared > 0) & (3 * shared >= areas + areas[best]))
        alive[best] = False
    columns = boxes[numbers[kept]], scores[numbers[kept], labels[kept]], labels[kept]
    unused = [(0, limit - len(kept)), (0, 0)]
    return [len(kept)], *(np.pad(column, unused[: column.ndim]) for column in columns)


@table(
    "count, classes, levels, threshold, limit, agnostic, dtype",
    {
        "none": (2100, 20, 1000, 2.0, 5, 0, f32),
        "few": (2100, 20, 1000, 0.99, 100, 0, f32),
        "all": (2100, 20, 2**20, 0.0, 100, 1, f32),
        "all equal": (2100, 20, 1, 0.0, 700, 0, f32),
        "past the last considered": (9000, 3, 50, 0.0, 5000, 1, np.float16),
        "short": (3000, 4, 7, 0.25, 1500, 0, f32),
    },
)
def test_efficient_nms_among_many(
    runtime, count, classes, levels, threshold, limit, agnostic, dtype
):
    boxes = candidates(count, count, 1)[0]
    boxes[..., 2:] += 2
    scores = (np.random.default_rng(0).integers(0, levels, (2, count, classes)) / levels).astype(
        dtype
    )
    scores[:, 1::50, 1] = np.nan
    model, inputs = node_model(
        "EfficientNMS_TRT",
        [boxes.astype(dtype), scores],
        outputs=4,
        domain="TRT",
        score_threshold=threshold,
        iou_threshold=0.5,
        max_output_boxes=limit,
        class_agnostic=agnostic,
    )
    # A detector's scores mostly have their classes outermost.
    name = list(inputs)[1]
    turned = node("Transpose", "by_class", name, perm=[0, 2, 1])
    other_inputs = {list(inputs)[0]: boxes.astype(dtype), "by_class": scores.swapaxes(1, 2).copy()}
    other = make_model([turned, *model.graph.node], other_inputs, list(model.graph.node[0].output))
    expected = [efficient(boxes[row], scores[row], threshold, limit, agnostic) for row in range(2)]
    for source, request in [(model, inputs), (other, other_inputs)]:
        found = load(runtime, source).run(request).values()
        for actual, wanted in zip(found, zip(*expected, strict=True), strict=True):
            np.testing.assert_array_equal(actual, wanted)


@table(
    "shapes, words",
    {
        "boxes": ([(1, 5, 4), (1, 6, 2)], "boxes"),
        "sets": ([(1, 5, 3, 4), (1, 5, 2)], "boxes"),
        "scores": ([(1, 5, 4), (1, 5)], "scores"),
        "anchors": ([(1, 5, 4), (1, 5, 2), (2, 5, 4)], "anchors"),
    },
)
def test_efficient_nms_refuses_other_shapes(runtime, shapes, words):
    options = {"score_threshold": 0.5, "iou_threshold": 0.5, "max_output_boxes": 3}
    with pytest.raises(snugrt.Error, match=words):
        plugin(runtime, "EfficientNMS_TRT", [random(*shape) for shape in shapes], 4, **options)


@pytest.mark.parametrize("centred", [0, 1])
def test_efficient_nms_decodes_anchors_and_logits(runtime, centred):
    deltas, logits, anchors = (
        random(2, 30, 4) / 4,
        random(2, 30, 2),
        candidates(1, 30, 1)[0][:1] + 1,
    )
    if centred:
        centre, size = (
            deltas[..., :2] * anchors[..., 2:] + anchors[..., :2],
            anchors[..., 2:] * np.exp(deltas[..., 2:]),
        )
        boxes = np.concatenate([centre - size / 2, centre + size / 2], -1)
    else:
        boxes = anchors + np.sort(deltas.reshape(2, 30, 2, 2), 2).reshape(deltas.shape)
    shared = {"score_threshold": 0.6, "iou_threshold": 0.3, "max_output_boxes": 25, "domain": ""}
    found = plugin(
        runtime,
        "EfficientNMS_TRT",
        [deltas, logits, anchors],
        4,
        score_activation=1,
        box_coding=centred,
        **shared,
    )
    plain = plugin(runtime, "EfficientNMS_TRT", [boxes, 1 / (1 + np.exp(-logits))], 4, **shared)
    for actual, expected in zip(found, plain, strict=True):
        assert_close(actual, expected)


def batched(boxes, scores, threshold, per_class, limit, pixel):
    kept = []
    for label in range(1, scores.shape[1]):
        ranked = by_score(p for p in pairs(boxes, scores) if p[1] == label and p[0] > threshold)
        kept += greedy(ranked[:per_class], limit, lambda a, b: overlap(a[3], b[3], pixel) > 0.5)
    kept = by_score(kept)[:limit]
    return len(kept), *padded(kept, limit, -1)


@pytest.mark.parametrize(
    ("length", "sets", "threshold", "limit"),
    [(40, 1, 0.25, 8), (17000, 1, 0.9, 20), (40, 3, 0.75, 30), (40, 1, 2.0, 4), (0, 1, 0.5, 4)],
)
def test_batched_nms(runtime, length, sets, threshold, limit):
    boxes, scores = candidates(limit, length, 3, (sets,))
    options = {
        "numClasses": 3,
        "topK": 30,
        "keepTopK": limit,
        "scoreThreshold": threshold,
        "iouThreshold": 0.5,
        "backgroundLabelId": 0,
        "isNormalized": 0,
        "clipBoxes": 0,
        "shareLocation": int(sets == 1),
    }
    dynamic = plugin(runtime, "BatchedNMSDynamic_TRT", [boxes, scores], 4, **options)
    fixed = plugin(
        runtime, "BatchedNMS_TRT", [boxes, scores[..., None]], 4, **options | {"clipBoxes": 1}
    )
    other = plugin(
        runtime,
        "TRTBatchedNMS",
        [boxes, scores],
        3,
        "mmdeploy",
        num_classes=3,
        topk=-1,
        keep_topk=limit,
        score_threshold=threshold,
        iou_threshold=0.5,
        background_label_id=0,
        return_index=1,
    )
    assert [array.dtype for array in dynamic + other] == [
        np.int32,
        f32,
        f32,
        f32,
        f32,
        np.int32,
        np.int32,
    ]
    for row in range(2):
        count, best, labels, _, corners = batched(boxes[row], scores[row], threshold, 30, limit, 1)
        expected = [[count], corners, best, labels, count, corners.clip(0, 1), best, labels]
        _, best, labels, numbers, corners = batched(
            boxes[row], scores[row], threshold, length, limit, 0
        )
        expected += [np.column_stack([corners, best]), labels, numbers]
        for actual, wanted in zip(dynamic + fixed + other, expected, strict=True):
            np.testing.assert_array_equal(actual[row], wanted)


def rotated_overlap(a, b):
    """Clips the corners of b, as complex numbers, by each side of a in turn."""

    def corners(box):
        x, y, width, height, angle = map(float, box)
        signs = [(-1, -1), (1, -1), (1, 1), (-1, 1)]
        turn = complex(np.exp(1j * angle))
        return [complex(x, y) + turn * complex(i * width, j * height) / 2 for i, j in signs]

    def edges(points):
        return zip(points, points[1:] + points[:1], strict=True)

    if min(a[2] * a[3], b[2] * b[3]) == 0:
        return 1
    polygon = corners(b)
    for start, end in edges(corners(a)):
        clipped = []
        for p, q in edges(polygon):
            p_depth, q_depth = (((point - start) / (end - start)).imag for point in (p, q))
            clipped += [p] * (p_depth >= 0)
            if p_depth * q_depth < 0:
                clipped.append(p + (q - p) * p_depth / (p_depth - q_depth))
        polygon = clipped
    shared = sum((p.conjugate() * q).imag for p, q in edges(polygon)) / 2
    return shared / (a[2] * a[3] + b[2] * b[3] - shared)


@table(
    "count, sets, threshold, iou, limit",
    {
        "full": (70, 1, 0.25, 0.3, 6),
        "many": (150, 3, 0.0, 0.55, 400),
        "touching": (40, 1, 0.25, 0.0, 60),
        "none": (9, 1, 2.0, 0.3, 3),
        "empty": (0, 1, 0.5, 0.3, 3),
    },
)
def test_rotated_nms(runtime, count, sets, threshold, iou, limit):
    generator = np.random.default_rng(count)
    boxes = generator.uniform([0, 0, 1, 1, -4], [16, 16, 9, 9, 4], (2, count, sets, 5)).astype(f32)
    # Upright boxes, boxes at right angles, copies, and one without area.
    boxes[:, ::3, :, 4] = (boxes[:, ::3, :, 4].round() * np.pi / 2).astype(f32)
    boxes[:, 1:20:6] = boxes[:, 0:19:6][:, : len(range(1, min(count, 20), 6))]
    boxes[0, 5:6, :, 2] = 0
    scores = candidates(count, count, 3)[1]
    found = plugin(
        runtime,
        "TRTBatchedRotatedNMS",
        [boxes, scores],
        2,
        "mmdeploy",
        num_classes=3,
        topk=140,
        keep_topk=limit,
        score_threshold=threshold,
        iou_threshold=iou,
        background_label_id=1,
        is_normalized=0,
        clip_boxes=0,
    )
    for row in range(2):
        kept = []
        for label in (0, 2):
            passed = (
                p for p in pairs(boxes[row], scores[row]) if p[1] == label and p[0] > threshold
            )
            ranked = by_score(passed)[:140]
            kept += greedy(ranked, limit, lambda a, b: rotated_overlap(a[3], b[3]) > iou + 1e-9)
        kept = by_score(kept)[:limit]
        blank = limit - len(kept)
        rows = [[*box, score] for score, _, _, box in kept] + [[0] * 6] * blank
        assert_close(found[0][row], f32(rows), tolerance=0)
        assert_close(found[1][row], np.int32([label for _, label, _, _ in kept] + [-1] * blank))


# The rest.


def test_deformable_attention(runtime):
    sides, values = np.array([[4, 6], [2, 3]]), random(2, 30, 3, 4)
    places, weights = random(2, 5, 3, 2, 4, 2) / 3 + 0.5, random(2, 5, 3, 2, 4)
    expected = 0
    for level, pixels in enumerate(np.split(values, [24], 1)):
        maps = pixels.transpose(0, 2, 3, 1).reshape(6, 4, *sides[level])
        grid = places[:, :, :, level].transpose(0, 2, 1, 3, 4).reshape(6, 5, 4, 2) * 2 - 1
        samples = standard("GridSample", [maps, grid]).reshape(2, 3, 4, 5, 4)
        expected += np.einsum("bhdqp,bqhp->bqhd", samples, weights[:, :, :, level])
    arguments = [values, sides, np.array([0, 24]), places, weights]
    assert_close(*plugin(runtime, "MultiscaleDeformableAttnPlugin_TRT", arguments), expected)
    merged = plugin(
        runtime, "MMCVMultiScaleDeformableAttention", arguments, domain="mmdeploy", im2col_step=64
    )
    assert_close(*merged, expected.reshape(2, 5, 12))
    arguments[2] = np.array([0, 25])
    with pytest.raises(snugrt.Error, match="out of range"):
        plugin(runtime, "MultiscaleDeformableAttnPlugin_TRT", arguments)


def test_deformable_convolutions(runtime):
    x, offsets, mask, weights, bias = (
        random(1, 4, 6, 6),
        random(1, 36, 3, 4),
        random(1, 18, 3, 4),
        random(2, 2, 3, 3),
        random(2),
    )

    def expected(*more):
        model, inputs = node_model(
            "DeformConv",
            [x, weights, offsets, *more],
            strides=[2, 1],
            pads=[1, 0, 1, 0],
            group=2,
            offset_group=2,
        )
        return load(runtime, model).run(inputs)["out0"]

    shared = {"stride": [2, 1], "dilation": [1, 1]}
    found = plugin(
        runtime,
        "ModulatedDeformConv2d",
        [x, offsets, mask, weights, bias],
        padding=[1, 0],
        group=2,
        deformable_group=2,
        **shared,
    )
    assert_close(*found, expected(bias, mask))
    found = plugin(
        runtime,
        "MMCVDeformConv2d",
        [x, offsets, weights],
        padding=[1, 1, 0, 0],
        groups=2,
        deform_groups=2,
        **shared,
    )
    assert_close(*found, expected())


def test_multi_level_roi_align(runtime):
    maps = [random(2, 3, side, side) for side in (32, 16, 8)]
    regions = f32([[0, 2, 3, 9, 12], [1, 0, 0, 32, 32], [1, 5, 9, 120, 100], [0, 8, 8, 40, 39]])
    bins = {"output_height": 2, "output_width": 3, "sampling_ratio": 2}
    (found,) = plugin(
        runtime,
        "MMCVMultiLevelRoiAlign",
        [regions, *maps],
        featmap_strides=[4.0, 8.0, 16.0],
        finest_scale=16,
        aligned=1,
        pool_mode=1,
        **bins,
    )
    for row, level in enumerate([0, 1, 2, 0]):
        arguments = [maps[level], regions[row : row + 1, 1:], regions[row, :1].astype(np.int64)]
        expected = standard("RoiAlign", arguments, spatial_scale=0.25 / 2**level, **bins)
        assert_close(found[row : row + 1], expected)
        assert_close(
            *plugin(
                runtime,
                "ROIAlign_TRT",
                arguments,
                spatial_scale=0.25 / 2**level,
                mode=1,
                coordinate_transformation_mode=1,
                **bins,
            ),
            expected,
        )


def test_mmdeploys_small_operators(runtime):
    x, grid, scale = random(2, 3, 4, 5), random(2, 3, 3, 2), random(3)
    places = np.int32([[[3, 0], [1, 1], [2, 0]]] * 2)
    anchors = random(2, 4)
    shifts = f32([[8 * column, 4 * row] * 2 for row in range(2) for column in range(3)])
    scores = np.exp(x[0] @ x[1].transpose(0, 2, 1) / f32(5**0.5))
    cubic = standard(
        "Resize",
        [x, None, Const([1, 1, 2, 3], f32)],
        mode="cubic",
        coordinate_transformation_mode="align_corners",
    )
    cases = [
        ("GatherTopk", [x, places], {}, np.take_along_axis(x, places[..., None], 2)),
        (
            "GridPriorsTRT",
            [anchors, random(2), random(3)],
            {"stride_h": 4, "stride_w": 8},
            (shifts[:, None] + anchors).reshape(-1, 4),
        ),
        (
            "grid_sampler",
            [x, grid],
            {"interpolation_mode": 1, "padding_mode": 1, "align_corners": 1},
            standard(
                "GridSample", [x, grid], mode="nearest", padding_mode="border", align_corners=1
            ),
        ),
        (
            "TRTInstanceNormalization",
            [x, scale, scale],
            {"epsilon": 0.1},
            standard("InstanceNormalization", [x, scale, scale], epsilon=0.1),
        ),
        ("TRTBicubicInterpolate", [x], {"scale_factor": [2.0, 3.0], "align_corners": 1}, cubic),
        (
            "ScaledDotProductAttentionTRT",
            [x[0], x[1], x[0]],
            {},
            scores / scores.sum(-1, keepdims=True) @ x[0],
        ),
    ]
    for op, arguments, attributes, expected in cases:
        assert_close(
            *plugin(runtime, op, arguments, domain="mmdeploy", **attributes), expected, name=op
        )


@pytest.mark.parametrize(
    ("shape", "options"), [((), {}), ((4, 1), {"axis": 0}), ((4, 3), {"axis": 1, "block_size": 8})]
)
def test_the_int4_pair(runtime, shape, options):
    x = np.arange(-48, 48, dtype=f32).reshape(4, 24) / 4
    scale = np.asarray(2 ** np.random.default_rng(0).integers(-1, 2, shape).astype(f32))
    nodes = [
        node("TRT_INT4QuantizeLinear", "x scale", "q", domain="trt", **options),
        node("TRT_INT4DequantizeLinear", "q scale", "y", domain="trt", **options),
    ]
    constants = {"scale": scale.ravel() if shape == (4, 1) else scale}
    found = load(runtime, make_model(nodes, {"x": x}, "y", constants)).run({"x": x})["y"]
    steps = scale.repeat(8, 1) if "block_size" in options else scale
    np.testing.assert_array_equal(found, (x / steps).round().clip(-8, 7) * steps)
