#pragma once

// The transforms of Winograd's minimal filtering. For a square input tile d and a filter g, the output tile is
//
//   A^T [(G g G^T) . (B^T d B)] A
//
// where "." multiplies element by element. These are the literature's A and B, not a Gemm's operands. The matrices come
// from evaluating polynomials at +-a, +-b and infinity, and at 0 if there are six points. A vector holds neighbouring
// channels of one pixel.
//
//            to_winograd              from_winograd
//   Input    B^T (points x points)    B
//   Weight   G   (points x taps)      G^T
//   Output   A   (points x outputs)   A^T

#include "cpu/src/simd/vector.hpp"
#include "cpu/src/simd/winograd_kernels.hpp"
#include "framework/src/kernels/functions.hpp"

namespace hem::detail::cpu::HEM_SIMD_NAMESPACE {
namespace winograd {

using V = Vector<float>;

// These points give several times less rounding error than the usual 1 and 2.
inline constexpr float a = 0.625;
inline constexpr float b = 1.5;
inline constexpr float aa = a * a;
inline constexpr float bb = b * b;

[[gnu::always_inline]] inline V plus(V base, float factor, V value) { return xsimd::fma(V(factor), value, base); }
[[gnu::always_inline]] inline V minus(V base, float factor, V value) { return xsimd::fnma(V(factor), value, base); }

// Each of the three structs below is one of those matrices times a column or a row of a tile. `m` has the values at a,
// -a, b, -b, infinity and 0, in that order.
template <int Points>
struct Input {
  static constexpr int points = Points;
  static constexpr int size = Points;
  static constexpr bool adds = true;

  [[gnu::always_inline]] static void to_winograd(V* m, const V* tile) {
    const V* x = tile + Points - 5;
    const V even_a = minus(x[3], bb, x[1]), odd_a = minus(x[2], bb, x[0]);
    const V even_b = minus(x[3], aa, x[1]), odd_b = minus(x[2], aa, x[0]);
    m[0] = plus(even_a, a, odd_a);
    m[1] = minus(even_a, a, odd_a);
    m[2] = plus(even_b, b, odd_b);
    m[3] = minus(even_b, b, odd_b);
    m[4] = plus(minus(x[4], aa + bb, x[2]), aa * bb, x[0]);
    if constexpr (Points == 6) m[5] = plus(minus(tile[4], aa + bb, tile[2]), aa * bb, tile[0]);
  }
  [[gnu::always_inline]] static void from_winograd(V* tile, const V* m) {
    V* x = tile + Points - 5;
    const V even_a = m[0] + m[1], odd_a = (m[0] - m[1]) * a;
    const V even_b = m[2] + m[3], odd_b = (m[2] - m[3]) * b;
    x[0] = minus(minus(m[4] * (aa * bb), bb, odd_a), aa, odd_b);
    x[1] = minus(even_a * -bb, aa, even_b);
    x[2] = minus(odd_a + odd_b, aa + bb, m[4]);
    x[3] = even_a + even_b;
    x[4] = m[4];
    if constexpr (Points == 6) {
      tile[0] = m[5] * (aa * bb);
      tile[2] = minus(tile[2], aa + bb, m[5]);
      tile[4] += m[5];
    }
  }
};

// Evaluates a polynomial of `Size` coefficients at the points.
template <int Points, int Size>
struct Output {
  static constexpr int points = Points;
  static constexpr int size = Size;
  static constexpr bool adds = false;

  // The terms from `First` on, in steps of two, by Horner's rule.
  template <int First>
  [[gnu::always_inline]] static V every_other(const V* y, float square) {
    if constexpr (First + 2 < Size) {
      return plus(y[First], square, every_other<First + 2>(y, square));
    } else {
      return y[First];
    }
  }

