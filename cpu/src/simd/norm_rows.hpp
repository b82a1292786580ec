#pragma once

// The passes of a norm over contiguous rows that each have their own statistics: the planes of a row-major image, and
// the rows of layer norm.

#include "cpu/src/simd/lines.hpp"
#include "cpu/src/simd/normalization_kernels.hpp"

namespace hem::detail::cpu::HEM_SIMD_NAMESPACE {

template <class T, class Body>
[[gnu::always_inline]] inline void for_each_row(const NormRows<T>& rows, const Body& body) {
  for (int64_t row = 0; row < rows.rows; ++row) body(Lines<T>::along(row * rows.length, rows.length), row);
}

// The sums of a row's distances from a pivot, and of their squares. The pivot is a first estimate of the mean, so
// neither a large mean nor an outlier swamps the variance.
template <class T>
struct RowMoments {
  RowMoments(Lines<T> line, const T* in, Vector<T> inverse_length)
      : pivot(line.sum([&](int64_t at, auto access) { return access.load(in + at) * inverse_length; })),
        sums(line.sums([&](int64_t at, auto access) {
          const Vector<T> distance = access.load(in + at) - pivot;
          return VectorPair<T>{distance, distance * distance};
        })) {}

  Vector<T> pivot;
  VectorPair<T> sums;
};

// The coefficients of one row.
template <class T>
struct RowAffine {
  RowAffine(const NormRows<T>& rows, int64_t row)
      : mean(rows.mean[row]), scale(rows.scale[row]), shift(rows.shift[row]), rectifier(rows.rectifier) {}

  Vector<T> scaled(Vector<T> centred) const { return xsimd::fma(centred, scale, shift); }
  Vector<T> gated(Vector<T> centred, Vector<T> value) const { return rectifier.backward(value, scaled(centred)); }

