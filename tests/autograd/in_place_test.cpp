// In-place ops on the tape. The reference is the same formula written out of place, or central differences.

#include "tests/support/support.hpp"

using namespace hem;
using test::holds;
using test::values;

namespace {

Tensor leaf(const Shape& shape) { return (rand(shape, test::on_device(DType::Float64)) + 0.5).requires_grad_(); }

}  // namespace

TEST_CASE("each in-place op on an intermediate result has the right first and second derivatives", "[device]") {
  using Change = std::function<void(const Tensor& out, const Tensor& other)>;
  const std::vector<std::pair<std::string, Change>> changes{
      {"+=", [](auto& out, auto& other) { out += other; }},
      {"-=", [](auto& out, auto& other) { out -= other; }},
      {"*=", [](auto& out, auto& other) { out *= other; }},
      {"/=", [](auto& out, auto& other) { out /= other; }},
      {"numbers", [](auto& out, auto& /*other*/) { (((out += 1) *= 3) -= 2) /= 5; }},
      {"+= itself", [](auto& out, auto& /*other*/) { out += out; }},
      {"*= itself", [](auto& out, auto& /*other*/) { out *= out; }},
      {"/= its own sum", [](auto& out, auto& /*other*/) { out /= out.sum(1, true); }},
      {"copy_", [](auto& out, auto& other) { out.copy_(other); }},
      {"fill_", [](auto& out, auto& other) { out.fill_(2) *= other; }},
      {"lerp_", [](auto& out, auto& other) { out.lerp_(other, 0.3); }},
      {"lerp_ by a tensor", [](auto& out, auto& other) { out.lerp_(other, other * out.mean()); }}};
  for (const auto& entry : changes) {
    INFO(entry.first);
    const auto function = [&](const std::vector<Tensor>& in) {
      const Tensor out = in[0] * in[0];
      const Tensor before = out * 2;
      entry.second(out, in[1]);
      return out * out + before;
    };
    const auto first_derivative = [&](const std::vector<Tensor>& in) {
      const GradMode recording(true);
      const Tensor x = in[0].requires_grad() ? in[0] : in[0].detach().requires_grad_();
      return grad(function({x, in[1]}).sum(), {x}, {.create_graph = true})[0];
    };
    CHECK(gradcheck(function, {leaf({2, 3}), leaf({3})}));
    CHECK(gradcheck(first_derivative, {leaf({2, 3}), leaf({3})}));
  }
}

TEST_CASE("every handle and alias sees a recorded change, and a plain tensor joins the tape", "[device]") {
  const Tensor x = values({1, 2}).requires_grad_();
  const Tensor wide = values({10}, {}, DType::Float64).requires_grad_();
  const Tensor total = values({0, 0});
  const Tensor same = total;  // NOLINT(performance-unnecessary-copy-initialization)
  const Tensor alias = total.detach();
  total += x * x;
  total -= wide;
  total *= x;
  same.sum().backward();
  CHECK(holds(alias, {-9, -12}));
  CHECK(holds(x.grad(), {-7, 2}));
  CHECK(holds(wide.grad(), {-3}));
}

TEST_CASE("leaves and views refuse a recorded change, and stay as they were", "[device]") {
  const Tensor w = values({1, 2}).requires_grad_();
  const Tensor out = w * 2;
  CHECK_REFUSES(w += 1, "leaf", "a = a + b");
  CHECK_REFUSES(w.unsqueeze(0).squeeze(0) *= 2, "is a view");
  CHECK_REFUSES(out.select(0, 0).copy_(w.sum()), "is a view");
  CHECK_REFUSES(values({0, 0}).slice(0, 0) += w, "is a view");
  CHECK_REFUSES(out += values({1, 2, 3}), "broadcast");
  CHECK_REFUSES(out.uniform_(), "not recorded");
  {
    const Tensor view = out.unsqueeze(0).squeeze(0);
    CHECK_REFUSES(out += 1, "has a view");
    CHECK_REFUSES(view += 1, "is a view");
  }
  {
    const Tensor alias =
        record("same", out, {.inputs = {out}}, [](const Tensor& g, const Context&) { return Gradients{g}; });
    CHECK_REFUSES(alias += 1, "is a view");
  }
  out += 1;
  CHECK(holds(out, {3, 5}));

  // A view whose base has gone is a tensor like any other.
  const Tensor flat = (w * 3).unsqueeze(0).flatten();
  flat *= w;
  flat.sum().backward();
  CHECK(holds(w.grad(), {6, 12}));
}

TEST_CASE("a change of what an op saved is an error just where PyTorch's op saves it too", "[device]") {
  const Tensor x = values({-1, 2, 7, 3}, {1, 1, 4}).requires_grad_();
  CHECK_REFUSES((exp(x) += 1).sum().backward(), "exp", "has been changed");
  CHECK_REFUSES((relu(x) += 1).sum().backward(), "relu", "has been changed");
  CHECK(holds(grad((relu6(x) += 10).sum(), {x})[0], {0, 1, 0, 1}));
  nn::Sequential pooled(nn::ReLU(), nn::MaxPool1d(2));
  CHECK(holds(grad((pooled(x) -= 10).sum(), {x})[0], {0, 1, 1, 0}));
  pooled.append(nn::Flatten());
  CHECK(holds(grad((pooled(x) -= 10).sum(), {x})[0], {0, 1, 1, 0}));
  const Tensor flat = relu6(x).flatten();
  CHECK(holds(grad((flat += 10).sum(), {x})[0], {0, 1, 0, 1}));
}

TEST_CASE("a tensor that is changed by something computed from it is still freed", "[device]") {
  const Tensor w = values({1, 2}).requires_grad_();
  const int64_t before = memory_stats(test::device()).live_bytes;
  for (const Tensor& out : {w * 2, values({1, 2})}) out += out * w;
  CHECK(memory_stats(test::device()).live_bytes == before);
}
