#pragma once

#include <hem/nn/activation.hpp>
#include <hem/ops/pooling.hpp>

namespace hem::nn {

/// The base of MaxPool1d, 2d and 3d.
class MaxPool : public detail::FunctionLayer {
 public:
  /// As they were given.
  Ints kernel_size() const { return kernel_size_; }
  MaxPoolOptions options() const { return options_; }

 protected:
  /// `dims` counts the spatial axes.
  MaxPool(int64_t dims, const Ints& kernel_size, const MaxPoolOptions& options);

 private:
  Ints kernel_size_;
  MaxPoolOptions options_;
};

/// Each window's maximum in (N, C, L) or (C, L).
class MaxPool1d : public MaxPool {
 public:
  explicit MaxPool1d(const Ints& kernel_size, const MaxPoolOptions& options = {}) : MaxPool(1, kernel_size, options) {}
};

/// Each window's maximum in (N, C, H, W) or (C, H, W).
class MaxPool2d : public MaxPool {
 public:
  explicit MaxPool2d(const Ints& kernel_size, const MaxPoolOptions& options = {}) : MaxPool(2, kernel_size, options) {}
};

/// Each window's maximum in (N, C, D, H, W) or (C, D, H, W).
class MaxPool3d : public MaxPool {
 public:
  explicit MaxPool3d(const Ints& kernel_size, const MaxPoolOptions& options = {}) : MaxPool(3, kernel_size, options) {}
};

/// The base of AvgPool1d, 2d and 3d.
class AvgPool : public detail::FunctionLayer {
 public:
  /// As they were given.
  Ints kernel_size() const { return kernel_size_; }
  AvgPoolOptions options() const { return options_; }

 protected:
  /// `dims` counts the spatial axes.
  AvgPool(int64_t dims, const Ints& kernel_size, const AvgPoolOptions& options);

 private:
  Ints kernel_size_;
  AvgPoolOptions options_;
};

/// Each window's mean in (N, C, L) or (C, L).
class AvgPool1d : public AvgPool {
 public:
  explicit AvgPool1d(const Ints& kernel_size, const AvgPoolOptions& options = {}) : AvgPool(1, kernel_size, options) {}
};

/// Each window's mean in (N, C, H, W) or (C, H, W).
class AvgPool2d : public AvgPool {
 public:
  explicit AvgPool2d(const Ints& kernel_size, const AvgPoolOptions& options = {}) : AvgPool(2, kernel_size, options) {}
};

/// Each window's mean in (N, C, D, H, W) or (C, D, H, W).
class AvgPool3d : public AvgPool {
 public:
  explicit AvgPool3d(const Ints& kernel_size, const AvgPoolOptions& options = {}) : AvgPool(3, kernel_size, options) {}
};

/// The base of AdaptiveAvgPool1d, 2d and 3d.
class AdaptiveAvgPool : public detail::FunctionLayer {
 public:
  /// As it was given.
  Ints output_size() const { return output_size_; }

 protected:
  /// `dims` counts the spatial axes.
  AdaptiveAvgPool(int64_t dims, const Ints& output_size);

 private:
  Ints output_size_;
};

/// Averages (N, C, L) or (C, L) down to a size.
class AdaptiveAvgPool1d : public AdaptiveAvgPool {
 public:
  explicit AdaptiveAvgPool1d(const Ints& output_size) : AdaptiveAvgPool(1, output_size) {}
};

/// Averages (N, C, H, W) or (C, H, W) down to a size.
class AdaptiveAvgPool2d : public AdaptiveAvgPool {
 public:
  explicit AdaptiveAvgPool2d(const Ints& output_size) : AdaptiveAvgPool(2, output_size) {}
};

/// Averages (N, C, D, H, W) or (C, D, H, W) down to a size.
class AdaptiveAvgPool3d : public AdaptiveAvgPool {
 public:
  explicit AdaptiveAvgPool3d(const Ints& output_size) : AdaptiveAvgPool(3, output_size) {}
};

/// The base of AdaptiveMaxPool1d, 2d and 3d.
class AdaptiveMaxPool : public detail::FunctionLayer {
 public:
  /// As given.
  const Ints& output_size() const { return output_size_; }

 protected:
  /// `dims` counts the spatial axes.
  AdaptiveMaxPool(int64_t dims, const Ints& output_size);

 private:
  Ints output_size_;
};

/// Max-pools (N, C, L) or (C, L) down to a size.
class AdaptiveMaxPool1d : public AdaptiveMaxPool {
 public:
  explicit AdaptiveMaxPool1d(const Ints& output_size) : AdaptiveMaxPool(1, output_size) {}
};

/// Max-pools (N, C, H, W) or (C, H, W) down to a size.
class AdaptiveMaxPool2d : public AdaptiveMaxPool {
 public:
  explicit AdaptiveMaxPool2d(const Ints& output_size) : AdaptiveMaxPool(2, output_size) {}
};

/// Max-pools (N, C, D, H, W) or (C, D, H, W) down to a size.
class AdaptiveMaxPool3d : public AdaptiveMaxPool {
 public:
  explicit AdaptiveMaxPool3d(const Ints& output_size) : AdaptiveMaxPool(3, output_size) {}
};

/// Resizes the axes after (N, C), by a factor or to a size.
class Upsample : public detail::FunctionLayer {
 public:
  explicit Upsample(const InterpolateOptions& options);
  InterpolateOptions options() const { return options_; }

 private:
  InterpolateOptions options_;
};

/// Trades channels for pixels: from (..., C * r * r, H, W) to (..., C, H * r, W * r).
class PixelShuffle : public detail::FunctionLayer {
 public:
  explicit PixelShuffle(int64_t upscale_factor);
  /// As given.
  int64_t upscale_factor() const { return factor_; }

 private:
  int64_t factor_;
};

/// The inverse of PixelShuffle.
class PixelUnshuffle : public detail::FunctionLayer {
 public:
  explicit PixelUnshuffle(int64_t downscale_factor);
  /// As given.
  int64_t downscale_factor() const { return factor_; }

 private:
  int64_t factor_;
};

}  // namespace hem::nn
