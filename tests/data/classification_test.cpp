// load_classification in each of its formats, and ImageFolder.

#include <future>

#include "tests/support/bytes.hpp"

namespace fs = std::filesystem;
using namespace hem;
using namespace std::string_literals;
using data::Split;
using test::holds;
using test::identical;
using Names = std::vector<std::string>;

namespace {

Tensor noise(const Shape& shape, std::uint64_t seed) {
  Generator generator(seed);
  return randint(0, 256, shape, {}, generator).to(DType::UInt8);
}

std::string bytes_of(const Tensor& tensor) {
  const auto bytes = tensor.to_vector<std::uint8_t>();
  return {bytes.begin(), bytes.end()};
}

void add_image(const fs::path& path, const std::string& fixture = "rgb.png") {
  test::write_bytes(path, test::read_bytes(test::image_fixture(fixture)));
}

// Whatever the bytes, a set is consistent and an error names the file.
void check_loads_or_refuses(const fs::path& path) {
  try {
    const data::ClassificationSet set = data::load_classification(path);
    CHECK((set.images.dim() == 4 || set.images.dim() == 3));
    if (!set.labels.defined()) return;
    CHECK(set.labels.shape() == Shape{set.images.size(0)});
    CHECK(set.labels.max().item<int64_t>() < std::ssize(set.class_names));
  } catch (const Error& error) {
    CHECK(std::string(error.what()).starts_with(path.string()));
  }
}

}  // namespace

TEST_CASE("load_classification finds each split under the names in use") {
  struct Names {
    std::string training;
    std::string test;
    std::string separator;
    std::string ending;
  };
  for (const Names& names :
       {Names{"train", "t10k", "-", ""}, Names{"train", "t10k", "-", ".gz"}, Names{"train", "test", ".", ""},
        Names{"raw/train", "raw/t10k", "-", ""}, Names{"emnist-digits-train", "emnist-digits-test", "-", ".gz"},
        Names{"TRAIN", "T10K", "-", ".GZ"}}) {
    CAPTURE(names.training, names.separator, names.ending);
    const test::TemporaryFolder folder;
    const auto add = [&](const std::string& stem, const std::string& rank, const std::string& bytes) {
      const std::string name = (std::ostringstream() << stem << names.separator << "idx" << rank << "-ubyte").str();
      test::write_bytes(folder / (name + names.ending), names.ending.empty() ? bytes : test::gzipped(bytes));
      // Neither an unpacked copy nor what macOS leaves behind is a rival.
      if (stem.ends_with("labels")) test::write_bytes(folder / name, bytes);
      test::write_bytes(folder / ("._" + name), "junk");
    };
    add(names.training + "-images", "3", test::idx_bytes(0x08, {2, 1, 3}, "\1\2\3\4\5\6"));
    add(names.training + "-labels", "1", test::idx_bytes(0x08, {2}, "\xc8\0"s));
    add(names.test + "-images", "3", test::idx_bytes(0x08, {1, 1, 3}, "\7\7\7"));
    add(names.test + "-labels", "1", test::idx_bytes(0x0C, {1}, "\0\0\1\0"s));

    const data::ClassificationSet training = data::load_classification(folder.path());
    CHECK(identical(training.images, tensor<std::uint8_t>({1, 2, 3, 4, 5, 6}).reshape({2, 1, 1, 3})));
    CHECK(identical(training.labels, tensor<int64_t>({200, 0})));
    const data::ClassificationSet held_out = data::load_classification(folder.path(), {.split = data::Split::Test});
    CHECK(holds(held_out.images, {7, 7, 7}));
    CHECK(identical(held_out.labels, tensor<int64_t>({256})));
  }
}

