#pragma once

#include <hem/error.hpp>
#include <hem/nn/module.hpp>

namespace hem::detail {

// An error that already names its layer.
class LayerError : public Error {
 public:
  LayerError(const nn::Module& layer, const Error& cause);
};

// Runs `body`, and puts the innermost layer's name before an error.
template <class Body>
auto as_layer(const nn::Module& layer, const Body& body) {
  try {
    return body();
  } catch (const LayerError&) {
    throw;
  } catch (const Error& error) {
    throw LayerError(layer, error);
  }
}

// Whether `summary` is watching this thread's calls, and so needs each layer's own output.
bool is_summarizing();

}  // namespace hem::detail
