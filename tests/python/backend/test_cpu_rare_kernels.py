"""The CPU's kernels for less common operators, against the reference kernels that they replace.

Each case runs with its first input as it comes and reversed in memory, on three threads.
"""

import numpy as np
import pytest

import snugrt
from net import table
from support import Const, ints, load, make_model, node, random

PICTURE = (2, 5, 9, 140)


def integers(low, high, *shape, dtype=np.int64):
    return np.random.default_rng(shape).integers(low, high, shape).astype(dtype)


def ties(*shape):
    return integers(-3, 3, *shape, dtype=np.float32)


def special(*shape):
    values = ties(*shape)
    values.flat[[1, 700, 1500, 2100]] = np.nan, np.inf, -np.inf, np.nan
    values[-1, -1] = -np.inf
    return values


def noise(*shape):
    return random(*shape, seed=len(shape))


def scalars(dtype, *values):
    return [np.array(value, dtype) for value in values]


WINDOW = {"kernel_shape": [3, 2], "strides": [2, 3], "pads": [1, 0, 2, 1], "dilations": [1, 2]}
FOLD = {"strides": [2, 1], "pads": [1, 0, 2, 3], "dilations": [1, 2]}
GRAMS = {
    "min_gram_length": 1,
    "max_gram_length": 2,
    "max_skip_count": 2,
    "ngram_counts": [0, 3],
    "ngram_indexes": [4, 0, 1, 2, 6],
    "pool_int64s": [1, 5, 99, 2, 2, 3, 4],
    "weights": [0.5, 1.0, 2.0, 3.0, 4.0],
}

# The kernel, the operator, its arguments, and its attributes with the number of outputs.
CASES = {
    "prod of rows": ("reduce", "ReduceProd", [1 + noise(*PICTURE) / 9, Const(ints(1, 3))], {}),
    "prod of columns": ("reduce", "ReduceProd", [special(*PICTURE), Const(ints(0, 2))], {}),
    "lse of rows": ("reduce", "ReduceLogSumExp", [40 * noise(*PICTURE), Const(ints(1, 3))], {}),
    "lse of columns": ("reduce", "ReduceLogSumExp", [special(*PICTURE), Const(ints(2))], {}),
    "lse of ties": ("reduce", "ReduceLogSumExp", [special(*PICTURE), Const(ints(3))], {}),
    "hardmax": ("row_norm", "Hardmax", [special(*PICTURE)], {}),
    "hardmax of channels": ("row_norm", "Hardmax", [ties(*PICTURE)], {"axis": 1}),
    "mvn": ("mean_variance", "MeanVarianceNormalization", [100 + noise(*PICTURE)], {}),
    "mvn of all": ("mean_variance", "MeanVarianceNormalization", [noise(7, 9)], {"axes": [0, 1]}),
    "pool": ("pool_indices", "MaxPool", [special(*PICTURE)], {"outputs": 2, **WINDOW}),
    "pool by columns": (
        "pool_indices",
        "MaxPool",
        [ties(*PICTURE)],
        {"outputs": 2, "storage_order": 1, "ceil_mode": 1, **WINDOW},
    ),
    "col2im": ("col2im", "Col2Im", [noise(2, 18, 40), Const(ints(8, 7)), Const(ints(3, 2))], FOLD),
    "reverse": ("reverse_sequence", "ReverseSequence", [noise(6, 4, 11), ints(0, 6, 3, 1)], {}),
    "reverse rows": (
        "reverse_sequence",
        "ReverseSequence",
        [integers(0, 99, 3, 50, dtype=np.uint8), ints(50, 1, 20)],
        {"batch_axis": 0, "time_axis": 1},
    ),
    "one hot": (
        "one_hot",
        "OneHot",
        [integers(-9, 9, 4, 50), Const(ints(6)), np.float32([-1, 3])],
        {"axis": 1},
    ),
    "rotary": ("rotary", "RotaryEmbedding", [noise(2, 3, 5, 18), *[ties(2, 5, 9)] * 2], {}),
    "rotary by position": (
        "rotary",
        "RotaryEmbedding",
        [noise(2, 5, 36), noise(7, 5), ties(7, 5), integers(0, 7, 2, 5)],
        {"interleaved": 1, "num_heads": 3, "rotary_embedding_dim": 10},
    ),
    "cache": ("tensor_scatter", "TensorScatter", [noise(2, 3, 9, 4), ties(2, 3, 4, 4)], {}),
    "circular cache": (
        "tensor_scatter",
        "TensorScatter",
        [noise(3, 9, 4), ties(3, 4, 4), ints(7, 100, 5)],
        {"mode": "circular"},
    ),
    "scatter": (
        "scatter",
        "ScatterElements",
        [noise(6, 1100), integers(-6, 6, 9, 1050), noise(9, 1050)],
        {},
    ),
    "scatter sums": (
        "scatter",
        "ScatterElements",
        [noise(4, 3, 8), integers(-8, 8, 3, 2, 40), noise(3, 2, 40)],
        {"axis": 2, "reduction": "add"},
    ),
    "gather": ("gather", "GatherElements", [noise(5, 9), integers(-2, 9, 4, 70)], {"axis": 1}),
    "nonzero": ("nonzero", "NonZero", [special(*PICTURE)], {}),
    "nonzero of booleans": ("nonzero", "NonZero", [ties(3, 1111) > 1], {}),
    "unique": ("unique", "Unique", [special(*PICTURE)], {"outputs": 4}),
    "unique rows": (
        "unique",
        "Unique",
        [integers(0, 3, 301, 3)],
        {"outputs": 4, "axis": 0, "sorted": 0},
    ),
    "counts": ("ngrams", "TfIdfVectorizer", [integers(0, 7, 9, 40)], {"mode": "TFIDF", **GRAMS}),
    "occurrences": ("ngrams", "TfIdfVectorizer", [integers(0, 7, 2, 5)], {"mode": "IDF", **GRAMS}),
}


