#include "training/src/capture/captured_graph.hpp"

#include <algorithm>
#include <exception>
#include <utility>

#include "framework/src/backend.hpp"
#include "framework/src/check.hpp"

namespace hem::detail {
namespace {

constinit thread_local Recording* current = nullptr;

// Memory that the graph never writes to, since it does not come from the graph's pool.
Array outside_the_pool(const Shape& shape, DType dtype, Device device) {
  struct Pause {
    Recording* paused = std::exchange(current, nullptr);
    ~Pause() { current = paused; }
  };
  const Pause pause;
  return Array::empty(shape, dtype, device);
}

}  // namespace

Recording* Recording::active() { return current; }

Recording::~Recording() {
  for (const auto& [storage, held] : held_) --storage->recordings;
  for (const auto& [bytes, block] : pool_) backend(device_).allocator().deallocate(block, bytes);
}

void Recording::record(const std::function<void()>& step) {
  begin_graph(device_);
  current = this;
  ++open_recordings;
  std::exception_ptr failure;
  try {
    step();
  } catch (...) {
    failure = std::current_exception();
  }
  --open_recordings;
  current = nullptr;
  try {
    graph_ = end_graph(device_);
    finish();
    launch();
  } catch (const Error&) {
    if (!failure) throw;
  }
  if (failure) std::rethrow_exception(failure);
  require(!held_.empty() || !made_.empty(), "capture: the step does no work on ", device_,
          "; move its model and tensors there");
  require(!repeatable_ || !has_lost_input(),
          "capture: the step replaces a tensor that it reads, which a replay would not do; write a += b or "
          "a.copy_(b), not a = a + b");
}

void Recording::finish() {
  for (const std::weak_ptr<Storage>& made : made_) {
    if (const std::shared_ptr<Storage> survivor = made.lock()) hold(survivor, false);
  }
  for (auto& [storage, held] : held_) held.is_written = !held.is_input || storage->version != held.version;
  std::erase_if(handles_, [](const auto& entry) { return entry.second; });
  for (Draws& draws : draws_) draws.is_local = draws.generator.expired();
}

bool Recording::has_lost_input() const {
  if (std::ranges::any_of(handles_, [](const auto& entry) { return entry.first.expired(); })) return true;
  return std::ranges::any_of(held_, [](const auto& entry) {
    const auto& [storage, held] = entry;
    const bool is_abandoned = !storage->loan && storage.use_count() == storage->recordings;
    return held.is_input && (is_abandoned || storage->replacements != held.replacements);
  });
}

void Recording::replay() {
  require(!has_lost_input(),
          "capture: a tensor that the step uses has been replaced since it was recorded, by to(), by loading or "
          "changing the optimizer, or by an assignment; pass it as an argument, give it new values with copy_, or call "
          "capture again");
  for (const Draws& draws : draws_) {
    require(draws.is_local || !draws.generator.expired(),
            "capture: a Generator that the step draws from is gone; call capture again");
  }
  for (const auto& check : checks_) check();
  launch();
  for (const auto& [storage, held] : held_) storage->version += held.is_written ? 1 : 0;
  for (const auto& effect : effects_) effect();
}

void Recording::launch() {
  for (const Draws& draws : draws_) {
    const std::shared_ptr<Generator::State> state = draws.generator.lock();
    const std::uint64_t seed = state ? state->seed.load() : draws.seed;
    const std::uint64_t offset = state ? state->offset.fetch_add(draws.count) : draws.offset;
    // A range of two numbers sets both in one launch.
    backend(device_).generate(draws.place, {.integer_start = seed, .integer_scale = offset - seed});
  }
  graph_();
}

void* Recording::allocate(int64_t bytes) {
  const auto spare = pool_.find(bytes);
  void* block = spare != pool_.end() ? pool_.extract(spare).mapped() : backend(device_).allocator().allocate(bytes);
  own_blocks_.insert(block);
  return block;
}

void Recording::deallocate(void* block, int64_t bytes) {
  if (own_blocks_.contains(block)) {
    pool_.emplace(bytes, block);
  } else {
    backend(device_).allocator().deallocate(block, bytes);
  }
}

void Recording::hold(const std::shared_ptr<Storage>& storage, bool is_input) {
  if (held_.try_emplace(storage, Held{storage->version, storage->replacements, is_input}).second) ++storage->recordings;
}

void Recording::touch(const std::shared_ptr<Storage>& storage) {
  require(storage->device == device_, "capture: the step is for ", device_, ", but uses a tensor on ", storage->device);
  if (!storage->loan && own_blocks_.contains(storage->data)) {
    made_.insert(storage);
  } else {
    hold(storage, true);
  }
}

void Recording::draw(Sequence& sequence, const Generator& generator, int64_t count) {
  auto draws = std::ranges::find(draws_, generator.state_, [](const Draws& known) { return known.generator.lock(); });
  if (draws == draws_.end()) {
    Array place = outside_the_pool({2}, DType::Int64, device_);
    draws_.push_back({generator.state_, generator.seed(), generator.offset(), std::move(place)});
    draws = draws_.end() - 1;
  }
  sequence.seed_and_origin = reinterpret_cast<const std::uint64_t*>(draws->place.storage->data);
  sequence.offset = draws->count;
  draws->count += count;
}

void Recording::keep_state(const Array& state) {
  if (state.defined() && own_blocks_.contains(state.storage->data)) repeatable_ = false;
}

void refuse_in_capture(std::string_view doing) {
  require(current == nullptr, "capture: ", doing, " cannot be replayed; do it outside the captured step");
}

}  // namespace hem::detail
