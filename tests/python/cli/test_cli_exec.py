"""`snug exec`: trtexec's flags, as its users type them."""

import json
import re
import signal
import subprocess
from itertools import pairwise

import numpy as np
import pytest

from program import DEVICE, PROGRAM
from program import snug as snug
from support import node, random

BRIEFLY = ["--warmUp=0", "--duration=0"]


@pytest.fixture
def adder(snug):
    """Two inputs with awkward names."""
    inputs = {"in:0": (np.float32, ["n", 4]), "in,b": (np.float32, ["m", 4])}
    return "--onnx=" + snug.model([node("Add", list(inputs), ['y"'])], inputs, ['y"'])


def read(snug, name):
    return json.loads((snug.folder / name).read_text())


def figure(text, pattern):
    return float(re.search(pattern + r" (\S+)", text)[1])


@pytest.mark.parametrize(
    ("shapes", "expected"),
    [
        ("'in:0':3x4,'in,b':1x4", "in:0=3x4 in,b=1x4"),
        ('in:0:3x4,"in,b":3x4', "in:0=3x4 in,b=3x4"),
        ("*:2x4", "in:0=2x4 in,b=2x4"),
        ("in:0:5x4,'in*':1x4", "in:0=5x4 in,b=1x4"),
        ("*b:1x4,*:0:7x4,", "in:0=7x4 in,b=1x4"),
    ],
)
def test_names_take_quotes_colons_and_stars(snug, adder, shapes, expected):
    assert expected in snug("exec", adder, f"--shapes={shapes}", *BRIEFLY)


@pytest.mark.parametrize(
    ("flags", "rows"),
    [
        ("--minShapes=x:2x4 --optShapes=x:3x4 --maxShapes=x:8x4", (2, 3, 8)),
        ("--optShapes=x:3x4", (3, 3, 3)),
        ("--maxShapes=x:8x4", (1, 8, 8)),
        ("--minShapes=x:2x4 --maxShapes=x:8x4 --shapes=x:5x4", (2, 5, 8)),
        ("--optShapes=x:3x4 --shapes=x:6x4", (3, 3, 6)),
    ],
)
def test_a_saved_engine_has_the_completed_profile(snug, cpu_runtime, flags, rows):
    model = snug.identity(np.float32, ["n", 4])
    text = snug("exec", f"--onnx={model}", *flags.split(), "--saveEngine=a.plan", "--skipInference")
    assert "Throughput" not in text and text.endswith("&&&& PASSED snug exec\n")
    assert cpu_runtime.load(snug.folder / "a.plan").profiles == [{"x": tuple((n, 4) for n in rows)}]
    assert f"x={rows[1]}x4" in snug("exec", "--loadEngine=a.plan", *BRIEFLY)


def test_raw_inputs_give_the_exported_outputs(snug, adder, device):
    first, second = random(3, 4), random(3, 4)
    first[0, 0] = np.inf
    snug.write("a:1.bin", first.tobytes())
    snug.write("b.bin", second.tobytes())
    flags = ["--shapes=*:3x4", "--loadInputs=in:0:a:1.bin,'in,b':b.bin", "--exportOutput=o.json"]
    flags += ["--dumpOutput", "--dumpProfile", "--exportProfile=p.json", "--verbose"]
    text = snug("exec", adder, *flags, *BRIEFLY, device=device)
    (output,) = read(snug, "o.json")
    assert (output["name"], output["dimensions"], output["values"][0]) == ('y"', "3x4", None)
    np.testing.assert_array_equal(np.float32(output["values"][1:]), (first + second).ravel()[1:])
    assert '[I] y": (3x4)\n[I] inf ' in text and "=== Profile" in text and "Pointwise" in text
    assert sum(item["percentage"] for item in read(snug, "p.json")[1:]) == pytest.approx(100)


@pytest.mark.parametrize("transfers", [True, False])
def test_the_summary_is_that_of_the_exported_times(snug, adder, device, transfers):
    flags = ["--shapes=*:2x4", "--iterations=12", "--avgRuns=4", "--percentile=75", *BRIEFLY]
    flags += [
        "--useCudaGraph",
        "--exportTimes=t.json",
        *([] if transfers else ["--noDataTransfers"]),
    ]
    text = snug("exec", adder, *flags, device=device)
    times = read(snug, "t.json")
    latencies = [run["latencyMs"] for run in times]
    assert len(times) == 12 and text.count("Average on 4 runs") == 3
    assert figure(text, r"\] Latency:.* mean =") == pytest.approx(np.mean(latencies), rel=1e-3)
    expected = np.percentile(latencies, 75)
    assert figure(text, r"\] Latency:.*\(75%\) =") == pytest.approx(expected, rel=1e-3)
    seconds = (times[-1]["endD2hMs"] - times[0]["startH2dMs"]) / 1000
    assert figure(text, "Throughput:") == pytest.approx(12 / seconds, rel=1e-3)
    assert all(run["startEnqMs"] < run["endEnqMs"] <= run["endComputeMs"] for run in times)
    copies = transfers and device != "cpu"
    assert all((run["h2dMs"] > 0) == (run["d2hMs"] > 0) == copies for run in times)


