// Copies between arrays of any strides. A thread copies a quad along the output's fastest axis. Where the input's
// fastest axis is another one, a block instead turns a tile of those two in shared memory, so that it reads along one
// and writes along the other.

#include <bit>
#include <cstdlib>

#include "cuda/src/cuda_backend.hpp"
#include "cuda/src/occupancy.hpp"
#include "cuda/src/walk.hpp"

namespace hem::detail::cuda {
namespace {

enum Side : std::uint8_t { To, From };
using CopyWalk = Walk<2>;

template <class Bits, class AnyWalk>
struct CopyKernel {
  HEM_DEVICE void operator()(int64_t index) const {
    const auto stop = walk.template stop<vec_width>(index);
    store_quad(out + stop.offsets[To], load_quad(in + stop.offsets[From], stop.count, walk.stride(From)), stop.count,
               walk.stride(To));
  }

  Bits* out;
  const Bits* in;
  AnyWalk walk;
};

// The output's rows run along the walk's first axis, and the input's rows are the output's columns.
struct Transposition {
  static constexpr int tile_elements = 2048;

  // It pays if that other axis exists, and has enough elements with the first to keep a block busy.
  static std::optional<Transposition> of(CopyWalk walk) {
    const auto step = [](const CopyWalk::Axis& axis) {
      return axis.strides[From] == 0 ? INT64_MAX : std::abs(axis.strides[From]);
    };
    auto* fastest = std::ranges::min_element(walk.axes, walk.axes + walk.rank, {}, step);
    if (fastest == walk.axes || walk.stride(From) == 0 || walk.axes[0].size * fastest->size < block_size)
      return std::nullopt;
    const CopyWalk::Axis across = walk.axes[0];
    const CopyWalk::Axis down = *fastest;
    // A tile is about square, unless one of the axes is short.
    constexpr int side = 32;
    const int height = power_of_two_for(down.size, tile_elements / power_of_two_for(across.size, 2 * side));
    const int width = tile_elements / height;
    // The walk now leads from tile to tile.
    walk.axes[0] = {ceil_div(across.size, width), {across.strides[To] * width, across.strides[From] * width}};
    *fastest = {ceil_div(down.size, height), {down.strides[To] * height, down.strides[From] * height}};
    std::rotate(walk.axes + 1, fastest, fastest + 1);
    return Transposition{.across = across, .down = down, .width = width, .height = height, .tiles = walk};
  }

  CopyWalk::Axis across;
  CopyWalk::Axis down;
  int width;  // of a tile; both are powers of two
  int height;
  CopyWalk tiles;
};

template <class Bits>
struct TransposeKernel {
  static constexpr int per_thread = Transposition::tile_elements / block_size;

  HEM_DEVICE void operator()(const Block& block) const {
    const auto corner = plan.tiles.stop<1>(block.index());
    int64_t rest = block.index();
    const int columns = extent(plan.across.size, unravel(rest, plan.tiles.axes[0].size), plan.width);
    const int rows = extent(plan.down.size, unravel(rest, plan.tiles.axes[1].size), plan.height);

    // A gap after each row, or after 2^5 elements of short ones, spreads a column over the banks.
    HEM_SHARED Bits tile[Transposition::tile_elements + Transposition::tile_elements / warp_size];
    const auto slot = [&](int row, int column) {
      const int place = row * plan.width + column;
      return place + (place >> greater(width_bits, 5));
    };
    block.step([&](int thread) {
      for_each_place(thread, height_bits, [&](int row, int column) {
        if (row < rows && column < columns)
          tile[slot(row, column)] =
              in[corner.offsets[From] + row * plan.down.strides[From] + column * plan.across.strides[From]];
      });
    });
    block.step([&](int thread) {
      for_each_place(thread, width_bits, [&](int column, int row) {
        if (row < rows && column < columns)
          out[corner.offsets[To] + row * plan.down.strides[To] + column * plan.across.strides[To]] =
              tile[slot(row, column)];
      });
    });
  }

  HEM_DEVICE static int extent(int64_t size, int64_t tile, int side) {
    return static_cast<int>(lesser<int64_t>(size - tile * side, side));
  }

  // Calls `visit(fast, slow)` for a thread's places in a tile whose fast side has 2^bits elements.
  template <class Visit>
  HEM_DEVICE static void for_each_place(int thread, int bits, const Visit& visit) {
    HEM_UNROLL
    for (int round = 0; round < per_thread; ++round) {
      const int place = round * static_cast<int>(block_size) + thread;
      visit(place & ((1 << bits) - 1), place >> bits);
    }
  }

  Bits* out;
  const Bits* in;
  Transposition plan;
  int width_bits = std::countr_zero(static_cast<unsigned>(plan.width));
  int height_bits = std::countr_zero(static_cast<unsigned>(plan.height));
};

}  // namespace

void CudaBackend::copy(const Array& out, const Array& in) {
  if (out.numel() == 0) return;
  const CopyWalk walk(out.shape, out.layout(), {&out.strides, &in.strides});
  with_bits_type(out.dtype, [&]<class Bits>(Bits) {
    if (const std::optional<Transposition> plan = Transposition::of(walk))
      return launch_blocks(gpu_, plan->tiles.stops(1), TransposeKernel<Bits>{out.data<Bits>(), in.data<Bits>(), *plan});
    with_small_walk(walk, [&]<class AnyWalk>(const AnyWalk& small) {
      launch(gpu_, small.stops(vec_width), CopyKernel<Bits, AnyWalk>{out.data<Bits>(), in.data<Bits>(), small});
    });
  });
}

}  // namespace hem::detail::cuda
