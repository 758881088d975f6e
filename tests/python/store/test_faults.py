"""Has the C program of tests/faults fail each call in the building of larger models."""

import subprocess

import pytest

from net import table
from program import PROGRAM
from tests.fuzz import seeds


@table(
    "make",
    {
        "functions": seeds.function_model,
        "loop": seeds.loop_model,
        "transformer": lambda: seeds.network(seeds.transformer_block),
        "shuffle": lambda: seeds.network(seeds.shuffle_block),
    },
)
def test_each_fault_in_a_build(cpu_runtime, tmp_path, make):
    program = PROGRAM.with_name("test_faults")
    if not program.exists():
        pytest.skip(f"{program} is not built; configure with -DSNUG_TESTS=ON")
    (tmp_path / "model.onnx").write_bytes(make())
    result = subprocess.run([program, tmp_path / "model.onnx"], capture_output=True, text=True)
    assert result.returncode == 0 and "lasting faults" in result.stdout, result.stderr
