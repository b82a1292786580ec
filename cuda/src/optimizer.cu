// An optimizer step for many parameters at once, since a launch for each small parameter would cost more than its
// arithmetic. Up to 64 parameters are treated as one long array, and take two launches. In the first, a thread for each
// parameter advances its step count and computes its factors, such as Adam's bias correction. In the second, a thread
// for each element finds the parameter that it belongs to and updates it. Both do nothing while a Fault is pending.

#include <launch.hpp>

#include "cuda/src/cuda_backend.hpp"

namespace hem::detail::cuda {
namespace {

template <class T>
struct ScalarAccess {
  HEM_PORTABLE T load(const T* from) const { return *from; }
  HEM_PORTABLE void store(T* to, T value) const { *to = value; }
};

// The parameters of one launch, with their elements numbered end to end. The table is passed by value, so its capacity
// is limited by the 4 KiB that a kernel's arguments may take.
template <class T>
struct ParameterTable {
  static constexpr int capacity = 64;

  struct Entry {
    T* parameter;
    const T* grad;
    T* first_moment;
    T* second_moment;
    double* steps;
    int64_t start;  // the number of its first element
  };

  explicit ParameterTable(std::span<const ParameterUpdate> updates) {
    for (const ParameterUpdate& update : updates) {
      entries[count++] = {.parameter = update.parameter.data<T>(),
                          .grad = update.grad.data<T>(),
                          .first_moment = update.first_moment.data<T>(),
                          .second_moment = update.second_moment.data<T>(),
                          .steps = update.steps.data<double>(),
                          .start = elements};
      elements += update.parameter.numel();
    }
  }

  // A binary search for the last entry that starts at or before the element.
  HEM_PORTABLE int entry_of(int64_t element) const {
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

template <class T>
void update_parameters(const Gpu& gpu, const Fault* fault, std::span<const ParameterUpdate> updates,
                       const UpdateRule& rule) {
  const ParameterTable<T> table(updates);
  const Storage workspace(table.count * int64_t{sizeof(UpdateFactors<T>)}, updates.front().rates.device());
  auto* factors = reinterpret_cast<UpdateFactors<T>*>(workspace.data);
  const double* rates = updates.front().rates.data<double>();
  launch(gpu, table.count, [=] HEM_PORTABLE(int64_t index) {
    if (fault->op == nullptr)
      factors[index] = UpdateFactors<T>(rule, rates[0], rates[1], ++*table.entries[index].steps);
  });
  launch(gpu, table.elements, [=] HEM_PORTABLE(int64_t element) {
    if (fault->op != nullptr) return;
    const int index = table.entry_of(element);
    const auto& entry = table.entries[index];
    const UpdateFactors<T> entry_factors = factors[index];
    entry_factors.template apply<T>(entry.parameter, entry.grad, entry.first_moment, entry.second_moment,
                                    element - entry.start, ScalarAccess<T>{});
  });
}

}  // namespace

void CudaBackend::update(std::span<const ParameterUpdate> updates, const UpdateRule& rule) {
  with_real_type(updates.front().parameter.dtype, [&]<class T>(T) {
    constexpr std::size_t capacity = ParameterTable<T>::capacity;
    for (std::size_t first = 0; first < updates.size(); first += capacity)
      update_parameters<T>(gpu_, fault_, updates.subspan(first, lesser(capacity, updates.size() - first)), rule);
  });
}

}  // namespace hem::detail::cuda
