#include <algorithm>
#include <cmath>
#include <numbers>

#include "graph/src/freeze/passes.hpp"

namespace hem::detail::graph {
namespace {

Op activation(std::string_view kind, double parameter = 0, double upper = 0) {
  return {{kind, {{"parameter", parameter}, {"upper", upper}}}};
}

// Each method looks at the ops that lead to a value, and gives the `x` of its formula, or `absent`.
class Formulas {
 public:
  explicit Formulas(const Editor& editor) : editor_(editor) {}

  // The number may have been rounded to single precision, and may come first if the op allows that.
  ValueId with_number(ValueId id, std::string_view kind, double number) const {
    const Node* node = editor_.maker(id, kind);
    for (int side = 1; node != nullptr && side >= (kind == "add" || kind == "mul" ? 0 : 1); --side) {
      if (std::abs(editor_.number(*node, side).value_or(NAN) - number) <= 2e-7 * number) return node->input(1 - side);
    }
    return absent;
  }

  ValueId argument(ValueId id, std::string_view kind) const {
    const Node* node = editor_.maker(id, kind);
    return node != nullptr ? node->input(0) : absent;
  }

  // 1 + erf(x / sqrt(2)).
  ValueId twice_normal_cdf(ValueId id) const {
    const ValueId scaled = argument(with_number(id, "add", 1), "erf");
    return std::max(with_number(scaled, "div", std::numbers::sqrt2),
                    with_number(scaled, "mul", 1 / std::numbers::sqrt2));
  }

  // x times `gate(x)`, where `first` gives the x of the other factor.
  template <class First, class Gate>
  ValueId product(ValueId id, const First& first, const Gate& gate) const {
    const Node* node = editor_.maker(id, "mul");
    for (int side = 0; node != nullptr && side < 2; ++side) {
      if (const ValueId x = first(node->input(side)); x != absent && x == gate(node->input(1 - side))) return x;
    }
    return absent;
  }

  ValueId gated_by(ValueId id, std::string_view kind) const {
    return product(id, std::identity(), [&](ValueId gate) { return argument(gate, kind); });
  }

  ValueId mish(ValueId id) const {
    return product(id, std::identity(), [&](ValueId gate) {
      const Node* node = editor_.maker(argument(gate, "tanh"), "softplus");
      return node != nullptr && node->op.real("parameter") == 1 && node->op.real("upper") >= 20 ? node->input(0)
                                                                                                : absent;
    });
  }

  // The half may go with either factor, or come last.
  ValueId gelu(ValueId id) const {
    const auto halved = [&](ValueId value) { return with_number(value, "mul", 0.5); };
    const auto gate = [&](ValueId value) { return twice_normal_cdf(value); };
    return std::max({product(halved(id), std::identity(), gate), product(id, halved, gate),
                     product(id, std::identity(), [&](ValueId value) { return gate(halved(value)); })});
  }

  // The mean over the last axis, which is kept.
  ValueId row_mean(ValueId id) const {
    const Node* node = editor_.maker(id, "mean");
    if (node == nullptr || !node->op.flag("keepdim")) return absent;
    const Shape axes = node->op.shape("axes");
    return axes == Shape{-1} || axes == Shape{editor_[id].shape.rank() - 1} ? node->input(0) : absent;
  }

  // (x - mean) / sqrt(variance + eps).
  ValueId layer_norm(ValueId id, double& eps) const {
    const Node* quotient = editor_.maker(id, "div");
    if (quotient == nullptr) return absent;
    const Node* centred = editor_.maker(quotient->input(0), "sub");
    const Node* sum = editor_.maker(argument(quotient->input(1), "sqrt"), "add");
    if (centred == nullptr || sum == nullptr || row_mean(centred->input(1)) != centred->input(0)) return absent;
    eps = editor_.number(*sum, 1).value_or(-1);
    return eps >= 0 && with_number(row_mean(sum->input(0)), "pow", 2) == centred->output() ? centred->input(0) : absent;
  }

 private:
  const Editor& editor_;
};

}  // namespace

void recognize_formulas(Editor& editor) {
  const Formulas formulas(editor);
  for (Node& node : editor.nodes()) {
    const ValueId id = node.output();
    const DType dtype = editor[id].dtype;
    if (dtype != DType::Float32 && dtype != DType::Float64) continue;
    const auto replace = [&](ValueId x, const Op& op) {
      if (x != absent && editor[x].dtype == dtype) editor.rewrite(node, op, {x});
    };
    replace(formulas.gated_by(id, "sigmoid"), activation("silu"));
    replace(formulas.gated_by(id, "hardsigmoid"), activation("hardswish"));
    replace(formulas.mish(id), activation("mish"));
    replace(formulas.gelu(id), activation("gelu"));
    if (double eps = 0; formulas.layer_norm(id, eps) != absent) {
      const Shape& shape = editor[id].shape;
      replace(formulas.layer_norm(id, eps),
              {{"layer_norm", {{"shape", Shape{shape[shape.rank() - 1]}}, {"eps", eps}}}});
    }
    if (node.op.kind != "clamp") continue;
    // ReLU6's kernel takes any bounds.
    const auto low = node.op.optional("min").value_or(-INFINITY).to<double>();
    const auto high = node.op.optional("max").value_or(INFINITY).to<double>();
    if (low <= high) replace(node.input(0), activation("relu6", low, high));
  }
}

}  // namespace hem::detail::graph
