// Usage: rank_program [WORD...]
// Trains a small network as a user would, and leaves what each rank ends with in rankN.safetensors. The words are:
//   float64, cuda   the model's dtype and device
//   noisy           adds BatchNorm and dropout
//   resume          goes on from checkpoint.safetensors, which rank 0 writes after step 5, and on a signal
//   wider, deeper   rank 1 has another model
//   kill, throw, return, exit, signal   what rank 1 does before step 7

#include <csignal>
#include <cstdlib>
#include <hem/hem.hpp>
#include <iostream>
#include <set>

namespace nn = hem::nn;
using hem::Tensor;

namespace {

class Network : public nn::Module {
 public:
  Network(bool noisy, int64_t width, bool deeper)
      : body_(register_module("body", nn::Sequential(nn::Conv2d(2, width, 3, {.padding = 1}), nn::Tanh()))),
        rare_(register_parameter("rare", hem::randn({3}))),
        rare_uses_(register_buffer("rare_uses", hem::full({}, 0))) {
    register_parameter("unused", hem::ones({2}));
    register_buffer("constant", hem::arange(100) / 7);
    if (deeper) register_buffer("more", hem::ones({1}));
    if (noisy) {
      body_.append(nn::BatchNorm2d(width));
      body_.append(nn::Dropout(0.3));
    }
    body_.append(nn::Flatten());
    body_.append(nn::Linear(width * 16, 3));
  }

  // Few samples have label 2, so in some steps `rare` is used on some ranks, and in others on none.
  Tensor loss(const Tensor& images, const Tensor& labels) {
    Tensor logits = body_(images);
    if (const Tensor marked = labels == 2; marked.sum().item<int64_t>() > 0) {
      logits = logits + marked.unsqueeze(1) * rare_;
      rare_uses_.add_(1);
    }
    return hem::cross_entropy(logits, labels);
  }

 private:
  nn::Sequential& body_;
  Tensor& rare_;
  Tensor& rare_uses_;
};

int rank_from_launcher() {
  for (const char* variable : {"OMPI_COMM_WORLD_RANK", "PMI_RANK"}) {
    if (const char* value = std::getenv(variable)) return std::stoi(value);
  }
  return 0;
}

void train(const std::set<std::string>& words) {
  const auto asked_of_rank_1 = [&](const char* word) { return rank_from_launcher() == 1 && words.contains(word); };
  hem::manual_seed(rank_from_launcher());  // so that the ranks start from other weights and other generators
  Network model(words.contains("noisy"), asked_of_rank_1("wider") ? 5 : 4, asked_of_rank_1("deeper"));
  const hem::DType dtype = words.contains("float64") ? hem::DType::Float64 : hem::DType::Float32;
  model.to(dtype);
  hem::DataParallel parallel(model);
  const hem::Device device = words.contains("cuda") ? parallel.gpu() : hem::Device::cpu();
  model.to(device);

  // Three ranks split a batch of 8 unevenly, and the last batch has one sample.
  const Tensor labels = hem::cat({hem::randint(0, 2, {23}), hem::full({2}, 2)});
  hem::data::DataLoader loader(hem::randn({25, 2, 4, 4}, {.dtype = dtype}), labels,
                               {.batch_size = 8,
                                .shuffle = true,
                                .transforms = {hem::data::random_crop(4, {.padding = 1})},
                                .shard = parallel.shard()});
  // With momentum and decay, a gradient of zero moves a parameter, and an undefined one does not.
  hem::optim::SGD optimizer(model.parameters(), {.lr = 0.1, .momentum = 0.9, .weight_decay = 0.01});
  hem::optim::StepLR schedule(optimizer, 4, 0.5);
  const std::vector<hem::CheckpointPart> parts{model, optimizer, schedule, loader};
  if (words.contains("resume")) hem::load_checkpoint("checkpoint.safetensors", parts);

  const hem::StopSignal stop;
  hem::StateDict result;
  int64_t empty_batches = 0;
  hem::Progress progress("training", 3 * loader.size() - schedule.steps_taken());
  while (loader.epoch() < 3 && stop.received() == 0) {
    for (const auto& [images, targets] : loader) {
      if (schedule.steps_taken() == 6) {
        if (asked_of_rank_1("kill")) static_cast<void>(std::raise(SIGKILL));
        if (asked_of_rank_1("signal")) static_cast<void>(std::raise(SIGTERM));
        if (asked_of_rank_1("throw")) throw hem::Error("a planned failure");
        if (asked_of_rank_1("exit")) std::exit(0);
        if (asked_of_rank_1("return")) return;
      }
      result["mask"] = hem::dropout(hem::ones({64}), 0.5);
      optimizer.zero_grad();
      const Tensor loss = model.loss(images.to(device), targets.to(device));
      loss.backward();
      const hem::BatchLoss batch = parallel.average_gradients(model, loss, targets.size(0));
      optimizer.step();
      schedule.step();

      progress.step(batch.loss, batch.samples);
      if (words.contains("noisy") && schedule.steps_taken() == 1)
        result["first_running_mean"] = model.state_dict().at("body.2.running_mean").clone();
      empty_batches += targets.size(0) == 0 ? 1 : 0;
      if (parallel.rank() == 0 && (schedule.steps_taken() == 5 || stop.received() != 0))
        hem::save_checkpoint("checkpoint.safetensors", parts);
      if (stop.received() != 0) break;
    }
  }

  for (const auto& [name, tensor] : model.state_dict()) result["model." + name] = tensor;
  result["mean_loss"] = hem::tensor({progress.mean_loss()});
  result["draw_after_loop"] = hem::rand({4});
  result.metadata = {{"steps", std::to_string(schedule.steps_taken())},
                     {"signal", std::to_string(stop.received())},
                     {"empty_batches", std::to_string(empty_batches)},
                     {"threads", std::to_string(hem::get_num_threads())},
                     {"gpu", std::to_string(device.index())}};
  hem::save(result, "rank" + std::to_string(parallel.rank()) + ".safetensors");
}

}  // namespace

int main(int argc, char** argv) try {
  hem::cuda::set_settings({.tf32_convolution = false});  // the tolerance is that of float32
  train({argv + 1, argv + argc});
} catch (const std::exception& error) {
  std::cerr << std::string(error.what()) + '\n';
  return 1;
}
