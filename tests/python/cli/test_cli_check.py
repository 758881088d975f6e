"""`snug check`: support, and the node at which a precision parts from fp32."""

import json
import shlex

import numpy as np
import pytest

from program import snug as snug
from support import TOLERANCES, make_graph, node, random

WIDTH = 16
X = {"x": (np.float32, [8, WIDTH])}


@pytest.fixture
def half(device):
    if device == "cpu":
        pytest.skip("the CPU has no fp16")
    return device


def check(snug, model, device, *flags):
    result = snug.call("check", model, "--precision", "fp16", "--json", *flags, device=device)
    found = json.loads(result.stdout)["comparison"]
    assert result.returncode == (0 if found["agrees"] else 1), result.stderr
    return found


def layers(snug, gains, names=None, tail=(), outputs=None):
    """A chain of products and Relus, each of which scales by about its gain."""
    nodes, constants, last = [], {}, "x"
    for i, gain in enumerate(gains):
        constants[f"w{i}"] = np.float32(gain * np.abs(random(WIDTH, WIDTH, seed=i)) * 1.25 / WIDTH)
        name = (names or {}).get(i, f"layer{i}")
        nodes += [
            node("MatMul", [last, f"w{i}"], f"m{i}", name=name),
            node("Relu", f"m{i}", f"r{i}"),
        ]
        last = f"r{i}"
    return snug.model([*nodes, *tail], X, outputs or last, constants)


def test_nodes_on_reference_kernels_are_named(snug, cpu_runtime):
    nodes = [node("Relu", "x", "d0", name="quick")]
    nodes += [node("CumProd", f"d{i} axis", f"d{i + 1}", name=f"scan{i}") for i in range(12)]
    model = snug.model(nodes, X, "d12", {"axis": np.int64(1)}, opset=26)
    listed = json.loads(snug.call("check", model, "--json", device="cpu").stdout)
    assert listed["reference_kernels"] == [{"node": f"scan{i}", "op": "CumProd"} for i in range(12)]
    text = snug.call("check", model, device="cpu").stdout.decode()
    assert "scan9 (CumProd) runs on a reference kernel" in text
    assert "so do 2 more" in text
    assert "quick" not in text


def test_every_missing_operator_is_named(snug):
    names = [f"AnOperatorThatNobodyHas{i}" for i in range(100)]
    nodes = [node(name, "x", name, domain="acme") for name in names]
    model = snug.model([*nodes, node(names[0], names, "y", domain="acme")], X, "y")
    result = snug.call("check", model, "--json")
    report = json.loads(result.stdout)
    assert (result.returncode, report["supported"], result.stderr.count(b"\n")) == (1, False, 1)
    counts = {item["name"]: item["nodes"] for item in report["unsupported_operators"]}
    assert counts == {f"acme.{name}": 1 + (name == names[0]) for name in names}
    text = snug.call("check", model).stdout.decode()
    assert f"acme.{names[-1]}, in 1 node" in text and "ONNX Runtime's provider" in text


def test_other_refusals_give_their_reason(snug):
    result = snug.call("check", snug.model([node("Relu", "x", "y")], X, "y", opset=6), "--json")
    assert result.returncode == 1 and "opset 6" in json.loads(result.stdout)["reason"]
    assert "absent.onnx" in snug.fails("check", "absent.onnx")


def test_nothing_is_called_compared_that_was_not(snug, cpu_runtime):
    model = snug.identity(np.float32, ["n"])
    report = snug.json("check", model)
    assert report["supported"] and report["comparison"] is None and "--shape" in report["reason"]
    assert "--shape" in snug.fails("check", model, "--precision", "fp16")
    text = snug("check", model, "--precision", "fp16", "--shape", "x=3", device="cpu")
    assert "not compared: it runs, but cpu has no fp16" in text


def test_a_sound_model_agrees_until_the_tolerance_is_tightened(snug, half):
    model = layers(snug, [1, 1, 1])
    found = check(snug, model, half)
    assert found["agrees"] and found["tolerance"] == TOLERANCES["fp16"] and found["builds"] == 2
    assert 0 < found["outputs"][0]["error"] < TOLERANCES["fp16"]
    first = check(snug, model, half, "--tolerance", "1e-6")["first"]
    assert (first["node"], first["verdict"]) == ("layer0", "error") and first["error"] > 1e-6


@pytest.mark.parametrize(("name", "window"), [("it's /a b", "1MiB"), ("", "1100")])
def test_an_overflow_is_traced_and_the_hint_mends_it(snug, half, name, window):
    model = layers(snug, [1, 1000, 1000, 1e-3, 1e-3, 1], {2: name})
    found = check(snug, model, half, "--window", window)
    first = found["first"]
    assert found["outputs"][0]["verdict"] == first["verdict"] == "overflow"
    assert (first["node"], first["op"]) == (name or "m2", "MatMul") and first["largest"] > 65504
    advice = shlex.split(found["hint"].removeprefix("the outputs agree with"))
    assert advice[1::2] == found["fp32_nodes"] == [name or "m2", "r2", "layer3"]
    assert check(snug, model, half, *advice)["agrees"]


