# Builds and tests the wheels of a tag, and uploads them to PyPI if the person who starts it says so.
# PyPI must know this file and the environment `pypi` as a trusted publisher.
name: Publish

on:
  workflow_dispatch:
    inputs:
      upload:
        description: Upload to PyPI
        type: boolean
        default: false

permissions:
  contents: read

env:
  RUSTUP_TOOLCHAIN: "1.95"

jobs:
  wheels:
    strategy:
      matrix:
        os: [ubuntu-latest, ubuntu-24.04-arm, macos-latest]
    runs-on: ${{ matrix.os }}
    timeout-minutes: 120
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.11"
      - uses: PyO3/maturin-action@v1
        with:
          args: --release --out dist
          manylinux: "2_28"
          rust-toolchain: "1.95"
      - uses: mamba-org/setup-micromamba@v2
        if: matrix.os == 'ubuntu-latest'
      - run: CARGO_TARGET_DIR="$RUNNER_TEMP/target" ci/wheel dist/*.whl
        if: matrix.os == 'ubuntu-latest'
      - run: pip install dist/*.whl && datafusion-readahead --command 'SELECT 1'
      - uses: actions/upload-artifact@v4
        with:
          name: wheel-${{ matrix.os }}
          path: dist

  upload:
    if: inputs.upload && github.ref_type == 'tag'
    needs: wheels
    runs-on: ubuntu-latest
    environment: pypi
    permissions:
      id-token: write
    steps:
      - uses: actions/download-artifact@v4
        with:
          path: dist
          merge-multiple: true
      - uses: pypa/gh-action-pypi-publish@release/v1
