#pragma once

#include <hem/tensor.hpp>
#include <optional>

namespace hem {

// Elementwise ops broadcast their operands and promote their dtypes as PyTorch does.

Tensor operator+(const TensorOrScalar& a, const TensorOrScalar& b);
Tensor operator-(const TensorOrScalar& a, const TensorOrScalar& b);
Tensor operator*(const TensorOrScalar& a, const TensorOrScalar& b);
/// True division: integers give Float32.
Tensor operator/(const TensorOrScalar& a, const TensorOrScalar& b);
Tensor operator-(const Tensor& x);

/// In place, like `add_` and the rest.
Tensor operator+=(const Tensor& target, const TensorOrScalar& other);
Tensor operator-=(const Tensor& target, const TensorOrScalar& other);
Tensor operator*=(const Tensor& target, const TensorOrScalar& other);
Tensor operator/=(const Tensor& target, const TensorOrScalar& other);

/// Comparisons give Bool tensors. On those, `*` is "and" and `+` is "or".
Tensor operator==(const TensorOrScalar& a, const TensorOrScalar& b);
Tensor operator!=(const TensorOrScalar& a, const TensorOrScalar& b);
Tensor operator<(const TensorOrScalar& a, const TensorOrScalar& b);
Tensor operator<=(const TensorOrScalar& a, const TensorOrScalar& b);
Tensor operator>(const TensorOrScalar& a, const TensorOrScalar& b);
Tensor operator>=(const TensorOrScalar& a, const TensorOrScalar& b);

/// `a` where the Bool `condition` holds, and `b` elsewhere.
Tensor where(const Tensor& condition, const TensorOrScalar& a, const TensorOrScalar& b);
/// A NaN wins, and equal operands share the gradient.
Tensor maximum(const TensorOrScalar& a, const TensorOrScalar& b);
Tensor minimum(const TensorOrScalar& a, const TensorOrScalar& b);
/// Either bound may be `std::nullopt`.
Tensor clamp(const Tensor& x, std::optional<Scalar> min, std::optional<Scalar> max = std::nullopt);

/// Integers stay integers in these three, unless the other operand is floating-point.
Tensor abs(const Tensor& x);
Tensor pow(const Tensor& base, const TensorOrScalar& exponent);
Tensor pow(Scalar base, const Tensor& exponent);
/// Integers stay integers in these three too. `round` takes a half to the even neighbour, and the sign of NaN is 0.
Tensor floor(const TensorArg& x);
Tensor round(const TensorArg& x);
Tensor sign(const TensorArg& x);
/// The rest give Float32 for integers.
Tensor sqrt(const Tensor& x);
Tensor exp(const Tensor& x);
Tensor log(const Tensor& x);
Tensor erf(const Tensor& x);
Tensor sin(const TensorArg& x);
Tensor cos(const TensorArg& x);
Tensor atan(const TensorArg& x);
/// `1 / sqrt(x)`.
Tensor rsqrt(const TensorArg& x);
/// `log(1 + x)`, accurate near 0 too.
Tensor log1p(const TensorArg& x);
/// `start + weight * (end - start)`, exact for the weights 0 and 1.
Tensor lerp(const TensorArg& start, const Tensor& end, const TensorOrScalar& weight);

/// The matrix product, with NumPy's rules for vectors and batches. Both are Float32, or both Float64.
Tensor matmul(const Tensor& a, const Tensor& b);
/// `x` times the transposed `weight`, plus `bias` if that is defined.
Tensor linear(const Tensor& x, const Tensor& weight, const Tensor& bias = {});

}  // namespace hem
