// safetensors and IDX.

#include <sys/resource.h>

#include <csignal>

#include "tests/support/bytes.hpp"
#include "tests/support/support.hpp"

namespace fs = std::filesystem;
using namespace hem;
using namespace std::string_literals;
using test::count_files;
using test::holds;
using test::identical;

namespace {

std::string safetensors(const std::string& header, const std::string& data = "") {
  std::string length;
  for (int byte = 0; byte < 8; ++byte) length += static_cast<char>(std::uint64_t{header.size()} >> (8 * byte));
  return length + header + data;
}

std::string entry(const std::string& name, const std::string& dtype, const std::string& shape,
                  const std::string& offsets) {
  return '"' + name + R"(":{"data_offsets":[)" + offsets + R"(],"dtype":")" + dtype + R"(","shape":[)" + shape + "]}";
}

// While it lives, writes past that size fail as on a full disk.
class FileSizeLimit {
 public:
  explicit FileSizeLimit(rlim_t bytes) : handler_(std::signal(SIGXFSZ, SIG_IGN)) {
    getrlimit(RLIMIT_FSIZE, &previous_);
    const rlimit lower{bytes, previous_.rlim_max};
    setrlimit(RLIMIT_FSIZE, &lower);
  }
  ~FileSizeLimit() {
    setrlimit(RLIMIT_FSIZE, &previous_);
    std::signal(SIGXFSZ, handler_);
  }

 private:
  void (*handler_)(int);
  rlimit previous_{};
};

}  // namespace

TEST_CASE("each format keeps every dtype, shape and name, the order and the metadata", "[device]") {
  StateDict state;
  for (const DType dtype : {DType::UInt8, DType::Float64, DType::Bool, DType::Float16, DType::Int64, DType::BFloat16,
                            DType::Float32, DType::Int32}) {
    state[test::printed(dtype)] = test::scattered(test::values({0, 1, 2, 3, 100, 255}, {2, 3}).to(dtype));
  }
  state["special"] = test::values({-0.0, test::inf, test::not_a_number, 1e-40}).requires_grad_();
  state["scalar"] = full({}, INT64_MAX, test::on_device(DType::Int64));
  state["empty"] = empty({0, 3}, test::on_device());
  state["expanded"] = test::values({7}).expand({2, 2});
  state["größe \"a\"\\\n"] = state.at("special");
  for (const char* name : {"", "a/b.c"}) state[name] = state.at("scalar");
  state.metadata = {{"skipped", "x"}, {"epoch", "3"}, {"", "größe\n"}};

  const test::TemporaryFolder folder;
  for (const fs::path& path : {folder / "any name.bin", folder / "a.pt", folder / "a.npz"}) {
    CAPTURE(path);
    save(state, path);
    const StateDict loaded = load(path);
    REQUIRE(loaded.size() == state.size());
    for (auto original = state.begin(); const auto& [name, value] : loaded) {
      CAPTURE(name);
      CHECK(name == original->first);
      CHECK(identical(value, original->second));
      CHECK(value.device().is_cpu());
      CHECK(!value.requires_grad());
      ++original;
    }
    CHECK(loaded.metadata == state.metadata);

    save({}, path);
    CHECK(load(path).empty());
  }
  CHECK(count_files(folder.path()) == 3);
}

TEST_CASE("a saved file is the format's bytes: a padded header, then row-major little-endian data") {
  const test::TemporaryFolder folder;
  save({{"w", tensor({1, 2, 3, 258}).reshape({2, 2}).transpose(0, 1)}, {"on", full({}, true)}}, folder / "file");
  std::string header = '{' + entry("w", "I32", "2,2", "0,16") + ',' + entry("on", "BOOL", "", "16,17") + '}';
  REQUIRE(header.size() % 8 != 0);
  header.append(8 - header.size() % 8, ' ');
  CHECK(test::read_bytes(folder / "file") == safetensors(header, "\1\0\0\0\3\0\0\0\2\0\0\0\2\1\0\0\1"s));
}

