// Chooses a reader by the first bytes of a file, whatever its name. Some formats that hem does not read are recognised
// too, so that the error can say what to do with them.

#include "io/src/formats.hpp"

#include <algorithm>

#include "io/src/idx.hpp"
#include "io/src/npy.hpp"
#include "io/src/npz.hpp"
#include "io/src/safetensors.hpp"
#include "io/src/torch.hpp"

namespace hem::detail::io {
namespace {

using namespace std::string_view_literals;

// A file's first bytes.
class Signature {
 public:
  explicit Signature(const std::filesystem::path& path) {
    InputFile file(path);
    bytes_ = file.read_text(0, std::min<int64_t>(file.size(), 512));
    require_of(path, !has(0, "version https://git-lfs"), "a Git LFS pointer; fetch the file with git lfs pull");
  }

  // safetensors has no magic number. It starts with the header's length, whose low bytes can equal another format's
  // magic, so read_archive tests for it first: by the four high bytes, which are zero, and the brace that opens the
  // JSON.
  bool is_safetensors() const { return has(4, "\0\0\0\0{"sv); }
  bool is_surely_safetensors() const { return is_safetensors() && has(9, "\""); }
  bool could_be_safetensors() const { return bytes_.size() <= 8 || has(4, "\0\0\0\0"sv); }
  bool could_be_idx() const { return has(0, "\0\0"sv) || has(0, "\x1f\x8b"); }
  bool is_zip() const { return has(0, "PK\3\4") || has(0, "PK\5\6"); }
  bool is_npy() const { return has(0, npy_magic); }
  bool is_pickle() const {
    return has(0, "\x80\2") || has(0, "\x80\3") || has(0, "\x80\4\x95") || has(0, "\x80\5\x95");
  }
  // The magic number, pickled in binary or in digits.
  bool is_legacy_torch() const {
    constexpr std::string_view magic = "\x8a\x0a\x6c\xfc\x9c\x46\xf9\x20\x6a\xa8\x50\x19";
    return (is_pickle() && (has(2, magic) || has(11, magic))) || has(0, "L119547037146038801333356L");
  }
  bool is_tar() const { return has(257, "ustar"); }
  Quoted start() const { return {std::string_view(bytes_).substr(0, 16)}; }

 private:
  bool has(std::size_t offset, std::string_view magic) const {
    return offset <= bytes_.size() && bytes_.compare(offset, magic.size(), magic) == 0;
  }

  std::string bytes_;
};

}  // namespace

bool is_archive(const std::filesystem::path& path) {
  const Signature signature(path);
  return signature.is_surely_safetensors() || signature.is_zip() || signature.is_legacy_torch();
}

Archive read_archive(const std::filesystem::path& path, const NameFilter& wanted) {
  const Signature signature(path);
  if (signature.is_safetensors()) return read_safetensors(path);
  if (signature.is_zip()) {
    ZipFile zip(path);
    const ZipMember* const pickle = find_torch_pickle(zip);
    return pickle != nullptr ? read_torch(zip, *pickle) : read_npz(zip, wanted);
  }
  if (signature.is_legacy_torch()) return read_legacy_torch(path);
  require_of(path, !signature.is_npy(), "a .npy file holds one array without a name; read it with hem::load_tensor");
  require_of(path, !signature.is_pickle(),
             "a Python pickle that torch.save did not write; load it in Python, and export the weights with "
             "torch.save(state_dict, new_path)");
  require_of(path, !signature.is_tar(),
             "a tar archive; unpack it, or if it is from the first versions of PyTorch, convert it with "
             "torch.save(torch.load(path, weights_only=False), new_path)");
  require_of(path, signature.could_be_safetensors(),
             "not a safetensors file, a .npz or a PyTorch file: it starts with ", signature.start());
  return read_safetensors(path);
}

Array read_array(const std::filesystem::path& path) {
  const Signature signature(path);
  if (signature.is_npy()) return read_npy(path);
  require_of(path, !signature.is_zip(), "a zip archive, as .npz and PyTorch's files are; read it with hem::load");
  require_of(path, !signature.is_legacy_torch(), "a PyTorch file; read it with hem::load");
  require_of(path, signature.could_be_idx() || !signature.is_safetensors(),
             "a safetensors file; read it with hem::load");
  require_of(path, signature.could_be_idx(), "not an IDX file or a .npy file: it starts with ", signature.start());
  return read_idx(path);
}

}  // namespace hem::detail::io
