// Data sets, splits, transforms and the loader.

#include <algorithm>
#include <atomic>
#include <numeric>
#include <set>
#include <thread>

#include "tests/support/support.hpp"

using namespace hem;
using test::holds;
using test::identical;
using test::values;

namespace {

// Sample i is an image that counts up from 100 i, and the same numbers as a mask.
class Ramps : public data::Dataset {
 public:
  explicit Ramps(
      int64_t count, std::function<void(int64_t)> on_get = [](int64_t) {})
      : count_(count), on_get_(std::move(on_get)) {}

  int64_t size() const override { return count_; }
  data::Sample get(int64_t index) const override {
    on_get_(index);
    const Tensor mask = arange(100 * index, 100 * index + 20).reshape({4, 5});
    return {mask.to(DType::Float32).unsqueeze(0), mask};
  }

 private:
  int64_t count_;
  std::function<void(int64_t)> on_get_;
};

data::Batch whole_epoch(data::DataLoader& loader) {
  std::vector<Tensor> inputs;
  std::vector<Tensor> targets;
  for (const data::Batch& batch : loader) {
    inputs.push_back(batch.inputs);
    targets.push_back(batch.targets);
  }
  return {cat(inputs), cat(targets)};
}

data::Sample transformed(const data::Transform& transform, const Tensor& input, const Tensor& target = full({}, 7)) {
  return transform({input, target}, default_generator());
}

std::vector<int64_t> epoch_of(data::DataLoader& loader) {
  std::vector<Tensor> targets;
  for (const data::Batch& batch : loader) {
    CHECK(identical(batch.inputs, stack({batch.targets, -batch.targets}, 1).to(DType::Float32)));
    CHECK(batch.inputs.device() == test::device());
    targets.push_back(batch.targets);
  }
  CHECK(std::ssize(targets) == loader.size());
  return targets.empty() ? std::vector<int64_t>() : cat(targets).to_vector<int64_t>();
}

// Sample i has the input (i, -i), in strided memory, and the target i.
data::DataLoader loader_of(int64_t samples, const data::LoaderOptions& options) {
  const Tensor targets = arange(samples, {.device = test::device()});
  return {stack({targets, -targets}).to(DType::Float32).transpose(0, 1), targets, options};
}

}  // namespace

TEST_CASE("the loader cuts batches in order, and keeps or drops a short one", "[device]") {
  const auto check = [](int64_t samples, const data::LoaderOptions& options, int64_t batches, std::size_t seen) {
    CAPTURE(samples, options.batch_size, options.drop_last);
    data::DataLoader loader = loader_of(samples, options);
    std::vector<int64_t> in_order(seen);
    std::iota(in_order.begin(), in_order.end(), 0);
    CHECK(loader.size() == batches);
    CHECK(epoch_of(loader) == in_order);
  };
  check(3, {}, 3, 3);
  check(7, {.batch_size = 3}, 3, 7);
  check(7, {.batch_size = 3, .drop_last = true}, 2, 6);
  check(6, {.batch_size = 3, .drop_last = true}, 2, 6);
  check(2, {.batch_size = INT64_MAX}, 1, 2);
  check(2, {.batch_size = 3, .drop_last = true}, 0, 0);
  check(0, {.batch_size = 3, .shuffle = true}, 0, 0);

  data::DataLoader loader = loader_of(2, {.batch_size = 2});
  (*loader.begin()).inputs.fill_(9);
  CHECK(epoch_of(loader) == std::vector<int64_t>{0, 1});

  CHECK_REFUSES(data::DataLoader(ones({3, 2}), ones({2})), "(3, 2)", "(2,)");
  CHECK_REFUSES(data::DataLoader(ones({}), ones({})), "first axis");
  CHECK_REFUSES(loader_of(3, {.batch_size = 0}), "batch_size");
  CHECK_REFUSES(loader.set_epoch(-1), "negative");
}

