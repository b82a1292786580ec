#include <algorithm>
#include <cmath>
#include <hem/data/dataset.hpp>
#include <hem/ops/creation.hpp>
#include <hem/ops/shaping.hpp>
#include <numeric>
#include <span>

#include "data/src/collate.hpp"
#include "framework/src/check.hpp"

namespace hem {

using detail::require;

namespace {

// An empty list that can take an entry for each of `count` samples.
template <class Entry>
std::vector<Entry> with_room_for(const char* what, int64_t count) {
  std::vector<Entry> list;
  try {
    list.reserve(count);
  } catch (const std::bad_alloc&) {
    detail::fail("out of memory: could not list the ", count, " samples of ", what);
  }
  return list;
}

// `numbers` are what errors call the samples.
data::Batch stacked(const std::vector<data::Sample>& samples, std::span<const int64_t> numbers) {
  require(!samples.empty(), "cannot make a batch of no samples");
  const auto stack_part = [&](const std::string& name, const std::function<Tensor(const data::Sample&)>& part_of) {
    std::vector<Tensor> parts = with_room_for<Tensor>("a batch", std::ssize(samples));
    for (const data::Sample& sample : samples) {
      const int64_t number = numbers[parts.size()];
      const Tensor& part = parts.emplace_back(part_of(sample));
      const Tensor& first = parts.front();
      require(part.defined(), "the ", name, " of sample ", number, " is undefined");
      require(part.shape() == first.shape() && part.dtype() == first.dtype(), "cannot make a batch: the ", name,
              " of sample ", number, " is ", part.dtype(), " ", part.shape(), " and that of sample ", numbers.front(),
              " is ", first.dtype(), " ", first.shape(),
              "; give them one size and dtype, with a transform such as data::resize, or give the loader a collate "
              "function");
    }
    return stack(parts);
  };
  data::Batch batch{stack_part("input", &data::Sample::input), stack_part("target", &data::Sample::target)};
  for (const data::Sample& sample : samples) {
    for (const StateDict::Entry& extra : sample.extras) {
      const std::string& name = extra.first;
      if (batch.extras.contains(name)) continue;
      batch.extras[name] = stack_part("extra \"" + name + '"', [&](const data::Sample& other) {
        return other.extras.contains(name) ? other.extras.at(name) : Tensor();
      });
    }
  }
  return batch;
}

}  // namespace

data::Batch detail::collate(const Tensor& indices, const std::function<data::Sample(int64_t)>& get,
                            const data::Collate& join) {
  const Tensor on_host = indices.to(Device::cpu()).to(DType::Int64).contiguous();
  const std::span numbers(on_host.data<int64_t>(), on_host.numel());
  std::vector<data::Sample> samples = with_room_for<data::Sample>("a batch", on_host.numel());
  for (const int64_t index : numbers) samples.push_back(get(index));
  return join ? join(samples) : stacked(samples, numbers);
}

namespace data {
namespace {

int64_t checked_index(int64_t index, int64_t size) {
  require(index >= 0 && index < size, "there is no sample ", index, " among ", size);
  return index;
}

}  // namespace

Batch default_collate(const std::vector<Sample>& samples) {
  return stacked(samples, arange(std::ssize(samples)).to_vector<int64_t>());
}

Batch Dataset::get_batch(const Tensor& indices) const {
  return detail::collate(indices, [this](int64_t index) { return get(index); });
}

const Dataset* AnyDataset::operator->() const {
  require(dataset_ != nullptr, "the data set is a null pointer");
  return dataset_.get();
}

TensorDataset::TensorDataset(const Tensor& inputs, const Tensor& targets, const StateDict& extras) {
  require(inputs.dim() > 0 && targets.dim() > 0 && inputs.size(0) == targets.size(0), "the inputs ", inputs.shape(),
          " and the targets ", targets.shape(), " must have the same number of samples on their first axis");
  inputs_ = inputs.detach().contiguous();
  targets_ = targets.detach().contiguous();
  for (const auto& [name, extra] : extras) {
    require(extra.defined() && extra.dim() > 0 && extra.size(0) == inputs.size(0), "the extra \"", name,
            "\" must have the inputs' ", inputs.size(0), " samples on its first axis");
    extras_[name] = extra.detach().contiguous();
  }
}

// Copies, so that a transform that works in place cannot change the data.
Sample TensorDataset::get(int64_t index) const {
  checked_index(index, size());
  Sample sample{inputs_.select(0, index).clone(), targets_.select(0, index).clone()};
  for (const auto& [name, extra] : extras_) sample.extras[name] = extra.select(0, index).clone();
  return sample;
}

Batch TensorDataset::get_batch(const Tensor& indices) const {
  const auto picked = [&](const Tensor& all) { return all.index_select(0, indices.to(all.device())); };
  Batch batch{picked(inputs_), picked(targets_)};
  for (const auto& [name, extra] : extras_) batch.extras[name] = picked(extra);
  return batch;
}

Subset::Subset(AnyDataset whole, std::vector<int64_t> indices)
    : whole_(std::move(whole)), indices_(std::move(indices)) {
  const int64_t available = whole_->size();
  for (const int64_t index : indices_) checked_index(index, available);
  picks_ = tensor(indices_, {.device = whole_->device()});
}

Sample Subset::get(int64_t index) const { return whole_->get(indices_[checked_index(index, size())]); }

Batch Subset::get_batch(const Tensor& indices) const {
  return whole_->get_batch(picks_.index_select(0, indices.to(device())));
}

std::vector<Subset> random_split(const AnyDataset& dataset, const std::vector<double>& fractions, std::uint64_t seed) {
  const double total = std::accumulate(fractions.begin(), fractions.end(), 0.0);
  require(std::abs(total - 1) < 1e-9 && std::ranges::min(fractions) >= 0,
          "random_split: the fractions must not be negative and must add up to 1, got a sum of ", total);
  const int64_t samples = dataset->size();
  std::vector<int64_t> sizes;
  int64_t left = samples;
  for (const double fraction : fractions) {
    sizes.push_back(std::min(static_cast<int64_t>(fraction * static_cast<double>(samples)), left));
    left -= sizes.back();
  }
  for (std::size_t part = 0; left > 0; part = (part + 1) % sizes.size()) {
    if (fractions[part] == 0) continue;
    ++sizes[part];
    --left;
  }

  // The offset is far along the seed's stream, so as not to repeat the draws of a default generator that has the same
  // seed.
  Generator generator(seed, std::uint64_t{1} << 62);
  const Tensor order = randperm(samples, {}, generator);
  std::vector<Subset> parts;
  const int64_t* next = order.data<int64_t>();
  for (const int64_t size : sizes) {
    std::vector<int64_t> indices = with_room_for<int64_t>("a part of random_split", size);
    indices.assign(next, next + size);
    parts.emplace_back(dataset, std::move(indices));
    next += size;
  }
  return parts;
}

}  // namespace data
}  // namespace hem
