// Batched matrix multiplication, (batch, M, K) times (batch, K, N), with any strides. A task computes one block of the
// result. It walks along K in slabs that fit the cache, packs each slab of B, and runs the GEMM kernel on that and on
// A, which is read in place.

#include <algorithm>
#include <hem/cpu.hpp>

#include "cpu/src/bfloat16.hpp"
#include "cpu/src/convolution/plan.hpp"
#include "cpu/src/cpu_backend.hpp"
#include "cpu/src/simd/kernels.hpp"
#include "framework/src/profiling.hpp"
#include "framework/src/threads.hpp"

namespace hem::detail::cpu {
namespace {

constexpr int64_t most_block_rows = 192;

// The part of the result that a task makes, and the depth of its slabs. The order of the sums depends on that depth
// alone, so the width may follow the number of threads.
struct Blocks {
  int64_t rows;
  int64_t columns;
  int64_t depth;
};

Blocks blocks_for(const Shape& result, int64_t depth, int64_t panel_width) {
  constexpr int64_t slab_elements = 64 << 10;
  constexpr int64_t most_columns = 1024;
  // With few rows, reading B takes the time, and with a short sum, writing the result does. Both go faster in long
  // pieces of fewer rows.
  const bool has_few_rows = result[1] < 8;
  const bool is_short = depth <= 32;
  const int64_t slab_depth = std::min<int64_t>(depth, has_few_rows ? 64 : 256);
  const int64_t rows = is_short ? most_block_rows / 4 : most_block_rows;
  const int64_t tasks = int64_t{has_few_rows ? 1 : 8} * get_num_threads();
  const int64_t parts = std::max(ceil_div(result[2], std::min(slab_elements / slab_depth, most_columns)),
                                 ceil_div(tasks, result[0] * ceil_div(result[1], rows)));
  return {.rows = rows, .columns = round_up(ceil_div(result[2], parts), panel_width), .depth = slab_depth};
}

// For an N of less than a vector, with both operands contiguous along K, packing does not pay: each result is a dot
// product of a row of `many` and a column of `few`. A small M is handled as the transposed product. A long product is
// taken in slabs, which are added in double.
template <class T>
void narrow_matmul(const Array& out, const Array& many, const Array& few) {
  constexpr int64_t task_rows = 8;
  const int64_t slab_depth = 256 * kernels<T>().lanes;  // the error grows with the terms in each lane
  const int64_t rows = many.shape[1];
  const int64_t depth = many.shape[2];
  const int64_t columns = few.shape[2];
  const int64_t tasks = ceil_div(rows, task_rows);
  parallel_for(out.shape[0] * tasks, task_rows * depth, [&](int64_t first, int64_t last) {
    int64_t sources[task_rows];
    int64_t targets[task_rows];
    for (int64_t task = first; task < last; ++task) {
      int64_t batch = task;
      const int64_t row = unravel(batch, tasks) * task_rows;
      const int64_t row_count = std::min(task_rows, rows - row);
      for (int64_t i = 0; i < task_rows; ++i) {
        sources[i] = batch * many.strides[0] + (row + i) * many.strides[1];
        targets[i] = batch * out.strides[0] + (row + i) * out.strides[1];
      }
      const auto multiply_slab = [&](int64_t k) {
        const Tap slab{k, 0};
        kernels<T>().narrow_gemm(
            {.rows = {.sources = sources, .targets = targets, .count = row_count, .taps = &slab, .tap_count = 1},
             .a = many.data<T>(),
             .k_per_tap = std::min(slab_depth, depth - k),
             .a_step = 1,
             .b = few.data<T>() + batch * few.strides[0] + k,
             .panel_width = 1,
             .panel_size = few.strides[2],
             .n = columns,
             .c = out.data<T>()},
            out.strides[2]);
      };
      if (depth <= slab_depth) {
        multiply_slab(0);
        continue;
      }
      double totals[task_rows][max_lanes] = {};
      for (int64_t k = 0; k < depth; k += slab_depth) {
        multiply_slab(k);
        for (int64_t i = 0; i < row_count; ++i) {
          T* results = out.data<T>() + targets[i];
          for (int64_t column = 0; column < columns; ++column) {
            totals[i][column] += results[column * out.strides[2]];
            results[column * out.strides[2]] = static_cast<T>(totals[i][column]);
          }
        }
      }
    }
  });
}

template <class T>
void blocked_matmul(const Array& out, const Array& a, const Array& b, Factors factors = Factors::Plain) {
  const RealKernels<T>& simd = kernels<T>();
  const int64_t rows = a.shape[1];
  const int64_t depth = a.shape[2];
  const int64_t columns = b.shape[2];
  if (factors == Factors::Plain && a.strides[2] == 1 && b.strides[1] == 1 && depth >= 2 * simd.lanes &&
      std::min(rows, columns) < simd.lanes) {
    const Shape transposed{0, 2, 1};
    return columns <= rows ? narrow_matmul<T>(out, a, b)
                           : narrow_matmul<T>(out.permute(transposed), b.permute(transposed), a.permute(transposed));
  }
  const int64_t panel_width = panel_width_for<T>(columns);
  const Blocks block = blocks_for(out.shape, depth, panel_width);
  const int64_t row_blocks = ceil_div(rows, block.rows);
  const int64_t column_blocks = ceil_div(columns, block.columns);
  const int64_t panel_size = block.depth * panel_width;
  const int64_t cost = std::min(rows, block.rows) * std::min(columns, block.columns) * (depth + 16) / 16 + depth;

  parallel_for(out.shape[0] * row_blocks * column_blocks, cost, [&](int64_t first, int64_t last) {
    const Scratch<T> panels(block.depth * block.columns);
    int64_t sources[most_block_rows];
    int64_t targets[most_block_rows];
    for (int64_t task = first; task < last; ++task) {
      int64_t batch = task;
      const int64_t row = unravel(batch, row_blocks) * block.rows;
      const int64_t column = unravel(batch, column_blocks) * block.columns;
      const bool is_packed = depth == block.depth && task > first && row > 0;  // by the task before
      const int64_t row_count = std::min(block.rows, rows - row);
      const int64_t column_count = std::min(block.columns, columns - column);
      for (int64_t i = 0; i < row_count; ++i) {
        sources[i] = batch * a.strides[0] + (row + i) * a.strides[1];
        targets[i] = (batch * rows + row + i) * columns + column;
      }
      for (int64_t k = 0; k < depth; k += block.depth) {
        const int64_t slab_depth = std::min(block.depth, depth - k);
        if (!is_packed)
          simd.pack(panels.data(), panel_width, panel_size,
                    b.data<T>() + batch * b.strides[0] + k * b.strides[1] + column * b.strides[2], slab_depth,
                    b.strides[1], column_count, b.strides[2]);
        const Tap slab{k * a.strides[2], 0};
        simd.gemm({.rows = {.sources = sources, .targets = targets, .count = row_count, .taps = &slab, .tap_count = 1},
                   .a = a.data<T>(),
                   .k_per_tap = slab_depth,
                   .a_step = a.strides[2],
                   .b = panels.data(),
                   .panel_width = panel_width,
                   .panel_size = panel_size,
                   .n = column_count,
                   .c = out.data<T>(),
                   .accumulate = k > 0,
                   .factors = factors});
      }
    }
  });
}

// Each element that is rounded must serve enough products to repay that pass.
bool suits_bfloat16(const Array& a, const Array& b) {
  constexpr int64_t least_side = 96;
  if (a.dtype != DType::Float32 || !hem::cpu::settings().bfloat16_products) return false;
  const bool is_large = std::min(a.shape[1], b.shape[2]) >= least_side && a.shape[2] >= least_side / 3;
  return (bfloat16_units() == Bfloat16Units::Fast && is_large) || ForcedMethod::is("bfloat16 GEMM");
}

// Pairs the terms of the sums, which run along `axis`, and keeps the matrices' layout.
Array terms_in_pairs(const Array& matrices, int64_t axis) {
  const Shape layout = matrices.strides[1] < matrices.strides[2] ? Shape{0, 2, 1} : row_major(3);
  Shape shape = matrices.shape;
  shape[axis] = ceil_div(shape[axis], int64_t{2});
  const Array pairs = paired(dense(matrices, layout), matrices.split(axis, layout));
  return pairs.reshaped({shape[0], shape[layout[1]], shape[layout[2]]}).permute(layout);
}

// A Linear layer's weight gradient over many rows is that of a convolution with one tap, which splits the long sum
// among the threads.
bool is_weight_grad(const Array& a, const Array& b) {
  constexpr int64_t least_depth = 1024;
  return a.shape[0] == 1 && a.shape[2] >= least_depth && std::min(a.shape[1], b.shape[2]) >= max_lanes &&
         a.is_dense({0, 2, 1}) && b.is_dense(row_major(3));
}

}  // namespace

void CpuBackend::matmul(const Array& out, const Array& a, const Array& b) {
  if (is_weight_grad(a, b)) {
    const Convolution conv{.window = {.batch = a.shape[2], .channels = b.shape[2]}, .out_channels = a.shape[1]};
    return convolve_weight_grad(out, /*grad=*/a, /*in=*/b, conv);
  }
  const bool is_paired = suits_bfloat16(a, b);
  Profiling::report(is_paired ? "bfloat16 GEMM" : "GEMM",
                    static_cast<double>(out.numel()) * static_cast<double>(a.shape[2]), out.dtype);
  if (is_paired) return blocked_matmul<float>(out, terms_in_pairs(a, 2), terms_in_pairs(b, 1), pair_factors());
  with_real_type(out.dtype, [&]<class T>(T) { blocked_matmul<T>(out, a, b); });
}

}  // namespace hem::detail::cpu
