"""What large NumPy outputs cost on the CPU, as Snug's time over ONNX Runtime's on one thread.

The model only copies its input, so most of the time goes to the outputs' memory. Each case has a
new process, because what the C library does with a large block depends on what it has seen.
"""

import multiprocessing
import statistics
import time
from collections.abc import Callable

import numpy as np
import onnx.parser
import onnxruntime

import snugrt
from bench.fleet.cases import Array

MEBIBYTES = (1, 4, 16, 64, 256)
INPUTS_PER_MEBIBYTE = 1 << 16  # in fp32, copied four times
TURNS = 4
RUNS_PER_TURN = 16

# The number of outputs, whether their size varies, and whether they last until the next run ends.
USES = {
    "dropped at once": (1, False, False),
    "kept for one run": (1, False, True),
    "varying sizes": (1, True, True),
    "three outputs": (3, False, False),
}


def copying_model(outputs: int) -> bytes:
    declared = ", ".join(f"float[] y{i}" for i in range(outputs))
    nodes = " ".join(f"y{i} = Tile(x, times)" for i in range(outputs))
    text = f"""<ir_version: 10, opset_import: ["": 19]>
        copies (float[n] x) => ({declared}) <int64[1] times = {{4}}> {{ {nodes} }}"""
    return bytes(onnx.parser.parse_model(text).SerializeToString())


def time_ratio(mebibytes: int, use: str) -> float:
    outputs, varies, keeps = USES[use]
    model = copying_model(outputs)
    engine = snugrt.Runtime("cpu", threads=1).load(model)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    options.log_severity_level = 3
    session = onnxruntime.InferenceSession(model, options, ["CPUExecutionProvider"])
    generator = np.random.default_rng(0)
    whole = generator.standard_normal(mebibytes * INPUTS_PER_MEBIBYTE, np.float32)

    def seconds(run: Callable[[Array], list[Array]], inputs: list[Array]) -> float:
        start = time.perf_counter()
        for x in inputs:
            found = run(x)
            if not keeps and x is not inputs[-1]:
                del found
        taken = time.perf_counter() - start
        assert all((y.reshape(4, -1) == inputs[-1]).all() for y in found)
        return taken

    ratios = []
    for _ in range(1 + TURNS):
        sizes = generator.integers(whole.size // 2, whole.size, RUNS_PER_TURN)
        inputs = [whole[: size if varies else None] for size in sizes]
        ours = seconds(lambda x: list(engine.run({"x": x}).values()), inputs)
        ratios.append(ours / seconds(lambda x: session.run(None, {"x": x}), inputs))
    return statistics.median(ratios[1:])


def main() -> None:
    print(f"{'MiB of an output':18}", *(f"{size:6}" for size in MEBIBYTES))
    with multiprocessing.get_context("spawn").Pool(1, maxtasksperchild=1) as pool:
        for use in USES:
            ratios = [pool.apply(time_ratio, (size, use)) for size in MEBIBYTES]
            print(f"{use:18}", *(f"{ratio:6.1f}" for ratio in ratios), flush=True)


if __name__ == "__main__":
    main()
