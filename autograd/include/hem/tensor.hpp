#pragma once

#include <concepts>
#include <hem/device.hpp>
#include <hem/dtype.hpp>
#include <hem/error.hpp>
#include <hem/generator.hpp>
#include <hem/scalar.hpp>
#include <hem/shape.hpp>
#include <iosfwd>
#include <memory>
#include <optional>
#include <vector>

namespace hem {

class RemovableHandle;
class TensorOrScalar;
struct ValuesAndIndices;
template <class T>
class Elements;
template <class... Tensors>
class Hook;

namespace detail {
struct TensorImpl;
struct TensorAccess;
}  // namespace detail

/// What a new tensor is made of, and where. Without a dtype, each function has its own default.
struct TensorOptions {
  std::optional<DType> dtype = std::nullopt;
  Device device = {};
  bool requires_grad = false;
};

/// An order of the elements in memory, for shapes (N, C, ...) of any rank. A convolution's result is ChannelsLast.
enum class MemoryFormat : std::uint8_t {
  Contiguous,    ///< row-major
  ChannelsLast,  ///< (N, ..., C)
};

/// The `keepdim` argument of a reduction: a bool. A number there is most likely a second axis, and gets a warning.
class KeepDim {
 public:
  KeepDim() = default;
  template <std::convertible_to<bool> Flag>
  KeepDim(const Flag& flag) : keeps_(flag) {}
  template <std::convertible_to<bool> Number>
    requires(std::integral<Number> && !std::same_as<Number, bool>)
  [[deprecated("this argument is keepdim; several axes go in braces, as in x.mean({2, 3})")]]
  KeepDim(const Number& number)
      : keeps_(number != 0) {}

  operator bool() const { return keeps_; }

 private:
  bool keeps_ = false;
};

/// The default gives the unbiased variance.
struct VarOptions {
  double correction = 1;  ///< taken from the number of elements before dividing
  bool keepdim = false;
};

/// There is no `create_graph` here: `hem::grad` has it.
struct BackwardOptions {
  bool retain_graph = false;  ///< keeps the saved tensors for another pass
};

/// For `zero_grad` of a module or an optimizer.
struct ZeroGradOptions {
  bool set_to_none = true;  ///< false keeps each gradient, and fills it with zeros in place
};

/// A shared handle to a strided array and its place on the tape. Copies of the handle are the same tensor, so even
/// a const one can be written through; `clone` makes another. Negative axes count from the end.
class Tensor {
 public:
  /// An undefined tensor: only `defined`, `requires_grad`, `is_same`, assignment and printing accept it.
  Tensor() = default;
  Tensor(const Tensor&) = default;
  Tensor(Tensor&&) noexcept = default;
  /// Rebinds the handle. To write elements, use `copy_`.
  Tensor& operator=(const Tensor&) & = default;
  Tensor& operator=(Tensor&&) & noexcept = default;
  ~Tensor() = default;

  /// False for `Tensor()`, which also stands for an absent bias or gradient.
  bool defined() const { return impl_ != nullptr; }
  /// Whether both handles are one tensor.
  bool is_same(const Tensor& other) const { return impl_ == other.impl_; }

  /// The logical sizes, such as (N, C, H, W), whatever the order in memory.
  Shape shape() const;
  /// In elements. They may differ from PyTorch's and between releases.
  Shape strides() const;
  /// One axis's size, the number of axes, and the number of elements.
  int64_t size(int64_t axis) const;
  int64_t dim() const;
  int64_t numel() const;
  /// `Module::to` changes these two inside a parameter's or a buffer's handle.
  DType dtype() const;
  Device device() const;
  /// This tensor's dtype and device, for making another.
  TensorOptions options() const;
  /// Whether the elements lie in that order with no gaps.
  bool is_contiguous(MemoryFormat format = MemoryFormat::Contiguous) const;

  // Reading elements.

  /// The value of a tensor with one element.
  template <class T>
  T item() const {
    return scalar().to<T>();
  }

