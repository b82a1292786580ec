#include <cxxabi.h>

#include <algorithm>
#include <cstdlib>
#include <hem/nn/containers.hpp>
#include <hem/nn/convolution.hpp>
#include <unordered_set>

#include "autograd/src/ops/fused.hpp"
#include "autograd/src/tensor_impl.hpp"
#include "layers/src/module_state.hpp"
#include "layers/src/repr.hpp"

namespace hem {

std::string detail::class_name(const std::type_info& type) {
  const std::unique_ptr<char, void (*)(void*)> readable(abi::__cxa_demangle(type.name(), nullptr, nullptr, nullptr),
                                                        std::free);
  const std::string name = readable ? readable.get() : type.name();
  std::size_t start = 0;
  int depth = 0;
  for (std::size_t at = 0; at < name.size(); ++at) {
    depth += name[at] == '<' ? 1 : name[at] == '>' ? -1 : 0;
    if (name[at] == ':' && depth == 0) start = at + 1;
  }
  return name.substr(start);
}

namespace nn {

using detail::dotted;
using detail::require;

Module::Module() : module_state_(std::make_shared<detail::ModuleState>(*this)) {}
Module::~Module() = default;

// The new module has an empty path, even if the old one was inside a tree.
Module::Module(Module&& other) noexcept : Module() { *this = std::move(other); }

// Each of the two keeps its place in its tree.
Module& Module::operator=(Module&& other) noexcept {
  if (this == &other) return *this;
  const Module& root = *module_state_->root;
  auto emptied = std::make_shared<detail::ModuleState>(other);
  emptied->root = other.module_state_->root;
  emptied->is_training = other.module_state_->is_training;
  emptied->is_moved_from = true;
  module_state_ = std::exchange(other.module_state_, std::move(emptied));
  module_state_->module = this;
  slots_ = std::move(other.slots_);
  children_ = std::move(other.children_);
  set_place(root, path_);
  return *this;
}

void Module::require_not_moved_from() const {
  if (!module_state_->is_moved_from) return;
  detail::fail("this ", name(), path_.empty() ? "" : ", \"" + path_ + "\",",
               " has been moved from; use the one that it moved into, such as what append or register_module returned");
}

std::string Module::name() const { return detail::class_name(typeid(*this)); }

void Module::require_free(const std::string& name) const {
  require(!name.empty() && name.find('.') == std::string::npos, "cannot register \"", name,
          "\": a name must not be empty or contain a dot");
  const bool taken = std::ranges::any_of(slots_, [&](const auto& slot) { return slot->name == name; }) ||
                     std::ranges::any_of(children_, [&](const auto& entry) { return entry.first == name; });
  require(!taken, "cannot register \"", name, "\": the module already has something of that name");
}

Tensor& Module::register_parameter(const std::string& name, const Tensor& tensor) {
  require_free(name);
  if (tensor.defined()) {
    require(tensor.is_leaf() && is_floating_point(tensor.dtype()), "cannot register \"", name,
            "\": a parameter must be a floating-point leaf; use detach(), or register_buffer");
    tensor.requires_grad_();
  }
  return slots_.emplace_back(new Slot{.name = name, .tensor = tensor, .is_parameter = true})->tensor;
}

Tensor& Module::register_buffer(const std::string& name, const Tensor& tensor) {
  require_free(name);
  return slots_.emplace_back(new Slot{.name = name, .tensor = tensor, .is_parameter = false})->tensor;
}

// In PyTorch's order: parameters, buffers, children.
void Module::visit_slots(const std::string& prefix, const SlotVisitor& visit) const {
  require_not_moved_from();
  for (const bool parameters : {true, false}) {
    for (const auto& slot : slots_) {
      if (slot->is_parameter == parameters && slot->tensor.defined()) visit(dotted(prefix, slot->name), *slot);
    }
  }
  for (const auto& [name, module] : children_) module->visit_slots(dotted(prefix, name), visit);
}

NamedTensors Module::distinct(bool parameters) const {
  NamedTensors result;
  std::unordered_set<const void*> seen;
  visit_slots({}, [&](const std::string& key, const Slot& slot) {
    if (slot.is_parameter == parameters && seen.insert(&detail::impl_of(slot.tensor)).second)
      result.emplace_back(key, slot.tensor);
  });
  return result;
}

NamedTensors Module::named_parameters() const { return distinct(/*parameters=*/true); }
NamedTensors Module::named_buffers() const { return distinct(/*parameters=*/false); }

std::vector<Tensor> Module::parameters() const {
  std::vector<Tensor> result;
  for (const auto& [name, parameter] : named_parameters()) result.push_back(parameter);
  return result;
}

std::vector<std::pair<std::string, Module*>> Module::named_children() {
  std::vector<std::pair<std::string, Module*>> result;
  result.reserve(children_.size());
  for (const auto& [name, module] : children_) result.emplace_back(name, module.get());
  return result;
}

std::vector<std::pair<std::string, Module*>> Module::named_modules() {
  std::vector<std::pair<std::string, Module*>> result{{"", this}};
  for (const auto& [name, module] : children_) {
    for (const auto& [below, found] : module->named_modules())
      result.emplace_back(below.empty() ? name : dotted(name, below), found);
  }
  return result;
}

void Module::apply(const std::function<void(Module&)>& visit) {
  for (const auto& [name, module] : named_children()) module->apply(visit);
  visit(*this);
}

namespace {

// While a model is traced, its modules' modes are kept apart from it.
bool* stand_in_mode(const Module& module) {
  detail::StandIns* stand_ins = detail::StandIns::current();
  if (stand_ins == nullptr) return nullptr;
  const auto found = stand_ins->modes.find(detail::ModuleState::of(module).get());
  return found != stand_ins->modes.end() ? &found->second : nullptr;
}

}  // namespace

void Module::train(bool training) {
  apply([&](Module& module) {
    if (bool* mode = stand_in_mode(module)) {
      *mode = training;
    } else {
      module.module_state_->is_training.set(module.module_state_, training);
    }
  });
}

bool Module::is_training() const {
  if (const bool* mode = stand_in_mode(*this)) return *mode;
  return module_state_->is_training.get(module_state_, [this](bool training) {
    return detail::text(name(), " under ", training ? "train()" : "eval()");
  });
}

// Converts everything before it swaps anything, so that running out of memory leaves the model whole.
void Module::convert(const std::function<Tensor(const Tensor&)>& conversion) {
  const NoGrad no_grad;
  std::vector<std::pair<Tensor, Tensor>> changes;
  visit_slots({}, [&](const std::string&, const Slot& slot) {
    for (const Tensor& tensor : {slot.tensor, slot.tensor.grad()}) {
      if (tensor.defined()) changes.emplace_back(tensor, conversion(tensor));
    }
  });
  for (const auto& [tensor, converted] : changes) detail::impl_of(tensor).replace(detail::array_of(converted));
}

// A convolution's weight arrives in the layout that the device's kernels take, so that no step has to reorder it.
void Module::to(Device device) {
  std::unordered_set<const void*> filters;
  apply([&](Module& module) {
    if (dynamic_cast<Conv*>(&module) == nullptr && dynamic_cast<ConvTranspose*>(&module) == nullptr) return;
    for (const auto& slot : module.slots_) {
      if (!slot->tensor.defined() || !slot->name.starts_with("weight")) continue;
      for (const Tensor& tensor : {slot->tensor, slot->tensor.grad()}) {
        if (tensor.defined() && tensor.device() != device && tensor.dim() > 2) filters.insert(&detail::impl_of(tensor));
      }
    }
  });
  convert([&](const Tensor& tensor) {
    Tensor moved = tensor.to(device);
    if (!filters.contains(&detail::impl_of(tensor))) return moved;
    return detail::wrap(detail::dense(detail::array_of(moved), detail::filter_layout(device, moved.dim())));
  });
}

void Module::to(DType dtype) {
  require(is_floating_point(dtype), "Module::to: parameters must be floating-point, got ", dtype);
  convert([dtype](const Tensor& tensor) { return is_floating_point(tensor.dtype()) ? tensor.to(dtype) : tensor; });
}

void Module::zero_grad(const ZeroGradOptions& options) {
  for (const Tensor& parameter : parameters()) detail::clear_grad(parameter, options);
}

void Module::requires_grad_(bool requires_grad) {
  for (const Tensor& parameter : parameters()) parameter.requires_grad_(requires_grad);
}

std::ostream& operator<<(std::ostream& stream, const Module& module) {
  std::string inside = module.extra_repr();
  if (module.children_.empty() && inside.find('\n') == std::string::npos)
    return stream << module.name() << '(' << inside << ')';
  // As in PyTorch, a list prints a run of equal modules once.
  const bool is_list = dynamic_cast<const ModuleList*>(&module) != nullptr;
  const auto is_numbered = [&](std::size_t index) {
    return is_list && index < module.children_.size() && module.children_[index].first == std::to_string(index);
  };
  for (std::size_t first = 0, end = 1; first < module.children_.size(); first = end++) {
    const auto& [name, child] = module.children_[first];
    const std::string form = detail::text(*child);
    while (is_numbered(first) && is_numbered(end) && detail::text(*module.children_[end].second) == form) ++end;
    inside += detail::text(inside.empty() ? "(" : "\n(", name,
                           end - first > 1 ? detail::text("-", end - 1, "): ", end - first, " x ") : "): ", form);
  }
  stream << module.name() << "(\n  ";
  for (const char letter : inside) stream << letter << (letter == '\n' ? "  " : "");
  return stream << "\n)";
}

}  // namespace nn
}  // namespace hem
