#pragma once

// Flags for the options of load_classification, by the same names.

#include <hem/data/classification.hpp>

#include "common/example.hpp"

namespace example {

class DataFlags {
 public:
  explicit DataFlags(Flags& flags);

  /// For the training split, once the command line is read.
  hem::data::ClassificationOptions training() const;
  /// For the split to validate on, which the data may lack.
  hem::data::ClassificationOptions validation() const;
  /// Whether a flag asks for that split.
  bool names_validation() const;

 private:
  hem::data::ClassificationOptions plain_;  // the options that need no parsing
  std::string layout_ = "auto";
  std::string train_path_;
  std::string validation_path_;
  std::vector<std::string> validation_arrays_;
  bool validate_on_test_ = false;
  std::string bit_depth_ = "auto";
  std::string sample_shape_;
  std::string channels_last_;
  std::string label_column_;
  std::string has_labels_ = "true";
  std::vector<std::string> ignored_columns_;
  std::string header_rows_;
  std::string separator_;
};

/// Rewrites a message of the library for the command line: "the label_column option" becomes "--label-column".
std::string with_flag_names(std::string message);

}  // namespace example
