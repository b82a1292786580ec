// Files of pictures, and resizing. The expected values are Pillow's, from fixtures/make_images.py.

#include <unistd.h>
#include <zlib.h>

#include "tests/support/bytes.hpp"

namespace fs = std::filesystem;
using namespace hem;
using namespace std::string_literals;
using test::identical;
using test::image_fixture;
using test::read_bytes;
using test::write_bytes;

namespace {

// The fixture's entries under a prefix, without it.
StateDict expected(const std::string& prefix) {
  StateDict found;
  for (const auto& [name, tensor] : test::fixture("images")) {
    if (name.starts_with(prefix)) found[name.substr(prefix.size())] = tensor;
  }
  REQUIRE(!found.empty());
  return found;
}

std::string big_endian(std::uint64_t value, int bytes) {
  std::string result;
  for (int byte = bytes - 1; byte >= 0; --byte) result += static_cast<char>(value >> (8 * byte));
  return result;
}

// Mends the checksums of a PNG file's chunks, so that a change gets past them.
std::string with_checksums(std::string png) {
  for (std::size_t place = 8; place + 12 <= png.size();) {
    std::size_t size = 0;
    for (std::size_t byte = 0; byte < 4; ++byte) size = size << 8 | static_cast<unsigned char>(png[place + byte]);
    if (place + size + 12 > png.size()) break;
    png.replace(place + size + 8, 4,
                big_endian(crc32_z(0, reinterpret_cast<const Bytef*>(&png[place + 4]), size + 4), 4));
    place += size + 12;
  }
  return png;
}

std::string standard_error_of(const std::function<void()>& call) {
  const test::TemporaryFolder folder;
  struct Redirection {
    std::FILE* file;
    int original = dup(STDERR_FILENO);
    ~Redirection() {
      dup2(original, STDERR_FILENO);
      close(original);
      std::fclose(file);
    }
  };
  const Redirection redirection{std::fopen((folder / "errors").c_str(), "w")};
  dup2(fileno(redirection.file), STDERR_FILENO);
  call();
  return read_bytes(folder / "errors");
}

// Pillow's filter for the last axis of bytes, as a matrix of fixed-point weights. Doubles hold its sums exactly.
Tensor filtered(const Tensor& bytes, int64_t size) {
  const int64_t from = bytes.size(-1);
  const double scale = static_cast<double>(from) / static_cast<double>(size), one = 1 << 22;
  const auto centres = [](int64_t count) { return arange(count, {.dtype = DType::Float64}) + 0.5; };
  const auto rounded = [](const Tensor& x) { return (x + 0.5).to(DType::Int64).to(DType::Float64); };
  const Tensor triangles = relu(1 - (centres(from).unsqueeze(1) - centres(size) * scale).abs() / std::max(scale, 1.0));
  const Tensor weights = rounded(triangles / triangles.sum(0) * one);
  return rounded(matmul(bytes.to(DType::Float64), weights) / one).to(DType::UInt8);
}

}  // namespace

TEST_CASE("every kind of picture loads as Pillow's RGB, whatever its name") {
  const test::TemporaryFolder folder;
  for (const auto& [name, image] : expected("image/")) {
    CAPTURE(name);
    const Tensor loaded = data::load_image(write_bytes(folder / "any.JPG", read_bytes(image_fixture(name))));
    CHECK(identical(loaded, image));
    CHECK(loaded.is_contiguous());
  }
}

TEST_CASE("a picture that 8 bits would crush is refused, and keeps its values in full") {
  using data::BitDepth;
  for (const auto& [name, stored] : expected("deep/")) {
    CAPTURE(name);
    CHECK_REFUSES(data::load_image(image_fixture(name)), name + ": ", "bit_depth");
    CHECK(identical(data::load_image(image_fixture(name), {.bit_depth = BitDepth::Full}), stored.expand({3, -1, -1})));
  }
  const auto cut = [](const char* name) {
    return data::load_image(image_fixture(name), {.bit_depth = BitDepth::Eight});
  };
  const StateDict deep = expected("deep/");
  CHECK(identical(cut("band.png"), (deep.at("band.png") / 256).to(DType::UInt8).expand({3, -1, -1})));
  CHECK(identical(cut("signed.tif"), deep.at("signed.tif").clamp(0, 255).to(DType::UInt8).expand({3, -1, -1})));
  CHECK(identical(data::load_image(image_fixture("rgb.png"), {.bit_depth = BitDepth::Full}),
                  expected("image/").at("rgb.png").to(DType::Float32)));
  const test::TemporaryFolder folder;
  const fs::path with_hot_pixel = write_bytes(folder / "scan", "P2 4 2 65535 1 20 40 60 80 100 120 65535");
  CHECK_REFUSES(data::load_image(with_hot_pixel), "bit_depth");
  CHECK_REFUSES(data::load_image(image_fixture("bands.tif")), "5 channels");
  CHECK_REFUSES(data::load_image(image_fixture("rgb.png"), {.bit_depth = static_cast<BitDepth>(9)}), "no BitDepth");
}

