#include <hem/generator.hpp>

#include "framework/src/backend.hpp"

namespace hem {

Generator::Generator(std::uint64_t seed, std::uint64_t offset) : state_(std::make_shared<detail::GeneratorState>()) {
  state_->seed = seed;
  state_->offset = offset;
}

Generator::Generator(const Generator& other) : Generator(other.seed(), other.offset()) {
  detail::note_host_work("copying a Generator");
  state_->may_pack = other.state_->may_pack.load();
}

Generator& Generator::operator=(const Generator& other) {
  if (this == &other) return *this;
  detail::note_host_work("seeding a Generator");
  state_->seed = other.seed();
  state_->offset = other.offset();
  state_->may_pack = other.state_->may_pack.load();
  return *this;
}

Generator& default_generator() {
  static auto& generator = *new Generator;  // a static object's destructor may still draw
  return generator;
}

void manual_seed(std::uint64_t seed) { default_generator().manual_seed(seed); }

const std::shared_ptr<detail::GeneratorState>& detail::generator_state(const Generator& generator) {
  return generator.state_;
}

void detail::draw(const Array& out, Sequence sequence, Generator& generator) {
  const bool is_narrow = sequence.kind == Sequence::Kind::DropoutMask ||
                         (sequence.kind != Sequence::Kind::RandomInteger && out.dtype != DType::Float64);
  sequence.is_packed = is_narrow && generator_state(generator)->may_pack;
  if (StepObserver* observer = StepObserver::current()) {
    observer->on_draw(sequence, generator, out);
  } else {
    sequence.seed = generator.seed();
    sequence.offset = generator.advance(out.numel());
  }
  generate(out, sequence);
}

}  // namespace hem
