#include <launch.hpp>

#include "cuda/src/cuda_backend.hpp"

namespace hem::detail::cuda {

void CudaBackend::generate(const Array& out, const Sequence& sequence) {
  const Elements elements{out.data(), out.dtype};
  launch(gpu_, out.numel(), [=] HEM_PORTABLE(int64_t index) { sequence.store(elements, index); });
}

}  // namespace hem::detail::cuda
