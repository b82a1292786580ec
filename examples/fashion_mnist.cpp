// Trains a small CNN to tell ten kinds of clothing apart, on Zalando Research's Fashion-MNIST.
// Read it from the top: the model, the data, one epoch, the score, and then the whole run.
// Under mpirun, each process trains on its share of every batch. Alone, `parallel` does nothing.

#include <algorithm>
#include <array>
#include <chrono>
#include <hem/hem.hpp>
#include <iostream>

#include "common/example.hpp"
#include "common/pictures.hpp"
#include "common/run.hpp"

namespace nn = hem::nn;
using example::fixed;
using hem::Tensor;

namespace {

struct Settings {
  int64_t epochs = 3;
  int64_t steps = 0;  // no limit
  int64_t batch_size = 128;
  std::string data = "/usr/share/datasets/fashion-mnist";
  bool resume = false;
};

// 1. The model. Each convolution has another kind of padding in front of it. Sequential merges each pair: the
// convolution reads through the padding, and no padded copy is made.
nn::Sequential make_model() {
  const nn::ConvOptions no_bias{.bias = false};  // the BatchNorm after it has its own
  // clang-format off
  return nn::Sequential(
      nn::ZeroPad2d(1),        nn::Conv2d(1, 32, 3, no_bias),  nn::BatchNorm2d(32), nn::ReLU(),
      nn::ReflectionPad2d(1),  nn::Conv2d(32, 32, 3, no_bias), nn::BatchNorm2d(32), nn::ReLU(), nn::MaxPool2d(2),
      nn::ReplicationPad2d(1), nn::Conv2d(32, 64, 3, no_bias), nn::BatchNorm2d(64), nn::ReLU(),
      nn::CircularPad2d(1),    nn::Conv2d(64, 64, 3, no_bias), nn::BatchNorm2d(64), nn::ReLU(), nn::MaxPool2d(2),
      nn::Flatten(), nn::Linear(int64_t{64} * 7 * 7, 128), nn::ReLU(), nn::Linear(128, 10));
  // clang-format on
}

// 2. The data. The images stay bytes, on the device, and each batch is scaled to mean 0 and variance 1 as it is used.
constexpr std::array class_names{"T-shirt", "trouser", "pullover", "dress", "coat",
                                 "sandal",  "shirt",   "sneaker",  "bag",   "ankle boot"};

hem::data::ClassificationSet load(const std::string& folder, hem::data::Split split, hem::Device device) {
  auto set = hem::data::load_classification(folder, {.split = split});
  const int64_t count = set.images.size(0);
  if (count == 0 || !set.labels.defined() || set.images.shape() != hem::Shape{count, 1, 28, 28} ||
      set.labels.min().item<int64_t>() < 0 || set.labels.max().item<int64_t>() >= std::ssize(class_names)) {
    throw hem::Error(folder + ": this network needs images of 28 by 28 pixels, with labels from 0 to 9");
  }
  set.images = set.images.to(device);
  set.labels = set.labels.to(device);
  return set;
}

Tensor scaled(const Tensor& images) { return (images.to(hem::DType::Float32) / 255 - 0.286) / 0.353; }

// 3. Both passes over one batch. A GPU captures their kernels once, and from then on launches them all at once.
auto make_passes(nn::Sequential& model, hem::Device device) {
  return hem::capture(device, [&model](const Tensor& images, const Tensor& labels) {
    model.zero_grad();
    Tensor loss = hem::cross_entropy(model(scaled(images)), labels);  // records the ops on the tape
    loss.backward();                                                  // gives each parameter its gradient
    return loss;
  });
}

// One epoch, or `steps` batches of it.
void train_epoch(nn::Sequential& model, auto& passes, hem::data::DataLoader& loader, hem::optim::Optimizer& optimizer,
                 hem::optim::Schedule& schedule, int64_t steps, hem::DataParallel& parallel, example::Run& run) {
  model.train();
  hem::Progress progress("epoch " + std::to_string(loader.epoch() + 1), steps, {.unit = "images"});
  for (const auto& [images, labels] : loader) {
    const hem::BatchLoss batch = parallel.average_gradients(model, passes(images, labels), labels.size(0));
    optimizer.step();
    schedule.step();

    progress.step(batch.loss, batch.samples);
    run.add_step(batch.loss, batch.samples);
    if (--steps == 0) break;
    run.stop_if_asked();
  }
}

// 4. The score, on images that the model has not been trained on.
Tensor predict(nn::Sequential& model, const hem::data::ClassificationSet& set) {
  model.eval();               // BatchNorm now uses its running statistics
  const hem::NoGrad no_grad;  // and nothing is recorded
  std::vector<Tensor> logits;
  for (const auto& batch : hem::data::DataLoader(set.images, set.labels, {.batch_size = 128}))
    logits.push_back(model(scaled(batch.inputs)));
  return hem::cat(logits);
}

double accuracy(const Tensor& logits, const Tensor& labels) {
  return (logits.argmax(1) == labels).to(hem::DType::Float64).mean().item<double>();
}

std::vector<example::Tile> sample_predictions(const hem::data::ClassificationSet& set, const Tensor& logits) {
  const std::vector<int64_t> guesses = logits.argmax(1).to_vector<int64_t>();
  const std::vector<int64_t> labels = set.labels.to_vector<int64_t>();
  std::vector<example::Tile> tiles;
  for (int64_t i = 0; i < std::min<int64_t>(32, std::ssize(labels)); ++i) {
    const std::string truth = class_names.at(labels[i]);
    tiles.push_back({set.images.select(0, i).squeeze(0) / 255, class_names.at(guesses[i]),
                     guesses[i] == labels[i] ? "" : "really " + truth});
  }
  return tiles;
}

// 5. The whole run.
void train(const Settings& settings, hem::Device device, const std::filesystem::path& out,
           hem::DataParallel& parallel) {
  const auto training = load(settings.data, hem::data::Split::Train, device);
  const auto test = load(settings.data, hem::data::Split::Test, device);
  hem::data::DataLoader loader(training.images, training.labels,
                               {.batch_size = settings.batch_size, .shuffle = true, .shard = parallel.shard()});
  int64_t total_steps = settings.epochs * loader.size();
  if (settings.steps > 0) total_steps = std::min(total_steps, settings.steps);

  nn::Sequential model = make_model();
  model.to(device);
  parallel.broadcast(model);
  hem::optim::AdamW optimizer(model.parameters());
  hem::optim::OneCycleLR schedule(optimizer, {.max_lr = 3e-3, .total_steps = total_steps});

  // Each epoch ends with a checkpoint of these four, and so does Ctrl-C.
  example::Run run(out, {model, optimizer, schedule, loader}, std::to_string(total_steps) + " steps", settings.resume,
                   parallel.rank());
  auto passes = make_passes(model, device);

  while (schedule.steps_taken() < total_steps) {
    const int64_t done = schedule.steps_taken();
    const auto start = std::chrono::steady_clock::now();
    const int64_t steps = std::min(loader.size() - done % loader.size(), total_steps - done);
    train_epoch(model, passes, loader, optimizer, schedule, steps, parallel, run);
    // The last progress line has waited for the device.
    const std::chrono::duration<double> time = std::chrono::steady_clock::now() - start;

    const Tensor logits = predict(model, test);
    const auto loss = hem::cross_entropy(logits, test.labels).item<double>();
    std::cout << "epoch " << loader.epoch() << "  trained in " << fixed(time.count(), 2)
              << " s; on the test images: loss " << fixed(loss, 4) << ", accuracy "
              << fixed(accuracy(logits, test.labels), 4) << '\n';
    run.end_epoch(loss, accuracy(logits, test.labels));
    run.stop_if_asked();
  }

  if (parallel.rank() != 0) return;
  hem::save(model.state_dict(), out / "model.safetensors");  // the same model in PyTorch loads this as it is
  hem::onnx::save(model, scaled(test.images.slice(0, 0, 1)), out / "model.onnx");
  run.write("test");
  const Tensor logits = predict(model, test);
  example::write_tiles(out / "predictions.svg", sample_predictions(test, logits), 8);
  std::cout << "wrote model.safetensors, model.onnx, metrics.csv, curves.svg and predictions.svg to " << out.string()
            << '\n'
            << "test accuracy " << fixed(accuracy(logits, test.labels), 4) << '\n';
}

}  // namespace

int main(int argc, char** argv) {
  Settings settings;
  example::Flags flags("fashion_mnist", "Trains a CNN on Fashion-MNIST.");
  flags.add("--epochs", settings.epochs, "Passes over the training images");
  flags.add("--steps", settings.steps, "Stop after this many batches, if that is sooner");
  flags.add("--batch-size", settings.batch_size, "Images in a batch, on all ranks together");
  flags.add("--data", settings.data, "The folder of the four IDX files");
  flags.add("--resume", settings.resume, "Go on from the checkpoint in --out");
  return flags.run_on_ranks(argc, argv, [&](auto& parallel) { train(settings, flags.device, flags.out, parallel); });
}
