#include "common/data_flags.hpp"

#include <algorithm>
#include <charconv>

namespace example {
namespace {

namespace data = hem::data;

// In the order of the enumerators.
std::vector<std::string> layouts() { return {"auto", "image-folder", "csv", "arrays", "idx", "cifar"}; }
std::vector<std::string> bit_depths() { return {"auto", "8", "full"}; }

template <class Enum>
Enum enumerator(const std::vector<std::string>& names, const std::string& name) {
  return static_cast<Enum>(std::ranges::find(names, name) - names.begin());
}

std::optional<int64_t> whole_number(std::string_view text) {
  int64_t value = 0;
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), value);
  return error == std::errc() && end == text.data() + text.size() ? std::optional(value) : std::nullopt;
}

data::Column column_of(const std::string& text) {
  if (text == "first" || text == "last") return text == "first" ? 0 : -1;
  if (const std::optional<int64_t> place = whole_number(text)) return *place;
  return text;
}

std::vector<int64_t> sides_of(const std::string& text) {
  if (text == "series") return {-1};
  const std::size_t cross = text.find_first_of("x,");
  std::vector<int64_t> sides{whole_number(text.substr(0, cross)).value_or(0)};
  if (cross != std::string::npos) sides.push_back(whole_number(text.substr(cross + 1)).value_or(0));
  if (std::ranges::min(sides) < 1)
    throw BadFlags("--sample-shape needs HEIGHTxWIDTH, a LENGTH or \"series\", without the channels; got " + text);
  return sides;
}

}  // namespace

DataFlags::DataFlags(Flags& flags) {
  flags.add("--layout", layout_, "How the data lies in files", layouts());
  flags.add("--train-path", train_path_, "The training split's folder or CSV file in --data; . if it has no splits");
  flags.add("--validation-path", validation_path_, "The validation split's folder or CSV file");
  flags.add("--validation-arrays", validation_arrays_, "The names of the validation split's samples and labels");
  flags.add("--validate-on-test", validate_on_test_, "Take the test split for validation");
  flags.add("--class-names", plain_.class_names, "The subfolders that are classes, or the labels of a CSV file");
  flags.add("--bit-depth", bit_depth_, "Cut pictures of 16 bits or more to 8, or keep them in full", bit_depths());
  flags.add("--first-page", plain_.first_page, "Read only that of a TIFF file with several");
  flags.add("--extensions", plain_.extensions, "Read only the pictures with these");
  flags.add("--sample-shape", sample_shape_,
            "Of a CSV row or in an array: 28x28 for pictures; 256 or series for series");
  flags.add("--channels-last", channels_last_, "Whether the channels are interleaved", {"true", "false"});
  flags.add("--images-array", plain_.images_array, "The name of the array or file with the samples");
  flags.add("--labels-array", plain_.labels_array, "The name of the array or file with the labels");
  flags.add("--label-column", label_column_, "In CSV: a name, first, last, or a place from 0");
  flags.add("--has-labels", has_labels_, "Whether the CSV files of --predict may have labels", {"true", "false"});
  flags.add("--ignored-columns", ignored_columns_, "In CSV: columns that are neither values nor labels");
  flags.add("--header-rows", header_rows_, "In CSV: the rows above the samples; 0 for none");
  flags.add("--separator", separator_, "In CSV: one character, tab or space");
  flags.add("--encoding", plain_.encoding, "Of CSV that is not UTF-8, such as UTF-16 or WINDOWS-1252");
}

data::ClassificationOptions DataFlags::training() const {
  data::ClassificationOptions options = plain_;
  options.exif_orientation = true;
  options.layout = enumerator<data::Layout>(layouts(), layout_);
  options.bit_depth = enumerator<data::BitDepth>(bit_depths(), bit_depth_);
  options.train_path = train_path_;
  options.validation_path = validation_path_;
  options.has_labels = has_labels_ == "true";
  if (!sample_shape_.empty()) options.sample_shape = sides_of(sample_shape_);
  if (!channels_last_.empty()) options.channels_last = channels_last_ == "true";
  if (!label_column_.empty()) options.label_column = column_of(label_column_);
  for (const std::string& column : ignored_columns_) options.ignored_columns.push_back(column_of(column));
  options.header_rows = whole_number(header_rows_);
  if (!header_rows_.empty() && options.header_rows.value_or(-1) < 0)
    throw BadFlags("--header-rows needs a whole number from 0, got " + header_rows_);
  const std::string separator = separator_ == "tab" ? "\t" : separator_ == "space" ? " " : separator_;
  if (separator.size() > 1) throw BadFlags("--separator needs one character, tab or space, got " + separator);
  if (!separator.empty()) options.separator = separator.front();
  return options;
}

data::ClassificationOptions DataFlags::validation() const {
  if (!validation_arrays_.empty() && validation_arrays_.size() != 2)
    throw BadFlags("--validation-arrays needs two names: of the samples and of the labels");
  data::ClassificationOptions options = training();
  options.split = validate_on_test_ && validation_path_.empty() ? data::Split::Test : data::Split::Validation;
  options.images_array = validation_arrays_.empty() ? "" : validation_arrays_.front();
  options.labels_array = validation_arrays_.empty() ? "" : validation_arrays_.back();
  return options;
}

bool DataFlags::names_validation() const {
  return validate_on_test_ || !validation_path_.empty() || !validation_arrays_.empty();
}

std::string with_flag_names(std::string message) {
  const auto replace = [&](const std::string& from, const std::string& to) {
    for (std::size_t place = 0; (place = message.find(from)) != std::string::npos;)
      message.replace(place, from.size(), to);
  };
  for (std::string option :
       {"image_size", "layout", "train_path", "validation_path", "class_names", "bit_depth", "first_page", "extensions",
        "sample_shape", "channels_last", "images_array", "labels_array", "label_column", "has_labels",
        "ignored_columns", "header_rows", "separator", "encoding"}) {
    const std::string phrase = "the " + option + " option";
    std::ranges::replace(option, '_', '-');
    replace(phrase, "--" + option);
  }
  replace("BitDepth::Full", "full");
  replace("BitDepth::Eight", "8");
  return message;
}

}  // namespace example
