#!/usr/bin/env bash
# Installs what the named groups need on Debian 12 or Ubuntu 24.04: system packages with apt, and
# Python packages into .venv. Groups: build, demo, test, bench, wheel, onnxruntime, cuda, and
# toolkit, which is cuda where the system has none.
set -euo pipefail
cd "$(dirname "$0")/.."

install_system() {
    local missing=() sudo=()
    for package in "$@"; do
        if ! dpkg-query -W -f '${Status}' "$package" 2>/dev/null | grep -q 'ok installed'; then
            missing+=("$package")
        fi
    done
    [ ${#missing[@]} -gt 0 ] || return 0
    if ! command -v apt-get >/dev/null; then
        echo "There is no apt here. Install the equivalents of these by hand: ${missing[*]}" >&2
        return 0
    fi
    [ "$(id -u)" = 0 ] || sudo=(sudo)
    echo "Installing ${missing[*]}"
    "${sudo[@]}" apt-get update -qq
    "${sudo[@]}" env DEBIAN_FRONTEND=noninteractive \
        apt-get install -y -qq --no-install-recommends "${missing[@]}" >/dev/null
}

run_pip() {
    .venv/bin/pip install --quiet --disable-pip-version-check --no-compile "$@"
}

# uv installs PyTorch in a fraction of pip's time, but does not read pip's settings, such as a
# private index. So pip takes over where uv fails.
install_python() {
    [ -x .venv/bin/pip ] || python3 -m venv .venv
    [ -x .venv/bin/uv ] || run_pip uv
    .venv/bin/uv pip install --quiet --python .venv/bin/python "$@" || run_pip "$@"
}

has_toolkit() {
    local nvcc
    nvcc=$(PATH=${CUDA_HOME:-/usr/local/cuda}/bin:$PATH command -v nvcc) || return 1
    echo '#include <cudnn_graph.h>' |
        "$nvcc" -E -x c -I "${CUDNN_ROOT:-/usr}/include" - >/dev/null 2>&1
}

# NVIDIA's own wheels, which need driver 580 or later. They lay the libraries out in lib, where nvcc
# looks in lib64.
install_toolkit() {
    [ ! -e .cuda/nvidia/cu13/lib64 ] || return 0
    echo "Fetching the CUDA toolkit and cuDNN into .cuda"
    install_python --upgrade --target .cuda -r scripts/requirements/cuda.txt
    ln -s lib .cuda/nvidia/cu13/lib64
}

for group in "$@"; do
    case $group in
    build)
        install_system build-essential cmake ninja-build pkg-config python3-dev python3-venv \
            libdnnl-dev libexif-dev libjansson-dev libjpeg-dev libpng-dev \
            libmicrohttpd-dev libnghttp2-dev libunistring-dev libwebp-dev libxxhash-dev zlib1g-dev
        install_python numpy
        if nvidia-smi -L >/dev/null 2>&1 && ! has_toolkit; then
            install_toolkit
        fi
        ;;
    cuda) install_toolkit ;;
    onnxruntime)
        if [ ! -d .onnxruntime/include ]; then
            install_python py-rattler
            .venv/bin/python scripts/fetch_onnxruntime.py .onnxruntime
        fi
        ;;
    toolkit) has_toolkit || install_toolkit ;;
    test)
        install_system clang-14 clang-format-14 clang-tidy-14 git libclang-rt-14-dev \
            curl libb64-0d libcmocka-dev
        # Ubuntu has Chromium only as a snap, so there the status page's tests are skipped.
        if grep -qx ID=debian /etc/os-release; then
            install_system chromium
        fi
        install_python -r scripts/requirements/test.txt
        install_python --no-deps --upgrade --target .triton -r scripts/requirements/triton.txt
        install_python --no-deps --upgrade --target .venv/perf-analyzer \
            -r scripts/requirements/perf-analyzer.txt
        ;;
    demo | bench | wheel) install_python -r "scripts/requirements/$group.txt" ;;
    *)
        echo "unknown group '$group': the first lines of $0 list them" >&2
        exit 2
        ;;
    esac
done
