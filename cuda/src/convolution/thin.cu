// The forward pass and the input gradient of a thin layer, each as one launch that reads through the padding and
// applies the epilogue. A block first copies the weights to shared memory.

#include <bit>

#include "cuda/src/convolution/finish.hpp"
#include "cuda/src/convolution/thin_layer.hpp"

namespace hem::detail::cuda {
namespace {

constexpr int max_weight_quads = 2560;  // 40 KiB

// Enough blocks to fill a large GPU, and so many that more would only copy the weights more often.
constexpr int64_t min_blocks = 2 * multiprocessors;
constexpr int64_t max_blocks = 4096;

// What both kernels need. With `Adjoint`, they compute the input gradient.
template <bool Adjoint>
struct ThinPass {
  ThinLayer layer;
  const float* weight;
  Finish<float> finish;

  // Fills in (taps, thin channels, quads).
  HEM_DEVICE void copy_weights(const Block& block, Quad<float>* copy) const {
    const int taps = layer.taps;
    const int thin = layer.thin.channels;
    const WideSide& wide = layer.wide;
    block.step([&](int thread) {
      for (int index = thread; index < taps * thin * wide.quads; index += block_size) {
        const int row = index / wide.quads;
        copy[index] = wide.gather(index % wide.quads, [&](int channel) {
          return weight[layer.has_thin_input ? channel * taps * thin + row
                                             : (row % thin * taps + row / thin) * wide.channels + channel];
        });
      }
    });
  }

  // Calls `visit(other, tap)` for each pixel of the other side that is a term of this one's sum.
  template <class Visit>
  HEM_PORTABLE void for_each_term(int pixel, const Visit& visit) const {
    if constexpr (Adjoint) {
      layer.window.for_each_reader(pixel, visit);
    } else {
      layer.window.for_each_source(pixel, visit);
    }
  }
};

// A thread computes `Quads` quads of one wide pixel. Those of adjacent threads are adjacent, so their stores coalesce.
template <bool Adjoint, int Quads>
struct WidenKernel : ThinPass<Adjoint> {
  int threads_per_pixel;
  int64_t threads;
  int64_t blocks;

  HEM_DEVICE void operator()(const Block& block) const {
    HEM_SHARED Quad<float> weights[max_weight_quads];
    this->copy_weights(block, weights);
    block.step([&](int thread) {
      for (int64_t index = block.index() * block_size + thread; index < threads; index += blocks * block_size)
        compute(weights, index);
    });
  }

  HEM_PORTABLE void compute(const Quad<float>* weights, int64_t index) const {
    const ThinSide& thin = this->layer.thin;
    const WideSide& wide = this->layer.wide;
    int64_t image = index;
    const auto first_quad = static_cast<int>(unravel(image, threads_per_pixel));
    const auto pixel = static_cast<int>(unravel(image, wide.pixels));
    Quad<float> sums[Quads] = {};
    this->for_each_term(pixel, [&](int other, int tap) {
      int64_t at = thin.offset(image, other);
      int row = tap * thin.channels * wide.quads + first_quad;
      for (int channel = 0; channel < thin.channels; ++channel, at += thin.channel_stride, row += wide.quads) {
        const float value = other < 0 ? this->layer.fill : thin.data[at];
        HEM_UNROLL
        for (int n = 0; n < Quads; ++n) add_scaled(sums[n], weights[row + n * threads_per_pixel], value);
      }
    });
    const int64_t start = wide.offset(image, pixel);
    HEM_UNROLL
    for (int n = 0; n < Quads; ++n) {
      const int quad = first_quad + n * threads_per_pixel;
      wide.store(wide.data + start, quad, Quad<float>::from_lanes([&](int lane) {
                   const int channel = quad * vec_width + lane;
                   return channel < wide.channels ? this->finish(sums[n][lane], channel, start + channel) : 0.0F;
                 }));
    }
  }
};

template <bool Adjoint, int Quads>
void widen_by(const Gpu& gpu, const ThinPass<Adjoint>& pass) {
  const int threads_per_pixel = pass.layer.wide.quads / Quads;
  const int64_t threads = pass.layer.batch * pass.layer.wide.pixels * threads_per_pixel;
  const int64_t blocks = lesser(ceil_div(threads, block_size), max_blocks);
  launch_blocks(gpu, blocks, WidenKernel<Adjoint, Quads>{pass, threads_per_pixel, threads, blocks});
}

// Four quads share the cost of finding and loading a value, but make a quarter as many threads.
template <bool Adjoint>
void widen(const Gpu& gpu, const ThinPass<Adjoint>& pass) {
  const WideSide& wide = pass.layer.wide;
  if (wide.quads % 4 == 0 && pass.layer.batch * wide.pixels * (wide.quads / 4) >= min_blocks * block_size)
    return widen_by<Adjoint, 4>(gpu, pass);
  widen_by<Adjoint, 1>(gpu, pass);
}

// A team of adjacent threads computes one thin pixel. They share the wide channels among them, so their loads coalesce.
template <bool Adjoint>
struct NarrowKernel : ThinPass<Adjoint> {
  struct Sums {
    float of[max_thin_channels];
  };

