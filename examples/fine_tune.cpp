// Fine-tunes a ResNet-18 that was trained on ImageNet, and shows by Grad-CAM where it looks.
// Read it from the top: the network, the data, the score, Grad-CAM, and then the whole run.

#include <algorithm>
#include <cmath>
#include <hem/hem.hpp>
#include <iostream>

#include "common/hub.hpp"
#include "common/pictures.hpp"
#include "common/resumable.hpp"
#include "common/user_data.hpp"

namespace data = hem::data;
namespace nn = hem::nn;
using example::fixed;
using hem::Tensor;

namespace {

struct Settings {
  std::string data;     // Fashion-MNIST
  std::string weights;  // downloaded
  int64_t epochs = 0;   // 10, or 2 for Fashion-MNIST
  int64_t steps = 0;    // no limit
  int64_t batch_size = 32;
  int64_t image_size = 0;  // chosen from the data
  double lr = 3e-3;
  std::string augment = "flip";
  std::string layer;  // chosen from the image size
  bool resume = false;
};

// 1. The network. Its members have the names that timm and torchvision give them, so their weights load as they are.
nn::Conv2d convolution(int64_t in, int64_t out, int64_t kernel, int64_t stride = 1) {
  return nn::Conv2d(in, out, kernel, {.stride = stride, .padding = kernel / 2, .bias = false});
}

class BasicBlock : public nn::Layer {
 public:
  BasicBlock(int64_t in, int64_t out, int64_t stride = 1)
      : conv1_(register_module("conv1", convolution(in, out, 3, stride))),
        bn1_(register_module("bn1", nn::BatchNorm2d(out))),
        conv2_(register_module("conv2", convolution(out, out, 3))),
        bn2_(register_module("bn2", nn::BatchNorm2d(out))),
        downsample_(register_module(
            "downsample",
            stride == 1 ? nn::Sequential() : nn::Sequential(convolution(in, out, 1, stride), nn::BatchNorm2d(out)))) {}

  Tensor forward(const Tensor& x) override {
    Tensor out = hem::relu(bn1_(conv1_(x)));
    out = bn2_(conv2_(out));
    out += downsample_(x);
    return hem::relu(out);
  }

 private:
  nn::Conv2d& conv1_;
  nn::BatchNorm2d& bn1_;
  nn::Conv2d& conv2_;
  nn::BatchNorm2d& bn2_;
  nn::Sequential& downsample_;
};

nn::Sequential resnet18(int64_t classes) {
  nn::Sequential model;
  model.append("conv1", convolution(3, 64, 7, 2));
  model.append("bn1", nn::BatchNorm2d(64));
  model.append("act1", nn::ReLU());
  model.append("maxpool", nn::MaxPool2d(3, {.stride = 2, .padding = 1}));
  model.append("layer1", nn::Sequential(BasicBlock(64, 64), BasicBlock(64, 64)));
  model.append("layer2", nn::Sequential(BasicBlock(64, 128, 2), BasicBlock(128, 128)));
  model.append("layer3", nn::Sequential(BasicBlock(128, 256, 2), BasicBlock(256, 256)));
  model.append("layer4", nn::Sequential(BasicBlock(256, 512, 2), BasicBlock(512, 512)));
  model.append("global_pool", nn::Sequential(nn::AdaptiveAvgPool2d(1), nn::Flatten()));
  model.append("fc", nn::Linear(512, classes));
  return model;
}

// All that was learned stays, but for the last layer.
nn::Sequential pretrained(const std::filesystem::path& path, int64_t classes) {
  const hem::StateDict weights = hem::load(path);
  if (!weights.contains("fc.bias")) throw hem::Error(path.string() + ": these are not the weights of a ResNet-18");
  nn::Sequential model = resnet18(weights.at("fc.bias").numel());
  model.load_state_dict(weights);
  model.replace(-1, nn::Linear(512, classes));
  return model;
}

// 2. The data: the user's own, or a part of Fashion-MNIST.
struct Task {
  data::AnyDataset training;
  data::AnyDataset validation;
  std::vector<std::string> classes;
};

Task fashion_mnist() {
  const auto first = [](int64_t count, data::Split split) {
    const auto set = data::load_classification("/usr/share/datasets/fashion-mnist", {.split = split});
    return data::TensorDataset(set.images.slice(0, 0, count), set.labels.slice(0, 0, count));
  };
  return {first(10000, data::Split::Train),
          first(1000, data::Split::Test),
          {"T-shirt", "trouser", "pullover", "dress", "coat", "sandal", "shirt", "sneaker", "bag", "ankle boot"}};
}

Task own_data(const std::string& path, const example::DataFlags& flags) {
  const example::UserData user = example::open_data(path, flags, example::as_stored, /*wants_validation=*/true);
  if (user.validation) return {user.training.set, user.validation->set, user.classes};
  const std::vector<int64_t> order = hem::randperm(user.training.set->size()).to_vector<int64_t>();
  const auto [kept, held_out] = example::hold_out(user.training, 10, order);
  return {kept, held_out, user.classes};
}

// Up to `count` samples from all over the set.
data::Subset some_of(const data::AnyDataset& set, int64_t count) {
  count = std::min(count, set->size());
  std::vector<int64_t> indices(count);
  for (int64_t i = 0; i < count; ++i) indices[i] = i * set->size() / count;
  return {set, indices};
}

// How the stored pictures become the network's.
struct Format {
  int64_t size = 64;  // small pictures are enlarged twofold, to at most the 224 that the network learned from
  double black = HUGE_VAL;
  double white = -HUGE_VAL;