TEST_CASE("safetensors from other writers load: any order, unaligned data, shared offsets and unknown fields") {
  const test::TemporaryFolder folder;
  const std::string header = "{\n" + entry("float", "F32", "", "3,7") + ", " + entry("none", "F64", "2,0", "3,3") +
                             ',' + entry("nothing", "U8", "0", "3,3") + ',' + entry("half", "F16", "1", "7,9") + ',' +
                             entry("brain", "BF16", "1", "9,11") + R"(, "__metadata__": null,
      "flags": {"shape": [3], "note": {"shape": 1}, "dtype": "BOOL", "data_offsets": [0, 3]}})";
  const StateDict state =
      load(test::write_bytes(folder / "file", safetensors(header, "\0\1\7\0\0\xc0\x3f\0\xc1\x20\x40"s)));
  CHECK(state.size() == 6);
  CHECK(identical(state.at("flags").to(DType::Int32), tensor({0, 1, 1})));
  CHECK(identical(state.at("float"), full({}, 1.5)));
  CHECK(identical(state.at("half"), full({1}, -2.5, {.dtype = DType::Float16})));
  CHECK(identical(state.at("brain"), full({1}, 2.5, {.dtype = DType::BFloat16})));
  CHECK(state.at("none").shape() == Shape{2, 0});
  CHECK(state.metadata.empty());
}

TEST_CASE("a damaged safetensors file is refused with its path and the cause") {
  const test::TemporaryFolder folder;
  const fs::path path = folder / "file";
  const auto check = [&](const std::string& bytes, const std::string& cause) {
    CAPTURE(bytes.substr(0, 200));
    CHECK_REFUSES(load(test::write_bytes(path, bytes)), path.string() + ": ", cause);
  };
  const auto of = [](const std::string& entries, std::size_t data_bytes) {
    return safetensors('{' + entries + '}', std::string(data_bytes, '\0'));
  };
  const std::string good = entry("a", "F32", "2", "0,8");

  CHECK_REFUSES(load(path), path.string(), "No such file");
  CHECK_REFUSES(load(folder.path()), folder.path().string(), "directory");
  check("version https://git-lfs.github.com/spec/v1\n", "git lfs pull");
  check("<html>Not Found</html>", "not a safetensors file");
  check("\x01\xe1\xf5\x05\0\0\0\0{}"s, "the limit is 100000000");
  check(safetensors("{\"a\":}"), "not valid JSON at byte 13");
  check(safetensors("{\"\xff\":1}"), "not valid JSON");
  check(safetensors("{} {}"), "not valid JSON");
  check(safetensors("[]"), "not a JSON object");
  check(safetensors(std::string(100000, '[')), "nested");
  std::string ones = "1";
  for (int doubling = 0; doubling < 9; ++doubling) ones += ',' + ones;
  check(of(entry("a", "U8", ones, "0,1"), 1), "more than 256 values");
  check(safetensors('{' + entry("a", "U64", "1", "0,8") + '}', std::string(8, '\xff')), "too large for int64");
  check(of(good + ',' + good, 8), "\"a\" twice");
  check(of(R"("a":{"dtype":"I32","dtype":"F32","shape":[],"data_offsets":[0,4]})", 4), "\"dtype\" twice");
  check(of(R"("__metadata__":{"k":"1","k":"2"})", 0), "\"k\" twice");
  check(of(R"("__metadata__":{"epoch":3})", 0), "strings to strings");
  check(of(R"("__metadata__":"text")", 0), "strings to strings");
  check(of(R"("a":5)", 0), "\"a\" has no \"dtype\"");
  check(of(R"("a":{"dtype":"U8","data_offsets":[0,1]})", 1), "\"shape\"");
  check(of(entry("a", "C64", "1", "0,8"), 8), "dtype C64");
  for (const char* shape : {"-2", "2.0", "\"2\"", "18446744073709551615"})
    check(of(entry("a", "F32", shape, "0,8"), 8), "bad number in \"shape\"");
  check(of(entry("a", "U8", "4294967296,4294967296", "0,0"), 0), "too many elements");
  check(of(entry("a", "F32", "3", "0,8"), 8), "needs 12 bytes");
  check(of(entry("a", "F32", "2", "8,0"), 8), "needs 8 bytes");
  check(of(entry("a", "F32", "2", "8"), 8), "two \"data_offsets\"");
  check(of(good + ',' + entry("b", "U8", "4", "4,8"), 8), "\"b\" starts at data byte 4, not 8");
  check(of(good + ',' + entry("b", "U8", "1", "9,10"), 10), "\"b\" starts at data byte 9, not 8");
  check(of(good, 9), "describes 8 bytes of data, and the file has 9");
  check(of(entry("a", "U8", "1000000000000000", "0,1000000000000000"), 8), "truncated");

  const std::string whole = of(good, 8);
  for (std::size_t size = 0; size < whole.size(); ++size)
    check(whole.substr(0, size), size <= 8 ? "not a safetensors file" : "truncated");
  CHECK(holds(load(test::write_bytes(path, whole)).at("a"), {0, 0}));
}

