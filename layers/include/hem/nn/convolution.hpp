#pragma once

#include <hem/nn/linear.hpp>
#include <hem/ops/convolution.hpp>

namespace hem::nn {

/// For `.padding = nn::same`.
using hem::same;

/// Lists run first axis first, like the kernel's sizes.
struct ConvOptions {
  Ints stride = 1;
  ConvPadding padding = 0;
  Ints dilation = 1;
  int64_t groups = 1;
  bool bias = true;
  OneOrList<PadMode> padding_mode = PadMode::Constant;  ///< Constant pads with zeros
};

/// As `hem::ConvTransposeOptions`, with a switch for the bias.
struct ConvTransposeOptions {
  Ints stride = 1;
  Ints padding = 0;
  Ints output_padding = 0;
  int64_t groups = 1;
  bool bias = true;
  Ints dilation = 1;
  OneOrList<PadMode> padding_mode = PadMode::Constant;
};

/// The base of Conv1d, Conv2d and Conv3d.
class Conv : public WeightedLayer {
 public:
  Tensor forward(const Tensor& x) final { return convolve(x, /*input_padding=*/nullptr, /*activation=*/nullptr); }
  std::string extra_repr() const override { return description_; }

  /// The constructor's arguments. The kernel has a size for each axis, and the options are as they were given.
  int64_t in_channels() const { return stored_weight_shape()[1] * options_.groups; }
  int64_t out_channels() const { return stored_weight_shape()[0]; }
  std::vector<int64_t> kernel_size() const;
  ConvOptions options() const;

 protected:
  /// `dims` counts the spatial axes.
  Conv(int64_t dims, int64_t in_channels, int64_t out_channels, const Ints& kernel_size, const ConvOptions& options);

 private:
  friend struct detail::Merges;
  Tensor convolve(const Tensor& x, const detail::PadMap* input_padding, const detail::Activation* activation,
                  detail::ChannelMoments* moments = nullptr);

  int64_t dims_;
  hem::ConvOptions options_;
  std::string description_;
};

/// Convolution of (N, C, L) or (C, L).
class Conv1d : public Conv {
 public:
  Conv1d(int64_t in_channels, int64_t out_channels, const Ints& kernel_size, const ConvOptions& options = {})
      : Conv(1, in_channels, out_channels, kernel_size, options) {}
};

/// Convolution of (N, C, H, W) or (C, H, W).
class Conv2d : public Conv {
 public:
  Conv2d(int64_t in_channels, int64_t out_channels, const Ints& kernel_size, const ConvOptions& options = {})
      : Conv(2, in_channels, out_channels, kernel_size, options) {}
};

/// Convolution of (N, C, D, H, W) or (C, D, H, W).
class Conv3d : public Conv {
 public:
  Conv3d(int64_t in_channels, int64_t out_channels, const Ints& kernel_size, const ConvOptions& options = {})
      : Conv(3, in_channels, out_channels, kernel_size, options) {}
};

/// The base of ConvTranspose1d, 2d and 3d. With a padding mode, each is the adjoint of the convolution with that mode.
class ConvTranspose : public WeightedLayer {
 public:
  Tensor forward(const Tensor& x) override;
  std::string extra_repr() const override { return description_; }

  /// The constructor's arguments, as for Conv.
  int64_t in_channels() const { return stored_weight_shape()[0]; }
  int64_t out_channels() const { return stored_weight_shape()[1] * options_.groups; }
  std::vector<int64_t> kernel_size() const;
  ConvTransposeOptions options() const;

 protected:
  /// `dims` counts the spatial axes.
  ConvTranspose(int64_t dims, int64_t in_channels, int64_t out_channels, const Ints& kernel_size,
                const ConvTransposeOptions& options);

 private:
  friend struct detail::Merges;
  Tensor convolve(const Tensor& x, const detail::Activation* activation);

  int64_t dims_;
  hem::ConvTransposeOptions options_;
  std::string description_;
};

/// Transposed convolution of (N, C, L) or (C, L).
class ConvTranspose1d : public ConvTranspose {
 public:
  ConvTranspose1d(int64_t in_channels, int64_t out_channels, const Ints& kernel_size,
                  const ConvTransposeOptions& options = {})
      : ConvTranspose(1, in_channels, out_channels, kernel_size, options) {}
};

/// Transposed convolution of (N, C, H, W) or (C, H, W).
class ConvTranspose2d : public ConvTranspose {
 public:
  ConvTranspose2d(int64_t in_channels, int64_t out_channels, const Ints& kernel_size,
                  const ConvTransposeOptions& options = {})
      : ConvTranspose(2, in_channels, out_channels, kernel_size, options) {}
};

/// Transposed convolution of (N, C, D, H, W) or (C, D, H, W).
class ConvTranspose3d : public ConvTranspose {
 public:
  ConvTranspose3d(int64_t in_channels, int64_t out_channels, const Ints& kernel_size,
                  const ConvTransposeOptions& options = {})
      : ConvTranspose(3, in_channels, out_channels, kernel_size, options) {}
};

}  // namespace hem::nn
