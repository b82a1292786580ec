#include <hem/xtensor.hpp>
#include <random>

#include "tests/support/support.hpp"

using namespace hem;
using enum PadMode;
using test::holds;
using test::values;

namespace {

constexpr std::array all_modes{Constant, Reflect, Replicate, Circular, Symmetric};

// The input position that an output position reads, or -1 for the fill, found by bouncing or wrapping step by step.
int64_t source_of(int64_t position, int64_t size, const AxisPad& pad) {
  int64_t at = position - pad.before;
  if (pad.mode == Circular) {
    const int64_t first = std::max<int64_t>(-pad.before, 0);
    const int64_t end = size + std::min<int64_t>(pad.after, 0);
    while (at < first) at += end - first;
    while (at >= end) at -= end - first;
  }
  while (at < 0 || at >= size) {
    if (pad.mode == Constant) return -1;
    if (pad.mode == Replicate || size == 1) return at < 0 ? 0 : size - 1;
    const int64_t repeats_edge = pad.mode == Symmetric ? 1 : 0;
    at = at < 0 ? -at - repeats_edge : 2 * (size - 1) - at + repeats_edge;
  }
  return at;
}

// For each output element, the input element that it reads. `pads` has an entry for each axis.
std::vector<int64_t> sources_of(const Shape& shape, const std::vector<AxisPad>& pads) {
  std::vector<int64_t> sources{0};
  for (const AxisPad& pad : pads) {
    const int64_t size = shape[pad.axis];
    std::vector<int64_t> next;
    for (const int64_t outer : sources) {
      for (int64_t position = 0; position < size + pad.before + pad.after; ++position) {
        const int64_t inner = source_of(position, size, pad);
        next.push_back(outer < 0 || inner < 0 ? -1 : outer * size + inner);
      }
    }
    sources = std::move(next);
  }
  return sources;
}

// Small whole numbers make every sum exact, in any order.
void check_against_formula(const Tensor& x, const std::vector<AxisPad>& pads, Tensor (*layout)(const Tensor&)) {
  const std::vector<int64_t> sources = sources_of(x.shape(), pads);
  const double fill = std::ranges::count(pads, Constant, &AxisPad::mode) > 0 ? 1 : 0;
  const std::vector<double> input = x.to_vector<double>();
  std::vector<double> output(sources.size());
  for (std::size_t i = 0; i < sources.size(); ++i) output[i] = sources[i] < 0 ? fill : input[sources[i]];

  const bool has_gradient = x.dtype() == DType::Float32 || x.dtype() == DType::Float64;
  const Tensor leaf = layout(x).requires_grad_(has_gradient);
  const Tensor y = pad_axes(leaf, pads, fill);
  CHECK(y.dtype() == x.dtype());
  REQUIRE(holds(y, output));
  if (!has_gradient) return;

  const Tensor upstream = layout(randint(-9, 9, y.shape(), y.options()));
  const std::vector<double> terms = upstream.to_vector<double>();
  std::vector<double> sums(input.size());
  for (std::size_t i = 0; i < sources.size(); ++i) {
    if (sources[i] >= 0) sums[sources[i]] += terms[i];
  }
  const Tensor folded = grad(y, {leaf}, {upstream})[0];
  REQUIRE(holds(folded, sums));
  CHECK((pad_axes(x, pads) * upstream).sum().item<double>() == (x * folded).sum().item<double>());
}

const std::array<Tensor (*)(const Tensor&), 3> layouts{[](const Tensor& x) { return x.detach(); }, test::channels_last,
                                                       test::scattered};

Tensor gradient_of(const Tensor& x, const std::vector<int64_t>& amounts, PadMode mode, const Tensor& upstream = {}) {
  const Tensor leaf = x.detach().requires_grad_();
  const Tensor y = pad(leaf, amounts, mode);
  y.backward(upstream.defined() ? upstream : ones_like(y));
  return leaf.grad();
}

Tensor counting(const Shape& shape) { return arange(shape.numel(), test::on_device()).reshape(shape); }

// A shape and amounts that take one path through the CPU's kernels, in Float32.
struct Cutting {
  std::vector<AxisPad> pads(PadMode mode) const {
    std::vector<AxisPad> result;
    result.reserve(amounts.size());
    for (const auto& [before, after] : amounts) result.push_back({std::ssize(result), before, after, mode});
    return result;
  }

