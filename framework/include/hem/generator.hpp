#pragma once

#include <atomic>
#include <cstdint>
#include <memory>

namespace hem {

class Generator;

namespace detail {
struct GeneratorState {
  std::atomic<std::uint64_t> seed;
  std::atomic<std::uint64_t> offset;
  std::atomic<bool> may_pack = true;  // whether four elements of a narrow dtype may share one Philox block
};
const std::shared_ptr<GeneratorState>& generator_state(const Generator& generator);
}  // namespace detail

/// A position in a Philox stream. Each element drawn takes the next position, so a draw does not depend on threads
/// or strides. Threads may share one. A copy goes on from the same position, on its own.
class Generator {
 public:
  /// Starts `offset` positions into the stream of `seed`.
  explicit Generator(std::uint64_t seed = 0, std::uint64_t offset = 0);
  Generator(const Generator& other);
  Generator& operator=(const Generator& other);

  /// Goes to the start of the stream of `seed`.
  void manual_seed(std::uint64_t seed) { *this = Generator(seed); }
  /// The number that names the stream.
  std::uint64_t seed() const { return state_->seed; }
  /// How many elements have been drawn.
  std::uint64_t offset() const { return state_->offset; }
  /// Passes over `count` positions and returns the first of them.
  std::uint64_t advance(std::uint64_t count) { return state_->offset.fetch_add(count); }

 private:
  friend const std::shared_ptr<detail::GeneratorState>& detail::generator_state(const Generator& generator);

  std::shared_ptr<detail::GeneratorState> state_;
};

/// The generator of every draw that names none, on all devices. It starts from seed 0.
Generator& default_generator();
/// Seeds the default generator.
void manual_seed(std::uint64_t seed);

}  // namespace hem
