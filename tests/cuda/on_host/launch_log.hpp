#pragma once

#include <cstddef>
#include <cstdint>
#include <vector>

namespace test {

struct Launch {
  std::int64_t blocks;
  std::size_t parameter_bytes;
};

// While this is set, the stand-in lists this thread's launches of hem's own kernels there, and does not run them.
inline thread_local std::vector<Launch>* launch_log = nullptr;

}  // namespace test
