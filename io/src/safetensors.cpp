// A safetensors file starts with the length of its header, in eight little-endian bytes. The header is a JSON object
// that gives each tensor's dtype, shape and range of bytes in the data, and may hold a map of strings under
// "__metadata__". The data follows: row-major, little-endian and without gaps. The reader parses the header twice,
// first to check its limits and then to collect the entries. It allocates arrays only once it knows that their ranges
// cover the data exactly.
//
// The format has no checksum, so hem can add one to the metadata. The reader verifies it and takes it out, so that a
// state that is loaded, changed and saved carries no stale one.

#include "io/src/safetensors.hpp"

#include <zlib.h>

#include <algorithm>
#include <array>
#include <deque>
#include <nlohmann/json.hpp>
#include <set>

#include "io/src/elements.hpp"
#include "io/src/file.hpp"

namespace hem::detail::io {
namespace {

using Json = nlohmann::json;

constexpr int64_t max_header_bytes = 100'000'000;
constexpr int64_t length_bytes = 8;
constexpr const char* checksum_key = "hem_checksum";

// The writer takes the first row that has its dtype, so the types that are widened on reading come last.
constexpr std::array<NamedType, 13> types{{{"BOOL", stored::boolean},
                                           {"U8", stored::uint8},
                                           {"I32", stored::int32},
                                           {"I64", stored::int64},
                                           {"F16", stored::float16},
                                           {"BF16", stored::bfloat16},
                                           {"F32", stored::float32},
                                           {"F64", stored::float64},
                                           {"I8", stored::int8},
                                           {"I16", stored::int16},
                                           {"U16", stored::uint16},
                                           {"U32", stored::uint32},
                                           {"U64", stored::uint64}}};

std::string_view type_name(DType dtype) {
  const auto* const row = std::ranges::find(types, dtype, [](const NamedType& named) { return named.type.dtype; });
  if (row == types.end()) unhandled("DType", dtype);
  return row->name;
}

std::vector<int64_t> sizes_of(const Array& array) { return {array.shape.begin(), array.shape.end()}; }

// The sum of a CRC-32 for each tensor and each entry of the metadata, which another writer may put in another order.
class Checksum {
 public:
  void add(const std::string& name, const Array& rows) {
    add(text(name, '\0', type_name(rows.dtype), '\0', Json(sizes_of(rows)).dump()), rows.data(), rows.bytes());
  }
  void add(const Metadata& metadata) {
    for (const auto& [key, value] : metadata) add(key + '\0', value.data(), std::ssize(value));
  }

