#pragma once

#include "graph/src/program.hpp"

namespace hem::detail::graph {

struct ProbeOptions {
  std::optional<bool> training = {};  // by default, each layer's own mode
  bool free_image_size = false;
  bool for_gradients = false;
  bool finds_free_shapes = false;  // probes a model even if it reads no size
};

// The model's Program in one mode, with the sizes in its attributes free.
Program trace_program(const nn::Traceable& model, const Tensors& examples, const ProbeOptions& options);

// Finds how a number follows the sizes that were read. Both have an entry for each recording, and the rule may use the
// first `usable` reads.
std::optional<SizeRule> fit_rule(const std::vector<Scalar>& numbers, const std::vector<std::vector<int64_t>>& sizes,
                                 std::size_t usable);

}  // namespace hem::detail::graph
