// A batch of CIFAR's binary version has no header, only records of one size. A record is one label byte (CIFAR-10) or a
// coarse and a fine one (CIFAR-100), followed by the red, green and blue planes of a 32 x 32 image. That is the order
// of (N, 3, 32, 32), so the pixels are copied as they are. The class names are the lines of a text file beside the
// batches.

#include "data/src/sets/cifar_batch.hpp"

#include <array>
#include <cstring>
#include <sstream>

#include "data/src/text.hpp"

namespace hem::detail {
namespace {

namespace fs = std::filesystem;
using io::require_of;

constexpr int64_t side = 32, image_bytes = 3 * side * side;
constexpr int64_t max_names_bytes = 1 << 16;

struct Variant {
  const char* name;
  int64_t label_bytes;
  std::array<int, 2> classes;  // for each label byte
  const char* names_file;

  int64_t record_bytes() const { return label_bytes + image_bytes; }
};

constexpr Variant cifar10{.name = "CIFAR-10", .label_bytes = 1, .classes = {10, 0}, .names_file = "batches.meta.txt"};
constexpr Variant cifar100{
    .name = "CIFAR-100", .label_bytes = 2, .classes = {20, 100}, .names_file = "fine_label_names.txt"};

// Describes the first label that is out of range; empty if there is none.
std::string label_fault(io::InputFile& file, const Variant& variant) {
  for (int64_t start = 0; start < file.size(); start += variant.record_bytes()) {
    std::array<std::uint8_t, 2> labels{};
    file.read(labels.data(), start, variant.label_bytes);
    for (int64_t byte = 0; byte < variant.label_bytes; ++byte) {
      if (labels[byte] >= variant.classes[byte])
        return text("the label at byte ", start + byte, " is ", int{labels[byte]}, ", and ", variant.name,
                    "'s are below ", variant.classes[byte]);
    }
  }
  return {};
}

// Tells CIFAR-10 from CIFAR-100: the file's size must be a whole number of that variant's records, and every label must
// be in its range.
const Variant& variant_of(const fs::path& path) {
  require_of(path, !first_bytes(path, 1).starts_with('\x80'),
             "this is a Python pickle, as in CIFAR's Python version; hem needs the binary version, "
             "cifar-10-binary.tar.gz or cifar-100-binary.tar.gz");
  io::InputFile file(path);
  require_of(path, has_cifar_size(file.size()), "truncated, or not a CIFAR batch: its ", file.size(),
             " bytes are not a whole number of records of 3073 bytes (CIFAR-10) or 3074 (CIFAR-100)");
  std::string fault;
  for (const Variant* variant : {&cifar10, &cifar100}) {
    if (file.size() % variant->record_bytes() != 0) continue;
    fault = label_fault(file, *variant);
    if (fault.empty()) return *variant;
  }
  fail(path.string(), ": ", fault);
}

std::vector<std::string> read_names(const fs::path& path) {
  std::string content = first_bytes(path, max_names_bytes + 1);
  require_of(path, std::ssize(content) <= max_names_bytes, "it is longer than the limit of ", max_names_bytes,
             " bytes");
  if (content.starts_with(byte_order_mark)) content.erase(0, byte_order_mark.size());
  std::vector<std::string> names;
  std::istringstream lines(content);
  for (std::string line; std::getline(lines, line);) {
    if (!trimmed(line).empty()) names.emplace_back(trimmed(line));
  }
  return names;
}

}  // namespace

bool has_cifar_size(int64_t bytes) {
  return bytes > 0 && (bytes % cifar10.record_bytes() == 0 || bytes % cifar100.record_bytes() == 0);
}

LabelledImages read_cifar(const std::vector<fs::path>& batches) {
  const Variant& variant = variant_of(batches.front());
  std::vector<int64_t> counts;
  int64_t total = 0;
  for (const fs::path& batch : batches) {
    const Variant& own = counts.empty() ? variant : variant_of(batch);
    require_of(batch, &own == &variant, "it holds ", own.name, " records, but ", batches.front().filename(), " holds ",
               variant.name);
    total += counts.emplace_back(io::InputFile(batch).size() / variant.record_bytes());
  }

  LabelledImages set{Array::empty({total, 3, side, side}, DType::UInt8), Array::empty({total}, DType::Int64), {}};
  const fs::path names_file = batches.front().parent_path() / variant.names_file;
  if (std::error_code ignored; fs::exists(names_file, ignored)) {
    set.class_names = read_names(names_file);
  } else {
    for (int label = 0; label < variant.classes[variant.label_bytes - 1]; ++label)
      set.class_names.push_back(std::to_string(label));
  }

  std::vector<std::uint8_t> record(variant.record_bytes());
  int64_t sample = 0;
  for (std::size_t batch = 0; batch < batches.size(); ++batch) {
    io::InputFile file(batches[batch]);
    for (int64_t index = 0; index < counts[batch]; ++index, ++sample) {
      file.read(record.data(), index * variant.record_bytes(), variant.record_bytes());
      const int64_t label = record[variant.label_bytes - 1];
      require_of(batches[batch], label < std::ssize(set.class_names), "record ", index, " has the label ", label,
                 ", but ", variant.names_file, " names ", set.class_names.size(), " classes");
      set.labels.data<int64_t>()[sample] = label;
      std::memcpy(set.images.data() + sample * image_bytes, record.data() + variant.label_bytes, image_bytes);
    }
  }
  return set;
}

}  // namespace hem::detail