  const char* name;
  Shape shape;
  std::vector<std::pair<int64_t, int64_t>> amounts;  // first axis first
};

std::vector<Cutting> cuttings() {
  return {{"joined volumes, with some left over", {1301, 5}, {{0, 0}, {1, 2}}},
          {"joined volumes, each shorter than a vector", {1501, 2}, {{0, 0}, {0, 1}}},
          {"whole planes", {131, 5, 6}, {{0, 0}, {0, 2}, {3, 1}}},
          {"whole volumes", {70, 3, 3, 5}, {{0, 0}, {1, 0}, {1, 1}, {2, -1}}},
          {"planes with several sources", {5, 12, 5, 7}, {{0, 0}, {2, 3}, {1, 1}, {1, 2}}},
          {"bands in a tall plane", {2, 411, 9}, {{0, 0}, {3, 2}, {2, 1}}},
          {"bands with several sources", {3, 301, 6}, {{1, 2}, {-2, 4}, {1, 1}}},
          {"a plain run between shuffled ends", {3, 25, 67, 3}, {{0, 0}, {2, 1}, {1, 2}, {0, 0}}},
          {"shuffles for amounts wider than the input", {301, 4}, {{0, 0}, {19, 11}}},
          {"segments of wide pixels", {2, 4, 5, 71}, {{0, 0}, {1, 2}, {3, 2}, {0, 0}}},
          {"segments of long borders", {2, 1500}, {{0, 0}, {700, 1600}}},
          {"more segments than one list holds", {2, 3}, {{1, 0}, {200, 150}}},
          {"a line in several pieces", {33'000}, {{40, 30}}},
          {"more rows than one table holds", {16'400, 1}, {{16'390, 2}, {0, 1}}}};
}

}  // namespace

TEST_CASE("padding follows the index formula, and its gradient is the adjoint", "[device]") {
  std::mt19937 random(3);
  manual_seed(3);
  const auto between = [&](int64_t low, int64_t high) {
    return low + static_cast<int64_t>(random() % (high - low + 1));
  };
  for (int trial = 0; trial < 400; ++trial) {
    const int64_t rank = between(1, 5);
    Shape shape;
    std::vector<AxisPad> pads;
    for (int64_t axis = 0; axis < rank; ++axis) {
      const int64_t size = between(1, axis == rank - 1 && rank < 4 ? 40 : 4);
      const int64_t before = between(1 - std::min<int64_t>(size, 3), rank < 3 ? 12 : 3);
      const int64_t after = between(1 - size - std::min<int64_t>(before, 0), rank < 3 ? 12 : 3);
      shape.push_back(size);
      pads.push_back(between(0, 2) == 0 ? AxisPad{axis} : AxisPad{axis, before, after, all_modes.at(between(0, 4))});
    }
    const DType dtype = trial % 2 == 0 ? DType::Float32 : static_cast<DType>(between(0, 7));
    CAPTURE(trial, test::printed(shape), dtype, nn::Pad(pads));
    check_against_formula(randint(0, 100, shape, {.device = test::device()}).to(dtype), pads, layouts.at(trial % 3));
  }
}

TEST_CASE("padding is right on planes and rows of every small size, and across tasks", "[device]") {
  manual_seed(4);
  std::vector<Shape> shapes{{2, 3, 70, 300}, {40, 19, 8, 8}, {1, 1, 2, 40000}};
  for (int64_t width = 2; width < 36; width += 3) shapes.push_back({3, 1 + width % 7, 2 + width % 5, width});
  for (const Shape& shape : shapes) {
    for (const PadMode mode : all_modes) {
      CAPTURE(test::printed(shape), mode);
      const Tensor x = randint(0, 9, shape, test::on_device());
      for (const auto layout : {layouts[0], layouts[1]})
        check_against_formula(x, {{0}, {1}, {2, 1, 1, mode}, {3, 1, 2, mode}}, layout);
    }
  }
}

TEST_CASE("padding is right on each way of cutting an array into rows", "[device]") {
  manual_seed(6);
  constexpr std::array other_dtypes{DType::Float64, DType::UInt8, DType::Float16};
  std::size_t turn = 0;
  for (const Cutting& cutting : cuttings()) {
    const Tensor x = randint(0, 9, cutting.shape, test::on_device());
    for (const PadMode mode : all_modes) {
      const DType other = other_dtypes.at(turn++ % other_dtypes.size());
      CAPTURE(cutting.name, mode, other);
      check_against_formula(x, cutting.pads(mode), layouts[0]);
      check_against_formula(x.to(other), cutting.pads(mode), layouts[0]);
    }
  }
}

TEST_CASE("padding follows the index formula on many short rows", "[device]") {
  std::mt19937 random(7);
  manual_seed(7);
  const auto between = [&](int64_t low, int64_t high) {
    return low + static_cast<int64_t>(random() % (high - low + 1));
  };
  for (int trial = 0; trial < 60; ++trial) {
    const int64_t dims = 1 + trial % 3;
    Shape shape{1, between(1, 5)};
    std::vector<AxisPad> pads{{0}, {1}};
    int64_t elements = shape[1];
    for (int64_t axis = 2; axis < 2 + dims; ++axis) {
      shape.push_back(between(3, axis == dims + 1 ? 20 : 12 / dims));
      pads.push_back({axis, between(-1, 6 / dims), between(-1, 6 / dims), all_modes.at(between(0, 4))});
      elements *= shape[axis] + pads.back().before + pads.back().after;
    }
    shape[0] = 1 + between(2'000, 12'000) / elements;
    const DType dtype = trial % 4 < 2 ? DType::Float32 : static_cast<DType>(between(0, 7));
    CAPTURE(trial, test::printed(shape), dtype, nn::Pad(pads));
    check_against_formula(randint(0, 9, shape, test::on_device()).to(dtype), pads, layouts.at(trial % 2));
  }
}

TEST_CASE("padding's gradient has the same bits on any number of threads") {
  manual_seed(8);
  const int threads = get_num_threads();
  for (const Cutting& cutting : cuttings()) {
    for (const PadMode mode : {Reflect, Replicate}) {
      CAPTURE(cutting.name, mode);
      const Tensor x = zeros(cutting.shape, {.requires_grad = true});
      const Tensor y = pad_axes(x, cutting.pads(mode));
      const Tensor upstream = randn(y.shape());
      const auto gradient_on = [&](int count) {
        set_num_threads(count);
        return grad(y, {x}, {.grad_output = upstream, .retain_graph = true})[0];
      };
      CHECK(test::identical(gradient_on(1), gradient_on(3)));
    }
  }
  set_num_threads(threads);
}

TEST_CASE("an infinite gradient reaches only the element that it belongs to", "[device]") {
  const Shape shape{200, 5, 5};
  for (const PadMode mode : all_modes) {
    const Tensor upstream = zeros({200, 7, 8}, test::on_device());
    upstream.select(1, 3).select(1, 3).fill_(test::inf);
    const Tensor expected = zeros(shape, test::on_device());
    expected.select(1, 2).select(1, 2).fill_(test::inf);
    CHECK(holds(gradient_of(zeros(shape, test::on_device()), {1, 2, 1, 1}, mode, upstream),
                expected.to_vector<double>()));
  }
}

TEST_CASE("padding agrees with xt::pad where that is sound") {
  const Tensor x = counting({2, 4, 5});
  const xt::xarray<float> same_values = as_xtensor<float>(x);
  const std::vector<std::vector<std::size_t>> widths{{0, 0}, {3, 1}, {2, 4}};
  for (const auto& [ours, theirs] : {std::pair{Constant, xt::pad_mode::constant},
                                     {Reflect, xt::pad_mode::reflect},
                                     {Circular, xt::pad_mode::wrap},
                                     {Symmetric, xt::pad_mode::symmetric}}) {
    CHECK(test::identical(pad(x, {2, 4, 3, 1}, ours), from_xtensor(xt::pad(same_values, widths, theirs))));
  }
}

TEST_CASE("the worked values in PyTorch's documentation", "[device]") {
  const Tensor line = counting({1, 2, 4});
  CHECK(holds(nn::ReflectionPad1d(2)(line), {2, 1, 0, 1, 2, 3, 2, 1, 6, 5, 4, 5, 6, 7, 6, 5}));
  CHECK(holds(nn::ReflectionPad1d({3, 1})(line), {3, 2, 1, 0, 1, 2, 3, 2, 7, 6, 5, 4, 5, 6, 7, 6}));
  CHECK(holds(nn::ReplicationPad1d(2)(line), {0, 0, 0, 1, 2, 3, 3, 3, 4, 4, 4, 5, 6, 7, 7, 7}));
  CHECK(holds(nn::ReplicationPad1d({3, 1})(line), {0, 0, 0, 0, 1, 2, 3, 3, 4, 4, 4, 4, 5, 6, 7, 7}));
  CHECK(holds(nn::CircularPad1d(2)(line), {2, 3, 0, 1, 2, 3, 0, 1, 6, 7, 4, 5, 6, 7, 4, 5}));
  CHECK(holds(nn::CircularPad1d({3, 1})(line), {1, 2, 3, 0, 1, 2, 3, 0, 5, 6, 7, 4, 5, 6, 7, 4}));

  const Tensor square = counting({1, 1, 3, 3});
  const Ints uneven{1, 1, 2, 0};
  CHECK(holds(nn::ReflectionPad2d(uneven)(square),
              {7, 6, 7, 8, 7, 4, 3, 4, 5, 4, 1, 0, 1, 2, 1, 4, 3, 4, 5, 4, 7, 6, 7, 8, 7}));
  CHECK(holds(nn::ReplicationPad2d(uneven)(square),
              {0, 0, 1, 2, 2, 0, 0, 1, 2, 2, 0, 0, 1, 2, 2, 3, 3, 4, 5, 5, 6, 6, 7, 8, 8}));
  CHECK(holds(nn::CircularPad2d(uneven)(square),
              {5, 3, 4, 5, 3, 8, 6, 7, 8, 6, 2, 0, 1, 2, 0, 5, 3, 4, 5, 3, 8, 6, 7, 8, 6}));
  CHECK(holds(nn::ReflectionPad2d(2)(square).select(2, 0), {8, 7, 6, 7, 8, 7, 6}));
  CHECK(holds(nn::ReplicationPad2d(2)(square).select(2, 0), {0, 0, 0, 1, 2, 2, 2}));
  CHECK(holds(nn::CircularPad2d(2)(square).select(2, 0), {4, 5, 3, 4, 5, 3, 4}));
  CHECK(holds(nn::ReflectionPad3d(1)(counting({1, 1, 2, 2, 2})).slice(2, 0, 2),
              {7, 6, 7, 6, 5, 4, 5, 4, 7, 6, 7, 6, 5, 4, 5, 4, 3, 2, 3, 2, 1, 0, 1, 0, 3, 2, 3, 2, 1, 0, 1, 0}));

  // The other examples start from random numbers, so their amounts and fills are what carries over.
  CHECK(holds(nn::ConstantPad1d({3, 1}, 3.5)(counting({1, 2, 3})),
              {3.5, 3.5, 3.5, 0, 1, 2, 3.5, 3.5, 3.5, 3.5, 3, 4, 5, 3.5}));
  CHECK(holds(nn::ZeroPad1d({3, 1})(counting({1, 2, 3})), {0, 0, 0, 0, 1, 2, 0, 0, 0, 0, 3, 4, 5, 0}));
  CHECK(holds(nn::ConstantPad2d({3, 0, 2, 1}, 3.5)(counting({1, 2, 2})).slice(1, 1, 4),
              {3.5, 3.5, 3.5, 3.5, 3.5, 3.5, 3.5, 3.5, 0, 1, 3.5, 3.5, 3.5, 2, 3}));
  CHECK(holds(nn::ZeroPad2d(uneven)(square),
              {0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 1, 2, 0, 0, 3, 4, 5, 0, 0, 6, 7, 8, 0}));
  const Tensor bricks = zeros({1, 3, 10, 20, 30}, test::on_device());
  CHECK(nn::ConstantPad3d({3, 3, 6, 6, 0, 1}, 3.5)(bricks).shape() == Shape{1, 3, 11, 32, 36});
  CHECK(nn::ZeroPad3d(3)(bricks).shape() == Shape{1, 3, 16, 26, 36});
  CHECK(nn::ReplicationPad3d({3, 3, 6, 6, 1, 1})(bricks).shape() == Shape{1, 3, 12, 32, 36});
  CHECK(nn::CircularPad3d({3, 3, 6, 6, 1, 1})(bricks).shape() == Shape{1, 3, 12, 32, 36});
}

TEST_CASE("the fifteen layers print as PyTorch's do") {
  CHECK(test::printed(nn::Sequential(nn::ConstantPad1d(2, 3.5), nn::ConstantPad2d({1, 2, 3, 4}, 0),
                                     nn::ConstantPad3d(1, -1.0), nn::ZeroPad1d({1, 0}), nn::ZeroPad2d(2),
                                     nn::ZeroPad3d(1), nn::ReflectionPad1d(2), nn::ReflectionPad2d({1, -1, 2, 0}),
                                     nn::ReflectionPad3d(1), nn::ReplicationPad1d({3, 1}), nn::ReplicationPad2d(2),
                                     nn::ReplicationPad3d(3), nn::CircularPad1d(2), nn::CircularPad2d(1),
                                     nn::CircularPad3d({3, 3, 6, 6, 1, 1}))) ==
        R"text(Sequential(
  (0): ConstantPad1d(padding=(2, 2), value=3.5)
  (1): ConstantPad2d(padding=(1, 2, 3, 4), value=0)
  (2): ConstantPad3d(padding=(1, 1, 1, 1, 1, 1), value=-1.0)
  (3): ZeroPad1d((1, 0))
  (4): ZeroPad2d((2, 2, 2, 2))
  (5): ZeroPad3d((1, 1, 1, 1, 1, 1))
  (6): ReflectionPad1d((2, 2))
  (7): ReflectionPad2d((1, -1, 2, 0))
  (8): ReflectionPad3d((1, 1, 1, 1, 1, 1))
  (9): ReplicationPad1d((3, 1))
  (10): ReplicationPad2d((2, 2, 2, 2))
  (11): ReplicationPad3d((3, 3, 3, 3, 3, 3))
  (12): CircularPad1d((2, 2))
  (13): CircularPad2d((1, 1, 1, 1))
  (14): CircularPad3d((3, 3, 6, 6, 1, 1))
))text");
}

