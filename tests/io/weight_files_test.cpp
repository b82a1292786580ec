// .npy, .npz and PyTorch's files. tests/fixtures/make_weight_files.py writes the samples and their expected values.

#include <zlib.h>

#include <optional>
#include <random>

#include "tests/support/bytes.hpp"
#include "tests/support/support.hpp"

namespace fs = std::filesystem;
using namespace hem;
using namespace std::string_literals;
using test::holds;
using test::identical;

namespace {

fs::path sample(const std::string& name) { return test::source_folder() / "tests/fixtures/weight_files" / name; }

StateDict load_either(const fs::path& path) {
  const bool is_single = path.extension() == ".npy" || path.extension() == ".idx";
  return is_single ? StateDict{{"array", load_tensor(path)}} : load(path);
}

std::string names(const StateDict& state) {
  std::string result;
  for (const auto& [name, value] : state) result.append(result.empty() ? "" : " ").append(name);
  return result;
}

std::string repeated(const std::string& part, int count) {
  std::string result;
  for (int index = 0; index < count; ++index) result += part;
  return result;
}

std::string little(std::uint64_t value, int bytes) {
  std::string result;
  for (int byte = 0; byte < bytes; ++byte) result += static_cast<char>(value >> (8 * byte));
  return result;
}

std::string npy(const std::string& header, const std::string& data = "") {
  return "\x93NUMPY\1\0"s + little(header.size(), 2) + header + data;
}

std::string npy(const std::string& descr, const std::string& shape, const std::string& data) {
  return npy("{'descr': '" + descr + "', 'fortran_order': False, 'shape': (" + shape + ")}", data);
}

// Without zlib's header and checksum, as in a zip.
std::string deflated(const std::string& bytes) {
  uLongf size = compressBound(bytes.size());
  std::string packed(size, '\0');
  compress(reinterpret_cast<Bytef*>(packed.data()), &size, reinterpret_cast<const Bytef*>(bytes.data()), bytes.size());
  return packed.substr(2, size - 6);
}

struct Member {
  std::string name;
  std::string bytes;
  int method = 0;
  int flags = 0;
  std::optional<std::uint32_t> size = {};  // what the headers say in place of the truth
};

std::string zip(const std::vector<Member>& members) {
  std::ostringstream body;
  std::ostringstream directory;
  for (const Member& member : members) {
    const std::string packed = member.method == 8 ? deflated(member.bytes) : member.bytes;
    const uLong checksum = crc32_z(0, reinterpret_cast<const Bytef*>(member.bytes.data()), member.bytes.size());
    const std::string fields = little(20, 2) + little(member.flags, 2) + little(member.method, 2) + little(0, 4) +
                               little(checksum, 4) + little(packed.size(), 4) +
                               little(member.size.value_or(member.bytes.size()), 4) + little(member.name.size(), 4);
    directory << "PK\1\2" << little(20, 2) << fields << std::string(10, '\0') << little(body.tellp(), 4) << member.name;
    body << "PK\3\4" << fields << member.name << packed;
  }
  return body.str() + directory.str() + "PK\5\6" + little(0, 4) + repeated(little(members.size(), 2), 2) +
         little(directory.tellp(), 4) + little(body.tellp(), 4) + little(0, 2);
}

// Pieces of pickles.
std::string text(const std::string& value) { return 'X' + little(value.size(), 4) + value; }
std::string integer(int64_t value) { return "\x8a\x08" + little(value, 8); }

std::string tuple(const std::vector<int64_t>& values) {
  std::string result = "(";
  for (const int64_t value : values) result += integer(value);
  return result + 't';
}

struct View {
  std::vector<int64_t> shape = {4};
  std::vector<int64_t> strides = {1};
  int64_t offset = 0;
  std::string key = "0";
  int64_t stored = 4;
  std::string type = "Byte";
};

std::string pickled(const View& view) {
  return "ctorch._utils\n_rebuild_tensor_v2\n((" + text("storage") + "ctorch\n" + view.type + "Storage\n" +
         text(view.key) + text("cuda:0") + integer(view.stored) + "tQ" + integer(view.offset) + tuple(view.shape) +
         tuple(view.strides) + "\x89}tR";
}

// With one storage of the bytes 1, 2, 3 and 4.
std::string torch_file(const std::string& pickle) {
  return zip({{"any/data.pkl", "\x80\2" + pickle + '.'}, {"any/data/0", "\1\2\3\4"}});
}

// Flips a bit, sets a byte, or cuts or repeats a stretch.
std::string mutated(std::string bytes, std::mt19937& random) {
  for (auto changes = 1 + random() % 3; changes > 0 && !bytes.empty(); --changes) {
    const std::size_t place = random() % bytes.size();
    const auto choice = random() % 8;
    if (choice < 3) {
      bytes[place] = static_cast<char>(bytes[place] ^ (1 << random() % 8));
    } else if (choice < 6) {
      bytes[place] = "\0\1\x7f\x80\xff"[random() % 5];
    } else if (choice == 6) {
      bytes.erase(place, 1 + random() % 8);
    } else {
      bytes.insert(place, bytes.substr(place, 1 + random() % 8));
    }
  }
  return bytes;
}

// Copies every element of what loads, so that a view outside its storage shows under a sanitizer.
bool loads(const fs::path& path) {
  StateDict state;
  try {
    state = load_either(path);
  } catch (const Error& error) {
    CHECK(std::string(error.what()).starts_with(path.string() + ": "));
    return false;
  }
  CHECK(state.clone().size() == state.size());
  return true;
}

}  // namespace

