// Softmax, the classification losses and the norms, on lines of any length and in any layout.

#include <algorithm>
#include <cmath>

#include "tests/support/naive.hpp"

using namespace hem;
using test::Doubles;
using test::holds;
using test::in_layouts;

namespace {

// Axis 1 is shorter than a vector, longer than one, and longer than a tile, beside few lines and many.
std::vector<Shape> shapes() {
  return {{3, 2, 41, 29}, {2, 21, 9, 33}, {700, 10, 1, 1}, {3, 4500, 1, 2}, {1, 130, 7, 1}, {5, 1, 2, 2}};
}

Doubles log_probabilities(const Tensor& x) {
  Doubles result = x.to_vector<double>();
  for (const auto& line : test::groups_of(test::with_ones(x.shape(), {1}), x.shape())) {
    double total = 0;
    const double first = result[line[0]];
    for (const int64_t at : line) total += std::exp(result[at] -= first);
    for (const int64_t at : line) result[at] -= std::log(total);
  }
  return result;
}

// The value and the input's gradient of a norm whose statistics have the shape `part`.
std::pair<Doubles, Doubles> naive_norm(const Tensor& x, const Tensor& upstream, const Shape& part) {
  Doubles y = x.to_vector<double>(), slopes = upstream.to_vector<double>();
  for (const auto& group : test::groups_of(part, x.shape())) {
    const auto mean_of = [&](const auto& term) {
      double sum = 0;
      for (const int64_t at : group) sum += term(at);
      return sum / static_cast<double>(group.size());
    };
    const double mean = mean_of([&](int64_t at) { return y[at]; });
    const double deviation = std::sqrt(mean_of([&](int64_t at) { return std::pow(y[at] - mean, 2); }) + 1e-5);
    for (const int64_t at : group) y[at] = (y[at] - mean) / deviation;
    const double offset = mean_of([&](int64_t at) { return slopes[at]; });
    const double slope = mean_of([&](int64_t at) { return slopes[at] * y[at]; });
    for (const int64_t at : group) slopes[at] = (slopes[at] - offset - slope * y[at]) / deviation;
  }
  return {y, slopes};
}

}  // namespace

TEST_CASE("softmax and log_softmax match plain loops", "[device]") {
  manual_seed(1);
  for (const Shape& shape : shapes()) {
    const Tensor x = randn(shape, test::on_device()) * 3 + 50, upstream = randn_like(x);
    const Doubles logs = log_probabilities(x), upstreams = upstream.to_vector<double>();
    Doubles shares(logs.size()), slopes(logs.size()), log_slopes(logs.size());
    for (const auto& line : test::groups_of(test::with_ones(shape, {1}), shape)) {
      double total = 0, mean = 0;
      for (const int64_t at : line) {
        shares[at] = std::exp(logs[at]);
        total += upstreams[at];
        mean += upstreams[at] * shares[at];
      }
      for (const int64_t at : line) {
        slopes[at] = shares[at] * (upstreams[at] - mean);
        log_slopes[at] = upstreams[at] - shares[at] * total;
      }
    }
    for (const DType dtype : {DType::Float32, DType::Float64}) {
      const double tolerance = dtype == DType::Float32 ? 2e-6 : 1e-12;
      for (const Tensor& layout : in_layouts(x.to(dtype))) {
        CAPTURE(test::printed(shape), dtype, test::printed(layout.strides()));
        const Tensor leaf = layout.detach().requires_grad_();
        CHECK(holds(softmax(leaf, 1), shares, tolerance));
        CHECK(holds(log_softmax(leaf, -3), logs, tolerance));
        CHECK(holds(grad(softmax(leaf, 1), {leaf}, {upstream})[0], slopes, tolerance));
        CHECK(holds(grad(log_softmax(leaf, 1), {leaf}, {test::channels_last(upstream)})[0], log_slopes, tolerance));
      }
    }
  }
}

TEST_CASE("softmax at the extremes", "[device]") {
  const double nan = test::not_a_number, inf = test::inf;
  for (const int64_t length : {3, 40}) {
    // Each line's first two scores; the others are -inf.
    const Tensor firsts = test::values({0, 0, 3e38, -3e38, nan, 1, inf, 1, -inf, -inf, -inf, -1000, 1, nan}, {7, 2});
    for (const Tensor& x : in_layouts(pad(firsts, {0, length - 2}, PadMode::Constant, -inf))) {
      CHECK(holds(softmax(x, 1).select(1, 0), {0.5, 1, nan, nan, nan, 0, nan}));
      CHECK(holds(log_softmax(x, 1).select(1, -1), {-inf, -inf, nan, nan, nan, -inf, nan}));
    }
  }
  CHECK(holds(softmax(full({}, 7.0, test::on_device()), 0), {1}));
  CHECK(softmax(zeros({0, 3}, test::on_device()), 0).shape() == Shape{0, 3});
  // The sum of these weights is more than a Float16 holds.
  CHECK(holds(log_softmax(zeros({70000}, test::on_device(DType::Float16)), 0).max(), {-std::log(70000)}, 1e-3));
}