  [[gnu::always_inline]] static void to_winograd(V* m, const V* y) {
    m[0] = plus(every_other<0>(y, aa), a, every_other<1>(y, aa));
    m[1] = minus(every_other<0>(y, aa), a, every_other<1>(y, aa));
    m[2] = plus(every_other<0>(y, bb), b, every_other<1>(y, bb));
    m[3] = minus(every_other<0>(y, bb), b, every_other<1>(y, bb));
    m[4] = y[Size - 1];
    if constexpr (Points == 6) m[5] = y[0];
  }
  [[gnu::always_inline]] static void from_winograd(V* y, const V* m) {
    const V at_a[2] = {m[0] + m[1], m[0] - m[1]};
    const V at_b[2] = {m[2] + m[3], m[2] - m[3]};
    y[0] = at_a[0] + at_b[0];
    if constexpr (Points == 6) y[0] += m[5];
    float power_a = a, power_b = b;
#pragma GCC unroll 4
    for (int i = 1; i < Size; ++i, power_a *= a, power_b *= b)
      y[i] = plus(i == Size - 1 ? plus(m[4], power_a, at_a[i % 2]) : at_a[i % 2] * power_a, power_b, at_b[i % 2]);
  }
};

// The same, divided by the denominators of Lagrange's interpolation.
template <int Points, int Size>
struct Weight {
  static constexpr int points = Points;
  static constexpr int size = Size;
  static constexpr bool adds = true;
  static constexpr float at_a = 1 / (2 * a * (aa - bb));
  static constexpr float at_b = 1 / (2 * b * (bb - aa));

