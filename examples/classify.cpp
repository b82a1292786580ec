// Trains an image classifier on your own files, or labels new images with the one that it saved.

#include <algorithm>
#include <bit>
#include <cmath>
#include <hem/hem.hpp>
#include <iostream>

#include "common/class_names.hpp"
#include "common/example.hpp"
#include "common/pictures.hpp"
#include "common/run.hpp"

namespace data = hem::data;
namespace nn = hem::nn;
using example::fixed;
using hem::DType;
using hem::Tensor;

namespace {

struct Settings {
  std::string data;
  int64_t epochs = 0;  // chosen from the data
  int64_t steps = 0;   // no limit
  int64_t batch_size = 64;
  int64_t image_size = 0;  // chosen from the data
  int64_t validation_percent = 10;
  std::string augment = "shift";
  bool resume = false;
  std::vector<std::string> predict;
};

constexpr int64_t largest_default_size = 64;
constexpr int64_t settling_steps = 100;     // that BatchNorm's running statistics need to forget their start
constexpr std::size_t most_classes = 4096;  // bounds the confusion matrix

// 1. The model halves the image until it is a few pixels wide. It carries the data's statistics along.
class Classifier : public nn::Layer {
 public:
  Classifier(const hem::Shape& image, int64_t classes)
      : mean_(register_buffer("mean", hem::zeros({image[0], 1, 1}))),
        spread_(register_buffer("std", hem::ones({image[0], 1, 1}))) {
    int64_t channels = image[0];
    int64_t side = std::max(image[1], image[2]);
    int64_t width = 32;
    do {
      for (int repeat = 0; repeat < 2; ++repeat) {
        layers_.append(nn::Conv2d(std::exchange(channels, width), width, 3, {.padding = 1, .bias = false}));
        layers_.append(nn::BatchNorm2d(width));
        layers_.append(nn::ReLU());
      }
      layers_.append(nn::MaxPool2d(2, {.ceil_mode = true}));
      side = (side + 1) / 2;
      width = std::min<int64_t>(2 * width, 96);
    } while (side > 4);
    layers_.append(nn::AdaptiveAvgPool2d(side));
    layers_.append(nn::Flatten());
    layers_.append(nn::Dropout(0.2));
    layers_.append(nn::Linear(channels * side * side, classes));
  }

  void measure(const Tensor& images) {
    const Tensor values = images.to(DType::Float32);
    const Tensor spread = values.var({0, 2, 3}, {.correction = 0, .keepdim = true}).sqrt().squeeze(0);
    mean_.copy_(values.mean({0, 2, 3}, true).squeeze(0));
    spread_.copy_(hem::where(spread > 0, spread, 1));
  }

  // Gives BatchNorm the statistics of these images: from zero, one pass moves them a tenth of the way.
  void settle(const Tensor& images) {
    const hem::NoGrad no_grad;
    std::vector<Tensor> statistics;
    for (const auto& [name, buffer] : named_buffers()) {
      if (name.ends_with("running_mean") || name.ends_with("running_var")) statistics.push_back(buffer.zero_());
    }
    train();
    forward(images);
    for (const Tensor& buffer : statistics) buffer.div_(nn::BatchNormOptions{}.momentum);
  }

  Tensor forward(const Tensor& x) override {
    return layers_((x.to(mean_.device()).to(DType::Float32) - mean_) / spread_);
  }

