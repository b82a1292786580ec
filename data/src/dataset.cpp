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

}  // namespace

data::Batch detail::collate(const Tensor& indices, const std::function<data::Sample(int64_t)>& get) {
  const Tensor on_host = indices.to(Device::cpu()).to(DType::Int64).contiguous();
  const std::span numbers(on_host.data<int64_t>(), on_host.numel());
  std::vector<Tensor> inputs = with_room_for<Tensor>("a batch", on_host.numel());
  std::vector<Tensor> targets = with_room_for<Tensor>("a batch", on_host.numel());
  for (const int64_t index : numbers) {
    const auto add = [&](std::vector<Tensor>& parts, const Tensor& part, const char* name) {
      require(part.defined(), "the ", name, " of sample ", index, " is undefined");
      const Tensor& first = parts.empty() ? part : parts.front();
      require(part.shape() == first.shape() && part.dtype() == first.dtype(), "cannot make a batch: the ", name,
              " of sample ", index, " is ", part.dtype(), " ", part.shape(), " and that of sample ", numbers.front(),
              " is ", first.dtype(), " ", first.shape(),
              "; give them one size and dtype, with a transform such as data::resize");
      parts.push_back(part);
    };
    const data::Sample sample = get(index);
    add(inputs, sample.input, "input");
    add(targets, sample.target, "target");
  }
  return {stack(inputs), stack(targets)};
}

namespace data {
namespace {

int64_t checked_index(int64_t index, int64_t size) {
  require(index >= 0 && index < size, "there is no sample ", index, " among ", size);
  return index;
}

}  // namespace

Batch Dataset::get_batch(const Tensor& indices) const {
  return detail::collate(indices, [this](int64_t index) { return get(index); });
}

const Dataset* AnyDataset::operator->() const {
  require(dataset_ != nullptr, "the data set is a null pointer");
  return dataset_.get();
}

TensorDataset::TensorDataset(const Tensor& inputs, const Tensor& targets) {
  require(inputs.dim() > 0 && targets.dim() > 0 && inputs.size(0) == targets.size(0), "the inputs ", inputs.shape(),
          " and the targets ", targets.shape(), " must have the same number of samples on their first axis");
  inputs_ = inputs.detach().contiguous();
  targets_ = targets.detach().contiguous();
}

// Copies, so that a transform that works in place cannot change the data.
Sample TensorDataset::get(int64_t index) const {
  checked_index(index, size());
  return {inputs_.select(0, index).clone(), targets_.select(0, index).clone()};
}

Batch TensorDataset::get_batch(const Tensor& indices) const {
  return {inputs_.index_select(0, indices.to(device())), targets_.index_select(0, indices.to(targets_.device()))};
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
