#pragma once

#include <launch.hpp>

#include "cuda/src/cuda_backend.hpp"

namespace hem::detail::cuda {

// Any number of threads may meet bad indices at once. One of them writes the note, unless an earlier launch has.
HEM_DEVICE inline void note_bad_index(Fault& fault, const char* op, int64_t index, int64_t count) {
  if (!claim(fault.is_claimed)) return;
  fault.op = op;
  fault.index = index;
  fault.count = count;
}

}  // namespace hem::detail::cuda
