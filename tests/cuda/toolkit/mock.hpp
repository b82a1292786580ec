#pragma once

// mock.cpp takes the place of the CUDA runtime, cuBLAS, and those calls of cuDNN that need a GPU. It has two GPUs, and
// computes nothing.

#include <functional>
#include <map>
#include <string>

namespace test {

struct Mock {
  // Gets the name of each call that works on the current GPU, and may be called from any thread.
  std::function<void(const std::string& call, int current_gpu)> on_call;
  // What the calls of these names return. All others succeed.
  std::map<std::string, int> statuses;
};

inline Mock mock;

inline constexpr int mock_workspace_bytes = 4096;

}  // namespace test
