#include <random>

#include "tests/support/support.hpp"

using namespace hem;
using enum PadMode;
using test::holds;
using test::values;

namespace {

// Sizes and options run depth, height, width; a convolution with fewer axes uses the last ones.
struct Case {
  int64_t dims = 2;
  int64_t batch = 1;
  int64_t groups = 1;
  int64_t inputs = 1;  // in a group, like the outputs
  int64_t outputs = 1;
  Shape size{1, 1, 1};
  Shape kernel{1, 1, 1};
  Shape stride{1, 1, 1};
  Shape dilation{1, 1, 1};
  Shape padding{0, 0, 0};
  PadMode mode = Constant;

  std::vector<int64_t> used(const Shape& all) const { return {all.end() - dims, all.end()}; }
  Shape shape(int64_t first, int64_t second, const Shape& spatial) const {
    Shape result = used(spatial);
    result.insert(0, second);
    result.insert(0, first);
    return result;
  }
  Tensor run(const Tensor& x, const Tensor& weight, const Tensor& bias) const {
    return std::array{conv1d, conv2d, conv3d}.at(dims - 1)(x, weight, bias,
                                                           {used(stride), used(padding), used(dilation), groups, mode});
  }
};

struct Results {
  std::vector<double> out;
  std::vector<double> input_grad;
  std::vector<double> weight_grad;
  std::vector<double> bias_grad;
};

// Padding has its own tests, so here it supplies the number of the pixel at each padded place, from 1, or 0 for none.
Results naive(const Case& c, const Tensor& x, const Tensor& weight, const Tensor& bias, const Tensor& upstream) {
  const int64_t pixels = c.size.numel();
  const int64_t taps = c.kernel.numel();
  const Tensor numbers =
      pad(arange(1, pixels + 1).reshape(c.size),
          {c.padding[2], c.padding[2], c.padding[1], c.padding[1], c.padding[0], c.padding[0]}, c.mode);
  const std::vector<int64_t> number_at = numbers.to_vector<int64_t>();
  const Shape padded = numbers.shape();
  Shape out;
  for (int a = 0; a < 3; ++a) out.push_back((padded[a] - (c.kernel[a] - 1) * c.dilation[a] - 1) / c.stride[a] + 1);

  const std::vector<double> in = x.to_vector<double>(), w = weight.to_vector<double>(), b = bias.to_vector<double>(),
                            g = upstream.to_vector<double>();
  const int64_t places = out.numel();
  const int64_t channels = c.groups * c.outputs;
  Results r{std::vector<double>(c.batch * channels * places), std::vector<double>(in.size()),
            std::vector<double>(w.size()), std::vector<double>(b.size())};
  REQUIRE(r.out.size() == g.size());
  for (int64_t place = 0; place < places; ++place) {
    std::vector<int64_t> reads;
    for (int64_t tap = 0; tap < taps; ++tap) {
      int64_t at = 0;
      for (int64_t a = 0, per_place = places, per_tap = taps; a < 3; ++a) {
        per_place /= out[a];
        per_tap /= c.kernel[a];
        at = at * padded[a] + place / per_place % out[a] * c.stride[a] + tap / per_tap % c.kernel[a] * c.dilation[a];
      }
      reads.push_back(number_at[at] - 1);
    }
    for (int64_t plane = 0; plane < c.batch * channels; ++plane) {
      const int64_t channel = plane % channels;
      const double up = g[plane * places + place];
      double sum = b[channel];
      r.bias_grad[channel] += up;
      // Plain pointers keep this loop bearable in a build without optimisation.
      const int64_t* pixel = reads.data();
      for (int64_t input = 0; input < c.inputs; ++input) {
        const int64_t source = (plane / c.outputs * c.inputs + input) * pixels;
        const int64_t filter = (channel * c.inputs + input) * taps;
        const double *image = &in[source], *factors = &w[filter];
        double *image_grad = &r.input_grad[source], *factor_grads = &r.weight_grad[filter];
        for (int64_t tap = 0; tap < taps; ++tap) {
          if (pixel[tap] < 0) continue;
          sum += image[pixel[tap]] * factors[tap];
          image_grad[pixel[tap]] += up * factors[tap];
          factor_grads[tap] += up * image[pixel[tap]];
        }
      }
      r.out[plane * places + place] = sum;
    }
  }
  return r;
}

std::ostream& operator<<(std::ostream& stream, const Case& c) {
  return stream << c.dims << "d, batch " << c.batch << ", " << c.groups << " groups of " << c.inputs << " to "
                << c.outputs << ", size " << c.size << ", kernel " << c.kernel << ", stride " << c.stride
                << ", dilation " << c.dilation << ", padding " << c.padding << c.mode;
}

void check_against_naive(const Case& c) {
  INFO(c);
  const Tensor x = randn(c.shape(c.batch, c.groups * c.inputs, c.size), test::on_device());
  const Tensor weight = randn(c.shape(c.groups * c.outputs, c.inputs, c.kernel), test::on_device());
  const Tensor bias = randn({c.groups * c.outputs}, test::on_device());
  Tensor upstream;
  Results expected;
  const auto check = [&](DType dtype) {
    const auto leaf = [&](const Tensor& tensor) { return tensor.to(dtype).detach().requires_grad_(); };
    const std::vector<Tensor> leaves{leaf(x), leaf(weight), leaf(bias)};
    const Tensor y = c.run(leaves[0], leaves[1], leaves[2]);
    if (!upstream.defined()) {
      upstream = randn_like(y);
      expected = naive(c, x, weight, bias, upstream);
    }
    const Gradients grads = grad(y, leaves, {upstream});
    const double tolerance = dtype == DType::Float32 ? 1e-5 : 1e-13;
    CHECK(holds(y, expected.out, tolerance));
    CHECK(holds(grads[0], expected.input_grad, tolerance));
    CHECK(holds(grads[1], expected.weight_grad, tolerance));
    CHECK(holds(grads[2], expected.bias_grad, tolerance));
  };
  for (const bool cudnn : {false, true}) {
    if (!cudnn && test::device().is_cpu()) continue;
    CAPTURE(cudnn);
    cuda::set_settings({.tf32_convolution = false, .cudnn = cudnn});
    check(DType::Float32);
    check(DType::Float64);
  }
}

// TF32 holds these factors exactly and Float32 their sums, so that no order of addition leaves any error.
void check_on_whole_numbers(const Case& c) {
  INFO(c);
  const auto whole = [](const Shape& shape) {
    return randint(-8, 9, shape, test::on_device(DType::Int64)).to(DType::Float32);
  };
  const std::vector<Tensor> leaves{whole(c.shape(c.batch, c.groups * c.inputs, c.size)).requires_grad_(),
                                   whole(c.shape(c.groups * c.outputs, c.inputs, c.kernel)).requires_grad_(),
                                   whole({c.groups * c.outputs}).requires_grad_()};
  const cuda::Settings before = cuda::settings();
  Tensor upstream;
  Results expected;
  for (const bool cudnn : {false, true}) {
    CAPTURE(cudnn);
    cuda::set_settings({.tf32_convolution = true, .cudnn = cudnn});
    const Tensor y = c.run(leaves[0], leaves[1], leaves[2]);
    if (!upstream.defined()) {
      upstream = whole(y.shape());
      expected = naive(c, leaves[0], leaves[1], leaves[2], upstream);
    }
    const Gradients grads = grad(y, leaves, {upstream});
    CHECK(holds(y, expected.out));
    CHECK(holds(grads[0], expected.input_grad));
    CHECK(holds(grads[1], expected.weight_grad));
    CHECK(holds(grads[2], expected.bias_grad));
  }
  cuda::set_settings(before);
}

class Dice {
 public:
  explicit Dice(unsigned seed) : engine_(seed) { manual_seed(seed); }
  int64_t operator()(int64_t low, int64_t high) { return low + static_cast<int64_t>(engine_() % (high - low + 1)); }
  PadMode mode() { return static_cast<PadMode>((*this)(0, 4)); }

