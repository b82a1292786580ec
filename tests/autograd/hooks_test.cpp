#include "tests/support/support.hpp"

using namespace hem;
using test::holds;
using test::values;

TEST_CASE("a gradient hook sees the whole gradient once, and may replace it", "[device]") {
  const Tensor x = values({1, 2}).requires_grad_();
  const Tensor y = x * 3;
  std::vector<Tensor> seen;
  y.register_hook([&](const Tensor& gradient) { seen.push_back(gradient); });
  const RemovableHandle doubling = y.register_hook([](const Tensor& gradient) { return gradient * 2; });
  x.register_hook([](const Tensor& gradient) { return gradient + 1; });
  const Tensor loss = (y * y + y).sum();

  loss.backward({}, {.retain_graph = true});
  REQUIRE(seen.size() == 1);
  CHECK(holds(seen[0], {7, 13}));
  CHECK(holds(x.grad(), {43, 79}));
  CHECK(holds(grad(loss, {y, y}, {.retain_graph = true})[1], {14, 26}));
  doubling.remove();
  doubling.remove();
  CHECK(holds(grad(loss, {x})[0], {22, 40}));
}

TEST_CASE("a hook may remove itself, and its handle may outlive its tensor") {
  RemovableHandle handle;
  int calls = 0;
  {
    const Tensor x = ones({1}).requires_grad_();
    handle = x.register_hook([&](const Tensor&) {
      handle.remove();
      ++calls;
    });
    x.backward();
    x.backward();
  }
  handle.remove();
  CHECK(calls == 1);
}

TEST_CASE("a hook that cannot run, or gives another shape, is refused") {
  CHECK_REFUSES(ones({2}).register_hook([](const Tensor&) {}), "does not require a gradient");
  CHECK_REFUSES(ones({2}).retain_grad(), "does not require a gradient");
  const Tensor x = ones({2}).requires_grad_();
  x.register_hook([](const Tensor& gradient) { return gradient.sum(); });
  CHECK_REFUSES(x.sum().backward(), "hook", "(2,)");
  CHECK_FALSE(x.grad().defined());
}

TEST_CASE("retain_grad accumulates after the hooks, and follows an in-place op", "[device]") {
  const Tensor x = values({1, 2}).requires_grad_();
  const Tensor y = x * 3;
  y.retain_grad();
  y *= 2;
  y.register_hook([](const Tensor& gradient) { return -gradient; });
  const Tensor loss = (y * y).sum();
  grad(loss, {x}, {.retain_graph = true});
  CHECK_FALSE(y.grad().defined());
  loss.backward({}, {.retain_graph = true});
  loss.backward();
  CHECK(holds(y.grad(), {-24, -48}));
  CHECK(holds(x.grad(), {-144, -288}));
}
