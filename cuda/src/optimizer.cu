#include <launch.hpp>

#include "cuda/src/cuda_backend.hpp"

namespace hem::detail::cuda {
namespace {

template <class T>
struct PlainAccess {
  HEM_PORTABLE T load(const T* from) const { return *from; }
  HEM_PORTABLE void store(T* to, T value) const { *to = value; }
};

// Parameters laid end to end, as many as fit in a kernel's 4 KiB of arguments.
template <class T>
struct Batch {
  static constexpr int capacity = 64;

  struct Entry {
    T* parameter;
    const T* grad;
    T* first_moment;
    T* second_moment;
    double* steps;
    int64_t start;
  };

  explicit Batch(std::span<const ParameterUpdate> updates) {
    for (const ParameterUpdate& update : updates) {
      entries[count++] = {update.parameter.data<T>(),     update.grad.data<T>(),       update.first_moment.data<T>(),
                          update.second_moment.data<T>(), update.steps.data<double>(), elements};
      elements += update.parameter.numel();
    }
  }

  HEM_PORTABLE int owner(int64_t element) const {
    int found = 0;
    for (int step = capacity / 2; step > 0; step /= 2) {
      if (found + step < count && entries[found + step].start <= element) found += step;
    }
    return found;
  }

  Entry entries[capacity] = {};
  int count = 0;
  int64_t elements = 0;
};

// One small launch counts the step and works out each parameter's factors; one more updates them all.
template <class T>
void update_batch(const Gpu& gpu, const Fault* fault, std::span<const ParameterUpdate> updates,
                  const UpdateRule& rule) {
  const Batch<T> batch(updates);
  const Storage workspace(batch.count * int64_t{sizeof(UpdateFactors<T>)}, updates.front().rates.device());
  auto* factors = reinterpret_cast<UpdateFactors<T>*>(workspace.data);
  const double* rates = updates.front().rates.data<double>();
  launch(gpu, batch.count, [=] HEM_PORTABLE(int64_t index) {
    if (fault->op == nullptr) factors[index] = UpdateFactors<T>(rule, rates, ++*batch.entries[index].steps);
  });
  launch(gpu, batch.elements, [=] HEM_PORTABLE(int64_t element) {
    if (fault->op != nullptr) return;
    const int index = batch.owner(element);
    const auto& entry = batch.entries[index];
    const UpdateFactors<T> own = factors[index];
    own.template apply<T>(entry.parameter, entry.grad, entry.first_moment, entry.second_moment, element - entry.start,
                          PlainAccess<T>{});
  });
}

}  // namespace

void CudaBackend::update(std::span<const ParameterUpdate> updates, const UpdateRule& rule) {
  with_real_type(updates.front().parameter.dtype, [&]<class T>(T) {
    constexpr std::size_t most = Batch<T>::capacity;
    for (std::size_t first = 0; first < updates.size(); first += most)
      update_batch<T>(gpu_, fault_, updates.subspan(first, lesser(most, updates.size() - first)), rule);
  });
}

}  // namespace hem::detail::cuda