TEST_CASE("a picture that is cut short loads only if all its pixels are there") {
  const test::TemporaryFolder folder;
  const StateDict pillow = expected("image/");
  // The bytes after the pixels: an end marker, or the padding of a row.
  for (const auto& [name, spare] : {std::pair{"palette.png"s, 12},
                                    {"rgb.jpg", 2},
                                    {"progressive.jpg", 2},
                                    {"rgb.bmp", 3},
                                    {"keyed.gif", 1},
                                    {"rgb.ppm", 0},
                                    {"bits.pbm", 0},
                                    {"lossy.webp", 0},
                                    {"rgb.tif", 0}}) {
    const std::string whole = read_bytes(image_fixture(name));
    const std::size_t needed = whole.size() - spare;
    for (std::size_t size = 0; size <= whole.size(); ++size) {
      CAPTURE(name, size);
      const fs::path path = write_bytes(folder / "image", whole.substr(0, size));
      if (size >= needed) {
        CHECK(identical(data::load_image(path), pillow.at(name)));
      } else {
        CHECK_REFUSES(data::load_image(path), path.string() + ": ", size < 32 || name == "rgb.tif" ? "" : "truncated");
      }
    }
    const fs::path annotated = write_bytes(folder / "image", whole.substr(0, needed) + "the camera's own notes");
    CHECK(identical(data::load_image(annotated), pillow.at(name)));
  }
}

TEST_CASE("a JPEG loads the same wherever the reader's buffer ends") {
  const test::TemporaryFolder folder;
  const std::string jpeg = read_bytes(image_fixture("rgb.jpg"));
  const auto comment = [](std::size_t size) {
    return "\xff\xfe" + big_endian(size - 2, 2) + std::string(size - 4, '?');
  };
  const Tensor pixels = expected("image/").at("rgb.jpg");
  // The first 64 KB end inside the second comment, and the next at some place in the rest of the file.
  for (std::size_t rest = 5; rest < jpeg.size(); rest += 23) {
    const std::string padded = jpeg.substr(0, 2) + comment(65530) + comment(65540 - rest) + jpeg.substr(2);
    CHECK(identical(data::load_image(write_bytes(folder / "photo", padded)), pixels));
  }
}

TEST_CASE("EXIF orientation turns an image as Pillow does, and a damaged tag leaves it as stored") {
  const StateDict upright = expected("upright/");
  for (const auto& [name, image] : upright) {
    CAPTURE(name);
    CHECK(identical(data::load_image(image_fixture(name), {.exif_orientation = true}), image));
  }
  CHECK(upright.at("orientation6.jpg").shape() == Shape{3, 7, 5});
  CHECK(upright.at("late_exif.png").shape() == Shape{3, 7, 5});

  const test::TemporaryFolder folder;
  std::string photo = read_bytes(image_fixture("orientation6.jpg"));
  photo.replace(photo.find("Exif") + 10, 4, "\xff\xff\xff\xf0");  // where the tags start
  CHECK(identical(data::load_image(write_bytes(folder / "photo", photo), {.exif_orientation = true}),
                  upright.at("rgb.jpg")));
}

TEST_CASE("a mask keeps its palette indices or grey levels") {
  for (const auto& [name, mask] : expected("mask/")) {
    CAPTURE(name);
    CHECK(identical(data::load_mask(image_fixture(name)), mask));
  }
  CHECK_REFUSES(data::load_mask(image_fixture("rgb.png")), "rgb.png: ", "palette or be grey");
  CHECK_REFUSES(data::load_mask(image_fixture("grey.jpg")), "grey.jpg: ", "not a PNG");
}

