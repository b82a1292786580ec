#pragma once

// The one interface through which the library reports to nn::trace.
//
// A tracer is installed on a thread only while a model is being traced. Each public op then hands itself over at its
// entry, as plain data, and the tracer runs it. At all other times a reader can skip the line that does so.

#include <functional>
#include <hem/padding.hpp>
#include <hem/tensor.hpp>
#include <map>
#include <string_view>

#include "framework/src/installed.hpp"

namespace hem::nn {
class Module;
}

namespace hem::detail {

// An argument of an op that is no tensor: nothing, a number, or a list of numbers.
struct Attribute {
  template <class T>
    requires std::is_arithmetic_v<T>
  Attribute(std::string_view name, T value) : Attribute(name, Scalar(value)) {}
  template <class T>
    requires std::is_enum_v<T>
  Attribute(std::string_view name, T value) : Attribute(name, Scalar(static_cast<int64_t>(value))) {}
  Attribute(std::string_view name, Scalar value);
  Attribute(std::string_view name, const std::optional<Scalar>& value);
  Attribute(std::string_view name, const std::optional<int64_t>& value);
  Attribute(std::string_view name, const TensorOrScalar& operand);  // nothing, for a tensor
  Attribute(std::string_view name, const Shape& list);
  Attribute(std::string_view name, const Ints& given);
  Attribute(std::string_view name, const OneOrList<double>& given);
  Attribute(std::string_view name, const OneOrList<PadMode>& given);

  std::string_view name;  // a string literal
  std::vector<Scalar> values;
  bool is_list = false;
};

using Tensors = std::vector<Tensor>;

// What an op reports beside its inputs. graph/src/ops.cpp has the way back from each kind to its public function.
struct Report {
  std::string_view kind;  // a string literal
  std::vector<Attribute> attributes = {};
  Device device = {};                                 // for an op that makes or moves a tensor
  std::function<Tensor(const Tensors&)> repeat = {};  // for an op that is only ever run again, in place of attributes
};

class Tracer {
 public:
  static Tracer* current() { return Installed<Tracer>::current(); }

  virtual Tensor apply(Report op, const Tensors& inputs) = 0;
  // An in-place op gives `target` these values, which broadcast to it, and which nothing else holds.
  virtual Tensor overwrite(const Tensor& target, const Tensor& values) = 0;
  // The tensor has just been made of the host's numbers, on the CPU.
  virtual Tensor literal(const Tensor& values) = 0;
  // The tensor has just been made without values.
  virtual void on_empty(const Tensor& tensor) = 0;
  virtual Tensor call_layer(nn::Module& layer, const Tensor& input, const std::function<Tensor()>& forward) = 0;
  // Host code learns the size of one axis or of all, or it learns the elements.
  virtual void on_size_read(const Tensor& tensor, std::optional<int64_t> axis) = 0;
  virtual void on_value_read(const Tensor& tensor) = 0;
  // A tensor is made or used by code that reports no op.
  virtual void on_own_kernel(const Tensor& tensor, bool is_new = false) = 0;

 protected:
  ~Tracer() = default;
};

inline bool is_tracing() { return Tracer::current() != nullptr; }

[[gnu::cold]] Tensor traced(std::string_view kind, std::initializer_list<Tensor> inputs,
                            std::initializer_list<Attribute> attributes = {}, Device device = {});
[[gnu::cold]] Tensor traced_call(std::string_view kind, std::initializer_list<Tensor> inputs,
                                 std::function<Tensor(const Tensors&)> repeat);

// While it is installed, a model runs with other tensors in the place of its own, and perhaps in another mode. The
// model itself does not change, so other threads may go on using it.
struct StandIns {
  static StandIns* current() { return Installed<StandIns>::current(); }

  std::vector<std::pair<Tensor, Tensor>> tensors;  // the model's, and its stand-in
  std::map<const void*, bool> modes;               // for its modules, by their ModuleState: whether each is training
};

}  // namespace hem::detail
