#pragma once

#include <hem/data/loader.hpp>

namespace hem::detail {

// A loader's state that has been checked. The call puts it in place, and cannot fail.
struct LoaderLoad {
  LoaderLoad(data::DataLoader& loader, const StateDict& state);
  void operator()() const;

  data::DataLoader* loader;
  int64_t seed;
  int64_t epoch;
  int64_t batch;
};

}  // namespace hem::detail
