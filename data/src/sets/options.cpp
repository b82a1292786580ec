#include <algorithm>
#include <set>

#include "data/src/sets/layouts.hpp"

namespace hem::detail {
namespace {

using data::Layout;

const char* name_of(Layout layout) {
  switch (layout) {
    case Layout::Auto:
      return "a data set";
    case Layout::ImageFolder:
      return "an image folder";
    case Layout::Csv:
      return "CSV";
    case Layout::Arrays:
      return "arrays";
    case Layout::Idx:
      return "IDX files";
    case Layout::Cifar:
      return "CIFAR batches";
  }
  unhandled("Layout", layout);
}

}  // namespace

void check_options(const char* op, const SetOptions& options, Layout layout) {
  if (!options.image_size.values().empty()) expand_sizes(op, "image_size", options.image_size, 2, 1);
  const Shape sides = options.sample_shape.values();
  require(
      sides == Shape{-1} || (sides.rank() <= 2 && std::ranges::all_of(sides, [](int64_t side) { return side > 0; })),
      op, ": the sample_shape option takes a height and a width, or a length, without the channels; got ", sides);
  require(options.header_rows.value_or(0) >= 0, op, ": the header_rows option cannot be negative");
  require(options.has_labels || !options.label_column, op,
          ": the label_column option contradicts the has_labels option");
  require(std::set(options.class_names.begin(), options.class_names.end()).size() == options.class_names.size(), op,
          ": the class_names option has a name twice");

  // `fits` is whether the layout has a use for the option.
  const auto check = [&, layout_name = name_of(layout)](const char* option, bool is_set, bool fits) {
    require(!is_set || fits, op, ": the ", option, " option is not for ", layout_name, ", which is what is being read");
  };
  const bool is_pictures = layout == Layout::ImageFolder, is_csv = layout == Layout::Csv;
  const bool is_arrays = layout == Layout::Arrays || layout == Layout::Idx;
  check("layout", options.layout != Layout::Auto, options.layout == layout);
  check("train_path", !options.train_path.empty(), is_pictures || is_csv);
  check("test_path", !options.test_path.empty(), is_pictures || is_csv);
  check("validation_path", !options.validation_path.empty(), is_pictures || is_csv);
  check("class_names", !options.class_names.empty(), is_pictures || is_csv);
  check("bit_depth", options.bit_depth != data::BitDepth::Auto, is_pictures);
  check("first_page", options.first_page, is_pictures);
  check("extensions", !options.extensions.empty(), is_pictures);
  check("sample_shape", !sides.empty(), is_csv || is_arrays);
  check("channels_last", options.channels_last.has_value(), is_csv || is_arrays);
  check("images_array", !options.images_array.empty(), is_arrays);
  check("labels_array", !options.labels_array.empty(), is_arrays);
  check("label_column", options.label_column.has_value(), is_csv);
  check("has_labels", !options.has_labels, is_csv);
  check("ignored_columns", !options.ignored_columns.empty(), is_csv);
  check("header_rows", options.header_rows.has_value(), is_csv);
  check("separator", options.separator.has_value(), is_csv);
  check("encoding", !options.encoding.empty(), is_csv);
}

}  // namespace hem::detail
