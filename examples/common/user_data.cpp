#include "common/user_data.hpp"

#include <algorithm>
#include <cmath>
#include <hem/hem.hpp>
#include <iostream>
#include <map>

#include "common/class_names.hpp"

namespace example {
namespace {

namespace data = hem::data;
using hem::Tensor;

constexpr int64_t largest_default_size = 64;
constexpr std::size_t most_classes = 4096;  // bounds the confusion matrix

hem::Ints size_for(int64_t height, int64_t width, int64_t image_size) {
  if (image_size > 0) return image_size;
  const int64_t longest = std::max({height, width, largest_default_size});
  const auto shrunk = [&](int64_t side) { return std::max<int64_t>(side * largest_default_size / longest, 1); };
  return {shrunk(height), shrunk(width)};
}

// The median size of some files from all over the folder decides.
hem::Ints size_for(const data::ImageFolder& folder, int64_t image_size) {
  std::vector<int64_t> heights;
  std::vector<int64_t> widths;
  for (int64_t index = 0; index < folder.size(); index += folder.size() / 16 + 1) {
    const Tensor image = folder.get(index).input;
    heights.push_back(image.size(1));
    widths.push_back(image.size(2));
  }
  std::ranges::sort(heights);
  std::ranges::sort(widths);
  return size_for(heights.at(heights.size() / 2), widths.at(widths.size() / 2), image_size);
}

// The narrowest of the usual ranges that holds the values, or else their own.
Tensor range_of(const Tensor& samples, const std::string& path) {
  const auto low = samples.min().item<float>();
  const auto high = samples.max().item<float>();
  if (!std::isfinite(low) || !std::isfinite(high)) throw hem::Error(path + ": some values are not finite numbers");
  for (const auto& [black, white] : {std::pair{0.0F, 1.0F}, {-1.0F, 1.0F}, {0.0F, 255.0F}}) {
    if (low >= black && high <= white) return hem::tensor({black, white});
  }
  return hem::tensor({low, high});
}

// The first split that is opened sets `size`, for the next one too.
UserData open_split(const std::string& path, data::ClassificationOptions options, int64_t image_size, hem::Ints& size) {
  const bool is_first = size.values().empty();
  if (options.layout == data::Layout::Auto ? data::is_image_folder(path)
                                           : options.layout == data::Layout::ImageFolder) {
    if (is_first && image_size != as_stored) size = size_for(data::ImageFolder(path, options), image_size);
    options.image_size = size;
    options.report = &std::cout;
    const auto folder = std::make_shared<data::ImageFolder>(path, options);
    std::vector<int64_t> labels(folder->size());
    for (int64_t index = 0; index < folder->size(); ++index) labels[index] = folder->label(index);
    return {{folder, labels}, {}, folder->class_names(), hem::tensor({0.0F, 255.0F})};
  }
  options.report = &std::cout;
  data::ClassificationSet set = data::load_classification(path, options);
  if (!set.labels.defined() || set.images.numel() == 0) {
    throw hem::Error(path + ": there are no labelled samples to " +
                     (options.split == data::Split::Train
                          ? "learn from; set the label_column option"
                          : "validate on; --validation-percent holds some out instead"));
  }
  const Tensor range = range_of(set.images, path);
  if (set.images.dim() == 4 && image_size != as_stored) {
    if (is_first) size = size_for(set.images.size(2), set.images.size(3), image_size);
    set.images = data::resize_image(set.images, size);
  } else if (image_size > 0) {
    throw BadFlags("the samples are series, and --image-size is for pictures");
  }
  return {{data::TensorDataset(set.images, set.labels), set.labels.to_vector<int64_t>()}, {}, set.class_names, range};
}

std::map<int64_t, int64_t> class_sizes(const Samples& samples) {
  std::map<int64_t, int64_t> sizes;
  for (const int64_t label : samples.labels) ++sizes[label];
  return sizes;
}

}  // namespace

UserData open_data(const std::string& path, const DataFlags& flags, int64_t image_size, bool wants_validation) {
  hem::Ints size = {};
  UserData data = open_split(path, flags.training(), image_size, size);
  for (std::string& name : data.classes) name = printable(name);
  const std::map<int64_t, int64_t> sizes = class_sizes(data.training);
  std::cout << "  classes:";
  for (int shown = 0; const auto& [label, count] : sizes) {
    if (shown++ < 12) std::cout << (shown > 1 ? ", " : " ") << data.classes[label] << " (" << count << ')';
  }
  std::cout << (sizes.size() > 12 ? " and " + std::to_string(sizes.size() - 12) + " more\n" : "\n");
  if (sizes.size() < 2) {
    throw hem::Error(path +
                     ": all samples are in one class; if the classes are elsewhere, set the train_path option, " +
                     "the label_column option or the labels_array option");
  }
  if (data.classes.size() > most_classes) {
    throw hem::Error(path + ": needs from 2 to " + std::to_string(most_classes) + " classes, got " +
                     std::to_string(data.classes.size()));
  }

  if (!wants_validation || !(flags.names_validation() || data::has_split(path, flags.validation()))) return data;
  const Samples validation = open_split(path, flags.validation(), image_size, size).training;
  if (const int64_t label = std::ranges::max(validation.labels); label >= std::ssize(data.classes))
    throw hem::Error(path + ": the validation split has the label " + std::to_string(label) + ", which training lacks");
  if (image_size != as_stored && validation.set->get(0).input.shape() != data.training.set->get(0).input.shape())
    throw hem::Error(path + ": the samples of the validation split have another shape than those for training");
  data.validation = validation;
  return data;
}

std::pair<data::Subset, data::Subset> hold_out(const Samples& samples, int64_t percent,
                                               const std::vector<int64_t>& order) {
  std::map<int64_t, int64_t> wanted = class_sizes(samples);
  for (auto& [label, count] : wanted) count = std::min(std::max<int64_t>(count * percent / 100, 1), count - 1);
  std::vector<int64_t> kept;
  std::vector<int64_t> held;
  for (const int64_t index : order) (wanted[samples.labels[index]]-- > 0 ? held : kept).push_back(index);
  if (held.empty()) throw hem::Error("no class has a second sample to hold out; add some, or a validation split");
  return {{samples.set, kept}, {samples.set, held}};
}

}  // namespace example
