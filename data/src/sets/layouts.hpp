#pragma once

// The formats behind load_classification.

#include "data/src/sets/folder.hpp"

namespace hem::detail {

// Checks a pair of tensors from a file, and puts the images' channels second. The names are for messages.
data::ClassificationSet make_classification_set(const std::filesystem::path& path, const Tensor& images,
                                                const std::string& images_name, const Tensor& labels,
                                                const std::string& labels_name);
data::ClassificationSet load_archive_set(const std::filesystem::path& path, data::Split split);

bool has_idx_files(const std::filesystem::path& folder);
data::ClassificationSet load_idx_set(const std::filesystem::path& folder, data::Split split);

bool has_cifar_files(const std::filesystem::path& folder);
Paths find_cifar_batches(const std::filesystem::path& folder, data::Split split);

// The subfolders with an image at any depth.
Paths folders_with_images(const std::filesystem::path& folder);
data::ClassificationSet load_image_set(const std::filesystem::path& folder, const data::ClassificationOptions& options);

// Empty, or a height and a width.
Shape checked_image_size(const char* op, const data::ClassificationOptions& options);

}  // namespace hem::detail
