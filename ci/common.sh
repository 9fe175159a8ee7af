# shellcheck shell=bash
# Sourced by the scripts in this folder: moves to the repository's root and says how to install programs.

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

# need_debian PACKAGE...: unpacks Debian's packages into tools/PACKAGE, named for the first.
# Installing them would take root, and would start their services on every interface.
need_debian() {
  local prefix=$CARGO_TARGET_DIR/tools/$1 package
  local apt=(apt-get -qq -o "Dir::State::Lists=$prefix.part/lists" -o "Dir::Cache=$prefix.part"
    -o "APT::Sandbox::User=$(id -un)")
  [ ! -d "$prefix" ] || return 0
  if ! command -v apt-get >/dev/null; then
    echo "$1 comes from Debian or Ubuntu, and this system has no apt-get" >&2
    return 1
  fi
  echo "Unpacking $* into $prefix" >&2
  rm -rf "$prefix.part"
  mkdir -p "$prefix.part/lists/partial"
  "${apt[@]}" update
  (cd "$prefix.part" && "${apt[@]}" download "$@")
  for package in "$prefix.part"/*.deb; do dpkg --extract "$package" "$prefix.part/root"; done
  mv "$prefix.part/root" "$prefix"
  rm -rf "$prefix.part"
}

# need_npm PROGRAM PACKAGE: puts PROGRAM on the PATH, from npm.
need_npm() {
  local prefix=$CARGO_TARGET_DIR/tools/$1
  if [ ! -x "$prefix/node_modules/.bin/$1" ]; then
    need npm nodejs
    echo "Installing $2 into $prefix" >&2
    npm install --loglevel error --no-audit --no-fund --no-update-notifier --ignore-scripts --prefix "$prefix" "$2"
  fi
  PATH=$prefix/node_modules/.bin:$PATH
}
