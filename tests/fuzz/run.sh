#!/usr/bin/env bash
# Usage: tests/fuzz/run.sh [SECONDS] [NAME...]
# Builds the fuzzers and runs the named ones, or all, for that long each (60 by default) under ASan and UBSan.
# The corpus, the log and any input that fails are kept in build-fuzz/fuzz/NAME.
set -euo pipefail
# shellcheck source=scripts/setup.sh
source "$(dirname "${BASH_SOURCE[0]}")/../../scripts/setup.sh"
build_folder=${HEM_BUILD_DIR:-$root/build-fuzz}

seconds=60
if [[ ${1:-} =~ ^[0-9]+$ ]]; then
  seconds=$1
  shift
fi
names=("$@")
[[ $# -gt 0 ]] || mapfile -t names < <(basename -s .cpp "$root"/tests/fuzz/*.cpp)
for name in "${names[@]}"; do
  [[ -f $root/tests/fuzz/$name.cpp ]] || { say "there is no fuzzer tests/fuzz/$name.cpp" && exit 2; }
done

need_packages "${library_packages[@]}" clang-19 libclang-rt-19-dev
configure HEM_BUILD_FUZZERS=ON HEM_CUDA=OFF CMAKE_CXX_COMPILER=clang++-19
build "${names[@]/#/fuzz_}"

status=0
for name in "${names[@]}"; do
  out=$build_folder/fuzz/$name
  mkdir -p "$out/corpus"
  if "$build_folder/tests/fuzz/fuzz_$name" "$out/corpus" "$root/tests/fuzz/seeds/$name" -artifact_prefix="$out/" \
    -max_total_time="$seconds" -max_len=8192 -timeout=10 -malloc_limit_mb=256 2>"$out/log"; then
    say "$name: $(tail -n 1 "$out/log")"
  else
    tail -n 60 "$out/log" >&2
    say "$name failed; see $out"
    status=1
  fi
done
exit "$status"
