#pragma once

#include <filesystem>
#include <hem/data/classification.hpp>
#include <hem/data/dataset.hpp>
#include <string>
#include <vector>

namespace hem::data {

/// Pictures in a subfolder for each class, in torchvision's order. Only their names are held in memory.
/// Where the folder has train and test or val subfolders, all splits take their classes from train.
class ImageFolder : public Dataset {
 public:
  /// Lists one split's files, and decodes none.
  explicit ImageFolder(const std::filesystem::path& path, const ClassificationOptions& options = {});

  int64_t size() const override { return std::ssize(files_); }
  /// Decodes one file to a (3, H, W) input and an Int64 target of rank 0. Safe on several threads at once.
  Sample get(int64_t index) const override;

  /// The subfolders' names, by label.
  const std::vector<std::string>& class_names() const& { return class_names_; }
  std::vector<std::string> class_names() const&& { return class_names_; }
  /// The hidden and stray entries that were passed over. A folder counts as one.
  int64_t skipped_files() const { return skipped_files_; }
  /// A sample's file and label, without decoding it.
  std::filesystem::path path(int64_t index) const;
  int64_t label(int64_t index) const;

 private:
  struct File {
    std::string path;
    int64_t label;
  };

  const File& file(int64_t index) const;
  bool suits_eight_bits() const;

  ClassificationOptions options_;
  std::vector<File> files_;
  std::vector<std::string> class_names_;
  int64_t skipped_files_ = 0;
};

}  // namespace hem::data