TEST_CASE("the image libraries' warnings and errors are never printed") {
  const test::TemporaryFolder folder;
  for (const char* name : {"warns.png", "warns.jpg"}) {
    const fs::path cut = write_bytes(folder / name, read_bytes(image_fixture(name)).substr(0, 150));
    CHECK(standard_error_of([&] { data::load_image(image_fixture(name)); }).empty());
    CHECK(standard_error_of([&] { CHECK_REFUSES(data::load_image(cut), "truncated"); }).empty());
  }
  const fs::path cut = write_bytes(folder / "cut.tif", read_bytes(image_fixture("rgb.tif")).substr(0, 150));
  CHECK(standard_error_of([&] { CHECK_REFUSES(data::load_image(cut), "damaged"); }).empty());
}

TEST_CASE("a truncated, damaged or oversized image is refused with its path and the cause") {
  const test::TemporaryFolder folder;
  const fs::path path = folder / "image";
  const auto check = [&](const std::string& bytes, const std::string& cause) {
    CHECK_REFUSES(data::load_image(write_bytes(path, bytes)), path.string() + ": ", cause);
  };
  CHECK_REFUSES(data::load_image(path), path.string(), "No such file");
  check("", "is empty");
  check("<html>", "not a PNG, JPEG, BMP, GIF, Netpbm, TIFF or WebP file: it starts with \"<html>\"");
  check("P5 20000 20000 255 ", "the limit is 268435456");
  check("P5 2 1 9 \1\12", "above the value of white");
  check(read_bytes(image_fixture("keyed.gif")).replace(6, 4, "\0\x30\0\x30"s), "cannot hold");
  check(read_bytes(image_fixture("rgb.bmp")).replace(18, 2, "\xff\xff"), "cannot hold");

  const std::string png = read_bytes(image_fixture("rgb.png"));
  const auto png_of_side = [&](int side) {
    return with_checksums(std::string(png).replace(16, 8, big_endian(side, 4) + big_endian(side, 4)));
  };
  check(png_of_side(20000), "the limit is 268435456");
  check(png_of_side(10000), "cannot hold");
  check(png_of_side(50), "damaged");
  check(std::string(png).replace(png.size() - 14, 1, "?"), "CRC");

  const std::string jpeg = read_bytes(image_fixture("rgb.jpg"));
  const auto jpeg_of_side = [&](int side) {
    return std::string(jpeg).replace(jpeg.find("\xff\xc0") + 5, 4, big_endian(side, 2) + big_endian(side, 2));
  };
  check(jpeg_of_side(20000), "the limit is 268435456");
  check(jpeg_of_side(10000), "cannot hold");
  check(jpeg_of_side(50), "premature end");
}

TEST_CASE("a mutated image loads or is refused") {
  const test::TemporaryFolder folder;
  std::mt19937 random(1);
  for (const std::string name : {"palette2_alpha.png", "grey4_interlaced.png", "late_exif.png", "orientation6.jpg",
                                 "progressive.jpg", "cmyk.jpg", "keyed.gif", "text.pgm", "rgb10.ppm"}) {
    const std::string whole = read_bytes(image_fixture(name));
    for (int round = 0; round < 150; ++round) {
      CAPTURE(name, round);
      const std::string bytes = test::mutated(whole, random);
      const fs::path path = write_bytes(folder / name, name.ends_with("png") ? with_checksums(bytes) : bytes);
      try {
        const Tensor image = data::load_image(path, {.exif_orientation = true});
        CHECK(image.size(0) == 3);
        const Tensor mask = data::load_mask(path);
        CHECK(mask.numel() * 3 == image.numel());
      } catch (const Error& error) {
        CHECK(std::string(error.what()).starts_with(path.string() + ": "));
      }
    }
  }
}

TEST_CASE("a saved PNG loads unchanged, and a saved JPEG as Pillow's does", "[device][codecs]") {
  const test::TemporaryFolder folder;
  Generator generator(2);
  for (const Shape& shape : {Shape{1, 1}, Shape{9, 4}, Shape{1, 3, 70}, Shape{3, 33, 17}}) {
    const Tensor image = randint(0, 256, shape, {}, generator).to(DType::UInt8);
    data::save_image(test::scattered(image.to(test::device())), folder / "image.PNG");
    CHECK(read_bytes(folder / "image.PNG").starts_with("\x89PNG"));
    CHECK(identical(data::load_image(folder / "image.PNG"), image.expand({3, image.size(-2), image.size(-1)})));
  }
  const StateDict images = expected("image/"), saved = expected("saved/");
  data::save_image(images.at("rgb.png"), folder / "image.jpeg");
  CHECK(identical(data::load_image(folder / "image.jpeg"), saved.at("rgb")));
  data::save_image(images.at("grey.png").select(0, 0), folder / "image.jpg");
  CHECK(identical(data::load_image(folder / "image.jpg"), saved.at("grey")));
}

