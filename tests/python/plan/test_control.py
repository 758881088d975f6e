"""If, Loop, Scan and sequences; the waits that they cost; and precision around boxes."""

import numpy as np
import pytest
from onnx import TensorProto, helper

import snugrt
from support import (
    assert_close,
    check_model,
    ints,
    load,
    make_graph,
    make_model,
    node,
    random,
    relative_l2,
)

FLOATS = (np.float32, None)
COUNTED = {"i": (np.int64, []), "go": (np.bool_, [])}


def trips(count):
    return np.array(count, np.int64)


def loop(inputs, outputs, nodes, carried, results):
    """A Loop whose body has the inputs `i`, `go` and those in `carried`."""
    body = make_graph(nodes, COUNTED | {name: FLOATS for name in carried.split()}, results)
    return node("Loop", inputs, outputs, body=body)


def waits_of(engine, inputs):
    before = engine.stats().size_waits
    engine.run(inputs)
    return engine.stats().size_waits - before


def keep_going():
    return node("Identity", "go", "again")


def running_sum():
    nodes = [keep_going(), node("Add", "s x", "t"), node("Mul", "t t", "square")]
    inputs = {"n": trips(1), "x": random(2, 3)}
    summed = loop(["n", "", "x"], "y squares", nodes, "s", "again t square")
    return make_model([summed], inputs, "y squares", dynamic=True)


@pytest.mark.parametrize("fusion", [True, False])
def test_loop_carries_a_value_and_stacks_its_scan_output(runtime, fusion):
    requests = [{"n": trips(n), "x": random(rows, 3)} for n, rows in [(1, 2), (5, 4), (400, 1)]]
    check_model(runtime, running_sum(), *requests, fusion=fusion)


def test_loop_that_never_runs_gives_its_inputs_and_an_empty_stack(runtime):
    x = random(2, 3)
    outputs = load(runtime, running_sum()).run({"n": trips(0), "x": x})
    assert_close(outputs["y"], x)
    assert outputs["squares"].shape == (0, 2, 3)


def doubling_while_below():
    nodes = [
        node("Add", "s s", "t"),
        node("ReduceSum", "t", "total", keepdims=0),
        node("Less", "total bound", "again"),
    ]
    inputs = {"x": random(100), "bound": np.array(1, np.float32)}
    doubled = loop(["", "yes", "x"], "y totals", nodes, "s", "again t total")
    return make_model([doubled], inputs, "y totals", {"yes": True})


def test_loop_stops_when_the_device_says_so(runtime):
    x = np.full(100, 0.01, np.float32)
    requests = [{"x": x, "bound": np.array(bound, np.float32)} for bound in (0, 100, 1e6, 100)]
    check_model(runtime, doubling_while_below(), *requests)


def test_runaway_loop_is_an_error_and_the_engine_goes_on(runtime):
    engine = load(runtime, doubling_while_below(), loop_limit=300)
    bound = np.array(100, np.float32)
    with pytest.raises(snugrt.Error, match="loop limit of 300"):
        engine.run({"x": np.zeros(100, np.float32), "bound": bound})
    assert engine.run({"x": np.ones(100, np.float32), "bound": bound})["totals"].tolist() == [200]


def test_loop_limit_allows_exactly_that_many_iterations(runtime):
    engine = load(runtime, running_sum(), loop_limit=3)
    assert len(engine.run({"n": trips(3), "x": random(1, 1)})["squares"]) == 3
    with pytest.raises(snugrt.Error, match="loop limit of 3"):
        engine.run({"n": trips(4), "x": random(1, 1)})


def test_default_limit_stops_an_endless_loop_that_collects(cpu_runtime):
    with pytest.raises(snugrt.Error, match="loop limit of 100000"):
        load(cpu_runtime, running_sum()).run({"n": trips(2**62), "x": random(1, 1)})


def test_carried_values_may_swap_and_change_shape(runtime):
    nodes = [keep_going(), node("Concat", "b a", "longer", axis=0), node("Identity", "a", "old")]
    nodes += [node("Shape", "a", "size")]
    inputs = {"n": trips(1), "x": random(2), "z": random(3)}
    swapped = loop(["n", "", "x", "z"], "p q sizes", nodes, "a b", "again longer old size")
    model = make_model([swapped, node("Shape", "p", "last")], inputs, "p q sizes last")
    check_model(runtime, model, *[inputs | {"n": trips(n)} for n in (1, 2, 7)])


