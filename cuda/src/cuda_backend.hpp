#pragma once

#include "cuda/src/gpu.hpp"
#include "framework/src/backend.hpp"

namespace hem::detail::cuda {

// A deferred error, in the GPU's memory. A kernel cannot throw, so one that meets an index out of range skips the
// access and notes it here. While `op` is set, the optimizer's kernels do nothing. The next download or `synchronize`
// throws the error and clears it.
struct Fault {
  const char* op = nullptr;  // a string literal in host memory, which the GPU never dereferences
  int64_t index = 0;
  int64_t count = 0;
  unsigned is_claimed = 0;  // by the one thread that writes the rest
};

// The methods queue kernels on the GPU's one stream. Those run in order, so a freed block can be reused at once: its
// next user runs after its last one.
class CudaBackend final : public Backend {
 public:
  explicit CudaBackend(int index);

  const Gpu& gpu() const { return gpu_; }

  std::string describe() override { return gpu_.name(); }
  Allocator& allocator() override { return allocator_; }
  void synchronize() override;
  void wait() noexcept override { gpu_.wait(); }
  void upload(void* target, const void* host, int64_t bytes) override;
  void download(void* host, const void* source, int64_t bytes) override;

  void copy(const Array& out, const Array& in) override;
  void map(MapOp op, DType compute, const Array& out, std::initializer_list<Operand> inputs) override;
  void generate(const Array& out, const Sequence& sequence) override;
  void reduce(ReduceOp op, const Array& out, const Array& in) override;
  void map_sum(MapOp op, DType compute, const Array& out, const Shape& shape, const Shape& layout,
               std::initializer_list<Operand> inputs) override;
  void index_select(const Array& out, const Array& in, int64_t axis, const Array& indices, const char* op) override;
  void index_add(const Array& out, const Array& in, int64_t axis, const Array& indices) override;
  void gather(const Array& out, const Array& in, int64_t axis, const Array& indices, const char* op) override;
  void scatter(const Array& out, const Array& in, int64_t axis, const Array& indices, bool adds,
               const char* op) override;
  void refuse_unless(const Array& holds, const char* message) override;
  void nonzero(const Array& out, const Array& mask) override;
  void argsort(const Array& out, const Array& in, bool descending) override;
  void scan(const Array& out, const Array& factors, const Array& terms, AxisSplit axes, bool reverse) override;
  void grid_sample(const Array& out, const Array& in, const Array& grid, const GridSampling& sampling) override;
  void grid_sample_input_grad(const Array& out, const Array& grad, const Array& grid,
                              const GridSampling& sampling) override;
  void grid_sample_grid_grad(const Array& out, const Array& grad, const Array& in, const Array& grid,
                             const GridSampling& sampling) override;
  void matmul(const Array& out, const Array& a, const Array& b) override;
  void pad(const Array& out, const Array& in, const Shape& layout, const PadMap& map) override;
  void fold(const Array& out, const Array& padded, const Shape& layout, const PadMap& map) override;
  void resample(const Array& out, const Array& in, const Shape& layout, std::span<const Resampling> maps,
                bool adjoint) override;
  void convolve(const Array& out, const Array& in, const Array& weight, const Convolution& conv,
                const Epilogue& epilogue) override;
  void convolve_input_grad(const Array& out, const Array& grad, const Array& weight, const Convolution& conv,
                           const Epilogue& epilogue) override;
  void convolve_weight_grad(const Array& out, const Array& grad, const Array& in, const Convolution& conv) override;
  void max_pool(const Array& out, const Array& argmax, const Array& in, const Window& window) override;
  void max_pool_backward(const Array& out, const Array& grad, const Array& argmax, const Window& window) override;
  void max_pool_gather(const Array& out, const Array& in, const Array& argmax, const Window& window) override;
  void normalize(const Array& out, const Array& in, const Normalization& norm) override;
  void norm_forward(const Array& out, const Array& in, const Normalization& norm, const NormMoments& moments,
                    const NormCoefficientsKernel& tasks) override;
  void norm_backward(const Array& out, const Array& grad, const Array& in, const Normalization& norm,
                     const NormGradientTerms& terms, const NormGradientsKernel& tasks) override;
  void layer_norm(const Array& out, const Array& in, const LayerNorm& norm) override;
  void layer_norm_backward(const Array& out, const Array& parameter_grads, const Array& grad, const Array& in,
                           const LayerNorm& norm) override;
  void softmax(const Array& out, const Array& in, int64_t axis, bool log) override;
  void softmax_backward(const Array& out, const Array& grad, const Array& result, int64_t axis, bool log) override;
  void class_loss(const Array& losses, const Array& counted, const Array& scores, const Array& labels,
                  const ClassLoss& loss) override;
  void class_loss_backward(const Array& out, const Array& grad, const Array& scores, const Array& labels,
                           const ClassLoss& loss) override;
  void mean_class_loss(const Array& mean, const Array& count, const Array& losses, const Array& counted) override;
  void mean_class_loss_backward(const Array& out, const Array& grad, const Array& count, const Array& scores,
                                const Array& labels, const ClassLoss& loss) override;
  void update(std::span<const ParameterUpdate> updates, const UpdateRule& rule) override;

 private:
  Gpu gpu_;
  Allocator allocator_;
  Fault* fault_;
};

}  // namespace hem::detail::cuda
