// Each method of the CPU's convolutions, forced in turn. The expected values are sums of products over the taps, in
// Float64 and with no convolution.

#include <random>
#include <set>

#include "autograd/src/op.hpp"
#include "autograd/src/ops/fused.hpp"
#include "cpu/src/convolution/plan.hpp"
#include "tests/support/support.hpp"
#include "tests/support/threads.hpp"

using namespace hem;
using detail::cpu::ForcedMethod;

namespace {

struct Case {
  Shape input;  // with two spatial axes
  int64_t outputs;
  Shape kernel;
  Shape stride{1, 1};
  Shape dilation{1, 1};
  int64_t groups = 1;
  Shape amounts{1, 1, 1, 1};  // before and after, for the height and then the width
  PadMode mode = PadMode::Constant;
  double fill = 0;

  std::vector<AxisPad> pads() const { return {{2, amounts[0], amounts[1], mode}, {3, amounts[2], amounts[3], mode}}; }
  nn::Sequential model() const {
    const auto both = [](const Shape& sizes) { return Ints{sizes[0], sizes[1]}; };
    return nn::Sequential(nn::Pad(pads(), fill),
                          nn::Conv2d(input[1], outputs, both(kernel),
                                     {.stride = both(stride), .dilation = both(dilation), .groups = groups}));
  }
};

std::ostream& operator<<(std::ostream& stream, const Case& c) {
  return stream << c.input << " to " << c.outputs << " in " << c.groups << " groups, kernel " << c.kernel << ", stride "
                << c.stride << ", dilation " << c.dilation << ", " << c.mode << c.amounts << ", fill " << c.fill;
}

Tensor by_taps(const Case& c, const Tensor& x, const Tensor& weight, const Tensor& bias) {
  const Tensor padded = pad_axes(x, c.pads(), c.fill);
  const auto under_tap = [&](const Tensor& from, int64_t axis, int64_t tap) {
    const int64_t after = (c.kernel[axis] - 1 - tap) * c.dilation[axis];
    return from.slice(axis + 2, tap * c.dilation[axis], from.size(axis + 2) - after, c.stride[axis]);
  };
  Tensor sum = bias.reshape({-1, 1, 1});
  for (int64_t h = 0; h < c.kernel[0]; ++h) {
    for (int64_t w = 0; w < c.kernel[1]; ++w) {
      const Tensor pixels = under_tap(under_tap(padded, 0, h), 1, w);
      const Tensor factors = weight.select(3, w).select(2, h).reshape({c.groups, -1, weight.size(1)});
      sum = sum + matmul(factors, pixels.reshape({x.size(0), c.groups, weight.size(1), -1}))
                      .reshape({x.size(0), -1, pixels.size(2), pixels.size(3)});
    }
  }
  return sum;
}

// The gradients of the leaves, and then the output.
std::vector<Tensor> passes(const Tensor& y, const std::vector<Tensor>& leaves) {
  Generator generator(1);
  std::vector<Tensor> results = grad(y, leaves, {randn(y.shape(), {}, generator).to(y.dtype())});
  results.push_back(y);
  return results;
}

const std::vector<std::string> method_names{
    "indirect",         "narrow indirect",       "staged",           "narrow staged",
    "swapped staged",   "swapped narrow staged", "depthwise",        "widened depthwise",
    "Winograd F(4, 3)", "Winograd F(4x4, 3x3)",  "Winograd F(4, 2)", "Winograd F(4x4, 2x2)",
    "Winograd F(2, 5)", "Winograd F(2x2, 5x5)"};

std::set<std::string> methods_used(const Profiler& profiler) {
  std::set<std::string> names;
  for (const ProductRow& row : profiler.products()) names.insert(row.algorithm);
  return names;
}

void check(const Case& c, const std::vector<std::string>& methods, const std::vector<int>& thread_counts = {}) {
  nn::Sequential model = c.model();
  std::vector<Tensor> leaves = model.parameters();
  leaves.push_back(randn(c.input).requires_grad_());
  std::vector<Tensor> precise = leaves;
  for (Tensor& leaf : precise) leaf = leaf.detach().to(DType::Float64).requires_grad_();
  const std::vector<Tensor> expected = passes(by_taps(c, precise[2], precise[0], precise[1]), precise);
  for (const std::string& method : methods) {
    const ForcedMethod forced(method);
    const std::vector<Tensor> found = passes(model(leaves[2]), leaves);
    INFO(method << ": " << c);
    for (std::size_t i = 0; i < found.size(); ++i) CHECK(test::close(found[i], expected[i], 1e-5));
    for (const int count : thread_counts) {
      const test::Threads threads(count);
      const std::vector<Tensor> again = passes(model(leaves[2]), leaves);
      for (std::size_t i = 0; i < found.size(); ++i) CHECK(test::identical(again[i], found[i]));
    }
  }
}

// A shape that the method can run on any instruction set.
Case case_for(const std::string& method) {
  if (method == "depthwise") return {.input = {2, 19, 9, 11}, .outputs = 19, .kernel = {3, 5}, .groups = 19};
  if (method == "widened depthwise") return {.input = {2, 2, 9, 11}, .outputs = 2, .kernel = {3, 5}, .groups = 2};
  if (method.starts_with("swapped") || method.starts_with("narrow"))
    return {.input = {2, 3, 9, 11}, .outputs = 2, .kernel = {3, 4}};
  const int64_t taps = method.starts_with("Winograd") ? method[method.size() - 2] - '0' : 3;
  return {.input = {2, 17, 9, 11}, .outputs = 21, .kernel = {taps, taps}};
}

}  // namespace