  // Always ten digits.
  std::string digits() const { return std::to_string(10'000'000'000 + sum_).substr(1); }

 private:
  void add(const std::string& label, const void* data, int64_t bytes) {
    const uLong crc = crc32_z(0, reinterpret_cast<const Bytef*>(label.data()), label.size());
    sum_ += bytes == 0 ? crc : crc32_z(crc, static_cast<const Bytef*>(data), bytes);
  }

  std::uint32_t sum_ = 0;
};

struct Entry {
  std::string name;
  StoredType type;
  Shape shape;
  int64_t begin;
  int64_t end;
};

// The first pass over the header. It refuses what a JSON parser would accept: a name given twice, and nesting or lists
// large enough to exhaust memory.
class HeaderCheck : public Json::json_sax_t {
 public:
  bool null() override { return count(); }
  bool boolean(bool /*value*/) override { return count(); }
  bool number_integer(number_integer_t /*value*/) override { return count(); }
  bool number_unsigned(number_unsigned_t /*value*/) override { return count(); }
  bool number_float(number_float_t /*value*/, const string_t& /*digits*/) override { return count(); }
  bool string(string_t& /*value*/) override { return names_.size() <= 2 || count(); }
  bool binary(binary_t& /*value*/) override { return true; }
  bool start_object(std::size_t /*size*/) override { return enter(); }
  bool start_array(std::size_t /*size*/) override { return enter(); }
  bool end_object() override { return leave(); }
  bool end_array() override { return leave(); }
  bool key(string_t& name) override {
    require(names_.back().insert(name).second, "the header names ", Quoted{name}, " twice");
    if (names_.size() == 1) values_ = 0;
    return true;
  }
  bool parse_error(std::size_t place, const std::string& /*token*/, const Json::exception& /*error*/) override {
    fail("the header is not valid JSON at byte ", length_bytes + place - 1);
  }

 private:
  bool count() {
    constexpr int max_values = 256;
    require(++values_ <= max_values, "an entry of the header has more than ", max_values, " values");
    return true;
  }
  bool enter() {
    constexpr std::size_t max_depth = 16;
    require(names_.size() < max_depth, "the header is nested more than ", max_depth, " deep");
    names_.emplace_back();
    return count();
  }
  bool leave() {
    names_.pop_back();
    return true;
  }

  std::vector<std::set<std::string>> names_;  // the keys seen so far in each open object or list
  // Values in the current entry. Strings directly inside it are not counted, since metadata may have any number.
  int values_ = 0;
};

Shape read_sizes(const Json& entry, const char* key) {
  require(entry.contains(key) && entry[key].is_array(), "has no list \"", key, "\"");
  require(std::ssize(entry[key]) <= max_rank, "has more than ", max_rank, " numbers in \"", key, "\"");
  Shape counts;
  for (const Json& count : entry[key]) {
    require(count.is_number_unsigned() && count.get<std::uint64_t>() <= max_extent, "has a bad number in \"", key,
            "\"");
    counts.push_back(count.get<int64_t>());
  }
  return counts;
}

Entry read_entry(const std::string& name, const Json& entry) try {
  require(entry.is_object() && entry.contains("dtype") && entry["dtype"].is_string(), "has no \"dtype\"");
  const auto dtype_name = entry["dtype"].get<std::string>();
  const auto* const known = std::ranges::find(types, dtype_name, &NamedType::name);
  require(known != types.end(), "has dtype ", dtype_name, "; hem reads BOOL, the integers, F16, BF16, F32 and F64");
  const Shape shape = read_sizes(entry, "shape");
  const Shape offsets = read_sizes(entry, "data_offsets");
  require(offsets.rank() == 2, "needs two \"data_offsets\"");
  const int64_t bytes = shape.numel() * known->type.size;
  require(offsets[1] - offsets[0] == bytes, "needs ", bytes, " bytes for ", dtype_name, " ", shape,
          " but has the offsets ", offsets);
  return {.name = name, .type = known->type, .shape = shape, .begin = offsets[0], .end = offsets[1]};
} catch (const Error& error) {
  fail("tensor ", Quoted{name}, " ", error.what());
}

void read_metadata(const Json& metadata, Archive& archive) {
  if (metadata.is_null()) return;
  const bool all_text =
      std::all_of(metadata.begin(), metadata.end(), [](const Json& value) { return value.is_string(); });
  require(metadata.is_object() && all_text, metadata_name, " must map strings to strings");
  metadata.get_to(archive.metadata);
}

std::deque<Entry> read_header(const std::string& header, int64_t data_bytes, Archive& archive) {
  HeaderCheck check;
  Json::sax_parse(header, &check);
  require(header[header.find_first_not_of(" \t\r\n")] == '{', "the header is not a JSON object");
  // The callback makes the parser discard each entry once it is read. With many small tensors, a JSON tree of the whole
  // header would take more memory than their data.
  std::deque<Entry> entries;
  std::string name;
  const auto take_entry = [&](int depth, Json::parse_event_t event, const Json& value) {
    using Event = Json::parse_event_t;
    if (depth != 1 || event == Event::object_start || event == Event::array_start) return true;
    if (event == Event::key) {
      value.get_to(name);
    } else if (name == metadata_name) {
      read_metadata(value, archive);
    } else {
      entries.push_back(read_entry(name, value));
    }
    return event == Event::key;
  };
  const Json emptied = Json::parse(header, take_entry);
  std::ranges::sort(entries, {}, [](const Entry& entry) { return std::tie(entry.begin, entry.end, entry.name); });
  int64_t covered = 0;
  for (const Entry& entry : entries) {
    require(entry.begin == covered, "tensor ", Quoted{entry.name}, " starts at data byte ", entry.begin, ", not ",
            covered, ": the data has a gap or an overlap");
    covered = entry.end;
  }
  require(covered == data_bytes, covered > data_bytes ? "truncated: " : "", "the header describes ", covered,
          " bytes of data, and the file has ", data_bytes);
  return entries;
}

// The text is joined entry by entry, because a Json object would sort the names and lose the archive's order.
// It starts with its own length.
std::string make_header(const Archive& archive, const Metadata& metadata) {
  std::string header = "{";
  const auto append = [&](const std::string& name, const Json& value) {
    header += text(header.size() > 1 ? "," : "", Json(name).dump(), ':', value.dump());
  };
  if (!metadata.empty()) append(metadata_name, metadata);
  int64_t offset = 0;
  for (const auto& [name, array] : archive.arrays) {
    append(name, {{"dtype", type_name(array.dtype)},
                  {"shape", sizes_of(array)},
                  {"data_offsets", {offset, offset + array.bytes()}}});
    offset += array.bytes();
  }
  header += '}';
  header.resize(round_up(std::ssize(header), length_bytes), ' ');
  return little_endian(header.size(), length_bytes) + header;
}

}  // namespace

Archive read_safetensors(const std::filesystem::path& path) {
  InputFile file(path);
  require_of(path, file.size() > length_bytes, "not a safetensors file: it has only ", file.size(), " bytes");
  std::uint64_t length = 0;
  file.read(&length, 0, length_bytes);
  require_of(path, length <= max_header_bytes, "not a safetensors file: its first bytes give a header of ", length,
             " bytes, and the limit is ", max_header_bytes);
  const int64_t data_start = length_bytes + static_cast<int64_t>(length);
  require_of(path, data_start <= file.size(), "truncated: the header ends at byte ", data_start, ", and the file has ",
             file.size());

  Archive archive;
  std::deque<Entry> entries;
  {
    const std::string header = file.read_text(length_bytes, data_start - length_bytes);
    entries = with_error_prefix(path, [&] { return read_header(header, file.size() - data_start, archive); });
  }
  const auto stated = archive.metadata.extract(checksum_key);
  Checksum checksum;
  archive.arrays.reserve(entries.size());
  for (; !entries.empty(); entries.pop_front()) {
    const Entry& entry = entries.front();
    const Array array = with_error_prefix(path, [&] { return Array::empty(entry.shape, entry.type.dtype); });
    file.read(array.data(), data_start + entry.begin, entry.end - entry.begin);
    try {
      decode_elements(array, entry.type, std::endian::little);
    } catch (const Error& error) {
      require_of(path, false, "tensor ", Quoted{entry.name}, ": ", error.what());
    }
    if (stated) checksum.add(entry.name, array);
    archive.arrays.emplace_back(entry.name, array);
  }
  checksum.add(archive.metadata);
  require_of(path, !stated || stated.mapped() == checksum.digits(),
             "damaged: the checksum does not match; if another program has changed the file on purpose, take \"",
             checksum_key, "\" out of its metadata");
  return archive;
}

void write_safetensors(const Archive& archive, const std::filesystem::path& path, bool with_checksum) {
  require_of(path, !archive.metadata.contains(checksum_key), "cannot write: the metadata key ", checksum_key,
             " is reserved");
  ReplacingFile file(path);
  Checksum checksum;
  checksum.add(archive.metadata);
  const auto write_header = [&] {
    Metadata metadata = archive.metadata;
    if (with_checksum) metadata[checksum_key] = checksum.digits();
    const std::string header = make_header(archive, metadata);
    require_of(path, std::ssize(header) <= length_bytes + max_header_bytes,
               "cannot write: the names and the metadata take more than ", max_header_bytes, " bytes");
    file.write(header.data(), std::ssize(header));
  };
  write_header();
  for (const auto& [name, array] : archive.arrays) {
    const Array rows = rows_on_cpu(array);
    if (with_checksum) checksum.add(name, rows);
    file.write(rows.data(), rows.bytes());
  }
  if (with_checksum) {
    file.rewind();
    write_header();
  }
  file.commit();
}

}  // namespace hem::detail::io
