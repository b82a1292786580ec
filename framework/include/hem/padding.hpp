#pragma once

#include <cstdint>
#include <hem/scalar.hpp>
#include <hem/shape.hpp>
#include <iosfwd>
#include <vector>

namespace hem {

/// How an axis goes on past its ends. Beside each: `1 2 3` padded by two on either side.
enum class PadMode : std::uint8_t {
  Constant,   ///< 0 0 1 2 3 0 0
  Reflect,    ///< 3 2 1 2 3 2 1
  Replicate,  ///< 1 1 1 2 3 3 3
  Circular,   ///< 2 3 1 2 3 1 2
  Symmetric,  ///< 2 1 1 2 3 3 2
};

/// Prints PyTorch's name, such as `reflect`.
std::ostream& operator<<(std::ostream& stream, PadMode mode);

/// The padding of one axis. A negative axis counts from the end, and a negative amount crops.
struct AxisPad {
  int64_t axis = -1;
  int64_t before = 0;
  int64_t after = 0;
  PadMode mode = PadMode::Constant;
};

/// Amounts and a mode for some axes, and the value that fills the Constant ones.
class Padding {
 public:
  Padding() = default;
  /// Refuses a fill other than 0 if there are axes and none is Constant.
  explicit Padding(std::vector<AxisPad> axes, Scalar fill = 0);
  /// From pairs of amounts, last axis first, as `torch.nn.functional.pad` takes them.
  static Padding from_amounts(const std::vector<int64_t>& amounts, PadMode mode = PadMode::Constant, Scalar fill = 0);

  /// As given: negative axes stay negative.
  const std::vector<AxisPad>& axes() const& { return axes_; }
  std::vector<AxisPad> axes() const&& { return axes_; }
  const Scalar& fill() const& { return fill_; }
  Scalar fill() const&& { return fill_; }
  /// Each axis's `before` and `after`, in the order of `axes()`.
  std::vector<int64_t> amounts() const;

 private:
  std::vector<AxisPad> axes_;
  Scalar fill_ = 0;
};

}  // namespace hem
