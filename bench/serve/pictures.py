"""Clients that send 1080p JPEGs, beside clients that decode and resize them with Pillow."""

import argparse
import io
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from functools import partial
from pathlib import Path

import numpy as np
from PIL import Image

from bench.fleet import cases
from bench.fleet.cases import Array, Request
from bench.serve import client, server

MODEL = "model"
SIDE = 224
MEAN = np.array([0.485, 0.456, 0.406], np.float32)
DEVIATION = np.array([0.229, 0.224, 0.225], np.float32)
OPTIONS = f"size={SIDE} mean={','.join(map(str, MEAN))} std={','.join(map(str, DEVIATION))}"
# Pillow rounds each pixel to 8 bits twice, and the server does not.
TOLERANCE = 0.05

# Takes a tensor or a file, and gives the outputs.
Sender = Callable[[Array | bytes], Request]


def photograph(seed: int) -> bytes:
    """Smooth shapes under a fine grain, which compress about as a photograph does."""
    generator = np.random.default_rng(seed)
    coarse = Image.fromarray(generator.integers(0, 256, (27, 48, 3), np.uint8))
    smooth = np.asarray(coarse.resize((1920, 1080), Image.Resampling.BICUBIC))
    grain = generator.normal(0, 8, (1080, 1920, 1))
    file = io.BytesIO()
    Image.fromarray(np.clip(smooth + grain, 0, 255).astype(np.uint8)).save(file, "JPEG")
    return file.getvalue()


def as_floats(file: bytes) -> Array:
    image = Image.open(io.BytesIO(file)).resize((SIDE, SIDE), Image.Resampling.BILINEAR)
    tensor: Array = (np.asarray(image, np.float32) / np.float32(255) - MEAN) / DEVIATION
    return tensor.transpose(2, 0, 1)[None]


def as_file(file: bytes) -> bytes:
    return file


KINDS: dict[str, Callable[[bytes], Array | bytes]] = {
    "Pillow, then floats": as_floats,
    "JPEG files": as_file,
}


@contextmanager
def over_grpc(running: server.Server) -> Iterator[Sender]:
    from bench.serve import grpc_client

    with grpc_client.Connection(running.grpc_port) as connection:
        yield lambda image: connection.call(
            grpc_client.infer_files(MODEL, "image", [image])
            if isinstance(image, bytes)
            else grpc_client.infer(MODEL, {"image": image})
        )


@contextmanager
def over_http(running: server.Server) -> Iterator[Sender]:
    with client.Connection(running.port) as connection:
        yield lambda image: connection.call(
            client.infer_files(MODEL, "image", [image])
            if isinstance(image, bytes)
            else client.infer(MODEL, {"image": image})
        ).tensors()


def count_between(
    prepare: Callable[[bytes], Array | bytes],
    files: list[bytes],
    connect: Callable[[], AbstractContextManager[Sender]],
    start: float,
    end: float,
    number: int,
) -> tuple[int, Array]:
    """The answers that came from `start` to `end`, and the last of all."""
    count = 0
    with connect() as send:
        while True:
            logits = send(prepare(files[number % len(files)]))["logits"]
            if (now := time.monotonic()) >= end:
                return count, logits
            count += now >= start


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="where bench.fleet.export puts the models")
    server.add_options(parser, "cuda")
    parser.add_argument("--model", default="resnet50", choices=cases.ANY_SIZE, metavar="NAME")
    parser.add_argument("--clients", type=int, default=32)
    parser.add_argument("--seconds", type=float, default=2, help="for each figure")
    parser.add_argument("--http", action="store_true", help="in place of gRPC")
    arguments = parser.parse_args()
    files = [photograph(seed) for seed in range(3)]
    parameter = f'parameters {{ key: "picture:image" value {{ string_value: "{OPTIONS}" }} }}'
    rates, costs, logits = {}, {}, {}
    with server.empty_repository() as repository:
        path = cases.model_path(arguments.folder, arguments.model)
        server.add_model(repository, MODEL, path, server.batching_config(32) + parameter)
        with server.Server(arguments, repository) as running:
            connect = partial(over_http if arguments.http else over_grpc, running)
            for name, prepare in KINDS.items():
                start = time.monotonic() + arguments.seconds
                end = start + arguments.seconds
                work = partial(count_between, prepare, files, connect, start, end)
                spent, (served, _) = running.cpu_seconds(), running.rows_and_runs()
                results = client.in_processes(work, arguments.clients)
                served = running.rows_and_runs()[0] - served
                costs[name] = 1000 * (running.cpu_seconds() - spent) / served
                rates[name] = sum(count for count, _ in results) / arguments.seconds
                logits[name] = np.concatenate([last for _, last in results])
    expected, found = logits.values()
    if (error := np.linalg.norm(found - expected) / np.linalg.norm(expected)) > TOLERANCE:
        raise ValueError(f"the two kinds of client got answers that differ by {error:.3f}")
    title = f"{len(files[0]) >> 10} KiB a file"
    print(f"{title:24}{'server CPU, ms':>16}{'pictures/s':>12}{'ratio':>8} (target: 2)")
    for name, rate in rates.items():
        print(f"{name:24}{costs[name]:16.2f}{rate:12.0f}{rate / rates['Pillow, then floats']:8.2f}")


if __name__ == "__main__":
    main()
