#pragma once

// The ways in which a data set can be laid out in files and folders: how load_classification recognises and reads each.

#include "data/src/sets/folder.hpp"

namespace hem::detail {

// Checks the images and labels that were read from `path`, and makes them (N, C, H, W) and Int64 (N). The names are for
// messages.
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

// The image_size option as a height and a width, or empty if it is not set.
Shape checked_image_size(const char* op, const data::ClassificationOptions& options);

}  // namespace hem::detail
