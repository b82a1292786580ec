// The checks that the op table drives.

#include <algorithm>
#include <cmath>
#include <numbers>
#include <set>

#include "tests/autograd/op_table.hpp"
#include "tests/support/support.hpp"

using namespace hem;

namespace {

using test::Expected, test::Layout, test::row_major, test::upstream_for;

std::vector<Tensor> differentiable(std::vector<Tensor> inputs) {
  std::erase_if(inputs, [](const Tensor& input) { return !input.requires_grad(); });
  return inputs;
}

}  // namespace

TEST_CASE("the op table and its fixture have the same cases") {
  std::set<std::string> ours{"special"};
  std::set<std::string> theirs;
  for (const test::OpCase& op : test::op_table()) CHECK(ours.insert(op.name).second);
  for (const auto& [key, tensor] : test::fixture("ops")) theirs.insert(key.substr(0, key.find('/')));
  CHECK(ours == theirs);
}

TEST_CASE("every op gives PyTorch's values and gradients, in any layout", "[device]") {
  const StateDict file = test::fixture("ops");
  const std::vector<Layout> layouts{row_major, test::channels_last, test::scattered};
  for (const test::OpCase& op : test::op_table()) {
    const Expected expected{file, op.name};
    for (const DType dtype : {DType::Float64, DType::Float32}) {
      const double tolerance = dtype == DType::Float64 ? 1e-12 : 1e-5;
      for (std::size_t layout = 0; layout < layouts.size(); ++layout) {
        CAPTURE(op.name, dtype, layout);
        const std::vector<Tensor> inputs = expected.inputs(dtype, layouts[layout]);
        const Tensor out = op.run(inputs);
        const bool real = is_floating_point(expected.out().dtype());
        CHECK(out.dtype() == (real ? dtype : expected.out().dtype()));
        CHECK(out.device() == test::device());
        CHECK(test::close(out, expected.out(), real ? tolerance : 0));
        if (differentiable(inputs).empty()) continue;

        out.backward(layouts[layout](upstream_for(out)));
        for (std::size_t i = 0; i < inputs.size(); ++i) {
          CAPTURE(i);
          if (inputs[i].requires_grad()) CHECK(test::close(inputs[i].grad(), expected.grad(i), tolerance));
        }
      }
    }
  }
}

TEST_CASE("every op and its gradient can be replayed", "[gpu]") {
  const StateDict file = test::fixture("ops");
  for (const test::OpCase& op : test::op_table()) {
    if (op.reads_back) continue;
    CAPTURE(op.name);
    const Expected expected{file, op.name};
    const std::vector<Tensor> wanted = expected.inputs(DType::Float32);
    std::vector<Tensor> inputs(wanted.size());
    std::ranges::transform(wanted, inputs.begin(),
                           [](const Tensor& x) { return zeros_like(x).requires_grad_(x.requires_grad()); });
    const Tensor upstream = upstream_for(expected.out().to(DType::Float32));
    auto step = capture(test::device(), [&] {
      for (const Tensor& input : inputs) input.set_grad({});
      Tensor out = op.run(inputs);
      if (out.requires_grad()) out.backward(upstream);
      return out;
    });
    step();
    step();
    for (std::size_t i = 0; i < inputs.size(); ++i) inputs[i].detach().copy_(wanted[i].detach());
    CHECK(test::close(step(), expected.out(), 1e-5));
    for (std::size_t i = 0; i < inputs.size(); ++i) {
      if (inputs[i].requires_grad()) CHECK(test::close(inputs[i].grad(), expected.grad(i), 1e-5));
    }
  }
}

TEST_CASE("every op passes gradcheck", "[device][repetitive]") {
  const StateDict file = test::fixture("ops");
  for (const test::OpCase& op : test::op_table()) {
    CAPTURE(op.name);
    const std::vector<Tensor> inputs = Expected{file, op.name}.inputs(DType::Float64);
    if (!differentiable(inputs).empty()) CHECK(gradcheck(op.run, inputs, {.atol = 1e-7, .rtol = 1e-6}));
  }
}

