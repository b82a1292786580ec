// Data sets that are stored as one array of images and one of labels, in a pair of IDX files or in an archive such as a
// .npz. An archive's arrays are found by their keys, such as train_images or x_train. Neither says which axis holds the
// channels, so that is inferred from the shape.

#include <hem/ops/math.hpp>

#include "autograd/src/tensor_impl.hpp"
#include "data/src/sets/labelled.hpp"
#include "data/src/sets/layouts.hpp"
#include "data/src/text.hpp"
#include "io/src/formats.hpp"

namespace hem::detail {
namespace {

namespace fs = std::filesystem;
using io::require_of;

// Scores one reading of an image's three axes. One or three channels score highest, then two or four, and a square
// picture breaks a tie.
int plausibility(int64_t channels, int64_t height, int64_t width) {
  return (channels == 1 || channels == 3 ? 2 : 0) + (channels <= 4 ? 2 : 0) + (height == width ? 1 : 0);
}

Tensor with_channels_second(const fs::path& path, const Tensor& images, const std::string& name) {
  const Shape shape = images.shape();
  require_of(path, shape.rank() == 3 || shape.rank() == 4, name,
             ": images must have shape (N, H, W), (N, C, H, W) or (N, H, W, C), got ", shape);
  require_of(path, std::find(shape.begin() + 1, shape.end(), 0) == shape.end(), name, ": images of shape ", shape,
             " have no pixels");
  if (shape.rank() == 3) return images.unsqueeze(1);
  const int first = plausibility(shape[1], shape[2], shape[3]), last = plausibility(shape[3], shape[1], shape[2]);
  require_of(path, first != last || (shape[1] == 1 && shape[2] == 1 && shape[3] == 1), name, ": shape ", shape,
             " could be (N, C, H, W), (N, H, W, C) or volumes; read the array with hem::load or hem::load_tensor");
  return last > first ? images.permute({0, 3, 1, 2}) : images;
}

}  // namespace

data::ClassificationSet make_classification_set(const fs::path& path, const Tensor& images,
                                                const std::string& images_name, const Tensor& labels,
                                                const std::string& labels_name) {
  const Tensor planes = with_channels_second(path, images, images_name);
  require_of(path, labels.dim() == 1, labels_name, ": labels must have shape (N), got ", labels.shape());
  require_of(path, images.size(0) == labels.size(0), images_name, " has ", images.size(0), " images, but ", labels_name,
             " has ", labels.size(0), " labels");
  const Tensor classes = labels.to(DType::Int64).contiguous();
  const Tensor faulty = (classes != labels) + (classes < 0) + (classes >= max_classes);
  if (faulty.sum().item<bool>()) {
    const auto place = faulty.to(DType::UInt8).argmax().item<int64_t>();
    fail(path.string(), ": ", labels_name, ": labels must be whole numbers from 0 to ", max_classes - 1,
         ", and that of sample ", place, " is ", labels.select(0, place).item<double>());
  }
  return {planes, classes};
}

data::ClassificationSet load_archive_set(const fs::path& path, data::Split split) {
  io::Archive archive = io::read_archive(path, [&](const std::string& key) { return is_named_for(key, split); });
  // Finds the array whose key has two words, in either order and any letter case: one for the split, and `word` or
  // `letter`.
  const auto find_array = [&](const std::string& word, const std::string& letter) {
    std::string keys = archive.metadata["skipped"].substr(0, 200);
    for (const auto& [key, array] : archive.arrays) {
      const std::vector<std::string> words = words_of(key);
      const auto names_content = [&](const std::string& candidate) { return candidate == word || candidate == letter; };
      if (words.size() == 2 && is_named_for(key, split) && std::ranges::any_of(words, names_content))
        return std::pair(key, wrap(array));
      if (keys.size() < 200) keys += (keys.empty() ? "" : ", ") + key;
    }
    fail(path.string(), ": there is no ", name_of(split), " split: no array is named ", name_of(split), "_", word,
         " or ", letter, "_", name_of(split), "; found ", keys.empty() ? "none" : keys);
  };
  const auto [images_key, images] = find_array("images", "x");
  const auto [labels_key, labels] = find_array("labels", "y");
  return make_classification_set(path, images, images_key, labels.dim() == 2 ? labels.squeeze(1) : labels, labels_key);
}

}  // namespace hem::detail