TEST_CASE("files from PyTorch, NumPy and safetensors load as those read them") {
  const StateDict expected = load(sample("expected.safetensors"));
  std::size_t compared = 0;
  for (const auto& [file, order] : expected.metadata) {
    CAPTURE(file);
    const StateDict state = load_either(sample(file));
    if (!file.ends_with(".safetensors")) CHECK(names(state) == order);
    for (const auto& [name, value] : state) {
      CAPTURE(name);
      CHECK(identical(value, expected.at(fs::path(file) / name)));
      CHECK(!value.requires_grad());
      ++compared;
    }
  }
  CHECK(compared == expected.size());
  CHECK(compared > 100);
  CHECK(load(sample("mixed.npz")).metadata.at("skipped") == "text, objects, records");
}

TEST_CASE("the tensors and arrays of a PyTorch file that are not loaded are listed") {
  const auto skipped = [](const fs::path& path) { return load(path).metadata["skipped"]; };
  CHECK(skipped(sample("module.pt")) == "cache, stride");
  CHECK(skipped(sample("legacy_module.pt")) == "net.cache, net.stride");
  CHECK(skipped(sample("foreign.pt")) == "arguments.phase");
  CHECK(skipped(sample("legacy.pth")) == "beside.phase");
  CHECK(skipped(sample("checkpoint.pt")) == "history");
  CHECK(load(sample("views.pth")).metadata.empty());
  const test::TemporaryFolder folder;
  CHECK(skipped(test::write_bytes(folder / "twice", test::read_bytes(sample("python2.pth")) + "more")) ==
        "the last 4 bytes");
}

TEST_CASE("a damaged file in PyTorch's old container is refused with its path and the cause") {
  const test::TemporaryFolder folder;
  const fs::path path = folder / "file";
  const auto check = [&](const std::string& bytes, const std::string& cause) {
    CHECK_REFUSES(load(test::write_bytes(path, bytes)), path.string() + ": ", cause);
  };
  const std::string whole = test::read_bytes(sample("python2.pth"));
  for (std::size_t kept = 14; kept < whole.size(); ++kept) check(whole.substr(0, kept), "truncated");
  check(std::string(whole).replace(whole.size() - 24, 1, "\3"), "has 3 elements, not 4");
  check(std::string(whole).replace(whole.rfind('7'), 1, "9"), "nothing uses the storage \"9\"");
  check(std::string(whole).replace(whole.find("M\xe9\3"), 3, "M\xea\3"), "version 1002");
}

TEST_CASE("a pickle in the old container may be larger than the reader's buffer") {
  const test::TemporaryFolder folder;
  std::string bytes = test::read_bytes(sample("python2.pth"));
  bytes.insert(bytes.find("ccollections"), repeated(text(std::string(999, 'a')) + "0I12345\n0", 200));
  CHECK(holds(load(test::write_bytes(folder / "file", bytes)).at("b"), {3, 4}));
}

