// The built-in layers other than padding: printed form, options, state and initial weights.

#include <cmath>
#include <numbers>
#include <set>

#include "tests/support/support.hpp"

using namespace hem;
using test::close;
using test::holds;
using test::identical;
using test::printed;

namespace {

Tensor wave(const Shape& shape, double phase) {
  std::vector<double> elements(shape.numel());
  for (double index = 0; double& element : elements) element = std::sin(phase + 0.37 * std::pow(index++, 2));
  return test::values(elements, shape, DType::Float64);
}

// PyTorch's results are filed under its printed form of the layer, so a wrong form finds none.
void check_layer(const StateDict& expected, const std::string& input, nn::Layer&& layer) {
  const std::string form = printed(layer);
  CAPTURE(form);
  REQUIRE(expected.contains(form + " train"));
  layer.to(DType::Float64);
  layer.to(test::device());
  for (double phase = 2; const Tensor& parameter : layer.parameters())
    parameter.detach().copy_(wave(parameter.shape(), phase++));

  const Tensor x = expected.at(input).to(test::device());
  CHECK(close(layer(x), expected.at(form + " train"), 1e-12));
  layer.eval();
  CHECK(close(layer(x), expected.at(form + (expected.contains(form + " eval") ? " eval" : " train")), 1e-12));

  StateDict state = layer.state_dict();
  const std::string prefix = form + " state ";
  for (const auto& [name, value] : expected) {
    if (!name.starts_with(prefix)) continue;
    const std::string key = name.substr(prefix.size());
    CAPTURE(key);
    CHECK(close(state[key], value, 1e-12));
    CHECK(state[key].dtype() == value.dtype());
    state.erase(key);
  }
  CHECK(state.empty());
}

// The mean and the mean square are within five standard errors of those of a normal or flatter distribution.
void check_moments(const Tensor& sample, double mean, double std) {
  const Tensor scaled = (sample.detach().to(DType::Float64) - mean) / std;
  const auto count = static_cast<double>(sample.numel());
  CHECK(std::abs(scaled.mean().item<double>()) < 5 / std::sqrt(count));
  CHECK(std::abs(scaled.pow(2).mean().item<double>() - 1) < 5 * std::sqrt(2 / count));
}

// The sample stays inside the bounds, and comes as near to both as its size makes all but certain.
void check_uniform(const Tensor& sample, double low, double high) {
  check_moments(sample, (low + high) / 2, (high - low) / std::sqrt(12));
  const Tensor share = (sample.detach().to(DType::Float64) - low) / (high - low);
  const double gap = 15 / static_cast<double>(sample.numel());
  for (const double distance : {share.min().item<double>(), 1 - share.max().item<double>()}) {
    CHECK(distance > -1e-6);
    CHECK(distance < gap);
  }
}

void check_normal(const Tensor& sample, double mean, double std) {
  check_moments(sample, mean, std);
  CHECK(abs(sample.detach() - mean).max().item<double>() > 2.5 * std);
}

}  // namespace

TEST_CASE("activation layers print and compute as PyTorch's", "[device]") {
  const StateDict expected = test::fixture("training");
  check_layer(expected, "row", nn::ReLU());
  check_layer(expected, "row", nn::ReLU6());
  check_layer(expected, "row", nn::LeakyReLU());
  check_layer(expected, "row", nn::LeakyReLU(0.2));
  check_layer(expected, "row", nn::ELU());
  check_layer(expected, "row", nn::ELU(0.5));
  check_layer(expected, "row", nn::GELU());
  check_layer(expected, "row", nn::GELU(GeluApproximation::Tanh));
  check_layer(expected, "row", nn::SiLU());
  check_layer(expected, "row", nn::Hardswish());
  check_layer(expected, "row", nn::Hardsigmoid());
  check_layer(expected, "row", nn::Mish());
  check_layer(expected, "row", nn::Softplus());
  check_layer(expected, "row", nn::Softplus(0.5, 2));
  check_layer(expected, "row", nn::PReLU());
  check_layer(expected, "row", nn::PReLU(3));
  check_layer(expected, "row", nn::Tanh());
  check_layer(expected, "row", nn::Sigmoid());
  check_layer(expected, "row", nn::Softmax(0));
  check_layer(expected, "row", nn::LogSoftmax(-1));
  check_layer(expected, "row", nn::Identity());
  check_layer(expected, "line", nn::Flatten(0, 1));
  check_layer(expected, "volume", nn::Flatten());
}

