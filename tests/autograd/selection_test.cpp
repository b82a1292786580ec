// Gathering, scattering, sorting, scans and sampling: sizes that are split among threads, ties, ends and refusals.

#include <algorithm>
#include <cmath>
#include <numeric>

#include "tests/support/support.hpp"

using namespace hem;
using test::close, test::holds, test::identical, test::inf, test::not_a_number, test::on_device, test::values;

namespace {

Tensor integers(const std::vector<double>& elements, const Shape& shape = {-1}) {
  return values(elements, shape, DType::Int64);
}

}  // namespace

TEST_CASE("gather and both scatters agree with loops on long lines", "[device]") {
  for (const Shape& shape : {Shape{1, 9000, 1}, Shape{3, 700, 5}, Shape{40, 6, 70}}) {
    CAPTURE(shape);
    constexpr int64_t targets = 11;
    const Tensor x = randint(-9, 9, {shape[0], targets, shape[2]}, on_device());
    const Tensor indices = randint(0, targets, shape, on_device(DType::Int64));
    const Tensor source = randint(-9, 9, shape, on_device());
    const auto whole = x.to_vector<double>(), terms = source.to_vector<double>();
    const auto picks = indices.to_vector<int64_t>();
    std::vector<double> gathered, replaced = whole, added = whole;
    for (int64_t i = 0; i < shape.numel(); ++i) {
      const int64_t at = (i / (shape[1] * shape[2]) * targets + picks[i]) * shape[2] + i % shape[2];
      gathered.push_back(whole[at]);
      replaced[at] = terms[i];
      added[at] += terms[i];
    }
    CHECK(holds(x.gather(1, indices), gathered));
    CHECK(holds(x.scatter(1, indices, source), replaced));
    CHECK(holds(x.scatter_add(1, test::scattered(indices), source), added));
    CHECK(holds(x.scatter_add(1, indices, test::scattered(source)), added));
  }
}

TEST_CASE("selection keeps any dtype, and takes empty tensors", "[device]") {
  for (const DType dtype : {DType::UInt8, DType::Int32, DType::Float16, DType::BFloat16}) {
    CAPTURE(dtype);
    const auto typed = [dtype](const std::vector<double>& elements) { return values(elements, {-1}, dtype); };
    const Tensor x = typed({3, 0, 2});
    const Tensor picks = values({2, 2}, {-1}, DType::Int32);
    CHECK(identical(x.gather(0, picks), typed({2, 2})));
    CHECK(identical(x.scatter(0, picks, 7), typed({3, 0, 7})));
    CHECK(identical(x.scatter_add(0, picks, x), typed({3, 0, 5})));
    CHECK(identical(x.masked_fill(x == 0, 1.0), typed({3, 1, 2})));
    CHECK(identical(x.masked_select(x > 0), typed({3, 2})));
    CHECK(identical(x.sort().values, typed({0, 2, 3})));
    CHECK(identical(x.repeat({2}).roll(1), typed({2, 3, 0, 2, 3, 0})));
    CHECK(identical(x.cumsum(0), is_floating_point(dtype) ? typed({3, 3, 5}) : integers({3, 3, 5})));
  }
  const Tensor none = zeros({0, 3}, on_device()).requires_grad_();
  CHECK(none.sort(0).values.shape() == Shape{0, 3});
  CHECK(none.topk(2).indices.shape() == Shape{0, 2});
  CHECK(none.nonzero().shape() == Shape{0, 2});
  CHECK(none.roll(1, 0).repeat({2, 2}).shape() == Shape{0, 6});
  CHECK(none.chunk(2).size() == 2);
  CHECK(none.unbind().empty());
  CHECK(holds(none.any(0), {0, 0, 0}));
  CHECK(holds(none.all(0), {1, 1, 1}));
  CHECK(grad(none.cumprod(0).sum(), {none})[0].shape() == Shape{0, 3});
  const Tensor x = ones({2}, on_device()).requires_grad_();
  CHECK(x.repeat({0}).shape() == Shape{0});
  CHECK(holds(grad(x.masked_select(x < 0).sum(), {x})[0], {0, 0}));
  CHECK(ones({}, on_device()).nonzero().shape() == Shape{1, 0});
}

