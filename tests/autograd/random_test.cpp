// Random draws and dropout, against a Philox of the tests' own and against the distributions' mathematics.

#include <algorithm>

#include "tests/support/philox.hpp"
#include "tests/support/support.hpp"

using namespace hem;
using enum DType;
using test::holds;
using test::identical;
using test::on_device;

namespace {

constexpr std::uint64_t seed = 0x0123456789ABCDEF;
// Some are inside a group of 32, one carries into the counter's second word, and one wraps around.
const std::vector<std::uint64_t> offsets{0, 5, 31, (std::uint64_t{1} << 32) - 100, UINT64_MAX - 70};

template <class Make>
std::vector<double> listed(std::size_t count, Make make) {
  std::vector<double> values(count);
  std::ranges::generate(values, make);
  return values;
}

// The words of the low and the high half that a packed position has.
std::pair<std::uint32_t, std::uint32_t> packed_words(std::uint64_t position, std::uint32_t substream) {
  const test::PhiloxWords block = test::philox_block(seed, position / 32 * 32 + position % 16 / 2 * 4, substream);
  return {block[position % 2], block[2 + position % 2]};
}

double packed_uniform(std::uint64_t position, int digits) {
  const auto [low, high] = packed_words(position, 1);
  return std::ldexp((position % 32 < 16 ? low : high) >> (32 - digits), -digits);
}

double packed_normal(std::uint64_t position) {
  const auto [low, high] = packed_words(position, 2);
  const double share = std::ldexp(static_cast<float>(low >> 1) + 0.5F, -31);
  const double angle = 2 * std::numbers::pi * std::ldexp(high >> 8, -24);
  return std::sqrt(-2 * std::log(share)) * (position % 32 < 16 ? std::cos(angle) : std::sin(angle));
}

}  // namespace

TEST_CASE("the tests' Philox gives the known answers of its authors") {
  CHECK(test::philox({0, 0}, {0, 0, 0, 0}) == test::PhiloxWords{0x6627e8d5, 0xe169c58d, 0xbc57ac4c, 0x9b00dbd8});
  CHECK(test::philox({0xa4093822, 0x299f31d0}, {0x243f6a88, 0x85a308d3, 0x13198a2e, 0x03707344}) ==
        test::PhiloxWords{0xd16cfe09, 0x94fdcceb, 0x5001e420, 0x24126ea1});
}

TEST_CASE("integers and doubles take a whole Philox block each", "[device]") {
  for (const std::uint64_t offset : offsets) {
    CAPTURE(offset);
    Generator generator(seed, offset);
    test::PhiloxStream stream{seed, offset};
    CHECK(holds(rand({1100}, on_device(Float64), generator), listed(1100, [&] { return stream.uniform(53); })));
    CHECK(holds(randn({1100}, on_device(Float64), generator), listed(1100, [&] { return stream.normal(); }), 2e-15));
    CHECK(holds(randint(-3, 1000, {600}, on_device(Int32), generator),
                listed(600, [&] { return stream.below(1003) - 3; })));
    for (const int64_t value : randint(INT64_MIN, INT64_MAX, {9}, on_device(Int64), generator).to_vector<int64_t>())
      CHECK(value == (stream.below(UINT64_MAX) ^ INT64_MIN));
    CHECK(randperm(20000, on_device(Int32), generator).to_vector<int64_t>() == stream.permutation(20000));
    CHECK(generator.offset() == stream.position);
  }
}

TEST_CASE("narrower reals take a quarter of a block each, of blocks that no other kind of draw uses", "[device]") {
  for (const std::uint64_t offset : offsets) {
    for (const int64_t count : {1, 33, 1100}) {
      CAPTURE(offset, count);
      Generator generator(seed, offset);
      std::uint64_t position = offset;
      for (const auto& [dtype, digits] : {std::pair(Float32, 24), {Float16, 11}, {BFloat16, 8}}) {
        CHECK(holds(rand({count}, on_device(dtype), generator),
                    listed(count, [&, digits = digits] { return packed_uniform(position++, digits); })));
      }
      const Tensor expected = test::values(listed(count, [&] { return packed_normal(position++); }), {-1}, Float64);
      CHECK((randn({count}, on_device(), generator) - expected).abs().max().item<double>() < 1.5e-6);
      CHECK(generator.offset() == position);
    }
  }
}

TEST_CASE("a draw in pieces of any sizes is the draw in one", "[device]") {
  for (const DType dtype : {Float32, Float64, Float16}) {
    Generator at_once(seed), in_pieces(seed);
    std::vector<Tensor> pieces;
    for (const int64_t count : {1, 2, 0, 14, 31, 513, 9439})
      pieces.push_back(empty({count}, on_device(dtype)).normal_(1, 2, in_pieces));
    CHECK(identical(cat(pieces), empty({10000}, on_device(dtype)).normal_(1, 2, at_once)));
  }
}

