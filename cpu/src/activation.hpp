#pragma once

// An activation inside another op, on values that are in the cache.

#include "cpu/src/simd/elementwise_kernels.hpp"
#include "framework/src/backend.hpp"

namespace hem::detail::cpu {

// The tile's first input is the activation's.
template <class T>
void activate(const Activation& activation, MapTile<T> tile) {
  const T parameters[] = {static_cast<T>(activation.parameter), static_cast<T>(activation.upper)};
  for (int i = 0; i < 2; ++i) tile.inputs[i + 1] = {.data = parameters + i, .broadcasts = true};
  elementwise_kernels<T>().map(activation.forward, tile);
}

}  // namespace hem::detail::cpu