TEST_CASE("padding's gradients", "[device]") {
  const Tensor x = values({1, 2, 3});
  const Tensor upstream = values({1, 2, 3, 4, 5, 6, 7});
  CHECK(holds(gradient_of(x, {2, 2}, Constant, upstream), {3, 4, 5}));
  CHECK(holds(gradient_of(x, {2, 2}, Reflect, upstream), {10, 12, 6}));
  CHECK(holds(gradient_of(x, {2, 2}, Replicate, upstream), {6, 4, 18}));
  CHECK(holds(gradient_of(x, {2, 2}, Circular, upstream), {9, 12, 7}));
  CHECK(holds(pad(x, {-1, 1}, Reflect), {2, 3, 2}));
  CHECK(holds(gradient_of(x, {-1, 1}, Reflect), {0, 2, 1}));
  for (const DType half : {DType::Float16, DType::BFloat16})
    CHECK(holds(gradient_of(ones({1, 1, 1, 1}, test::on_device(half)), {47, 48, 47, 48}, Replicate), {9216}));

  const Tensor leaf = values({1, 2, 3}).requires_grad_();
  const Tensor y = pad(leaf, {2, 2}, Reflect);
  leaf.detach().fill_(9);
  y.backward(upstream);
  CHECK(holds(leaf.grad(), {10, 12, 6}));
}

