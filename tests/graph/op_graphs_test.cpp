// Every case of the op table, as a graph: traced, frozen, and through an ONNX file. The values are PyTorch's.

#include "tests/autograd/op_table.hpp"
#include "tests/support/exports.hpp"

using namespace hem;
using test::Expected, test::Tensors;

namespace {

nn::Traceable as_model(const test::OpCase& op) {
  static const nn::Module nothing;
  return {nothing, [&op](const Tensors& inputs) { return Tensors{op.run(inputs)}; }};
}

bool mentions(const std::string& text, const std::string& part) { return text.find(part) != std::string::npos; }

// These cases update a norm's statistics, which no model for inference can.
bool changes_state(const test::OpCase& op) { return mentions(op.name, "norm running"); }

double tolerance_for(const Expected& expected) { return is_floating_point(expected.out().dtype()) ? 1e-5 : 0; }

}  // namespace

TEST_CASE("a trace of every op gives PyTorch's values and gradients on new inputs", "[device]") {
  const StateDict file = test::fixture("ops");
  for (const test::OpCase& op : test::op_table()) {
    CAPTURE(op.name);
    const Expected expected{file, op.name};
    const Tensors inputs = expected.inputs(DType::Float32);
    Tensors examples;
    for (const Tensor& input : inputs)
      examples.push_back(input.dim() > 0 && is_floating_point(input.dtype()) ? input.flip(-1) : input);
    CHECK_NOTHROW([&] {
      const Tensor out = nn::trace(as_model(op), examples).run(inputs).front();
      CHECK(test::close(out, expected.out(), tolerance_for(expected)));
      if (out.requires_grad()) out.backward(test::upstream_for(out));
      for (std::size_t i = 0; i < inputs.size(); ++i) {
        if (inputs[i].requires_grad()) CHECK(test::close(inputs[i].grad(), expected.grad(i), 1e-5));
      }
    }());
  }
}

TEST_CASE("every op can be frozen, unless its size depends on values", "[device]") {
  const StateDict file = test::fixture("ops");
  for (const test::OpCase& op : test::op_table()) {
    CAPTURE(op.name);
    const Expected expected{file, op.name};
    const Tensors inputs = expected.inputs(DType::Float32);
    if (op.reads_back || changes_state(op)) {
      CHECK_REFUSES(nn::freeze(as_model(op), inputs), "cannot be frozen");
      continue;
    }
    CHECK_NOTHROW([&] {
      const nn::Frozen frozen = nn::freeze(as_model(op), inputs);
      // A GPU captures the second call, and replays the third.
      for (int call = 0; call < 3; ++call)
        CHECK(test::close(frozen.run(inputs).front(), expected.out(), tolerance_for(expected)));
    }());
  }
}

TEST_CASE("every op goes through an ONNX file, or is refused by name", "[device][exports]") {
  const StateDict file = test::fixture("ops");
  const test::TemporaryFolder folder;
  for (const test::OpCase& op : test::op_table()) {
    CAPTURE(op.name);
    const Expected expected{file, op.name};
    const Tensors inputs = expected.inputs(DType::Float32);
    const std::string ops = test::printed(nn::trace(as_model(op), inputs));
    const bool is_lacking = mentions(ops, "_loss(") || mentions(ops, "entropy") || mentions(ops, "kl_div(") ||
                            mentions(ops, "cumprod(%0, axis=0)");
    if (is_lacking || changes_state(op)) {
      CHECK_REFUSES(onnx::save(as_model(op), inputs, folder / "op.onnx"), "cannot export",
                    is_lacking ? "ONNX has no operator" : "changes a buffer");
      continue;
    }
    const Tensor wanted =
        is_floating_point(expected.out().dtype()) ? expected.out().to(DType::Float32) : expected.out();
    CHECK_NOTHROW(test::check_export("op " + op.name, as_model(op), {{inputs, {wanted}}}));
  }
}
