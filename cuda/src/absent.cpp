// Takes the place of the CUDA back end in a build without it.

#include <hem/cuda.hpp>

#include "framework/src/backend.hpp"
#include "framework/src/check.hpp"

namespace hem {
namespace {

[[noreturn]] void refuse() {
  detail::fail(
      "cannot use cuda: hem was built without CUDA; with a GPU and the CUDA Toolkit, configure it with -DHEM_CUDA=ON");
}

}  // namespace

int cuda_device_count() { return 0; }
detail::Backend& detail::cuda_backend(int /*index*/) { refuse(); }
void detail::begin_cuda_graph(Device /*device*/) { refuse(); }
std::function<void()> detail::end_cuda_graph(Device /*device*/) { refuse(); }
bool cuda::has_cudnn() { return false; }
CUstream_st* cuda::stream(Device /*device*/) { refuse(); }

}  // namespace hem
