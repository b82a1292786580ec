// Softmax cross-entropy of (rows, classes) logits with one label for each row. The labels are checked first, and then
// the threads share out the rows. The formulas are in framework/src/kernels/cross_entropy.hpp, which the GPU uses too.

#include "cpu/src/cpu_backend.hpp"
#include "framework/src/kernels/cross_entropy.hpp"
#include "framework/src/threads.hpp"

namespace hem::detail::cpu {
namespace {

template <class T, class Body>
void for_each_row(const Array& logits, const Array& labels, int64_t ignored, const Body& body) {
  constexpr int64_t exp_cost = 16;
  const CrossEntropy<T> rows{
      .logits = logits.data<T>(), .labels = labels.data<int64_t>(), .classes = logits.shape[1], .ignored = ignored};
  for (int64_t row = 0; row < logits.shape[0]; ++row) {
    if (rows.is_invalid(row)) refuse_index("cross_entropy", rows.labels[row], rows.classes);
  }
  parallel_for(logits.shape[0], rows.classes * exp_cost, [&](int64_t first, int64_t last) {
    for (int64_t row = first; row < last; ++row) body(rows, row);
  });
}

}  // namespace

void CpuBackend::cross_entropy(const Array& losses, const Array& logits, const Array& labels, int64_t ignored) {
  with_real_type(logits.dtype, [&]<class T>(T) {
    T* out = losses.data<T>();
    for_each_row<T>(logits, labels, ignored,
                    [&](const CrossEntropy<T>& rows, int64_t row) { out[row] = rows.loss(row); });
  });
}

void CpuBackend::cross_entropy_backward(const Array& out, const Array& grad, const Array& logits, const Array& labels,
                                        int64_t ignored) {
  with_real_type(logits.dtype, [&]<class T>(T) {
    for_each_row<T>(logits, labels, ignored, [&](const CrossEntropy<T>& rows, int64_t row) {
      rows.gradient(out.data<T>(), row, grad.data<T>()[row]);
    });
  });
}

}  // namespace hem::detail::cpu
