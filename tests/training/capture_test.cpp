// On the CPU a captured step is a plain call, so the [device] cases also say what a replay must equal.

#include <thread>

#include "tests/support/support.hpp"

using namespace hem;
using test::holds;
using test::identical;
using test::values;

namespace {

struct Trainer {
  Trainer() { model.to(test::device()); }

  Tensor step(const Tensor& images, const Tensor& labels) {
    ++calls;
    optimizer.zero_grad();
    Tensor loss = cross_entropy(model(images), labels);
    loss.backward();
    optim::clip_grad_norm_(model.parameters(), 1);
    optimizer.step();
    return loss;
  }

  auto captured() {
    return capture(test::device(), [this](const Tensor& images, const Tensor& labels) { return step(images, labels); });
  }

  nn::Sequential model{nn::ReflectionPad2d(1), nn::Conv2d(1, 8, 3), nn::BatchNorm2d(8), nn::ReLU(),
                       nn::Dropout(0.3),       nn::Conv2d(8, 8, 3), nn::MaxPool2d(2),   nn::Flatten(),
                       nn::Dropout(0.2),       nn::Linear(32, 3)};
  optim::AdamW optimizer{model.parameters()};
  int calls = 0;
};

data::Batch batch_of(int64_t size) {
  return {randn({size, 1, 6, 6}, test::on_device()), randint(0, 3, {size}, test::on_device(DType::Int64))};
}

template <class Step>
void call(Step& step, int times) {
  for (int i = 0; i < times; ++i) step();
}

}  // namespace

TEST_CASE("captured training gives the bits of plain training, with a schedule, dropout and short batches",
          "[device]") {
  const auto run = [](bool captures) {
    manual_seed(3);
    Trainer trainer;
    auto step = trainer.captured();
    optim::OneCycleLR schedule(trainer.optimizer, {.max_lr = 0.01, .total_steps = 16});
    std::vector<Tensor> seen;
    for (int i = 0; i < 16; ++i) {
      const auto [images, labels] = batch_of(i % 4 == 3 ? 2 : 5);
      seen.push_back(captures ? step(images, labels) : trainer.step(images, labels).detach());
      seen.push_back(trainer.model.parameters().front().grad().clone());
      schedule.step();
      trainer.model.eval();
      seen.push_back(trainer.model(images).detach());
      trainer.model.train();
    }
    CHECK(trainer.calls == (captures && test::device().is_cuda() ? 4 : 16));
    CHECK(holds(trainer.model.state_dict().at("2.num_batches_tracked"), {16}));
    for (const StateDict& state : {trainer.model.state_dict(), trainer.optimizer.state_dict()}) {
      for (const auto& [key, tensor] : state) seen.push_back(tensor);
    }
    seen.push_back(rand({3}));
    return seen;
  };
  const std::vector<Tensor> plain = run(false);
  const std::vector<Tensor> captured = run(true);
  REQUIRE(captured.size() == plain.size());
  for (std::size_t i = 0; i < plain.size(); ++i) CHECK(identical(captured[i], plain[i]));
}

TEST_CASE("a captured step without arguments takes new values and rates", "[device]") {
  const Tensor weight = values({0}).requires_grad_();
  const Tensor target = values({1});
  optim::SGD optimizer({weight}, {.lr = 0.25});
  auto step = capture(test::device(), [&] {
    mse_loss(weight, target).backward();
    optimizer.step();
    optimizer.zero_grad();
  });
  call(step, 5);
  CHECK(holds(weight, {31.0 / 32}));
  CHECK(!weight.grad().defined());
  target.fill_(3);
  optimizer.set_lr(0.5);
  step();
  CHECK(holds(weight, {3}));
}

TEST_CASE("a captured step follows each generator", "[device]") {
  Generator own(5);
  auto step = capture(test::device(), [&] {
    Generator local(9);
    const TensorOptions options = test::on_device();
    return cat({rand({2}, options, own), rand({3}, options), rand({2}, options, local), rand({1}, options, own)});
  });
  for (std::uint64_t i = 0; i < 5; ++i) {
    manual_seed(i);
    Generator own_again = own;
    Generator default_again(i);
    Generator local_again(9);
    CHECK(identical(step().to(Device::cpu()), cat({rand({2}, {}, own_again), rand({3}, {}, default_again),
                                                   rand({2}, {}, local_again), rand({1}, {}, own_again)})));
    CHECK(own.offset() == 3 * (i + 1));
  }
}

