// Gpu on the CUDA runtime and cuBLAS.

#include "cuda/src/gpu.hpp"

#include <cublas_v2.h>
#include <cuda_runtime.h>

#include <mutex>
#include <type_traits>
#include <utility>
#include <vector>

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

int to_int(int64_t size) {
  require(size <= INT32_MAX, "cuBLAS takes matrices of fewer than 2^31 rows and columns, got ", size);
  return static_cast<int>(size);
}

template <class T>
auto cublas_gemm() {
  if constexpr (std::is_same_v<T, float>) {
    return cublasSgemmStridedBatched;
  } else {
    return cublasDgemmStridedBatched;
  }
}

template <class T>
cublasStatus_t call_gemm(cublasHandle_t handle, const Gemm& gemm) {
  const T alpha = 1;
  const T beta = gemm.accumulate ? 1 : 0;
  const auto op = [](const MatrixBatch& matrices) { return matrices.transposed ? CUBLAS_OP_T : CUBLAS_OP_N; };
  return cublas_gemm<T>()(handle, op(gemm.a), op(gemm.b), to_int(gemm.m), to_int(gemm.n), to_int(gemm.k), &alpha,
                          static_cast<const T*>(gemm.a.data), to_int(gemm.a.leading_dim), gemm.a.batch_stride,
                          static_cast<const T*>(gemm.b.data), to_int(gemm.b.leading_dim), gemm.b.batch_stride, &beta,
                          static_cast<T*>(gemm.c.data), to_int(gemm.c.leading_dim), gemm.c.batch_stride,
                          to_int(gemm.config.batches));
}

// For calls that must not throw, such as those in a destructor, which may run after the runtime has shut down. A sticky
// error is not lost, since the next checked call reports it again.
void ignore_error(cudaError_t status) {
  if (status != cudaSuccess) static_cast<void>(cudaGetLastError());
}

// The size that NVIDIA advises for Hopper, which is more than older cards need. Left to manage its own workspace,
// cuBLAS would allocate while a graph is being captured.
constexpr int64_t blas_workspace_bytes = int64_t{32} << 20;

// The graph that this thread is capturing, if any.
struct OpenGraph {
  const Gpu* gpu = nullptr;
  cudaStream_t stream = nullptr;
};
constinit thread_local OpenGraph open_graph;

}  // namespace

GpuCount count_gpus() {
  int count = 0;
  const cudaError_t status = cudaGetDeviceCount(&count);
  if (status == cudaSuccess && count > 0) return {count, {}};
  static_cast<void>(cudaGetLastError());
  if (status == cudaErrorInsufficientDriver) return {0, "there is no NVIDIA driver, or it is too old for this CUDA"};
  return {0, cudaGetErrorString(status == cudaSuccess ? cudaErrorNoDevice : status)};
}

// It selects the GPU even if that is the current one, which binds its context to a new thread, as cuBLAS needs.
CurrentGpu::CurrentGpu(Device device) noexcept : index_(device.index()), previous_(index_) {
  ignore_error(cudaGetDevice(&previous_));
  ignore_error(cudaSetDevice(index_));
}

CurrentGpu::~CurrentGpu() {
  if (previous_ != index_) ignore_error(cudaSetDevice(previous_));
}

struct Gpu::State {
  cudaDeviceProp properties{};
  cudaStream_t stream = nullptr;
  cublasHandle_t blas = nullptr;
  void* blas_workspace = nullptr;
  // A product may be several kernels that pass sums through the workspace. No other product may be queued between
  // them, nor a graph, whose products use the same workspace.
  std::mutex blas_mutex;

  // cudaFree waits for every stream, which would invalidate a graph that any thread is capturing. So blocks that are
  // released meanwhile are only freed when the last capture ends.
  std::mutex release_mutex;
  int open_graphs = 0;
  std::vector<void*> deferred_frees;

  ~State() {
    if (blas != nullptr) static_cast<void>(cublasDestroy(blas));
    ignore_error(cudaFree(blas_workspace));
    if (stream != nullptr) ignore_error(cudaStreamDestroy(stream));
  }
};

Gpu::Gpu(int index) : device_(Device::cuda(index)), state_(std::make_unique<State>()) {
  const CurrentGpu current(device_);
  make_current();  // which throws if the GPU cannot be used
  check(cudaGetDeviceProperties(&state_->properties, index), "reading the GPU's properties");
  check(cudaStreamCreateWithFlags(&state_->stream, cudaStreamNonBlocking), "creating a stream");
  check(cublasCreate(&state_->blas), "starting");
  check(cudaMalloc(&state_->blas_workspace, blas_workspace_bytes), "allocating");
}

Gpu::~Gpu() = default;

std::string Gpu::name() const { return state_->properties.name; }
int64_t Gpu::memory_size() const { return static_cast<int64_t>(state_->properties.totalGlobalMem); }