 private:
  std::mt19937 engine_;
};

// The output, and the gradients of the input and of each parameter.
std::vector<Tensor> passes(nn::Sequential& model, const Tensor& x, bool merged) {
  nn::set_layer_merging(merged);
  CHECK(nn::is_layer_merging_enabled() == merged);
  std::vector<Tensor> leaves = model.parameters();
  leaves.push_back(x.detach().requires_grad_());
  const Tensor y = model(leaves.back());
  nn::set_layer_merging(true);
  Generator generator(1);
  std::vector<Tensor> results = grad(y, leaves, {randn_like(y, generator)});
  results.push_back(y);
  return results;
}

void check_merging(nn::Sequential model, const Shape& shape) {
  CAPTURE(model);
  model.to(test::device());
  model.to(DType::Float64);
  const Tensor x = randn(shape, test::on_device(DType::Float64));
  const std::vector<Tensor> apart = passes(model, x, false);
  const std::vector<Tensor> merged = passes(model, x, true);
  for (std::size_t i = 0; i < apart.size(); ++i) CHECK(test::close(merged[i], apart[i], 1e-12));
}

}  // namespace

TEST_CASE("convolution matches a naive loop on random geometry", "[device]") {
  Dice dice(5);
  for (int trial = 0; trial < 150; ++trial) {
    Case c{.dims = dice(1, 3), .batch = dice(1, 3), .mode = dice.mode()};
    const bool depthwise = trial % 5 == 0;
    c.groups = depthwise ? dice(2, 21) : trial % 5 == 1 ? dice(2, 3) : 1;
    c.inputs = depthwise ? 1 : dice(1, trial % 3 == 0 ? 19 : 4);
    c.outputs = depthwise ? 1 : dice(1, trial % 2 == 0 ? 35 : 4);
    for (int64_t a = 3 - c.dims; a < 3; ++a) {
      c.kernel[a] = dice(1, 6 - c.dims);
      c.stride[a] = std::max<int64_t>(dice(-1, 3), 1);
      c.dilation[a] = std::max<int64_t>(dice(-1, 3), 1);
      c.padding[a] = dice(0, 5 - c.dims);
      c.size[a] = std::max<int64_t>((c.kernel[a] - 1) * c.dilation[a] + 1 - 2 * c.padding[a], 1) +
                  dice(0, 27 / (c.dims * c.dims));
    }
    check_against_naive(c);
  }
}

