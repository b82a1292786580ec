#pragma once

// The interface between the CUDA back end and NVIDIA's toolkit. toolkit/ implements it, together with <launch.hpp>. The
// tests have a second implementation, which runs on the host.

#include <functional>
#include <hem/cuda.hpp>
#include <hem/shape.hpp>
#include <memory>
#include <optional>
#include <string>

#include "framework/src/kernels/dtype_dispatch.hpp"

namespace hem::detail::cuda {

// A strided batch of column-major matrices, as in cuBLAS. Both distances are in elements.
struct MatrixBatch {
  void* data;
  int64_t leading_dim;       // from one stored column to the next
  int64_t batch_stride = 0;  // from one matrix to the next
  bool transposed = false;

  MatrixBatch transpose() const {
    return {.data = data, .leading_dim = leading_dim, .batch_stride = batch_stride, .transposed = !transposed};
  }
};

struct GemmConfig {
  DType dtype;
  int64_t batches;
  bool tf32;  // whether Float32 operands may be rounded to TF32
};

// c = a b for each matrix of the batch, or c += a b with `accumulate`. a is (m, k), b is (k, n) and c is (m, n).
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

// Makes a GPU the calling thread's current one while it lives, and then goes back to the one that the caller had.
// Whatever calls the toolkit needs one. If the GPU cannot be selected, that call reports it.
class CurrentGpu {
 public:
  explicit CurrentGpu(Device device) noexcept;
  CurrentGpu(const CurrentGpu&) = delete;
  CurrentGpu& operator=(const CurrentGpu&) = delete;
  ~CurrentGpu();

 private:
  int index_;
  int previous_;
};

// One GPU and its one stream. Any call that fails throws.
class Gpu {
 public:
  explicit Gpu(int index);
  ~Gpu();

  Device device() const { return device_; }
  std::string name() const;
  int64_t memory_size() const;
  // A thread that is capturing a graph gets a stream of its own.
  CUstream_st* stream() const;
  // For users' kernels. No other method changes the calling thread's current GPU.
  void make_current() const;

  // Returns nullptr when the GPU is out of memory.
  void* allocate(int64_t bytes) const;
  void release(void* block) const noexcept;
  // These two have finished with the host memory when they return.
  void upload(void* target, const void* host, int64_t bytes) const;
  void download(void* host, const void* source, int64_t bytes) const;

  void wait() const noexcept;
  void check_launch() const;
  void gemm(const Gemm& gemm) const;

  // Between these two calls, the calling thread's launches are captured into a CUDA graph instead of running. Other
  // threads' launches run as usual. `end_graph` returns a function that queues the graph.
  void begin_graph() const;
  std::function<void()> end_graph() const;

 private:
  struct State;
  Device device_;
  std::unique_ptr<State> state_;
};

enum class Pass : std::uint8_t { Forward, InputGrad, WeightGrad };

// A convolution as cuDNN takes it: two or three spatial axes, each padded with the same number of zeros on both sides.
// The shapes are in NCHW order, and all three arrays are Float32 and channels-last in memory.
struct CudnnConvolution {
  Pass pass;
  bool tf32;
  int64_t groups;
  Shape input;
  Shape weight;
  Shape output;
  Shape padding = {};
  Shape stride = {};
  Shape dilation = {};
};

struct CudnnPlan {
  int64_t workspace_bytes;
  std::function<bool(float* input, float* weight, float* output, void* workspace)> run;
};

bool is_cudnn_linked();
// cuDNN can decline a convolution at two points: there is no plan, or its `run` returns false.
std::optional<CudnnPlan> plan_cudnn(const Gpu& gpu, const CudnnConvolution& conv);

// Whether a thread can use its widest load, of 16 bytes, at this address.
inline bool is_vec_aligned(const void* data) { return reinterpret_cast<std::uintptr_t>(data) % 16 == 0; }

}  // namespace hem::detail::cuda
