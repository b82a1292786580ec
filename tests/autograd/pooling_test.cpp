// Pooling and resizing against their definitions, at sizes that reach each way of cutting and vectorising the work.

#include <cmath>

#include "tests/support/support.hpp"

using namespace hem;
using test::holds;
using test::values;

namespace {

using Op = std::function<Tensor(const Tensor&)>;

// Tiny planes, few channels, long lines, strips of large planes and volumes, with sizes that leave partial vectors.
const std::vector<Shape> shapes{{2, 19, 5, 6}, {1, 3, 70, 131}, {1, 70, 12, 41}, {1, 1, 9, 75},     {1, 1, 2100},
                                {2, 3, 1100},  {2, 9, 600},     {5, 7, 12},      {1, 2, 9, 14, 37}, {1, 17, 5, 6, 7}};

// A matrix of (size, out) from `weight(input, output)`.
Tensor matrix_of(int64_t size, int64_t out, const std::function<double(int64_t, int64_t)>& weight) {
  std::vector<double> weights(size * out);
  for (int64_t i = 0; i < size * out; ++i) weights[i] = weight(i / out, i % out);
  return tensor(weights, {.dtype = DType::Float64}).reshape({size, out});
}

// Compares an op and its gradient with a reference on the CPU in Float64, for both dtypes and three layouts.
void compare(const Op& op, const Op& reference, const Tensor& input) {
  const Tensor x = input.detach().requires_grad_();
  const Tensor expected = reference(x);
  const Tensor upstream = randn_like(expected);
  const Tensor expected_grad = grad(expected, {x}, {upstream})[0];
  for (const DType dtype : {DType::Float32, DType::Float64}) {
    const double tolerance = dtype == DType::Float32 ? 2e-6 : 1e-12;
    for (const Op& lay_out :
         {Op([](const Tensor& t) { return t.contiguous(); }), Op(test::channels_last), Op(test::scattered)}) {
      const Tensor leaf = lay_out(input.to(dtype).to(test::device())).detach().requires_grad_();
      CAPTURE(dtype, test::printed(leaf.shape()), test::printed(leaf.strides()));
      const Tensor y = op(leaf);
      CHECK(test::close(y, expected, tolerance));
      CHECK(test::identical(op(leaf.detach()), y));
      CHECK(
          test::close(grad(y, {leaf}, {lay_out(upstream.to(dtype).to(test::device()))})[0], expected_grad, tolerance));
    }
  }
}

// Checks an op that applies `matrix(size)` to each spatial axis.
void check_separable(const Op& op, const std::function<Tensor(int64_t)>& matrix) {
  const auto reference = [&](Tensor x) {
    for (int64_t axis = 2; axis < x.dim(); ++axis)
      x = matmul(x.transpose(axis, -1), matrix(x.size(axis))).transpose(axis, -1);
    return x;
  };
  for (const Shape& shape : shapes) compare(op, reference, randn(shape, {.dtype = DType::Float64}));
}

template <class Function>
Function* by_rank(const Tensor& x, Function* line, Function* image, Function* volume) {
  return x.dim() == 3 ? line : x.dim() == 4 ? image : volume;
}

// Max pooling as a selection of the first maximum, axis by axis from the last.
Tensor max_by_selection(Tensor x, int64_t kernel, int64_t stride, int64_t padding, int64_t dilation) {
  for (int64_t axis = x.dim() - 1; axis >= 2; --axis) {
    const Tensor line = pad(x.transpose(axis, -1), {padding, padding}, PadMode::Constant, -test::inf);
    const int64_t out = (line.size(-1) - (kernel - 1) * dilation - 1) / stride + 1;
    Tensor best;
    for (int64_t tap = 0; tap < kernel; ++tap) {
      const Tensor next = line.index_select(-1, arange(out) * stride + tap * dilation);
      best = tap == 0 ? next : where(next > best, next, best);
    }
    x = best.transpose(axis, -1);
  }
  return x;
}

}  // namespace

TEST_CASE("max pooling takes the first maximum of each window", "[device]") {
  manual_seed(1);
  struct Case {
    int64_t kernel, stride, padding, dilation;
  };
  for (const Case c :
       {Case{2, 2, 0, 1}, {3, 2, 1, 1}, {3, 1, 1, 2}, {5, 3, 2, 1}, {4, 4, 0, 1}, {2, 7, 1, 1}, {3, 9, 0, 1}}) {
    CAPTURE(c.kernel, c.stride);
    for (const Shape& shape : shapes) {
      compare(
          [&](const Tensor& x) {
            return by_rank(x, max_pool1d, max_pool2d, max_pool3d)(x, c.kernel, {c.stride, c.padding, c.dilation});
          },
          [&](const Tensor& x) { return max_by_selection(x, c.kernel, c.stride, c.padding, c.dilation); },
          randint(0, 9, shape).to(DType::Float64));
    }
  }
}

