#pragma once

#include <hem/nn/module.hpp>

namespace hem::detail {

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

  /// A child whose type is chosen at run time comes as a pointer, here and below.
  template <std::derived_from<Base> Child>
  Child& append(std::unique_ptr<Child> child) {
    return append(std::to_string(size()), std::move(child));
  }
  template <std::derived_from<Base> Child>
  Child& append(const std::string& name, std::unique_ptr<Child> child) {
    return this->register_module(name, std::move(child));
  }

  /// Destroys the child at `index`, and puts one of any type there under the same name.
  template <std::derived_from<Base> Child>
  Child& replace(int64_t index, Child child) {
    return replace(index, std::make_unique<Child>(std::move(child)));
  }
  template <std::derived_from<Base> Child>
  Child& replace(int64_t index, std::unique_ptr<Child> child) {
    return static_cast<Child&>(this->replace_child(index, std::move(child)));
  }

  /// Puts a child before the one at `index`. As after `pop`, the numbers of the later ones change, and so their keys.
  template <std::derived_from<Base> Child>
  Child& insert(int64_t index, Child child) {
    return insert(index, std::make_unique<Child>(std::move(child)));
  }
  template <std::derived_from<Base> Child>
  Child& insert(int64_t index, std::unique_ptr<Child> child) {
    return static_cast<Child&>(this->insert_child(index, std::move(child)));
  }

  /// Takes a child out, and hands it over.
  std::unique_ptr<Base> pop(int64_t index = -1) {
    at<Base>(index);
    return std::unique_ptr<Base>(static_cast<Base*>(this->remove_child(index).release()));
  }

  /// Direct children only.
  int64_t size() const { return this->child_count(); }

  /// The child as a `T`; throws if it is none. A negative index counts from the end.
  template <class T = nn::Layer>
  T& at(int64_t index) const {
    return child_as<T>(*this, this->child(index));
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

/// Runs its layers in turn. Numbered, above, has the ways to reach and to change them.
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
  Tensor forward(const Tensor& x) override;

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
  int64_t start_dim() const { return start_dim_; }
  int64_t end_dim() const { return end_dim_; }

 private:
  int64_t start_dim_;
  int64_t end_dim_;
};

}  // namespace hem::nn
