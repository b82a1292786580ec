// Apart from array.cpp, so that the fuzzers can link arrays without a back end.

#include "framework/src/backend.hpp"
#include "training/src/capture/captured_graph.hpp"

namespace hem::detail {
namespace {

Recording* recording_on(Device device) {
  Recording* recording = device.is_cuda() ? Recording::active() : nullptr;
  return recording != nullptr && recording->device() == device ? recording : nullptr;
}

}  // namespace

Storage::Storage(int64_t bytes, Device device) : bytes(bytes), device(device) {
  Recording* recording = recording_on(device);
  data = static_cast<std::byte*>(recording ? recording->allocate(bytes) : backend(device).allocator().allocate(bytes));
}

Storage::~Storage() {
  if (loan) {
    backend(device).wait();  // the owner knows nothing of the kernels that are still queued
    if (loan->deleter) loan->deleter(data);
  } else if (Recording* recording = recording_on(device)) {
    recording->deallocate(data, bytes);
  } else {
    backend(device).allocator().deallocate(data, bytes);
  }
}

void note_use(const std::shared_ptr<Storage>& storage) {
  if (Recording* recording = Recording::active()) recording->touch(storage);
}

}  // namespace hem::detail
