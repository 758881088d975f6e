"""A process that Snug owns gives back the CUDA context's stack, and all kernels still run."""

import subprocess
import sys

import numpy as np
import onnx

from support import assert_close, node_model, random, reference

# Prints the stack of each thread once the runtime is open, and runs a model.
SCRIPT = """
import ctypes, sys
import numpy as np
import snugrt

runtime = snugrt.Runtime("cuda", shrink_context=sys.argv[1] == "True")
driver, context, size = ctypes.CDLL("libcuda.so.1"), ctypes.c_void_p(), ctypes.c_size_t()
assert driver.cuDevicePrimaryCtxRetain(ctypes.byref(context), 0) == 0
assert driver.cuCtxSetCurrent(context) == 0
assert driver.cuCtxGetLimit(ctypes.byref(size), 0) == 0
print(size.value)
engine = runtime.load("model.onnx")
np.save("y.npy", [engine.run({"in0": np.load("x.npy")})["out0"] for _ in range(5)])
"""


def test_shrink_context(cuda_runtime, tmp_path):
    """LRN runs on its reference kernel, which keeps its coordinates on the stack."""
    model, inputs = node_model("LRN", [random(2, 6, 9, 9)], size=3)
    onnx.save(model, tmp_path / "model.onnx")
    np.save(tmp_path / "x.npy", inputs["in0"])
    stacks = {}
    for shrinks in (False, True):
        command = [sys.executable, "-c", SCRIPT, str(shrinks)]
        stacks[shrinks] = int(subprocess.check_output(command, cwd=tmp_path))
        for answer in np.load(tmp_path / "y.npy"):
            assert_close(answer, reference(model, inputs)["out0"])
    assert stacks[True] * 8 <= stacks[False] == 1024
