#include "graph/src/freeze/passes.hpp"

namespace hem::detail::graph {

// A GPU has cuBLAS for these, and packs nothing.
void make_pointwise(Editor& editor) {
  for (Node& node : editor.nodes()) {
    if (node.op.kind != "linear" && node.op.kind != "matmul") continue;
    const Tensor matrix = editor.constant(node.input(1));
    if (!matrix.defined() || matrix.dim() != 2 || matrix.numel() == 0 || editor[node.output()].shape.numel() == 0 ||
        !matrix.device().is_cpu())
      continue;
    const Tensor weight = (node.op.kind == "linear" ? matrix : matrix.transpose(0, 1)).contiguous();
    editor.rewrite(node, {{"pointwise"}}, {node.input(0), editor.add_constant(weight), node.input(2)});
  }
}

}  // namespace hem::detail::graph