TEST_CASE("Linear and the convolution layers print and compute as PyTorch's", "[device]") {
  const StateDict expected = test::fixture("training");
  check_layer(expected, "row", nn::Linear(3, 2));
  check_layer(expected, "row", nn::Linear(3, 4, {.bias = false}));
  check_layer(expected, "line", nn::Conv1d(4, 2, 2, {.padding = nn::same, .padding_mode = PadMode::Reflect}));
  check_layer(expected, "image", nn::Conv2d(2, 1, 3));
  check_layer(expected, "image",
              nn::Conv2d(2, 4, {3, 2},
                         {.stride = {2, 1},
                          .padding = {0, 1},
                          .dilation = {1, 2},
                          .groups = 2,
                          .bias = false,
                          .padding_mode = PadMode::Circular}));
  check_layer(expected, "volume", nn::Conv3d(2, 1, 2, {.padding = {1, 0, 0}, .padding_mode = PadMode::Replicate}));
  check_layer(expected, "line", nn::ConvTranspose1d(4, 2, 2, {.stride = 2}));
  check_layer(expected, "image",
              nn::ConvTranspose2d(2, 2, 2,
                                  {.stride = {2, 1},
                                   .padding = {2, 1},
                                   .output_padding = {1, 0},
                                   .groups = 2,
                                   .bias = false,
                                   .dilation = {1, 2}}));
  check_layer(expected, "volume", nn::ConvTranspose3d(2, 1, {1, 2, 1}));
}

TEST_CASE("norm layers print, compute and keep statistics as PyTorch's", "[device]") {
  const StateDict expected = test::fixture("training");
  check_layer(expected, "row", nn::BatchNorm1d(3));
  check_layer(expected, "line", nn::BatchNorm1d(4, {.eps = 0.1, .momentum = 0.5, .bias = false}));
  check_layer(expected, "image", nn::BatchNorm2d(2));
  check_layer(expected, "volume", nn::BatchNorm3d(2, {.affine = false, .track_running_stats = false}));
  check_layer(expected, "line",
              nn::InstanceNorm1d(4, {.eps = 0.1, .momentum = 0.5, .affine = true, .track_running_stats = true}));
  check_layer(expected, "image", nn::InstanceNorm2d(2));
  check_layer(expected, "volume", nn::InstanceNorm3d(2, {.affine = true, .bias = false}));
  check_layer(expected, "line", nn::GroupNorm(2, 4));
  check_layer(expected, "line", nn::GroupNorm(1, 4, {.eps = 0.1, .bias = false}));
  check_layer(expected, "line", nn::GroupNorm(4, 4, {.affine = false}));
  check_layer(expected, "row", nn::LayerNorm(3));
  check_layer(expected, "row", nn::LayerNorm(3, {.elementwise_affine = false}));
  check_layer(expected, "line", nn::LayerNorm({4, 3}, {.eps = 0.1, .bias = false}));

  nn::InstanceNorm2d unbatched(2);
  CHECK(close(unbatched(expected.at("image").squeeze(0).to(test::device())),
              expected.at(printed(unbatched) + " train").squeeze(0), 1e-12));
}