def test_loops_and_branches_nest(runtime):
    inner = [node("Identity", "go", "more"), node("Add", "u x", "v")]
    branches = {
        "then_branch": make_graph([loop(["i", "", "s"], "w", inner, "u", "more v")], {}, "w"),
        "else_branch": make_graph([node("Neg", "s", "w2")], {}, "w2"),
    }
    for value in branches["then_branch"].node[0].attribute[0].g.input[:2]:
        value.name += "2"
    branches["then_branch"].node[0].attribute[0].g.node[0].input[0] = "go2"
    nodes = [
        keep_going(),
        node("ReduceSum", "s", "total", keepdims=0),
        node("Less", "total zero", "low"),
        node("If", "low", "t", **branches),
    ]
    inputs = {"n": trips(6), "x": random(70)}
    outer = loop(["n", "", "x"], "y", nodes, "s", "again t")
    model = make_model([outer], inputs, "y", {"zero": np.float32(0)})
    check_model(runtime, model, inputs, inputs | {"x": -inputs["x"]})


def test_sizes_from_a_table_cost_one_wait_for_the_whole_loop(runtime):
    nodes = [
        keep_going(),
        node("Gather", "table i", "span"),
        node("Split", "span", "start end", num_outputs=2),
        node("Slice", "x start end", "piece"),
        node("Exp", "piece", "part"),
        node("Concat", "s part", "t", axis=0),
    ]
    main = [
        node("Cast", "spans", "table", to=TensorProto.INT64),
        node("Shape", "spans", "n", end=1),
        loop(["n", "", "nothing"], "y", nodes, "s", "again t"),
    ]
    requests = [
        {"x": random(50, 3), "spans": np.sort(abs(random(rows, 2)) * 20)} for rows in (4, 0, 300)
    ]
    constants = {"nothing": np.zeros((0, 3), np.float32)}
    engine = check_model(
        runtime, make_model(main, requests[0], "y", constants, dynamic=True), *requests
    )
    assert waits_of(engine, requests[2]) == 1


def test_counter_in_a_condition_costs_no_wait(runtime):
    nodes = [node("Less", "i nine", "again"), node("Sin", "s", "t")]
    inputs = {"x": random(100)}
    counted = loop(["", "yes", "x"], "y", nodes, "s", "again t")
    model = make_model([counted], inputs, "y", {"yes": True, "nine": trips(9)})
    assert waits_of(check_model(runtime, model, inputs), inputs) == 0


def test_independent_counts_share_their_waits(runtime):
    """Each of three chains has two counts in a row, and the file lists one chain after another."""
    nodes = []
    for k in range(3):
        nodes += [
            node("Greater", f"x c{k}", f"m{k}"),
            node("Compress", f"x m{k}", f"a{k}"),
            node("Less", f"a{k} top", f"n{k}"),
            node("Compress", f"a{k} n{k}", f"y{k}"),
        ]
    constants = {f"c{k}": np.float32(k / 4) for k in range(3)} | {"top": np.float32(1)}
    inputs = {"x": random(500)}
    model = make_model(nodes, inputs, "y0 y1 y2", constants)
    engine = check_model(runtime, model, inputs, {"x": random(500)}, {"x": -abs(random(500))})
    assert waits_of(engine, inputs) == 2


def scan_model(inputs, **attributes):
    nodes = [node("Add", "s a", "sum"), node("Mul", "sum b", "t"), node("Neg", "t", "out")]
    body = make_graph(nodes, {"s": FLOATS, "a": FLOATS, "b": FLOATS}, "t out")
    scan = node("Scan", "first p q", "last all", body=body, num_scan_inputs=2, **attributes)
    return make_model([scan], inputs, "last all", dynamic=True)


@pytest.mark.parametrize(
    "attributes",
    [
        {},
        {"scan_input_directions": [1, 0], "scan_output_directions": [1]},
        {"scan_input_axes": [-1, 0], "scan_output_axes": [1], "scan_output_directions": [1]},
    ],
)
def test_scan(runtime, attributes):
    inputs = {"first": random(4), "p": random(4, 4), "q": random(4, 4)}
    engine = check_model(runtime, scan_model(inputs, **attributes), inputs)
    assert waits_of(engine, inputs) == 0


def test_scan_refuses_inputs_of_different_lengths(runtime):
    inputs = {"first": random(4), "p": random(2, 4), "q": random(3, 4)}
    with pytest.raises(snugrt.Error, match="add up to 2, but axis 0 has size 3"):
        load(runtime, scan_model(inputs)).run(inputs)


