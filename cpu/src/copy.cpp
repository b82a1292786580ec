// Copies between arrays of any strides, a tile at a time. The strides of a tile say which loop suits it: whole rows,
// a fill, a transposition, or one element after another.

#include "cpu/src/copy.hpp"

#include <algorithm>
#include <cstring>
#include <utility>

#include "cpu/src/cpu_backend.hpp"
#include "cpu/src/tile_walk.hpp"
#include "framework/src/threads.hpp"

namespace hem::detail::cpu {
namespace {

// A row of `Piece` to twice that many bytes is two moves that overlap, which is far quicker than a call of memcpy.
template <int64_t Piece = 1>
void copy_rows(std::byte* to, int64_t to_stride, const std::byte* from, int64_t from_stride, int64_t rows,
               int64_t bytes) {
  constexpr int64_t longest_piece = 64;
  if constexpr (Piece > longest_piece) {
    for (int64_t row = 0; row < rows; ++row) std::memcpy(to + row * to_stride, from + row * from_stride, bytes);
  } else if (bytes > 2 * Piece) {
    copy_rows<2 * Piece>(to, to_stride, from, from_stride, rows, bytes);
  } else {
    for (int64_t row = 0; row < rows; ++row) {
      std::memcpy(to + row * to_stride, from + row * from_stride, Piece);
      std::memcpy(to + row * to_stride + bytes - Piece, from + row * from_stride + bytes - Piece, Piece);
    }
  }
}

template <class Bits>
void fill_row(std::byte* to, const std::byte* from, int64_t count) {
  Bits value;
  std::memcpy(&value, from, sizeof(Bits));
  if (value == 0) return static_cast<void>(std::memset(to, 0, count * sizeof(Bits)));
  for (int64_t i = 0; i < count; ++i) std::memcpy(to + i * sizeof(Bits), &value, sizeof(Bits));
}

// Inlined, this loop runs out of registers for its steps.
template <int64_t Size>
[[gnu::noinline]] void copy_elements(std::byte* to, int64_t to_step, const std::byte* from, int64_t from_step,
                                     int64_t count) {
#pragma GCC unroll 4
  for (int64_t i = 0; i < count; ++i) std::memcpy(to + i * to_step, from + i * from_step, Size);
}

// Returns false, with nothing written, unless a vector kernel suits the copy.
template <class Bits>
bool copy_by_vectors(const StridedMatrix& to, const StridedMatrix& from, int64_t rows, int64_t columns) {
  const ElementwiseKernels& simd = kernel_set().elementwise;
  if (sizeof(Bits) == 1 && simd.shuffle_bytes(to, from, rows, columns)) return true;
  if (sizeof(Bits) == 4 && simd.shuffle_words(to, from, rows, columns)) return true;
  if constexpr (sizeof(Bits) >= sizeof(float)) {
    using Real = std::conditional_t<sizeof(Bits) == sizeof(float), float, double>;
    if (from.row_stride == 1 && std::min(rows, columns) >= std::min(least_transposed_side, kernels<Real>().lanes)) {
      kernels<Real>().transpose(static_cast<Real*>(to.data), to.row_stride, static_cast<const Real*>(from.data),
                                from.column_stride, /*rows=*/columns, /*columns=*/rows);
      return true;
    }
  }
  return false;
}

template <class Bits>
void copy_bits(StridedMatrix to, StridedMatrix from, int64_t rows, int64_t columns) {
  constexpr int64_t size = sizeof(Bits);
  constexpr int64_t least_fill = 8;
  const auto swap_axes = [&] {
    std::swap(to.row_stride, to.column_stride);
    std::swap(from.row_stride, from.column_stride);
    std::swap(rows, columns);
  };
  auto* out = static_cast<std::byte*>(to.data);
  const auto* in = static_cast<const std::byte*>(from.data);
  if (columns == 1 || (to.column_stride != 1 && to.row_stride == 1)) swap_axes();
  if (to.column_stride == 1) {
    if (from.column_stride == 1)
      return copy_rows(out, to.row_stride * size, in, from.row_stride * size, rows, columns * size);
    if (from.column_stride == 0 && columns >= least_fill) {
      for (int64_t row = 0; row < rows; ++row)
        fill_row<Bits>(out + row * to.row_stride * size, in + row * from.row_stride * size, columns);
      return;
    }
    if (copy_by_vectors<Bits>(to, from, rows, columns)) return;
  }
  if (columns < rows && columns < max_lanes) swap_axes();
  for (int64_t row = 0; row < rows; ++row) {
    copy_elements<size>(out + row * to.row_stride * size, to.column_stride * size, in + row * from.row_stride * size,
                        from.column_stride * size, columns);
  }
}

template <class To, class From>
void convert_as(void* to, const void* from, int64_t count) {
  for (int64_t i = 0; i < count; ++i) static_cast<To*>(to)[i] = convert<To>(static_cast<const From*>(from)[i]);
}

}  // namespace

void copy_matrix(StridedMatrix to, StridedMatrix from, int64_t rows, int64_t columns, DType dtype) {
  with_bits_type(dtype, [&]<class Bits>(Bits) { copy_bits<Bits>(to, from, rows, columns); });
}

void convert_elements(void* to, DType to_dtype, const void* from, DType from_dtype, int64_t count) {
  const ElementwiseKernels& simd = kernel_set().elementwise;
  if (to_dtype == DType::Float32) return simd.to_floats(static_cast<float*>(to), from, from_dtype, count);
  if (from_dtype == DType::Float32) return simd.from_floats(to, to_dtype, static_cast<const float*>(from), count);
  const bool widens = to_dtype == compute_type(to_dtype);
  const DType wide = widens ? to_dtype : from_dtype;
  with_stored_type(widens ? from_dtype : to_dtype, [&]<class Stored>(Stored) {
    const auto convert_with = [&]<class Wide>(Wide) {
      return widens ? convert_as<Wide, Stored>(to, from, count) : convert_as<Stored, Wide>(to, from, count);
    };
    return wide == DType::Float64 ? convert_with(double{}) : convert_with(int64_t{});
  });
}

void CpuBackend::copy(const Array& out, const Array& in) {
  if (out.numel() == 0) return;
  WalkedArrays arrays{&in};
  arrays[Output] = &out;
  const TileWalk walk =
      TileWalk::elementwise(joined_axes(out.shape, out.layout(), arrays), in_place_capacity(out.numel()));
  const auto matrix = [&, size = element_size(out.dtype)](std::byte* data, Slot slot, const Tile& tile) {
    return StridedMatrix{data + tile.offsets[slot] * size, walk.rows.strides[slot], walk.columns.strides[slot]};
  };
  parallel_for(walk.count(), walk.tile_size(), [&, to = out.data(), from = in.data()](int64_t first, int64_t last) {
    walk.for_each(first, last, [&](const Tile& tile) {
      copy_matrix(matrix(to, Output, tile), matrix(from, FirstInput, tile), tile.rows, tile.columns, out.dtype);
    });
  });
}

}  // namespace hem::detail::cpu
