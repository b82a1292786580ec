// Takes the place of cudnn.cpp in a build without cuDNN.

#include "cuda/src/gpu.hpp"

namespace hem {

bool cuda::has_cudnn() { return false; }

detail::cuda::CudnnCall detail::cuda::plan_cudnn(const Gpu& /*gpu*/, const CudnnConvolution& /*conv*/) {
  return nullptr;
}

}  // namespace hem