TEST_CASE("convolution matches a naive loop on the shapes of real layers", "[device]") {
  manual_seed(6);
  const Shape one{1, 1, 1};
  const std::vector<Case> cases{
      {2, 3, 1, 17, 33, {1, 9, 7}, {1, 3, 3}, one, one, {0, 1, 1}, Reflect},
      {2, 2, 1, 32, 16, {1, 12, 14}, {1, 3, 3}, one, one, {0, 1, 1}, Circular},
      {2, 1, 1, 16, 24, {1, 15, 13}, {1, 3, 3}, one, one, {0, 0, 2}, Replicate},
      {2, 2, 2, 16, 16, {1, 8, 8}, {1, 3, 3}, one, one, {0, 1, 1}, Constant},
      {2, 2, 1, 1, 6, {1, 28, 28}, {1, 5, 5}, one, one, {0, 2, 2}, Constant},
      {2, 1, 1, 3, 8, {1, 33, 41}, {1, 7, 7}, {1, 2, 2}, one, {0, 3, 3}, Reflect},
      {2, 1, 1, 16, 3, {1, 19, 23}, {1, 7, 7}, one, one, {0, 3, 3}, Reflect},
      {2, 2, 1, 70, 67, {1, 3, 5}, one, one, one, {0, 0, 0}, Constant},
      {2, 2, 19, 1, 1, {1, 30, 27}, {1, 3, 3}, one, one, {0, 1, 1}, Constant},
      {1, 2, 1, 9, 9, {1, 1, 1700}, {1, 1, 3}, one, {1, 1, 32}, {0, 0, 32}, Replicate},
      {2, 9, 1, 19, 16, {1, 17, 16}, {1, 3, 3}, one, {1, 2, 3}, {0, 2, 3}, Reflect},
      {3, 1, 1, 17, 18, {5, 8, 11}, {2, 3, 3}, {2, 1, 1}, one, one, Constant},
      {3, 1, 1, 16, 1, {7, 9, 18}, {3, 3, 3}, one, one, one, Circular},
      {3, 1, 1, 16, 16, {4, 6, 7}, {3, 3, 3}, one, one, one, Symmetric},
      {2, 6, 3, 8, 4, {1, 5, 6}, {1, 3, 2}, {1, 2, 1}, one, {0, 1, 2}, Circular},
      {2, 7, 1, 12, 2, {1, 6, 5}, {1, 3, 3}, one, {1, 1, 2}, {0, 4, 1}, Replicate},
  };
  for (const Case& c : cases) check_against_naive(c);
}

