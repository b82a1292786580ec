#pragma once

#include <hem/error.hpp>
#include <hem/nn/module.hpp>

namespace hem::detail {

// How errors name a layer: by its path and its class.
std::string layer_title(const nn::Module& layer);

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

// Whether this thread is inside a call of the layer.
bool is_running(const nn::Module& layer);
// Whether the layer must not be merged with its neighbours: a hook, a trace or `summary` wants its output, or its call
// throws.
bool needs_own_call(const nn::Module& layer);

}  // namespace hem::detail
