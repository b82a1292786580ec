// Optimizers, clipping, schedules and progress.

#include <algorithm>
#include <cmath>
#include <numeric>

#include "tests/support/support.hpp"

using namespace hem;
using test::close;
using test::holds;
using test::identical;

namespace {

const StateDict& pytorch() {
  static const StateDict fixture = test::fixture("training");
  return fixture;
}

Tensor start(DType dtype = DType::Float64) {
  return pytorch().at("start").to(dtype).to(test::device()).clone().requires_grad_();
}

void descend(optim::Optimizer& optimizer, const std::vector<Tensor>& parameters, int steps) {
  for (int step = 0; step < steps; ++step) {
    optimizer.zero_grad();
    for (const Tensor& parameter : parameters) (pow(parameter, 4) - parameter).sum().backward();
    optimizer.step();
  }
}

constexpr optim::SGDOptions dampened{.lr = 0.05, .momentum = 0.8, .dampening = 0.3, .weight_decay = 0.2};
constexpr optim::AdamOptions adam_options{.lr = 0.05, .betas = {0.7, 0.8}, .eps = 0.01, .weight_decay = 0.2};

class Holder : public nn::Module {
 public:
  explicit Holder(const Tensor& parameter) { register_parameter("value", parameter); }
};

template <class Kind, class Options>
void check_optimizer(const std::string& name, const Options& options) {
  CAPTURE(name);
  const Tensor& expected = pytorch().at(name);
  const Tensor precise = start();
  const Tensor single = start(DType::Float32);
  const Tensor strided = test::scattered(start()).requires_grad_();
  const Tensor transposed = start().detach().transpose(0, 1).detach().requires_grad_();
  Kind optimizer({precise, single, strided, transposed}, options);
  descend(optimizer, {precise, single, strided, transposed}, 6);
  CHECK(close(precise, expected, 1e-13));
  CHECK(close(single, expected, 1e-6));
  CHECK(close(strided, expected, 1e-13));
  CHECK(close(transposed, expected.transpose(0, 1), 1e-13));

  // A step without a gradient does not count, and the state survives moves of the optimizer and of the parameter.
  const Tensor moving = start();
  Holder holder(moving);
  Kind first({moving}, options);
  descend(first, {moving}, 2);
  descend(first, {}, 2);
  Kind second = std::move(first);
  holder.to(Device::cpu());
  descend(second, {moving}, 1);
  holder.to(DType::Float32);
  descend(second, {moving}, 1);
  holder.to(test::device());
  descend(second, {moving}, 2);
  CHECK(close(moving, expected, 1e-6));
}

optim::SGD two_groups() {
  optim::SGD optimizer({zeros({1})}, {.lr = 0.1, .momentum = 0.9});
  optimizer.add_param_group({zeros({1})}, {.lr = 0.3, .momentum = 0.9});
  return optimizer;
}

void check_rates(const std::string& name, const optim::Optimizer& optimizer, const std::function<void()>& step) {
  const Tensor& expected = pytorch().at(name);
  for (int64_t row = 0; row < expected.size(0); ++row) {
    CAPTURE(name, row);
    if (row > 0) step();
    CHECK(close(tensor({optimizer.lr(0), optimizer.lr(1), optimizer.momentum()}), expected.select(0, row), 1e-15));
  }
}

template <class Kind, class... Arguments>
void check_schedule(const std::string& name, const Arguments&... arguments) {
  optim::SGD optimizer = two_groups();
  Kind schedule(optimizer, arguments...);
  check_rates(name, optimizer, [&] { schedule.step(); });
  CHECK(schedule.steps_taken() == 11);
}

}  // namespace

TEST_CASE("every optimizer steps as PyTorch's, in any dtype and layout", "[device]") {
  using namespace optim;
  check_optimizer<SGD>("SGD", SGDOptions{});
  check_optimizer<SGD>("SGD dampened", dampened);
  check_optimizer<SGD>("SGD Nesterov", SGDOptions{.lr = 0.05, .momentum = 0.8, .weight_decay = 0.2, .nesterov = true});
  check_optimizer<Adam>("Adam", AdamOptions{});
  check_optimizer<Adam>("Adam options", adam_options);
  check_optimizer<Adam>("Adam without momentum", AdamOptions{.lr = 0.05, .betas = {0, 0.9}});
  check_optimizer<AdamW>("AdamW", AdamWOptions{});
  check_optimizer<AdamW>("AdamW options",
                         AdamWOptions{.lr = 0.05, .betas = {0.7, 0.8}, .eps = 0.01, .weight_decay = 0.2});
  check_optimizer<RMSprop>("RMSprop", RMSpropOptions{});
  check_optimizer<RMSprop>("RMSprop options",
                           RMSpropOptions{.lr = 0.02, .alpha = 0.8, .eps = 0.01, .weight_decay = 0.2, .momentum = 0.6});
}