TEST_CASE("load_classification refuses a folder that is incomplete, ambiguous or inconsistent") {
  const test::TemporaryFolder folder;
  const auto check = [&](const std::string& cause) {
    CHECK_REFUSES(data::load_classification(folder.path()), folder.path().string(), cause);
  };
  CHECK_REFUSES(data::load_classification(folder / "absent"), "absent", "No such file");
  check("train-images-idx3-ubyte");
  const fs::path images =
      test::write_bytes(folder / "a-train-images-idx3-ubyte", test::idx_bytes(0x08, {2, 1, 1}, "ab"));
  CHECK_REFUSES(data::load_classification(images), images.string(), "give the folder");
  check("train-labels-idx1-ubyte");

  const fs::path strangers = test::write_bytes(folder / "b-train-labels-idx1-ubyte", test::idx_bytes(0x08, {2}, "ab"));
  check("different data sets");
  const fs::path labels = test::write_bytes(folder / "a-train-labels-idx1-ubyte", test::idx_bytes(0x08, {3}, "abc"));
  check("could be the labels");
  fs::remove(strangers);
  check("2 images, but \"a-train-labels-idx1-ubyte\" has 3 labels");
  test::write_bytes(labels, test::idx_bytes(0x08, {2, 1}, "ab"));
  check("labels must have shape (N), got (2, 1)");
  for (const std::string& fraction_or_nan : {"\x3f\xc0\0\0"s, "\x7f\xc0\0\0"s}) {
    test::write_bytes(labels, test::idx_bytes(0x0D, {2}, "\0\0\0\0"s + fraction_or_nan));
    check("whole numbers");
  }
  test::write_bytes(images, test::idx_bytes(0x08, {2, 1}, "ab"));
  check("images must have shape (N, H, W), (N, C, H, W) or (N, H, W, C), got (2, 1)");
}

TEST_CASE("IDX images may have channels first or last, and numbers stand in for class names") {
  const test::TemporaryFolder folder;
  const Tensor images = noise({2, 3, 5, 6}, 1);
  test::write_bytes(folder / "val-labels-idx1-ubyte", test::idx_bytes(0x08, {2}, "\2\0"s));
  const auto load = [&](const std::vector<std::uint32_t>& shape, const Tensor& stored) {
    test::write_bytes(folder / "val-images-idx4-ubyte", test::idx_bytes(0x08, shape, bytes_of(stored)));
    return data::load_classification(folder.path(), {.split = Split::Validation});
  };
  CHECK(identical(load({2, 3, 5, 6}, images).images, images));
  CHECK(identical(load({2, 5, 6, 3}, images.permute({0, 2, 3, 1})).images, images));
  CHECK(load({2, 3, 5, 6}, images).class_names == Names{"0", "1", "2"});
  CHECK_REFUSES(load({2, 3, 10, 3}, images), "could be (N, C, H, W), (N, H, W, C)");
  test::write_bytes(folder / "val-labels-idx1-ubyte", test::idx_bytes(0x0C, {2}, "\0\0\0\0\x7f\0\0\0"s));
  CHECK_REFUSES(load({2, 3, 5, 6}, images), "from 0 to 999999", "sample 1");
}

