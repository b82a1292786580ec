// Snake on a GPU: an ordinary kernel, launched on hem's stream.

#include <cuda_runtime.h>

#include <hem/cuda.hpp>
#include <hem/ops/creation.hpp>

#include "custom_layer_kernel.hpp"

namespace {

template <class T>
__global__ void snake_kernel(T* value, T* by_input, T* by_frequency, const T* input, const T* frequency, int64_t count,
                             int64_t features) {
  const int64_t i = int64_t{blockIdx.x} * blockDim.x + threadIdx.x;
  if (i >= count) return;
  const T x = input[i];
  const T a = frequency[i % features];
  const T bump = sin(a * x) * sin(a * x) / a;
  const T wave = sin(2 * a * x);
  value[i] = x + bump;
  by_input[i] = 1 + wave;
  by_frequency[i] = (x * wave - bump) / a;
}

template <class T>
void launch(const SnakeTerms& terms, const hem::Tensor& x, const hem::Tensor& frequency) {
  constexpr int threads = 256;
  const auto blocks = static_cast<unsigned>((x.numel() + threads - 1) / threads);
  if (blocks == 0) return;
  snake_kernel<<<blocks, threads, 0, hem::cuda::stream(x.device())>>>(
      terms.value.mutable_data<T>(), terms.by_input.mutable_data<T>(), terms.by_frequency.mutable_data<T>(),
      x.data<T>(), frequency.data<T>(), x.numel(), frequency.numel());
  if (const cudaError_t status = cudaGetLastError(); status != cudaSuccess)
    throw hem::Error(std::string("snake: ") + cudaGetErrorString(status));
}

}  // namespace

SnakeTerms snake_on_gpu(const hem::Tensor& x, const hem::Tensor& frequency) {
  if (frequency.device() != x.device())
    throw hem::Error("snake: the input and the frequencies are on different devices");
  SnakeTerms terms{hem::empty_like(x), hem::empty_like(x), hem::empty_like(x)};
  (x.dtype() == hem::DType::Float64 ? launch<double> : launch<float>)(terms, x.contiguous(), frequency.contiguous());
  return terms;
}
