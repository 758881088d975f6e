"""What the server adds to one request's time, and what batching gives many clients."""

import argparse
import time
from collections.abc import Callable
from contextlib import ExitStack
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from statistics import median

import snugrt
from bench.fleet import answers, cases, rounds
from bench.serve import client, server
from bench.timing import median_milliseconds

CONFIGS = {"batched": server.batching_config(32), "unbatched": server.UNBATCHED_CONFIG}
PICTURES = 3

# Sends one request, and returns the answer.
Ask = Callable[[], answers.Answer]


class Case:
    """A few pictures of the usual size. Clients take different ones, so that a mix-up shows."""

    def __init__(self, arguments: argparse.Namespace) -> None:
        shape = (PICTURES, *cases.usual_shape(arguments.model)[1:])
        self.requests = [{"image": row[None]} for row in cases.pictures(shape)]
        self._logits = answers.reference(arguments.folder, arguments.model, shape)["logits"]
        self._precision = server.precision(arguments)

    def check(self, what: str, picture: int, answer: answers.Answer) -> None:
        expected = {"logits": self._logits[picture][None]}
        answers.require_close(what, answer, expected, self._precision)


def lean_client(stack: ExitStack, port: int, model: str, request: cases.Request) -> Ask:
    connection = stack.enter_context(client.Connection(port))
    message = client.infer(model, request)
    return lambda: connection.call(message).tensors()


def triton_client(stack: ExitStack, port: int, model: str, request: cases.Request) -> Ask:
    from tritonclient import http

    connection = stack.enter_context(http.InferenceServerClient(f"{client.HOST}:{port}"))
    image = http.InferInput("image", request["image"].shape, "FP32")
    image.set_data_from_numpy(request["image"])
    return lambda: {"logits": connection.infer(model, [image]).as_numpy("logits")}


def latency(arguments: argparse.Namespace, case: Case, port: int) -> None:
    runtime = snugrt.Runtime(arguments.device, cache_dir=arguments.cache_dir)
    path = cases.model_path(arguments.folder, arguments.model)
    engine = runtime.load(path, precision=server.precision(arguments))
    request = case.requests[0]
    with ExitStack() as stack:
        calls: dict[str, Ask] = {"snugrt in this process": partial(engine.run, request)}
        rounds.warm_up(engine, calls["snugrt in this process"])
        for model in CONFIGS:
            calls[f"lean client, {model}"] = lean_client(stack, port, model, request)
        if find_spec("tritonclient"):
            calls["tritonclient, batched"] = triton_client(stack, port, "batched", request)
        else:
            print("tritonclient is not installed")
        # The server tunes a recurring shape in the background.
        median_milliseconds(calls, arguments.seconds / 4)
        times = median_milliseconds(calls, arguments.seconds / 4)
        for name, call in calls.items():
            case.check(name, 0, call())
    print(f"{'one request at a time':28}{'median, ms':>12}{'added':>8} (target: 0.5)")
    for name, milliseconds in times.items():
        print(f"{name:28}{milliseconds:12.3f}{milliseconds - times['snugrt in this process']:8.3f}")


def ask_between(
    case: Case, port: int, model: str, start: float, end: float, number: int
) -> list[float]:
    """Asks from now on, and returns the times of the answers that came from `start` to `end`."""
    picture = number % PICTURES
    times = []
    with ExitStack() as stack:
        ask = lean_client(stack, port, model, case.requests[picture])
        while (sent := time.monotonic()) < end:
            answer = ask()
            if start <= (now := time.monotonic()) < end:
                times.append((now - sent) * 1000)
            case.check(model, picture, answer)
    return times


def throughput(arguments: argparse.Namespace, case: Case, running: server.Server) -> None:
    print(
        f"{'model':12}{'clients':>8}{'requests/s':>12}{'p50, ms':>10}{'mean batch':>12}"
        f"{'server cores':>14}{'speed-up':>10} (target: 3, batched)"
    )
    for model in CONFIGS:
        alone = 0.0
        for clients in (1, arguments.clients):
            # Many clients bring new batch sizes, which take a while to be tuned.
            is_new = clients > 1 and model == "batched"
            warming = arguments.seconds * (2 if is_new else 0.25)
            before, busy = running.rows_and_runs(), running.cpu_seconds()
            start = time.monotonic() + warming
            work = partial(ask_between, case, running.port, model, start, start + arguments.seconds)
            times: list[float] = sum(client.in_processes(work, clients), [])
            cores = (running.cpu_seconds() - busy) / (warming + arguments.seconds)
            rows, runs = (
                now - then for now, then in zip(running.rows_and_runs(), before, strict=True)
            )
            if not times:
                raise ValueError(f"no answer came within {arguments.seconds} s: raise --seconds")
            rate = len(times) / arguments.seconds
            alone = alone or rate
            print(
                f"{model:12}{clients:8}{rate:12.0f}{median(times):10.2f}{rows / runs:12.1f}"
                f"{cores:14.1f}{rate / alone:10.2f}",
                flush=True,
            )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="where bench.fleet.export puts the models")
    server.add_options(parser, "cuda")
    parser.add_argument("--model", default="resnet50", choices=cases.ANY_SIZE, metavar="NAME")
    parser.add_argument("--clients", type=int, default=32)
    parser.add_argument("--seconds", type=float, default=2, help="for each throughput figure")
    arguments = parser.parse_args()
    case = Case(arguments)
    path = cases.model_path(arguments.folder, arguments.model)
    with server.empty_repository() as repository:
        for model, config in CONFIGS.items():
            server.add_model(repository, model, path, config)
        with server.Server(arguments, repository) as running:
            # Clients are forked, which must come before this process starts a runtime's threads.
            throughput(arguments, case, running)
            latency(arguments, case, running.port)


if __name__ == "__main__":
    main()
