"""The snug program's usage, its errors, and the build, inspect and bench commands."""

import re
from xml.etree import ElementTree

import numpy as np
import pytest

import snugrt
from program import snug as snug
from support import assert_close, make_graph, node, random, reference

SVG = "{http://www.w3.org/2000/svg}"
PROFILE = "x=1x3x8x8:1x3x16x16:4x3x32x32"


def network(snug, names=("x", "a", "b", "y")):
    first, second, third, last = names
    nodes = [
        node("Conv", [first, "w1"], [second], pads=[1] * 4, name=second),
        node("Conv", [second, "w2"], [third], pads=[1] * 4, name=third),
        node("Conv", [third, "w2"], [last], pads=[1] * 4, name=last),
    ]
    inputs = {first: (np.float32, ["batch", 3, "height", "width"])}
    return snug.model(
        nodes, inputs, [last], {"w1": random(16, 3, 3, 3), "w2": random(16, 16, 3, 3)}
    )


def two_inputs(snug):
    inputs = {"a": (np.float32, ["n", 1]), "b": (np.float32, [1, "m"])}
    return snug.model([node("Add", "a b", "y")], inputs, "y")


def test_version_and_help(snug):
    assert snug("--version", device=None) == f"snug {snugrt.__version__}\n"
    overview = snug("--help", device=None)
    own = {"run": "--labels", "build": "-o,", "inspect": "--svg", "bench": "--kernels"}
    for command, flag in own.items():
        text = snug(command, "--help")
        assert command in overview and "--budget" in text
        assert [other for other in own.values() if other in text] == [flag]


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("", "expected a command: run, build, inspect, bench, check, exec, serve or cache"),
        ("cache", "expected list or prune"),
        ("cache clear", "expected list or prune, not 'clear'"),
        ("cache list prune", "expected one action"),
        ("cache prune --cache-limit some", "'some' is not a size"),
        ("run m --loop-limit 0", "--loop-limit: expected a whole number"),
        ("walk", "unknown command 'walk'"),
        ("run", "expected a model"),
        ("run m n", "expected one model"),
        ("run m --colour", "unknown option '--colour'"),
        ("run m --fp16", "unknown option '--fp16': use --precision fp16"),
        ("--onnx=m --fp16", "snug exec --onnx=m"),
        ("run m -x", "unknown option '-x'"),
        ("run m --json", "unknown option '--json'"),
        ("run m --input", "--input needs a value"),
        ("run m --output-dir=", "--output-dir: expected DIR"),
        ("run m --top 3", "--top needs --labels"),
        ("run m --device tpu", "unknown device 'tpu'"),
        ("run m --precision int4", "unknown precision 'int4'"),
        ("run m --threads -1", "--threads: expected a whole number"),
        ("run m --threads 99999999999999999999", "--threads: expected a whole number"),
        ("run m --budget plenty", "'plenty' is not a size"),
        ("run m --budget 0", "above zero"),
        ("run m --size 0x5", "--size: expected a size"),
        ("run m --size 1x2x3", "--size: expected a size"),
        ("run m --mean 0,5", "--mean: expected one number, or three"),
        ("run m --mean 1,2,3,4", "--mean: expected one number, or three"),
        ("run m --mean nan", "--mean: expected one number, or three"),
        ("run m --std 1,0,1", "--std: expected numbers above zero"),
        ("run m --scale 1/0", "--scale: expected a number"),
        ("run m --layout chwn", "--layout: expected nchw|nhwc"),
        ("build m", "expected -o"),
        ("build m -o e --profile x=1:2", "expected NAME=MIN:OPT:MAX"),
        ("inspect m --json=yes", "--json takes no value"),
        ("inspect m --shape x=1,3", "--shape: expected"),
        ("inspect m --shape x=1x-3", "--shape: expected"),
        ("inspect m --shape x=99999999999999999999", "--shape: expected"),
        ("inspect m --shape x=1" + "x1" * 10, "up to 10 sizes"),
        ("bench m --runs 0", "--runs: expected a whole number"),
        ("bench m --runs 2 --seconds 1", "not both"),
    ],
)
def test_wrong_usage(snug, line, cause):
    assert cause in snug.fails(*line.split(), status=2, device=None)


