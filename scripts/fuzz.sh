#!/usr/bin/env bash
# usage: fuzz.sh SECONDS [onnx|snug|npy|request|config|grpc|picture]...
# Runs the fuzzers side by side under ASan, UBSan and a memory cap. What they learn stays in
# build-fuzz/corpus for the next run. A finding is left in build-fuzz/findings; to repeat it, pass
# that file to build-fuzz/fuzz_<target>.
set -euo pipefail
cd "$(dirname "$0")/.."
. scripts/environment.sh

seconds=${1:?usage: fuzz.sh SECONDS [onnx|snug|npy|request|config|grpc|picture]...}
targets=("${@:2}")
[ ${#targets[@]} -gt 0 ] || targets=(onnx snug npy request config grpc picture)
folder=build-fuzz

# Address randomisation wider than the sanitizers expect makes them fail at start-up.
plain=()
if setarch -R true 2>/dev/null; then
    plain=(setarch -R)
fi

prepare() {
    rm -rf $folder/seeds
    mkdir -p $folder/findings
    PYTHONPATH=tests/python/helpers:$PYTHONPATH python tests/fuzz/seeds.py $folder/seeds &
    local seeding=$!
    cmake -S . -B $folder -G Ninja -DCMAKE_C_COMPILER=clang-14 -DSNUG_FUZZ=ON -DSNUG_TESTS=ON \
        -DSNUG_CPU=OFF -DSNUG_CUDA=OFF -DSNUG_CLI=OFF >/dev/null
    cmake --build $folder --parallel "$(nproc)" --target fuzzers >$folder/build.log ||
        { grep -v '^\[' $folder/build.log; return 1; }
    wait $seeding
    mkdir $folder/seeds/snug
    for model in "$folder"/seeds/engine_models/*.onnx; do
        "${plain[@]}" $folder/save_engine "$model" "$folder/seeds/snug/$(basename "$model" .onnx)"
    done
}

fuzz() {
    local log=$folder/$1.log
    mkdir -p "$folder/corpus/$1"
    if UBSAN_OPTIONS=print_stacktrace=1 "${plain[@]}" "$folder/fuzz_$1" -max_total_time="$seconds" \
        -rss_limit_mb=2048 -timeout=30 -print_final_stats=1 \
        -artifact_prefix="$folder/findings/$1-" "$folder/corpus/$1" "$folder/seeds/$1" 2>"$log"; then
        echo "$1: $(grep -oP 'executed_units: +\K\d+' "$log") executions, no finding"
    else
        grep -vP '^(#\d|INFO|\tNEW_FUNC)' "$log" | cut -c 1-200
        return 1
    fi
}

prepare
jobs=()
for target in "${targets[@]}"; do
    fuzz "$target" &
    jobs+=($!)
done
status=0
for job in "${jobs[@]}"; do
    wait "$job" || status=1
done
exit $status
