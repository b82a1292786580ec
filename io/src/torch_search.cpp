// Finds the tensors in the pickle of a file of torch.save. The search walks depth first, and names each tensor by the
// keys, indices and attributes that lead to it, joined by dots. A module gives what its state_dict() would. Whatever
// the walk passes by is set aside and searched afterwards, so that no tensor goes unmentioned.

#include "io/src/torch_search.hpp"

#include <algorithm>
#include <functional>
#include <unordered_set>
#include <utility>

#include "io/src/pickle_items.hpp"

namespace hem::detail::io {
namespace {

using Kind = Pickle::Kind;
using Value = Pickle::Value;

constexpr int max_depth = 64;

bool can_hold_tensors(Value value) {
  return value.kind == Kind::Object || value.kind == Kind::Persistent || (value.kind == Kind::Tuple && value.size > 0);
}

bool makes_numpy_array(std::string_view callable) {
  return callable.starts_with("numpy.") && (callable.ends_with("._reconstruct") || callable.ends_with("._frombuffer"));
}

// libtorch wraps each container in a call that notes its type.
bool is_type_tag(std::string_view callable) { return callable.starts_with("torch.jit._pickle."); }

class TensorSearch {
 public:
  // A pickle can refer to one value many times, so the work is capped in proportion to its size.
  explicit TensorSearch(const Pickle& pickle)
      : pickle_(pickle),
        budget_(std::min<int64_t>((1 << 18) + 64 * pickle.size(), 1 << 28)),
        marks_(pickle.object_count()) {}

  TorchContents run() && {
    const Value root = pickle_.root();
    require(root.kind == Kind::Tuple || root.kind == Kind::Object,
            "the file holds neither a tensor nor a dict of tensors");
    try {
      visit(root, 0);
    } catch (const Error& error) {
      if (path_.empty()) throw;
      fail("at ", Quoted{name()}, ": ", error.what());
    }
    for (const auto& [name, value] : aside_) {
      if (holds_unread(value)) found_.skipped.push_back(name);
    }
    if (found_.tensors.empty()) explain_emptiness(root);
    return std::move(found_);
  }

 private:
  // An open object is on the path, and an exhausted one has nothing more to give.
  enum class Mark : std::uint8_t { Unseen, Open, HadTensors, Exhausted };

  std::string name() const { return path_.empty() ? "tensor" : path_.substr(1); }

  void spend(int64_t work) {
    budget_ -= work;
    require(budget_ >= 0, "oversized: the pickle repeats its parts far beyond its own size");
  }

  void set_aside(Value value, std::string_view suffix = "") {
    if (!can_hold_tensors(value)) return;
    spend(16 + std::ssize(path_));
    aside_.emplace_back(name().append(suffix), value);
  }

  // An empty dict is a state too, but a file with something else in place of tensors should not pass for one.
  void explain_emptiness(Value root) const {
    if (!found_.skipped.empty())
      fail("it holds no tensor that hem reads, only arrays such as ", Quoted{found_.skipped.front()},
           "; save them as plain tensors in a dict, or with numpy.savez");
    if (root.kind != Kind::Object) return;
    const std::string callable = pickle_.global_name(pickle_.object(root).callable);
    require(is_container(pickle_, pickle_.object(root)) || is_type_tag(callable), "it holds no tensor, only a pickled ",
            Quoted{callable});
  }

  // The old container gives a module's class as the identifier ("module", class, file, source).
  std::string class_name(const Pickle::Object& object) const {
    if (object.callable.kind != Kind::Persistent) return pickle_.global_name(object.callable);
    return pickle_.global_name(pickle_.element(pickle_.element(object.callable, 0), 1));
  }

  // An object that is met again gives its tensors again, under the new name, unless it is met inside itself.
  void visit(Value value, int depth) {
    require(depth <= max_depth, "the pickle is nested more than ", max_depth, " deep");
    if (value.kind == Kind::Tuple) return visit_items(items_of(pickle_, value), depth);
    if (value.kind != Kind::Object) return set_aside(value);
    Mark& mark = marks_[value.number];
    if (mark == Mark::Open || mark == Mark::Exhausted) return;
    const Pickle::Object& object = pickle_.object(value);
    const std::string callable = class_name(object);
    spend(std::ssize(callable));
    if (makes_torch_tensor(callable)) return add_tensor(value);
    // Foreign objects may form chains of any length.
    if (makes_numpy_array(callable) || (foreign_depth_ > 0 && depth >= max_depth / 2)) return set_aside(value);

    const std::size_t before = found_.tensors.size();
    const bool is_repeat = std::exchange(mark, Mark::Open) == Mark::HadTensors;
    if (is_type_tag(callable)) {
      visit(pickle_.element(object.arguments, 0), depth + 1);
    } else if (is_container(pickle_, object)) {
      visit_items(items_of(pickle_, value), depth);
      set_aside(object.state, ".__dict__");
    } else {
      visit_instance(object, callable, is_repeat, depth);
    }
    set_aside(object.arguments);
    mark = is_repeat || found_.tensors.size() > before ? Mark::HadTensors : Mark::Exhausted;
  }

  // A failure leaves the name on the path, for the error's message.
  void under_name(std::string_view key, const std::function<void()>& action) {
    spend(8 + std::ssize(key));
    const std::size_t outer = path_.size();
    path_.append(".").append(key);
    action();
    path_.resize(outer);
  }

