"""`snug serve` beside a real Triton with Snug's backend, over gRPC; and shared memory's cost."""

import argparse
import os
import socket
import subprocess
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from multiprocessing.shared_memory import SharedMemory
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory

import numpy as np
from tritonclient.grpc import service_pb2

import snugrt
from bench.fleet import answers, cases, rounds
from bench.serve import client, grpc_client, server
from bench.serve.overhead import PICTURES, Ask, Case
from bench.timing import median_milliseconds

ROOT = Path(__file__).resolve().parents[2]
TRITON = Path(os.environ.get("SNUG_TRITON", ROOT / ".triton"), "pytriton/tritonserver/bin")
MODEL = "model"
LOCAL = "snugrt in this process"


def free_port() -> int:
    with socket.create_server((client.HOST, 0)) as probe:
        return int(probe.getsockname()[1])


@contextmanager
def real_triton(arguments: argparse.Namespace, repository: Path) -> Iterator[int]:
    """Gives its gRPC port. The backend and its modules are those beside the program."""
    port = free_port()
    with TemporaryDirectory(prefix="snug-backends-") as backends:
        Path(backends, "snug").symlink_to(Path(arguments.program).resolve().parent)
        command = [str(TRITON / "tritonserver"), f"--model-repository={repository}"]
        command += [f"--backend-directory={backends}", "--log-info=false"]
        command += [f"--backend-config=snug,precision={server.precision(arguments)}"]
        command += ["--allow-http=false", "--allow-metrics=false"]
        command += [f"--grpc-address={client.HOST}", f"--grpc-port={port}"]
        with subprocess.Popen(command) as process:
            try:
                while not is_listening(port):
                    if process.poll() is not None:
                        raise RuntimeError("Triton did not start")
                    time.sleep(0.1)
                yield port
            finally:
                process.terminate()


def is_listening(port: int) -> bool:
    with suppress(ConnectionError), socket.create_connection((client.HOST, port)):
        return True
    return False


def ask_between(case: Case, port: int, start: float, end: float, number: int) -> list[float]:
    """Asks from now on, and returns the times of the answers that came from `start` to `end`."""
    picture = number % PICTURES
    message = grpc_client.infer(MODEL, case.requests[picture])
    times = []
    with grpc_client.Connection(port) as connection:
        while (sent := time.monotonic()) < end:
            answer = connection.call(message)
            if start <= (now := time.monotonic()) < end:
                times.append((now - sent) * 1000)
            case.check(MODEL, picture, answer)
    return times


def throughput(arguments: argparse.Namespace, case: Case, ports: dict[str, int]) -> None:
    print(f"{f'{arguments.clients} clients over gRPC':32}{'requests/s':>12}{'p50, ms':>10}")
    for name, port in ports.items():
        # Many clients bring new batch sizes, which take a while to be tuned.
        start = time.monotonic() + 2 * arguments.seconds
        work = partial(ask_between, case, port, start, start + arguments.seconds)
        times: list[float] = sum(client.in_processes(work, arguments.clients), [])
        print(f"{name:32}{len(times) / arguments.seconds:12.0f}{median(times):10.2f}", flush=True)


def shared_memory_clients(stack: ExitStack, running: server.Server, case: Case) -> dict[str, Ask]:
    """The picture lies in a region, and the answer comes back in the reply."""
    image = case.requests[0]["image"]
    memory = SharedMemory(create=True, size=image.nbytes)
    stack.callback(memory.unlink)
    np.ndarray(image.shape, image.dtype, memory.buf)[...] = image
    region = {"key": f"/{memory.name}", "byte_size": image.nbytes}
    path = "/v2/systemsharedmemory/region/image/register"
    running.call(client.post(path, [client.text(region)]))

    place = {"shared_memory_region": "image", "shared_memory_byte_size": image.nbytes}
    described = client.describe("image", image)
    body = {
        "inputs": [described | {"parameters": place}],
        "parameters": {"binary_data_output": True},
    }
    http_message = [b"".join(client.post(client.infer_path(MODEL), [client.text(body)]))]
    http = stack.enter_context(client.Connection(running.port))

    request = service_pb2.ModelInferRequest(model_name=MODEL, inputs=[described])
    request.inputs[0].parameters["shared_memory_region"].string_param = "image"
    request.inputs[0].parameters["shared_memory_byte_size"].int64_param = image.nbytes
    grpc = stack.enter_context(grpc_client.Connection(running.grpc_port))
    return {
        "snug serve, HTTP, shared memory": lambda: http.call(http_message).tensors(),
        "snug serve, gRPC, shared memory": partial(grpc.call, request.SerializeToString()),
    }


def latency(
    arguments: argparse.Namespace, case: Case, running: server.Server, ports: dict[str, int]
) -> None:
    runtime = snugrt.Runtime(arguments.device, cache_dir=arguments.cache_dir)
    path = cases.model_path(arguments.folder, arguments.model)
    engine = runtime.load(path, precision=server.precision(arguments))
    message = grpc_client.infer(MODEL, case.requests[0])
    with ExitStack() as stack:
        calls: dict[str, Callable[[], answers.Answer]] = {
            LOCAL: partial(engine.run, case.requests[0])
        }
        rounds.warm_up(engine, calls[LOCAL])
        for name, port in ports.items():
            connection = stack.enter_context(grpc_client.Connection(port))
            calls[f"{name}, gRPC"] = partial(connection.call, message)
        calls |= shared_memory_clients(stack, running, case)
        median_milliseconds(calls, arguments.seconds / 4)
        times = median_milliseconds(calls, arguments.seconds / 4)
        for name, call in calls.items():
            case.check(name, 0, call())
    print(
        f"{'one request at a time':32}{'median, ms':>12}{'added':>8} (shared memory's target: 0.2)"
    )
    for name, milliseconds in times.items():
        print(f"{name:32}{milliseconds:12.3f}{milliseconds - times[LOCAL]:8.3f}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="where bench.fleet.export puts the models")
    server.add_options(parser, "cuda")
    parser.add_argument("--model", default="resnet50", choices=cases.ANY_SIZE, metavar="NAME")
    parser.add_argument("--clients", type=int, default=32)
    parser.add_argument("--seconds", type=float, default=2, help="for each throughput figure")
    arguments = parser.parse_args()
    case = Case(arguments)
    # An instance of `snug serve` has three runs in flight on a GPU, so Triton gets three instances.
    kind, count = ("KIND_CPU", 1) if arguments.device == "cpu" else ("KIND_GPU gpus: 0", 3)
    path = cases.model_path(arguments.folder, arguments.model)
    with server.empty_repository() as ours, server.empty_repository() as theirs:
        config = server.batching_config(32)
        server.add_model(ours, MODEL, path, config)
        instances = f'backend: "snug" instance_group {{ kind: {kind} count: {count} }}'
        server.add_model(theirs, MODEL, path, config + instances)
        with (
            server.Server(arguments, ours, "--allow-client-shm") as running,
            real_triton(arguments, theirs) as triton_port,
        ):
            ports = {"snug serve": running.grpc_port, "Triton": triton_port}
            # Clients are forked, which must come before this process starts any threads.
            throughput(arguments, case, ports)
            latency(arguments, case, running, ports)


if __name__ == "__main__":
    main()
