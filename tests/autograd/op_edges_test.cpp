// Values at the edges of the ops behind layers and losses.

#include <cmath>

#include "tests/support/support.hpp"

using namespace hem;
using test::holds;
using test::values;

TEST_CASE("BatchNorm's statistics", "[device]") {
  nn::BatchNorm2d norm(1);
  norm.to(test::device());
  const Tensor single = values({5}, {1, 1, 1, 1});
  CHECK_REFUSES(norm(single), "more than one value");
  CHECK(holds(norm.running_mean(), {0}));
  CHECK(holds(norm.running_var(), {1}));
  CHECK(holds(norm.state_dict().at("num_batches_tracked"), {0}));
  norm.eval();
  CHECK(holds(norm(single), {5}, 1e-5));

  norm.train();
  norm(values({1, 3}, {1, 1, 1, 2}));
  CHECK(holds(norm.running_mean(), {0.2}, 1e-6));
  CHECK(holds(norm.running_var(), {1.1}, 1e-6));
  CHECK(holds(norm(values({10000, 10001}, {1, 1, 1, 2})), {-1, 1}, 1e-4));
}

TEST_CASE("cross-entropy at the extremes", "[device]") {
  const auto labels = [](const std::vector<double>& classes) { return values(classes, {-1}, DType::Int64); };
  CHECK(holds(cross_entropy(values({-test::inf, 0}, {1, 2}), labels({1})), {0}));
  const Tensor sure = values({1000, 0}, {1, 2}).requires_grad_();
  CHECK(holds(cross_entropy(sure, labels({1})), {1000}));
  CHECK(holds(grad(cross_entropy(sure, labels({1})), {sure})[0], {1, -1}));
  CHECK_REFUSES(cross_entropy(sure, labels({2})), "cross_entropy", "2 is out of range");
  CHECK_REFUSES(nll_loss(sure, labels({-1})), "nll_loss", "-1 is out of range");

  for (const Tensor& logits : {values({0, 0, 5, 1}, {2, 2}), values({0, 0, -test::inf, -test::inf}, {2, 2})}) {
    for (const double smoothing : {0.0, 0.5}) {
      const Tensor loss = cross_entropy(logits.requires_grad_(), labels({0, -100}), {.label_smoothing = smoothing});
      CHECK(holds(loss, {0.693147}, 1e-6));
      CHECK(holds(grad(loss, {logits})[0], {(smoothing - 1) / 2, (1 - smoothing) / 2, 0, 0}, 1e-6));
    }
  }
}

TEST_CASE("gradients are finite where PyTorch's are", "[device]") {
  for (const bool create_graph : {false, true}) {
    CAPTURE(create_graph);
    const auto slopes = [&](const Tensor& y, const Tensor& x) {
      return grad(y.sum(), {x}, {.create_graph = create_graph})[0];
    };
    const Tensor halves = values({300, -300, 60000, 0}, {-1}, DType::Float16).requires_grad_();
    CHECK(holds(gelu(halves, GeluApproximation::Tanh), {300, 0, 60000, 0}));
    CHECK(holds(slopes(gelu(halves, GeluApproximation::Tanh), halves), {1, 0, 1, 0.5}));
    CHECK(holds(slopes(gelu(halves), halves), {1, 0, 1, 0.5}));
    CHECK(holds(slopes(smooth_l1_loss(halves, zeros_like(halves)), halves), {0.25, -0.25, 0.25, 0}));

    const Tensor x = values({0, 0, 3e30, 0.5}).requires_grad_();
    const Tensor target = values({test::inf, -test::inf, 0, 0});
    CHECK(holds(slopes(smooth_l1_loss(x, target, {.reduction = Reduction::Sum}), x), {-1, 1, 1, 0.5}));
    CHECK(holds(slopes(l1_loss(x, target, {.reduction = Reduction::None}), x), {-1, 1, 1, 1}));
    CHECK(holds(slopes(elu(x), x), {1, 1, 1, 1}));
  }
  // The squares and their sum are more than a Float16 holds, but the mean is not.
  const Tensor one_large = pad(values({300}, {1}, DType::Float16), {0, 99});
  CHECK(holds(mse_loss(one_large, zeros_like(one_large)), {900}));
}

TEST_CASE("clamp passes no gradient at a bound, as in PyTorch 2.14", "[device]") {
  const Tensor x = values({-test::inf, -1, 0, 1, test::inf, test::not_a_number}).requires_grad_();
  CHECK(holds(grad(clamp(x, -1, 1).sum(), {x})[0], {0, 0, 1, 0, 0, 0}));
  CHECK(holds(grad(clamp(x, 0).sum(), {x})[0], {0, 0, 0, 1, 1, 0}));
  CHECK(holds(grad(clamp(x, std::nullopt, 0).sum(), {x})[0], {1, 1, 0, 0, 0, 0}));
}

