// Stands in for the CUDA toolkit, so that the back end's indexing can be tested without a GPU.
// It is no evidence that anything works on one.

#include "cuda/src/gpu.hpp"

#include <cstdlib>
#include <cstring>
#include <numeric>

#include "framework/src/check.hpp"

namespace hem::detail::cuda {
namespace {

template <class T>
T& entry(const Matrices& matrices, int64_t batch, int64_t row, int64_t column) {
  if (matrices.transposed) std::swap(row, column);
  return static_cast<T*>(matrices.data)[batch * matrices.batch_stride + column * matrices.leading + row];
}

template <class T>
void multiply(const Gemm& gemm) {
  for (int64_t batch = 0; batch < gemm.batches; ++batch) {
    for (int64_t column = 0; column < gemm.columns; ++column) {
      for (int64_t row = 0; row < gemm.rows; ++row) {
        double sum = gemm.accumulate ? entry<T>(gemm.c, batch, row, column) : 0;
        for (int64_t k = 0; k < gemm.depth; ++k)
          sum += entry<T>(gemm.a, batch, row, k) * entry<T>(gemm.b, batch, k, column);
        entry<T>(gemm.c, batch, row, column) = static_cast<T>(sum);
      }
    }
  }
}

}  // namespace

GpuCount count_gpus() { return {2, {}}; }

struct Gpu::State {};

Gpu::Gpu(int /*index*/) {}
Gpu::~Gpu() = default;
std::string Gpu::name() const { return "a stand-in on the host"; }
int64_t Gpu::memory_size() const { return int64_t{1} << 32; }
CUstream_st* Gpu::stream() const { return nullptr; }
void* Gpu::allocate(int64_t bytes) const { return std::malloc(bytes); }
void Gpu::release(void* block) const noexcept { std::free(block); }
void Gpu::wait() const noexcept {}
void Gpu::check_launch() const {}
void Gpu::download(void* host, const void* source, int64_t bytes) const { upload(host, source, bytes); }

void Gpu::upload(void* target, const void* host, int64_t bytes) const {
  if (bytes > 0) std::memcpy(target, host, bytes);
}

void Gpu::gemm(const Gemm& gemm) const {
  // cuBLAS's own rules for its arguments.
  require(gemm.a.leading >= (gemm.a.transposed ? gemm.depth : gemm.rows) &&
              gemm.b.leading >= (gemm.b.transposed ? gemm.columns : gemm.depth) && gemm.c.leading >= gemm.rows &&
              !gemm.c.transposed,
          "gemm: a bad leading dimension");
  with_real_type(gemm.dtype, [&]<class T>(T) { multiply<T>(gemm); });
}

void Gpu::sum_segments(double* sums, const double* values, int64_t segments, int64_t length) const {
  require(segments > 0 && segments * length <= INT32_MAX, "sum_segments: a bad grid");
  for (int64_t segment = 0; segment < segments; ++segment)
    sums[segment] = std::accumulate(values + segment * length, values + (segment + 1) * length, 0.0);
}

}  // namespace hem::detail::cuda
