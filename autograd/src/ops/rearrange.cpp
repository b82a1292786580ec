// Ops that cut a tensor up, or move its elements in a regular pattern. None has a kernel of its own.

#include <algorithm>
#include <hem/ops/shaping.hpp>

#include "autograd/src/op.hpp"

namespace hem {

using namespace detail;

namespace {

Tensor roll_axis(const Tensor& x, int64_t axis, int64_t shift) {
  const Array& input = array_of(x);
  const int64_t size = input.shape[axis];
  const int64_t wrapped = size == 0 ? 0 : (shift % size + size) % size;
  const Array result = input.empty_like();
  assign(result.slice(axis, 0, wrapped), input.slice(axis, size - wrapped, wrapped));
  assign(result.slice(axis, wrapped, size - wrapped), input.slice(axis, 0, size - wrapped));
  return record_builtin("roll", wrap(result), {.inputs = {x}},
                        [=](const Tensor& grad, const Context&) { return Gradients{roll_axis(grad, axis, -wrapped)}; });
}

// Moves each r * r channels into a square of pixels, or with `inverse` back. The result has the input's layout.
Tensor shuffle_pixels(const Tensor& x, int64_t r, bool inverse) {
  const char* op = inverse ? "pixel_unshuffle" : "pixel_shuffle";
  if (is_tracing()) return traced(op, {x}, {{"factor", r}});
  require(r > 0, op, ": the factor must be positive, got ", r);
  require(x.dim() >= 3, op, ": needs (..., C, H, W), got shape ", x.shape());
  const int64_t c = x.dim() - 3, h = c + 1, w = c + 2;
  require(inverse ? x.size(h) % r == 0 && x.size(w) % r == 0 : x.size(c) % r == 0 && x.size(c) / r % r == 0, op,
          ": a factor of ", r,
          inverse ? " must divide the height and the width" : ", squared, must divide the channels", " of shape ",
          x.shape());
  Shape shape = x.shape();
  shape[c] = inverse ? Shape{shape[c], r, r}.numel() : shape[c] / r / r;
  for (const int64_t axis : {h, w}) shape[axis] = inverse ? shape[axis] / r : Shape{shape[axis], r}.numel();
  const Array result = array_of(x).empty_like(shape, array_of(x).layout());

  // Both sides are seen as (..., C, H, W, r, r).
  Array deep = inverse ? result : array_of(x);
  Array wide = inverse ? array_of(x) : result;
  deep.shape[c] = wide.shape[c];
  for (const int64_t axis : {h, w}) {
    deep.shape.push_back(r);
    deep.strides.push_back(deep.strides[c] * (axis == h ? r : 1));
    wide.strides.push_back(wide.strides[axis]);
    wide.strides[axis] *= r;
  }
  deep.strides[c] *= r * r;
  wide.shape = deep.shape;
  Array source = inverse ? wide : deep;
  // With few channels last, the copy would go in tiny pieces. Two copies by way of r * r whole images are faster.
  if (Shape images = result.layout(); images[w] == c && wide.shape[c] * r < 64) {
    images.insert(0, w + 2);
    images.insert(0, w + 1);
    source = dense(source, images);
  }
  assign(inverse ? deep : wide, source);
  return record_builtin(op, wrap(result), {.inputs = {x}}, [=](const Tensor& grad, const Context&) {
    return Gradients{shuffle_pixels(grad, r, !inverse)};
  });
}

}  // namespace

std::vector<Tensor> Tensor::split(const Ints& sizes, int64_t axis) const {
  const int64_t length = size(checked_axis("split", axis, dim()));
  std::vector<int64_t> counts = sizes.values();
  if (!sizes.is_list()) {
    const int64_t each = counts.front();
    require(each > 0 || (each == 0 && length == 0), "split: the size must be positive, got ", each);
    counts.assign(length == 0 ? 0 : (length - 1) / each, each);
    counts.push_back(length - each * std::ssize(counts));
  }
  std::vector<Tensor> parts;
  int64_t start = 0;
  for (const int64_t count : counts) {
    if (count < 0 || count > length - start) break;
    parts.push_back(slice(axis, start, start + count));
    start += count;
  }
  require(parts.size() == counts.size() && start == length,
          "split: the sizes must not be negative, and must add up to ", length, " on axis ", axis, " of shape ",
          array_of(*this).shape);
  return parts;
}

std::vector<Tensor> Tensor::chunk(int64_t chunks, int64_t axis) const {
  require(chunks > 0, "chunk: the number of chunks must be positive, got ", chunks);
  const int64_t length = size(checked_axis("chunk", axis, dim()));
  return length == 0 ? split(std::vector<int64_t>(chunks, 0), axis) : split((length - 1) / chunks + 1, axis);
}

std::vector<Tensor> Tensor::unbind(int64_t axis) const {
  std::vector<Tensor> parts(size(checked_axis("unbind", axis, dim())));
  for (int64_t index = 0; index < std::ssize(parts); ++index) parts[index] = select(axis, index);
  return parts;
}

// Tiling is circular padding.
Tensor Tensor::repeat(const Shape& repeats) const {
  if (is_tracing()) return traced("repeat", {*this}, {{"repeats", repeats}});
  require(repeats.rank() >= dim() && std::ranges::all_of(repeats, [](int64_t count) { return count >= 0; }),
          "repeat: needs a count of 0 or more for each axis of shape ", shape(), ", got ", repeats);
  Tensor x = *this;
  while (x.dim() < repeats.rank()) x = x.unsqueeze(0);
  std::vector<AxisPad> axes(x.dim());
  for (int64_t axis = 0; axis < x.dim(); ++axis)
    axes[axis] = {axis, 0, Shape{x.size(axis), repeats[axis]}.numel() - x.size(axis), PadMode::Circular};
  return pad_axes(x, axes);
}

Tensor Tensor::roll(const Ints& shifts, const Ints& axes) const {
  if (is_tracing()) return traced("roll", {*this}, {{"shifts", shifts}, {"axes", axes}});
  const std::size_t count = axes.values().size();
  require(shifts.values().size() == std::max<std::size_t>(count, 1), "roll: needs one shift for each axis, got ",
          shifts.values().size(), " and ", count);
  if (count == 0) return roll_axis(flatten(), 0, shifts.values().front()).reshape(shape());
  Tensor x = *this;
  for (std::size_t i = 0; i < count; ++i)
    x = roll_axis(x, checked_axis("roll", axes.values()[i], dim()), shifts.values()[i]);
  return x;
}

Tensor pixel_shuffle(const TensorArg& x, int64_t upscale_factor) {
  return shuffle_pixels(x, upscale_factor, /*inverse=*/false);
}
Tensor pixel_unshuffle(const TensorArg& x, int64_t downscale_factor) {
  return shuffle_pixels(x, downscale_factor, /*inverse=*/true);
}

}  // namespace hem
