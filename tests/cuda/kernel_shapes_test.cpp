// A GPU shares the work of an op among threads and blocks in many ways, by its shape. These shapes reach each of them:
// lines along and across memory, short ones and ones that are split among blocks, with sizes and offsets that allow
// wide loads and ones that do not.

#include <numeric>

#include "tests/support/support.hpp"

using namespace hem;
using test::close;
using test::holds;

namespace {

using Op = std::function<Tensor(const Tensor&)>;

// (outer, length, inner)
const std::vector<Shape> line_shapes{{1, 2, 1},  {300, 3, 1}, {37, 10, 1},  {5, 1000, 1}, {3, 4099, 1}, {1, 9000, 1},
                                     {70, 5, 3}, {2, 7, 300}, {1, 1500, 3}, {3, 700, 10}, {1, 300, 36}};

// Whole numbers from -50 to 50, whose sums are exact in any order, and which tie often.
Tensor whole_numbers(const Shape& shape) { return (randint(0, 101, shape) - 50).to(DType::Float32); }

// On the device, one element past an aligned address.
Tensor misaligned(const Tensor& x) {
  const Tensor room = zeros({x.numel() + 1}, test::on_device(x.dtype()));
  return room.slice(0, 1).reshape(x.shape()).copy_(x);
}

// The op in float32 on the device against a formula in float64 on the CPU, forward and backward.
void check_against_formula(const Op& op, const Op& formula, const Tensor& input) {
  const Tensor x = input.to(test::device()).detach().requires_grad_();
  const Tensor exact_x = input.to(Device::cpu()).to(DType::Float64).detach().requires_grad_();
  const Tensor y = op(x);
  const Tensor exact_y = formula(exact_x);
  const Tensor upstream = randn(y.shape());
  CHECK(close(y, exact_y, 2e-6));
  CHECK(close(grad(y, {x}, {upstream.to(test::device())})[0], grad(exact_y, {exact_x}, {upstream})[0], 1e-5));
}

Tensor log_softmax_formula(const Tensor& x) { return x - log(exp(x).sum(1, true)); }

Tensor standardized(const Tensor& x, const Ints& axes) {
  const Tensor centred = x - x.mean(axes, true);
  return centred / sqrt((centred * centred).mean(axes, true) + 1e-5);
}

}  // namespace

TEST_CASE("reductions are exact on lines of every shape, layout and alignment", "[gpu]") {
  manual_seed(1);
  for (const Shape& shape : line_shapes) {
    const Tensor x = whole_numbers(shape);
    const std::vector<double> all = x.to_vector<double>();
    std::vector<double> sums;
    std::vector<double> maxima;
    std::vector<double> first_minima;
    for (int64_t line = 0; line < shape[0] * shape[2]; ++line) {
      std::vector<double> terms(shape[1]);
      for (int64_t at = 0; at < shape[1]; ++at)
        terms[at] = all[(line / shape[2] * shape[1] + at) * shape[2] + line % shape[2]];
      sums.push_back(std::accumulate(terms.begin(), terms.end(), 0.0));
      maxima.push_back(std::ranges::max(terms));
      first_minima.push_back(static_cast<double>(std::ranges::min_element(terms) - terms.begin()));
    }
    const Tensor dense = x.to(test::device());
    for (const Tensor& view : {dense, misaligned(x), test::scattered(dense), dense.to(DType::Int32)}) {
      CAPTURE(shape, view.strides(), view.dtype());
      CHECK(holds(view.sum(1), sums));
      CHECK(holds(view.max(1), maxima));
      CHECK(holds(view.argmin(1), first_minima));
      CHECK(holds(view.sum(), {std::accumulate(all.begin(), all.end(), 0.0)}));
      CHECK(holds(view.argmax(), {static_cast<double>(std::ranges::max_element(all) - all.begin())}));
    }
  }
}

TEST_CASE("the sums of channels are exact for planes of any size", "[gpu]") {
  for (const int64_t plane : {3, 16, 1001}) {
    const Tensor x =
        arange(3, test::on_device()).reshape({3, 1}) + arange(plane, test::on_device()).expand({9, 1, plane});
    const auto sum = [&](int64_t channel) { return 4.5 * static_cast<double>(plane * (2 * channel + plane - 1)); };
    CHECK(holds(x.contiguous().sum({0, 2}), {sum(0), sum(1), sum(2)}));
  }
}