@pytest.mark.parametrize("directions", [[0, 0], [0, 1]])
def test_batched_scan_of_opset_8(runtime, directions):
    steps = [node("Mul", "a b", "ab"), node("Sum", "s ab bias", "t"), node("Neg", "t", "seen")]
    body = make_graph(steps, dict.fromkeys("sab", random(4)), "t seen")
    names = ["", "first", "p", "q"]
    scan = node("Scan", names, "last all", body=body, num_scan_inputs=2, directions=directions)
    requests = [
        {"first": random(n, 4), "p": random(n, t, 4), "q": random(n, t, 4), "bias": random(4)}
        for n, t in [(3, 5), (1, 2)]
    ]
    check_model(
        runtime, make_model([scan], requests[0], "last all", opset=8, dynamic=True), *requests
    )
    scan.input[0] = "lengths"
    with pytest.raises(snugrt.Error, match="sequence_lens is not supported"):
        load(runtime, make_model([scan], requests[1], "all", {"lengths": ints(1)}, opset=8))


def test_sequence_map(runtime):
    def body(op):
        graph = make_graph([node(op, "a b", "c")], dict.fromkeys("ab", FLOATS), "c")
        graph.output[0].type.tensor_type.elem_type = TensorProto.FLOAT
        return graph

    nodes = [
        node("SplitToSequence", "x", "xs"),
        node("SplitToSequence", "z", "zs"),
        node("SequenceMap", "zs k", "ks", body=body("Mul")),
        node("SequenceMap", "xs ks", "ys", body=body("Sub")),
        node("ConcatFromSequence", "ys", "y", axis=1),
    ]
    requests = [{"x": random(n, 3), "z": random(n, 3), "k": random(3)} for n in (4, 1)]
    engine = check_model(runtime, make_model(nodes, requests[0], "y", dynamic=True), *requests)
    with pytest.raises(snugrt.Error, match="position 1 is outside a sequence"):
        engine.run(requests[1] | {"z": random(2, 3)})


def test_sequence_operators(runtime):
    nodes = [
        node("SequenceConstruct", "x z", "pair"),
        node("Relu", "x", "r"),
        node("SequenceInsert", "pair r", "appended"),
        node("SequenceInsert", "pair z at", "inserted"),
        node("SequenceErase", "appended at", "erased"),
        node("SequenceErase", "inserted", "popped"),
        node("SequenceAt", "appended at", "picked"),
        node("SequenceLength", "inserted", "length"),
        node("ConcatFromSequence", "erased", "joined", axis=-1),
        node("ConcatFromSequence", "popped", "stacked", axis=1, new_axis=1),
    ]
    inputs = {"x": random(2, 4), "z": random(2, 4), "at": trips(0)}
    model = make_model(nodes, inputs, "picked length joined stacked")
    engine = check_model(runtime, model, *[inputs | {"at": trips(at)} for at in (0, 2, -1, -2)])
    with pytest.raises(snugrt.Error, match="position 3 is outside a sequence of"):
        engine.run(inputs | {"at": trips(3)})


@pytest.mark.parametrize(
    ("sizes", "keepdims"), [(None, 0), (None, 1), (trips(2), 1), (ints(1, 4), 1)]
)
def test_split_to_sequence(runtime, sizes, keepdims):
    constants = {"last": trips(-1)} | ({} if sizes is None else {"sizes": sizes})
    nodes = [
        node("SplitToSequence", ["x", *constants][::2], "parts", axis=1, keepdims=keepdims),
        node("SequenceAt", "parts last", "part"),
        node("ConcatFromSequence", "parts", "joined", axis=1),
    ]
    inputs = {"x": random(3, 5, 2)}
    check_model(runtime, make_model(nodes, inputs, "part joined", constants), inputs)


def test_loop_fills_a_sequence_across_waits(runtime):
    nodes = [
        keep_going(),
        node("Gather", "x i", "row"),
        node("Greater", "row zero", "positive"),
        node("Compress", "row positive", "kept"),
        node("SequenceInsert", "list kept front", "longer"),
    ]
    body = make_graph(nodes, COUNTED, "again longer")
    body.input.append(helper.make_tensor_sequence_value_info("list", TensorProto.FLOAT, None))
    main = [
        node("SequenceEmpty", [], "empty"),
        node("Loop", ["n", "", "empty"], "full", body=body),
        node("ConcatFromSequence", "full", "y", axis=0),
    ]
    inputs = {"x": random(5, 80)}
    constants = {"n": trips(5), "zero": np.float32(0), "front": trips(0)}
    check_model(runtime, make_model(main, inputs, "y", constants), inputs, {"x": random(5, 80)})


