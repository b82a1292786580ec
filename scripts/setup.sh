# shellcheck shell=bash
# What the run scripts share. All of it talks on standard error, and says nothing when there is nothing to do.
#   HEM_BUILD_DIR                the build folder; build-release by default
#   HEM_CMAKE_ARGS               more arguments for CMake, such as -DHEM_CUDA=ON
#   CMAKE_BUILD_PARALLEL_LEVEL   how many compilers run at once; one for each CPU by default

root=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)
build_folder=${HEM_BUILD_DIR:-$root/build-release}
# shellcheck disable=SC2034
library_packages=(g++ cmake ninja-build libxsimd-dev libxtensor-dev nlohmann-json3-dev zlib1g-dev libzip-dev libminizip-dev
  libprotozero-dev libpng-dev libjpeg-dev libtiff-dev libwebp-dev libstb-dev libsndfile1-dev)

say() { echo "hem: $*" >&2; }

job_count() { echo "${CMAKE_BUILD_PARALLEL_LEVEL:-$(nproc)}"; }

is_debian() { grep -qE '^ID(_LIKE)?=.*debian' /etc/os-release 2>/dev/null && command -v apt-get >/dev/null; }

need_packages() {
  if ! is_debian; then
    [[ -f $build_folder/build.ninja ]] || say "this is not Debian; make sure that you have the equivalents of: $*"
    return
  fi
  local missing=() package
  for package in "$@"; do
    dpkg-query -W -f '${db:Status-Status}\n' "$package" 2>/dev/null | grep -x installed >/dev/null || missing+=("$package")
  done
  [[ ${#missing[@]} -gt 0 ]] || return 0

  local as_root=()
  if [[ $EUID -ne 0 ]]; then
    as_root=(sudo)
    if ! command -v sudo >/dev/null; then
      say "there is no sudo; as root, run: apt-get install ${missing[*]}"
      exit 1
    fi
  fi
  say "installing ${as_root[*]:+with sudo }from Debian's packages: ${missing[*]}"
  "${as_root[@]}" apt-get update -qq >&2 || say "could not refresh the package lists; trying the old ones"
  "${as_root[@]}" env DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends "${missing[@]}" >&2
}

# Takes settings as NAME=VALUE, and runs CMake unless it has already succeeded with each of them.
configure() {
  local arguments record=$build_folder/configured-with argument needed=
  read -ra arguments <<<"${HEM_CMAKE_ARGS:-}"
  arguments=("${@/#/-D}" "${arguments[@]}")
  [[ -f $build_folder/build.ninja ]] || needed=yes
  for argument in "${arguments[@]}"; do
    grep -qxFe "$argument" "$record" 2>/dev/null || needed=yes
  done
  [[ -n $needed ]] || return 0

  local launchers=()
  # A folder keeps the choice of its first configuration, since a change would rebuild everything.
  if [[ ! -f $build_folder/CMakeCache.txt && -z ${without_ccache:-} ]] && command -v ccache >/dev/null; then
    launchers=(-DCMAKE_CXX_COMPILER_LAUNCHER=ccache -DCMAKE_CUDA_COMPILER_LAUNCHER=ccache)
  fi
  say "configuring $build_folder"
  rm -f "$record"
  cmake -S "$root" -B "$build_folder" -G Ninja --no-warn-unused-cli --log-level=NOTICE \
    -DCMAKE_BUILD_TYPE=Release "${launchers[@]}" "${arguments[@]}" >&2
  # CMake remembers the parts that earlier calls switched on.
  { printf '%s\n' "${arguments[@]}" && sed -n 's/^\(HEM_BUILD_[A-Z]*\):BOOL=ON$/-D\1=ON/p' "$build_folder/CMakeCache.txt"; } >"$record"
}

build() {
  # Ninja's own check of the source folders is not work worth a line.
  ninja -C "$build_folder" -j "$(job_count)" "$@" 2>&1 |
    { grep --line-buffered -vE '^ninja: (Entering directory|no work to do)|Re-checking globbed directories' || true; } >&2
}
