# shellcheck shell=bash
# Sourced by the scripts in this folder: moves to the repository's root and defines `need`.

cd "$(dirname "${BASH_SOURCE[0]}")/.." || exit
export CARGO_TARGET_DIR=${CARGO_TARGET_DIR:-$PWD/target}

# need PROGRAM [PACKAGE]: puts PROGRAM on the PATH, from conda-forge if it isn't there.
need() {
  local program=$1 package=${2:-$1} prefix=$CARGO_TARGET_DIR/tools/$1
  command -v "$program" >/dev/null && return
  if [ ! -x "$prefix/bin/$program" ]; then
    if ! command -v micromamba >/dev/null; then
      echo "$program is missing: install it, or install micromamba and it will be fetched" >&2
      return 1
    fi
    echo "Installing $package into $prefix" >&2
    micromamba create --quiet --yes --prefix "$prefix" --override-channels --channel conda-forge "$package"
  fi
  PATH=$PATH:$prefix/bin
}
