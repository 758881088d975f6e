"""The fleet's memory in Snug and its peers: PyTorch on a GPU, ONNX Runtime on the CPU."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

from bench.fleet import cases, plot, rounds
from bench.fleet.monitor import Trace, observe

GPU_PEERS: dict[str, Callable[..., Any]] = {
    "PyTorch, eager": rounds.pytorch_eager,
    "PyTorch, CUDA graphs": rounds.pytorch_graphs,
}
CPU_PEERS: dict[str, Callable[..., Any]] = {"ONNX Runtime": rounds.onnx_runtime}

COLUMNS = ("loaded", "after usual", "peak of large", "after large", "given back", "seconds")


def figures(trace: Trace, measure: str) -> list[float]:
    def at(mark: str) -> float:
        return float(getattr(trace.marks[mark], measure))

    peak = max(getattr(sample, measure) for sample in trace.between("usual", "large"))
    seconds = trace.marks["trimmed"].seconds
    return [at("loaded"), at("usual"), peak, at("large"), at("trimmed"), seconds]


def main() -> None:
    parser = cases.fleet_parser(__doc__)
    parser.add_argument("--device", choices=("cuda", "cpu"), default="cuda")
    parser.add_argument("--largest-batch", type=int, default=32, help="caps the large requests")
    parser.add_argument("--loaders", type=int, default=1, help="threads that load Snug's models")
    parser.add_argument("--cache-dir")
    parser.add_argument("--no-peers", action="store_true")
    parser.add_argument("--plot", type=Path, help="an .svg or .png file to draw")
    arguments = parser.parse_args()

    gpu = arguments.device == "cuda"
    measure = "gpu_mib" if gpu else "host_mib"
    peers = {} if arguments.no_peers else GPU_PEERS if gpu else CPU_PEERS
    traces = {}
    print(f"{'MiB':22}" + "".join(f"{column:>15}" for column in COLUMNS))
    for name, work in {"Snug": rounds.snug, **peers}.items():
        trace = traces[name] = observe(work, arguments, gpu=gpu)
        cells = "".join(f"{figure:15,.0f}" for figure in figures(trace, measure))
        print(f"{name:22}{cells}   {trace.result or ''}", flush=True)
    if gpu:
        print("Targets for Snug: 3,000 after usual; a peak of 5,000; given back to within 100.")
    if arguments.plot:
        title = f"{len(arguments.names)} vision models on one {'GPU' if gpu else 'CPU'}"
        plot.draw(traces, measure, title, arguments.plot)


if __name__ == "__main__":
    main()
