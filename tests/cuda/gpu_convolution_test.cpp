// Which way a GPU takes through a convolution, and what that costs in copies and memory.

#include "tests/support/support.hpp"

using namespace hem;
using test::holds;
using test::values;

namespace {

bool mentions(const Profiler& profiler, const std::string& op) {
  return std::ranges::any_of(profiler.rows(), [&](const ProfileRow& row) { return row.op.starts_with(op); });
}

Tensor whole_numbers(const Shape& shape, Generator& generator) {
  return randint(-3, 4, shape, {}, generator).to(DType::Float32);
}

// Gives the model whole weights, and compares its output and all its gradients with those that the CPU finds in
// Float64.
void check_against_cpu(nn::Sequential model, const Shape& shape, DType dtype = DType::Float32, double tolerance = 0) {
  CAPTURE(model, shape, dtype);
  Generator generator(1);
  for (const Tensor& parameter : model.parameters())
    parameter.detach().copy_(whole_numbers(parameter.shape(), generator));
  const Tensor x = whole_numbers(shape, generator);
  const auto passes = [&](Device device, DType type) {
    model.to(device);
    model.to(type);
    std::vector<Tensor> leaves = model.parameters();
    leaves.push_back(x.to(device).to(type).detach().requires_grad_());
    const Tensor y = model(leaves.back());
    Generator same(2);
    Gradients results = grad(y, leaves, {whole_numbers(y.shape(), same).to(device)});
    results.push_back(y);
    const NoGrad no_grad;  // any activation is then a part of the convolution
    results.push_back(model(leaves.back()));
    return results;
  };
  const Gradients expected = passes(Device::cpu(), DType::Float64);
  const Gradients found = passes(test::device(), dtype);
  for (std::size_t i = 0; i < found.size(); ++i) CHECK(test::close(found[i], expected[i], tolerance));
}

}  // namespace

TEST_CASE("cuDNN takes all three passes of an ordinary convolution", "[gpu]") {
  const cuda::Settings before = cuda::settings();
  for (const bool tf32 : {false, true}) {
    const Tensor x = ones({2, 32, 8, 8}, test::on_device()).requires_grad_();
    const Tensor weight = ones({32, 32, 3, 3}, test::on_device()).requires_grad_();
    cuda::set_settings({.tf32_convolution = tf32});
    const Profiler profiler(test::device());
    conv2d(x, weight, {}, {.padding = 1}).sum().backward();
    CHECK(test::printed(profiler).find("declined by cuDNN") == std::string::npos);
    CHECK(holds(weight.grad().max(), {128}));
  }
  cuda::set_settings(before);
}

TEST_CASE("what cuDNN declines, or wants too much memory for, is convolved without it", "[gpu]") {
  const bool must_decline = describe(test::device()).find("stand-in") != std::string::npos;
  for (const nn::ConvOptions& options : {nn::ConvOptions{.groups = 3}, {.dilation = 3}, {.stride = 7}}) {
    for (const DType dtype : {DType::Float32, DType::Float64}) {
      cuda::set_settings({.tf32_convolution = false});
      const Profiler profiler(test::device());
      check_against_cpu(nn::Sequential(nn::ReflectionPad1d(1), nn::Conv1d(24, 24, 3, options), nn::ReLU()), {2, 24, 20},
                        dtype);
      // Float64 is never offered to it.
      if (must_decline || dtype == DType::Float64)
        CHECK(mentions(profiler, "declined by cuDNN") == (dtype == DType::Float32));
    }
  }
}

