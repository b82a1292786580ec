// Takes the place of cudnn.cpp in a build without cuDNN.

#include "cuda/src/gpu.hpp"

namespace hem::detail::cuda {

bool is_cudnn_linked() { return false; }
std::optional<CudnnPlan> plan_cudnn(const Gpu& /*gpu*/, const CudnnConvolution& /*conv*/) { return std::nullopt; }

}  // namespace hem::detail::cuda
