// Optimizers of the user's own, the moving average, and what happens when these objects move.

#include "tests/support/support.hpp"

using namespace hem;
using test::close;
using test::entries_under;
using test::holds;

namespace {

// Adam again, which the built-in one checks.
class OwnAdam : public optim::Optimizer {
 public:
  explicit OwnAdam(const std::vector<Tensor>& parameters) : Optimizer("Adam", parameters, 1e-3, 0.9) {}

 protected:
  void update(const Tensor& parameter, optim::ParameterState& state) override {
    const Tensor mean = state.buffer("exp_avg").lerp_(parameter.grad(), 1 - state.momentum());
    const Tensor square = state.buffer("exp_avg_sq").lerp_(parameter.grad() * parameter.grad(), 0.001);
    const Tensor rate = state.lr() / (1 - pow(state.momentum(), state.steps()));
    parameter -= rate * mean / (sqrt(square / (1 - pow(0.999, state.steps()))) + 1e-8);
    state.buffer("group", {}).fill_(static_cast<int64_t>(state.group()));
  }
};

template <class Optimizer>
struct Run {
  Run() {
    optim::Optimizer& base = optimizer;
    base.add_param_group(model[2].parameters(), 0.01);
    model.to(DType::Float64);
    model.to(test::device());
  }

  Tensor step(const Tensor& x) {
    optimizer.zero_grad();
    Tensor loss = model(x).pow(2).mean();
    loss.backward();
    static_cast<optim::Optimizer&>(optimizer).step();
    average.update();
    return loss;
  }

  static nn::Sequential make_model() {
    manual_seed(1);
    return nn::Sequential(nn::Conv1d(2, 3, 2), nn::Tanh(), nn::Linear(3, 2));
  }

  nn::Sequential model = make_model();
  Optimizer optimizer{model[0].parameters()};
  optim::OneCycleLR schedule{optimizer, {.max_lr = 0.1, .total_steps = 10}};
  optim::MovingAverage average{model, {.decay = 0.7}};
};

Tensor input() { return sin(arange(16.0, test::on_device(DType::Float64))).reshape({2, 2, 4}); }

template <class Optimizer>
void train(Run<Optimizer>& run, int steps) {
  for (int step = 0; step < steps; ++step) {
    run.step(input());
    run.schedule.step();
  }
}

void check_close(const StateDict& actual, const StateDict& expected, double tolerance) {
  CHECK(actual.size() == expected.size());
  for (const auto& [key, value] : expected) {
    INFO(key);
    CHECK(close(actual.at(key), value, tolerance));
  }
}

}  // namespace

TEST_CASE("an optimizer of one's own has groups, schedules, checkpoints and capture as ours do", "[device]") {
  Run<optim::Adam> reference;
  train(reference, 8);

  const test::TemporaryFolder folder;
  Run<OwnAdam> first;
  train(first, 3);
  save_checkpoint(folder / "run", {first.model, first.optimizer, first.schedule, first.average});
  Run<OwnAdam> resumed;
  load_checkpoint(folder / "run", {resumed.average, resumed.schedule, resumed.optimizer, resumed.model});
  auto step = capture(test::device(), [&](const Tensor& x) { return resumed.step(x); });
  for (int call = 0; call < 5; ++call) {
    step(input());
    resumed.schedule.step();
  }
  check_close(resumed.model.state_dict(), reference.model.state_dict(), 1e-10);
  check_close(resumed.average.state_dict(), reference.average.state_dict(), 1e-10);
  CHECK(holds(resumed.optimizer.state_dict().at("1.0.group"), {1}));

  CHECK_REFUSES(load_checkpoint(folder / "run", {reference.optimizer}), "your own Adam");
  OwnAdam other(nn::Linear(2, 2).parameters());
  other.add_param_group(nn::Linear(3, 2).parameters(), 1);
  CHECK_REFUSES(load_checkpoint(folder / "run", {other}), "shape (2, 2)");
}

TEST_CASE("an optimizer of one's own can work across parameters") {
  struct JointlyClipped : optim::SGD {
    explicit JointlyClipped(const std::vector<Tensor>& weights) : SGD(weights, {.lr = 1}), weights(weights) {}
    void update_parameters() override {
      optim::clip_grad_norm_(weights, 1);
      SGD::update_parameters();
    }
    std::vector<Tensor> weights;
  };
  const Tensor a = zeros({1}).requires_grad_(), b = zeros({1}).requires_grad_();
  (3 * a + 4 * b).sum().backward();
  JointlyClipped optimizer({a, b});
  static_cast<optim::Optimizer&>(optimizer).step();
  CHECK(holds(cat({a, b}), {-0.6, -0.8}, 1e-6));
}