def test_streams_overlap_after_the_warm_up(snug, adder, device):
    flags = ["--shapes=*:9000x4", "--infStreams=3", "--warmUp=20", "--duration=0.1"]
    snug("exec", adder, *flags, "--exportTimes=t.json", device=device)
    times = read(snug, "t.json")
    assert {run["stream"] for run in times} == {0, 1, 2}
    assert times[0]["startH2dMs"] >= 20 and max(run["endD2hMs"] for run in times) >= 120
    assert any(after["startH2dMs"] < run["endD2hMs"] for run, after in pairwise(times))


@pytest.mark.parametrize(
    ("flags", "precision", "ignored"),
    [
        ("--fp16 --int4 --workspace=4096 --useSpinWait", "fp16", "int4 workspace useSpinWait"),
        ("--best --bf16 --memPoolSize=workspace:2G --fp61", "fp16", "memPoolSize fp61 bf16"),
        ("--bf16 --timingCacheFile=t --threads", "bf16", "timingCacheFile"),
        ("--noTF32 --threads 1 --streams=2 --budget 1GiB", "fp32", ""),
    ],
)
def test_ignored_flags_are_named(snug, adder, open_runtime, flags, precision, ignored):
    open_runtime("test")
    result = snug.call("exec", adder, "--buildOnly", *flags.split(), device="test")
    assert result.returncode == 0 and f", {precision}: " in result.stdout.decode()
    assert re.findall(r"warning: ignoring --(\w+): \w", result.stderr.decode()) == ignored.split()


def test_what_is_assumed_is_said(snug, adder, cpu_runtime):
    warnings = snug.call("exec", adder, "--fp16", *BRIEFLY, device="cpu").stderr.decode()
    assert "ignoring --fp16: cpu computes in fp32" in warnings and "using 1x4" in warnings


@pytest.mark.parametrize(
    ("flags", "status", "words"),
    [
        ("--shapes=nobody:1x4", 1, "no input 'nobody'"),
        ("--shapes=*:1x-4", 2, "not '1x-4'"),
        ("--shapes=1x4", 2, "a name and a colon"),
        ("--shapes=*:9x4 --maxShapes=*:8x4 --optShapes=*:2x4", 1, "outside every profile"),
        ("--shapes=in:0:2x4,*:3x4 --infStreams=2", 1, "do not broadcast"),
        ("--shapes=*:2x4 --loadInputs=*:model.onnx", 1, "float32 2x4, which takes 32"),
        ("--infStreams=0", 2, "--infStreams: expected a whole number"),
        ("--duration=nan", 2, "--duration"),
        ("--saveEngine", 2, "expected a value"),
        ("--exportTimes=model.onnx", 2, "the model itself"),
    ],
)
def test_bad_flags_are_refused(snug, adder, flags, status, words):
    assert words in snug.fails("exec", adder, *flags.split(), status=status)


def test_a_device_number_means_a_gpu(snug, adder):
    assert re.search("cuda|CUDA|no GPU number 99", snug.fails("exec", adder, "--device=99"))


@pytest.mark.parametrize("start", [b"ftrt", b"\x07\x00\x99"])
def test_a_tensorrt_plan_is_refused(snug, start):
    plan = snug.write("model.engine", start + bytes(range(256)))
    assert "a TensorRT plan" in snug.fails("exec", f"--loadEngine={plan}")


def test_a_duration_of_minus_one_runs_until_interrupted(snug, adder):
    command = [PROGRAM, "exec", adder, "--device", DEVICE, "--shapes=*:2x4", "--duration=-1"]
    with subprocess.Popen(command, cwd=snug.folder, stdout=subprocess.PIPE, text=True) as process:
        assert "until Ctrl-C" in process.stdout.readline()
        with pytest.raises(subprocess.TimeoutExpired):
            process.wait(0.4)
        process.send_signal(signal.SIGINT)
        assert "Throughput:" in process.stdout.read() and process.wait() == 0
    assert "--duration" in snug.fails("exec", adder, "--duration=-2", status=2)
