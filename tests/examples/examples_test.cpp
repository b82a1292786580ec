// Runs the example programs for a few steps on generated data. The cases are hidden, since they need
// HEM_EXAMPLES_DIR; those tagged [slow] would take minutes under the sanitizers.

#include <sys/wait.h>

#include <algorithm>
#include <cmath>
#include <cstdlib>
#include <random>

#include "tests/support/bytes.hpp"
#include "tests/support/support.hpp"

namespace fs = std::filesystem;
using namespace std::string_literals;

namespace {

std::string shell_word(const std::string& text) {
  std::string word = "'";
  for (const char letter : text) word += letter == '\'' ? R"('\'')" : std::string(1, letter);
  return word + "'";
}

// Turns "error 12.34" into "error #.##", so that a line can be checked without its values.
std::string masked(const std::string& text) {
  std::string result;
  bool in_fraction = false;
  for (const char letter : text) {
    const bool is_digit = letter >= '0' && letter <= '9';
    if (!is_digit) in_fraction = letter == '.';
    if (!is_digit && letter != '-') result += letter;
    if (is_digit && (in_fraction || !result.ends_with('#'))) result += '#';
  }
  return result;
}

std::string little_endian(int value, int bytes) {
  std::string result;
  for (int byte = 0; byte < bytes; ++byte) result += static_cast<char>(value >> (8 * byte));
  return result;
}

std::string wav(int samples, int rate = 8000, int channels = 1) {
  std::string data;
  for (int i = 0; i < samples; ++i) data += little_endian(static_cast<int>(8000 * std::sin(0.1 * i)), 2);
  return "RIFF" + little_endian(36 + 2 * samples, 4) + "WAVEfmt " + little_endian(16, 4) + little_endian(1, 2) +
         little_endian(channels, 2) + little_endian(rate, 4) + little_endian(2 * channels * rate, 4) +
         little_endian(2 * channels, 2) + little_endian(16, 2) + "data" + little_endian(2 * samples, 4) + data;
}

// Random, under timm's keys.
hem::StateDict resnet18_weights() {
  hem::StateDict weights;
  const auto add = [&](const std::string& conv, const std::string& norm, int64_t in, int64_t out, int64_t kernel) {
    weights[conv + ".weight"] = hem::nn::Conv2d(in, out, kernel).weight().detach();
    for (const auto& [key, tensor] : hem::nn::BatchNorm2d(out).state_dict()) weights[(norm + '.').append(key)] = tensor;
  };
  add("conv1", "bn1", 3, 64, 7);
  for (int64_t block = 0, in = 64; block < 8; ++block) {
    const std::string name = "layer" + std::to_string(block / 2 + 1) + '.' + std::to_string(block % 2) + '.';
    const int64_t out = int64_t{64} << (block / 2);
    add(name + "conv1", name + "bn1", in, out, 3);
    add(name + "conv2", name + "bn2", out, out, 3);
    if (in != out) add(name + "downsample.0", name + "downsample.1", in, out, 1);
    in = out;
  }
  weights["fc.weight"] = hem::zeros({1000, 512});
  weights["fc.bias"] = hem::zeros({1000});
  return weights;
}

// An example with a working folder of its own.
class Example {
 public:
  explicit Example(std::string name) : name_(std::move(name)) {}

  fs::path operator/(const std::string& name) const { return folder_ / name; }

  void write_images(const std::string& split, char count, char side = 28, char label = 3) const {
    std::string pixels;
    // Noise, since a regular pattern fills max pooling with ties, and then rounding decides where each gradient goes.
    std::mt19937 noise(1);
    for (int i = 0; i < count * side * side; ++i) pixels += static_cast<char>(noise());
    std::string labels;
    for (int i = 0; i < count; ++i) labels += static_cast<char>(label - i % 2);
    test::write_bytes(folder_ / ("data/" + split + "-images-idx3-ubyte"),
                      "\0\0\x08\3\0\0\0"s + count + "\0\0\0"s + side + "\0\0\0"s + side + pixels);
    test::write_bytes(folder_ / ("data/" + split + "-labels-idx1-ubyte"), "\0\0\x08\1\0\0\0"s + count + labels);
  }