  /// The elements in row-major order, converted to `T`, from any device.
  template <class T>
  std::vector<T> to_vector() const {
    if constexpr (std::is_same_v<T, bool>) {
      const std::vector<std::uint8_t> flags = detach().to(DType::Bool).to_vector<std::uint8_t>();
      return {flags.begin(), flags.end()};
    } else {
      std::vector<T> values(static_cast<std::size_t>(numel()));
      read(values.data(), dtype_of<T>());
      return values;
    }
  }

  /// The elements in that order, on the tensor's device, and copied only if they lie otherwise. Refuses another dtype.
  template <class T>
  Elements<T> elements(MemoryFormat format = MemoryFormat::Contiguous) const {
    return Elements<T>(detach().contiguous(format), format);
  }

  /// The elements in place, for as long as the tensor lives. Refuses another dtype, and another order in memory.
  template <class T>
  const T* data(MemoryFormat format = MemoryFormat::Contiguous) const {
    return static_cast<const T*>(raw_data(dtype_of<T>(), format, false));
  }

  /// As `data`, for writing. The call counts as an in-place op, so make it again for each later write.
  template <class T>
  T* mutable_data(MemoryFormat format = MemoryFormat::Contiguous) const {
    return static_cast<T*>(raw_data(dtype_of<T>(), format, true));
  }

  // Conversions. The first three return the tensor itself if there is nothing to do.

  Tensor to(DType dtype) const;
  Tensor to(Device device) const;
  Tensor contiguous(MemoryFormat format = MemoryFormat::Contiguous) const;
  /// Always a copy, in the same layout. It is recorded: `detach().clone()` is off the tape.
  Tensor clone() const;

  // Views, which share the elements. `reshape` and `flatten` copy where the strides allow no view.

  /// One size may be -1.
  Tensor reshape(const Shape& shape) const;
  /// Joins the axes from `start_dim` to `end_dim`, both included.
  Tensor flatten(int64_t start_dim = 0, int64_t end_dim = -1) const;
  /// Axis `i` of the result is `axes[i]`.
  Tensor permute(const Shape& axes) const;
  Tensor transpose(int64_t first, int64_t second) const;
  /// Drops every axis of size 1.
  Tensor squeeze() const;
  /// Drops those of the given axes that have size 1.
  Tensor squeeze(const Ints& axes) const;
  /// Adds an axis of size 1, at that place in the result.
  Tensor unsqueeze(int64_t axis) const;
  /// Repeats axes of size 1, and adds axes in front. -1 keeps a size.
  Tensor expand(const Shape& shape) const;
  /// `x[index]` along an axis.
  Tensor select(int64_t axis, int64_t index) const;
  /// `x[start:end:step]` along an axis, with Python's rules for the bounds. The step is positive.
  Tensor slice(int64_t axis, std::optional<int64_t> start, std::optional<int64_t> end = std::nullopt,
               int64_t step = 1) const;
  /// Slices of the listed sizes, or for a bare number all of that size, but for a shorter last one.
  std::vector<Tensor> split(const Ints& sizes, int64_t axis = 0) const;
  /// At most `chunks` slices of one size, but for a shorter last one.
  std::vector<Tensor> chunk(int64_t chunks, int64_t axis = 0) const;
  /// Each `select` of the axis.
  std::vector<Tensor> unbind(int64_t axis = 0) const;

  // Copies.

  /// The entries of an axis that a 1d integer tensor names.
  Tensor index_select(int64_t axis, const Tensor& indices) const;
  /// Reverses the given axes.
  Tensor flip(const Ints& axes) const;
  /// Tiles each axis that many times. More counts than axes add axes in front.
  Tensor repeat(const Shape& repeats) const;
  /// Moves the elements along each axis, and around its ends. With no axes, it moves them in row-major order.
  Tensor roll(const Ints& shifts, const Ints& axes = {}) const;

  // Copies by index or by mask. `indices` has this tensor's rank, and is no larger on the other axes. A mask is Bool.

