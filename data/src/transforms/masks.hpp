#pragma once

// What the transforms that move pixels share: a sample's masks move with its input.

#include <hem/data/transforms.hpp>

#include "framework/src/check.hpp"

namespace hem::detail {

inline Shape height_and_width(const char* op, const Tensor& image) {
  require(image.dim() >= 2, op, ": needs an image of (..., H, W), got shape ", image.shape());
  return {image.size(-2), image.size(-1)};
}

// Applies `change` to the input, and to the target and the extras that are masks.
inline data::Sample with_masks(const char* op, const data::Sample& sample,
                               const std::function<Tensor(const Tensor& image, bool is_mask)>& change) {
  const Shape plane = height_and_width(op, sample.input);
  const auto moved = [&](const std::string& name, const Tensor& part) {
    if (!part.defined() || part.dim() < 2) return part;
    require(height_and_width(op, part) == plane, op, ": the ", name, " of shape ", part.shape(),
            " is no mask for the input of shape ", sample.input.shape(), "; write a transform of your own for it");
    return change(part, true);
  };
  data::Sample result{change(sample.input, false), moved("target", sample.target), sample.extras};
  for (const auto& [name, extra] : sample.extras) result.extras[name] = moved("extra \"" + name + '"', extra);
  return result;
}

}  // namespace hem::detail
