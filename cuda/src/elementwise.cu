// Elementwise ops, on arrays of any shape. Threads are numbered in the order of the output's memory. Each finds its
// operands through their strides, which are zero along broadcast axes, and computes a quad of floats or one wider
// value.

#include "cuda/src/cuda_backend.hpp"
#include "cuda/src/walk.hpp"

namespace hem::detail::cuda {
namespace {

// An input or the output of an op that computes in T. An input may be a number.
template <class T>
struct MapOperand {
  static constexpr bool takes_quads = std::is_same_v<T, float>;
  using Values = Vec<T, takes_quads ? vec_width : 1>;

  HEM_PORTABLE Values load(int64_t offset, int count, int64_t stride) const {
    if (data == nullptr) return Values::broadcast(number);
    if constexpr (takes_quads) {
      if (dtype == DType::Float32) return load_quad(static_cast<const float*>(data) + offset, count, stride);
    }
    return with_stored_type(dtype, [&](auto stored) {
      const auto* first = static_cast<const decltype(stored)*>(data) + offset;
      return Values::from_lanes([&](int lane) { return convert<T>(first[lesser(lane, count - 1) * stride]); });
    });
  }

  HEM_PORTABLE void store(int64_t offset, Values values, int count, int64_t stride) const {
    if constexpr (takes_quads) {
      with_stored_type(dtype, [&](auto stored) {
        using Stored = decltype(stored);
        store_quad(static_cast<Stored*>(data) + offset,
                   Quad<Stored>::from_lanes([&](int lane) { return convert<Stored>(values[lane]); }), count, stride);
      });
    } else {
      Elements{data, dtype}.store(offset, values[0]);
    }
  }

  void* data = nullptr;
  DType dtype = DType::Float32;
  T number = 0;
};

// The op and the dtypes are run-time values, so one kernel serves all of them. Every thread takes the same branches on
// them, so warps do not diverge there. In the walk, the output comes after the inputs.
template <class T, class OperandWalk>
struct MapKernel {
  using Values = typename MapOperand<T>::Values;

  HEM_DEVICE void operator()(int64_t index) const {
    const auto stop = walk.template stop<Values::width>(index);
    Values values[max_operands];
    HEM_UNROLL
    for (int input = 0; input < max_operands; ++input)
      values[input] = operands[input].load(stop.offsets[input], stop.count, walk.stride(input));
    Values result{};
    with_formula<T>(op, [&](const auto& formula) {
      result = Values::from_lanes(
          [&](int lane) { return evaluate<T>(formula, [&](int input) { return values[input][lane]; }); });
    });
    operands[max_operands].store(stop.offsets[max_operands], result, stop.count, walk.stride(max_operands));
  }

  MapOp op;
  std::array<MapOperand<T>, max_operands + 1> operands;
  OperandWalk walk;
};

}  // namespace

void CudaBackend::map(MapOp op, DType compute, const Array& out, std::initializer_list<Operand> inputs) {
  with_compute_type(compute, [&]<class T>(T) {
    // A kernel cannot throw, so check here that the op has a formula for T.
    with_formula<T>(op, [](const auto&) {});
    std::array<MapOperand<T>, max_operands + 1> operands;
    std::array<Shape, max_operands> broadcast_strides;
    std::array<const Shape*, max_operands + 1> strides{};
    for (std::size_t input = 0; input < inputs.size(); ++input) {
      const auto& [array, number] = inputs.begin()[input];
      if (array == nullptr) {
        operands[input].number = number.template to<T>();
      } else {
        operands[input] = {array->data(), array->dtype};
        broadcast_strides[input] = array->expand(out.shape).strides;
        strides[input] = &broadcast_strides[input];
      }
    }
    operands.back() = {out.data(), out.dtype};
    strides.back() = &out.strides;
    with_small_walk(
        Walk<max_operands + 1>(out.shape, out.layout(), strides), [&]<class OperandWalk>(const OperandWalk& walk) {
          launch(gpu_, walk.stops(MapOperand<T>::Values::width), MapKernel<T, OperandWalk>{op, operands, walk});
        });
  });
}

}  // namespace hem::detail::cuda