TEST_CASE("each group has its own options, and each parameter its own count of steps", "[device]") {
  const Tensor first = start();
  const Tensor second = start();
  const Tensor late = start();
  const Tensor unused = start();
  const Tensor hollow = empty({0}, test::on_device()).requires_grad_();
  optim::Adam optimizer({first, hollow});
  optimizer.add_param_group({second, late, unused}, adam_options);
  CHECK(optimizer.group_count() == 2);
  descend(optimizer, {first, second, hollow}, 3);
  descend(optimizer, {first, second, late}, 3);
  descend(optimizer, {late}, 3);
  CHECK(close(first, pytorch().at("Adam"), 1e-13));
  CHECK(close(second, pytorch().at("Adam options"), 1e-13));
  CHECK(close(late, pytorch().at("Adam options"), 1e-13));
  CHECK(identical(unused, pytorch().at("start")));
  CHECK(!first.grad().defined());

  optimizer.set_lr(0.5);
  optimizer.set_lr(0.25, 1);
  CHECK(optimizer.lr() == 0.5);
  CHECK(optimizer.lr(1) == 0.25);
  CHECK(optimizer.momentum(1) == 0.7);
}

TEST_CASE("a new rate or momentum reaches the next step", "[device]") {
  const Tensor parameter = start();
  SECTION("by hand") {
    optim::SGD optimizer({parameter}, {.lr = 0.05, .dampening = 0.3});
    descend(optimizer, {parameter}, 3);
    optimizer.set_lr(0.02);
    optimizer.set_momentum(0.8);
    descend(optimizer, {parameter}, 3);
    CHECK(close(parameter, pytorch().at("SGD late momentum"), 1e-13));
  }
  const auto check_cycle = [&](optim::Optimizer&& optimizer, const std::string& name) {
    optim::OneCycleLR schedule(optimizer, {.max_lr = 0.05, .total_steps = 8});
    for (; schedule.steps_taken() < 8; schedule.step()) descend(optimizer, {parameter}, 1);
    CHECK(close(parameter, pytorch().at(name), 1e-13));
  };
  SECTION("from a schedule, to SGD") { check_cycle(optim::SGD({parameter}), "SGD one cycle"); }
  SECTION("from a schedule, to AdamW") { check_cycle(optim::AdamW({parameter}), "AdamW one cycle"); }
}

TEST_CASE("a step keeps the gradient, and a graph that saved the old value notices it", "[device]") {
  const Tensor parameter = test::values({3}).requires_grad_();
  optim::SGD optimizer({parameter}, {.lr = 0.5, .momentum = 0.5, .weight_decay = 1});
  const Tensor square = parameter * parameter;
  parameter.set_grad(test::values({1}));
  optimizer.step();
  CHECK(holds(parameter, {1}));
  CHECK(holds(parameter.grad(), {1}));
  CHECK_REFUSES(square.backward(), "changed");
}

TEST_CASE("an optimizer that refuses changes nothing", "[device]") {
  const Tensor parameter = start();
  CHECK_REFUSES(optim::SGD(std::vector<Tensor>()), "no parameters");
  CHECK_REFUSES(optim::SGD({parameter * 2}), "result of an op", "(3, 7)");
  CHECK_REFUSES(optim::SGD({parameter, Tensor()}), "undefined");
  CHECK_REFUSES(optim::SGD({parameter}, {.lr = -1}), "learning rate", "-1");
  CHECK_REFUSES(optim::SGD({parameter}, {.momentum = -1}), "momentum");
  CHECK_REFUSES(optim::SGD({parameter}, {.dampening = test::not_a_number}), "dampening");
  CHECK_REFUSES(optim::SGD({parameter}, {.nesterov = true}), "Nesterov");
  CHECK_REFUSES(optim::SGD({parameter}, {.momentum = 0.9, .dampening = 0.1, .nesterov = true}), "Nesterov");
  CHECK_REFUSES(optim::Adam({parameter}, {.betas = {1, 0.9}}), "first beta");
  CHECK_REFUSES(optim::AdamW({parameter}, {.betas = {0.9, 1}}), "second beta");
  CHECK_REFUSES(optim::AdamW({parameter}, {.weight_decay = -1}), "weight_decay");
  CHECK_REFUSES(optim::AdamW({parameter}, {.weight_decay = test::inf}), "weight_decay");
  CHECK_REFUSES(optim::RMSprop({parameter}, {.eps = -1}), "eps");

  const Tensor half = start(DType::Float16);
  optim::SGD optimizer({parameter, half}, dampened);
  CHECK_REFUSES(optimizer.add_param_group({start(), parameter}, {}), "another group");
  CHECK_REFUSES(optimizer.set_lr(test::not_a_number), "learning rate");
  CHECK_REFUSES(optimizer.set_momentum(test::inf), "momentum");
  CHECK_REFUSES(optimizer.set_lr(0.1, 1), "no group 1");
  for (const Tensor& each : {parameter, half}) each.set_grad(ones_like(each));
  CHECK_REFUSES(optimizer.step(), "float16");
  descend(optimizer, {parameter}, 6);
  CHECK(close(parameter, pytorch().at("SGD dampened"), 1e-13));
}

