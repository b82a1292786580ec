#pragma once

#include <filesystem>
#include <hem/data/image.hpp>
#include <hem/tensor.hpp>
#include <iosfwd>
#include <optional>
#include <string>
#include <variant>
#include <vector>

namespace hem::data {

/// Files and folders are matched by name: train or training; test, testing or t10k; val, valid, validation, dev or
/// eval.
enum class Split : std::uint8_t { Train, Test, Validation };

/// How a data set lies in files and folders.
enum class Layout : std::uint8_t {
  Auto,         ///< told from what is there; a result that is absurd, such as one class, is an error
  ImageFolder,  ///< a subfolder of pictures for each class
  Csv,          ///< a table with one sample in each row, or a folder with one for each split
  Arrays,       ///< an .npz, safetensors or PyTorch file, or a folder of .npy files
  Idx,          ///< a folder of files as MNIST's
  Cifar,        ///< CIFAR's binary batches
};

/// A table's column: its name in the header, or its place, from 0 for the first or -1 for the last.
using Column = std::variant<int64_t, std::string>;

/// For `load_classification` and ImageFolder. What is not set is inferred; where that is in doubt, the error names the
/// option. One that says how to read another layout is an error.
struct ClassificationOptions {
  Split split = Split::Train;      ///< data that has no splits counts as Train; a split that is absent is an error
  Ints image_size = {};            ///< one size or {height, width}, as for `resize_image`; empty keeps the size
  bool exif_orientation = false;   ///< turns the photos of an image folder upright
  Layout layout = Layout::Auto;    ///< the way in
  std::ostream* report = nullptr;  ///< is told in a few lines how the data was read, and what was left out

  // Image folders and CSV. The paths start from the data set's folder, or from the one that its file is in.
  std::filesystem::path train_path = {};       ///< the split's folder or file; "." if the subfolders are the classes
  std::filesystem::path test_path = {};        ///< as train_path
  std::filesystem::path validation_path = {};  ///< as train_path
  std::vector<std::string> class_names = {};   ///< by label; other subfolders are left out, and other labels refused

  // Image folders.
  BitDepth bit_depth = BitDepth::Auto;       ///< as for `load_image`
  bool first_page = false;                   ///< reads the first page of a TIFF file that has several
  std::vector<std::string> extensions = {};  ///< reads only files with these, such as ".jpg", in any letter case

  // CSV, arrays and IDX.
  Ints sample_shape = {};                  ///< {height, width}, or {length} for a series, where -1 takes any length
  std::optional<bool> channels_last = {};  ///< whether a pixel's or a moment's channels lie side by side

  // Arrays and IDX. They are read whatever the split.
  std::string images_array = {};  ///< its key, or its file in the folder
  std::string labels_array = {};  ///< as images_array

  // CSV.
  std::optional<Column> label_column = {};   ///< where the labels are
  bool has_labels = true;                    ///< false takes no column for labels
  std::vector<Column> ignored_columns = {};  ///< neither labels nor values
  std::optional<int64_t> header_rows = {};  ///< the rows above the samples, not counting blank ones; the last has names
  std::optional<char> separator = {};       ///< a space stands for any number of them
  std::string encoding = {};                ///< as iconv names it, such as "UTF-16"; by default the text is UTF-8
};

/// One split, on the CPU.
struct ClassificationSet {
  Tensor images;                              ///< (N, C, H, W), or (N, C, L) for series, with the values as stored
  Tensor labels;                              ///< Int64, (N); undefined for a CSV file with no label column
  std::vector<std::string> class_names = {};  ///< by label; the numbers as text where the format has no names
  int64_t skipped_files = 0;                  ///< hidden and stray entries of an image folder
};

/// Reads one split of a data set into memory.
ClassificationSet load_classification(const std::filesystem::path& path, const ClassificationOptions& options = {});

/// Whether the data set has the split that the options ask for. An image folder's counts if it is sorted into classes.
bool has_split(const std::filesystem::path& path, const ClassificationOptions& options);

/// Whether `load_classification` would read the path as an image folder, unless told otherwise.
bool is_image_folder(const std::filesystem::path& path);

}  // namespace hem::data
