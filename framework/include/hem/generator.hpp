#pragma once

#include <atomic>
#include <cstdint>

namespace hem {

/// A position in a Philox stream. Each element drawn takes the next position, so a draw does not depend on threads
/// or strides. Threads may share one.
class Generator {
 public:
  explicit Generator(std::uint64_t seed = 0, std::uint64_t offset = 0) : seed_(seed), offset_(offset) {}
  Generator(const Generator& other) : Generator(other.seed(), other.offset()) {}
  Generator& operator=(const Generator& other);

  /// Goes to the start of the stream of `seed`.
  void manual_seed(std::uint64_t seed) { *this = Generator(seed); }
  std::uint64_t seed() const { return seed_; }
  /// How many elements have been drawn.
  std::uint64_t offset() const { return offset_; }
  /// Passes over `count` positions and returns the first of them.
  std::uint64_t advance(std::uint64_t count) { return offset_.fetch_add(count); }

 private:
  std::atomic<std::uint64_t> seed_;
  std::atomic<std::uint64_t> offset_;
};

/// The generator of every draw that names none, on all devices. It starts from seed 0.
Generator& default_generator();
/// Seeds the default generator.
void manual_seed(std::uint64_t seed);

}  // namespace hem