TEST_CASE("negative, zero and wide amounts", "[device]") {
  const Tensor x = values({1, 2, 3, 4});
  CHECK(holds(pad(x, {-2, 2}, Constant), {3, 4, 0, 0}));
  CHECK(holds(pad(x, {-2, 2}, Reflect), {3, 4, 3, 2}));
  CHECK(holds(pad(x, {-2, 2}, Replicate), {3, 4, 4, 4}));
  CHECK(holds(pad(x, {-2, 2}, Circular), {3, 4, 3, 4}));
  CHECK(holds(pad(x, {-2, 2}, Symmetric), {3, 4, 4, 3}));
  CHECK(holds(pad(x, {-5, 3}, Reflect), {2, 1}));
  CHECK(holds(gradient_of(x, {-5, 3}, Reflect), {1, 1, 0, 0}));
  CHECK(holds(pad(x, {-4, 2}, Constant, 7), {7, 7}));
  CHECK(holds(gradient_of(x, {-4, 2}, Constant), {0, 0, 0, 0}));
  CHECK(holds(pad(x.reshape({2, 2}), {2, -1}, Circular), {1, 1, 1, 3, 3, 3}));
  CHECK_REFUSES(nn::CircularPad1d({2, -1})(x.reshape({2, 2})), "CircularPad1d", "more than once");
  CHECK(holds(pad(values({1, 2, 3}), {4, 4}, Circular), {3, 1, 2, 3, 1, 2, 3, 1, 2, 3, 1}));
  CHECK(holds(pad(values({5}), {2, 2}, Reflect), {5, 5, 5, 5, 5}));
  CHECK(holds(pad(values({1, 2, 3}), {1, 0}, Circular), {3, 1, 2, 3}));

  for (const PadMode mode : all_modes) pad(x, {0, 0}, mode).fill_(0);
  CHECK(holds(x, {1, 2, 3, 4}));
}

