#pragma once

#include <hem/tensor.hpp>

namespace hem {

/// `padding` is at most half the kernel. `ceil_mode` keeps a last window that overhangs the end.
struct MaxPoolOptions {
  Ints stride = {};  ///< the kernel's size, if empty
  Ints padding = 0;
  Ints dilation = 1;
  bool ceil_mode = false;
};

/// `padding` and `ceil_mode` are as for max pooling.
struct AvgPoolOptions {
  Ints stride = {};  ///< the kernel's size, if empty
  Ints padding = 0;
  bool ceil_mode = false;
  bool count_include_pad = true;  ///< the padding's zeros count in the mean
};

/// Bilinear and Trilinear are the same as Linear, but need two and three spatial axes. Bicubic needs two.
enum class InterpolateMode : std::uint8_t { Nearest, Linear, Bilinear, Trilinear, Bicubic };

/// Give either a size or a scale factor.
struct InterpolateOptions {
  Ints size = {};
  OneOrList<double> scale_factor = {};
  InterpolateMode mode = InterpolateMode::Nearest;
  bool align_corners = false;
};

// Pooling takes (N, C, ...) or (C, ...).

/// A NaN wins, and the gradient goes to the first maximum, or to the last NaN. A window has at most 2^24 taps.
Tensor max_pool1d(const Tensor& x, const Ints& kernel_size, const MaxPoolOptions& options = {});
Tensor max_pool2d(const Tensor& x, const Ints& kernel_size, const MaxPoolOptions& options = {});
Tensor max_pool3d(const Tensor& x, const Ints& kernel_size, const MaxPoolOptions& options = {});

/// Each window's mean.
Tensor avg_pool1d(const Tensor& x, const Ints& kernel_size, const AvgPoolOptions& options = {});
Tensor avg_pool2d(const Tensor& x, const Ints& kernel_size, const AvgPoolOptions& options = {});
Tensor avg_pool3d(const Tensor& x, const Ints& kernel_size, const AvgPoolOptions& options = {});

/// Means over windows that are chosen to give `output_size`; 1 is global pooling.
Tensor adaptive_avg_pool1d(const Tensor& x, const Ints& output_size);
Tensor adaptive_avg_pool2d(const Tensor& x, const Ints& output_size);
Tensor adaptive_avg_pool3d(const Tensor& x, const Ints& output_size);

/// The maxima of the same windows.
Tensor adaptive_max_pool1d(const TensorArg& x, const Ints& output_size);
Tensor adaptive_max_pool2d(const TensorArg& x, const Ints& output_size);
Tensor adaptive_max_pool3d(const TensorArg& x, const Ints& output_size);

/// Resizes the one to three axes after (N, C). In any layout, nearest mode picks the elements that PyTorch picks from a
/// row-major input on the CPU, and the gradient goes to those elements.
Tensor interpolate(const Tensor& x, const InterpolateOptions& options);

}  // namespace hem
