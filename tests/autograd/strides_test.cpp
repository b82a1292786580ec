// Copies, elementwise ops, reductions and selection, on tensors of several tiles and in any layout.

#include <algorithm>
#include <cmath>

#include "tests/support/naive.hpp"

using namespace hem;
using test::Doubles;
using test::holds;
using test::in_layouts;

namespace {

// Sizes below, at and above a vector and a tile, on each axis.
std::vector<Shape> shapes() {
  return {{3, 5, 7, 2}, {2, 67, 3, 35}, {131, 3, 1, 33}, {1, 2, 4, 2101}, {2500, 1, 2, 3}};
}

// Small whole numbers, whose sums are exact and which often tie.
Tensor whole_numbers(const Shape& shape) { return randint(0, 200, shape, test::on_device()); }

std::vector<int64_t> axes_in(int mask) {
  std::vector<int64_t> axes;
  for (int axis = 0; axis < 4; ++axis) {
    if ((mask >> axis & 1) != 0) axes.push_back(axis);
  }
  return axes;
}

}  // namespace

TEST_CASE("reductions over any axes match plain loops", "[device]") {
  manual_seed(1);
  for (const Shape& shape : shapes()) {
    const Tensor x = whole_numbers(shape);
    const Doubles all = x.to_vector<double>();
    const std::vector<Tensor> layouts = in_layouts(x);
    for (int mask = 1; mask < 16; ++mask) {
      const std::vector<int64_t> axes = axes_in(mask);
      Doubles sums, maxima, first_minima, variances;
      for (const auto& group : test::groups_of(test::with_ones(shape, axes), shape)) {
        Doubles terms;
        double sum = 0, squares = 0;
        for (const int64_t at : group) {
          terms.push_back(all[at]);
          sum += all[at];
          squares += all[at] * all[at];
        }
        const auto count = static_cast<double>(group.size());
        sums.push_back(sum);
        maxima.push_back(std::ranges::max(terms));
        first_minima.push_back(static_cast<double>(std::ranges::min_element(terms) - terms.begin()));
        variances.push_back((squares - sum * sum / count) / count);
      }
      for (const Tensor& y : layouts) {
        CAPTURE(test::printed(shape), mask, test::printed(y.strides()));
        CHECK(holds(y.sum(axes), sums));
        CHECK(holds(y.max(axes), maxima));
        CHECK(holds(y.argmin(axes), first_minima));
        CHECK(holds(y.var(axes, {.correction = 0}), variances, 1e-6));
      }
      CAPTURE(test::printed(shape), mask);
      const Tensor& turned = layouts[mask % layouts.size()];
      CHECK(holds(turned.to(DType::UInt8).sum(axes), sums));
      CHECK(holds(turned.to(DType::Float16).max(axes), maxima));
      CHECK(holds(turned.to(DType::Float64).argmin(axes), first_minima));
      CHECK(holds(turned.to(DType::Int32).argmin(axes), first_minima));
    }
  }
}

TEST_CASE("the first NaN is the extreme, wherever it lies, and takes the gradient", "[device]") {
  for (const int64_t place : {0, 17, 2047, 4998}) {
    const Tensor x = ones({5000, 3}, test::on_device());
    x.select(0, place).fill_(NAN);
    x.select(0, 4999).fill_(NAN);
    for (const Tensor& y : in_layouts(x)) {
      CHECK(holds(y.max(0), Doubles(3, NAN)));
      CHECK(holds(y.argmin(0), Doubles(3, static_cast<double>(place))));
      const Tensor leaf = y.detach().requires_grad_();
      CHECK(holds(grad(leaf.max(0).sum(), {leaf})[0].select(0, place), Doubles(3, 0.5)));
    }
  }
}

TEST_CASE("long sums and dot products keep their digits", "[device]") {
  const Tensor x = full({1000000}, 0.1, test::on_device());
  const double tenth = 0.1F;
  CHECK(holds(x.sum(), {1e6 * tenth}, 1e-6));
  CHECK(holds(x.reshape({-1, 2}).sum(0), Doubles(2, 5e5 * tenth), 1e-6));
  CHECK(holds(x.reshape({-1, 40}).mean(0), Doubles(40, tenth), 1e-6));
  CHECK(holds(mse_loss(x, x * 2), {tenth * tenth}, 1e-6));
  if (!test::device().is_cpu()) return;  // the order of a product's sum is cuBLAS's to choose
  CHECK(holds(matmul(x, x), {1e6 * tenth * tenth}, 1e-5));
  const Tensor rows = x.reshape({10, -1});
  CHECK(holds(linear(rows, rows.slice(0, 0, 3)), Doubles(30, 1e5 * tenth * tenth), 1e-5));
}

TEST_CASE("a product with any broadcast matches plain loops, and so do its gradients", "[device]") {
  manual_seed(2);
  for (const Shape& shape : shapes()) {
    const Tensor x = whole_numbers(shape), upstream = randint(-2, 3, shape, test::on_device());
    const Doubles xs = x.to_vector<double>(), upstreams = upstream.to_vector<double>();
    const std::vector<Tensor> inputs = in_layouts(x), grads = in_layouts(upstream);
    for (int mask = 0; mask < 16; ++mask) {
      const Tensor gate = whole_numbers(test::with_ones(shape, axes_in(mask))).requires_grad_();
      const Doubles gates = gate.to_vector<double>();
      Doubles products, gate_grad(gates.size());
      for (const int64_t place : test::places_in(gate.shape(), shape)) {
        gate_grad[place] += xs[products.size()] * upstreams[products.size()];
        products.push_back(xs[products.size()] * gates[place]);
      }
      for (std::size_t layout = 0; layout < inputs.size(); ++layout) {
        CAPTURE(test::printed(shape), mask, layout);
        const Tensor y = inputs[layout] * gate;
        CHECK(holds(y, products));
        CHECK(holds(grad(y, {gate}, {grads[(layout + mask) % grads.size()]})[0], gate_grad));
      }
      CHECK(holds(inputs[mask % inputs.size()].to(DType::UInt8) * gate.detach(), products));
    }
  }
}

