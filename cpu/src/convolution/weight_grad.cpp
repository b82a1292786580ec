#include "cpu/src/convolution/weight_grad.hpp"

#include <algorithm>

#include "cpu/src/convolution/algorithms.hpp"
#include "cpu/src/copy.hpp"

namespace hem::detail::cpu {

template <class T>
void sum_weight_grad(T* out, const Plan& plan, int64_t parts, FunctionRef<const WeightBlock<T>&> add) {
  const Convolution& conv = plan.conv;
  const int64_t taps = conv.window.taps();
  const bool is_depthwise = plan.method.algorithm == Algorithm::Depthwise;
  const int64_t groups = is_depthwise ? 1 : conv.groups;
  const int64_t outputs = conv.out_channels / groups;
  const int64_t input_blocks = ceil_div(conv.group_inputs(), plan.block_inputs);
  const int64_t output_blocks = ceil_div(outputs, plan.block_outputs);
  const int64_t blocks = groups * output_blocks * input_blocks;
  const int64_t chunks = std::min(plan.chunks, parts);
  const int64_t pitch =
      plan.method.narrow || is_depthwise ? plan.block_outputs : unaliased_pitch<T>(plan.block_outputs);
  const int64_t size = plan.block_inputs * taps * pitch;

  const auto block_of = [&](int64_t index, int64_t chunk, T* sums) {
    const int64_t input = unravel(index, input_blocks) * plan.block_inputs;
    const int64_t output = unravel(index, output_blocks) * plan.block_outputs;
    return WeightBlock<T>{.first_input = index * conv.group_inputs() + input,
                          .inputs = std::min(plan.block_inputs, conv.group_inputs() - input),
                          .first_output = index * outputs + output,
                          .outputs = std::min(plan.block_outputs, outputs - output),
                          .first_part = parts * chunk / chunks,
                          .last_part = parts * (chunk + 1) / chunks,
                          .sums = sums,
                          .pitch = pitch};
  };
  const auto swapped_corner = [&](const WeightBlock<T>& block) {
    return out + block.first_input * outputs + block.first_output;
  };
  const auto store_rows = [&](const WeightBlock<T>& block, int64_t first, int64_t count) {
    if (plan.method.swapped) {
      return copy_matrix({swapped_corner(block) + first * outputs, outputs, 1}, {block.sums + first * pitch, pitch, 1},
                         count, block.outputs, plan.dtype);
    }
    T* corner = out + block.first_output * conv.fan_in() + block.first_input % conv.group_inputs() * taps;
    kernels<T>().transpose(corner + first, conv.fan_in(), block.sums + first * pitch, pitch, count, block.outputs);
  };

  const bool sums_in_place = plan.method.swapped && chunks == 1;
  const Scratch<T> partial_sums(chunks > 1 ? chunks * blocks * size : 0);
  const int64_t cost =
      size * (conv.window.batch * conv.window.output_pixels() / chunks / multiply_adds_per_element + 1);
  parallel_for(chunks * blocks, cost, [&](int64_t first, int64_t last) {
    const Scratch<T> own_sums(chunks > 1 ? 0 : size);
    for (int64_t task = first; task < last; ++task) {
      WeightBlock<T> block =
          block_of(task % blocks, task / blocks, chunks > 1 ? partial_sums.data() + task * size : own_sums.data());
      if (sums_in_place) {
        block.sums = swapped_corner(block);
        block.pitch = outputs;
      }
      if (!sums_in_place) std::fill_n(block.sums, block.inputs * taps * pitch, T(0));
      add(block);
      if (chunks == 1 && !sums_in_place) store_rows(block, 0, block.inputs * taps);
    }
  });
  if (chunks == 1) return;

  constexpr int64_t band = 32;
  const int64_t bands = ceil_div(plan.block_inputs * taps, band);
  parallel_for(blocks * bands, chunks * band * pitch, [&](int64_t first, int64_t last) {
    for (int64_t task = first; task < last; ++task) {
      const WeightBlock<T> block = block_of(task / bands, 0, partial_sums.data() + task / bands * size);
      const int64_t row = task % bands * band;
      const int64_t rows = std::min(band, block.inputs * taps - row);
      if (rows <= 0) continue;
      T* total = block.sums + row * pitch;
      for (int64_t chunk = 1; chunk < chunks; ++chunk) {
        elementwise_kernels<T>().map(
            MapOp::Add, {.out = total, .inputs = {{total}, {total + chunk * blocks * size}}, .columns = rows * pitch});
      }
      store_rows(block, row, rows);
    }
  });
}

template void sum_weight_grad(float*, const Plan&, int64_t, FunctionRef<const WeightBlock<float>&>);
template void sum_weight_grad(double*, const Plan&, int64_t, FunctionRef<const WeightBlock<double>&>);

}  // namespace hem::detail::cpu
