#include <launch.hpp>

#include "cuda/src/cuda_backend.hpp"
#include "framework/src/kernels/walk.hpp"

namespace hem::detail::cuda {
namespace {

template <class Bits>
void copy_bits(const Gpu& gpu, const Array& out, const Array& in) {
  const Shape order = out.layout();
  const Walk to(out, order);
  const Walk from(in, order);
  Bits* target = out.data<Bits>();
  const Bits* source = in.data<Bits>();
  launch(gpu, out.numel(), [=] HEM_PORTABLE(int64_t index) { target[to.offset(index)] = source[from.offset(index)]; });
}

// All threads take the same branch on the op and the dtypes, so one kernel serves them all.
template <class T>
struct MapKernel {
  struct Input {
    Elements elements{};  // no data for a number
    Walk walk;
    T number = 0;

    HEM_PORTABLE T at(int64_t index) const {
      return elements.data ? elements.template load<T>(walk.offset(index)) : number;
    }
  };

  MapOp op;
  Elements out;
  Walk walk;
  Input inputs[max_operands];

  HEM_PORTABLE void operator()(int64_t index) const {
    const T values[max_operands] = {inputs[0].at(index), inputs[1].at(index), inputs[2].at(index)};
    const T result = with_formula<T>(
        op, [&](const auto& formula) { return evaluate<T>(formula, [&](int operand) { return values[operand]; }); });
    out.store(walk.offset(index), result);
  }
};

template <class T>
struct PlainAccess {
  HEM_PORTABLE T load(const T* from) const { return *from; }
  HEM_PORTABLE void store(T* to, T value) const { *to = value; }
};

template <class T>
void update_parameter(const Gpu& gpu, const Fault* fault, const ParameterUpdate& update, const UpdateRule& rule) {
  const Storage room(sizeof(UpdateFactors<T>), update.parameter.device());
  auto* factors = reinterpret_cast<UpdateFactors<T>*>(room.data);
  auto* steps = update.steps.data<double>();
  const double* rates = update.rates.data<double>();
  launch(gpu, 1, [=] HEM_PORTABLE(int64_t) {
    if (fault->op == nullptr) *factors = UpdateFactors<T>(rule, rates, ++*steps);
  });
  T* parameter = update.parameter.data<T>();
  const T* grad = update.grad.data<T>();
  T* first = update.first_moment.data<T>();
  T* second = update.second_moment.data<T>();
  launch(gpu, update.parameter.numel(), [=] HEM_PORTABLE(int64_t index) {
    if (fault->op == nullptr) factors->template apply<T>(parameter, grad, first, second, index, PlainAccess<T>{});
  });
}

}  // namespace

void CudaBackend::copy(const Array& out, const Array& in) {
  with_bits_type(out.dtype, [&]<class Bits>(Bits) { copy_bits<Bits>(gpu_, out, in); });
}

void CudaBackend::map(MapOp op, DType compute, const Array& out, std::initializer_list<Operand> inputs) {
  const Shape order = out.layout();
  with_compute_type(compute, [&]<class T>(T) {
    MapKernel<T> kernel{op, {out.data(), out.dtype}, Walk(out, order), {}};
    auto* input = kernel.inputs;
    for (const Operand& operand : inputs) {
      if (operand.array != nullptr) {
        *input++ = {{operand.array->data(), operand.array->dtype}, Walk(operand.array->expand(out.shape), order)};
      } else {
        (input++)->number = operand.number.to<T>();
      }
    }
    launch(gpu_, out.numel(), kernel);
  });
}

void CudaBackend::generate(const Array& out, const Sequence& sequence) {
  const Elements elements{out.data(), out.dtype};
  launch(gpu_, out.numel(), [=] HEM_PORTABLE(int64_t index) { sequence.store(elements, index); });
}

void CudaBackend::update(const ParameterUpdate& update, const UpdateRule& rule) {
  with_real_type(update.parameter.dtype, [&]<class T>(T) { update_parameter<T>(gpu_, fault_, update, rule); });
}

}  // namespace hem::detail::cuda