  Format(const data::AnyDataset& set, int64_t given_size) {
    for (const auto& [image, label] : data::DataLoader(some_of(set, 32))) {
      if (image.dim() != 4 || (image.size(1) != 1 && image.size(1) != 3))
        throw hem::Error("the samples must be grey or colour pictures");
      size = std::clamp<int64_t>(2 * std::min(image.size(2), image.size(3)) / 32 * 32, size, 224);
      const bool is_bytes = image.dtype() == hem::DType::UInt8;
      black = std::min(black, is_bytes ? 0 : image.min().item<double>());
      white = std::max(white, is_bytes ? 255 : image.max().item<double>());
    }
    if (!(black < white)) throw hem::Error("the pictures are blank");
    if (given_size > 0) size = given_size;
  }

  // Three channels from 0 to 1.
  data::Transform to_colour() const {
    return [*this](const data::Sample& sample, hem::Generator&) {
      const Tensor shades = (sample.input.to(hem::DType::Float32) - black) / (white - black);
      return data::Sample{shades.clamp(0, 1).expand({3, -1, -1}), sample.target};
    };
  }

  std::vector<data::Transform> plain() const {
    return {data::resize_shorter_side(size), data::center_crop(size), to_colour()};
  }

  std::vector<data::Transform> augmented(bool flips) const {
    return {data::random_resized_crop(size, {.scale = {0.6, 1}}), to_colour(),
            data::random_horizontal_flip(flips ? 0.5 : 0),
            data::random_rotation(8, {.interpolation = hem::InterpolateMode::Bilinear}),
            data::color_jitter({.brightness = 0.2, .contrast = 0.2, .saturation = 0.2})};
  }
};

// The network expects ImageNet's statistics.
std::vector<data::Transform> normalized(std::vector<data::Transform> transforms) {
  transforms.push_back(data::normalize({0.485, 0.456, 0.406}, {0.229, 0.224, 0.225}));
  return transforms;
}

// 3. The score on the pictures that are not trained on.
struct Score {
  double loss;
  double accuracy;
};

Score evaluate(nn::Sequential& model, data::DataLoader& loader, hem::Device device) {
  model.eval();
  const hem::NoGrad no_grad;
  std::vector<Tensor> all_logits, all_labels;
  for (const auto& [images, labels] : loader) {
    all_logits.push_back(model(images.to(device)));
    all_labels.push_back(labels.to(device));
  }
  const Tensor logits = hem::cat(all_logits), labels = hem::cat(all_labels);
  return {hem::cross_entropy(logits, labels).item<double>(),
          (logits.argmax(1) == labels).to(hem::DType::Float64).mean().item<double>()};
}

// 4. Grad-CAM, by Selvaraju and others: a layer's feature maps, each weighted by how much it raises the winning logit.
struct Explanation {
  Tensor chances;  // (N, classes)
  Tensor heat;     // (N, 1, H, W), from 0 to 1
};

Explanation grad_cam(nn::Sequential& model, const std::string& layer, const Tensor& images) {
  model.eval();
  Tensor features;
  const auto hook = model.get_submodule(layer).register_forward_hook([&](const Tensor&, const Tensor& output) {
    features = output;
    features.retain_grad();
  });
  const Tensor logits = model(images);
  hook.remove();
  logits.max(1).sum().backward();

  const hem::NoGrad no_grad;
  const Tensor weights = features.grad().mean({2, 3}, /*keepdim=*/true);
  const Tensor heat =
      hem::interpolate(hem::relu((weights * features).sum(1, /*keepdim=*/true)),
                       {.size = {images.size(2), images.size(3)}, .mode = hem::InterpolateMode::Bilinear});
  return {hem::softmax(logits, 1), heat / heat.max({2, 3}, /*keepdim=*/true).clamp(1e-12)};
}

void write_explanations(nn::Sequential& model, const std::string& layer, const Task& task, const Format& format,
                        hem::Device device, const std::filesystem::path& folder) {
  const data::Subset shown = some_of(task.validation, 16);
  const auto all = [&](const std::vector<data::Transform>& transforms) {
    return *data::DataLoader(shown, {.batch_size = shown.size(), .transforms = transforms}).begin();
  };
  const auto [pictures, labels] = all(format.plain());
  const auto [chances, heat] = grad_cam(model, layer, all(normalized(format.plain())).inputs.to(device));
  std::vector<example::HeatMap> maps;
  for (int64_t i = 0; i < shown.size(); ++i) {
    const auto guess = chances.select(0, i).argmax().item<int64_t>(), truth = labels.select(0, i).item<int64_t>();
    maps.push_back({pictures.select(0, i), heat.select(0, i),
                    task.classes[guess] + ' ' + fixed(chances.select(0, i).max().item<double>(), 3),
                    guess == truth ? "" : "really " + task.classes[truth]});
  }
  example::write_heat_maps(folder, maps);
}

// 5. The whole run.
void train(const Settings& settings, const example::DataFlags& data_flags, hem::Device device,
           const std::filesystem::path& out) {
  if (settings.batch_size < 2) throw example::BadFlags("--batch-size must be at least 2, for BatchNorm");
  const Task task = settings.data.empty() ? fashion_mnist() : own_data(settings.data, data_flags);
  const Format format(task.training, settings.image_size);
  const int64_t classes = std::ssize(task.classes);
  std::cout << task.training->size() << " images to train on and " << task.validation->size() << " to validate on, at "
            << format.size << " by " << format.size << ", in " << classes << " classes\n";

  const int64_t workers = std::min(hem::get_num_threads(), 8);
  data::LoaderOptions options{.batch_size = settings.batch_size,
                              .shuffle = true,
                              .drop_last = task.training->size() % settings.batch_size == 1,  // too few for BatchNorm
                              .num_workers = workers,
                              .transforms = normalized(format.plain())};
  if (settings.augment != "none") {
    options.transforms = normalized(format.augmented(settings.augment == "flip"));
    options.batch_transforms = {data::mixup({.alpha = 0.1, .num_classes = classes})};
  }
  data::DataLoader loader(task.training, options);
  data::DataLoader validation(
      task.validation,
      {.batch_size = settings.batch_size, .num_workers = workers, .transforms = normalized(format.plain())});
  int64_t total_steps = (settings.epochs > 0 ? settings.epochs : settings.data.empty() ? 2 : 10) * loader.size();
  if (settings.steps > 0) total_steps = std::min(total_steps, settings.steps);

  nn::Sequential model = pretrained(settings.weights.empty() ? example::fetch_weights("timm/resnet18.a1_in1k")
                                                             : std::filesystem::path(settings.weights),
                                    classes);
  nn::Sequential averaged = resnet18(classes);
  model.to(device);
  averaged.to(device);
  hem::optim::AdamW optimizer(model.parameters());
  hem::optim::OneCycleLR schedule(optimizer, {.max_lr = settings.lr, .total_steps = total_steps});
  // It spans the last tenth of the run, so that it forgets the new layer's random start.
  hem::optim::MovingAverage average(
      model, {.decay = std::max(0.0, 1 - 10.0 / static_cast<double>(total_steps)), .use_buffers = true});
  hem::MetricLog metrics(out);

  std::string plan = std::to_string(total_steps) + " steps, seed " + std::to_string(hem::default_generator().seed()) +
                     ", --lr " + fixed(settings.lr, 8) + ", --image-size " + std::to_string(format.size) +
                     ", --augment " + settings.augment + " and the classes";
  for (const std::string& name : task.classes) plan += ' ' + name;
  const example::Resumable run(out, {model, optimizer, schedule, loader, average, metrics}, plan, settings.resume);

  while (schedule.steps_taken() < total_steps) {
    const int64_t done = schedule.steps_taken();
    const int64_t last = std::min(done - done % loader.size() + loader.size(), total_steps);
    hem::Progress progress("epoch " + std::to_string(loader.epoch() + 1), last - done, {.unit = "images"});
    for (const auto& [images, targets] : loader) {
      optimizer.zero_grad();
      const Tensor loss = hem::cross_entropy(model(images.to(device)), targets.to(device));
      loss.backward();
      optimizer.step();
      average.update();

      metrics.add(schedule.steps_taken() + 1, {{"loss/training", loss}, {"lr", optimizer.lr()}});
      progress.show({{"lr", optimizer.lr()}});
      progress.step(loss, images.size(0));
      schedule.step();
      if (schedule.steps_taken() == last) break;
      if (run.is_asked_to_stop()) run.stop(schedule.steps_taken());
    }

    averaged.load_state_dict(average.weights());
    const Score score = evaluate(averaged, validation, device);
    metrics.add(last, {{"loss/validation", score.loss}, {"accuracy/validation", score.accuracy}});
    std::cout << "epoch " << loader.epoch() << "  the moving average on the validation images: loss "
              << fixed(score.loss, 4) << ", accuracy " << fixed(score.accuracy, 4) << '\n';
    if (run.is_asked_to_stop()) run.stop(last);
    run.save();
  }

  hem::StateDict weights = average.weights();
  for (int64_t i = 0; i < classes; ++i) weights.metadata["class." + std::to_string(i)] = task.classes[i];
  weights.metadata["image_size"] = std::to_string(format.size);
  hem::save(weights, out / "model.safetensors");  // timm's and torchvision's resnet18 load this as it is
  metrics.flush();

  averaged.load_state_dict(weights);
  hem::onnx::save(averaged, hem::zeros({1, 3, format.size, format.size}, {.device = device}), out / "model.onnx");
  // The last stage's maps are 32 times smaller than the picture, which leaves too little of a small one.
  const std::string layer = !settings.layer.empty() ? settings.layer : format.size >= 128 ? "layer4" : "layer3";
  write_explanations(averaged, layer, task, format, device, out / "grad_cam");
  std::cout << "wrote model.safetensors, model.onnx, metrics.csv, curves.svg, events for TensorBoard and "
               "grad_cam/index.html to "
            << out.string() << "\nvalidation accuracy " << fixed(evaluate(averaged, validation, device).accuracy, 4)
            << '\n';
}

}  // namespace

