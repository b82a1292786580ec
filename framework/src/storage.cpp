// This is not in array.cpp, so that the fuzzers can link Array with a Storage of their own and no back end.

#include "framework/src/backend.hpp"
#include "framework/src/check.hpp"

namespace hem::detail {

Storage::Storage(int64_t bytes, Device device) : bytes(bytes), device(device) {
  StepObserver* observer = StepObserver::current();
  data = static_cast<std::byte*>(observer ? observer->allocate(bytes, device)
                                          : backend(device).allocator().allocate(bytes));
}

Storage::~Storage() {
  if (external) {
    backend(device).wait();  // the buffer's owner knows nothing of the kernels that are still queued
    if (external->deleter) external->deleter(data);
  } else if (StepObserver* observer = StepObserver::current()) {
    observer->deallocate(data, bytes, device);
  } else {
    backend(device).allocator().deallocate(data, bytes);
  }
}

void Storage::require_writable(std::string_view op) const {
  if (external && external->why_read_only != nullptr)
    fail(op, ": the target is read-only, since ", external->why_read_only, "; clone() it first");
  if (device.is_cpu()) note_host_work("changing a tensor on the CPU");
}

}  // namespace hem::detail