TEST_CASE("sorting is stable at every length, and puts NaN last", "[device]") {
  for (const int64_t length : {1, 8, 9, 63, 64, 513, 5000}) {
    for (const DType dtype : {DType::Float32, DType::Float64, DType::Int64}) {
      const Tensor x = (randn({2, length}, on_device()) * 40).round().to(dtype) * 1001;
      const auto row = x.select(0, 1).to_vector<double>();
      for (const bool descending : {false, true}) {
        CAPTURE(length, dtype, descending);
        std::vector<int64_t> order(length);
        std::iota(order.begin(), order.end(), 0);
        std::ranges::sort(order, {}, [&](int64_t i) { return std::pair(descending ? -row[i] : row[i], i); });
        CHECK(x.sort(-1, descending).indices.select(0, 1).to_vector<int64_t>() == order);
        for (const int64_t k : {length / 3, length / 40}) {
          order.resize(k);
          CHECK(x.topk(k, -1, descending).indices.select(0, 1).to_vector<int64_t>() == order);
        }
      }
    }
  }
  const Tensor special = values({not_a_number, 0, inf, -0.0, -inf, -not_a_number, -1e-40});
  CHECK(holds(special.sort().indices, {4, 6, 1, 3, 2, 0, 5}));
  CHECK(holds(special.topk(3).indices, {0, 5, 2}));
  CHECK(holds(tensor<int64_t>({INT64_MAX, INT64_MIN, INT64_MAX - 1}).to(test::device()).sort().indices, {1, 2, 0}));
}

TEST_CASE("long scans and masks agree with loops", "[device]") {
  for (const Shape& shape : {Shape{20000, 1}, Shape{300, 257}}) {
    CAPTURE(shape);
    const Tensor x = randint(-1, 2, shape, on_device()).requires_grad_();
    const auto elements = x.to_vector<double>();
    std::vector<double> sums = elements, from_end = elements, places;
    for (int64_t i = shape[1], last = shape.numel() - 1; i <= last; ++i) {
      sums[i] += sums[i - shape[1]];
      from_end[last - i] += from_end[last - i + shape[1]];
    }
    for (int64_t row = 0; row < shape[0]; ++row) {
      for (int64_t column = 0; column < shape[1]; ++column) {
        if (elements[row * shape[1] + column] != 0)
          places.insert(places.end(), {static_cast<double>(row), static_cast<double>(column)});
      }
    }
    CHECK(holds(x.cumsum(0), sums));
    CHECK(holds(grad(x.cumsum(0), {x}, {.grad_output = x.detach()})[0], from_end));
    CHECK(holds(x.nonzero(), places));
  }
  CHECK(holds(values({0x1p24, 1, 1}).cumsum(0), {0x1p24, 0x1p24, 0x1p24 + 2}));
}

TEST_CASE("grid_sample of an identity grid that reaches past the edges is padding", "[device]") {
  using enum PadMode;
  const Tensor x = randn({2, 3, 4, 4}, on_device(DType::Float64));
  const Tensor zoom_out = values({5, 0, 0, 0, 5, 0}, {1, 2, 3}, DType::Float64).expand({2, 2, 3});
  const Tensor grid = affine_grid(zoom_out, {2, 3, 20, 20});
  for (const InterpolateMode mode : {InterpolateMode::Nearest, InterpolateMode::Bilinear, InterpolateMode::Bicubic}) {
    for (const PadMode padding : {Constant, Replicate, Circular, Symmetric})
      CHECK(close(grid_sample(x, grid, {mode, padding}), pad(x, {8, 8, 8, 8}, padding), 1e-13));
  }
}

