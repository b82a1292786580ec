#pragma once

// The headers of this folder hold the formulas and the index arithmetic that both back ends compile. A function marked
// HEM_PORTABLE can be called from CPU code and from a CUDA kernel.

#include <cstdint>
#include <hem/dtype.hpp>

#ifdef __CUDACC__
#define HEM_PORTABLE __host__ __device__
#else
#define HEM_PORTABLE
#endif

namespace hem::detail {

using std::int64_t;

[[noreturn]] void throw_unhandled(const char* what, int value);

// Follows each switch over an enum. A switch lists every enumerator and has no default, so the compiler points out a
// missing case, and any other value ends up here and throws. A CUDA kernel cannot throw, and stops the GPU instead.
// The host checks what it launches, so only a bug in hem can cause that.
template <class Enum>
[[noreturn]] HEM_PORTABLE void unhandled([[maybe_unused]] const char* what, [[maybe_unused]] Enum value) {
#ifdef __CUDA_ARCH__
  __trap();
  __builtin_unreachable();
#else
  throw_unhandled(what, static_cast<int>(value));
#endif
}

// std::min and std::max, by value, which CUDA kernels can call too.
template <class T>
HEM_PORTABLE constexpr T lesser(T a, T b) {
  return b < a ? b : a;
}

template <class T>
HEM_PORTABLE constexpr T greater(T a, T b) {
  return a < b ? b : a;
}

HEM_PORTABLE constexpr int64_t ceil_div(int64_t count, int64_t step) { return (count + step - 1) / step; }
HEM_PORTABLE constexpr int64_t round_up(int64_t count, int64_t step) { return ceil_div(count, step) * step; }

// One step of turning a flat index into coordinates, fastest axis first: returns `index % size`, and leaves
// `index / size` in `index`. It divides in 32 bits where it can, which is several times faster, above all on a GPU.
HEM_PORTABLE inline int64_t unravel(int64_t& index, int64_t size) {
  const int64_t flat = index;
  index =
      ((flat | size) >> 32) == 0 ? static_cast<std::uint32_t>(flat) / static_cast<std::uint32_t>(size) : flat / size;
  return flat - index * size;
}

}  // namespace hem::detail
