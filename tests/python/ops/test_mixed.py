"""Random graphs of operators from all families, where views, layouts and fusion meet.

$SNUG_RANDOM_GRAPHS sets how many; each test's name holds its seed.
"""

import os
import random

import numpy as np
import pytest

from net import ACTIVATIONS, Net

SIZES = [{"N": 1, "H": 6, "W": 8}, {"N": 3, "H": 5, "W": 11}]
END = 2**31


class Grower:
    """Adds nodes whose results are all N x channels x H x W, so that any two can be combined."""

    def __init__(self, seed):
        self.net = Net()
        self.add = self.net.add
        self.chance = random.Random(seed)
        channels = self.chance.choice([3, 8, 16])
        self.values = [(self.net.input("N", channels, "H", "W"), channels) for _ in range(2)]

    def pick(self, *options):
        return self.chance.choice(options)

    def partner(self, channels):
        return self.pick(*(name for name, count in self.values if count == channels))

    def grow(self):
        x, channels = self.pick(*self.values[-3:], self.pick(*self.values))
        steps = [getattr(self, name) for name in dir(self) if name.startswith("step_")]
        result = self.pick(*steps)(x, channels)
        self.values.append((result, channels) if isinstance(result, str) else result)

    def step_convolve(self, x, channels):
        kernel, group = self.pick(1, 3), self.pick(1, 1, channels)
        count = self.pick(3, 8, 16, channels) if group == 1 else channels
        fan = channels // group
        weights = self.net.noise(count, fan, kernel, kernel, scale=fan**-0.5 / kernel)
        bias = self.pick("", self.net.noise(count))
        return self.add("Conv", x, weights, bias, group=group, pads=[kernel // 2] * 4), count

    def step_activate(self, x, channels):
        return self.pick(*ACTIVATIONS.values())(self.net, x)

    def step_combine(self, x, channels):
        operands = self.chance.sample([x, self.partner(channels)], 2)
        return self.add(self.pick("Add", "Add", "Sub", "Max"), *operands)

    def step_scale(self, x, channels):
        shape = self.pick((), (1,), (channels, 1, 1), (1, channels, 1, 1))
        constant = self.net.constant(np.float32(1) + self.net.noise(*shape, scale=0.2))
        return self.add(self.pick("Add", "Sub", "Mul"), *self.chance.sample([x, constant], 2))

    def step_gate(self, x, channels):
        axes = self.pick([2, 3], [1], [3], [0, 2])
        summary = self.add(self.pick("ReduceMean", "ReduceMax"), self.partner(channels), axes)
        return self.add("Mul", x, self.add("Sigmoid", summary))

    def step_pool(self, x, channels):
        return self.add(self.pick("MaxPool", "AveragePool"), x, kernel_shape=[3, 3], pads=[1] * 4)

    def step_pad_and_pool(self, x, channels):
        padded = self.add("Pad", x, [0, 0, 1, 0] * 2, mode=self.pick("constant", "reflect"))
        return self.add(self.pick("MaxPool", "AveragePool"), padded, kernel_shape=[3, 1])

    def step_batch_norm(self, x, channels):
        statistics = [np.abs(self.net.noise(channels)) + 0.5 for _ in range(4)]
        return self.add("BatchNormalization", x, *statistics)

    def step_softmax(self, x, channels):
        return self.add(self.pick("Softmax", "LogSoftmax"), x, axis=self.pick(1, 2, 3))

    def step_join(self, x, channels):
        other, count = self.pick(*self.values)
        return self.add("Concat", x, other, axis=1), channels + count

    def step_cut(self, x, channels):
        if channels < 2:
            return x
        first = self.chance.randrange(1, channels)
        parts = self.add("Split", x, [first, channels - first], axis=1, outputs=2)
        self.values.append((parts[0], first))
        return parts[1], channels - first

    def step_flip(self, x, channels):
        return self.add("Slice", x, [-1], [-END], [self.pick(0, 1, 2, 3)], [-1])

    def step_roll(self, x, channels):
        axis = self.pick(0, 1, 2, 3)
        parts = [self.add("Slice", x, [start], [end], [axis]) for start, end in [(1, END), (0, 1)]]
        return self.add("Concat", *parts, axis=axis)

    def step_gather(self, x, channels):
        return self.add("Gather", x, self.chance.choices(range(channels), k=8), axis=1), 8

    def step_linear(self, x, channels):
        count = self.pick(8, channels)
        rows = self.add("Transpose", x, perm=[0, 2, 3, 1])
        rows = self.add("MatMul", rows, self.net.noise(channels, count, scale=channels**-0.5))
        rows = self.step_activate(self.add("Add", rows, self.net.noise(count)), count)
        return self.add("Transpose", rows, perm=[0, 3, 1, 2]), count

    def step_attend(self, x, channels):
        flat = self.add("Reshape", self.add("Tanh", x), [0, 0, -1])
        tokens = self.add("Transpose", flat, perm=[0, 2, 1])
        scores = self.add("Div", self.add("MatMul", tokens, flat), np.float32(channels))
        mixed = self.add("MatMul", self.add("Softmax", scores), tokens)
        return self.add(
            "Reshape", self.add("Transpose", mixed, perm=[0, 2, 1]), self.add("Shape", x)
        )

    def step_zoom(self, x, channels):
        larger = self.add(
            "Resize", x, "", np.float32([1, 1, 2, 2]), mode=self.pick("nearest", "linear")
        )
        if self.pick(True, False):
            return self.add("AveragePool", larger, kernel_shape=[2, 2], strides=[2, 2])
        return self.add("Slice", larger, [1, 0], [END, END], [2, 3], [2, 2])


@pytest.mark.parametrize("seed", range(int(os.environ.get("SNUG_RANDOM_GRAPHS", "30"))))
def test_random_graph(runtime, seed):
    grower = Grower(seed)
    for _ in range(grower.pick(4, 10, 24)):
        grower.grow()
    names = [name for name, _ in grower.values]
    outputs = list(dict.fromkeys(names[-2:] + grower.chance.sample(names, 2)))
    grower.net.check(runtime, outputs, SIZES)
