// Learns one time step of a dye that drifts and spreads in a periodic box, du/dt + v . grad u = D laplace u, and then
// takes many. What leaves one face enters the opposite one, which circular padding knows and zero padding cannot.

#include <array>
#include <cmath>
#include <hem/hem.hpp>
#include <iostream>
#include <numbers>

#include "common/example.hpp"
#include "common/pictures.hpp"

namespace nn = hem::nn;
using example::fixed;
using hem::PadMode;
using hem::Tensor;

namespace {

constexpr int64_t cells = 16;  // along each side
constexpr int64_t batch_size = 4;
constexpr int64_t rollout_steps = 40;
constexpr std::array velocity{0.2, -0.3, 0.4};  // in cells a step
constexpr double diffusion = 0.02;

// The exact solution: each plane wave moves with the flow and fades at its own rate.
class Waves {
 public:
  explicit Waves(hem::Device device) {
    constexpr int reach = 2;
    std::vector<float> cosines;
    std::vector<float> sines;
    for (int x = 0; x <= reach; ++x) {
      for (int y = -reach; y <= reach; ++y) {
        for (int z = -reach; z <= reach; ++z) {
          constexpr double unit = 2 * std::numbers::pi / cells;
          const std::array number{unit * x, unit * y, unit * z};
          speeds_.push_back(number[0] * velocity[0] + number[1] * velocity[1] + number[2] * velocity[2]);
          fading_.push_back(diffusion * (number[0] * number[0] + number[1] * number[1] + number[2] * number[2]));
          for (int64_t cell = 0; cell < cells * cells * cells; ++cell) {
            const int64_t turns = x * (cell / cells / cells) + y * (cell / cells % cells) + z * (cell % cells);
            cosines.push_back(static_cast<float>(std::cos(unit * static_cast<double>(turns))));
            sines.push_back(static_cast<float>(std::sin(unit * static_cast<double>(turns))));
          }
        }
      }
    }
    shapes_ = hem::cat({hem::tensor(cosines), hem::tensor(sines)}).reshape({2 * count(), -1}).to(device);
  }

  // A cosine's and a sine's amplitude for each wave, for fields of unit variance.
  Tensor random_amplitudes(int64_t fields) const {
    return hem::randn({2, fields, count()}, shapes_.options()) / std::sqrt(count());
  }

  // (fields, 1, cells, cells, cells)
  Tensor field(const Tensor& amplitudes, int64_t step) const {
    const auto time = static_cast<double>(step);
    std::vector<double> in_phase;
    std::vector<double> across;
    for (int64_t wave = 0; wave < count(); ++wave) {
      in_phase.push_back(std::exp(-fading_[wave] * time) * std::cos(speeds_[wave] * time));
      across.push_back(std::exp(-fading_[wave] * time) * std::sin(speeds_[wave] * time));
    }
    const Tensor c = hem::tensor(in_phase, shapes_.options());
    const Tensor s = hem::tensor(across, shapes_.options());
    const Tensor a = amplitudes.select(0, 0);
    const Tensor b = amplitudes.select(0, 1);
    return hem::matmul(hem::cat({a * c - b * s, a * s + b * c}, 1), shapes_).reshape({-1, 1, cells, cells, cells});
  }

 private:
  int64_t count() const { return std::ssize(speeds_); }

  std::vector<double> speeds_;
  std::vector<double> fading_;
  Tensor shapes_;
};

// Predicts the change, which is small, and not the whole next field.
class Stepper : public nn::Layer {
 public:
  explicit Stepper(PadMode mode) : same_{.padding = nn::same, .padding_mode = mode} {}
  Tensor forward(const Tensor& u) override { return u + change_(u); }

 private:
  nn::ConvOptions same_;
  nn::Sequential& change_ =
      register_module("change", nn::Sequential(nn::Conv3d(1, 16, 3, same_), nn::GELU(), nn::Conv3d(16, 16, 3, same_),
                                               nn::GELU(), nn::Conv3d(16, 1, 3, same_)));
};

Stepper train(const std::string& name, PadMode mode, const Waves& waves, int64_t steps, hem::Device device) {
  Stepper model(mode);
  model.to(device);
  hem::optim::Adam optimizer(model.parameters());
  hem::optim::OneCycleLR schedule(optimizer, {.max_lr = 5e-3, .total_steps = steps});
  auto train_step = hem::capture(device, [&](const Tensor& now, const Tensor& next) {
    optimizer.zero_grad();
    Tensor loss = hem::mse_loss(model(now), next);
    loss.backward();
    optimizer.step();
    return loss;
  });
  hem::Progress progress(name, steps, {.unit = "fields"});
  for (int64_t step = 0; step < steps; ++step) {
    const Tensor amplitudes = waves.random_amplitudes(batch_size);
    const auto time = hem::randint(0, rollout_steps, {}).item<int64_t>();
    const Tensor loss = train_step(waves.field(amplitudes, time), waves.field(amplitudes, time + 1));
    schedule.step();
    progress.step(loss, batch_size);
  }
  return model;
}

example::Tile middle_slice(const Tensor& fields, const std::string& name, int64_t step) {
  return {fields.select(0, 0).squeeze(0).select(0, cells / 2) / 5 + 0.5, name + ", step " + std::to_string(step)};
}

void run(int64_t steps, hem::Device device, const std::filesystem::path& out) {
  constexpr int64_t snapshot_every = 8;
  const Waves waves(device);
  const Tensor unseen = waves.random_amplitudes(8);
  std::vector<example::Tile> tiles;
  for (int64_t step = snapshot_every; step <= rollout_steps; step += snapshot_every)
    tiles.push_back(middle_slice(waves.field(unseen, step), "exact", step));

  const hem::Generator start = hem::default_generator();
  std::vector<hem::Curve> errors;
  for (const PadMode mode : {PadMode::Circular, PadMode::Constant}) {
    hem::default_generator() = start;  // the same weights and the same training fields for both
    hem::Curve& error = errors.emplace_back(hem::Curve{mode == PadMode::Circular ? "circular" : "zeros"});
    Stepper model = train(error.name, mode, waves, steps, device);

    const hem::NoGrad no_grad;
    Tensor u = waves.field(unseen, 0);
    for (int64_t step = 1; step <= rollout_steps; ++step) {
      u = model(u);
      const Tensor exact = waves.field(unseen, step);
      error.add(static_cast<double>(step), (hem::mse_loss(u, exact) / exact.pow(2).mean()).sqrt().item<double>());
      if (step % snapshot_every == 0) tiles.push_back(middle_slice(u, error.name, step));
    }
  }
  example::write_tiles(out / "rollout.svg", tiles, rollout_steps / snapshot_every);
  hem::save_plots({{"Relative error on unseen fields", "step", errors}}, out / "errors.svg");
  std::cout << "wrote rollout.svg and errors.svg to " << out.string() << "\nheld-out relative error after "
            << rollout_steps << " steps: circular " << fixed(errors[0].y.back(), 4) << ", zeros "
            << fixed(errors[1].y.back(), 4) << '\n';
}

}  // namespace

int main(int argc, char** argv) {
  int64_t steps = 800;
  example::Flags flags("periodic3d",
                       "Trains a 3d network to step a PDE on a periodic box, with circular and with zero padding.");
  flags.add("--steps", steps, "Training steps for each of the two networks");
  return flags.run(argc, argv, [&] { run(steps, flags.device, flags.out); });
}
