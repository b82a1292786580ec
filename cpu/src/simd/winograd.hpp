#pragma once

// The transforms of Winograd's F(4x4, 3x3). For a 6x6 input tile d and a 3x3 filter g, the 4x4 output tile is
//
//   A^T [(G g G^T) . (B^T d B)] A
//
// where "." multiplies element by element. These are the literature's A and B, not a Gemm's operands. The matrices come
// from evaluating polynomials at 0, +-a, +-b and infinity. A vector holds neighbouring channels of one pixel.
//
//            to_winograd    from_winograd
//   Input    B^T (6 x 6)    B
//   Weight   G   (6 x 3)    G^T
//   Output   A   (6 x 4)    A^T

#include "cpu/src/simd/kernels.hpp"
#include "cpu/src/simd/vector.hpp"

namespace hem::detail::cpu::HEM_SIMD_NAMESPACE {

// Each of those matrices times one column or row of a tile. `m` is the six values in the Winograd domain.
template <class T>
struct Transforms1d {
  using V = Vector<T>;
  // These points give several times less rounding error than the usual 1 and 2.
  static constexpr T a = 0.625;
  static constexpr T b = 1.5;
  static constexpr T aa = a * a;
  static constexpr T bb = b * b;

  [[gnu::always_inline]] static V plus(V base, T factor, V value) { return xsimd::fma(V(factor), value, base); }
  [[gnu::always_inline]] static V minus(V base, T factor, V value) { return xsimd::fnma(V(factor), value, base); }

  struct Input {
    static constexpr int size = 6;

    [[gnu::always_inline]] static void to_winograd(V* m, const V* x) {
      const V even_a = minus(x[4], bb, x[2]), odd_a = minus(x[3], bb, x[1]);
      const V even_b = minus(x[4], aa, x[2]), odd_b = minus(x[3], aa, x[1]);
      m[0] = plus(minus(x[4], aa + bb, x[2]), aa * bb, x[0]);
      m[1] = plus(even_a, a, odd_a);
      m[2] = minus(even_a, a, odd_a);
      m[3] = plus(even_b, b, odd_b);
      m[4] = minus(even_b, b, odd_b);
      m[5] = plus(minus(x[5], aa + bb, x[3]), aa * bb, x[1]);
    }
    [[gnu::always_inline]] static void from_winograd(V* x, const V* m) {
      const V even_a = m[1] + m[2], odd_a = (m[1] - m[2]) * a;
      const V even_b = m[3] + m[4], odd_b = (m[3] - m[4]) * b;
      x[0] = m[0] * (aa * bb);
      x[1] = minus(minus(m[5] * (aa * bb), bb, odd_a), aa, odd_b);
      x[2] = minus(minus(m[0] * -(aa + bb), bb, even_a), aa, even_b);
      x[3] = minus(odd_a + odd_b, aa + bb, m[5]);
      x[4] = m[0] + even_a + even_b;
      x[5] = m[5];
    }
  };

  struct Output {
    static constexpr int size = 4;

    [[gnu::always_inline]] static void to_winograd(V* m, const V* y) {
      const V even_a = plus(y[0], aa, y[2]), odd_a = plus(y[1], aa, y[3]);
      const V even_b = plus(y[0], bb, y[2]), odd_b = plus(y[1], bb, y[3]);
      m[0] = y[0];
      m[1] = plus(even_a, a, odd_a);
      m[2] = minus(even_a, a, odd_a);
      m[3] = plus(even_b, b, odd_b);
      m[4] = minus(even_b, b, odd_b);
      m[5] = y[3];
    }
    [[gnu::always_inline]] static void from_winograd(V* y, const V* m) {
      const V even_a = m[1] + m[2], odd_a = (m[1] - m[2]) * a;
      const V even_b = m[3] + m[4], odd_b = (m[3] - m[4]) * b;
      y[0] = m[0] + even_a + even_b;
      y[1] = odd_a + odd_b;
      y[2] = plus(even_a * aa, bb, even_b);
      y[3] = plus(plus(m[5], aa, odd_a), bb, odd_b);
    }
  };

  struct Weight {
    static constexpr int size = 3;
    // The denominators of Lagrange's interpolation.
    static constexpr T at_zero = 1 / (aa * bb);
    static constexpr T at_a = 1 / (2 * aa * (aa - bb));
    static constexpr T at_b = 1 / (2 * bb * (bb - aa));