TEST_CASE("a captured step takes any number of shapes, nests, and leaves its arguments alone", "[device]") {
  auto inner = capture(test::device(), [](const Tensor& x) { return x.mul_(2); });
  auto outer = capture(test::device(), [&](const Tensor& x) { return inner(x).sum(); });
  for (int round = 1; round <= 4; ++round) {
    for (int64_t size = 0; size < 7; ++size) {
      const Tensor x = full({size}, round, test::on_device());
      CHECK(holds(outer(x), {2.0 * round * static_cast<double>(size)}));
      CHECK(holds(x, std::vector<double>(size, round)));
    }
  }
  CHECK_REFUSES(outer(values({1}).requires_grad_()), "capture", "detach");
  CHECK_REFUSES(capture(Device::cuda(cuda_device_count()), [] {}), "cuda");
  CHECK_REFUSES(capture(test::device(), nullptr), "empty");
  CHECK_REFUSES(capture(test::device(), std::function<void()>()), "empty");
}

TEST_CASE("a captured step may differentiate its argument, sees its layout, and returns a copy", "[device]") {
  const Tensor total = values({0});
  auto slope = capture(test::device(), [](const Tensor& x) { return grad(pow(x.requires_grad_(), 2).sum(), {x})[0]; });
  auto layout = capture(test::device(), [](const Tensor& x) { return x.sum() + x.strides()[0]; });
  auto count = capture(test::device(), [&] { return total.add_(1); });
  const Tensor square = zeros({2, 2}, test::on_device());
  std::vector<Tensor> counts;
  for (const double i : {1, 2, 3, 4}) {
    CHECK(holds(slope(values({i})), {2 * i}));
    CHECK(holds(layout(square), {2}));
    CHECK(holds(layout(square.transpose(0, 1)), {1}));
    counts.push_back(count());
  }
  CHECK(holds(cat(counts), {1, 2, 3, 4}));
}

TEST_CASE("captured steps add up their gradients between calls of zero_grad", "[device]") {
  const Tensor weight = values({0}).requires_grad_();
  optim::SGD optimizer({weight}, {.lr = 1});
  auto step = capture(test::device(), [&](const Tensor& x) { (weight * x).backward(); });
  for (int round = 0; round < 3; ++round) {
    optimizer.zero_grad({.set_to_none = false});
    for (const double x : {1, 2, 4}) step(values({x}));
    optimizer.step();
  }
  CHECK(holds(weight, {-21}));
}

TEST_CASE("a replay notices another view or buffer in an input's place", "[gpu]") {
  const Tensor all = values({1, 2, 3});
  for (const bool borrows : {false, true}) {
    const auto part = [&](int64_t i) {
      return borrows ? from_blob(all.data<float>() + i, {1}, {.device = all.device()}) : all.slice(0, i, i + 1);
    };
    Tensor x = part(0);
    auto step = capture(test::device(), [&] { return x * 2; });
    call(step, 3);
    x = part(1);
    CHECK_REFUSES(step(), "assignment", "argument");
  }
}

TEST_CASE("a replay makes what it writes stale for the tape", "[device]") {
  const Tensor counter = values({1});
  auto step = capture(test::device(), [&] { counter.add_(1); });
  call(step, 3);
  const Tensor product = values({2}).requires_grad_() * counter;
  step();
  CHECK_REFUSES(product.backward(), "changed since");
}

TEST_CASE("an optimizer state loaded before the capture is not set up again by each replay", "[device]") {
  const Tensor weight = values({0}).requires_grad_();
  optim::SGD optimizer({weight}, {.lr = 1, .momentum = 0.5});
  const StateDict fresh = optimizer.state_dict();
  auto step = capture(test::device(), [&] {
    optimizer.zero_grad();
    weight.sum().backward();
    optimizer.step();
  });
  step();
  optimizer.load_state_dict(fresh);
  call(step, 4);
  CHECK(holds(weight, {-1 - (1 + 1.5 + 1.75 + 1.875)}));
}

