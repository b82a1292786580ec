#pragma once

/// A model as data: tracing it, and freezing it for inference.

#include <hem/nn/module.hpp>
#include <tuple>

namespace hem::detail {
struct FrozenModel;
struct GraphAccess;
struct Programs;
}  // namespace hem::detail

namespace hem::nn {

/// A model as a list of ops, from `trace` or `onnx::load`. It trains like any layer, and printing it lists the ops.
class Graph : public Layer {
 public:
  /// For a graph of one input and one output.
  Tensor forward(const Tensor& x) override;
  /// For any graph.
  std::vector<Tensor> run(const std::vector<Tensor>& inputs);

  /// A graph with copies of the parameters and buffers, in the same mode.
  Graph clone() const;
  /// As traced, or as the file declares them, with -1 for a free size.
  std::vector<Shape> input_shapes() const;
  std::string extra_repr() const override;

 private:
  friend struct detail::GraphAccess;
  Graph() = default;

  std::shared_ptr<const detail::Programs> programs_;
};

/// A reference to a model, with the way to call it. Every kind of layer converts to one.
class Traceable {
 public:
  using Forward = std::function<std::vector<Tensor>(const std::vector<Tensor>&)>;

  /// For any other way to call a model.
  Traceable(const Module& model, Forward forward) : model_(&model), forward_(std::move(forward)) {}
  template <class Model>
    requires std::derived_from<std::remove_reference_t<Model>, detail::LayerBase>
  Traceable(Model&& model) : Traceable(model, forward_of(model)) {}

 private:
  friend struct detail::GraphAccess;

  static void require_inputs(std::size_t given, std::size_t wanted);
  static Forward forward_of(Layer& model);
  // The inputs are tensors, and the result is a tensor, or a vector, pair or tuple of them.
  template <class Result, class... Inputs>
  static Forward forward_of(LayerOf<Result(Inputs...)>& model) {
    return [&model](const std::vector<Tensor>& inputs) {
      require_inputs(inputs.size(), sizeof...(Inputs));
      return [&]<std::size_t... Index>(std::index_sequence<Index...>) {
        return listed(model(inputs[Index]...));
      }(std::index_sequence_for<Inputs...>());
    };
  }
  static std::vector<Tensor> listed(const Tensor& result) { return {result}; }
  static std::vector<Tensor> listed(std::vector<Tensor> results) { return results; }
  template <class Tuple>
  static std::vector<Tensor> listed(const Tuple& results) {
    return std::apply([](const auto&... parts) { return std::vector<Tensor>{parts...}; }, results);
  }

  const Module* model_;
  Forward forward_;
};

/// For `trace`, `freeze` and `onnx::save`. The batch size is always left free.
struct TraceOptions {
  bool free_image_size = false;  ///< leaves the axes after (N, C) free too, even where `forward` reads their sizes
};

/// The ops that the model runs on the example, or on a list of examples, in training and in eval mode. The graph shares
/// the model's parameters and buffers, under the same keys. Tracing changes nothing, and refuses a branch on a value.
Graph trace(const Traceable& model, const OneOrList<Tensor>& examples, const TraceOptions& options = {});

/// A snapshot of a model in eval mode, made fast for inference. Several threads may call it at once, and copies share
/// it. The first call with new shapes takes longer, since it plans for them.
class Frozen {
 public:
  /// For a model of one input and one output.
  Tensor operator()(const Tensor& x) const;
  /// For any model.
  std::vector<Tensor> run(const std::vector<Tensor>& inputs) const;

  /// Lists the ops that are left, for the shapes of the latest call.
  friend std::ostream& operator<<(std::ostream& stream, const Frozen& frozen);

 private:
  friend Frozen freeze(const Traceable& model, const OneOrList<Tensor>& examples, const TraceOptions& options);
  Frozen() = default;
  detail::FrozenModel& model() const;

  std::shared_ptr<detail::FrozenModel> model_;
};

/// It stays on the model's device.
Frozen freeze(const Traceable& model, const OneOrList<Tensor>& examples, const TraceOptions& options = {});

}  // namespace hem::nn
