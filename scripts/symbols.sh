#!/usr/bin/env bash
# usage: symbols.sh LIBRARY     Checks packaging/symbols.txt against the header and the library.
#        symbols.sh --update    Adds the header's new functions to it. The interface only grows.
set -euo pipefail
export LC_ALL=C
root=$(dirname "$0")/..
list=$root/packaging/symbols.txt

declared() {
    cc -E -P "$root/include/snug/snug.h" | grep -oP '\bsnug_\w+(?=\s*\((?!\s*\*))' | sort -u
}

exported() {
    nm --dynamic --defined-only --format=just-symbols "$1" | sort
}

if [ "${1:?expected a library or --update}" = --update ]; then
    declared | sort -u -o "$list" "$list" -
    exit
fi

status=0
declared | diff -U0 --label symbols.txt --label snug.h "$list" - || status=1
exported "$1" | diff -U0 --label symbols.txt --label "$1" "$list" - || status=1
[ $status = 0 ] || echo "A new function needs SNUG_API and \`make symbols\`; none may be removed." >&2
exit $status