TEST_CASE("a sum's bits do not depend on its alignment, and the first NaN of a long line wins", "[gpu]") {
  manual_seed(2);
  const Tensor x = (randn({20000}, {.dtype = DType::Float64}) * 1e6).to(test::device());
  CHECK(test::identical(x.sum(), misaligned(x).sum()));
  const Tensor floats = x.to(DType::Float32);
  for (const int64_t at : {19999, 7001}) floats.select(0, at).fill_(test::not_a_number);
  CHECK(holds(floats.max(), {test::not_a_number}));
  CHECK(holds(floats.argmin(), {7001}));
}

TEST_CASE("softmax and cross-entropy follow their formulas on lines of every shape", "[gpu]") {
  manual_seed(3);
  for (const Shape& shape : line_shapes) {
    CAPTURE(shape);
    const Tensor x = randn(shape) * 3;
    check_against_formula([](const Tensor& z) { return softmax(z, 1); },
                          [](const Tensor& z) { return exp(log_softmax_formula(z)); }, x);
    check_against_formula([](const Tensor& z) { return log_softmax(z, 1); }, log_softmax_formula, misaligned(x));
    const Tensor labels = randint(0, shape[1], {shape[0], shape[2]});
    const Tensor is_own = labels.unsqueeze(1) == arange(shape[1]).unsqueeze(1);
    const Tensor target = is_own.to(DType::Float64) * 0.75 + 0.25 / static_cast<double>(shape[1]);
    check_against_formula(
        [&](const Tensor& z) { return cross_entropy(z, labels.to(test::device()), {.label_smoothing = 0.25}); },
        [&](const Tensor& z) { return -(log_softmax_formula(z) * target).sum(1).mean(); }, x);
    check_against_formula([&](const Tensor& z) { return nll_loss(z, labels.to(test::device())); },
                          [&](const Tensor& z) { return -(z * is_own).sum(1).mean(); }, x);
  }
}

TEST_CASE("a softmax that is split among blocks passes over -inf, and has no value for +inf", "[gpu]") {
  const Tensor x = full({9000}, -test::inf, test::on_device());
  x.slice(0, 8000, 8004).fill_(1e30);
  CHECK(holds(softmax(x, 0).slice(0, 7999, 8005), {0, 0.25, 0.25, 0.25, 0.25, 0}));
  x.select(0, 5).fill_(test::inf);
  CHECK(holds(softmax(x, 0).slice(0, 4, 6), {test::not_a_number, test::not_a_number}));
}

TEST_CASE("layer norm follows its formula on rows of every length", "[gpu]") {
  manual_seed(4);
  for (const Shape& shape : {Shape{700, 7}, Shape{150, 40}, Shape{3, 4099}}) {
    CAPTURE(shape);
    const Tensor x = randn(shape) + 2;
    const Tensor parameters = randn({2, shape[1]});
    const auto norm = [&](const Tensor& z, const Tensor& p) {
      return layer_norm(z, {shape[1]}, {.weight = p.select(0, 0), .bias = p.select(0, 1)});
    };
    const auto formula = [](const Tensor& z, const Tensor& p) {
      return standardized(z, {1}) * p.select(0, 0) + p.select(0, 1);
    };
    check_against_formula([&](const Tensor& z) { return norm(z, parameters.to(test::device())); },
                          [&](const Tensor& z) { return formula(z, parameters); }, x);
    check_against_formula([&](const Tensor& p) { return norm(x.to(test::device()), p); },
                          [&](const Tensor& p) { return formula(x.to(DType::Float64), p); }, parameters);
  }
}

