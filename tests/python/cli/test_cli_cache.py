"""The snug program and the cache: origins, warnings, `snug cache`, the progress bar and Ctrl-C."""

import fcntl
import os
import re
import signal
import subprocess
from contextlib import suppress

import numpy as np
import pytest

from program import DEVICE, PROGRAM
from program import snug as snug
from support import node


def scaling(snug, factor=2):
    return snug.model(
        [node("Mul", "x c", "y")], {"x": np.ones(3)}, "y", {"c": np.full(3, factor, float)}
    )


def engines(snug, *flags):
    entries = snug.json("cache", "list", *flags)["entries"]
    return [entry for entry in entries if entry["kind"] == "engine"]


def test_the_second_load_comes_from_the_cache(snug):
    model = scaling(snug)
    assert snug.json("inspect", model, "--no-cache")["origin"] == "built"
    assert not engines(snug)
    assert "built in" in snug("inspect", model)
    assert "loaded from the cache in" in snug("inspect", model)
    assert snug.json("inspect", model)["origin"] == "cache"
    assert snug.json("inspect", model, "--cache-dir", "other")["origin"] == "built"


def test_list_and_prune(snug):
    assert snug("cache", "list", device=None) == f"{snug.cache}: 0 entries, 0 B\n"
    for factor in (2, 3):
        snug("inspect", scaling(snug, factor))
    first, second = engines(snug)
    assert first["bytes"] == os.path.getsize(first["path"])
    assert len(re.findall(r"^engine .* model\.onnx", snug("cache", "list"), re.MULTILINE)) == 2

    os.utime(first["path"], (1, 1))
    total = snug.json("cache", "list")["bytes"]
    pruned = snug.json("cache", "prune", "--cache-limit", total - 1)
    assert pruned["freed"] == first["bytes"]
    assert [entry["path"] for entry in engines(snug)] == [second["path"]]
    assert re.fullmatch(r"freed .*\n.*: 0 entries, 0 B\n", snug("cache", "prune"))
    assert snug.json("inspect", "model.onnx")["origin"] == "built"


def test_a_cache_that_cannot_be_written_costs_a_warning(snug):
    snug.write("file", b"")
    flags = ["--input", snug.array(np.ones(3)), "--output-dir", "out", "--cache-dir", "file/cache"]
    result = snug.call("run", scaling(snug), *flags)
    assert result.returncode == 0
    assert re.fullmatch(r"(snug: warning: .*file/cache.*\n)+", result.stderr.decode())
    assert np.load(snug.folder / "out" / "y.npy").tolist() == [2, 2, 2]


@pytest.fixture
def on_terminal(snug):
    """Starts the program with a terminal for standard error; gives it and a reader of that."""
    ours, theirs = os.openpty()
    processes = []

    def read(until=None):
        text = b""
        with suppress(OSError):
            while (until is None or until not in text) and (more := os.read(ours, 4096)):
                text += more
        return text.decode()

    def start(*arguments, terminal="xterm"):
        process = subprocess.Popen(
            [PROGRAM, *arguments, "--device", DEVICE],
            cwd=snug.folder,
            env=os.environ | {"TERM": terminal},
            stdout=subprocess.PIPE,
            stderr=theirs,
            preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
        )
        os.close(theirs)
        processes.append(process)
        return process, read

    yield start
    for process in processes:
        process.kill()
        process.communicate()
    os.close(ours)


def test_the_bar_rises_and_is_wiped(snug, on_terminal):
    process, read = on_terminal("build", scaling(snug), "-o", "e.snug")
    shown = read()
    shares = [int(share) for share in re.findall(r"\[#* *\] +(\d+)%", shown)]
    assert len(set(shares)) > 2 and shares == sorted(shares) and shares[-1] == 100
    assert "compiling" in shown and shown.endswith("\r\033[K")
    assert process.wait() == 0 and b"\033" not in process.stdout.read()


def test_a_dumb_terminal_gets_no_bar(snug, on_terminal):
    process, read = on_terminal("inspect", scaling(snug), terminal="dumb")
    assert (read(), process.wait()) == ("", 0)


def test_ctrl_c_cancels_a_build(snug, on_terminal):
    """The test plays another builder of the same engine, so that the program has to wait."""
    snug("inspect", scaling(snug))
    (entry,) = engines(snug)
    os.remove(entry["path"])
    with open(os.path.splitext(entry["path"])[0] + ".lock", "w") as lock:
        fcntl.lockf(lock, fcntl.LOCK_EX)
        process, read = on_terminal("build", "model.onnx", "-o", "e.snug")
        assert "waiting" in read(until=b"waiting")
        process.send_signal(signal.SIGINT)
        assert read().endswith("\r\033[Ksnug: cancelled\r\n")
    assert process.wait() == -signal.SIGINT
    assert not (snug.folder / "e.snug").exists()
    assert snug.json("inspect", "model.onnx")["origin"] == "built"
