#include <cmath>
#include <hem/xtensor.hpp>

#include "tests/support/support.hpp"

using namespace hem;
using enum DType;
using test::holds;
using test::values;

TEST_CASE("dtypes promote as PyTorch's do", "[device]") {
  const auto of = [](DType dtype, const Shape& shape = {1}) { return ones(shape, test::on_device(dtype)); };
  CHECK((of(UInt8) + of(Int32)).dtype() == Int32);
  CHECK((of(Int64) + of(Float16)).dtype() == Float16);
  CHECK((of(Float16) + of(BFloat16)).dtype() == Float32);
  CHECK((of(Float32) + of(Float64)).dtype() == Float64);
  CHECK((of(Float32) + of(Float64, {})).dtype() == Float32);
  CHECK((of(Int32) + of(Float64, {})).dtype() == Float64);
  CHECK((of(Int32) + of(Int64, {})).dtype() == Int32);
  CHECK((of(Bool) + 1).dtype() == Int64);
  CHECK((of(UInt8) + 1).dtype() == UInt8);
  CHECK((of(UInt8) / 255).dtype() == Float32);
  CHECK((of(Int64) * 0.5).dtype() == Float32);
  CHECK(of(UInt8).sum().dtype() == Int64);
  CHECK(full({1}, 2.0).dtype() == Float32);
  CHECK(full({1}, 2).dtype() == Int64);
  CHECK(holds(values({200}, {1}, UInt8) + 100, {44}));
  CHECK(holds(values({1, 1, 0}, {3}, Bool) + values({1, 0, 0}, {3}, Bool), {1, 1, 0}));
}

TEST_CASE("casts truncate to integers and round to the nearest even float", "[device]") {
  CHECK(holds(values({-1.9, -0.5, 0.9, 2.5}).to(Int32), {-1, 0, 0, 2}));
  CHECK(holds(values({0, -0.0, 0.1, test::not_a_number}).to(Bool), {0, 0, 1, 1}));
  CHECK(holds(values({2049, 2051, 65519, 65520, 0x1p-24, 0x1p-25, test::not_a_number}).to(Float16),
              {2048, 2052, 65504, test::inf, 0x1p-24, 0, test::not_a_number}));
  CHECK(holds(values({257, 259, -test::inf, test::not_a_number}).to(BFloat16),
              {256, 260, -test::inf, test::not_a_number}));
  const int64_t odd = (int64_t{1} << 53) + 1;
  CHECK((full({1}, odd, {.device = test::device()}) + 2).item<int64_t>() == odd + 2);
}

TEST_CASE("views share their elements, and overlapping sources are copied first", "[device]") {
  const Tensor x = arange(6, test::on_device());
  x.reshape({2, 3}).transpose(0, 1).select(0, 1).fill_(9);
  CHECK(holds(x, {0, 9, 2, 3, 9, 5}));
  x.clone().zero_();
  x.slice(0, 1).copy_(x.slice(0, 0, -1));
  CHECK(holds(x, {0, 0, 9, 2, 3, 9}));
  const Tensor square = values({1, 2, 3, 4}, {2, 2});
  square += square.transpose(0, 1);
  CHECK(holds(square, {2, 5, 5, 8}));
  STATIC_REQUIRE_FALSE(std::is_assignable_v<Tensor, Tensor>);
}

TEST_CASE("copies between layouts keep every element", "[device]") {
  for (const DType dtype : {UInt8, Float32, Float64}) {
    for (const Shape& shape : {Shape{2, 37, 19, 3}, {3, 3, 41, 33}, {1, 130, 1, 70}}) {
      const Tensor x = randint(0, 200, shape, test::on_device(dtype));
      const std::vector<double> elements = x.to_vector<double>();
      const int64_t channels = shape[1], pixels = shape[2] * shape[3];
      std::vector<double> reordered(elements.size());
      for (int64_t i = 0; i < x.numel(); ++i)
        reordered[(i / pixels / channels * pixels + i % pixels) * channels + i / pixels % channels] = elements[i];
      CHECK(holds(x.permute({0, 2, 3, 1}).contiguous(), reordered));
      CHECK(holds(test::channels_last(x).contiguous(), elements));
      CHECK(holds(test::scattered(x), elements));
    }
  }
}

TEST_CASE("long sums are exact, and extremes keep a NaN", "[device]") {
  CHECK(holds(values({1}).expand({(1 << 24) + 1024}).sum(), {16778240}));
  const Tensor x = values({1, test::not_a_number, 3, test::not_a_number});
  CHECK(holds(x.max(), {test::not_a_number}));
  CHECK(holds(x.argmin(), {1}));
  CHECK(holds(x != x, {0, 1, 0, 1}));
  CHECK(holds(maximum(2, x), {2, test::not_a_number, 3, test::not_a_number}));
  CHECK(holds(values({2, 5, 5}).argmax(), {1}));
  CHECK(holds(zeros({0, 2}, test::on_device()).sum(0), {0, 0}));
}

