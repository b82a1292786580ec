// Order. An epoch is a list of sample numbers, in order or shuffled, and batch i is the i-th run of batch_size of them.
//
// Seeds. A Generator is a seed and an offset into that seed's stream of numbers, so any part of a stream can be reached
// directly. The shuffle draws from the loader's seed, at an offset that the epoch's number gives. The transforms of a
// sample get a generator of their own, which derives from the seed, the epoch and the sample's number. A batch
// therefore does not depend on the batches before it, and resuming needs only the seed and the position.
//
// Shards. Given the same seed, all shards compute the same order, and each reads its own contiguous share of every
// batch. The loader also moves the default generator at each step, so that dropout and the like differ between shards.
//
// Workers. With num_workers above 0, that many of the coming batches are made ahead, each on a thread of its own. The
// loop takes them in order, and a worker's exception reaches it through the batch's future.

#include <algorithm>
#include <bit>
#include <future>
#include <hem/data/loader.hpp>
#include <hem/ops/creation.hpp>
#include <hem/tape.hpp>
#include <map>

#include "data/src/collate.hpp"
#include "framework/src/check.hpp"
#include "framework/src/threads.hpp"
#include "io/src/state_fields.hpp"

namespace hem::data {

using detail::require;

namespace {

// For a sharded loop, the default generator's stream is cut into blocks, with a slice for each shard in every block. At
// each step, a shard moves to its own slice of the next block. Every offset inside a block leads to the same next
// block, so the shards stay in step without communicating, however much each has drawn, and the generator's state in
// one shard's checkpoint serves them all.
constexpr std::uint64_t slice_length = std::uint64_t{1} << 32;

void skip_to_next_block(const Shard& shard) {
  const std::uint64_t block_length = slice_length * std::bit_ceil(static_cast<std::uint64_t>(shard.count));
  default_generator().advance(-default_generator().offset() % block_length);
}

void skip_to_next_slice(const Shard& shard) {
  skip_to_next_block(shard);
  // The 1 moves shard 0 off the block's start, so that it goes on to the next block even if it draws nothing.
  default_generator().advance(1 + slice_length * shard.index);
}

// Where a shard's share of a batch of `samples` begins. The first shares are the larger ones.
int64_t share_start(int64_t shard, int64_t samples, const LoaderOptions& options) {
  const int64_t count = options.shard.count;
  // BatchNorm may refuse a batch of one sample. So if a full batch gives every shard at least two, a short batch is
  // dealt to fewer shards, with at least two each where it has that many, and the other shares are empty.
  const int64_t used_shards = options.batch_size < 2 * count ? count : std::clamp<int64_t>(samples / 2, 1, count);
  return std::min(shard * (samples / used_shards) + std::min(shard, samples % used_shards), samples);
}

}  // namespace

// One loop over the loader: its order, its current batch and the batches that are being made ahead.
class DataLoader::Epoch {
 public:
  Epoch(DataLoader& loader, int64_t number)
      : loader_(loader), number_(number), seed_(loader.seed_), shard_(loader.options_.shard) {
    Generator generator(seed_, stream_offset(0));
    // The order stays on the data set's device, unless there are transforms: they take one sample at a time, and so
    // need its number on the host.
    const TensorOptions order_options{.device = loader.options_.transforms.empty() ? loader.dataset_->device()
                                                                                   : Device::cpu()};
    order_ = loader.options_.shuffle ? randperm(loader.samples_, order_options, generator)
                                     : arange(loader.samples_, order_options);
  }
  Epoch(const Epoch&) = delete;
  Epoch& operator=(const Epoch&) = delete;
  ~Epoch() {
    if (shard_.count > 1) skip_to_next_block(shard_);
  }

  bool has(int64_t index) const { return index < loader_.size(); }

  Batch batch(int64_t index) {
    if (index != current_index_) {
      current_ = fetch(index);
      current_index_ = index;
      if (shard_.count > 1) skip_to_next_slice(shard_);
    }
    loader_.position_ = has(index + 1) ? Position{number_, index + 1} : Position{number_ + 1, 0};
    return current_;
  }

 private:
  // A different offset for each sample of each epoch. They start at 2^63, so as not to repeat the draws of a default
  // generator that has the same seed.
  std::uint64_t stream_offset(int64_t sample) const {
    return (std::uint64_t{1} << 63) + static_cast<std::uint64_t>(number_) * loader_.samples_ + sample;
  }

  Batch make_batch(int64_t index) const {
    const NoGrad no_grad;
    const LoaderOptions& options = loader_.options_;
    const int64_t first = index * options.batch_size;
    const int64_t samples = std::min(options.batch_size, order_.numel() - first);
    const Tensor share = order_.slice(0, first + share_start(shard_.index, samples, options),
                                      first + share_start(shard_.index + 1, samples, options));
    if (share.numel() > 0) return read(share);
    // An empty share must still have the right shapes and dtypes, which only reading a sample can tell.
    const Batch one = read(order_.slice(0, first, first + 1));
    return {one.inputs.slice(0, 0, 0), one.targets.slice(0, 0, 0)};
  }

  Batch read(const Tensor& indices) const {
    const LoaderOptions& options = loader_.options_;
    if (options.transforms.empty()) return loader_.dataset_->get_batch(indices);
    return detail::collate(indices.to_vector<int64_t>(), [&](int64_t number) {
      // Each sample's stream is seeded by a draw from a stream that the shuffle does not use.
      Generator seeds(~seed_, stream_offset(number));
      Generator generator(randint(0, INT64_MAX, {}, {}, seeds).item<std::uint64_t>());
      Sample sample = loader_.dataset_->get(number);
      for (const Transform& transform : options.transforms) sample = transform(sample, generator);
      return sample;
    });
  }

  // Gives a batch, and keeps the workers busy with the ones after it.
  Batch fetch(int64_t index) {
    const auto start = [&](int64_t next) {
      if (!has(next) || ahead_.contains(next)) return;
      ahead_[next] = std::async(std::launch::async, [this, next] {
        detail::stay_on_this_thread();
        return make_batch(next);
      });
    };
    const int64_t workers = loader_.options_.num_workers;
    if (workers == 0) return make_batch(index);
    ahead_.erase(ahead_.begin(), ahead_.lower_bound(index));
    for (int64_t next = index; next < index + workers; ++next) start(next);
    Batch batch = ahead_.extract(index).mapped().get();
    start(index + workers);
    return batch;
  }

  DataLoader& loader_;
  int64_t number_;
  std::uint64_t seed_;
  Shard shard_;
  Tensor order_;
  Batch current_;
  int64_t current_index_ = -1;
  std::map<int64_t, std::future<Batch>> ahead_;  // last, so that its destructor waits for the workers first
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
  require(options_.shard.index >= 0 && options_.shard.index < options_.shard.count, "DataLoader: there is no shard ",
          options_.shard.index, " among ", options_.shard.count, ", counting from 0");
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
  // After load_state_dict the position may lie inside this epoch, and the loop resumes there. A position that an
  // earlier loop left behind is in another epoch, and is dropped.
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
