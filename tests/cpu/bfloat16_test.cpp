// Products in bfloat16, forced on any CPU. The expected values are the same ops in Float64.

#include "cpu/src/convolution/plan.hpp"
#include "tests/support/support.hpp"
#include "tests/support/threads.hpp"

using namespace hem;
using detail::cpu::ForcedMethod;

namespace {

using Tensors = std::vector<Tensor>;
using Product = std::function<Tensor(const Tensor&, const Tensor&)>;

struct Bfloat16Products {
  Bfloat16Products() { cpu::set_settings({.bfloat16_products = true}); }
  Bfloat16Products(const Bfloat16Products&) = delete;
  Bfloat16Products& operator=(const Bfloat16Products&) = delete;
  ~Bfloat16Products() { cpu::set_settings({}); }
};

Tensor rounded(const Tensor& x) { return x.to(DType::BFloat16).to(DType::Float64); }

// The product, and its two gradients.
Tensors passes(const Product& product, const Tensor& a, const Tensor& b, const Tensor& upstream) {
  const Tensors leaves{a.detach().requires_grad_(), b.detach().requires_grad_()};
  const Tensor y = product(leaves[0], leaves[1]);
  Tensors results = grad(y, leaves, {upstream});
  results.insert(results.begin(), y);
  return results;
}

// Which of the passes ran in bfloat16 is told by which of the two references it is near.
void check(const std::string& method, const Product& product, const Shape& left, const Shape& right,
           const std::vector<bool>& is_rounded) {
  CAPTURE(method, left, right);
  const Tensor a = randn(left), b = randn(right), upstream = randn(product(a, b).shape());
  const Tensors exact = passes(product, a.to(DType::Float64), b.to(DType::Float64), upstream.to(DType::Float64));
  const Tensors of_rounded = passes(product, rounded(a), rounded(b), rounded(upstream));
  const auto whole = [](const Tensor& x) { return (x * 3).round(); };
  const Tensors of_whole = passes(product, rounded(whole(a)), rounded(whole(b)), rounded(whole(upstream)));

  const Bfloat16Products switched_on;
  const ForcedMethod forced(method);
  const Tensors found = passes(product, a, b, upstream),
                found_whole = passes(product, whole(a), whole(b), whole(upstream));
  for (std::size_t pass = 0; pass < found.size(); ++pass) {
    CAPTURE(pass);
    CHECK(test::close(found[pass], exact[pass], 1.0 / 64));
    if (!is_rounded[pass]) continue;
    CHECK(test::close(found[pass], of_rounded[pass], 1e-5));
    CHECK(test::close(found_whole[pass], of_whole[pass], 0));
  }
  for (const int count : {1, 3}) {
    const test::Threads threads(count);
    const Tensors again = passes(product, a, b, upstream);
    for (std::size_t pass = 0; pass < found.size(); ++pass) CHECK(test::identical(again[pass], found[pass]));
  }
}

Product convolution(const ConvOptions& options) {
  return [=](const Tensor& x, const Tensor& weight) { return conv2d(x, weight, {}, options); };
}

}  // namespace

TEST_CASE("each pass of a convolution rounds just its factors to bfloat16", "[device]") {
  if (!test::device().is_cpu()) return;
  manual_seed(1);
  for (const auto& [method, is_rounded] :
       {std::pair<std::string, std::vector<bool>>{"bfloat16 indirect", {true, true, false}},
        {"bfloat16 staged", {true, false, true}}}) {
    check(method, convolution({.padding = 1}), {4, 18, 7, 9}, {22, 18, 3, 3}, is_rounded);
    check(method, convolution({.stride = 2, .padding = 2, .padding_mode = PadMode::Reflect}), {3, 3, 11, 8},
          {37, 3, 5, 4}, is_rounded);
    check(method, convolution({.dilation = 2, .groups = 3}), {1, 21, 9, 9}, {15, 7, 2, 3}, is_rounded);
    check(method, convolution({}), {5, 131, 6, 6}, {70, 131, 1, 1}, is_rounded);
  }
  check("bfloat16 swapped staged", convolution({.padding = 1}), {2, 19, 6, 7}, {5, 19, 3, 3}, {false, true, false});
  check("bfloat16 swapped staged", convolution({}), {3, 33, 6, 7}, {9, 33, 1, 1}, {false, true, true});
}

TEST_CASE("a matrix product rounds just its factors to bfloat16, in any layout", "[device]") {
  if (!test::device().is_cpu()) return;
  manual_seed(2);
  check("bfloat16 GEMM", matmul, {3, 21, 530}, {3, 530, 37}, {true, true, true});
  check("bfloat16 GEMM", [](const Tensor& x, const Tensor& weight) { return linear(x, weight); }, {5, 77}, {50, 77},
        {true, true, true});
  check("bfloat16 GEMM", [](const Tensor& a, const Tensor& b) { return matmul(a.slice(1, 1, 20, 2), b); }, {9, 20},
        {4, 10, 6}, {true, true, true});
}

TEST_CASE("a frozen model rounds its weights once, and adds its bias in Float32", "[device]") {
  if (!test::device().is_cpu()) return;
  const Bfloat16Products switched_on;
  for (const auto& [method, kernel] :
       {std::pair{"bfloat16 pointwise", 1}, {"bfloat16 staged", 3}, {"bfloat16 indirect", 3}}) {
    nn::Conv2d conv(13, 29, kernel, {.stride = 2});
    const Tensor x = randn({1, 13, 9, 9});
    const ForcedMethod forced(method);
    CHECK(test::close(nn::freeze(conv, x)(x),
                      conv2d(rounded(x), rounded(conv.weight()), conv.bias().to(DType::Float64), {.stride = 2}), 1e-5));
  }
}

TEST_CASE("rounding to bfloat16 keeps infinities and NaN", "[device]") {
  if (!test::device().is_cpu()) return;
  const Bfloat16Products switched_on;
  const ForcedMethod forced("bfloat16 GEMM");
  const Tensor row = test::values({test::inf, test::not_a_number, 1 + 1.0 / 256, 1 + 3.0 / 256}, {1, 4});
  CHECK(test::holds(matmul(ones({1, 1}), row), {test::inf, test::not_a_number, 1, 1 + 1.0 / 64}));
  CHECK(test::holds(matmul(row.transpose(0, 1), ones({1, 1})), {test::inf, test::not_a_number, 1, 1 + 1.0 / 64}));
}

TEST_CASE("describe says what comes of the switch, which leaves Float64 alone") {
  CHECK(describe({}).find("bfloat16") == std::string::npos);
  const Tensor a = randn({200, 300}), b = randn({300, 200});
  const Tensor single = matmul(a, b), precise = matmul(a.to(DType::Float64), b.to(DType::Float64));
  const Bfloat16Products switched_on;
  CHECK(cpu::settings().bfloat16_products);
  CHECK(describe({}).find("bfloat16") != std::string::npos);
  CHECK(static_cast<bool>(test::identical(matmul(a, b), single)) ==
        (describe({}).find("ignored") != std::string::npos));
  CHECK(test::identical(matmul(a.to(DType::Float64), b.to(DType::Float64)), precise));
}