TEST_CASE("every op has a right second derivative", "[device][repetitive]") {
  const StateDict file = test::fixture("ops");
  for (const test::OpCase& op : test::op_table()) {
    CAPTURE(op.name);
    const Expected expected{file, op.name};
    std::vector<Tensor> inputs = expected.inputs(DType::Float64);
    if (differentiable(inputs).empty()) continue;

    // The upstream gradient is one more input, and the first derivatives are weighed into one number.
    inputs.push_back(upstream_for(op.run(inputs)).requires_grad_());
    const auto first_derivatives = [&](std::vector<Tensor> point) {
      const Tensor upstream = point.back();
      point.pop_back();
      return grad(op.run(point), differentiable(point), {.grad_output = upstream, .create_graph = true});
    };
    const auto weighed = [&](const std::vector<Tensor>& point) {
      Tensor total = zeros({}, test::on_device(DType::Float64));
      for (const Tensor& part : first_derivatives(point)) total = total + (part * upstream_for(part)).sum();
      return total;
    };
    CHECK(gradcheck(weighed, inputs, {.atol = 1e-6, .rtol = 1e-6}));

    const Gradients recorded = first_derivatives(inputs);
    for (std::size_t i = 0, next = 0; i + 1 < inputs.size(); ++i) {
      if (inputs[i].requires_grad()) CHECK(test::close(recorded[next++], expected.grad(i), 1e-12));
    }
  }
}

TEST_CASE("functions are right at the ends of the range, and keep a NaN", "[device]") {
  const StateDict file = test::fixture("ops");
  const Tensor x = file.at("special/in").to(test::device());
  const StateDict results{{"exp", exp(x)},
                          {"log", log(x)},
                          {"sqrt", sqrt(x)},
                          {"erf", erf(x)},
                          {"abs", abs(x)},
                          {"tanh", tanh(x)},
                          {"sigmoid", sigmoid(x)},
                          {"relu", relu(x)},
                          {"relu6", relu6(x)},
                          {"leaky_relu", leaky_relu(x)},
                          {"elu", elu(x)},
                          {"silu", silu(x)},
                          {"logsigmoid", logsigmoid(x)},
                          {"sin", sin(x)},
                          {"cos", cos(x)},
                          {"atan", atan(x)},
                          {"log1p", log1p(x)},
                          {"rsqrt", rsqrt(x)},
                          {"floor", floor(x)},
                          {"round", round(x)},
                          {"sign", sign(x)},
                          {"hardsigmoid", hardsigmoid(x)},
                          {"mish", mish(x)},
                          {"softplus", softplus(x)}};
  const std::vector<float> inputs = x.to_vector<float>();
  for (const auto& entry : results) {
    const std::vector<float> found = entry.second.to_vector<float>();
    const std::vector<float> wanted = file.at("special/" + entry.first).to_vector<float>();
    for (std::size_t i = 0; i < inputs.size(); ++i) {
      CAPTURE(entry.first, inputs[i], found[i], wanted[i]);
      // Results below the smallest normal number may lose digits.
      const double allowed = 1e-6 * std::abs(wanted[i]) + std::numeric_limits<float>::min();
      if (std::isnan(wanted[i])) {
        CHECK(std::isnan(found[i]));
      } else {
        CHECK((found[i] == wanted[i] || (std::isfinite(wanted[i]) && std::abs(found[i] - wanted[i]) <= allowed)));
      }
    }
  }
}

