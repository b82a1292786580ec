#pragma once

#include <concepts>
#include <functional>
#include <hem/hook.hpp>
#include <hem/state_dict.hpp>
#include <hem/tensor.hpp>
#include <memory>
#include <optional>
#include <string>
#include <typeinfo>
#include <utility>
#include <vector>

namespace hem::nn {
class Module;
}

namespace hem::detail {

struct Activation;
struct ChannelMoments;
struct Merges;
struct ModuleState;
struct PadMap;
template <class Base>
class Numbered;

[[noreturn]] void refuse_child(const nn::Module& parent, const nn::Module& child, const std::type_info& wanted);

template <class T>
T& child_as(const nn::Module& parent, nn::Module& child) {
  auto* typed = dynamic_cast<T*>(&child);
  if (typed == nullptr) refuse_child(parent, child, typeid(T));
  return *typed;
}

}  // namespace hem::detail

namespace hem::nn {

/// Handles under their dotted names, such as `0.weight`.
using NamedTensors = std::vector<std::pair<std::string, Tensor>>;

/// For `Module::load_state_dict`.
struct LoadOptions {
  bool strict = true;  ///< false lets keys be missing or unexpected; a wrong shape is always an error
};

/// The model's keys that the state lacks, and the state's that the model lacks. Both are empty after a strict load.
struct LoadResult {
  std::vector<std::string> missing_keys;
  std::vector<std::string> unexpected_keys;
};

/// A named tree of parameters, buffers and other modules. What is registered lives on the heap, so the references
/// that registration returns stay valid when the module moves. The module itself may move, so a lambda that it stores
/// must not capture `this`. Using one that has been moved from throws.
class Module {
 public:
  Module();
  Module(Module&& other) noexcept;
  virtual ~Module();

  /// Each is listed once, even if it is registered in several places.
  std::vector<Tensor> parameters() const;
  NamedTensors named_parameters() const;
  NamedTensors named_buffers() const;

  /// The modules directly inside this one.
  std::vector<std::pair<std::string, Module*>> named_children();
  /// This module, named "", and all below it, parents first.
  std::vector<std::pair<std::string, Module*>> named_modules();
  /// The module at a dotted path, such as `layer4.1.conv2`. Throws if there is none, or if it is no `T`.
  template <class T = Module>
  T& get_submodule(const std::string& path) const {
    return detail::child_as<T>(*this, find_submodule(path));
  }
  /// Calls `visit` on every module of the tree, children first.
  void apply(const std::function<void(Module&)>& visit);

  /// Parameters and buffers under PyTorch's keys. They share the model's elements; `clone()` takes a snapshot.
  StateDict state_dict() const;
  /// Copies the values in, converting dtype and device. A mismatch lists every bad key and changes nothing.
  LoadResult load_state_dict(const StateDict& state, const LoadOptions& options = {});

  /// The mode of the whole tree, which dropout and the norms read. A module starts in training; the tape ignores it.
  void train(bool training = true);
  void eval() { train(false); }
  bool is_training() const;

  /// These convert inside the handles, so optimizers and tied weights follow. A dtype applies to floating tensors.
  void to(Device device);
  void to(DType dtype);

  /// By default, leaves every gradient undefined.
  void zero_grad(const ZeroGradOptions& options = {});
  /// Freezes or thaws every parameter.
  void requires_grad_(bool requires_grad = true);

  /// Shows the hook `(input, output)` after each call of this layer. Of several inputs or outputs, it sees the first
  /// tensor. A Sequential merges no layer that has a hook.
  RemovableHandle register_forward_hook(Hook<Tensor, Tensor> hook);

  /// The printed name; by default that of the class.
  virtual std::string name() const;
  /// What is printed in the brackets after the name.
  virtual std::string extra_repr() const { return {}; }
  /// The dotted place in the tree, as in the state dict; empty at the root.
  const std::string& path() const& { return path_; }
  std::string path() const&& { return path_; }

  /// Prints the tree as PyTorch does.
  friend std::ostream& operator<<(std::ostream& stream, const Module& module);

 protected:
  /// Not public, since assigning through a base, as in `model[0] = Linear(...)`, would replace only a part of the
  /// layer. `model.replace(0, Linear(...))` replaces all of it.
  Module& operator=(Module&& other) noexcept;

  /// Takes the module over. A name, here and below, is not empty, has no dot, and is used once in a module.
  template <std::derived_from<Module> Child>
  Child& register_module(const std::string& name, Child module) {
    return static_cast<Child&>(adopt(name, std::make_unique<Child>(std::move(module))));
  }
  template <std::derived_from<Module> Child>
  Child& register_module(const std::string& name, std::unique_ptr<Child> module) {
    return static_cast<Child&>(adopt(name, std::move(module)));
  }
  /// Makes a floating-point leaf require a gradient. An undefined tensor leaves the place empty, as for an absent bias.
  Tensor& register_parameter(const std::string& name, const Tensor& tensor);
  /// State that is saved and moved, but not trained.
  Tensor& register_buffer(const std::string& name, const Tensor& tensor);

