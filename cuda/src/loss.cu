// Softmax cross-entropy of (rows, classes) logits. A thread handles one whole row, and writes either its loss or its
// row of the gradient. A label out of range is noted in the Fault, and its row gives zeros.

#include <launch.hpp>

#include "cuda/src/cuda_backend.hpp"
#include "framework/src/kernels/cross_entropy.hpp"

namespace hem::detail::cuda {
namespace {

// Writes the losses to `out` if `grad` is null, and otherwise the gradient of the logits.
template <class T>
void cross_entropy_rows(const Gpu& gpu, Fault* fault, T* out, const T* grad, const Array& logits, const Array& labels,
                        int64_t ignored) {
  const CrossEntropy<T> rows{
      .logits = logits.data<T>(), .labels = labels.data<int64_t>(), .classes = logits.shape[1], .ignored = ignored};
  const char* op = "cross_entropy";
  launch(gpu, logits.shape[0], [=] HEM_PORTABLE(int64_t row) {
    if (rows.is_invalid(row)) *fault = {.op = op, .index = rows.labels[row], .count = rows.classes};
    if (grad != nullptr) {
      rows.gradient(out, row, grad[row]);
    } else {
      out[row] = rows.loss(row);
    }
  });
}

}  // namespace

void CudaBackend::cross_entropy(const Array& losses, const Array& logits, const Array& labels, int64_t ignored) {
  with_real_type(logits.dtype, [&]<class T>(T) {
    cross_entropy_rows<T>(gpu_, fault_, losses.data<T>(), nullptr, logits, labels, ignored);
  });
}

void CudaBackend::cross_entropy_backward(const Array& out, const Array& grad, const Array& logits, const Array& labels,
                                         int64_t ignored) {
  with_real_type(logits.dtype, [&]<class T>(T) {
    cross_entropy_rows<T>(gpu_, fault_, out.data<T>(), grad.data<T>(), logits, labels, ignored);
  });
}

}  // namespace hem::detail::cuda