TEST_CASE("max pooling of NaNs, infinities and empty windows", "[device]") {
  const double nan = test::not_a_number;
  for (const int64_t channels : {1, 20}) {
    const auto repeated = [&](const std::vector<double>& period) {
      return values(period, {1, 1, 1, -1}).expand({1, channels, 17, std::ssize(period)}).reshape({1, channels, -1});
    };
    for (const Op& lay_out : {Op([](const Tensor& t) { return t.contiguous(); }), Op(test::channels_last)}) {
      const Tensor x = lay_out(repeated({nan, 1, nan, 2, -test::inf, -test::inf, -test::inf, -test::inf}));
      const Tensor y = max_pool1d(x.requires_grad_(), 4);
      CHECK(test::close(y, repeated({nan, -test::inf}), 0));
      CHECK(test::identical(grad(y, {x}, {ones_like(y)})[0], repeated({0, 0, 1, 0, 1, 0, 0, 0})));
    }
  }
  const Tensor between_taps = values({5}, {1, 1, 1}).requires_grad_();
  const Tensor y = max_pool1d(between_taps, 2, {.padding = 1, .dilation = 2});
  CHECK(holds(y, {-test::inf}));
  CHECK(holds(grad(y.sum(), {between_taps})[0], {0}));
}

TEST_CASE("a long window gives the gradient to its first maximum or its last NaN", "[device]") {
  const Tensor places = arange(1000).to(test::device()).reshape({1, 1, 20, 50});
  for (const double peak : {7.0, test::not_a_number}) {
    std::vector<double> elements(1000);
    elements[115] = elements[149] = elements[402] = peak;
    const Tensor leaf = values(elements, places.shape()).requires_grad_();
    const Tensor expected = (places == (std::isnan(peak) ? 402 : 115)).to(DType::Float32);
    for (const Tensor& y : {max_pool2d(leaf, {20, 50}), max_pool1d(leaf.reshape({1, 1, -1}), 1000)}) {
      CHECK(holds(y, {peak}));
      CHECK(test::identical(grad(y.sum(), {leaf})[0], expected));
    }
  }
}

TEST_CASE("a window may be as long as a float can count", "[device]") {
  constexpr int64_t length = 100'000;
  const Tensor x = arange(length).to(DType::Float32).to(test::device()).reshape({1, 1, length}).requires_grad_();
  const Tensor y = max_pool1d(x, length);
  CHECK(holds(y, {length - 1}));
  CHECK(test::identical(grad(y.sum(), {x})[0], (x == length - 1).to(DType::Float32)));
  CHECK_REFUSES(max_pool2d(ones({1, 1, 1, 1}).expand({1, 1, 4097, 4096}), {4097, 4096}), "at most 16777216");
}

TEST_CASE("average pooling is the mean of each window", "[device]") {
  manual_seed(2);
  struct Case {
    int64_t kernel, stride, padding;
  };
  for (const Case c : {Case{2, 2, 0}, {5, 1, 2}, {2, 3, 1}, {101, 7, 50}}) {
    CAPTURE(c.kernel, c.stride);
    check_separable(
        [&](const Tensor& x) {
          return by_rank(x, avg_pool1d, avg_pool2d, avg_pool3d)(x, c.kernel, {c.stride, c.padding});
        },
        [&](int64_t size) {
          return matrix_of(size, (size + 2 * c.padding - c.kernel) / c.stride + 1, [&](int64_t input, int64_t output) {
            const int64_t tap = input + c.padding - output * c.stride;
            return tap >= 0 && tap < c.kernel ? 1 / static_cast<double>(c.kernel) : 0;
          });
        });
  }
  for (const int64_t out : {1, 3, 14}) {
    CAPTURE(out);
    check_separable(
        [&](const Tensor& x) {
          return by_rank(x, adaptive_avg_pool1d, adaptive_avg_pool2d, adaptive_avg_pool3d)(x, out);
        },
        [&](int64_t size) {
          return matrix_of(size, out, [&](int64_t input, int64_t output) {
            const int64_t begin = output * size / out;
            const int64_t end = ((output + 1) * size + out - 1) / out;
            return input >= begin && input < end ? 1 / static_cast<double>(end - begin) : 0;
          });
        });
  }
}

