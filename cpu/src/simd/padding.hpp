#pragma once

#include "cpu/src/simd/padding_segments.hpp"
#include "cpu/src/simd/padding_shuffles.hpp"

namespace hem::detail::cpu::HEM_SIMD_NAMESPACE {

template <class T>
inline constexpr RowKernels row_table{.by_segments = rows_by_segments<T>, .by_shuffles = rows_by_shuffles<T>};

inline constexpr PaddingKernels padding_table{.widest_shuffle = widest_shuffle,
                                              .pad = row_table<Byte>,
                                              .fold_float32 = row_table<float>,
                                              .fold_float64 = row_table<double>};

}  // namespace hem::detail::cpu::HEM_SIMD_NAMESPACE
