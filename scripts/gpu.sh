#!/usr/bin/env bash
# Builds, tests and times hem on a GPU machine that has no network.
#
#   scripts/gpu.sh pack [PROGRAM...]   on Debian, with a network: gathers what the build needs into gpu-kit/
#   scripts/gpu.sh                     on the GPU machine, with gpu-kit/ copied along: ends within eight minutes
#   scripts/gpu.sh STAGE...            those stages, with no time limit
#
# The stages are build, tests, job, bench, profile, cudnn, memcheck and programs, and on request compile and sanitize.
# One that fails does not stop the others. Each writes a log, and prints its verdict and a few lines as it ends.
# A PROGRAM is a .cpp or .cu file of your own, or a header of one. Each is built against the installed package and run
# with the argument "cuda". The GPU machine needs nvcc, a C++ compiler, CMake, Ninja and PyTorch, and for the stages
# that use them, ncu and compute-sanitizer.
#   HEM_GPU_LOGS     where the logs go; build-gpu/logs by default
#   HEM_GPU_SECONDS  how long each stage may take, in place of the eight minutes for all; 0 for no limit
#   HEM_BENCH_ARGS   for benchmarks/gpu.py, such as --networks lenet
#   HEM_TEST_DEVICE  cpu tries the stages tests, job, bench, compile and programs without a GPU
set -euo pipefail
# shellcheck source=scripts/setup.sh
source "$(dirname "${BASH_SOURCE[0]}")/setup.sh"
# shellcheck source=scripts/queue.sh
source "$root/scripts/queue.sh"
kit=$root/gpu-kit
kit_libraries=$kit/usr/lib/$(uname -m)-linux-gnu
work=$root/build-gpu
logs=${HEM_GPU_LOGS:-$work/logs}
queue_file=$work/queue
python=${PYTHON:-python3}
export HEM_TEST_DEVICE=${HEM_TEST_DEVICE:-cuda} HEM_SOURCE_DIR=$root
data=$kit/usr/share/datasets/fashion-mnist
networks=(lenet fashion style tcn periodic3d)
# More processes would only wait for their turns on the GPU.
at_once=$(($(job_count) < 8 ? $(job_count) : 8))

# The default run, most valuable first. The build takes what time it needs, and each other stage its share of what is
# left, so one that ends early leaves more to the next. All that they print stays under 12,000 characters.
default_stages=(build tests job bench profile cudnn memcheck programs)
default_seconds=470
declare -A shares=([tests]=30 [job]=5 [bench]=28 [profile]=11 [cudnn]=4 [memcheck]=12 [programs]=10)
declare -A characters=([build]=1000 [tests]=1600 [job]=500 [bench]=2800 [profile]=2400 [cudnn]=600 [memcheck]=700
  [programs]=700 [compile]=2800 [sanitize]=2800)

# Those of the packages that hold headers, and the ones of that kind that they depend on, short of the C library.
development_packages() {
  local package needs
  for package in "$@"; do
    [[ $package == *-dev && $package != libc6-dev ]] || continue
    dpkg -L "$package" &>/dev/null || continue # a virtual package, or an alternative that is not installed
    echo "$package"
    mapfile -t needs < <(dpkg-query -W -f '${Depends}' "$package" | grep -oE '[a-z0-9.+-]+-dev\b')
    development_packages "${needs[@]}"
  done
}

# Takes the link that the linker looks for. The library comes under the name that programs load, and so do those that it
# loads itself, except the runtimes of C and C++, which must be the GPU machine's own.
pack_library() {
  local name
  name=$(objdump -p "$1" | awk '$1 == "SONAME" { print $2 }')
  cp -L "$1" "$kit_libraries/$name"
  ln -sf "$name" "$kit_libraries/${1##*/}"
  ldd "$1" | awk '$2 == "=>" && $1 !~ /^lib(c|m|stdc[+][+]|gcc_s)[.]/ { print $3 }' | xargs -r cp -L -t "$kit_libraries"
}

