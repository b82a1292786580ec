#pragma once

#include <hem/generator.hpp>
#include <hem/profiler.hpp>
#include <hem/scalar.hpp>
#include <initializer_list>
#include <optional>
#include <span>
#include <string>

#include "framework/src/allocator.hpp"
#include "framework/src/array.hpp"
#include "framework/src/kernels/class_loss.hpp"
#include "framework/src/kernels/elementwise.hpp"
#include "framework/src/kernels/norm_statistics.hpp"
#include "framework/src/kernels/optimizer.hpp"
#include "framework/src/kernels/reduction.hpp"
#include "framework/src/kernels/resample.hpp"
#include "framework/src/kernels/sequence.hpp"
#include "framework/src/kernels/window.hpp"
#include "framework/src/pad_map.hpp"

namespace hem::detail {

struct GridSampling;

// An input of an elementwise op: an array that broadcasts to the output's shape, or a number.
struct Operand {
  Operand(const Array& array) : array(&array) {}
  Operand(Scalar number) : number(number) {}

  const Array* array = nullptr;
  Scalar number = 0;
};

// An activation function, as the elementwise ops of its two passes.
struct Activation {
  MapOp forward;
  MapOp backward;
  bool reads_output = false;  // `backward` takes the output, so the input need not be saved
  double parameter = 0;       // with `upper`, the operands after the input: a negative slope, or the bounds of relu6
  double upper = 0;
};

// The mean and the biased variance over the batch and the pixels, each (1, channels).
struct ChannelMoments {
  Array mean = {};
  Array variance = {};
};

// What a convolution does to its sums, in this order. Each part may be absent. The residual is laid out like the
// result.
struct Epilogue {
  Array bias = {};
  Array residual = {};
  std::optional<Activation> activation = {};
  ChannelMoments* moments = nullptr;  // of the result; set only where that is cheaper than a pass of their own
};

// y = (x - mean) * scale + shift, followed by any activation. The three arrays are contiguous (instances, channels).
// Batch norm has one instance, and the other norms have one for each sample.
struct Normalization {
  // The norms' kernels apply ReLU and ReLU6 themselves, and leave the other activations to the elementwise ones.
  Rectifier rectifier() const {
    if (activation && activation->forward == MapOp::Clamp)
      return {.applies = true, .ceiling = static_cast<float>(activation->upper)};
    return {.applies = activation && activation->forward == MapOp::Relu};
  }
  const Activation* other_activation() const { return activation && !rectifier().applies ? &*activation : nullptr; }

  Array mean;
  Array scale;
  Array shift;
  std::optional<Activation> activation = {};
};

// The mean and the biased variance of each channel in each instance, as (instances, channels). `of` is a norm's input,
// or a view of it in which several channels are joined. It is undefined where the other two are given.
struct NormMoments {
  Array of;
  Array mean;
  Array variance;
};

// Room for the steps of a norm's backward pass. With g the gradient before the activation, it takes the sums of g and
// of g * (x - mean), and the input's gradient is g * scale + (x - mean) * slope + offset. These four are (instances,
// channels). With an `other_activation`, g is written to `passed`, which may be the input's gradient too.
struct NormGradientTerms {
  Array sum;
  Array centred_sum;
  Array slope;
  Array offset;
  Array passed;
};

// Whether a norm's input is row-major, and not channels-last as well.
inline bool has_planes(const Array& in) { return !in.is_dense(channels_last(in.rank())); }

// y = (x - mean) * inverse_std * weight + bias, on a matrix. The first two have a value for each row. The next two have
// one for each column, and may be undefined.
struct LayerNorm {
  Array mean;
  Array inverse_std;
  Array weight;
  Array bias = {};
  double eps = 0;
};

// What one optimizer step reads and writes for one parameter. The first four are dense, in one layout.
struct ParameterUpdate {
  Array parameter;
  Array grad;
  Array first_moment;   // undefined where there is no momentum
  Array second_moment;  // undefined for SGD
  Array steps;          // Float64: the steps taken so far
  Array rates;          // two Float64: the learning rate, then the momentum
};

// A convolution's weight that never changes, with each form in which a back end has packed it so far.
struct FixedWeight {
  Array plain;
  std::vector<std::pair<Shape, Array>> packings = {};  // under a key of the back end's own
};

using PreparedConvolution = std::function<void(const Array& out, const Array& in, const Epilogue& epilogue)>;

// What a device must do. Callers have validated everything and allocated the outputs, which come first.
// `copy`, `map`, `generate`, `reduce`, `index_select`, `gather`, `scatter` and `pad` take any dtype. For the other
// methods, the values are all Float32 or all Float64, unless noted. Only `copy`, `map` and `generate` are given empty
// arrays.
class Backend {
 public:
  Backend() = default;
  Backend(const Backend&) = delete;
  Backend& operator=(const Backend&) = delete;
  virtual ~Backend() = default;

