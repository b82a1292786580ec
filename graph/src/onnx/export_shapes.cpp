// The ops that make, move or choose elements, in ONNX's operators.

#include <algorithm>

#include "autograd/src/op.hpp"
#include "graph/src/onnx/builder.hpp"

namespace hem::detail::onnx {

Term sliced(const Term& x, int64_t axis, const Size& start, const Size& end, const Size& step) {
  Builder& out = *x.builder;
  return x.then("Slice", {out.list(Sizes{start}), out.list(Sizes{end}), out.list(Shape{axis}),
                          step.is(1) ? Term() : out.list(Sizes{step})});
}

Term reshaped(const Term& x, const Sizes& shape) {
  const bool has_zero = std::ranges::any_of(shape, [](const Size& size) { return size.is(0); });
  return x.then("Reshape", {x.builder->list(shape)}, {{"allowzero", has_zero}});
}

Term swapped(const Term& x, int64_t rank, int64_t first, int64_t second) {
  Shape order = row_major(rank);
  std::swap(order[first], order[second]);
  return first == second ? x : x.then("Transpose", {}, {{"perm", order}});
}

namespace {

using E = const Export&;

Term unchanged(E e) { return e[0]; }
Term expanded(const Term& x, const Sizes& shape) { return x.then("Expand", {x.builder->list(shape)}); }
Term expanded_like(const Term& x, const Term& other) { return x.then("Expand", {other.then("Shape")}); }
Term indices(E e, std::size_t input) { return e[input].to(DType::Int64); }

Term flatten(E e) {
  if (e.rank() == 0) return e[0].along("Unsqueeze", {0});
  const int64_t first = e.axis(e.op.integer("start_dim")), last = e.axis(e.op.integer("end_dim"));
  if (first == 1 && last == e.rank() - 1) return e[0].then("Flatten");
  Sizes shape = e.shape();
  for (int64_t axis = first + 1; axis <= last; ++axis) shape[first] = shape[first] * shape[axis];
  shape.erase(shape.begin() + first + 1, shape.begin() + last + 1);
  return reshaped(e[0], shape);
}

Term permute(E e) {
  Shape order = e.op.shape("axes");
  for (int64_t& axis : order) axis = e.axis(axis);
  return order.empty() ? e[0] : e[0].then("Transpose", {}, {{"perm", order}});
}

Term squeeze(E e) {
  if (e.op.shape("axes").empty()) return e[0].then("Squeeze");
  Shape axes;
  for (const int64_t axis : e.rank() > 0 ? e.op.shape("axes") : Shape()) {
    const bool is_dropped = e.value().shape[e.axis(axis)] == 1;
    require(is_dropped || e.value().free_shape[e.axis(axis)] >= 0, "axis ", axis,
            " is free, and ONNX cannot drop it only when its size is 1");
    if (is_dropped) axes.push_back(axis);
  }
  return axes.empty() ? e[0] : e[0].along("Squeeze", axes);
}

Term expand(E e) {
  Sizes shape = e.sizes("shape");
  std::ranges::replace_if(shape, [](const Size& size) { return size.is(-1); }, Size(1));
  return expanded(e[0], shape);
}

Term slice(E e) {
  const Sizes start = e.sizes("start"), end = e.sizes("end");
  return sliced(e[0], e.op.integer("axis"), start.empty() ? 0 : start[0], end.empty() ? INT64_MAX : end[0],
                e.sizes("step")[0]);
}

Term cat(E e) {
  std::vector<Term> parts(e.input_count());
  for (std::size_t i = 0; i < parts.size(); ++i) parts[i] = e[i].to(e.dtype());
  return e.out.add("Concat", parts, e.dtype(), {{"axis", e.op.integer("axis")}});
}

Term flip(E e) {
  Term result = e[0];
  for (const int64_t axis : e.rank() > 0 ? e.op.shape("axes") : Shape())
    result = sliced(result, axis, -1, INT64_MIN, -1);
  return result;
}

Term repeat(E e) {
  const Sizes counts = e.sizes("repeats");
  const int64_t added = std::ssize(counts) - e.rank();
  return (added > 0 ? e[0].along("Unsqueeze", row_major(added)) : e[0]).then("Tile", {e.out.list(counts)});
}

Term roll(E e) {
  const auto rolled = [&](const Term& x, int64_t axis, const Size& size, const Size& shift) {
    const Size wrapped = shift - shift / larger(size, 1) * size;
    return e.out.add("Concat", {sliced(x, axis, size - wrapped, size), sliced(x, axis, 0, size - wrapped)}, x.dtype,
                     {{"axis", axis}});
  };
  const Sizes shifts = e.sizes("shifts");
  const Shape axes = e.op.shape("axes");
  Term result = e[0];
  for (int64_t i = 0; i < axes.rank(); ++i) result = rolled(result, axes[i], e.size(axes[i]), shifts[i]);
  if (!axes.empty()) return result;
  Size count = 1;
  for (const Size& size : e.shape()) count = count * size;
  result = rolled(reshaped(result, {-1}), 0, count, shifts[0]);
  return reshaped(result, e.shape());
}

Term shuffle_pixels(E e, bool inverse) {
  const int64_t side = e.op.integer("factor");
  if (!inverse && e.rank() == 4) return e[0].then("DepthToSpace", {}, {{"blocksize", side}, {"mode", "CRD"}});
  Sizes shape = e.shape();
  const std::span<Size> last = std::span(shape).last(3);
  const Sizes split =
      inverse ? Sizes{-1, last[1] / side, side, last[2] / side, side} : Sizes{-1, side, side, last[1], last[2]};
  const Term moved =
      reshaped(e[0], split).then("Transpose", {}, {{"perm", inverse ? Shape{0, 2, 4, 1, 3} : Shape{0, 3, 1, 4, 2}}});
  last[0] = inverse ? last[0] * (side * side) : last[0] / (side * side);
  for (Size& size : last.last(2)) size = inverse ? size / side : size * side;
  return reshaped(moved, shape);
}

Term pad(E e) {
  const Shape axes = e.op.shape("axes"), modes = e.op.shape("modes");
  const Sizes before = e.sizes("before"), after = e.sizes("after");
  std::vector<SizePad> pads;
  for (int64_t i = 0; i < axes.rank(); ++i) {
    if (!before[i].is(0) || !after[i].is(0))
      pads.push_back({e.axis(axes[i]), e.size(axes[i]), before[i], after[i], static_cast<PadMode>(modes[i])});
  }
  return padded(e[0], pads, e.op.flag("value") ? e.number("value", e.dtype()) : Term());
}

Term index_select(E e) {
  const Term list = e.value(1).shape.empty() ? indices(e, 1).along("Unsqueeze", {0}) : indices(e, 1);
  return e[0].then("Gather", {list}, {{"axis", e.op.integer("axis")}});
}

Term one_hot(E e) {
  const Term labels = indices(e, 0).along("Unsqueeze", {-1});
  const Size classes =
      e.op.is_sized_by_values() ? Size(labels.then("ReduceMax", {}, {{"keepdims", 0}})) + 1 : e.sizes("num_classes")[0];
  return labels.then("Equal", {e.out.range(0, classes)}).being(DType::Bool).to(DType::Int64);
}

// hem's source may be larger than the indices.
Term scatter(E e, const char* reduction) {
  const Term places = indices(e, 1);
  Term source = e[2] ? e[2] : expanded_like(e.number("source", e.dtype()), places);
  if (e[2]) source = source.then("Slice", {e.out.list(Shape::filled(e.rank(), 0)), places.then("Shape")});
  return e[0].then("ScatterElements", {places, source}, {{"axis", e.op.integer("axis")}, {"reduction", reduction}});
}

Term nonzero(const Term& x) { return x.to(DType::Bool).then("NonZero").being(DType::Int64).then("Transpose"); }

Term masked_select(E e) {
  const Term values = expanded_like(e[0], e[1]);
  return values.then("GatherND", {nonzero(expanded_like(e[1], values))});
}

Term literal(E e) {
  std::vector<Term> parts(e.op.at("values").values.size());
  if (!e.has_rules()) return e.out.constant(run_op(e.op, {}, Device()));
  for (std::size_t i = 0; i < parts.size(); ++i) parts[i] = e.number("values", e.dtype(), i).along("Unsqueeze", {0});
  return e.out.add("Concat", parts, e.dtype(), {{"axis", 0}});
}

Term arange(E e) {
  const bool is_real = is_floating_point(result_type({e.op.number("start"), e.op.number("end"), e.op.number("step")}));
  const DType exact = is_real ? DType::Float64 : DType::Int64;
  return e.out.add("Range", {e.number("start", exact), e.number("end", exact), e.number("step", exact)}, exact)
      .to(e.dtype());
}

Term linspace(E e) {
  const Size steps = e.sizes("steps")[0];
  const Term start = e.number("start", DType::Float64);
  const Term length = e.number("end", DType::Float64) - start;
  const Term step = length / e.out.scalar(larger(steps - 1, 1)).to(DType::Float64);
  return (e.out.range(0, steps).to(DType::Float64) * step + start).to(e.dtype());
}

Term drawn(E e, const char* type, const Sizes& shape) { return expanded(e.out.number(0, e.dtype()), shape).then(type); }

Term random_integers(E e) {
  const Term low = e.number("low", DType::Float32), high = e.number("high", DType::Float32);
  const Term draws = expanded(low, e.sizes("shape")).then("RandomUniformLike");
  return (draws * (high - low) + low).then("Floor").then("Min", {high - high.number(1)}).to(e.dtype());
}

// Dropout that is on in eval mode too.
Term dropout(E e) {
  Sizes shape = e.shape();
  std::fill(shape.begin() + std::min(e.op.integer("drawn_axes"), e.rank()), shape.end(), Size(1));
  const double p = e.op.real("p");
  const Term kept =
      drawn(e, "RandomUniformLike", shape).then("GreaterOrEqual", {e[0].number(p)}).being(DType::Bool).to(e.dtype());
  return e[0] * (kept * e[0].number(p == 1 ? 0 : 1 / (1 - p)));
}

constexpr Exporter exporters[] = {
    {"clone", unchanged},
    {"contiguous", unchanged},
    {"detach", unchanged},
    {"to_device", unchanged},
    {"reshape", [](E e) { return reshaped(e[0], e.sizes("shape")); }},
    {"flatten", flatten},
    {"permute", permute},
    {"squeeze", squeeze},
    {"unsqueeze", [](E e) { return e[0].along("Unsqueeze", {e.op.integer("axis")}); }},
    {"expand", expand},
    {"expand_copy", expand},
    {"slice", slice},
    {"select",
     [](E e) { return e[0].then("Gather", {e.number("index", DType::Int64)}, {{"axis", e.op.integer("axis")}}); }},
    {"cat", cat},
    {"flip", flip},
    {"repeat", repeat},
    {"roll", roll},
    {"pixel_shuffle", [](E e) { return shuffle_pixels(e, /*inverse=*/false); }},
    {"pixel_unshuffle", [](E e) { return shuffle_pixels(e, /*inverse=*/true); }},
    {"pad", pad},
    {"index_select", index_select},
    {"embedding", [](E e) { return e[1].then("Gather", {indices(e, 0)}); }},
    {"one_hot", one_hot},
    {"gather", [](E e) { return e[0].then("GatherElements", {indices(e, 1)}, {{"axis", e.op.integer("axis")}}); }},
    {"scatter", [](E e) { return scatter(e, "none"); }},
    {"scatter_add", [](E e) { return scatter(e, "add"); }},
    {"nonzero", [](E e) { return nonzero(e[0]); }},
    {"masked_select", masked_select},

    {"literal", literal},
    {"full",
     [](E e) {
       const Term value = e.number("value", e.dtype());
       return expanded(value, e.sizes("shape"));
     }},
    {"full_like", [](E e) { return expanded_like(e.number("value", e.dtype()), e[0]); }},
    {"arange", arange},
    {"linspace", linspace},
    {"rand", [](E e) { return drawn(e, "RandomUniformLike", e.sizes("shape")); }},
    {"randn", [](E e) { return drawn(e, "RandomNormalLike", e.sizes("shape")); }},
    {"randint", random_integers},
    {"rand_like", [](E e) { return e[0].then("RandomUniformLike"); }},
    {"randn_like", [](E e) { return e[0].then("RandomNormalLike"); }},
    {"dropout", dropout},
};

}  // namespace

std::span<const Exporter> shape_exporters() { return exporters; }

}  // namespace hem::detail::onnx
