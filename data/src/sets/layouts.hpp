#pragma once

// The ways in which a data set can be laid out in files and folders: how load_classification recognises and reads each.

#include "data/src/sets/folder.hpp"

namespace hem::detail {

// Throws in the name of `op` for an option that makes no sense, or that is for another layout.
void check_options(const char* op, const SetOptions& options, data::Layout layout);

struct NamedArray {
  std::string name;
  Tensor values;
};
// Checks the arrays that were read from `path`, and gives them the shapes of a set.
data::ClassificationSet make_classification_set(const std::filesystem::path& path, const NamedArray& images,
                                                const NamedArray& labels, const SetOptions& options);

bool has_npy_files(const std::filesystem::path& folder);
bool has_array_split(const std::filesystem::path& path, const SetOptions& options);
data::ClassificationSet load_array_set(const std::filesystem::path& path, const SetOptions& options);

bool has_idx_files(const std::filesystem::path& folder);
bool has_idx_split(const std::filesystem::path& folder, const SetOptions& options);
data::ClassificationSet load_idx_set(const std::filesystem::path& folder, const SetOptions& options);

bool has_cifar_files(const std::filesystem::path& folder);
bool has_cifar_split(const std::filesystem::path& folder, const SetOptions& options);
Paths find_cifar_batches(const std::filesystem::path& folder, data::Split split);

bool has_csv_files(const std::filesystem::path& folder);
bool has_csv_split(const std::filesystem::path& path, const SetOptions& options);
LabelledImages load_csv_set(const std::filesystem::path& path, const SetOptions& options);

bool has_image_split(const std::filesystem::path& folder, const SetOptions& options);
data::ClassificationSet load_image_set(const std::filesystem::path& folder, const SetOptions& options);

// A file that holds one set of samples is the training split, and the split that it is named for.
inline bool file_is_split(const std::filesystem::path& file, data::Split split) {
  return split == data::Split::Train || is_named_for(file, split);
}

}  // namespace hem::detail
