#pragma once

// The ways to convolve. choose.cpp picks one from the shapes alone.

#include <algorithm>

#include "cuda/src/cuda_backend.hpp"

namespace hem::detail::cuda {

// The pass says which of the three arrays is written. In the backward passes, that one and `output` are gradients.
struct ConvolutionCall {
  Pass pass;
  const Convolution& conv;
  Array input;
  Array weight;
  Array output;

  DType dtype() const { return input.dtype; }
  const Array& result() const { return pass == Pass::Forward ? output : pass == Pass::InputGrad ? input : weight; }

  // Runs `body` on the weights, or on workspace for their gradient, dense in `layout`.
  template <class Body>
  void with_weights(const Shape& layout, const Body& body) const {
    if (pass != Pass::WeightGrad || weight.is_dense(layout)) return body(dense(weight, layout));
    const Array sums = weight.empty_like(weight.shape, layout);
    body(sums);
    assign(weight, sums);
  }

  // Calls `body(first image, images, workspace)` on parts of the batch, so that the workspace stays bounded.
  template <class Body>
  void for_each_chunk(int64_t pixels, int64_t workspace_per_pixel, const Body& body) const {
    constexpr int64_t most_elements = 1 << 26;
    const int64_t batch = conv.window.batch;
    const int64_t images = std::clamp<int64_t>(most_elements / Shape{pixels, workspace_per_pixel}.numel(), 1, batch);
    const Array workspace = input.empty_like({images, pixels, workspace_per_pixel});
    for (int64_t first = 0; first < batch; first += images) body(first, std::min(images, batch - first), workspace);
  }
};

// Any convolution, as matrix products on unfolded windows.
void convolve_im2col(const Gpu& gpu, const ConvolutionCall& call);
// One channel to each group.
void convolve_depthwise(CudaBackend& cuda, const ConvolutionCall& call);
// One group and no fill value. The workspace grows with the outputs, where unfolding's grows with the inputs.
void convolve_kn2row(const Gpu& gpu, const ConvolutionCall& call);
// False where cuDNN has no deterministic algorithm; another method must then write the result.
bool convolve_with_cudnn(CudaBackend& cuda, const ConvolutionCall& call);

}  // namespace hem::detail::cuda
