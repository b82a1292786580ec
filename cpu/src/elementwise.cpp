// Elementwise ops and copies, on arrays of any shape, strides and dtype. An op walks all of its
// arrays in the output's memory order, through FlatViews, a few hundred elements at a time. An operand that is dense
// and of the compute type is used in place; any other passes through a small buffer. So each op needs only one kernel,
// for contiguous elements.

#include <algorithm>

#include "cpu/src/cpu_backend.hpp"
#include "cpu/src/flat_view.hpp"
#include "cpu/src/simd/elementwise_kernels.hpp"
#include "framework/src/threads.hpp"

namespace hem::detail::cpu {
namespace {

template <class T>
void map_run(MapOp op, T* out, const T* const* inputs, int64_t count) {
  if constexpr (std::is_floating_point_v<T>) {
    elementwise_kernels<T>().map(op, out, inputs, count);
  } else {
    with_formula<T>(op, [&](const auto& formula) {
      for (int64_t i = 0; i < count; ++i)
        out[i] = evaluate<T>(formula, [&](int operand) { return inputs[operand][i]; });
    });
  }
}

// A shortcut for a small op on contiguous arrays of the compute type, which costs less than setting up FlatViews would.
// Returns false, with nothing written, for any other op.
template <class T>
bool map_small(MapOp op, const Array& out, std::initializer_list<Operand> operands) {
  const int64_t count = out.numel();
  if (count > ElementBuffer::capacity || out.dtype != dtype_of<T>() || !out.is_contiguous()) return false;
  ElementBuffer numbers[max_operands];
  const T* values[max_operands] = {};
  int next = 0;
  for (const auto& [array, number] : operands) {
    if (array == nullptr) {
      std::fill_n(numbers[next].as<T>(), count, number.template to<T>());
    } else if (array->dtype != out.dtype || array->numel() != count || !array->is_contiguous()) {
      return false;
    }
    values[next] = array != nullptr ? array->template data<T>() : numbers[next].as<T>();
    ++next;
  }
  map_run(op, out.data<T>(), values, count);
  return true;
}

template <class T>
void map_typed(MapOp op, const Array& out, std::initializer_list<Operand> operands) {
  constexpr DType compute = dtype_of<T>();
  const Shape order = out.layout();
  const FlatView target(out, order);
  const Operand* const inputs = operands.begin();
  const int64_t input_count = std::ssize(operands);
  FlatView sources[max_operands];
  for (int i = 0; i < input_count; ++i) {
    const Array* array = inputs[i].array;
    if (array != nullptr)
      sources[i] = array->shape == out.shape ? FlatView(*array, order) : FlatView(array->expand(out.shape), order);
  }
  parallel_for_elements(out.numel(), 1, [&](int64_t first, int64_t last) {
    ElementBuffer buffers[max_operands];
    ElementBuffer results;
    const T* values[max_operands] = {};
    for (int i = 0; i < input_count; ++i) {
      if (inputs[i].array != nullptr) continue;
      std::fill_n(buffers[i].as<T>(), std::min(last - first, ElementBuffer::capacity), inputs[i].number.to<T>());
      values[i] = buffers[i].as<T>();
    }
    for (int64_t begin = first; begin < last; begin += ElementBuffer::capacity) {
      const int64_t count = std::min(last - begin, ElementBuffer::capacity);
      for (int i = 0; i < input_count; ++i) {
        if (inputs[i].array != nullptr)
          values[i] = reinterpret_cast<const T*>(sources[i].read(begin, count, compute, buffers[i]));
      }
      std::byte* in_place = target.direct(begin, compute);
      map_run(op, in_place ? reinterpret_cast<T*>(in_place) : results.as<T>(), values, count);
      if (in_place == nullptr) target.write(begin, count, compute, results.bytes);
    }
  });
}

// A shortcut for a copy that swaps two axes, as between row-major and channels-last. Returns false, with nothing
// written, for any other copy.
template <class T>
bool copy_transposed(const Array& out, const Array& in, const Shape& order) {
  const OffsetCalculator walk(in, order);
  if (walk.rank < 2 || walk.rank > 3 || walk.strides[1] != 1 || !out.is_dense(order)) return false;
  constexpr int64_t task_columns = 256;
  const int64_t rows = walk.sizes[0];
  const int64_t columns = walk.sizes[1];
  const int64_t tasks = ceil_div(columns, task_columns);
  parallel_for(out.numel() / (rows * columns) * tasks, rows * std::min(columns, task_columns),
               [&](int64_t first, int64_t last) {
                 for (int64_t task = first; task < last; ++task) {
                   int64_t matrix = task;
                   const int64_t column = unravel(matrix, tasks) * task_columns;
                   const int64_t start = (matrix * columns + column) * rows;
                   kernels<T>().transpose(out.data<T>() + start, rows, in.data<T>() + walk.offset(start),
                                          walk.strides[0], rows, std::min(task_columns, columns - column));
                 }
               });
  return true;
}

}  // namespace

void CpuBackend::map(MapOp op, DType compute, const Array& out, std::initializer_list<Operand> inputs) {
  with_compute_type(compute, [&]<class T>(T) {
    if (!map_small<T>(op, out, inputs)) map_typed<T>(op, out, inputs);
  });
}

void CpuBackend::copy(const Array& out, const Array& in) {
  if (out.numel() == 0) return;
  const Shape order = out.layout();
  if (out.dtype == DType::Float32 && copy_transposed<float>(out, in, order)) return;
  if (out.dtype == DType::Float64 && copy_transposed<double>(out, in, order)) return;
  const FlatView target(out, order);
  const FlatView source(in, order);
  parallel_for_elements(out.numel(), 1, [&](int64_t first, int64_t last) {
    if (std::byte* in_place = target.direct(first, out.dtype)) return source.gather(first, last - first, in_place);
    ElementBuffer buffer;
    for (int64_t begin = first; begin < last; begin += ElementBuffer::capacity) {
      const int64_t count = std::min(last - begin, ElementBuffer::capacity);
      target.scatter(begin, count, source.read(begin, count, in.dtype, buffer));
    }
  });
}

}  // namespace hem::detail::cpu