def test_optional_values(runtime):
    nodes = [
        node("Optional", "x", "maybe"),
        node("OptionalHasElement", "maybe", "has"),
        node("OptionalGetElement", "maybe", "y"),
    ]
    inputs = {"x": random(3)}
    check_model(runtime, make_model(nodes, inputs, "has y"), inputs)


@pytest.mark.parametrize(
    ("nodes", "message"),
    [
        ([node("SequenceConstruct", "x", "y")], "output 'y' is a sequence"),
        ([node("SequenceConstruct", "x", "s"), node("Relu", "s", "y")], "input 0 is a sequence"),
        ([node("SequenceLength", "x", "y")], "expected a sequence"),
        ([loop(["", "", "x"], "y", [keep_going()], "s", "again")], "body has 1 outputs"),
        ([loop(["x", "", "x"], "y", [keep_going()], "s", "again s")], "trip count is float32"),
        ([loop(["", "", "x"], "y", [keep_going()], "s", "again i")], "float32 meets int64"),
    ],
)
def test_malformed_control_flow_is_refused(cpu_runtime, nodes, message):
    with pytest.raises(snugrt.Error, match=message):
        load(cpu_runtime, make_model(nodes, {"x": random(2)}, "y"))


def test_loop_with_weights_survives_a_save(runtime, tmp_path):
    nodes = [keep_going(), node("MatMul", "s w", "product"), node("Tanh", "product", "t")]
    inputs = {"n": trips(3), "x": random(2, 16)}
    recurrent = loop(["n", "", "x"], "y", nodes, "s", "again t")
    model = make_model([recurrent], inputs, "y", {"w": random(16, 16) / 4})
    engine = check_model(runtime, model, inputs, loop_limit=3)
    engine.save(tmp_path / "loop.snug")
    loaded = runtime.load(tmp_path / "loop.snug")
    assert_close(loaded.run(inputs)["y"], engine.run(inputs)["y"])
    with pytest.raises(snugrt.Error, match="loop limit of 3"):
        loaded.run(inputs | {"n": trips(4)})


@pytest.fixture
def half_runtime(runtime, device):
    if device == "cpu":
        pytest.skip("the CPU keeps its tensors in fp32")
    return runtime


@pytest.mark.parametrize("precision", ["fp16", "bf16"])
def test_boxes_stay_exact_beside_narrow_features(half_runtime, precision):
    """Neither narrow type can tell 4099 from 4100, so rounded boxes would sample other columns."""
    nodes = [
        node("Conv", "x w", "features"),
        node("MatMul", "code decoder", "shift"),
        node("Add", "shift anchors", "boxes"),
        node("RoiAlign", "features boxes batch", "pooled", output_width=4, sampling_ratio=1),
        node("Conv", "pooled w", "y"),
    ]
    constants = {
        "w": random(8, 8, 1, 1),
        "decoder": np.eye(8, 4, dtype=np.float32),
        "anchors": np.array([[4098, 0, 4102, 1]], np.float32),
        "batch": ints(0),
    }
    inputs = {"x": random(1, 8, 1, 4110), "code": np.ones((1, 8), np.float32)}
    model = make_model(nodes, inputs, "y", constants)
    engine = check_model(half_runtime, model, inputs, precision=precision)
    (line,) = [line for line in engine.dump().splitlines() if "RoiAlign(" in line]
    assert "float16[" in line


@pytest.mark.parametrize("pinned", ["product", "bias", "activation"])
def test_pinned_node_keeps_fp32_even_when_fused(half_runtime, pinned):
    nodes = [
        node("MatMul", "x w", "p", name="product"),
        node("Add", "p b", "q", name="bias"),
        node("Relu", "q", "y", name="activation"),
    ]
    inputs = {"x": random(4, 32)}
    constants = {"w": random(32, 16), "b": random(16)}
    model = make_model(nodes, inputs, "y", constants)
    exact = np.maximum(inputs["x"] @ constants["w"] + constants["b"], 0)
    plain = load(half_runtime, model, "bf16").run(inputs)["y"]
    kept = load(half_runtime, model, "bf16", fp32_nodes=[pinned]).run(inputs)["y"]
    assert relative_l2(kept, exact) < 1e-5 < 1e-3 < relative_l2(plain, exact) < 1


def test_pinning_an_unknown_node_is_an_error(runtime):
    model = make_model([node("Relu", "x", "y")], {"x": random(2)}, "y")
    load(runtime, model, "fp16", fp32_nodes=["y"])
    with pytest.raises(snugrt.Error, match="cannot keep 'nobody' in fp32"):
        load(runtime, model, "fp16", fp32_nodes=["nobody"])


