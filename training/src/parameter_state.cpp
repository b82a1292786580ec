// What an optimizer of the user's own sees of a parameter's state.

#include "training/src/parameter_group.hpp"

namespace hem::optim {

using namespace detail;

Tensor ParameterState::buffer(const std::string& name) { return buffer(name, record_.parameter.shape()); }

Tensor ParameterState::buffer(const std::string& name, const Shape& shape) {
  require(!name.empty() && name != "steps", "optimizer: a buffer cannot be called \"", name, '"');
  const auto found = record_.buffers.find(name);
  require(found == record_.buffers.end() || found->second.shape == shape, "optimizer: the buffer \"", name,
          "\" was made with another shape than ", shape);
  Array buffer = record_.following(found != record_.buffers.end() ? found->second : Array{}, shape);
  note_lasting(buffer);
  return wrap(record_.buffers[name] = std::move(buffer));
}

Tensor ParameterState::steps() const { return wrap(record_.steps); }

}  // namespace hem::optim
