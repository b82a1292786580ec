#!/usr/bin/env bash
# Usage: tests/package/run.sh [CASE...]
# Builds and runs a user's training program outside the checkout, by each way of getting hem. docs/building.md lists
# the cases; the default is all but cuda and system. hem's own builds are kept in build-package-*.
#   HEM_BUILD_DIR   a finished build for the case `installed` to take
set -euo pipefail
shopt -s inherit_errexit
# shellcheck source=scripts/setup.sh
source "$(dirname "${BASH_SOURCE[0]}")/../../scripts/setup.sh"

# These would pass for flags that hem leaks.
unset CXXFLAGS CMAKE_BUILD_TYPE
export CCACHE_BASEDIR=$root
gcc=c++ # on Debian this is GCC, by the name that ccache knows from the other builds
clang='clang++-19'
version=$(awk '/^#define/ { print $3 }' "$root/framework/include/hem/version.hpp" | paste -sd .)
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
cp -r "$root/tests/package" "$scratch/user"

fail() { say "FAILED: $*" && exit 1; }

quietly() { "$@" >"$scratch/log" 2>&1 || { cat "$scratch/log" >&2 && fail "$*"; }; }

expect_equal() { [[ $2 == "$3" ]] || fail "$1: expected \"$3\", got \"$2\""; }

# Takes words and a command, which must fail and say them. CMake wraps its messages, so line breaks do not count.
expect_refusal() {
  local words=$1 output
  shift
  if output=$("$@" 2>&1); then fail "this should have failed: $*"; fi
  [[ $(tr -s ' \n' ' ' <<<"$output") == *"$words"* ]] || fail "expected \"$words\" in: $output"
}

# Builds the library in build-package-NAME, with settings as NAME=VALUE, and points build_folder at it.
build_hem() {
  build_folder=$root/build-package-$1
  configure HEM_WARNINGS_AS_ERRORS=ON "${@:2}"
  build hem
}
build_static() { build_hem static CMAKE_CXX_COMPILER=$gcc HEM_CUDA=OFF; }

# Installs the last build, and moves it to $prefix.
install_and_move() {
  quietly cmake --install "$build_folder" --prefix "$here/first"
  mv "$here/first" "$prefix"
  if grep -rIlF -e "$root/" -e "$here/first" "$prefix"; then fail "these files hold the path of the build"; fi
}

# Takes a compiler and arguments for CMake, and configures the user's project afresh in $user.
configure_user() {
  rm -rf "$user"
  cmake -S "$scratch/user" -B "$user" -G "Unix Makefiles" --no-warn-unused-cli -DCMAKE_EXPORT_COMPILE_COMMANDS=ON \
    -DCMAKE_CXX_COMPILER_LAUNCHER=ccache -DCMAKE_CXX_COMPILER="$1" "${@:2}"
}

compile_commands() { grep '"command":' "$user/compile_commands.json"; }

# Takes what configure_user takes. The program fails unless it learns.
run_user() {
  quietly configure_user "$@"
  expect_equal "the user's flags" "$(compile_commands | grep user.cpp | grep -oE ' -[^ ]+' |
    { grep -vE '^ -(I.*|isystem|std=gnu\+\+20|o|c)$' || true; })" ""
  CCACHE_BASEDIR=$scratch quietly cmake --build "$user" -j "$(job_count)"
  quietly "$user/user"
  expect_equal "the program's first line" "$(head -n 1 "$scratch/log")" "hem $version"
}

# The same, with the hem under $prefix and no other.
run_installed_user() {
  run_user "$@" -DCMAKE_PREFIX_PATH="$prefix" -DWANTED_VERSION="$version"
  grep -q "^hem_DIR:PATH=$prefix/" "$user/CMakeCache.txt" || fail "CMake found another hem than $prefix"
}

# Packs the last build into $here, and points deb at the result.
pack() {
  quietly cpack --config "$build_folder/CPackConfig.cmake" -B "$here"
  deb=$here/libhem-dev_${version}_$(dpkg --print-architecture).deb
}

