// Takes the hiss out of speech with a causal network: padding on the left only, so that no output looks ahead.
// The rival is the best causal linear filter. The recordings are the Asterisk project's prompts, by Allison Smith.

#include <algorithm>
#include <cmath>
#include <hem/hem.hpp>
#include <iostream>

#include "common/example.hpp"
#include "common/wav.hpp"

namespace fs = std::filesystem;
namespace nn = hem::nn;
using example::fixed;
using hem::Tensor;

namespace {

constexpr int64_t clip_length = 1024;
constexpr int64_t filter_taps = 128;  // the network sees 129 samples
constexpr double noise_level = 0.5;   // against speech of unit power: 6 dB

class CausalBlock : public nn::Layer {
 public:
  explicit CausalBlock(int64_t dilation)
      : body_(register_module("body", nn::Sequential(nn::ConstantPad1d({2 * dilation, 0}, 0.0),
                                                     nn::Conv1d(32, 32, 3, {.dilation = dilation}), nn::ReLU()))) {}
  Tensor forward(const Tensor& x) override { return x + body_(x); }

 private:
  nn::Sequential& body_;
};

nn::Sequential make_model() {
  nn::Sequential model(nn::ReplicationPad1d({2, 0}), nn::Conv1d(1, 32, 3));
  for (int64_t dilation = 1; dilation <= 32; dilation *= 2) model.append(CausalBlock(dilation));
  model.append(nn::Conv1d(32, 1, 1));
  return model;
}

// Each side is one long recording. Every tenth file is held out.
struct Speech {
  Tensor training;
  Tensor test;
  int rate = 0;
};

Speech load_speech(const fs::path& folder, hem::Device device) {
  std::vector<fs::path> files;
  if (fs::is_directory(folder)) {
    for (const auto& entry : fs::directory_iterator(folder)) {
      // Recorders write .WAV, and macOS leaves a hidden ._name.wav beside each file.
      const fs::path& file = entry.path();
      const bool is_hidden = file.filename().string().starts_with('.');
      if (!is_hidden && (file.extension() == ".wav" || file.extension() == ".WAV")) files.push_back(file);
    }
  }
  std::ranges::sort(files);
  std::vector<float> training;
  std::vector<float> test;
  int rate = 0;
  for (std::size_t i = 0; i < files.size(); ++i) {
    const example::Sound sound = example::read_wav(files[i]);
    if (rate != 0 && sound.rate != rate) throw hem::Error(files[i].string() + ": the files differ in sample rate");
    rate = sound.rate;
    std::vector<float>& side = i % 10 == 0 ? test : training;
    side.insert(side.end(), sound.samples.begin(), sound.samples.end());
  }
  if (std::min(std::ssize(training), std::ssize(test)) < clip_length)
    throw hem::Error(folder.string() + ": needs a folder with several WAV files of speech");
  const Tensor all = hem::tensor(training).to(device);
  const Tensor level = all.pow(2).mean().sqrt();
  if (level.item<double>() == 0) throw hem::Error(folder.string() + ": the recordings are silent");
  return {all / level, hem::tensor(test).to(device) / level, rate};
}

Tensor random_clips(const Tensor& speech, int64_t count, int64_t length) {
  std::vector<Tensor> clips;
  for (const int64_t start : hem::randint(0, speech.size(0) - length + 1, {count}).to_vector<int64_t>())
    clips.push_back(speech.slice(0, start, start + length));
  return hem::stack(clips).unsqueeze(1);
}

Tensor with_noise(const Tensor& clean) { return clean + noise_level * hem::randn_like(clean); }

// Wiener's filter: the least-squares solution, from the speech's autocorrelation and the noise's known power.
Tensor best_linear_filter(const Tensor& speech) {
  const int64_t length = speech.size(0);
  std::vector<Tensor> products;
  products.reserve(filter_taps);
  for (int64_t lag = 0; lag < filter_taps; ++lag)
    products.push_back((speech.slice(0, lag) * speech.slice(0, 0, length - lag)).sum() / length);
  const Tensor correlation = hem::stack(products).to(hem::DType::Float64).to(hem::Device::cpu());
  const Tensor lags = (hem::arange(filter_taps).unsqueeze(1) - hem::arange(filter_taps)).abs();
  const Tensor matrix =
      correlation.index_select(0, lags.flatten()).reshape(lags.shape()) + (lags == 0) * noise_level * noise_level;

  // Gauss-Jordan elimination, which needs no pivoting because the matrix is positive definite.
  const Tensor system = hem::cat({matrix, correlation.unsqueeze(1)}, 1);
  for (int64_t k = 0; k < filter_taps; ++k) {
    const Tensor row = system.select(0, k) / system.select(0, k).select(0, k);
    system -= system.select(1, k).unsqueeze(1) * row;
    system.select(0, k).copy_(row);
  }
  return system.select(1, -1).flip(0).reshape({1, 1, -1}).to(speech.dtype()).to(speech.device());
}

// Runs a causal function over a long recording in pieces, each with enough of its past.
Tensor in_pieces(const Tensor& signal, const std::function<Tensor(const Tensor&)>& function) {
  constexpr int64_t piece = 1 << 15;
  std::vector<Tensor> results;
  for (int64_t start = 0; start < signal.size(0); start += piece) {
    const int64_t past = std::min(start, 2 * filter_taps);
    results.push_back(
        function(signal.slice(0, start - past, start + piece).reshape({1, 1, -1})).flatten().slice(0, past));
  }
  return hem::cat(results);
}

double decibels(const Tensor& estimate, const Tensor& clean) {
  return 10 * std::log10((clean.pow(2).mean() / hem::mse_loss(estimate, clean)).item<double>());
}

void run(const fs::path& data, int64_t steps, int64_t batch_size, hem::Device device, const fs::path& out) {
  const Speech speech = load_speech(data, device);
  nn::Sequential model = make_model();
  model.to(device);
  hem::optim::Adam optimizer(model.parameters());
  hem::optim::OneCycleLR schedule(optimizer, {.max_lr = 5e-3, .total_steps = steps});
  auto train_step = hem::capture(device, [&](const Tensor& clean) {
    optimizer.zero_grad();
    Tensor loss = hem::mse_loss(model(with_noise(clean)), clean);
    loss.backward();
    optimizer.step();
    return loss;
  });
  hem::Progress progress("training", steps, {.unit = "clips"});
  for (int64_t step = 0; step < steps; ++step) {
    const Tensor clean = random_clips(speech.training, batch_size, clip_length);
    const Tensor loss = train_step(clean);
    schedule.step();
    progress.step(loss, batch_size);
  }

  const hem::NoGrad no_grad;
  const Tensor noisy = with_noise(speech.test);
  const Tensor filter = best_linear_filter(speech.training);
  const nn::NamedTensors versions{
      {"clean", speech.test},
      {"noisy", noisy},
      {"filter",
       in_pieces(noisy, [&](const Tensor& x) { return hem::conv1d(hem::pad(x, {filter_taps - 1, 0}), filter); })},
      {"network", in_pieces(noisy, [&](const Tensor& x) { return model(x); })}};

  const int64_t excerpt = int64_t{10} * speech.rate;
  const Tensor peak = noisy.slice(0, 0, excerpt).abs().max();
  const int64_t shown = std::min<int64_t>(speech.rate / 10, clip_length);
  const int64_t from =
      std::max<int64_t>(speech.test.slice(0, 0, excerpt).abs().argmax().item<int64_t>() - shown / 2, 0);
  const auto waveform = [&](const std::string& name, const Tensor& signal) {
    hem::Curve curve{name};
    for (const double sample : signal.slice(0, from, from + shown).to_vector<double>())
      curve.add(1e3 * static_cast<double>(curve.x.size()) / speech.rate, sample);
    return curve;
  };
  std::vector<hem::Plot> plots;
  std::string scores;
  for (const auto& [name, signal] : versions) {
    example::write_wav(out / (name + ".wav"), {speech.rate, (signal.slice(0, 0, excerpt) / peak).to_vector<float>()});
    if (name == "clean") continue;
    const std::string score = name + " " + fixed(decibels(signal, speech.test), 2) + " dB";
    plots.push_back({score, "milliseconds", {waveform(name, signal), waveform("clean", speech.test)}});
    scores += (scores.empty() ? "" : ", ") + score;
  }
  hem::save_plots(plots, out / "waveforms.svg");
  std::cout << "wrote waveforms.svg and four WAV files to " << out.string()
            << "\nheld-out signal-to-noise ratio: " << scores << '\n';
}

}  // namespace

int main(int argc, char** argv) {
  int64_t steps = 1500;
  int64_t batch_size = 32;
  std::string data = "/usr/share/asterisk/sounds/en_US_f_Allison";
  example::Flags flags("denoise_speech", "Trains a causal network to take noise out of speech.");
  flags.add("--steps", steps, "Training steps");
  flags.add("--batch-size", batch_size, "Clips in a batch");
  flags.add("--data", data, "A folder of mono 16-bit WAV files");
  return flags.run(argc, argv, [&] { run(data, steps, batch_size, flags.device, flags.out); });
}
