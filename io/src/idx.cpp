// IDX is MNIST's format, and holds one array. It starts with two zero bytes, a code for the element type and the number
// of axes. The size of each axis follows in four bytes, and then the elements in row-major order. All numbers are
// big-endian, and the whole file is often gzipped. The reader counts the bytes of data before it allocates the array,
// so that a false header cannot claim memory; a gzipped file is therefore inflated twice.

#include "io/src/idx.hpp"

#include <zlib.h>

#include <algorithm>
#include <array>
#include <vector>

#include "io/src/elements.hpp"
#include "io/src/file.hpp"

namespace hem::detail::io {
namespace {

// Reads a file in order, gzipped or not: zlib passes one that is not straight through.
class Inflater {
 public:
  explicit Inflater(const std::filesystem::path& path)
      : path_(path), file_size_(InputFile(path).size()), file_(gzopen(path.c_str(), "rb"), gzclose) {
    require_of(path, file_ != nullptr, "cannot read");
  }

  int64_t file_size() const { return file_size_; }

  // Gives the number of bytes read, which falls short only at the end.
  int64_t read(void* target, int64_t bytes) {
    const auto count = static_cast<int64_t>(gzfread(target, 1, bytes, file_.get()));
    int status = Z_OK;
    gzerror(file_.get(), &status);
    require_of(path_, status == Z_OK,
               status == Z_BUF_ERROR ? "truncated: the gzip stream ends early" : "the gzip stream is damaged");
    return count;
  }

  // Counts the bytes from here to the end without moving on, and may stop once there are more than `enough`. The size
  // that a gzip file states cannot be trusted, so its bytes are inflated and discarded.
  int64_t remaining(int64_t enough) {
    const z_off_t place = gztell(file_.get());
    if (gzdirect(file_.get()) != 0) return file_size_ - place;
    std::vector<std::byte> discarded(1 << 16);
    int64_t total = 0;
    for (int64_t count = 1; count > 0 && total <= enough; total += count)
      count = read(discarded.data(), std::ssize(discarded));
    gzseek(file_.get(), place, SEEK_SET);
    return total;
  }

 private:
  std::filesystem::path path_;
  int64_t file_size_;
  std::unique_ptr<gzFile_s, int (*)(gzFile)> file_;
};

struct ElementType {
  std::uint8_t code;
  StoredType stored;
};

constexpr std::array<ElementType, 6> element_types{{{0x08, stored::uint8},
                                                    {0x09, stored::int8},
                                                    {0x0B, stored::int16},
                                                    {0x0C, stored::int32},
                                                    {0x0D, stored::float32},
                                                    {0x0E, stored::float64}}};

}  // namespace

Array read_idx(const std::filesystem::path& path) {
  Inflater file(path);
  std::array<std::uint8_t, 4> word{};
  const bool has_magic = file.read(word.data(), 4) == 4 && word[0] == 0 && word[1] == 0;
  const auto* const type = std::ranges::find(element_types, word[2], &ElementType::code);
  require_of(path, has_magic && type != element_types.end(),
             "not an IDX file: it does not start with two zero bytes and an element type");
  const int64_t rank = word[3];
  require_of(path, rank <= max_rank, "the header gives ", rank, " axes, and the limit is ", max_rank);

  Shape shape;
  for (int64_t axis = 0; axis < rank; ++axis) {
    require_of(path, file.read(word.data(), 4) == 4, "truncated: the header ends at the size of axis ", axis);
    shape.push_back(int64_t{word[0]} << 24 | word[1] << 16 | word[2] << 8 | word[3]);
  }
  const int64_t bytes = with_error_prefix(path, [&] { return shape.numel(); }) * type->stored.size;
  const int64_t limit = max_inflated_bytes(file.file_size());
  require_of(path, bytes <= limit, "truncated or oversized: shape ", shape, " needs ", bytes,
             " bytes, and the limit for a file of this size is ", limit);
  const int64_t present = file.remaining(bytes);
  require_of(path, present >= bytes, "truncated: shape ", shape, " needs ", bytes, " bytes of data, and there are ",
             present);
  require_of(path, present == bytes, "there is more data than the ", bytes, " bytes of shape ", shape);

  Array array = with_error_prefix(path, [&] { return Array::empty(shape, type->stored.dtype); });
  require_of(path, file.read(array.data(), bytes) == bytes, "the file changed while it was read");
  decode_elements(array, type->stored, std::endian::big);
  return array;
}

}  // namespace hem::detail::io
