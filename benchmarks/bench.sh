#!/usr/bin/env bash
# Builds and runs the benchmarks. `bench.sh --help` lists the commands.
# BENCH_BINARY names a readahead-bench that is built already, and SWEEP_BINARY a sweep.
set -euo pipefail

root=$(cd "$(dirname "$0")/.." && pwd)

if [ -z "${RESULTS_NAME:-}" ]; then
    branch=$(git -C "$root" branch --show-current 2>/dev/null || true)
    branch=${branch:-latest}
    export RESULTS_NAME=${branch//\//_}
fi

# Its time is simulated, so the build that `cargo test` has made will do.
if [ "${1:-}" = sweep ]; then
    shift
    if [ -n "${SWEEP_BINARY:-}" ]; then
        exec "$SWEEP_BINARY" "$@"
    fi
    exec cargo run --manifest-path "$root/Cargo.toml" --example sweep -- "$@"
fi

if [ -n "${BENCH_BINARY:-}" ]; then
    exec "$BENCH_BINARY" "$@"
fi
exec cargo run --release --manifest-path "$root/Cargo.toml" --bin readahead-bench -- "$@"
