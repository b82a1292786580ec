// ONNX files. fixtures/make_onnx.py writes those in fixtures/onnx, with PyTorch's numbers for them.

#include <algorithm>
#include <iostream>

#include "tests/graph/models.hpp"
#include "tests/support/bytes.hpp"
#include "tests/support/exports.hpp"

namespace fs = std::filesystem;
using namespace hem;
using test::close, test::noise, test::Tensors;

namespace {

fs::path fixture_path(const std::string& name) { return test::source_folder() / "tests/fixtures/onnx" / name; }

nn::Graph load_fixture(const std::string& name, const onnx::LoadOptions& options = {}) {
  nn::Graph graph = onnx::load(fixture_path(name + ".onnx"), options);
  graph.to(test::device());
  return graph;
}

Tensor expected(const std::string& key) {
  return load(fixture_path("expected.safetensors")).at(key).to(test::device());
}

}  // namespace

TEST_CASE("both of PyTorch's exporters give graphs with its values and gradients, at any batch size", "[device]") {
  for (const char* model : {"cnn", "attention"}) {
    for (const char* exporter : {"_script13", "_script17_free", "_dynamo", "_dynamo_free"}) {
      CAPTURE(model, exporter);
      const auto own = [&](const std::string& key) { return expected(model + ("/" + key)); };
      nn::Graph graph = load_fixture(std::string(model) + exporter);
      CHECK(!graph.is_training());
      const Tensor x = own("x").requires_grad_();
      const Tensor y = graph(x);
      CHECK(close(y, own("y"), 1e-5));
      y.pow(2).sum().backward();
      CHECK(close(x.grad(), own("x.grad"), 1e-4));
      const nn::NamedTensors parameters = graph.named_parameters();
      const auto head = std::ranges::find(parameters, "head.weight", &nn::NamedTensors::value_type::first);
      REQUIRE(head != parameters.end());
      CHECK(close(head->second.grad(), own("head.weight.grad"), 1e-4));
      const nn::Frozen frozen = nn::freeze(graph, x.slice(0, 0, 1));
      CHECK(close(frozen(x), own("y"), 1e-5));
      CHECK(close(load_fixture(std::string(model) + exporter, {.headless = true})(x), own("features"), 1e-5));
      CHECK_REFUSES(graph(x.slice(2, 1)), "must have shape");
    }
  }
}

TEST_CASE("a file for training starts in that mode, and its norms learn", "[device]") {
  nn::Graph graph = load_fixture("cnn_training");
  CHECK(graph.is_training());
  CHECK(close(graph(expected("cnn/x")), expected("cnn/training_y"), 1e-5));
  CHECK(close(graph.state_dict().at("norm.running_var"), expected("cnn/training_running_var"), 1e-5));
  CHECK(graph.named_buffers().size() == 2);
}

TEST_CASE("a loaded graph with a new head is exported again", "[device][exports]") {
  nn::Sequential model(load_fixture("cnn_dynamo", {.headless = true}), nn::Linear(8, 2));
  model.to(test::device());
  test::check_export("fine tuned", model, {expected("cnn/x").slice(0, 0, 1), expected("cnn/x")});
}

TEST_CASE("padding is exported with hem's values in every mode, for any amounts and any size", "[exports]") {
  using enum PadMode;
  const std::vector<std::pair<int64_t, int64_t>> amounts{{1, 1}, {3, 0}, {-2, 2}, {3, -1}, {-1, -1}, {11, 7}, {-2, 9}};
  for (const PadMode mode : {Constant, Reflect, Replicate, Circular, Symmetric}) {
    for (const auto& [before, after] : amounts) {
      nn::Pad layer(
          {{3, before, after, mode}, {1, 1, 0, Constant}, {2, after, before, mode == Reflect ? Circular : Reflect}},
          2.5);
      const std::string name =
          "pad " + test::printed(mode) + ' ' + std::to_string(before) + ' ' + std::to_string(after);
      test::check_export(name, layer, {noise({1, 2, 4, 5}), noise({3, 2, 4, 5})});
      test::check_export(name + " free", layer, {noise({1, 2, 12, 12}), noise({2, 2, 3, 4})},
                         {.free_image_size = true});
    }
    nn::ConvTranspose1d up(2, 3, 4,
                           {.stride = 2, .padding = 2, .output_padding = 2, .dilation = 3, .padding_mode = mode});
    test::check_export("fold " + test::printed(mode), up, {noise({1, 2, 4}), noise({2, 2, 7})},
                       {.free_image_size = true});
  }
}

TEST_CASE("a refused export leaves the old file") {
  const test::TemporaryFolder folder;
  test::write_bytes(folder / "model.onnx", "old");
  nn::Sequential model(nn::ReLU(),
                       nn::Sequential(nn::Tanh(), nn::Lambda([](const Tensor& x) { return x.cumprod(0); })));
  CHECK_REFUSES(onnx::save(model, ones({1, 3}), folder / "model.onnx"), "layer \"1.1\" (Lambda)", "cumprod");
  CHECK(test::read_bytes(folder / "model.onnx") == "old");
}

TEST_CASE("one error names all that is not supported") {
  CHECK_REFUSES(load_fixture("unsupported"), "unsupported.onnx", "the operator Det", "the operator com.example.Magic",
                "Relu with the attribute leak", "ScatterND with reduction = mul", "MaxPool with more than 1 output",
                "int8");
  CHECK(test::holds(load_fixture("unsupported", {.outputs = {"fine"}})(test::values({-2}, {1, 1, 1})), {2}));
  CHECK_REFUSES(load_fixture("cnn_dynamo", {.outputs = {"missing"}}), "gives the value \"missing\"");
}

