// An optimizer step for many parameters in one launch, since a launch for each small parameter would cost more than its
// arithmetic. A block updates one chunk of one parameter. It first works out the step's factors, such as Adam's bias
// correction, and the last block of a parameter advances its step count. Nothing changes while a Fault is pending.

#include <new>

#include "cuda/src/cuda_backend.hpp"
#include "cuda/src/occupancy.hpp"
#include "cuda/src/quad.hpp"

namespace hem::detail::cuda {
namespace {

// A quad with the arithmetic that UpdateFactors asks of a vector.
template <class T>
struct Numbers {
  HEM_PORTABLE explicit Numbers(Quad<T> quad) : quad(quad) {}
  HEM_PORTABLE explicit Numbers(T value) : quad(Quad<T>::broadcast(value)) {}

  template <class Formula>
  HEM_PORTABLE static Numbers from(const Formula& formula) {
    return Numbers(Quad<T>::from_lanes(formula));
  }
  HEM_PORTABLE Numbers operator+(Numbers other) const {
    return from([&](int lane) { return quad[lane] + other.quad[lane]; });
  }
  HEM_PORTABLE Numbers operator-(Numbers other) const {
    return from([&](int lane) { return quad[lane] - other.quad[lane]; });
  }
  HEM_PORTABLE Numbers operator*(Numbers other) const {
    return from([&](int lane) { return quad[lane] * other.quad[lane]; });
  }
  HEM_PORTABLE Numbers operator/(Numbers other) const {
    return from([&](int lane) { return quad[lane] / other.quad[lane]; });
  }

  Quad<T> quad;
};

template <class T>
HEM_PORTABLE Numbers<T> sqrt(Numbers<T> x) {
  return Numbers<T>::from([&](int lane) { return std::sqrt(x.quad[lane]); });
}

template <class T>
struct QuadAccess {
  HEM_PORTABLE Numbers<T> load(const T* from) const { return Numbers<T>(load_quad(from, count)); }
  HEM_PORTABLE void store(T* to, Numbers<T> values) const { store_quad(to, values.quad, count); }

  int count;
};

// The parameters' elements are numbered end to end, but each starts a new chunk. The table is passed by value, so its
// capacity is limited by the 4 KiB that a kernel's arguments may take.
template <class T>
class UpdateKernel {
 public:
  static constexpr int capacity = 82;

  UpdateKernel(std::span<const ParameterUpdate> updates, const UpdateRule& rule, const Fault* fault)
      : rule_(rule), rates_(updates.front().rates.data<double>()), fault_(fault) {
    constexpr int64_t most_quads_per_thread = 8;
    int64_t elements = 0;
    for (const ParameterUpdate& update : updates) elements += update.parameter.numel();
    chunk_ = items_per_thread(quads_in(elements), most_quads_per_thread) * block_size * vec_width;
    for (const ParameterUpdate& update : updates) {
      entries_[count_] = {.parameter = update.parameter.data<T>(),
                          .grad = update.grad.data<T>(),
                          .first_moment = update.first_moment.data<T>(),
                          .second_moment = update.second_moment.data<T>(),
                          .steps = update.steps.data<double>(),
                          .end = first_chunk(count_) * chunk_ + update.parameter.numel()};
      ++count_;
    }
  }

  int64_t blocks() const { return first_chunk(count_); }

  HEM_DEVICE void operator()(const Block& block) const {
    if (fault_->op != nullptr) return;
    const int index = entry_of(block.index() * chunk_);
    const Entry& entry = entries_[index];
    const int64_t first_block = first_chunk(index);

    HEM_SHARED double room[ceil_div(sizeof(UpdateFactors<T>), sizeof(double))];
    block.step([&](int thread) {
      if (thread == 0) new (room) UpdateFactors<T>(rule_, rates_[0], rates_[1], *entry.steps + 1);
    });
    const UpdateFactors<T> factors = *std::launder(reinterpret_cast<const UpdateFactors<T>*>(room));

    const int64_t begin = (block.index() - first_block) * chunk_;
    const int64_t end = lesser(begin + chunk_, entry.end - first_block * chunk_);
    block.step([&](int thread) {
      for (int64_t at = begin + int64_t{thread} * vec_width; at < end; at += int64_t{block_size} * vec_width) {
        factors.template apply<Numbers<T>>(entry.parameter, entry.grad, entry.first_moment, entry.second_moment, at,
                                           QuadAccess<T>{quad_count(at, end)});
      }
    });

    if (!block.is_last_of(first_chunk(index + 1) - first_block, index)) return;
    block.step([&](int thread) {
      if (thread == 0) ++*entry.steps;
    });
  }

 private:
  struct Entry {
    T* parameter;
    const T* grad;
    T* first_moment;
    T* second_moment;
    double* steps;
    int64_t end;  // the number after that of its last element
  };

  HEM_PORTABLE int64_t first_chunk(int index) const {
    return index == 0 ? 0 : ceil_div(entries_[index - 1].end, chunk_);
  }

  // A binary search for the first entry that ends after the element.
  HEM_DEVICE int entry_of(int64_t element) const {
    int found = 0;
    for (int last = count_ - 1; found < last;) {
      const int middle = (found + last) / 2;
      if (entries_[middle].end > element) {
        last = middle;
      } else {
        found = middle + 1;
      }
    }
    return found;
  }

  UpdateRule rule_;
  const double* rates_;
  const Fault* fault_;
  int64_t chunk_;
  int count_ = 0;
  Entry entries_[capacity] = {};
};

}  // namespace

void CudaBackend::update(std::span<const ParameterUpdate> updates, const UpdateRule& rule) {
  with_real_type(updates.front().parameter.dtype, [&]<class T>(T) {
    constexpr std::size_t capacity = UpdateKernel<T>::capacity;
    for (std::size_t first = 0; first < updates.size(); first += capacity) {
      const UpdateKernel<T> kernel(updates.subspan(first, lesser(capacity, updates.size() - first)), rule, fault_);
      launch_blocks(gpu_, kernel.blocks(), kernel);
    }
  });
}

}  // namespace hem::detail::cuda
