"""Whether a trained ImageNet classifier names the same class in fp16 as in fp32."""

import argparse
import sys
from pathlib import Path

import numpy as np
from PIL import Image

import snugrt
from bench.fleet.cases import Array

MEAN = np.array([0.485, 0.456, 0.406], np.float32)
DEVIATION = np.array([0.229, 0.224, 0.225], np.float32)


def read_picture(path: Path) -> Array:
    with Image.open(path) as picture:
        pixels = np.asarray(picture.convert("RGB").resize((224, 224)), np.float32) / 255
    batch: Array = ((pixels - MEAN) / DEVIATION).transpose(2, 0, 1)[None]
    return batch


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", type=Path, help="such as the one that examples/demo.py writes")
    parser.add_argument("pictures", type=Path, nargs="+")
    arguments = parser.parse_args()
    runtime = snugrt.Runtime()
    engines = [runtime.load(arguments.model, precision=name) for name in ("fp32", "fp16")]
    differing = 0
    for path in arguments.pictures:
        request = {engines[0].inputs[0].name: read_picture(path)}
        full, half = (next(iter(engine.run(request).values())).argmax() for engine in engines)
        print(f"{path.name}: class {full} in fp32, {half} in {engines[1].info.precision}")
        differing += int(full != half)
    sys.exit(differing > 0)


if __name__ == "__main__":
    main()
