#!/usr/bin/env bash
# usage: build.sh FOLDER [CMAKE OPTION]...
set -euo pipefail
cd "$(dirname "$0")/.."
. scripts/environment.sh
folder=$1
shift
cmake -S . -B "$folder" -G Ninja --log-level=NOTICE -DPython_EXECUTABLE="$PWD/.venv/bin/python" \
    ${CUDNN_ROOT:+-DCUDNN_ROOT="$CUDNN_ROOT"} "$@"
cmake --build "$folder" --parallel "$(nproc)"
