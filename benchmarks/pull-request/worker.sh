#!/usr/bin/env bash
# The engine `pull_request`: our benchmarks on a DataFusion with the first part of the series alone.
# extension.patch takes the later hooks out of the extension.
#
#   worker.sh sources   copy and patch the sources, which takes no build
#   worker.sh build     and build them, unless that is done
#   worker.sh worker    run the build
set -euo pipefail
# shellcheck source=ci/common.sh
source "$(dirname "$0")/../../ci/common.sh"

commits=6
folder=$CARGO_TARGET_DIR/pull-request

files() {
  git ls-files -z -- . ':!docs' ':!*.md'
}

sources() {
  local series
  rm -rf "$folder/tree"
  mkdir -p "$folder/tree"
  files | tar --null --files-from - --create | tar --extract --directory "$folder/tree"
  cd "$folder/tree"
  series=(patches/series/*.patch)
  rm "${series[@]:commits}"
  git init --quiet
  git apply benchmarks/pull-request/extension.patch
}

build() {
  local digest
  digest=$(files | xargs -0 cat | git hash-object --stdin)
  [ "$(cat "$folder/built" 2>/dev/null)" != "$digest" ] || return 0
  echo "Building DataFusion with commits 1 to $commits in $folder" >&2
  sources
  CARGO_TARGET_DIR=$folder cargo build --release --locked --bin readahead-bench
  echo "$digest" >"$folder/built"
}

case ${1:-} in
  sources | build) "$1" ;;
  worker) exec "$folder/release/readahead-bench" worker ;;
  *) sed -n '2,7s/^# \{0,1\}//p' "$0" >&2 && exit 2 ;;
esac