TEST_CASE("TF32 convolution is exact on small whole numbers", "[gpu]") {
  Dice dice(8);
  for (int trial = 0; trial < 36; ++trial) {
    Case c{.dims = 1 + trial % 3, .batch = dice(1, 3), .groups = 1 + trial / 3 % 3};
    c.inputs = std::array{8, 16, 13, 4}[trial / 9];
    c.outputs = std::array{8, 16, 11}[dice(0, 2)];
    c.mode = trial % 2 == 0 ? Constant : dice.mode();
    for (int64_t a = 3 - c.dims; a < 3; ++a) {
      c.kernel[a] = dice(a == 2 ? 2 : 1, 3);
      c.stride[a] = dice(1, 2);
      c.dilation[a] = dice(1, c.dims == 3 ? 2 : 3);
      c.padding[a] = dice(0, c.kernel[a] - 1);
      c.size[a] = (c.kernel[a] - 1) * c.dilation[a] + 1 + dice(1, 18 / (c.dims * c.dims));
    }
    check_on_whole_numbers(c);
  }
}

TEST_CASE("first and last layers are exact on whole numbers, however their sums are split", "[gpu]") {
  manual_seed(9);
  const Shape one{1, 1, 1};
  const std::vector<Case> cases{
      {2, 3, 1, 1, 32, {1, 105, 107}, {1, 2, 1}, one, one, {0, 1, 0}, Reflect},
      {1, 2, 1, 32, 2, {1, 1, 16400}, {1, 1, 2}, one, {1, 1, 3}, {0, 0, 2}, Circular},
      {2, 2, 1, 3, 64, {1, 9, 10}, {1, 7, 7}, {1, 2, 2}, one, {0, 3, 3}, Constant},
      {2, 1, 1, 70, 7, {1, 5, 6}, {1, 4, 4}, {1, 2, 2}, one, {0, 1, 1}, Replicate},
      {3, 2, 1, 7, 13, {3, 4, 5}, {2, 3, 3}, one, {2, 1, 1}, one, Symmetric},
      {1, 1, 1, 1, 3, {1, 1, 340}, {1, 1, 300}, one, one, {0, 0, 5}, Constant},
      {1, 3, 1, 1100, 1, {1, 1, 7}, {1, 1, 2}, one, one, {0, 0, 1}, Constant},
      {2, 1, 1, 3, 72, {1, 8, 8}, {1, 7, 7}, one, one, {0, 1, 1}, Reflect},
      {2, 2, 1, 2, 1, {1, 30, 20}, one, one, one, {0, 0, 0}, Constant},
  };
  for (const Case& c : cases) check_on_whole_numbers(c);
}

