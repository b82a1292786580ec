#include "graph/src/onnx/model.hpp"
#include "tests/fuzz/fuzz.hpp"

extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) try {
  // The folder is not there, so no external weight is found.
  const auto model = hem::detail::onnx::parse_model({reinterpret_cast<const char*>(data), size}, "no such folder");
  for (const auto& weight : model.graph.initializers) {
    if (weight.array.defined()) fuzz::check(weight.array);
  }
  return 0;
} catch (const hem::Error&) {
  return 0;
}
