// Freezing. The reference is the eager model in Float64, which other tests hold to PyTorch's numbers.

#include <atomic>
#include <numbers>
#include <thread>

#include "tests/graph/models.hpp"

using namespace hem;
using test::close, test::noise;

namespace {

// All that freezing merges, written in a way that a Sequential would not.
class Block : public nn::Layer {
 public:
  Tensor forward(const Tensor& x) override {
    const Tensor padded = pad_axes(x, {{2, 2, -1, PadMode::Symmetric}, {3, -1, 3, PadMode::Circular}});
    const Tensor sum = norm_(conv_(padded)) * gamma_ + pad(x, {0, 0, 0, -1});
    const Tensor up = clamp(up_norm_(up_(sum * sigmoid(sum))) - 0.25, -0.5, 2);
    const Tensor rows = up.permute({0, 2, 3, 1});
    const Tensor mixed = mix_(rows);
    return rows + back_(mixed * (erf(mixed / std::numbers::sqrt2) + 1) * 0.5);
  }

 private:
  nn::Conv2d& conv_ = register_module("conv", nn::Conv2d(16, 16, 3));
  nn::BatchNorm2d& norm_ = register_module("norm", nn::BatchNorm2d(16));
  Tensor& gamma_ = register_parameter("gamma", randn({16, 1, 1}));
  nn::ConvTranspose2d& up_ =
      register_module("up", nn::ConvTranspose2d(16, 6, 4, {.stride = 2, .padding = 1, .groups = 2}));
  nn::BatchNorm2d& up_norm_ = register_module("up_norm", nn::BatchNorm2d(6));
  nn::Linear& mix_ = register_module("mix", nn::Linear(6, 20));
  nn::Linear& back_ = register_module("back", nn::Linear(20, 6));
};

template <class Model>
Model trained_a_little(Model model, const Shape& input) {
  model.to(test::device());
  for (const Tensor& parameter : model.parameters()) parameter.detach().add_(0.1 * randn_like(parameter));
  model(noise(input) * 2 + 1);
  return model;
}

Tensor exactly(nn::Layer& model, const Tensor& x) {
  nn::Graph copy = nn::trace(model, x).clone();
  copy.eval();
  copy.to(DType::Float64);
  return copy(x.to(DType::Float64));
}

std::vector<std::string> kinds_in(const nn::Frozen& frozen) {
  std::istringstream lines(test::printed(frozen));
  std::vector<std::string> kinds;
  for (std::string line; std::getline(lines, line);) {
    if (const std::size_t start = line.find(" = "); start != std::string::npos)
      kinds.push_back(line.substr(start + 3, line.find('(') - start - 3));
  }
  return kinds;
}

}  // namespace

TEST_CASE("norms, padding, scales, sums and activations go into the convolutions", "[device]") {
  Block model = trained_a_little(Block(), {3, 16, 9, 10});
  const nn::Frozen frozen = nn::freeze(model, noise({1, 16, 9, 10}));
  CHECK(model.is_training());
  if (test::device().is_cpu())
    CHECK(kinds_in(frozen) ==
          std::vector<std::string>{"pad", "conv", "conv_transpose", "permute", "pointwise", "pointwise"});
  for (const Shape& shape : {Shape{1, 16, 9, 10}, Shape{3, 16, 21, 17}, Shape{1, 16, 9, 10}, Shape{1, 16, 9, 10}}) {
    const Tensor x = noise(shape);
    CHECK(close(frozen(x), exactly(model, x), 2e-5));
  }
  CHECK(frozen(noise({0, 16, 9, 10})).shape() == Shape{0, 16, 20, 6});
}

TEST_CASE("a value that has another use is not merged away", "[device]") {
  const Tensor weight = noise({4, 4, 3});
  nn::Lambda model([&](const Tensor& x) {
    const Tensor y = conv1d(x, weight, {}, {.padding = 1});
    const Tensor z = conv1d(y, weight, {}, {.padding = 1});
    return cat({relu(y), y * 2, z + z, 1 - conv1d(x, weight, {}, {.padding = 1}),
                conv1d(x, weight, {}, {.padding = 1}) * arange(4, x.options())});
  });
  const Tensor x = noise({2, 4, 4});
  CHECK(close(nn::freeze(model, x)(x), model(x), 1e-5));
}

