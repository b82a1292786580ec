// Copies and elementwise ops, on arrays of any shape. Threads are numbered in the order of the
// output's memory, and each computes one element. It finds its operands through their strides, which are zero along
// broadcast axes. Where all the arrays of an op are Float32 and suitably aligned, a thread computes a Vec of four
// elements instead.

#include <algorithm>

#include "cuda/src/cuda_backend.hpp"
#include "cuda/src/vectorized.hpp"
#include "framework/src/kernels/offset_calculator.hpp"

namespace hem::detail::cuda {
namespace {

template <class Bits>
void copy_bits(const Gpu& gpu, const Array& out, const Array& in) {
  const Shape order = out.layout();
  const OffsetCalculator to(out, order);
  const OffsetCalculator from(in, order);
  Bits* target = out.data<Bits>();
  const Bits* source = in.data<Bits>();
  launch(gpu, out.numel(), [=] HEM_PORTABLE(int64_t index) { target[to.offset(index)] = source[from.offset(index)]; });
}

using FloatVec = Vec<float, vec_width>;

// An input or the output of an elementwise op, indexed in the order of the output's memory. An input may be a number.
template <class T>
struct MapOperand {
  Elements elements{};  // its data is null for a number
  OffsetCalculator offsets;
  T number = 0;

  HEM_PORTABLE T at(int64_t index) const {
    return elements.data ? elements.template load<T>(offsets.offset(index)) : number;
  }

  // Whether every group of four consecutive indices is either one aligned FloatVec or one value, broadcast.
  bool is_vectorizable() const {
    if (elements.data == nullptr) return true;
    if (elements.dtype != DType::Float32 || offsets.sizes[0] % vec_width != 0 || offsets.strides[0] > 1) return false;
    const auto keeps_alignment = [](int64_t stride) { return stride % vec_width == 0; };
    return offsets.strides[0] == 0 ||
           (is_vec_aligned(elements.data) &&
            std::all_of(offsets.strides + 1, offsets.strides + offsets.rank, keeps_alignment));
  }

  HEM_PORTABLE float* address(int64_t vec_index) const {
    return static_cast<float*>(elements.data) + offsets.offset(vec_index * vec_width);
  }
  HEM_PORTABLE FloatVec load_vec(int64_t vec_index) const {
    if (elements.data == nullptr) return FloatVec::broadcast(number);
    return offsets.strides[0] == 0 ? FloatVec::broadcast(*address(vec_index))
                                   : *reinterpret_cast<const FloatVec*>(address(vec_index));
  }
};

// The op and the dtypes are run-time values, so one kernel serves all of them. Every thread takes the same branches on
// them, so warps do not diverge there.
template <class T>
struct MapKernel {
  MapOp op;
  MapOperand<T> out;
  MapOperand<T> inputs[max_operands];

  HEM_PORTABLE void operator()(int64_t index) const {
    const T values[max_operands] = {inputs[0].at(index), inputs[1].at(index), inputs[2].at(index), inputs[3].at(index)};
    T result = 0;
    with_formula<T>(
        op, [&](const auto& formula) { result = evaluate<T>(formula, [&](int operand) { return values[operand]; }); });
    out.elements.store(out.offsets.offset(index), result);
  }
};

struct VectorizedMapKernel {
  MapKernel<float> map;

  bool is_applicable() const {
    return map.out.is_vectorizable() && std::ranges::all_of(map.inputs, &MapOperand<float>::is_vectorizable);
  }

  HEM_PORTABLE void operator()(int64_t vec_index) const {
    const FloatVec values[max_operands] = {map.inputs[0].load_vec(vec_index), map.inputs[1].load_vec(vec_index),
                                           map.inputs[2].load_vec(vec_index), map.inputs[3].load_vec(vec_index)};
    FloatVec result{};
    with_formula<float>(map.op, [&](const auto& formula) {
      result = FloatVec::from_lanes(
          [&](int lane) { return evaluate<float>(formula, [&](int operand) { return values[operand][lane]; }); });
    });
    *reinterpret_cast<FloatVec*>(map.out.address(vec_index)) = result;
  }
};

}  // namespace

void CudaBackend::copy(const Array& out, const Array& in) {
  with_bits_type(out.dtype, [&]<class Bits>(Bits) { copy_bits<Bits>(gpu_, out, in); });
}

void CudaBackend::map(MapOp op, DType compute, const Array& out, std::initializer_list<Operand> inputs) {
  const Shape order = out.layout();
  with_compute_type(compute, [&]<class T>(T) {
    // A kernel cannot throw, so check here that the op has a formula for T.
    with_formula<T>(op, [](const auto&) {});
    MapKernel<T> kernel{
        .op = op, .out = {.elements = {out.data(), out.dtype}, .offsets = OffsetCalculator(out, order)}, .inputs = {}};
    auto* input = kernel.inputs;
    for (const Operand& operand : inputs) {
      if (operand.array != nullptr) {
        *input++ = {.elements = {operand.array->data(), operand.array->dtype},
                    .offsets = OffsetCalculator(operand.array->expand(out.shape), order)};
      } else {
        (input++)->number = operand.number.to<T>();
      }
    }
    if constexpr (std::is_same_v<T, float>) {
      if (const VectorizedMapKernel vectorized{kernel}; vectorized.is_applicable())
        return launch(gpu_, out.numel() / vec_width, vectorized);
    }
    launch(gpu_, out.numel(), kernel);
  });
}

}  // namespace hem::detail::cuda
