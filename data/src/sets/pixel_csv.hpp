#pragma once

#include <filesystem>

#include "data/src/sets/labelled.hpp"

namespace hem::detail {

// Reads one grey square from each row, as (N, 1, side, side): UInt8 if all values are whole and from 0 to 255, or else
// Float32. Text labels become indices into their sorted names, or into `class_names`, which must be sorted, if those
// are given.
LabelledImages read_pixel_csv(const std::filesystem::path& path, const std::vector<std::string>& class_names = {});
// The names that `read_pixel_csv` would give, without the pixels.
std::vector<std::string> read_pixel_csv_names(const std::filesystem::path& path);

}  // namespace hem::detail