  int run(const std::string& flags, const std::string& then = "") const {
    const char* programs = std::getenv("HEM_EXAMPLES_DIR");
    REQUIRE(programs != nullptr);
    const std::string command = "cd " + shell_word(folder_.path()) + " || exit; " + environment + " " +
                                shell_word(fs::absolute(programs) / name_) + " " + flags + " >stdout 2>stderr" + then;
    const int status = std::system(command.c_str());
    return WIFEXITED(status) ? WEXITSTATUS(status) : -1;
  }

  // Sends the signal as soon as there is a checkpoint.
  int interrupt(const std::string& flags, const std::string& signal) const {
    return run(flags, " & until [ -e out/checkpoint.safetensors ] || [ -s stderr ]; do sleep 0.01; done; kill -" +
                          signal + " $!; wait $!");
  }

  // Checks the form of the last line, and that the folder `out` has just these files. Returns the last line.
  std::string check_success(const std::string& flags, const std::string& form,
                            const std::vector<std::string>& files) const {
    const int status = run("--device cpu --out out " + flags);
    const std::string output = test::read_bytes(folder_ / "stdout");
    const std::string errors = test::read_bytes(folder_ / "stderr");
    CAPTURE(flags, output, errors);
    REQUIRE(status == 0);
    CHECK(errors.empty());
    CHECK(output.starts_with(name_ + " on cpu ("));
    CHECK(output.find_first_of("\r\033") == std::string::npos);
    std::string last_line = output.substr(output.rfind('\n', output.size() - 2) + 1);
    CHECK(masked(last_line) == masked(form) + '\n');

    CHECK(std::distance(fs::directory_iterator(folder_ / "out"), {}) == std::ssize(files));
    for (const std::string& file : files) {
      CAPTURE(file);
      const std::string content = test::read_bytes(folder_ / "out" / file);
      CHECK(!content.empty());
      if (!file.ends_with(".svg")) continue;
      CHECK((content.starts_with("<svg ") && content.ends_with("</svg>\n")));
      CHECK((content.find("nan") == std::string::npos && content.find("inf") == std::string::npos));
    }
    return last_line;
  }

  void check_failure(const std::string& flags, int status, const std::string& cause) const {
    const int found = run(flags);
    const std::string errors = test::read_bytes(folder_ / "stderr");
    CAPTURE(name_, flags, errors);
    CHECK(found == status);
    CHECK(errors.find(cause) != std::string::npos);
  }

  std::string environment;  // as NAME=VALUE words

 private:
  std::string name_;
  test::TemporaryFolder folder_;
};

}  // namespace

TEST_CASE("every example explains its flags, and refuses bad ones before it makes anything", "[.][examples]") {
  for (const char* name :
       {"fashion_mnist", "classify", "fine_tune", "denoise_speech", "restore_images", "periodic3d", "custom_layer"}) {
    CAPTURE(name);
    const Example example(name);
    CHECK(example.run("--help") == 0);
    for (const char* flag : {"--steps", "--seed", "--threads", "--device", "--out"})
      CHECK(test::read_bytes(example / "stdout").find(flag) != std::string::npos);

    example.check_failure("--stepz 1", 2, "--stepz");
    for (const char* number : {"0", "1.5", "ten", "99999999999999999999"})
      example.check_failure("--steps "s + number, 2, "--steps: needs a whole number");
    example.check_failure("--seed=-1", 2, "--seed");
    example.check_failure("--threads 0", 2, "--threads");
    example.check_failure("--device tpu", 2, "use cpu, cuda or cuda:N");
    example.check_failure("--device cuda:1000", 1, "cuda");
    CHECK(!fs::exists(example / "out"));

    test::write_bytes(example / "notes", "mine");
    example.check_failure("--out notes", 1, "--out notes: cannot write there");
    example.check_failure("--out notes/below", 1, "--out notes/below: cannot write there");
    CHECK(test::read_bytes(example / "notes") == "mine");
  }
}

