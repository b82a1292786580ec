#pragma once

// Which files below a folder are pictures, and which of its subfolders are splits and classes.

#include <functional>

#include "data/src/sets/folder.hpp"

namespace hem::detail {

// By its content, or by its name: a damaged picture, or one in a format that hem lacks, must not pass for a stray.
bool is_picture(const std::filesystem::path& file, const SetOptions& options);

// Calls `visit` with the folder and every folder below it, until one call returns true. Links are followed, and one
// that leads back to a folder above it is an error.
bool walk(const std::filesystem::path& top,
          const std::function<bool(const std::filesystem::path&, const Listing&)>& visit);

// The subfolders with a picture at any depth.
Paths folders_with_pictures(const std::filesystem::path& folder, const SetOptions& options);

// The folder whose subfolders are the split's classes. If there is no such split, it is empty or, if `is_needed`, an
// error.
std::filesystem::path find_split_folder(const std::filesystem::path& root, const SetOptions& options, data::Split split,
                                        bool is_needed);

// Throws if the classes look like something else, unless the options say that they are classes.
void check_classes(const std::filesystem::path& training, const Paths& classes, const SetOptions& options);

}  // namespace hem::detail