TEST_CASE("a save that fails leaves the old file whole, and nothing beside it") {
  const test::TemporaryFolder folder;
  const auto save_on_full_disk = [](int64_t elements, const fs::path& path) {
    const FileSizeLimit limit(100);
    save({{"a", ones({elements})}}, path);
  };
  for (const char* name : {"file", "file.pt", "file.npz"}) {
    const fs::path path = test::write_bytes(folder / name, "the old file");
    // The small one fails only when the buffer is flushed.
    for (const int64_t elements : {100, 100000})
      CHECK_REFUSES(save_on_full_disk(elements, path), path.string(), "cannot write: File too large");
    CHECK_REFUSES(save({{"a", ones({1})}, {"b", Tensor()}}, path), path.string(), "\"b\"", "undefined");
    CHECK_REFUSES(save({{"__metadata__", ones({1})}}, path), path.string(), "reserved");
    CHECK_REFUSES(save({{"\xff", ones({1})}}, path), path.string(), "UTF-8");
    CHECK(test::read_bytes(path) == "the old file");
  }
  const StateDict state{{"a", ones({1})}};
  CHECK_REFUSES(save(state, folder / "absent/file"), "absent/file", "No such file");
  CHECK_REFUSES(save(state, folder / "file/file"), "Not a directory");
  CHECK_REFUSES(save(state, folder.path()), "not a regular file");
  CHECK_REFUSES(save(state, ""), "not a file's path");
  CHECK(count_files(folder.path()) == 3);
}

TEST_CASE("saving keeps a link and a file's permissions") {
  const test::TemporaryFolder folder;
  fs::create_directory(folder / "run");
  fs::create_symlink("model", folder / "run/best");
  fs::create_symlink("run/best", folder / "latest");
  save({{"a", full({1}, 1)}}, folder / "latest");
  CHECK(holds(load(folder / "run/model").at("a"), {1}));

  const fs::perms private_file = fs::perms::owner_read | fs::perms::owner_write;
  fs::permissions(folder / "run/model", private_file);
  save({{"a", full({1}, 2)}}, folder / "latest");
  CHECK(holds(load(folder / "run/model").at("a"), {2}));
  CHECK(fs::status(folder / "run/model").permissions() == private_file);
  CHECK(fs::is_symlink(folder / "latest"));

  fs::create_symlink("loop", folder / "loop");
  CHECK_REFUSES(save({}, folder / "loop"), "loop", "links");
}