TEST_CASE("save_image refuses what it cannot write, and leaves the old file") {
  const test::TemporaryFolder folder;
  const fs::path path = write_bytes(folder / "image.jpg", "the old file");
  const auto bytes = [](const Shape& shape) { return zeros(shape, {.dtype = DType::UInt8}); };
  CHECK_REFUSES(data::save_image(zeros({2, 2}), path), path.string(), "uint8, got float32");
  CHECK_REFUSES(data::save_image(bytes({5, 5, 3}), path), "got (5, 5, 3)");
  CHECK_REFUSES(data::save_image(bytes({0, 5}), path), "not be empty");
  CHECK_REFUSES(data::save_image({}, path), "undefined");
  CHECK_REFUSES(data::save_image(bytes({1, 70000}), path), "cannot write", "65500");
  CHECK_REFUSES(data::save_image(bytes({1, 1}), folder / "image.bmp"), ".png, .jpg or .jpeg");
  CHECK_REFUSES(data::save_image(bytes({1, 1}), folder / "absent/image.png"), "No such file");
  CHECK(read_bytes(path) == "the old file");
  CHECK(std::distance(fs::directory_iterator(folder.path()), {}) == 1);
}

TEST_CASE("resize_image gives Pillow's bits for bytes, floats and integers", "[device]") {
  for (const auto& [kind, source] : expected("source/")) {
    const Tensor input = test::scattered(source.to(test::device()));
    for (const auto& [size, resized] : expected("resized/" + kind + "/")) {
      CAPTURE(kind, size);
      const Tensor result = data::resize_image(input, {resized.size(1), resized.size(2)});
      CHECK(identical(result, resized));
      CHECK(result.device() == test::device());
    }
  }
}

TEST_CASE("bytes are resized by the same formula at sizes around the tiles and the strips") {
  Generator generator(4);
  for (const Shape& sides :
       {Shape{16, 16, 17, 15}, Shape{129, 47, 31, 150}, Shape{270, 300, 128, 131}, Shape{15, 700, 40, 3}}) {
    CAPTURE(sides);
    const Tensor image = randint(0, 256, {2, sides[0], sides[1]}, {.dtype = DType::UInt8}, generator);
    image.select(0, 1).slice(0, 0, 9).fill_(255);
    const Tensor expected = filtered(filtered(image, sides[3]).transpose(1, 2), sides[2]).transpose(1, 2);
    CHECK(identical(data::resize_image(image, {sides[2], sides[3]}), expected));
  }
}

TEST_CASE("resize_image takes any leading axes and dtype, and refuses sizes that make no sense") {
  const Tensor source = expected("source/").at("floats"), square = expected("resized/floats/").at("4x4");
  CHECK(identical(data::resize_image(source.select(0, 0), 4), square.select(0, 0)));
  CHECK(identical(data::resize_image(source.expand({2, 3, 13, 11}), 4), square.expand({2, 3, 4, 4})));
  CHECK(test::close(data::resize_image(source.to(DType::Float64), 4), square, 1e-6));
  CHECK(data::resize_image(source.to(DType::Float16), 4).dtype() == DType::Float16);
  CHECK(data::resize_image(zeros({0, 3, 3}), 2).shape() == Shape{0, 2, 2});
  CHECK(!data::resize_image(source.clone().requires_grad_(), 4).requires_grad());

  const Tensor same = data::resize_image(source, {13, 11});
  CHECK(identical(same, source));
  CHECK(same.data<float>() != source.data<float>());
  CHECK_REFUSES(data::resize_image(source, 0), "resize_image", "size");
  CHECK_REFUSES(data::resize_image(source, {1, 2, 3}), "a list of 3");
  CHECK_REFUSES(data::resize_image(zeros({3}), 2), "got shape (3,)");
  CHECK_REFUSES(data::resize_image(zeros({0, 3}), 2), "got shape (0, 3)");
}
