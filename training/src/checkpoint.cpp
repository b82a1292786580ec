#include <charconv>
#include <hem/checkpoint.hpp>
#include <map>

#include "data/src/loader_load.hpp"
#include "io/src/file.hpp"
#include "io/src/save.hpp"
#include "io/src/state_fields.hpp"
#include "layers/src/state.hpp"
#include "training/src/parameter_group.hpp"

namespace hem {

using detail::io::require_of;

namespace {

constexpr const char* format_key = "hem_checkpoint_format";
constexpr int format = 1;

// Each part also has a metadata entry under its bare name, since a part may hold no tensor.
StateDict part_of(const StateDict& file, const std::string& name) {
  detail::require(file.metadata.contains(name), "it was not saved");
  const std::string prefix = name + '.';
  StateDict part;
  for (const auto& [key, tensor] : file) {
    if (key.starts_with(prefix)) part[key.substr(prefix.size())] = tensor;
  }
  for (const auto& [key, value] : file.metadata) {
    if (key.starts_with(prefix)) part.metadata[key.substr(prefix.size())] = value;
  }
  return part;
}

template <class Part>
StateDict state_of(const Part& part) {
  return part.state_dict();
}
StateDict state_of(const StateDict& extra) { return extra; }
StateDict state_of(const Generator& generator) {
  return {{"seed", detail::field(static_cast<int64_t>(generator.seed()))},
          {"offset", detail::field(static_cast<int64_t>(generator.offset()))}};
}

using Load = std::function<void()>;

// Each checks a state and changes nothing. The call that it returns does the loading.
Load prepare(nn::Module& model, const StateDict& state) {
  return detail::PreparedLoad(model.state_dict(), model.name(), state, {});
}
Load prepare(optim::MovingAverage& average, const StateDict& state) {
  return detail::PreparedLoad(average.state_dict(), "MovingAverage", state, {});
}
Load prepare(optim::Optimizer& optimizer, const StateDict& state) { return detail::OptimizerLoad(optimizer, state); }
Load prepare(data::DataLoader& loader, const StateDict& state) { return detail::LoaderLoad(loader, state); }

Load prepare(optim::Schedule& schedule, const StateDict& state) {
  detail::count_field(state, "steps");
  return [&schedule, state] { schedule.load_state_dict(state); };
}
Load prepare(StateDict& extra, const StateDict& state) {
  return [&extra, state] { extra = state; };
}
Load prepare(Generator& generator, const StateDict& state) {
  const Generator loaded(detail::integer_field(state, "seed"), detail::integer_field(state, "offset"));
  return [&generator, loaded] { generator = loaded; };
}
// A part that holds a few numbers is loaded on trial.
template <class Part>
Load prepare(Part& part, const StateDict& state) {
  const StateDict before = part.state_dict();
  part.load_state_dict(state);
  part.load_state_dict(before);
  return [&part, state] { part.load_state_dict(state); };
}

void require_known_format(const std::filesystem::path& path, const StateDict& file) {
  const auto found = file.metadata.find(format_key);
  require_of(path, found != file.metadata.end(),
             "not a checkpoint; read plain weights with hem::load and load_state_dict");
  const std::string& text = found->second;
  int version = 0;
  const bool is_number =
      std::from_chars(text.data(), text.data() + text.size(), version).ptr == text.data() + text.size();
  require_of(path, is_number && version > 0, "the checkpoint's format \"", text, "\" is not a version number");
  require_of(path, version <= format, "the checkpoint has format ", version, ", and this hem reads up to ", format,
             "; use a newer hem");
}

}  // namespace

template <class Part>
CheckpointPart::CheckpointPart(const char* kind, Part& part)
    : name_(kind),
      save_([&part] { return state_of(part); }),
      prepare_([&part](const StateDict& state) { return prepare(part, state); }) {}

CheckpointPart::CheckpointPart(nn::Module& model) : CheckpointPart("model", model) {}
CheckpointPart::CheckpointPart(optim::Optimizer& optimizer) : CheckpointPart("optimizer", optimizer) {}
CheckpointPart::CheckpointPart(optim::Schedule& schedule) : CheckpointPart("schedule", schedule) {}
CheckpointPart::CheckpointPart(optim::ReduceLROnPlateau& schedule) : CheckpointPart("plateau", schedule) {}
CheckpointPart::CheckpointPart(optim::MovingAverage& average) : CheckpointPart("average", average) {}
CheckpointPart::CheckpointPart(data::DataLoader& loader) : CheckpointPart("loader", loader) {}
CheckpointPart::CheckpointPart(Generator& generator) : CheckpointPart("generator", generator) {}
CheckpointPart::CheckpointPart(MetricLog& metrics) : CheckpointPart("metrics", metrics) {}
CheckpointPart::CheckpointPart(StateDict& extra) : CheckpointPart("extra", extra) {}

// The second of a kind is "model2", and so on.
std::vector<CheckpointPart> CheckpointPart::named(std::vector<CheckpointPart> parts) {
  parts.insert(parts.begin(), default_generator());
  std::map<std::string, int> counts;
  for (CheckpointPart& part : parts) {
    if (const int count = ++counts[part.name_]; count > 1) part.name_ += std::to_string(count);
  }
  return parts;
}

void save_checkpoint(const std::filesystem::path& path, const std::vector<CheckpointPart>& parts) {
  StateDict file;
  file.metadata[format_key] = std::to_string(format);
  for (const CheckpointPart& part : CheckpointPart::named(parts)) {
    const StateDict state = part.save_();
    file.metadata[part.name_] = "";
    for (const auto& [key, tensor] : state) file[part.name_ + '.' + key] = tensor;
    for (const auto& [key, value] : state.metadata) file.metadata[part.name_ + '.' + key] = value;
  }
  detail::io::save_with_checksum(file, path);
}

void load_checkpoint(const std::filesystem::path& path, const std::vector<CheckpointPart>& parts) {
  const StateDict file = load(path);
  require_known_format(path, file);
  std::vector<Load> loads;
  for (const CheckpointPart& part : CheckpointPart::named(parts)) {
    try {
      loads.push_back(part.prepare_(part_of(file, part.name_)));
    } catch (const Error& error) {
      require_of(path, false, "cannot resume the ", part.name_, ": ", error.what());
    }
  }
  for (const Load& load_part : loads) load_part();
}

}  // namespace hem