TEST_CASE("a shuffled epoch is a permutation that depends on the seed and the epoch alone", "[device]") {
  data::DataLoader loader = loader_of(20, {.batch_size = 8, .shuffle = true, .seed = 1});
  const std::uint64_t draws = default_generator().offset();
  const std::vector<int64_t> first = epoch_of(loader);
  const std::vector<int64_t> second = epoch_of(loader);
  CHECK(default_generator().offset() == draws);
  CHECK(loader.epoch() == 2);
  CHECK(first != second);
  CHECK(!std::ranges::is_sorted(first));
  for (const auto& order : {first, second}) CHECK(std::ranges::is_permutation(order, arange(20).to_vector<int64_t>()));

  manual_seed(99);
  data::DataLoader resumed = loader_of(20, {.batch_size = 7, .shuffle = true, .seed = 1});
  resumed.set_epoch(1);
  CHECK(epoch_of(resumed) == second);
  data::DataLoader reseeded = loader_of(20, {.batch_size = 8, .shuffle = true, .seed = 2});
  CHECK(epoch_of(reseeded) != first);

  const auto unseeded = [](std::uint64_t default_seed) {
    manual_seed(default_seed);
    data::DataLoader drawn = loader_of(20, {.batch_size = 8, .shuffle = true});
    return epoch_of(drawn);
  };
  CHECK(unseeded(3) == unseeded(3));
  CHECK(unseeded(3) != unseeded(4));
}

TEST_CASE("a user's data set is batched with its tensor targets") {
  data::DataLoader loader(Ramps(5), {.batch_size = 2});
  const data::Batch all = whole_epoch(loader);
  CHECK(all.inputs.shape() == Shape{5, 1, 4, 5});
  CHECK(identical(all.targets.select(1, 0).select(1, 0), arange(5) * 100));
  CHECK_REFUSES(*loader.end(), "no more batches");

  const data::Transform uneven = [](const data::Sample& sample, Generator&) {
    return data::Sample{sample.input.slice(-1, sample.target.min().item<int64_t>() / 100), sample.target};
  };
  CHECK_REFUSES(*data::DataLoader(Ramps(2), {.batch_size = 2, .transforms = {uneven}}).begin(), "sample 1", "(1, 4, 4)",
                "(1, 4, 5)");
  CHECK_REFUSES(data::DataLoader(Ramps(2), {.num_workers = -1}), "num_workers");
  CHECK_REFUSES(data::DataLoader(std::shared_ptr<Ramps>()), "null");
}

TEST_CASE("a seeded split covers every sample once") {
  const data::TensorDataset numbers(arange(11), arange(11) * 2);
  const std::vector<data::Subset> parts = data::random_split(numbers, {0, 0.5, 0.3, 0.2}, 4);
  std::vector<int64_t> sizes;
  std::set<int64_t> seen;
  for (const data::Subset& part : parts) {
    sizes.push_back(part.size());
    seen.insert(part.indices().begin(), part.indices().end());
  }
  CHECK(sizes == std::vector<int64_t>{0, 6, 3, 2});
  CHECK(seen.size() == 11);
  CHECK(parts[1].indices() == data::random_split(numbers, {0.5, 0.5}, 4)[0].indices());
  CHECK(parts[1].indices() != data::random_split(numbers, {0.5, 0.5}, 5)[0].indices());
  data::DataLoader loader(parts[1], {.batch_size = 4});
  CHECK(identical(whole_epoch(loader).targets, tensor(parts[1].indices()) * 2));
  CHECK(parts[2].get(1).input.item<int64_t>() == parts[2].indices()[1]);

  CHECK_REFUSES(data::random_split(numbers, {0.5, 0.6}), "add up to 1");
  CHECK_REFUSES(data::random_split(numbers, {}), "add up to 1");
  CHECK_REFUSES(data::Subset(numbers, {11}), "no sample 11");
  CHECK_REFUSES(parts[3].get(2), "no sample 2");
}

