#pragma once

#include "framework/src/step_observer.hpp"
#include "training/src/capture/graph_draws.hpp"
#include "training/src/capture/graph_memory.hpp"
#include "training/src/capture/graph_state.hpp"

namespace hem::detail {

// One step's work on a GPU as a CUDA graph, with all that it takes for a replay to equal a plain call. It observes the
// step once, and hands what it sees to three parts: one for memory, one for host state and one for random draws.
class CapturedGraph final : private StepObserver {
 public:
  // Runs the step's host code, which queues its kernels into the graph, and then launches the graph once. If the step
  // throws, what it had queued still runs, as in a plain call.
  CapturedGraph(Device device, const std::function<void()>& step);

  // False if the step set up lasting state, which each replay would set up again. Capturing once more gives a graph
  // without that work.
  bool can_replay() const { return can_replay_; }
  // Throws, and changes nothing, if a plain call would now do something else.
  void replay();

 private:
  void* allocate(int64_t bytes, Device device) override;
  void deallocate(void* block, int64_t bytes, Device device) override;
  void on_storage(const std::shared_ptr<Storage>& storage) override;
  void on_handle(const std::shared_ptr<const Array>& handle, bool is_new) override;
  void on_lasting_array(const Array& array) override;
  void on_state_read(StateSnapshot state, std::string subject) override;
  void on_state_write(StateSnapshot state) override;
  void on_host_work(std::string_view doing) override;
  void on_draw(Sequence& sequence, const Generator& generator, const Array& out) override;

  void launch();

  Device device_;
  GraphMemory memory_;  // before the others, so that it is destroyed after the graph that writes to it
  GraphState state_;
  GraphDraws draws_;
  std::function<void()> launch_graph_;
  bool can_replay_ = true;
};

}  // namespace hem::detail