@pytest.fixture(scope="module")
def runtimes(cpu_runtime):
    return snugrt.Runtime("cpu", threads=3, cache=False), snugrt.Runtime("test", cache=False)


def build(op, arguments, attributes, is_reversed=False):
    names = [f"in{index}" for index in range(len(arguments))]
    given = dict(zip(names, arguments, strict=True))
    constants = {name: item.array for name, item in given.items() if isinstance(item, Const)}
    feed = {name: item for name, item in given.items() if name not in constants}
    attributes = dict(attributes)
    outputs = [f"out{index}" for index in range(attributes.pop("outputs", 1))]
    nodes = []
    if is_reversed:
        feed["in0"] = feed["in0"].T.copy()
        nodes.append(node("Transpose", "in0", "view"))
        names[0] = "view"
    nodes.append(node(op, names, outputs, **attributes))
    return make_model(nodes, feed, outputs, constants, opset=24), feed


def compare(runtimes, kernel, model, feed):
    fast, plain = (load(runtime, model) for runtime in runtimes)
    found = fast.run(feed)
    for name, expected in plain.run(feed).items():
        np.testing.assert_allclose(found[name], expected, rtol=1e-5, atol=2e-6, strict=True)
    assert kernel in {time.kernel for time in fast.context(feed).time_kernels()}


@pytest.mark.parametrize("is_reversed", [False, True])
@table(("kernel", "op", "arguments", "attributes"), CASES)
def test_kernels(runtimes, kernel, op, arguments, attributes, is_reversed):
    compare(runtimes, kernel, *build(op, arguments, attributes, is_reversed))


@pytest.mark.parametrize("dtype", [np.int64, np.int32, np.float32])
def test_long_ranges(runtimes, dtype):
    compare(runtimes, "range", *build("Range", scalars(dtype, 7, -900_000, -3), {}))


def test_booleans_meet_numbers_in_one_chain(runtimes):
    nodes = [
        node("Less", "i j", "less"),
        node("IsNaN", "x", "nan"),
        node("Xor", "less given", "either"),
        node("Not", "either", "neither"),
        node("Equal", "neither nan", "same"),
        node("Where", "same given less", "chosen"),
        node("Cast", "chosen", "count", to=6),
        node("Mod", "i j", "rest"),
        node("Where", "nan count rest", "number"),
        node("Cast", "number", "truth", to=9),
        node("Or", "truth given", "any"),
        node("Cast", "any", "weight", to=1),
        node("Mul", "weight x", "product"),
        node("Cast", "product", "y", to=10),
    ]
    feed = {"x": special(*PICTURE) / 7, "i": integers(-9, 9, *PICTURE, dtype=np.int32)}
    feed |= {"j": 2 * integers(-3, 3, 140, dtype=np.int32) + 1}
    feed |= {"given": (6 * integers(0, 2, 9, 140, dtype=np.uint8)).view(np.bool_)}
    for outputs in (["y"], ["y", "number", "chosen", "neither"]):
        compare(runtimes, "pointwise", make_model(nodes, feed, outputs), feed)


def test_one_hot_of_a_scalar(runtimes):
    arguments = [np.array(-2), Const(ints(99)), ints(0, 1)]
    compare(runtimes, "one_hot", *build("OneHot", arguments, {}))


@pytest.mark.parametrize(
    "name", ["reverse", "rotary by position", "circular cache", "scatter", "gather"]
)
def test_an_index_out_of_range_is_refused(runtimes, name):
    _, op, arguments, attributes = CASES[name]
    model, feed = build(op, arguments, attributes)
    (key,) = (key for key, array in feed.items() if array.dtype == np.int64)
    feed[key] = feed[key].copy()
    feed[key].flat[-1] = -1000
    with pytest.raises(snugrt.Error, match="out of range"):
        load(runtimes[0], model).run(feed)
