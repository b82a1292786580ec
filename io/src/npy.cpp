// A .npy file holds one NumPy array. It starts with a magic string, two bytes of version and the length of the header.
// The header is a Python dict in text, which gives the dtype, the shape, and whether the order is Fortran's
// (column-major) or C's. The elements fill the rest of the file. The reader parses the dict without evaluating it,
// checks that exactly the shape's bytes remain, and reads them straight into the array. It reads from a ByteStream, so
// that it serves the members of a .npz too.

#include "io/src/npy.hpp"

#include <algorithm>
#include <array>
#include <charconv>
#include <set>

namespace hem::detail::io {
namespace {

constexpr int64_t max_header_bytes = 1 << 20;

// The writer takes the first row that has its dtype, so the types that are widened on reading come last.
constexpr std::array<NamedType, 12> types{{{"b1", stored::boolean},
                                           {"u1", stored::uint8},
                                           {"i4", stored::int32},
                                           {"i8", stored::int64},
                                           {"f2", stored::float16},
                                           {"f4", stored::float32},
                                           {"f8", stored::float64},
                                           {"i1", stored::int8},
                                           {"i2", stored::int16},
                                           {"u2", stored::uint16},
                                           {"u4", stored::uint32},
                                           {"u8", stored::uint64}}};

std::optional<StoredType> find_type(std::string_view descr) {
  if (descr.find_first_of("<>|=") == 0) descr.remove_prefix(1);
  const auto* const found = std::ranges::find(types, descr, &NamedType::name);
  return found == types.end() ? std::nullopt : std::optional(found->type);
}

// Reads the Python literal {'descr': '<f4', 'fortran_order': False, 'shape': (2, 3)}.
class HeaderParser {
 public:
  explicit HeaderParser(std::string_view literal) : rest_(literal), size_(literal.size()) {}

  NpyHeader parse() {
    NpyHeader header;
    std::set<std::string_view> keys;
    expect(take("{"), "{");
    while (!take("}")) {
      const std::string_view key = quoted_text();
      require(keys.insert(key).second, "the header names ", Quoted{key}, " twice");
      expect(take(":"), ":");
      if (key == "descr") {
        header.descr = next_is("[") ? record_fields() : quoted_text();
      } else if (key == "fortran_order") {
        header.fortran_order = take("True");
        expect(header.fortran_order || take("False"), "True or False");
      } else {
        require(key == "shape", "the header has the unknown key ", Quoted{key});
        header.shape = shape();
      }
      expect(take(",") || next_is("}"), "a comma or }");
    }
    skip_spaces();
    expect(rest_.empty(), "its end");
    require(keys.size() == 3, "the header needs 'descr', 'fortran_order' and 'shape'");
    header.type = find_type(header.descr);
    return header;
  }

 private:
  void expect(bool found, const char* wanted) const {
    require(found, "the header needs ", wanted, " at its character ", size_ - rest_.size());
  }

  void skip_spaces() { rest_.remove_prefix(std::min(rest_.find_first_not_of(" \t\r\n"), rest_.size())); }

  bool next_is(std::string_view token) {
    skip_spaces();
    return rest_.starts_with(token);
  }

  bool take(std::string_view token) {
    if (!next_is(token)) return false;
    rest_.remove_prefix(token.size());
    return true;
  }

  std::string_view quoted_text() {
    expect(next_is("'") || next_is("\""), "a string");
    std::size_t end = 1;
    while (end < rest_.size() && rest_[end] != rest_[0]) end += rest_[end] == '\\' ? 2 : 1;
    expect(end < rest_.size(), "a string that ends");
    const std::string_view inside = rest_.substr(1, end - 1);
    rest_.remove_prefix(end + 1);
    return inside;
  }

  // The list that describes a structured dtype, as it is written.
  std::string_view record_fields() {
    const std::string_view start = rest_;
    int64_t depth = 0;
    do {
      if (next_is("'") || next_is("\"")) {
        quoted_text();
      } else {
        expect(!rest_.empty(), "]");
        depth += static_cast<int>(rest_[0] == '[') - static_cast<int>(rest_[0] == ']');
        rest_.remove_prefix(1);
      }
    } while (depth > 0);
    return start.substr(0, start.size() - rest_.size());
  }

  Shape shape() {
    Shape sizes;
    expect(take("("), "a tuple");
    while (!take(")")) {
      int64_t size = 0;
      const auto [end, error] = std::from_chars(rest_.data(), rest_.data() + rest_.size(), size);
      expect(error == std::errc() && size >= 0, "a size");
      rest_.remove_prefix(end - rest_.data());
      take("L");  // Python 2's long integers
      require(sizes.rank() < max_rank, "the shape has more than ", max_rank, " axes");
      sizes.push_back(size);
      expect(take(",") || next_is(")"), "a comma or )");
    }
    return sizes;
  }

