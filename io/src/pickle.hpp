#pragma once

#include <cstdint>
#include <deque>
#include <string>
#include <string_view>
#include <vector>

#include "io/src/file.hpp"

namespace hem::detail::io {

inline constexpr std::int64_t max_pickle_bytes = 1 << 28;

// A Python pickle of protocol 1 to 5, parsed into plain data. Where Python would import a name or call a function, this
// only records the name and the arguments. A Value is a handle into flat tables, so values can be shared and can form
// cycles; code that walks over them must limit its own depth and work.
class Pickle {
 public:
  enum class Kind : std::uint8_t {
    Other,  // None, floats, bytes and integers beyond 64 bits
    Integer,
    Text,
    Tuple,
    Global,      // a tuple of a module's name and a name in it
    Persistent,  // a tuple of one identifier, for data outside the pickle
    Object
  };

  struct Value {
    Kind kind = Kind::Other;
    std::uint32_t size = 0;   // of a text or a tuple
    std::int64_t number = 0;  // an integer, or a place in a table
  };

  // A list, dict or set, or the result of a call.
  struct Object {
    Value callable;
    Value arguments;
    Value state;
    std::vector<Value> items;  // keys and values in turn, if it has keys
    bool has_keys = false;
  };

  explicit Pickle(std::string bytes);
  // The pickle at the start of a stream. It may read past the pickle's end.
  explicit Pickle(ByteStream stream);

  Value root() const { return root_; }
  // Its bytes, up to the opcode that ends it.
  std::int64_t size() const { return std::ssize(bytes_); }
  // Objects are numbered from 0.
  std::size_t object_count() const { return objects_.size(); }
  // Every value of that kind.
  const std::vector<Value>& persistent() const { return persistent_; }

  // These throw for a value of another kind.
  std::int64_t integer(Value value) const;
  std::string_view string(Value value) const;
  Value element(Value tuple, std::int64_t index) const;
  const Object& object(Value value) const;
  // Such as "torch.FloatStorage", and empty for what is no global. Long names are cut short.
  std::string global_name(Value value) const;

 private:
  class Machine;

  std::string bytes_;
  std::deque<Value> elements_;
  std::deque<Object> objects_;
  std::vector<Value> persistent_;
  Value root_;
};

}  // namespace hem::detail::io