TEST_CASE("fill values are exact or refused", "[device]") {
  const int64_t odd = (int64_t{1} << 53) + 1;
  CHECK(pad(values({1}, {1}, DType::Int64), {1, 0}, Constant, odd).to_vector<int64_t>() ==
        std::vector<int64_t>{odd, 1});
  for (const DType dtype : {DType::Float16, DType::BFloat16, DType::Float32, DType::Float64}) {
    for (const double fill : {-test::inf, test::not_a_number, -0.0})
      CHECK(test::identical(pad(values({1}, {1}, dtype), {1, 0}, Constant, fill), values({fill, 1}, {2}, dtype)));
  }
  CHECK_REFUSES(pad(values({1}, {1}, DType::UInt8), {1, 0}, Constant, 256), "256", "uint8");
  CHECK(
      test::identical(pad(values({1, 0}, {2}, DType::Bool), {1, 1}, Reflect), values({0, 1, 0, 1}, {4}, DType::Bool)));
}

TEST_CASE("an empty batch, and more than 65,535 planes", "[device]") {
  for (const PadMode mode : all_modes) {
    const Tensor none = zeros({0, 2, 3}, test::on_device());
    CHECK(pad(none, {1, 1}, mode).shape() == Shape{0, 2, 5});
    CHECK(gradient_of(none, {1, 1}, mode).shape() == none.shape());
    for (const Shape& shape : {Shape{65536, 1, 2}, {1, 65536, 2}})
      check_against_formula(randint(0, 3, shape, test::on_device()), {{0}, {1}, {2, 1, 1, mode}}, layouts[0]);
  }
}