TEST_CASE("grid_sample is as PyTorch's halfway between pixels, on the border and far away", "[device]") {
  using enum PadMode;
  const Tensor row = values({1, 2, 4, 8}, {1, 1, 1, 4});
  const auto points = [](const std::vector<double>& xs) {
    return pad(values(xs, {1, 1, -1, 1}), {0, 1}).requires_grad_();
  };
  const Tensor halves = points({-2, -1.5, -1, -0.5, 0, 0.5, 1, 1.5});
  CHECK(holds(grid_sample(row, halves, {InterpolateMode::Nearest, Constant}), {0, 0, 1, 1, 4, 4, 0, 0}));
  CHECK(holds(grid_sample(row, halves, {InterpolateMode::Nearest, Reflect}), {4, 1, 1, 1, 4, 4, 8, 4}));
  const Tensor ends = points({-1, 1});
  const Tensor sampled = grid_sample(row, ends, {.padding_mode = Reflect, .align_corners = true});
  CHECK(holds(grad(sampled.sum(), {ends})[0], {0, 0, 0, 0}));
  const Tensor wild = points({-inf, 1e30, not_a_number});
  CHECK(holds(grid_sample(row, wild), {0, 0, not_a_number}));
  CHECK(holds(grid_sample(row, wild, {.padding_mode = Replicate}), {1, 8, not_a_number}));
}

TEST_CASE("float32 bilinear sampling agrees with float64 for any number of channels", "[device]") {
  using enum PadMode;
  for (const int64_t channels : {1, 3, 21}) {
    for (const PadMode padding : {Constant, Replicate, Reflect, Circular}) {
      CAPTURE(channels, padding);
      const Tensor x = randn({3, channels, 5, 9}, on_device());
      // Both dtypes place these exactly, and many are on a pixel.
      const Tensor grid = randint(-64, 64, {3, 30, 40, 2}, on_device()) / 32;
      const Tensor upstream = randn({3, channels, 30, 40}, on_device());
      const auto results = [&](DType dtype) {
        const std::vector inputs{x.to(dtype).detach().requires_grad_(), grid.to(dtype).detach().requires_grad_()};
        const Tensor y = grid_sample(inputs[0], inputs[1], {.padding_mode = padding, .align_corners = true});
        Gradients all = grad(y, inputs, {.grad_output = upstream.to(dtype)});
        all.push_back(y);
        return all;
      };
      const auto narrow = results(DType::Float32), wide = results(DType::Float64);
      for (std::size_t i = 0; i < wide.size(); ++i) CHECK(close(narrow[i], wide[i], 1e-5));
    }
  }
}

TEST_CASE("bicubic resizing is bicubic sampling with a replicated border", "[device]") {
  constexpr auto mode = InterpolateMode::Bicubic;
  for (const Shape& shape : {Shape{1, 2, 37, 90}, Shape{2, 20, 9, 6}, Shape{1, 1, 1, 300}}) {
    for (const Shape& size : {Shape{1, 41}, Shape{50, 23}, Shape{9, 130}}) {
      CAPTURE(shape, size);
      const Tensor plain = randn(shape, on_device(DType::Float64));
      const Tensor identity = values({1, 0, 0, 0, 1, 0}, {1, 2, 3}, DType::Float64).expand({shape[0], 2, 3});
      const Tensor grid = affine_grid(identity, {shape[0], 1, size[0], size[1]});
      for (const Tensor& x : {plain, test::channels_last(plain)}) {
        const Tensor resized = interpolate(x.requires_grad_(), {.size = {size[0], size[1]}, .mode = mode});
        const Tensor sampled = grid_sample(x, grid, {mode, PadMode::Replicate});
        CHECK(close(resized, sampled, 1e-12));
        const GradOptions upstream{.grad_output = randn_like(resized)};
        CHECK(close(grad(resized, {x}, upstream)[0], grad(sampled, {x}, upstream)[0], 1e-12));
      }
    }
  }
}