int main(int argc, char** argv) {
  Settings settings;
  example::Flags flags("fine_tune", "Fine-tunes a pretrained ResNet-18 on your own pictures, and draws Grad-CAM maps.");
  flags.add("--data", settings.data,
            "An image folder, or other pictures that classify reads; by default, a part of Fashion-MNIST");
  flags.add("--weights", settings.weights,
            "A ResNet-18 of timm or torchvision; by default, timm/resnet18.a1_in1k is downloaded");
  flags.add("--epochs", settings.epochs, "Passes over the training images; by default 10, or 2 without --data");
  flags.add("--steps", settings.steps, "Stop after this many batches, if that is sooner");
  flags.add("--batch-size", settings.batch_size, "Images in a batch");
  flags.add("--image-size", settings.image_size,
            "The side of the network's input; by default from 64 to 224, as the pictures are");
  flags.add("--lr", settings.lr, "The learning rate at its peak");
  flags.add("--augment", settings.augment, "Random crops, turns, colours and mixup, or those and mirroring",
            {"none", "crop", "flip"});
  flags.add("--layer", settings.layer, "Grad-CAM's stage; by default the last, or the third below 128 pixels",
            {"layer1", "layer2", "layer3", "layer4"});
  flags.add("--resume", settings.resume, "Go on from the checkpoint in --out");
  example::DataFlags data_flags(flags);
  return flags.run(argc, argv, [&] {
    try {
      train(settings, data_flags, flags.device, flags.out);
    } catch (const hem::Error& error) {
      throw hem::Error(example::with_flag_names(error.what()));
    }
  });
}
