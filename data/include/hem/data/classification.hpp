#pragma once

#include <filesystem>
#include <hem/tensor.hpp>
#include <string>
#include <vector>

namespace hem::data {

/// Files and folders are matched by name: train or training; test, testing or t10k; val, valid or validation.
enum class Split : std::uint8_t { Train, Test, Validation };

/// For `load_classification` and ImageFolder.
struct ClassificationOptions {
  Split split = Split::Train;     ///< data that has no splits counts as Train; a split that is absent is an error
  Ints image_size = {};           ///< one size or {height, width}, as for `resize_image`; empty keeps the size
  bool exif_orientation = false;  ///< turns the photos of an image folder upright
};

/// One split, on the CPU.
struct ClassificationSet {
  Tensor images;                              ///< (N, C, H, W), with the values as stored
  Tensor labels;                              ///< Int64, (N); undefined for a CSV file with no label column
  std::vector<std::string> class_names = {};  ///< by label; the numbers as text where the format has no names
  int64_t skipped_files = 0;                  ///< hidden and stray entries of an image folder
};

/// Reads one split of a data set into memory: a folder of IDX files, CIFAR's binary files, a folder of images for
/// each class, pixel CSV, or an .npz file with MedMNIST's or Keras's keys. It tells them apart by itself.
ClassificationSet load_classification(const std::filesystem::path& path, const ClassificationOptions& options = {});

/// Whether `load_classification` would read the path as an image folder.
bool is_image_folder(const std::filesystem::path& path);

}  // namespace hem::data
