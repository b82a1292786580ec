#include "training/src/capture/graph_draws.hpp"

#include <algorithm>

#include "framework/src/backend.hpp"
#include "framework/src/check.hpp"

namespace hem::detail {

void GraphDraws::add(Sequence& sequence, const Generator& generator, const Array& out) {
  const std::shared_ptr<GeneratorState>& state = generator_state(generator);
  auto draws =
      std::ranges::find(by_generator_, state, [](const GeneratorDraws& known) { return known.generator.lock(); });
  // The two words must not come from the graph's pool, where an earlier kernel of the graph could overwrite them.
  const StepObserver::Scope unobserved(nullptr);
  if (draws == by_generator_.end()) {
    draws = by_generator_.insert(draws, {.generator = state,
                                         .first_seed = generator.seed(),
                                         .first_offset = generator.offset(),
                                         .seed_and_origin = Array::empty({2}, DType::Int64, out.device())});
  }
  sequence.seed_and_origin = draws->seed_and_origin.data<std::uint64_t>();
  sequence.offset = draws->count;
  draws->count += out.numel();
}

void GraphDraws::finish() {
  for (GeneratorDraws& draws : by_generator_) draws.is_local = draws.generator.expired();
}

void GraphDraws::require_generators() const {
  for (const GeneratorDraws& draws : by_generator_) {
    require(draws.is_local || !draws.generator.expired(),
            "capture: a Generator that the step draws from is gone; call capture again");
  }
}

void GraphDraws::advance_generators() const {
  for (const GeneratorDraws& draws : by_generator_) {
    const std::shared_ptr<GeneratorState> state = draws.generator.lock();
    const std::uint64_t seed = state ? state->seed.load() : draws.first_seed;
    const std::uint64_t origin = state ? state->offset.fetch_add(draws.count) : draws.first_offset;
    // A range that starts at `seed` and steps by `origin - seed` has these two as its first values. That writes both
    // words with one kernel, and needs no copy from the host.
    backend(draws.seed_and_origin)
        .generate(draws.seed_and_origin,
                  {.kind = Sequence::Kind::IntegerRange, .integer_start = seed, .integer_scale = origin - seed});
  }
}

}  // namespace hem::detail
