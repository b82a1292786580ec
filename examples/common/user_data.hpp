#pragma once

// A user's data set, opened for training a classifier.

#include <hem/data/dataset.hpp>

#include "common/data_flags.hpp"

namespace example {

/// One split. A folder of pictures is read as it is needed; any other layout at once.
struct Samples {
  hem::data::AnyDataset set;
  std::vector<std::int64_t> labels;
};

struct UserData {
  Samples training;
  std::optional<Samples> validation;  ///< the user's own
  std::vector<std::string> classes;
  hem::Tensor black_and_white;  ///< what a picture file's 0 and 255 stand for in these samples
};

/// An `image_size` that leaves the pictures as they are.
inline constexpr std::int64_t as_stored = -1;

/// Prints what it understood. With an `image_size` of 0, large pictures shrink and keep their proportions.
UserData open_data(const std::string& path, const DataFlags& flags, std::int64_t image_size, bool wants_validation);

/// The samples to train on, and the others: that share of each class, and one at least if it has two.
std::pair<hem::data::Subset, hem::data::Subset> hold_out(const Samples& samples, std::int64_t percent,
                                                         const std::vector<std::int64_t>& order);

}  // namespace example
