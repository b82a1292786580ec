#include "training/src/capture/graph_draws.hpp"

#include <algorithm>

#include "framework/src/backend.hpp"
#include "framework/src/check.hpp"

namespace hem::detail {

void GraphDraws::add(Sequence& sequence, const Generator& generator, const Array& out) {
  const std::shared_ptr<GeneratorState>& state = generator_state(generator);
  auto stream = std::ranges::find(streams_, state, [](const Stream& known) { return known.generator.lock(); });
  // The two words must not come from the graph's pool, where an earlier kernel of the graph could overwrite them.
  const StepObserver::Scope unobserved(nullptr);
  if (stream == streams_.end()) {
    stream = streams_.insert(stream, {.generator = state,
                                      .first_seed = generator.seed(),
                                      .first_offset = generator.offset(),
                                      .seed_and_origin = Array::empty({2}, DType::Int64, out.device())});
  }
  sequence.seed_and_origin = stream->seed_and_origin.data<std::uint64_t>();
  sequence.offset = stream->count;
  stream->count += out.numel();
}

void GraphDraws::finish() {
  for (Stream& stream : streams_) stream.is_local = stream.generator.expired();
}

void GraphDraws::require_generators() const {
  for (const Stream& stream : streams_) {
    require(stream.is_local || !stream.generator.expired(),
            "capture: a Generator that the step draws from is gone; call capture again");
  }
}

void GraphDraws::advance_generators() const {
  for (const Stream& stream : streams_) {
    const std::shared_ptr<GeneratorState> state = stream.generator.lock();
    const std::uint64_t seed = state ? state->seed.load() : stream.first_seed;
    const std::uint64_t origin = state ? state->offset.fetch_add(stream.count) : stream.first_offset;
    // A range that starts at `seed` and steps by `origin - seed` has these two as its first values. That writes both
    // words with one kernel, and needs no copy from the host.
    backend(stream.seed_and_origin)
        .generate(stream.seed_and_origin,
                  {.kind = Sequence::Kind::IntegerRange, .integer_start = seed, .integer_scale = origin - seed});
  }
}

}  // namespace hem::detail