def test_bad_models(snug):
    content = (snug.folder / network(snug)).read_bytes()
    assert "missing.onnx" in snug.fails("inspect", "missing.onnx")
    assert "break" in snug.fails("inspect", "line\nbreak")
    assert "truncated" in snug.fails("inspect", snug.write("half", content[: len(content) // 2]))
    assert "TensorRT plan" in snug.fails("run", snug.write("m.engine", b"ftrt" + bytes(100)))
    assert "empty" in snug.fails("bench", snug.write("nothing.onnx", b""))


def test_unsupported_operators_are_listed_together(snug):
    nodes = [node("Wobble", "x", "a"), node("Relu", "a", "b"), node("Wiggle", "b", "y")]
    message = snug.fails("inspect", snug.model(nodes, {"x": random(2)}, "y"))
    assert "Wobble" in message and "Wiggle" in message


@pytest.mark.parametrize(
    ("name", "array", "words"),
    [
        ("image", np.zeros((1, 3, 8, 8), np.float32), ["no input 'image'", "expected 'x'"]),
        ("x", np.zeros((1, 3, 8, 8)), ["'x'", "float64", "float32"]),
        ("x", np.zeros((3, 8, 8), np.float32), ["'x'", "expected rank 4", "[batch, 3, height"]),
        ("x", np.zeros((1, 4, 8, 8), np.float32), ["'x'", "1x4x8x8", "[batch, 3, height"]),
    ],
)
def test_wrong_inputs(snug, name, array, words):
    message = snug.fails("run", network(snug), "--input", f"{name}={snug.array(array)}")
    assert all(word in message for word in words), message


def test_missing_and_repeated_inputs(snug):
    model, file = two_inputs(snug), snug.array(random(1, 1))
    assert "'b' is missing" in snug.fails("run", model, "--input", f"a={file}")
    assert "one of 'a', 'b'" in snug.fails("run", model, "--input", file)
    assert "cannot open go\\x0ane.npy" in snug.fails("run", model, "--input", "a=go\nne.npy")
    assert "is a folder" in snug.fails("run", model, "--input", "a=.")
    assert "twice" in snug.fails("run", model, *["--input", f"a={file}"] * 2, status=2)


@pytest.mark.usefixtures("cpu_runtime")
def test_device_choice_is_explained(snug, monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    model = network(snug)
    cause = snug.fails("inspect", model, device="cuda").removeprefix("snug: ")
    assert re.search("cuda|driver|GPU", cause, re.IGNORECASE)
    text = snug("inspect", model, device=None)
    assert re.search("^device +cpu", text, re.MULTILINE) and f"no GPU: {cause}" in text


def test_failure_to_write_is_reported(snug):
    model, file = snug.identity(np.float32, [2]), snug.array(random(2))
    assert "expected a folder" in snug.fails("run", model, "--input", file, "--output-dir", file)
    assert "nowhere/" in snug.fails("build", model, "-o", "nowhere/e.snug")
    assert "No space" in snug.fails("inspect", model, "--svg", "/dev/full")
    with open("/dev/full", "w") as full:
        assert "standard output" in snug.fails("inspect", model, stdout=full)
    assert "the model itself" in snug.fails("build", model, "-o", f"./{model}", status=2)
    assert "the model itself" in snug.fails("inspect", model, "--svg", model, status=2)


def test_built_engine_runs_within_its_profiles(snug, device):
    model, x = network(snug), random(2, 3, 9, 11)
    expected = reference(snug.folder / model, {"x": x})["y"]
    flags = ["--profile", PROFILE, "--profile=x=1x3x64x64:1x3x64x64:1x3x64x64", "--precision=fp32"]
    assert "2 profiles" in snug("build", model, "-o", "e.snug", *flags, device=device)
    (snug.folder / model).unlink()

    run = ["run", "e.snug", "--input=x=x.npy", "--output-dir=a/b/"]
    snug.array(x)
    assert "median of 3" in snug(*run, "--repeat", 3, device=device)
    assert_close(np.load(snug.folder / "a/b/y.npy"), expected)
    snug.array(random(1, 3, 40, 40))
    assert "outside every profile" in snug.fails(*run, device=device)
    assert snug.json("inspect", "e.snug", device=device)["origin"] == "file"


def test_small_budget_gives_the_figures(snug):
    flags = ["--shape", "1x3x512x512", "--budget", "128KiB"]
    assert re.search(r"\d+ bytes", snug.fails("bench", network(snug), *flags))


def test_inspect_agrees_with_the_library(snug, cpu_runtime):
    model = network(snug)
    flags = ["--profile", PROFILE, "--shape", "x=1x3x9x8", "--shape=2x3x20x30"]
    report = snug.json("inspect", model, *flags)
    shape = ["batch", 3, "height", "width"]
    assert report["inputs"] == [{"name": "x", "dtype": "float32", "shape": shape}]
    assert report["outputs"][0]["shape"] == ["batch", 16, "height", "width"]
    assert report["nodes"]["imported"] == 3 and report["splits_batches"]
    assert report["profiles"] == [
        {"x": {"min": [1, 3, 8, 8], "opt": [1, 3, 16, 16], "max": [4, 3, 32, 32]}}
    ]

    memory, engine = report["memory"], cpu_runtime.load(snug.folder / model)
    rows = memory["shapes"] + memory["profiles"]
    assert [row["inputs"]["x"] for row in rows] == [[1, 3, 9, 8], [2, 3, 20, 30], [4, 3, 32, 32]]
    for row in rows:
        need = engine.memory_for(row["inputs"])
        assert (row["scratch"], row["live"]) == (need.scratch, need.live)
        assert row["weights"] == report["weights"] == need.weights
    assert memory["engine"]["scratch"] == rows[-1]["scratch"] > rows[0]["scratch"] > 0

    text = snug("inspect", model, *flags, "--graph")
    assert re.search(rf"profile 0 +x=4x3x32x32 +{rows[-1]['scratch'] / 1024:.1f} KiB", text)
    assert "x: float32 [batch, 3, height, width]" in text and "Conv" in text


def test_inspect_without_shapes(snug):
    model = network(snug)
    assert snug.json("inspect", model)["memory"] == {"shapes": [], "profiles": [], "engine": None}
    assert "--shape x=" in snug.fails("inspect", model, "--svg", "plan.svg")
    assert "--shape x=" in snug.fails("bench", model)


def test_a_repeated_name_starts_another_request(snug):
    flags = ["--shape", "a=2x1", "--shape", "b=1x3", "--shape", "b=1x4,a=5x1", "--shape", "a=6x1"]
    rows = snug.json("inspect", two_inputs(snug), *flags)["memory"]["shapes"]
    assert [(row["inputs"]["a"][0], row["inputs"]["b"][1]) for row in rows] == [
        (2, 3),
        (5, 4),
        (6, 4),
    ]


def test_plan_is_drawn_to_scale(snug, cpu_runtime):
    model, shapes = network(snug), {"x": (1, 3, 32, 32)}
    snug("inspect", model, "--shape", "1x3x32x32", "--svg", "plan.svg")
    engine = cpu_runtime.load(snug.folder / model)
    buffers, need = engine.plan(shapes).buffers, engine.memory_for(shapes)
    drawing = ElementTree.parse(snug.folder / "plan.svg")
    boxes = drawing.findall(f"{SVG}rect[@class='buffer']")
    tops, heights = (np.array([float(box.get(key)) for box in boxes]) for key in ["y", "height"])
    floor = (tops + heights).max()
    scale = need.live / (floor - float(drawing.find(f"{SVG}line[@id='lower-bound']").get("y1")))
    close = {"atol": need.live / 1000}
    np.testing.assert_allclose(heights * scale, [buffer.bytes for buffer in buffers], **close)
    offsets = [buffer.offset for buffer in buffers]
    np.testing.assert_allclose((floor - tops - heights) * scale, offsets, **close)


def test_a_tiled_plan_is_drawn_for_a_budget(snug):
    flags = [network(snug), "--shape", "1x3x512x512", "--svg", "plan.svg"]
    counts = []
    for budget in ("1GiB", "16MiB"):
        snug("inspect", *flags, "--budget", budget)
        drawing = ElementTree.parse(snug.folder / "plan.svg")
        counts.append(len(drawing.findall(f"{SVG}rect[@class='buffer']")))
        assert ("tiled" in drawing.find(f"{SVG}text[@font-size='16']").text) == (budget == "16MiB")
    assert counts[1] > 4 * counts[0]


def test_names_stay_text(snug):
    names = ('in:0,"a"=b', "</title><script>&amp;", "esc\x1b[31m\n\uffff", "bad-ÿ")
    model = snug.folder / network(snug, names)
    model.write_bytes(model.read_bytes().replace("ÿ".encode(), b"\xff\xc0"))
    flags = [model, "--profile", f"{names[0]}{PROFILE[1:]}", "--shape", f"{names[0]}=1x3x8x8"]

    report = snug.json("inspect", *flags, "--graph", "--svg", "plan.svg")
    assert report["inputs"][0]["name"] == names[0]
    assert report["outputs"][0]["name"] == "bad-\\xff\\xc0"
    drawing = ElementTree.parse(snug.folder / "plan.svg")
    assert any(names[1] in title.text for title in drawing.iter(f"{SVG}title"))
    text = snug("bench", *flags, "--runs", 1, "--kernels") + snug("inspect", *flags, "--graph")
    assert "esc\\x1b[31m\\x0a" in text and "\x1b" not in text


def test_bench_sorts_kernels_and_totals_them(snug):
    text = snug(
        "bench", network(snug), "--shape", "4x3x16x16", "--runs", 1, "--warmup", 0, "--kernels"
    )
    kernels, totals = [
        [line.split() for line in block.splitlines()[1:] if "%" in line]
        for block in text.split("\n\n")
        if block.split()[:2] == ["us", "share"]
    ]
    for rows in (kernels, totals):
        times = [float(row[0]) for row in rows]
        assert times == sorted(times, reverse=True)
    assert sorted(row[2] for row in totals) == sorted({row[2] for row in kernels})
    for time, _, operator in totals:
        parts = [float(row[0]) for row in kernels if row[2] == operator]
        assert float(time) == pytest.approx(sum(parts), abs=0.1 * len(parts))


@pytest.mark.parametrize("flags", [[], ["--host-tensors"]])
def test_bench_figures_agree(snug, device, flags):
    flags = [*flags, "--shape", "1x3x8x8", "--shape", "4x3x16x16", "--runs", 7, "--kernels"]
    report = snug.json("bench", network(snug), *flags, device=device)
    assert report["device"]["name"].startswith(device) and report["process_peak"] > 0
    for result, batch in zip(report["results"], [1, 4], strict=True):
        latency, memory = result["latency_ms"], result["memory"]
        ordered = [latency[key] for key in ["min", "p50", "p90", "p95", "p99", "max"]]
        assert result["runs"] == 7 and ordered == sorted(ordered) and ordered[0] > 0
        assert result["items_per_second"] == pytest.approx(batch * 1000 / latency["mean"], 1e-4)
        assert memory["peak"] >= memory["weights"] + memory["scratch"] > 0
        assert (memory["buffers"] > 0) == (device != "cpu" and "--host-tensors" not in flags)
        assert [kernel["op"] for kernel in result["kernels"]].count("Conv") == 3


def test_bench_takes_files_and_profiles(snug):
    model, file = network(snug), snug.array(random(2, 3, 5, 7))
    assert "x=2x3x5x7" in snug("bench", model, "--input", file, "--seconds", "0.01")
    assert "x=1x3x16x16" in snug("bench", model, "--profile", PROFILE, "--runs", 1)
    assert "disagree" in snug.fails("bench", model, "--input", file, "--shape", "1x3x5x7", status=2)
    assert "too large" in snug.fails("bench", model, "--shape", f"1x3x{2**40}x{2**40}")


def test_sizes_that_depend_on_data(snug, device):
    nodes = [node("Expand", "x shape", "wide"), node("Relu", "wide", "y")]
    model = snug.model(nodes, {"x": random(6), "shape": np.int64([1, 1])}, "y")
    report = snug.json("inspect", model, "--svg", "plan.svg", device=device)
    assert report["data_dependent"] and not report["memory"]["engine"]["complete"]
    assert snug.json("bench", model, "--runs", 2, device=device)["results"][0]["runs"] == 2


def positives(snug):
    nodes = [node("Relu", "x", "r"), node("NonZero", "r", "y")]
    return snug.model(nodes, {"x": (np.float32, ["n"])}, "y")


@pytest.mark.parametrize(("values", "places"), [([1, -1, 2], [[0, 2]]), ([-1, -1], [[]])])
def test_run_with_an_output_whose_size_depends_on_data(snug, device, values, places):
    flags = ["--input", snug.array(np.float32(values)), "--output-dir", "out", "--repeat", 2]
    assert f"y: int64 1x{len(places[0])}" in snug("run", positives(snug), *flags, device=device)
    assert np.load(snug.folder / "out" / "y.npy").tolist() == places


@pytest.mark.parametrize(("values", "count"), [([1, -1, 2], 2), ([-1, -1], 0)])
def test_bench_counts_waits_for_sizes(snug, device, values, count):
    flags = [positives(snug), "--input", snug.array(np.float32(values)), "--runs", 3, "--kernels"]
    (result,) = snug.json("bench", *flags, device=device)["results"]
    assert (result["waits_per_request"], result["outputs"]) == (1, {"y": [1, count]})
    assert re.search(r"waits +1 a request", snug("bench", *flags, device=device))
    flags = [snug.identity(np.float32, [2]), "--runs", 3]
    assert snug.json("bench", *flags, device=device)["results"][0]["waits_per_request"] == 0


def test_inspect_bounds_outputs_that_depend_on_data(snug):
    report = snug.json("inspect", positives(snug), "--shape", "x=7")
    assert report["data_dependent"]
    assert report["memory"]["shapes"][0]["output_bounds"] == {"y": [1, 7]}
    assert "y=[1, 7]" in snug("inspect", "model.onnx", "--shape", "x=7")
    inputs = {"x": np.ones(1), "shape": np.int64([1])}
    model = snug.model([node("Expand", "x shape", "y")], inputs, "y")
    assert snug.json("inspect", model)["memory"]["shapes"][0]["output_bounds"] == {"y": [None]}
    assert "y=[?]" in snug("inspect", model)


def test_loop_limit(snug):
    inputs = {"index": np.int64(0), "going": np.array(True), "sum": np.float32(0)}
    nodes = [node("Identity", "going", "still"), node("Add", "sum x", "next")]
    loop = node("Loop", ["count", "", "x"], "y", body=make_graph(nodes, inputs, "still next"))
    model = snug.model([loop], {"x": np.float32(0), "count": np.int64(0)}, "y")
    files = {"x": np.float32(1), "count": np.int64(5)}
    flags = [f"--input={name}={snug.array(value, name + '.npy')}" for name, value in files.items()]
    snug("run", model, *flags, "--loop-limit", 5, "--output-dir", "out")
    assert np.load(snug.folder / "out" / "y.npy") == 6
    assert "limit" in snug.fails("run", model, *flags, "--loop-limit", 4)


def test_serving_one_file_asks_for_its_folder(snug):
    assert "put the model in a folder" in snug.fails("serve", network(snug))


def test_fp32_nodes_are_named_one_by_one(snug):
    flags = [network(snug), "--precision", "fp16", "--fp32-node", "a"]
    snug("inspect", *flags, "--fp32-node", "b")
    assert "no,such" in snug.fails("inspect", *flags, "--fp32-node", "no,such")


def test_deterministic_runs_give_the_same_bits(snug, device):
    flags = [network(snug), "--input", snug.array(random(1, 3, 9, 9)), "--deterministic"]
    snug("run", *flags, "--output-dir", "once", device=device)
    snug("run", *flags, "--output-dir", "often", "--repeat", 9, "--no-cache", device=device)
    once, often = (np.load(snug.folder / name / "y.npy") for name in ("once", "often"))
    np.testing.assert_array_equal(once, often)
