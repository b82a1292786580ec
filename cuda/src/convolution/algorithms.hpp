#pragma once

// The convolution algorithms. Each does all three passes, and choose.cpp picks one by rule, never by timing.
// Activations are channels-last. A tap is one position of the kernel, so a 3x3 kernel has nine.

#include <algorithm>

#include "cuda/src/cuda_backend.hpp"

namespace hem::detail::cuda {

// The arguments of one pass. Forward writes `output`. In the backward passes `output` holds the upstream gradient:
// InputGrad writes its result to `input`, and WeightGrad to `weight`.
struct ConvolutionCall {
  Pass pass;
  const Convolution& conv;
  Array input;
  Array weight;
  Array output;

  DType dtype() const { return input.dtype; }

  // Calls `body` with `weight` dense in `layout`. If it is stored in another order, `body` gets a temporary, which is
  // filled beforehand in the passes that read the weights, and copied back afterwards in WeightGrad.
  template <class Body>
  void with_weights(const Shape& layout, const Body& body) const {
    switch (pass) {
      case Pass::Forward:
      case Pass::InputGrad:
        return body(dense(weight, layout));
      case Pass::WeightGrad: {
        if (weight.is_dense(layout)) return body(weight);
        const Array weight_grad = weight.empty_like(weight.shape, layout);
        body(weight_grad);
        return assign(weight, weight_grad);
      }
    }
    unhandled("Pass", pass);
  }

  // Cuts the batch into chunks of whole images, and calls `body(first image, image count, workspace)` for each. The
  // workspace is (images, pixels, workspace_per_pixel), and exceeds the limit only if a single image does.
  template <class Body>
  void for_each_chunk(int64_t pixels, int64_t workspace_per_pixel, const Body& body) const {
    constexpr int64_t max_elements = 1 << 26;
    const int64_t batch = conv.window.batch;
    const int64_t images = std::clamp<int64_t>(max_elements / Shape{pixels, workspace_per_pixel}.numel(), 1, batch);
    const Array workspace = input.empty_like({images, pixels, workspace_per_pixel});
    for (int64_t first = 0; first < batch; first += images) body(first, std::min(images, batch - first), workspace);
  }
};

// Takes any convolution. Its workspace grows with the number of input channels.
void convolve_im2col(const Gpu& gpu, const ConvolutionCall& call);
// Needs one input channel and one output channel in each group.
void convolve_depthwise(CudaBackend& cuda, const ConvolutionCall& call);
// Needs a single group and a fill value of zero. Its workspace grows with the number of output channels.
void convolve_kn2row(const Gpu& gpu, const ConvolutionCall& call);
// Returns false if cuDNN cannot take the call, for example because it has no deterministic algorithm for it. Another
// algorithm must then write the result.
bool convolve_with_cudnn(CudaBackend& cuda, const ConvolutionCall& call);

}  // namespace hem::detail::cuda
