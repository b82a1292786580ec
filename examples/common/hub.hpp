#pragma once

#include <filesystem>
#include <string>

namespace example {

/// The path of a Hugging Face repository's model.safetensors, in the user's cache folder. The first call downloads it
/// with curl, from HF_ENDPOINT if that is set.
std::filesystem::path fetch_weights(const std::string& repository);

}  // namespace example