TEST_CASE("fashion_mnist trains, reports and saves; a run that fails leaves the last one's files", "[.][examples]") {
  const Example example("fashion_mnist");
  example.write_images("train", 3);
  example.write_images("t10k", 1);
  const std::vector<std::string> files{"model.safetensors", "model.onnx",      "metrics.csv",
                                       "curves.svg",        "predictions.svg", "checkpoint.safetensors"};
  example.check_success("--data data --batch-size 2 --epochs 5 --steps 3", "test accuracy 0.9250", files);

  const std::string metrics = test::read_bytes(example / "out/metrics.csv");
  CHECK(masked(metrics) == "epoch,step,train_loss,test_loss,test_accuracy\n" +
                               masked("1,2,0.123456,0.123456,0.123456\n2,3,0.123456,0.123456,0.123456\n"));
  CHECK(metrics.find("\n1,2,") < metrics.find("\n2,3,"));
  CHECK(metrics.find("\n2,3,") != std::string::npos);
  const hem::StateDict state = hem::load(example / "out/model.safetensors");
  CHECK(state.size() == 4 * 6 + 2 * 2);
  CHECK(state.at("19.weight").shape() == hem::Shape{128, 3136});
  CHECK(test::holds(state.at("2.num_batches_tracked"), {3}));

  const std::string model = test::read_bytes(example / "out/model.safetensors");
  example.check_failure("--out out --data absent", 1, "absent: cannot read the folder");
  example.write_images("t10k", 1, 27);
  example.check_failure("--out out --data data", 1, "28 by 28");
  example.write_images("t10k", 1, 28, 10);
  example.check_failure("--out out --data data", 1, "labels from 0 to 9");
  example.write_images("t10k", 0);
  example.check_failure("--out out --data data", 1, "needs images");
  fs::resize_file(example / "data/train-images-idx3-ubyte", 100);
  example.check_failure("--out out --data data", 1, "train-images-idx3-ubyte: truncated");
  CHECK((test::read_bytes(example / "out/model.safetensors") == model));
  CHECK(test::read_bytes(example / "out/metrics.csv") == metrics);
}

TEST_CASE("restore_images trains with the padding that it is given", "[.][examples]") {
  const Example example("restore_images");
  example.write_images("train", 2, 21);
  example.write_images("t10k", 1, 20);
  const auto picture = [&](const std::string& padding) {
    example.check_success("--data data --steps 1 --batch-size 1 --padding " + padding,
                          "held-out error 30.0% of the noisy input's", {"restored.svg"});
    CHECK(masked(test::read_bytes(example / "stdout")).find("restored error: border #.#####, interior #.#####\n") !=
          std::string::npos);
    return test::read_bytes(example / "out/restored.svg");
  };
  CHECK((picture("zeros") != picture("circular")));

  example.check_failure("--padding mirror", 2, "symmetric");
  example.write_images("t10k", 1, 19);
  example.check_failure("--data data", 1, "at least 20 by 20");
}

TEST_CASE("denoise_speech trains on a folder of recordings, and writes sound", "[.][examples]") {
  const Example example("denoise_speech");
  test::write_bytes(example / "data/a.wav", wav(1100));
  test::write_bytes(example / "data/b.WAV", wav(1200));
  test::write_bytes(example / "data/._a.wav", "junk");
  test::write_bytes(example / "data/notes.txt", "junk");
  example.check_success("--data data --steps 1 --batch-size 1",
                        "held-out signal-to-noise ratio: noisy 6.00 dB, filter 9.20 dB, network 12.60 dB",
                        {"clean.wav", "noisy.wav", "filter.wav", "network.wav", "waveforms.svg"});
  const std::string sound = test::read_bytes(example / "out/network.wav");
  CHECK(sound.size() == wav(1100).size());
  CHECK(sound.substr(0, 44) == wav(1100).substr(0, 44));

  example.check_failure("--out out --data absent", 1, "absent: needs a folder with several WAV files");
  for (const auto& [content, cause] : {std::pair("junk"s, "not a WAV file"),
                                       {wav(100).substr(0, 100), "truncated"},
                                       {wav(100, 8000, 2), "only mono 16-bit PCM"},
                                       {wav(100, 16000), "the files differ in sample rate"}}) {
    test::write_bytes(example / "data/c.wav", content);
    example.check_failure("--out out --data data", 1, "c.wav: "s + cause);
  }
  CHECK((test::read_bytes(example / "out/network.wav") == sound));
}

