#include <algorithm>

#include "framework/src/cpu/cpu_backend.hpp"
#include "framework/src/cpu/cursor.hpp"
#include "framework/src/cpu/parallel.hpp"
#include "framework/src/cpu/simd/kernels.hpp"

namespace hem::detail::cpu {
namespace {

// Calls `body(begin, end)` on ranges of elements that start on a block's boundary.
template <class Body>
void parallel_for_elements(int64_t count, int64_t element_cost, const Body& body) {
  parallel_for(ceil_div(count, Block::size), Block::size * element_cost,
               [&](int64_t first, int64_t last) { body(first * Block::size, std::min(last * Block::size, count)); });
}

template <class T>
void map_run(MapOp op, T* out, const T* const* inputs, int64_t count) {
  if constexpr (std::is_floating_point_v<T>) {
    kernels<T>().map(op, out, inputs, count);
  } else {
    with_formula<T>(op, [&](const auto& formula) {
      for (int64_t i = 0; i < count; ++i)
        out[i] = evaluate<T>(formula, [&](int operand) { return inputs[operand][i]; });
    });
  }
}

template <class T>
void map_typed(MapOp op, const Array& out, std::initializer_list<Operand> operands) {
  constexpr DType compute = dtype_of<T>();
  const Shape order = out.layout();
  const Cursor target(out, order);
  const Operand* const inputs = operands.begin();
  const int64_t input_count = std::ssize(operands);
  Cursor sources[max_operands];
  for (int i = 0; i < input_count; ++i) {
    const Array* array = inputs[i].array;
    if (array != nullptr)
      sources[i] = array->shape == out.shape ? Cursor(*array, order) : Cursor(array->expand(out.shape), order);
  }
  parallel_for_elements(out.numel(), 1, [&](int64_t first, int64_t last) {
    Block buffers[max_operands];
    Block results;
    const T* values[max_operands] = {};
    for (int i = 0; i < input_count; ++i) {
      if (inputs[i].array != nullptr) continue;
      std::fill_n(buffers[i].as<T>(), std::min(last - first, Block::size), inputs[i].number.to<T>());
      values[i] = buffers[i].as<T>();
    }
    for (int64_t begin = first; begin < last; begin += Block::size) {
      const int64_t count = std::min(last - begin, Block::size);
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

}  // namespace

void CpuBackend::map(MapOp op, DType compute, const Array& out, std::initializer_list<Operand> inputs) {
  with_compute_type(compute, [&]<class T>(T) { map_typed<T>(op, out, inputs); });
}

void CpuBackend::copy(const Array& out, const Array& in) {
  const Shape order = out.layout();
  const Cursor target(out, order);
  const Cursor source(in, order);
  parallel_for_elements(out.numel(), 1, [&](int64_t first, int64_t last) {
    if (std::byte* in_place = target.direct(first, out.dtype)) return source.gather(first, last - first, in_place);
    Block buffer;
    for (int64_t begin = first; begin < last; begin += Block::size) {
      const int64_t count = std::min(last - begin, Block::size);
      target.scatter(begin, count, source.read(begin, count, in.dtype, buffer));
    }
  });
}

void CpuBackend::generate(const Array& out, const Sequence& sequence) {
  constexpr int64_t draw_cost = 16;
  const Elements elements{out.data(), out.dtype};
  parallel_for_elements(out.numel(), draw_cost, [&](int64_t first, int64_t last) {
    for (int64_t index = first; index < last; ++index) sequence.store(elements, index);
  });
}

void CpuBackend::update(const ParameterUpdate& update, const UpdateRule& rule) {
  constexpr int64_t update_cost = 4;
  const double step = ++*update.steps.data<double>();
  with_real_type(update.parameter.dtype, [&]<class T>(T) {
    const UpdateFactors<T> factors(rule, update.rates.data<double>(), step);
    parallel_for_elements(update.parameter.numel(), update_cost, [&](int64_t first, int64_t last) {
      const auto part = [first](const Array& array) { return array.defined() ? array.data<T>() + first : nullptr; };
      kernels<T>().update(part(update.parameter), part(update.grad), part(update.first_moment),
                          part(update.second_moment), last - first, factors);
    });
  });
}

}  // namespace hem::detail::cpu
