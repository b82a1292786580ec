#include <hem/generator.hpp>

#include "training/src/capture/captured_graph.hpp"

namespace hem {

Generator::Generator(std::uint64_t seed, std::uint64_t offset) : state_(std::make_shared<State>()) {
  state_->seed = seed;
  state_->offset = offset;
}

Generator::Generator(const Generator& other) : Generator(other.seed(), other.offset()) {
  detail::refuse_in_capture("copying a Generator");
}

Generator& Generator::operator=(const Generator& other) {
  if (this == &other) return *this;
  detail::refuse_in_capture("seeding a Generator");
  state_->seed = other.seed();
  state_->offset = other.offset();
  return *this;
}

Generator& default_generator() {
  static auto& generator = *new Generator;  // a static object's destructor may still draw
  return generator;
}

void manual_seed(std::uint64_t seed) { default_generator().manual_seed(seed); }

}  // namespace hem
