// Order. An epoch is a list of sample numbers, in order or shuffled, and batch i is the i-th run of batch_size of them.
//
// Seeds. A Generator is a seed and an offset into that seed's stream of numbers, so any part of a stream can be reached
// directly. The shuffle draws from the loader's seed, at an offset that the epoch's number gives. The transforms of a
// sample get a generator of their own, which derives from the seed, the epoch and the sample's number; those
// of a batch get one from its place in the epoch. A batch therefore does not depend on the batches before it, and
// resuming needs only the seed and the position.
//
// Shards. Given the same seed, all shards compute the same order, and each reads its own contiguous share of every
// batch. The loader also moves the default generator at each step, so that dropout and the like differ between shards.
//
// Workers. With num_workers above 0, that many of the coming batches are made ahead, on threads that last as long as
// the loader. The loop takes them in order, each with the exception that making it threw.

#include <algorithm>
#include <bit>
#include <cfenv>
#include <hem/data/loader.hpp>
#include <hem/ops/creation.hpp>
#include <hem/tape.hpp>
#include <map>

#include "data/src/collate.hpp"
#include "data/src/loader_load.hpp"
#include "data/src/workers.hpp"
#include "framework/src/check.hpp"
#include "framework/src/kernels/sequence.hpp"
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

// Gives this thread a floating-point mode, such as flushing to zero, for as long as it lives.
class FloatingPointScope {
 public:
  explicit FloatingPointScope(const std::fenv_t& mode) {
    std::fegetenv(&outer_);
    std::fesetenv(&mode);
  }
  FloatingPointScope(const FloatingPointScope&) = delete;
  FloatingPointScope& operator=(const FloatingPointScope&) = delete;
  ~FloatingPointScope() { std::fesetenv(&outer_); }

 private:
  std::fenv_t outer_{};
};

bool reads_single_samples(const LoaderOptions& options) { return !options.transforms.empty() || options.collate; }

// A transform that was written for two tensors returns no extras, and must not lose them.
template <class Item>
Item transformed(Item item, const std::vector<std::function<Item(const Item&, Generator&)>>& transforms,
                 Generator& generator) {
  for (const auto& transform : transforms) {
    Item changed = transform(item, generator);
    if (changed.extras.empty()) changed.extras = std::move(item.extras);
    item = std::move(changed);
  }
  return item;
}

Batch emptied(const Batch& batch) {
  const auto none_of = [](const Tensor& part) { return part.defined() && part.dim() > 0 ? part.slice(0, 0, 0) : part; };
  Batch empty{none_of(batch.inputs), none_of(batch.targets)};
  for (const auto& [name, extra] : batch.extras) empty.extras[name] = none_of(extra);
  return empty;
}

enum class Stream : std::uint8_t { OfSample = 0, OfBatch = 1 };

struct Position {
  int64_t epoch = 0;
  int64_t batch = 0;
};

}  // namespace

// Workers read only the constant members.
struct DataLoader::State {
  int64_t batches() const {
    return samples / options.batch_size + (!options.drop_last && samples % options.batch_size != 0 ? 1 : 0);
  }

  const AnyDataset dataset;
  const LoaderOptions options;
  const int64_t samples = dataset->size();
  std::uint64_t seed = 0;
  int64_t epoch = 0;
  Position position = {};
  detail::Workers workers{options.num_workers};
};

// One loop over the loader: its order, its current batch and the batches that are being made ahead.
class DataLoader::Epoch {
 public:
  explicit Epoch(std::shared_ptr<State> loader)
      : loader_(std::move(loader)), number_(loader_->epoch), seed_(loader_->seed), shard_(loader_->options.shard) {
    std::fegetenv(&floating_point_mode_);
    Generator generator(seed_, stream_offset(0));
    // The order stays on the data set's device, unless samples are read one at a time, by their numbers on the host.
    const TensorOptions order_options{.device = reads_single_samples(loader_->options) ? Device::cpu()
                                                                                       : loader_->dataset->device()};
    order_ = loader_->options.shuffle ? randperm(loader_->samples, order_options, generator)
                                      : arange(loader_->samples, order_options);
  }
  Epoch(const Epoch&) = delete;
  Epoch& operator=(const Epoch&) = delete;
  ~Epoch() {
    if (shard_.count > 1) skip_to_next_block(shard_);
  }