  Vector<T> mean;
  Vector<T> scale;
  Vector<T> shift;
  Rectifier rectifier;
};

template <class T>
[[gnu::flatten]] void row_moment_sums(T* pivot, T* sum, T* square_sum, const NormRows<T>& rows_ref) {
  const NormRows<T> rows = rows_ref;
  const Vector<T> inverse_length(1 / static_cast<T>(rows.length));
  for_each_row(rows, [&](Lines<T> line, int64_t row) {
    const RowMoments<T> moments(line, rows.in, inverse_length);
    pivot[row] = first_lane(moments.pivot);
    sum[row] = first_lane(moments.sums.first);
    square_sum[row] = first_lane(moments.sums.second);
  });
}

template <class T>
[[gnu::flatten]] void row_gradient_sums(T* sum, T* centred_sum, const NormRows<T>& rows_ref) {
  const NormRows<T> rows = rows_ref;
  for_each_row(rows, [&](Lines<T> line, int64_t row) {
    const RowAffine<T> affine(rows, row);
    const VectorPair<T> sums = line.sums([&](int64_t at, auto access) {
      const Vector<T> x = access.load(rows.in + at) - affine.mean;
      const Vector<T> grad = affine.gated(x, access.load(rows.grad + at));
      return VectorPair<T>{grad, grad * x};
    });
    sum[row] = first_lane(sums.first);
    centred_sum[row] = first_lane(sums.second);
  });
}

template <class T>
[[gnu::flatten]] void normalize_rows(T* out, const NormRows<T>& rows_ref) {
  const NormRows<T> rows = rows_ref;
  for_each_row(rows, [&](Lines<T> line, int64_t row) {
    const RowAffine<T> affine(rows, row);
    line.for_each([&](int64_t at, auto access) {
      const Vector<T> x = access.load(rows.in + at) - affine.mean;
      access.store(out + at, affine.rectifier(affine.scaled(x)));
    });
  });
}

template <class T>
[[gnu::flatten]] void normalize_rows_backward(T* out, const NormRows<T>& rows_ref, const T* slopes, const T* offsets) {
  const NormRows<T> rows = rows_ref;
  for_each_row(rows, [&](Lines<T> line, int64_t row) {
    const RowAffine<T> affine(rows, row);
    const Vector<T> slope(slopes[row]), offset(offsets[row]);
    line.for_each([&](int64_t at, auto access) {
      const Vector<T> x = access.load(rows.in + at) - affine.mean;
      access.store(out + at, xsimd::fma(affine.gated(x, access.load(rows.grad + at)), affine.scale,
                                        xsimd::fma(x, slope, offset)));
    });
  });
}

template <class T>
[[gnu::flatten]] void layer_norm(T* out, T* means, T* inverse_stds, const NormRows<T>& rows_ref, const T* weight,
                                 const T* bias, T eps) {
  using V = Vector<T>;
  const NormRows<T> rows = rows_ref;
  const V inverse_length(1 / static_cast<T>(rows.length));
  // The statistics of several rows are finished in one vector, since a root and a division take longer than a short
  // row.
  const int64_t batch = rows.length <= 256 ? lanes<T> : 1;
  for (int64_t first = 0; first < rows.rows; first += batch) {
    const int64_t last = lesser(first + batch, rows.rows);
    const auto line_of = [&](int64_t row) { return Lines<T>::along(row * rows.length, rows.length); };
    for (int64_t row = first; row < last; ++row) {
      const RowMoments<T> moments(line_of(row), rows.in, inverse_length);
      const V distance = moments.sums.first * inverse_length;
      means[row] = first_lane(moments.pivot + distance);
      inverse_stds[row] =
          first_lane(formula::maximum(moments.sums.second * inverse_length - distance * distance, V(0)));
    }
    const Clipped<T> finished{last - first};
    finished.store(inverse_stds + first, V(1) / sqrt(finished.load(inverse_stds + first) + V(eps)));
    for (int64_t row = first; row < last; ++row) {
      const V mean(means[row]), inverse_std(inverse_stds[row]);
      line_of(row).for_each([&](int64_t at, auto access) {
        const int64_t column = at - row * rows.length;
        const V y = (access.load(rows.in + at) - mean) * inverse_std;
        access.store(out + at, xsimd::fma(y, weight ? access.load(weight + column) : V(1),
                                          bias ? access.load(bias + column) : V(0)));
      });
    }
  }
}

template <class T>
[[gnu::flatten]] void layer_norm_backward(T* out, T* parameter_grads, const NormRows<T>& rows_ref, const T* weight) {
  using V = Vector<T>;
  const NormRows<T> rows = rows_ref;
  const V inverse_length(1 / static_cast<T>(rows.length));
  for_each_row(rows, [&](Lines<T> line, int64_t row) {
    const int64_t start = row * rows.length;
    const V mean(rows.mean[row]), inverse_std(rows.scale[row]);
    const auto normalized = [&](int64_t at, auto access) { return (access.load(rows.in + at) - mean) * inverse_std; };
    const auto weighted_grad = [&](int64_t at, auto access) {
      return access.load(rows.grad + at) * (weight ? access.load(weight + (at - start)) : V(1));
    };
    const VectorPair<T> sums = line.sums([&](int64_t at, auto access) {
      const V y = normalized(at, access);
      if (parameter_grads != nullptr) {
        T* weight_grad = parameter_grads + (at - start);
        T* bias_grad = weight_grad + rows.length;
        const V grad = access.load(rows.grad + at);
        access.store(weight_grad, xsimd::fma(grad, y, access.load(weight_grad)));
        access.store(bias_grad, access.load(bias_grad) + grad);
      }
      const V grad = weighted_grad(at, access);
      return VectorPair<T>{grad, grad * y};
    });
    if (out == nullptr) return;
    const V offset = sums.first * inverse_length, slope = sums.second * inverse_length;
    line.for_each([&](int64_t at, auto access) {
      access.store(out + at,
                   (weighted_grad(at, access) - xsimd::fma(normalized(at, access), slope, offset)) * inverse_std);
    });
  });
}

}  // namespace hem::detail::cpu::HEM_SIMD_NAMESPACE
