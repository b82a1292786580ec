#pragma once

#include <hem/device.hpp>

struct CUstream_st;

namespace hem::cuda {

/// The `cudaStream_t` that carries all of hem's work on a GPU. Launch your own kernels on it, and ask for it at each
/// launch: while a step is being captured, it is another. Makes that GPU the calling thread's current one.
CUstream_st* stream(Device device = Device::cuda());

/// How GPUs compute. TF32 rounds the factors of float32 products to 11 bits, for the tensor cores of Ampere and later.
struct Settings {
  bool tf32_convolution = true;
  bool tf32_matmul = false;  ///< for `matmul` and `linear`
  bool cudnn = true;         ///< where the build has it
};

/// The settings hold for the whole process. A captured step keeps those that it was captured with.
Settings settings();
void set_settings(const Settings& settings);

/// Whether this build has cuDNN.
bool has_cudnn();

}  // namespace hem::cuda
