#pragma once

#include <algorithm>
#include <cstdlib>

#include "tests/support/support.hpp"

namespace test {

using Tensors = std::vector<hem::Tensor>;

// Exports the model with the first run's inputs, and checks that the file gives each run's outputs when it is loaded.
// If HEM_EXPORTS names a folder, the file and the runs stay there, for tests/graph/peer/check_exports.py.
inline void check_export(std::string name, const hem::nn::Traceable& model,
                         const std::vector<std::pair<Tensors, Tensors>>& runs,
                         const hem::nn::TraceOptions& options = {}) {
  std::ranges::replace_if(name, [](char letter) { return letter == '/' || letter == '.' || letter == ' '; }, '_');
  const TemporaryFolder temporary;
  const char* kept = std::getenv("HEM_EXPORTS");
  const std::filesystem::path stem = (kept != nullptr ? kept : temporary.path()) / name;
  hem::onnx::save(model, runs.front().first, stem.string() + ".onnx", options);
  hem::nn::Graph loaded = hem::onnx::load(stem.string() + ".onnx");
  loaded.to(device());
  hem::StateDict file;
  for (std::size_t run = 0; run < runs.size(); ++run) {
    const auto& [inputs, wanted] = runs[run];
    const Tensors outputs = loaded.run(inputs);
    REQUIRE(outputs.size() == wanted.size());
    for (std::size_t i = 0; i < inputs.size(); ++i)
      file[std::to_string(run) + ".in." + std::to_string(i)] = inputs[i].detach();
    for (std::size_t i = 0; i < outputs.size(); ++i) {
      CAPTURE(name, run, i);
      CHECK(close(outputs[i], wanted[i], 1e-5));
      file[std::to_string(run) + ".out." + std::to_string(i)] = wanted[i].detach();
    }
  }
  if (kept != nullptr) hem::save(file, stem.string() + ".safetensors");
}

// The same against the model itself, in eval mode.
inline void check_export(const std::string& name, hem::nn::Layer& model, const Tensors& inputs,
                         const hem::nn::TraceOptions& options = {}) {
  model.eval();
  std::vector<std::pair<Tensors, Tensors>> runs;
  for (const hem::Tensor& input : inputs) runs.emplace_back(Tensors{input}, Tensors{model(input)});
  check_export(name, model, runs, options);
}

}  // namespace test