def test_builds_do_not_grow_with_the_model(snug, half):
    model = layers(snug, [1] * 40 + [1000, 1000, 1e-3, 1])
    found = check(snug, model, half, "--input", snug.array(np.ones((8, WIDTH), np.float32)))
    assert (found["first"]["node"], found["builds"]) == ("layer41", 6)


def test_an_overflow_that_fusion_avoids_is_not_blamed(snug, half):
    """Exposed, `hidden` overflows; fused with its Relu, it is never stored."""
    eye = np.eye(WIDTH, dtype=np.float32)
    weights = {"up": 1000 * eye, "down": eye / 1000, "both": np.hstack([eye, -60000 * eye])}
    weights["back"] = np.vstack([eye, eye])
    nodes = [
        node("MatMul", "x up", "a"),
        node("MatMul", "a both", "b", name="hidden"),
        node("Relu", "b", "c"),
        node("MatMul", "c back", "d"),
        node("Abs", "d", "e"),
        node("MatMul", "e up", "f", name="guilty"),
        node("MatMul", "f down", "y"),
    ]
    assert check(snug, snug.model(nodes, X, "y", weights), half)["first"]["node"] == "guilty"


def test_a_size_that_depends_on_data_is_traced_to_its_choice(snug, half):
    """fp16 rounds one element across the threshold. The sequence must not upset the search."""
    x = np.ones((8, WIDTH), np.float32)
    x[0, 0] = 1.0002
    nodes = [
        node("MatMul", "x eye", "m"),
        node("SequenceConstruct", "m", "list"),
        node("ConcatFromSequence", "list", "n", axis=0),
        node("Greater", "n limit", "above"),
        node("NonZero", "above", "y", name="pick"),
    ]
    constants = {"eye": np.eye(WIDTH, dtype=np.float32), "limit": np.float32(1.0001)}
    found = check(snug, snug.model(nodes, X, "y", constants), half, "--input", snug.array(x))
    first = found["first"]
    assert (first["node"], first["verdict"], found["fp32_nodes"]) == ("pick", "choice", [])
    assert (first["shape"], first["fp32_shape"]) == ([2, 0], [2, 1])


def test_a_nan_that_fp32_has_too_is_no_parting(snug, half):
    model = layers(snug, [1, 1], tail=[node("Neg", "r1", "n"), node("Sqrt", "n", "y")], outputs="y")
    found = check(snug, model, half)
    assert found["agrees"] and found["outputs"][0]["fp32_overflows"] == 8 * WIDTH


@pytest.mark.parametrize("op", ["If", "Loop"])
def test_pinning_a_branch_or_a_loop_mends_an_overflow_deep_inside(snug, half, op):
    # The last layer writes float32, so the overflow must come before it.
    steps = [node("MatMul", "x w", "a"), node("Relu", "a", "b"), node("MatMul", "b w", "large")]
    steps += [node("Relu", "large", "kept"), node("MatMul", "kept w", "c")]

    def branch(condition, output, nodes, result):
        other = make_graph([node("Neg", "x", f"no_{output}")], {}, f"no_{output}")
        taken = make_graph(nodes, {}, result)
        return node("If", condition, output, then_branch=taken, else_branch=other)

    inner = branch("go", "d", steps, "c")
    if op == "If":
        outer = branch("go", "y", [inner], "d")
    else:
        counted = {"i": (np.int64, []), "on": (np.bool_, [])}
        body = make_graph([node("Identity", "on", "again"), inner], counted, "again d")
        outer = node("Loop", ["twice", ""], "y", body=body)
    constants = {"w": np.full((WIDTH, WIDTH), 300, np.float32), "twice": np.int64(2)}
    found = check(snug, snug.model([outer], X | {"go": (np.bool_, [])}, "y", constants), half)
    assert (found["first"]["op"], found["fp32_nodes"]) == (op, ["y"])


def test_a_failure_says_which_input_was_made_up(snug):
    inputs = {"x": (np.float32, [1]), "place": (np.int64, [])}
    model = snug.model([node("Gather", "x place", "y")], inputs, "y")
    assert "'place' was filled with ones" in snug.fails("check", model)
    assert "ones" not in snug.fails("check", model, "--input", "place=" + snug.array(np.int64(1)))


def test_axes_of_one_name_need_one_shape(snug):
    inputs = {"x": (np.float32, ["n", "t"]), "mask": (np.float32, ["n", 1, "t"])}
    model = snug.model([node("Add", "x mask", "y")], inputs, "y")
    for command in ("check", "inspect"):
        assert "x=2x5 mask=2x1x5" in snug(command, model, "--shape", "x=2x5")
    assert "mask=3x1x4" in snug("check", model, "--input", "x=" + snug.array(random(3, 4)))
    assert "mask=1x1x1" in snug("check", model, "--shape", "x=2x5,mask=1x1x1")
    assert "mask=2x1x5" in snug("exec", model, "--shapes=x:2x5", "--duration=0", "--warmUp=0")
    text = snug("bench", model, "--shape", "x=2x5", "--shape", "x=3x7", "--runs", 1)
    assert "mask=2x1x5" in text and "mask=3x1x7" in text

    unnamed = dict.fromkeys(inputs, (np.float32, [None]))
    model = snug.model([node("Add", "x mask", "y")], unnamed, "y")
    assert "--shape mask=" in snug.fails("bench", model, "--shape", "x=2")