TEST_CASE("custom_layer passes its gradient check, and its result follows the seed alone", "[.][examples]") {
  const Example example("custom_layer");
  const auto result = [&](const std::string& flags) {
    return example.check_success("--steps 3 " + flags, "held-out error 0.1000% of the target's variance", {"fit.svg"});
  };
  const std::string first = result("--seed 10 --threads 1");
  CHECK(result("--seed 010 --threads 3") == first);
  CHECK(result("--seed 11") != first);

  test::write_bytes(example / "blocked/fit.svg/notes", "mine");
  example.check_failure("--steps 1 --out blocked", 1, "blocked/fit.svg: cannot write");
  CHECK(test::read_bytes(example / "blocked/fit.svg/notes") == "mine");
  CHECK(std::distance(fs::directory_iterator(example / "blocked"), {}) == 1);
}

TEST_CASE("periodic3d trains and rolls out both networks", "[.][examples][slow]") {
  Example("periodic3d")
      .check_success("--steps 2", "held-out relative error after 40 steps: circular 0.1000, zeros 0.2000",
                     {"rollout.svg", "errors.svg"});
}

TEST_CASE("an example stopped by a signal goes on to the same files", "[.][examples][slow]") {
  for (const auto& [name, signal, status] : {std::tuple{"fashion_mnist", "INT", 130}, {"classify", "TERM", 143}}) {
    const Example example(name);
    example.write_images("train", 9);
    example.write_images("t10k", 1);
    const std::string flags = "--data data --batch-size 2 --epochs 40 --threads 1 --out ";
    example.check_failure(flags + "out --resume", 1, "checkpoint.safetensors: cannot read");
    REQUIRE(example.run(flags + "unbroken") == 0);
    REQUIRE(example.interrupt(flags + "out", signal) == status);
    CHECK(test::read_bytes(example / "stdout").ends_with("add --resume to go on\n"));
    example.check_failure(flags + "out --resume --steps 50", 1, "give --resume the same flags");
    REQUIRE(example.run(flags + "out --resume") == 0);
    for (const auto& file : fs::directory_iterator(example / "unbroken")) {
      CAPTURE(file.path());
      CHECK((test::read_bytes(file.path()) == test::read_bytes(example / "out" / file.path().filename())));
    }
  }
}

TEST_CASE("classify learns a folder, keeps class names as text, and labels new images", "[.][examples]") {
  const Example example("classify");
  const std::array<std::string, 2> names{"<b> & \"dark\"\xff", "=1+1"};
  for (int image = 0; image < 10; ++image) {
    const fs::path folder = example / "data" / names.at(image % 2);
    fs::create_directories(folder);
    hem::data::save_image(
        hem::full({3, image == 0 ? 1 : 4, 4 + image % 3}, image % 2 * 200 + image, {.dtype = hem::DType::UInt8}),
        folder / (std::to_string(image) + ".png"));
  }
  const std::string last_line =
      example.check_success("--data data --epochs 12 --validation-percent 40", "validation accuracy 1.0000",
                            {"model.safetensors", "model.onnx", "checkpoint.safetensors", "metrics.csv", "curves.svg",
                             "confusion.csv", "confusion.svg"});
  CHECK(last_line == "validation accuracy 1.0000\n");
  CHECK(test::read_bytes(example / "stdout").find("6 images to train on and 4 held out, of (3, 4, 5)") !=
        std::string::npos);
  CHECK(test::read_bytes(example / "out/confusion.csv")
            .starts_with("true class \\ predicted,\"<b> & \"\"dark\"\"\xEF\xBF\xBD\",\"'=1+1\"\n"));
  CHECK(test::read_bytes(example / "out/confusion.svg").find(">&lt;b&gt; &amp; \"dark\"\xEF\xBF\xBD<") !=
        std::string::npos);

  hem::data::save_image(hem::full({9, 7}, 210, {.dtype = hem::DType::UInt8}), example / "bright.jpg");
  example.check_failure("--out out --predict absent.png bright.jpg", 1, "absent.png");
  CHECK(test::read_bytes(example / "stdout").find("bright.jpg\t=1+1\t") != std::string::npos);
  example.check_failure("--out elsewhere --predict bright.jpg", 1, "model.safetensors");
  example.check_failure("", 2, "--data PATH");
  example.check_failure("--data data --batch-size 1", 2, "--batch-size");

  const std::string checkpoint = test::read_bytes(example / "out/checkpoint.safetensors");
  fs::rename(example / "data/=1+1", example / "data/light");
  example.check_failure("--data data --epochs 12 --validation-percent 40 --out out --resume", 1,
                        "the same flags and data");
  CHECK(example.run("--data data --steps 1 --out out") == 0);
  CHECK((test::read_bytes(example / "out/checkpoint.previous.safetensors") == checkpoint));
}

