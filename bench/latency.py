"""What a caller adds to resnet50's warm fp16 time on the GPU: a new size, or host arrays."""

import argparse
import random
import time
from pathlib import Path
from statistics import median

import snugrt
from bench.fleet import answers, cases, rounds
from bench.timing import median_milliseconds

NAME = "resnet50"
SIZES = 50


def new_sizes(runtime: snugrt.Runtime, folder: Path) -> str:
    """Each size then recurs, so that the tuner is at work while the later ones are timed."""
    engine = runtime.load(cases.model_path(folder, NAME), precision="fp16")
    engine.run(cases.request(cases.usual_shape(NAME)))
    generator = random.Random(0)
    heights, widths = (generator.sample(range(200, 701), SIZES) for _ in range(2))
    shapes = [(1, 3, height, width) for height, width in zip(heights, widths, strict=True)]
    images = [runtime.to_device(cases.pictures(shape)) for shape in shapes]
    times, found = [], []
    for image in images:
        start = time.perf_counter()
        outputs = engine.run({"image": image})
        times.append((time.perf_counter() - start) * 1000)
        found.append(answers.on_host(outputs))
        for _ in range(rounds.USUAL_REPEATS):
            engine.run({"image": image})
        time.sleep(0.04)
    for shape, answer in list(zip(shapes, found, strict=True))[:: SIZES // 2]:
        answers.require_close(str(shape), answer, answers.reference(folder, NAME, shape), "fp16")
    return (
        f"first request at {SIZES} new sizes: median {median(times):.2f} ms (target: 3), "
        f"worst {max(times):.2f} (target: 10), at size {times.index(max(times)) + 1}"
    )


def host_arrays(runtime: snugrt.Runtime, folder: Path) -> str:
    engine = runtime.load(cases.model_path(folder, NAME), precision="fp16")
    shape = cases.usual_shape(NAME)
    request = cases.request(shape)
    calls = {
        "device": rounds.device_context(runtime, engine, request).run,
        "host": lambda: engine.run(request),
    }
    for call in calls.values():
        rounds.warm_up(engine, call)
    times = median_milliseconds(calls, 0.5)
    answers.require_close(NAME, engine.run(request), answers.reference(folder, NAME, shape), "fp16")
    return (
        f"pageable arrays in and out: {times['host']:.3f} ms against {times['device']:.3f} on the "
        f"device, {times['host'] - times['device']:.3f} more (target: 0.15)"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="where bench.fleet.export puts the models")
    parser.add_argument("--cache-dir", help="an empty one gives the tuner the most to do")
    arguments = parser.parse_args()
    runtime = snugrt.Runtime("cuda", cache_dir=arguments.cache_dir)
    print(new_sizes(runtime, arguments.folder), flush=True)
    print(host_arrays(runtime, arguments.folder))


if __name__ == "__main__":
    main()
