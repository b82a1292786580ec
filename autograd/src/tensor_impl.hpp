#pragma once

#include <hem/tape.hpp>
#include <hem/tensor.hpp>

#include "autograd/src/hook_list.hpp"
#include "autograd/src/tracer.hpp"
#include "framework/src/array.hpp"
#include "framework/src/check.hpp"
#include "framework/src/recycler.hpp"

namespace hem::detail {

struct IsSameTensor {
  bool operator()(const Tensor& a, const Tensor& b) const { return a.is_same(b); }
};

// What a Tensor is a handle to.
struct TensorImpl {
  explicit TensorImpl(Array&& array) : array(std::move(array)) {}
  TensorImpl(const TensorImpl&) = delete;
  TensorImpl& operator=(const TensorImpl&) = delete;
  ~TensorImpl() {
    if (is_view) --array.storage->views;
  }

  // Gives the tensor other elements, as Module::to does.
  void replace(const Array& elements) {
    if (is_view && elements.storage != array.storage) {
      --array.storage->views;
      is_view = false;
      base.reset();
    }
    array = elements;
  }

  Array array;
  std::shared_ptr<Node> node;  // the op that made it; empty for a leaf
  // These two are plain values behind `get` and `set`.
  HostState<Tensor, StateKind::Gradient, IsSameTensor> grad;
  HostState<bool, StateKind::RequiresGrad> requires_grad;
  HookList<Tensor> hooks;          // a leaf's; those of other tensors are in their nodes
  bool is_view = false;            // it is counted in its storage's `views`
  std::weak_ptr<TensorImpl> base;  // the tensor that this one is a view of
};

using TensorHandle = std::shared_ptr<TensorImpl>;

// The library's way into a Tensor. The reports to an observer change nothing here, and normally there is none.
struct TensorAccess {
  static const TensorHandle& handle(const Tensor& tensor) {
    require(tensor.defined(), "the tensor is undefined; a gradient, for one, is undefined until backward() reaches it");
    const TensorHandle& handle = StandIns::current() != nullptr ? stand_in(tensor) : tensor.impl_;
    if (StepObserver* observer = StepObserver::current()) report(*observer, handle, /*is_new=*/false);
    return handle;
  }

  static Tensor tensor(TensorHandle handle) {
    Tensor tensor;
    tensor.impl_ = std::move(handle);
    return tensor;
  }

  static Tensor wrap(Array&& array) {
    Tensor tensor;
    tensor.impl_ = make_recycled<TensorImpl>(std::move(array));
    if (StepObserver* observer = StepObserver::current()) report(*observer, tensor.impl_, /*is_new=*/true);
    if (Tracer* tracer = Tracer::current()) tracer->on_own_kernel(tensor, /*is_new=*/true);
    return tensor;
  }

 private:
  [[gnu::cold]] static const TensorHandle& stand_in(const Tensor& tensor);
  [[gnu::cold]] static void report(StepObserver& observer, const TensorHandle& handle, bool is_new) {
    observer.on_handle({handle, &handle->array}, is_new);
  }
};

// Reads `grad` or `requires_grad`.
template <class State>
const auto& read_state(const TensorHandle& handle, State TensorImpl::* state) {
  return (*handle.*state).get(handle, [&](const auto&) { return text("shape ", handle->array.shape); });
}
inline bool requires_grad(const TensorHandle& handle) { return read_state(handle, &TensorImpl::requires_grad); }

inline TensorImpl& impl_of(const Tensor& tensor) { return *TensorAccess::handle(tensor); }
inline const Array& array_of(const Tensor& tensor) { return impl_of(tensor).array; }
inline Array array_or_none(const Tensor& tensor) { return tensor.defined() ? array_of(tensor) : Array{}; }
inline Tensor wrap(Array array) { return TensorAccess::wrap(std::move(array)); }

// Whether nothing else can see the tensor or its elements.
inline bool is_unshared(const Tensor& tensor) {
  const std::shared_ptr<Storage>& storage = array_of(tensor).storage;
  return TensorAccess::handle(tensor).use_count() == 1 && storage.use_count() == 1 && !storage->external;
}

// What zero_grad does to each parameter.
void clear_grad(const Tensor& parameter, const ZeroGradOptions& options);
// Makes `grad` itself the tensor's gradient.
void store_grad(const Tensor& tensor, Tensor grad);

Shape layout_of(MemoryFormat format, int64_t rank);

// Throws unless the tensor may be written to now, unseen by the tape.
void require_writable(std::string_view op, const Tensor& target);

}  // namespace hem::detail
