#pragma once

/// Models in ONNX files.

#include <filesystem>
#include <hem/nn/graph.hpp>

namespace hem::onnx {

/// Writes the model in eval mode, in the standard operators of opset 20. An op that ONNX lacks is refused by its
/// layer's path. If that or the writing fails, what was at the path stays whole.
void save(const nn::Traceable& model, const OneOrList<Tensor>& examples, const std::filesystem::path& path,
          const nn::TraceOptions& options = {});

/// For `load`. What the outputs do not depend on is left out, weights included.
struct LoadOptions {
  std::vector<std::string> outputs =
      {};                 ///< values, by the names that the graph prints, in place of the file's outputs
  bool headless = false;  ///< if the first output comes from a linear layer, that layer's input instead
};

/// A graph on the CPU, whose parameters are the file's weights. It is in eval mode, unless the file was exported for
/// training. One error names all that is not supported.
nn::Graph load(const std::filesystem::path& path, const LoadOptions& options = {});

/// The operators that `load` knows, in alphabetical order.
std::vector<std::string> operators();

}  // namespace hem::onnx
