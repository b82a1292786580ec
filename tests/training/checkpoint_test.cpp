#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include <csignal>
#include <cstdlib>

#include "tests/support/bytes.hpp"
#include "tests/support/support.hpp"

namespace fs = std::filesystem;
using namespace hem;
using test::holds;

namespace {

nn::Sequential make_model(int64_t width) {
  nn::Sequential model(nn::ReflectionPad2d(1), nn::Conv2d(1, width, 3), nn::BatchNorm2d(width), nn::ReLU(),
                       nn::Dropout(0.3), nn::Flatten(), nn::Linear(width * 16, 3));
  model.to(test::device());
  return model;
}

data::DataLoader make_loader(int64_t batch_size) {
  Generator fixed(1);
  return {
      randn({7, 1, 4, 4}, test::on_device(), fixed),
      randint(0, 3, {7}, {.device = test::device()}, fixed),
      {.batch_size = batch_size, .shuffle = true, .num_workers = 1, .transforms = {data::random_horizontal_flip()}}};
}

// Three batches make an epoch.
struct Training {
  explicit Training(int64_t width = 2, int64_t batch_size = 3)
      : model(make_model(width)), loader(make_loader(batch_size)) {}

  void run_to(int64_t step) {
    while (schedule.steps_taken() < step) {
      for (const auto& [inputs, labels] : loader) {
        optimizer.zero_grad();
        cross_entropy(model(inputs), labels).backward();
        optimizer.step();
        schedule.step();
        if (schedule.steps_taken() == step) break;
      }
    }
  }
  std::vector<CheckpointPart> parts() { return {model, optimizer, schedule, loader}; }

  nn::Sequential model;
  optim::Adam optimizer{model.parameters()};
  optim::OneCycleLR schedule{optimizer, {.max_lr = 0.1, .total_steps = 8}};
  data::DataLoader loader;
};

void check_same_files(const fs::path& found, const fs::path& expected) {
  const StateDict ours = load(found);
  const StateDict theirs = load(expected);
  CHECK(ours.metadata == theirs.metadata);
  CHECK(ours.size() == theirs.size());
  for (const auto& entry : theirs) {
    CAPTURE(entry.first);
    CHECK(test::identical(ours.at(entry.first), entry.second));
  }
}

}  // namespace

TEST_CASE("the second half of a run", "[.][resumed]") {
  const char* path = std::getenv("HEM_CHECKPOINT");
  REQUIRE(path != nullptr);
  manual_seed(99);
  Training training;
  load_checkpoint(path, training.parts());
  training.run_to(2 * training.schedule.steps_taken());
  save_checkpoint(path, training.parts());
}

TEST_CASE("a run resumed in a new process ends with the bits of an unbroken one", "[device]") {
  const test::TemporaryFolder folder;
  const auto run = [&](int64_t steps, const std::string& name) {
    manual_seed(1);
    Training training;
    training.run_to(steps);
    save_checkpoint(folder / name, training.parts());
  };
  // In the middle of the first epoch, at its end, and in the second.
  for (const int64_t half : {2, 3, 4}) {
    CAPTURE(half);
    run(2 * half, "unbroken");
    run(half, "resumed");
    const std::string command = "HEM_CHECKPOINT=" + test::printed(folder / "resumed") + ' ' +
                                test::printed(fs::read_symlink("/proc/self/exe")) + " '[resumed]' >/dev/null";
    REQUIRE(std::system(command.c_str()) == 0);
    check_same_files(folder / "resumed", folder / "unbroken");
  }
}

TEST_CASE("a checkpoint holds several parts of a kind, and gives back any of them") {
  const test::TemporaryFolder folder;
  nn::Linear first(2, 2), second(3, 1), first_again(2, 2), second_again(3, 1);
  optim::SGD optimizer(first.parameters(), {.lr = 1}), optimizer_again(first_again.parameters());
  optim::ReduceLROnPlateau plateau(optimizer, {.patience = 1}), plateau_again(optimizer_again, {.patience = 1});
  plateau.step(1);
  plateau.step(2);
  Generator own(UINT64_MAX, 5), own_again;
  StateDict extra{{"best", full({}, 3)}}, extra_again{{"old", full({}, 1)}};
  extra.metadata["note"] = "mine";
  save_checkpoint(folder / "c", {first, second, optimizer, plateau, own, extra});

  load_checkpoint(folder / "c", {first_again});
  CHECK(test::identical(first_again.weight(), first.weight()));
  load_checkpoint(folder / "c", {extra_again, first_again, second_again, optimizer_again, plateau_again, own_again});
  CHECK(test::identical(second_again.weight(), second.weight()));
  plateau_again.step(2);
  CHECK(optimizer_again.lr() == 0.1);
  CHECK((own_again.seed() == UINT64_MAX && own_again.offset() == 5));
  CHECK((extra_again.size() == 1 && extra_again.metadata == extra.metadata));
  CHECK(holds(extra_again.at("best"), {3}));
}

