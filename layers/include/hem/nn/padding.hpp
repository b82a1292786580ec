#pragma once

#include <hem/nn/module.hpp>
#include <hem/padding.hpp>

namespace hem::nn {

/// Pads any axes, each in its own mode and by any amounts. It is also the base of the fifteen layers below.
class Pad : public Layer {
 public:
  /// Each entry is {axis, before, after, mode}, and `value` fills the Constant ones.
  explicit Pad(std::vector<AxisPad> axes, Scalar value = 0);

  Tensor forward(const Tensor& x) final;
  std::string extra_repr() const override;
  /// Its `amounts()` are what PyTorch calls `padding`, for the fifteen layers.
  const Padding& padding() const& { return padding_; }
  Padding padding() const&& { return padding_; }

 protected:
  /// For the last `dims` axes, with PyTorch's limits.
  Pad(int64_t dims, const Ints& padding, PadMode mode, Scalar value = 0);

 private:
  friend struct detail::Merges;
  detail::PadMap checked_map(const Tensor& x) const;

  Padding padding_;
  bool has_pytorch_limits_ = false;
};

// The fifteen layers take one amount for all sides, or one for each side with the last axis first. A negative amount
// crops. They refuse what PyTorch refuses.

/// Pads the last axis with a value: {left, right}.
class ConstantPad1d : public Pad {
 public:
  explicit ConstantPad1d(const Ints& padding, Scalar value);
};

/// Pads the last two axes with a value: {left, right, top, bottom}.
class ConstantPad2d : public Pad {
 public:
  explicit ConstantPad2d(const Ints& padding, Scalar value);
};

/// Pads the last three axes with a value: {left, right, top, bottom, front, back}.
class ConstantPad3d : public Pad {
 public:
  explicit ConstantPad3d(const Ints& padding, Scalar value);
};

/// Pads the last axis with zeros: {left, right}.
class ZeroPad1d : public ConstantPad1d {
 public:
  explicit ZeroPad1d(const Ints& padding);
  std::string extra_repr() const override;
};

/// Pads the last two axes with zeros: {left, right, top, bottom}.
class ZeroPad2d : public ConstantPad2d {
 public:
  explicit ZeroPad2d(const Ints& padding);
  std::string extra_repr() const override;
};

/// Pads the last three axes with zeros: {left, right, top, bottom, front, back}.
class ZeroPad3d : public ConstantPad3d {
 public:
  explicit ZeroPad3d(const Ints& padding);
  std::string extra_repr() const override;
};

/// Mirrors (N, C, W) or (C, W) about its edges. Each amount is less than the size.
class ReflectionPad1d : public Pad {
 public:
  explicit ReflectionPad1d(const Ints& padding);
};

/// Mirrors (N, C, H, W) or (C, H, W) about its edges. Each amount is less than the size.
class ReflectionPad2d : public Pad {
 public:
  explicit ReflectionPad2d(const Ints& padding);
};

/// Mirrors (N, C, D, H, W) or (C, D, H, W) about its edges. Each amount is less than the size.
class ReflectionPad3d : public Pad {
 public:
  explicit ReflectionPad3d(const Ints& padding);
};

/// Repeats the edges of (N, C, W) or (C, W).
class ReplicationPad1d : public Pad {
 public:
  explicit ReplicationPad1d(const Ints& padding);
};

/// Repeats the edges of (N, C, H, W) or (C, H, W).
class ReplicationPad2d : public Pad {
 public:
  explicit ReplicationPad2d(const Ints& padding);
};

/// Repeats the edges of (N, C, D, H, W) or (C, D, H, W).
class ReplicationPad3d : public Pad {
 public:
  explicit ReplicationPad3d(const Ints& padding);
};

/// Wraps (N, C, W) or (C, W) around, at most once.
class CircularPad1d : public Pad {
 public:
  explicit CircularPad1d(const Ints& padding);
};

/// Wraps (N, C, H, W) or (C, H, W) around, at most once.
class CircularPad2d : public Pad {
 public:
  explicit CircularPad2d(const Ints& padding);
};

/// Wraps (N, C, D, H, W) or (C, D, H, W) around, at most once.
class CircularPad3d : public Pad {
 public:
  explicit CircularPad3d(const Ints& padding);
};

}  // namespace hem::nn
