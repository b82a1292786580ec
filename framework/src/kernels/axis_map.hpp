#pragma once

#include <hem/padding.hpp>

#include "framework/src/kernels/portable.hpp"

namespace hem::detail {

// The padded positions that hold copies of one input element. They are two evenly spaced series with the same step: the
// element's repeats, and for the mirroring modes those of its mirror image.
template <class Index>
struct BasicReaders {
  Index first = 0;
  Index first_count = 0;
  Index second = 0;
  Index second_count = 0;
  Index step = 1;

  HEM_PORTABLE Index count() const { return first_count + second_count; }
  HEM_PORTABLE Index operator[](Index n) const {
    return n < first_count ? first + n * step : second + (n - first_count) * step;
  }
};

// The index map of padding along one axis. Every kernel that pads, folds, convolves or max-pools goes through it.
//
// `source` leads from a padded position to the input position that it copies, and `readers` leads back. The input sits
// at offset `before`, which is negative for a crop. Outside it, the mode continues a part of the input: all of it,
// except that Circular wraps around only what a crop has left.
template <class Index>
struct BasicAxisMap {
  using Readers = BasicReaders<Index>;

  Index size = 1;    // of the input
  Index padded = 1;  // of the output
  Index before = 0;
  Index start = 0;  // with `length`, the part of the input that the mode continues
  Index length = 1;
  PadMode mode = PadMode::Constant;  // `map_axis` refuses an unknown one, so the inner loops below need not

  static BasicAxisMap constant(Index size, Index padded, Index before) {
    return {.size = size, .padded = padded, .before = before, .length = size};
  }
  static BasicAxisMap identity(Index size) { return constant(size, size, 0); }
  bool is_identity() const { return before == 0 && padded == size; }

  // The interior is the range of padded positions that are the input itself, and so read `position - before`.
  HEM_PORTABLE Index interior_begin() const { return lesser(greater<Index>(before + start, 0), padded); }
  HEM_PORTABLE Index interior_end() const { return greater(lesser(before + start + length, padded), interior_begin()); }

  // The input position that a padded position reads, or -1 for the fill value.
  HEM_PORTABLE Index source(Index position) const {
    const Index place = position - before - start;
    if (place >= 0 && place < length) return start + place;
    switch (mode) {
      case PadMode::Constant:
        return -1;
      case PadMode::Replicate:
        return place < 0 ? 0 : length - 1;
      case PadMode::Reflect:
      case PadMode::Circular:
      case PadMode::Symmetric:
        break;
    }
    const Index phase = wrap(place);
    return start + (phase < length ? phase : mirrored(phase));
  }

  // The padded positions whose `source` is `input`.
  HEM_PORTABLE Readers readers(Index input) const {
    const Index place = input - start;
    if (place < 0 || place >= length) return {};
    switch (mode) {
      case PadMode::Constant:
      case PadMode::Replicate:
        return adjacent_readers(place, input + before);
      case PadMode::Reflect:
      case PadMode::Circular:
      case PadMode::Symmetric:
        break;
    }
    return periodic_readers(place, input + before);
  }

 private:
  // In these two, `place` counts from `start`, and `direct` is the position that the element has in the interior.
  HEM_PORTABLE Readers adjacent_readers(Index place, Index direct) const {
    const bool repeats = mode == PadMode::Replicate;
    const Index begin = repeats && place == 0 ? 0 : greater<Index>(direct, 0);
    const Index end = repeats && place == length - 1 ? padded : lesser(direct + 1, padded);
    return {.first = begin, .first_count = greater<Index>(end - begin, 0)};
  }
  HEM_PORTABLE Readers periodic_readers(Index place, Index direct) const {
    Readers result{.first = wrap(direct), .step = period()};
    result.first_count = repeats_from(result.first);
    // Reflect does not repeat the two edge elements, so those have no mirror image.
    if (mode == PadMode::Symmetric || (mode == PadMode::Reflect && place > 0 && place < length - 1)) {
      result.second = wrap(mirrored(place) + before);
      result.second_count = repeats_from(result.second);
    }
    return result;
  }

  // Circular padding repeats the input. Reflect and Symmetric repeat the input followed by its mirror image.
  HEM_PORTABLE Index period() const {
    return mode == PadMode::Circular ? length : mode == PadMode::Reflect ? 2 * length - 2 : 2 * length;
  }
  HEM_PORTABLE Index mirrored(Index phase) const { return period() - phase - (mode == PadMode::Symmetric ? 1 : 0); }

  // `place` modulo the period. This and the next one avoid a division unless the padding is wider than the input.
  HEM_PORTABLE Index wrap(Index place) const {
    const Index turn = period();
    if (place < -turn || place >= 2 * turn) place %= turn;
    return place < 0 ? place + turn : place >= turn ? place - turn : place;
  }
  // How many of position, position + period, ... lie inside the padded axis.
  HEM_PORTABLE Index repeats_from(Index position) const {
    if (position >= padded) return 0;
    return position + period() >= padded ? 1 : (padded - position - 1) / period() + 1;
  }
};

// A GPU's padding kernels also use them in 32 bits, which is faster there.
using Readers = BasicReaders<int64_t>;
using AxisMap = BasicAxisMap<int64_t>;

}  // namespace hem::detail
