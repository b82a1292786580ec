// load_classification finds the layout, unless the options give it, and calls the reader for it. A folder is judged by
// what is in it, and a file by its first bytes. Resizing and default class names are the same for every layout.

#include <algorithm>

#include "autograd/src/tensor_impl.hpp"
#include "data/src/images/decode.hpp"
#include "data/src/sets/cifar_batch.hpp"
#include "data/src/sets/image_tree.hpp"
#include "data/src/sets/layouts.hpp"
#include "data/src/text.hpp"
#include "io/src/formats.hpp"

namespace hem::detail {
namespace {

namespace fs = std::filesystem;
using namespace std::string_view_literals;
using data::ClassificationSet;
using data::Layout;
using io::require_of;

// Auto if the folder has no data set.
Layout folder_layout(const fs::path& folder, const SetOptions& options) {
  if (has_idx_files(folder)) return Layout::Idx;
  if (has_cifar_files(folder)) return Layout::Cifar;
  // An image folder may have lists of its files beside it, and a table a subfolder of plots.
  const Paths pictures = folders_with_pictures(folder, options);
  if (pictures.size() > 1 || std::ranges::any_of(pictures, is_named_for_a_split)) return Layout::ImageFolder;
  if (has_csv_files(folder)) return Layout::Csv;
  if (has_npy_files(folder)) return Layout::Arrays;
  return pictures.empty() ? Layout::Auto : Layout::ImageFolder;
}

// A CIFAR batch starts with a label, which is a control character or, for the labels 9, 10 and 13, a tab or a line end.
// So text that starts with one of those must be mostly ASCII and have some digits.
bool is_text(std::string_view start) {
  const auto is_control = [](unsigned char byte) { return byte < ' ' && byte != '\t' && byte != '\n' && byte != '\r'; };
  if (std::ranges::any_of(start, is_control)) return false;
  const auto beyond_ascii = std::ranges::count_if(start, [](unsigned char byte) { return byte > 127; });
  return start.empty() || static_cast<unsigned char>(start[0]) >= ' ' ||
         (beyond_ascii * 10 < std::ssize(start) && std::ranges::any_of(start, is_digit));
}

Layout file_layout(const fs::path& path, const SetOptions& options) {
  if (io::is_archive(path)) return Layout::Arrays;
  require_of(path, !has_image_signature(path),
             "this is one image; give the folder that has a subfolder for each class");
  const std::string start = first_bytes(path, 4096);
  if (is_text(start) || !options.encoding.empty()) return Layout::Csv;
  if (has_cifar_size(io::InputFile(path).size())) return Layout::Cifar;
  require_of(path, !start.starts_with("\x1f\x8b"),
             "this is a gzip file; unpack it, or if it is an IDX file give its folder");
  require_of(path, !start.starts_with("\x93NUMPY") && !start.starts_with("\0\0\x08"sv),
             "this is one array; give the folder that has both the images and the labels");
  require_of(path, static_cast<unsigned char>(start[0]) < ' ' || start[0] == '\x80',
             "not a data set that hem reads; if it is text in UTF-16, set the encoding option");
  return Layout::Cifar;  // whose reader says what is wrong with it
}

Layout checked_layout(const char* op, const fs::path& path, const SetOptions& options) {
  Layout layout = options.layout;
  if (layout == Layout::Auto) {
    // For a path that is absent, this only chooses the message.
    std::error_code ignored;
    const bool is_file = fs::exists(path, ignored) ? !is_folder(path) : path.has_extension();
    layout = is_file ? file_layout(path, options) : folder_layout(path, options);
  }
  require_of(path, layout != Layout::Auto,
             "there is no data set in the folder: no subfolders with pictures, IDX files (such as "
             "train-images-idx3-ubyte), CIFAR batches, .npy files or train.csv; give a file's own path, or set the "
             "layout option");
  check_options(op, options, layout);
  return layout;
}

ClassificationSet to_tensors(LabelledImages set) {
  return {wrap(set.images), set.labels.defined() ? wrap(set.labels) : Tensor(), std::move(set.class_names)};
}

ClassificationSet load_cifar_set(const fs::path& path, const SetOptions& options) {
  require_of(path, is_folder(path) || file_is_split(path, options.split), "there is no ", name_of(options.split),
             " split: the file holds one set of images");
  const Paths batches = is_folder(path) ? find_cifar_batches(path, options.split) : Paths{path};
  report(options, path.string(), ": the CIFAR batches ", names_of(batches));
  return to_tensors(read_cifar(batches));
}

ClassificationSet load_set(const fs::path& path, const SetOptions& options, Layout layout) {
  switch (layout) {
    case Layout::ImageFolder:
      return load_image_set(path, options);
    case Layout::Csv:
      return to_tensors(load_csv_set(path, options));
    case Layout::Arrays:
      return load_array_set(path, options);
    case Layout::Idx:
      return load_idx_set(path, options);
    case Layout::Cifar:
      return load_cifar_set(path, options);
    case Layout::Auto:
      break;
  }
  unhandled("Layout", layout);
}

// One class is the mark of a wrong guess. In IDX and CIFAR nothing about the labels is guessed.
void refuse_one_class(const fs::path& path, const ClassificationSet& set, const SetOptions& options, Layout layout) {
  const bool is_told = options.layout != Layout::Auto || options.label_column || !options.labels_array.empty();
  if (is_told || layout == Layout::Idx || layout == Layout::Cifar || options.split != data::Split::Train) return;
  const auto label = set.labels.max().item<int64_t>();
  require_of(path, set.labels.min().item<int64_t>() != label, "all samples are in one class, ",
             io::Quoted{set.class_names[label]}, "; set the ",
             layout == Layout::ImageFolder ? "train_path"
             : layout == Layout::Csv       ? "label_column"
                                           : "labels_array",
             " option if the classes are elsewhere, or the layout option to read it as it is");
}

}  // namespace
}  // namespace hem::detail