TEST_CASE("clip_grad_norm_ scales all gradients together, as PyTorch's", "[device]") {
  const Tensor gradients = start().detach();
  const Tensor row = zeros({7}, gradients.options());
  const Tensor rest = zeros({2, 7}, gradients.options());
  const Tensor without = zeros({1}, gradients.options());
  const auto clip = [&](double max_norm, double norm_type) {
    row.set_grad(gradients.select(0, 0));
    rest.set_grad(gradients.slice(0, 1));
    return optim::clip_grad_norm_({without, row, rest, row}, max_norm, norm_type);
  };
  for (const double norm_type : {1.0, 2.0, 3.5, test::inf}) {
    const std::string name = test::printed(norm_type);
    CAPTURE(name);
    CHECK(close(clip(0.5, norm_type), pytorch().at("norm " + name), 1e-14));
    CHECK(close(cat({row.grad(), rest.grad().flatten()}), pytorch().at("clipped " + name), 1e-14));
  }
  for (const double max_norm : {100.0, test::inf}) {
    CHECK(close(clip(max_norm, 2), pytorch().at("norm 2"), 1e-14));
    CHECK(identical(rest.grad(), gradients.slice(0, 1)));
  }
  CHECK_REFUSES(clip(-1, 2), "max_norm");
  CHECK_REFUSES(clip(1, 0), "norm_type");
  CHECK(identical(rest.grad(), gradients.slice(0, 1)));
  CHECK(holds(optim::clip_grad_norm_({without}, 1), {0}));

  const Tensor exploded = zeros({2}, test::on_device());
  exploded.set_grad(test::values({3e30, -4e30}));
  CHECK(holds(optim::clip_grad_norm_({exploded}, 1), {5e30}, 1e-6));
  CHECK(holds(exploded.grad(), {0.6, -0.8}, 1e-6));
  for (const double norm_type : {2.0, test::inf}) {
    exploded.set_grad(test::values({1, test::not_a_number}));
    CHECK(holds(optim::clip_grad_norm_({exploded}, 1, norm_type), {test::not_a_number}));
  }
}

TEST_CASE("every schedule gives PyTorch's rates, to each group") {
  using namespace optim;
  check_schedule<OneCycleLR>("OneCycleLR", OneCycleOptions{.max_lr = 0.5, .total_steps = 12});
  check_schedule<OneCycleLR>("OneCycleLR options", OneCycleOptions{.max_lr = 0.5,
                                                                   .total_steps = 12,
                                                                   .pct_start = 0.5,
                                                                   .base_momentum = 0.6,
                                                                   .max_momentum = 0.7,
                                                                   .div_factor = 5,
                                                                   .final_div_factor = 10});
  check_schedule<OneCycleLR>(
      "OneCycleLR falling", OneCycleOptions{.max_lr = 0.5, .total_steps = 12, .pct_start = 0, .cycle_momentum = false});
  check_schedule<OneCycleLR>("OneCycleLR rising", OneCycleOptions{.max_lr = 0.5, .total_steps = 12, .pct_start = 1});
  check_schedule<StepLR>("StepLR", 5);
  check_schedule<StepLR>("StepLR options", 3, 0.5);
  check_schedule<CosineAnnealingLR>("CosineAnnealingLR", 11);
  check_schedule<CosineAnnealingLR>("CosineAnnealingLR options", 5, 0.01);
  check_schedule<LinearLR>("LinearLR");
  check_schedule<LinearLR>("LinearLR options", LinearOptions{.start_factor = 0.9, .end_factor = 0.2, .total_iters = 8});
  check_schedule<LambdaLR>("LambdaLR", [](int64_t step) { return 1 / static_cast<double>(step + 2); });

  SGD optimizer = two_groups();
  SequentialLR joined(optimizer, {LinearLR(optimizer), StepLR(optimizer, 2), CosineAnnealingLR(optimizer, 5)}, {3, 7});
  check_rates("SequentialLR", optimizer, [&] { joined.step(); });
}

