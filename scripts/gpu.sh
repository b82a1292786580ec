#!/usr/bin/env bash
# Builds, tests and times hem on a GPU machine that has no network.
#
#   scripts/gpu.sh pack [PROGRAM...]   on Debian, with a network: gathers what the build needs into gpu-kit/
#   scripts/gpu.sh [STAGE...]          on the GPU machine, with gpu-kit/ copied along
#
# Stages: build, tests, programs, job, bench, sanitize; all by default. One that fails does not stop the others.
# A PROGRAM is a .cpp or .cu file of your own, or a header of one. Each is built against the installed package and run
# with the argument "cuda". The GPU machine needs nvcc, a C++ compiler, CMake, Ninja, and PyTorch for the benchmarks.
#   HEM_GPU_LOGS     where each stage's output is kept; build-gpu/logs by default
#   HEM_GPU_SECONDS  how long each stage may take; no limit by default
#   HEM_BENCH_ARGS   for benchmarks/gpu.py, such as --eager
#   HEM_TEST_DEVICE  cpu tries the stages tests, programs and job without a GPU
set -euo pipefail
# shellcheck source=scripts/setup.sh
source "$(dirname "${BASH_SOURCE[0]}")/setup.sh"
kit=$root/gpu-kit
work=$root/build-gpu
logs=${HEM_GPU_LOGS:-$work/logs}
python=${PYTHON:-python3}
export HEM_TEST_DEVICE=${HEM_TEST_DEVICE:-cuda} HEM_SOURCE_DIR=$root
export LD_LIBRARY_PATH=${LD_LIBRARY_PATH:+$LD_LIBRARY_PATH:}$kit/usr/lib
data=$kit/usr/share/datasets/fashion-mnist