TEST_CASE("classify fine-tunes an ONNX file on pictures of another size, and labels new ones", "[.][examples]") {
  const Example example("classify");
  for (int image = 0; image < 12; ++image) {
    const fs::path folder = example / "data" / (image % 2 == 0 ? "dark" : "light");
    fs::create_directories(folder);
    hem::data::save_image(hem::full({7, 5}, image % 2 * 200 + image, {.dtype = hem::DType::UInt8}),
                          folder / (std::to_string(image) + ".png"));
  }
  namespace nn = hem::nn;
  hem::manual_seed(0);
  nn::Sequential backbone(nn::Conv2d(3, 32, 3), nn::ReLU(), nn::AdaptiveAvgPool2d(1), nn::Flatten(), nn::Linear(32, 9));
  hem::onnx::save(backbone, hem::zeros({1, 3, 12, 9}), example / "backbone.onnx");
  example.check_success("--data data --from backbone.onnx --validation-percent 40", "validation accuracy 1.0000",
                        {"model.safetensors", "model.onnx", "checkpoint.safetensors", "metrics.csv", "curves.svg",
                         "confusion.csv", "confusion.svg"});
  CHECK(hem::onnx::load(example / "out/model.onnx")(hem::zeros({3, 3, 12, 12})).shape() == hem::Shape{3, 2});
  CHECK(example.run("--out out --bfloat16 --predict data/light/1.png") == 0);
  CHECK(test::read_bytes(example / "stdout").find("1.png\tlight\t") != std::string::npos);
  CHECK(test::read_bytes(example / "stdout").find("bfloat16 products") != std::string::npos);
  example.check_failure("--data data --from data/light/1.png", 1, "no ONNX file");
}

TEST_CASE("classify says what it read, and validates on the user's split or on some of each class", "[.][examples]") {
  const Example example("classify");
  const auto add = [&](const std::string& folder, int count) {
    for (int index = 0; index < count; ++index)
      test::write_bytes(example / "data" / folder / std::to_string(index),
                        "P2 2 1 65535 0 " + std::to_string(9 + index));
  };
  const auto prints = [&](const std::string& flags, const std::string& text) {
    return example.run("--data data --bit-depth full --steps 1 --out out " + flags) == 0 &&
           test::read_bytes(example / "stdout").find(text) != std::string::npos;
  };
  add("train/common", 30);
  add("train/rare", 2);
  add("test/rare", 1);
  example.check_failure("--data data", 1, "set --bit-depth to full");
  CHECK(prints("", "classes: common (30), rare (2)\n28 images to train on and 4 held out"));
  CHECK(prints("--validate-on-test", "32 images to train on and 1 in the validation split"));
  add("dev/common", 3);
  CHECK(prints("", "32 images to train on and 3 in the validation split"));
  CHECK(prints("--validation-percent 50", "16 images to train on and 16 held out"));
  CHECK(example.run("--out out --predict data/dev/common/0") == 0);
  example.check_failure("--data data --bit-depth 8 --train-path dev", 1, "one class");
  example.check_failure("--data data --label-column last", 1, "--label-column is not for an image folder");
  example.check_failure("--data data --sample-shape 3x4x4", 2, "--sample-shape");
}

TEST_CASE("classify trains a 1d network on a table of series, and labels the rows of another", "[.][examples]") {
  const Example example("classify");
  const auto series = [](double level) {
    std::string cells;
    for (int step = 0; step < 16; ++step) cells += std::to_string(level + 0.1 * std::sin(step)) + ',';
    return cells;
  };
  std::string table;
  for (int row = 0; row < 4; ++row) table += series(-1 - 0.1 * row) + "low\n" + series(1 + 0.1 * row) + "high\n";
  test::write_bytes(example / "table.csv", table);
  test::write_bytes(example / "new.csv", series(1.15) + '\n' + series(-1.15) + '\n');
  example.check_failure("--data table.csv", 1, "set --sample-shape to 16");
  REQUIRE(example.run("--data table.csv --sample-shape series --steps 12 --out out") == 0);
  CHECK(hem::load(example / "out/model.safetensors").at("layers.0.weight").shape() == hem::Shape{32, 1, 5});
  REQUIRE(example.run("--out out --predict new.csv") == 0);
  CHECK(test::read_bytes(example / "stdout").find("new.csv:1\thigh\t") != std::string::npos);
  CHECK(test::read_bytes(example / "stdout").find("new.csv:2\tlow\t") != std::string::npos);
}

