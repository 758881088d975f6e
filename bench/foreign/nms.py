"""yolo_s with EfficientNMS_TRT on its end, beside yolo_s alone, at several counts of candidates.

An untrained model passes any usual threshold with nearly all of its scores, so the thresholds are
taken from those scores. The detections must be the CPU's for the same boxes and scores.
"""

import argparse
import sys
from pathlib import Path

import numpy as np
import onnx
from onnx import numpy_helper

import snugrt
from bench.fleet import answers, cases, rounds
from bench.fleet.cases import Array
from bench.timing import median_milliseconds

NAME = "yolo_s"
TARGET_MILLISECONDS = 0.1
CANDIDATES = {"none": 0, "300": 300, "5,000": 5000, "50,000": 50_000, "all": None}


def anchors(side: int) -> Array:
    """The centre of each cell, twice, and its stride, in pixels."""
    levels = []
    for stride in (8, 16, 32):
        ys, xs = (np.mgrid[:side:stride, :side:stride].reshape(2, -1) + stride / 2).astype("f")
        levels.append([xs, ys, xs, ys, np.full_like(xs, stride)])
    return np.concatenate(levels, 1)


def suppressor(arguments: argparse.Namespace, threshold: float) -> onnx.ModelProto:
    """From the detector's distances and scores to detections, as an exporter would write it."""
    model = onnx.parser.parse_model(f"""
        <ir_version: 8, opset_import: ["": 17, "TRT": 1]>
        nms (float[n, 84, m] head) => (int32[] count, float[] boxes, float[] scores, int32[] labels)
        <int64[2] parts = {{4, 80}}> {{
            distances, chances = Split<axis=1>(head, parts)
            reaches = Mul(distances, steps)
            corners = Add(reaches, centres)
            by_box = Transpose<perm=[0, 2, 1]>(corners)
            chances_by_box = Transpose<perm=[0, 2, 1]>(chances)
            count, boxes, scores, labels = TRT.EfficientNMS_TRT<
                score_threshold={threshold:.9e}, iou_threshold=0.45,
                class_agnostic={arguments.agnostic:d},
                max_output_boxes={arguments.detections}>(by_box, chances_by_box)
        }}""")
    cells = anchors(cases.ZOO[NAME][0])
    steps = np.array([[-1], [-1], [1], [1]], "f") * cells[4]
    for name, array in {"centres": cells[:4], "steps": steps}.items():
        model.graph.initializer.append(numpy_helper.from_array(array, name))
    return model


def joined(detector: Path, tail: onnx.ModelProto) -> bytes:
    model = onnx.compose.add_prefix(onnx.load(detector), "_", rename_inputs=False)
    model.graph.node.append(
        onnx.helper.make_node("Identity", [model.graph.output.pop().name], ["head"])
    )
    model.graph.node.extend(tail.graph.node)
    model.graph.initializer.extend(tail.graph.initializer)
    model.graph.output.extend(tail.graph.output)
    model.opset_import.append(tail.opset_import[1])
    return bytes(model.SerializeToString())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="where bench.fleet.export has put yolo_s")
    parser.add_argument("--device", default="cuda")
    parser.add_argument("--precision", default="fp16")
    parser.add_argument("--batch", type=int, default=1)
    parser.add_argument("--detections", type=int, default=100, help="the most for a picture")
    parser.add_argument("--agnostic", action="store_true", help="classes suppress each other")
    parser.add_argument("--seconds", type=float, default=0.3, help="for each model")
    arguments = parser.parse_args()
    path = cases.model_path(arguments.folder, NAME)
    request = cases.equal_rows((arguments.batch, *cases.usual_shape(NAME)[1:]))
    runtime, host = snugrt.Runtime(arguments.device), snugrt.Runtime("cpu")
    engines = {"plain": runtime.load(path, precision=arguments.precision, tuning=False)}
    head = engines["plain"].run(request)["logits"]
    ranked = np.sort(head[0, 4:], axis=None)[::-1]
    expected = {}
    for name, count in CANDIDATES.items():
        threshold = 0 if count is None else ranked[count - 1] if count > 0 else 2
        tail = suppressor(arguments, threshold)
        expected[name] = host.load(tail.SerializeToString()).run({"head": head})
        engines[name] = runtime.load(
            joined(path, tail), precision=arguments.precision, tuning=False
        )
    contexts = {name: rounds.device_context(runtime, it, request) for name, it in engines.items()}
    for name, context in contexts.items():
        rounds.warm_up(engines[name], context.run)
    times = median_milliseconds({name: it.run for name, it in contexts.items()}, arguments.seconds)
    print(f"{runtime.device.description}: {NAME} alone takes {times['plain']:.3f} ms\n")
    print(f"| candidates | detections | ms | more (target: {TARGET_MILLISECONDS}) |")
    print("|---|---|---|---|")
    wrong = []
    for name, wanted in expected.items():
        found = answers.on_host(contexts[name].run())
        wrong += [name] * any(answers.relative_l2(found[key], wanted[key]) > 1e-5 for key in wanted)
        more = times[name] - times["plain"]
        print(f"| {name} | {found['count'][0, 0]} | {times[name]:.3f} | {more:.3f} |")
    if wrong:
        sys.exit(f"The detections are wrong with {' and '.join(wrong)} candidates.")


if __name__ == "__main__":
    main()
