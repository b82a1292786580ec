#include <algorithm>
#include <cmath>

#include "autograd/src/op.hpp"
#include "framework/src/threads.hpp"

namespace hem {

using namespace detail;

namespace {

Tensor with_range(Tensor tensor, const Sequence& sequence) {
  generate(array_of(tensor), sequence);
  return tensor;
}

Tensor with_draws(Tensor tensor, const Sequence& sequence, Generator& generator) {
  if (Tracer* tracer = Tracer::current()) tracer->on_own_kernel(tensor);
  draw(array_of(tensor), sequence, generator);
  return tensor;
}

TensorOptions with_default(TensorOptions options, DType dtype) {
  options.dtype = options.dtype.value_or(dtype);
  return options;
}

Tensor traced_literal(const Array& host, const TensorOptions& options) {
  Tensor values;
  {
    const Installed<Tracer> paused(nullptr);
    values = wrap(host);
  }
  return Tracer::current()->literal(values).to(options.dtype.value_or(host.dtype)).to(options.device);
}

Tensor converted(const Array& host, const TensorOptions& options) {
  if (is_tracing()) return traced_literal(host, options);
  return wrap(to_device(to_dtype(host, options.dtype.value_or(host.dtype)), options.device))
      .requires_grad_(options.requires_grad);
}

// A layer that draws from a generator of its own has to be called as it is.
bool is_traced_draw(const Generator& generator) { return is_tracing() && &generator == &default_generator(); }

void require_floating(std::string_view op, DType dtype) {
  require(is_floating_point(dtype), op, ": needs a floating-point dtype, got ", dtype, "; randint draws integers");
}

Tensor floating_draw(std::string_view op, const Shape& shape, const TensorOptions& options, const Sequence& sequence,
                     Generator& generator) {
  require_floating(op, options.dtype.value_or(DType::Float32));
  return with_draws(empty(shape, options), sequence, generator);
}

Tensor draw_in_place(std::string_view op, const Tensor& target, const Sequence& sequence, Generator& generator) {
  require_writable(op, target);
  const Array& array = array_of(target);
  const Array drawn = array.is_contiguous() ? array : array.empty_like(array.shape);
  draw(drawn, sequence, generator);
  finish_write(target, drawn);
  return target;
}

// The largest number below `bound` that has the precision of `dtype`.
double last_below(double bound, DType dtype) {
  const int digits = significand_bits(dtype);
  int exponent = 0;
  const double significand = std::frexp(std::nextafter(bound, -HUGE_VAL), &exponent);
  return std::ldexp(std::floor(std::ldexp(significand, digits)), exponent - digits);
}

// `value % divisor`, for a value of at least 0 and a divisor of at least 2. Many CPUs take several times as long to
// divide integers of 64 bits. The first quotient may be off by thousands, and the second by one.
int64_t fast_remainder(int64_t value, int64_t divisor) {
  const double inverse = 1 / static_cast<double>(divisor);
  for (int pass = 0; pass < 2; ++pass) {
    const auto quotient = static_cast<int64_t>(static_cast<double>(value) * inverse);
    value = static_cast<int64_t>(wrapping(value) - wrapping(quotient) * wrapping(divisor));
  }
  value += value < 0 ? divisor : 0;
  return value < divisor ? value : value - divisor;
}

// Unsigned arithmetic, since the distance between two int64 may not fit one.
std::uint64_t distance(int64_t from, int64_t to) {
  return static_cast<std::uint64_t>(to) - static_cast<std::uint64_t>(from);
}

}  // namespace

Tensor detail::from_host(const void* values, int64_t count, DType dtype, const TensorOptions& options) {
  const Array host = Array::empty({count}, dtype);
  backend(host).upload(host.data(), values, host.bytes());
  return converted(host, options);
}

Tensor detail::from_flags(const std::vector<bool>& flags, const TensorOptions& options) {
  const Array host = Array::empty({std::ssize(flags)}, DType::Bool);
  std::ranges::copy(flags, host.data<bool>());
  return converted(host, options);
}

Tensor empty(const Shape& shape, const TensorOptions& options, MemoryFormat format) {
  if (Tracer* tracer = Tracer::current()) {
    const Installed<Tracer> paused(nullptr);
    Tensor blank = empty(shape, options, format);
    tracer->on_empty(blank);
    return blank;
  }
  const Shape layout = layout_of(format, shape.rank());
  return wrap(Array::empty(shape, options.dtype.value_or(DType::Float32), options.device, layout))
      .requires_grad_(options.requires_grad);
}

Tensor full(const Shape& shape, Scalar value, const TensorOptions& options) {
  const DType dtype = options.dtype.value_or(result_type({value}));
  if (is_tracing()) return traced("full", {}, {{"shape", shape}, {"value", value}, {"dtype", dtype}}, options.device);
  require(value.fits(dtype), "full: the value ", value, " does not fit ", dtype);
  Tensor result = empty(shape, with_default(options, dtype));
  const ProfileScope scope("full", shape);
  fill(array_of(result), value);
  return result;
}

Tensor zeros(const Shape& shape, const TensorOptions& options) { return full(shape, 0.0, options); }
Tensor ones(const Shape& shape, const TensorOptions& options) { return full(shape, 1.0, options); }
Tensor empty_like(const Tensor& other, MemoryFormat format) { return empty(other.shape(), other.options(), format); }
Tensor zeros_like(const Tensor& other) { return full_like(other, 0); }
Tensor ones_like(const Tensor& other) { return full_like(other, 1); }
Tensor full_like(const Tensor& other, Scalar value) {
  if (is_tracing()) return traced("full_like", {other}, {{"value", value}});
  return full(other.shape(), value, other.options());
}
Tensor rand_like(const Tensor& other, Generator& generator) {
  if (is_traced_draw(generator)) return traced("rand_like", {other});
  return rand(other.shape(), other.options(), generator);
}
Tensor randn_like(const Tensor& other, Generator& generator) {
  if (is_traced_draw(generator)) return traced("randn_like", {other});
  return randn(other.shape(), other.options(), generator);
}

Tensor arange(Scalar start, Scalar end, Scalar step, const TensorOptions& options) {
  const bool is_floating = is_floating_point(result_type({start, end, step}));
  const DType dtype = options.dtype.value_or(is_floating ? DType::Float32 : DType::Int64);
  if (is_tracing())
    return traced("arange", {}, {{"start", start}, {"end", end}, {"step", step}, {"dtype", dtype}}, options.device);
  const double steps = std::ceil((end.to<double>() - start.to<double>()) / step.to<double>());
  const bool rises = step.to<double>() > 0;
  const bool leads =
      is_floating
          ? steps >= 0 && (rises ? end.to<double>() >= start.to<double>() : end.to<double>() <= start.to<double>())
          : (rises ? end.to<int64_t>() >= start.to<int64_t>() : end.to<int64_t>() <= start.to<int64_t>());
  require(step.to<bool>() && leads && steps < static_cast<double>(max_extent), "arange: a step of ", step,
          " does not lead from ", start, " to ", end);
  if (is_floating) {
    return with_range(
        empty({static_cast<int64_t>(steps)}, with_default(options, dtype)),
        {.kind = Sequence::Kind::RealRange, .real_start = start.to<double>(), .real_scale = step.to<double>()});
  }
  const std::uint64_t length =
      rises ? distance(start.to<int64_t>(), end.to<int64_t>()) : distance(end.to<int64_t>(), start.to<int64_t>());
  const std::uint64_t stride = rises ? distance(0, step.to<int64_t>()) : distance(step.to<int64_t>(), 0);
  const std::uint64_t count = length == 0 ? 0 : (length - 1) / stride + 1;
  const Scalar last = static_cast<int64_t>(start.to<std::uint64_t>() + (count - 1) * step.to<std::uint64_t>());
  require(count == 0 || (start.fits(dtype) && last.fits(dtype)), "arange: the values from ", start, " to ", last,
          " do not fit ", dtype);
  return with_range(empty({static_cast<int64_t>(count)}, with_default(options, dtype)),
                    {.kind = Sequence::Kind::IntegerRange,
                     .integer_start = start.to<std::uint64_t>(),
                     .integer_scale = step.to<std::uint64_t>()});
}

Tensor arange(Scalar start, Scalar end, const TensorOptions& options) { return arange(start, end, 1, options); }
Tensor arange(Scalar end, const TensorOptions& options) { return arange(0, end, 1, options); }

Tensor linspace(double start, double end, int64_t steps, const TensorOptions& options) {
  const DType dtype = options.dtype.value_or(DType::Float32);
  if (is_tracing())
    return traced("linspace", {}, {{"start", start}, {"end", end}, {"steps", steps}, {"dtype", dtype}}, options.device);
  require(steps >= 0, "linspace: steps must not be negative, got ", steps);
  require(Scalar(start).fits(dtype) && Scalar(end).fits(dtype), "linspace: the values from ", start, " to ", end,
          " do not fit ", dtype);
  const double step = steps > 1 ? (end - start) / static_cast<double>(steps - 1) : 0;
  Tensor result =
      with_range(empty({steps}, options), {.kind = Sequence::Kind::RealRange, .real_start = start, .real_scale = step});
  if (steps > 1) fill(array_of(result).select(0, steps - 1), end);  // which the rounded steps may miss
  return result;
}

Tensor rand(const Shape& shape, const TensorOptions& options, Generator& generator) {
  if (is_traced_draw(generator))
    return traced("rand", {}, {{"shape", shape}, {"dtype", options.dtype.value_or(DType::Float32)}}, options.device);
  return floating_draw("rand", shape, options, {.kind = Sequence::Kind::Uniform}, generator);
}

Tensor randn(const Shape& shape, const TensorOptions& options, Generator& generator) {
  if (is_traced_draw(generator))
    return traced("randn", {}, {{"shape", shape}, {"dtype", options.dtype.value_or(DType::Float32)}}, options.device);
  return floating_draw("randn", shape, options, {.kind = Sequence::Kind::Normal}, generator);
}

Tensor randint(int64_t low, int64_t high, const Shape& shape, const TensorOptions& options, Generator& generator) {
  if (is_traced_draw(generator))
    return traced("randint", {},
                  {{"low", low}, {"high", high}, {"shape", shape}, {"dtype", options.dtype.value_or(DType::Int64)}},
                  options.device);
  const DType dtype = options.dtype.value_or(DType::Int64);
  require(low < high, "randint: low must be less than high, got ", low, " and ", high);
  require(Scalar(low).fits(dtype) && Scalar(high - 1).fits(dtype), "randint: the values from ", low, " to ", high - 1,
          " do not fit ", dtype);
  return with_draws(empty(shape, with_default(options, dtype)),
                    {.kind = Sequence::Kind::RandomInteger,
                     .integer_start = static_cast<std::uint64_t>(low),
                     .integer_scale = distance(low, high)},
                    generator);
}

Tensor randperm(int64_t count, const TensorOptions& options, Generator& generator) {
  if (is_traced_draw(generator))
    return traced("randperm", {}, {{"count", count}, {"dtype", options.dtype.value_or(DType::Int64)}}, options.device);
  const DType dtype = options.dtype.value_or(DType::Int64);
  require(count >= 0 && (count == 0 || Scalar(count - 1).fits(dtype)), "randperm: cannot order ", count, " numbers of ",
          dtype);
  // Fisher and Yates's shuffle, inside out: i takes a random one of the first i + 1 places, and what was there moves to
  // place i. Until then, place i holds that choice.
  const Array shuffled = array_of(randint(0, INT64_MAX, {count}, {}, generator));
  int64_t* const order = shuffled.data<int64_t>();
  constexpr int64_t remainder_cost = 8;
  parallel_for(count, remainder_cost, [order](int64_t first, int64_t last) {
    for (int64_t i = first; i < last; ++i) order[i] = i == 0 ? 0 : fast_remainder(order[i], i + 1);
  });
  for (int64_t i = 1; i < count; ++i) {
    const int64_t place = order[i];
    order[i] = order[place];
    order[place] = i;
  }
  return converted(shuffled, options);
}

Tensor Tensor::uniform_(double low, double high, Generator& generator) const {
  require(low <= high && std::isfinite(high - low), "uniform_: needs finite bounds with low <= high, got ", low,
          " and ", high);
  require_floating("uniform_", dtype());
  if (is_traced_draw(generator)) return Tracer::current()->overwrite(*this, rand_like(*this) * (high - low) + low);
  // The limit keeps a draw from rounding up to `high`.
  return draw_in_place("uniform_", *this,
                       {.kind = Sequence::Kind::Uniform,
                        .real_start = low,
                        .real_scale = high - low,
                        .real_limit = std::max(low, last_below(high, dtype()))},
                       generator);
}

Tensor Tensor::normal_(double mean, double std, Generator& generator) const {
  require(std >= 0, "normal_: std must not be negative, got ", std);
  require_floating("normal_", dtype());
  if (is_traced_draw(generator)) return Tracer::current()->overwrite(*this, randn_like(*this) * std + mean);
  return draw_in_place("normal_", *this, {.kind = Sequence::Kind::Normal, .real_start = mean, .real_scale = std},
                       generator);
}

}  // namespace hem