CUstream_st* Gpu::stream() const { return open_graph.gpu == this ? open_graph.stream : state_->stream; }
void Gpu::make_current() const { check(cudaSetDevice(device_.index()), "selecting the GPU"); }

void* Gpu::allocate(int64_t bytes) const {
  const CurrentGpu current(device_);
  void* block = nullptr;
  const cudaError_t status = cudaMalloc(&block, bytes);
  if (status == cudaErrorMemoryAllocation) {
    static_cast<void>(cudaGetLastError());
    return nullptr;
  }
  check(status, "allocating");
  return block;
}

void Gpu::release(void* block) const noexcept {
  const std::lock_guard lock(state_->release_mutex);
  if (state_->open_graphs > 0) return state_->deferred_frees.push_back(block);
  const CurrentGpu current(device_);
  ignore_error(cudaFree(block));
}

// A kernel's error is sticky, so the next checked call reports it.
void Gpu::wait() const noexcept {
  const CurrentGpu current(device_);
  ignore_error(cudaStreamSynchronize(state_->stream));
}

// The runtime copies pageable memory to a staging buffer before it returns, so there is no need to wait.
void Gpu::upload(void* target, const void* host, int64_t bytes) const {
  const CurrentGpu current(device_);
  if (bytes > 0) check(cudaMemcpyAsync(target, host, bytes, cudaMemcpyHostToDevice, stream()), "copying to the GPU");
}

void Gpu::download(void* host, const void* source, int64_t bytes) const {
  const CurrentGpu current(device_);
  if (bytes > 0) check(cudaMemcpyAsync(host, source, bytes, cudaMemcpyDeviceToHost, stream()), "copying from the GPU");
  check(cudaStreamSynchronize(stream()), "waiting for the GPU");
}

void Gpu::check_launch() const { check(cudaGetLastError(), "launching a kernel"); }

void Gpu::gemm(const Gemm& gemm) const {
  const CurrentGpu current(device_);
  cublasHandle_t blas = state_->blas;
  const std::lock_guard lock(state_->blas_mutex);
  // Setting the stream resets the workspace.
  check(cublasSetStream(blas, stream()), "taking the stream");
  check(cublasSetWorkspace(blas, state_->blas_workspace, blas_workspace_bytes), "taking its workspace");
  with_real_type(gemm.config.dtype, [&]<class T>(T) {
    const bool tf32 = std::is_same_v<T, float> && gemm.config.tf32;
    check(cublasSetMathMode(blas, tf32 ? CUBLAS_TF32_TENSOR_OP_MATH : CUBLAS_DEFAULT_MATH), "setting the precision");
    check(call_gemm<T>(blas, gemm), "multiplying");
  });
}

void Gpu::begin_graph() const {
  const CurrentGpu current(device_);
  cudaStream_t capture_stream = nullptr;
  check(cudaStreamCreateWithFlags(&capture_stream, cudaStreamNonBlocking), "creating a stream");
  const std::lock_guard lock(state_->release_mutex);
  // The relaxed mode lets the allocator call cudaMalloc during the capture.
  const cudaError_t status = cudaStreamBeginCapture(capture_stream, cudaStreamCaptureModeRelaxed);
  if (status != cudaSuccess) ignore_error(cudaStreamDestroy(capture_stream));
  check(status, "starting a graph");
  ++state_->open_graphs;
  open_graph = {this, capture_stream};
}

std::function<void()> Gpu::end_graph() const {
  const CurrentGpu current(device_);
  cudaStream_t capture_stream = std::exchange(open_graph, {}).stream;
  cudaGraph_t graph = nullptr;
  cudaGraphExec_t executable = nullptr;
  cudaError_t status = cudaStreamEndCapture(capture_stream, &graph);
  if (status == cudaSuccess) status = cudaGraphInstantiate(&executable, graph, 0);
  if (graph != nullptr) ignore_error(cudaGraphDestroy(graph));
  ignore_error(cudaStreamDestroy(capture_stream));
  {
    const std::lock_guard lock(state_->release_mutex);
    if (--state_->open_graphs == 0) {
      for (void* block : std::exchange(state_->deferred_frees, {})) ignore_error(cudaFree(block));
    }
  }
  check(status, "making a graph of the step; its own CUDA calls must only queue work on hem::cuda::stream()");
  const std::shared_ptr<CUgraphExec_st> owned(executable, [device = device_](cudaGraphExec_t done) {
    const CurrentGpu owner(device);
    ignore_error(cudaGraphExecDestroy(done));
  });
  return [this, owned] {
    const CurrentGpu owner(device_);
    const std::lock_guard lock(state_->blas_mutex);
    check(cudaGraphLaunch(owned.get(), stream()), "launching a graph");
  };
}

}  // namespace hem::detail::cuda
