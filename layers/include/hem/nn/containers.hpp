#pragma once

#include <hem/nn/module.hpp>
#include <typeinfo>

namespace hem::detail {

[[noreturn]] void refuse_child(const nn::Module& parent, const nn::Module& child, const std::type_info& wanted);

/// Numbered children, which are all kinds of `Base`.
template <class Base>
class Numbered : public Base {
 public:
  /// Adds a child under the next number, or under a name.
  template <std::derived_from<Base> Child>
  Child& append(Child child) {
    return append(std::to_string(size()), std::move(child));
  }
  template <std::derived_from<Base> Child>
  Child& append(const std::string& name, Child child) {
    return this->register_module(name, std::move(child));
  }

  /// Direct children only.
  int64_t size() const { return this->child_count(); }

  /// The child as a `T`; throws if it is none. A negative index counts from the end.
  template <class T = nn::Layer>
  T& at(int64_t index) const {
    nn::Module& found = this->child(index);
    auto* typed = dynamic_cast<T*>(&found);
    if (typed == nullptr) refuse_child(*this, found, typeid(T));
    return *typed;
  }
  /// The same as `at(index)`.
  nn::Layer& operator[](int64_t index) const { return at(index); }

  /// Runs over the children as layers.
  struct Iterator {
    const Numbered* owner;
    int64_t index;

    nn::Layer& operator*() const { return owner->at(index); }
    Iterator& operator++() {
      ++index;
      return *this;
    }
    bool operator==(const Iterator&) const = default;
  };
  /// For a range-for loop, which throws at a child that is no Layer.
  Iterator begin() const { return {this, 0}; }
  Iterator end() const { return {this, size()}; }
};

}  // namespace hem::detail

namespace hem::nn {

/// Runs its layers in turn. It has `append`, `size`, `at<T>`, `[]` and iteration, from Numbered above.
/// `Sequential(Sequential(...))` is a move in C++: to nest just one, use `append`.
class Sequential : public detail::Numbered<Layer> {
 public:
  Sequential() = default;
  template <std::derived_from<Layer>... Layers>
  explicit Sequential(Layers... layers) {
    (append(std::move(layers)), ...);
  }

  Tensor forward(const Tensor& x) override;
};

/// Holds modules for a `forward` of your own to call. It has the same accessors as Sequential.
class ModuleList : public detail::Numbered<Module> {
 public:
  ModuleList() = default;
  template <std::derived_from<Module>... Modules>
  explicit ModuleList(Modules... modules) {
    (append(std::move(modules)), ...);
  }
};

/// Whether a Sequential may run neighbouring built-in layers as one op: padding and a convolution; a convolution and a
/// batch norm; a convolution, or a batch, instance or group norm, and an activation; or a ReLU and max pooling. Names
/// and refusals are the same either way, and so are results, up to rounding. On by default, for all threads.
void set_layer_merging(bool enabled);
/// What `set_layer_merging` set.
bool is_layer_merging_enabled();

/// A function as a layer.
class Lambda : public Layer {
 public:
  /// Tensors that the function captures are not registered, so they are not saved or moved.
  explicit Lambda(std::function<Tensor(const Tensor&)> function);
  Tensor forward(const Tensor& x) override { return function_(x); }

 private:
  std::function<Tensor(const Tensor&)> function_;
};

/// Returns its input, the same handle: a stand-in for a layer that is left out.
class Identity : public Layer {
 public:
  Tensor forward(const Tensor& x) override { return x; }
};

/// Joins a range of axes into one, by default all but the batch.
class Flatten : public Layer {
 public:
  explicit Flatten(int64_t start_dim = 1, int64_t end_dim = -1) : start_dim_(start_dim), end_dim_(end_dim) {}
  Tensor forward(const Tensor& x) override { return x.flatten(start_dim_, end_dim_); }
  std::string extra_repr() const override;

 private:
  int64_t start_dim_;
  int64_t end_dim_;
};

}  // namespace hem::nn
