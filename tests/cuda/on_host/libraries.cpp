// Stands in for cuBLAS and cuDNN with naive loops, and checks arguments by the rules of those libraries.

#include <algorithm>
#include <bit>
#include <cstring>
#include <launch.hpp>
#include <numeric>
#include <vector>

#include "framework/src/check.hpp"

namespace hem::detail::cuda {
namespace {

// TF32 keeps ten of a float's 23 fraction bits.
template <class T>
double product(T a, T b, bool tf32) {
  if constexpr (std::is_same_v<T, float>) {
    const auto rounded = [](float x) {
      return std::bit_cast<float>((std::bit_cast<unsigned>(x) + 0x1000U) & ~0x1FFFU);
    };
    if (tf32 && a == a && b == b) return rounded(a) * rounded(b);  // NOLINT(misc-redundant-expression)
  }
  return a * b;
}

template <class T>
T& entry(const MatrixBatch& matrices, int64_t batch, int64_t row, int64_t column) {
  if (matrices.transposed) std::swap(row, column);
  return static_cast<T*>(matrices.data)[batch * matrices.batch_stride + column * matrices.leading_dim + row];
}

template <class T>
void multiply(const Gemm& gemm) {
  for (int64_t batch = 0; batch < gemm.config.batches; ++batch) {
    for (int64_t column = 0; column < gemm.n; ++column) {
      for (int64_t row = 0; row < gemm.m; ++row) {
        double sum = gemm.accumulate ? entry<T>(gemm.c, batch, row, column) : 0;
        for (int64_t k = 0; k < gemm.k; ++k)
          sum += product(entry<T>(gemm.a, batch, row, k), entry<T>(gemm.b, batch, k, column), gemm.config.tf32);
        entry<T>(gemm.c, batch, row, column) = static_cast<T>(sum);
      }
    }
  }
}

// The input pixel under a tap of an output pixel, or -1 in the padding.
int64_t source_of(const CudnnConvolution& conv, int64_t pixel, int64_t tap) {
  int64_t source = 0;
  int64_t stride = 1;
  for (int64_t axis = conv.padding.rank() - 1; axis >= 0; --axis) {
    const int64_t position = unravel(pixel, conv.output[axis + 2]) * conv.stride[axis] - conv.padding[axis] +
                             unravel(tap, conv.weight[axis + 2]) * conv.dilation[axis];
    if (position < 0 || position >= conv.input[axis + 2]) return -1;
    source += position * stride;
    stride *= conv.input[axis + 2];
  }
  return source + pixel * stride;
}

// Of three things that stand for the input, the weights and the output, the one that a pass writes.
template <class T>
T written_by(Pass pass, T input, T weight, T output) {
  switch (pass) {
    case Pass::Forward:
      return output;
    case Pass::InputGrad:
      return input;
    case Pass::WeightGrad:
      return weight;
  }
  unhandled("Pass", pass);
}

void convolve(const CudnnConvolution& conv, float* input, float* weight, float* output) {
  const int64_t outputs = conv.weight[0];
  const int64_t inputs = conv.weight[1];
  const int64_t taps = conv.weight.numel() / (outputs * inputs);
  std::vector<double> sums(written_by(conv.pass, conv.input.numel(), conv.weight.numel(), conv.output.numel()));
  const auto add_product = [&](int64_t x, int64_t w, int64_t y) {
    switch (conv.pass) {
      case Pass::Forward:
        sums[y] += product(input[x], weight[w], conv.tf32);
        return;
      case Pass::InputGrad:
        sums[x] += product(output[y], weight[w], conv.tf32);
        return;
      case Pass::WeightGrad:
        sums[w] += product(output[y], input[x], conv.tf32);
        return;
    }
    unhandled("Pass", conv.pass);
  };
  for (int64_t pixel = 0; pixel < conv.output.numel() / outputs; ++pixel) {
    for (int64_t tap = 0; tap < taps; ++tap) {
      const int64_t source = source_of(conv, pixel, tap);
      for (int64_t out = 0; out < outputs && source >= 0; ++out) {
        const int64_t x = source * conv.input[1] + out / (outputs / conv.groups) * inputs;
        const int64_t w = (out * taps + tap) * inputs;
        const int64_t y = pixel * outputs + out;
        for (int64_t in = 0; in < inputs; ++in) add_product(x + in, w + in, y);
      }
    }
  }
  std::ranges::copy(sums, written_by(conv.pass, input, weight, output));
}

bool declines_when_called(const CudnnConvolution& conv) {
  switch (conv.pass) {
    case Pass::Forward:
      return false;
    case Pass::InputGrad:
    case Pass::WeightGrad:
      return std::ranges::max(conv.dilation) > 2;
  }
  unhandled("Pass", conv.pass);
}

}  // namespace

void Gpu::gemm(const Gemm& gemm) const {
  require(gemm.a.leading_dim >= (gemm.a.transposed ? gemm.k : gemm.m) &&
              gemm.b.leading_dim >= (gemm.b.transposed ? gemm.n : gemm.k) && gemm.c.leading_dim >= gemm.m &&
              !gemm.c.transposed,
          "gemm: a bad leading dimension");
  submit(*this, [gemm] { with_real_type(gemm.config.dtype, [&]<class T>(T) { multiply<T>(gemm); }); });
}

bool is_cudnn_linked() { return true; }

// Declines some convolutions when they are planned and others when they are called, and wants an absurd workspace for a
// stride of 7, so that the fallback to hem's own algorithms is tested too.
std::optional<CudnnPlan> plan_cudnn(const Gpu& gpu, const CudnnConvolution& conv) {
  require(conv.padding.rank() == 2 || conv.padding.rank() == 3, "cuDNN: two or three spatial axes");
  for (int64_t axis = 0; axis < conv.padding.rank(); ++axis) {
    const int64_t spare =
        conv.input[axis + 2] + 2 * conv.padding[axis] - (conv.weight[axis + 2] - 1) * conv.dilation[axis] - 1;
    require(conv.padding[axis] >= 0 && spare >= 0 && spare / conv.stride[axis] + 1 == conv.output[axis + 2],
            "cuDNN: a bad output size");
  }
  if (conv.groups > 2) return std::nullopt;
  const int64_t bytes = std::ranges::max(conv.stride) == 7 ? int64_t{1} << 40 : 64;
  return CudnnPlan{bytes, [&gpu, conv, bytes](float* input, float* weight, float* output, void* workspace) {
                     if (declines_when_called(conv)) return false;
                     submit(gpu, [=] {
                       std::memset(workspace, 0xFF, bytes);
                       convolve(conv, input, weight, output);
                     });
                     return true;
                   }};
}

}  // namespace hem::detail::cuda
