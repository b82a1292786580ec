#pragma once

#include <hem/generator.hpp>
#include <vector>

#include "framework/src/array.hpp"
#include "framework/src/kernels/sequence.hpp"

namespace hem::detail {

// The random draws of a CUDA graph. A kernel's arguments are fixed in the graph, so its draws would repeat. Instead the
// kernels read each generator's seed and offset from the device's memory, and those are set before each launch.
class GraphDraws {
 public:
  // While the step runs: makes `sequence` start after the step's earlier draws from that generator.
  void add(Sequence& sequence, const Generator& generator, const Array& out);
  // Once, after the step.
  void finish();

  void require_generators() const;
  // Takes one step's draws from each generator, and tells the device where they start.
  void advance_generators() const;

 private:
  struct GeneratorDraws {
    std::weak_ptr<GeneratorState> generator;
    std::uint64_t first_seed;  // these two serve a generator that is local to the step
    std::uint64_t first_offset;
    Array seed_and_origin;
    std::uint64_t count = 0;  // of the draws in one step
    bool is_local = false;    // the step makes the generator, so each call draws the same numbers
  };

  std::vector<GeneratorDraws> by_generator_;
};

}  // namespace hem::detail