TEST_CASE("random numbers depend on the seed and the element's place alone", "[device]") {
  manual_seed(11);
  const Tensor whole = randn({6, 5}, test::on_device());
  manual_seed(11);
  CHECK(test::identical(test::scattered(zeros({4, 5}, test::on_device())).normal_(), whole.slice(0, 0, 4)));
  CHECK(test::identical(randn({2, 5}, test::on_device()), whole.slice(0, 4)));
  Generator same(11);
  Generator other(12);
  CHECK(test::close(randn({6, 5}, {}, same), whole, 1e-6));
  CHECK_FALSE(test::close(randn({6, 5}, {}, other), whole, 0.1));

  // Each bound is at least four standard errors.
  const Tensor normal = randn({40000}, test::on_device());
  CHECK(std::abs(normal.mean().item<double>()) < 0.02);
  CHECK(holds(normal.var(), {1}, 0.03));
  CHECK(holds((normal.abs() < 1).sum(), {0.6827 * 40000}, 0.015));
  const Tensor uniform = rand({40000}, test::on_device(Float16));
  CHECK(uniform.min().item<double>() >= 0);
  CHECK(uniform.max().item<double>() < 1);
  CHECK(holds(uniform.mean(), {0.5}, 0.012));
  CHECK(holds(one_hot(randint(-1, 2, {9000}, {.device = test::device()}) + 1, 3).sum(0), {3000, 3000, 3000}, 0.06));
  CHECK(holds(one_hot(randperm(5, {.device = test::device()})).sum(0), {1, 1, 1, 1, 1}));
}

TEST_CASE("arange counts as NumPy does", "[device]") {
  CHECK(test::identical(arange(5, -2, -3, {.device = test::device()}), values({5, 2, -1}, {3}, Int64)));
  CHECK(test::identical(arange(0, 1, 0.25, {.device = test::device()}), values({0, 0.25, 0.5, 0.75})));
  CHECK_REFUSES(arange(0, 5, 0), "step");
}

TEST_CASE("tensors print their values and shape") {
  const std::string text = test::printed(values({1.5, 2, 3, 4}, {2, 2}));
  CHECK(text.find("1.5") != std::string::npos);
  CHECK(text.find("(2, 2)") != std::string::npos);
  CHECK(test::printed(zeros({100, 100, 100})).size() < 5000);
  CHECK(test::printed(zeros({0, 3})).find("(0, 3)") != std::string::npos);
  CHECK(test::printed(Tensor()).find("undefined") != std::string::npos);
}

TEST_CASE("xtensor reads any strides, and raw pointers only row-major ones") {
  const Tensor x = arange(24, test::on_device()).reshape({2, 1, 3, 4});
  CHECK(test::identical(from_xtensor(as_xtensor<float>(test::scattered(x)) * 2.0F), x * 2));
  CHECK(
      test::identical(from_xtensor(xt::transpose(as_xtensor<float>(x.select(1, 0)))), x.select(1, 0).transpose(0, 2)));
  CHECK(x.data<float>()[5] == 5);
  CHECK_REFUSES(x.transpose(2, 3).data<float>(), "contiguous(format)");
  CHECK_REFUSES(x.data<double>(), "float64", "float32");
  CHECK_REFUSES(as_xtensor<double>(x), "float64", "float32");
}

TEST_CASE("bad shapes say why, and change nothing") {
  const Tensor x = ones({2, 3});
  CHECK_REFUSES(x + ones({4}), "add", "(2, 3)", "(4,)");
  CHECK_REFUSES(x.add_(ones({2, 2, 3})), "does not broadcast");
  CHECK_REFUSES(x.reshape({4, -1}), "cannot hold");
  CHECK_REFUSES(x.permute({0, 0}), "twice");
  CHECK_REFUSES(x.select(1, 3), "out of range");
  CHECK_REFUSES(x.sum(2), "axis 2");
  CHECK_REFUSES(x.expand({2, 4}), "size 1");
  CHECK_REFUSES(x.item<float>(), "one element");
  CHECK_REFUSES(x.index_select(0, tensor({0, 2})), "2 is out of range");
  CHECK_REFUSES(matmul(x, x), "do not multiply");
  CHECK_REFUSES(cat({x, ones({2, 4})}), "may differ only");
  CHECK_REFUSES(ones({2}, {.dtype = Int32}).div_(2), "cannot hold");
  CHECK_REFUSES(zeros({-1}), "negative");
  CHECK_REFUSES(zeros({INT64_MAX, 2}), "too");
  CHECK_REFUSES(zeros({int64_t{1} << 50}), "out of memory");
  CHECK_REFUSES(x.grad() * 2, "undefined");
  CHECK(holds(x, {1, 1, 1, 1, 1, 1}));
}

TEST_CASE("devices and threads are checked") {
  CHECK(Device::parse("cuda:1") == Device::cuda(1));
  CHECK(test::printed(Device::parse("cpu")) == "cpu");
  for (const char* name : {"gpu", "cuda:", "cuda:1x"}) CHECK_REFUSES(Device::parse(name), name);
  CHECK_REFUSES(zeros({1}, {.device = Device::cuda(cuda_device_count())}), "cuda");
  CHECK_REFUSES(Device::parse("cuda:-1"), "index", "-1");
  CHECK_REFUSES(set_num_threads(0), "threads");
}