TEST_CASE("each algorithm applies the fill value, the bias and the activation", "[gpu]") {
  const auto check = [](const auto& make, double tolerance) {
    for (const auto& [in, out, groups] : {std::array{3, 10, 1}, {10, 3, 1}, {8, 12, 1}, {6, 6, 6}, {6, 9, 3}}) {
      check_against_cpu(
          nn::Sequential(nn::ConstantPad2d({2, 0, -1, 1}, 2), nn::Conv2d(in, out, 2, {.groups = groups}), make()),
          {2, in, 4, 5}, DType::Float32, tolerance);
      check_against_cpu(
          nn::Sequential(nn::ConvTranspose1d(in, out, 3, {.stride = 2, .padding = 1, .groups = groups}), make()),
          {2, in, 5}, DType::Float32, tolerance);
    }
  };
  check([] { return nn::ReLU(); }, 0);
  check([] { return nn::ReLU6(); }, 0);
  check([] { return nn::LeakyReLU(0.5); }, 0);
  check([] { return nn::SiLU(); }, 1e-5);
}

TEST_CASE("a training step reorders no weight, gradient or first layer's input", "[gpu]") {
  nn::Sequential model(nn::ReflectionPad2d(1), nn::Conv2d(3, 8, 3), nn::ReLU(), nn::Conv2d(8, 16, 3, {.padding = 1}),
                       nn::weight_norm(nn::Conv2d(16, 16, 3, {.groups = 4})), nn::ConvTranspose2d(16, 8, 2),
                       nn::Conv2d(8, 1, 3));
  model.to(test::device());
  optim::SGD optimizer(model.parameters(), {.lr = 0.01, .momentum = 0.9});
  const Tensor x = ones({2, 3, 6, 6}, test::on_device());
  const Tensor upstream = ones({2, 1, 3, 3}, test::on_device());
  const Profiler profiler(test::device());
  model(x).backward(upstream);
  optimizer.step();
  INFO(profiler);
  for (const Tensor& tensor : model.parameters()) {
    if (tensor.dim() == 4 && tensor.size(3) > 1) CHECK(!mentions(profiler, "copy " + test::printed(tensor.shape())));
  }
  CHECK(!mentions(profiler, "copy " + test::printed(x.shape())));
}

TEST_CASE("weights keep their values on a GPU, and come back row-major", "[gpu]") {
  nn::Sequential model(nn::Conv2d(3, 4, 2), nn::ConvTranspose2d(4, 2, 3));
  model(ones({1, 3, 4, 4})).sum().backward();
  const StateDict before = model.state_dict().clone();
  const Tensor slope = model.parameters()[0].grad().clone();
  for (const Device device : {test::device(), Device::cpu()}) {
    model.to(device);
    for (const auto& [name, tensor] : model.state_dict()) CHECK(test::identical(tensor, before.at(name)));
    CHECK(test::identical(model.parameters()[0].grad(), slope));
  }
  for (const Tensor& parameter : model.parameters())
    CHECK((parameter.is_contiguous() && parameter.grad().is_contiguous()));
}

TEST_CASE("a convolution too large for one im2col is the sum of its images", "[large]") {
  for (const DType dtype : {DType::Float32, DType::Float64}) {
    const Tensor scales = values({1, 2, 3}, {3, 1, 1, 1}, dtype);
    const Tensor x = (ones({3, 1, 1031, 207}, scales.options()) * scales).requires_grad_();
    const Tensor weight = ones({1, 1, 8, 8}, scales.options()).requires_grad_();
    const Tensor y = conv2d(x, weight);
    const Gradients grads = grad(y, {x, weight}, {ones_like(y) * scales});
    CHECK(holds((y - 64 * scales).abs().max(), {0}));
    CHECK(holds(grads[0].select(3, 100).select(2, 100).select(1, 0), {64, 128, 192}));
    CHECK(holds(grads[1], std::vector<double>(64, 14.0 * 1024 * 200)));
  }
}

TEST_CASE("one large volume is unfolded in parts", "[large]") {
  // Unfolded whole, it would take 378 MB.
  reset_peak_memory_stats(test::device());
  check_against_cpu(nn::Sequential(nn::Conv3d(
                        2, 1, 5, {.stride = {2, 1, 1}, .padding = {0, 2, 2}, .padding_mode = PadMode::Circular})),
                    {1, 2, 77, 73, 70}, DType::Float64);
  CHECK(memory_stats(test::device()).peak_bytes < 320'000'000);
}
