#pragma once

// Compiles the index map of a short row into a program of vector shuffles.

#include <memory>

#include "cpu/src/pad_plan.hpp"

namespace hem::detail::cpu {

struct RowSpec {
  bool operator==(const RowSpec&) const = default;

  std::vector<DirectedAxis> axes;  // both their source and their target hold a vector
  int64_t element_bytes;
  int64_t vector_bytes;
  bool may_stream;
};

// A RowProgram, with the memory that it points to.
class CompiledRow {
 public:
  // Compiling costs as much as padding a small array, and a network pads the same few shapes at each step. So each
  // thread keeps its latest rows.
  static std::shared_ptr<const CompiledRow> of(RowSpec spec);

  explicit CompiledRow(RowSpec spec);
  RowProgram program() const {
    return {spec_.vector_bytes, shuffles_.data(), shuffles_.data() + shuffles_.size(), fills_, run_};
  }

 private:
  void cover(Interval targets);
  void add_vector(const SourceTable& table, int64_t first_entry);

  RowSpec spec_;
  int64_t lanes_;
  Segment run_{};
  bool fills_ = false;
  std::vector<Shuffle> shuffles_;
};

}  // namespace hem::detail::cpu
