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

using Floats = Pack<float, pack_width>;

// An operand or a result, in the order of the result's memory.
template <class T>
struct Walked {
  Elements elements{};  // no data for a number
  OffsetCalculator walk;
  T number = 0;

  HEM_PORTABLE T at(int64_t index) const {
    return elements.data ? elements.template load<T>(walk.offset(index)) : number;
  }

  // Whether each four places in a row are one aligned pack of floats, or else one float.
  bool has_packs() const {
    if (elements.data == nullptr) return true;
    if (elements.dtype != DType::Float32 || walk.sizes[0] % pack_width != 0 || walk.strides[0] > 1) return false;
    const auto keeps_alignment = [](int64_t stride) { return stride % pack_width == 0; };
    return walk.strides[0] == 0 ||
           (is_pack_aligned(elements.data) && std::all_of(walk.strides + 1, walk.strides + walk.rank, keeps_alignment));
  }

  HEM_PORTABLE float* address(int64_t pack) const {
    return static_cast<float*>(elements.data) + walk.offset(pack * pack_width);
  }
  HEM_PORTABLE Floats pack_at(int64_t pack) const {
    if (elements.data == nullptr) return Floats::all(number);
    return walk.strides[0] == 0 ? Floats::all(*address(pack)) : *reinterpret_cast<const Floats*>(address(pack));
  }
};

// All threads take the same branch on the op and the dtypes, so one kernel serves them all.
template <class T>
struct MapKernel {
  MapOp op;
  Walked<T> out;
  Walked<T> inputs[max_operands];

  HEM_PORTABLE void operator()(int64_t index) const {
    const T values[max_operands] = {inputs[0].at(index), inputs[1].at(index), inputs[2].at(index)};
    T result = 0;
    with_formula<T>(
        op, [&](const auto& formula) { result = evaluate<T>(formula, [&](int operand) { return values[operand]; }); });
    out.elements.store(out.walk.offset(index), result);
  }
};

struct PackedMapKernel {
  MapKernel<float> map;

  bool applies() const { return map.out.has_packs() && std::ranges::all_of(map.inputs, &Walked<float>::has_packs); }

  HEM_PORTABLE void operator()(int64_t pack) const {
    const Floats values[max_operands] = {map.inputs[0].pack_at(pack), map.inputs[1].pack_at(pack),
                                         map.inputs[2].pack_at(pack)};
    Floats result{};
    with_formula<float>(map.op, [&](const auto& formula) {
      result = Floats::from(
          [&](int lane) { return evaluate<float>(formula, [&](int operand) { return values[operand][lane]; }); });
    });
    *reinterpret_cast<Floats*>(map.out.address(pack)) = result;
  }
};

}  // namespace

void CudaBackend::copy(const Array& out, const Array& in) {
  with_bits_type(out.dtype, [&]<class Bits>(Bits) { copy_bits<Bits>(gpu_, out, in); });
}

void CudaBackend::map(MapOp op, DType compute, const Array& out, std::initializer_list<Operand> inputs) {
  const Shape order = out.layout();
  with_compute_type(compute, [&]<class T>(T) {
    with_formula<T>(op, [](const auto&) {});  // throws for an op without a formula, which the kernel could not
    MapKernel<T> kernel{op, {{out.data(), out.dtype}, OffsetCalculator(out, order)}, {}};
    auto* input = kernel.inputs;
    for (const Operand& operand : inputs) {
      if (operand.array != nullptr) {
        *input++ = {{operand.array->data(), operand.array->dtype},
                    OffsetCalculator(operand.array->expand(out.shape), order)};
      } else {
        (input++)->number = operand.number.to<T>();
      }
    }
    if constexpr (std::is_same_v<T, float>) {
      if (const PackedMapKernel packed{kernel}; packed.applies()) return launch(gpu_, out.numel() / pack_width, packed);
    }
    launch(gpu_, out.numel(), kernel);
  });
}

void CudaBackend::generate(const Array& out, const Sequence& sequence) {
  const Elements elements{out.data(), out.dtype};
  launch(gpu_, out.numel(), [=] HEM_PORTABLE(int64_t index) { sequence.store(elements, index); });
}

}  // namespace hem::detail::cuda
