// Where load_classification would have to guess: what it infers, what it refuses, and the options that settle it.

#include <cmath>

#include "tests/support/bytes.hpp"

namespace fs = std::filesystem;
using namespace hem;
using namespace std::string_literals;
using data::Layout;
using data::load_classification;
using data::Split;
using test::holds;
using test::identical;
using Names = std::vector<std::string>;

namespace {

constexpr int64_t rows = 12;

Tensor labels() { return tensor<int64_t>({0, 1, 2, 3, 1, 1, 0, 3, 2, 2, 0, 3}); }

Tensor noise(int64_t columns) {
  Generator generator(1);
  return randint(0, 256, {rows, columns}, {}, generator).to(DType::UInt8);
}

// A wave in each row, from -100 to 100 in quarters, which print exactly.
Tensor waves(int64_t length) {
  std::vector<float> values(rows * length);
  for (float step = 0; float& value : values) value = std::round(400 * std::sin(0.2F * step++)) / 4;
  return tensor(values).reshape({rows, length});
}

// The tensors' columns side by side.
std::string table_of(const std::vector<Tensor>& parts, const std::string& separator = ",") {
  std::ostringstream text;
  text.precision(9);
  for (int64_t row = 0; row < rows; ++row) {
    std::string gap;
    for (const Tensor& part : parts) {
      for (const double value : part.select(0, row).to_vector<double>()) text << std::exchange(gap, separator) << value;
    }
    text << '\n';
  }
  return text.str();
}

// Each name is followed by the separator.
std::string numbered(const std::string& stem, int count, const std::string& separator = ",") {
  std::string names;
  for (int number = 0; number < count; ++number) names.append(stem).append(std::to_string(number)).append(separator);
  return names;
}

class Files : public test::TemporaryFolder {
 public:
  data::ClassificationSet table(const std::string& text, const data::ClassificationOptions& options = {}) const {
    return load_classification(test::write_bytes(*this / "table.csv", text), options);
  }

  // Makes a fresh folder with these files, each a copy of a fixture: the one after its "=", or else rgb.png.
  fs::path pictures(const Names& files) const {
    fs::remove_all(*this / "set");
    for (const std::string& file : files) {
      const std::size_t mark = file.find('=');
      const fs::path source = test::image_fixture(mark == std::string::npos ? "rgb.png" : file.substr(mark + 1));
      test::write_bytes(*this / "set" / file.substr(0, mark), test::read_bytes(source));
    }
    return *this / "set";
  }
};

}  // namespace

TEST_CASE("a table's labels are found at either end, by name or by their values") {
  const Files files;
  const Tensor index = arange(rows) + 1;
  for (const bool has_blank_corners : {false, true}) {
    const Tensor pixels = noise(64);
    if (has_blank_corners) pixels.slice(1, 0, 64, 63).fill_(0);
    for (const std::string& text : {
             table_of({labels(), pixels}),
             table_of({pixels, labels()}),
             table_of({index, labels(), pixels}),
             table_of({index, pixels, labels()}, "|"),
             numbered("", 64) + "64\n" + table_of({pixels, labels()}),
             "# " + numbered("p", 64) + "letter\n" + table_of({pixels, labels()}),
             "# Made by savetxt\n# " + numbered("p", 64, " ") + "letter\n" + table_of({pixels, labels()}, "  "),
             "image_id,kind," + numbered("v", 64) + "\n" + table_of({index.flip(0), labels(), pixels}),
             "class_id," + numbered("v", 64) + "\n" + table_of({labels(), pixels}),
             "Id," + numbered("pixel", 64) + "Category,fold\n" + table_of({index, pixels, labels(), labels() * 0}),
         }) {
      CAPTURE(text.substr(0, 60));
      const data::ClassificationSet set = files.table(text);
      CHECK(identical(set.images, pixels.reshape({rows, 1, 8, 8})));
      CHECK(identical(set.labels, labels()));
    }
    CHECK(!files.table(table_of({index, pixels})).labels.defined());
  }
}

