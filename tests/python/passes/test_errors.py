"""A request that fails says where, and what would work."""

import numpy as np
import pytest

import snugrt
from net import Net
from support import ints, load, make_model, node, random


def u_net(levels):
    net = Net()
    x = net.input("n", 1, "h", "w")
    skips = []
    for _ in range(levels):
        skips.append(x)
        x = net.add("MaxPool", x, kernel_shape=[2, 2], strides=[2, 2])
    for skip in reversed(skips):
        x = net.add("Concat", net.add("Resize", x, "", np.float32([1, 1, 2, 2])), skip, axis=1)
    return net.model([x])


def refusal(runtime, model, *shape):
    engine = load(runtime, model)
    with pytest.raises(snugrt.Error) as caught:
        engine.run({engine.inputs[0].name: random(*shape)})
    return str(caught.value)


@pytest.mark.parametrize(("sides", "example"), [((100, 64), 128), ((64, 7), 32)])
def test_sides_that_must_be_multiples(cpu_runtime, sides, example):
    message = refusal(cpu_runtime, u_net(5), 1, 1, *sides)
    assert message.startswith("Concat node")
    assert message.endswith(f"sides must be multiples of 32, such as {example}")


def test_a_side_that_is_too_small(cpu_runtime):
    net = Net()
    y = net.add(
        "Conv",
        net.add("Conv", net.input("n", 1, "h", "w"), net.noise(1, 1, 5, 5)),
        net.noise(1, 1, 7, 7),
    )
    assert refusal(cpu_runtime, net.model([y]), 1, 1, 20, 4).endswith(
        "nearest side to 4 that fits is 11"
    )


def test_the_one_side_that_fits(cpu_runtime):
    net = Net()
    y = net.add(
        "MatMul", net.add("Reshape", net.input("n", "h", "w"), ints(0, -1)), net.noise(784, 2)
    )
    assert refusal(cpu_runtime, net.model([y]), 1, 32, 32).endswith("side to 32 that fits is 28")


def test_inputs_that_disagree_get_no_advice_on_sides(cpu_runtime):
    inputs = {"a": random(1, 3), "b": random(1, 4)}
    engine = load(cpu_runtime, make_model([node("Add", "a b", "y")], inputs, "y", dynamic=True))
    with pytest.raises(snugrt.Error) as caught:
        engine.run(inputs)
    assert "side" not in str(caught.value)


def test_a_fault_names_its_node(runtime):
    nodes = [node("Div", "i d", "q", name="scale"), node("Gather", "table q", "y", name="lookup")]
    inputs = {"i": ints(9), "d": ints(1)}
    engine = load(runtime, make_model(nodes, inputs, "y", {"table": random(4, 2)}))
    with pytest.raises(snugrt.Error, match='index is out of range in Gather node "lookup"$'):
        engine.run(inputs)
    with pytest.raises(snugrt.Error, match='divided by zero in Pointwise node "scale"$'):
        engine.run({**inputs, "d": ints(0)})


@pytest.mark.parametrize("ending", ["Neg", "NonZero"])
def test_a_fault_names_one_node_among_many_that_could_raise_it(runtime, ending):
    count = 6
    nodes = [node("Gather", f"table i{k}", f"row{k}", name=f"lookup{k}") for k in range(count)]
    nodes += [node("Sum", [f"row{k}" for k in range(count)], "sum"), node(ending, "sum", "y")]
    inputs = {f"i{k}": ints(1, 2) for k in range(count)}
    engine = load(runtime, make_model(nodes, inputs, "y", {"table": random(40, 2)}))
    expected = engine.run(inputs)["y"]
    for k in range(count):
        with pytest.raises(
            snugrt.Error, match=f'^an index is out of range in Gather node "lookup{k}"$'
        ):
            engine.run(inputs | {f"i{k}": ints(1, 40)})
        np.testing.assert_array_equal(engine.run(inputs)["y"], expected)
