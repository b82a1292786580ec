// An image folder has a subfolder for each class, with PNG or JPEG files at any depth below it: ROOT/CLASS, or
// ROOT/SPLIT/CLASS where there are splits. A class's label is its place among the sorted folder names of the training
// split. ImageFolder lists the files when it is made and decodes one in each `get`; load_image_set decodes them all
// into one tensor.

#include <algorithm>
#include <hem/data/image.hpp>
#include <hem/data/image_folder.hpp>
#include <hem/ops/creation.hpp>
#include <map>

#include "data/src/images/decode.hpp"
#include "data/src/sets/layouts.hpp"
#include "data/src/text.hpp"

namespace hem {
namespace {

namespace fs = std::filesystem;
using data::Split;
using detail::ImageFormat;
using detail::Paths;
using detail::io::require_of;

// A file that is only named as an image counts too: it is damaged, and reading it will say so.
bool is_image(const fs::path& file) {
  return detail::format_by_extension(file) != ImageFormat::None || detail::format_by_content(file) != ImageFormat::None;
}

// Calls `visit(folder, listing)` for the last folder of `trail` and every folder below it, until one call returns true.
// `trail` is the chain of folders that led here: links are followed, and one that leads back into the chain is an
// error.
template <class Visit>
bool walk(Paths trail, const Visit& visit) {
  const detail::Listing listing = detail::list_folder(trail.back());
  if (visit(trail.back(), listing)) return true;
  return std::ranges::any_of(listing.folders, [&](const fs::path& folder) {
    for (const fs::path& above : trail) {
      std::error_code ignored;
      require_of(folder, !fs::equivalent(folder, above, ignored), "the link leads back to ", above);
    }
    Paths longer = trail;
    longer.push_back(folder);
    return walk(std::move(longer), visit);
  });
}

// Whether the subfolders are splits rather than classes. The name alone cannot tell, since a class may be called
// "train". They are splits if a training folder has subfolders of images itself, and either another split lies beside
// it or every subfolder is named for a split.
bool has_splits(const fs::path& root, const Paths& folders) {
  const auto is_training = [](const fs::path& folder) { return detail::is_named_for(folder, Split::Train); };
  const bool has_classes = std::ranges::any_of(folders, [&](const fs::path& folder) {
    return is_training(folder) && !detail::folders_with_images(folder).empty();
  });
  const auto training = std::ranges::count_if(folders, is_training);
  const auto named = std::ranges::count_if(folders, detail::is_named_for_a_split);
  if (has_classes) return named > training || named == std::ssize(folders);
  require_of(root, training == 0 || named == training || named < std::ssize(folders),
             "the images of its splits are not in a subfolder for each class");
  return false;
}

}  // namespace

Paths detail::folders_with_images(const fs::path& folder) {
  Paths folders = list_folder(folder).folders;
  std::erase_if(folders, [&](const fs::path& subfolder) {
    return !walk({folder, subfolder},
                 [](const fs::path&, const Listing& listing) { return std::ranges::any_of(listing.files, is_image); });
  });
  return folders;
}

data::ClassificationSet detail::load_image_set(const fs::path& folder, const data::ClassificationOptions& options) {
  const data::ImageFolder files(folder, options);
  const Tensor first = files.get(0).input;
  data::ClassificationSet set{.images = {},
                              .labels = empty({files.size()}, {.dtype = DType::Int64}),
                              .class_names = files.class_names(),
                              .skipped_files = files.skipped_files()};
  try {
    set.images = empty({files.size(), 3, first.size(1), first.size(2)}, first.options());
  } catch (const Error& error) {
    fail(folder.string(), ": ", error.what(), "; or set the image_size option, or stream the folder with ImageFolder");
  }
  for (int64_t index = 0; index < files.size(); ++index) {
    const Tensor image = index == 0 ? first : files.get(index).input;
    if (image.shape() != first.shape()) {
      fail(files.path(index).string(), ": its shape is ", image.shape(), ", but that of ", files.path(0), " is ",
           first.shape(), "; set the image_size option to resize them all");
    }
    std::copy_n(image.data<std::uint8_t>(), image.numel(),
                set.images.mutable_data<std::uint8_t>() + index * image.numel());
    set.labels.mutable_data<int64_t>()[index] = files.label(index);
  }
  return set;
}

namespace data {

ImageFolder::ImageFolder(const fs::path& path, const ClassificationOptions& options) : options_(options) {
  detail::checked_image_size("ImageFolder", options);
  const Paths folders = detail::folders_with_images(path);
  require_of(path, !folders.empty(), "there is no subfolder with PNG or JPEG files; each class needs one");
  const bool split = has_splits(path, folders);
  const fs::path own_name = (path.has_filename() ? path : path.parent_path()).filename();
  require_of(path,
             split || options.split == Split::Train ||
                 detail::is_word_for(detail::lower_case(own_name.string()), options.split),
             "there is no ", detail::name_of(options.split), " split: the subfolders are classes");
  const auto folder_of = [&](Split which) {
    return split ? detail::pick_split(path, folders, which, "subfolder with images") : path;
  };

  const fs::path root = folder_of(options.split), training = folder_of(Split::Train);
  for (const fs::path& folder : detail::list_folder(training).folders)
    class_names_.push_back(folder.filename().string());
  const detail::Listing top = detail::list_folder(root);
  skipped_files_ = top.ignored + std::ssize(top.files);
  for (const fs::path& class_folder : top.folders) {
    const std::string name = class_folder.filename().string();
    const auto known = std::ranges::lower_bound(class_names_, name);
    require_of(class_folder, known != class_names_.end() && *known == name, "the train split has no such class");

    // torchvision sorts the folders by their whole path, and then the files in each.
    std::map<std::string, std::vector<std::string>> images;
    walk({root, class_folder}, [&](const fs::path& folder, const detail::Listing& listing) {
      skipped_files_ += listing.ignored;
      for (const fs::path& file : listing.files) {
        if (is_image(file)) {
          images[folder.string()].push_back(file.string());
        } else {
          ++skipped_files_;
        }
      }
      return false;
    });
    require_of(class_folder, !images.empty() || root != training,
               "the class has no PNG or JPEG files; add some, or remove the folder");
    for (auto& [folder, names] : images) {
      for (std::string& file : names) files_.push_back({std::move(file), known - class_names_.begin()});
    }
  }
  require_of(root, !files_.empty(), "there is no subfolder with PNG or JPEG files; each class needs one");
}

const ImageFolder::File& ImageFolder::file(int64_t index) const {
  detail::require(index >= 0 && index < size(), "ImageFolder: index ", index, " is out of range for ", size(),
                  " images");
  return files_[index];
}

fs::path ImageFolder::path(int64_t index) const { return file(index).path; }

int64_t ImageFolder::label(int64_t index) const { return file(index).label; }

Sample ImageFolder::get(int64_t index) const {
  const Tensor image = load_image(path(index), {.exif_orientation = options_.exif_orientation});
  return {options_.image_size.values().empty() ? image : resize_image(image, options_.image_size),
          full({}, label(index))};
}

}  // namespace data
}  // namespace hem