pack() {
  local packages file test_packages=(catch2 libcli11-dev dataset-fashion-mnist)
  need_packages "${library_packages[@]}" "${test_packages[@]}"
  mapfile -t packages < <(development_packages "${library_packages[@]}")
  rm -rf "$kit"
  mkdir -p "$kit/programs" "$kit_libraries"
  dpkg -L "${packages[@]}" "${test_packages[@]}" | grep -E '^/usr/(include|lib|share/(cmake|datasets))/' | sort -u |
    while read -r file; do
      case $file in
        *.so) pack_library "$file" ;;
        *.a) [[ -e ${file%.a}.so ]] || cp --parents "$file" "$kit" ;;
        *) [[ ! -f $file ]] || cp --parents "$file" "$kit" ;;
      esac
    done
  # PyTorch brings cuDNN's libraries, but perhaps not its headers.
  find -L /usr/local/cuda/include /usr/include -maxdepth 2 -name 'cudnn*.h' -exec cp -t "$kit/usr/include" {} + 2>/dev/null || true
  [[ $# -eq 0 ]] || cp "$@" "$kit/programs"
  say "packed $(du -sh "$kit" | cut -f1) into $kit"
}

# Unlike a RUNPATH, an RPATH also serves the libraries that a library loads. LD_LIBRARY_PATH would reach PyTorch too.
use_kit() {
  export CMAKE_PREFIX_PATH=$kit/usr CPLUS_INCLUDE_PATH=$kit/usr/include/${kit_libraries##*/}
  export LDFLAGS=-Wl,--disable-new-dtags,-rpath,$kit_libraries
}

make_build() {
  local arguments
  read -ra arguments <<<"${HEM_CMAKE_ARGS:-}"
  cmake -S "$root" -B "$work/hem" -G Ninja --log-level=STATUS -DCMAKE_BUILD_TYPE=Release -DHEM_CUDA=ON \
    -DHEM_BUILD_TESTS=ON -DHEM_BUILD_EXAMPLES=ON -DHEM_BUILD_BENCHMARKS=ON -DCMAKE_CUDA_FLAGS=-lineinfo \
    -DCUDNN_ROOT="$cudnn" -DCMAKE_DISABLE_FIND_PACKAGE_MPI=ON "${arguments[@]}" "$@"
}

# The weights and the batch of each reference network, for the stages that run one under a tool.
save_cases() {
  [[ -f $work/cases/${networks[-1]}.safetensors ]] ||
    "$python" "$root/benchmarks/gpu.py" "$work/hem" --save-cases "$work/cases" --networks "${networks[@]}"
}

# The two builds differ in one file, and the tests of both are kept. Meanwhile PyTorch makes its first, slow start.
stage_build() {
  local targets=(hem_tests hem_bench fashion_mnist classify denoise_speech restore_images periodic3d custom_layer)
  rm -rf "$work"/{cases,tests_with_cudnn,tests_without_cudnn}
  trap 'grep -m 4 -E "error[: ]" "$logs/build.log" | cut -c -240 | sed "1i In short:"' ERR
  save_cases &
  use_kit
  make_build -DHEM_CUDNN=OFF
  ninja -C "$work/hem" "${targets[@]}"
  cp "$work/hem/tests/hem_tests" "$work/tests_without_cudnn"
  make_build -DHEM_CUDNN=ON | tee "$work/configured"
  ninja -C "$work/hem" "${targets[@]}"
  cp "$work/hem/tests/hem_tests" "$work/tests_with_cudnn"
  wait
  echo "In short:"
  grep 'cuDNN ON' "$work/configured" || { say "cuDNN was not found, so both builds lack it" && false; }
}

# Queues each test case that a filter matches. Takes a prefix for the titles, the filter, any tool to run the case
# under, and last the program. An error of CUDA's lasts for its process, and would fail all the cases after it.
enqueue_cases() {
  local list=(--list-tests --verbosity quiet) must_match=() names name
  if [[ $("${@: -1}" --help) == *--list-test-names-only* ]]; then # Catch2 2, whose exit status is then the count
    list=(--list-test-names-only) must_match=(--warn NoTests)
  fi
  names=$("${@: -1}" "${list[@]}" "$2" || true)
  [[ -n $names ]] || { say "no test case matches $2" && false; }
  while read -r name; do
    # shellcheck disable=SC2001
    enqueue "$1$name" "${@:3}" "${must_match[@]}" "$(sed 's/[][,*~"\\]/\\&/g' <<<"$name")"
  done <<<"$names"
}

# The slow cases come last, so that they cannot keep the many quick ones from their turn.
stage_tests() {
  local rest='[device]~[repetitive]' convolutions='[device]*convolution*'
  export OMP_NUM_THREADS=2 HEM_EXAMPLES_DIR=$work/hem/examples
  start_queue
  if [[ $HEM_TEST_DEVICE != cpu ]]; then
    rest+=',[gpu],[on_device]' convolutions+=',[gpu]*convolution*,[gpu]*cuDNN*'
  fi
  enqueue_cases '' "$rest" "$work/tests_with_cudnn"
  enqueue_cases 'without cuDNN: ' "$convolutions" "$work/tests_without_cudnn"
  enqueue_cases '' '[repetitive],[large]' "$work/tests_with_cudnn"
  run_queue "$at_once"
}

# The same seed must give the same bits.
stage_job() {
  for run in first second; do
    "$work/hem/examples/fashion_mnist" --device "$HEM_TEST_DEVICE" --data "$data" --out "$work/$run" |
      tee "$work/$run.log"
  done
  echo "In short:"
  grep -h 'trained in' "$work/second.log"
  cmp "$work"/{first,second}/model.safetensors
  echo "both runs gave the same bits"
}

compare_with_pytorch() {
  local arguments
  read -ra arguments <<<"${HEM_BENCH_ARGS:-}"
  "$python" -u "$root/benchmarks/gpu.py" "$work/hem" --device "$HEM_TEST_DEVICE" "$@" "${arguments[@]}"
}

stage_bench() { compare_with_pytorch --eager; }
stage_compile() { compare_with_pytorch --only train; }

# Sets `steps` to the command that trains that network for three steps.
steps_of() { steps=("$work/hem/benchmarks/hem_bench" steps "$HEM_TEST_DEVICE" "$1" "$work/cases/$1.safetensors"); }

# By default ncu would lock the card's clocks, and empty its caches before each kernel.
stage_profile() {
  local network status=0
  save_cases
  rm -f "$work"/cases/*.csv
  trap '"$python" "$root/benchmarks/gpu_kernels.py" "$work"/cases/*.csv' EXIT
  for network in "${networks[@]}"; do
    steps_of "$network"
    ncu --metrics gpu__time_duration.sum,launch__registers_per_thread --clock-control none --cache-control none \
      --csv --page raw --print-units base --log-file "$work/cases/$network.csv" "${steps[@]}" || status=1
  done
  return $status
}

# Every call with its arguments, and the reasons for any refusal.
stage_cudnn() {
  local network log result summary=() status=0
  save_cases
  for network in "${networks[@]}"; do
    steps_of "$network"
    log=$work/cases/$network.log
    : >"$log"
    result=$(CUDNN_LOGLEVEL_DBG=3 CUDNN_LOGDEST_DBG=$log "${steps[@]}") || status=1
    head -c 3000000 "$log"
    result=$(grep -o '"declined": [0-9]*' <<<"$result" || echo FAILED)
    summary+=("$network: $(grep -c '^[WE]!' "$log" || true) warnings and errors, $result")
  done
  printf '%s\n' '' 'In short:' "${summary[@]}"
  return $status
}

# Without the cache, an overrun leaves its block. Running out of memory is a test, and no finding.
sanitizer=(env HEM_NO_CACHE=1 OMP_NUM_THREADS=2 compute-sanitizer --error-exitcode 1 --report-api-errors no)
own_kernels=(--kernel-name kns=hem)

stage_memcheck() {
  local network filter
  save_cases
  start_queue
  for network in "${networks[@]}"; do
    steps_of "$network"
    enqueue "$network" "${sanitizer[@]}" "${own_kernels[@]}" "${steps[@]}"
  done
  for filter in '[device]*match PyTorch,[device]*matches PyTorch' '[gpu]*whole numbers*' '[gpu]*replay*'; do
    enqueue "$filter" "${sanitizer[@]}" "${own_kernels[@]}" "$work/tests_with_cudnn" "$filter"
  done
  run_queue "$at_once"
}

stage_sanitize() {
  local cases='[device]~[repetitive],[gpu]' tool
  start_queue
  enqueue_cases 'memcheck: ' "$cases,more than 2^31 elements" "${sanitizer[@]}" "$work/tests_with_cudnn"
  for tool in racecheck synccheck; do
    enqueue_cases "$tool: " "$cases" "${sanitizer[@]}" --tool $tool "${own_kernels[@]}" "$work/tests_with_cudnn"
  done
  run_queue "$at_once"
}

stage_programs() {
  local folder=$work/programs source name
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
  use_kit
  cmake -S "$folder" -B "$folder/build" -G Ninja -DCMAKE_PREFIX_PATH="$folder/hem" -DCUDNN_ROOT="$cudnn"
  [[ ${#names[@]} -gt 0 ]] || { echo "pack was given no programs" && return; }
  # One that does not compile fails below, and leaves the others to run.
  (cd "$folder/build" && rm -f "${names[@]}" && ninja -k 0) || true
  start_queue
  for name in "${names[@]}"; do enqueue "$name" env -C "$folder" "build/$name" "$HEM_TEST_DEVICE"; done
  run_queue 1
}

if [[ ${1:-} == pack ]]; then
  pack "${@:2}"
  exit
fi
# Each stage is a process of its own, which a time limit can end.
if [[ ${1:-} == --stage ]]; then
  "stage_$2"
  exit
fi

stages=("$@")
[[ $# -gt 0 ]] || stages=("${default_stages[@]}")
for stage in "${stages[@]}"; do
  declare -F "stage_$stage" >/dev/null || { say "there is no stage \"$stage\"" && exit 2; }
done
mkdir -p "$work" "$logs"
nvidia-smi -L 2>/dev/null || say "there is no GPU here"
export cudnn=${CUDNN_ROOT:-$("$python" -c 'import nvidia.cudnn as c; print(list(c.__path__)[0])' 2>/dev/null || true)}
[[ -z $cudnn ]] || export LD_LIBRARY_PATH=$cudnn/lib${LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH}

# timeout gives a stage a process group of its own. What outlives the stage would disturb the timings of the next.
end_stage() {
  kill -KILL -- "-$group" 2>/dev/null || true
  trap - EXIT
}

report=()
shares_left=100
for stage in "${stages[@]}"; do
  start=$SECONDS limit=${HEM_GPU_SECONDS:-0} log=$logs/$stage.log status=0
  if [[ $# -eq 0 && -z ${HEM_GPU_SECONDS:-} ]]; then
    limit=$(((default_seconds - start) * ${shares[$stage]:-$shares_left} / shares_left))
    limit=$((limit < 1 ? 1 : limit))
    shares_left=$((shares_left - ${shares[$stage]:-0}))
  fi
  timeout --kill-after 2 "$limit" "$root/scripts/gpu.sh" --stage "$stage" >"$log" 2>&1 </dev/null &
  group=$!
  trap end_stage EXIT
  wait $group || status=$?
  end_stage
  case $status in
    0) verdict=passed ;;
    124 | 137) verdict="FAILED to finish" ;;
    *) verdict=FAILED ;;
  esac
  report+=("$stage $verdict in $((SECONDS - start)) s")
  echo "== ${report[-1]}"
  # What follows the line "In short:", or else just the end.
  tail -n 200 "$log" | tac | sed -n '/^In short:$/,$!p' | tac | tail -c "${characters[$stage]}"
  truncate --size '<16000000' "$log"
done
printf '%s\n' '' "${report[@]}"
[[ ${report[*]} != *FAILED* ]]
