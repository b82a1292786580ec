// The weight gradient of a thin layer: a few sums, each over all the output pixels of the batch. A thread keeps those
// of one tap and one quad, for all the thin channels, over its share of the pixels. A reduction then adds the shares.
// The split depends on the shapes alone.
//
// The (tap, quad) pairs are cut into slices that fit a block, and the pixels into spans. A block takes one of each, and
// has as many teams as the slice fits into it, which take turns at the pixels. It goes through its span tile by tile,
// and first notes where each tap of each pixel reads, since that costs more than the products of a thread.

#include <algorithm>
#include <bit>

#include "cuda/src/convolution/thin_layer.hpp"

namespace hem::detail::cuda {
namespace {

constexpr int max_tile_sources = 2048;

struct Split {
  explicit Split(const ThinLayer& layer)
      : pairs(layer.taps * layer.wide.quads),
        slices(static_cast<int>(ceil_div(pairs, block_size))),
        slice(static_cast<int>(ceil_div(pairs, slices))),
        teams(static_cast<int>(block_size) / slice),
        slice_taps(lesser(layer.taps, slice / layer.wide.quads + 2)),
        tile(static_cast<int>(std::bit_floor(lesser<unsigned>(max_tile_sources / slice_taps, block_size)))),
        pixels(layer.batch * (layer.has_thin_input ? layer.wide.pixels : layer.thin.pixels)) {
    // More blocks than two for each multiprocessor hide more latency, but are worth their shares only for longer sums.
    const int64_t turns = ceil_div(pixels, teams) * slices;
    span = teams * greater(std::clamp<int64_t>(turns / (2 * multiprocessors), 1, 16), ceil_div(turns, filling_blocks));
    spans = ceil_div(pixels, span);
  }

  int pairs;
  int slices;
  int slice;
  int teams;
  int slice_taps;  // the most that a slice touches
  int tile;        // a power of two
  int64_t pixels;
  int64_t span = 0;
  int64_t spans = 0;
};

template <bool HasThinInput>
struct WeightGradKernel {
  struct Sums {
    Quad<float> of[max_thin_channels];
  };

  ThinLayer layer;
  Split split;
  float* shares;  // (spans, teams, taps, thin channels, wide channels)

  HEM_DEVICE void operator()(const Block& block) const {
    // For each pixel of the tile, its offset in the output, and that in the input under each tap: -1 for the fill.
    HEM_SHARED int64_t outputs[block_size];
    HEM_SHARED int64_t sources[max_tile_sources];
    const int quads = layer.wide.quads;
    int64_t span = block.index();
    const int first_pair = static_cast<int>(unravel(span, split.slices)) * split.slice;
    const int first_tap = first_pair / quads;
    const int taps = lesser(split.slice_taps, layer.taps - first_tap);
    const int64_t end = lesser((span + 1) * split.span, split.pixels);
    const auto for_each_worker = [&](const auto& work) {
      block.step([&](int thread) {
        const int team = thread / split.slice;
        const int pair = first_pair + thread % split.slice;
        if (team < split.teams && pair < split.pairs) work(thread, team, pair / quads, pair % quads);
      });
    };

    PerThread<Sums> sums;
    block.step([&](int thread) { sums[thread] = {}; });
    for (int64_t first = span * split.span; first < end; first += split.tile) {
      const auto count = static_cast<int>(lesser<int64_t>(split.tile, end - first));
      block.step([&](int thread) {
        const int slot = thread % split.tile;
        if (slot >= count) return;
        int64_t image = first + slot;
        const auto pixel = static_cast<int>(unravel(image, HasThinInput ? layer.wide.pixels : layer.thin.pixels));
        if (thread == slot) outputs[slot] = offset<!HasThinInput>(image, pixel);
        const SmallWindow::Point output = layer.window.output_at(pixel);
        for (int tap = thread / split.tile; tap < taps; tap += static_cast<int>(block_size) / split.tile) {
          const int source = layer.window.source(output, first_tap + tap);
          sources[slot * taps + tap] = source < 0 ? -1 : offset<HasThinInput>(image, source);
        }
      });
      for_each_worker([&](int thread, int team, int tap, int quad) {
        for (int slot = team; slot < count; slot += split.teams)
          add_products(sums[thread], outputs[slot], sources[slot * taps + tap - first_tap], quad);
      });
    }
    for_each_worker([&](int thread, int team, int tap, int quad) {
      const int64_t row = ((span * split.teams + team) * layer.taps + tap) * layer.thin.channels;
      layer.thin.for_each_channel([&](int channel) {
        layer.wide.store(shares + (row + channel) * layer.wide.channels, quad, sums[thread].of[channel]);
      });
    });
  }

  template <bool IsThin>
  HEM_PORTABLE int64_t offset(int64_t image, int pixel) const {
    return IsThin ? layer.thin.offset(image, pixel) : layer.wide.offset(image, pixel);
  }

  HEM_PORTABLE void add_products(Sums& sums, int64_t output, int64_t source, int quad) const {
    const ThinSide& thin = layer.thin;
    const WideSide& wide = layer.wide;
    const int64_t thin_at = HasThinInput ? source : output;
    const int64_t wide_at = HasThinInput ? output : source;
    const Quad<float> values =
        !HasThinInput && source < 0 ? wide.filled(quad, layer.fill) : wide.load(wide.data + wide_at, quad);
    thin.for_each_channel([&](int channel) {
      add_scaled(sums.of[channel], values,
                 HasThinInput && source < 0 ? layer.fill : thin.data[thin_at + int64_t{channel} * thin.channel_stride]);
    });
  }
};

}  // namespace

void thin_weight_grad(CudaBackend& cuda, const ThinLayer& layer, const Array& out) {
  const Split split(layer);
  const Array shares =
      out.empty_like({split.spans * split.teams, layer.taps, layer.thin.channels, layer.wide.channels});
  const int64_t blocks = split.spans * split.slices;
  if (layer.has_thin_input) {
    launch_blocks(cuda.gpu(), blocks, WeightGradKernel<true>{layer, split, shares.data<float>()});
  } else {
    launch_blocks(cuda.gpu(), blocks, WeightGradKernel<false>{layer, split, shares.data<float>()});
  }
  const Array sums = out.permute(channels_last(out.rank())).reshaped({1, out.shape[0], layer.taps, out.shape[1]});
  cuda.reduce(ReduceOp::Sum, sums, shares.permute(layer.has_thin_input ? Shape{0, 3, 1, 2} : Shape{0, 2, 1, 3}));
}

}  // namespace hem::detail::cuda
