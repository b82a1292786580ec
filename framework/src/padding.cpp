#include <algorithm>
#include <hem/padding.hpp>

#include "framework/src/check.hpp"

namespace hem {

std::ostream& operator<<(std::ostream& stream, PadMode mode) {
  switch (mode) {
    case PadMode::Constant:
      return stream << "constant";
    case PadMode::Reflect:
      return stream << "reflect";
    case PadMode::Replicate:
      return stream << "replicate";
    case PadMode::Circular:
      return stream << "circular";
    case PadMode::Symmetric:
      return stream << "symmetric";
  }
  detail::unhandled("PadMode", mode);
}

Padding::Padding(std::vector<AxisPad> axes, Scalar fill) : axes_(std::move(axes)), fill_(fill) {
  const bool fills = std::ranges::any_of(axes_, [](const AxisPad& pad) { return pad.mode == PadMode::Constant; });
  detail::require(fills || axes_.empty() || !fill.to<bool>(), "pad: the fill value ", fill,
                  " has no effect, because no axis has constant padding");
}

Padding Padding::from_amounts(const std::vector<int64_t>& amounts, PadMode mode, Scalar fill) {
  detail::require(amounts.size() % 2 == 0, "pad: amounts come in pairs (before, after), last axis first; got ",
                  Shape(amounts));
  std::vector<AxisPad> axes;
  axes.reserve(amounts.size() / 2);
  for (int64_t pair = 0; pair < std::ssize(amounts) / 2; ++pair) {
    axes.push_back({.axis = -1 - pair, .before = amounts[2 * pair], .after = amounts[2 * pair + 1], .mode = mode});
  }
  return Padding(std::move(axes), fill);
}

std::vector<int64_t> Padding::amounts() const {
  std::vector<int64_t> result;
  for (const AxisPad& pad : axes_) result.insert(result.end(), {pad.before, pad.after});
  return result;
}

}  // namespace hem