TEST_CASE("a table in doubt is refused with the option that settles it") {
  const Files files;
  const Tensor bits = noise(16) > 127, picture = bits.to(DType::UInt8).reshape({rows, 1, 4, 4});
  const auto check = [&](const std::string& text, const char* option, const data::ClassificationOptions& options) {
    CAPTURE(text.substr(0, 60));
    CHECK_REFUSES(files.table(text), "table.csv: ", option);
    const data::ClassificationSet set = files.table(text, options);
    CHECK(identical(set.images, picture));
    CHECK(identical(set.labels, labels()));
  };
  check(table_of({bits, labels()}), "label_column", {.label_column = -1});
  check(table_of({labels(), bits}), "label_column", {.label_column = 0});
  check("class,target," + numbered("p", 16) + "\n" + table_of({labels() * 0, labels(), bits}), "label_column",
        {.label_column = "target"});
  check(numbered("", 17) + "\n" + table_of({labels(), bits}), "header_rows", {.label_column = 0, .header_rows = 1});
  check("2024,7\nlabel," + numbered("p", 16) + "\n" + table_of({labels(), bits}), "line 2", {.header_rows = 2});
  check(table_of({labels(), bits}, ":"), "separator", {.label_column = 0, .separator = ':'});

  const std::string one_class = table_of({labels() * 0, noise(16)});
  CHECK_REFUSES(files.table(one_class), "label_column");
  CHECK_REFUSES(files.table("label," + numbered("p", 16) + "\n" + one_class), "one class", "layout");
  CHECK(identical(files.table(one_class, {.label_column = 0}).labels, labels() * 0));
  CHECK_REFUSES(files.table("id,label\na.png,1\nb.png,0\n"), "subfolder for each class");

  CHECK_REFUSES(files.table(one_class, {.label_column = 17}), "label_column", "17 columns");
  CHECK_REFUSES(files.table("a,b\n1,2\n", {.ignored_columns = {"c"}}), "ignored_columns", R"("a", "b")");
  CHECK_REFUSES(files.table(one_class, {.sample_shape = {1, 4, 4}}), "without the channels");
  CHECK_REFUSES(files.table(one_class, {.images_array = "x"}), "images_array option is not for CSV");
}

TEST_CASE("neither a header of numbers nor another column passes for a part of the samples") {
  const Files files;
  const std::string series = table_of({labels(), waves(20)});
  for (const std::string& header :
       {"kind," + numbered("", 20), "kind," + numbered("4", 20), numbered("0.", 10) + numbered("1.", 10) + "kind"}) {
    CAPTURE(header);
    const std::string text = std::string(header).append("\n").append(series);
    CHECK_REFUSES(files.table(text), "line 1", "header_rows");
    CHECK(identical(files.table(text, {.label_column = 0, .header_rows = 1}).labels, labels()));
  }
  CHECK_REFUSES(files.table(table_of({labels().flip(0), labels(), waves(20)})), "label_column");
  std::string with_names;
  for (int row = 0; row < rows; ++row)
    with_names += std::to_string(row % 3) + (row < 6 ? ",walk,9,9,9,9\n" : ",sit,9,9,9,9\n");
  CHECK_REFUSES(files.table(with_names), "label_column");
  // A shuffled index beside pixels, and colour pixels from 0 to 1.
  CHECK_REFUSES(files.table(table_of({arange(rows).flip(0) * 100, noise(64), labels()})), "65 values", "sample_shape");
  CHECK_REFUSES(files.table(table_of({labels(), noise(48) / 256})), "48 values", "sample_shape");
}