  Teams teams;
  int64_t pixels;  // of the whole batch
  int64_t blocks;

  HEM_DEVICE void operator()(const Block& block) const {
    HEM_SHARED Quad<float> weights[max_weight_quads];
    this->copy_weights(block, weights);
    const ThinSide& thin = this->layer.thin;
    for (int64_t first = block.index() * teams.count(); first < pixels; first += blocks * teams.count()) {
      PerThread<Sums> sums;
      block.step([&](int thread) {
        const int64_t pixel = first + teams.team(thread);
        sums[thread] = pixel < pixels ? share_of(weights, pixel, teams.member(thread)) : Sums{};
      });
      block.join(sums, teams, [&](Sums a, const Sums& b) {
        thin.for_each_channel([&](int channel) { a.of[channel] += b.of[channel]; });
        return a;
      });
      block.step([&](int thread) {
        const int64_t pixel = first + teams.team(thread);
        if (pixel >= pixels || teams.member(thread) != 0) return;
        thin.for_each_channel([&](int channel) {
          const int64_t element = pixel * thin.channels + channel;
          thin.data[element] = this->finish(sums[thread].of[channel], channel, element);
        });
      });
    }
  }

  HEM_PORTABLE Sums share_of(const Quad<float>* weights, int64_t batch_pixel, int member) const {
    const ThinSide& thin = this->layer.thin;
    const WideSide& wide = this->layer.wide;
    int64_t image = batch_pixel;
    const auto pixel = static_cast<int>(unravel(image, thin.pixels));
    Sums sums{};
    this->for_each_term(pixel, [&](int other, int tap) {
      for (int quad = member; quad < wide.quads; quad += teams.size) {
        const Quad<float> values =
            other < 0 ? wide.filled(quad, this->layer.fill) : wide.load(wide.data + wide.offset(image, other), quad);
        thin.for_each_channel([&](int channel) {
          const Quad<float> factors = weights[(tap * thin.channels + channel) * wide.quads + quad];
          HEM_UNROLL
          for (int lane = 0; lane < vec_width; ++lane)
            sums.of[channel] = std::fma(values[lane], factors[lane], sums.of[channel]);
        });
      }
    });
    return sums;
  }
};

// Eight quads are a whole cache line. A team is larger only where the pixels alone would not fill the GPU.
template <bool Adjoint>
void narrow(const Gpu& gpu, const ThinPass<Adjoint>& pass) {
  const int64_t pixels = pass.layer.batch * pass.layer.thin.pixels;
  const int wanted = pixels * 8 >= min_blocks * block_size ? 8 : warp_size;
  const Teams teams{.size = static_cast<int>(std::bit_floor<unsigned>(lesser(wanted, pass.layer.wide.quads)))};
  const int64_t blocks = lesser(ceil_div(pixels, teams.count()), max_blocks);
  launch_blocks(gpu, blocks, NarrowKernel<Adjoint>{pass, teams, pixels, blocks});
}

template <bool Adjoint>
void run_pass(const Gpu& gpu, const ConvolutionCall& call) {
  const ThinPass<Adjoint> pass{ThinLayer(call), call.weight.data<float>(), Finish<float>(call.epilogue)};
  if (pass.layer.has_thin_input == Adjoint) return narrow(gpu, pass);
  widen(gpu, pass);
}

}  // namespace

bool is_thin(const Convolution& conv) {
  const int64_t inputs = conv.window.channels;
  const int64_t thin = inputs < few_channels ? inputs : conv.out_channels;
  const int64_t wide = inputs < few_channels ? conv.out_channels : inputs;
  return conv.groups == 1 && thin < few_channels && SmallWindow::fits(conv.window) &&
         conv.window.taps() * thin * quads_in(wide) <= max_weight_quads;
}

void convolve_thin(CudaBackend& cuda, const ConvolutionCall& call) {
  switch (call.pass) {
    case Pass::Forward:
      return run_pass<false>(cuda.gpu(), call);
    case Pass::InputGrad:
      return run_pass<true>(cuda.gpu(), call);
    case Pass::WeightGrad:
      return thin_weight_grad(cuda, ThinLayer(call), call.weight);
  }
  unhandled("Pass", call.pass);
}

}  // namespace hem::detail::cuda
