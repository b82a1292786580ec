#pragma once

// The seam between the CUDA back end and the toolkit. toolkit/ implements it, together with <launch.hpp>; the tests
// have a stand-in that runs on the host.

#include <functional>
#include <hem/cuda.hpp>
#include <hem/shape.hpp>
#include <memory>
#include <string>

#include "framework/src/kernels/dtype_dispatch.hpp"

namespace hem::detail::cuda {

// Column-major matrices, as in BLAS. One follows another at `batch_stride`.
struct MatrixBatch {
  void* data;
  int64_t leading_dim;
  int64_t batch_stride;
  bool transposed = false;

  MatrixBatch transpose() const { return {data, leading_dim, batch_stride, !transposed}; }
};

struct GemmConfig {
  DType dtype;
  int64_t batches;
  bool tf32;
};

// c = a times b, or c += a times b, for (rows, depth) and (depth, columns).
struct Gemm {
  GemmConfig config;
  int64_t m;
  int64_t n;
  int64_t k;
  MatrixBatch a;
  MatrixBatch b;
  MatrixBatch c;
  bool accumulate = false;
};

struct GpuCount {
  int count = 0;
  std::string why_none;
};

GpuCount count_gpus();

// One GPU and its one stream. Any call that fails throws.
class Gpu {
 public:
  explicit Gpu(int index);
  ~Gpu();

  Device device() const { return device_; }
  std::string name() const;
  int64_t memory_size() const;
  // Also makes this GPU the thread's current one. A thread that is making a graph has a stream of its own.
  CUstream_st* stream() const;

  // Gives nullptr when memory is short.
  void* allocate(int64_t bytes) const;
  void release(void* block) const noexcept;
  // When these two return, the host memory is free to use.
  void upload(void* target, const void* host, int64_t bytes) const;
  void download(void* host, const void* source, int64_t bytes) const;

  void wait() const noexcept;
  void check_launch() const;
  void gemm(const Gemm& gemm) const;
  // sums[s] is the sum of values[s * length] to values[(s + 1) * length - 1]. There are fewer than 2^31 values.
  void sum_segments(double* sums, const double* values, int64_t segments, int64_t length) const;

  // In between, this thread's launches go into a graph, while other threads' still run. The result queues the graph.
  void begin_graph() const;
  std::function<void()> end_graph() const;

 private:
  struct State;
  Device device_;
  std::unique_ptr<State> state_;
};

enum class Pass : std::uint8_t { Forward, InputGrad, WeightGrad };

// What cuDNN takes: two or three spatial axes, and as many zeros on both sides. All three arrays are channels-last.
struct CudnnConvolution {
  Pass pass;
  DType dtype;
  bool tf32;
  int64_t groups;
  Shape input;
  Shape weight;
  Shape output;
  Shape padding = {};
  Shape stride = {};
  Shape dilation = {};
};

// cuDNN may turn a convolution down when it is planned, which gives an empty call, or when it is called.
using CudnnCall = std::function<bool(void* input, void* weight, void* output)>;
CudnnCall plan_cudnn(const Gpu& gpu, const CudnnConvolution& conv);

// The widest load of a thread is 16 bytes.
inline bool is_vec_aligned(const void* data) { return reinterpret_cast<std::uintptr_t>(data) % 16 == 0; }

inline constexpr unsigned block_size = 256;

inline unsigned grid_size(int64_t count) {
  constexpr int64_t most_blocks = 1 << 15;
  return static_cast<unsigned>(lesser(ceil_div(count, block_size), most_blocks));
}

// What each thread of a launch does. Kernels are functions of an index, and share nothing.
template <class Body>
HEM_PORTABLE void run_thread(const Body& body, int64_t count, unsigned blocks, unsigned block, unsigned thread) {
  for (int64_t index = int64_t{block} * block_size + thread; index < count; index += int64_t{blocks} * block_size)
    body(index);
}

}  // namespace hem::detail::cuda