  bool has(int64_t index) const { return index < loader_->batches(); }

  Batch batch(int64_t index) {
    if (index != current_index_) {
      current_ = fetch(index);
      current_index_ = index;
      if (shard_.count > 1) skip_to_next_slice(shard_);
    }
    loader_->position = has(index + 1) ? Position{number_, index + 1} : Position{number_ + 1, 0};
    return current_;
  }

 private:
  // A different offset for each sample of each epoch. They start at 2^63, so as not to repeat the draws of a default
  // generator that has the same seed.
  std::uint64_t stream_offset(int64_t sample) const {
    return (std::uint64_t{1} << 63) + static_cast<std::uint64_t>(number_) * loader_->samples + sample;
  }

  // A transform's stream is seeded by a draw from a stream that the shuffle does not use. Its draws take whole Philox
  // blocks: a saved loader must go on with the same augmentation in every version of hem.
  Generator generator_for(Stream stream, int64_t number) const {
    const detail::RandomBits bits = detail::philox(~seed_, {stream_offset(number), static_cast<std::uint64_t>(stream)});
    Generator generator(detail::integer_below(INT64_MAX, bits));
    detail::generator_state(generator)->may_pack = false;
    return generator;
  }

  Batch make_batch(int64_t index) const {
    const NoGrad no_grad;
    const FloatingPointScope same_mode(floating_point_mode_);
    const LoaderOptions& options = loader_->options;
    const int64_t first = index * options.batch_size;
    const int64_t samples = std::min(options.batch_size, order_.numel() - first);
    const Tensor share = order_.slice(0, first + share_start(shard_.index, samples, options),
                                      first + share_start(shard_.index + 1, samples, options));
    // An empty share must still have the right shapes and dtypes, which only reading a sample can tell.
    const bool is_empty = share.numel() == 0;
    Batch batch = read(is_empty ? order_.slice(0, first, first + 1) : share);
    if (!options.batch_transforms.empty()) {
      Generator generator = generator_for(Stream::OfBatch, first);
      batch = transformed(std::move(batch), options.batch_transforms, generator);
    }
    return is_empty ? emptied(batch) : batch;
  }

  Batch read(const Tensor& indices) const {
    const LoaderOptions& options = loader_->options;
    if (!reads_single_samples(options)) return loader_->dataset->get_batch(indices);
    const auto get = [&](int64_t number) {
      Generator generator = generator_for(Stream::OfSample, number);
      return transformed(loader_->dataset->get(number), options.transforms, generator);
    };
    return detail::collate(indices, get, options.collate);
  }

  // Gives a batch, and keeps the workers busy with the ones after it.
  Batch fetch(int64_t index) {
    const auto start = [&](int64_t next) {
      if (has(next)) ahead_.try_emplace(next, loader_->workers, [this, next] { return make_batch(next); });
    };
    const int64_t workers = loader_->options.num_workers;
    if (workers == 0) return make_batch(index);
    ahead_.erase(ahead_.begin(), ahead_.lower_bound(index));
    for (int64_t next = index; next < index + workers; ++next) start(next);
    Batch batch = ahead_.extract(index).mapped().take();
    start(index + workers);
    return batch;
  }

  std::shared_ptr<State> loader_;
  int64_t number_;
  std::uint64_t seed_;
  Shard shard_;
  std::fenv_t floating_point_mode_{};  // the caller's when the loop began, for every batch on any thread
  Tensor order_;
  Batch current_;
  int64_t current_index_ = -1;
  std::map<int64_t, detail::Workers::Job> ahead_;  // last, so that its destructor waits for the workers first
};

Batch DataLoader::Iterator::operator*() const {
  require(epoch_ != nullptr && epoch_->has(index_), "DataLoader: the epoch has no more batches");
  return epoch_->batch(index_);
}

