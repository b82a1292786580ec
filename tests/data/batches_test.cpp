// Samples with extras, collate functions and batch transforms.

#include "tests/support/philox.hpp"
#include "tests/support/support.hpp"

using namespace hem;
using test::holds;
using test::identical;

namespace {

// Sample i is a row of i + 1 ones.
struct Ragged : data::Dataset {
  int64_t size() const override { return 3; }
  data::Sample get(int64_t index) const override { return {ones({index + 1}), full({}, index)}; }
};

data::Batch padded_to_longest(std::vector<data::Sample> samples) {
  int64_t longest = 0;
  for (const data::Sample& sample : samples) longest = std::max(longest, sample.input.size(0));
  for (data::Sample& sample : samples) {
    sample.extras["length"] = full({}, sample.input.size(0));
    sample.input = pad(sample.input, {0, longest - sample.input.size(0)});
  }
  return data::default_collate(samples);
}

}  // namespace

TEST_CASE("a structured binding names the first two tensors of a sample or a batch, in each of its forms") {
  data::Batch batch{full({}, 1), full({}, 2), {{"third", full({}, 3)}}};
  const auto& [inputs, targets] = batch;
  auto [inputs_copy, targets_copy] = batch;
  auto& [own_inputs, own_targets] = batch;
  static_assert(std::is_same_v<decltype(inputs), const Tensor> && std::is_same_v<decltype(own_inputs), Tensor>);
  own_targets = full({}, 4);
  CHECK((&inputs == &batch.inputs && &own_inputs == &batch.inputs && inputs_copy.is_same(inputs)));
  CHECK(holds(stack({targets, targets_copy}), {4, 2}));
  auto&& [input, target] = Ragged().get(2);
  CHECK((input.size(0) == 3 && target.item<int64_t>() == 2));
}

TEST_CASE("extras stay with their samples through subsets, shuffling, transforms and shards", "[device]") {
  const Tensor numbers = arange(6, {.device = test::device()});
  const Tensor images = arange(6 * 20, {.device = test::device()}).reshape({6, 4, 5});
  const data::Subset set(data::TensorDataset(images, numbers, {{"mask", images}, {"weight", numbers / 2}}),
                         {5, 1, 2, 4, 0});
  const data::Transform two_tensors = [](const data::Sample& sample, Generator&) {
    return data::Sample{sample.input.clone(), sample.target};
  };
  for (const std::vector<data::Transform>& transforms :
       {std::vector<data::Transform>{},
        {data::random_horizontal_flip(), two_tensors, data::random_rotation(90), data::random_crop(3),
         data::to_float()}}) {
    std::vector<int64_t> sizes;
    for (const data::Batch& batch : data::DataLoader(
             set, {.batch_size = 4, .shuffle = true, .num_workers = 1, .transforms = transforms, .shard = {1, 2}})) {
      CHECK(identical(batch.extras.at("mask"), batch.inputs.to(DType::Int64)));
      CHECK(identical(batch.extras.at("weight"), batch.targets / 2));
      sizes.push_back(batch.inputs.size(0));
    }
    CHECK(sizes == std::vector<int64_t>{2, 0});
  }
  CHECK(data::normalize(0, 1)(data::to_float()(set.get(0), default_generator()), default_generator()).extras.size() ==
        2);
}

TEST_CASE("extras that do not fit together are refused by name") {
  const Tensor one = ones({1});
  CHECK_REFUSES(data::TensorDataset(one, one, {{"id", ones({2})}}), "\"id\"", "1 samples");
  CHECK_REFUSES(data::default_collate({{one, one}, {one, one, {{"id", one}}}}), "extra \"id\" of sample 0");
  CHECK_REFUSES(data::default_collate({{one, one, {{"id", one}}}, {one, one}}), "extra \"id\" of sample 1");
  CHECK_REFUSES(data::default_collate({{one, one, {{"id", one}}}, {one, one, {{"id", ones({2})}}}}), "\"id\"", "(2,)");
  CHECK_REFUSES(data::default_collate({}), "no samples");
  CHECK_REFUSES(data::center_crop(2)({ones({5, 5}), one, {{"boxes", ones({3, 4})}}}, default_generator()), "\"boxes\"",
                "no mask");
}