  [[gnu::always_inline]] static void divide(V* out, const V* m) {
    out[0] = m[0] * (Points == 6 ? at_a / a : at_a);
    out[1] = m[1] * (Points == 6 ? at_a / a : -at_a);
    out[2] = m[2] * (Points == 6 ? at_b / b : at_b);
    out[3] = m[3] * (Points == 6 ? at_b / b : -at_b);
    out[4] = m[4];
    if constexpr (Points == 6) out[5] = m[5] * (1 / (aa * bb));
  }
  [[gnu::always_inline]] static void to_winograd(V* m, const V* w) {
    Output<Points, Size>::to_winograd(m, w);
    divide(m, m);
  }
  [[gnu::always_inline]] static void from_winograd(V* w, const V* m) {
    V divided[Points];
    divide(divided, m);
    Output<Points, Size>::from_winograd(w, divided);
  }
};

// Applies `transform_1d`, which takes `From` values to `To`, down the columns of a square tile, and along the rows.
template <bool Square, int From, int To, class Transform, class Load, class Store>
[[gnu::always_inline]] inline void transform(Transform transform_1d, const Load& load, const Store& store) {
  constexpr int rows = Square ? To : 1;
  V half[rows][From];
  V out[To];
#pragma GCC unroll 6
  for (int column = 0; column < From; ++column) {
    if constexpr (Square) {
      V in[From];
#pragma GCC unroll 6
      for (int row = 0; row < From; ++row) in[row] = load(row, column);
      transform_1d(out, in);
    } else {
      out[0] = load(0, column);
    }
#pragma GCC unroll 6
    for (int row = 0; row < rows; ++row) half[row][column] = out[row];
  }
#pragma GCC unroll 6
  for (int row = 0; row < rows; ++row) {
    transform_1d(out, half[row]);
#pragma GCC unroll 6
    for (int column = 0; column < To; ++column) store(row, column, out[column]);
  }
}

// Calls `body(slot, pixel, channel, access)` for each vector of channels of each tile. `pixel(row, column)` points to
// those channels of one of the tile's pixels.
template <int Rows, class Pixel, class Body>
[[gnu::always_inline]] inline void for_each_tile_vector(Pixel* image, const WinogradTiles& tiles, const Body& body) {
  using Offsets [[gnu::vector_size(sizeof(V))]] = int64_t;
  using Addresses [[gnu::vector_size(sizeof(V))]] = std::uintptr_t;
  const Addresses outside = Addresses{} + reinterpret_cast<std::uintptr_t>(tiles.outside);
  for (const WinogradTile* tile = tiles.first; tile != tiles.first + tiles.count; ++tile) {
    alignas(cache_line) Pixel* pixels[Rows][winograd_column_slots];
    for (int column = 0; column < winograd_column_slots; column += lanes<int64_t>) {
      Offsets columns;
      __builtin_memcpy(&columns, tile->columns + column, sizeof(Offsets));
      for (int row = 0; row < Rows; ++row) {
        const Offsets offsets = columns + tile->rows[row];
        const Addresses inside = Addresses(offsets) * sizeof(float) + reinterpret_cast<std::uintptr_t>(image);
        const Addresses chosen = offsets < 0 ? outside : inside;
        __builtin_memcpy(static_cast<void*>(&pixels[row][column]), &chosen, sizeof(Addresses));
      }
    }
    // The compiler would otherwise take the pointers out of their vectors one by one, which is slower than a load.
    __asm__("" : "+m"(pixels));
    for_each_vector<float>(tiles.channels, [&](int64_t channel, auto access) __attribute__((always_inline)) {
      const auto pixel = [&](int row, int column) { return pixels[row][column] + channel; };
      body(tile->slot + channel, pixel, channel, access);
    });
  }
}

template <bool Square, class Kind>
[[gnu::flatten]] void tiles_to_winograd(float* planes, const float* image, const WinogradTiles& tiles_ref) {
  const WinogradTiles tiles = tiles_ref;
  for_each_tile_vector<Square ? Kind::size : 1>(image, tiles, [&](int64_t slot, auto pixel, int64_t, auto access) {
    float* to = planes + slot;
    transform<Square, Kind::size, Kind::points>([](V* out, const V* in) { Kind::to_winograd(out, in); },
                                                [&](int row, int column) { return access.load(pixel(row, column)); },
                                                [&](int, int, V value) {
                                                  value.store_unaligned(to);
                                                  to += tiles.plane_size;
                                                });
  });
}

template <bool Square, class Kind>
[[gnu::flatten]] void tiles_from_winograd(float* image, const float* planes, const WinogradTiles& tiles_ref,
                                          const float* bias) {
  const WinogradTiles tiles = tiles_ref;
  const V low(tiles.finish.clamps ? tiles.finish.low : -__builtin_inff());
  const V high(tiles.finish.clamps ? tiles.finish.high : __builtin_inff());
  for_each_tile_vector<Square ? Kind::size : 1>(
      image, tiles, [&](int64_t slot, auto pixel, int64_t channel, auto access) {
        const V shift = bias != nullptr ? access.load(bias + channel) : V(0);
        transform<Square, Kind::points, Kind::size>(
            [](V* out, const V* in) { Kind::from_winograd(out, in); },
            [&](int row, int column) {
              return V::load_unaligned(planes + slot + (row * Kind::points + column) * tiles.plane_size);
            },
            [&](int row, int column, V value) {
              float* to = pixel(row, column);
              access.store(to, Kind::adds ? value + access.load(to) : formula::clamped(value + shift, low, high));
            });
      });
}

template <bool Square, class Kind>
inline constexpr WinogradTransform both_ways{tiles_to_winograd<Square, Kind>, tiles_from_winograd<Square, Kind>};

template <bool Square, int Index, WinogradForm Form = winograd_forms[Index]>
inline constexpr WinogradTransforms transforms{.input = both_ways<Square, Input<Form.points()>>,
                                               .output = both_ways<Square, Output<Form.points(), Form.outputs>>,
                                               .weight = both_ways<Square, Weight<Form.points(), Form.taps>>};

}  // namespace winograd

inline constexpr WinogradKernels winograd_table = []<int... Index>(std::integer_sequence<int, Index...>) {
  return WinogradKernels{.rows = {winograd::transforms<false, Index>...},
                         .squares = {winograd::transforms<true, Index>...}};
}(std::make_integer_sequence<int, winograd_form_count>());

}  // namespace hem::detail::cpu::HEM_SIMD_NAMESPACE
