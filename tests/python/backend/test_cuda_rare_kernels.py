"""The GPU's kernels for less common operators, against the reference kernels that they replace."""

import numpy as np
import pytest

from support import Const, ints, load, node_model, random

# The error allowed in any one element, as a share of the largest.
ERRORS = {np.dtype(np.float32): 2e-5, np.dtype(np.float16): 4e-3}

pytestmark = pytest.mark.parametrize("dtype", [np.float32, np.float16])


@pytest.fixture
def check(cuda_runtime, open_runtime):
    """Runs one node on the GPU and on the test back end, and sees that `kernel` ran."""

    def compare(kernel, op, arguments, **options):
        model, inputs = node_model(op, arguments, **options)
        engine = load(cuda_runtime, model)
        outputs = engine.run(inputs)
        case = f"{[array.shape for array in inputs.values()]} {options}"
        for name, expected in load(open_runtime("test"), model).run(inputs).items():
            assert (outputs[name].dtype, outputs[name].shape) == (expected.dtype, expected.shape)
            largest = float(np.abs(expected[np.isfinite(expected)]).max(initial=0))
            error = ERRORS[expected.dtype] * largest if expected.dtype.kind == "f" else 0
            np.testing.assert_allclose(outputs[name], expected, 0, error, err_msg=case)
        assert kernel in [time.kernel for time in engine.context(inputs).time_kernels()], case

    return compare


# Resize.
# DeformConv.
# Recurrent layers.
# DFT and STFT.
# CumSum.
# Contractions.
# LpNormalization.
# Windows.
