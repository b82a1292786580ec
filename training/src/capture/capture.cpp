// Chooses between a plain call, a capture and a replay. Calls are sorted by their signature: the grad mode, and the
// arguments' shapes, layouts and dtypes. For each, the first call is plain and the second is captured. Later ones copy
// their arguments into the graph's buffers and replay it. Only the first four signatures get a graph.

#include <algorithm>
#include <hem/capture.hpp>

#include "autograd/src/op.hpp"
#include "training/src/capture/captured_graph.hpp"

namespace hem::detail {
namespace {

// A graph has buffers of its own for the arguments and the result. Plain calls copy these too, so that a write to one
// means the same in every call and on every device.
Tensor own_copy(const Tensor& tensor) { return tensor.defined() ? tensor.detach().clone() : tensor; }

std::vector<Tensor> each(const std::vector<Tensor>& tensors, const std::function<Tensor(const Tensor&)>& change) {
  std::vector<Tensor> results(tensors.size());
  std::ranges::transform(tensors, results.begin(), change);
  return results;
}

// What a graph depends on, beside the arguments' values.
std::vector<Shape> signature_of(const std::vector<Tensor>& inputs) {
  std::vector<Shape> signature{{is_grad_enabled() ? 1 : 0}};
  for (const Tensor& input : inputs)
    signature.insert(signature.end(), {input.shape(), array_of(input).layout(), {static_cast<int64_t>(input.dtype())}});
  return signature;
}

}  // namespace

// The step for one signature, such as that of a short last batch.
struct Replayer::Variant {
  void capture(const Step& step, Device device) {
    is_warm = false;  // if the step throws, the next call is a plain one
    auto attempt = std::make_unique<CapturedGraph>(device, [&] {
      const Tensor given = step(each(inputs, &Tensor::detach));
      result = given.defined() ? given.detach() : given;
    });
    is_warm = true;
    if (attempt->can_replay()) graph = std::move(attempt);
  }

  std::vector<Shape> signature;
  std::vector<Tensor> inputs;  // the graph reads its arguments from here
  bool is_warm = false;        // a plain call has set up whatever the step sets up once
  Tensor result = {};
  std::unique_ptr<CapturedGraph> graph = {};
};

Replayer::Replayer(Device device, bool has_step) : device_(device) {
  require(has_step, "capture: the step is an empty function");
  backend(device);  // throws if there is no such GPU
}

Replayer::Replayer(Replayer&& other) noexcept = default;
Replayer& Replayer::operator=(Replayer&& other) noexcept = default;
Replayer::~Replayer() = default;

Tensor Replayer::call(const Step& step, const std::vector<Tensor>& inputs) {
  for (const Tensor& input : inputs) {
    require(input.device() == device_, "capture: the step is for ", device_, ", but an argument is on ", input.device(),
            "; move it with to(device)");
    require(!input.requires_grad(), "capture: an argument requires a gradient; detach() it");
  }
  const auto call_plainly = [&] { return own_copy(step(each(inputs, own_copy))); };
  // Inside another captured step, the work goes into that graph. Looking for anomalies needs values on the host.
  if (device_.is_cpu() || StepObserver::current() != nullptr || is_detecting_anomalies()) return call_plainly();

  const std::vector<Shape> signature = signature_of(inputs);
  auto found = std::ranges::find(variants_, signature, &Variant::signature);
  if (found == variants_.end()) {
    constexpr std::size_t most_variants = 4;  // each holds a whole step's memory
    if (variants_.size() == most_variants) return call_plainly();
    found = variants_.insert(found, std::make_unique<Variant>(Variant{signature, each(inputs, own_copy)}));
  }
  Variant& variant = **found;
  if (!variant.is_warm) {
    Tensor result = call_plainly();
    variant.is_warm = true;
    return result;
  }
  for (std::size_t i = 0; i < inputs.size(); ++i) variant.inputs[i].copy_(inputs[i]);
  if (variant.graph) {
    const ProfileScope scope("captured step", {});
    variant.graph->replay();
  } else {
    variant.capture(step, device_);
  }
  return own_copy(variant.result);
}

}  // namespace hem::detail