TEST_CASE("Embedding picks rows, and its padding row starts as zeros and gets no gradient", "[device]") {
  CHECK(printed(nn::Embedding(10, 3)) == "Embedding(10, 3)");
  check_normal(nn::Embedding(100, 50).weight(), 0, 1);
  nn::Embedding table(3, 2, {.padding_idx = -2});
  CHECK(printed(table) == "Embedding(3, 2, padding_idx=1)");
  CHECK(holds(table.state_dict().at("weight").select(0, 1), {0, 0}));
  table.to(test::device());
  table.weight().detach().copy_(test::values({1, 2, 3, 4, 5, 6}, {3, 2}));
  const Tensor rows = table(test::values({2, 1, 2, 0}, {2, 2}, DType::Int32));
  CHECK(identical(rows, test::values({5, 6, 3, 4, 5, 6, 1, 2}, {2, 2, 2})));
  rows.sum().backward();
  CHECK(holds(table.weight().grad(), {1, 1, 0, 0, 2, 2}));
  CHECK_REFUSES(table(test::values({3}, {1}, DType::Int64)).to_vector<float>(), "embedding", "3 is out of range");
  CHECK_REFUSES(table(test::values({1})), "embedding", "must be integers");
  CHECK_REFUSES(nn::Embedding(3, 2, {.padding_idx = 3}), "padding_idx 3");
  CHECK_REFUSES(nn::Embedding(0, 2), "must be positive");
}

TEST_CASE("channel dropout and stochastic depth draw once for each channel, sample or batch", "[device]") {
  const auto check_draws = [](nn::Dropout&& layer, const Shape& shape, int64_t drawn_axes) {
    CAPTURE(printed(layer), shape);
    const Tensor x = ones(shape, test::on_device()).requires_grad_();
    const Tensor y = layer(x);
    CHECK(identical(grad(y.sum(), {x})[0], y));
    const Tensor groups = y.detach().flatten(drawn_axes).flatten(0, -2);
    CHECK(identical(groups.min(1), groups.max(1)));
    CHECK(((groups == 0) + (groups == 4)).all().item<bool>());
    check_moments(groups.select(1, 0), 1, std::sqrt(3));
    // Neighbours on the last axis with draws are independent.
    const Tensor kept = y.detach().flatten(drawn_axes).select(-1, 0);
    CHECK((kept != kept.roll(1, -1)).any().item<bool>());
    layer.eval();
    CHECK(layer(x).is_same(x));
  };
  check_draws(nn::Dropout1d(0.75), {40, 50, 3}, 2);
  check_draws(nn::Dropout1d(0.75), {2000, 3}, 1);
  check_draws(nn::Dropout3d(0.75), {40, 50, 2, 1, 2}, 2);
  check_draws(nn::Dropout3d(0.75), {2000, 2, 1, 2}, 1);
  check_draws(nn::StochasticDepth(0.75), {2000, 2, 1, 2}, 1);

  nn::StochasticDepth whole(0.5, StochasticDepthMode::Batch);
  CHECK(printed(whole) == "StochasticDepth(p=0.5, mode=batch)");
  std::set<double> sums;
  for (int call = 0; call < 40; ++call) sums.insert(whole(ones({5, 2}, test::on_device())).sum().item<double>());
  CHECK(sums == std::set<double>{0, 20});
  CHECK_REFUSES(dropout1d(ones({2, 2, 2, 2})), "dropout1d", "(N, C, L) or (C, L)");
  CHECK_REFUSES(dropout3d(ones({2, 2, 2})), "dropout3d", "(C, D, H, W)");
  CHECK_REFUSES(stochastic_depth(ones({2}), 1.5), "p must be from 0 to 1");
}