TEST_CASE("layers give the same results merged and apart", "[device]") {
  Dice dice(7);
  for (int trial = 0; trial < 60; ++trial) {
    std::vector<AxisPad> axes{{-1, dice(-2, 3), dice(-1, 3), dice.mode()}, {-2, dice(0, 7), dice(-1, 1), dice.mode()}};
    const bool fills = trial % 4 >= 2;
    if (fills) axes[trial % 2].mode = Constant;
    if (trial % 10 == 0) axes.push_back({-3, 1, -1, dice.mode()});
    const nn::ConvOptions options{.stride = dice(1, 2),
                                  .padding = {dice(0, 1), trial % 3 == 0 ? 1 : 0},
                                  .groups = trial % 4 == 0 ? 3 : 1,
                                  .padding_mode = trial % 2 == 0 ? Constant : dice.mode()};
    check_merging(nn::Sequential(nn::Pad(axes, fills ? 1.5 : 0.0), nn::Conv2d(3, 3, 3, options)),
                  trial % 7 == 0 ? Shape{3, 5, 6} : Shape{2, 3, 5, 6});
  }
  check_merging(nn::Sequential(nn::ConstantPad2d({1, 2, 0, 1}, 1.5), nn::Conv2d(16, 16, 3)), {2, 16, 12, 13});
  check_merging(nn::Sequential(nn::ReflectionPad2d({-1, 2, 3, 0}), nn::Conv2d(16, 16, 3), nn::ReLU()), {2, 16, 12, 13});
  check_merging(nn::Sequential(nn::ReflectionPad1d(1), nn::Conv1d(2, 2, 3, {.padding = 1, .padding_mode = Reflect})),
                {2, 2, 5});
  check_merging(nn::Sequential(nn::CircularPad3d(1), nn::Conv3d(2, 3, 3), nn::ReLU(), nn::MaxPool3d(2)),
                {2, 2, 3, 4, 2});
  check_merging(nn::Sequential(nn::BatchNorm2d(5), nn::ReLU(), nn::MaxPool2d(2)), {3, 5, 4, 7});
  check_merging(nn::Sequential(nn::InstanceNorm1d(5, {.affine = true}), nn::ReLU()), {3, 5, 9});
}

TEST_CASE("each activation gives the same results merged into a norm or a convolution", "[device]") {
  manual_seed(3);
  const auto check = [](const auto& make) {
    const Shape shape{2, 6, 5, 7};
    const auto amplified = [] { return nn::Lambda([](const Tensor& x) { return 9 * x; }); };
    const auto widened = [](auto norm) {
      nn::init::uniform_(norm.weight(), 2, 9);
      return norm;
    };
    check_merging(nn::Sequential(widened(nn::BatchNorm2d(6)), make()), shape);
    check_merging(nn::Sequential(nn::Conv2d(6, 21, 1), widened(nn::BatchNorm2d(21)), make()), {3, 6, 9, 8});
    check_merging(nn::Sequential(nn::Conv2d(6, 6, 1), widened(nn::GroupNorm(2, 6)), make()), shape);
    check_merging(nn::Sequential(amplified(), nn::CircularPad2d(1), nn::Conv2d(6, 4, 3), make()), shape);
    check_merging(nn::Sequential(amplified(), nn::ConvTranspose2d(6, 4, 3, {.stride = 2}), make()), shape);
    nn::Sequential model(nn::Conv2d(6, 4, 3), make());
    model.to(test::device());
    const NoGrad no_grad;
    const Tensor x = 9 * randn(shape, test::on_device());
    CHECK(test::identical(model(x), model.at(1)(model.at(0)(x))));
  };
  check([] { return nn::ReLU(); });
  check([] { return nn::ReLU6(); });
  check([] { return nn::LeakyReLU(0.3); });
  check([] { return nn::ELU(0.7); });
  check([] { return nn::GELU(); });
  check([] { return nn::GELU(GeluApproximation::Tanh); });
  check([] { return nn::SiLU(); });
  check([] { return nn::Hardswish(); });
  check([] { return nn::Tanh(); });
  check([] { return nn::Sigmoid(); });
}

TEST_CASE("a subclass's own forward is never merged away") {
  struct Negated : nn::GroupNorm {
    using GroupNorm::GroupNorm;
    Tensor forward(const Tensor& x) override { return -GroupNorm::forward(x); }
  };
  nn::Sequential model(Negated(1, 2, {.eps = 0}), nn::ReLU());
  CHECK(holds(model(tensor({1.0F, 3.0F}).reshape({1, 2})), {1, 0}, 1e-6));
}

