// A checkpoint holds only a loader's seed and position. These tests pin what follows from those, and from the seed of a
// split, so that a run goes on with the same samples and augmentation in any later version.

#include "tests/support/philox.hpp"
#include "tests/support/support.hpp"

using namespace hem;

namespace {

constexpr std::uint64_t seed = 0xFEDCBA9876543210;

std::uint64_t position_of(int64_t epoch, int64_t samples, int64_t sample) {
  return (std::uint64_t{1} << 63) + epoch * samples + sample;
}

test::PhiloxStream stream_of(int64_t epoch, int64_t samples, int64_t sample) {
  return {static_cast<std::uint64_t>(test::PhiloxStream{~seed, position_of(epoch, samples, sample)}.below(INT64_MAX))};
}

}  // namespace

TEST_CASE("a loader that commit ff02672 saved in the middle of an epoch goes on as it did there") {
  // That commit's build printed the state and both lists.
  const StateDict state{{"samples", full({}, 14)}, {"batch_size", full({}, 3)},
                        {"shuffle", full({}, 1)},  {"seed", full({}, 3087534696444626281)},
                        {"epoch", full({}, 1)},    {"batch", full({}, 2)}};
  const std::vector<double> samples{7, 13, 0, 9, 6, 12, 8, 1, 9, 5, 10, 2, 8, 3, 7, 13, 11, 6, 4, 0, 1, 12};
  const std::vector<double> corners{5, 56, 25, 16, 39, 50, 36, 4, 18, 49, 12, 31, 14, 59, 7, 30, 28, 30, 37, 0, 1, 33};

  for (const int64_t workers : {0, 2}) {
    data::DataLoader loader(
        arange(7 * 9).reshape({1, 7, 9}).expand({14, 7, 9}), arange(14),
        {.batch_size = 3,
         .shuffle = true,
         .num_workers = workers,
         .transforms = {data::random_crop(2), data::random_horizontal_flip(), data::random_vertical_flip(0.3)}});
    loader.load_state_dict(state);
    std::vector<Tensor> crops, numbers;
    for (int epoch = 0; epoch < 2; ++epoch) {
      for (const data::Batch& batch : loader) {
        crops.push_back(batch.inputs);
        numbers.push_back(batch.targets);
      }
    }
    CHECK(test::holds(cat(numbers), samples));
    CHECK(test::holds(cat(crops).flatten(1).select(1, 0), corners));
  }
}

TEST_CASE("an epoch's order and a split are Fisher and Yates's shuffle on fixed parts of the stream", "[device]") {
  for (const int64_t samples : {1, 2, 37, 6000}) {
    CAPTURE(samples);
    const Tensor numbers = arange(samples, {.device = test::device()});
    data::DataLoader loader(numbers, numbers, {.batch_size = samples, .shuffle = true, .seed = seed});
    for (const int64_t epoch : {0, 1, 1000}) {
      loader.set_epoch(epoch);
      CHECK((*loader.begin()).targets.to_vector<int64_t>() ==
            test::PhiloxStream{seed, position_of(epoch, samples, 0)}.permutation(samples));
    }
    CHECK(data::random_split(data::TensorDataset(numbers, numbers), {1}, seed)[0].indices() ==
          test::PhiloxStream{seed, std::uint64_t{1} << 62}.permutation(samples));
  }
}

TEST_CASE("crops and flips take a sample's first four Philox blocks", "[device]") {
  constexpr int64_t samples = 40;
  const Tensor images = arange(7 * 9).reshape({1, 7, 9}).expand({samples, 7, 9});
  data::DataLoader loader(
      images, arange(samples),
      {.shuffle = true,
       .seed = seed,
       .num_workers = 2,
       .transforms = {data::random_crop(2), data::random_horizontal_flip(), data::random_vertical_flip(0.3)}});
  for (int64_t epoch = 0; epoch < 2; ++epoch) {
    for (const auto& [crop, sample] : loader) {
      test::PhiloxStream stream = stream_of(epoch, samples, sample.item<int64_t>());
      const int64_t top = stream.below(6), left = stream.below(8);
      const int64_t column = left + (stream.uniform(24) < 0.5 ? 1 : 0), row = top + (stream.uniform(24) < 0.3 ? 1 : 0);
      CHECK(crop.to_vector<int64_t>().front() == row * 9 + column);
    }
  }
}

TEST_CASE("a user's transform draws one Philox block for each element, also from a copy of its generator", "[device]") {
  const data::Transform draw = [](const data::Sample& sample, Generator& generator) {
    const Tensor uniform = rand({50}, test::on_device(), generator);
    Generator copy = generator;
    return data::Sample{cat({uniform, randn({50}, test::on_device(), copy)}), sample.target};
  };
  data::DataLoader loader(arange(3), arange(3), {.seed = seed, .transforms = {draw}});
  loader.set_epoch(5);
  for (const auto& [drawn, sample] : loader) {
    test::PhiloxStream stream = stream_of(5, 3, sample.item<int64_t>());
    std::vector<double> uniforms(50), normals(50);
    for (double& value : uniforms) value = stream.uniform(24);
    for (double& value : normals) value = static_cast<float>(stream.normal());
    CHECK(test::holds(drawn.slice(1, 0, 50), uniforms));
    CHECK(test::holds(drawn.slice(1, 50), normals));
  }
}
