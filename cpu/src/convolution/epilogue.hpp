#pragma once

#include <limits>
#include <span>

#include "cpu/src/convolution/moments.hpp"
#include "cpu/src/simd/elementwise_kernels.hpp"
#include "cpu/src/simd/kernels.hpp"
#include "framework/src/backend.hpp"

namespace hem::detail::cpu {

// Applies an Epilogue to the parts of a result that a task has just made, while they are in its cache. The bias is left
// to the algorithms, which add it in registers or `start` from it.
template <class T>
class EpilogueRun {
 public:
  EpilogueRun(const Epilogue& epilogue, const Array& out)
      : out_(out.data<T>()),
        bias_(epilogue.bias.data<T>()),
        residual_(epilogue.residual.data<T>()),
        activation_(epilogue.activation),
        channels_(out.shape[1]),
        moments_(epilogue.moments),
        result_(out) {}

  const T* bias(int64_t channel) const { return bias_ != nullptr ? bias_ + channel : nullptr; }
  // Sets pixels to the bias, for an algorithm that adds up its result in place. Offsets count elements.
  void start(int64_t offset, int64_t pixels, int64_t first_channel, int64_t last_channel) const;

  // Hands a kernel what it can do in registers, and keeps the rest. A residual comes before any activation.
  Finish<T> take_finish(bool with_residual = true) {
    Finish<T> finish;
    if (with_residual) std::swap(finish.residual, residual_);
    const bool is_relu = activation_ && activation_->forward == MapOp::Relu;
    if (residual_ != nullptr || !activation_ || (!is_relu && activation_->forward != MapOp::Clamp)) return finish;
    finish.clamps = true;
    finish.low = is_relu ? 0 : static_cast<T>(activation_->parameter);
    finish.high = is_relu ? std::numeric_limits<T>::infinity() : static_cast<T>(activation_->upper);
    activation_.reset();
    return finish;
  }

  bool has_work() const { return residual_ != nullptr || activation_.has_value(); }
  void finish(int64_t offset, int64_t pixels, int64_t first_channel, int64_t last_channel) const {
    finish_evenly_spaced(offset + first_channel, pixels, channels_, last_channel - first_channel);
  }
  void finish(std::span<const int64_t> offsets, int64_t first_channel, int64_t last_channel) const;
  // The bias too, in a pass of its own.
  void apply_to_all(int64_t pixels) const;

  PartMoments<T> moments(int64_t parts) const { return {moments_, result_, parts}; }

 private:
  void finish_evenly_spaced(int64_t offset, int64_t rows, int64_t step, int64_t columns) const;

  T* out_;
  const T* bias_;
  const T* residual_;
  std::optional<Activation> activation_;
  int64_t channels_;
  ChannelMoments* moments_;
  Array result_;
};

}  // namespace hem::detail::cpu