  virtual std::string describe() = 0;
  virtual Allocator& allocator() = 0;
  // The float32 multiply-adds in a second, measured on each call; 0 if the back end does not measure them.
  virtual double peak_multiply_adds() { return 0; }
  // Both wait for the queued work. The first throws if that met a bad index; the second leaves the error for later.
  virtual void synchronize() = 0;
  virtual void wait() noexcept = 0;
  virtual void upload(void* target, const void* host, int64_t bytes) = 0;
  virtual void download(void* host, const void* source, int64_t bytes) = 0;

  // Bit for bit, between arrays of one shape and dtype, with any strides. Those of `in` may even be negative.
  virtual void copy(const Array& out, const Array& in) = 0;
  // Converts the inputs to `compute` (see compute_type), applies the op and converts to the output's dtype.
  virtual void map(MapOp op, DType compute, const Array& out, std::initializer_list<Operand> inputs) = 0;
  // `out` is contiguous.
  virtual void generate(const Array& out, const Sequence& sequence) = 0;
  // `out` is contiguous, with the input's rank and size 1 on the reduced axes.
  virtual void reduce(ReduceOp op, const Array& out, const Array& in) = 0;
  // A `map` in `shape` and a sum of its values, which need not be stored. They are best walked in `layout`.
  virtual void map_sum(MapOp op, DType compute, const Array& out, const Shape& shape, const Shape& layout,
                       std::initializer_list<Operand> inputs) = 0;
  // A gather and its adjoint, which adds to `out`. The arrays have any strides, and the indices are contiguous Int64.
  // For `index_select`, an index out of range is an error in the name of `op`, a string literal; a GPU reports it at
  // the next read. `index_add` skips such an index.
  virtual void index_select(const Array& out, const Array& in, int64_t axis, const Array& indices, const char* op) = 0;
  virtual void index_add(const Array& out, const Array& in, int64_t axis, const Array& indices) = 0;
  // The same with an index for each element: the Int64 `indices` have any strides, and the shape of the selected array.
  // One that is out of range is an error in both. `gather` fills a dense array. `scatter` keeps the last of the values
  // that meet, or with `adds` sums them, for which they must have a compute type.
  virtual void gather(const Array& out, const Array& in, int64_t axis, const Array& indices, const char* op) = 0;
  virtual void scatter(const Array& out, const Array& in, int64_t axis, const Array& indices, bool adds,
                       const char* op) = 0;
  // Makes `message`, a string literal, an error like that of a bad index, unless the one Bool in `holds` is true.
  virtual void refuse_unless(const Array& holds, const char* message) = 0;
  // The (count, rank) coordinates of the true elements of a Bool mask. Both are contiguous.
  virtual void nonzero(const Array& out, const Array& mask) = 0;
  // The first places of each row in its stable order. Both are contiguous matrices, and `in` has a compute type.
  virtual void argsort(const Array& out, const Array& in, bool descending) = 0;
  // out[i] = factors[i] * out[i - 1] + terms[i] along the middle axis, or with `reverse` from its end. Either input may
  // be undefined. It starts from 0, or without terms from 1. The arrays are dense and have one compute type.
  virtual void scan(const Array& out, const Array& factors, const Array& terms, AxisSplit axes, bool reverse) = 0;
  // Sampling at a grid's points, and its two gradients. Grids are contiguous, and the others channels-last.
  virtual void grid_sample(const Array& out, const Array& in, const Array& grid, const GridSampling& sampling) = 0;
  virtual void grid_sample_input_grad(const Array& out, const Array& grad, const Array& grid,
                                      const GridSampling& sampling) = 0;
  virtual void grid_sample_grid_grad(const Array& out, const Array& grad, const Array& in, const Array& grid,
                                     const GridSampling& sampling) = 0;
  // (B, M, K) times (B, K, N), with any strides, into a contiguous (B, M, N).
  virtual void matmul(const Array& out, const Array& a, const Array& b) = 0;