  /// For axis 1, `result[i][j] = x[i][indices[i][j]]`.
  Tensor gather(int64_t axis, const Tensor& indices) const;
  /// A copy in which, for axis 1, `result[i][indices[i][j]] = source[i][j]`. Of equal indices, the last wins.
  Tensor scatter(int64_t axis, const Tensor& indices, const TensorOrScalar& source) const;
  /// The same with `+=`, in a fixed order.
  Tensor scatter_add(int64_t axis, const Tensor& indices, const Tensor& source) const;
  /// `value` where the mask holds, in this tensor's dtype.
  Tensor masked_fill(const Tensor& mask, const TensorOrScalar& value) const;
  /// The elements where the mask holds, and the (count, rank) places of those that are not 0, in row-major order.
  /// These two wait for a GPU, since the result's size depends on the values.
  Tensor masked_select(const Tensor& mask) const;
  Tensor nonzero() const;

  // Along one axis.

  /// Equal values keep their order, and NaN is the largest.
  ValuesAndIndices sort(int64_t axis = -1, bool descending = false) const;
  /// The first `k` of that order. They are sorted whether or not `sorted` asks for it.
  ValuesAndIndices topk(int64_t k, int64_t axis = -1, bool largest = true, bool sorted = true) const;
  /// Running sums and products. Integers and bools give Int64.
  Tensor cumsum(int64_t axis) const;
  Tensor cumprod(int64_t axis) const;

  // Reductions, over one axis or several; over all of them if the list is empty.

  /// Integers and bools add up in Int64.
  Tensor sum(const Ints& axes = {}, KeepDim keepdim = false) const;
  /// These four refuse integers and bools.
  Tensor mean(const Ints& axes = {}, KeepDim keepdim = false) const;
  Tensor var(const Ints& axes = {}, const VarOptions& options = {}) const;
  Tensor std(const Ints& axes = {}, const VarOptions& options = {}) const;
  /// The vector norm, for any `p`: 0 counts the elements that are not 0, and `INFINITY` gives the largest magnitude.
  Tensor norm(double p = 2, const Ints& axes = {}, KeepDim keepdim = false) const;
  /// The values alone, like `torch.amax`. Equal maxima share the gradient.
  Tensor max(const Ints& axes = {}, KeepDim keepdim = false) const;
  Tensor min(const Ints& axes = {}, KeepDim keepdim = false) const;
  /// The row-major position of the first maximum among the reduced axes.
  Tensor argmax(const Ints& axes = {}, KeepDim keepdim = false) const;
  Tensor argmin(const Ints& axes = {}, KeepDim keepdim = false) const;
  /// Whether any element is other than 0, and whether all are, as Bool.
  Tensor any(const Ints& axes = {}, KeepDim keepdim = false) const;
  Tensor all(const Ints& axes = {}, KeepDim keepdim = false) const;

  // Shorthand for the functions of the same names.

  Tensor abs() const;
  Tensor sqrt() const;
  Tensor exp() const;
  Tensor log() const;
  Tensor rsqrt() const;
  Tensor log1p() const;
  Tensor sin() const;
  Tensor cos() const;
  Tensor atan() const;
  Tensor floor() const;
  Tensor round() const;
  Tensor sign() const;
  Tensor lerp(const Tensor& end, const TensorOrScalar& weight) const;
  Tensor pow(const TensorOrScalar& exponent) const;
  Tensor clamp(std::optional<Scalar> min, std::optional<Scalar> max = std::nullopt) const;

  // In-place ops. Where a gradient is required they are recorded, and then they refuse a target that is a leaf which
  // requires one, that is a view, or that has a view.