TEST_CASE("float32 exp and GELU are accurate all along their range", "[device]") {
  const Tensor x = arange(-87, 88, 0.013, test::on_device());
  const Tensor near = (x / 8).requires_grad_();
  const auto list = [](const Tensor& tensor) { return tensor.to_vector<double>(); };
  const auto xs = list(x), exps = list(exp(x)), nears = list(near), gelus = list(gelu(near));
  const auto slopes = list(grad(gelu(near).sum(), {near})[0]);
  double exp_error = 0;
  double gelu_error = 0;
  for (std::size_t i = 0; i < xs.size(); ++i) {
    const double cdf = std::erfc(-nears[i] / std::numbers::sqrt2) / 2;
    const double density = std::exp(-nears[i] * nears[i] / 2) / std::sqrt(2 * std::numbers::pi);
    exp_error = std::max(exp_error, std::abs(exps[i] / std::exp(xs[i]) - 1));
    gelu_error =
        std::max({gelu_error, std::abs(gelus[i] / nears[i] - cdf), std::abs(slopes[i] - cdf - nears[i] * density)});
  }
  CHECK(exp_error < 3e-7);
  CHECK(gelu_error < 5e-7);
}

TEST_CASE("float32 division and square roots are correctly rounded", "[device]") {
  const Tensor x = arange(1, 200, test::on_device());
  std::vector<double> quotients;
  std::vector<double> roots;
  for (const float value : x.to_vector<float>()) {
    quotients.push_back(7 / value);
    roots.push_back(std::sqrt(value));
  }
  CHECK(test::holds(7 / x, quotients));
  CHECK(test::holds(sqrt(x), roots));
}

TEST_CASE("matmul matches a naive loop across its blocks", "[device]") {
  manual_seed(1);
  for (const Shape& sizes :
       {Shape{1, 1, 1}, {1, 300, 70}, {200, 3, 17}, {13, 260, 67}, {3, 33, 1}, {4, 0, 5}, {5, 70, 21}, {19, 40, 4}}) {
    const int64_t rows = sizes[0], depth = sizes[1], columns = sizes[2];
    const Tensor a = randn({rows, depth}, test::on_device());
    const Tensor b = randn({depth, columns}, test::on_device());
    const std::vector<double> left = a.to_vector<double>();
    const std::vector<double> right = b.to_vector<double>();
    std::vector<double> product(rows * columns);
    for (int64_t i = 0; i < rows * columns; ++i) {
      for (int64_t k = 0; k < depth; ++k)
        product[i] += left[i / columns * depth + k] * right[k * columns + i % columns];
    }
    const auto by_columns = [](const Tensor& x) { return x.transpose(0, 1).contiguous().transpose(0, 1); };
    CAPTURE(test::printed(sizes));
    for (const DType dtype : {DType::Float32, DType::Float64}) {
      for (const Tensor& x : {a.to(dtype), by_columns(a.to(dtype)), test::scattered(a.to(dtype))}) {
        for (const Tensor& y : {b.to(dtype), by_columns(b.to(dtype)), test::scattered(b.to(dtype))})
          CHECK(test::holds(matmul(x, y), product, dtype == DType::Float32 ? 1e-5 : 1e-13));
      }
    }
  }
}

TEST_CASE("norms and reductions match their formulas on inputs of many blocks", "[device]") {
  manual_seed(2);
  for (const Shape& shape : {Shape{3, 5, 61, 37}, {2, 48, 15, 13}}) {
    const Tensor x = (randn(shape, test::on_device(DType::Float64)) + 3).requires_grad_();
    const Tensor upstream = randn_like(x);
    for (const Ints& axes : {Ints{0, 2, 3}, Ints{2, 3}}) {
      const Tensor formula = (x - x.mean(axes, true)) / sqrt(x.var(axes, {.correction = 0, .keepdim = true}) + 1e-5);
      const Tensor fused = axes.values().size() == 3 ? batch_norm(x) : instance_norm(x);
      CHECK(test::close(fused, formula, 1e-12));
      CHECK(test::close(grad(fused, {x}, {upstream})[0], grad(formula, {x}, {upstream})[0], 1e-12));
    }
  }
  const Tensor counts = arange(70000, test::on_device(DType::Int64)).reshape({100, 700});
  CHECK(test::identical(counts.sum(0), counts.select(0, 0) * 100 + 700 * 4950));
  CHECK(test::identical(counts.sum(1), counts.select(1, 0) * 700 + 699 * 350));
  CHECK(counts.argmax().item<int64_t>() == 69999);
}
