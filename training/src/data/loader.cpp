#include <algorithm>
#include <future>
#include <hem/data/loader.hpp>
#include <hem/ops/creation.hpp>
#include <hem/tape.hpp>
#include <map>

#include "framework/src/check.hpp"
#include "framework/src/cpu/parallel.hpp"
#include "training/src/data/collate.hpp"
#include "training/src/state_fields.hpp"

namespace hem::data {

using detail::require;

class DataLoader::Epoch {
 public:
  Epoch(DataLoader& loader, int64_t number) : loader_(loader), number_(number), seed_(loader.seed_) {
    Generator generator(seed_, place_of(0));
    order_ = (loader.options_.shuffle ? randperm(loader.samples_, {}, generator) : arange(loader.samples_))
                 .to_vector<int64_t>();
  }

  bool has(int64_t index) const { return index < loader_.size(); }

  Batch batch(int64_t index) {
    if (index != current_index_) {
      current_ = fetch(index);
      current_index_ = index;
    }
    loader_.position_ = has(index + 1) ? Position{number_, index + 1} : Position{number_ + 1, 0};
    return current_;
  }

 private:
  // Far along the stream, away from the draws of a default generator with the same seed.
  std::uint64_t place_of(int64_t sample) const {
    return (std::uint64_t{1} << 63) + static_cast<std::uint64_t>(number_) * loader_.samples_ + sample;
  }

  Batch make(int64_t index) const {
    const NoGrad no_grad;
    const LoaderOptions& options = loader_.options_;
    const auto first = order_.begin() + index * options.batch_size;
    const std::vector<int64_t> indices(first, first + std::min(options.batch_size, order_.end() - first));
    if (options.transforms.empty()) return loader_.dataset_->get_batch(indices);
    return detail::collate(indices, [&](int64_t number) {
      // Each sample's stream is seeded by a draw from a stream that the shuffle does not use.
      Generator seeds(~seed_, place_of(number));
      Generator generator(randint(0, INT64_MAX, {}, {}, seeds).item<std::uint64_t>());
      Sample sample = loader_.dataset_->get(number);
      for (const Transform& transform : options.transforms) sample = transform(sample, generator);
      return sample;
    });
  }

  Batch fetch(int64_t index) {
    const auto start = [&](int64_t next) {
      if (!has(next) || ahead_.contains(next)) return;
      ahead_[next] = std::async(std::launch::async, [this, next] {
        detail::cpu::stay_on_this_thread();
        return make(next);
      });
    };
    const int64_t workers = loader_.options_.num_workers;
    if (workers == 0) return make(index);
    ahead_.erase(ahead_.begin(), ahead_.lower_bound(index));
    for (int64_t next = index; next < index + workers; ++next) start(next);
    Batch batch = ahead_.extract(index).mapped().get();
    start(index + workers);
    return batch;
  }

  DataLoader& loader_;
  int64_t number_;
  std::uint64_t seed_;
  std::vector<int64_t> order_;
  Batch current_;
  int64_t current_index_ = -1;
  std::map<int64_t, std::future<Batch>> ahead_;  // last, so that the workers end before what they read
};

Batch DataLoader::Iterator::operator*() const {
  require(epoch_ != nullptr && epoch_->has(index_), "DataLoader: the epoch has no more batches");
  return epoch_->batch(index_);
}

DataLoader::DataLoader(AnyDataset dataset, LoaderOptions options)
    : dataset_(std::move(dataset)), options_(std::move(options)), samples_(dataset_->size()) {
  constexpr int64_t most_workers = 256;
  require(samples_ >= 0, "DataLoader: the data set gives a size of ", samples_);
  require(options_.batch_size > 0, "DataLoader: batch_size must be positive, got ", options_.batch_size);
  require(options_.num_workers >= 0 && options_.num_workers <= most_workers,
          "DataLoader: num_workers must be from 0 to ", most_workers, ", got ", options_.num_workers);
  for (const Transform& transform : options_.transforms)
    require(transform != nullptr, "DataLoader: a transform is empty");
  if (options_.shuffle || !options_.transforms.empty())
    seed_ = options_.seed ? *options_.seed : randint(0, INT64_MAX, {}).item<std::uint64_t>();
}

DataLoader::DataLoader(const Tensor& inputs, const Tensor& targets, LoaderOptions options)
    : DataLoader(TensorDataset(inputs, targets), std::move(options)) {}

int64_t DataLoader::size() const {
  return samples_ / options_.batch_size + (!options_.drop_last && samples_ % options_.batch_size != 0 ? 1 : 0);
}

void DataLoader::set_epoch(int64_t epoch) {
  require(epoch >= 0 && epoch <= detail::max_extent, "DataLoader: the epoch must not be negative or above 2^59, got ",
          epoch);
  epoch_ = epoch;
  position_ = {epoch, 0};
}

DataLoader::Iterator DataLoader::begin() {
  auto epoch = std::make_shared<Epoch>(*this, epoch_);
  // Only a loaded position can lie inside the epoch that is yet to run.
  if (position_.epoch != epoch_) position_ = {epoch_, 0};
  ++epoch_;
  return {std::move(epoch), position_.batch};
}

StateDict DataLoader::state_dict() const {
  return {{"samples", detail::field(samples_)},         {"batch_size", detail::field(options_.batch_size)},
          {"shuffle", detail::field(options_.shuffle)}, {"seed", detail::field(static_cast<int64_t>(seed_))},
          {"epoch", detail::field(position_.epoch)},    {"batch", detail::field(position_.batch)}};
}

void DataLoader::load_state_dict(const StateDict& state) {
  const StateDict own = state_dict();
  for (const char* name : {"samples", "batch_size", "shuffle"}) {
    require(detail::integer_field(state, name) == detail::integer_field(own, name), "the loader's state has ", name,
            " = ", detail::integer_field(state, name), ", and this loader has ", detail::integer_field(own, name));
  }
  const int64_t seed = detail::integer_field(state, "seed");
  const Position position{detail::count_field(state, "epoch"), detail::count_field(state, "batch")};
  require(position.batch == 0 || position.batch < size(), "the loader's state is at batch ", position.batch, " of ",
          size());
  seed_ = static_cast<std::uint64_t>(seed);
  epoch_ = position.epoch;
  position_ = position;
}

}  // namespace hem::data
