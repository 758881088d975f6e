"""Times a model from file to first answer, cold and warm, and shows how loading grows with size.

Each figure comes from a new process, after its device is open.
"""

import argparse
import multiprocessing
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import NamedTuple

import numpy as np
import onnx
from onnx import TensorProto, helper

import snugrt

WIDTH = 64
BASE_LAYERS = 500
BASE_MIB = 32
TABLES = 8


class Timing(NamedTuple):
    origin: str
    load: float
    answer: float
    mebibytes: float
    first_value: float


def peak_mebibytes() -> float:
    """Unlike getrusage, this leaves out the peak of the process that started this one."""
    return int(Path("/proc/self/status").read_text().split("VmHWM:")[1].split()[0]) / 1024


def first_answer(path: Path, device: str, precision: str, cache: Path) -> Timing:
    runtime = snugrt.Runtime(device, cache_dir=cache)
    before = peak_mebibytes()
    start = time.perf_counter()
    engine = runtime.load(path, precision=precision)
    loaded = time.perf_counter()
    inputs = {}
    for port in engine.inputs:
        sizes = enumerate(port.shape or ())
        shape = [size if isinstance(size, int) else 224 if axis else 1 for axis, size in sizes]
        inputs[port.name] = np.ones(shape, port.dtype)
    output = next(iter(engine.run(inputs).values()))
    answered = time.perf_counter()
    used = peak_mebibytes() - before
    return Timing(engine.origin, loaded - start, answered - start, used, float(output.flat[0]))


def measure(label: str, path: Path, options: argparse.Namespace) -> float:
    """Prints the cold and the warm load, and returns the first element of the answer."""
    values = []
    with tempfile.TemporaryDirectory() as cache:
        for _ in range(2):
            with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
                job = pool.submit(
                    first_answer, path, options.device, options.precision, Path(cache)
                )
                timing = job.result()
            print(
                f"{label:<28}{timing.origin:<8}{timing.load:>8.3f}{timing.answer:>14.3f}"
                f"{timing.mebibytes:>14,.0f}",
                flush=True,
            )
            values.append(timing.first_value)
    if not np.isclose(values[0], values[1], rtol=1e-3):
        raise SystemExit(f"{label}: the cached engine gave {values[1]}, and the built {values[0]}")
    return values[0]


def write_model(folder: Path, layers: int, mebibytes: int) -> Path:
    """Sums rows of external tables, whose values are their numbers, through identity layers."""
    constants = []
    with (folder / "weights").open("wb") as data:

        def add_constant(name: str, rows: int, block: np.ndarray) -> None:
            tensor = TensorProto(name=name, data_type=TensorProto.FLOAT, dims=[rows, WIDTH])
            tensor.data_location = TensorProto.EXTERNAL
            tensor.external_data.add(key="location", value="weights")
            tensor.external_data.add(key="offset", value=str(data.tell()))
            constants.append(tensor)
            for _ in range(rows // len(block)):
                data.write(block.tobytes())

        rows = (mebibytes << 20) // (TABLES * WIDTH * 4)
        for table in range(TABLES):
            add_constant(f"table{table}", rows, np.full((512, WIDTH), table, np.float32))
        add_constant("identity", WIDTH, np.eye(WIDTH, dtype=np.float32))
    nodes = [helper.make_node("Gather", [f"table{i}", "row"], [f"row{i}"]) for i in range(TABLES)]
    nodes.append(helper.make_node("Sum", [f"row{i}" for i in range(TABLES)], ["h0"]))
    for layer in range(layers):
        nodes.append(helper.make_node("MatMul", [f"h{layer}", "identity"], [f"p{layer}"]))
        nodes.append(helper.make_node("Relu", [f"p{layer}"], [f"h{layer + 1}"]))
    inputs = [helper.make_tensor_value_info("row", TensorProto.INT64, [1])]
    outputs = [onnx.ValueInfoProto(name=f"h{layers}")]
    graph = helper.make_graph(nodes, "growth", inputs, outputs, constants)
    onnx.save(helper.make_model(graph, opset_imports=[helper.make_opsetid("", 21)]), folder / "m")
    return folder / "m"


def measure_generated(layers: int, mebibytes: int, options: argparse.Namespace) -> None:
    label = f"{2 * layers:,} nodes, {mebibytes:,} MiB"
    with tempfile.TemporaryDirectory() as folder:
        value = measure(label, write_model(Path(folder), layers, mebibytes), options)
    if value != sum(range(TABLES)):
        raise SystemExit(f"{label}: the answer is {value}, expected {sum(range(TABLES))}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="*", type=Path, help="ONNX files that take pictures")
    parser.add_argument("--device", default="auto")
    parser.add_argument("--precision", default="fp16")
    parser.add_argument("--growth", action="store_true", help="ten times the nodes, and weights")
    parser.add_argument("--huge", action="store_true", help="a model over 2 GiB")
    options = parser.parse_args()
    print(f"{'':<28}{'origin':<8}{'load, s':>8}{'answer, s':>14}{'host MiB':>14}")
    for path in options.models:
        measure(path.stem, path, options)
    if options.growth:
        measure_generated(BASE_LAYERS, BASE_MIB, options)
        measure_generated(10 * BASE_LAYERS, BASE_MIB, options)
        measure_generated(BASE_LAYERS, 10 * BASE_MIB, options)
    if options.huge:
        measure_generated(1, 2080, options)


if __name__ == "__main__":
    main()
