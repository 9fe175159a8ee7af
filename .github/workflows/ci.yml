name: CI

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

concurrency:
  group: ${{ github.workflow }}-${{ github.ref }}
  cancel-in-progress: true

jobs:
  checks:
    runs-on: ubuntu-latest
    timeout-minutes: 90
    env:
      RUSTUP_TOOLCHAIN: "1.95"
      PARQUET_TEST_DATA: ${{ github.workspace }}/parquet-testing/data
      ARROW_TEST_DATA: ${{ github.workspace }}/testing/data
    steps:
      - uses: actions/checkout@v4
        with:
          path: main
          # ci/embed has cargo fetch from this clone, which it can't do from a shallow one.
          fetch-depth: 0
      - uses: actions/checkout@v4
        with:
          repository: apache/parquet-testing
          path: parquet-testing
      - uses: actions/checkout@v4
        with:
          repository: apache/arrow-testing
          path: testing
      - run: rustup toolchain install "$RUSTUP_TOOLCHAIN" --profile minimal --component clippy,rustfmt
      - uses: mamba-org/setup-micromamba@v2
      - uses: Swatinem/rust-cache@v2
        with:
          workspaces: main
      - run: bash .ci/run
        working-directory: main