TEST_CASE("a collate function gets the transformed samples, with and without workers") {
  const data::Transform doubled = [](const data::Sample& sample, Generator&) {
    return data::Sample{sample.input * 2, sample.target};
  };
  for (const int64_t workers : {0, 2}) {
    const data::Batch batch =
        *data::DataLoader(
             Ragged(), {.batch_size = 3, .num_workers = workers, .transforms = {doubled}, .collate = padded_to_longest})
             .begin();
    CHECK(holds(batch.inputs, {2, 0, 0, 2, 2, 0, 2, 2, 2}));
    CHECK(holds(batch.extras.at("length"), {1, 2, 3}));
  }
  CHECK(holds((*data::DataLoader(Ragged(), {.batch_size = 2, .collate = padded_to_longest}).begin()).inputs,
              {1, 0, 1, 1}));
  CHECK_REFUSES(*data::DataLoader(Ragged(), {.batch_size = 2}).begin(), "collate");
}

TEST_CASE("a batch transform's draws follow from the seed, the epoch and the batch's place") {
  const data::BatchTransform draw = [](const data::Batch& batch, Generator& generator) {
    return data::Batch{batch.inputs, rand({1}, {.dtype = DType::Float64}, generator)};
  };
  const auto expected = [](std::uint64_t seed, int64_t epoch, int64_t batch) {
    __uint128_t drawn = 0;
    for (const std::uint32_t word : test::philox_block(~seed, (std::uint64_t{1} << 63) + epoch * 5 + batch * 2, 1))
      drawn = (drawn + __uint128_t{word} * INT64_MAX) >> 32;
    return test::PhiloxStream{static_cast<std::uint64_t>(drawn)}.uniform(53);
  };
  for (const int64_t workers : {0, 2}) {
    data::DataLoader loader(arange(5), arange(5),
                            {.batch_size = 2, .seed = 9, .num_workers = workers, .batch_transforms = {draw}});
    for (int64_t epoch = 0; epoch < 2; ++epoch) {
      for (int64_t index = 0; const auto& [inputs, drawn] : loader)
        CHECK(drawn.item<double>() == expected(9, epoch, index++));
    }
    static_cast<void>(*loader.begin());
    data::DataLoader resumed(arange(5), arange(5), {.batch_size = 2, .batch_transforms = {draw}});
    CHECK(resumed.state_dict().at("seed").item<int64_t>() != 0);
    resumed.load_state_dict(loader.state_dict());
    CHECK((*resumed.begin()).targets.item<double>() == expected(9, 2, 1));
  }
  CHECK_REFUSES(data::DataLoader(Ragged(), {.batch_transforms = {nullptr}}), "batch transform is empty");
}

TEST_CASE("a loader that draws nothing still saves the seed that it was given, and takes none of its own") {
  const std::uint64_t draws = default_generator().offset();
  CHECK(data::DataLoader(Ragged(), {.seed = 5}).state_dict().at("seed").item<int64_t>() == 5);
  CHECK(data::DataLoader(Ragged()).size() == 3);
  CHECK(default_generator().offset() == draws);
}

TEST_CASE("the lists of a temporary data set outlive it") {
  static_assert(!std::is_reference_v<decltype(data::ImageFolder("").class_names())>);
  static_assert(!std::is_reference_v<decltype(std::declval<const data::Subset>().indices())>);
  int64_t sum = 0;
  for (const int64_t index : data::Subset(Ragged(), {2, 1, 2}).indices()) sum += index;
  CHECK(sum == 5);
}