TEST_CASE("batch and group norm follow their formulas, whatever blocks share an instance", "[gpu]") {
  manual_seed(5);
  // Tiles hold a part of an instance, several whole ones, or parts of several.
  for (const Shape& shape : {Shape{3, 6, 1501}, Shape{2, 72, 150}, Shape{41, 12, 17}, Shape{5, 600, 3}}) {
    const Tensor parameters = randn({2, shape[1]});
    const Tensor planar = randn(shape) + 2;
    for (const int64_t groups : {int64_t{0}, int64_t{3}, shape[1]}) {
      const auto norm = [&](const Tensor& z, const Tensor& p) {
        return groups == 0 ? batch_norm(z, {.weight = p.select(0, 0), .bias = p.select(0, 1)})
                           : group_norm(z, groups, {.weight = p.select(0, 0), .bias = p.select(0, 1)});
      };
      const auto formula = [&](const Tensor& z, const Tensor& p) {
        const Tensor y = groups == 0 ? standardized(z, {0, 2}) : standardized(z.reshape({shape[0], groups, -1}), {2});
        return y.reshape(shape) * p.select(0, 0).unsqueeze(1) + p.select(0, 1).unsqueeze(1);
      };
      if (groups == shape[1] && shape[2] < 10) continue;  // so few values can have almost no variance
      for (const Tensor& x : {planar, test::channels_last(planar)}) {
        CAPTURE(shape, groups, x.strides());
        check_against_formula([&](const Tensor& z) { return norm(z, parameters.to(test::device())); },
                              [&](const Tensor& z) { return formula(z, parameters); }, x);
        check_against_formula([&](const Tensor& p) { return norm(x.to(test::device()), p); },
                              [&](const Tensor& p) { return formula(x.to(Device::cpu()).to(DType::Float64), p); },
                              parameters);
      }
    }
  }
}

TEST_CASE("batch norm counts each training batch once, an empty one too", "[device]") {
  nn::BatchNorm1d norm(300);
  norm.to(test::device());
  for (const int64_t batch : {4, 0, 2}) norm(ones({batch, 300}, test::on_device()));
  norm.eval();
  norm(ones({4, 300}, test::on_device()));
  CHECK(holds(norm.state_dict().at("num_batches_tracked"), {3}));
  CHECK(holds(norm.state_dict().at("running_mean"), std::vector(300, 0.19), 1e-6));
}

TEST_CASE("pooling and resizing are exact for windows that many threads share", "[gpu]") {
  manual_seed(6);
  for (const int64_t channels : {1, 5}) {
    // Each half of each row has its maximum, 60, at 11 and 1200, and the first gets the gradient.
    const Tensor halves = whole_numbers({2, channels, 2, 2048}).to(test::device());
    for (const int64_t at : {11, 1200}) halves.select(3, at).fill_(60);
    const Tensor x = halves.reshape({2, channels, 4096}).detach().requires_grad_();
    const Tensor maxima = max_pool1d(x, 2048);
    CHECK(holds(maxima, std::vector(4 * channels, 60.0)));
    const Tensor is_first = (arange(2048, test::on_device()) == 11).expand(halves.shape());
    CHECK(close(grad(maxima.sum(), {x})[0].reshape(halves.shape()), is_first, 0));
    CHECK(holds(max_pool1d(x - 100, 4096, {.padding = 2048}), std::vector(4 * channels, -40.0)));
    CHECK(close(avg_pool1d(x, 2048), halves.to(Device::cpu()).sum(3) / 2048, 0));
    const Tensor small = zeros({2, channels, 2}, test::on_device()).requires_grad_();
    CHECK(close(grad(interpolate(small, {.size = 4096}), {small}, {x})[0], halves.to(Device::cpu()).sum(3), 0));
  }
}

TEST_CASE("a gather's gradient adds up every slice, however often an index repeats", "[gpu]") {
  manual_seed(7);
  // (outer, targets, inner) and the number of indices
  const std::vector<std::pair<Shape, int64_t>> cases{{{2, 9, 5}, 32},   {{1, 50, 8}, 33},  {{3, 7, 1}, 300},
                                                     {{1, 2, 1}, 5000}, {{2, 1, 6}, 1024}, {{1, 4000, 1}, 4000}};
  for (const auto& [sizes, count] : cases) {
    const Shape shape = sizes;
    CAPTURE(shape);
    const Tensor indices = randint(0, shape[1], {count});
    const Tensor upstream = whole_numbers({shape[0], count, shape[2]});
    const std::vector<int64_t> targets = indices.to_vector<int64_t>();
    const std::vector<double> terms = upstream.to_vector<double>();
    std::vector<double> sums(shape.numel());
    std::vector<double> picks(terms.size());
    for (int64_t at = 0; at < std::ssize(terms); ++at) {
      const int64_t slice = at / shape[2];
      const int64_t source = (slice / count * shape[1] + targets[slice % count]) * shape[2] + at % shape[2];
      sums[source] += terms[at];
      picks[at] = static_cast<double>(source);
    }
    const Tensor x = arange(shape.numel(), test::on_device()).reshape(shape).detach().requires_grad_();
    const Tensor y = x.index_select(1, indices.to(test::device()));
    CHECK(holds(y, picks));
    CHECK(holds(grad(y, {x}, {upstream.to(test::device())})[0], sums));
  }
}