 private:
  Tensor& mean_;
  Tensor& spread_;
  nn::Sequential& layers_ = register_module("layers", nn::Sequential());
};

// 2. The data. A folder of images is read as it is needed; any other format at once.
struct Images {
  data::AnyDataset set;
  std::vector<std::string> classes;
  int64_t skipped_files;
  Tensor black_and_white;  // what a picture file's 0 and 255 stand for in these images
};

// Large images shrink, and keep their proportions.
hem::Ints size_for(int64_t height, int64_t width, const Settings& settings) {
  if (settings.image_size > 0) return settings.image_size;
  const int64_t longest = std::max({height, width, largest_default_size});
  const auto shrunk = [&](int64_t side) { return std::max<int64_t>(side * largest_default_size / longest, 1); };
  return {shrunk(height), shrunk(width)};
}

// The median size of some files from all over the folder decides.
Images open_folder(const Settings& settings) {
  const data::ImageFolder as_stored(settings.data, {.exif_orientation = true});
  std::vector<int64_t> heights;
  std::vector<int64_t> widths;
  for (int64_t index = 0; index < as_stored.size(); index += as_stored.size() / 16 + 1) {
    const Tensor image = as_stored.get(index).input;
    heights.push_back(image.size(1));
    widths.push_back(image.size(2));
  }
  std::ranges::sort(heights);
  std::ranges::sort(widths);
  const hem::Ints size = size_for(heights.at(heights.size() / 2), widths.at(widths.size() / 2), settings);
  return {data::ImageFolder(settings.data, {.image_size = size, .exif_orientation = true}), as_stored.class_names(),
          as_stored.skipped_files(), hem::tensor({0.0F, 255.0F})};
}

// The narrowest of the usual ranges that holds the pixels, or else their own.
Tensor range_of(const Tensor& images, const std::string& path) {
  const auto low = images.min().item<float>();
  const auto high = images.max().item<float>();
  if (!std::isfinite(low) || !std::isfinite(high)) throw hem::Error(path + ": some pixels are not finite numbers");
  for (const auto& [black, white] : {std::pair{0.0F, 1.0F}, {-1.0F, 1.0F}, {0.0F, 255.0F}}) {
    if (low >= black && high <= white) return hem::tensor({black, white});
  }
  return hem::tensor({low, high});
}

Images open(const Settings& settings) {
  if (data::is_image_folder(settings.data)) return open_folder(settings);
  const data::ClassificationSet set = data::load_classification(settings.data);
  if (!set.labels.defined() || set.images.numel() == 0)
    throw hem::Error(settings.data + ": there are no labelled images to learn from");
  const Tensor range = range_of(set.images, settings.data);
  const hem::Ints size = size_for(set.images.size(2), set.images.size(3), settings);
  return {data::TensorDataset(data::resize_image(set.images, size), set.labels), set.class_names, set.skipped_files,
          range};
}

std::vector<data::Transform> augmentations(const Settings& settings, const hem::Shape& image) {
  std::vector<data::Transform> transforms;
  if (settings.augment != "none")
    transforms.push_back(data::random_crop(
        {image[1], image[2]}, {.padding = {image[1] / 14, image[2] / 14}, .padding_mode = hem::PadMode::Replicate}));
  if (settings.augment == "flip") transforms.push_back(data::random_horizontal_flip());
  return transforms;
}

// Tells a resumed run that the data is not the same.
std::string checksum(const Tensor& images, const Tensor& labels, const std::vector<std::string>& classes) {
  std::uint32_t sum = 0;
  const auto add = [&](std::uint32_t value) { sum = sum * 16777619U + value; };
  for (const Tensor& tensor : {images, labels}) {
    for (const float value : tensor.to_vector<float>()) add(std::bit_cast<std::uint32_t>(value) % 65521);
  }
  for (const std::string& name : classes) {
    for (const unsigned char letter : name + '\n') add(letter);
  }
  return std::to_string(sum);
}

// 3. The score on the images that were held out.
struct Score {
  double loss = 0;
  double accuracy = 0;
  example::Confusion confusion;
};

Score evaluate(Classifier& model, const data::Subset& images) {
  model.eval();
  const hem::NoGrad no_grad;
  Score score;
  for (const auto& [inputs, labels] : data::DataLoader(images, {.batch_size = 128, .num_workers = 1})) {
    const Tensor logits = model(inputs).to(hem::Device::cpu());
    score.loss += hem::cross_entropy(logits, labels, {.reduction = hem::Reduction::Sum}).item<double>();
    score.accuracy += (logits.argmax(1) == labels).sum().item<double>();
    const std::vector<int64_t> truths = labels.to_vector<int64_t>();
    const std::vector<int64_t> guesses = logits.argmax(1).to_vector<int64_t>();
    for (std::size_t i = 0; i < truths.size(); ++i) ++score.confusion[{truths[i], guesses[i]}];
  }
  score.loss /= static_cast<double>(images.size());
  score.accuracy /= static_cast<double>(images.size());
  return score;
}

std::string confusion_csv(const example::Confusion& confusion, const std::vector<std::string>& classes) {
  std::string csv = "true class \\ predicted";
  for (const std::string& name : classes) csv += ',' + example::csv_text(name);
  for (int64_t truth = 0; truth < std::ssize(classes); ++truth) {
    csv += '\n' + example::csv_text(classes[truth]);
    for (int64_t guess = 0; guess < std::ssize(classes); ++guess)
      csv += ',' + std::to_string(confusion.contains({truth, guess}) ? confusion.at({truth, guess}) : 0);
  }
  return csv + '\n';
}

// 4. Training.
void train(const Settings& settings, hem::Device device, const std::filesystem::path& out) {
  if (settings.data.empty()) throw example::BadFlags("give --data PATH to train, or --predict FILE... to label images");
  if (settings.validation_percent >= 100) throw example::BadFlags("--validation-percent must be below 100");
  if (settings.batch_size < 2) throw example::BadFlags("--batch-size must be at least 2, for BatchNorm");
  auto [set, classes, skipped_files, black_and_white] = open(settings);
  for (std::string& name : classes) name = example::printable(name);
  if (set->size() < 3 || classes.size() < 2 || classes.size() > most_classes) {
    throw hem::Error(settings.data + ": needs at least 3 images and from 2 to " + std::to_string(most_classes) +
                     " classes, got " + std::to_string(set->size()) + " and " + std::to_string(classes.size()));
  }

  const std::uint64_t seed = hem::default_generator().seed();
  const int64_t held_out = std::clamp<int64_t>(set->size() * settings.validation_percent / 100, 1, set->size() - 2);
  hem::Generator splitter(~seed);
  const Tensor order = hem::randperm(set->size(), {}, splitter);
  const data::Subset validation(set, order.slice(0, 0, held_out).to_vector<int64_t>());
  const data::Subset training(set, order.slice(0, held_out).to_vector<int64_t>());
  const auto [some, some_labels] = *data::DataLoader(training, {.batch_size = 256}).begin();
  const hem::Shape image{some.size(1), some.size(2), some.size(3)};
  std::cout << training.size() << " images to train on and " << validation.size() << " held out, of " << image
            << ", in " << classes.size() << " classes\n";
  if (skipped_files > 0) std::cout << "skipped " << skipped_files << " files that are hidden or no images\n";

  // BatchNorm cannot learn from a batch of one.
  data::DataLoader loader(training, {.batch_size = settings.batch_size,
                                     .shuffle = true,
                                     .drop_last = training.size() % settings.batch_size == 1,
                                     .num_workers = std::min(hem::get_num_threads(), 8),
                                     .transforms = augmentations(settings, image)});
  const int64_t default_epochs = std::max<int64_t>(10, (settling_steps - 1) / loader.size() + 1);
  int64_t total_steps = (settings.epochs > 0 ? settings.epochs : default_epochs) * loader.size();
  if (settings.steps > 0) total_steps = std::min(total_steps, settings.steps);
  Classifier model(image, std::ssize(classes));
  model.measure(some);
  model.to(device);
  hem::optim::AdamW optimizer(model.parameters());
  hem::optim::OneCycleLR schedule(optimizer, {.max_lr = 3e-3, .total_steps = total_steps});
  example::Run run(out, {model, optimizer, schedule, loader},
                   std::to_string(total_steps) + " steps, seed " + std::to_string(seed) + ", images of " +
                       std::to_string(image[1]) + " by " + std::to_string(image[2]) + ", --augment " +
                       settings.augment + " and data with the checksum " + checksum(some, some_labels, classes),
                   settings.resume);

  auto train_step = hem::capture(device, [&](const Tensor& inputs, const Tensor& labels) {
    optimizer.zero_grad();
    Tensor loss = hem::cross_entropy(model(inputs), labels);
    loss.backward();
    optimizer.step();
    return loss;
  });
  while (schedule.steps_taken() < total_steps) {
    model.train();
    int64_t steps =
        std::min(loader.size() - schedule.steps_taken() % loader.size(), total_steps - schedule.steps_taken());
    hem::Progress progress("epoch " + std::to_string(loader.epoch() + 1), steps, {.unit = "images"});
    for (const auto& [inputs, labels] : loader) {
      const Tensor loss = train_step(inputs.to(device), labels.to(device));
      schedule.step();
      progress.step(loss, labels.size(0));
      run.add_step(loss, labels.size(0));
      if (--steps == 0) break;
      run.stop_if_asked();
    }
    if (schedule.steps_taken() < settling_steps) model.settle(some);
    const Score score = evaluate(model, validation);
    std::cout << "epoch " << loader.epoch() << "  on the held-out images: loss " << fixed(score.loss, 4)
              << ", accuracy " << fixed(score.accuracy, 4) << '\n';
    run.end_epoch(score.loss, score.accuracy);
    run.stop_if_asked();
  }

  hem::StateDict state = model.state_dict();
  state["image_shape"] = hem::tensor({image[0], image[1], image[2]});
  state["black_and_white"] = black_and_white;
  for (std::size_t i = 0; i < classes.size(); ++i) state.metadata["class." + std::to_string(i)] = classes[i];
  hem::save(state, out / "model.safetensors");
  const Score score = evaluate(model, validation);
  run.write("validation");
  example::write_file(out / "confusion.csv", confusion_csv(score.confusion, classes));
  example::write_confusion(out / "confusion.svg", score.confusion, classes);
  std::cout << "wrote model.safetensors, metrics.csv, curves.svg, confusion.csv and confusion.svg to " << out.string()
            << "\nvalidation accuracy " << fixed(score.accuracy, 4) << '\n';
}

// 5. Labelling new images. One that cannot be read does not stop the others.
void predict(const std::vector<std::string>& files, hem::Device device, const std::filesystem::path& path) {
  hem::StateDict state = hem::load(path);
  if (!state.contains("image_shape") || state.at("image_shape").numel() != 3)
    throw hem::Error(path.string() + ": this is not a model that classify saved");
  const hem::Shape image = state.at("image_shape").to_vector<int64_t>();
  const Tensor black = state.at("black_and_white").select(0, 0);
  const Tensor white = state.at("black_and_white").select(0, 1);
  if (image[0] != 1 && image[0] != 3)
    throw hem::Error(path.string() + ": the model takes " + std::to_string(image[0]) +
                     " channels, which no PNG or JPEG file has");
  std::vector<std::string> classes;
  for (std::string key; state.metadata.contains(key = "class." + std::to_string(classes.size()));)
    classes.push_back(state.metadata.at(key));
  state.erase("image_shape");
  state.erase("black_and_white");
  Classifier model(image, std::ssize(classes));
  model.load_state_dict(state);
  model.to(device);
  model.eval();

  const hem::NoGrad no_grad;
  const Tensor brightness = hem::tensor({0.299F, 0.587F, 0.114F}).reshape({3, 1, 1});
  int failures = 0;
  for (const std::string& file : files) {
    try {
      const Tensor bytes = data::resize_image(data::load_image(file, {.exif_orientation = true}), {image[1], image[2]});
      Tensor pixels = black + bytes / 255 * (white - black);
      if (image[0] == 1) pixels = (pixels * brightness).sum(0, true);
      const Tensor chances = hem::softmax(model(pixels.unsqueeze(0)), 1);
      std::cout << file << '\t' << classes.at(chances.argmax().item<int64_t>()) << '\t'
                << fixed(chances.max().item<double>(), 3) << '\n';
    } catch (const hem::Error& error) {
      std::cerr << error.what() << '\n';
      ++failures;
    }
  }
  if (failures > 0)
    throw hem::Error("could not label " + std::to_string(failures) + " of " + std::to_string(files.size()) + " files");
}

}  // namespace

int main(int argc, char** argv) {
  Settings settings;
  example::Flags flags("classify", "Trains an image classifier on your own files, or labels images with it.");
  flags.add("--data", settings.data, "An image folder, IDX or CIFAR files, a pixel CSV or an .npz file");
  flags.add("--epochs", settings.epochs, "Passes over the training images; by default 10, or enough for 100 steps");
  flags.add("--steps", settings.steps, "Stop after this many batches, if that is sooner");
  flags.add("--batch-size", settings.batch_size, "Images in a batch");
  flags.add("--image-size", settings.image_size, "Resize to a square of this side; by default, shrink to at most 64");
  flags.add("--validation-percent", settings.validation_percent, "The share of the images to hold out");
  flags.add("--augment", settings.augment, "Random shifts, or those and mirroring", {"none", "shift", "flip"});
  flags.add("--resume", settings.resume, "Go on from the checkpoint in --out");
  flags.add("--predict", settings.predict, "Label these PNG or JPEG files with the model in --out");
  return flags.run(argc, argv, [&] {
    if (settings.predict.empty()) return train(settings, flags.device, flags.out);
    predict(settings.predict, flags.device, flags.out / "model.safetensors");
  });
}