TEST_CASE("each method is right in float32 for every mode, crop and fill", "[device]") {
  if (!test::device().is_cpu()) return;
  manual_seed(1);
  using enum PadMode;
  for (const std::string& method : method_names) {
    Case c = case_for(method);
    for (const auto& [mode, fill] :
         {std::pair{Constant, 0.0}, {Constant, -2.5}, {Reflect, 0}, {Replicate, 0}, {Circular, 0}, {Symmetric, 0}}) {
      for (const Shape& amounts : {Shape{1, 2, 3, 0}, Shape{-1, 2, 2, -3}}) {
        c.mode = mode;
        c.fill = fill;
        c.amounts = amounts;
        check(c, {method});
      }
    }
  }
}

TEST_CASE("each method is right when frozen, also where its weights come in several slabs", "[device]") {
  if (!test::device().is_cpu()) return;
  manual_seed(14);
  const NoGrad no_grad;
  const auto check_frozen = [](const Case& c, const std::string& method) {
    nn::Sequential model = c.model();
    const Tensor x = randn(c.input);
    const auto precise = [&](int index) { return model.parameters()[index].to(DType::Float64); };
    const ForcedMethod forced(method);
    const auto on_threads = [&](int count) {
      const test::Threads threads(count);
      return nn::freeze(model, x)(x);
    };
    const Tensor found = on_threads(1);
    INFO(method << ": " << c);
    CHECK(test::close(found, by_taps(c, x.to(DType::Float64), precise(0), precise(1)), 1e-5));
    CHECK(test::identical(on_threads(3), found));
  };
  for (const std::string& method : method_names) check_frozen(case_for(method), method);
  for (const char* method : {"staged", "indirect"})
    check_frozen({.input = {1, 700, 3, 5}, .outputs = 70, .kernel = {3, 4}, .mode = PadMode::Reflect}, method);
  check_frozen({.input = {1, 1600, 3, 5}, .outputs = 70, .kernel = {1, 1}, .amounts = {0, 0, 0, 0}}, "pointwise");
}

TEST_CASE("a forced method runs, also with a fill value, and the profiler names it", "[device]") {
  if (!test::device().is_cpu()) return;
  for (const std::string& method : method_names) {
    Case c = case_for(method);
    c.fill = method.ends_with("indirect") ? 0 : 1;
    nn::Sequential model = c.model();
    const ForcedMethod forced(method);
    const Tensor x = randn(c.input).requires_grad_();
    const Tensor y = model(x).sum();
    const Profiler profiler;
    method.starts_with("swapped") ? grad(y, {x})[0] : model(x);
    CHECK(methods_used(profiler) == std::set{method});
  }
}