TEST_CASE("random transforms depend on the seed, the epoch and the sample, and move a mask with its image") {
  const auto make = [](int64_t batch_size, int64_t workers, bool shuffle) {
    return data::DataLoader(Ramps(12),
                            {.batch_size = batch_size,
                             .shuffle = shuffle,
                             .seed = 3,
                             .num_workers = workers,
                             .transforms = {data::random_crop({3, 4}, {.padding = 2, .padding_mode = PadMode::Reflect}),
                                            data::random_horizontal_flip(), data::random_vertical_flip()}});
  };
  data::DataLoader plain = make(5, 0, false);
  const data::Batch first = whole_epoch(plain);
  CHECK(test::close(first.inputs.squeeze(1), first.targets, 0));
  CHECK_FALSE(identical(whole_epoch(plain).targets, first.targets));
  const Tensor within = first.targets - arange(12).reshape({12, 1, 1}) * 100;
  CHECK_FALSE(identical(within, within.select(0, 0).expand(within.shape())));

  data::DataLoader other = make(2, 3, true);
  const Tensor shuffled = whole_epoch(other).targets;
  CHECK(identical(shuffled, first.targets.index_select(0, (shuffled.min({1, 2}) / 100).to(DType::Int64))));
}

TEST_CASE("shards are the consecutive shares of each batch, transforms included") {
  const auto batches = [](int64_t samples, int64_t batch_size, data::Shard shard) {
    data::DataLoader loader(Ramps(samples), {.batch_size = batch_size,
                                             .shuffle = true,
                                             .seed = 3,
                                             .num_workers = shard.index,
                                             .transforms = {data::random_crop(3)},
                                             .shard = shard});
    std::vector<Tensor> inputs;
    for (const data::Batch& batch : loader) inputs.push_back(batch.inputs);
    return inputs;
  };
  const auto share_sizes = [&](int64_t samples, int64_t batch_size) {
    const std::vector<Tensor> whole = batches(samples, batch_size, {});
    std::vector<std::vector<Tensor>> shares(whole.size());
    std::vector<int64_t> sizes;
    for (int index = 0; index < 3; ++index) {
      const std::vector<Tensor> own = batches(samples, batch_size, {index, 3});
      REQUIRE(own.size() == whole.size());
      for (std::size_t step = 0; step < own.size(); ++step) shares[step].push_back(own[step]);
    }
    for (std::size_t step = 0; step < whole.size(); ++step) {
      CHECK(identical(cat(shares[step]), whole[step]));
      for (const Tensor& share : shares[step]) sizes.push_back(share.size(0));
    }
    return sizes;
  };
  CHECK(share_sizes(9, 8) == std::vector<int64_t>{3, 3, 2, 1, 0, 0});
  CHECK(share_sizes(13, 8) == std::vector<int64_t>{3, 3, 2, 3, 2, 0});
  CHECK(share_sizes(5, 3) == std::vector<int64_t>{1, 1, 1, 1, 1, 0});
  CHECK(share_sizes(2, 2) == std::vector<int64_t>{1, 1, 0});

  CHECK_REFUSES(data::DataLoader(Ramps(2), {.shard = {2, 2}}), "no shard 2 among 2");
  CHECK_REFUSES(data::DataLoader(Ramps(2), {.shard = {-1, 2}}), "no shard -1");
  CHECK_REFUSES(data::DataLoader(Ramps(2), {.shard = {0, 0}}), "among 0");
}

TEST_CASE("shards draw their own numbers inside the loop, and the same ones after it") {
  std::set<double> inside;
  std::set<double> after;
  for (int index = 0; index < 3; ++index) {
    manual_seed(5);
    for (const data::Batch& batch : data::DataLoader(Ramps(8), {.batch_size = 4, .shard = {index, 3}})) {
      for (const double draw : rand({batch.inputs.size(0)}).to_vector<double>()) inside.insert(draw);
    }
    after.insert(rand({}).item<double>());
  }
  CHECK(inside.size() == 8);
  CHECK(after.size() == 1);
}

TEST_CASE("workers read ahead, and their exception comes out at its batch") {
  std::atomic<int64_t> furthest = -1;
  const std::thread::id here = std::this_thread::get_id();
  std::atomic<bool> read_here = false;
  const Ramps failing(9, [&](int64_t index) {
    furthest = std::max(furthest.load(), index);
    if (std::this_thread::get_id() == here) read_here = true;
    if (index == 5) throw std::out_of_range("sample five");
  });
  data::DataLoader loader(failing, {.batch_size = 2, .num_workers = 1});
  static_cast<void>(*loader.begin());
  CHECK(furthest == 3);

  int batches = 0;
  const auto run = [&] {
    for ([[maybe_unused]] const data::Batch& batch : loader) ++batches;
  };
  CHECK_THROWS_AS(run(), std::out_of_range);
  CHECK(batches == 2);
  CHECK_FALSE(read_here);
}

