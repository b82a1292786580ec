#!/usr/bin/env bash
# Usage: examples/run.sh [NAME] [FLAGS]
# Installs what is missing, builds one example and runs it. The default is fashion_mnist; --help lists its flags.
# Where MPI is installed the build uses it, and then: mpirun -n 2 build-release/examples/fashion_mnist
set -euo pipefail
# shellcheck source=scripts/setup.sh
source "$(dirname "${BASH_SOURCE[0]}")/../scripts/setup.sh"

name=fashion_mnist
if [[ $# -gt 0 && $1 != -* ]]; then
  name=$1
  shift
fi

names=()
for file in "$root"/examples/*.cpp; do names+=("$(basename "$file" .cpp)"); done
if [[ $name == *" "* || " ${names[*]} " != *" $name "* ]]; then
  say "there is no example \"$name\"; choose from: ${names[*]}"
  exit 2
fi

if [[ ${OMPI_COMM_WORLD_SIZE:-${PMI_SIZE:-1}} != 1 ]]; then
  say "the ranks would all build in one folder; run this script alone, and then mpirun $build_folder/examples/$name"
  exit 2
fi

case $name in
  fashion_mnist | fine_tune | restore_images) data=(dataset-fashion-mnist) ;;
  denoise_speech) data=(asterisk-core-sounds-en-wav) ;;
  *) data=() ;;
esac
download=()
[[ $name != fine_tune ]] || download=(curl ca-certificates)
for flag in "$@"; do
  case $flag in --data | --data=* | --help | -h) data=() ;; esac
  case $flag in --weights | --weights=* | --help | -h) download=() ;; esac
done

need_packages "${library_packages[@]}" libcli11-dev "${data[@]}" "${download[@]}"
# ccache rules out precompiled headers, which make a first build much shorter.
without_ccache=yes configure HEM_BUILD_EXAMPLES=ON
build "$name"
exec "$build_folder/examples/$name" "$@"