TEST_CASE("a checkpoint that does not fit is refused with the reason, and changes nothing") {
  const test::TemporaryFolder folder;
  Training saved;
  saved.run_to(2);
  save_checkpoint(folder / "saved", saved.parts());
  const auto check = [&](const std::vector<CheckpointPart>& parts, const std::function<void(StateDict&)>& damage,
                         const std::string& reason) {
    StateDict file = load(folder / "saved");
    damage(file);
    save(file, folder / "given");
    save_checkpoint(folder / "before", parts);
    CHECK_REFUSES(load_checkpoint(folder / "given", parts), "given", reason);
    save_checkpoint(folder / "after", parts);
    check_same_files(folder / "after", folder / "before");
  };
  const auto whole = [](StateDict&) {};
  Training same, wider(3), other_batches(2, 4);
  optim::SGD other_optimizer(same.model.parameters());
  StateDict extra;
  check(wider.parts(), whole, "1.weight is (2, 1, 3, 3) where the model has (3, 1, 3, 3)");
  check(other_batches.parts(), whole, "batch_size = 3");
  check({same.model, other_optimizer}, whole, "Adam of 6 parameters, and this is SGD of 6");
  check({same.loader, extra}, whole, "extra: it was not saved");
  check(same.parts(), [](StateDict& file) { file.metadata["hem_checkpoint_format"] = "2"; }, "format 2");
  check(same.parts(), [](StateDict& file) { file.metadata.clear(); }, "not a checkpoint");
  check(same.parts(), [](StateDict& file) { file["optimizer.0.1.first_moment"] = zeros({9}); }, "(9,)");
  check(same.parts(), [](StateDict& file) { file.erase("optimizer.0.1.second_moment"); }, "0.1.second_moment");
  check(same.parts(), [](StateDict& file) { file["schedule.steps"] = full({}, -1); }, "out of range");
  check(same.parts(), [](StateDict& file) { file["loader.batch"] = full({}, 3); }, "batch 3 of 3");
}

TEST_CASE("a damaged checkpoint is refused, in each format, and one that is loaded, changed and saved is not") {
  const test::TemporaryFolder folder;
  StateDict saved{{"values", ones({2, 2000})}};
  saved.metadata["note"] = "mine";
  for (const fs::path& path : {folder / "c.safetensors", folder / "c.pt", folder / "c.npz"}) {
    CAPTURE(path);
    save_checkpoint(path, {saved});
    const std::string whole = test::read_bytes(path);
    StateDict found;
    const auto check = [&](std::size_t place, const std::string& bytes) {
      test::write_bytes(folder / "damaged", std::string(whole).replace(place, bytes.size(), bytes));
      CHECK_REFUSES(load_checkpoint(folder / "damaged", {found}), "damaged: the ", "does not match");
    };
    check(8192, std::string(4096, '\0'));
    check(whole.find("mine"), "f");
    if (path.extension() == ".safetensors") {
      check(whole.find("values"), "w");
      check(whole.find("[2,2000]"), "[2000,2]");
      check(whole.find("F32"), "I");
    }
    CHECK(found.empty());

    StateDict file = load(path);
    CHECK(test::identical(file.at("extra.values"), saved.at("values")));
    file["extra.values"] = ones({1});
    save(file, path);
    load_checkpoint(path, {found});
    CHECK(holds(found.at("values"), {1}));
    CHECK(found.metadata == saved.metadata);
  }
}

