"""The check of includes and struct names finds each kind of fault, and nothing else."""

import subprocess
import sys
from pathlib import Path

import pytest

SCRIPT = Path(__file__).parents[3] / "scripts/check_structure.py"


def faults_in(root, files):
    for name, text in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(text)
    done = subprocess.run([sys.executable, SCRIPT, root], capture_output=True, text=True)
    assert done.stderr == ""
    assert done.returncode == (1 if done.stdout else 0)
    return done.stdout.splitlines()


@pytest.mark.parametrize(
    ("lower", "upper"),
    [
        ("base", "ir"),
        ("ops/conv", "passes/fuse"),
        ("plan", "runtime/memory"),
        ("runtime/memory", "runtime/engine"),
        ("runtime/engine", "runtime/exec"),
        ("runtime/exec", "runtime"),
        ("backend", "backend/cpu"),
    ],
)
def test_includes_point_one_way(tmp_path, lower, upper):
    files = {f"src/{lower}/low.h": "", f"src/{upper}/high.h": f'#include "{lower}/low.h"\n'}
    assert faults_in(tmp_path, files) == []
    [fault] = faults_in(tmp_path, {f"src/{lower}/low.c": f'#include "{upper}/high.h"\n'})
    assert fault.startswith(f"src/{lower}/low.c includes {upper}/high.h")


@pytest.mark.parametrize(
    ("path", "spelling", "included"),
    [
        ("src/ir/graph.c", "../plan/plan.h", "plan/plan.h"),
        ("src/backend/cuda/conv/pool.cu", "backend/cpu/device.h", "backend/cpu/device.h"),
        ("src/backend/cpu/device.c", "plan/plan.h", "plan/plan.h"),
        ("src/runtime/run.c", "backend/cpu/device.h", "backend/cpu/device.h"),
        ("apps/cli/main.c", "base/status.h", "base/status.h"),
    ],
)
def test_other_forbidden_includes(tmp_path, path, spelling, included):
    [fault] = faults_in(tmp_path, {f"src/{included}": "", path: f'#include "{spelling}"\n'})
    assert fault.startswith(f"{path} includes {included}")


def test_a_new_folder_must_be_given_a_place(tmp_path):
    [fault] = faults_in(tmp_path, {"src/runtime/extra/new.c": ""})
    assert "runtime/extra has no place" in fault


def test_struct_names_are_unique(tmp_path):
    files = {
        "src/ir/a.h": "typedef struct span {\n    int first;\n} span;",
        "src/plan/b.c": "/* not struct span { */ void f(struct span *s) {}",
        "src/backend/backend.h": "typedef struct sn_event sn_event;",
        "src/backend/cpu/event.c": "struct sn_event { int time; };",
        "src/backend/test/event.c": "struct sn_event { int order; };",
    }
    assert faults_in(tmp_path, files) == []
    assert faults_in(tmp_path, {"apps/cli/c.c": "struct span { char *start; };"}) == [
        "struct span is defined in src/ir/a.h and apps/cli/c.c"
    ]
