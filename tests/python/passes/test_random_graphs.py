"""Seeded random graphs, through all the passes and against ONNX Runtime."""

import numpy as np
import pytest

from compiled import floats
from net import SPECIAL_VALUES, assert_same_answer, spoiled
from support import (
    assert_outputs_close,
    ints,
    load,
    make_model,
    node,
    reference,
)

LAST = np.iinfo(np.int64).max


class RandomGraph:
    """Grows a graph over an input of n x 4 x m. Each size is a pair: the size in two requests."""

    def __init__(self, seed):
        self.generator = np.random.default_rng(seed)
        self.nodes = []
        self.constants = {}
        self.allowzero = seed % 2
        self.input_sizes = [(3, 2), (4, 4), (self.pick([2, 4, 5]), self.pick([3, 6]))]
        self.sizes = {"x": self.input_sizes}
        steps = [self.unary, self.binary, self.binary, self.transpose, self.reshape, self.slice]
        steps += [self.scan, self.best, self.tile]
        steps += [self.pad, self.concat, self.reduce, self.product, self.gather, self.scale]
        for _ in range(self.pick(range(3, 14))):
            name = self.pick(list(self.sizes)[-2:])
            self.pick(steps)(name, self.sizes[name], self.pick(range(len(self.sizes[name]))))
        self.outputs = sorted({list(self.sizes)[-1], self.pick(list(self.sizes)[1:])})

    def pick(self, items):
        return items[self.generator.integers(len(items))]

    def model(self):
        return make_model(self.nodes, {"x": floats("n", 4, "m")}, self.outputs, self.constants)

    def requests(self):
        return [{"x": self.reals(*shape)} for shape in zip(*self.input_sizes, strict=True)]

    def reals(self, *shape):
        return np.asarray(self.generator.standard_normal(shape), np.float32)

    def add(self, op, inputs, sizes=None, **attributes):
        """Inputs are names or arrays. With `sizes`, later steps may build on the result."""
        names = []
        for item in inputs:
            names.append(item if isinstance(item, str) else f"c{len(self.constants)}")
            if not isinstance(item, str):
                self.constants[names[-1]] = item
        result = f"v{len(self.nodes)}"
        self.nodes.append(node(op, names, result, **attributes))
        if sizes is not None:
            self.sizes[result] = sizes
        return result

    def size(self, name, axis):
        return self.add("Gather", [self.add("Shape", [name]), ints(axis)])

    def unary(self, name, sizes, axis):
        op = self.pick(["Relu", "Tanh", "Neg", "Abs", "Identity", "Sigmoid", "Softmax"])
        self.add(op, [name], sizes, **({"axis": axis} if op == "Softmax" else {}))

    def binary(self, name, sizes, axis):
        def stretches(other):
            pairs = zip(reversed(other), reversed(sizes), strict=False)
            return len(other) <= len(sizes) and all(a in (b, (1, 1)) for a, b in pairs)

        other = self.pick([key for key, value in self.sizes.items() if stretches(value)])
        operands = self.pick([[name, other], [other, name]])
        self.add(self.pick(["Add", "Mul", "Max"]), operands, sizes)

    def scale(self, name, sizes, axis):
        shape = [a if a == b else 1 for a, b in sizes[axis:]]
        self.add(self.pick(["Mul", "Add", "Sub"]), [name, self.reals(*shape)], sizes)

    def transpose(self, name, sizes, axis):
        order = self.generator.permutation(len(sizes)).tolist()
        self.add("Transpose", [name], [sizes[i] for i in order], perm=order)

    def reshape(self, name, sizes, axis):
        parts = [self.size(name, i) for i in range(len(sizes))]
        (a, b), sizes = sizes[axis], list(sizes)
        if axis + 1 < len(sizes) and self.pick([True, False]):
            product = self.add("Mul", parts[axis : axis + 2])
            parts[axis : axis + 2] = [self.pick([ints(-1), product])]
            sizes[axis : axis + 2] = [(a * sizes[axis + 1][0], b * sizes[axis + 1][1])]
        elif len(sizes) < 5:
            factor = 2 if a % 2 == b % 2 == 0 else 1
            rest = self.add("Div", [parts[axis], ints(factor)])
            step = self.pick([1, -1])
            parts[axis : axis + 1] = [ints(factor), rest][::step]
            sizes[axis : axis + 1] = [(factor, factor), (a // factor, b // factor)][::step]
        self.add(
            "Reshape", [name, self.add("Concat", parts, axis=0)], sizes, allowzero=self.allowzero
        )

    def resized(self, sizes, axis, change):
        return [*sizes[:axis], tuple(map(change, sizes[axis])), *sizes[axis + 1 :]]

    def slice(self, name, sizes, axis):
        start, end, step = self.pick([(0, LAST, 1), (0, LAST, 2), (-1, -LAST, -1), (-2, LAST, 1)])
        bound = self.size(name, axis) if end == LAST and self.pick([True, False]) else ints(end)
        sizes = self.resized(sizes, axis, lambda size: len(range(size)[start:end:step]))
        self.add("Slice", [name, ints(start), bound, ints(axis), ints(step)], sizes)

    def pad(self, name, sizes, axis):
        pads = np.zeros((2, len(sizes)), np.int64)
        pads[:, axis] = self.pick([(0, 0), (1, 0), (1, 2)])
        sizes = self.resized(sizes, axis, lambda size: size + int(pads.sum()))
        self.add("Pad", [name, pads.ravel()], sizes)

    def concat(self, name, sizes, axis):
        other = self.pick([key for key, value in self.sizes.items() if value == sizes])
        sizes = self.resized(sizes, axis, lambda size: 2 * size)
        self.add("Concat", [name, other], sizes, axis=axis)

    def reduce(self, name, sizes, axis):
        op = self.pick(["ReduceMean", "ReduceMax", "ReduceSum"])
        self.add(op, [name, ints(axis)], self.resized(sizes, axis, lambda _: 1))

    def scan(self, name, sizes, axis):
        self.add("CumSum", [name, np.int64(axis)], sizes)

    def best(self, name, sizes, axis):
        places = self.add("ArgMax", [name], axis=axis)
        self.add(
            "GatherElements", [name, places], self.resized(sizes, axis, lambda _: 1), axis=axis
        )

    def tile(self, name, sizes, axis):
        repeats = ints(*(2 if own == axis else 1 for own in range(len(sizes))))
        self.add("Tile", [name, repeats], self.resized(sizes, axis, lambda size: 2 * size))

    def gather(self, name, sizes, axis):
        index = np.int64(self.pick([0, -1]))
        if len(sizes) > 1:
            self.add("Gather", [name, index], sizes[:axis] + sizes[axis + 1 :], axis=axis)
        else:
            self.add("Gather", [name, ints(index)], [(1, 1)])

    def product(self, name, sizes, axis):
        depth, other = sizes[-1]
        if depth != other:
            self.transpose(name, sizes, axis)
            return
        weights = self.reals(depth, 6) / np.float32(np.sqrt(depth))
        self.add("MatMul", [name, weights], [*sizes[:-1], (6, 6)])


def check_random_graph(runtime, seed):
    graph = RandomGraph(seed)
    model = graph.model()
    engines = [load(runtime, model, fusion=fusion) for fusion in (True, False)]
    for inputs in graph.requests():
        expected = reference(model, inputs)
        for engine in engines:
            assert_outputs_close(engine.run(inputs), expected)
        if engines[0].info.splits_batches:
            rows = [engines[0].run({"x": row[None]}) for row in inputs["x"]]
            joined = {name: np.concatenate([row[name] for row in rows]) for name in expected}
            assert_outputs_close(joined, expected)
    x = inputs["x"]
    awkward = {str(special): spoiled(x, special) for special in SPECIAL_VALUES}
    awkward |= {"all zero": x * 0, "no rows": x[:0], "no columns": x[..., :0]}
    for context, array in awkward.items():
        assert_same_answer(engines[1], engines[0], {"x": array}, context)


@pytest.mark.parametrize("seed", range(60))
def test_random_graphs(runtime, seed):
    check_random_graph(runtime, seed)