TEST_CASE("each method is right for random kernels, strides, dilations and groups", "[device]") {
  if (!test::device().is_cpu()) return;
  manual_seed(2);
  std::mt19937 engine(2);
  const auto dice = [&](int64_t low, int64_t high) { return low + static_cast<int64_t>(engine() % (high - low + 1)); };
  for (int round = 0; round < 24; ++round) {
    const int64_t groups = round % 3 == 0 ? dice(2, 20) : dice(1, 2);
    const auto channels = [&] { return groups * (round % 3 == 0 ? 1 : round % 3 == 1 ? dice(1, 8) : dice(16, 35)); };
    Case c{.input = {dice(1, 3), channels(), 0, 0},
           .outputs = channels(),
           .kernel = {dice(1, 5), dice(1, 9)},
           .groups = groups,
           .mode = static_cast<PadMode>(dice(0, 4))};
    for (int64_t axis = 0; axis < 2; ++axis) {
      c.stride[axis] = dice(1, 3);
      c.dilation[axis] = dice(0, 3) == 0 ? dice(2, 3) : 1;
      c.input[axis + 2] = (c.kernel[axis] - 1) * c.dilation[axis] + dice(1, 12);
      for (const int64_t side : {0, 1}) c.amounts[2 * axis + side] = dice(0, 3);
    }
    check(c, method_names);
  }
}

TEST_CASE("each method is right on axes of a few pixels, which a stride may leave unread", "[device]") {
  if (!test::device().is_cpu()) return;
  manual_seed(8);
  for (int choice = 0; choice < 4 * 4 * 3 * 3; ++choice) {
    const int64_t height = 1 + choice % 4, width = 1 + choice / 4 % 4;
    const int64_t kernel = 1 + choice / 16 % 3, stride = 1 + choice / 48;
    const int64_t after = kernel - 1;
    for (const int64_t groups : {1, 12}) {
      check({.input = {3, 12, height, width},
             .outputs = 12,
             .kernel = {kernel, kernel},
             .stride = {stride, stride},
             .groups = groups,
             .amounts = {0, after, after, 0}},
            groups == 1 ? std::vector<std::string>{"indirect", "staged", "Winograd F(4x4, 2x2)"}
                        : std::vector<std::string>{"depthwise", "narrow staged"});
    }
  }
}

TEST_CASE("a group of one input channel is widened for any multiplier and batch", "[device]") {
  if (!test::device().is_cpu()) return;
  manual_seed(9);
  for (const int64_t batch : {1, 6, 7}) {
    for (const auto& [groups, multiplier] : {std::pair{1, 1}, {1, 3}, {3, 1}, {2, 2}, {11, 3}}) {
      check({.input = {batch, groups, 8, 13},
             .outputs = int64_t{groups} * multiplier,
             .kernel = {2, 5},
             .stride = {1, multiplier},
             .groups = groups,
             .mode = batch == 6 ? PadMode::Reflect : PadMode::Constant,
             .fill = batch == 7 ? 2.0 : 0.0},
            {"widened depthwise"}, {1, 3});
    }
  }
}

TEST_CASE("a depthwise convolution cuts a long line, so that its sums stay accurate", "[device]") {
  if (!test::device().is_cpu()) return;
  manual_seed(14);
  check({.input = {1, 19, 2, 2100},
         .outputs = 19,
         .kernel = {2, 5},
         .stride = {1, 2},
         .groups = 19,
         .mode = PadMode::Circular},
        {"depthwise"}, {1, 3});
  const Tensor weight = ones({2, 1, 3}, {.requires_grad = true});
  const Tensor y = conv1d(full({1, 2, 300002}, 0.1), weight, {}, {.groups = 2});
  CHECK(test::close(grad(y.sum(), {weight})[0], full({2, 1, 3}, 30000.0), 1e-5));
}

TEST_CASE("the weight gradient of one tap is right in place, copied and swapped", "[device]") {
  if (!test::device().is_cpu()) return;
  manual_seed(10);
  for (const int64_t side : {3, 23}) {
    for (const auto& [inputs, outputs] : {std::pair{48, 80}, {37, 150}, {512, 16}, {32, 512}}) {
      check({.input = {3, inputs, side, side}, .outputs = outputs, .kernel = {1, 1}, .amounts = {0, 0, 0, 0}},
            {"staged", "swapped staged"}, {1, 3});
    }
  }
}

TEST_CASE("a weight gradient skips lines of zero padding, even all that a row of the filter sees", "[device]") {
  if (!test::device().is_cpu()) return;
  manual_seed(11);
  for (const int64_t reach : {1, 3, 8}) {
    check({.input = {9, 40, 6, 7},
           .outputs = 24,
           .kernel = {3, 3},
           .dilation = {reach, 2},
           .amounts = {reach, reach, 2, 1}},
          {"staged"}, {1, 3});
  }
}

