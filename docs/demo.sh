#!/bin/sh
# What `make demo` runs: a budget taken to its ceiling, in a scratch folder.
set -eu
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
cd "$scratch"
for name in $(env | sed -n 's/^\(FORGE_[A-Z_]*\)=.*/\1/p'); do unset "$name"; done
export FORGE_ROOT="$scratch" FORGE_CHANGE=checkout

expect() {
    wanted=$1
    shift
    printf '\n$ %s\n' "$*"
    "$@" && status=0 || status=$?
    echo "(exit $status)"
    [ "$status" = "$wanted" ]
}

printf '[budget]\nmax_usd = 1\nwarn_at = 0.8\n' > forge.toml
expect 0 cat forge.toml
for status in 0 0 1; do
    expect "$status" forge budget record --model claude-sonnet-4-5 --input-tokens 100k --output-tokens 10k
done
expect 0 forge status
expect 0 forge policy set --max-usd 2 --reason "nearly done"
expect 0 forge budget check
