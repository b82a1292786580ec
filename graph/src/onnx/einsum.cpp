// Einsum as matrix products, of two operands at a time.

#include <algorithm>

#include "graph/src/onnx/operators.hpp"

namespace hem::detail::onnx {
namespace {

// A tensor with a letter for each axis.
struct Labelled {
  Tensor in_order(const std::string& wanted) const {
    Shape axes;
    for (const char label : wanted) axes.push_back(static_cast<int64_t>(labels.find(label)));
    return tensor.permute(axes);
  }

  Tensor tensor;
  std::string labels;
};

bool has(const std::string& labels, char label) { return labels.find(label) != std::string::npos; }

std::string those_in(std::string labels, const std::string& others, bool wanted = true) {
  std::erase_if(labels, [&](char label) { return has(others, label) != wanted; });
  return labels;
}

Labelled summed_to(const Labelled& x, const std::string& kept) {
  std::vector<int64_t> axes;
  for (int64_t axis = 0; axis < std::ssize(x.labels); ++axis) {
    if (!has(kept, x.labels[axis])) axes.push_back(axis);
  }
  return {axes.empty() ? x.tensor : x.tensor.sum(axes), those_in(x.labels, kept)};
}

Labelled contracted(Labelled a, Labelled b, const std::string& kept) {
  a = summed_to(a, kept + b.labels);
  b = summed_to(b, kept + a.labels);
  const std::string shared = those_in(a.labels, b.labels);
  const std::string batch = those_in(shared, kept), inner = those_in(shared, kept, false);
  const std::string rows = those_in(a.labels, shared, false), columns = those_in(b.labels, shared, false);
  const Tensor left = a.in_order(batch + rows + inner), right = b.in_order(batch + inner + columns);
  const int64_t first = std::ssize(batch);
  const auto as_matrices = [first](const Tensor& x, int64_t row_axes) {
    Shape shape = sizes_of(x, 0, first);
    shape.push_back(sizes_of(x, first, first + row_axes).numel());
    shape.push_back(sizes_of(x, first + row_axes, x.dim()).numel());
    return x.reshape(shape);
  };
  const Tensor product = matmul(as_matrices(left, std::ssize(rows)), as_matrices(right, std::ssize(inner)));
  Shape shape = sizes_of(product, 0, first);
  for (const int64_t size : sizes_of(left, first, first + std::ssize(rows))) shape.push_back(size);
  for (const int64_t size : sizes_of(right, first + std::ssize(inner), right.dim())) shape.push_back(size);
  return {product.reshape(shape), batch + rows + columns};
}

// The axes under "..." get characters below the letters, counted from the right as they broadcast.
std::string spelt_out(std::string labels, int64_t unnamed) {
  const std::size_t dots = labels.find("...");
  if (dots == std::string::npos) return labels;
  labels.erase(dots, 3);
  for (int64_t axis = 1; axis <= unnamed; ++axis) labels.insert(dots, 1, static_cast<char>(axis));
  return labels;
}

void require_distinct(const std::string& labels) {
  for (const char label : labels) require(std::ranges::count(labels, label) == 1, "a diagonal is not supported");
}

}  // namespace

Tensor einsum(const Call& call) {
  std::string equation(call.text("equation", ""));
  std::erase(equation, ' ');
  const std::size_t arrow = equation.find("->");
  std::string terms = equation.substr(0, arrow) + ',';
  require(std::ranges::count(terms, ',') == std::ssize(call.inputs), "the equation \"", equation, "\" is not for ",
          call.inputs.size(), " inputs");
  std::vector<Labelled> operands;
  std::string used;
  int64_t most_unnamed = 0;
  for (std::size_t i = 0; i < call.inputs.size(); ++i, terms.erase(0, terms.find(',') + 1)) {
    const std::string term = terms.substr(0, terms.find(','));
    const int64_t unnamed = has(term, '.') ? call[i].dim() + 3 - std::ssize(term) : 0;
    most_unnamed = std::max(most_unnamed, unnamed);
    const Tensor real = is_floating_point(call[i].dtype()) ? call[i] : call[i].to(DType::Float64);
    const std::string& labels = operands.emplace_back(Labelled{real, spelt_out(term, unnamed)}).labels;
    require(std::ssize(labels) == call[i].dim(), "\"", term, "\" is not for ", call[i].dim(), " axes");
    require_distinct(labels);
    used += labels;
  }
  std::string lone = used;
  std::erase_if(lone, [&](char label) { return label < 'A' || std::ranges::count(used, label) > 1; });
  std::ranges::sort(lone);
  const std::string wanted =
      spelt_out(arrow == std::string::npos ? "..." + lone : equation.substr(arrow + 2), most_unnamed);
  require_distinct(wanted);
  require(those_in(wanted, used) == wanted, "the result of \"", equation, "\" has an axis that no input has");
  Labelled result = operands.front();
  for (std::size_t i = 1; i < operands.size(); ++i) {
    std::string kept = wanted;
    for (std::size_t later = i + 1; later < operands.size(); ++later) kept += operands[later].labels;
    result = contracted(result, operands[i], kept);
  }
  return summed_to(result, wanted).in_order(wanted).to(call[0].dtype());
}

}  // namespace hem::detail::onnx
