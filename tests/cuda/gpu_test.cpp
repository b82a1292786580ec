// What only a GPU has: its errors, its settings, and kernels that take many elements to a thread.

#include <future>

#include "tests/support/support.hpp"

using namespace hem;
using test::holds;
using test::values;

TEST_CASE("a GPU refuses mixed devices, and trains on nothing after a bad label", "[gpu]") {
  const Tensor weight = values({1, 2}, {1, 2}).requires_grad_();
  CHECK_REFUSES(weight + ones({2}), "cuda", "cpu");
  CHECK_REFUSES(weight.to(Device::cuda(cuda_device_count())), "numbered 0 to");
  if (cuda_device_count() > 1) CHECK_REFUSES(weight + weight.to(Device::cuda(1)), "cuda:0", "cuda:1");
  optim::SGD optimizer({weight}, {.lr = 1, .weight_decay = 1});
  const Tensor label = values({5}, {1}, DType::Int64);
  cross_entropy(weight, label).backward();
  optimizer.step();
  CHECK_REFUSES(synchronize(test::device()), "5 is out of range");
  CHECK(holds(weight, {1, 2}));
}

TEST_CASE("a GPU that runs out of memory empties its cache, throws, and goes on", "[gpu]") {
  const Tensor kept = ones({1000}, test::on_device()) + 1;
  const int64_t live = memory_stats(test::device()).live_bytes;
  CHECK_REFUSES(empty({int64_t{1} << 40}, test::on_device()), "out of memory on cuda");
  CHECK(memory_stats(test::device()).cached_bytes == 0);
  CHECK(memory_stats(test::device()).live_bytes == live);
  CHECK(holds(kept.sum(), {2000}));
}

TEST_CASE("TF32 is on for convolution and off for matmul, and each has its switch", "[gpu]") {
  CHECK(cuda::Settings().tf32_convolution);
  CHECK(!cuda::Settings().tf32_matmul);
  // Float32 holds every partial sum of this number exactly, and TF32 rounds it to 1. A card may pass TF32 over.
  const double fine = 1 + 0x1p-13;
  const Tensor x = full({8, 64, 16, 16}, fine, test::on_device());
  const Tensor weight = ones({64, 64, 3, 3}, test::on_device());
  const auto convolved = [&] { return conv2d(x, weight).max().item<double>() / 576; };
  const auto multiplied = [&] {
    return matmul(x.reshape({-1, 64}), weight.reshape({64, -1})).max().item<double>() / 64;
  };
  const bool must_round = describe(test::device()).find("stand-in") != std::string::npos;
  const auto is_tf32 = [&](double result) { return result == 1 || (result == fine && !must_round); };

  const cuda::Settings before = cuda::settings();
  for (const bool cudnn : {false, true}) {
    cuda::set_settings({.cudnn = cudnn});
    CHECK(is_tf32(convolved()));
    CHECK(multiplied() == fine);
    cuda::set_settings({.tf32_convolution = false, .tf32_matmul = true, .cudnn = cudnn});
    CHECK(convolved() == fine);
    CHECK(is_tf32(multiplied()));
  }
  cuda::set_settings(before);
}

TEST_CASE("a multiply and an add are rounded apart, as on the host", "[device]") {
  // Fused, ten times the double nearest to 0.1 would exceed 1 by 2^-54.
  CHECK(holds(arange(-1, 1, 0.1, test::on_device(DType::Float64)).select(0, 10), {0}));
}

TEST_CASE("a replay and another thread's products leave each other's sums alone", "[gpu]") {
  const Tensor a = ones({8, 512}, test::on_device());
  const Tensor twice = 2 * a;
  auto step = capture(test::device(), [&] { return matmul(a, a.transpose(0, 1)); });
  Tensor error = abs(step() - step());
  Tensor multiplied = zeros_like(error);
  std::future<void> other = std::async(std::launch::async, [&] {
    for (int i = 0; i < 100; ++i) multiplied += matmul(twice, twice.transpose(0, 1));
  });
  while (other.wait_for(std::chrono::seconds(0)) != std::future_status::ready) error += abs(step() - 512);
  other.get();
  CHECK(holds(error.max(), {0}));
  CHECK(holds(multiplied, std::vector<double>(64, 400 * 512)));
}

TEST_CASE("vectorized kernels agree with the CPU at any alignment and number of planes", "[gpu]") {
  manual_seed(4);
  const std::vector<std::function<Tensor(const Tensor&)>> ops{
      [](const Tensor& x) { return pad(x, {2, 1, -1, 3}, PadMode::Reflect); },
      [](const Tensor& x) { return pad(x, {0, 0, 1, 1}, PadMode::Constant, 2.5); },
      [](const Tensor& x) { return pad(x, {0, 0, 0, 0, 1, 2, 1, 0}, PadMode::Replicate); },
      [](const Tensor& x) { return x * x.slice(1, 0, 1) + x.slice(3, 0, 1) - x.select(0, 0); },
      [](const Tensor& x) { return tanh(x.slice(1, 4).slice(3, 1)); },
      [](const Tensor& x) { return max_pool2d(x, 3, {.stride = 2, .padding = 1}); },
      [](const Tensor& x) { return batch_norm(x, {}) + group_norm(x, 2); }};
  for (const int64_t batch : {1, 5, 19}) {
    for (const int64_t skipped : {0, 1, 4}) {
      const Tensor flat = randn({skipped + batch * 8 * 5 * 4});
      for (std::size_t op = 0; op < 2 * ops.size(); ++op) {
        CAPTURE(batch, skipped, op);
        const auto passes = [&](Device device) {
          const Tensor leaf = flat.to(device).detach().requires_grad_();
          const Tensor rest = leaf.slice(0, skipped);
          const Tensor y = ops[op / 2](op % 2 == 0 ? rest.reshape({batch, 8, 5, 4})
                                                   : rest.reshape({batch, 5, 4, 8}).permute({0, 3, 1, 2}));
          Generator generator(1);
          return std::pair(y, grad(y, {leaf}, {test::channels_last(randn_like(y, generator))})[0]);
        };
        const auto [y, slope] = passes(test::device());
        const auto [expected_y, expected_slope] = passes(Device::cpu());
        CHECK(test::close(y, expected_y, 1e-5));
        CHECK(test::close(slope, expected_slope, 1e-5));
      }
    }
  }
}

TEST_CASE("an optimizer steps many parameters of mixed sizes and dtypes, each by its own count", "[device]") {
  std::vector<Tensor> parameters;
  parameters.reserve(150);
  for (int64_t i = 0; i < 150; ++i)
    parameters.push_back(
        zeros({i % 7 * 50}, test::on_device(i == 9 ? DType::Float64 : DType::Float32)).requires_grad_());
  optim::SGD optimizer(parameters, {.lr = 1, .momentum = 0.5, .dampening = 0.5});
  for (int step = 0; step < 2; ++step) {
    for (int64_t i = 0; i < 150; ++i)
      parameters[i].set_grad(step == 0 && i % 3 == 0 ? Tensor() : full_like(parameters[i], i));
    optimizer.step();
  }
  // The first step is not dampened, and the second averages two equal gradients.
  for (int64_t i = 0; i < 150; ++i)
    CHECK(holds(parameters[i], std::vector<double>(i % 7 * 50, static_cast<double>(i % 3 == 0 ? -i : -2 * i))));
}
