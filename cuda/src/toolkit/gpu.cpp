#include "cuda/src/gpu.hpp"

#include <cublas_v2.h>
#include <cuda_runtime.h>

#include <mutex>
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

int narrowed(int64_t size) {
  require(size <= INT32_MAX, "cuBLAS takes matrices of fewer than 2^31 rows and columns, got ", size);
  return static_cast<int>(size);
}

template <class T, class Function>
cublasStatus_t call_gemm(Function function, cublasHandle_t handle, const Gemm& gemm) {
  const T one = 1;
  const T kept = gemm.accumulate ? 1 : 0;
  const auto op = [](const MatrixBatch& matrices) { return matrices.transposed ? CUBLAS_OP_T : CUBLAS_OP_N; };
  return function(handle, op(gemm.a), op(gemm.b), narrowed(gemm.m), narrowed(gemm.n), narrowed(gemm.k), &one,
                  static_cast<const T*>(gemm.a.data), narrowed(gemm.a.leading_dim), gemm.a.batch_stride,
                  static_cast<const T*>(gemm.b.data), narrowed(gemm.b.leading_dim), gemm.b.batch_stride, &kept,
                  static_cast<T*>(gemm.c.data), narrowed(gemm.c.leading_dim), gemm.c.batch_stride,
                  narrowed(gemm.config.batches));
}

// For a call in a destructor, perhaps after the runtime has shut down. A lasting error shows at the next call.
void ignore_error(cudaError_t status) {
  if (status != cudaSuccess) static_cast<void>(cudaGetLastError());
}

// What NVIDIA advises for Hopper, and more than older cards need. With its own, cuBLAS would allocate inside a graph.
constexpr int64_t blas_workspace_bytes = int64_t{32} << 20;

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

struct Gpu::State {
  cudaDeviceProp properties{};
  cudaStream_t stream = nullptr;
  cublasHandle_t blas = nullptr;
  void* blas_workspace = nullptr;
  std::mutex blas_mutex;

  // Freeing waits for every stream, which would spoil a graph that any thread is making.
  std::mutex release_mutex;
  int open_graphs = 0;
  std::vector<void*> unreleased;

  ~State() {
    if (blas != nullptr) static_cast<void>(cublasDestroy(blas));
    ignore_error(cudaFree(blas_workspace));
    if (stream != nullptr) ignore_error(cudaStreamDestroy(stream));
  }
};

Gpu::Gpu(int index) : device_(Device::cuda(index)), state_(std::make_unique<State>()) {
  check(cudaSetDevice(index), "selecting the GPU");
  check(cudaGetDeviceProperties(&state_->properties, index), "reading the GPU's properties");
  check(cudaStreamCreateWithFlags(&state_->stream, cudaStreamNonBlocking), "creating a stream");
  check(cublasCreate(&state_->blas), "starting");
  check(cudaMalloc(&state_->blas_workspace, blas_workspace_bytes), "allocating");
}

Gpu::~Gpu() = default;

std::string Gpu::name() const { return state_->properties.name; }
int64_t Gpu::memory_size() const { return static_cast<int64_t>(state_->properties.totalGlobalMem); }

CUstream_st* Gpu::stream() const {
  check(cudaSetDevice(device_.index()), "selecting the GPU");
  return open_graph.gpu == this ? open_graph.stream : state_->stream;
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

void Gpu::release(void* block) const noexcept {
  const std::lock_guard lock(state_->release_mutex);
  if (state_->open_graphs > 0) return state_->unreleased.push_back(block);
  ignore_error(cudaFree(block));
}

// A kernel's error lasts, and shows at the next call.
void Gpu::wait() const noexcept { ignore_error(cudaStreamSynchronize(state_->stream)); }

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
  const bool is_float = gemm.config.dtype == DType::Float32;
  cublasHandle_t blas = state_->blas;
  const std::lock_guard lock(state_->blas_mutex);
  // Setting the stream resets the workspace.
  check(cublasSetStream(blas, stream()), "taking the stream");
  check(cublasSetWorkspace(blas, state_->blas_workspace, blas_workspace_bytes), "taking its workspace");
  check(cublasSetMathMode(blas, is_float && gemm.config.tf32 ? CUBLAS_TF32_TENSOR_OP_MATH : CUBLAS_DEFAULT_MATH),
        "setting the precision");
  check(is_float ? call_gemm<float>(cublasSgemmStridedBatched, blas, gemm)
                 : call_gemm<double>(cublasDgemmStridedBatched, blas, gemm),
        "multiplying");
}

void Gpu::begin_graph() const {
  stream();
  cudaStream_t own = nullptr;
  check(cudaStreamCreateWithFlags(&own, cudaStreamNonBlocking), "creating a stream");
  const std::lock_guard lock(state_->release_mutex);
  // The relaxed mode lets the allocator grow meanwhile.
  const cudaError_t status = cudaStreamBeginCapture(own, cudaStreamCaptureModeRelaxed);
  if (status != cudaSuccess) ignore_error(cudaStreamDestroy(own));
  check(status, "starting a graph");
  ++state_->open_graphs;
  open_graph = {this, own};
}

std::function<void()> Gpu::end_graph() const {
  cudaStream_t own = std::exchange(open_graph, {}).stream;
  cudaGraph_t graph = nullptr;
  cudaGraphExec_t executable = nullptr;
  cudaError_t status = cudaStreamEndCapture(own, &graph);
  stream();
  if (status == cudaSuccess) status = cudaGraphInstantiate(&executable, graph, 0);
  if (graph != nullptr) ignore_error(cudaGraphDestroy(graph));
  ignore_error(cudaStreamDestroy(own));
  {
    const std::lock_guard lock(state_->release_mutex);
    if (--state_->open_graphs == 0) {
      for (void* block : std::exchange(state_->unreleased, {})) ignore_error(cudaFree(block));
    }
  }
  check(status, "making a graph of the step; its own CUDA calls must only queue work on hem::cuda::stream()");
  const std::shared_ptr<CUgraphExec_st> owned(executable,
                                              [](cudaGraphExec_t done) { ignore_error(cudaGraphExecDestroy(done)); });
  return [this, owned] { check(cudaGraphLaunch(owned.get(), stream()), "launching a graph"); };
}

}  // namespace hem::detail::cuda
