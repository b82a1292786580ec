#pragma once

#include <cstring>
#include <type_traits>

#include "framework/src/kernels/portable.hpp"

namespace hem::detail {

// An integer that is in the same order as the value, and as wide. NaN comes last, and the two zeros are equal.
template <class T>
HEM_PORTABLE auto sort_key(T value, bool descending) {
  using Key = std::conditional_t<sizeof(T) == 4, std::uint32_t, std::uint64_t>;
  constexpr Key all = ~Key{0};
  constexpr Key sign = all / 2 + 1;
  const T plain = value + T{0};
  Key bits;
  memcpy(&bits, &plain, sizeof(bits));
  Key key = bits ^ sign;
  if constexpr (std::is_floating_point_v<T>) key = value >= 0 ? key : value < 0 ? ~bits : all;
  return descending ? ~key : key;
}

}  // namespace hem::detail