TEST_CASE("adaptive max pooling has PyTorch's windows at any size, and the first maximum gets the gradient",
          "[device]") {
  for (int64_t size = 1; size <= 12; ++size) {
    const Tensor rising = arange(size, on_device()).unsqueeze(0);
    for (int64_t out = 1; out <= 14; ++out) {
      std::vector<double> lasts, negated_firsts;
      for (int64_t i = 0; i < out; ++i) {
        lasts.push_back(std::ceil(static_cast<double>((i + 1) * size) / static_cast<double>(out)) - 1);
        negated_firsts.push_back(-std::floor(static_cast<double>(i * size) / static_cast<double>(out)));
      }
      CAPTURE(size, out);
      CHECK(holds(adaptive_max_pool1d(rising, out), lasts));
      CHECK(holds(adaptive_max_pool1d(-rising, out), negated_firsts));
    }
  }
  const Tensor flat = ones({1, 5}, on_device()).requires_grad_();
  CHECK(holds(grad(adaptive_max_pool1d(flat, 3).sum(), {flat})[0], {1, 1, 0, 1, 0}));
}

TEST_CASE("selection, rearranging and sampling refuse bad arguments", "[device]") {
  const Tensor x = ones({2, 3}, on_device());
  const Tensor picks = integers({0, 1}, {2, 1});
  CHECK_REFUSES(x.gather(1, picks + 2).to_vector<float>(), "gather", "3 is out of range");
  CHECK_REFUSES(x.scatter(1, picks - 1, 0).to_vector<float>(), "scatter", "-1 is out of range");
  CHECK_REFUSES(x.scatter_add(1, picks * 9, x).to_vector<float>(), "scatter_add", "9 is out of range");
  CHECK_REFUSES(x.gather(1, picks.flatten()), "gather", "need the rank");
  CHECK_REFUSES(x.gather(1, picks.repeat({2, 1})), "gather", "larger only on axis 1");
  CHECK_REFUSES(x.gather(1, x), "gather", "must be integers");
  CHECK_REFUSES(x.slice(1, 0, 0).gather(1, picks), "nothing to choose from");
  CHECK_REFUSES(x.scatter(1, picks, picks), "scatter", "convert one");
  CHECK_REFUSES(x.scatter(1, picks, x.slice(0, 1)), "scatter", "does not cover");
  CHECK_REFUSES(picks.scatter(0, picks, inf), "scatter", "does not fit");
  CHECK_REFUSES(x.masked_fill(x, 0), "masked_fill", "must be bool");
  CHECK_REFUSES(x.masked_select(x.transpose(0, 1) > 0), "masked_select", "do not broadcast");
  CHECK_REFUSES(x.topk(4), "topk", "from 0 to 3");
  CHECK_REFUSES(x.sort(2), "sort", "axis");
  CHECK_REFUSES(x.cumsum(2), "cumsum", "axis");
  CHECK_REFUSES(x.split(0), "split", "positive");
  CHECK_REFUSES(x.split({1, 1}, 1), "split", "add up to 3");
  CHECK_REFUSES(x.split({3, -1}), "split", "negative");
  CHECK_REFUSES(x.chunk(0), "chunk", "positive");
  CHECK_REFUSES(x.repeat({2}), "repeat", "each axis");
  CHECK_REFUSES(x.roll({1, 2}, 0), "roll", "one shift for each axis");
  CHECK_REFUSES(pixel_shuffle(ones({6, 1, 1}), 2), "pixel_shuffle", "divide the channels");
  CHECK_REFUSES(pixel_unshuffle(ones({1, 2, 3}), 2), "pixel_unshuffle", "divide the height and the width");
  CHECK_REFUSES(grid_sample(ones({1, 1, 2, 2}), ones({2, 2, 2, 2})), "grid_sample", "(N, H', W', 2)");
  CHECK_REFUSES(grid_sample(ones({1, 1, 2, 2, 2}), ones({1, 1, 1, 1, 3}), {InterpolateMode::Bicubic}), "needs 4 axes");
  CHECK_REFUSES(affine_grid(ones({1, 3, 3}), {1, 1, 2, 2}), "affine_grid", "(N, 2, 3)");
  CHECK_REFUSES(interpolate(ones({1, 1, 2}), {.size = 3, .mode = InterpolateMode::Bicubic}), "bicubic");
}