  // Padding, and its backward pass: each input sums the padded places that it was copied to. Here and in `resample`,
  // both arrays are dense in `layout`.
  virtual void pad(const Array& out, const Array& in, const Shape& layout, const PadMap& map) = 0;
  virtual void fold(const Array& out, const Array& padded, const Shape& layout, const PadMap& map) = 0;
  // Average pooling or resizing with one map for each of the last axes, or with `adjoint` its backward pass.
  virtual void resample(const Array& out, const Array& in, const Shape& layout, std::span<const Resampling> maps,
                        bool adjoint) = 0;

  // From here to `norm_backward`, activations and their gradients are dense in channels-last. Weights, biases and
  // statistics are contiguous. A norm's activations may instead all be contiguous. A GPU also takes a contiguous `in`
  // and a channels-last `weight`, which saves it a copy, and it writes a weight's gradient channels-last.
  virtual void convolve(const Array& out, const Array& in, const Array& weight, const Convolution& conv,
                        const Epilogue& epilogue) = 0;
  virtual void convolve_input_grad(const Array& out, const Array& grad, const Array& weight, const Convolution& conv,
                                   const Epilogue& epilogue) = 0;
  virtual void convolve_weight_grad(const Array& out, const Array& grad, const Array& in, const Convolution& conv) = 0;
  // Does once what can be done ahead for many calls of `convolve`, or with `transposed` of `convolve_input_grad`.
  virtual PreparedConvolution prepare_convolution(FixedWeight& weight, const Convolution& conv, bool transposed);

  // `argmax` has the shape and dtype of `out`, and gets the tap at which each maximum was found.
  virtual void max_pool(const Array& out, const Array& argmax, const Array& in, const Window& window) = 0;
  // Each input gets the sum of the gradients of the outputs whose maximum it was.
  virtual void max_pool_backward(const Array& out, const Array& grad, const Array& argmax, const Window& window) = 0;
  // The adjoint of that, for second derivatives: each output takes the element of `in` that `argmax` points to.
  virtual void max_pool_gather(const Array& out, const Array& in, const Array& argmax, const Window& window) = 0;

  virtual void normalize(const Array& out, const Array& in, const Normalization& norm) = 0;
  // Takes the moments, runs the tasks, which write the coefficients of `norm`, and normalises.
  virtual void norm_forward(const Array& out, const Array& in, const Normalization& norm, const NormMoments& moments,
                            const NormCoefficientsKernel& tasks) = 0;
  // Takes the two sums, runs the tasks, and writes the input's gradient to `out`, unless that is undefined.
  virtual void norm_backward(const Array& out, const Array& grad, const Array& in, const Normalization& norm,
                             const NormGradientTerms& terms, const NormGradientsKernel& tasks) = 0;