TEST_CASE("tensors that shared a storage in PyTorch still do") {
  for (const char* file : {"views.pth", "legacy.pth"}) {
    const StateDict state = load(sample(file));
    state.at("base").copy_(full({}, 9.0));
    for (const char* name : {"tied", "slice", "transposed", "scalar"})
      CHECK(identical(state.at(name), full(state.at(name).shape(), 9.0)));
  }
}

TEST_CASE("a model from a PyTorch checkpoint gives PyTorch's logits") {
  const StateDict checkpoint = load(sample("checkpoint.pt"));
  StateDict weights;
  for (const auto& [name, value] : checkpoint) {
    if (name.starts_with("model.")) weights[name.substr(6)] = value;
  }
  nn::Sequential model(nn::Conv2d(1, 2, 3), nn::BatchNorm2d(2), nn::ReLU(), nn::Flatten(), nn::Linear(8, 3));
  model.load_state_dict(weights);
  model.eval();
  CHECK(test::close(model(checkpoint.at("images")), checkpoint.at("logits"), 1e-5));
}

TEST_CASE("formats are told apart by content") {
  const test::TemporaryFolder folder;
  CHECK(names(load(test::write_bytes(folder / "a.npz", test::read_bytes(sample("bare.pt"))))) == "tensor");
  CHECK(names(load(test::write_bytes(folder / "b.pt", test::read_bytes(sample("zip64.npz"))))) ==
        "fortran scalar empty");
  CHECK(holds(load_tensor(test::write_bytes(folder / "c.gz", test::read_bytes(sample("scalar.npy")))), {3}));
  CHECK(load(test::write_bytes(folder / "d", zip({}))).empty());
  // This header's length starts as a pickle does.
  CHECK(load(test::write_bytes(folder / "e", little(0x280, 8) + "{}" + std::string(0x280 - 2, ' '))).empty());
  CHECK_REFUSES(load(sample("scalar.npy")), "hem::load_tensor");
  for (const char* name : {"bare.pt", "legacy.pth", "dtypes.npz", "dtypes.safetensors"})
    CHECK_REFUSES(load_tensor(sample(name)), name, "read it with hem::load");
  CHECK_REFUSES(load(test::write_bytes(folder / "f", zip({{"model.pt", "bytes"}}))), "unpack it");
  CHECK_REFUSES(load(test::write_bytes(folder / "g", std::string(257, 'a') + "ustar")), "tar archive", "torch.save(");
  CHECK_REFUSES(load(test::write_bytes(folder / "h", "\x80\2}.")), "a Python pickle", "torch.save(");
}

TEST_CASE("what hem cannot represent is refused with the way out") {
  const auto check = [](const std::string& name, const std::string& cause, const std::string& advice) {
    CHECK_REFUSES(load_either(sample("refused/" + name)), name + ": ", cause, advice);
  };
  check("numpy.pt", "only arrays such as \"w\"", "numpy.savez");
  check("script.pt", "TorchScript", "torch.jit.load(path).state_dict()");
  check("sparse.pt", "at \"w\"", "to_dense()");
  check("complex.pt", "ComplexFloatStorage", "view_as_real");
  check("negated.pt", "at \"w\"", "resolve_neg()");
  check("expanded.pt", "oversized", "(1048576, 1048576)");
  check("same_name.pt", "at \"a.b\"", "two tensors");
  check("objects.npy", "pickled Python objects", "array of numbers");
  check("records.npy", "structured", "each field");
  check("text.npy", "<U1", "astype");
}

TEST_CASE("save_tensor writes NumPy's bytes") {
  const test::TemporaryFolder folder;
  const auto check = [&](const Tensor& value, const std::string& name) {
    save_tensor(value, folder / name);
    CHECK(test::read_bytes(folder / name) == test::read_bytes(sample(name)));
  };
  check(arange(24.0).reshape({2, 3, 4}), "version1.npy");
  check(full({}, 3.0), "scalar.npy");
  check(empty({0, 2}, {.dtype = DType::Float64}), "empty.npy");

  CHECK_REFUSES(save_tensor(ones({1}).to(DType::BFloat16), folder / "scalar.npy"), "scalar.npy: ", "bfloat16");
  CHECK_REFUSES(save_tensor(Tensor(), folder / "scalar.npy"), "scalar.npy: ", "undefined");
  CHECK(test::read_bytes(folder / "scalar.npy") == test::read_bytes(sample("scalar.npy")));
}

