"""Runs commands as a user would: with none of the checkout's settings in the environment."""

import os
import subprocess
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
BUILD = ROOT / "build"
MODEL = ROOT / "examples" / "dense.onnx"
MODULES = {path.name for path in BUILD.glob("libsnug_*.so")} - {"libsnug_test.so"}


def environment(**extra):
    kept = {key: text for key, text in os.environ.items() if not key.startswith(("SNUG", "PYTHON"))}
    return {**kept, **{key: str(value) for key, value in extra.items()}}


def call(*words, cwd, **extra):
    settings = environment(SNUG_CACHE_DIR=cwd / "cache", **extra)
    words = [str(word) for word in words]
    return subprocess.run(words, cwd=cwd, env=settings, capture_output=True, text=True)


def run(*words, **options):
    """The output of a command that must succeed."""
    result = call(*words, **options)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


def setting(name):
    """A value from the build's CMake cache, or None."""
    lines = (BUILD / "CMakeCache.txt").read_text().splitlines()
    return next((line.split("=", 1)[1] for line in lines if line.startswith(f"{name}:")), None)
