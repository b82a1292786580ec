// Trains a classifier of pictures or series on your own files, or labels new ones with the one that it saved.

#include <algorithm>
#include <bit>
#include <hem/hem.hpp>
#include <iostream>

#include "common/class_names.hpp"
#include "common/classifier.hpp"
#include "common/pictures.hpp"
#include "common/run.hpp"
#include "common/user_data.hpp"

namespace data = hem::data;
using example::Classifier;
using example::fixed;
using hem::Tensor;

namespace {

struct Settings {
  std::string data;
  std::string from;
  int64_t epochs = 0;  // chosen from the data
  int64_t steps = 0;   // no limit
  int64_t batch_size = 64;
  int64_t image_size = 0;          // chosen from the data
  int64_t validation_percent = 0;  // the validation split, or else 10
  std::string augment = "shift";
  bool resume = false;
  std::vector<std::string> predict;
};

constexpr int64_t settling_steps = 100;  // that BatchNorm's running statistics need to forget their start

// 1. The samples to train on, and those to validate on.
struct Parts {
  data::AnyDataset training;
  data::AnyDataset validation;
  std::string origin;  // of the latter, as the run's plan records it
};

// A run whose plan does not say where it validates drew those samples whatever their class, and must go on with them.
bool resumes_plain_draw(const Settings& settings, const std::filesystem::path& out) {
  if (!settings.resume) return false;
  hem::StateDict record;
  hem::load_checkpoint(out / "checkpoint.safetensors", {record});
  return record.metadata["plan"].find(", validating") == std::string::npos;
}

Parts divide(const example::UserData& user, const Settings& settings, bool is_plain_draw) {
  const data::AnyDataset& set = user.training.set;
  if (user.validation) return {set, user.validation->set, ", validating on its own split"};
  const int64_t percent = settings.validation_percent > 0 ? settings.validation_percent : 10;
  hem::Generator splitter(~hem::default_generator().seed());
  const std::vector<int64_t> order = hem::randperm(set->size(), {}, splitter).to_vector<int64_t>();
  if (is_plain_draw) {
    const auto cut = order.begin() + std::max<int64_t>(std::min(set->size() * percent / 100, set->size() - 2), 1);
    return {data::Subset(set, {cut, order.end()}), data::Subset(set, {order.begin(), cut}), ""};
  }
  const auto [kept, held] = example::hold_out(user.training, percent, order);
  return {kept, held, ", validating on " + std::to_string(percent) + "% of each class"};
}

// A series is shifted and mirrored as a picture whose rows are its channels.
std::vector<data::Transform> augmentations(const Settings& settings, const hem::Shape& sample) {
  const int64_t height = sample[sample.rank() - 2], width = sample[sample.rank() - 1];
  std::vector<data::Transform> transforms;
  if (settings.augment != "none") {
    transforms.push_back(data::random_crop(
        {height, width},
        {.padding = {sample.rank() == 3 ? height / 14 : 0, width / 14}, .padding_mode = hem::PadMode::Replicate}));
  }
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

// 2. The score on the samples that are not trained on.
struct Score {
  double loss = 0;
  double accuracy = 0;
  example::Confusion confusion;
};

Score evaluate(Classifier& model, const data::AnyDataset& samples) {
  model.eval();
  const hem::NoGrad no_grad;
  Score score;
  for (const auto& [inputs, labels] : data::DataLoader(samples, {.batch_size = 128, .num_workers = 1})) {
    const Tensor logits = model(inputs).to(hem::Device::cpu());
    score.loss += hem::cross_entropy(logits, labels, {.reduction = hem::Reduction::Sum}).item<double>();
    score.accuracy += (logits.argmax(1) == labels).sum().item<double>();
    const std::vector<int64_t> truths = labels.to_vector<int64_t>();
    const std::vector<int64_t> guesses = logits.argmax(1).to_vector<int64_t>();
    for (std::size_t i = 0; i < truths.size(); ++i) ++score.confusion[{truths[i], guesses[i]}];
  }
  score.loss /= static_cast<double>(samples->size());
  score.accuracy /= static_cast<double>(samples->size());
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

// A folder's pictures are read at the size that the backbone takes. Smaller samples in one file are resized as it runs.
int64_t image_size_for(const hem::nn::Graph& backbone, const Settings& settings) {
  constexpr int64_t usual_side = 224;
  const std::vector<hem::Shape> inputs = backbone.input_shapes();
  if (settings.image_size > 0 || inputs.empty() || inputs.front().rank() != 4 || !data::is_image_folder(settings.data))
    return settings.image_size;
  const int64_t side = std::max(inputs.front()[2], inputs.front()[3]);
  return side > 0 ? side : usual_side;
}

// 3. Training.
void train(const Settings& settings, const example::DataFlags& data_flags, hem::Device device,
           const std::filesystem::path& out) {
  if (settings.data.empty()) throw example::BadFlags("give --data PATH to train, or --predict FILE... to label files");
  if (settings.validation_percent >= 100) throw example::BadFlags("--validation-percent must be below 100");
  if (settings.batch_size < 2) throw example::BadFlags("--batch-size must be at least 2, for BatchNorm");
  if (settings.validation_percent > 0 && data_flags.names_validation())
    throw example::BadFlags("give --validation-percent or a validation split, not both");
  const bool is_plain_draw = resumes_plain_draw(settings, out);
  std::optional<hem::nn::Graph> backbone;
  if (!settings.from.empty()) backbone.emplace(hem::onnx::load(settings.from, {.headless = true}));
  const example::UserData user = example::open_data(
      settings.data, data_flags, backbone ? image_size_for(*backbone, settings) : settings.image_size,
      settings.validation_percent == 0 && !is_plain_draw);
  const std::vector<std::string>& classes = user.classes;
  const Parts parts = divide(user, settings, is_plain_draw);
  const auto [some, some_labels] = *data::DataLoader(parts.training, {.batch_size = 256}).begin();
  const hem::Shape sample = some.select(0, 0).shape();
  const std::string unit = sample.rank() == 2 ? "series" : "images";
  std::cout << parts.training->size() << ' ' << unit << " to train on and " << parts.validation->size()
            << (user.validation ? " in the validation split, of " : " held out, of ") << sample << ", in "
            << classes.size() << " classes\n";

  // BatchNorm cannot learn from a batch of one.
  data::DataLoader loader(parts.training, {.batch_size = settings.batch_size,
                                           .shuffle = true,
                                           .drop_last = parts.training->size() % settings.batch_size == 1,
                                           .num_workers = std::min(hem::get_num_threads(), 8),
                                           .transforms = augmentations(settings, sample)});
  const int64_t default_epochs = std::max<int64_t>(10, (settling_steps - 1) / loader.size() + 1);
  int64_t total_steps = (settings.epochs > 0 ? settings.epochs : default_epochs) * loader.size();
  if (settings.steps > 0) total_steps = std::min(total_steps, settings.steps);
  const std::vector<hem::Shape> file_shapes = backbone ? backbone->input_shapes() : std::vector<hem::Shape>();
  Classifier model = backbone ? Classifier(sample, std::ssize(classes), std::move(*backbone))
                              : Classifier(sample, std::ssize(classes));
  const int64_t file_batch = file_shapes.empty() ? 1 : std::max<int64_t>(file_shapes.front()[0], 1);
  model.measure(some);
  model.to(device);
  hem::optim::AdamW optimizer(model.parameters());
  hem::optim::OneCycleLR schedule(optimizer,
                                  {.max_lr = settings.from.empty() ? 3e-3 : 1e-4, .total_steps = total_steps});
  const std::string sides = std::to_string(sample[1]) + (sample.rank() == 3 ? " by " + std::to_string(sample[2]) : "");
  example::Run run(out, {model, optimizer, schedule, loader},
                   std::to_string(total_steps) + " steps, seed " + std::to_string(hem::default_generator().seed()) +
                       ", " + unit + " of " + sides + parts.origin + ", --augment " + settings.augment +
                       " and data with the checksum " + checksum(some, some_labels, classes),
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
    hem::Progress progress("epoch " + std::to_string(loader.epoch() + 1), steps, {.unit = unit});
    for (const auto& [inputs, labels] : loader) {
      const Tensor loss = train_step(inputs.to(device), labels.to(device));
      schedule.step();
      progress.step(loss, labels.size(0));
      run.add_step(loss, labels.size(0));
      if (--steps == 0) break;
      run.stop_if_asked();
    }
    if (settings.from.empty() && schedule.steps_taken() < settling_steps) model.settle(some);
    const Score score = evaluate(model, parts.validation);
    std::cout << "epoch " << loader.epoch() << "  on the held-out " << unit << ": loss " << fixed(score.loss, 4)
              << ", accuracy " << fixed(score.accuracy, 4) << '\n';
    run.end_epoch(score.loss, score.accuracy);
    run.stop_if_asked();
  }

  hem::StateDict state = model.state_dict();
  state["image_shape"] = hem::tensor(std::vector<int64_t>(sample.begin(), sample.end()));
  state["black_and_white"] = user.black_and_white;
  if (const data::BitDepth depth = data_flags.training().bit_depth; depth != data::BitDepth::Auto)
    state.metadata["bit_depth"] = depth == data::BitDepth::Full ? "full" : "8";
  for (std::size_t i = 0; i < classes.size(); ++i) state.metadata["class." + std::to_string(i)] = classes[i];
  if (!settings.from.empty()) state.metadata["layers"] = "model.onnx";
  hem::save(state, out / "model.safetensors");
  hem::onnx::save(model, hem::pad_axes(some.slice(0, 0, 1), {{0, 0, file_batch - 1}}).to(hem::DType::Float32),
                  out / "model.onnx");
  const Score score = evaluate(model, parts.validation);
  run.write("validation");
  example::write_file(out / "confusion.csv", confusion_csv(score.confusion, classes));
  example::write_confusion(out / "confusion.svg", score.confusion, classes);
  std::cout << "wrote model.safetensors, model.onnx, metrics.csv, curves.svg, confusion.csv and confusion.svg to "
            << out.string() << "\nvalidation accuracy " << fixed(score.accuracy, 4) << '\n';
}

// 4. Labelling new files. One that cannot be read does not stop the others.

// A picture as a batch of one, in the size, the range and the channels that the model learned from.
Tensor read_picture(const std::string& file, const hem::Shape& image, const Tensor& black_and_white,
                    data::BitDepth depth) {
  if (image[0] != 1 && image[0] != 3)
    throw hem::Error(file + ": the model takes " + std::to_string(image[0]) + " channels, which no picture has");
  const Tensor stored = data::load_image(file, {.exif_orientation = true, .bit_depth = depth});
  const Tensor black = black_and_white.select(0, 0), white = black_and_white.select(0, 1);
  Tensor pixels = data::resize_image(stored, {image[1], image[2]});
  if (depth != data::BitDepth::Full) pixels = black + pixels / 255 * (white - black);
  if (image[0] == 1) pixels = (pixels * hem::tensor({0.299F, 0.587F, 0.114F}).reshape({3, 1, 1})).sum(0, true);
  return pixels.unsqueeze(0);
}

// The rows of a CSV file.
Tensor read_series(const std::string& file, const hem::Shape& series, data::ClassificationOptions options) {
  options.layout = data::Layout::Csv;
  options.sample_shape = series[1];
  Tensor rows = data::load_classification(file, options).images;
  if (rows.size(1) != series[0])
    throw hem::Error(file + ": the model takes " + std::to_string(series[0]) + " channels, got " +
                     std::to_string(rows.size(1)));
  return rows;
}

void predict(const std::vector<std::string>& files, data::ClassificationOptions options, hem::Device device,
             const std::filesystem::path& path) {
  hem::StateDict state = hem::load(path);
  const int64_t rank = state.contains("image_shape") ? state.at("image_shape").numel() : 0;
  if (rank != 2 && rank != 3) throw hem::Error(path.string() + ": this is not a model that classify saved");
  const hem::Shape sample = state.at("image_shape").to_vector<int64_t>();
  const Tensor black_and_white = state.at("black_and_white");
  if (options.bit_depth == data::BitDepth::Auto && state.metadata.contains("bit_depth"))
    options.bit_depth = state.metadata.at("bit_depth") == "full" ? data::BitDepth::Full : data::BitDepth::Eight;
  std::vector<std::string> classes;
  for (std::string key; state.metadata.contains(key = "class." + std::to_string(classes.size()));)
    classes.push_back(state.metadata.at(key));
  state.erase("image_shape");
  state.erase("black_and_white");
  std::unique_ptr<hem::nn::Layer> model;
  if (state.metadata.contains("layers")) {  // a backbone's, which only the ONNX file describes
    model = std::make_unique<hem::nn::Graph>(hem::onnx::load(path.parent_path() / "model.onnx"));
  } else {
    model = std::make_unique<Classifier>(sample, std::ssize(classes));
    model->load_state_dict(state);
  }
  model->to(device);
  model->eval();

  const hem::NoGrad no_grad;
  int failures = 0;
  for (const std::string& file : files) {
    try {
      const Tensor samples = rank == 2 ? read_series(file, sample, options)
                                       : read_picture(file, sample, black_and_white, options.bit_depth);
      for (int64_t row = 0; row < samples.size(0); ++row) {
        const Tensor chances = hem::softmax((*model)(samples.slice(0, row, row + 1).to(hem::DType::Float32)), 1);
        std::cout << file << (rank == 2 ? ':' + std::to_string(row + 1) : "") << '\t'
                  << classes.at(chances.argmax().item<int64_t>()) << '\t' << fixed(chances.max().item<double>(), 3)
                  << '\n';
      }
    } catch (const hem::Error& error) {
      std::cerr << example::with_flag_names(error.what()) << '\n';
      ++failures;
    }
  }
  if (failures > 0)
    throw hem::Error("could not label " + std::to_string(failures) + " of " + std::to_string(files.size()) + " files");
}

}  // namespace

int main(int argc, char** argv) {
  Settings settings;
  example::Flags flags("classify", "Trains a classifier of pictures or series on your own files, or labels new ones.");
  flags.add("--data", settings.data,
            "An image folder, a CSV or .npz file, or a folder of CSV, .npy, IDX or CIFAR files");
  flags.add("--from", settings.from, "Fine-tune this ONNX model, with a new head in place of its last linear layer");
  flags.add("--epochs", settings.epochs, "Passes over the training samples; by default 10, or enough for 100 steps");
  flags.add("--steps", settings.steps, "Stop after this many batches, if that is sooner");
  flags.add("--batch-size", settings.batch_size, "Samples in a batch");
  flags.add("--image-size", settings.image_size, "Resize to a square of this side; by default, shrink to at most 64");
  flags.add("--validation-percent", settings.validation_percent,
            "Hold out this share of each class; by default 10, unless the data has a validation split");
  flags.add("--augment", settings.augment, "Random shifts, or those and mirroring", {"none", "shift", "flip"});
  flags.add("--resume", settings.resume, "Go on from the checkpoint in --out");
  flags.add("--predict", settings.predict, "Label these pictures, or these CSV files' series, with the model in --out");
  example::DataFlags data_flags(flags);
  return flags.run(argc, argv, [&] {
    try {
      if (settings.predict.empty()) return train(settings, data_flags, flags.device, flags.out);
      predict(settings.predict, data_flags.training(), flags.device, flags.out / "model.safetensors");
    } catch (const hem::Error& error) {
      throw hem::Error(example::with_flag_names(error.what()));
    }
  });
}
