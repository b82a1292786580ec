#include <cublas_v2.h>
#include <cuda_runtime.h>

#include <mutex>

#include "cuda/src/gpu.hpp"
#include "framework/src/check.hpp"

namespace hem::detail::cuda {
namespace {

void check(cudaError_t status, const char* doing) {
  if (status == cudaSuccess) return;
  static_cast<void>(cudaGetLastError());  // or the next launch would report it again
  fail("CUDA failed while ", doing, ": ", cudaGetErrorString(status));
}

void check(cublasStatus_t status, const char* doing) {
  if (status != CUBLAS_STATUS_SUCCESS) fail("cuBLAS failed while ", doing, ": ", cublasGetStatusString(status));
}

int narrowed(int64_t size) {
  require(size <= INT32_MAX, "cuBLAS takes matrices of fewer than 2^31 rows and columns, got ", size);
  return static_cast<int>(size);
}

template <class T, class Function>
cublasStatus_t call_gemm(Function function, cublasHandle_t handle, const Gemm& gemm) {
  const T one = 1;
  const T kept = gemm.accumulate ? 1 : 0;
  const auto op = [](const Matrices& matrices) { return matrices.transposed ? CUBLAS_OP_T : CUBLAS_OP_N; };
  return function(handle, op(gemm.a), op(gemm.b), narrowed(gemm.rows), narrowed(gemm.columns), narrowed(gemm.depth),
                  &one, static_cast<const T*>(gemm.a.data), narrowed(gemm.a.leading), gemm.a.batch_stride,
                  static_cast<const T*>(gemm.b.data), narrowed(gemm.b.leading), gemm.b.batch_stride, &kept,
                  static_cast<T*>(gemm.c.data), narrowed(gemm.c.leading), gemm.c.batch_stride, narrowed(gemm.batches));
}

}  // namespace

GpuCount count_gpus() {
  int count = 0;
  const cudaError_t status = cudaGetDeviceCount(&count);
  if (status == cudaSuccess && count > 0) return {count, {}};
  static_cast<void>(cudaGetLastError());
  if (status == cudaErrorInsufficientDriver) return {0, "there is no NVIDIA driver, or it is too old for this CUDA"};
  return {0, cudaGetErrorString(status == cudaSuccess ? cudaErrorNoDevice : status)};
}

struct Gpu::State {
  int index = 0;
  cudaDeviceProp properties{};
  cudaStream_t stream = nullptr;
  cublasHandle_t blas = nullptr;
  std::mutex blas_mutex;

  ~State() {
    if (blas != nullptr) static_cast<void>(cublasDestroy(blas));
    if (stream != nullptr) static_cast<void>(cudaStreamDestroy(stream));
  }
};

Gpu::Gpu(int index) : state_(std::make_unique<State>()) {
  state_->index = index;
  check(cudaSetDevice(index), "selecting the GPU");
  check(cudaGetDeviceProperties(&state_->properties, index), "reading the GPU's properties");
  check(cudaStreamCreateWithFlags(&state_->stream, cudaStreamNonBlocking), "creating a stream");
  check(cublasCreate(&state_->blas), "starting");
  check(cublasSetStream(state_->blas, state_->stream), "taking the stream");
}

Gpu::~Gpu() = default;

std::string Gpu::name() const { return state_->properties.name; }
int64_t Gpu::memory_size() const { return static_cast<int64_t>(state_->properties.totalGlobalMem); }

CUstream_st* Gpu::stream() const {
  check(cudaSetDevice(state_->index), "selecting the GPU");
  return state_->stream;
}

void* Gpu::allocate(int64_t bytes) const {
  stream();
  void* block = nullptr;
  const cudaError_t status = cudaMalloc(&block, bytes);
  if (status == cudaErrorMemoryAllocation) {
    static_cast<void>(cudaGetLastError());
    return nullptr;
  }
  check(status, "allocating");
  return block;
}

// A destructor calls this, perhaps after the runtime has shut down. A lasting error shows at the next call.
void Gpu::release(void* block) const noexcept {
  if (cudaFree(block) != cudaSuccess) static_cast<void>(cudaGetLastError());
}

// A kernel's error lasts, and shows at the next call.
void Gpu::wait() const noexcept { static_cast<void>(cudaStreamSynchronize(state_->stream)); }

// The runtime stages pageable memory before it returns.
void Gpu::upload(void* target, const void* host, int64_t bytes) const {
  if (bytes > 0) check(cudaMemcpyAsync(target, host, bytes, cudaMemcpyHostToDevice, stream()), "copying to the GPU");
}

void Gpu::download(void* host, const void* source, int64_t bytes) const {
  if (bytes > 0) check(cudaMemcpyAsync(host, source, bytes, cudaMemcpyDeviceToHost, stream()), "copying from the GPU");
  check(cudaStreamSynchronize(stream()), "waiting for the GPU");
}

void Gpu::check_launch() const { check(cudaGetLastError(), "launching a kernel"); }

void Gpu::gemm(const Gemm& gemm) const {
  stream();
  const std::lock_guard lock(state_->blas_mutex);
  check(gemm.dtype == DType::Float32 ? call_gemm<float>(cublasSgemmStridedBatched, state_->blas, gemm)
                                     : call_gemm<double>(cublasDgemmStridedBatched, state_->blas, gemm),
        "multiplying");
}

}  // namespace hem::detail::cuda
