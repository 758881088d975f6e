"""usage: beside_torch.py snugrt|torch DEVICE

Imports and uses the named package before the other, then compares their convolutions.
"""

import sys

import numpy as np
from onnx import TensorProto, helper, numpy_helper

FIRST, DEVICE = sys.argv[1:]
RANDOM = np.random.default_rng(0)
IMAGE = RANDOM.standard_normal((2, 16, 48, 48), np.float32)
WEIGHT = RANDOM.standard_normal((32, 16, 3, 3), np.float32)


def with_snugrt():
    import snugrt

    graph = helper.make_graph(
        [helper.make_node("Conv", ["x", "w"], ["y"])],
        "convolution",
        [helper.make_tensor_value_info("x", TensorProto.FLOAT, IMAGE.shape)],
        [helper.make_tensor_value_info("y", TensorProto.FLOAT, None)],
        [numpy_helper.from_array(WEIGHT, "w")],
    )
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)])
    engine = snugrt.Runtime(DEVICE, threads=3).load(model.SerializeToString(), precision="fp32")
    return engine.run({"x": IMAGE})["y"]


def with_torch():
    import torch

    torch.backends.cudnn.allow_tf32 = False
    image, weight = (torch.from_numpy(array).to(DEVICE) for array in (IMAGE, WEIGHT))
    return torch.conv2d(image, weight).cpu().numpy()


def main():
    order = [with_snugrt, with_torch] if FIRST == "snugrt" else [with_torch, with_snugrt]
    results = [convolve() for convolve in order]

    torch = sys.modules["torch"]
    torch.set_num_threads(2)
    results += [convolve() for convolve in order]
    assert torch.get_num_threads() == 2
    for result in results[1:]:
        np.testing.assert_allclose(result, results[0], atol=1e-3)

    with open("/proc/self/maps") as maps:
        files = {line.split(maxsplit=5)[-1].strip() for line in maps}
    for library in ("/libcudnn.so", "/libcudnn_graph.so", "/libcublasLt.so", "/libnvrtc.so"):
        copies = [file for file in files if library in file]
        assert len(copies) <= 1, copies
    print(sys.modules["snugrt"].__file__)


if __name__ == "__main__":
    main()