TEST_CASE("a table's rows are pictures or series as their names, their values or the options say") {
  const Files files;
  const auto samples = [&](const Tensor& values, const std::string& stem = "", const Ints& shape = {}) {
    const std::string header = stem.empty() ? "" : "label," + numbered(stem, static_cast<int>(values.size(1))) + "\n";
    return files.table(header + table_of({labels(), values}), {.sample_shape = shape}).images;
  };
  for (const int64_t length : {50, 63}) CHECK(identical(samples(waves(length)), waves(length).unsqueeze(1)));
  CHECK(identical(samples(waves(64), "t"), waves(64).unsqueeze(1)));
  CHECK(identical(samples(waves(64), "pixel_"), waves(64).reshape({rows, 1, 8, 8})));
  CHECK(identical(samples(noise(64) / 256), (noise(64) / 256).reshape({rows, 1, 8, 8})));
  for (const Tensor& values : {waves(64), (waves(64) + 100) / 256, noise(60)}) {
    CHECK_REFUSES(samples(values), "could be a series", "sample_shape");
    CHECK(identical(samples(values, "", -1), values.unsqueeze(1)));
  }
  CHECK_REFUSES(samples((waves(64) + 100).to(DType::UInt8), "s"), "could be a series");
  CHECK(identical(samples(noise(60), "", {6, 10}), noise(60).reshape({rows, 1, 6, 10})));
  CHECK_REFUSES(samples(noise(60), "", {7, 10}), "does not fit");
  CHECK_REFUSES(samples(noise(60), "", {4, 5}), "3 channels", "channels_last");

  const std::string colour = table_of({labels(), noise(60)});
  CHECK(identical(files.table(colour, {.sample_shape = {4, 5}, .channels_last = false}).images,
                  noise(60).reshape({rows, 3, 4, 5})));
  CHECK(identical(files.table(colour, {.sample_shape = 20, .channels_last = true}).images,
                  noise(60).reshape({rows, 20, 3}).transpose(1, 2)));
  CHECK_REFUSES(files.table(colour, {.image_size = 4, .sample_shape = 60}), "series", "image_size");

  const std::string with_subject =
      "subject,label," + numbered("t", 50) + "\n" + table_of({labels(), labels(), waves(50)});
  CHECK_REFUSES(files.table(with_subject), "\"subject\"", "ignored_columns");
  CHECK(identical(files.table(with_subject, {.ignored_columns = {"subject"}}).images, waves(50).unsqueeze(1)));
  CHECK(identical(files.table(table_of({waves(50)}), {.has_labels = false}).images, waves(50).unsqueeze(1)));
}

TEST_CASE("columns are reordered only where their names leave no doubt") {
  const Files files;
  const auto first_row = [&](const std::string& names) {
    return files.table("label," + names + "\n0,1,2,3,4\n1,5,6,7,8\n", {.sample_shape = 4}).images.select(0, 0);
  };
  CHECK(holds(first_row("px3,px0,px1,px2"), {2, 3, 4, 1}));
  CHECK(holds(first_row("t10,t11,t8,t9"), {3, 4, 1, 2}));
  for (const char* names :
       {"lag3,lag2,lag1,lag0", "p11,p12,p21,p3", "nm700,nm600,nm500,nm400", "p1.10,p1.11,p1.8,p1.7"})
    CHECK(holds(first_row(names), {1, 2, 3, 4}));
}

TEST_CASE("labels of -1 and 1, and those that the options list, are numbered") {
  const Files files;
  const Tensor is_high = (labels() > 1).to(DType::Int64);
  const data::ClassificationSet signs = files.table(table_of({is_high * 2 - 1, waves(50)}, "\t"));
  CHECK(identical(signs.labels, is_high));
  CHECK(signs.class_names == Names{"-1", "1"});
  const std::string text = table_of({labels() - 1, waves(50)});
  CHECK_REFUSES(files.table(text), "line 1, column 1", "class_names");
  CHECK(identical(files.table(text, {.class_names = {"2.0", "1", "0", "-1"}}).labels, 3 - labels()));
}

