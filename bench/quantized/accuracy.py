"""How often a trained classifier names fp32's top class once it is calibrated, beside the same
model from ONNX Runtime's static quantiser, with its defaults and with scales by channel. All see
the same calibration crops, and are judged on crops of other photographs. It needs PyTorch and
transformers, and the first run fetches the models from the Hugging Face hub."""

import argparse
import sys
import warnings
from collections.abc import Iterator
from importlib import resources
from pathlib import Path

import numpy as np
from PIL import Image

import snugrt
from bench.cpu import onnx_runtime
from bench.fleet.cases import Request
from bench.quantized.files import quantized
from bench.top_class import DEVIATION, MEAN

# The hub's name, and the mean and deviation that the model was trained with.
MODELS = {
    "resnet50": ("microsoft/resnet-50", MEAN, DEVIATION),
    "vit_b_16": ("google/vit-base-patch16-224", np.full(3, 0.5), np.full(3, 0.5)),
}

# Those of scikit-image. They alternate between calibration and judging.
PHOTOGRAPHS = """astronaut.png chelsea.png motorcycle_left.png coffee.png camera.png rocket.jpg
ihc.png coins.png""".split()
SIDE = 224


def export(repository: str, path: Path) -> None:
    import torch
    import transformers

    model = transformers.AutoModelForImageClassification.from_pretrained(
        repository, attn_implementation="eager", use_kernels=False
    )
    partial = path.with_suffix(".partial")
    with warnings.catch_warnings(action="ignore"):
        torch.onnx.export(
            model.eval(),
            (torch.zeros(1, 3, SIDE, SIDE),),
            str(partial),
            dynamo=False,
            opset_version=17,
            input_names=["image"],
            output_names=["logits"],
        )
    partial.replace(path)


def crops(name: str, paths: list[Path], count: int) -> Iterator[Request]:
    """Seeded squares of 35% to 100% of each photograph's shorter side, from each in turn."""
    _, mean, deviation = MODELS[name]
    generator = np.random.default_rng(0)
    photographs = [Image.open(path).convert("RGB") for path in paths[:count]]
    for index in range(count):
        whole = photographs[index % len(photographs)]
        side = int(min(whole.size) * generator.uniform(0.35, 1))
        left, top = (int(generator.integers(size - side + 1)) for size in whole.size)
        crop = whole.resize((SIDE, SIDE), box=(left, top, left + side, top + side))
        pixels = (np.asarray(crop, np.float32) / 255 - mean) / deviation
        yield {"image": np.ascontiguousarray(pixels.transpose(2, 0, 1)[None], np.float32)}


def measure(runtime: snugrt.Runtime, name: str, arguments: argparse.Namespace) -> bool:
    """Prints the model's row, and says whether Snug did at least as well."""
    path = arguments.folder / f"{name}.trained.onnx"
    if not path.exists():
        export(MODELS[name][0], path)
    seen = list(crops(name, arguments.pictures[::2], arguments.calibration))
    original = runtime.load(path, precision="fp32")
    engine = runtime.load(path, precision=arguments.precision, calibration=seen)
    request = dict(seen[0])
    peers = [
        onnx_runtime(quantized(path, form, seen), request, runtime.device.threads)
        for form in ["qdq", "channels"]
    ]
    ours, theirs = 0, np.zeros(len(peers), int)
    for crop in crops(name, arguments.pictures[1::2], arguments.crops):
        request.update(crop)
        expected = original.run(request)["logits"].argmax()
        ours += int(engine.run(request)["logits"].argmax() == expected)
        theirs += [peer()["logits"].argmax() == expected for peer in peers]
    report = engine.calibration
    assert report is not None
    print(
        f"{name}: of {arguments.crops} crops, Snug in {engine.info.precision} agrees on {ours} and "
        f"ONNX Runtime on {theirs[0]}, or {theirs[1]} with scales by channel; "
        f"{sum(layer.quantized for layer in report.layers)} of "
        f"{len(report.layers)} layers quantised, {report.distance:.3f} from fp32",
        flush=True,
    )
    return ours >= int(theirs.max())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="where the models are kept")
    parser.add_argument("--models", nargs="+", choices=MODELS, default=list(MODELS))
    parser.add_argument("--pictures", type=Path, nargs="+", help="default: scikit-image's")
    parser.add_argument("--calibration", type=int, default=64, help="crops to calibrate with")
    parser.add_argument("--crops", type=int, default=500, help="crops to judge by")
    parser.add_argument("--precision", choices=["int8", "fp8"], default="int8")
    parser.add_argument("--device", default="auto")
    parser.add_argument("--threads", type=int)
    arguments = parser.parse_args()
    if arguments.pictures is None:
        data = resources.files("skimage") / "data"
        arguments.pictures = [Path(str(data / name)) for name in PHOTOGRAPHS]
    if len(arguments.pictures) < 2:
        parser.error("--pictures needs some for calibration and some to judge by")
    arguments.folder.mkdir(parents=True, exist_ok=True)
    runtime = snugrt.Runtime(arguments.device, threads=arguments.threads)
    print(runtime.device.description)
    verdicts = [measure(runtime, name, arguments) for name in arguments.models]
    sys.exit(not all(verdicts))


if __name__ == "__main__":
    main()
