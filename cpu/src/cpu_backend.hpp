#pragma once

#include "framework/src/backend.hpp"

namespace hem::detail::cpu {

// Its methods split the work among threads and hand raw pointers to the kernels of simd/.
class CpuBackend final : public Backend {
 public:
  CpuBackend();

  std::string describe() override;
  Allocator& allocator() override { return allocator_; }
  double peak_multiply_adds() override;
  void synchronize() override {}
  void wait() noexcept override {}
  void upload(void* target, const void* host, int64_t bytes) override;
  void download(void* host, const void* source, int64_t bytes) override { upload(host, source, bytes); }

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
  PreparedConvolution prepare_convolution(FixedWeight& weight, const Convolution& conv, bool transposed) override;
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
  void update(std::span<const ParameterUpdate> updates, const UpdateRule& rule) override;

 private:
  Allocator allocator_;
};

// The allocator for working memory. A small block comes from the calling thread's own allocator, so that it stays in
// that core's cache from op to op.
Allocator& scratch_allocator(int64_t bytes);

// Uninitialised working memory.
template <class T>
class Scratch {
 public:
  explicit Scratch(int64_t count)
      : bytes_(count * int64_t{sizeof(T)}), allocator_(scratch_allocator(bytes_)), data_(allocator_.allocate(bytes_)) {}
  Scratch(const Scratch&) = delete;
  Scratch& operator=(const Scratch&) = delete;
  ~Scratch() { allocator_.deallocate(data_, bytes_); }

  T* data() const { return static_cast<T*>(data_); }

 private:
  int64_t bytes_;
  Allocator& allocator_;
  void* data_;
};

}  // namespace hem::detail::cpu
