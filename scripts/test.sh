#!/usr/bin/env bash
# Runs every check, going on after a failure, and ends with the totals.
set -uo pipefail
cd "$(dirname "$0")/.."
. scripts/environment.sh

reports=$(mktemp -d)
trap 'rm -rf "$reports"' EXIT
passed=0
failed=0
skipped=0
jobs=$(nproc)
# Tests run side by side, so a thread that spins while it waits takes a core from another test.
export OMP_WAIT_POLICY=passive
# Dozens of processes import PyTorch, ONNX and Ray, which take seconds each to compile from source.
unset PYTHONDONTWRITEBYTECODE

announce() {
    echo "== $1 (at ${SECONDS}s)"
}

# usage: check NAME COMMAND...   Counts as one test.
check() {
    announce "$1"
    if "${@:2}"; then
        passed=$((passed + 1))
    else
        failed=$((failed + 1))
        echo "FAILED: $1"
    fi
}

# usage: suite NAME COMMAND...   Counts the cases in the JUnit report that the command writes.
suite() {
    announce "$1"
    rm -f "$reports/junit.xml"
    "${@:2}"
    local status=$? good=0 bad=0 unrun=0
    read -r good bad unrun < <(python scripts/count_junit.py "$reports/junit.xml")
    if [ "$status" != 0 ]; then
        [ "${bad:-0}" != 0 ] || bad=1
        echo "FAILED: $1"
    fi
    passed=$((passed + ${good:-0}))
    failed=$((failed + ${bad:-0}))
    skipped=$((skipped + ${unrun:-0}))
}

sources() {
    find apps bench examples include integrations python src tests -regextype posix-extended \
        -regex ".*\.($1)" -print0
}

format_c() {
    sources 'c|h|cu|cuh' | xargs -0 clang-format-14 --dry-run --Werror
}

# clang 14 cannot parse CUDA 13, so nvcc's warnings stand in for it on .cu files.
tidy_c() {
    grep -oP '"file": "\K[^"]*\.c(?=")' build/compile_commands.json | sort -u |
        xargs -d '\n' -P "$jobs" -n 8 clang-tidy-14 -p build --quiet 2>&1 |
        sed '/ generated\.$/d'
}

build_quietly() {
    scripts/build.sh "$@" -DSNUG_TESTS=ON -DSNUG_WERROR=ON >"$reports/build.log" 2>&1 ||
        { grep -v '^\[' "$reports/build.log"; return 1; }
}

# Address randomisation wider than the sanitizers expect makes them fail at start-up.
plain=()
if setarch -R true 2>/dev/null; then
    plain=(setarch -R)
fi

run_ctest() {
    "${plain[@]}" ctest --test-dir "$@" --parallel "$jobs" --output-on-failure --timeout 300 \
        --no-tests=error --output-junit "$reports/junit.xml"
}

pytest_options=(-q -rfE --numprocesses "$jobs" --timeout 600 --junitxml "$reports/junit.xml")

run_pytest() {
    python -m pytest "${pytest_options[@]}" "$@"
}

# Python itself leaks and has no sanitizer, so the C tests and the program look for leaks.
run_pytest_sanitized() {
    PYTHONPATH=$PWD/build-asan/python:$PWD SNUG_DEVICES=cpu,test \
        ASAN_OPTIONS=detect_leaks=0:allocator_may_return_null=1 \
        LD_PRELOAD="$(cc -print-file-name=libasan.so) $(cc -print-file-name=libstdc++.so)" \
        run_pytest "$@"
}

# A report ends the program, so the test that was using it fails.
run_pytest_on_tsan_program() {
    SNUG_PROGRAM=$PWD/build-tsan/snug SNUG_DEVICES=cpu,test TSAN_OPTIONS=halt_on_error=1 \
        "${plain[@]}" python -m pytest "${pytest_options[@]}" "$@"
}

check clang-format format_c
check "ruff format" ruff format --check --quiet
check ruff ruff check --quiet
check mypy mypy
check structure python scripts/check_structure.py

# Without a GPU the kernels are only compiled, and one architecture takes a third of the time.
architectures=-USNUG_CUDA_ARCHITECTURES
nvidia-smi -L >/dev/null 2>&1 || architectures=-DSNUG_CUDA_ARCHITECTURES=90a-real
check build build_quietly build -DSNUG_PYTHON=ON "$architectures"
check clang-tidy tidy_c
suite "Python tests" run_pytest
suite packaging run_pytest --dist loadfile tests/packaging

check "build with ASan and UBSan" \
    build_quietly build-asan -DSNUG_SANITIZE=address,undefined -DSNUG_CUDA=OFF -DSNUG_PYTHON=ON
suite "C tests under ASan and UBSan" run_ctest build-asan
SNUG_PROGRAM=$PWD/build-asan/snug suite "program under ASan and UBSan" \
    run_pytest tests/python/{cli,server,store/test_faults.py}
suite "Python tests under ASan and UBSan" run_pytest_sanitized \
    --ignore=tests/python/{cli,server,store/test_faults.py,ops/test_dynamo.py} \
    --ignore=tests/python/{project/test_manual.py,project/test_fleet.py,integrations/test_tvm.py}

check "build with TSan" \
    build_quietly build-tsan -DSNUG_SANITIZE=thread -DSNUG_CUDA=OFF -DSNUG_CPU=ON \
    -DSNUG_CLI=ON -DSNUG_TRITON=OFF -DSNUG_ONNXRUNTIME=OFF
suite "thread tests under TSan" run_ctest build-tsan --tests-regex 'threads|background'
suite "server and CPU kernels under TSan" run_pytest_on_tsan_program \
    tests/python/{server/test_serve_threads.py,backend/test_cpu_threads.py}

check fuzzers scripts/fuzz.sh 10

announce done
echo "$passed passed, $failed failed, $skipped skipped"
[ "$failed" = 0 ]
