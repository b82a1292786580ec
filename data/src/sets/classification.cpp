// load_classification works out what kind of data set a path holds, and calls the reader for it. A folder is judged by
// what is in it: IDX files come first, then CIFAR batches, then CSV files or subfolders of images. A single file is
// judged by its first bytes: an archive, text, or else a CIFAR batch. Resizing and default class names are the same for
// every kind, and come last.

#include <algorithm>
#include <hem/data/image.hpp>

#include "autograd/src/tensor_impl.hpp"
#include "data/src/images/decode.hpp"
#include "data/src/sets/cifar_batch.hpp"
#include "data/src/sets/layouts.hpp"
#include "data/src/sets/pixel_csv.hpp"
#include "data/src/text.hpp"

namespace hem::detail {
namespace {

namespace fs = std::filesystem;
using data::ClassificationSet;
using data::Split;
using io::require_of;

enum class FolderFormat : std::uint8_t { None, Idx, Cifar, Csv, Images };

ClassificationSet to_tensors(LabelledImages set) {
  return {wrap(set.images), set.labels.defined() ? wrap(set.labels) : Tensor(), std::move(set.class_names)};
}

Paths csv_files(const fs::path& folder) {
  Paths files = list_folder(folder).files;
  std::erase_if(files, [](const fs::path& file) {
    const std::string extension = lower_case(file.extension().string());
    return (extension != ".csv" && extension != ".tsv") || !is_named_for_a_split(file);
  });
  return files;
}

FolderFormat format_of(const fs::path& folder) {
  if (has_idx_files(folder)) return FolderFormat::Idx;
  if (has_cifar_files(folder)) return FolderFormat::Cifar;
  const Paths with_images = folders_with_images(folder);
  // A folder may have both CSV files and images: an image folder with lists of its files, or CSV data with a subfolder
  // of plots. The images win if several subfolders have some, or one that is named for a split.
  const bool surely_images = with_images.size() > 1 || std::ranges::any_of(with_images, is_named_for_a_split);
  if (!surely_images && !csv_files(folder).empty()) return FolderFormat::Csv;
  return with_images.empty() ? FolderFormat::None : FolderFormat::Images;
}

// Text labels must get the same numbers in every split, so the class names come from the training file if there is one.
ClassificationSet load_csv_set(const fs::path& folder, Split split) {
  const Paths files = csv_files(folder);
  const fs::path file = pick_split(folder, files, split, "CSV file");
  if (split == Split::Train ||
      std::ranges::none_of(files, [](const fs::path& other) { return is_named_for(other, Split::Train); }))
    return to_tensors(read_pixel_csv(file));
  return to_tensors(read_pixel_csv(file, read_pixel_csv_names(pick_split(folder, files, Split::Train, "CSV file"))));
}

// A zip file, or safetensors: a header's length, which is below 2^32, and then JSON.
bool is_archive(std::string_view start) {
  using namespace std::string_view_literals;
  return start.starts_with("PK\3\4") || start.starts_with("PK\5\6") ||
         (start.size() > 9 && start.substr(4, 6) == "\0\0\0\0{\""sv);
}

bool is_control(unsigned char byte) { return byte < ' ' && byte != '\t' && byte != '\n' && byte != '\r'; }

// Tells CSV from a CIFAR batch. A batch starts with a label, and the labels 9, 10 and 13 are also a tab and the line
// ends, so a file that starts with one of those must be mostly ASCII and have some digits. Empty and UTF-16 files count
// as text, so that the CSV reader says what is wrong with them.
bool is_text(std::string_view start) {
  if (start.empty() || start.starts_with("\xff\xfe") || start.starts_with("\xfe\xff")) return true;

  if (std::ranges::any_of(start, is_control)) return false;
  const auto beyond_ascii = std::ranges::count_if(start, [](unsigned char byte) { return byte > 127; });
  return static_cast<unsigned char>(start[0]) >= ' ' ||
         (beyond_ascii * 10 < std::ssize(start) && std::ranges::any_of(start, is_digit));
}

ClassificationSet load_file(const fs::path& path, Split split) {
  using namespace std::string_view_literals;
  const std::string start = first_bytes(path, 4096);
  if (is_archive(start)) return load_archive_set(path, split);
  require_of(path, split == Split::Train || is_named_for(path, split), "there is no ", name_of(split),
             " split: the file holds one set of images");
  if (is_text(start)) return to_tensors(read_pixel_csv(path));

  require_of(path, format_by_content(path) == ImageFormat::None,
             "this is one image; give the folder that has a subfolder for each class");
  require_of(path, !start.starts_with("\x1f\x8b"),
             "this is a gzip file; unpack it, or if it is an IDX file give its folder");
  const bool like_idx = start.starts_with("\0\0"sv) && start.size() > 3 && start[2] >= 8 && start[2] <= 14 &&
                        start[3] >= 1 && start[3] <= 4;
  require_of(path, !like_idx || has_cifar_size(io::InputFile(path).size()),
             "this looks like one IDX file; give the folder that has both the images and the labels");
  const bool like_cifar =
      static_cast<unsigned char>(start[0]) < ' ' || start[0] == '\x80' || has_cifar_size(io::InputFile(path).size());
  require_of(path, like_cifar,
             "not a data set that hem reads: it is neither a CIFAR batch nor .npz, and pixel CSV cannot have the "
             "control character at byte ",
             std::ranges::find_if(start, is_control) - start.begin());
  return to_tensors(read_cifar({path}));
}

ClassificationSet load_folder(const fs::path& path, const data::ClassificationOptions& options) {
  const FolderFormat format = format_of(path);
  switch (format) {
    case FolderFormat::Idx:
      return load_idx_set(path, options.split);
    case FolderFormat::Cifar:
      return to_tensors(read_cifar(find_cifar_batches(path, options.split)));
    case FolderFormat::Csv:
      return load_csv_set(path, options.split);
    case FolderFormat::Images:
      return load_image_set(path, options);
    case FolderFormat::None:
      fail(path.string(),
           ": there is no data set in the folder: no IDX files (such as train-images-idx3-ubyte), CIFAR batches "
           "(data_batch_1.bin or train.bin), train.csv, or subfolders with PNG or JPEG files; for any other CSV or "
           ".npz file, give its own path");
  }
  unhandled("FolderFormat", format);
}

}  // namespace

Shape checked_image_size(const char* op, const data::ClassificationOptions& options) {
  return options.image_size.values().empty() ? Shape() : expand_sizes(op, "image_size", options.image_size, 2, 1);
}

}  // namespace hem::detail

namespace hem::data {

ClassificationSet load_classification(const std::filesystem::path& path, const ClassificationOptions& options) {
  const Shape size = detail::checked_image_size("load_classification", options);
  std::error_code ignored;
  const std::filesystem::file_status status = std::filesystem::status(path, ignored);
  // For a path that is absent, this only chooses the message.
  const bool is_folder = exists(status) ? is_directory(status) : !path.has_extension();
  ClassificationSet set = is_folder ? detail::load_folder(path, options) : detail::load_file(path, options.split);
  if (!size.empty() && size != Shape{set.images.size(2), set.images.size(3)})
    set.images = resize_image(set.images, options.image_size);
  if (set.class_names.empty() && set.labels.defined() && set.labels.numel() > 0) {
    const auto largest = set.labels.max().item<int64_t>();
    for (int64_t label = 0; label <= largest; ++label) set.class_names.push_back(std::to_string(label));
  }
  return set;
}

bool is_image_folder(const std::filesystem::path& path) {
  std::error_code ignored;
  return std::filesystem::is_directory(path, ignored) && detail::format_of(path) == detail::FolderFormat::Images;
}

}  // namespace hem::data
