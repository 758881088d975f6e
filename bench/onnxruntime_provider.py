"""What ONNX Runtime's session adds to snugrt's warm time, with host arrays in and out."""

import argparse
import json
import tempfile
from pathlib import Path
from typing import Any

import onnxruntime

import snugrt
from bench.fleet import answers, cases, rounds
from bench.timing import median_milliseconds

TARGET_MILLISECONDS = 0.2


def providers_that_ran(path: Path, request: Any, settings: dict[str, str]) -> list[str]:
    """The provider of each node, by ONNX Runtime's profiler, in a session that is not timed."""
    with tempfile.TemporaryDirectory() as folder:
        options = onnxruntime.SessionOptions()
        options.enable_profiling = True
        options.profile_file_prefix = f"{folder}/profile"
        session = snugrt.onnxruntime.session(path, options, **settings)
        session.run(None, request)
        events = json.loads(Path(session.end_profiling()).read_text())
    return [event["args"]["provider"] for event in events if "provider" in event.get("args", {})]


def compare(folder: Path, name: str, device: str, precision: str, seconds: float) -> str:
    path, shape = cases.model_path(folder, name), cases.usual_shape(name)
    request = cases.request(shape)
    settings = {"device": device, "precision": precision}
    engine = snugrt.Runtime(device).load(path, precision=precision)
    session = snugrt.onnxruntime.session(path, None, **settings)
    ran = providers_that_ran(path, request, settings)
    if ran != [snugrt.onnxruntime.NAME]:
        raise SystemExit(f"{name} did not run as one node of Snug's, but on {ran}")

    calls = {"snugrt": lambda: engine.run(request), "session": lambda: session.run(None, request)}
    rounds.warm_up(engine, calls["snugrt"])
    # A session cannot be asked whether it is tuned, so a first round is thrown away.
    median_milliseconds(calls, seconds)
    times = median_milliseconds(calls, seconds)

    expected = answers.reference(folder, name, shape)
    names = [output.name for output in session.get_outputs()]
    answers.require_close(
        name, dict(zip(names, session.run(None, request), strict=True)), expected, precision
    )
    answers.require_close(name, engine.run(request), expected, precision)
    return (
        f"{name} on {device} in {precision}: {times['session']:.3f} ms in ONNX Runtime "
        f"{onnxruntime.__version__} against {times['snugrt']:.3f} in snugrt, "
        f"{times['session'] - times['snugrt']:.3f} more (target: {TARGET_MILLISECONDS})"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="where bench.fleet.export puts the models")
    parser.add_argument("--model", default="resnet50")
    parser.add_argument("--device", default="cuda")
    parser.add_argument("--precision", default="fp16")
    parser.add_argument("--seconds", type=float, default=1.0, help="for each side")
    given = parser.parse_args()
    print(compare(given.folder, given.model, given.device, given.precision, given.seconds))


if __name__ == "__main__":
    main()