TEST_CASE("pooling and resizing layers print and compute as PyTorch's", "[device]") {
  const StateDict expected = test::fixture("training");
  check_layer(expected, "line", nn::MaxPool1d(2, {.ceil_mode = true}));
  check_layer(expected, "image", nn::MaxPool2d(2));
  check_layer(expected, "line", nn::AdaptiveMaxPool1d(2));
  check_layer(expected, "image", nn::AdaptiveMaxPool2d({3, 2}));
  check_layer(expected, "volume", nn::AdaptiveMaxPool3d(2));
  check_layer(expected, "deep", nn::PixelShuffle(2));
  check_layer(expected, "volume", nn::PixelUnshuffle(2));
  check_layer(expected, "image", nn::Upsample({.size = {6, 4}, .mode = InterpolateMode::Bicubic}));
  check_layer(expected, "image", nn::MaxPool2d({2, 3}, {.stride = {1, 2}, .padding = {0, 1}, .dilation = {2, 1}}));
  check_layer(expected, "volume", nn::MaxPool3d(2, {.stride = 1}));
  check_layer(expected, "line", nn::AvgPool1d(2, {.stride = 1, .padding = 1, .count_include_pad = false}));
  check_layer(expected, "image", nn::AvgPool2d(2));
  check_layer(expected, "image", nn::AvgPool2d({3, 2}, {.stride = 2, .padding = {1, 0}, .ceil_mode = true}));
  check_layer(expected, "volume", nn::AvgPool3d(2, {.padding = 1}));
  check_layer(expected, "line", nn::AdaptiveAvgPool1d(2));
  check_layer(expected, "image", nn::AdaptiveAvgPool2d({3, 2}));
  check_layer(expected, "volume", nn::AdaptiveAvgPool3d(2));
  check_layer(expected, "line", nn::Upsample({.size = 4, .mode = InterpolateMode::Linear}));
  check_layer(expected, "image", nn::Upsample({.scale_factor = 1.5}));
  check_layer(expected, "image",
              nn::Upsample({.size = {3, 7}, .mode = InterpolateMode::Bilinear, .align_corners = true}));
  check_layer(expected, "volume", nn::Upsample({.scale_factor = {1, 1.5, 0.5}, .mode = InterpolateMode::Trilinear}));
}

TEST_CASE("the Dropout layers drop elements or channels in training, and nothing in eval mode", "[device]") {
  manual_seed(1);
  const Tensor x = ones({20, 50, 2, 2}, test::on_device());
  const auto check = [&](nn::Dropout&& layer, bool whole_channels) {
    const Tensor y = layer(x);
    CHECK(holds(y * (y - 4), std::vector<double>(x.numel(), 0)));
    // Five standard errors of a thousand draws.
    CHECK(std::abs((y == 0).to(DType::Float64).mean().item<double>() - 0.75) < 0.07);
    CHECK(static_cast<bool>(identical(y.max({2, 3}), y.min({2, 3}))) == whole_channels);
    CHECK(!identical(layer(x), y));
    layer.eval();
    CHECK(identical(layer(x), x));
  };
  check(nn::Dropout(0.75), false);
  check(nn::Dropout2d(0.75), true);
  CHECK(printed(nn::Dropout()) == "Dropout(p=0.5, inplace=False)");
  CHECK(printed(nn::Dropout2d(0.25)) == "Dropout2d(p=0.25, inplace=False)");
}

TEST_CASE("a norm layer that refuses its input keeps its statistics and its count", "[device]") {
  nn::BatchNorm2d norm(1);
  norm.to(test::device());
  const Tensor single = test::values({3}, {1, 1, 1, 1});
  CHECK_REFUSES(norm(single), "BatchNorm2d", "more than one value");
  CHECK_REFUSES(norm(ones({2, 1, 3}, test::on_device())), "4 axes", "(2, 1, 3)");
  CHECK_REFUSES(norm(ones({2, 3, 1, 1}, test::on_device())), "1 channels", "has 3");
  CHECK(holds(norm.running_mean(), {0}));
  CHECK(holds(norm.running_var(), {1}));
  CHECK(holds(norm.state_dict().at("num_batches_tracked"), {0}));
  norm.eval();
  CHECK(holds(norm(single), {3 / std::sqrt(1 + 1e-5)}, 1e-6));
}