  // Calls `action` under each item's name. Keys that are neither strings nor integers are ?, ?2, ?3 and so on.
  void for_each_named(const PickleItems& items, const std::function<void(const PickleItem&)>& action) {
    spend(std::ssize(items));
    int64_t odd_keys = 0;
    const auto name_of = [&](Value key) {
      if (key.kind == Kind::Text) return std::string(pickle_.string(key));
      if (key.kind == Kind::Integer) return std::to_string(key.number);
      return ++odd_keys == 1 ? std::string("?") : text('?', odd_keys);
    };
    for (const PickleItem& item : items) {
      if (!can_hold_tensors(item.value) && !can_hold_tensors(item.key)) continue;
      under_name(name_of(item.key), [&] {
        set_aside(item.key, ".key");
        action(item);
      });
    }
  }

  void visit_items(const PickleItems& items, int depth) {
    for_each_named(items, [&](const PickleItem& item) { visit(item.value, depth + 1); });
  }

  // A torch.nn.Module of any class is recognised by its attribute `_parameters`, but for those of torch.compile and
  // torch.fx, which are made from their first argument.
  void visit_instance(const Pickle::Object& object, std::string_view callable, bool is_repeat, int depth) {
    if (callable == "torch._dynamo.eval_frame.OptimizedModule" && object.arguments.size > 0)
      return under_name("_orig_mod", [&] { visit(pickle_.element(object.arguments, 0), depth + 1); });
    const PickleItems attributes = callable == "torch.fx.graph_module.reduce_graph_module"
                                       ? items_of(pickle_, pickle_.element(object.arguments, 0))
                                       : attributes_of(pickle_, object);
    spend(std::ssize(attributes));
    if (find_item(pickle_, attributes, "_parameters").kind == Kind::Object) return visit_module(attributes, depth);
    // Foreign objects that refer to each other have more paths between them than could be named.
    if (is_repeat && foreign_depth_ > 0) return;
    ++foreign_depth_;
    visit_items(attributes, depth);
    --foreign_depth_;
  }

  void visit_module(const PickleItems& attributes, int depth) {
    const auto items_in = [&](std::string_view name) {
      return items_of(pickle_, find_item(pickle_, attributes, name));
    };
    std::unordered_set<std::string_view> not_persistent;
    for (const PickleItem& item : items_in("_non_persistent_buffers_set")) {
      spend(1 + int64_t{item.value.size});
      not_persistent.insert(pickle_.string(item.value));
    }
    visit_items(items_in("_parameters"), depth);
    for_each_named(items_in("_buffers"), [&](const PickleItem& buffer) {
      if (not_persistent.contains(pickle_.string(buffer.key))) return set_aside(buffer.value);
      visit(buffer.value, depth + 1);
    });
    visit_items(items_in("_modules"), depth);
    for_each_named(attributes, [&](const PickleItem& attribute) { set_aside(attribute.value); });
  }

  // A kind of tensor that hem lacks is an error among the weights, but not inside a foreign object beside them.
  void add_tensor(Value value) {
    spend(256 + std::ssize(path_));
    try {
      TorchTensor tensor = describe_torch_tensor(pickle_, pickle_.object(value));
      tensor.name = name();
      require(!names_.contains(tensor.name), "two tensors get this name");
      read_.insert(tensor.reference);
      names_.insert(found_.tensors.emplace_back(std::move(tensor)).name);
    } catch (const Error&) {
      if (foreign_depth_ == 0) throw;
      return set_aside(value);
    }
    // It may have attributes of its own.
    if (!pickle_.global_name(pickle_.object(value).callable).starts_with("torch._utils._rebuild_tensor"))
      set_aside(value, ".__dict__");
  }

  // Whether a value leads to a NumPy array or to a tensor that the walk did not read. Each part is searched only once,
  // so it counts for the first value that leads to it. The walk sets inner parts aside before outer ones.
  bool holds_unread(Value start) {
    bool holds = false;
    for (std::vector<Value> pending{start}; !pending.empty();) {
      const Value value = pending.back();
      pending.pop_back();
      if (is_torch_storage(pickle_, value)) {
        holds |= read_.insert(value.number).second;
      } else if (value.kind == Kind::Tuple && value.size > 0 && searched_tuples_.insert(value.number).second) {
        for (int64_t index = 0; index < value.size; ++index) pending.push_back(pickle_.element(value, index));
      } else if (value.kind == Kind::Object && marks_[value.number] == Mark::Unseen) {
        marks_[value.number] = Mark::Exhausted;
        const Pickle::Object& object = pickle_.object(value);
        holds |= makes_numpy_array(pickle_.global_name(object.callable));
        pending.insert(pending.end(), {object.callable, object.arguments, object.state});
        pending.insert(pending.end(), object.items.begin(), object.items.end());
      }
    }
    return holds;
  }

  const Pickle& pickle_;
  int64_t budget_;
  std::vector<Mark> marks_;  // for each object
  std::string path_;         // to the value being visited, with a dot before each key
  int foreign_depth_ = 0;    // how many objects on that path are neither containers nor modules
  TorchContents found_;
  std::unordered_set<std::string_view> names_;
  std::unordered_set<int64_t> read_;  // the tensors' references
  std::deque<std::pair<std::string, Value>> aside_;
  std::unordered_set<int64_t> searched_tuples_;
};

}  // namespace

TorchContents find_torch_tensors(const Pickle& pickle) { return TensorSearch(pickle).run(); }

}  // namespace hem::detail::io
