"""Makes a model repository, starts `snug serve` on it, and reads the server's figures."""

import argparse
import os
import re
import subprocess
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

from bench.serve import client

PROGRAM = Path(__file__).resolve().parents[2] / "build" / "snug"
# Without a batch axis, each request runs alone.
UNBATCHED_CONFIG = "max_batch_size: 0\n"


def add_options(parser: argparse.ArgumentParser, device: str) -> None:
    parser.add_argument("--device", default=device)
    parser.add_argument("--cache-dir")
    parser.add_argument("--program", default=os.environ.get("SNUG_PROGRAM", PROGRAM))


def precision(arguments: argparse.Namespace) -> str:
    return "fp32" if arguments.device == "cpu" else "fp16"


def batching_config(largest: int, delay_microseconds: int = 0) -> str:
    return (
        f"max_batch_size: {largest}\n"
        f"dynamic_batching {{ max_queue_delay_microseconds: {delay_microseconds} }}\n"
    )


@contextmanager
def empty_repository() -> Iterator[Path]:
    with TemporaryDirectory(prefix="snug-repository-") as folder:
        yield Path(folder)


def add_model(repository: Path, name: str, model: Path | bytes, config: str) -> None:
    path = repository / name / "1" / "model.onnx"
    path.parent.mkdir(parents=True)
    if config:
        (repository / name / "config.pbtxt").write_text(config)
    if isinstance(model, bytes):
        path.write_bytes(model)
    else:
        path.symlink_to(model.resolve())


class Server:
    """Entering waits until every model is ready. Leaving requires a clean exit on SIGTERM."""

    def __init__(self, arguments: argparse.Namespace, repository: Path, *flags: str) -> None:
        self._command = [arguments.program, "serve", repository, "--port", "0", *flags]
        self._command += ["--grpc-port", "0"]
        self._command += ["--device", arguments.device, "--precision", precision(arguments)]
        if arguments.cache_dir:
            self._command += ["--cache-dir", arguments.cache_dir]

    def __enter__(self) -> "Server":
        start = time.monotonic()
        self._process = subprocess.Popen(self._command, stdout=subprocess.PIPE, text=True)
        try:
            self.port, self.grpc_port = self._read_ports()
            self._require_models()
        except BaseException:
            self._process.kill()
            raise
        self.loading = time.monotonic() - start
        return self

    def __exit__(self, *_: object) -> None:
        self._process.terminate()
        try:
            self._process.communicate(timeout=60)
        finally:
            self._process.kill()
        if self._process.returncode != 0:
            raise RuntimeError(f"the server ended with status {self._process.returncode}")

    def _read_ports(self) -> tuple[int, int]:
        for line in self._process.stdout or ():
            if found := re.findall(rf"{re.escape(client.HOST)}:(\d+)", line):
                return int(found[0]), int(found[1])
        raise RuntimeError("the server did not start")

    def _require_models(self) -> None:
        index = self.call(client.post("/v2/repository/index")).document()
        if broken := [model for model in index if model["state"] != "READY"]:
            raise RuntimeError(f"models did not load: {broken}")

    def call(self, message: client.Message) -> client.Reply:
        with client.Connection(self.port) as connection:
            return connection.call(message)

    def metric(self, name: str) -> float:
        """The sum over its labels."""
        text = self.call(client.get("/metrics")).text()
        values = re.findall(rf"^{name}(?:{{.*}})? (\S+)$", text, re.MULTILINE)
        if not values:
            raise ValueError(f"the server has no metric {name}")
        return sum(map(float, values))

    def rows_and_runs(self) -> tuple[float, float]:
        return self.metric("nv_inference_count"), self.metric("nv_inference_exec_count")

    def _proc(self, name: str) -> Path:
        return Path(f"/proc/{self._process.pid}/{name}")

    def count(self, folder: str) -> int:
        """Of descriptors ("fd") or threads ("task")."""
        return len(os.listdir(self._proc(folder)))

    def status_mib(self, field: str) -> float:
        """Not a number where the kernel lacks the field."""
        found = re.search(rf"{field}:\s*(\d+)", self._proc("status").read_text())
        return float(found[1] if found else "nan") / 1024

    def cpu_seconds(self) -> float:
        user, system = self._proc("stat").read_text().rpartition(")")[2].split()[11:13]
        return (int(user) + int(system)) / os.sysconf("SC_CLK_TCK")