TEST_CASE("weights that are packed once serve every method", "[device]") {
  const auto check = [](auto layer, const Shape& sample) {
    layer.to(test::device());
    const nn::Frozen frozen = nn::freeze(layer, noise(sample));
    for (const int64_t batch : {1, 4}) {
      Shape shape = sample;
      shape[0] = batch;
      const Tensor x = noise(shape);
      CAPTURE(layer, shape);
      CHECK(close(frozen(x), exactly(layer, x), 2e-5));
    }
  };
  for (const int64_t side : {3, 14}) {
    check(nn::Conv2d(3, 40, 5, {.stride = 2, .padding = 2}), {1, 3, side, side});
    check(nn::Conv2d(72, 52, 3, {.padding = 1}), {1, 72, side, side});
    check(nn::Conv2d(300, 70, 1), {1, 300, side, side});
    check(nn::Conv2d(20, 20, 3, {.padding = 1, .groups = 20}), {1, 20, side, side});
    check(nn::Conv2d(2, 4, 3, {.padding = 1, .groups = 2}), {1, 2, side, side});
    check(nn::Conv2d(24, 2, 3, {.padding = 1, .padding_mode = PadMode::Reflect}), {1, 24, side, side});
    check(nn::ConvTranspose2d(40, 24, 4, {.stride = 2, .padding = 1}), {1, 40, side, side});
    check(nn::ConvTranspose2d(24, 3, 3), {1, 24, side, side});
  }
  check(nn::Linear(700, 130), {1, 700});
}

TEST_CASE("a frozen model allocates nothing but its result, and never writes to an earlier one", "[device]") {
  Block model = trained_a_little(Block(), {3, 16, 9, 10});
  const Tensor x = noise({1, 16, 9, 10});
  const nn::Frozen frozen = nn::freeze(model, x);
  for (int call = 0; call < 3; ++call) frozen(x);
  const Tensor other = x + 1;
  reset_peak_memory_stats(test::device());
  const int64_t before = memory_stats(test::device()).live_bytes;
  const Tensor y = frozen(x);
  const MemoryStats after = memory_stats(test::device());
  CHECK(after.peak_bytes == after.live_bytes);
  CHECK(after.live_bytes - before <= y.numel() * 4 * 9 / 8);
  const Tensor kept = y.clone();
  frozen(other);
  CHECK(test::identical(y, kept));
}

TEST_CASE("several threads call one frozen model, with more shapes than it keeps plans for", "[device]") {
  nn::Sequential model = trained_a_little(
      nn::Sequential(nn::Conv1d(2, 8, 3), nn::BatchNorm1d(8), nn::ReLU(), nn::Conv1d(8, 1, 1)), {4, 2, 9});
  model.eval();
  std::vector<Tensor> inputs, wanted;
  for (int64_t batch = 1; batch <= 20; ++batch)
    wanted.push_back(model(inputs.emplace_back(noise({batch, 2, 9}))).detach());
  const nn::Frozen frozen = nn::freeze(model, inputs.front());
  std::atomic<int> wrong = 0;
  {
    std::vector<std::jthread> threads(4);
    for (std::jthread& thread : threads) {
      thread = std::jthread([&] {
        for (std::size_t call = 0; call < 60; ++call)
          wrong += close(frozen(inputs[call / 3]), wanted[call / 3], 1e-5) ? 0 : 1;
      });
    }
  }
  CHECK(wrong == 0);
}

TEST_CASE("a frozen model draws new random numbers in each call", "[device]") {
  nn::Lambda model([](const Tensor& x) { return x + randn_like(x); });
  const Tensor x = noise({2, 5});
  const nn::Frozen frozen = nn::freeze(model, x);
  manual_seed(3);
  const Tensor wanted = stack({model(x), model(x), model(x)});
  manual_seed(3);
  CHECK(test::identical(stack({frozen(x), frozen(x), frozen(x)}), wanted));
}

TEST_CASE("a frozen model runs inside a captured step", "[gpu]") {
  nn::Conv1d model = trained_a_little(nn::Conv1d(2, 3, 3), {1, 2, 5});
  const nn::Frozen teacher = nn::freeze(model, noise({1, 2, 5}));
  auto step = capture(test::device(), [&](const Tensor& x) { return teacher(x) * 2; });
  for (int call = 0; call < 4; ++call) {
    const Tensor x = noise({2, 2, 5});
    CHECK(close(step(x), model(x) * 2, 1e-5));
  }
}