TEST_CASE("ReduceLROnPlateau cuts when PyTorch's does") {
  const std::vector<double> metrics = pytorch().at("metrics").to_vector<double>();
  const auto check = [&](const std::string& name, const optim::PlateauOptions& options) {
    optim::SGD optimizer = two_groups();
    optim::ReduceLROnPlateau schedule(optimizer, options);
    std::size_t next = 0;
    check_rates(name, optimizer, [&] { schedule.step(metrics.at(next++)); });
  };
  check("plateau", {});
  check("plateau options", {.factor = 0.5, .patience = 0, .threshold = 0.1, .cooldown = 1, .min_lr = 0.04});
  check("plateau max", {.mode = optim::PlateauMode::Max, .factor = 0.5, .patience = 1, .eps = 0.03});
}

TEST_CASE("a cycle of any length stays at its last rate") {
  for (const int64_t steps : {1, 2, 4, 5}) {
    CAPTURE(steps);
    optim::SGD optimizer = two_groups();
    optim::OneCycleLR schedule(optimizer, {.max_lr = 1, .total_steps = steps, .pct_start = 0.25});
    while (schedule.steps_taken() < steps + 3) schedule.step();
    CHECK(optimizer.lr() == 1.0 / 25 / 1e4);
  }
}

TEST_CASE("a schedule that refuses leaves the rates alone") {
  using namespace optim;
  SGD optimizer = two_groups();
  SGD other = two_groups();
  CHECK_REFUSES(OneCycleLR(optimizer, {.max_lr = 1}), "total_steps");
  CHECK_REFUSES(OneCycleLR(optimizer, {.max_lr = 1, .total_steps = 5, .pct_start = 30}), "pct_start");
  CHECK_REFUSES(OneCycleLR(optimizer, {.max_lr = 1, .total_steps = 5, .max_momentum = 1}), "max_momentum");
  CHECK_REFUSES(OneCycleLR(optimizer, {.max_lr = 1, .total_steps = 5, .max_momentum = test::not_a_number}), "momentum");
  CHECK_REFUSES(OneCycleLR(optimizer, {.max_lr = 1, .total_steps = 5, .div_factor = 0}), "div_factor");
  CHECK_REFUSES(StepLR(optimizer, 0), "step_size");
  CHECK_REFUSES(CosineAnnealingLR(optimizer, 0), "t_max");
  CHECK_REFUSES(LinearLR(optimizer, {.total_iters = -1}), "total_iters");
  CHECK_REFUSES(LambdaLR(optimizer, nullptr), "empty");
  const StepLR part(optimizer, 1);
  CHECK_REFUSES(SequentialLR(optimizer, {part, part}, {}), "one fewer");
  CHECK_REFUSES(SequentialLR(optimizer, {part, part, part}, {5, 3}), "rising");
  CHECK_REFUSES(SequentialLR(optimizer, {part, part}, {-2}), "rising");
  CHECK_REFUSES(SequentialLR(optimizer, {part, StepLR(other, 1)}, {3}), "another optimizer");
  CHECK_REFUSES(ReduceLROnPlateau(optimizer, {.factor = 1}), "factor");
  CHECK_REFUSES(ReduceLROnPlateau(optimizer, {.patience = -1}), "patience");
  CHECK_REFUSES(ReduceLROnPlateau(optimizer, {.threshold = test::not_a_number}), "threshold");

  LambdaLR falling(optimizer, [](int64_t step) { return static_cast<double>(1 - 2 * step); });
  CHECK_REFUSES(falling.step(), "learning rate");
  CHECK(falling.steps_taken() == 0);
  CHECK(holds(tensor({optimizer.lr(0), optimizer.lr(1), optimizer.momentum()}), {0.1, 0.3, 0.9}));
}

TEST_CASE("progress weighs each loss by its samples, and gives a stream plain lines", "[device]") {
  std::ostringstream stream;
  {
    Progress progress("epoch 1", 2, {.unit = "images", .stream = &stream});
    CHECK(std::isnan(progress.mean_loss()));
    const Tensor loss = test::values({1}, {}).requires_grad_();
    progress.step(loss, 3);
    CHECK_REFUSES(progress.step(test::values({1, 2}), 1), "one element", "(2,)");
    CHECK_REFUSES(progress.step(loss, 0), "positive");
    loss.detach().fill_(5);
    progress.step(loss, 1);
    CHECK(progress.mean_loss() == 2);
  }
  const std::string text = stream.str();
  CAPTURE(text);
  CHECK(text.find("epoch 1  2/2  loss 2.0000  ") != std::string::npos);
  CHECK(text.find(" images/s  took ") != std::string::npos);
  CHECK(text.find_first_of("\r\033[") == std::string::npos);
  CHECK((text.ends_with('\n') && !text.ends_with("\n\n")));
  CHECK_REFUSES(Progress("none", 0), "total_steps");
}