  std::string_view rest_;
  std::size_t size_;
};

const char* advice_for(std::string_view descr) {
  if (descr.starts_with('[')) return "it is a structured array; save each field as an array of its own";
  if (descr.starts_with("|O")) return "it holds pickled Python objects; save an array of numbers";
  return "hem reads bool, integers, float16, float32 and float64; convert it with astype";
}

}  // namespace

NpyHeader read_npy_header(const ByteStream& stream) {
  int64_t position = 0;
  const auto read = [&](void* target, int64_t bytes) {
    position += bytes;
    require(position <= stream.size, stream.place, ": truncated: the .npy header needs ", position,
            " bytes, and there are ", stream.size);
    stream.read(target, bytes);
  };
  std::string start(npy_magic.size() + 2, '\0');
  read(start.data(), std::ssize(start));
  require(start.starts_with(npy_magic), stream.place, ": not a .npy file: it does not start with \\x93NUMPY");
  const int major = static_cast<std::uint8_t>(start[6]);
  const int minor = static_cast<std::uint8_t>(start[7]);
  require(major >= 1 && major <= 3 && minor == 0, stream.place, ": it has .npy version ", major, ".", minor,
          "; hem reads 1.0, 2.0 and 3.0");
  int64_t length = 0;
  read(&length, major == 1 ? 2 : 4);
  require(length <= max_header_bytes, stream.place, ": the header has ", length, " bytes, and the limit is ",
          max_header_bytes);
  std::string literal(std::min(length, stream.size), '\0');
  read(literal.data(), length);
  NpyHeader header = with_error_prefix(stream.place, [&] { return HeaderParser(literal).parse(); });
  header.bytes = position;
  return header;
}

Array read_npy_data(const ByteStream& stream, const NpyHeader& header) {
  if (!header.type) fail(stream.place, ": cannot read dtype ", Quoted{header.descr}, ": ", advice_for(header.descr));
  const StoredType type = *header.type;
  const int64_t present = stream.size - header.bytes;
  const Array array = with_error_prefix(stream.place, [&] {
    const int64_t bytes = header.shape.numel() * type.size;
    require(bytes == present, bytes > present ? "truncated: " : "", "shape ", header.shape, " needs ", bytes,
            " bytes of data, and there are ", present);
    Shape layout = row_major(header.shape.rank());
    if (header.fortran_order) std::reverse(layout.begin(), layout.end());
    return Array::empty(header.shape, type.dtype, Device::cpu(), layout);
  });
  stream.read(array.data(), present);
  const std::endian order = header.descr.starts_with('>') ? std::endian::big : std::endian::little;
  with_error_prefix(stream.place, [&] { decode_elements(array, type, order); });
  return array;
}

Array read_npy(const std::filesystem::path& path) {
  InputFile file(path);
  const ByteStream stream = file.stream(0, file.size());
  return read_npy_data(stream, read_npy_header(stream));
}

std::string npy_descr(DType dtype) {
  const auto* const row = std::ranges::find(types, dtype, [](const NamedType& row) { return row.type.dtype; });
  require(row != types.end(), "NumPy has no ", dtype, "; convert the tensor with to(DType::Float32), or use hem::save");
  return text(row->type.size == 1 ? '|' : '<', row->name);
}

std::string make_npy_header(std::string_view descr, const Shape& shape) {
  std::string literal = text("{'descr': '", descr, "', 'fortran_order': False, 'shape': ", shape, ", }");
  // The data starts at a multiple of 64 bytes, after the magic, the version, the length and a newline.
  constexpr int64_t prefix_bytes = 10;
  literal.resize(round_up(prefix_bytes + std::ssize(literal) + 1, 64) - prefix_bytes, ' ');
  literal.back() = '\n';
  return text(npy_magic, '\1', '\0', little_endian(literal.size(), 2), literal);
}

void write_npy(const Array& array, const std::filesystem::path& path) {
  const std::string header = with_error_prefix(path.string() + ": cannot write",
                                               [&] { return make_npy_header(npy_descr(array.dtype), array.shape); });
  const Array rows = rows_on_cpu(array);
  ReplacingFile file(path);
  file.write(header.data(), std::ssize(header));
  file.write(rows.data(), rows.bytes());
  file.commit();
}

}  // namespace hem::detail::io