TEST_CASE("normals have the Gaussian's tails, and those that share their bits are independent", "[device]") {
  constexpr double count = 1 << 20;
  for (const DType dtype : {Float32, Float64}) {
    Generator generator(seed);
    const Tensor groups = randn({1 << 15, 2, 16}, on_device(dtype), generator);
    const std::vector<double> x = groups.to_vector<double>();
    // Each bound is five standard errors.
    for (const double z : {0.5, 2.0, 3.0, 4.0}) {
      const double expected = count * std::erfc(z / std::numbers::sqrt2) / 2;
      double above = 0, below = 0;
      for (const double value : x) {
        above += value > z ? 1 : 0;
        below += value < -z ? 1 : 0;
      }
      CHECK(std::max(std::abs(above - expected), std::abs(below - expected)) < 5 * std::sqrt(expected));
    }
    const Tensor products = groups.select(1, 0) * groups.select(1, 1);
    CHECK(std::abs(products.mean().item<double>()) < 5 * std::sqrt(2 / count));
    CHECK(std::abs((products * products).mean().item<double>() - 1) < 5 * std::sqrt(16 / count));
  }
}

TEST_CASE("uniform_ stays below its upper bound, which rounding would reach", "[device]") {
  for (const auto& [dtype, digits] : {std::pair(Float64, 53), {Float32, 24}, {Float16, 11}, {BFloat16, 8}}) {
    const double step = std::ldexp(1, 1 - digits);
    for (const double low : {1.0, -1 - 2 * step}) {
      const Tensor x = empty({200}, on_device(dtype)).uniform_(low, low + 2 * step).to(Float64);
      CHECK(x.min().item<double>() == low);
      CHECK(x.max().item<double>() == low + step);
    }
  }
  CHECK(holds(empty({2}, on_device()).uniform_(3, 3), {3, 3}));
  CHECK(empty({200}, on_device()).uniform_(-3e38, 3e38).abs().max().item<double>() <= 3e38);
  CHECK_REFUSES(empty({2}, on_device(Int64)).uniform_(), "uniform_", "floating-point");
  CHECK_REFUSES(empty({2}, on_device(Int64)).normal_(), "normal_", "floating-point");
}

TEST_CASE("a draw in place changes only its own elements, and counts as a write", "[device]") {
  const Tensor rows = zeros({3, 5}, on_device());
  const Tensor product = (ones({5}, on_device()).requires_grad_() * rows).sum();
  rows.select(0, 1).uniform_(1, 2);
  CHECK(holds((rows >= 1).sum(1), {0, 5, 0}));
  CHECK_THROWS_AS(product.backward(), Error);
}

TEST_CASE("dropout keeps the elements whose uniform reaches p, in any layout and dtype", "[device]") {
  const Shape shape{3, 5, 7, 11};
  for (const DType dtype : {Float32, Float64, Float16}) {
    const Tensor plain = ones(shape, on_device(dtype));
    for (const Tensor& x : {plain.clone(), test::channels_last(plain), test::scattered(plain).detach()}) {
      manual_seed(seed);
      std::uint64_t position = 0;
      const auto mask = [&](int64_t count) {
        return listed(count, [&] { return packed_uniform(position++, 24) >= 0.75 ? 4 : 0; });
      };
      const Tensor y = dropout(x.requires_grad_(), 0.75);
      const std::vector<double> expected = mask(x.numel());
      CHECK(holds(y, expected));
      CHECK(holds(grad(y, {x}, {.grad_output = plain})[0], expected));
      CHECK(identical(dropout2d(x, 0.75).detach(), test::values(mask(15), {3, 5, 1, 1}, dtype).expand(shape)));
      CHECK(identical(dropout(x, 1).detach(), zeros_like(x)));
    }
  }
}

TEST_CASE("trunc_normal_ keeps the normals inside its interval, and inverts the distribution for the others") {
  const auto tail = [](double z) { return std::erfc(z / std::numbers::sqrt2) / 2; };
  for (const auto& [low, high] : {std::pair(-0.3, 0.5), {-3.0, 3.0}, {2.0, test::inf}, {30.0, 31.0}}) {
    CAPTURE(low, high);
    constexpr int64_t count = 3000;
    manual_seed(seed);
    test::PhiloxStream normals{seed}, uniforms{seed, count};
    int64_t right = 0;
    for (const double z : nn::init::trunc_normal_(empty({count}, {Float64}), 0, 1, low, high).to_vector<double>()) {
      const double normal = normals.normal(), mass = std::lerp(tail(low), tail(high), uniforms.uniform(53));
      const double error = std::abs(tail(z) / (normal >= low && normal <= high ? tail(normal) : mass) - 1);
      right += error < 1e-12 ? 1 : 0;
    }
    CHECK(right == count);
  }
}

TEST_CASE("a long arange has the value of its formula at every place, in each dtype", "[device]") {
  double place = 0;
  CHECK(holds(arange(-7, 30000, 3, on_device()), listed(10003, [&] { return -7 + 3 * place++; })));
  place = 0;
  CHECK(holds(arange(1.0, 0.0, -1e-4, on_device(Float64)), listed(10000, [&] { return 1 + -1e-4 * place++; })));
  constexpr int64_t large = (int64_t{1} << 60) + 1;
  CHECK(arange(large, large + 2000, on_device(Int64)).to_vector<int64_t>().back() == large + 1999);
}

TEST_CASE("draws that memory cannot hold are refused") {
  constexpr int64_t count = int64_t{1} << 50;
  CHECK_REFUSES(randperm(count), "out of memory");
  CHECK_REFUSES(dropout(ones({1}).expand({count})), "out of memory");
  CHECK_REFUSES(nn::init::trunc_normal_(ones({1}).expand({count})), "out of memory");
}