  // Normalises each row of a matrix. The forward pass writes the statistics of `norm`, and the backward pass reads
  // them. All arrays are contiguous. `parameter_grads` is (2, columns), for the weight and the bias; it or `out` may be
  // undefined.
  virtual void layer_norm(const Array& out, const Array& in, const LayerNorm& norm) = 0;
  virtual void layer_norm_backward(const Array& out, const Array& parameter_grads, const Array& grad, const Array& in,
                                   const LayerNorm& norm) = 0;

  // Softmax along an axis, or with `log` its logarithm. `out` is dense, and the others have any strides.
  virtual void softmax(const Array& out, const Array& in, int64_t axis, bool log) = 0;
  virtual void softmax_backward(const Array& out, const Array& grad, const Array& result, int64_t axis, bool log) = 0;
  // A loss for each label. The scores have any strides, and the classes on axis 1. The labels, the losses, their
  // gradient and `counted` are contiguous, with size 1 there. `counted` gets 0 for an ignored label, and otherwise 1. A
  // label out of range is an error, as in `index_select`.
  virtual void class_loss(const Array& losses, const Array& counted, const Array& scores, const Array& labels,
                          const ClassLoss& loss) = 0;
  virtual void class_loss_backward(const Array& out, const Array& grad, const Array& scores, const Array& labels,
                                   const ClassLoss& loss) = 0;
  // The mean of those losses, which is their sum divided by `count`, the sum of `counted`; and the scores' gradient
  // from the mean's. Both are made of the methods above, unless a back end would save launches.
  virtual void mean_class_loss(const Array& mean, const Array& count, const Array& losses, const Array& counted);
  virtual void mean_class_loss_backward(const Array& out, const Array& grad, const Array& count, const Array& scores,
                                        const Array& labels, const ClassLoss& loss);

  // One optimizer step. The parameters have one dtype and share their rates.
  virtual void update(std::span<const ParameterUpdate> updates, const UpdateRule& rule) = 0;
};

// Back ends are never destroyed, so that a tensor with static lifetime can still be freed.
Backend& cpu_backend();
Backend& cuda_backend(int index);
// Between these two calls, this thread's launches on that GPU go into a CUDA graph instead of running. The result
// launches the graph.
void begin_cuda_graph(Device device);
std::function<void()> end_cuda_graph(Device device);

// Freezing a model installs a back end that takes notes in place of the real one.
inline Backend& backend(Device device) {
  if (Backend* installed = Installed<Backend>::current()) return *installed;
  return device.is_cpu() ? cpu_backend() : cuda_backend(device.index());
}
inline Backend& backend(const Array& array) { return backend(array.device()); }

// With a `count` of 0, `op` is the whole message.
[[noreturn]] void refuse_index(const char* op, int64_t index, int64_t count);

// Copies, converting the dtype and broadcasting, between arrays on one device.
void assign(const Array& out, const Array& in);
void fill(const Array& out, Scalar value);
// Plain passes for what a back end does not fuse. The first applies an activation in place. The second writes the
// gradient before a norm's `other_activation` to `passed`, and returns that; if there is none, it returns `grad`.
void activate(const Array& values, const Activation& activation);
Array pass_back_through_activation(const Array& passed, const Array& grad, const Array& in, const Normalization& norm);
// These two fill a contiguous array: with a range, or with the generator's next random numbers.
void generate(const Array& out, const Sequence& sequence);
void draw(const Array& out, Sequence sequence, Generator& generator);
// Copies the elements to the host in row-major order, converted to `dtype`.
void read_back(void* host, const Array& array, DType dtype);
Array copy_of(const Array& array, const Shape& layout);
// A copy in that layout, unless the array is already dense in it or is undefined.
Array dense(const Array& array, const Shape& layout);
Array contiguous(const Array& array);
// The array itself if it has that dtype or device; else a copy in the same layout.
Array to_dtype(const Array& array, DType dtype);
Array to_device(const Array& array, Device device);

}  // namespace hem::detail
