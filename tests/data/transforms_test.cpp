// The transforms that follow torchvision's v2, against fixtures/make_transforms.py.

#include <cmath>
#include <set>

#include "tests/support/philox.hpp"
#include "tests/support/support.hpp"

using namespace hem;
using test::holds;
using test::identical;

namespace {

data::Sample applied(const data::Transform& transform, const Tensor& input, const Tensor& target = full({}, 7)) {
  return transform({input.to(test::device()), target.to(test::device())}, default_generator());
}

StateDict pictures(const StateDict& file) {
  const Tensor& image = file.at("image");
  return {{"bytes", image}, {"floats", image / 255}, {"grey", image.slice(0, 0, 1)}};
}

// Bytes must be equal.
test::Verdict matches(const Tensor& actual, const Tensor& expected) {
  if (actual.dtype() != expected.dtype() || actual.device() != test::device()) return {"another dtype or device"};
  return test::close(actual, expected, 1e-5);
}

double mean_of(const std::vector<double>& draws) { return tensor(draws).mean().item<double>(); }

}  // namespace

TEST_CASE("each change of colour gives torchvision's values", "[device]") {
  const StateDict file = test::fixture("transforms");
  for (const StateDict::Entry& picture : pictures(file)) {
    const auto check = [&](const std::string& name, int64_t index, const data::ColorJitterOptions& options) {
      CAPTURE(picture.first, name, index);
      const Tensor expected = file.at(name + '/' + picture.first).select(0, index);
      CHECK(matches(applied(data::color_jitter(options), test::scattered(picture.second)).input, expected));
      const Tensor frames = stack({zeros_like(picture.second), picture.second});
      CHECK(matches(applied(data::color_jitter(options), frames).input.select(0, 1), expected));
    };
    for (const int64_t index : {0, 1}) {
      const double factor = index == 0 ? 0.6 : 1.3, shift = index == 0 ? -0.37 : 0.12;
      check("brightness", index, {.brightness = {factor, factor}});
      check("contrast", index, {.contrast = {factor, factor}});
      check("saturation", index, {.saturation = {factor, factor}});
      check("hue", index, {.hue = {shift, shift}});
    }
    CHECK(matches(applied(data::color_jitter({}), picture.second).input, picture.second));
  }

  CHECK_REFUSES(data::color_jitter({.brightness = -1}), "brightness", "negative");
  CHECK_REFUSES(data::color_jitter({.contrast = {-1, 1}}), "contrast", "negative");
  CHECK_REFUSES(data::color_jitter({.saturation = {2, 1}}), "saturation", "{2, 1}");
  CHECK_REFUSES(data::color_jitter({.hue = 0.6}), "-0.5 to 0.5");
  CHECK_REFUSES(applied(data::color_jitter({}), ones({2, 4, 4})), "1 or 3", "(2, 4, 4)");
  CHECK_REFUSES(applied(data::color_jitter({}), full({3, 4, 4}, 1)), "int64");
}

TEST_CASE("colour jitter draws an order, and then an amount for each change") {
  const Tensor image = test::fixture("transforms").at("image");
  for (const std::uint64_t seed : {1, 2, 3}) {
    test::PhiloxStream stream{seed};
    Tensor expected = image;
    for (const int64_t change : stream.permutation(4)) {
      const double draw = stream.uniform(53);
      const auto from = [&](double least, double most) { return std::vector(2, least + (most - least) * draw); };
      const std::vector<data::ColorJitterOptions> alone{{.brightness = from(0, 2.5)},
                                                        {.contrast = from(0.5, 1.5)},
                                                        {.saturation = from(0.25, 1)},
                                                        {.hue = from(-0.25, 0.25)}};
      expected = applied(data::color_jitter(alone[change]), expected).input;
    }
    Generator generator(seed);
    const data::Transform jitter =
        data::color_jitter({.brightness = 1.5, .contrast = 0.5, .saturation = {0.25, 1}, .hue = 0.25});
    CHECK(identical(jitter({image, image}, generator).input, expected));
  }
}

