// Finds the tensors in the pickle of a file of torch.save. PyTorch pickles a tensor as a call of a function such as
// torch._utils._rebuild_tensor_v2, whose arguments give the storage, offset, shape and strides; a Parameter is one more
// call around that. The search walks depth first through dicts, lists and tuples, reads those arguments, and names each
// tensor by the keys and indices that lead to it, joined by dots.

#include "io/src/torch_tensors.hpp"

#include <algorithm>
#include <array>
#include <unordered_set>

#include "io/src/file.hpp"

namespace hem::detail::io {
namespace {

using Kind = Pickle::Kind;
using Value = Pickle::Value;

constexpr int max_depth = 64;

// For most dtypes the pickle names a class of storage. For the wider unsigned integers it has a storage of plain bytes,
// and names the dtype in an argument of its own.
constexpr std::array<NamedType, 13> types{{{"torch.FloatStorage", stored::float32},
                                           {"torch.DoubleStorage", stored::float64},
                                           {"torch.HalfStorage", stored::float16},
                                           {"torch.BFloat16Storage", stored::bfloat16},
                                           {"torch.LongStorage", stored::int64},
                                           {"torch.IntStorage", stored::int32},
                                           {"torch.ShortStorage", stored::int16},
                                           {"torch.CharStorage", stored::int8},
                                           {"torch.ByteStorage", stored::uint8},
                                           {"torch.BoolStorage", stored::boolean},
                                           {"torch.uint16", stored::uint16},
                                           {"torch.uint32", stored::uint32},
                                           {"torch.uint64", stored::uint64}}};

StoredType find_type(std::string_view name) {
  const auto* const found = std::ranges::find(types, name, &NamedType::name);
  require(found != types.end(), "hem has no dtype for ", Quoted{name},
          "; convert the tensor in PyTorch, with float() or torch.view_as_real");
  return found->type;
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

class TensorFinder {
 public:
  // A pickle can refer to one value many times, so the work is capped in proportion to its size.
  explicit TensorFinder(const Pickle& pickle)
      : pickle_(pickle), budget_(std::min<int64_t>((1 << 18) + 64 * pickle.size(), 1 << 28)) {}

  std::deque<TorchTensor> find() && {
    try {
      visit(pickle_.root(), 0);
    } catch (const Error& error) {
      if (name_.empty()) throw;
      fail("at ", Quoted{std::string_view(name_).substr(1)}, ": ", error.what());
    }
    return std::move(tensors_);
  }

 private:
  void spend(int64_t work) {
    budget_ -= work;
    require(budget_ >= 0, "oversized: the pickle repeats its parts far beyond its own size");
  }

  static void check_depth(int depth) {
    require(depth <= max_depth, "the pickle contains itself, or is nested more than ", max_depth, " deep");
  }

  void visit(Value value, int depth) {
    check_depth(depth);
    if (value.kind == Kind::Tuple) {
      for (int64_t index = 0; index < value.size; ++index)
        visit_item({Kind::Integer, 0, index}, pickle_.element(value, index), depth);
      return;
    }
    require(value.kind == Kind::Object, "the file holds neither a tensor nor a dict of tensors");
    const Pickle::Object& object = pickle_.object(value);
    const std::string callable_name = pickle_.global_name(object.callable);
    spend(std::ssize(callable_name));
    if (callable_name.starts_with("torch._utils._rebuild_") || callable_name.starts_with("torch._tensor._rebuild_"))
      return rebuild(callable_name, object.arguments, depth);

    const bool needs_its_class =
        !callable_name.empty() && callable_name != "collections.OrderedDict" && object.items.empty();
    require(!is_module(object) && (depth > 0 || !needs_its_class), "a pickled ", Quoted{callable_name},
            " needs its Python code; export the weights with torch.save(model.state_dict(), path)");
    const int64_t step = object.has_keys ? 2 : 1;
    for (int64_t index = 0; index < std::ssize(object.items); index += step) {
      const Value key = object.has_keys ? object.items[index] : Value{Kind::Integer, 0, index};
      visit_item(key, object.items[index + step - 1], depth);
    }
  }

  std::string key_name(Value key) const {
    switch (key.kind) {
      case Kind::Text:
        return std::string(pickle_.string(key));
      case Kind::Integer:
        return std::to_string(key.number);
      case Kind::Other:
      case Kind::Tuple:
      case Kind::Global:
      case Kind::Persistent:
      case Kind::Object:
        return "?";
    }
    unhandled("Pickle::Kind", key.kind);
  }

  void visit_item(Value key, Value value, int depth) {
    spend(1);
    if (value.kind != Kind::Tuple && value.kind != Kind::Object) return;
    const std::size_t outer = name_.size();
    spend(8 + int64_t{key.size});
    name_ += '.';
    name_ += key_name(key);
    visit(value, depth + 1);
    name_.resize(outer);
  }

  // A torch.nn.Module of any class is recognised by its attribute `_parameters`.
  bool is_module(const Pickle::Object& object) {
    if (object.state.kind != Kind::Object) return false;
    const std::vector<Value>& attributes = pickle_.object(object.state).items;
    spend(std::ssize(attributes));
    return std::ranges::any_of(
        attributes, [&](Value item) { return item.kind == Kind::Text && pickle_.string(item) == "_parameters"; });
  }

  // Reads a call of one of PyTorch's _rebuild_ functions. Two of them describe a tensor, and the others that hem knows
  // wrap another such call.
  void rebuild(std::string_view callable_name, Value arguments, int depth) {
    check_depth(depth);
    spend(std::ssize(callable_name));
    const auto argument = [&](int64_t index) { return pickle_.element(arguments, index); };
    const std::string_view function = callable_name.substr(callable_name.rfind('.') + 1);
    if (function == "_rebuild_tensor_v2") return add_tensor(arguments, false);
    if (function == "_rebuild_tensor_v3") return add_tensor(arguments, true);
    if (function == "_rebuild_from_type_v2") return rebuild(pickle_.global_name(argument(0)), argument(2), depth + 1);
    require(function == "_rebuild_parameter" || function == "_rebuild_parameter_with_state" ||
                function == "_rebuild_device_tensor_from_cpu_tensor",
            "hem reads plain dense tensors, and this one is made by ", Quoted{callable_name},
            "; convert it in PyTorch, with to_dense(), dequantize() or cpu()");
    const Pickle::Object& inner = pickle_.object(argument(0));
    rebuild(pickle_.global_name(inner.callable), inner.arguments, depth + 1);
  }

  int64_t checked_size(Value value) const {
    const int64_t number = pickle_.integer(value);
    require(number >= 0 && number <= max_extent, number, " cannot be a size, a stride or an offset");
    return number;
  }

  Shape checked_sizes(Value tuple) const {
    require(tuple.kind == Kind::Tuple && tuple.size <= max_rank, "a shape and its strides must be tuples of at most ",
            max_rank, " numbers");
    Shape result;
    for (int64_t index = 0; index < tuple.size; ++index) result.push_back(checked_size(pickle_.element(tuple, index)));
    return result;
  }

  // `arguments` is the tuple (storage, offset, shape, strides, requires_grad, hooks), followed by the dtype if
  // `has_dtype`, and perhaps by a dict of flags. The storage is the tuple ("storage", class, key, device, number of
  // elements).
  void add_tensor(Value arguments, bool has_dtype) {
    const auto argument = [&](int64_t index) { return pickle_.element(arguments, index); };
    require(argument(0).kind == Kind::Persistent, "the tensor has no storage");
    const Value storage = pickle_.element(argument(0), 0);
    const std::string_view key = pickle_.string(pickle_.element(storage, 2));
    const StoredType type = find_type(pickle_.global_name(has_dtype ? argument(6) : pickle_.element(storage, 1)));
    const int64_t flags = has_dtype ? 7 : 6;
    require(arguments.size <= flags || argument(flags).kind != Kind::Object ||
                pickle_.object(argument(flags)).items.empty(),
            "the tensor is a lazily negated view; call resolve_neg() on it in PyTorch");
    spend(256 + std::ssize(name_) + std::ssize(key));
    const TorchTensor& tensor = tensors_.emplace_back(
        TorchTensor{.name = name_.empty() ? "tensor" : name_.substr(1),
                    .storage_key = std::string(key),
                    .storage_bytes = checked_size(pickle_.element(storage, 4)) * (has_dtype ? 1 : type.size),
                    .type = type,
                    .offset = checked_size(argument(1)),
                    .shape = checked_sizes(argument(2)),
                    .strides = checked_sizes(argument(3))});
    check_view(tensor);
    require(names_.insert(tensor.name).second, "two tensors get this name");
  }

  const Pickle& pickle_;
  int64_t budget_;
  std::string name_;  // of the value being visited, with a dot before each key
  std::deque<TorchTensor> tensors_;
  std::unordered_set<std::string_view> names_;
};

}  // namespace

std::deque<TorchTensor> find_torch_tensors(const Pickle& pickle) { return TensorFinder(pickle).find(); }

}  // namespace hem::detail::io