pack() {
  local packages=(libxsimd-dev libxtensor-dev xtl-dev nlohmann-json3-dev zlib1g-dev catch2 libcli11-dev dataset-fashion-mnist)
  packages+=(libzip-dev libminizip-dev libsndfile1-dev)
  need_packages "${packages[@]}"
  rm -rf "$kit"
  mkdir -p "$kit/programs"
  # Links to shared libraries would dangle, so zlib comes as its archive.
  dpkg -L "${packages[@]}" | grep -E '^/usr/(include|lib|share/(cmake|datasets))/' | grep -v /sndfile/tests/ | while read -r file; do
    if [[ -f $file && ! -L $file ]]; then cp --parents "$file" "$kit"; fi
  done
  # Debian has no archives of these two. They come with what they load, apart from what every system has.
  local library name
  for library in /usr/lib/*/lib{zip,sndfile}.so; do
    name=$(objdump -p "$library" | awk '$1 == "SONAME" { print $2 }')
    cp "$library" "$kit/usr/lib/$name"
    ln -s "$name" "$kit/usr/lib/${library##*/}"
    ldd "$library" | awk '$2 == "=>" && $1 !~ /^lib(c|m|z|crypto)[.]/ { print $3 }' | xargs -r cp -t "$kit/usr/lib"
  done
  # PyTorch brings cuDNN's libraries, but perhaps not its headers.
  find -L /usr/local/cuda/include /usr/include -maxdepth 2 -name 'cudnn*.h' -exec cp -t "$kit/usr/include" {} + 2>/dev/null || true
  [[ $# -eq 0 ]] || cp "$@" "$kit/programs"
  say "packed $(du -sh "$kit" | cut -f1) into $kit"
}

make_build() {
  local arguments
  read -ra arguments <<<"${HEM_CMAKE_ARGS:-}"
  cmake -S "$root" -B "$work/hem" -G Ninja --log-level=STATUS -DCMAKE_BUILD_TYPE=Release -DHEM_CUDA=ON \
    -DHEM_BUILD_TESTS=ON -DHEM_BUILD_EXAMPLES=ON -DHEM_BUILD_BENCHMARKS=ON -DCMAKE_CUDA_FLAGS=-lineinfo \
    -DCMAKE_PREFIX_PATH="$kit/usr" -DCUDNN_ROOT="$cudnn" -DCMAKE_DISABLE_FIND_PACKAGE_{PNG,JPEG,TIFF,WEBP,MPI}=ON \
    "${arguments[@]}" "$@"
}

# The second build differs in one file. The tests of both are kept.
stage_build() {
  make_build -DHEM_CUDNN=OFF
  ninja -C "$work/hem" hem_tests
  cp "$work/hem/tests/hem_tests" "$work/tests_without_cudnn"
  make_build -DHEM_CUDNN=ON | tee "$work/configured"
  ninja -C "$work/hem" hem_tests hem_bench fashion_mnist classify denoise_speech restore_images periodic3d custom_layer
  cp "$work/hem/tests/hem_tests" "$work/tests_with_cudnn"
  grep -q 'cuDNN ON' "$work/configured" || { say "cuDNN was not found, so both builds lack it" && false; }
}

# These builds have no image codecs. The threads get a process of their own, since an error of CUDA's may last.
stage_tests() {
  local status=0 build cases='[device]~[codecs]~[threads]'
  [[ $HEM_TEST_DEVICE == cpu ]] || cases+=',[gpu]'
  for build in with without; do
    "$work/tests_${build}_cudnn" "$cases" || status=1
    "$work/tests_${build}_cudnn" '[threads]' || status=1
  done
  "$work/tests_with_cudnn" '[large]' || status=1
  [[ $HEM_TEST_DEVICE == cpu ]] || HEM_EXAMPLES_DIR=$work/hem/examples "$work/tests_with_cudnn" '[on_device]' || status=1
  return $status
}

stage_programs() {
  local folder=$work/programs status=0 source name
  mkdir -p "$folder"
  cmake --install "$work/hem" --prefix "$folder/hem" >/dev/null
  printf '%s\n' 'cmake_minimum_required(VERSION 3.25)' 'project(programs CXX CUDA)' 'find_package(hem REQUIRED)' \
    'link_libraries(hem::hem)' >"$folder/CMakeLists.txt"
  local names=()
  for source in "$kit"/programs/*.{cpp,cu}; do
    [[ -f $source ]] || continue
    names+=("$(basename "${source%.*}")")
    echo "add_executable(${names[-1]} \"$source\")" >>"$folder/CMakeLists.txt"
  done
  cmake -S "$folder" -B "$folder/build" -G Ninja -DCMAKE_PREFIX_PATH="$folder/hem;$kit/usr" -DCUDNN_ROOT="$cudnn"
  ninja -C "$folder/build"
  for name in "${names[@]}"; do
    if (cd "$folder" && "build/$name" "$HEM_TEST_DEVICE"); then say "$name passed"; else say "$name FAILED" && status=1; fi
  done
  return $status
}

# The same seed must give the same bits.
stage_job() {
  for run in first second; do "$work/hem/examples/fashion_mnist" --device "$HEM_TEST_DEVICE" --data "$data" --out "$work/$run"; done
  cmp "$work"/{first,second}/model.safetensors
}

stage_bench() {
  local arguments
  read -ra arguments <<<"${HEM_BENCH_ARGS:-}"
  "$python" -u "$root/benchmarks/gpu.py" "$work/hem" "${arguments[@]}"
}

# Without the cache, an overrun leaves its block. Running out of memory is a test, and no finding.
stage_sanitize() {
  local status=0 tests=("$work/tests_with_cudnn" '[device]~[codecs]~[repetitive],[gpu]')
  local sanitizer=(compute-sanitizer --error-exitcode 1 --report-api-errors no)
  HEM_NO_CACHE=1 "${sanitizer[@]}" "${tests[@]}" || status=1
  "${sanitizer[@]}" --tool racecheck --kernel-name kns=sum_each_segment "${tests[@]}" || status=1
  HEM_NO_CACHE=1 "${sanitizer[@]}" "${tests[0]}" 'more than 2^31 elements' || status=1
  return $status
}

if [[ ${1:-} == pack ]]; then
  pack "${@:2}"
  exit
fi
# Each stage is a process of its own, which a time limit can end.
if [[ ${1:-} == --stage ]]; then
  cudnn=${CUDNN_ROOT:-$("$python" -c 'import nvidia.cudnn as c; print(list(c.__path__)[0])' 2>/dev/null || true)}
  [[ -z $cudnn ]] || export LD_LIBRARY_PATH=$cudnn/lib${LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH}
  "stage_$2"
  exit
fi

[[ $# -gt 0 ]] || set -- build tests programs job bench sanitize
for stage in "$@"; do
  declare -F "stage_$stage" >/dev/null || { say "there is no stage \"$stage\"" && exit 2; }
done
mkdir -p "$work" "$logs"
nvidia-smi -L 2>/dev/null || say "there is no GPU here"
report=()
for stage in "$@"; do
  start=$SECONDS verdict=passed
  timeout "${HEM_GPU_SECONDS:-0}" "$root/scripts/gpu.sh" --stage "$stage" 2>&1 </dev/null | tee "$logs/$stage.log" || verdict=FAILED
  report+=("$stage $verdict in $((SECONDS - start)) s")
done
printf '%s\n' "${report[@]}"
[[ ${report[*]} != *FAILED* ]]
