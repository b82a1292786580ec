#pragma once

#include <array>
#include <string>
#include <string_view>

#include "io/src/elements.hpp"
#include "io/src/pickle.hpp"

namespace hem::detail::io {

// For most dtypes the pickle names a class of storage. For the wider unsigned integers it has a storage of plain bytes,
// and names the dtype in an argument of its own. The writer takes the first row that has its dtype, so the types that
// are widened on reading come last.
inline constexpr std::array<NamedType, 13> torch_types{{{"FloatStorage", stored::float32},
                                                        {"DoubleStorage", stored::float64},
                                                        {"HalfStorage", stored::float16},
                                                        {"BFloat16Storage", stored::bfloat16},
                                                        {"LongStorage", stored::int64},
                                                        {"IntStorage", stored::int32},
                                                        {"ByteStorage", stored::uint8},
                                                        {"BoolStorage", stored::boolean},
                                                        {"ShortStorage", stored::int16},
                                                        {"CharStorage", stored::int8},
                                                        {"uint16", stored::uint16},
                                                        {"uint32", stored::uint32},
                                                        {"uint64", stored::uint64}}};

// A block of elements that lies outside the pickle.
struct TorchStorage {
  std::string_view key;  // in the pickle's bytes
  int64_t element_size;
  int64_t bytes;
};

// Whether the value refers to a storage.
bool is_torch_storage(const Pickle& pickle, Pickle::Value value);
TorchStorage describe_torch_storage(const Pickle& pickle, Pickle::Value value);

// A tensor as PyTorch's pickle describes it: a view that is known to lie inside a storage of the stated size.
struct TorchTensor {
  std::string name;
  std::string storage_key;
  int64_t storage_bytes;
  StoredType type;
  int64_t offset;
  Shape shape;
  Shape strides;
  int64_t reference;  // the `number` of the value that refers to the storage, which no other tensor uses
};

// Whether a call of that name makes a tensor, of any kind.
bool makes_torch_tensor(std::string_view callable);
// Leaves the name empty. Throws for a kind of tensor that hem lacks.
TorchTensor describe_torch_tensor(const Pickle& pickle, const Pickle::Object& call);

}  // namespace hem::detail::io