TEST_CASE("a full disk or a kill in the middle of a save leaves the previous checkpoint whole") {
  const test::TemporaryFolder folder;
  StateDict extra{{"values", ones({4})}};
  save_checkpoint(folder / "c", {extra});
  extra["values"] = zeros({4000});
  for (const bool killed : {false, true}) {
    const pid_t child = fork();
    if (child == 0) {
      // A limit on file sizes stands for the disk: the write either fails or is fatal.
      const rlimit small{2000, 2000};
      const rlimit no_core{0, 0};
      setrlimit(RLIMIT_FSIZE, &small);
      setrlimit(RLIMIT_CORE, &no_core);
      static_cast<void>(std::signal(SIGXFSZ, killed ? SIG_DFL : SIG_IGN));
      _exit(test::refuses([&] { save_checkpoint(folder / "c", {extra}); }, {"cannot write"}) ? 0 : 1);
    }
    int status = -1;
    waitpid(child, &status, 0);
    CHECK((killed ? WIFSIGNALED(status) : status == 0));
    StateDict found;
    load_checkpoint(folder / "c", {found});
    CHECK(holds(found.at("values"), {1, 1, 1, 1}));
  }
}

TEST_CASE("StopSignal notes a signal, and puts the earlier handler back") {
  const auto earlier = std::signal(SIGTERM, SIG_IGN);
  {
    const StopSignal stop;
    CHECK(stop.received() == 0);
    CHECK_REFUSES(StopSignal(), "another");
    REQUIRE(std::raise(SIGTERM) == 0);
    CHECK(stop.received() == SIGTERM);
  }
  CHECK(std::signal(SIGTERM, earlier) == SIG_IGN);
}

// Never regenerate this file. It holds a weight of (1, 2) after one step of Adam at a rate of 0.1 on the gradient
// (0.5, -1), one step of the schedules, and one batch of the loader, with the default generator at seed 5 and offset 6.
TEST_CASE("a checkpoint of format 1 opens") {
  nn::Linear model(2, 1, {.bias = false});
  optim::Adam optimizer(model.parameters());
  optim::StepLR schedule(optimizer, 1, 0.5);
  optim::ReduceLROnPlateau plateau(optimizer, {.patience = 0});
  data::DataLoader loader(arange(6), arange(6), {.batch_size = 2, .shuffle = true});
  StateDict extra;
  load_checkpoint(test::source_folder() / "tests/fixtures/checkpoint_format_1.safetensors",
                  {model, optimizer, schedule, plateau, loader, extra});
  CHECK((default_generator().seed() == 5 && default_generator().offset() == 6));
  CHECK(holds(model.weight(), {0.9, 2.1}, 1e-6));
  CHECK(optimizer.lr() == 0.05);

  // Against the opposite gradient, Adam's corrected mean is 1/19 of that gradient, and its root mean square is its
  // size.
  model.weight().set_grad(tensor({-0.5F, 1.0F}).unsqueeze(0));
  optimizer.step();
  CHECK(holds(model.weight(), {0.9 + 0.05 / 19, 2.1 - 0.05 / 19}, 1e-6));
  schedule.step();
  CHECK(optimizer.lr() == 0.025);
  plateau.step(4);
  CHECK(optimizer.lr() == 0.025 * 0.1);

  std::vector<Tensor> epoch{extra.at("first_batch")};
  for (const data::Batch& batch : loader) epoch.push_back(batch.inputs);
  CHECK(holds(one_hot(cat(epoch), 6).sum(0), {1, 1, 1, 1, 1, 1}));
}

TEST_CASE("a loaded rate stays, also where it equals the one that a fresh schedule has set") {
  const test::TemporaryFolder folder;
  for (const bool resumes : {false, true}) {
    nn::Linear model(2, 1);
    optim::SGD optimizer(model.parameters(), {.lr = 1});
    optim::LinearLR warm_up(optimizer, {.start_factor = 0.125, .total_iters = 1});
    if (resumes) {
      load_checkpoint(folder / "run", {optimizer, warm_up});
      CHECK(optimizer.lr() == 0.125);
    } else {
      warm_up.step();
      optimizer.set_lr(0.125);
      save_checkpoint(folder / "run", {optimizer, warm_up});
    }
  }
}

TEST_CASE("a refused checkpoint leaves a loader in the epoch that it was about to start") {
  const test::TemporaryFolder folder;
  data::DataLoader loader(arange(6), arange(6), {.batch_size = 2});
  save_checkpoint(folder / "run", {loader});
  static_cast<void>(*loader.begin());
  nn::Linear model(2, 1);
  CHECK_REFUSES(load_checkpoint(folder / "run", {loader, model}), "model", "not saved");
  CHECK(loader.epoch() == 1);
}