DataLoader::DataLoader(AnyDataset dataset, LoaderOptions options) {
  constexpr int64_t most_workers = 256;
  require(options.batch_size > 0, "DataLoader: batch_size must be positive, got ", options.batch_size);
  require(options.num_workers >= 0 && options.num_workers <= most_workers, "DataLoader: num_workers must be from 0 to ",
          most_workers, ", got ", options.num_workers);
  require(options.shard.index >= 0 && options.shard.index < options.shard.count, "DataLoader: there is no shard ",
          options.shard.index, " among ", options.shard.count, ", counting from 0");
  for (const Transform& transform : options.transforms)
    require(transform != nullptr, "DataLoader: a transform is empty");
  for (const BatchTransform& transform : options.batch_transforms)
    require(transform != nullptr, "DataLoader: a batch transform is empty");
  state_.reset(new State{.dataset = std::move(dataset), .options = std::move(options)});
  require(state_->samples >= 0, "DataLoader: the data set gives a size of ", state_->samples);
  const LoaderOptions& chosen = state_->options;
  // A loader with no use for a seed leaves the default generator alone.
  if (chosen.seed || chosen.shuffle || !chosen.transforms.empty() || !chosen.batch_transforms.empty())
    state_->seed = chosen.seed ? *chosen.seed : randint(0, INT64_MAX, {}).item<std::uint64_t>();
}

DataLoader::DataLoader(const Tensor& inputs, const Tensor& targets, LoaderOptions options)
    : DataLoader(TensorDataset(inputs, targets), std::move(options)) {}

DataLoader::DataLoader(const DataLoader& other) : state_(std::make_shared<State>(other.state())) {}

DataLoader& DataLoader::operator=(const DataLoader& other) {
  if (this != &other) *this = DataLoader(other);
  return *this;
}

DataLoader::State& DataLoader::state() const {
  require(state_ != nullptr, "DataLoader: this loader was moved from");
  return *state_;
}

int64_t DataLoader::size() const { return state().batches(); }

int64_t DataLoader::epoch() const { return state().epoch; }

void DataLoader::set_epoch(int64_t epoch) {
  require(epoch >= 0 && epoch <= detail::max_extent, "DataLoader: the epoch must not be negative or above 2^59, got ",
          epoch);
  state().epoch = epoch;
  state().position = {epoch, 0};
}

DataLoader::Iterator DataLoader::begin() {
  State& own = state();
  auto epoch = std::make_shared<Epoch>(state_);
  // After load_state_dict the position may lie inside this epoch, and the loop resumes there. A position that an
  // earlier loop left behind is in another epoch, and is dropped.
  if (own.position.epoch != own.epoch) own.position = {own.epoch, 0};
  ++own.epoch;
  return {std::move(epoch), own.position.batch};
}

StateDict DataLoader::state_dict() const {
  const State& own = state();
  return {{"samples", detail::field(own.samples)},         {"batch_size", detail::field(own.options.batch_size)},
          {"shuffle", detail::field(own.options.shuffle)}, {"seed", detail::field(static_cast<int64_t>(own.seed))},
          {"epoch", detail::field(own.position.epoch)},    {"batch", detail::field(own.position.batch)}};
}

void DataLoader::load_state_dict(const StateDict& state) { detail::LoaderLoad(*this, state)(); }

}  // namespace hem::data

namespace hem::detail {

LoaderLoad::LoaderLoad(data::DataLoader& loader, const StateDict& state) : loader(&loader) {
  const StateDict own = loader.state_dict();
  for (const char* name : {"samples", "batch_size", "shuffle"}) {
    require(integer_field(state, name) == integer_field(own, name), "the loader's state has ", name, " = ",
            integer_field(state, name), ", and this loader has ", integer_field(own, name));
  }
  seed = integer_field(state, "seed");
  epoch = count_field(state, "epoch");
  batch = count_field(state, "batch");
  require(batch == 0 || batch < loader.size(), "the loader's state is at batch ", batch, " of ", loader.size());
}

void LoaderLoad::operator()() const {
  loader->state_->seed = static_cast<std::uint64_t>(seed);
  loader->state_->epoch = epoch;
  loader->state_->position = {epoch, batch};
}

}  // namespace hem::detail
