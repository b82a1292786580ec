// An image folder is ROOT/CLASS or ROOT/SPLIT/CLASS, with pictures at any depth below a class. A name alone cannot tell
// the two apart, since a class may be called "train".

#include "data/src/sets/image_tree.hpp"

#include <map>

#include "data/src/images/decode.hpp"
#include "data/src/text.hpp"

namespace hem::detail {
namespace {

namespace fs = std::filesystem;
using data::Split;
using io::require_of;
using Visit = std::function<bool(const fs::path&, const Listing&)>;

constexpr const char* way_out = "; set the train_path option to the folder that has the classes, which may be \".\"";

bool walk_on(Paths trail, const Visit& visit) {
  const Listing listing = list_folder(trail.back());
  if (visit(trail.back(), listing)) return true;
  return std::ranges::any_of(listing.folders, [&](const fs::path& folder) {
    for (const fs::path& above : trail) {
      std::error_code ignored;
      require_of(folder, !fs::equivalent(folder, above, ignored), "the link leads back to ", above);
    }
    Paths longer = trail;
    longer.push_back(folder);
    return walk_on(std::move(longer), visit);
  });
}

bool is_named_as_split(const fs::path& folder) {
  return is_named_for_a_split(folder) || is_one_of(folder.filename().string(), {"unlabeled", "unlabelled"});
}

// The subfolders are splits if a training folder has subfolders of pictures, and lies alone or beside another split.
bool has_splits(const fs::path& root, const Paths& folders, const SetOptions& options) {
  const Paths training = entries_for(folders, Split::Train);
  std::size_t classes = 0;
  for (const fs::path& folder : training) classes = std::max(classes, folders_with_pictures(folder, options).size());
  const auto named = std::ranges::count_if(folders, is_named_as_split);
  const bool has_other = named > std::ssize(training) || !options.test_path.empty() || !options.validation_path.empty();
  if (classes > 0 && (has_other || named == std::ssize(folders))) return true;
  require_of(root, classes < 2, names_of(training), " could be a class or the training split", way_out);
  const auto is_plain_split = [](const fs::path& folder) {
    return is_named_as_split(folder) && words_of(folder).size() == 1;
  };
  require_of(root, std::ranges::count_if(folders, is_plain_split) < 2 && (named < std::ssize(folders) || !has_other),
             "its subfolders look like splits, but the training images are not in a subfolder for each class", way_out);
  return false;
}

}  // namespace

bool is_picture(const fs::path& file, const SetOptions& options) {
  const std::string extension = lower_case(file.extension().string());
  if (!options.extensions.empty()) {
    return std::ranges::any_of(options.extensions, [&](const std::string& wanted) {
      return extension == lower_case(wanted.starts_with('.') ? wanted : '.' + wanted);
    });
  }
  return is_one_of(extension,
                   {".jpg",  ".jpeg", ".png", ".bmp", ".gif", ".ppm", ".pgm", ".tif", ".tiff", ".webp", ".heic",
                    ".heif", ".avif", ".jp2", ".jxl", ".dcm", ".tga", ".exr", ".hdr", ".pfm",  ".pcx"}) ||
         has_image_signature(file);
}

bool walk(const fs::path& top, const Visit& visit) { return walk_on({top.parent_path(), top}, visit); }

Paths folders_with_pictures(const fs::path& folder, const SetOptions& options) {
  Paths folders = list_folder(folder).folders;
  std::erase_if(folders, [&](const fs::path& subfolder) {
    return !walk(subfolder, [&](const fs::path&, const Listing& listing) {
      return std::ranges::any_of(listing.files, [&](const fs::path& file) { return is_picture(file, options); });
    });
  });
  return folders;
}

fs::path find_split_folder(const fs::path& root, const SetOptions& options, Split split, bool is_needed) {
  const auto [given, option] = given_path(options, split);
  if (!given.empty()) return given == "." ? root : root / given;
  const Paths folders = folders_with_pictures(root, options);
  require_of(root, !folders.empty(), "there is no subfolder with pictures; each class needs one");
  if (options.train_path.empty() ? has_splits(root, folders, options) : options.train_path != ".") {
    if (!is_needed && entries_for(folders, split).empty()) return {};
    return pick_split(root, folders, split, "subfolder with pictures");
  }
  const fs::path own_name = (root.has_filename() ? root : root.parent_path()).filename();
  if (split == Split::Train || is_word_for(lower_case(own_name.string()), split)) return root;
  require_of(root, !is_needed, "there is no ", name_of(split), " split: the subfolders are classes; set the ", option,
             " option");
  return {};
}

void check_classes(const fs::path& training, const Paths& classes, const SetOptions& options) {
  if (!options.train_path.empty() || !options.class_names.empty()) return;
  std::vector<Paths> subfolders;
  std::map<fs::path, int> owners;
  for (const fs::path& folder : classes) {
    const bool is_odd = is_one_of(folder.filename().string(),
                                  {"images", "masks", "unlabeled", "unlabelled", "test", "val", "validation"});
    require_of(training, !is_odd || classes.size() == 1, folder.filename(), " does not look like a class", way_out,
               ", or list them in the class_names option");
    for (const fs::path& inner : subfolders.emplace_back(folders_with_pictures(folder, options)))
      ++owners[inner.filename()];
  }
  const auto matching = std::ranges::count_if(subfolders, [&](const Paths& own) {
    return std::ranges::count_if(own, [&](const fs::path& inner) { return owners[inner.filename()] > 1; }) > 1;
  });
  require_of(training, matching == 0 || 2 * matching < std::ssize(classes), "the subfolders of ", names_of(classes),
             " match each other, so these could be splits rather than classes", way_out);
}

}  // namespace hem::detail