TEST_CASE("each transform gives the values of its definition", "[device]") {
  const Tensor bytes = values({0, 51, 255, 102}, {2, 1, 2}, DType::UInt8);
  const data::Sample scaled = transformed(data::to_float(), bytes);
  CHECK(holds(scaled.input, {0, 0.2, 1, 0.4}, 1e-7));
  CHECK(holds(scaled.target, {7}));
  CHECK(holds(transformed(data::normalize({0.2, 0.5}, 0.1), scaled.input).input, {-2, 0, 5, -1}, 1e-6));
  CHECK(holds(transformed(data::random_horizontal_flip(1), bytes).input, {51, 0, 102, 255}));
  CHECK(identical(transformed(data::random_horizontal_flip(0), bytes).input, bytes));

  const Tensor grid = arange(20, test::on_device(DType::Int64)).reshape({4, 5});
  CHECK(holds(transformed(data::center_crop(2), grid, grid).target, {7, 8, 12, 13}));
  CHECK(holds(transformed(data::random_vertical_flip(1), grid).input.select(1, 0), {15, 10, 5, 0}));
  const data::Sample small = transformed(data::resize(2), ones({3, 4, 5}, test::on_device()), grid);
  CHECK(test::close(small.input, ones({3, 2, 2}), 1e-6));
  CHECK(identical(small.target, values({6, 8, 16, 18}, {2, 2}, DType::Int64)));

  const Tensor row = values({1, 2}, {1, 2}, DType::Int64);
  const data::Sample framed =
      transformed(data::random_crop({1, 4}, {.padding = {0, 1}, .fill = 9, .mask_fill = -100}), row, row);
  CHECK(holds(framed.input, {9, 1, 2, 9}));
  CHECK(holds(framed.target, {-100, 1, 2, -100}));
  std::set<std::vector<int64_t>> crops;
  const data::Transform wrapped = data::random_crop({1, 3}, {.padding = {0, 1}, .padding_mode = PadMode::Circular});
  for (int draw = 0; draw < 60; ++draw) crops.insert(transformed(wrapped, row).input.to_vector<int64_t>());
  CHECK(crops == std::set<std::vector<int64_t>>{{2, 1, 2}, {1, 2, 1}});

  CHECK_REFUSES(transformed(data::normalize(0, 1), bytes), "to_float");
  CHECK_REFUSES(transformed(data::normalize({0, 0, 0}, 1), scaled.input), "list of 2");
  CHECK_REFUSES(data::normalize(0, 0), "positive");
  CHECK_REFUSES(transformed(data::center_crop(5), grid), "(5, 5)", "(4, 5)");
  CHECK_REFUSES(transformed(data::center_crop(1), grid, row), "no mask");
  CHECK_REFUSES(data::random_horizontal_flip(2), "from 0 to 1");
}

TEST_CASE("a loader shuffles and batches on the device of its data, as it does on the CPU", "[device]") {
  const Tensor numbers = arange(11);
  const Tensor there = numbers.to(test::device());
  const data::LoaderOptions options{.batch_size = 3, .shuffle = true, .seed = 2};
  const std::vector<int64_t> chosen{10, 1, 4, 7, 2, 9, 5};
  data::DataLoader loader(data::Subset(data::TensorDataset(there * 2, there), chosen), options);
  auto batch = loader.begin();
  std::vector<int64_t> seen;
  for (const auto& expected : data::DataLoader(tensor(chosen), tensor(chosen), options)) {
    const auto [inputs, targets] = *batch;
    ++batch;
    CHECK(inputs.device() == test::device());
    CHECK(test::identical(targets.to(Device::cpu()), expected.targets));
    CHECK(test::identical(inputs, targets * 2));
    std::ranges::copy(targets.to_vector<int64_t>(), std::back_inserter(seen));
  }
  CHECK(std::ranges::is_permutation(seen, chosen));
  CHECK(holds(data::TensorDataset(there, there).get_batch(tensor({3, 1})).inputs, {3, 1}));
  CHECK(holds(data::Subset(data::TensorDataset(there, there), chosen).get_batch(tensor({3, 1})).inputs, {7, 1}));
}