TEST_CASE("wide padding is staged for one image at a time") {
  const Tensor x = ones({64, 4, 2, 2}), weight = ones({20, 4, 3, 3}, {.requires_grad = true});
  const Tensor y = conv2d(x, weight, {}, {.padding = 200, .dilation = 200}).sum();
  reset_peak_memory_stats();
  const int64_t before = memory_stats().live_bytes;
  const Tensor found = grad(y, {weight})[0];
  CHECK(memory_stats().peak_bytes - before < int64_t{get_num_threads()} * (4 << 20));
  CHECK(test::holds(found.select(0, 0).select(0, 0), {0, 0, 0, 0, 256, 0, 0, 0, 0}));
}

TEST_CASE("blocks, slabs and chunks give the right values, and the same bits on any number of threads", "[device]") {
  if (!test::device().is_cpu()) return;
  manual_seed(3);
  const std::vector<int> threads{1, 5};
  check({.input = {3, 150, 5, 4}, .outputs = 140, .kernel = {3, 3}}, {"indirect", "staged", "Winograd F(4x4, 3x3)"},
        threads);
  check({.input = {3, 16, 61, 58}, .outputs = 20, .kernel = {4, 4}, .stride = {2, 2}, .mode = PadMode::Circular},
        {"indirect", "staged", "Winograd F(4x4, 2x2)", "Winograd F(4, 2)"}, threads);
  check({.input = {5, 300, 17, 15}, .outputs = 70, .kernel = {1, 1}, .amounts = {0, 0, 0, 0}}, {"indirect", "staged"},
        threads);
  check({.input = {3, 40, 20, 21}, .outputs = 40, .kernel = {3, 7}, .groups = 40, .mode = PadMode::Reflect},
        {"depthwise"}, threads);
  for (const int64_t members : {2, 4, 8}) {
    check({.input = {2, 40, 9, 21},
           .outputs = 40,
           .kernel = {3, 5},
           .stride = {1, members / 2},
           .groups = 40 / members,
           .fill = 2},
          {"depthwise"}, threads);
  }
  check({.input = {3, 20, 30, 31}, .outputs = 3, .kernel = {3, 3}}, {"narrow indirect", "narrow staged"}, threads);
}

TEST_CASE("each method's epilogue adds the bias and the residual, and then activates", "[device]") {
  manual_seed(4);
  using detail::array_of;
  for (const std::string& method : method_names) {
    const Case c = case_for(method);
    detail::Convolution conv{
        .window = {.batch = c.input[0], .channels = c.input[1]}, .out_channels = c.outputs, .groups = c.groups};
    Shape output{c.input[0], c.outputs};
    for (int64_t axis = 0; axis < 2; ++axis) {
      const int64_t size = c.input[axis + 2];
      output.push_back(size + 3 - c.kernel[axis]);
      conv.window.axes[axis + 1] = {
          .map = detail::AxisMap::constant(size, size + 2, 1), .kernel = c.kernel[axis], .out = output[axis + 2]};
    }
    const auto random = [](const Shape& shape) { return randn(shape, test::on_device()); };
    const Tensor weight = random({c.outputs, c.input[1] / c.groups, c.kernel[0], c.kernel[1]});
    const Tensor x = test::channels_last(random(c.input)), y = test::channels_last(random(output));
    const Tensor precise = x.to(DType::Float64).requires_grad_();
    const Tensor sums = by_taps(c, precise, weight.to(DType::Float64), zeros({c.outputs}, precise.options()));
    const ForcedMethod forced(method);
    for (const bool forward : {true, false}) {
      const Tensor& residual = forward ? y : x;
      const Tensor bias = random({residual.size(1)});
      const detail::Epilogue epilogue{array_of(bias),
                                      array_of(residual),
                                      {{.forward = detail::MapOp::LeakyRelu, .backward = {}, .parameter = 0.25}}};
      const Tensor out = test::channels_last(random(residual.shape()));
      detail::Backend& backend = detail::backend(x.device());
      forward ? backend.convolve(array_of(out), array_of(x), array_of(weight), conv, epilogue)
              : backend.convolve_input_grad(array_of(out), array_of(y), array_of(weight), conv, epilogue);
      const Tensor plain = forward ? sums : grad(sums, {precise}, {y})[0];
      CAPTURE(method, forward);
      CHECK(test::close(out, leaky_relu(plain + bias.reshape({-1, 1, 1}) + residual, 0.25), 1e-5));
    }
  }
}