TEST_CASE("the encoding option converts a table of any length, and the report says how it was read") {
  const Files files;
  std::string text = "Caf\xe9s\nid,notes,label,a,b,c,d\n", wide = "\xff\xfe";
  for (int row = 0; row < 2000; ++row) text += "7,x,th\xe9,1,2,3,4\n8,y,eau,5,6,7,8\n";
  for (const char letter : text) wide += {letter, '\0'};
  CHECK_REFUSES(files.table(wide), "encoding");
  CHECK_REFUSES(files.table(text, {.encoding = "UTF-8"}), "line 1", "byte 3");
  CHECK_REFUSES(files.table(text, {.encoding = "Klingon"}), "iconv");
  CHECK(files.table(text, {.encoding = "WINDOWS-1252"}).class_names == Names{"eau", "th\xc3\xa9"});

  std::ostringstream report;
  const data::ClassificationSet set = files.table(wide, {.report = &report, .encoding = "UTF-16"});
  CHECK(set.class_names == Names{"eau", "th\xc3\xa9"});
  CHECK(holds(set.images.slice(0, -2), {1, 2, 3, 4, 5, 6, 7, 8}));
  CHECK(report.str() == (files / "table.csv").string() + R"(: a table of 7 columns, separated by ",", with a header
  title rows left out: 1
  label column: "label"
  columns left out: "id", "notes"
  read as pictures, (N, C, H, W) = (4000, 1, 2, 2) of uint8
)");
}

TEST_CASE("a table's other splits follow the training file") {
  const Files files;
  test::write_bytes(files / "fit.txt", table_of({noise(4), labels()}));
  test::write_bytes(files / "check.txt", "1,9,9,9,2\n");
  const data::ClassificationOptions options{.split = Split::Validation, .validation_path = "check.txt"};
  CHECK(data::has_split(files / "fit.txt", options));
  CHECK(!data::has_split(files / "fit.txt", {.split = Split::Validation}));
  CHECK(holds(load_classification(files / "fit.txt", options).labels, {2}));
  CHECK_REFUSES(load_classification(files.path()), "layout");
  CHECK(
      identical(load_classification(files.path(), {.layout = Layout::Csv, .train_path = "fit.txt"}).labels, labels()));
}

TEST_CASE("arrays are found by their names, with or without splits, or as the options say") {
  const Files files;
  const fs::path path = files / "set";
  const Tensor images = noise(20).reshape({rows, 4, 5});
  for (const auto& [x, y] : {std::pair{"images", "labels"}, {"X", "y"}, {"data", "targets"}, {"arr_0", "arr_1"}}) {
    save({{x, images}, {y, labels()}, {"x_test", images.slice(0, 1)}}, path);
    CHECK(identical(load_classification(path).images, images.unsqueeze(1)));
    CHECK(data::has_split(path, {.split = Split::Test}));
    CHECK(!data::has_split(path, {.split = Split::Validation}));
  }
  save({{"scans", noise(20)}, {"grades", labels()}, {"y", labels() * 0}}, path);
  CHECK_REFUSES(load_classification(path), R"("scans", "grades")", "images_array");
  CHECK_REFUSES(load_classification(path, {.images_array = "scans"}), "sample_shape");
  CHECK_REFUSES(load_classification(path, {.sample_shape = 20, .images_array = "scans"}), "one class", "labels_array");
  CHECK(identical(
      load_classification(path, {.sample_shape = {4, 5}, .images_array = "scans", .labels_array = "grades"}).images,
      images.unsqueeze(1)));

  const Tensor motion = waves(120).reshape({rows, 40, 3});
  save_tensor(motion, files / "X_train.npy");
  save_tensor(labels(), files / "y_train.npy");
  CHECK_REFUSES(load_classification(files.path()), "series", "sample_shape");
  CHECK(identical(load_classification(files.path(), {.sample_shape = -1}).images, motion.transpose(1, 2)));
  CHECK(identical(load_classification(files.path(), {.sample_shape = {40, 3}}).images, motion.unsqueeze(1)));
  save_tensor(noise(120).reshape({rows, 3, 40}), files / "X_train.npy");
  CHECK(identical(load_classification(files.path()).images, noise(120).reshape({rows, 1, 3, 40})));
}

