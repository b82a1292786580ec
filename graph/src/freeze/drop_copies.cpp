#include <algorithm>
#include <numeric>

#include "graph/src/freeze/passes.hpp"

namespace hem::detail::graph {

void drop_copies(Program& program) {
  // A layer's own kernel may rely on a layout, or write to a copy.
  const bool keeps_copies = program.needs_values();
  const auto is_needless = [&](const Node& node) {
    const std::string_view kind = node.op.kind;
    if (kind == "detach" || kind == "to_device") return true;
    const auto is_zero = [&](const char* amounts) {
      return std::ranges::count(node.op.shape(amounts), 0) == node.op.shape(amounts).rank();
    };
    const bool only_shapes =
        kind == "reshape" || kind == "expand" || kind == "expand_copy" || kind == "slice" || kind == "cat";
    return !keeps_copies &&
           (kind == "clone" || kind == "contiguous" || (kind == "pad" && is_zero("before") && is_zero("after")) ||
            (only_shapes && node.inputs.size() == 1 &&
             program.values[node.input(0)].shape == program.values[node.output()].shape));
  };
  std::vector<ValueId> original(program.values.size());
  std::iota(original.begin(), original.end(), 0);
  for (Node& node : program.nodes) {
    for (ValueId& id : node.inputs) id = id == absent ? id : original[id];
    if (is_needless(node)) original[node.output()] = node.input(0);
  }
  for (ValueId& id : program.outputs) id = original[id];
  program.prune();
}

}  // namespace hem::detail::graph
