# Sourced from the root: selects the project's Python and, if setup.sh fetched one, its CUDA toolkit.
PATH=$PWD/.venv/bin:$PATH
PYTHONPATH=$PWD/build/python:$PWD
export PATH PYTHONPATH

# The tests' and benchmarks' reference, ONNX Runtime, would send telemetry.
export ORT_DISABLE_TELEMETRY=1

if [ -x .cuda/nvidia/cu13/bin/nvcc ]; then
    CUDA_HOME=$PWD/.cuda/nvidia/cu13
    CUDNN_ROOT=$PWD/.cuda/nvidia/cudnn
    LD_LIBRARY_PATH=$CUDA_HOME/lib:$CUDNN_ROOT/lib${LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH}
    export CUDA_HOME CUDNN_ROOT LD_LIBRARY_PATH
fi