TEST_CASE("an image folder's splits are never taken for classes") {
  const Files files;
  for (const std::string other : {"eval/cat", "dev/dog", "val2017/cat", "test1", "unlabeled", "val/images"}) {
    CAPTURE(other);
    const fs::path root = files.pictures({"train/cat/images/a", "train/dog/images/a", other + "/a"});
    CHECK(load_classification(root).class_names == Names{"cat", "dog"});
    CHECK(data::has_split(root, {.split = Split::Validation}) == (other.ends_with("cat") || other.ends_with("dog")));
  }
  for (const Names& doubtful : {Names{"train/cat/a", "train/dog/a", "extra/a"}, Names{"train/a", "dev/a", "more/a"},
                                Names{"A/cat/a", "A/dog/a", "B/cat/a", "B/dog/a"}, Names{"images/a", "masks/a"},
                                Names{"pets/cat/a", "pets/dog/a"}, Names{"cat/a", "dog/a", "test/a"},
                                Names{"known/cat/a", "known/dog/a", "unlabeled/a"}}) {
    CAPTURE(doubtful);
    const fs::path root = files.pictures(doubtful);
    CHECK_REFUSES(load_classification(root), "train_path");
    CHECK(load_classification(root, {.layout = Layout::ImageFolder, .train_path = "."}).labels.numel() ==
          std::ssize(doubtful));
  }
  CHECK(load_classification(files.pictures({"car/a", "test tube/a", "train/a"})).class_names.size() == 3);

  const fs::path root = files.pictures({"A/cat/a", "A/dog/a", "A/unsure/a", "B/dog/a"});
  const data::ImageFolder chosen(
      root, {.split = Split::Test, .train_path = "A", .test_path = "B", .class_names = {"dog", "cat"}});
  CHECK((chosen.size() == 1 && chosen.label(0) == 0));
  CHECK(data::ImageFolder(root, {.train_path = "A", .class_names = {"dog", "cat"}}).skipped_files() == 1);
}

TEST_CASE("an image folder drops and crushes no picture unless it is told to") {
  const Files files;
  const StateDict pillow = test::fixture("images");
  const Names formats{"rgb.bmp", "keyed.gif", "grey.pgm", "rgba.tif", "lossy.webp"};
  const fs::path root =
      files.pictures({"a/0=rgb.bmp", "a/1.jpg=keyed.gif", "b/2=grey.pgm", "b/3=rgba.tif", "b/4=lossy.webp"});
  test::write_bytes(root / "a/notes", "BMW P1 ");
  test::write_bytes(root / "a/plan", "P1 left eye");
  const data::ClassificationSet set = load_classification(root);
  REQUIRE(set.images.size(0) == 5);
  for (int64_t index = 0; index < 5; ++index)
    CHECK(identical(set.images.select(0, index), pillow.at("image/" + formats[index])));
  CHECK(set.skipped_files == 2);

  files.pictures({"a/0.png", "b/0.png", "b/1.HEIC=splits.npz"});
  CHECK_REFUSES(load_classification(root), "1.HEIC: ", "extensions");
  CHECK(load_classification(root, {.extensions = {"PNG"}}).skipped_files == 1);
  CHECK_REFUSES(load_classification(files.pictures({"a/0", "b/0", "1", "2"})), "2 pictures lie beside");

  files.pictures({"a/0", "b/0=pages.tif"});
  CHECK_REFUSES(load_classification(root), "several pages", "first_page");
  CHECK(identical(load_classification(root, {.first_page = true}).images.select(0, 1), pillow.at("image/pages.tif")));

  files.pictures({"a/0", "b/0=ten_bits.png"});
  CHECK_REFUSES(load_classification(root), "b/0: ", "bit_depth");
  CHECK(identical(load_classification(root, {.bit_depth = data::BitDepth::Full}).images.select(0, 1),
                  pillow.at("deep/ten_bits.png").expand({3, -1, -1})));
  files.pictures({"a/0=ten_bits.png", "a/1=ten_bits.png", "b/0=grey16.png"});
  CHECK_REFUSES(load_classification(root), "a/0: ", "bit_depth");
  // Beside as many scans that use all 16 bits, it is only a dark one.
  files.pictures({"a/0=ten_bits.png", "b/0=grey16.png"});
  CHECK(identical(load_classification(root).images.select(0, 1), pillow.at("image/grey16.png")));
}