TEST_CASE("each method's epilogue measures a large result, also far from zero and with an outlier", "[device]") {
  if (!test::device().is_cpu()) return;
  manual_seed(12);
  for (const auto& [method, groups] :
       {std::pair{"indirect", 2}, {"staged", 2}, {"Winograd F(4x4, 3x3)", 2}, {"depthwise", 26}}) {
    const Tensor x = randn({2, 26, 103, 105}), weight = randn({26, 26 / groups, 2, 2}), bias = 1000 * randn({26});
    x.select(3, 0).select(2, 0).select(0, 0).fill_(1e4);
    const ForcedMethod forced(method);
    const auto measured = [&, groups = groups](int thread_count) {
      const test::Threads threads(thread_count);
      detail::ChannelMoments moments;
      const Tensor y = detail::convolution(2, x, weight, bias, {.groups = groups}, nullptr, nullptr, &moments);
      REQUIRE(moments.mean.defined());
      return std::array{y.to(DType::Float64), detail::wrap(moments.mean).squeeze(0),
                        detail::wrap(moments.variance).squeeze(0)};
    };
    const auto [y, mean, variance] = measured(1);
    INFO(method);
    CHECK(test::close(mean, y.mean({0, 2, 3}), 1e-6));
    CHECK(test::close(variance / y.var({0, 2, 3}, {.correction = 0}), ones({26}), 1e-5));
    CHECK(test::identical(measured(5)[2], variance));
  }
}

TEST_CASE("a batch norm takes its statistics from the convolution before it", "[device]") {
  manual_seed(13);
  nn::Sequential model(nn::ReflectionPad1d(1), nn::Conv1d(2, 20, 3), nn::BatchNorm1d(20, {.momentum = 1}), nn::Tanh());
  model.to(test::device());
  const Tensor x = randn({3, 2, 9000}, test::on_device());
  const Tensor found = model(x);
  const Tensor y = model.at(1)(model.at(0)(x)).to(DType::Float64);
  const Tensor variance = y.var({0, 2}, {.correction = 0, .keepdim = true});
  CHECK(test::close(found, tanh((y - y.mean({0, 2}, true)) / sqrt(variance + 1e-5)), 1e-5));
  CHECK(test::close(model.state_dict().at("2.running_var"), y.var({0, 2}), 1e-5));
}

TEST_CASE("a product with a long sum over transposed rows is right", "[device]") {
  manual_seed(7);
  const Tensor a = randn({1500, 19}, test::on_device()), b = randn({1500, 37}, test::on_device());
  const Tensor expected = (a.to(DType::Float64).unsqueeze(2) * b.unsqueeze(1)).sum(0);
  CHECK(test::close(matmul(a.transpose(0, 1), b), expected, 1e-5));
}

TEST_CASE("without Winograd, an outlier changes only the outputs that see it") {
  manual_seed(5);
  const Tensor x = randn({4, 32, 24, 24}), weight = randn({32, 32, 3, 3});
  const Tensor spoilt = x.clone();
  spoilt.select(3, 1).select(2, 1).fill_(1e6);
  const auto unseen = [&](const Tensor& input) { return conv2d(input, weight).slice(3, 2, 22); };
  CHECK(cpu::settings().winograd);
  cpu::set_settings({.winograd = false});
  CHECK(!cpu::settings().winograd);
  CHECK(test::identical(unseen(spoilt), unseen(x)));
  cpu::set_settings({});
  const Profiler profiler;
  unseen(x);
  CHECK(methods_used(profiler).begin()->starts_with("Winograd"));
  CHECK(profiler.products().at(0).share_of_peak > 0);
  CHECK(test::printed(profiler).find("% of peak") != std::string::npos);
}

TEST_CASE("a huge fill value does not reach the outputs that do not see it") {
  manual_seed(6);
  const Case c{.input = {4, 32, 24, 24}, .outputs = 32, .kernel = {3, 3}, .fill = -1e9};
  nn::Sequential model = c.model();
  const Tensor x = randn(c.input);
  const std::vector<Tensor> parameters = model.parameters();
  const auto inner = [](const Tensor& y) { return y.slice(2, 1, 23).slice(3, 1, 23); };
  const Tensor expected = by_taps(c, x.to(DType::Float64), parameters[0].to(DType::Float64), parameters[1]);
  CHECK(test::close(inner(model(x)), inner(expected), 1e-5));
}