TEST_CASE("of many bad indices, one is reported whole, and the first op's", "[gpu]") {
  const Tensor x = ones({600, 3}, test::on_device());
  const Tensor bad = full({600}, 700, test::on_device(DType::Int64));
  x.index_select(0, bad);
  cross_entropy(x, bad + 1);
  CHECK_REFUSES(synchronize(test::device()), "index_select", "700 is out of range", "600 to choose");
  cross_entropy(x, bad);
  CHECK_REFUSES(synchronize(test::device()), "cross_entropy", "700 is out of range", "3 to choose");
  CHECK(holds(x.sum(), {1800}));
}

TEST_CASE("a transposing copy moves every element, for tiles of any shape", "[gpu]") {
  for (const Shape& shape :
       {Shape{1, 70, 130}, Shape{2, 3, 1100}, Shape{2, 1100, 3}, Shape{3, 17, 19}, Shape{40, 3, 3}}) {
    std::vector<double> expected;
    for (int64_t image = 0; image < shape[0]; ++image) {
      for (int64_t column = 0; column < shape[2]; ++column) {
        for (int64_t row = 0; row < shape[1]; ++row)
          expected.push_back(static_cast<double>((image * shape[1] + row) * shape[2] + column));
      }
    }
    for (const DType dtype : {DType::Float32, DType::Int64}) {
      CAPTURE(shape, dtype);
      const Tensor x = arange(shape.numel(), test::on_device(dtype)).reshape(shape);
      CHECK(holds(x.transpose(1, 2).contiguous(), expected));
    }
  }
}

TEST_CASE("padding whose amounts need 64 bits finds every element, and folds back", "[gpu]") {
  // Reflecting five elements repeats after eight, so this moves them on by one: 0 1 2 3 4 becomes 1 0 1 2 3.
  constexpr int64_t far = (int64_t{1} << 33) + 1;
  for (const int64_t inner : {1, 4}) {
    const auto rows = [&](const std::vector<double>& column, DType dtype) {
      return test::values(column, {5, 1}, dtype).expand({2, 5, inner}).contiguous();
    };
    for (const DType dtype : {DType::UInt8, DType::Float16, DType::Float32, DType::Float64}) {
      CAPTURE(inner, dtype);
      const bool is_real = dtype == DType::Float32 || dtype == DType::Float64;
      const Tensor x = rows({0, 1, 2, 3, 4}, dtype).requires_grad_(is_real);
      const Tensor y = pad(x, {0, 0, far, -far}, PadMode::Reflect);
      CHECK(test::identical(y, rows({1, 0, 1, 2, 3}, dtype)));
      if (is_real) CHECK(close(grad(y, {x}, {rows({1, 2, 4, 8, 16}, dtype)})[0], rows({2, 5, 8, 16, 0}, dtype), 0));
    }
  }
}

TEST_CASE("an optimizer counts one step for a parameter that many blocks update", "[gpu]") {
  const Tensor weight = misaligned(zeros({5001})).detach().requires_grad_();
  optim::Adam optimizer({weight}, {.lr = 0.5, .eps = 0});
  for (int step = 0; step < 3; ++step) {
    weight.set_grad(full_like(weight, 2));
    optimizer.step();
  }
  // With the right counts, the corrected moments of a constant gradient are g and g^2, and each step is the rate.
  CHECK(holds(weight, std::vector(5001, -1.5), 1e-6));
}