TEST_CASE("layers refuse bad options when they are made") {
  CHECK_REFUSES(nn::Linear(0, 3), "Linear", "positive");
  CHECK_REFUSES(nn::Conv2d(3, 4, 1, {.groups = 2}), "Conv2d", "groups = 2");
  CHECK_REFUSES(nn::Conv2d(1, 1, {3, 3, 3}), "Conv2d", "kernel_size");
  CHECK_REFUSES(nn::ConvTranspose1d(1, 1, 3, {.stride = 0}), "ConvTranspose1d", "stride");
  CHECK_REFUSES(nn::BatchNorm2d(0), "positive");
  CHECK_REFUSES(nn::BatchNorm2d(1, {.eps = -1}), "eps");
  CHECK_REFUSES(nn::InstanceNorm2d(1, {.momentum = 2}), "momentum");
  CHECK_REFUSES(nn::GroupNorm(3, 4), "3 groups", "4 channels");
  CHECK_REFUSES(nn::LayerNorm({2, -1}), "positive");
  CHECK_REFUSES(nn::MaxPool2d(0), "MaxPool2d", "kernel_size");
  CHECK_REFUSES(nn::MaxPool2d(2, {.dilation = 0}), "MaxPool2d", "dilation");
  CHECK_REFUSES(nn::AvgPool1d(2, {.padding = -1}), "AvgPool1d", "padding");
  CHECK_REFUSES(nn::AdaptiveAvgPool3d({1, 1}), "AdaptiveAvgPool3d", "output_size");
  CHECK_REFUSES(nn::Upsample(InterpolateOptions{}), "either");
  CHECK_REFUSES(nn::Upsample({.size = 2, .scale_factor = 2}), "either");
  CHECK_REFUSES(nn::Dropout(1.5), "from 0 to 1");
  CHECK_REFUSES(nn::Dropout2d(test::not_a_number), "from 0 to 1");
}

TEST_CASE("weights and biases start uniform within 1 / sqrt(fan in), and norms as the identity") {
  manual_seed(2);
  const auto check = [](const nn::WeightedLayer& layer, double fan_in) {
    CAPTURE(printed(layer));
    for (const Tensor& start : {layer.weight(), layer.bias()})
      check_uniform(start, -1 / std::sqrt(fan_in), 1 / std::sqrt(fan_in));
  };
  check(nn::Linear(9, 300), 9);
  check(nn::Conv2d(4, 300, {3, 2}, {.groups = 2}), 2 * 3 * 2);
  // PyTorch takes the second axis of the weight, which here counts outputs.
  check(nn::ConvTranspose1d(4, 300, 3, {.groups = 2}), 150 * 3);

  const nn::BatchNorm1d norm(2);
  CHECK(holds(stack({norm.weight(), norm.bias(), norm.running_var(), norm.running_mean()}), {1, 1, 0, 0, 1, 1, 0, 0}));

  manual_seed(3);
  const nn::Linear first(2, 2);
  CHECK(!identical(nn::Linear(2, 2).weight(), first.weight()));
  manual_seed(3);
  CHECK(identical(nn::Linear(2, 2).weight(), first.weight()));
}

TEST_CASE("the initialisers write their distributions into a parameter", "[device]") {
  namespace init = nn::init;
  using std::numbers::sqrt3;
  manual_seed(4);
  const Tensor weight = empty({40, 10, 2, 3}, test::on_device()).requires_grad_();
  const double fan_in = 60;
  const double fan_out = 240;

  CHECK(holds(init::constant_(weight, 0.5), std::vector<double>(2400, 0.5)));
  CHECK(holds(init::zeros_(weight), std::vector<double>(2400, 0)));
  CHECK(holds(init::ones_(weight), std::vector<double>(2400, 1)));
  check_uniform(init::uniform_(weight), 0, 1);
  check_uniform(init::uniform_(weight, -3, 1), -3, 1);
  check_normal(init::normal_(weight), 0, 1);
  check_normal(init::normal_(weight, 2, 0.1), 2, 0.1);

  const double xavier = std::sqrt(2 / (fan_in + fan_out));
  check_uniform(init::xavier_uniform_(weight, 2), -2 * sqrt3 * xavier, 2 * sqrt3 * xavier);
  check_normal(init::xavier_normal_(weight), 0, xavier);
  check_uniform(init::kaiming_uniform_(weight), -std::sqrt(6 / fan_in), std::sqrt(6 / fan_in));
  check_uniform(init::kaiming_uniform_(weight, {.a = std::sqrt(5)}), -1 / std::sqrt(fan_in), 1 / std::sqrt(fan_in));
  check_normal(init::kaiming_normal_(weight, {.mode = init::FanMode::FanOut, .nonlinearity = init::Nonlinearity::Tanh}),
               0, 5 / (3 * std::sqrt(fan_out)));

  CHECK(init::kaiming_normal_(weight).is_same(weight));
  CHECK(weight.is_leaf());
  CHECK(weight.requires_grad());
}

