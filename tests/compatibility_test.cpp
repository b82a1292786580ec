// A program may already have what a later release adds. These are written as such programs are.

#include <functional>

#include "tests/support/support.hpp"

using namespace hem;
using test::holds;

namespace {

Tensor mish(const Tensor& x) { return x + 1; }
Tensor sign(Tensor x) { return std::move(x) + 2; }
Tensor softplus(const Tensor& x) { return x + 3; }
Tensor pixel_shuffle(const Tensor& x, int factor) { return x * factor; }
template <class T>
T lerp(const T& start, const T& end, double /*weight*/) {
  return start + end;
}

class ClippedSGD : public optim::SGD {
 public:
  explicit ClippedSGD(const Tensor& weight) : SGD({weight}, {.lr = 1}), weight_(weight) {}

  double step() {  // NOLINT(bugprone-derived-method-shadowing-base-method)
    const auto norm = optim::clip_grad_norm_({weight_}, 1).item<double>();
    SGD::step();
    return norm;
  }

 private:
  Tensor weight_;
};

}  // namespace

TEST_CASE("a program's own function is preferred to hem's of the same name") {
  const Tensor x = tensor<float>({-1, 1});
  CHECK(holds(mish(x), {0, 2}));
  CHECK(holds(sign(x), {1, 3}));
  CHECK(holds(softplus(x), {2, 4}));
  CHECK(holds(pixel_shuffle(x, 2), {-2, 2}));
  CHECK(holds(lerp(x, x, 0.5), {-2, 2}));
  const std::function<Tensor(const Tensor&)> builtin = hem::sign;
  CHECK(holds(builtin(3 * x), {-1, 1}));
}

TEST_CASE("a class derived from an optimizer may have a step that returns something") {
  const Tensor weight = zeros({2}).requires_grad_();
  weight.set_grad(tensor<float>({3, 4}));
  ClippedSGD optimizer(weight);
  CHECK(optimizer.step() == 5);
  CHECK(holds(weight, {-0.6, -0.8}, 1e-6));
}