TEST_CASE("rotation gives torchvision's pictures and masks", "[device]") {
  const StateDict file = test::fixture("transforms");
  const auto check = [&](const std::string& name, double angle, const data::RandomRotationOptions& options) {
    for (const StateDict::Entry& picture : pictures(file)) {
      CAPTURE(name, picture.first);
      const auto [image, mask] =
          applied(data::random_rotation({angle, angle}, options), test::scattered(picture.second), file.at("mask"));
      CHECK(matches(image, file.at(name + '/' + picture.first)));
      CHECK(matches(mask, file.at(name + "/mask")));
    }
  };
  check("nearest", 31, {});
  check("bilinear", -112, {.interpolation = InterpolateMode::Bilinear});
  check("filled", 31, {.interpolation = InterpolateMode::Bilinear, .fill = 1, .mask_fill = 1});
  check("expanded", 200, {.expand = true, .fill = 1, .mask_fill = 1});
  check("upright", 90, {.expand = true});
  check("pivoted", 17, {.expand = true, .center = {3, 2}});

  const Tensor square = full({5, 5}, 3);
  const auto [image, mask] = applied(data::random_rotation({45, 45}, {.fill = 9, .mask_fill = -100}), square, square);
  CHECK(holds(image.select(0, 0), {9, 3, 3, 3, 9}));
  CHECK(holds(mask.select(0, 0), {-100, 3, 3, 3, -100}));
  const double drawn = -80 + 160 * test::PhiloxStream{4}.uniform(53);
  manual_seed(4);
  const Tensor turned = applied(data::random_rotation(80), file.at("image")).input;
  CHECK(identical(turned, applied(data::random_rotation({drawn, drawn}), file.at("image")).input));

  CHECK_REFUSES(data::random_rotation(-5), "degrees", "negative");
  CHECK_REFUSES(data::random_rotation({0, test::inf}), "finite");
  CHECK_REFUSES(data::random_rotation(5, {.interpolation = InterpolateMode::Trilinear}), "Nearest or Bilinear");
  CHECK_REFUSES(data::random_rotation(5, {.center = {1}}), "{x, y}");
  CHECK_REFUSES(applied(data::random_rotation(5, {.fill = 256}), file.at("image")), "uint8", "256");
}

TEST_CASE("resizing by the shorter side keeps the proportions", "[device]") {
  const StateDict file = test::fixture("transforms");
  const Tensor image = file.at("image") / 255;
  const auto [small, mask] = applied(data::resize_shorter_side(5), image, file.at("mask"));
  CHECK(matches(small, file.at("shorter")));
  CHECK(mask.shape() == Shape{5, 7});
  CHECK(
      matches(applied(data::resize_shorter_side(5), image.transpose(1, 2)).input, file.at("shorter").transpose(1, 2)));
  CHECK(matches(applied(data::resize_shorter_side(20, 24), image).input, file.at("bounded")));
  CHECK(applied(data::resize_shorter_side(2, 3), ones({1, 50})).input.shape() == Shape{1, 3});

  CHECK_REFUSES(data::resize_shorter_side(0), "positive");
  CHECK_REFUSES(data::resize_shorter_side(8, 7), "max_size");
  CHECK_REFUSES(applied(data::resize_shorter_side(2), ones({0, 3})), "above 0");
}

TEST_CASE("a random resized crop draws torchvision's boxes, and falls back to its middle one") {
  const StateDict file = test::fixture("transforms");
  CHECK(matches(applied(data::random_resized_crop({4, 6}, {.scale = 2}), file.at("image") / 255).input,
                file.at("fallback")));
  CHECK(
      holds(applied(data::random_resized_crop(1, {.scale = 9, .ratio = 5}), tensor({1.0, 2.0, 7.0}).unsqueeze(1)).input,
            {2}));

  // Enlarged, a mask of the pixels' numbers keeps its first and its last.
  const Tensor places = arange(40 * 60).reshape({40, 60});
  const data::Transform crop = data::random_resized_crop({40, 60});
  constexpr int draws = 1500;
  Generator generator(1);
  Tensor sums = zeros({4});
  for (int draw = 0; draw < draws; ++draw) {
    const Tensor mask = crop({zeros({0, 40, 60}), places}, generator).target;
    const auto first = mask.min().item<int64_t>(), last = mask.max().item<int64_t>();
    sums += tensor({first / 60, first % 60, last / 60 - first / 60 + 1, last % 60 - first % 60 + 1});
  }
  // No side's deviation is above 10, so this is four standard errors.
  CHECK((sums / draws - file.at("boxes")).abs().max().item<double>() < 4 * 10 / std::sqrt(draws));

  CHECK_REFUSES(data::random_resized_crop(4, {.scale = {1, 0.5}}), "scale", "{least, most}");
  CHECK_REFUSES(data::random_resized_crop(4, {.ratio = {0, 1}}), "positive");
}

