#include <thread>

#include "tests/support/support.hpp"

using namespace hem;
using test::holds;
using test::values;

namespace {

// x * x, with a rule that is made of recorded ops but may not say so.
Tensor square(const Tensor& x, bool differentiable = false, double slope = 2) {
  return record(
      "square", x.detach() * x.detach(), {.inputs = {x}, .saved = {x}, .differentiable = differentiable},
      [slope](const Tensor& grad, const Context& context) { return Gradients{grad * context.saved(0) * slope}; });
}

}  // namespace

TEST_CASE("gradients undo broadcasting, add up, and belong to their leaf", "[device]") {
  const Tensor a = values({1, 2}, {2, 1}).requires_grad_();
  const Tensor b = values({10, 20, 30}).requires_grad_();
  (a * b).sum().backward();
  CHECK(test::identical(a.grad(), values({60, 60}, {2, 1})));
  CHECK(holds(b.grad(), {3, 3, 3}));
  b.sum().backward();
  CHECK(holds(b.grad(), {4, 4, 4}));

  const Tensor x = values({3}).requires_grad_();
  const Tensor h = 2 * x;
  (h * h + h).backward();
  CHECK(holds(x.grad(), {26}));

  const Tensor left = values({1}).requires_grad_();
  const Tensor right = values({1}).requires_grad_();
  const Tensor upstream = values({1});
  (left + right).backward(upstream);
  left.grad().mul_(5);
  CHECK(holds(right.grad(), {1}));
  CHECK(holds(upstream, {1}));
}

TEST_CASE("a gradient that is shared is not written to on the way", "[device]") {
  const Tensor x = values({1, -2, 3}).requires_grad_();
  const Tensor upstream = values({1, 10, 100});
  const Tensor h = x * 2;
  const Tensor y = relu(h) + h + (h + h);
  const Gradients grads = grad(y, {x, h}, {upstream});
  CHECK(holds(grads[0], {8, 60, 800}));
  CHECK(holds(grads[1], {4, 30, 400}));
  CHECK(holds(upstream, {1, 10, 100}));
}

TEST_CASE("gradients cross casts and devices", "[device]") {
  const Tensor x = tensor({1.0F, 2.0F}).requires_grad_();
  (x.to(test::device()) * values({3, 4}, {2}, DType::Float64)).sum().backward();
  CHECK(test::identical(x.grad(), tensor({3.0F, 4.0F})));
  CHECK(x.grad().device().is_cpu());
}

TEST_CASE("a stale saved tensor is an error that names the op, and no gradient changes") {
  const Tensor w = values({1, 2}).requires_grad_();
  const Tensor x = values({3, 4});
  const Tensor y = (w * x * w).sum();
  SECTION("changed directly") { x.add_(1); }
  SECTION("through a view") { x.select(0, 1).zero_(); }
  SECTION("through a pointer") { *x.mutable_data<float>() = 0; }
  SECTION("by an optimizer step") {
    w.set_grad(x);
    optim::SGD optimizer({w});
    optimizer.step();
    optimizer.zero_grad();
  }
  CHECK_REFUSES(y.backward(), "mul", "has been changed");
  CHECK_FALSE(w.grad().defined());
}

TEST_CASE("in-place ops refuse what the tape would miss") {
  const Tensor w = values({1, 2}).requires_grad_();
  CHECK_REFUSES(w.add_(1), "a = a + b");
  CHECK_REFUSES(values({1}).expand({3}).fill_(0), "expanded");
  Tensor view;
  {
    const NoGrad no_grad;
    view = w.select(0, 0);
    w.mul_(2);
  }
  CHECK_REFUSES(view.zero_(), "is a view");
  CHECK(holds(w, {2, 4}));
}

TEST_CASE("NoGrad and detach leave the tape, and grad mode belongs to a thread") {
  const Tensor w = values({2}).requires_grad_();
  (w * w.detach()).backward();
  CHECK(holds(w.grad(), {2}));
  const NoGrad no_grad;
  CHECK_FALSE((w * 2).requires_grad());
  CHECK_REFUSES((w * 2).backward(), "NoGrad");
  bool other_thread_records = false;
  std::thread([&] { other_thread_records = (w * 2).requires_grad(); }).join();
  CHECK(other_thread_records);
}