TEST_CASE("random tensors survive .npy, .npz and safetensors", "[device]") {
  const test::TemporaryFolder folder;
  std::mt19937 random(1);
  Generator generator(1);
  for (const DType dtype :
       {DType::Bool, DType::UInt8, DType::Int32, DType::Int64, DType::Float16, DType::Float32, DType::Float64}) {
    for (int rank = 0; rank < 4; ++rank) {
      Shape shape;
      while (shape.rank() < rank) shape.push_back(static_cast<int64_t>(random() % 6));
      CAPTURE(dtype, shape);
      const Tensor value = test::scattered((rand(shape, test::on_device(), generator) * 200).to(dtype));
      save_tensor(value, folder / "array");
      CHECK(identical(load_tensor(folder / "array"), value));
      const std::string packed = zip({{"a.npy", test::read_bytes(folder / "array"), rank % 2 == 0 ? 0 : 8}});
      CHECK(identical(load(test::write_bytes(folder / "zip", packed)).at("a"), value));
      save({{"a", value}}, folder / "state");
      CHECK(identical(load(folder / "state").at("a"), value));
    }
  }
}

TEST_CASE("zip members larger than the reader's buffers load") {
  const test::TemporaryFolder folder;
  Generator generator(2);
  for (const Tensor& value : {randn({40000}, {.dtype = DType::Float64}, generator), ones({80000})}) {
    save_tensor(value, folder / "array");
    const std::string bytes = test::read_bytes(folder / "array");
    const StateDict state =
        load(test::write_bytes(folder / "zip", zip({{"stored.npy", bytes}, {"deflated.npy", bytes, 8}})));
    CHECK(identical(state.at("stored"), value));
    CHECK(identical(state.at("deflated"), value));
  }
}

TEST_CASE(".npy headers from other writers load") {
  const test::TemporaryFolder folder;
  for (const char* header : {R"({"shape":(1,2),"fortran_order":False,"descr":"u1"})",
                             "{'fortran_order': True, 'descr': '<u1', 'shape': (1L, 2L, ), }   \n",
                             " { 'descr' : '=u1' ,\n 'shape' : ( 1 , 2 ) , 'fortran_order' : False }"}) {
    CAPTURE(header);
    CHECK(identical(load_tensor(test::write_bytes(folder / "file", npy(header, "\5\6"))),
                    tensor<std::uint8_t>({5, 6}).reshape({1, 2})));
  }
  CHECK(holds(load_tensor(test::write_bytes(folder / "file", npy("|b1", "2,", "\0\7"s))).to(DType::Int32), {0, 1}));
}

TEST_CASE("a damaged .npy file is refused with its path and the cause, alone or in a .npz") {
  const test::TemporaryFolder folder;
  const fs::path path = folder / "file";
  const auto check = [&](const std::string& bytes, const std::string& cause) {
    CAPTURE(bytes.substr(0, 200));
    CHECK_REFUSES(load_tensor(test::write_bytes(path, bytes)), path.string() + ": ", cause);
    CHECK_REFUSES(load(test::write_bytes(path, zip({{"a.npy", bytes, 8}}))),
                  path.string() + ": member \"a.npy\": ", cause);
  };
  check("\x93NUMPY\4\0\0\0"s, "version 4.0");
  check("\x93NUMPY\2\0\xff\xff\xff\xff"s, "the limit is 1048576");
  check(npy("{'descr': '<f4', 'shape': ()}"), "'fortran_order'");
  check(npy("{'shape': (), 'shape': ()}"), "\"shape\" twice");
  check(npy("{'order': 1}"), "unknown key \"order\"");
  check(npy("{'fortran_order': 0}"), "True or False at its character 18");
  check(npy("{'descr': '<f4"), "a string that ends");
  check(npy("{'descr': " + std::string(60000, '[')), "needs ]");
  check(npy("{} {}"), "its end");
  for (const char* shape : {"-1,", "99999999999999999999,", "a,"}) check(npy("<f4", shape, ""), "needs a size");
  check(npy("<f4", repeated("1,", 33), "abcd"), "more than 32 axes");
  check(npy("<f4", "4294967296, 4294967296", ""), "too many elements");
  check(npy("<f4", "1000000000000000,", "abcd"), "truncated");
  check(npy("<f4", "", "abcde"), "needs 4 bytes of data, and there are 5");
  check(npy("<u8", "", little(std::uint64_t{1} << 63, 8)), "9223372036854775808, too large for int64");
  const std::string whole = npy("<i2", "2,", "abcd");
  for (std::size_t size = 6; size < whole.size(); ++size) check(whole.substr(0, size), "truncated");
}

