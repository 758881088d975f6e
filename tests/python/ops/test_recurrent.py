"""RNN, GRU and LSTM with each option, at several lengths from one engine."""

import numpy as np
import pytest

import snugrt
from net import Net, both_precisions, table

GATES = {"RNN": 1, "GRU": 3, "LSTM": 4}
SIZES = [{"T": 1, "N": 1}, {"T": 7, "N": 3}]
UNITS, FEATURES = 5, 6

each_cell = pytest.mark.parametrize("op", GATES)


def layer(net, op, lengths=None, everything=True, **attributes):
    ways = 2 if attributes.get("direction") == "bidirectional" else 1
    rows = GATES[op] * UNITS
    inputs = [net.input("T", "N", FEATURES), net.noise(ways, rows, FEATURES, scale=0.4)]
    inputs.append(net.noise(ways, rows, UNITS, scale=0.4))
    if everything:
        inputs.append(net.noise(ways, 2 * rows, scale=0.4))
        inputs.append(
            "" if lengths is None else net.input("N", dtype=np.int32, fill=lambda _: lengths)
        )
        inputs.append(net.input(ways, "N", UNITS))
        if op == "LSTM":
            inputs += [net.input(ways, "N", UNITS), net.noise(ways, 3 * UNITS, scale=0.4)]
    return net.add(op, *inputs, outputs=3 if op == "LSTM" else 2, hidden_size=UNITS, **attributes)


@each_cell
@both_precisions
@pytest.mark.parametrize("direction", ["forward", "reverse", "bidirectional"])
def test_directions(runtime, op, direction, precision):
    net = Net()
    outputs = layer(net, op, direction=direction, everything=direction != "reverse")
    net.check(runtime, outputs, SIZES, precision, repeated=direction == "bidirectional")


@each_cell
def test_samples_of_different_lengths(runtime, op):
    net = Net()
    net.check(runtime, layer(net, op, [7, 2, 0], direction="bidirectional"), SIZES[1:])


@table(
    "op, attributes",
    {
        "clip": ("LSTM", {"clip": 0.5}),
        "coupled": ("LSTM", {"input_forget": 1}),
        "linear_before_reset": ("GRU", {"linear_before_reset": 1}),
        "gru_clip": ("GRU", {"clip": 0.5}),
        "relu": ("RNN", {"activations": ["Relu"]}),
        "softsign": ("GRU", {"activations": ["Sigmoid", "Softsign"]}),
        "parameters": (
            "LSTM",
            {
                "activations": ["HardSigmoid", "LeakyRelu", "ScaledTanh"],
                "activation_alpha": [0.3, 0.2, 1.5],
                "activation_beta": [0.4, 0.7],
            },
        ),
    },
)
def test_options(runtime, op, attributes):
    net = Net()
    net.check(runtime, layer(net, op, **attributes), SIZES)


def test_only_the_last_state_is_used(runtime):
    net = Net()
    net.check(runtime, layer(net, "LSTM")[2], SIZES)


def test_bad_layers(runtime):
    net = Net()
    engine = runtime.load(net.model(layer(net, "GRU", [7, 8, 1])))
    feed = net.feed(SIZES[1])
    with pytest.raises(snugrt.Error, match="index is out of range"):
        engine.run(feed)
    with pytest.raises(snugrt.Error, match="'initial_h' has shape 1x2x5, expected 1x3x5"):
        engine.run(feed | {"input2": feed["input2"][:, :2]})
    net = Net()
    with pytest.raises(snugrt.Error, match="'Swish' is not an activation"):
        runtime.load(net.model(layer(net, "RNN", activations=["Swish"])))
