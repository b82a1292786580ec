#pragma once

#include <bit>
#include <filesystem>
#include <functional>
#include <optional>

#include "io/src/archive.hpp"
#include "io/src/torch_search.hpp"

namespace hem::detail::io {

// Where a container keeps its storages, by their keys.
struct TorchStorageSource {
  std::function<std::optional<int64_t>(const std::string& key)> size;  // empty if it is missing
  std::function<ByteStream(const std::string& key)> open;
  std::endian order;
};

// Checks all tensors against the source. Only then does it read the storages, each once, and make views of them.
Archive read_torch_storages(const std::filesystem::path& path, TorchContents contents,
                            const TorchStorageSource& source);

}  // namespace hem::detail::io