TEST_CASE("what a replay could not repeat is refused, after the work before it has run", "[gpu]") {
  const Tensor counter = values({0});
  const Tensor on_host = zeros({1});
  const Tensor weight = values({1}).requires_grad_();
  optim::SGD optimizer({weight}, {.lr = 1});
  const std::vector<std::pair<std::string, std::function<void()>>> mistakes{
      {"back to the host", [&] { counter.item<float>(); }},
      {"back to the host", [&] { counter.to(Device::cpu()); }},
      {"back to the host", [&] { on_host.item<float>(); }},
      {"copying a Generator", [&] { Generator(default_generator()).advance(1); }},
      {"waiting", [&] { synchronize(test::device()); }},
      {"from the host", [&] { on_host.to(test::device()); }},
      {"on the CPU", [&] { on_host.add_(1); }},
      {"random draw on cpu", [&] { rand({1}); }},
      {"seeding", [&] { manual_seed(1); }},
      {"schedule", [&] { optimizer.set_lr(0.5); }}};
  for (const auto& mistake : mistakes) {
    counter.zero_();
    auto step = capture(test::device(), [&] {
      counter.add_(1);
      mistake.second();
    });
    step();
    CHECK_REFUSES(step(), "capture", mistake.first);
    CHECK(holds(counter, {2}));
  }

  Tensor sum = values({0});
  auto assigns = capture(test::device(), [&] { sum = sum + 1; });
  assigns();
  const Tensor alias = sum.detach();
  CHECK_REFUSES(assigns(), "a += b");
  CHECK(holds(sum, {2}));

  auto elsewhere = capture(test::device(), [&] { return on_host + 1; });
  elsewhere();
  CHECK_REFUSES(elsewhere(), "no work on cuda");
  auto copies = capture(test::device(), [](const Tensor& x) { return x; });
  CHECK_REFUSES(copies(on_host), "argument is on cpu");
}

TEST_CASE("a replay is refused once it would differ from a call", "[gpu]") {
  Trainer trainer;
  auto captured = trainer.captured();
  const data::Batch batch = batch_of(4);
  auto step = [&] { captured(batch.inputs, batch.targets); };
  call(step, 3);
  const StateDict aliases = trainer.model.state_dict();
  const StateDict before = aliases.clone();

  SECTION("eval") {
    trainer.model.eval();
    CHECK_REFUSES(step(), "BatchNorm2d", "train()");
  }
  SECTION("freezing") {
    trainer.model.parameters().front().requires_grad_(false);
    CHECK_REFUSES(step(), "frozen");
  }
  SECTION("to") {
    trainer.model.to(DType::Float64);
    CHECK_REFUSES(step(), "replaced", "to()");
  }
  SECTION("a loaded optimizer") {
    trainer.optimizer.load_state_dict(trainer.optimizer.state_dict());
    CHECK_REFUSES(step(), "replaced", "optimizer");
  }
  for (const auto& [key, tensor] : before) CHECK(identical(aliases.at(key), tensor));
}

TEST_CASE("a replay notices a reassigned input, a gradient to add to and a generator that is gone", "[gpu]") {
  const Tensor weight = values({1}).requires_grad_();
  Tensor input = values({2});
  auto generator = std::make_unique<Generator>();
  auto step = capture(test::device(), [&] { (weight * input + rand_like(input, *generator)).backward(); });
  for (int i = 0; i < 4; ++i) {
    weight.set_grad({});
    step();
    CHECK(holds(weight.grad(), {2}));
  }
  CHECK_REFUSES(step(), "zero_grad");
  weight.set_grad({});
  generator.reset();
  CHECK_REFUSES(step(), "Generator");
  input = values({3});
  CHECK_REFUSES(step(), "assignment", "copy_");
}

TEST_CASE("a replay notices a thawed parameter, also in a step that only adds to the gradients", "[gpu]") {
  const Tensor trained = values({1}).requires_grad_();
  const Tensor frozen = values({2});
  trained.set_grad(values({0}));
  auto step = capture(test::device(), [&] { (trained * frozen).backward(); });
  call(step, 3);
  frozen.requires_grad_();
  CHECK_REFUSES(step(), "thawed");
  CHECK(holds(trained.grad(), {6}));
}

TEST_CASE("freezing a tensor that gets no gradient in a captured step does not disturb it", "[device]") {
  const Tensor student = values({1}).requires_grad_();
  const Tensor teacher = values({3}).requires_grad_();
  auto predict = capture(test::device(), [&] { return teacher * 2; });
  auto train = capture(test::device(), [&] {
    student.set_grad({});
    (student * matmul(teacher, teacher).detach()).backward();
  });
  call(predict, 3);
  call(train, 3);
  teacher.requires_grad_(false);
  CHECK(holds(predict(), {6}));
  train();
  CHECK(holds(student.grad(), {9}));
}

