#!/usr/bin/env bash
# Installs one peer engine under .env/ENGINE, unless it is there already.
set -euo pipefail

engine=${1:?usage: install.sh polars|duckdb|clickhouse}
prefix=$(cd "$(dirname "$0")" && pwd)/.env/$engine

pip_install() {
    python3 -m venv "$prefix"
    "$prefix/bin/python" -m pip install --quiet --disable-pip-version-check "$@"
}

case $engine in
polars | duckdb | clickhouse) ;;
*)
    echo "unknown engine '$engine': expected polars, duckdb or clickhouse" >&2
    exit 2
    ;;
esac

[ -e "$prefix/installed" ] && exit 0
echo "Installing $engine into $prefix" >&2
rm -rf "$prefix"
case $engine in
polars) pip_install polars deltalake 'pyiceberg[pyarrow,pyiceberg-core]' ;;
clickhouse) pip_install chdb ;;
duckdb)
    # conda-forge packages httpfs, so it also works where only package mirrors can be reached.
    if command -v micromamba >/dev/null; then
        micromamba create --quiet --yes --prefix "$prefix" --channel conda-forge \
            python-duckdb duckdb-extension-httpfs
    else
        pip_install duckdb
        "$prefix/bin/python" -c 'import duckdb; duckdb.install_extension("httpfs")'
    fi
    ;;
esac
touch "$prefix/installed"
