#include <cmath>
#include <hem/ops/creation.hpp>
#include <hem/ops/math.hpp>
#include <limits>

#include "autograd/src/tensor_impl.hpp"

namespace hem {
namespace {

using Function = std::function<Tensor(const std::vector<Tensor>&)>;

// Zeros, with a 1 at that row-major position.
Tensor unit(const Tensor& like, int64_t element) {
  Tensor result = zeros_like(like);
  result.flatten().select(0, element).fill_(1);
  return result;
}

// One row for each element of the output.
std::vector<std::vector<double>> tape_jacobian(const Tensor& output, const Tensor& input) {
  std::vector<std::vector<double>> rows;
  for (int64_t element = 0; element < output.numel(); ++element) {
    Tensor row;
    if (output.requires_grad())
      row =
          grad(output, {input}, {.grad_output = unit(output, element), .retain_graph = true, .allow_unused = true})[0];
    rows.push_back(row.defined() ? row.to_vector<double>() : std::vector<double>(input.numel()));
  }
  return rows;
}

std::vector<double> shifted_output(const Function& function, std::vector<Tensor> point, int64_t input, int64_t element,
                                   double shift) {
  const Tensor moved = point[input].detach().clone();
  moved.add_(unit(moved, element) * shift);
  point[input] = moved.requires_grad_();
  return function(point).to_vector<double>();
}

}  // namespace

GradcheckResult gradcheck(const Function& function, const std::vector<Tensor>& inputs,
                          const GradcheckOptions& options) {
  detail::require(options.eps > 0 && options.atol >= 0 && options.rtol >= 0,
                  "gradcheck: eps must be positive, and the tolerances not negative");
  const GradMode grad_mode(true);
  std::vector<Tensor> point;
  bool any = false;
  for (const Tensor& input : inputs) {
    const bool checked = input.requires_grad();
    detail::require(!checked || input.dtype() == DType::Float64, "gradcheck: input ", point.size(),
                    " must be float64, which finite differences need; convert it with to(DType::Float64)");
    point.push_back(checked ? input.detach().clone().requires_grad_() : input);
    any |= checked;
  }
  detail::require(any, "gradcheck: no input requires a gradient");

  const Tensor output = function(point);
  GradcheckResult worst;
  double worst_excess = -std::numeric_limits<double>::infinity();
  for (int64_t input = 0; input < std::ssize(point); ++input) {
    if (!point[input].requires_grad()) continue;
    const std::vector<std::vector<double>> jacobian = tape_jacobian(output, point[input]);
    for (int64_t column = 0; column < point[input].numel(); ++column) {
      const std::vector<double> above = shifted_output(function, point, input, column, options.eps);
      const std::vector<double> below = shifted_output(function, point, input, column, -options.eps);
      detail::require(above.size() == jacobian.size() && below.size() == jacobian.size(),
                      "gradcheck: the shape of the output changes with the input");
      for (int64_t row = 0; row < std::ssize(jacobian); ++row) {
        const double numerical = (above[row] - below[row]) / (2 * options.eps);
        const double analytical = jacobian[row][column];
        const double excess = std::abs(analytical - numerical) - options.atol - options.rtol * std::abs(numerical);
        if (excess <= worst_excess) continue;
        worst = {.passed = excess <= 0,
                 .input = input,
                 .input_element = column,
                 .output_element = row,
                 .analytical = analytical,
                 .numerical = numerical};
        if (std::isnan(excess)) return worst;
        worst_excess = excess;
      }
    }
  }
  return worst;
}

std::ostream& operator<<(std::ostream& stream, const GradcheckResult& result) {
  return stream << "gradcheck " << (result.passed ? "passed" : "failed") << "; the worst entry is output element "
                << result.output_element << " by element " << result.input_element << " of input " << result.input
                << ": the tape gives " << Scalar(result.analytical) << ", finite differences give "
                << Scalar(result.numerical);
}

}  // namespace hem
