// What `save` writes under each name, and what it leaves beside it.

#include <sys/wait.h>
#include <unistd.h>

#include <csignal>
#include <thread>

#include "io/src/zip.hpp"
#include "tests/support/bytes.hpp"
#include "tests/support/support.hpp"

namespace fs = std::filesystem;
using namespace hem;
using namespace std::string_literals;
using detail::io::ReplacingFile;
using test::count_files;

namespace {

std::vector<std::pair<std::string, std::string>> members_of(const fs::path& path) {
  detail::io::ZipFile zip(path);
  std::vector<std::pair<std::string, std::string>> members;
  for (const detail::io::ZipMember& member : zip.members()) members.emplace_back(member.name, zip.read(member));
  return members;
}

// Leaves what that many saves at once do when their process is killed.
void kill_while_saving(const fs::path& path, int saves) {
  const pid_t child = fork();
  if (child == 0) {
    std::list<ReplacingFile> files;
    while (std::ssize(files) < saves) files.emplace_back(path);
    static_cast<void>(std::raise(SIGKILL));
  }
  waitpid(child, nullptr, 0);
}

}  // namespace

// tests/fixtures/make_weight_files.py checks that torch.load and numpy.load find these values in the two files.
TEST_CASE("a .pt or .npz name gives a file that PyTorch or NumPy reads") {
  StateDict state;
  for (const DType dtype : {DType::Bool, DType::UInt8, DType::Int32, DType::Int64, DType::Float16, DType::BFloat16,
                            DType::Float32, DType::Float64})
    state[test::printed(dtype)] = arange(6).reshape({2, 3}).to(dtype).transpose(0, 1);
  state["größe"] = full({}, 1.5);
  state["empty"] = empty({0, 3});
  state.metadata["epoch"] = "3";
  const test::TemporaryFolder folder;
  const fs::path checked = test::source_folder() / "tests/fixtures/weight_files/from_hem";
  for (const auto& [name, like] : {std::pair{"a.pt", "torch.pt"}, {"b.PTH", "torch.pt"}, {"c.npz", "numpy.npz"}}) {
    save(state, folder / name);
    CHECK((members_of(folder / name) == members_of(checked / like)));
  }
  CHECK(test::read_bytes(folder / "a.pt") == test::read_bytes(folder / "b.PTH"));
  CHECK(test::read_bytes(folder / "c.npz").find("\x93NUMPY") == 64);
}

TEST_CASE("a name that promises what hem cannot write is refused") {
  const test::TemporaryFolder folder;
  CHECK_REFUSES(save({{"a", ones({1})}}, folder / "model.onnx"), "model.onnx: ", "torch.onnx.export");
  for (const std::string& name : {"a\0b"s, std::string(70000, 'a')})
    CHECK_REFUSES(save({{name, ones({1})}}, folder / "a.npz"), "a.npz: ", "cannot hold the name");
  StateDict many;
  while (many.size() < 65535) many[std::to_string(many.size())] = empty({0});
  CHECK_REFUSES(save(many, folder / "a.npz"), "at most 65,534 members", ".safetensors");
  CHECK(count_files(folder.path()) == 0);
}

TEST_CASE("safetensors under a name of PyTorch's or NumPy's still opens") {
  const test::TemporaryFolder folder;
  const fs::path original = test::source_folder() / "tests/fixtures/checkpoint_format_1.safetensors";
  for (const char* name : {"a.pt", "a.pth", "a.npz", "a.onnx"}) {
    fs::copy_file(original, folder / name);
    nn::Linear model(2, 1, {.bias = false});
    load_checkpoint(folder / name, {model});
    CHECK(test::holds(model.weight(), {0.9, 2.1}, 1e-6));
    CHECK(load(folder / name).size() == load(original).size());
  }
}

TEST_CASE("a save clears away what killed saves of its path left, and nothing else") {
  const test::TemporaryFolder folder;
  ReplacingFile running(folder / "a");
  running.write("running", 7);
  kill_while_saving(folder / "other", 1);
  kill_while_saving(folder / "a", 50);
  CHECK(count_files(folder.path()) == 52);
  save({}, folder / "a");
  CHECK(count_files(folder.path()) == 3);
  running.commit();
  CHECK(test::read_bytes(folder / "a") == "running");
  save({}, folder / "other");
  CHECK(count_files(folder.path()) == 2);
}

TEST_CASE("saves of one path at the same time all succeed, and each leaves a whole file") {
  const test::TemporaryFolder folder;
  std::atomic<int> failures = 0;
  std::vector<std::jthread> savers(4);
  for (char letter = 'a'; std::jthread & saver : savers) {
    saver = std::jthread([&, bytes = std::string(10000, letter++)] {
      for (int round = 0; round < 25; ++round) {
        try {
          ReplacingFile file(folder / "a");
          file.write(bytes.data(), std::ssize(bytes));
          file.commit();
          const std::string found = test::read_bytes(folder / "a");
          failures += found == std::string(bytes.size(), found[0]) ? 0 : 1;
        } catch (const Error&) {
          ++failures;
        }
      }
    });
  }
  savers.clear();
  CHECK(failures == 0);
  CHECK(count_files(folder.path()) == 1);
}
