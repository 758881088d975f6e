"""How often a trained classifier names fp32's top class once it is calibrated, beside the same
model from ONNX Runtime's static quantiser. That is tried with several settings (files.py) on the
first few crops, and goes on with those that came closest to fp32. All see the same calibration
crops, and are judged on crops of other photographs. It needs PyTorch and transformers, and the
first run fetches the models from the Hugging Face hub."""

import argparse
import sys
from collections.abc import Callable, Iterable, Iterator
from importlib import resources
from pathlib import Path

import numpy as np
from PIL import Image

import snugrt
from bench.cpu import onnx_runtime
from bench.fleet.answers import Answer, relative_l2
from bench.fleet.cases import Array, Request
from bench.quantized.files import STATIC_SETTINGS, quantized
from bench.small_zoo import write_model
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
TRIAL_CROPS = 24
SETTINGS = ["qdq", "channels", "unsigned", "layers", "percentile"]

Classifier = Callable[[Request], Answer]


def export(repository: str, path: Path) -> None:
    import torch
    import transformers

    model = transformers.AutoModelForImageClassification.from_pretrained(
        repository, attn_implementation="eager", use_kernels=False
    )
    write_model(model.eval(), torch.zeros(1, 3, SIDE, SIDE), path)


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


def scores(classifier: Classifier, requests: Iterable[Request]) -> Array:
    """Less each crop's mean, which has no bearing on the class."""
    logits = np.concatenate([classifier(request)["logits"] for request in requests])
    centred: Array = logits - logits.mean(1, keepdims=True)
    return centred


def peer(path: Path, threads: int) -> Classifier:
    bound: Request = {}
    runner = onnx_runtime(path, bound, threads)

    def classify(request: Request) -> Answer:
        bound.update(request)
        return runner()

    return classify


def agreements(who: str, found: Array, expected: Array) -> int:
    count = int((found.argmax(1) == expected.argmax(1)).sum())
    distance = relative_l2(found, expected)
    print(f"    {who:28}{count:4} of {len(found)}, at a distance of {distance:.3f}", flush=True)
    return count


def measure(runtime: snugrt.Runtime, name: str, arguments: argparse.Namespace) -> bool:
    """Prints the model's rows, and says whether Snug did at least as well."""
    path = arguments.folder / f"{name}.trained.onnx"
    if not path.exists():
        export(MODELS[name][0], path)
    seen = list(crops(name, arguments.pictures[::2], arguments.calibration))
    engine = runtime.load(path, precision=arguments.precision, calibration=seen)
    assert engine.calibration is not None
    layers = engine.calibration.layers
    count = sum(layer.quantized for layer in layers)
    print(f"{name}: Snug has {count} of {len(layers)} layers in {engine.info.precision}")

    def judged(count: int = arguments.crops) -> Iterator[Request]:
        return crops(name, arguments.pictures[1::2], count)

    original = runtime.load(path, precision="fp32")
    expected = scores(original.run, judged(TRIAL_CROPS))
    agreements("Snug", scores(engine.run, judged(TRIAL_CROPS)), expected)
    distances = {}
    for form in arguments.settings:
        copy = quantized(path, form, seen)
        found = scores(peer(copy, runtime.device.threads), judged(TRIAL_CROPS))
        agreements(f"ONNX Runtime, {form}", found, expected)
        distances[form] = relative_l2(found, expected)
    best = min(distances, key=distances.__getitem__)
    expected = scores(original.run, judged())
    ours = agreements("Snug", scores(engine.run, judged()), expected)
    found = scores(peer(quantized(path, best, seen), runtime.device.threads), judged())
    return ours >= agreements(f"ONNX Runtime, {best}", found, expected)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="where the models are kept")
    parser.add_argument("--models", nargs="+", choices=MODELS, default=list(MODELS))
    parser.add_argument("--pictures", type=Path, nargs="+", help="default: scikit-image's")
    parser.add_argument("--calibration", type=int, default=32, help="crops to calibrate with")
    parser.add_argument("--crops", type=int, default=500, help="crops to judge by")
    parser.add_argument("--settings", nargs="+", choices=STATIC_SETTINGS, default=SETTINGS)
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
