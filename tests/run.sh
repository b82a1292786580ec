#!/usr/bin/env bash
# Usage: tests/run.sh [CTEST FLAGS]
# Installs what is missing, builds the tests and runs them through CTest.
set -euo pipefail
# shellcheck source=scripts/setup.sh
source "$(dirname "${BASH_SOURCE[0]}")/../scripts/setup.sh"

need_packages "${library_packages[@]}" catch2 libcli11-dev curl
configure HEM_BUILD_TESTS=ON HEM_BUILD_EXAMPLES=ON
build all_tests
exec ctest --test-dir "$build_folder" --output-on-failure --no-tests=error -j "$(nproc)" "$@"