TEST_CASE("one split of a .npz loads without the others") {
  const fs::path path = test::source_folder() / "tests/fixtures/images/splits.npz";
  reset_peak_memory_stats();
  const int64_t before = memory_stats().live_bytes;
  const data::ClassificationSet set = data::load_classification(path, {.split = Split::Test});
  CHECK(memory_stats().peak_bytes - before < 10'000);
  CHECK(test::close(set.images, arange(120).reshape({2, 4, 5, 3}).permute({0, 3, 1, 2}), 0));
  CHECK(identical(set.labels, tensor<int64_t>({1, 0})));
  CHECK(data::load_classification(path, {.layout = data::Layout::Arrays}).images.shape() == Shape{1000, 3, 4, 5});
}

TEST_CASE("an archive loads by MedMNIST's keys or Keras's") {
  const test::TemporaryFolder folder;
  const fs::path path = folder / "set";
  const Tensor colour = noise({2, 6, 6, 3}, 2), grey = noise({1, 6, 5}, 3);
  save({{"train_images", colour},
        {"train_labels", tensor<std::uint8_t>({1, 0}).reshape({2, 1})},
        {"val_images", grey},
        {"val_labels", tensor<std::uint8_t>({2}).reshape({1, 1})}},
       path);
  const data::ClassificationSet training = data::load_classification(path);
  CHECK(identical(training.images, colour.permute({0, 3, 1, 2})));
  CHECK(identical(training.labels, tensor<int64_t>({1, 0})));
  CHECK(identical(data::load_classification(path, {.split = Split::Validation}).images, grey.unsqueeze(1)));
  CHECK_REFUSES(data::load_classification(path, {.split = Split::Test}), path.string(), "test_images or x_test",
                "val_labels");

  const StateDict pillow = test::fixture("images");
  save({{"X_test", pillow.at("source/bytes")},
        {"y_test", tensor({4, 5})},
        {"x_train", colour},
        {"y_train", zeros({2, 14})}},
       path);
  const data::ClassificationSet held_out = data::load_classification(path, {.split = Split::Test, .image_size = 4});
  CHECK(identical(held_out.images, pillow.at("resized/bytes/4x4").unsqueeze(1)));
  CHECK(identical(held_out.labels, tensor<int64_t>({4, 5})));
  CHECK_REFUSES(data::load_classification(path), "y_train", "got (2, 14)");
  CHECK_REFUSES(data::load_classification(path, {.image_size = 0}), "image_size");
}

TEST_CASE("CIFAR batches load from a folder or one file, with the names beside them") {
  const test::TemporaryFolder folder;
  const Tensor images = noise({3, 3, 32, 32}, 4);
  const auto record = [&](const std::string& labels, int64_t index) {
    return labels + bytes_of(images.select(0, index));
  };

  SECTION("CIFAR-10") {
    const fs::path batches = folder / "cifar-10-batches-bin";
    test::write_bytes(batches / "data_batch_1.bin", record("\2", 0) + record("\0"s, 1));
    test::write_bytes(batches / "data_batch_2.bin", record("\1", 2));
    test::write_bytes(batches / "test_batch.bin", record("\1", 1));
    CHECK(data::load_classification(batches).class_names.size() == 10);
    test::write_bytes(batches / "batches.meta.txt", "airplane\r\nautomobile\r\nbird\r\n\r\n");
    for (const fs::path& path : {folder.path(), batches}) {
      const data::ClassificationSet set = data::load_classification(path);
      CHECK(identical(set.images, images));
      CHECK(identical(set.labels, tensor<int64_t>({2, 0, 1})));
      CHECK(set.class_names == Names{"airplane", "automobile", "bird"});
      CHECK(identical(data::load_classification(path, {.split = Split::Test}).images, images.slice(0, 1, 2)));
      CHECK_REFUSES(data::load_classification(path, {.split = Split::Validation}), "no val split");
    }
    CHECK(holds(data::load_classification(batches / "data_batch_1.bin").labels, {2, 0}));
    CHECK(holds(data::load_classification(batches / "test_batch.bin", {.split = Split::Test}).labels, {1}));
    CHECK_REFUSES(data::load_classification(batches / "data_batch_1.bin", {.split = Split::Test}), "no test split");
  }
  SECTION("CIFAR-100 gives its fine labels") {
    test::write_bytes(folder / "train.bin", record("\x13\x63", 0) + record("\0\1"s, 1));
    const data::ClassificationSet set = data::load_classification(folder.path());
    CHECK(identical(set.images, images.slice(0, 0, 2)));
    CHECK(holds(set.labels, {99, 1}));
    test::write_bytes(folder / "test.bin", record("\7\1", 2));
    test::write_bytes(folder / "fine_label_names.txt", "apple\naquarium_fish\n");
    CHECK(data::load_classification(folder / "test.bin").class_names == Names{"apple", "aquarium_fish"});
    CHECK_REFUSES(data::load_classification(folder.path()), "record 0 has the label 99", "names 2 classes");
  }
  SECTION("a bright picture of class 9 is not text") {
    CHECK(holds(data::load_classification(test::write_bytes(folder / "bright", '\t' + std::string(3072, 'z'))).labels,
                {9}));
  }
  SECTION("damage") {
    const auto check = [&](const std::string& bytes, const std::string& cause) {
      const fs::path path = test::write_bytes(folder / "data_batch_1.bin", bytes);
      CHECK_REFUSES(data::load_classification(path), path.string() + ": ", cause);
      CHECK_REFUSES(data::load_classification(folder.path()), path.string() + ": ", cause);
    };
    check(record("\1", 0) + "\1abc", "truncated");
    check(record("\1", 0) + record("\x0b", 1), "the label at byte 3073 is 11");
    test::write_bytes(folder / "data_batch_1.bin", record("\1", 0));
    test::write_bytes(folder / "data_batch_3.bin", record("\1\1", 0));
    CHECK_REFUSES(data::load_classification(folder.path()), "data_batch_2.bin is missing");
    fs::rename(folder / "data_batch_3.bin", folder / "data_batch_2.bin");
    CHECK_REFUSES(data::load_classification(folder.path()), "data_batch_2.bin: it holds CIFAR-100");
  }
  SECTION("the Python version") {
    const fs::path path = test::write_bytes(folder / "cifar-10-batches-py/data_batch_1", "\x80\2}q\1(U\x0b");
    CHECK_REFUSES(data::load_classification(folder.path()), "pickle", "cifar-10-binary.tar.gz");
    CHECK_REFUSES(data::load_classification(path), "pickle", "cifar-10-binary.tar.gz");
  }
  SECTION("mutations") {
    std::mt19937 random(5);
    const std::string whole = record("\1", 0) + record("\7", 1);
    for (int round = 0; round < 100; ++round)
      check_loads_or_refuses(test::write_bytes(folder / "batch", test::mutated(whole, random)));
  }
}

TEST_CASE("every ordinary spelling of a pixel CSV loads to the same set") {
  const test::TemporaryFolder folder;
  for (const char* text : {
           "7,0,10,20,255\n3,9,8,7,6\n",
           "7,0,10,20,255\r3,9,8,7,6",
           "label,a,b,c,d\n7,0,10,20,255\n3,9,8,7,6\n",
           "\357\273\277a,b,c,d,LABEL\r\n0,10,20,255,7\r\n9,8,7,6,3\r\n",
           "a,b, Class ,c,d\n0, 10 ,7,20,255\n9,8,3,7,6\n",
           "kind,p1,p2,p3,p4\n7,0,10,20,255\n3,9,8,7,6\n",
           "p1,p2,p3,p4,kind\n0,10,20,255,7\n9,8,7,6,3\n",
           "label,0,1,2,3\n7,0,10,20,255\n3,9,8,7,6\n",
           "label,p10,p11,p8,p9\n7,20,255,0,10\n3,7,6,9,8\n",
           "label,p1,p2,p3,p4,notes\n7,0,10,20,255,faint\n3,9,8,7,6,\n",
           ",label,a,b,c,d\n0,7,0,10,20,255\n1,3,9,8,7,6\n",
           "Unnamed: 0,0,1,2,3,target\n4,0,10,20,255,7\n2,9,8,7,6,3\n",
           "0,7,0,10,20,255\n1,3,9,8,7,6\n",
           "\"label\";\"a;\"\"\";\"b\nb\";c;d\n\"7\";\"0\";10;20;255\n3;9;8;7;6\n",
           "\tlabel\ta\tb\tc\td\n0\t7\t0\t10\t20\t255\n1\t3\t9\t8\t7\t6\n",
           "\n\n7,0,10,20,255,\n  \n,,,,,\n3,9,8,7,6,\n,,,,,\n",
           "Digits, second batch\n\nlabel;a;b;c;d\n7;0;10;20;255\n3;9;8;7;6\n",
           "Digits,,,,\n7,0,10,20,255\n3,9,8,7,6\n",
           "7.0,0.0,1e1,+20.0,2.55E+02\n3.0,9.,8.0,7.0,6.0\n",
           "7,0;0,0;10,0;20,0;255,000\n3,0;9,0;8,0;7,0;6,0\n",
       }) {
    CAPTURE(text);
    const data::ClassificationSet set = data::load_classification(test::write_bytes(folder / "pixels", text));
    CHECK(identical(set.images, tensor<std::uint8_t>({0, 10, 20, 255, 9, 8, 7, 6}).reshape({2, 1, 2, 2})));
    CHECK(identical(set.labels, tensor<int64_t>({7, 3})));
    CHECK(set.class_names.size() == 8);
  }
}

TEST_CASE("a pixel CSV may have fractions, text labels or no labels") {
  const test::TemporaryFolder folder;
  const auto load = [&](const std::string& text) {
    return data::load_classification(test::write_bytes(folder / "pixels", text));
  };
  for (const char* row : {"1,0.5,-1,256,2\n", "1;0,5;-1;256;2\n", "1,\"0,5\",-1,256,2\n"}) {
    const fs::path path = test::write_bytes(folder / "row", row);
    CHECK(identical(data::load_classification(path, {.sample_shape = {2, 2}, .label_column = 0}).images,
                    tensor({0.5F, -1.0F, 256.0F, 2.0F}).reshape({1, 1, 2, 2})));
  }

  const data::ClassificationSet named = load("y,1,1,1,1\n\"Coat, long\",2,2,2,2\n7,3,3,3,3\ny,4,4,4,4\n");
  CHECK(named.class_names == Names{"7", "Coat, long", "y"});
  CHECK(holds(named.labels, {2, 1, 0, 2}));
  CHECK(load("0,9,9,9,9\n1,9,9,9,9\n1,9,9,9,9\nblank,9,9,9,9\nblank,9,9,9,9\n").class_names ==
        Names{"0", "1", "blank"});

  for (const char* text : {"5,6,7,8\n", "a,b,c,d\n5,6,7,8\n", "id,a,b,c,d\n0,5,6,7,8\n"}) {
    CAPTURE(text);
    const data::ClassificationSet set = load(text);
    CHECK(holds(set.images, {5, 6, 7, 8}));
    CHECK(!set.labels.defined());
    CHECK(set.class_names.empty());
  }
}

TEST_CASE("random pixels survive a CSV longer than the reader's buffer, under pandas's numbered header") {
  const test::TemporaryFolder folder;
  const Tensor table = noise({30, 785}, 6);
  table.select(1, 0).copy_((table.select(1, 0) / 26).to(DType::UInt8));
  std::string text;
  for (int column = 0; column < 785; ++column) text += std::to_string(column) + (column < 784 ? "," : "\r\n");
  for (int count = 0; const int value : table.to_vector<int>())
    text += std::to_string(value) + (++count % 785 != 0 ? "," : "\r\n");
  REQUIRE(text.size() > 1 << 16);
  const data::ClassificationSet set = data::load_classification(test::write_bytes(folder / "pixels", text));
  CHECK(identical(set.images, table.slice(1, 1).reshape({30, 1, 28, 28})));
  CHECK(identical(set.labels, table.select(1, 0).to(DType::Int64)));
}

TEST_CASE("the splits of a folder of CSV files share their class names") {
  const test::TemporaryFolder folder;
  test::write_bytes(folder / "pets_TRAIN.csv", "dog,1,1,1,1\ncat,2,2,2,2\n");
  test::write_bytes(folder / "pets_test.csv", "dog,3,3,3,3\n");
  test::write_bytes(folder / "val.tsv", "eel\t3\t3\t3\t3\n");
  test::write_bytes(folder / "sample_submission.csv", "id,label\n");
  add_image(folder / "plots/curve.png");
  CHECK(!data::is_image_folder(folder.path()));
  CHECK(holds(data::load_classification(folder.path()).labels, {1, 0}));
  const data::ClassificationSet held_out = data::load_classification(folder.path(), {.split = Split::Test});
  CHECK(holds(held_out.labels, {1}));
  CHECK(held_out.class_names == Names{"cat", "dog"});
  CHECK_REFUSES(data::load_classification(folder.path(), {.split = Split::Validation}), "val.tsv: line 1",
                "no class \"eel\"");
  test::write_bytes(folder / "train.csv", "1,1,1,1,1\n");
  CHECK_REFUSES(data::load_classification(folder.path()), "could be the train split");
}

TEST_CASE("a damaged or ambiguous file is refused with its path, line and column") {
  const test::TemporaryFolder folder;
  const fs::path path = folder / "pixels";
  const auto check = [&](const std::string& text, const std::string& cause) {
    CAPTURE(text.substr(0, 100));
    CHECK_REFUSES(data::load_classification(test::write_bytes(path, text)), path.string() + ": ", cause);
  };
  const std::string start = "label,a,b,c,d\r\n\r\n1,1,1,1,1\r\n";
  check("", "no rows");
  check("label,a,b,c,d\n", "no rows below the header");
  check("Words\n", "line 1: not a table");
  check("version https://git-lfs.github.com/spec/v1\nsize 99\n", "Git LFS");
  check("1,2,3,4,5,6,7\n2,2,3,4,5,6,7\n", "not one grey square");
  check("1,2\n1,2,3,4,5\n", "line 2, column 3");
  check("label,a,b,c,Label\n1,1,1,1,1\n", "could hold the labels");
  check("0,1,9,9,9,9\n0,1,9,9,9,9\n", "label_column");
  check(start + "1,2,3", "line 4, column 4: the row has 3 columns, and the table has 5");
  check(start + "1,2,3,4,5,6", "line 4, column 6");
  check(start + "1,2,,4,5", "line 4, column 3: the value is missing");
  check(start + ",# 2,3,4,5", "line 4, column 1: the label is missing");
  check(start + "2,2,2,2,2\n# 1,2,3,4,5", "line 5, column 1: the label");
  check(",# t\n", "no rows");
  check(start + ",2,3,4,5", "line 4, column 1: the label is missing");
  check(start + "1,2,3,\"4,5", "line 4, column 4: truncated");
  check(start + "1,2,\"1,234\",4,5", "thousands");
  check(start + "1,2,1e39,4,5", "too large");
  for (const char* pixel : {"x", "nan", "inf", "1e999", "0x10", "1 2"})
    check(start + "1,2,3,4," + pixel, "line 4, column 5: \"");
  for (const char* label : {"-2", "1.5", "1000000", "NA"})
    check(start + label + ",2,3,4,5", "line 4, column 1: the label");
  check(
      "\xff\xfe"
      "1\0,\0"s,
      "UTF-16");
  check(std::string(1 << 21, ','), "limit of 2097152 columns");
  for (const char* typo : {"1O", "#DIV/0!"})
    check(start + "2,2,2,2,2\n" + typo + ",2,3,4,5", "line 5, column 1: the label");
  check(test::gzipped(start), "gzip");
  check(test::read_bytes(test::image_fixture("rgb.png")), "one image");
  check("RIFF\1\2\3", "not a data set");

  std::mt19937 random(7);
  for (int round = 0; round < 400; ++round) {
    const std::string text =
        test::mutated("Title\n,label,a,b,c,d\n0,\"1\",2,3.5,4,5\r\n1,0,6,7,8,9\n", random, ",;\t\"\r\n .-e019x");
    CAPTURE(text);
    check_loads_or_refuses(test::write_bytes(path, text));
  }
}

TEST_CASE("an image folder has torchvision's order, and counts what it passes over") {
  const test::TemporaryFolder folder;
  const std::vector<std::pair<std::string, std::string>> files{{"10/a.png", "rgb.png"},
                                                               {"9/no extension", "cmyk.jpg"},
                                                               {"Zebra/10.JPG", "rgb.jpg"},
                                                               {"Zebra/9.jpg", "grey16.png"},
                                                               {"Zebra/z.png", "rgba.png"},
                                                               {"Zebra/b/a.png", "grey.png"},
                                                               {"Zebra/b-c/a.png", "palette.png"},
                                                               {"Zebra/b/c/a.png", "grey1.png"},
                                                               {"train/a.jpeg", "grey.jpg"}};
  for (const auto& [name, fixture] : files) add_image(folder / name, fixture);
  for (const char* stray : {"cover.png", ".ipynb_checkpoints/a.png", "__MACOSX/9/a.png", "9/.thumbnails/a.png"})
    add_image(folder / stray);
  for (const char* stray : {"train.csv", "9/._a.png", "9/Thumbs.db", "Zebra/b/notes.txt"})
    test::write_bytes(folder / stray, "junk");

  CHECK(data::is_image_folder(folder.path()));
  const data::ClassificationSet set = data::load_classification(folder.path());
  CHECK(set.class_names == Names{"10", "9", "Zebra", "train"});
  CHECK(identical(set.labels, tensor<int64_t>({0, 1, 2, 2, 2, 2, 2, 2, 3})));
  CHECK(set.skipped_files == 8);

  const data::ImageFolder original(folder.path());
  const std::vector<data::ImageFolder> copies(2, original);
  const data::ImageFolder& streamed = copies.back();
  REQUIRE(streamed.size() == std::ssize(files));
  CHECK(streamed.class_names() == set.class_names);
  CHECK(streamed.skipped_files() == 8);
  std::vector<std::future<data::Sample>> samples(files.size());
  for (int64_t index = 0; index < streamed.size(); ++index)
    samples[index] = std::async(std::launch::async, [&, index] { return streamed.get(index); });
  const StateDict pillow = test::fixture("images");
  for (int64_t index = 0; index < streamed.size(); ++index) {
    CAPTURE(index);
    const data::Sample sample = samples[index].get();
    CHECK(streamed.path(index) == folder / files[index].first);
    CHECK(identical(sample.input, pillow.at("image/" + files[index].second)));
    CHECK(identical(set.images.select(0, index), sample.input));
    CHECK(identical(sample.target, set.labels.select(0, index)));
  }
  CHECK_REFUSES(streamed.get(9), "index 9", "9 images");
  CHECK_REFUSES(streamed.label(-1), "index -1");
  CHECK_REFUSES(data::ImageFolder(folder.path(), {.split = Split::Test}), "no test split");
}

TEST_CASE("an image folder's splits share their classes, and its options reach each file") {
  const test::TemporaryFolder folder;
  const StateDict pillow = test::fixture("images");
  add_image(folder / "Train/cat/a.png");
  add_image(folder / "Train/dog/b.jpg", "progressive.jpg");
  add_image(folder / "val/dog/c.jpg", "orientation6.jpg");
  CHECK(data::is_image_folder(folder.path()));
  CHECK_REFUSES(data::load_classification(folder.path()), "b.jpg", "(3, 17, 19)", "a.png", "image_size");
  const data::ClassificationSet training = data::load_classification(folder.path(), {.image_size = {4, 3}});
  CHECK(identical(training.images, stack({pillow.at("small/rgb.png"), pillow.at("small/progressive.jpg")})));

  const data::ClassificationSet held_out =
      data::load_classification(folder.path(), {.split = Split::Validation, .exif_orientation = true});
  CHECK(identical(held_out.images, pillow.at("upright/orientation6.jpg").unsqueeze(0)));
  CHECK(holds(held_out.labels, {1}));
  CHECK(held_out.class_names == Names{"cat", "dog"});
  CHECK_REFUSES(data::ImageFolder(folder.path(), {.split = Split::Test}), "no test split");
  add_image(folder / "test/eel/d.png");
  CHECK_REFUSES(data::ImageFolder(folder.path(), {.split = Split::Test}), "test/eel", "no such class");
}

TEST_CASE("an image folder that is incomplete or damaged is refused") {
  const test::TemporaryFolder folder;
  const auto check = [&](const std::string& place, const std::string& cause) {
    CHECK_REFUSES(data::load_classification(folder.path()), (folder / place).string() + ": ", cause);
  };
  add_image(folder / "loose.png");
  CHECK(!data::is_image_folder(folder.path()));
  CHECK(!data::is_image_folder(folder / "loose.png"));
  CHECK(!data::is_image_folder(folder / "absent"));
  CHECK_REFUSES(data::ImageFolder(folder.path()), "no subfolder with pictures");

  SECTION("splits without classes") {
    add_image(folder / "train/a.png");
    add_image(folder / "test/a.png");
    CHECK_REFUSES(data::load_classification(folder.path()), "not in a subfolder for each class");
  }
  SECTION("an empty class, an empty file, and a link in a circle") {
    add_image(folder / "cat/a.png");
    test::write_bytes(folder / "dog/notes.txt", "junk");
    check("dog", "no pictures");
    test::write_bytes(folder / "dog/a.jpg", "");
    check("dog/a.jpg", "not a PNG, JPEG");
    fs::create_directory_symlink("..", folder / "dog/up");
    check("dog/up", "leads back");
  }
}

TEST_CASE("a number that is no Split is refused") {
  // Each kind of data has a validation split, which the number must not be taken for.
  const test::TemporaryFolder folder;
  add_image(folder / "photos/train/cat/a.png");
  add_image(folder / "photos/val/cat/b.png");
  test::write_bytes(folder / "idx/val-images-idx3-ubyte", test::idx_bytes(0x08, {1, 1, 1}, "a"));
  test::write_bytes(folder / "idx/val-labels-idx1-ubyte", test::idx_bytes(0x08, {1}, "b"));
  test::write_bytes(folder / "csv/val.csv", "0,1,2,3,4\n");

  const data::ClassificationOptions options{.split = static_cast<Split>(9)};
  for (const char* name : {"photos", "idx", "csv", "csv/val.csv"}) {
    CAPTURE(name);
    CHECK_REFUSES(data::load_classification(folder / name, options), "no Split with the value 9");
  }
  CHECK_REFUSES(data::ImageFolder(folder / "photos", options), "no Split with the value 9");
}