TEST_CASE("a bound of NaN makes clamp's values NaN and its gradient zero", "[device]") {
  const Tensor x = values({-1, 0.5, 2}).requires_grad_();
  for (const Tensor& y : {clamp(x, NAN, 1), clamp(x, 0, NAN), clamp(x, NAN), clamp(x, std::nullopt, NAN)}) {
    CHECK(holds(y, {NAN, NAN, NAN}));
    CHECK(holds(grad(y.sum(), {x})[0], {0, 0, 0}));
  }
}

TEST_CASE("float32 powers, logarithms and tanh agree with the C library", "[device]") {
  const Tensor sizes = exp(arange(-100, 88, 0.37, test::on_device()));
  const Tensor x = cat({sizes, -sizes, values({0, 1, -1, test::inf, test::not_a_number})}, 0);
  const std::vector<double> inputs = x.to_vector<double>();
  const auto check = [&](const Tensor& result, const auto& exact) {
    const std::vector<float> found = result.to_vector<float>();
    int wrong = 0;
    for (std::size_t i = 0; i < inputs.size(); ++i) {
      const auto wanted = static_cast<float>(exact(inputs[i]));
      const bool is_near = std::abs(found[i] - wanted) <= 4e-7 * std::abs(wanted) + std::numeric_limits<float>::min();
      if (found[i] != wanted && !(std::isnan(wanted) ? std::isnan(found[i]) : std::isfinite(wanted) && is_near))
        ++wrong;
    }
    CHECK(wrong == 0);
  };
  for (const double n : {0.0, 1.0, 2.0, 3.0, 0.5, -0.5, -1.0, 1.5, 5.0, -4.0, 0.25, -7.75}) {
    CAPTURE(n);
    check(pow(x, n), [n](double base) { return std::pow(base, n); });
    check(pow(x, full({}, n, test::on_device())), [n](double base) { return std::pow(base, n); });
  }
  check(log(x), [](double value) { return std::log(value); });
  check(tanh(x), [](double value) { return std::tanh(value); });
}

TEST_CASE("max pooling at the extremes", "[device]") {
  const Tensor ties = values({1, 2, 2, 2}, {1, 1, 2, 2}).requires_grad_();
  max_pool2d(ties, 2).backward();
  CHECK(holds(ties.grad(), {0, 1, 0, 0}));
  CHECK(holds(max_pool1d(values({1, test::not_a_number, 3}, {1, 3}), 3), {test::not_a_number}));
  CHECK(holds(max_pool1d(values({-3, -1, -2}, {1, 3}), 3, {.stride = 1, .padding = 1}), {-1, -1, -1}));
  CHECK(holds(max_pool1d(values({1, 2}, {1, 2}), 1, {.stride = 2, .ceil_mode = true}), {1}));
  CHECK(holds(max_pool1d(values({1, 2, 3}, {1, 3}), 2, {.stride = 2, .ceil_mode = true}), {2, 3}));
}

TEST_CASE("dropout zeroes its share, scales the rest, and sends the gradient the same way", "[device]") {
  manual_seed(10);
  const Tensor x = ones({40, 50, 2, 3}, test::on_device()).requires_grad_();
  const Tensor y = dropout(x, 0.75);
  CHECK(((y == 0) + (y == 4)).min().item<bool>());
  CHECK(holds(y.mean(), {1}, 0.06));
  CHECK(test::identical(grad(y.sum(), {x})[0], y));
  const Tensor planes = dropout2d(x, 0.5);
  CHECK(test::identical(planes.max({2, 3}), planes.min({2, 3})));
  CHECK(holds(planes.mean(), {1}, 0.1));
  CHECK(test::identical(dropout(x, 0.5, false), x));
  CHECK(holds(dropout(x, 1).sum(), {0}));
  CHECK_REFUSES(dropout(x, 1.5), "from 0 to 1");
}

TEST_CASE("bad arguments of pooling, norms and losses say why") {
  const Tensor x = ones({2, 4, 5, 5});
  CHECK_REFUSES(max_pool2d(x, 6), "max_pool2d", "does not fit");
  CHECK_REFUSES(avg_pool2d(x, 2, {.padding = 2}), "at most half");
  CHECK_REFUSES(adaptive_avg_pool2d(x, 0), "output_size");
  CHECK_REFUSES(interpolate(x, {}), "either a size or a scale_factor");
  CHECK_REFUSES(interpolate(x, {.scale_factor = 0.1}), "scale_factor");
  CHECK_REFUSES(batch_norm(x, {.weight = ones({3})}), "4 channels");
  CHECK_REFUSES(group_norm(x, 3), "3 groups");
  CHECK_REFUSES(layer_norm(x, {4}), "does not end in (4,)");
  CHECK_REFUSES(mse_loss(ones({3, 1}), ones({3})), "(3, 1)", "(3,)");
  CHECK_REFUSES(cross_entropy(ones({2, 3}), ones({2})), "must be integers");
  CHECK_REFUSES(cross_entropy(ones({2, 3}), full({3}, 0)), "labels of shape (2,)");
}

