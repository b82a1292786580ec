// A layer of your own, written outside the library: Snake, x + sin(a x)^2 / a, with a learned frequency `a` for each
// feature (Ziyin, Hartwig and Ueda, 2020). hem has no sine, so both passes are written on xtensor, and in CUDA for a
// GPU.

#include <hem/hem.hpp>
#include <hem/xtensor.hpp>
#include <iostream>

#include "common/example.hpp"
#include "custom_layer_kernel.hpp"

namespace nn = hem::nn;
using example::fixed;
using hem::Tensor;

namespace {

// 1. The kernel: plain arithmetic on views of the tensors, which knows nothing of the tape.
template <class T>
SnakeTerms snake_on_cpu(const Tensor& input, const Tensor& frequency) {
  const auto x = hem::as_xtensor<T>(input);
  const auto a = hem::as_xtensor<T>(frequency);
  const xt::xarray<T> bump = xt::square(xt::sin(a * x)) / a;
  const xt::xarray<T> wave = xt::sin(T{2} * a * x);
  return {hem::from_xtensor(x + bump), hem::from_xtensor(T{1} + wave), hem::from_xtensor((x * wave - bump) / a)};
}

SnakeTerms snake_terms(const Tensor& x, const Tensor& frequency) {
#ifdef EXAMPLE_HAS_CUDA
  if (x.device().is_cuda()) return snake_on_gpu(x, frequency);
#endif
  return x.dtype() == hem::DType::Float64 ? snake_on_cpu<double>(x, frequency) : snake_on_cpu<float>(x, frequency);
}

// 2. The op: `record` joins the result to the tape, with a rule that turns its gradient into those of the inputs.
Tensor snake(const Tensor& x, const Tensor& frequency) {
  if (x.dim() != 2 || frequency.shape() != hem::Shape{x.size(1)})
    throw hem::Error("snake: needs an input of (N, features) and one frequency for each feature");
  const SnakeTerms terms = snake_terms(x.detach(), frequency.detach());
  return hem::record("snake", terms.value, {.inputs = {x, frequency}, .saved = {terms.by_input, terms.by_frequency}},
                     [](const Tensor& grad, const hem::Context& context) -> hem::Gradients {
                       return {grad * context.saved(0), (grad * context.saved(1)).sum(0)};
                     });
}

// 3. The layer: registering the parameter is all it takes to be trained, saved and moved.
class Snake : public nn::Layer {
 public:
  explicit Snake(int64_t features) : frequency_(register_parameter("frequency", hem::full({features}, 2.0))) {}
  Tensor forward(const Tensor& x) override { return snake(x, frequency_); }
  std::string extra_repr() const override { return std::to_string(frequency_.numel()); }

 private:
  Tensor& frequency_;
};

// A rising line with two ripples on it.
Tensor target(const Tensor& points) {
  const auto x = hem::as_xtensor<float>(points.to(hem::Device::cpu()));
  return hem::from_xtensor(0.3F * x + xt::sin(3.0F * x) + 0.4F * xt::cos(5.0F * x)).to(points.device());
}

void run(int64_t steps, hem::Device device, const std::filesystem::path& out) {
  // 4. The check: finite differences must agree with the rule.
  const hem::TensorOptions precise{.dtype = hem::DType::Float64, .device = device, .requires_grad = true};
  const hem::GradcheckResult check =
      hem::gradcheck([](const std::vector<Tensor>& in) { return snake(in[0], in[1]); },
                     {hem::randn({4, 3}, precise), hem::tensor({0.5, 1.0, 2.5}, precise)});
  std::cout << check << '\n';
  if (!check) throw hem::Error("the backward rule of snake is wrong");

  // 5. Training, as with any other layer.
  nn::Sequential model(nn::Linear(1, 32), Snake(32), nn::Linear(32, 1));
  model.to(device);
  std::cout << model << '\n';
  const Tensor points = hem::rand({256, 1}, {.device = device}) * 8 - 4;
  const Tensor values = target(points);
  hem::optim::Adam optimizer(model.parameters());
  hem::optim::OneCycleLR schedule(optimizer, {.max_lr = 3e-2, .total_steps = steps});
  auto train_step = hem::capture(device, [&] {
    optimizer.zero_grad();
    Tensor loss = hem::mse_loss(model(points), values);
    loss.backward();
    optimizer.step();
    return loss;
  });
  hem::Progress progress("training", steps, {.unit = "points"});
  for (int64_t step = 0; step < steps; ++step) {
    const Tensor loss = train_step();
    schedule.step();
    progress.step(loss, points.size(0));
  }

  const hem::NoGrad no_grad;
  const Tensor grid = hem::arange(-4, 4, 0.02, {.device = device}).unsqueeze(1);
  const Tensor truth = target(grid);
  const Tensor fit = model(grid);
  const std::vector<double> x = grid.to_vector<double>();
  hem::save_plots({{"A curve learned through Snake",
                    "x",
                    {{"target", x, truth.to_vector<double>()}, {"network", x, fit.to_vector<double>()}}}},
                  out / "fit.svg");
  std::cout << "wrote fit.svg to " << out.string() << "\nheld-out error "
            << fixed((100 * hem::mse_loss(fit, truth) / truth.var()).item<double>(), 4)
            << "% of the target's variance\n";
}

}  // namespace

int main(int argc, char** argv) {
  int64_t steps = 2000;
  example::Flags flags("custom_layer", "Checks and trains a layer that is written outside the library.");
  if (hem::cuda_device_count() > 0) flags.device = hem::Device::cuda();
  flags.add("--steps", steps, "Training steps");
  return flags.run(argc, argv, [&] { run(steps, flags.device, flags.out); });
}