TEST_CASE("a damaged zip archive is refused with its path and the cause") {
  const test::TemporaryFolder folder;
  const fs::path path = folder / "file";
  const auto check = [&](const std::string& bytes, const std::string& cause) {
    CHECK_REFUSES(load(test::write_bytes(path, bytes)), path.string() + ": ", cause);
  };
  const std::string array = npy("|u1", "4,", "abcd");
  const auto size = static_cast<std::uint32_t>(array.size());
  const std::string whole = zip({{"a.npy", array}});
  const auto changed = [&](std::size_t place, const std::string& bytes) {
    return std::string(whole).replace(place, bytes.size(), bytes);
  };
  check(changed(whole.find("abcd"), "x"), "CRC");
  check(changed(whole.find("|u1"), "|U1"), "CRC");
  check(changed(whole.find("PK\1\2"), "x"), "the zip directory");
  check(changed(whole.size() - 14, "\2\0\2\0"s), "the zip directory");
  check(changed(whole.size() - 14, "\0\0\0\0"s), "the zip directory");
  check(changed(whole.size() - 12, "\xff\xff"), "the zip directory");
  check(changed(whole.size() - 10, "\xff\xff\xff\xff"), "truncated");
  check(zip({{"a.npy", array}, {"a.npy", array}}), "two members are named \"a.npy\"");
  // The directory lists one member's bytes under a second name.
  std::string overlapping = zip({{"a.npy", array + std::string(1000, ' ')}});
  const std::size_t entry = overlapping.find("PK\1\2");
  overlapping.insert(entry, overlapping.substr(entry, 50) + 'z');
  check(overlapping.replace(overlapping.size() - 14, 5, "\2\0\2\0\x66"s), "overlap");
  check(zip({{"a.npy", array, 14}}), "compression method 14");
  check(zip({{"a.npy", array, 0, 1}}), "encrypted");
  check(zip({{"a.npy", array, 0, 0, 1000}}), "claims 1000");
  check(zip({{"a.npy", array + "more", 8, 0, size}}), "inflates to more");
  check(zip({{"a.npy", array, 8, 0, 4'000'000'000}}), "oversized");
  for (std::size_t kept = 4; kept < whole.size(); ++kept) check(whole.substr(0, kept), "truncated");

  // The two headers agree on a gigabyte that is not there.
  const std::string header = npy("|u1", "1000000000,", "");
  reset_peak_memory_stats(Device::cpu());
  check(zip({{"a.npy", header, 8, 0, 1'000'000'000 + header.size()}}), "inflates to less");
  CHECK(memory_stats(Device::cpu()).peak_bytes == memory_stats(Device::cpu()).live_bytes);
}

TEST_CASE("a pickle is only data, and a damaged or explosive one is refused with the place and the cause") {
  const test::TemporaryFolder folder;
  const fs::path path = folder / "file";
  const auto check = [&](const std::string& pickle, const std::string& cause) {
    CAPTURE(pickle.substr(0, 200));
    CHECK_REFUSES(load(test::write_bytes(path, torch_file(pickle))), path.string() + ": ", cause);
  };

  SECTION("calls are noted and passed over") {
    const std::string make_folder = "cos\nmkdir\n" + text(folder / "made") + "\x85R";
    const StateDict state = load(test::write_bytes(
        path, torch_file("}(" + text("call") + make_folder + text("w") + pickled({{2}, {2}, 1}) + 'u')));
    CHECK(names(state) == "w");
    CHECK(holds(state.at("w"), {2, 4}));
    check(make_folder, "no tensor, only a pickled \"os.mkdir\"");
    CHECK(!fs::exists(folder / "made"));
  }
  SECTION("opcodes") {
    check("}\xff", "byte 3 of the pickle: unknown opcode 255");
    check("", "too few values");
    check("N(\x85", "too few values");
    check("t", "no mark");
    check("h\5", "no entry 5");
    check("Nr\xff\xff\xff\x7f", "skips ahead");
    check("X\xff\xff\xff\x7f", "truncated");
    check("ctorch", "truncated");
    check("}(Nu", "a key has no value");
    check("NNa", "no list, dict or object");
    check("K\1", "neither a tensor nor a dict");
  }
  SECTION("cycles, nesting and sharing") {
    const auto names_in = [&](const std::string& pickle) {
      return names(load(test::write_bytes(path, torch_file(pickle))));
    };
    CHECK(names_in("]q\0(h\0"s + pickled({}) + 'e') == "1");
    // Twelve objects, each of which holds a tensor and the list of them all.
    std::string nodes;
    std::string all;
    for (char index = 0; index < 12; ++index) {
      nodes += "ca\nb\n)Rq"s + index + '0';
      all += "h"s + index;
    }
    for (char index = 0; index < 12; ++index) nodes += "h"s + index + '(' + pickled({}) + '(' + all + "ttb0";
    const StateDict graph = load(test::write_bytes(path, torch_file(nodes + "h\0"s)));
    CHECK(graph.size() == 12);
    CHECK(graph.metadata.empty());
    check(")" + std::string(20000, '\x85'), "nested more than 64 deep");
    check(")" + repeated("q\0h\0\x86"s, 50), "repeats its parts");
  }
  SECTION("views and storages") {
    check(pickled({.shape = {5}}), "reaches outside its storage of 4 elements");
    check(pickled({.offset = 1}), "reaches outside");
    check(pickled({{1 << 20, 2}, {int64_t{1} << 58, 1}}), "reaches outside");
    check(pickled({.strides = {-1}, .offset = 3}), "-1 cannot be");
    check(pickled({.strides = {}}), "has the strides ()");
    check(pickled({std::vector<int64_t>(33, 1), std::vector<int64_t>(33, 1)}), "at most 32");
    check(pickled({{int64_t{1} << 40}, {0}}), "oversized");
    check(pickled({{int64_t{1} << 40, int64_t{1} << 40}, {0, 0}}), "too many elements");
    check(pickled({.key = "1"}), "storage \"1\" is missing");
    check(pickled({.stored = int64_t{1} << 40}), "has 4 bytes, not 1099511627776");
    check(pickled({}) + pickled({.type = "Char"}) + '\x86', "another dtype");
  }
}

TEST_CASE("a mutated file of any format loads, or is refused with its path") {
  const test::TemporaryFolder folder;
  std::mt19937 random(3);
  const auto check = [&](const std::string& name, const std::function<std::string()>& mutant) {
    constexpr int rounds = 300;
    int loaded = 0;
    for (int round = 0; round < rounds; ++round) {
      CAPTURE(name, round);
      loaded += static_cast<int>(loads(test::write_bytes(folder / name, mutant())));
    }
    CAPTURE(name);
    CHECK(loaded > 0);
    CHECK(loaded < rounds);
  };
  for (const char* name :
       {"dtypes.safetensors", "fortran.npy", "mixed.npz", "zip64.npz", "no_checksums.pt", "python2.pth"})
    check(name, [&, bytes = test::read_bytes(sample(name))] { return mutated(bytes, random); });
  check("shorts.idx", [&] { return mutated("\0\0\x0b\2\0\0\0\2\0\0\0\3abcdefghijkl"s, random); });
  // Packed after the change, so that the checksum lets it through.
  const std::string pickle = "}q\0("s + text("a") + pickled({{2, 2}, {1, 2}}) + "q\1" + text("b") + "]h\1au";
  check("pickle.pt", [&] { return torch_file(mutated(pickle, random)); });
}
