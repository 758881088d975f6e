"""usage: seeds.py FOLDER   Writes the fuzzers' first inputs to FOLDER/{onnx,npy,engine_models}.

The operators come from the cases that the onnx package generates; the networks here add what
those lack: the patterns that passes fuse, functions, sparse tensors and external data.
"""

import sys
import warnings
from pathlib import Path

import numpy as np
import onnx
from onnx import helper, numpy_helper
from onnx.backend.test.case.node import collect_testcases
from server_seeds import write_server_seeds

from net import ACTIVATIONS, Net

LARGEST_SEED = 3000


def ints(*items):
    return np.array(items, np.int64)


def with_constants(case, is_constant):
    """The case's model with some inputs fixed, and the others' first and last sizes left open."""
    model = onnx.ModelProto()
    model.CopyFrom(case.model)
    for declared, array in zip(model.graph.input, case.data_sets[0][0], strict=False):
        dims = declared.type.tensor_type.shape.dim
        if isinstance(array, np.ndarray | np.generic) and is_constant(array):
            model.graph.initializer.append(numpy_helper.from_array(array, declared.name))
        elif len(dims) > 1:
            dims[0].dim_param, dims[-1].dim_param = "n", "w"
    for declared in model.graph.output:
        declared.ClearField("type")
    return model.SerializeToString()


def operator_models():
    """For each operator and set of attributes, a model to plan and one to fold."""
    seen = set()
    for case in collect_testcases(None):
        nodes = case.model.graph.node
        kind = tuple(
            (node.op_type, len(node.input), *((item.name, item.s) for item in node.attribute))
            for node in nodes
        )
        if kind not in seen and case.model.ByteSize() <= LARGEST_SEED:
            seen.add(kind)
            yield with_constants(case, lambda array: array.ndim < 2)
            yield with_constants(case, lambda array: True)


def convolution_block(net, activation):
    x = net.input("n", 2, "h", "w")
    y = net.add("Conv", net.add("Pad", x, ints(0, 0, 1, 1, 0, 0, 1, 1)), net.noise(2, 2, 3, 3))
    y = net.add("BatchNormalization", y, *(np.abs(net.noise(2)) for _ in range(4)))
    y = activation(net, net.add("Add", y, x))
    return net.add("MaxPool", y, kernel_shape=[2, 2], strides=[2, 2])


def transformer_block(net, activation):
    x = net.input("n", "m", 4)
    centred = net.add("Sub", x, net.add("ReduceMean", x, ints(-1)))
    variance = net.add("ReduceMean", net.add("Pow", centred, np.float32(2)), ints(-1))
    y = net.add("Div", centred, net.add("Sqrt", net.add("Add", variance, np.float32(1e-5))))
    y = net.add(
        "Add",
        net.add("MatMul", net.add("Mul", y, net.noise(4)), net.noise(4, 12)),
        0 * net.noise(12),
    )
    heads = net.add("Transpose", net.add("Reshape", y, ints(0, 0, 2, 6)), perm=[0, 2, 1, 3])
    q, k, v = net.add("Split", heads, outputs=3, axis=3, num_outputs=3)
    scores = net.add("MatMul", q, net.add("Transpose", k, perm=[0, 1, 3, 2]))
    weights = net.add("Softmax", net.add("Mul", scores, np.float32(0.5)))
    y = net.add("Transpose", net.add("MatMul", weights, v), perm=[0, 2, 1, 3])
    return activation(net, net.add("Add", x, net.add("Reshape", y, net.add("Shape", x))))


def shuffle_block(net, activation):
    x = net.input("n", 2, "h", "w")
    joined = net.add(
        "Concat", x, activation(net, net.add("Conv", x, net.noise(2, 2, 1, 1))), axis=1
    )
    sizes = net.add("Slice", net.add("Shape", x), ints(2), ints(4))
    grouped = net.add("Reshape", joined, net.add("Concat", ints(-1, 2, 2), sizes, axis=0))
    swapped = net.add("Transpose", grouped, perm=[0, 2, 1, 3, 4])
    y = net.add("Reshape", swapped, net.add("Shape", joined))
    larger = net.add("Concat", net.add("Shape", y, end=2), net.add("Mul", sizes, ints(2)), axis=0)
    y = net.add("GlobalAveragePool", net.add("Resize", y, "", "", larger, mode="linear"))
    return net.add("Gemm", net.add("Flatten", y), net.noise(3, 4), net.noise(3), transB=1)


def network(block, activation="relu"):
    net = Net()
    return net.model([block(net, ACTIVATIONS[activation])])


def function_model():
    model = onnx.parser.parse_model("""
        <ir_version: 10, opset_import: ["" : 11, "local" : 1]>
        main (float[n, 4] x, bool flag) => (y) {
            a = local.Scaled <slope = 0.5> (x)
            y = If (flag) <
                then_branch = yes () => (b) { b = Add (a, sparse) },
                else_branch = no () => (c) { c = local.Scaled (a) }>
        }
        <domain: "local", opset_import: ["" : 11]>
        Scaled <slope: float = 0.1> (p) => (q) {
            r = LeakyRelu <alpha: float = @slope> (p)
            q = Softmax <axis = 0> (r)
        }""")
    values = numpy_helper.from_array(np.float32([1, 2]), "sparse")
    indices = numpy_helper.from_array(ints(0, 3))
    model.graph.sparse_initializer.append(helper.make_sparse_tensor(values, indices, [1, 4]))
    return model.SerializeToString()


def loop_model():
    return onnx.parser.parse_model("""
        <ir_version: 10, opset_import: ["" : 21]>
        main (float[n, 4] x, int64 count) => (y, sums) {
            empty = SequenceEmpty ()
            list, sums = Loop (count, , empty) <body = step (i, going, old) => (go, new, sum) {
                go = Identity (going)
                places = NonZero (x)
                row = Gather (x, i)
                new = SequenceInsert (old, row)
                sum = ReduceSum (places)
            }>
            y = ConcatFromSequence <axis = 0> (list)
        }""").SerializeToString()


def write_models(folder, engine_folder):
    blocks = [convolution_block, transformer_block, shuffle_block]
    networks = [network(block, activation) for block in blocks for activation in ACTIVATIONS]
    tensor = numpy_helper.from_array(np.float32([[1, 2]])).SerializeToString()
    others = [function_model(), loop_model(), tensor]
    for index, content in enumerate([*operator_models(), *networks, *others]):
        if len(content) <= 2 * LARGEST_SEED:
            (folder / f"{index}.onnx").write_bytes(content)

    (engine_folder / "function.onnx").write_bytes(function_model())
    for block in blocks:
        onnx.save(
            onnx.load_from_string(network(block)),
            engine_folder / f"{block.__name__}.onnx",
            save_as_external_data=True,
            location=f"{block.__name__}.data",
            size_threshold=48,
        )


def write_arrays(folder):
    for index, dtype in enumerate(["<f4", ">f8", "<f2", "|b1", "|u1", ">i2", "<i8", "<U1"]):
        for shape in [(), (0, 3), (2, 1, 3)]:
            array = np.ones(shape, dtype, order="CF"[index % 2])
            with open(folder / f"{index}_{len(shape)}.npy", "wb") as file:
                np.lib.format.write_array(file, array, version=(index % 3 + 1, 0))


def main(root):
    warnings.simplefilter("ignore")
    folders = {name: root / name for name in ("onnx", "npy", "engine_models")}
    for folder in folders.values():
        folder.mkdir(parents=True)
    write_models(folders["onnx"], folders["engine_models"])
    write_arrays(folders["npy"])
    write_server_seeds(root)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
