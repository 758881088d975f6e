#!/usr/bin/env bash
# usage: reuse_object.sh BUILD COMPILER ARGUMENT...
# A compiler launcher that copies the object from another build, if that one has it.
build=$1
shift
previous=
for word in "$@"; do
    if [ "$previous" = -o ] && [ -f "$build/$word" ]; then
        exec cp "$build/$word" "$word"
    fi
    previous=$word
done
exec "$@"
