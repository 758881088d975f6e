#!/usr/bin/env bash
# usage: wheel.sh FOLDER [CMAKE OPTION]...   Builds a self-contained wheel with every part.
set -euo pipefail
destination=$(realpath -m "${1:?expected a folder for the wheel}")
cd "$(dirname "$0")/.."
. scripts/environment.sh

options=(-DSNUG_CPU=ON -DSNUG_CUDA=ON -DSNUG_ONNXRUNTIME=ON "${@:2}")
# Machine code for Turing, Ampere and Ada, Hopper, and both Blackwells; PTX for what comes later.
architectures="75-real;80-real;90a-real;100-real;120-real;90-virtual"
rm -rf build-wheel/plain
python -m build --wheel --no-isolation --outdir build-wheel/plain -Cbuild-dir=build-wheel \
    -Ccmake.define.SNUG_CUDA_ARCHITECTURES="$architectures" "${options[@]/#/-Ccmake.args=}"
python scripts/bundle_wheel.py build-wheel/plain/*.whl "$destination"
