#pragma once

// ONNX's operators, each as a function in hem's public ops. They run on real tensors, so they train, and sizes that a
// file computes are ordinary small tensors on the CPU. Freezing traces them away.

#include <hem/ops/activation.hpp>
#include <hem/ops/creation.hpp>
#include <hem/ops/math.hpp>
#include <hem/ops/shaping.hpp>

#include "graph/src/onnx/model.hpp"
#include "graph/src/program.hpp"

namespace hem::detail::onnx {

// A node, with what the file shows of it before any run.
struct LoadedNode {
  NodeProto proto;
  int64_t opset;
  std::vector<bool> is_known;  // for each input: it comes of constants and sizes alone, so reading it is no branch
  bool has_running_statistics;
};

// A node with its inputs.
struct Call {
  // It throws if the input is absent, unlike `optional`.
  const Tensor& operator[](std::size_t index) const;
  bool has(std::size_t index) const { return index < inputs.size() && inputs[index].defined(); }
  Tensor optional(std::size_t index) const { return has(index) ? inputs[index] : Tensor(); }
  bool is_known(std::size_t index) const { return !has(index) || node.is_known[index]; }
  bool wants(std::size_t output) const {
    return output < node.proto.outputs.size() && !node.proto.outputs[output].empty();
  }
  // These two read an input on the host. An absent list is empty.
  std::vector<int64_t> integers_in(std::size_t index) const;
  Scalar number_in(std::size_t index) const;

  // Attributes, with their defaults.
  const AttributeProto* find(std::string_view name, AttributeProto::Type type) const;
  int64_t integer(std::string_view name, std::optional<int64_t> otherwise = std::nullopt) const;
  double real(std::string_view name, double otherwise) const;
  std::string_view text(std::string_view name, std::string_view otherwise) const;
  std::vector<int64_t> integers(std::string_view name, const std::vector<int64_t>& otherwise = {}) const;
  // A list that later opsets have moved from an attribute to an input.
  std::vector<int64_t> integers(std::size_t index, std::string_view name) const {
    return integers(name, integers_in(index));
  }

  // The file's batch size, at the head of sizes for `x`, stands for the run's.
  void follow_batch(std::vector<int64_t>& sizes, const Tensor& x) const;

  const LoadedNode& node;
  const Tensors& inputs;
  const graph::RunContext& context;
  Tensors& later_outputs;  // after the one that the function returns
};

inline constexpr std::size_t all = SIZE_MAX;

struct Operator {
  std::string_view name;
  Tensor (*run)(const Call&);
  // The attributes that `run` honours, with spaces between them. `name=a|b` allows those values only.
  std::string_view attributes = {};
  std::size_t data_inputs = all;  // the later ones are arguments, which are read on the host
  std::size_t outputs = 1;
};

std::span<const Operator> math_operators();
std::span<const Operator> shape_operators();
std::span<const Operator> network_operators();

Tensor einsum(const Call& call);
Tensor resize(const Call& call);

// The sizes of the axes from `first` up to `last`. It reads no others, which a trace would then hold fixed.
Shape sizes_of(const Tensor& x, int64_t first, int64_t last);

// A Program's `entry`, for inputs that are declared so. `has_rank` is false for one that is declared without a shape.
decltype(graph::Program::entry) entry_for(std::vector<bool> has_rank);

}  // namespace hem::detail::onnx
