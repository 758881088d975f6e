"""Snug in fp16 on the GPU under varied traffic, from Python with PyTorch's tensors on the device.

Each trial sets new traffic beside repeated traffic in the same run, checks its answers, and says
whether it meets its target. The exit status is 1 if one does not.
"""

import argparse
import sys
from pathlib import Path

import snugrt
from bench.fleet import cases
from bench.traffic import detectors, mixed, sizes, threads

TRIALS = {
    "sizes": sizes.measure,
    "threads": threads.measure,
    "detectors": detectors.measure,
    "mixed": mixed.measure,
}
MODELS = [*sizes.MODELS, *cases.DETECTORS, mixed.LARGE_MODEL]


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, epilog=f"It needs these from bench.fleet.export: {' '.join(MODELS)}"
    )
    parser.add_argument("folder", type=Path, help="where bench.fleet.export puts the models")
    parser.add_argument("--trials", nargs="+", choices=TRIALS, default=list(TRIALS))
    parser.add_argument("--count", type=int, default=200, help="new sizes or pictures per model")
    parser.add_argument("--seconds", type=float, default=3, help="for each rate that is measured")
    arguments = parser.parse_args()
    met = [TRIALS[name](arguments) for name in arguments.trials]
    print("on", snugrt.Runtime("cuda").device.description)
    sys.exit(not all(met))


if __name__ == "__main__":
    main()