TEST_CASE("more than 2^31 elements", "[large]") {
  constexpr int64_t size = int64_t{1} << 31;
  const Tensor x = empty({1, 1, size + 8}, test::on_device(DType::UInt8));
  x.slice(2, 0, 3).copy_(values({1, 2, 3}));
  x.slice(2, size - 3, size + 2).copy_(values({4, 5, 6, 7, 8}));
  const Tensor y = nn::ReflectionPad1d(1)(x.slice(2, 0, size));
  CHECK(y.size(2) == size + 2);
  CHECK(holds(y.slice(2, 0, 4), {2, 1, 2, 3}));
  CHECK(holds(y.slice(2, -4), {4, 5, 6, 5}));
  CHECK(holds(pad(x.slice(2, size - 1, size + 2), {1, 1}, Reflect), {7, 6, 7, 8, 7}));
  CHECK(holds(pad(x.slice(2, 1, std::nullopt, size), {1, 1}, Circular), {8, 2, 8, 2}));
}

TEST_CASE("padding is right on a result too large for the cache", "[large]") {
  manual_seed(5);
  const Tensor x = randint(0, 9, {3, 3, 1001, 937}, test::on_device());
  check_against_formula(x, {{0}, {1}, {2, 2, 1, Reflect}, {3, 3, 20, Replicate}}, layouts[0]);
  check_against_formula(x, {{0}, {1}, {2, 1, 1, Circular}, {3, -1, 2, Constant}}, layouts[1]);
}

