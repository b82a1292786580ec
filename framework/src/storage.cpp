// Apart from array.cpp, so that the fuzzers can link arrays without a back end.

#include "framework/src/backend.hpp"

namespace hem::detail {

Storage::Storage(int64_t bytes, Device device)
    : data(static_cast<std::byte*>(backend(device).allocator().allocate(bytes))), bytes(bytes), device(device) {}

Storage::~Storage() { backend(device).allocator().deallocate(data, bytes); }

}  // namespace hem::detail