TEST_CASE("external weights stay inside the model's folder") {
  const test::TemporaryFolder folder;
  fs::create_directory(folder / "inner");
  const std::string model = test::read_bytes(fixture_path("cnn_dynamo.onnx")), name = "cnn_dynamo.onnx.data";
  const std::string weights = test::read_bytes(fixture_path(name));
  const auto load_from = [&](std::string location) {
    location.resize(name.size(), 'w');
    std::string bytes = model;
    for (std::size_t at = 0; (at = bytes.find(name, at)) != std::string::npos; at += name.size())
      bytes.replace(at, name.size(), location);
    test::write_bytes(folder / "inner/model.onnx", bytes);
    return onnx::load(folder / "inner/model.onnx");
  };
  test::write_bytes(folder / std::string(name.size() - 3, 'w'), weights);
  test::write_bytes(folder / name, weights);
  CHECK_REFUSES(load_from("../"), "not a file inside the model's folder");
  CHECK_REFUSES(load_from("/"), "not a file inside the model's folder");
  CHECK_REFUSES(load_from(name), name);
  fs::create_symlink(folder / name, folder / "inner" / name);
  CHECK_REFUSES(load_from(name), "not a file inside the model's folder");
  fs::remove(folder / "inner" / name);
  test::write_bytes(folder / "inner" / name, weights.substr(0, weights.size() - 1));
  CHECK_REFUSES(load_from(name), "cut short");
}

TEST_CASE("a damaged or oversized file gets an error") {
  const test::TemporaryFolder folder;
  const fs::path path = folder / "model.onnx";
  const std::string whole = test::read_bytes(fixture_path("attention_script17_free.onnx"));
  for (std::size_t size = 0; size < whole.size(); size += 97) {
    test::write_bytes(path, whole.substr(0, size));
    CHECK_REFUSES(onnx::load(path), "model.onnx");
  }
  // A changed byte may leave a valid model, but nothing other than hem::Error may come of it.
  const Tensor x = expected("attention/x").to(Device::cpu());
  int refused = 0;
  for (std::size_t at = 0; at < whole.size(); at += 29) {
    std::string bytes = whole;
    bytes[at] = static_cast<char>(bytes[at] ^ (1 << at % 3));
    test::write_bytes(path, bytes);
    refused += test::refuses([&] { nn::freeze(onnx::load(path), x); }, {}) ? 1 : 0;
  }
  CHECK(refused > 0);
  fs::resize_file(path, std::uintmax_t{3} << 30);
  CHECK_REFUSES(onnx::load(path), "at most 2 GiB");
  CHECK_REFUSES(load_fixture("huge_claim"), "does not take 4 bytes");
  save({{"weight", ones({2})}}, folder / "weights.pt");
  CHECK_REFUSES(onnx::load(folder / "weights.pt"), "hem::load");
}

TEST_CASE("the docs list the operators") {
  const std::string page = test::read_bytes(test::source_folder() / "docs/deploying.md");
  for (const std::string& name : onnx::operators()) CHECK(page.find('`' + name + '`') != std::string::npos);
}

// tests/graph/peer/run.sh runs this one, on what write_node_tests.py has left in HEM_NODE_TESTS.
TEST_CASE("ONNX's own node tests", "[.][onnx_nodes]") {
  const char* folder = std::getenv("HEM_NODE_TESTS");
  REQUIRE(folder != nullptr);
  const std::vector<std::string> known = onnx::operators();
  int cases = 0, run = 0;
  for (const fs::directory_entry& entry : fs::directory_iterator(folder)) {
    if (entry.path().extension() != ".onnx") continue;
    const StateDict file = load(fs::path(entry.path()).replace_extension(".safetensors"));
    const std::string type = file.metadata.at("operator");
    if (!std::ranges::binary_search(known, type)) continue;
    ++cases;
    const auto listed = [&](const std::string& stem) {
      Tensors tensors;
      while (file.contains(stem + std::to_string(tensors.size())))
        tensors.push_back(file.at(stem + std::to_string(tensors.size())));
      return tensors;
    };
    Tensors outputs;
    CAPTURE(entry.path().stem());
    try {
      outputs = onnx::load(entry.path()).run(listed("in."));
    } catch (const Error& error) {
      CAPTURE(error.what());
      CHECK((type != "Pad" && type != "Expand" && type != "Conv"));
      std::cout << entry.path().stem().string() << " is refused: " << error.what() << '\n';
      continue;
    }
    ++run;
    const Tensors wanted = listed("out.");
    for (std::size_t i = 0; i < wanted.size(); ++i) {
      CHECK(outputs.at(i).dtype() == wanted[i].dtype());
      // The suite's own tolerance is 1e-3, and some of its values have four digits.
      const DType dtype = wanted[i].dtype();
      CHECK(close(outputs[i], wanted[i],
                  dtype == DType::BFloat16   ? 2e-2
                  : dtype == DType::Float16  ? 2e-3
                  : is_floating_point(dtype) ? 1e-3
                                             : 0));
    }
  }
  std::cout << run << " of " << cases << " node tests ran\n";
  CHECK((cases > 0 && run >= 0.8 * cases));
}