TEST_CASE("an optimizer that forgets update, or misuses a buffer, is told so") {
  struct Empty : optim::Optimizer {
    explicit Empty(const Tensor& weight) : Optimizer("Empty", {weight}, 1) {}
  };
  struct Confused : Empty {
    using Empty::Empty;
    void update(const Tensor& /*parameter*/, optim::ParameterState& state) override {
      CHECK_REFUSES(state.buffer("steps"), "cannot be called");
      state.buffer("rows", {3});
      state.buffer("rows");
    }
  };
  const Tensor weight = ones({2}).requires_grad_();
  weight.set_grad(weight);
  CHECK_REFUSES(Empty(weight).step(), "Empty does not override update");
  CHECK_REFUSES(Confused(weight).step(), "\"rows\"", "another shape");
}

TEST_CASE("the moving average has the numbers and keys of PyTorch's AveragedModel", "[device]") {
  for (const bool use_buffers : {false, true}) {
    const StateDict file = entries_under(test::fixture("extending"), use_buffers ? "average_buffers/" : "average/");
    nn::Sequential first(nn::Linear(3, 4), nn::BatchNorm1d(4));
    optim::MovingAverage average(first, {.decay = 0.8, .use_buffers = use_buffers});
    nn::Sequential model = std::move(first);
    model.to(test::device());
    for (int step = 0; step < 4; ++step) {
      model.load_state_dict(entries_under(file, "model" + std::to_string(step) + "/"));
      average.update();
    }
    check_close(average.state_dict(), entries_under(file, "state/"), 1e-6);
    check_close(average.weights(), entries_under(file, "state/module."), 1e-6);
    model.pop();
    CHECK_REFUSES(average.update(), "layers have changed");
  }
  optim::MovingAverage orphan{nn::Linear(1, 1)};
  CHECK_REFUSES(orphan.update(), "MovingAverage: its model");
  CHECK_REFUSES(optim::MovingAverage(nn::Linear(1, 1), {.decay = 2}), "decay");
}

// NOLINTBEGIN(bugprone-use-after-move,clang-analyzer-cplusplus.Move)
TEST_CASE("schedules follow their optimizer through moves, swaps and assignments") {
  struct Trainer {
    explicit Trainer(double lr) : optimizer({ones({1}).requires_grad_()}, {.lr = lr}) {}
    optim::SGD optimizer;
    optim::StepLR schedule{optimizer, 1, 0.5};
    optim::ReduceLROnPlateau plateau{optimizer, {.factor = 0.25, .patience = 0}};
  };
  std::vector<Trainer> trainers;
  for (const double lr : {1, 2, 4, 8}) trainers.emplace_back(lr);  // NOLINT(performance-inefficient-vector-operation)
  trainers.erase(trainers.begin());
  std::swap(trainers[0], trainers[2]);
  trainers[0].schedule.step();
  for (const double metric : {1, 2}) trainers[1].plateau.step(metric);
  trainers[2].optimizer = optim::SGD({ones({1}).requires_grad_()}, {.lr = 6});
  trainers[2].schedule.step();
  CHECK(std::vector{trainers[0].optimizer.lr(), trainers[1].optimizer.lr(), trainers[2].optimizer.lr()} ==
        std::vector<double>{4, 1, 3});

  optim::StepLR orphan = Trainer(1).schedule;
  CHECK_REFUSES(orphan.step(), "destroyed");
  const Trainer taken = std::move(trainers[0]);
  CHECK_REFUSES(trainers[0].schedule.step(), "moved from");
  CHECK_REFUSES(trainers[0].optimizer.step(), "moved from");
  CHECK_REFUSES(trainers[0].optimizer.zero_grad(), "moved from");
  CHECK_REFUSES(trainers[0].optimizer.state_dict(), "moved from");
}
// NOLINTEND(bugprone-use-after-move,clang-analyzer-cplusplus.Move)

TEST_CASE("a schedule that is made after its optimizer was loaded resumes at the saved step") {
  const Tensor weight = ones({1}).requires_grad_();
  optim::SGD first({weight}, {.lr = 1});
  optim::SGD second({weight}, {.lr = 1});
  optim::StepLR unbroken(first, 1, 0.5);
  for (int step = 0; step < 3; ++step) unbroken.step();
  second.load_state_dict(first.state_dict());
  optim::StepLR resumed(second, 1, 0.5);
  resumed.load_state_dict(unbroken.state_dict());
  CHECK(second.lr() == 0.125);

  first.set_lr(7);  // as a plateau's cut would
  second.load_state_dict(first.state_dict());
  resumed.load_state_dict(unbroken.state_dict());
  CHECK(second.lr() == 7);
}

TEST_CASE("a warm-up of no steps starts at the full rate") {
  optim::SGD sgd({ones({1}).requires_grad_()}, {.lr = 0.1});
  const optim::LinearLR warm_up(sgd, {.total_iters = 0});
  CHECK(sgd.lr() == 0.1);
}

TEST_CASE("a refused checkpoint writes nothing, so a pending backward pass still runs") {
  const test::TemporaryFolder folder;
  nn::Linear model(2, 2);
  StateDict extra;
  save_checkpoint(folder / "run", {model});
  const Tensor loss = model(model(ones({2}))).sum();
  CHECK_REFUSES(load_checkpoint(folder / "run", {model, extra}), "extra");
  CHECK_NOTHROW(loss.backward());
}