  /// Direct children, which `child` numbers in the order of registration.
  int64_t child_count() const { return std::ssize(children_); }
  /// A negative index counts from the end.
  Module& child(int64_t index) const;

  void require_not_moved_from() const;
  /// A registered tensor, through a pointer that a move would have left dangling.
  Tensor& registered_tensor(Tensor* tensor) const {
    require_not_moved_from();
    return *tensor;
  }

 private:
  friend struct detail::ModuleState;
  template <class Base>
  friend class detail::Numbered;
  struct Slot;
  using SlotVisitor = std::function<void(const std::string& key, const Slot& slot)>;

  void require_free(const std::string& name) const;
  Module& adopt(const std::string& name, std::unique_ptr<Module> module);
  Module& insert_child(int64_t index, std::unique_ptr<Module> module);
  Module& replace_child(int64_t index, std::unique_ptr<Module> module);
  std::unique_ptr<Module> remove_child(int64_t index);
  std::unique_ptr<Module> splice_child(int64_t index, std::unique_ptr<Module> added);
  void note_new_children();
  Module& find_submodule(const std::string& path) const;
  void set_place(const Module& root, const std::string& path);
  void visit_slots(const std::string& prefix, const SlotVisitor& visit) const;
  NamedTensors distinct(bool parameters) const;
  void convert(const std::function<Tensor(const Tensor&)>& conversion);

  std::vector<std::unique_ptr<Slot>> slots_;
  std::vector<std::pair<std::string, std::unique_ptr<Module>>> children_;
  std::string path_;
  std::shared_ptr<detail::ModuleState> module_state_;
};

}  // namespace hem::nn

namespace hem::detail {

/// A module that is called through hem.
class LayerBase : public nn::Module {
 public:
  LayerBase() = default;
  LayerBase(LayerBase&&) noexcept = default;

 protected:
  LayerBase& operator=(LayerBase&&) noexcept = default;
  Tensor call_forward(const Tensor& input, bool can_replace_output, const std::function<Tensor()>& forward);
};

/// Looks into vectors and tuples too. It is undefined if there is none.
inline Tensor first_tensor() { return {}; }
template <class First, class... Rest>
Tensor first_tensor(const First& first, const Rest&... rest) {
  if constexpr (std::is_same_v<First, Tensor>) {
    return first;
  } else if constexpr (std::is_same_v<First, std::vector<Tensor>>) {
    return first.empty() ? Tensor() : first.front();
  } else if constexpr (requires { get<0>(first); }) {
    return first_tensor(get<0>(first), rest...);
  } else {
    return first_tensor(rest...);
  }
}

std::string summarize(nn::Module& model, const std::function<void()>& call);

}  // namespace hem::detail

namespace hem::nn {

/// A module that maps one tensor to another. Override `forward`, and call the layer itself.
class Layer : public detail::LayerBase {
 public:
  Layer() = default;
  Layer(Layer&&) noexcept = default;

  /// Calling this directly skips the hooks, and leaves the layer out of errors and of `summary`.
  virtual Tensor forward(const Tensor& x) = 0;
  /// Calls `forward` and the hooks, and adds the layer's path to any error.
  Tensor operator()(const Tensor& x);

 protected:
  Layer& operator=(Layer&&) noexcept = default;
};

template <class Signature>
class LayerOf;

/// As Layer, for any other `forward`: derive from, say, `LayerOf<Tensor(const Tensor& x, const Tensor& time)>`.
template <class Result, class... Inputs>
class LayerOf<Result(Inputs...)> : public detail::LayerBase {
 public:
  virtual Result forward(Inputs... inputs) = 0;

  Result operator()(Inputs... inputs) {
    constexpr bool is_tensor = std::is_same_v<Result, Tensor>;
    std::optional<Result> result;
    Tensor output = call_forward(detail::first_tensor(inputs...), is_tensor, [&] {
      return detail::first_tensor(result.emplace(forward(std::forward<Inputs>(inputs)...)));
    });
    if constexpr (is_tensor) result = std::move(output);
    return std::move(result).value();  // NOLINT(bugprone-unchecked-optional-access): the call has set it
  }
};

/// A table of each layer's output shape and parameter count, from one pass in eval mode that changes nothing.
std::string summary(Layer& model, const Tensor& input);
template <class Result, class... Inputs>
std::string summary(LayerOf<Result(Inputs...)>& model, std::type_identity_t<Inputs>... inputs) {
  return detail::summarize(model, [&] { model(std::forward<Inputs>(inputs)...); });
}

}  // namespace hem::nn
