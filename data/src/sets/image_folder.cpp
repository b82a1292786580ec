// A class's label is its place among the sorted folder names of the training split. ImageFolder lists the files when it
// is made and decodes one in each `get`; load_image_set decodes them all into one tensor.

#include <algorithm>
#include <hem/data/image_folder.hpp>
#include <hem/ops/creation.hpp>
#include <map>

#include "autograd/src/tensor_impl.hpp"
#include "data/src/images/decode.hpp"
#include "data/src/sets/image_tree.hpp"
#include "data/src/sets/layouts.hpp"

namespace hem {
namespace {

namespace fs = std::filesystem;
using data::Split;
using detail::Narrowing;
using detail::Paths;
using detail::SetOptions;
using detail::io::require_of;

std::vector<std::string> class_names_in(const fs::path& training, const SetOptions& options) {
  if (!options.class_names.empty()) return options.class_names;
  std::vector<std::string> names;
  for (const fs::path& folder : detail::list_folder(training).folders) names.push_back(folder.filename().string());
  return names;
}

// What a split's folder has besides the pictures of its classes.
struct Skipped {
  detail::NameList names;
  int64_t hidden = 0;
};

// torchvision sorts the folders by their whole path, and then the files in each.
std::vector<std::string> pictures_below(const fs::path& top, const SetOptions& options, Skipped& skipped) {
  std::map<std::string, Paths> by_folder;
  detail::walk(top, [&](const fs::path& folder, const detail::Listing& listing) {
    skipped.hidden += listing.ignored;
    by_folder[folder.string()] = listing.files;
    return false;
  });
  std::vector<std::string> pictures;
  for (const auto& [folder, files] : by_folder) {
    for (const fs::path& file : files) {
      if (detail::is_picture(file, options)) {
        pictures.push_back(file.string());
      } else {
        skipped.names.add(file.filename().string());
      }
    }
  }
  return pictures;
}

detail::Picture read_picture(const fs::path& file, const SetOptions& options) {
  require_of(file, detail::has_image_signature(file), "not a ", detail::image_formats,
             " file; convert or remove it, or set the extensions option to the kinds to read");
  return detail::read_image(detail::ImageSource(file), {options.exif_orientation, options.bit_depth});
}

}  // namespace

bool detail::has_image_split(const fs::path& folder, const SetOptions& options) {
  const fs::path root = find_split_folder(folder, options, options.split, false);
  if (root.empty()) return false;
  const std::vector<std::string> names =
      class_names_in(find_split_folder(folder, options, Split::Train, true), options);
  return !given_path(options, options.split).path.empty() ||
         std::ranges::any_of(names, [&](const std::string& name) { return is_folder(root / name); });
}

data::ClassificationSet detail::load_image_set(const fs::path& folder, const SetOptions& options) {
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
    set.images.select(0, index).copy_(image);
    set.labels.mutable_data<int64_t>()[index] = files.label(index);
  }
  return set;
}

namespace data {

ImageFolder::ImageFolder(const fs::path& path, const ClassificationOptions& options) : options_(options) {
  detail::check_options("ImageFolder", options, Layout::ImageFolder);
  const fs::path root = detail::find_split_folder(path, options, options.split, true);
  const fs::path training = detail::find_split_folder(path, options, Split::Train, true);
  detail::check_classes(training, detail::list_folder(training).folders, options);
  class_names_ = class_names_in(training, options);
  std::map<std::string, int64_t> labels;
  for (const std::string& name : class_names_) {
    require_of(training, detail::is_folder(training / name), "the class_names option has ", detail::io::Quoted{name},
               ", which is no subfolder");
    labels.emplace(name, std::ssize(labels));
  }

  const detail::Listing top = detail::list_folder(root);
  Skipped skipped{.names = detail::names_of(top.files), .hidden = top.ignored};
  for (const fs::path& folder : top.folders) {
    const auto label = labels.find(folder.filename().string());
    if (label == labels.end()) {
      require_of(folder, !options.class_names.empty(),
                 "the train split has no such class; the class_names option leaves other subfolders out");
      skipped.names.add(folder.filename().string());
      continue;
    }
    std::vector<std::string> pictures = pictures_below(folder, options, skipped);
    require_of(folder, !pictures.empty() || root != training,
               "the class has no pictures; add some, remove the folder, or set the class_names option");
    for (std::string& file : pictures) files_.push_back({std::move(file), label->second});
  }
  require_of(root, !files_.empty(), "there is no subfolder with pictures; each class needs one");
  const auto loose =
      std::ranges::count_if(top.files, [&](const fs::path& file) { return detail::is_picture(file, options); });
  require_of(root, loose < std::ssize(files_) || !options.class_names.empty(), loose,
             " pictures lie beside the subfolders, which have ", files_.size(),
             "; move them into a class, or set the class_names option to leave them out");
  skipped_files_ = skipped.names.size() + skipped.hidden;

  detail::report(options, root.string(), ": an image folder, with ", files_.size(), " pictures in subfolders for ",
                 class_names_.size(), " classes");
  if (skipped_files_ > 0) detail::report(options, "  skipped: ", skipped.names, "; hidden entries: ", skipped.hidden);
  if (root != path && options.split == Split::Train) {
    Paths others = detail::list_folder(path).folders;
    std::erase_if(others, [&](const fs::path& folder) { return folder.filename() == root.filename(); });
    if (!others.empty()) detail::report(options, "  not part of this split: ", detail::names_of(others));
  }
}

const ImageFolder::File& ImageFolder::file(int64_t index) const {
  detail::require(index >= 0 && index < size(), "ImageFolder: index ", index, " is out of range for ", size(),
                  " images");
  return files_[index];
}

fs::path ImageFolder::path(int64_t index) const { return file(index).path; }

int64_t ImageFolder::label(int64_t index) const { return file(index).label; }

// One dark scan loses little by 8 bits if most others use the whole range. Some files from all over the folder decide.
bool ImageFolder::suits_eight_bits() const {
  int fair = 0, crushed = 0;
  for (int64_t index = 0; index < size(); index += size() / 8 + 1) {
    const Narrowing narrowing = read_picture(path(index), options_).narrowing;
    fair += narrowing == Narrowing::Fair ? 1 : 0;
    crushed += narrowing == Narrowing::Crushing ? 1 : 0;
  }
  return fair >= std::max(crushed, 1);
}

Sample ImageFolder::get(int64_t index) const {
  const detail::Picture picture = read_picture(path(index), options_);
  require_of(path(index), !picture.has_more_pages || options_.first_page,
             "it has several pages, which could be channels or slices; set the first_page option to read only that");
  if (options_.bit_depth == BitDepth::Auto && picture.narrowing == Narrowing::Crushing && !suits_eight_bits())
    detail::refuse_crushed(path(index));
  const Tensor image = detail::wrap(picture.planes);
  return {options_.image_size.values().empty() ? image : resize_image(image, options_.image_size),
          full({}, label(index))};
}

}  // namespace data
}  // namespace hem