TEST_CASE("a second pass needs retain_graph, and a start needs a gradient") {
  const Tensor w = values({3}).requires_grad_();
  const Tensor y = w * w;
  y.backward({}, {.retain_graph = true});
  y.backward();
  CHECK_REFUSES(y.backward(), "retain_graph");
  CHECK(holds(w.grad(), {12}));
  CHECK_REFUSES(w.expand({2}).backward(), "needs a gradient");
  CHECK_REFUSES(w.backward(values({1, 2})), "(1,)", "(2,)");
  const Tensor unused = values({1}).requires_grad_();
  CHECK_REFUSES(grad(w * 2, {unused}), "allow_unused");
  CHECK_FALSE(grad(w * 2, {unused}, {.allow_unused = true})[0].defined());
}

TEST_CASE("a graph a million ops deep is run and freed", "[large]") {
  for (const bool runs : {false, true}) {
    const Tensor x = values({0}).requires_grad_();
    Tensor y = x;
    for (int i = 0; i < 1'000'000; ++i) y = y + 1;
    CHECK(holds(y, {1e6}));
    if (!runs) continue;
    y.backward();
    CHECK(holds(x.grad(), {1}));
  }
}

TEST_CASE("graphs free all that they hold", "[device][repetitive]") {
  const Tensor x = values({1, 2}).requires_grad_();
  const int64_t before = memory_stats(test::device()).live_bytes;
  for (int i = 0; i < 10'000; ++i) exp(x);
  grad(grad(tanh(exp(x)).sum(), {x}, {.create_graph = true})[0].sum(), {x}, {.create_graph = true});
  CHECK(memory_stats(test::device()).live_bytes == before);

  const Tensor loss = exp(x.expand({1000, 2})).sum();
  grad(loss, {x});
  CHECK(memory_stats(test::device()).live_bytes - before < 1000);
}

TEST_CASE("a user's op is first-order unless it says otherwise") {
  const Tensor x = values({3}, {1}, DType::Float64).requires_grad_();
  const Tensor first = grad(square(x), {x}, {.create_graph = true})[0];
  CHECK(holds(first, {6}));
  CHECK_REFUSES((first + x).backward(), "square", "no second derivative");
  CHECK(holds(grad(grad(square(x, true), {x}, {.create_graph = true})[0], {x})[0], {2}));

  CHECK(gradcheck([](const std::vector<Tensor>& in) { return square(in[0]); }, {x}));
  const GradcheckResult wrong = gradcheck([](const std::vector<Tensor>& in) { return square(in[0], false, 3); }, {x});
  CHECK_FALSE(wrong.passed);
  CHECK(wrong.analytical == 9);
}

TEST_CASE("the tape checks what a user's rule gives") {
  const Tensor x = values({1, 2}).requires_grad_();
  const auto run = [&](const Gradients& given) {
    record("mine", x.detach(), {.inputs = {x}}, [&](const Tensor&, const Context&) { return given; }).sum().backward();
  };
  CHECK_REFUSES(run({}), "mine", "0 gradients");
  CHECK_REFUSES(run({ones({3})}), "mine", "(2,)", "(3,)");
  CHECK_REFUSES(run({ones({2}, {.dtype = DType::Float64})}), "mine", "float64");
  CHECK_FALSE(x.grad().defined());
}

TEST_CASE("a gradient penalty differentiates through a network", "[device][repetitive]") {
  manual_seed(9);
  nn::Sequential critic(nn::ReflectionPad2d(1), nn::Conv2d(1, 2, 3), nn::BatchNorm2d(2), nn::ReLU(), nn::MaxPool2d(2),
                        nn::ConstantPad2d(1, 0.5), nn::Conv2d(2, 2, 3), nn::ReLU(), nn::Flatten(), nn::Linear(8, 1),
                        nn::Tanh());
  critic.to(test::device());
  critic.to(DType::Float64);
  const Tensor x = randn({2, 1, 4, 4}, test::on_device(DType::Float64)).requires_grad_();
  const auto penalty = [&](const std::vector<Tensor>& in) {
    critic.at<nn::Conv2d>(1).weight() = in[1];
    critic.at<nn::Conv2d>(6).weight() = in[2];
    return grad(critic(in[0]).sum(), {in[0]}, {.create_graph = true})[0].pow(2).sum();
  };
  CHECK(gradcheck(penalty, {x, critic.at<nn::Conv2d>(1).weight(), critic.at<nn::Conv2d>(6).weight()},
                  {.atol = 1e-8, .rtol = 1e-5}));
}

TEST_CASE("anomaly mode names the first op that made a NaN", "[device]") {
  const Tensor x = values({0, -1}).requires_grad_();
  CHECK(holds(exp(sqrt(x)), {1, test::not_a_number}));
  const DetectAnomaly watching;
  CHECK_REFUSES(exp(sqrt(x)), "anomaly: sqrt");
  CHECK_REFUSES((sqrt(abs(x)) * 0).sum().backward(), "backward rule of sqrt");
}