# Takes files, which must belong to packages that the .deb depends on.
expect_depends_on_owners() {
  local file owner depends
  depends=$(dpkg-deb --field "$deb" Depends)
  [[ $# -gt 0 ]] || fail "found no libraries to look for in: $depends"
  for file in "$@"; do
    # dpkg knows some files by their path from before /lib moved to /usr/lib.
    owner=$({ dpkg -S "$file" || dpkg -S "/usr$file" || dpkg -S "${file#/usr}"; } 2>/dev/null | cut -d : -f 1)
    [[ $owner != libjpeg*-turbo-dev ]] || owner=libjpeg-dev # which only points to it
    [[ " $depends," == *" $owner"[\ ,]* ]] || fail "$file is from $owner, which is not in: $depends"
  done
}

# Makes $here/hem.git from the checkout as it is, committed or not.
make_repository() {
  local git=(git -C "$here/hem.git" -c user.name=hem -c user.email= -c commit.gpgsign=false)
  # FetchContent needs its build folder to outlast the clone.
  mkdir -p "$here/hem.git/build" && touch "$here/hem.git/build/keep"
  tar -C "$root" -c --anchored --exclude './build*' --exclude ./out --exclude ./gpu-kit --exclude ./.git . | tar -C "$here/hem.git" -x
  "${git[@]}" init -q -b main
  "${git[@]}" add --force .
  "${git[@]}" commit -q --no-verify -m Snapshot
}

cmake_settings() { grep -E '^(CMAKE|CPACK|BUILD)_[^:]*:' "$1/CMakeCache.txt" | grep -vE ':INTERNAL=|REDIRECTS_DIR'; }

# Fetches the current releases. Asked for both at once, the solver picks an old xtensor.
need_current_releases() {
  current=$root/build-package-releases
  [[ -d $current/xtensor/conda-meta ]] && return
  command -v micromamba >/dev/null || fail "this case takes xsimd, xtensor and Catch2 from conda-forge, and needs micromamba"
  quietly micromamba create -y -p "$current/xsimd" --override-channels -c conda-forge 'xsimd>=14' 'catch2>=3'
  quietly micromamba create -y -p "$current/xtensor" --override-channels -c conda-forge 'xtensor>=0.27'
}

# Takes a build folder and the packages that it must have taken from the current releases.
expect_current() {
  local package
  for package in "${@:2}"; do
    grep -q "^${package}_DIR:PATH=$current/" "$1/CMakeCache.txt" || fail "$1 does not use the current $package"
  done
}

case_installed() {
  [[ -n ${HEM_BUILD_DIR:-} ]] || build_static
  install_and_move
  run_installed_user $gcc
  expect_refusal "version: $version" configure_user $gcc -DCMAKE_PREFIX_PATH="$prefix" -DWANTED_VERSION=99
}

case_archives() {
  local libraries
  build_static
  pack
  dpkg -x "$deb" "$here/unpacked"
  prefix=$here/unpacked/usr run_installed_user $gcc
  mapfile -t libraries < <(grep -oE '/usr/lib/[^ ]+[.]so' "$user/CMakeFiles/user.dir/link.txt")
  expect_depends_on_owners "${libraries[@]}"

  mkdir "$prefix"
  tar -C "$prefix" --strip-components 1 -xf "$here/hem-$version"-*.tar.gz
  run_installed_user $clang
}

case_shared() {
  local libraries soname=libhem.so.${version%.*}
  build_hem shared CMAKE_CXX_COMPILER=$gcc HEM_CUDA=OFF BUILD_SHARED_LIBS=ON
  install_and_move
  run_installed_user $clang -DCMAKE_DISABLE_FIND_PACKAGE_{Threads,ZLIB,Libzip,Minizip,PNG,JPEG,TIFF,WEBP,MPI}=ON
  [[ $(ldd "$user/user") == *"$soname => $prefix/"* ]] || fail "the program does not load $soname from $prefix"

  pack
  dpkg -x "$deb" "$here/unpacked"
  prefix=$here/unpacked/usr run_installed_user $gcc
  mapfile -t libraries < <(objdump -p "$build_folder/$soname" | awk '$1 == "NEEDED" { print " " $2 " " }' |
    grep -Ff - <(ldconfig -p | tr '\t' ' ') | awk -v folder="/$($gcc -dumpmachine)/" 'index($NF, folder) { print $NF }')
  expect_depends_on_owners "${libraries[@]}"
}

case_fetched() {
  make_repository
  run_user $gcc -DGIT_URL="file://$here/hem.git" -DHEM_CUDA=OFF -DHEM_WARNINGS_AS_ERRORS=ON

  expect_equal "hem's files without optimisation" "$(compile_commands | grep -v user.cpp | grep -cvE -e '-O3 ')" 0
  expect_equal "hem's files with less optimisation" "$(compile_commands | grep -cE -e '-O[01] ')" 0
  expect_equal "tests and examples built" "$(compile_commands | grep -cE '/hem/(tests|examples|benchmarks)/')" 0
  expect_equal "CTest" "$(ctest --test-dir "$user" -N | tail -n 1)" "Total Tests: 0"
  quietly cmake --install "$user" --prefix "$prefix"
  [[ ! -e $prefix && ! -e $user/CPackConfig.cmake ]] || fail "hem installs or packs itself unasked"

  mkdir "$here/empty"
  head -n 3 "$scratch/user/CMakeLists.txt" >"$here/empty/CMakeLists.txt"
  quietly cmake -S "$here/empty" -B "$here/empty/build" -G "Unix Makefiles" -DCMAKE_EXPORT_COMPILE_COMMANDS=ON \
    -DCMAKE_CXX_COMPILER_LAUNCHER=ccache -DCMAKE_CXX_COMPILER=$gcc
  diff <(cmake_settings "$here/empty/build") <(cmake_settings "$user") || fail "hem changes the parent's cache"

  quietly cmake "$user" -DHEM_INSTALL=ON
  quietly cmake --install "$user" --prefix "$prefix"
  run_installed_user $gcc
}

case_missing() {
  local pair library=(cmake -S "$root" -B "$here/build" -G Ninja -DHEM_CUDA=OFF -DHEM_BUILD_{TESTS,EXAMPLES}"=ON")
  for pair in ZLIB:zlib1g-dev nlohmann_json:nlohmann-json3-dev xsimd:libxsimd-dev xtensor:libxtensor-dev \
    Protozero:libprotozero-dev \
    Libzip:libzip-dev Minizip:libminizip-dev SndFile:libsndfile1-dev CLI11:libcli11-dev Catch2:catch2; do
    expect_refusal "apt install ${pair#*:}" "${library[@]}" -U 'CMAKE_DISABLE_*' "-DCMAKE_DISABLE_FIND_PACKAGE_${pair%:*}=ON"
  done

  build_static
  install_and_move
  local pairs=(Threads:libc6-dev ZLIB:zlib1g-dev Libzip:libzip-dev Minizip:libminizip-dev PNG:libpng-dev JPEG:libjpeg-dev
    TIFF:libtiff-dev WEBP:libwebp-dev)
  if grep -rq MPI::MPI_CXX "$prefix" --include hem-targets.cmake; then pairs+=(MPI:libopenmpi-dev); fi
  for pair in "${pairs[@]}"; do
    expect_refusal "apt install ${pair#*:}" \
      configure_user $clang -DCMAKE_PREFIX_PATH="$prefix" "-DCMAKE_DISABLE_FIND_PACKAGE_${pair%:*}=ON"
  done
}

case_clang() {
  build_hem clang CMAKE_CXX_COMPILER=$clang HEM_CUDA=OFF
  install_and_move
  run_installed_user $clang
  run_installed_user $gcc
}

case_current_gcc() {
  need_current_releases
  local releases=(xsimd_ROOT="$current/xsimd" {xtensor,xtl}_ROOT="$current/xtensor")
  build_hem current-gcc CMAKE_CXX_COMPILER=$gcc HEM_CUDA=OFF "${releases[@]}"
  expect_current "$build_folder" xsimd xtensor
  install_and_move
  run_installed_user $gcc "${releases[@]/#/-D}"
  expect_current "$user" xtensor
}

# conda-forge's Catch2 needs the C++ library that comes with it.
case_current_clang() {
  need_current_releases
  local releases=({xsimd,Catch2}_ROOT="$current/xsimd" {xtensor,xtl}_ROOT="$current/xtensor")
  build_hem current-clang CMAKE_CXX_COMPILER=$clang HEM_CUDA=OFF BUILD_SHARED_LIBS=ON HEM_BUILD_TESTS=ON \
    CMAKE_CXX_STANDARD_LIBRARIES="$current/xsimd/lib/libstdc++.so.6" "${releases[@]}"
  expect_current "$build_folder" xsimd xtensor Catch2
  install_and_move
  run_installed_user $gcc "${releases[@]/#/-D}"
  build all_tests
  LD_LIBRARY_PATH=$current/xsimd/lib ctest --test-dir "$build_folder" --output-on-failure --no-tests=error -E large
}

# The parent project enables C++ only.
case_cuda() {
  make_repository
  run_user $gcc -DGIT_URL="file://$here/hem.git" -DHEM_CUDA=ON -DHEM_WARNINGS_AS_ERRORS=ON -DHEM_INSTALL=ON \
    -DCMAKE_CUDA_COMPILER_LAUNCHER=ccache
  quietly cmake "$user" -DBUILD_SHARED_LIBS=ON
  CCACHE_BASEDIR=$scratch quietly cmake --build "$user" -j "$(job_count)"
  build_folder=$user install_and_move
  run_installed_user $gcc -DCMAKE_DISABLE_FIND_PACKAGE_CUDAToolkit=ON
}

case_system() {
  [[ $EUID -eq 0 ]] || fail "this case installs a package, and needs root"
  if dpkg -s libhem-dev >/dev/null 2>&1; then fail "libhem-dev is installed already"; fi
  build_static
  pack
  trap 'dpkg -r libhem-dev; rm -rf "$scratch"' EXIT
  quietly dpkg -i "$deb"
  run_user $gcc
  grep -q "^hem_DIR:PATH=/usr/lib" "$user/CMakeCache.txt" || fail "CMake found another hem than the package's"
  quietly dpkg -r libhem-dev
  trap 'rm -rf "$scratch"' EXIT
  [[ ! -e /usr/include/hem ]] || fail "removing the package left /usr/include/hem"
}

[[ $# -gt 0 ]] || set -- installed archives shared fetched missing clang current_gcc current_clang
for name in "$@"; do
  declare -F "case_$name" >/dev/null || { say "there is no case \"$name\"" && exit 2; }
done
packages=("${library_packages[@]}" make ccache)
[[ $* == installed ]] || packages+=(git file dpkg-dev catch2 libcli11-dev clang-19)
need_packages "${packages[@]}"

for name in "$@"; do
  say "case $name, at $SECONDS s"
  here=$scratch/$name prefix=$scratch/$name/moved user=$scratch/$name/user
  build_folder=${HEM_BUILD_DIR:-}
  mkdir "$here"
  "case_$name"
done
say "passed: $*"