TEST_CASE("many channels take uneven, filled and transposed padding", "[device]") {
  manual_seed(2);
  check_merging(nn::Sequential(nn::ConstantPad2d({2, 0, 1, 3}, 1.5), nn::Conv2d(8, 8, 3)), {2, 8, 5, 6});
  check_merging(nn::Sequential(nn::ConstantPad2d(1, 1.5), nn::Conv2d(8, 2, 3)), {2, 8, 5, 6});
  for (const std::vector<int64_t>& amounts : {std::vector<int64_t>{0, 1}, {2, 0}, {-1, 2}, {1, -1}, {1, 2}}) {
    for (const int64_t stride : {1, 2, 9})
      check_merging(nn::Sequential(nn::ZeroPad1d(amounts), nn::Conv1d(8, 8, 3, {.stride = stride})), {2, 8, 9});
  }
  // Channels do not mix under a weight that is diagonal, so one channel alone says what eight must give.
  const TensorOptions options = test::on_device(DType::Float64);
  const Tensor x = randn({2, 8, 5}, options);
  const Tensor taps = randn({1, 1, 3}, options);
  const Tensor diagonal = (arange(8, options).reshape({8, 1, 1}) == arange(8, options).reshape({1, 8, 1})) * taps;
  for (const PadMode mode : {Constant, Circular}) {
    for (const int64_t stride : {1, 2}) {
      const ConvTransposeOptions wide{
          .stride = stride, .padding = 1, .output_padding = 1, .dilation = 2, .padding_mode = mode};
      CHECK(test::close(conv_transpose1d(x, diagonal, {}, wide),
                        conv_transpose1d(x.reshape({16, 1, 5}), taps, {}, wide).reshape({2, 8, -1}), 1e-12));
    }
  }
}

TEST_CASE("a padding layer before a convolution leaves no padded copy, and refuses the same", "[device]") {
  nn::Sequential model(nn::ReflectionPad2d(31), nn::Conv2d(8, 1, 1, {.stride = 32}));
  model.to(test::device());
  const Tensor x = test::channels_last(ones({1, 8, 32, 32}, test::on_device())).requires_grad_();
  const int64_t before = memory_stats(test::device()).live_bytes;
  const Tensor y = model(x);
  CHECK(memory_stats(test::device()).live_bytes - before < 1024);
  CHECK_REFUSES(model(x.slice(3, 1)), "\"0\" (ReflectionPad2d)", "less than the size");
  CHECK_REFUSES(model(x.slice(1, 1)), "\"1\" (Conv2d)", "8 input channels");
}

TEST_CASE("same padding, modes and transposed modes", "[device]") {
  const Tensor x = values({1, 2, 3}, {1, 1, 3});
  const auto pair_sums = [&](PadMode mode) {
    return conv1d(x, values({1, 1}, {1, 1, 2}), {}, {.padding = same, .padding_mode = mode});
  };
  CHECK(holds(pair_sums(Constant), {3, 5, 3}));
  CHECK(holds(pair_sums(Reflect), {3, 5, 5}));
  CHECK(holds(pair_sums(Replicate), {3, 5, 6}));
  CHECK(holds(pair_sums(Circular), {3, 5, 4}));
  CHECK(holds(conv1d(values({1, 2, 3, 4}, {1, 1, 4}), ones_like(x), {}, {.stride = 2, .padding = same}), {6, 7}));
  CHECK(conv2d(ones({1, 1, 4, 5}, x.options()), ones({1, 1, 3, 3}, x.options()), {},
               {.padding = {0, 1}, .padding_mode = Circular})
            .shape() == Shape{1, 1, 2, 5});

  const auto transposed = [&](PadMode mode) {
    return conv_transpose1d(values({1, 10}, {1, 1, 2}), x, {},
                            {.stride = 2, .padding = 1, .output_padding = 1, .padding_mode = mode});
  };
  CHECK(holds(transposed(Circular), {2, 13, 20, 31}));
  CHECK(holds(transposed(Constant), {2, 13, 20, 30}));
}

