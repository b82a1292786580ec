#pragma once

// Freezing records a graph once more for each set of input shapes. That folds its constants and sizes, and turns ONNX
// operators into hem's ops. The passes then rewrite that Program, in the order in which they are declared here.

#include "graph/src/program.hpp"

namespace hem::detail::graph {

// A Program whose shapes are all fixed, with the users of each value.
class Editor {
 public:
  explicit Editor(Program& program);

  std::vector<Node>& nodes() const { return program_.nodes; }
  const Value& operator[](ValueId id) const { return program_.values[id]; }
  // Undefined unless the value is a constant.
  Tensor constant(ValueId id) const { return id == absent ? Tensor() : program_.values[id].tensor; }
  // One side of a binary op, if that is a single number.
  std::optional<double> number(const Node& node, int side) const;
  // The node of that kind, or of any, that makes the value.
  Node* maker(ValueId id, std::string_view kind = {}) const;
  // The same, unless the value has more than one use, so that the node can be merged into its user.
  Node* sole_maker(ValueId id, std::string_view kind = {}) const {
    return id != absent && uses_[id] == 1 ? maker(id, kind) : nullptr;
  }

  ValueId add_constant(const Tensor& tensor);
  // The node gives the same value in another way. The makers of what it no longer uses may go.
  void rewrite(Node& node, Op op, std::vector<ValueId> inputs);

 private:
  void release(ValueId id);

  Program& program_;
  std::vector<Node*> makers_;
  std::vector<int> uses_;
};

// Removes copies, and the ops that only the tape would notice.
void drop_copies(Program& program);
// Finds the activations and the layer norms that an exporter or a user has spelt out in smaller ops.
void recognize_formulas(Editor& editor);
// Turns products with a constant matrix into convolutions with one tap.
void make_pointwise(Editor& editor);
// Moves a batch norm, or any other scale and shift of each channel, into the weights before it.
void fold_scales(Editor& editor, Device device);
// Moves padding, a residual sum and an activation into the convolution beside them, and an activation into a norm.
void fuse_neighbours(Editor& editor);

}  // namespace hem::detail::graph
