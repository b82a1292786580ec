#pragma once

// The convolution algorithms. Each does all three passes and any epilogue, and choose.cpp picks one by rule, never by
// timing. A tap is one position of the kernel, so a 3x3 kernel has nine.

#include "cuda/src/cuda_backend.hpp"

namespace hem::detail::cuda {

// The arguments of one pass. Forward writes `output`. In the backward passes `output` holds the upstream gradient:
// InputGrad writes its result to `input`, and WeightGrad to `weight`. All three are channels-last, so the weights are
// (outputs, taps, inputs of a group). Only `convolve_thin` may get a row-major input instead.
struct ConvolutionCall {
  Pass pass;
  const Convolution& conv;
  Array input;
  Array weight;
  Array output;
  Epilogue epilogue = {};

  DType dtype() const { return input.dtype; }

  const Array& result() const {
    switch (pass) {
      case Pass::Forward:
        return output;
      case Pass::InputGrad:
        return input;
      case Pass::WeightGrad:
        return weight;
    }
    unhandled("Pass", pass);
  }
};

// Tensor cores take channels eight at a time. With fewer on one side, a convolution is a poor matrix product.
inline constexpr int few_channels = 8;

// The most that im2col's columns or cuDNN's workspace may take.
inline constexpr int64_t max_workspace_bytes = int64_t{256} << 20;

// Takes any convolution.
void convolve_im2col(const Gpu& gpu, const ConvolutionCall& call);
// Needs one input channel and one output channel in each group.
void convolve_depthwise(CudaBackend& cuda, const ConvolutionCall& call);
// Needs Float32 and `is_thin`: one group, few channels on one side, and weights that fit in shared memory. The input
// may be row-major if that is the side with few channels.
bool is_thin(const Convolution& conv);
void convolve_thin(CudaBackend& cuda, const ConvolutionCall& call);
// Needs Float32. Returns false if cuDNN cannot take the call, for example because it has no deterministic algorithm for
// it. Another algorithm must then write the result.
bool convolve_with_cudnn(CudaBackend& cuda, const ConvolutionCall& call);

// Applies the whole epilogue in one launch, for the algorithms whose sums come from a library.
void apply_epilogue(const Gpu& gpu, const ConvolutionCall& call);

}  // namespace hem::detail::cuda