TEST_CASE("the result keeps the input's layout") {
  CHECK(pad(counting({2, 3, 4, 5}), {1, 1, 1, 1}, Reflect).is_contiguous());
  CHECK(pad(test::channels_last(counting({2, 3, 4, 5})), {1, 1, 1, 1}, Reflect).permute({0, 2, 3, 1}).is_contiguous());
}

TEST_CASE("bad amounts and shapes are refused before anything is allocated") {
  const Tensor x = counting({1, 2, 3});
  const Tensor hollow = zeros({1, 0, 3});
  reset_peak_memory_stats();
  for (const PadMode mode : all_modes) {
    for (const int64_t amount : {INT64_MAX, INT64_MIN, INT64_MAX - 2, INT64_MIN + 2}) {
      CHECK_REFUSES(pad(x, {amount, amount}, mode), "too large");
      CHECK_REFUSES(pad(x, {1, amount}, mode), "too large");
    }
    CHECK_REFUSES(pad(x, {int64_t{1} << 40, 0, int64_t{1} << 40, 0}, mode), "pad");
    CHECK_REFUSES(pad(x, {-2, -2}, mode), "crops more");
  }
  CHECK_REFUSES(pad(x, {1, 2, 3}), "pairs");
  CHECK_REFUSES(pad(x, {1, 1}, Reflect, 2), "has no effect");
  CHECK_REFUSES(pad(x, {1, 1, 1, 1, 1, 1, 1, 1}), "more axes");
  CHECK_REFUSES(pad_axes(x, {{3, 1, 1}}), "axis 3");
  CHECK_REFUSES(pad_axes(x, {{2, 1, 1}, {-1, 1, 1}}), "twice");
  CHECK_REFUSES(nn::ReflectionPad2d({1, 2}), "list of 4");
  CHECK_REFUSES(nn::ReflectionPad1d(3)(x), "ReflectionPad1d", "less than the size", "(1, 2, 3)");
  CHECK_REFUSES(nn::ReplicationPad1d({-2, -1})(x), "no output");
  CHECK_REFUSES(nn::CircularPad1d(4)(x), "more than once");
  CHECK_REFUSES(nn::ReplicationPad3d(1)(x), "5 axes");
  CHECK_REFUSES(nn::ReflectionPad1d(1)(hollow), "only the batch may be empty");
  CHECK(memory_stats().peak_bytes == memory_stats().live_bytes);
}

TEST_CASE("expand_copy follows Caffe2's rule", "[device]") {
  for (const DType dtype : {DType::Int32, DType::Int64, DType::Float32, DType::Float64}) {
    const Tensor column = values({1, 2}, {2, 1}, dtype);
    for (const Shape& shape : {Shape{-1, 3}, {1, 3}, {3}})
      CHECK(test::identical(expand_copy(column, shape), values({1, 1, 1, 2, 2, 2}, {2, 3}, dtype)));
    expand_copy(column, {2, 1}).fill_(0);
    CHECK(holds(column, {1, 2}));
  }
  const Tensor one = values({5}).requires_grad_();
  const Tensor none = expand_copy(one, {0});
  CHECK(none.shape() == Shape{0});
  none.sum().backward();
  CHECK(holds(one.grad(), {0}));
  CHECK_REFUSES(expand_copy(values({1, 2}), {3}), "(2,)", "(3,)");
}