// That version wrote the fixture and the plan for this data, with --steps 12.
TEST_CASE("classify opens the model and follows the plan of its first version", "[.][examples]") {
  const Example example("classify");
  test::write_bytes(example / "out/model.safetensors",
                    test::read_bytes(test::source_folder() / "tests/fixtures/classify_model_1.safetensors"));
  test::write_bytes(example / "dark", "P2 1 1 255 20");
  test::write_bytes(example / "light", "P2 1 1 255 230");
  REQUIRE(example.run("--out out --predict dark light") == 0);
  CHECK(test::read_bytes(example / "stdout").find("dark\t0\t") != std::string::npos);
  CHECK(test::read_bytes(example / "stdout").find("light\t1\t") != std::string::npos);

  const hem::Tensor labels = hem::tensor({0, 1}).expand({20, 2}).flatten();
  hem::save({{"x_train", (labels * 255).reshape({40, 1, 1}).expand({40, 2, 2})}, {"y_train", labels}},
            example / "data");
  hem::StateDict record;
  record.metadata["plan"] = "another plan";
  hem::save_checkpoint(example / "out/checkpoint.safetensors", {record});
  example.check_failure(
      "--data data --steps 12 --out out --resume", 1,
      "this one 12 steps, seed 0, images of 2 by 2, --augment shift and data with the checksum 3066183992;");
}

TEST_CASE("classify maps a picture onto the range of the arrays that it learned from", "[.][examples]") {
  const Example example("classify");
  const hem::Tensor labels = hem::tensor({0, 1, 0, 1, 0, 1, 0, 1});
  const hem::Tensor shades = labels.reshape({8, 1, 1}).expand({8, 2, 2});
  hem::data::save_image(hem::full({2, 2}, 20, {.dtype = hem::DType::UInt8}), example / "dark.png");
  hem::data::save_image(hem::full({2, 2}, 230, {.dtype = hem::DType::UInt8}), example / "light.png");
  for (const hem::Tensor& images : {shades * 2.0 - 1, (shades * 60000).to(hem::DType::Float16)}) {
    hem::save({{"x_train", images}, {"y_train", labels}}, example / "data");
    REQUIRE(example.run("--data data --steps 12 --out out") == 0);
    REQUIRE(example.run("--out out --predict dark.png light.png") == 0);
    CHECK(test::read_bytes(example / "stdout").find("dark.png\t0\t") != std::string::npos);
    CHECK(test::read_bytes(example / "stdout").find("light.png\t1\t") != std::string::npos);
  }
}

