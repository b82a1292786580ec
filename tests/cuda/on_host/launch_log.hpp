#pragma once

#include <cstddef>
#include <cstdint>
#include <vector>

namespace test {

// Both are 0 for a call of cuBLAS or cuDNN.
struct Launch {
  std::int64_t blocks = 0;
  std::size_t parameter_bytes = 0;
};

// While this is set, the stand-in lists this thread's launches there, and does not run them.
inline thread_local std::vector<Launch>* launch_log = nullptr;

}  // namespace test