TEST_CASE("convolution takes strided operands and an empty batch", "[device]") {
  const Tensor a = values({1, 2, 3, 4}, {1, 1, 2, 2}).requires_grad_();
  const Tensor b = values({1, 2, 3, 4}, {1, 1, 2, 2}).requires_grad_();
  const Tensor y = conv2d(a, b.transpose(2, 3));
  y.backward();
  CHECK(holds(y, {29}));
  CHECK(holds(a.grad(), {1, 3, 2, 4}));
  CHECK(holds(b.grad(), {1, 3, 2, 4}));

  nn::Sequential model(nn::ReflectionPad2d(1), nn::Conv2d(1, 2, 3), nn::BatchNorm2d(2), nn::ReLU(), nn::MaxPool2d(2),
                       nn::Upsample({.scale_factor = 2}), nn::Flatten(), nn::Linear(32, 3));
  model.to(test::device());
  const Tensor none = model(zeros({0, 1, 4, 4}, test::on_device()));
  CHECK(none.shape() == Shape{0, 3});
  none.sum().backward();
  for (const Tensor& parameter : model.parameters()) CHECK(test::close(parameter.grad(), zeros_like(parameter), 0));
}

TEST_CASE("float32 convolution over many channels stays near float64", "[device]") {
  manual_seed(12);
  nn::Sequential model(nn::ReflectionPad2d(1), nn::Conv2d(130, 70, 3));
  model.to(test::device());
  const Tensor x = relu(randn({2, 130, 12, 12}, test::on_device()));
  const auto results = [&](DType dtype) {
    model.to(dtype);
    const Tensor leaf = x.to(dtype).detach().requires_grad_();
    const Tensor y = model(leaf);
    Gradients all = grad(y, {leaf, model.parameters()[0]}, {x.slice(1, 0, 70)});
    all.push_back(y);
    return all;
  };
  const Gradients single = results(DType::Float32);
  const Gradients exact = results(DType::Float64);
  for (std::size_t i = 0; i < exact.size(); ++i) CHECK(test::close(single[i], exact[i], 1e-5));
}

TEST_CASE("a bad convolution says why") {
  const Tensor x = ones({1, 4, 5, 5});
  const Tensor w = ones({2, 4, 3, 3});
  CHECK_REFUSES(conv2d(x, ones({2, 3, 3, 3})), "conv2d", "3 input channels", "(1, 4, 5, 5)");
  CHECK_REFUSES(conv2d(x, ones({2, 4, 7, 3})), "covers 7");
  CHECK_REFUSES(conv2d(x, w.to(DType::Float64)), "float32 and float64");
  CHECK_REFUSES(conv2d(x.to(DType::UInt8), w), "uint8");
  CHECK_REFUSES(conv2d(x, w, ones({3})), "bias");
  CHECK_REFUSES(conv2d(x, w, {}, {.stride = 0}), "stride");
  CHECK_REFUSES(conv2d(x, w, {}, {.stride = {1, 1, 1}}), "list of 2");
  CHECK_REFUSES(conv2d(x, w, {}, {.padding = -1}), "padding");
  CHECK_REFUSES(conv2d(x, w, {}, {.padding = INT64_MAX}), "padding");
  CHECK_REFUSES(conv2d(x, w, {}, {.dilation = INT64_MAX}), "dilation");
  CHECK_REFUSES(conv2d(x, w, {}, {.groups = 3}), "groups");
  CHECK_REFUSES(conv1d(x, ones({2, 4, 3})), "3 axes");
  CHECK_REFUSES(conv_transpose2d(x, ones({4, 2, 3, 3}), {}, {.output_padding = 1}), "output_padding");
  CHECK_REFUSES(conv_transpose2d(x, ones({4, 2, 3, 3}), {}, {.padding = 4}), "no output");
}
