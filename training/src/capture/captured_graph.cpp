#include "training/src/capture/captured_graph.hpp"

#include <exception>

#include "framework/src/backend.hpp"
#include "framework/src/check.hpp"

namespace hem::detail {

CapturedGraph::CapturedGraph(Device device, const std::function<void()>& step) : device_(device), memory_(device) {
  begin_cuda_graph(device);
  std::exception_ptr failure;
  try {
    const Scope observing(this);
    step();
  } catch (...) {
    failure = std::current_exception();
  }
  try {
    launch_graph_ = end_cuda_graph(device);
    // Memory goes first: the state may hold the last reference to a gradient that the graph writes to.
    memory_.finish();
    state_.finish();
    draws_.finish();
    launch();
  } catch (const Error&) {
    if (!failure) throw;
  }
  if (failure) std::rethrow_exception(failure);
  require(memory_.is_used(), "capture: the step does no work on ", device, "; move its model and tensors there");
  require(!can_replay_ || !(memory_.has_lost_input() || state_.replaces_read_gradient()),
          "capture: the step replaces a tensor that it reads, which a replay would not do; write a += b or "
          "a.copy_(b), not a = a + b");
}

void CapturedGraph::replay() {
  require(!memory_.has_lost_input(),
          "capture: a tensor that the step uses has been replaced since it was captured, by to(), by loading or "
          "changing the optimizer, or by an assignment; pass it as an argument, give it new values with copy_, or call "
          "capture again");
  draws_.require_generators();
  state_.require_unchanged();
  launch();
  memory_.count_writes();
  state_.repeat_writes();
}

void CapturedGraph::launch() {
  draws_.advance_generators();
  launch_graph_();
}

void* CapturedGraph::allocate(int64_t bytes, Device device) {
  return device == device_ ? memory_.allocate(bytes) : backend(device).allocator().allocate(bytes);
}

void CapturedGraph::deallocate(void* block, int64_t bytes, Device device) {
  if (device == device_) return memory_.deallocate(block, bytes);
  backend(device).allocator().deallocate(block, bytes);
}

void CapturedGraph::on_storage(const std::shared_ptr<Storage>& storage) {
  if (storage->device.is_cpu()) return;
  require(storage->device == device_, "capture: the step is for ", device_, ", but uses a tensor on ", storage->device);
  memory_.add_storage(storage);
}

void CapturedGraph::on_handle(const std::shared_ptr<const Array>& handle, bool is_new) {
  if (is_new) state_.add_new_owner(handle);
  if (handle->defined() && handle->device().is_cuda()) memory_.add_handle(handle, is_new);
}

void CapturedGraph::on_lasting_array(const Array& array) {
  if (array.defined() && memory_.was_made_by_step(*array.storage)) can_replay_ = false;
}

void CapturedGraph::on_state_read(StateSnapshot state, std::string subject) {
  state_.add_read(std::move(state), std::move(subject));
}

void CapturedGraph::on_state_write(StateSnapshot state) { state_.add_write(std::move(state)); }

void CapturedGraph::on_host_work(std::string_view doing) {
  fail("capture: ", doing, " cannot be replayed; do it outside the captured step");
}

void CapturedGraph::on_draw(Sequence& sequence, const Generator& generator, const Array& out) {
  require(out.device() == device_, "capture: a random draw on ", out.device(), " cannot be replayed; draw on ", device_,
          ", or outside the captured step");
  draws_.add(sequence, generator, out);
}

}  // namespace hem::detail
