#!/usr/bin/env bash
# usage: wheel.sh FOLDER [CMAKE OPTION]...   Builds a self-contained wheel with every part.
set -euo pipefail
destination=$(realpath -m "${1:?expected a folder for the wheel}")
cd "$(dirname "$0")/.."
. scripts/environment.sh

options=(-DSNUG_CPU=ON -DSNUG_CUDA=ON -DSNUG_ONNXRUNTIME=ON "${@:2}")
rm -rf build-wheel/plain
python -m build --wheel --no-isolation --outdir build-wheel/plain -Cbuild-dir=build-wheel \
    "${options[@]/#/-Ccmake.args=}"
python scripts/bundle_wheel.py build-wheel/plain/*.whl "$destination"