TEST_CASE("the classification losses match plain loops", "[device]") {
  manual_seed(2);
  constexpr double smoothing = 0.3;
  for (const Shape& shape : shapes()) {
    const Tensor x = randn(shape, test::on_device()) * 3;
    const Tensor labels = randint(-1, shape[1], {shape[0], shape[2], shape[3]}, test::on_device(DType::Int64));
    const Tensor upstream = randn(labels.shape(), test::on_device());
    const Doubles logs = log_probabilities(x), scores = x.to_vector<double>(), upstreams = upstream.to_vector<double>();
    const std::vector<int64_t> classes = labels.to_vector<int64_t>();
    const auto lines = test::groups_of(test::with_ones(shape, {1}), shape);
    Doubles losses(lines.size()), picks(lines.size()), slopes(logs.size()), pick_slopes(logs.size());
    double total = 0, counted = 0;
    for (std::size_t line = 0; line < lines.size(); ++line) {
      if (classes[line] < 0) continue;
      const int64_t own = lines[line][classes[line]];
      for (const int64_t at : lines[line]) {
        const double target = smoothing / static_cast<double>(shape[1]) + (at == own ? 1 - smoothing : 0);
        losses[line] -= target * logs[at];
        slopes[at] = upstreams[line] * (std::exp(logs[at]) - target);
      }
      picks[line] = -scores[own];
      pick_slopes[own] = -upstreams[line];
      total -= logs[own];
      ++counted;
    }
    for (const Tensor& layout : in_layouts(x)) {
      CAPTURE(test::printed(shape), test::printed(layout.strides()));
      const Tensor leaf = layout.detach().requires_grad_();
      CHECK(holds(cross_entropy(leaf, labels, {.ignore_index = -1}), {total / counted}, 1e-6));
      const Tensor picked = nll_loss(leaf, test::scattered(labels), {.ignore_index = -1, .reduction = Reduction::None});
      CHECK(holds(picked, picks));
      CHECK(holds(grad(picked, {leaf}, {upstream})[0], pick_slopes));
      if (shape[1] == 1) continue;  // every loss is 0, and so gives no scale for the errors
      const Tensor smoothed =
          cross_entropy(leaf, labels, {.ignore_index = -1, .reduction = Reduction::None, .label_smoothing = smoothing});
      CHECK(holds(smoothed, losses, 1e-6));
      CHECK(holds(grad(smoothed, {leaf}, {upstream})[0], slopes, 1e-6));
    }
  }
}

TEST_CASE("each norm keeps its digits beside an outlier or a large mean", "[device]") {
  manual_seed(3);
  for (const Shape& shape : {Shape{2, 6, 3, 1500}, {5, 4, 5, 7}, {70, 18, 1, 9}}) {
    const Tensor upstream = randn(shape, test::on_device());
    const Tensor outlier = randn(shape, test::on_device());
    outlier.select(3, 0).select(2, 0).select(0, 0).fill_(1000);
    for (const auto& [x, tolerance] : {std::pair{outlier, 1e-6}, {randn_like(outlier) + 100, 2e-5}}) {
      const auto check = [&, x = x, tolerance = tolerance](const Shape& grouped, const std::vector<int64_t>& axes,
                                                           const auto& norm) {
        const auto [values, slopes] =
            naive_norm(x.reshape(grouped), upstream.reshape(grouped), test::with_ones(grouped, axes));
        for (const Tensor& layout : in_layouts(x)) {
          CAPTURE(test::printed(grouped), axes, tolerance, test::printed(layout.strides()));
          const Tensor leaf = layout.detach().requires_grad_();
          const Tensor y = norm(leaf);
          CHECK(holds(y, values, tolerance));
          CHECK(holds(grad(y, {leaf}, {upstream})[0], slopes, tolerance));
        }
      };
      check(shape, {0, 2, 3}, [](const Tensor& y) { return batch_norm(y); });
      check(shape, {2, 3}, [](const Tensor& y) { return instance_norm(y); });
      check({shape[0], 2, shape.numel() / shape[0] / 2}, {2}, [](const Tensor& y) { return group_norm(y, 2); });
      check(shape, {3}, [&](const Tensor& y) { return layer_norm(y, {shape[3]}); });
    }
  }
}

TEST_CASE("layer norm's parameters get their gradients from all rows, together or alone", "[device]") {
  manual_seed(4);
  for (const Shape& shape : {Shape{1, 5}, {611, 37}, {19, 300}}) {
    const Tensor x = randn(shape, test::on_device()), upstream = randn_like(x);
    const Tensor weight = randn({shape[1]}, test::on_device()).requires_grad_(),
                 bias = randn_like(weight).requires_grad_();
    const auto [normalized, slopes] = naive_norm(x, upstream * weight.detach(), test::with_ones(shape, {1}));
    const Doubles upstreams = upstream.to_vector<double>();
    Doubles weight_grad(shape[1]), bias_grad(shape[1]);
    for (int64_t at = 0; at < x.numel(); ++at) {
      weight_grad[at % shape[1]] += upstreams[at] * normalized[at];
      bias_grad[at % shape[1]] += upstreams[at];
    }
    CHECK(holds(grad(layer_norm(x, {shape[1]}, {.bias = bias}), {bias}, {upstream})[0], bias_grad, 1e-6));
    layer_norm(x.requires_grad_(), {shape[1]}, {weight, bias}).backward(upstream);
    CHECK(holds(x.grad(), slopes, 1e-6));
    CHECK(holds(weight.grad(), weight_grad, 1e-6));
    CHECK(holds(bias.grad(), bias_grad, 1e-6));
  }
}