TEST_CASE("IDX files of all six types load, gzipped or not, whatever their name") {
  const test::TemporaryFolder folder;
  const auto check = [&](const std::string& bytes, const Tensor& expected) {
    CHECK(identical(load_tensor(test::write_bytes(folder / "plain.gz", bytes)), expected));
    CHECK(identical(load_tensor(test::write_bytes(folder / "packed", test::gzipped(bytes))), expected));
    // As `cat` joins two archives.
    CHECK(identical(load_tensor(test::write_bytes(folder / "joined",
                                                  test::gzipped(bytes.substr(0, 3)) + test::gzipped(bytes.substr(3)))),
                    expected));
  };
  check(test::idx_bytes(0x08, {2, 1, 2}, "\0\1\x80\xff"s), tensor<std::uint8_t>({0, 1, 128, 255}).reshape({2, 1, 2}));
  check(test::idx_bytes(0x09, {3}, "\x7f\x80\xff"), tensor({127, -128, -1}));
  check(test::idx_bytes(0x0B, {3}, "\1\2\x80\0\xff\xfe"s), tensor({258, -32768, -2}));
  check(test::idx_bytes(0x0C, {2}, "\1\2\3\4\xff\xff\xff\xfe"), tensor({0x01020304, -2}));
  check(test::idx_bytes(0x0D, {2}, "\x3f\xc0\0\0\xc0\x20\0\0"s), tensor({1.5F, -2.5F}));
  check(test::idx_bytes(0x0E, {}, "\x3f\xb9\x99\x99\x99\x99\x99\x9a"), tensor({0.1}).reshape({}));
  check(test::idx_bytes(0x08, {0, 300}, ""), empty({0, 300}, {.dtype = DType::UInt8}));

  // Larger than zlib's buffers and the reader's.
  const Tensor noise = randint(0, 256, {70000}).to(DType::UInt8);
  check(test::idx_bytes(0x08, {70000}, {noise.data<std::uint8_t>(), noise.data<std::uint8_t>() + 70000}), noise);
}

TEST_CASE("a damaged IDX file is refused with its path and the cause") {
  const test::TemporaryFolder folder;
  const fs::path path = folder / "file";
  const auto check = [&](const std::string& bytes, const std::string& cause) {
    CAPTURE(bytes.size());
    CHECK_REFUSES(load_tensor(test::write_bytes(path, bytes)), path.string() + ": ", cause);
    CHECK_REFUSES(load_tensor(test::write_bytes(path, test::gzipped(bytes))), path.string() + ": ", cause);
  };
  CHECK_REFUSES(load_tensor(path), path.string(), "No such file");
  CHECK_REFUSES(load_tensor(folder.path()), "directory");
  check("<html>Not Found</html>", "not an IDX file");
  check(test::idx_bytes(0x0A, {1}, "a"), "not an IDX file");
  check(test::idx_bytes(0x08, std::vector<std::uint32_t>(33, 1), "a"), "33 axes");
  check(test::idx_bytes(0x08, {1}, "ab"), "more data");
  check(test::idx_bytes(0x0E, {0xFFFFFFFF, 0xFFFFFFFF}, "a"), "too many elements");
  check(test::idx_bytes(0x0E, {0xFFFFFFFF, 0xFFFF}, "a"), "truncated or oversized");

  const std::string whole = test::idx_bytes(0x0B, {2, 1}, "abcd");
  for (std::size_t size = 0; size < whole.size(); ++size)
    check(whole.substr(0, size), size < 4 ? "not an IDX file" : "truncated");
  std::string packed = test::gzipped(whole);
  for (std::size_t size = 2; size < packed.size(); ++size) {
    CAPTURE(size);
    CHECK_REFUSES(load_tensor(test::write_bytes(path, packed.substr(0, size))), "truncated");
  }
  packed[packed.size() - 5] ^= 1;  // in the checksum
  CHECK_REFUSES(load_tensor(test::write_bytes(path, packed)), "damaged");
}