    [[gnu::always_inline]] static void to_winograd(V* m, const V* w) {
      const V even_a = plus(w[0], aa, w[2]) * at_a, even_b = plus(w[0], bb, w[2]) * at_b;
      m[0] = w[0] * at_zero;
      m[1] = plus(even_a, a * at_a, w[1]);
      m[2] = minus(even_a, a * at_a, w[1]);
      m[3] = plus(even_b, b * at_b, w[1]);
      m[4] = minus(even_b, b * at_b, w[1]);
      m[5] = w[2];
    }
    [[gnu::always_inline]] static void from_winograd(V* w, const V* m) {
      const V even_a = (m[1] + m[2]) * at_a, even_b = (m[3] + m[4]) * at_b;
      w[0] = plus(even_a + even_b, at_zero, m[0]);
      w[1] = plus((m[1] - m[2]) * (a * at_a), b * at_b, m[3] - m[4]);
      w[2] = plus(plus(m[5], aa, even_a), bb, even_b);
    }
  };
};

// Applies `transform_1d` down the columns of a From x From tile and then along its rows, which gives a To x To tile.
template <class T, int From, int To, class Transform, class Load, class Store>
[[gnu::always_inline]] inline void transform_2d(Transform transform_1d, const Load& load, const Store& store) {
  Vector<T> half[To][From];
  Vector<T> in[From];
  Vector<T> out[To];
#pragma GCC unroll 6
  for (int column = 0; column < From; ++column) {
#pragma GCC unroll 6
    for (int row = 0; row < From; ++row) in[row] = load(row * From + column);
    transform_1d(out, in);
#pragma GCC unroll 6
    for (int row = 0; row < To; ++row) half[row][column] = out[row];
  }
#pragma GCC unroll 6
  for (int row = 0; row < To; ++row) {
    transform_1d(out, half[row]);
#pragma GCC unroll 6
    for (int column = 0; column < To; ++column) store(row * To + column, out[column]);
  }
}

// Calls `body(slot, pixels, channel, access)` for each vector of channels of each tile. `pixels` points to the tile's
// pixels in row-major order.
template <class T, int Size, class Pixel, class Body>
[[gnu::always_inline]] inline void for_each_tile_vector(Pixel* image, const WinogradTiles<T>& tiles, const Body& body) {
  for (const WinogradTile* tile = tiles.first; tile != tiles.first + tiles.count; ++tile) {
    Pixel* pixels[Size * Size];
    for (int row = 0; row < Size; ++row) {
      for (int column = 0; column < Size; ++column) {
        const int64_t offset = tile->rows[row] + tile->columns[column];
        pixels[row * Size + column] = offset < 0 ? tiles.outside : image + offset;
      }
    }
    for_each_vector<T>(tiles.channels, [&](int64_t channel, auto access) __attribute__((always_inline)) {
      body(tile->slot + channel, pixels, channel, access);
    });
  }
}

template <class T, class Kind>
[[gnu::flatten]] void tiles_to_winograd(T* planes, const T* image, const WinogradTiles<T>& tiles_ref) {
  const WinogradTiles<T> tiles = tiles_ref;
  for_each_tile_vector<T, Kind::size>(
      image, tiles, [&](int64_t slot, const T* const* pixels, int64_t channel, auto access) {
        T* to = planes + slot;
        transform_2d<T, Kind::size, winograd_tile_size>(
            [](Vector<T>* out, const Vector<T>* in) { Kind::to_winograd(out, in); },
            [&](int pixel) { return access.load(pixels[pixel] + channel); },
            [&](int point, Vector<T> value) { value.store_unaligned(to + point * tiles.plane_size); });
      });
}

// Input tiles overlap, so they add to the image. Output and weight tiles overwrite it, with the bias added if there is
// one.
template <class T, class Kind>
[[gnu::flatten]] void tiles_from_winograd(T* image, const T* planes, const WinogradTiles<T>& tiles_ref, const T* bias) {
  const WinogradTiles<T> tiles = tiles_ref;
  for_each_tile_vector<T, Kind::size>(image, tiles, [&](int64_t slot, T* const* pixels, int64_t channel, auto access) {
    const Vector<T> shift = bias != nullptr ? access.load(bias + channel) : Vector<T>(0);
    transform_2d<T, winograd_tile_size, Kind::size>(
        [](Vector<T>* out, const Vector<T>* in) { Kind::from_winograd(out, in); },
        [&](int point) { return Vector<T>::load_unaligned(planes + slot + point * tiles.plane_size); },
        [&](int pixel, Vector<T> value) {
          T* to = pixels[pixel] + channel;
          access.store(to, value + (Kind::size == winograd_tile_size ? access.load(to) : shift));
        });
  });
}

template <class T, class Kind>
inline constexpr WinogradTransform<T> winograd_transform{.to_winograd = tiles_to_winograd<T, Kind>,
                                                         .from_winograd = tiles_from_winograd<T, Kind>};

}  // namespace hem::detail::cpu::HEM_SIMD_NAMESPACE