namespace hem::data {

ClassificationSet load_classification(const std::filesystem::path& path, const ClassificationOptions& options) {
  const Layout layout = detail::checked_layout("load_classification", path, options);
  ClassificationSet set = detail::load_set(path, options, layout);
  if (set.labels.defined() && set.labels.numel() > 0) {
    const int64_t numbered = set.class_names.empty() ? set.labels.max().item<int64_t>() + 1 : 0;
    for (int64_t label = 0; label < numbered; ++label) set.class_names.push_back(std::to_string(label));
    detail::refuse_one_class(path, set, options, layout);
  }
  const bool is_series = set.images.dim() == 3;
  if (!options.image_size.values().empty()) {
    detail::io::require_of(path, !is_series, "the samples are series, and the image_size option is for pictures");
    const Shape size = detail::expand_sizes("load_classification", "image_size", options.image_size, 2, 1);
    if (size != Shape{set.images.size(2), set.images.size(3)})
      set.images = resize_image(set.images, options.image_size);
  }
  detail::report(options, "  read as ",
                 is_series ? "series, (N, C, L) = " : "pictures, (N, C, H, W) = ", set.images.shape(), " of ",
                 set.images.dtype());
  return set;
}

bool has_split(const std::filesystem::path& path, const ClassificationOptions& options) {
  const Layout layout = detail::checked_layout("has_split", path, options);
  switch (layout) {
    case Layout::ImageFolder:
      return detail::has_image_split(path, options);
    case Layout::Csv:
      return detail::has_csv_split(path, options);
    case Layout::Arrays:
      return detail::has_array_split(path, options);
    case Layout::Idx:
      return detail::has_idx_split(path, options);
    case Layout::Cifar:
      return detail::is_folder(path) ? detail::has_cifar_split(path, options)
                                     : detail::file_is_split(path, options.split);
    case Layout::Auto:
      break;
  }
  detail::unhandled("Layout", layout);
}

bool is_image_folder(const std::filesystem::path& path) {
  return detail::is_folder(path) && detail::folder_layout(path, {}) == Layout::ImageFolder;
}

}  // namespace hem::data