TEST_CASE("mixup and cutmix give each label the share that its image has", "[device]") {
  const Tensor labels = arange(3, {.device = test::device()});
  // Each image is white in its label's channel, so a channel's mean is that label's share.
  const Tensor images = one_hot(labels).to(DType::Float32).reshape({3, 3, 1, 1}).expand({3, 3, 6, 8}).contiguous();
  Generator generator(2);
  for (const auto& make : {data::mixup, data::cutmix}) {
    std::set<double> shares;
    for (int draw = 0; draw < 8; ++draw) {
      const data::Batch mixed = make({.num_classes = 3})({images, labels, {{"id", labels}}}, generator);
      const double own = mixed.targets.to_vector<double>().front();
      CHECK(holds(mixed.targets, {own, 0, 1 - own, 1 - own, own, 0, 0, 1 - own, own}, 1e-6));
      CHECK(test::close(mixed.inputs.mean({2, 3}), mixed.targets, 1e-6));
      CHECK(identical(mixed.extras.at("id"), labels));
      const auto [twice, probabilities] = make({})(mixed, generator);
      if (make == data::mixup) CHECK(test::close(twice.mean({2, 3}), probabilities, 1e-6));
      CHECK(holds(probabilities.sum(1), {1, 1, 1}, 1e-6));
      shares.insert(own);
    }
    CHECK(shares.size() > 3);
    CHECK(holds(images.mean({2, 3}), {1, 0, 0, 0, 1, 0, 0, 0, 1}));
    CHECK(holds(make({.num_classes = 2})({images.slice(0, 1, 2), labels.slice(0, 1, 2)}, generator).targets, {0, 1},
                1e-6));

    CHECK_REFUSES(make({.alpha = 0}), "alpha");
    CHECK_REFUSES(make({})({images, labels}, generator), "num_classes");
    CHECK_REFUSES(make({.num_classes = 4})({images, ones({3, 3})}, generator), "num_classes is 4", "(3, 3)");
    CHECK_REFUSES(make({.num_classes = 3})({images, images}, generator), "labels of (N)");
    CHECK_REFUSES(make({.num_classes = 3})({images, labels / 2}, generator), "integer labels");
  }
  CHECK_REFUSES(data::mixup({.num_classes = 3})({images.to(DType::UInt8), labels}, generator), "to_float");
  CHECK_REFUSES(data::cutmix({.num_classes = 3})({labels, labels}, generator), "(N, ..., H, W)");
}

TEST_CASE("mixup's shares have the Beta distribution, and cutmix's have torchvision's mean") {
  constexpr int draws = 2000;
  const auto shares = [](const data::BatchTransform& mix) {
    Generator generator(3);
    std::vector<double> own(draws);
    for (double& share : own)
      share = mix({zeros({2, 10, 16}), arange(2)}, generator).targets.to_vector<double>().front();
    return own;
  };
  const double four_errors = 4 * 0.5 / std::sqrt(draws);
  const auto check = [&](double alpha, double place, double share_below) {
    CAPTURE(alpha);
    const Tensor own = tensor(shares(data::mixup({.alpha = alpha, .num_classes = 2})));
    CHECK(std::abs(own.mean().item<double>() - 0.5) < four_errors);
    CHECK(std::abs((own < place).sum().item<double>() / draws - share_below) < four_errors);
  };
  check(1e-4, 1e-3, 0.5);
  check(0.5, 0.25, 1.0 / 3);  // the arcsine law
  check(1, 0.2, 0.2);
  check(2, 0.25, 3.0 / 16 - 2.0 / 64);
  CHECK(std::abs(mean_of(shares(data::cutmix({.alpha = 0.5, .num_classes = 2}))) -
                 test::fixture("transforms").at("cutmix_share").item<double>()) < four_errors / 2);
}
