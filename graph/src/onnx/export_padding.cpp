// ONNX's Pad has one mode for all axes, lacks Symmetric, and leaves open both the order of cropping and amounts wider
// than the input. So crops are slices, in hem's order, and what Pad cannot do is a gather through the index map.

#include <algorithm>

#include "graph/src/onnx/builder.hpp"

namespace hem::detail::onnx {
namespace {

bool may_crop(const SizePad& pad) { return pad.before.known.value_or(-1) < 0 || pad.after.known.value_or(-1) < 0; }

// Takes the negative amounts off the axis, and out of `pad`.
Term cropped(const Term& x, SizePad& pad) {
  const Size start = larger(0 - pad.before, 0), end = pad.size - larger(0 - pad.after, 0);
  pad = {pad.axis, end - start, larger(pad.before, 0), larger(pad.after, 0), pad.mode};
  return sliced(x, pad.axis, start, end);
}

// A free size is taken to be at least 2.
const char* onnx_mode(const SizePad& pad) {
  if (pad.mode == PadMode::Constant) return "constant";
  if (may_crop(pad) || pad.mode == PadMode::Symmetric) return nullptr;
  if (pad.mode == PadMode::Replicate) return "edge";
  if (std::max(pad.before.known.value_or(0), pad.after.known.value_or(0)) >= pad.size.known.value_or(2)) return nullptr;
  return pad.mode == PadMode::Reflect ? "reflect" : "wrap";
}

}  // namespace

Term pad_sources(Builder& out, const SizePad& pad) {
  const Term places = out.range(0 - pad.before, pad.size + pad.after);
  if (pad.mode == PadMode::Replicate)
    return places.then("Max", {places.number(0)}).then("Min", {out.scalar(pad.size - 1)});
  if (pad.mode == PadMode::Circular) return places.then("Mod", {out.scalar(pad.size)});
  const bool repeats_ends = pad.mode == PadMode::Symmetric;
  const Size period = repeats_ends ? pad.size * 2 : larger(pad.size * 2 - 2, 1);
  const Term phases = places.then("Mod", {out.scalar(period)});
  return phases.then("Min", {out.scalar(period - (repeats_ends ? 1 : 0)) - phases});
}

Term padded(Term x, const std::vector<SizePad>& pads, const Term& fill) {
  Builder& out = *x.builder;
  std::vector<SizePad> plain;
  for (SizePad pad : pads) {
    const bool only_crops = pad.before.known.value_or(1) <= 0 && pad.after.known.value_or(1) <= 0;
    if (may_crop(pad) && (only_crops || pad.mode == PadMode::Constant || pad.mode == PadMode::Circular))
      x = cropped(x, pad);
    if (pad.before.is(0) && pad.after.is(0)) continue;
    if (onnx_mode(pad) != nullptr) {
      plain.push_back(pad);
    } else {
      x = x.then("Gather", {pad_sources(out, pad)}, {{"axis", pad.axis}});
    }
  }
  // The fill goes last, since it takes the corners.
  for (const PadMode mode : {PadMode::Reflect, PadMode::Replicate, PadMode::Circular, PadMode::Constant}) {
    Sizes axes, amounts, after;
    const char* name = nullptr;
    for (const SizePad& pad : plain) {
      if (pad.mode != mode) continue;
      name = onnx_mode(pad);
      axes.emplace_back(pad.axis);
      amounts.push_back(pad.before);
      after.push_back(pad.after);
    }
    amounts.insert(amounts.end(), after.begin(), after.end());
    if (name != nullptr)
      x = x.then("Pad", {out.list(amounts), mode == PadMode::Constant ? fill : Term(), out.list(axes)},
                 {{"mode", name}});
  }
  return x;
}

}  // namespace hem::detail::onnx
