#pragma once

#include <hem/device.hpp>

struct CUstream_st;

namespace hem::cuda {

/// The `cudaStream_t` that carries all of hem's work on a GPU. Launch your own kernels on it.
/// Makes that GPU the calling thread's current one.
CUstream_st* stream(Device device = Device::cuda());

}  // namespace hem::cuda