TEST_CASE("long averages keep their digits", "[device]") {
  for (const int64_t channels : {1, 3, 16}) {
    const Tensor x = test::channels_last(full({1, channels, 400'000}, 1000.1, test::on_device()));
    CHECK(holds(adaptive_avg_pool1d(x, 2), std::vector<double>(2 * channels, 1000.1), 1e-6));
  }
}

TEST_CASE("resizing weighs each output's neighbours", "[device]") {
  manual_seed(3);
  for (const double factor : {0.25, 0.8, 2.0}) {
    CAPTURE(factor);
    const auto scaled = [&](int64_t size) { return static_cast<int64_t>(static_cast<double>(size) * factor); };
    check_separable([&](const Tensor& x) { return interpolate(x, {.scale_factor = factor}); },
                    [&](int64_t size) {
                      return matrix_of(size, scaled(size), [&](int64_t input, int64_t output) {
                        return input == static_cast<int64_t>(static_cast<double>(output) * (1 / factor)) ? 1 : 0;
                      });
                    });
    check_separable(
        [&](const Tensor& x) { return interpolate(x, {.scale_factor = factor, .mode = InterpolateMode::Linear}); },
        [&](int64_t size) {
          return matrix_of(size, scaled(size), [&](int64_t input, int64_t output) {
            const double place = (static_cast<double>(output) + 0.5) * (1 / factor) - 0.5;
            const double inside = std::clamp(place, 0.0, static_cast<double>(size - 1));
            return std::max(1 - std::abs(inside - static_cast<double>(input)), 0.0);
          });
        });
  }
}

TEST_CASE("nearest resizing by factors near 1 and 2 picks what PyTorch picks", "[device]") {
  // The first line of the result, where each line of the input counts from 0. Only the last axis is resized.
  const auto picks = [](const Shape& shape, double factor) {
    std::vector<double> factors(shape.rank() - 2, 1);
    factors.back() = factor;
    const Tensor x = arange(shape[shape.rank() - 1]).to(DType::Float32).to(test::device()).expand(shape);
    const Tensor y = interpolate(x, {.scale_factor = factors});
    return y.reshape({-1, y.size(-1)}).select(0, 0);
  };
  CHECK(holds(picks({1, 1, 124, 4}, 1.1), {0, 1, 2, 3}));
  CHECK(holds(picks({1, 1, 120, 4}, 2.1), {0, 0, 1, 1, 2, 2, 3, 3}));
  for (const Shape& shape : {Shape{1, 1, 4}, {1, 1, 125, 4}, {1, 1, 2, 2, 4}}) {
    CHECK(holds(picks(shape, 1.1), {0, 0, 1, 2}));
    CHECK(holds(picks(shape, 2.1), {0, 0, 0, 1, 1, 2, 2, 3}));
  }
  const Tensor x = values({1, 2, 3, 4}, {1, 1, 4}).requires_grad_();
  CHECK(holds(grad(interpolate(x, {.scale_factor = 1.1}).sum(), {x})[0], {2, 1, 1, 0}));
}

TEST_CASE("an infinity reaches only the outputs that read it", "[device]") {
  const double inf = test::inf;
  const Tensor x = values({0, inf, 0, 0, 0, 0}, {1, 1, 6});
  CHECK(holds(avg_pool1d(x, 2), {inf, 0, 0}));
  CHECK(holds(interpolate(x, {.size = 3}), {0, 0, 0}));
  const Tensor same = interpolate(x, {.size = 6, .mode = InterpolateMode::Linear});
  CHECK(holds(same == 0, {1, 0, 1, 1, 1, 1}));
  CHECK(holds(interpolate(x, {.size = 12, .mode = InterpolateMode::Linear}),
              {test::not_a_number, inf, inf, inf, inf, 0, 0, 0, 0, 0, 0, 0}));
}

TEST_CASE("an infinity stays in its own lane", "[device]") {
  const double inf = test::inf;
  for (const Op& lay_out : {Op([](const Tensor& t) { return t.contiguous(); }), Op(test::channels_last)}) {
    const auto repeated = [&](const std::vector<double>& period, int64_t rows) {
      return lay_out(values(period).expand({1, 20, rows, 9, std::ssize(period)}).reshape({1, 20, rows, -1}));
    };
    CHECK(test::identical(avg_pool2d(repeated({1, inf, 2, 4}, 4), 2), repeated({inf, 3}, 2)));
    CHECK(test::identical(interpolate(repeated({-0.0, inf}, 2), {.scale_factor = 2}),
                          repeated({-0.0, -0.0, inf, inf}, 4)));
  }
}

TEST_CASE("resizing to the same size gives a copy", "[device]") {
  const Tensor x = values({1, 2, 3, 4}, {1, 1, 2, 2});
  adaptive_avg_pool2d(x, 2).zero_();
  interpolate(x, {.size = 2}).zero_();
  CHECK(holds(x, {1, 2, 3, 4}));
}

TEST_CASE("pooling and resizing give the same bits on 1 and 5 threads", "[device]") {
  const int usual = get_num_threads();
  for (const Op& op :
       {Op([](const Tensor& x) { return max_pool2d(x, 3, {.stride = 2}); }),
        Op([](const Tensor& x) { return avg_pool2d(x, 5, {.stride = 1}); }),
        Op([](const Tensor& x) { return avg_pool1d(x.reshape({2, 1, -1}), 7, {.stride = 2}); }),
        Op([](const Tensor& x) { return interpolate(x, {.size = 150, .mode = InterpolateMode::Bilinear}); })}) {
    const Tensor x = randn({2, 3, 100, 170}, test::on_device()).requires_grad_();
    const auto gradient_on = [&](int threads) {
      set_num_threads(threads);
      const Tensor y = op(x);
      return grad(y, {x}, {y.detach()})[0];
    };
    CHECK(test::identical(gradient_on(1), gradient_on(5)));
  }
  set_num_threads(usual);
}