TEST_CASE("trunc_normal_ has the moments of the cut distribution, also far out in a tail", "[device]") {
  manual_seed(5);
  const auto density = [](double z) { return std::exp(-z * z / 2) / std::sqrt(2 * std::numbers::pi); };
  const auto tail = [](double z) { return std::erfc(z / std::numbers::sqrt2) / 2; };
  for (const auto& [from, to] : {std::pair(-2.0, 2.0), {-0.5, 3.0}, {10.0, 10.2}, {-100.0, 100.0}}) {
    const double mass = tail(from) - tail(to);
    const double mean = (density(from) - density(to)) / mass;
    const double std = std::sqrt(1 + (from * density(from) - to * density(to)) / mass - mean * mean);
    for (const double scale : {0.5, -0.5}) {
      const double low = 1 + std::min(scale * from, scale * to);
      const double high = 1 + std::max(scale * from, scale * to);
      CAPTURE(low, high);
      const Tensor sample = nn::init::trunc_normal_(empty({1000}, test::on_device(DType::Float64)), 1, 0.5, low, high);
      check_moments(sample, 1 + scale * mean, 0.5 * std);
      CHECK(sample.min().item<double>() > low);
      CHECK(sample.max().item<double>() < high);
    }
  }
}

TEST_CASE("orthogonal_ gives orthonormal rows or columns, whichever are fewer", "[device]") {
  for (const Shape& shape : {Shape{3, 2, 4}, Shape{7, 3}, Shape{3, 3}}) {
    CAPTURE(shape);
    const Tensor rows = nn::init::orthogonal_(empty(shape, test::on_device(DType::Float64)), 2).flatten(1);
    const Tensor vectors = rows.size(0) == 3 ? rows : rows.transpose(0, 1);
    CHECK(holds(matmul(vectors, vectors.transpose(0, 1)), {4, 0, 0, 0, 4, 0, 0, 0, 4}, 1e-14));
  }
}

TEST_CASE("gains are PyTorch's, and an initialiser that refuses writes nothing") {
  namespace init = nn::init;
  CHECK(init::calculate_gain(init::Nonlinearity::Linear) == 1);
  CHECK(init::calculate_gain(init::Nonlinearity::Sigmoid) == 1);
  CHECK(init::calculate_gain(init::Nonlinearity::Tanh) == 5.0 / 3);
  CHECK(init::calculate_gain(init::Nonlinearity::ReLU) == std::sqrt(2));
  CHECK(std::abs(init::calculate_gain(init::Nonlinearity::LeakyReLU) - 1.4141428569978354) < 1e-15);

  const Tensor bias = ones({2});
  CHECK_REFUSES(init::xavier_uniform_(bias), "(out, in, ...)", "(2,)");
  CHECK_REFUSES(init::kaiming_normal_(bias), "(out, in, ...)");
  CHECK_REFUSES(init::orthogonal_(bias), "(out, in, ...)");
  CHECK_REFUSES(init::uniform_(bias, 1, 0), "low <= high");
  CHECK_REFUSES(init::normal_(bias, 0, -1), "std");
  CHECK_REFUSES(init::trunc_normal_(bias, 0, 1, 2, -2), "low < high");
  CHECK(holds(bias, {1, 1}));
}