def random_body(generator):
    """Nodes from the carried `a` and `b` to `p` and `q`, through sizes that data may decide."""
    steps = [
        lambda x, y, z: [node("Concat", [x, y], z, axis=0)],
        lambda x, y, z: [node("Slice", [x, "one", "many"], z)],
        lambda x, y, z: [node("Tanh", x, z)],
        lambda x, y, z: [node("ReduceSum", y, z + "s"), node("Add", [x, z + "s"], z)],
        lambda x, y, z: [node("Greater", [x, "low"], z + "m"), node("Compress", [x, z + "m"], z)],
        lambda x, y, z: [node("Shape", y, z + "n"), node("Slice", [x, "nought", z + "n"], z)],
        lambda x, y, z: [node("Gather", "x i", z + "g"), node("Mul", [x, z + "g"], z)],
    ]
    names, nodes = ["a", "b", "x"], [keep_going()]
    for name in ["c", "d", "e", "p", "q"]:
        operands = [str(item) for item in generator.choice(names, 2)]
        nodes += steps[generator.integers(len(steps))](*operands, name)
        names.append(name)
    return nodes


@pytest.mark.parametrize("seed", range(20))
def test_random_loops(runtime, seed):
    body = random_body(np.random.default_rng(seed))
    nodes = [loop(["n", "", "x", "x"], "y z", body, "a b", "again p q"), node("Shape", "y", "size")]
    constants = {"nought": ints(0), "one": ints(1), "many": ints(500), "low": np.float32(-0.5)}
    requests = [{"n": trips(n), "x": random(size)} for n, size in [(4, 70), (1, 5), (3, 9)]]
    model = make_model(nodes, requests[0], "y z size", constants, dynamic=True)
    check_model(runtime, model, *requests)


@pytest.mark.parametrize(
    "emit",
    [
        [node("Gather", "t zero", "row")],
        [node("Slice", "t start end", "row")],
        [node("Transpose", "t", "u"), node("Gather", "u zero", "row")],
    ],
    ids=["gather", "slice", "column"],
)
def test_a_loop_that_emits_a_view_keeps_only_the_view(runtime, emit):
    nodes = [keep_going(), node("Softmax", "s", "t"), *emit]
    inputs = {"n": trips(40), "x": random(256, 256)}
    constants = {"zero": np.int64(0), "start": ints(1), "end": ints(3)}
    looped = loop(["n", "", "x"], "y rows", nodes, "s", "again t row")
    model = make_model([looped], inputs, "y rows", constants, dynamic=True)
    check_model(runtime, model, inputs)
    engine = load(runtime, model)
    engine.run(inputs)
    assert engine.stats().peak_scratch < 5 * inputs["x"].nbytes


def test_integer_arithmetic_in_a_loop_decides_sizes(runtime):
    """Each iteration crops by a box from a table, as a detector does to paste its masks."""
    nodes = [
        keep_going(),
        node("Gather", "boxes i", "box"),
        node("Slice", "box zero two", "corner"),
        node("Gather", "box swapped", "far"),
        node("Sub", "far corner", "sides"),
        node("Max", "sides one", "kept"),
        node("Mul", "two kept", "doubled"),
        node("Min", "doubled far", "bounded"),
        node("ReduceMin", "box", "least", keepdims=0),
        node("Unsqueeze", "least zero", "margin"),
        node("Concat", "bounded margin", "all", axis=0),
        node("ReduceMax", "all", "most"),
        node("Add", "corner most", "ends"),
        node("Slice", "x corner ends", "crop"),
        node("ReduceSum", "crop", "total"),
        node("Add", "s total", "t"),
    ]
    constants = {"zero": ints(0), "one": ints(1), "two": ints(2), "swapped": ints(3, -2)}
    looped = loop(["n", "", "start"], "y totals", nodes, "s", "again t total")
    declared = {
        "n": trips(1),
        "boxes": (np.int64, ["count", 4]),
        "x": (np.float32, ["h", "w"]),
        "start": random(1, 1),
    }
    generator = np.random.default_rng(0)
    requests = [
        {
            "n": trips(count),
            "boxes": generator.integers(0, 12, (count, 4)),
            "x": random(30, 25),
            "start": random(1, 1),
        }
        for count in (3, 300)
    ]
    check_model(runtime, make_model([looped], declared, "y totals", constants), *requests)
