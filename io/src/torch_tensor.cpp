// PyTorch pickles a tensor as a call of a function such as torch._utils._rebuild_tensor_v2, whose arguments give the
// storage, offset, shape and strides. A Parameter or a subclass is one more call around that. This file reads those
// arguments.

#include "io/src/torch_tensor.hpp"

#include <algorithm>

#include "io/src/pickle_items.hpp"

namespace hem::detail::io {
namespace {

using Kind = Pickle::Kind;
using Value = Pickle::Value;

std::string_view without_module(std::string_view name) { return name.substr(name.rfind('.') + 1); }

const NamedType* find_type(std::string_view name) {
  const auto* const found = std::ranges::find(torch_types, without_module(name), &NamedType::name);
  return found == torch_types.end() ? nullptr : found;
}

// Also of the storages that hem cannot read, since the old container must be stepped through. The rest hold bytes.
int64_t element_size_of(std::string_view storage_class) {
  if (const NamedType* const row = find_type(storage_class)) return row->type.size;
  if (storage_class.ends_with(".ComplexDoubleStorage")) return 16;
  if (storage_class.ends_with(".ComplexFloatStorage")) return 8;
  return storage_class.ends_with(".QInt32Storage") ? 4 : 1;
}

int64_t checked_size(const Pickle& pickle, Value value) {
  const int64_t number = pickle.integer(value);
  require(number >= 0 && number < max_extent, number, " cannot be a size, a stride or an offset");
  return number;
}

Shape checked_sizes(const Pickle& pickle, Value tuple) {
  require(tuple.kind == Kind::Tuple && tuple.size <= max_rank, "a shape and its strides must be tuples of at most ",
          max_rank, " numbers");
  Shape result;
  for (int64_t index = 0; index < tuple.size; ++index)
    result.push_back(checked_size(pickle, pickle.element(tuple, index)));
  return result;
}

// Checks that the view's last element lies inside the storage. `room` counts down the elements that are left, so that
// no product can overflow.
void check_view(const TorchTensor& tensor) {
  require(tensor.shape.rank() == tensor.strides.rank(), "shape ", tensor.shape, " has the strides ", tensor.strides);
  if (tensor.shape.numel() == 0) return;
  const int64_t present = tensor.storage_bytes / tensor.type.size;
  int64_t room = present - 1 - tensor.offset;
  for (int64_t axis = 0; axis < tensor.shape.rank() && room >= 0; ++axis) {
    const int64_t steps = tensor.shape[axis] - 1;
    room = steps > 0 && tensor.strides[axis] > room / steps ? -1 : room - steps * tensor.strides[axis];
  }
  require(room >= 0, "shape ", tensor.shape, " with strides ", tensor.strides, " and offset ", tensor.offset,
          " reaches outside its storage of ", present, " elements");
}

// `arguments` is the tuple (storage, offset, shape, strides). Since PyTorch 0.4 it goes on with requires_grad and the
// hooks, then the dtype if `has_dtype`, and perhaps a dict of flags.
TorchTensor describe_view(const Pickle& pickle, Value arguments, bool has_dtype) {
  const auto argument = [&](int64_t index) { return pickle.element(arguments, index); };
  require(is_torch_storage(pickle, argument(0)), "the tensor has no storage");
  const TorchStorage storage = describe_torch_storage(pickle, argument(0));
  const Value identifier = pickle.element(argument(0), 0);
  const std::string type_name = pickle.global_name(has_dtype ? argument(6) : pickle.element(identifier, 1));
  const NamedType* const row = find_type(type_name);
  if (row == nullptr)
    fail("hem has no dtype for ", Quoted{type_name},
         "; convert the tensor in PyTorch, with float() or torch.view_as_real");
  const int64_t flags = has_dtype ? 7 : 6;
  require(
      arguments.size <= flags || argument(flags).kind != Kind::Object || pickle.object(argument(flags)).items.empty(),
      "the tensor is a lazily negated view; call resolve_neg() on it in PyTorch");
  // Before PyTorch 1.0 a storage could itself be a view: (key, offset, number of elements).
  const Value part = identifier.size > 5 ? pickle.element(identifier, 5) : Value();
  const int64_t start = part.kind == Kind::Tuple ? checked_size(pickle, pickle.element(part, 1)) : 0;
  TorchTensor tensor{.name = {},
                     .storage_key = std::string(storage.key),
                     .storage_bytes = storage.bytes,
                     .type = row->type,
                     .offset = start + checked_size(pickle, argument(1)),
                     .shape = checked_sizes(pickle, argument(2)),
                     .strides = checked_sizes(pickle, argument(3)),
                     .reference = argument(0).number};
  check_view(tensor);
  return tensor;
}

// Before PyTorch 0.4 the class itself, such as torch.FloatTensor or torch.cuda.FloatTensor, could be called.
bool is_old_tensor_class(std::string_view callable) {
  const std::string_view module = callable.substr(0, callable.rfind('.'));
  return (module == "torch" || module == "torch.cuda") && callable.ends_with("Tensor");
}

bool is_old_wrapper_class(std::string_view callable) {
  return callable == "torch.nn.parameter.Parameter" || callable == "torch.autograd.variable.Variable";
}

}  // namespace

// The identifier is the tuple ("storage", class, key, device, number of elements). The old container also has one that
// starts with "module", for the source code of each class.
bool is_torch_storage(const Pickle& pickle, Value value) {
  if (value.kind != Kind::Persistent) return false;
  const Value identifier = pickle.element(value, 0);
  return identifier.kind == Kind::Tuple && identifier.size >= 5 &&
         is_text(pickle, pickle.element(identifier, 0), "storage");
}

TorchStorage describe_torch_storage(const Pickle& pickle, Value value) {
  constexpr std::size_t longest_key = 256;
  const Value identifier = pickle.element(value, 0);
  const std::string_view key = pickle.string(pickle.element(identifier, 2));
  require(key.size() <= longest_key, "a storage's key has more than ", longest_key, " bytes");
  const int64_t element_size = element_size_of(pickle.global_name(pickle.element(identifier, 1)));
  return {key, element_size, checked_size(pickle, pickle.element(identifier, 4)) * element_size};
}

bool makes_torch_tensor(std::string_view callable) {
  return (callable.starts_with("torch.") && without_module(callable).starts_with("_rebuild_")) ||
         is_old_tensor_class(callable) || is_old_wrapper_class(callable);
}

TorchTensor describe_torch_tensor(const Pickle& pickle, const Pickle::Object& call) {
  constexpr int max_wrappers = 8;
  Pickle::Object inner{call.callable, call.arguments, call.state, {}};
  for (int wrappers = 0; wrappers <= max_wrappers; ++wrappers) {
    const std::string callable = pickle.global_name(inner.callable);
    const std::string_view function = without_module(callable);
    if (function == "_rebuild_tensor" || function == "_rebuild_tensor_v2")
      return describe_view(pickle, inner.arguments, false);
    if (function == "_rebuild_tensor_v3") return describe_view(pickle, inner.arguments, true);
    if (is_old_tensor_class(callable)) return describe_view(pickle, inner.state, false);
    if (function.starts_with("_rebuild_from_type")) {
      inner = {pickle.element(inner.arguments, 0), pickle.element(inner.arguments, 2), {}, {}};
      continue;
    }
    require(function.starts_with("_rebuild_parameter") || function == "_rebuild_device_tensor_from_cpu_tensor" ||
                is_old_wrapper_class(callable),
            "hem reads plain dense tensors, and this one is made by ", Quoted{callable},
            "; convert it in PyTorch, with to_dense(), dequantize() or cpu()");
    const Pickle::Object& data =
        pickle.object(pickle.element(inner.arguments.size > 0 ? inner.arguments : inner.state, 0));
    inner = {data.callable, data.arguments, data.state, {}};
  }
  fail("the tensor contains itself, or is wrapped more than ", max_wrappers, " times");
}

}  // namespace hem::detail::io