  /// Broadcasts and converts, also from another device.
  Tensor copy_(const Tensor& source) const;
  /// Refuses a value that the dtype cannot hold.
  Tensor fill_(Scalar value) const;
  Tensor zero_() const;
  /// These four broadcast `other` to this shape. An integer tensor refuses a floating-point result, which `div_` always
  /// gives.
  Tensor add_(const TensorOrScalar& other) const;
  Tensor sub_(const TensorOrScalar& other) const;
  Tensor mul_(const TensorOrScalar& other) const;
  Tensor div_(const TensorOrScalar& other) const;
  /// Moves each element towards `end`, by that share of the way.
  Tensor lerp_(const Tensor& end, const TensorOrScalar& weight) const;
  /// Random draws, for floating-point tensors. They are never recorded.
  Tensor uniform_(double low = 0, double high = 1, Generator& generator = default_generator()) const;
  Tensor normal_(double mean = 0, double std = 1, Generator& generator = default_generator()) const;

  // The tape.

  /// True after `requires_grad_()`, and for the results of recorded ops on such a tensor.
  bool requires_grad() const;
  /// For floating-point leaves.
  Tensor requires_grad_(bool requires_grad = true) const;
  /// Whether no recorded op made this tensor.
  bool is_leaf() const;
  /// A leaf's accumulated gradient; undefined until `backward` reaches it.
  Tensor grad() const;
  /// Makes `backward` accumulate `grad()` for this tensor, although it is no leaf.
  void retain_grad() const;
  /// Shows the hook this tensor's gradient in each backward pass, once that is complete. See <hem/hook.hpp>.
  RemovableHandle register_hook(Hook<Tensor> hook) const;
  /// Replaces the gradient with a copy; an undefined tensor clears it.
  void set_grad(const Tensor& grad) const;
  /// The same elements, off the tape.
  Tensor detach() const;
  /// Adds this tensor's gradient to every leaf that it depends on. `grad` may be left out for a single element.
  void backward(const Tensor& grad = {}, const BackwardOptions& options = {}) const;

 private:
  friend struct detail::TensorAccess;

  Scalar scalar() const;
  void read(void* target, DType dtype) const;
  void* raw_data(DType dtype, MemoryFormat format, bool writes) const;

  std::shared_ptr<detail::TensorImpl> impl_;
};

/// What `sort` and `topk` give: `const auto [values, indices] = x.topk(5);`.
struct ValuesAndIndices {
  Tensor values;
  Tensor indices;  ///< Int64: where each value was on the axis
};

/// What `Tensor::elements` returns: a range that keeps its memory alive.
template <class T>
class Elements {
 public:
  Elements(Tensor tensor, MemoryFormat format) : tensor_(std::move(tensor)), data_(tensor_.data<T>(format)) {}

  /// A temporary has no `data`, since the pointer would dangle.
  const T* data() const& { return data_; }
  const T* data() const&& = delete;
  const T& operator[](int64_t index) const { return data_[index]; }
  int64_t size() const { return tensor_.numel(); }
  const T* begin() const { return data_; }
  const T* end() const { return data_ + size(); }

 private:
  Tensor tensor_;
  const T* data_;
};

/// A `Tensor` as an argument: pass it like any other. Since that takes a conversion, a function of the same name in
/// your own program is preferred to hem's, and a release that adds `mish` does not make your `mish(x)` ambiguous.
class TensorArg : public Tensor {
 public:
  TensorArg(Tensor tensor) : Tensor(std::move(tensor)) {}
};

/// An operand of an elementwise op. Tensors and numbers both convert to it.
class TensorOrScalar {
 public:
  /// Refuses an undefined tensor.
  TensorOrScalar(Tensor tensor);
  TensorOrScalar(Scalar scalar) : scalar_(scalar) {}
  template <class T>
    requires std::is_arithmetic_v<T>
  TensorOrScalar(T number) : scalar_(number) {}

  /// Undefined for a number.
  const Tensor& tensor() const { return tensor_; }
  /// 0 for a tensor.
  const Scalar& scalar() const { return scalar_; }

 private:
  Tensor tensor_;
  Scalar scalar_ = 0;
};

/// Prints the values, abridged if they are many, and the shape.
std::ostream& operator<<(std::ostream& stream, const Tensor& tensor);

}  // namespace hem