TEST_CASE("copies, flips and conversions keep every element, in any layout and dtype", "[device]") {
  manual_seed(3);
  for (const Shape& shape : shapes()) {
    const Tensor x = whole_numbers(shape);
    const Doubles all = x.to_vector<double>();
    const Doubles reversed(all.rbegin(), all.rend());
    for (const DType dtype : {DType::UInt8, DType::BFloat16, DType::Float32, DType::Int64}) {
      for (const Tensor& y : in_layouts(x.to(dtype))) {
        CAPTURE(test::printed(shape), dtype, test::printed(y.strides()));
        CHECK(holds(y.flip({0, 1, 2, 3}), reversed));
        CHECK(holds(y.flip(3).flip(1).flip({0, 2}), reversed));
        CHECK(holds(cat({y.slice(1, 0, 1), y.slice(1, 1)}, 1), all));
        for (const Tensor& target : in_layouts(zeros(shape, test::on_device(DType::Float16))))
          CHECK(holds(target.copy_(y), all));
      }
    }
  }
}

TEST_CASE("cat and stack join narrow parts of several megabytes", "[device]") {
  const Tensor pixels = arange(7 * 151 * 149 * 5, test::on_device()).to(DType::Float32).reshape({7, 151, 149, 5});
  const auto part = [&](int64_t first, int64_t last) { return pixels.slice(3, first, last).contiguous(); };
  CHECK(test::identical(cat({part(0, 1), part(1, 4), part(4, 4), part(4, 5)}, 3), pixels));
  const auto channels_last = [](const Tensor& x) { return x.permute({0, 3, 1, 2}); };
  CHECK(test::identical(cat({channels_last(part(0, 3)), channels_last(part(3, 5))}, 1), channels_last(pixels)));
  std::vector<Tensor> planes(5);
  for (int channel = 0; channel < 5; ++channel) planes[channel] = pixels.select(3, channel).contiguous();
  CHECK(test::identical(stack(planes, 3), pixels));
}

TEST_CASE("index_select and its gradient match plain loops", "[device]") {
  manual_seed(4);
  for (const Shape& shape : shapes()) {
    const Tensor x = whole_numbers(shape);
    const Doubles all = x.to_vector<double>();
    for (int64_t axis = 0; axis < 4; ++axis) {
      const Tensor indices = randint(0, shape[axis], {axis == 1 ? 1 : shape[axis] + 3}, test::on_device(DType::Int64));
      int64_t inner = 1;
      for (int64_t later = axis + 1; later < 4; ++later) inner *= shape[later];
      Doubles picked, sums(all.size());
      const std::vector<int64_t> picks = indices.to_vector<int64_t>();
      for (int64_t start = 0; start < x.numel(); start += shape[axis] * inner) {
        for (const int64_t index : picks) {
          for (int64_t at = start + index * inner; at < start + (index + 1) * inner; ++at) {
            picked.push_back(all[at]);
            sums[at] += 2 * all[at];
          }
        }
      }
      for (const Tensor& layout : in_layouts(x)) {
        CAPTURE(test::printed(shape), axis, test::printed(layout.strides()));
        const Tensor leaf = layout.detach().requires_grad_();
        const Tensor y = leaf.index_select(axis, indices);
        CHECK(holds(y, picked));
        CHECK(holds(layout.to(DType::UInt8).index_select(axis, indices), picked));
        // The second selection adds into the first one's gradient.
        CHECK(holds(grad(y + leaf.index_select(axis, indices), {leaf}, {y.detach()})[0], sums));
      }
    }
  }
}

TEST_CASE("index_select takes no more memory than its result", "[device]") {
  const Tensor set = zeros({400, 16, 16, 3}, test::on_device()).permute({0, 3, 1, 2}).slice(2, 1);
  const Tensor indices = arange(2, test::on_device(DType::Int64));
  reset_peak_memory_stats(test::device());
  const int64_t before = memory_stats(test::device()).live_bytes;
  CHECK(set.index_select(0, indices).shape() == Shape{2, 3, 15, 16});
  CHECK(memory_stats(test::device()).peak_bytes - before < set.numel() / 10);
}

TEST_CASE("the gradients of a tensor's parts add into one buffer, and change nothing else", "[device]") {
  const Tensor x = zeros({6, 20000}, test::on_device()).requires_grad_();
  const auto parts = [&] { return x.select(0, 1).sum() + x.slice(0, 1, 6, 2).sum() * 2 + x.select(0, -1).sum() * 4; };
  const Tensor total = parts();
  reset_peak_memory_stats(test::device());
  const int64_t before = memory_stats(test::device()).live_bytes;
  const Tensor found = grad(total, {x})[0];
  CHECK(memory_stats(test::device()).peak_bytes - before < x.numel() * 6);
  CHECK(holds(found.mean(1), {0, 3, 0, 2, 0, 6}));

  // Here the first gradient to arrive is the caller's own tensor, and then an expanded one.
  const Tensor upstream = ones_like(x);
  const Tensor row = x.select(0, 2);
  CHECK(holds(grad(row + x, {x}, {upstream})[0].mean(1), {1, 1, 7, 1, 1, 1}));
  CHECK(test::identical(upstream, ones_like(x)));
  const Tensor earlier = parts();
  CHECK(holds(grad(earlier + x.sum(), {x})[0].mean(1), {1, 4, 1, 3, 1, 7}));
}
