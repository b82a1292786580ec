#pragma once

#include <hem/padding.hpp>
#include <hem/tensor.hpp>

namespace hem {

/// The type of `same`.
struct SamePadding {};
/// Padding that makes the output `ceil(size / stride)` long. An odd total puts the extra at the end.
inline constexpr SamePadding same;

/// One amount for all axes, one for each axis, or `same`.
class ConvPadding : public Ints {
 public:
  using Ints::Ints;
  ConvPadding(const Ints& amounts) : Ints(amounts) {}
  ConvPadding(SamePadding /*tag*/) : Ints(0), is_same_(true) {}

  /// If so, the amounts are not used.
  bool is_same() const { return is_same_; }

 private:
  bool is_same_ = false;
};

/// Lists run first axis first, like the kernel's sizes.
struct ConvOptions {
  Ints stride = 1;
  ConvPadding padding = 0;
  Ints dilation = 1;
  int64_t groups = 1;
  OneOrList<PadMode> padding_mode = PadMode::Constant;  ///< Constant pads with zeros
};

/// Lists run first axis first. `output_padding` adds to the end of an axis, and is less than its stride or dilation.
struct ConvTransposeOptions {
  Ints stride = 1;
  Ints padding = 0;
  Ints output_padding = 0;
  int64_t groups = 1;
  Ints dilation = 1;
  OneOrList<PadMode> padding_mode = PadMode::Constant;
};

/// Cross-correlation of (N, C, ...) or (C, ...) with a weight of (out, C / groups, kernel...). `bias` may be undefined.
/// The result is channels-last in memory.
Tensor conv1d(const Tensor& x, const Tensor& weight, const Tensor& bias = {}, const ConvOptions& options = {});
Tensor conv2d(const Tensor& x, const Tensor& weight, const Tensor& bias = {}, const ConvOptions& options = {});
Tensor conv3d(const Tensor& x, const Tensor& weight, const Tensor& bias = {}, const ConvOptions& options = {});

/// The adjoint of the convolution with these options, padding mode included.
/// The weight is (C, out / groups, kernel...).
Tensor conv_transpose1d(const Tensor& x, const Tensor& weight, const Tensor& bias = {},
                        const ConvTransposeOptions& options = {});
Tensor conv_transpose2d(const Tensor& x, const Tensor& weight, const Tensor& bias = {},
                        const ConvTransposeOptions& options = {});
Tensor conv_transpose3d(const Tensor& x, const Tensor& weight, const Tensor& bias = {},
                        const ConvTransposeOptions& options = {});

}  // namespace hem