TEST_CASE("fine_tune learns a folder, explains its answers, and goes on after a signal", "[.][examples][slow]") {
  const Example example("fine_tune");
  hem::manual_seed(0);
  hem::save(resnet18_weights(), example / "weights.safetensors");
  for (int image = 0; image < 80; ++image) {
    const fs::path folder = example / "data" / (image % 2 == 0 ? "<green>" : "red");
    fs::create_directories(folder);
    const hem::Tensor pixels = hem::randint(0, 60, {3, 12 + image % 5, 20 - image % 7}, {.dtype = hem::DType::UInt8});
    pixels.select(0, 1 - image % 2).add_(150);
    hem::data::save_image(pixels, folder / (std::to_string(image) + ".png"));
  }
  const std::string flags =
      "--data data --weights weights.safetensors --image-size 40 --batch-size 6 --epochs 3 --out ";
  REQUIRE(example.run(flags + "unbroken") == 0);
  const std::string output = test::read_bytes(example / "stdout");
  CAPTURE(output);
  CHECK(output.find("72 images to train on and 8 to validate on, at 40 by 40, in 2 classes") != std::string::npos);
  CHECK(output.ends_with("validation accuracy 1.0000\n"));
  const hem::StateDict model = hem::load(example / "unbroken/model.safetensors");
  CHECK(model.size() == 122);
  CHECK(model.at("fc.weight").shape() == hem::Shape{2, 512});
  CHECK(model.metadata.at("class.1") == "red");
  const std::string table = test::read_bytes(example / "unbroken/metrics.csv");
  CHECK(table.starts_with("step,loss/training,lr,loss/validation,accuracy/validation\n1,"));
  CHECK(std::ranges::count(table, '\n') == 1 + 36);
  CHECK(test::read_bytes(example / "unbroken/grad_cam/index.html").find("<figcaption>&lt;green&gt; ") !=
        std::string::npos);
  CHECK(hem::data::load_image(example / "unbroken/grad_cam/8.png").shape() == hem::Shape{3, 40, 80});

  REQUIRE(example.interrupt(flags + "out", "INT") == 130);
  example.check_failure(flags + "out --resume --lr 0.5", 1, "give --resume the same flags");
  REQUIRE(example.run(flags + "out --resume") == 0);
  for (const char* file : {"model.safetensors", "metrics.csv", "curves.svg", "grad_cam/index.html", "grad_cam/1.png"}) {
    CAPTURE(file);
    CHECK((test::read_bytes(example / "unbroken" / file) == test::read_bytes(example / "out" / file)));
  }
}

TEST_CASE("fine_tune downloads its weights once, and keeps nothing of a download that fails", "[.][examples]") {
  Example example("fine_tune");
  example.write_images("train", 4);
  // A folder stands in for the hub.
  example.environment = R"(HF_ENDPOINT="file://$PWD/hub" XDG_CACHE_HOME=cache)";
  const fs::path served = example / "hub/timm/resnet18.a1_in1k/resolve/main/model.safetensors";
  example.check_failure("--data data", 1, "give --weights FILE");
  test::write_bytes(served, "<html>Please log in</html>");
  example.check_failure("--data data", 1, "could not download");
  CHECK(test::count_files(example / "cache/hem/timm/resnet18.a1_in1k") == 0);

  hem::save({{"weight", hem::ones({1})}}, served);
  const std::string refusal =
      "cache/hem/timm/resnet18.a1_in1k/model.safetensors: these are not the weights of a ResNet-18";
  example.check_failure("--data data", 1, refusal);
  fs::remove(served);
  example.check_failure("--data data", 1, refusal);
  for (const char* rate : {"0", "nan", "fast"}) example.check_failure("--lr "s + rate, 2, "--lr");
}

// Enough steps to record and replay, for a short last batch too. TF32 is on, as it is for any user.
TEST_CASE("the examples train on a GPU as on the CPU, and repeat to the bit", "[.][on_device]") {
  const auto losses = [](const Example& example, const std::string& out) {
    return hem::load(example / out / "checkpoint.safetensors").at("extra.steps").select(1, 0);
  };
  for (const char* name : {"fashion_mnist", "classify"}) {
    CAPTURE(name);
    const Example example(name);
    example.write_images("train", 6);
    example.write_images("t10k", 1);
    for (const char* flags : {"cpu --out cpu", "cuda --out first", "cuda --out second"})
      REQUIRE(example.run("--data data --batch-size 4 --epochs 3 --device "s + flags) == 0);
    CHECK(test::close(losses(example, "first"), losses(example, "cpu"), 0.02));
    CHECK((test::read_bytes(example / "first/checkpoint.safetensors") ==
           test::read_bytes(example / "second/checkpoint.safetensors")));
  }

  for (const char* name : {"restore_images", "denoise_speech"}) {
    CAPTURE(name);
    const Example example(name);
    example.write_images("train", 2, 21);
    example.write_images("t10k", 1, 20);
    for (const char* file : {"data/a.wav", "data/b.wav"}) test::write_bytes(example / file, wav(1100));
    const auto training_loss = [&](const std::string& device) {
      REQUIRE(example.run("--data data --steps 4 --batch-size 1 --out out --device " + device) == 0);
      const std::string output = test::read_bytes(example / "stdout");
      return hem::full({}, std::stod(output.substr(output.rfind("  loss ") + 7)));
    };
    CHECK(test::close(training_loss("cuda"), training_loss("cpu"), 0.02));
  }
}
