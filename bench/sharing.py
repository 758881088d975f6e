"""What sharing saves: one backbone under twenty heads, and concatenations in place."""

from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from itertools import cycle
from pathlib import Path

import numpy as np
import onnx

import snugrt
from bench.fleet import answers, cases, rounds
from bench.fleet.cases import MIB
from bench.timing import median_milliseconds

BACKBONE = "resnet50"
LOADERS = 4
CONCATENATING = ("unet", "esrgan", "yolo_s")
SCRATCH_TARGETS = {"unet": 200}


def with_shifted_classes(model: onnx.ModelProto, shift: int) -> bytes:
    """The rows of the last layer are rotated, so the right answer is the original's, rotated."""
    tuned = onnx.ModelProto()
    tuned.CopyFrom(model)
    head = next(node for node in reversed(tuned.graph.node) if node.op_type == "Gemm")
    for tensor in tuned.graph.initializer:
        if tensor.name in head.input:
            rotated = np.roll(onnx.numpy_helper.to_array(tensor), shift, axis=0)
            tensor.CopyFrom(onnx.numpy_helper.from_array(rotated, tensor.name))
    return bytes(tuned.SerializeToString())


def shared_backbone(folder: Path, device: str, precision: str, count: int) -> None:
    runtime = snugrt.Runtime(device, cache=False)
    model = onnx.load(cases.model_path(folder, BACKBONE))
    shape = cases.usual_shape(BACKBONE)
    request = cases.request(shape)
    logits = answers.reference(folder, BACKBONE, shape)["logits"]

    def load(shift: int) -> snugrt.Engine:
        return runtime.load(with_shifted_classes(model, shift), precision=precision)

    engines = [load(0)]
    alone = runtime.memory().weights
    with ThreadPoolExecutor(LOADERS) as pool:
        engines += pool.map(load, range(1, count))
    runs = []
    for shift, engine in enumerate(engines):
        runs.append(rounds.device_context(runtime, engine, request).run)
        rounds.warm_up(engine, runs[-1])
        expected = {"logits": np.roll(logits, shift, axis=1)}
        answers.require_close(f"head {shift}", engine.run(request), expected, precision)
    turns = cycle(runs)
    times = median_milliseconds({"one": runs[0], "all": lambda: next(turns)()}, 0.5)
    print(
        f"{count} {BACKBONE}s that differ in their last layer hold "
        f"{runtime.memory().weights / MIB:.0f} MiB (target for 20 in fp16: 180), and one holds "
        f"{alone / MIB:.0f}. A request takes {times['all']:.3f} ms as they take turns, and "
        f"{times['one']:.3f} on one."
    )


def concatenations(folder: Path, device: str, precision: str, name: str) -> None:
    runtime = snugrt.Runtime(device, cache=False)
    engine = runtime.load(cases.model_path(folder, name), precision=precision)
    shape = cases.usual_shape(name)
    request = cases.request(shape)
    context = rounds.device_context(runtime, engine, request)
    rounds.warm_up(engine, context.run)
    expected = answers.reference(folder, name, shape)
    answers.require_close(name, engine.run(request), expected, precision)
    steps = Counter(time.op for time in context.time_kernels())
    target = f" (target in fp16: {SCRATCH_TARGETS[name]})" if name in SCRATCH_TARGETS else ""
    print(
        f"{name} at {shape[2]}x{shape[3]}: {context.memory().scratch / MIB:.0f} MiB of "
        f"scratch{target}, {median_milliseconds({name: context.run})[name]:.3f} ms; "
        f"{steps['Concat']} Concats and {steps['Copy']} copies in {steps.total()} steps"
    )


def main() -> None:
    parser = cases.fleet_parser(__doc__, [BACKBONE, *CONCATENATING])
    parser.add_argument("--device", default="cuda")
    parser.add_argument("--heads", type=int, default=20)
    arguments = parser.parse_args()
    precision = "fp32" if arguments.device == "cpu" else "fp16"
    for name in arguments.names:
        if name == BACKBONE:
            shared_backbone(arguments.folder, arguments.device, precision, arguments.heads)
        else:
            concatenations(arguments.folder, arguments.device, precision, name)


if __name__ == "__main__":
    main()
