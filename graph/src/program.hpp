#pragma once

// A model as data. A Program is a list of nodes in the order in which they run, and each makes new values of earlier
// ones. Tracing and the ONNX reader make Programs; a Graph runs them, and freezing and export read them.

#include <hem/nn/graph.hpp>

#include "autograd/src/tensor_impl.hpp"
#include "framework/src/backend.hpp"

namespace hem::detail::graph {

// What a run tells the ONNX operators.
struct RunContext {
  bool training = false;
  int64_t file_batch = 0;  // unless 0, the batch size in the file's own shapes, which stands for `batch`
  int64_t batch = 0;
  bool is_part = false;  // of a batch, which says too little of its statistics
};

// One of hem's ops, an ONNX operator, or a layer that is called as it is. The last two have a `call`.
struct Op : Report {
  bool has(std::string_view name) const;
  const Attribute& at(std::string_view name) const;
  void set(Attribute attribute);

  Scalar number(std::string_view name) const { return at(name).values.at(0); }
  int64_t integer(std::string_view name) const { return number(name).to<int64_t>(); }
  double real(std::string_view name) const { return number(name).to<double>(); }
  bool flag(std::string_view name) const { return number(name).to<bool>(); }
  template <class Enum>
  Enum choice(std::string_view name) const {
    return static_cast<Enum>(integer(name));
  }
  std::optional<Scalar> optional(std::string_view name) const;
  Shape shape(std::string_view name) const;
  template <class T = int64_t>
  OneOrList<T> list(std::string_view name) const;

  bool is_layer() const { return kind == "layer"; }
  bool draws() const;
  // Whether the result's shape depends on the values of the inputs.
  bool is_sized_by_values() const;

  std::function<Tensors(const Tensors&, const RunContext&)> call = {};
  std::string details = {};  // printed in place of attributes
};

// Runs one of hem's ops through its public function. A tensor that it makes of nothing is on `device`.
Tensor run_op(const Op& op, const Tensors& inputs, Device device);
// The activation that the op is, if it is one.
std::optional<Activation> activation_in(const Op& op);
std::string_view activation_name(MapOp forward);

using ValueId = int;
inline constexpr ValueId absent = -1;

enum class Role : std::uint8_t {
  Input,
  Computed,
  State,     // a parameter or a buffer
  Captured,  // any other tensor of the user's
  Fixed,     // the program's own, which nobody can change
};

struct Value {
  Role role = Role::Computed;
  Tensor tensor = {};  // for the last three roles
  std::string name = {};
  // Of a traced value: as it was for the example, and with -1 for the sizes that have been seen to vary. An input of an
  // ONNX file has both as declared, and no other value there has either.
  Shape shape = {};
  Shape free_shape = {};
  Shape layout = {};
  DType dtype = DType::Float32;
  bool has_fixed_rank = true;
  bool is_batched = true;  // no probe has shown its first axis to differ from the first input's
};

// The model's own code has read this size, and may have done anything with it. So unless the trace has seen it vary, a
// run refuses any other size there.
struct SizeRead {
  ValueId value = absent;
  int64_t axis = 0;
  bool is_free = false;
};

// How one number of an attribute follows sizes that were read. Its `base` is the product of the `factors`, less any
// `subtracted`, and modulo any `modulus`. The number is floor((scale * base + offset) / divisor), or if there is a
// power, coefficient * base^power.
struct SizeRule {
  int64_t base(const std::vector<int64_t>& sizes) const;
  Scalar evaluate(const std::vector<int64_t>& sizes) const;

  std::size_t attribute = 0;
  std::size_t element = 0;
  std::vector<std::size_t> factors = {};  // these two number the program's reads
  std::optional<std::size_t> subtracted = {};
  int64_t modulus = 0;  // the remainder has its sign
  int64_t scale = 1;
  int64_t offset = 0;
  int64_t divisor = 1;
  double coefficient = 1;
  double power = 0;
  bool is_real = false;
};

struct Node {
  ValueId output() const { return outputs.front(); }
  ValueId input(std::size_t index) const { return index < inputs.size() ? inputs[index] : absent; }
  // Whether it writes to one of its inputs, as a norm in training does.
  bool changes_state() const;

  Op op;
  std::vector<ValueId> inputs;
  std::vector<ValueId> outputs = {};
  std::string place = {};  // the layer that it comes from, as errors name it
  bool no_grad = false;
  std::vector<SizeRule> rules = {};
  std::vector<ValueId> last_uses = {};  // the values that no later node needs
};

struct Program {
  ValueId add(Value value);
  // Drops what no output depends on, numbers the rest in the order in which they are made, and fills in `last_uses`.
  void prune();
  // Whether a run must really compute, even if only its shapes are wanted.
  bool needs_values() const;
  // That of its state, or else that of the first input.
  Device device_for(const Tensors& given) const;

  std::vector<Value> values;
  std::vector<Node> nodes;
  std::vector<ValueId> inputs;
  std::vector<ValueId> outputs;
  std::vector<SizeRead> reads;  // in the order of their values
  // For an ONNX file: checks the inputs against their declarations, and calls `interpret`.
  std::function<Tensors(const Program&, const Tensors&, bool training)> entry;
};

std::ostream& operator<<(std::ostream& stream, const Program& program);

// Runs the nodes in turn.
Tensors interpret(const Program& program, const Tensors& inputs, const RunContext& context);
// The same, after checking the inputs.
Tensors run(const Program& program, const Tensors& inputs, bool training);

}  // namespace hem::detail::graph

namespace hem::detail {

// A Graph's ops in each mode. A model may fail to trace in the mode that it was not in.
struct Programs {
  const graph::Program& in_mode(bool training) const;

  std::optional<graph::Program> by_mode[2];
  std::string failure;
};

struct GraphAccess {
  struct Slot {
    std::string key;
    Tensor tensor;
    bool is_parameter;
    Tensor* place = nullptr;  // in the module
  };

  static nn::Graph make(Programs programs, const std::vector<Slot>& slots, bool training);
  static std::vector<Slot> slots_of(const nn::Module& module);
  static const Programs& programs(const nn::Graph& graph);
  static const nn::Module& module(const nn::Traceable& model) { return *model.model_; }
  static const nn::Traceable::Forward& forward(const nn::Traceable& model) { return model.forward_; }
  // The model itself, if it is a Graph that is called in its own way.
  static const nn::Graph* as_graph(const nn::Traceable& model);
};

}  // namespace hem::detail