TEST_CASE("a replay notices the freezing of a parameter that the step asks about under NoGrad", "[gpu]") {
  const Tensor weight = values({8}).requires_grad_();
  auto step = capture(test::device(), [&] {
    weight.set_grad({});
    const NoGrad no_grad;
    if (weight.requires_grad()) weight.div_(2);
  });
  call(step, 3);
  weight.requires_grad_(false);
  CHECK_REFUSES(step(), "frozen");
  CHECK(holds(weight, {1}));
}

TEST_CASE("a step that replaces the gradient that it reads is refused while it is captured", "[gpu]") {
  const Tensor weight = values({0}).requires_grad_();
  weight.set_grad(values({8}));
  auto step = capture(test::device(), [&] { weight.set_grad(weight.grad() / 2); });
  step();
  CHECK_REFUSES(step(), "replaces a tensor");
  step();
  CHECK(holds(weight.grad(), {1}));
}

TEST_CASE("a layer that a captured step does not compute with may be moved", "[device]") {
  nn::ModuleList heads(nn::Linear(1, 1), nn::Linear(1, 1));
  heads.to(test::device());
  auto step = capture(test::device(), [&] {
    heads.zero_grad();
    heads[0](ones({1}, test::on_device())).backward();
  });
  call(step, 3);
  heads[1].to(Device::cpu());
  step();
  CHECK(holds(heads.parameters()[0].grad(), {1}));
}

TEST_CASE("a replay repeats the step's own changes of mode and of requires_grad", "[device]") {
  nn::Sequential model(nn::Linear(1, 1), nn::Dropout(1));
  model.to(test::device());
  nn::init::ones_(model.parameters()[0]);
  nn::init::zeros_(model.parameters()[1]);
  auto step = capture(test::device(), [&](const Tensor& x) {
    model.eval();
    model.requires_grad_(false);
    return model(x);
  });
  for (const double x : {1, 2, 3, 4}) {
    model.train();
    model.requires_grad_(true);
    CHECK(holds(step(values({x})), {x}));
    CHECK(!model[1].is_training());
    CHECK(!model.parameters()[0].requires_grad());
  }
}

TEST_CASE("two graphs that share an optimizer both notice that its state was replaced", "[gpu]") {
  Trainer trainer;
  auto step = trainer.captured();
  const std::vector<data::Batch> batches{batch_of(4), batch_of(2)};
  for (int round = 0; round < 3; ++round) {
    for (const auto& [images, labels] : batches) step(images, labels);
  }
  trainer.optimizer.load_state_dict(trainer.optimizer.state_dict());
  for (const data::Batch& batch : batches) CHECK_REFUSES(step(batch.inputs, batch.targets), "replaced");
}

TEST_CASE("a bad label in a replay is reported, and trains nothing", "[gpu]") {
  Trainer trainer;
  auto step = trainer.captured();
  const auto [images, labels] = batch_of(4);
  for (int i = 0; i < 3; ++i) step(images, labels);
  const Tensor before = trainer.model.parameters().back().detach().clone();
  const Tensor loss = step(images, full_like(labels, 7));
  CHECK_REFUSES(loss.item<float>(), "7 is out of range");
  CHECK(identical(trainer.model.parameters().back(), before));
  step(images, labels);
  CHECK(!identical(trainer.model.parameters().back(), before));
}

TEST_CASE("a graph keeps its memory to itself, and gives it back", "[gpu]") {
  const Device gpu = test::device();
  const int64_t live = memory_stats(gpu).live_bytes;
  {
    Tensor unused;
    auto step = capture(gpu, [&](const Tensor& x) {
      const Tensor sum = ((x + 1) * 2).sum();
      unused = empty_like(x);
      return sum;
    });
    for (int i = 0; i < 4; ++i) {
      unused = {};
      if (i == 2) empty_cache(gpu);
      const std::vector<Tensor> bystanders{full({100}, 7, test::on_device()), full({100}, 7, test::on_device())};
      CHECK(holds(step(full({100}, i, test::on_device())), {200.0 * (i + 1)}));
      for (const Tensor& bystander : bystanders) CHECK(holds(bystander, std::vector<double>(100, 7)));
    }
  }
  CHECK(memory_stats(gpu).live_bytes == live);
}

TEST_CASE("another thread's work stays out of a graph", "[gpu]") {
  const Tensor mine = values({0});
  const Tensor theirs = values({0});
  auto step = capture(test::device(), [&] {
    mine.add_(1);
    std::thread([&] {
      theirs.add_((theirs * 0 + 1).item<float>());
      empty_cache(test::device());
    }).join();
  });
  call(step, 5);
  CHECK(holds(mine, {5}));
  CHECK(holds(theirs, {2}));
}
