#pragma once

#include "graph/src/program.hpp"
#include "graph/src/rehearsal.hpp"

namespace hem::detail::graph {

// Places arrays in one block of memory, such that no two share any while both live. Gives their offsets, and last the
// block's size.
std::vector<int64_t> assign_buffers(const std::vector<Lifetime>& lifetimes);

// A frozen Program as a list of calls of the back end, on buffers of its own. One thread uses it at a time.
class Executor {
 public:
  Executor(const Program& program, Device device, FixedWeights& weights);
  Executor(const Executor&) = delete;
  Executor& operator=(const Executor&) = delete;
  ~Executor();

  void run(std::span<const Tensor> inputs, std::span<Tensor> outputs);

 private:
  class Workspace;
  // For the profiler: a node, whose steps come before `end`. The shape is a convolution's weight, or else the result.
  struct Section {
    std::string_view kind;
    Shape shape;
    std::size_t end;
  };

  void rehearse(const Program& program, Steps* steps);
  void run_steps();

  Device device_;
  Steps steps_;
  std::vector<Section> sections_;
  std::vector<Array> inputs_;
  std::vector<Array> outputs_;
  bool calls_host_ = false;  // some step is more than a launch, so a GPU cannot replay them as a graph
  bool is_warm_ = false;
  std::unique_ptr<Workspace> workspace_;
  std::function<void()> launch_graph_;
};

}  // namespace hem::detail::graph
