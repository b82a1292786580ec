#pragma once

#include <filesystem>
#include <hem/tensor.hpp>

namespace hem::data {

enum class Split : std::uint8_t { Train, Test };

struct ClassificationOptions {
  Split split = Split::Train;
};

struct ClassificationSet {
  Tensor images;  ///< (N, C, H, W), with the values as stored
  Tensor labels;  ///< Int64, (N)
};

/// Reads one split of a folder of IDX files named as MNIST's are, or of its `raw` subfolder.
ClassificationSet load_classification(const std::filesystem::path& path, const ClassificationOptions& options = {});

}  // namespace hem::data
