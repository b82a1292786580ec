// Data sets that are stored as one array of samples and one of labels: in an archive such as a .npz, or as .npy files
// in a folder. The arrays are found by their names, such as train_images, x_train, or just images.

#include <hem/ops/math.hpp>
#include <hem/state_dict.hpp>

#include "autograd/src/tensor_impl.hpp"
#include "data/src/sets/layouts.hpp"
#include "data/src/sets/sample_shape.hpp"
#include "data/src/text.hpp"
#include "io/src/formats.hpp"

namespace hem::detail {
namespace {

namespace fs = std::filesystem;
using data::Split;
using io::Quoted;
using io::require_of;

// The words for what an array holds, the surest first. arr_0 and arr_1 are what numpy.savez calls nameless arrays.
struct Content {
  const char* name;
  std::array<std::string_view, 5> words;
};
constexpr Content images_content{"images", {"images", "x", "image", "data", "arr0"}};
constexpr Content labels_content{"labels", {"labels", "y", "label", "targets", "arr1"}};

Paths npy_files(const fs::path& folder) {
  Paths files = list_folder(folder).files;
  std::erase_if(files, [](const fs::path& file) { return lower_case(file.extension().string()) != ".npy"; });
  return files;
}

// The arrays of a folder or of an archive, by name.
class Arrays {
 public:
  // Of a .npz, only the members that `wanted` accepts are read.
  Arrays(const fs::path& path, const io::NameFilter& wanted) : path_(path) {
    if (is_folder(path)) {
      for (const fs::path& file : npy_files(path)) names_.push_back(file.filename());
      return;
    }
    archive_ = io::read_archive(path, [&](const std::string& key) {
      names_.emplace_back(key);
      return wanted(key);
    });
    if (!names_.empty()) return;
    for (const auto& [key, array] : archive_.arrays) names_.emplace_back(key);
  }

  const Paths& names() const { return names_; }

  // Those named for the content and the split, in either order; for training, also those named for the content alone.
  Paths find(const Content& content, Split split) const {
    for (const std::string_view word : content.words) {
      Paths found = names_;
      std::erase_if(found, [&](const fs::path& name) {
        std::string rest;
        for (const std::string& part : words_of(name)) rest += is_named_for(part, split) || part == "npy" ? "" : part;
        return rest != word;
      });
      if (Paths own = entries_for(found, split); !own.empty()) return own;
      if (!found.empty() && file_is_split(path_, split)) return found;
    }
    return {};
  }

  NamedArray read(const Content& content, Split split, std::string name) const {
    if (name.empty()) {
      const Paths found = find(content, split);
      require_of(path_, !found.empty(), "there is no ", name_of(split), " split: no array is named ", name_of(split),
                 "_", content.name, " or ", content.words[1], "_", name_of(split), " among ", names_of(names_),
                 "; set the ", content.name, "_array option");
      require_of(path_, found.size() == 1, "each of ", names_of(found), " could be the ", content.name, "; set the ",
                 content.name, "_array option");
      name = found.front().string();
    }
    if (is_folder(path_)) return {name, load_tensor(path_ / name)};
    const auto found = std::ranges::find(archive_.arrays, name, [](const auto& entry) { return entry.first; });
    require_of(path_, found != archive_.arrays.end(), Quoted{name},
               " is absent, or holds strings or objects; the arrays are ", names_of(names_));
    return {name, wrap(found->second)};
  }

 private:
  fs::path path_;
  Paths names_;
  io::Archive archive_;
};

}  // namespace

data::ClassificationSet make_classification_set(const fs::path& path, const NamedArray& images,
                                                const NamedArray& labels, const SetOptions& options) {
  const Quoted images_name{images.name}, labels_name{labels.name};
  const Tensor samples = wrap(io::with_error_prefix(text(path.string(), ": ", images_name), [&] {
    return with_sample_shape(array_of(images.values), options.sample_shape.values(), options.channels_last);
  }));
  const Tensor& stored = labels.values;
  require_of(path, stored.dim() == 1, labels_name, ": labels must have shape (N), got ", stored.shape());
  require_of(path, samples.size(0) == stored.size(0), images_name, " has ", samples.size(0), " images, but ",
             labels_name, " has ", stored.size(0), " labels");
  const Tensor classes = stored.to(DType::Int64).contiguous();
  const Tensor faulty = (classes != stored) + (classes < 0) + (classes >= max_classes);
  if (faulty.sum().item<bool>()) {
    const auto place = faulty.to(DType::UInt8).argmax().item<int64_t>();
    fail(path.string(), ": ", labels_name, ": labels must be whole numbers from 0 to ", max_classes - 1,
         ", and that of sample ", place, " is ", stored.select(0, place).item<double>());
  }
  report(options, path.string(), ": samples from ", images_name, ", stored as ", images.values.shape(),
         ", and labels from ", labels_name);
  return {samples, classes};
}

bool has_npy_files(const fs::path& folder) { return npy_files(folder).size() > 1; }

bool has_array_split(const fs::path& path, const SetOptions& options) {
  return !options.images_array.empty() ||
         !Arrays(path, [](const std::string&) { return false; }).find(images_content, options.split).empty();
}

data::ClassificationSet load_array_set(const fs::path& path, const SetOptions& options) {
  const Arrays arrays(path, [&](const std::string& key) {
    return key == options.images_array || key == options.labels_array || is_named_for(key, options.split) ||
           !is_named_for_a_split(key);
  });
  const NamedArray images = arrays.read(images_content, options.split, options.images_array);
  NamedArray labels = arrays.read(labels_content, options.split, options.labels_array);
  if (labels.values.dim() == 2) labels.values = labels.values.squeeze(1);
  data::ClassificationSet set = make_classification_set(path, images, labels, options);
  Paths others = arrays.names();
  std::erase_if(others, [&](const fs::path& name) { return name == images.name || name == labels.name; });
  if (!others.empty()) report(options, "  other arrays: ", names_of(others));
  return set;
}

}  // namespace hem::detail