TEST_CASE("float32 sine and cosine are accurate near and far", "[device]") {
  const Tensor x = cat({linspace(-20, 20, 4001, test::on_device()), linspace(-40000, 40000, 4002, test::on_device())});
  const auto angles = x.to_vector<double>(), sines = sin(x).to_vector<double>(), cosines = cos(x).to_vector<double>();
  double worst = 0;
  for (std::size_t i = 0; i < angles.size(); ++i) {
    const double sine = std::sin(angles[i]);
    worst = std::max(
        {worst, sine == 0 ? 0 : std::abs(sines[i] / sine - 1), std::abs(cosines[i] / std::cos(angles[i]) - 1)});
  }
  CHECK(worst < 3e-7);
}

TEST_CASE("rounding, lerp and linspace are exact where they should be", "[device]") {
  CHECK(test::identical(round(test::values({-2.5, -0.5, 0.5, 1.5, 2.5})), test::values({-2, -0.0, 0, 2, 2})));
  CHECK(test::holds(lerp(test::values({1e8, 1}), test::values({1, 1e8}), test::values({1, 0})), {1, 1}));
  CHECK(linspace(0.1, 0.3, 50, test::on_device(DType::Float64)).to_vector<double>().back() == 0.3);
  CHECK(test::holds(linspace(2, 7, 1, test::on_device()), {2}));
  CHECK(test::holds(linspace(10, 0, 4, test::on_device(DType::Int64)), {10, 6, 3, 0}));
  CHECK_REFUSES(linspace(0, 1, -1), "linspace", "negative");
}

TEST_CASE("a norm or a deviation of 0 passes a gradient of 0", "[device]") {
  const Tensor x = test::values({0, 0, 3, 4}, {2, 2}).requires_grad_();
  CHECK(test::holds(grad(x.norm(2, 1).sum(), {x})[0], {0, 0, 0.6, 0.8}, 1e-6));
  CHECK(test::holds(grad(x.norm(3, 1).select(0, 0), {x})[0], {0, 0, 0, 0}));
  CHECK(test::holds(grad(x.std(1, {.correction = 0}).sum(), {x})[0], {0, 0, -0.5, 0.5}));
}

TEST_CASE("losses on probabilities are as PyTorch's at 0 and 1, and refuse what is none", "[device]") {
  const Tensor x = test::values({0, 1, 0, 1}).requires_grad_();
  const Tensor target = test::values({0, 1, 1, 0});
  const Tensor losses = binary_cross_entropy(x, target, {.reduction = Reduction::None});
  CHECK(test::holds(losses, {0, 0, 100, 100}));
  CHECK(test::holds(grad(losses.sum(), {x})[0], {0, 0, -1e12, 1e12}, 1e-6));
  CHECK_REFUSES(binary_cross_entropy(x * 2, target).item<double>(), "input must be from 0 to 1", "with_logits");
  CHECK_REFUSES(binary_cross_entropy(x, target - 1).item<double>(), "target must be from 0 to 1");
  CHECK(test::holds(kl_div(x - 1, target, {.reduction = Reduction::None}), {0, 0, 1, 0}));
  CHECK(test::holds(mse_loss(x.reshape({2, 2}), target.reshape({2, 2}), {Reduction::BatchMean}), {1}));
  CHECK_REFUSES(cross_entropy(x, target, {.ignore_index = 1}), "ignore_index", "probabilities");
}

TEST_CASE("attention drops weights, and refuses what does not fit", "[device]") {
  const Tensor x = ones({4000, 1}, test::on_device());
  const Tensor one = x.slice(0, 0, 1);
  const Tensor dropped = scaled_dot_product_attention(x, one, one, {.dropout_p = 0.5});
  CHECK(((dropped == 0) + (dropped == 2)).all().item<bool>());
  CHECK(std::abs(dropped.mean().item<double>() - 1) < 0.1);
  CHECK_REFUSES(scaled_dot_product_attention(one, x, one), "(..., S, V)");
  CHECK_REFUSES(scaled_dot_product_attention(one, one, one, {.attn_mask = one, .is_causal = true}), "either");
  CHECK_REFUSES(scaled_dot_product_attention(one, one, one, {.attn_mask = x}), "does not broadcast");
}
