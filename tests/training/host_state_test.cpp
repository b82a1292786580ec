// A replay of a captured step skips the host code, so it goes wrong, with no error, if that code depends on host state
// that capture does not know of. This test finds the variables that can outlive a step: the static ones, and the
// members of tensors, modules and optimizers. Each must be listed here, under the reason why a replay is safe from it.
// framework/src/step_observer.hpp says how to make a new one safe.

#include <map>
#include <regex>
#include <set>

#include "tests/support/sources.hpp"

namespace {

// The variables' names, by the name of their file.
using Variables = std::map<std::string, std::set<std::string>>;

// Capture checks these before each replay, or repeats what the step did to them.
const Variables observed{{"array.hpp", {"version"}},
                         {"generator.cpp", {"generator"}},
                         {"generator.hpp", {"offset", "seed", "state_"}},
                         {"module.hpp", {"children_", "module_state_"}},
                         {"module_state.hpp", {"edits", "forward_hooks", "is_training", "tensor"}},
                         {"moving_average.hpp", {"averages_", "updates_"}},
                         {"parameter_group.hpp", {"buffers", "first_moment", "rates", "second_moment", "steps"}},
                         {"tape.cpp", {"detecting_anomalies", "grad_enabled"}},
                         {"tensor_impl.hpp", {"array", "grad", "hooks", "requires_grad"}}};

// A step may not change these. A change between steps is written to the device, where a replay reads it.
const Variables kept_on_device{{"parameter_group.hpp", {"lr", "momentum"}}};

// These are set when their owner is made, and never again.
const Variables fixed{
    {"activation.hpp",
     {"activation_", "alpha_", "approximate_", "description_", "dim_", "function_", "negative_slope_", "p_", "beta_",
      "depth_mode_", "threshold_", "weight_"}},
    {"array.hpp", {"bytes", "data", "device", "external"}},
    {"containers.hpp", {"end_dim_", "function_", "start_dim_"}},
    {"convolution.hpp", {"description_", "dims_", "options_"}},
    {"embedding.hpp", {"options_", "weight_"}},
    {"linear.hpp", {"bias_", "weight_"}},
    {"normalization.hpp",
     {"bias_", "dims_", "eps_", "momentum_", "normalized_shape_", "num_batches_tracked_", "num_channels_",
      "num_features_", "num_groups_", "per_instance_", "running_mean_", "running_var_", "weight_"}},
    {"padding.hpp", {"has_pytorch_limits_", "padding_"}},
    {"parameter_group.hpp", {"parameter", "rule"}},
    {"module_state.hpp", {"is_parameter", "name"}},
    {"moving_average.hpp", {"model_", "options_"}},
    {"optim.hpp", {"custom_name_", "group_", "lr_", "momentum_", "record_"}},
    {"pooling.hpp", {"factor_", "kernel_size_", "options_", "output_size_"}}};

// docs/gpu.md says that a captured step keeps these as they were: the settings, and the structure of model and
// optimizer.
const Variables kept_as_captured{{"device.cpp", {"tf32_convolution", "tf32_matmul", "uses_cudnn"}},
                                 {"generator.hpp", {"may_pack"}},
                                 {"linear.hpp", {"reparametrization_"}},
                                 {"module.hpp", {"slots_"}},
                                 {"optim.hpp", {"groups_"}},
                                 {"parameter_group.hpp", {"states"}}};

// No result on a GPU depends on these: caches, locks, counters, reports, the tape, and capture's own records.
const Variables without_effect{{"allocator.cpp", {"allocators"}},
                               {"array.hpp", {"views"}},
                               {"call.cpp", {"innermost"}},
                               {"module_state.hpp", {"has_warned", "is_moved_from", "module", "root"}},
                               {"optim.hpp", {"addresses_"}},
                               {"summary.hpp", {"active"}},
                               {"tensor_impl.hpp", {"base", "is_view", "node"}},
                               {"containers.cpp", {"merging"}},
                               {"cuda_backend.cpp", {"instances", "mutex"}},
                               {"cudnn.cpp", {"Contexts", "mutex", "spare"}},
                               {"data_parallel.cpp", {"in_use"}},
                               {"gpu.cpp", {"open_graph"}},
                               {"graph_memory.cpp", {"mutex", "references"}},
                               {"job.hpp", {"job"}},
                               {"launch.hpp", {"arrivals"}},
                               {"module.hpp", {"path_"}},
                               {"mpi.cpp", {"lasting"}},
                               {"parameter_group.hpp", {"initial_lr", "is_loaded"}},
                               {"profiler.cpp", {"active"}},
                               {"recycler.cpp", {"lists"}},
                               {"installed.hpp", {"on_this_thread", "scopes_on_all_threads"}},
                               {"stop_signal.cpp", {"earlier_interrupt", "earlier_terminate", "watching"}},
                               {"tape.cpp", {"freeing", "recorded", "to_free"}},
                               {"thread_pool.cpp", {"pool"}},
                               {"threads.cpp", {"chosen_threads", "is_serial_thread"}}};

// The name of the variable that a line declares, unless it is a constant. It relies on clang-format's layout.
std::string declared_variable(std::string line) {
  static const std::regex template_arguments("<[^<>]*>");
  static const std::regex declaration(R"( *((?:[\w:]+[*&]* +)+)(\w+)(?: : \w+)? *[=;{\[].*)");
  static const std::regex not_a_variable(
      R"(\bconst [^*]*$|\b(constexpr|using|friend|enum|concept|template|namespace|return)\b|^class |^struct (\w+ : )?$)");
  while (std::regex_search(line, template_arguments)) line = std::regex_replace(line, template_arguments, "");
  std::smatch match;
  if (!std::regex_match(line, match, declaration) || std::regex_search(match.str(1), not_a_variable)) return "";
  return match.str(2) == "operator" ? "" : match.str(2);
}

bool starts_lasting_type(const std::string& path, const std::string& line) {
  static const std::regex lasting(
      R"((struct|class) (\w+::)?(Storage|TensorImpl|Generator\w*|ModuleState|Slot|Optimizer|MovingAverage|Parameter(State|Record|Group))\b.*\{)");
  return (path.starts_with("layers/include/") && line.starts_with("class ")) || std::regex_match(line, lasting);
}

std::set<std::string> lasting_variables(const test::SourceFile& file) {
  std::set<std::string> names;
  bool in_lasting_type = false;
  for (const std::string& line : file.lines) {
    const std::size_t indent = line.find_first_not_of(' ');
    if (indent == std::string::npos || line[indent] == '/' || line[indent] == '#') continue;
    if (indent == 0) in_lasting_type = starts_lasting_type(file.path, line);
    const bool is_static =
        indent == 0 || line.find("static ") != std::string::npos || line.find("thread_local ") != std::string::npos;
    if (is_static || (in_lasting_type && indent == 2)) names.insert(declared_variable(line));
  }
  names.erase("");
  return names;
}

}  // namespace

TEST_CASE("every variable that outlives a step has a reason why a replay is safe from it") {
  Variables listed;
  for (const Variables& group : {observed, kept_on_device, fixed, kept_as_captured, without_effect}) {
    for (const auto& [file, names] : group) listed[file].insert(names.begin(), names.end());
  }
  Variables found;
  for (const std::string& folder : test::library_folders()) {
    if (folder == "cpu") continue;  // a replay runs none of it
    for (const test::SourceFile& file : test::files_in(folder))
      found[std::filesystem::path(file.path).filename()].merge(lasting_variables(file));
  }
  for (const auto& entry : listed) found.try_emplace(entry.first);
  for (const auto& entry : found) {
    INFO(entry.first);
    CHECK(entry.second == listed[entry.first]);
  }
}

TEST_CASE("the search for lasting variables finds each kind, and passes over constants, locals and functions") {
  const test::SourceFile file{
      "autograd/src/a.cpp",
      {"int global;", "thread_local const Tracer* tracer = nullptr;", "std::atomic<std::pair<int, int>> pair{};",
       "constexpr int limit = 3;", "const Shape none{};", "struct Other;", "Tensor operator==(Tensor a, Tensor b);",
       "void call(int argument = 0) {", "  int local = 0;", "  static auto& cache = *new Cache;", "}",
       "struct TensorImpl {", "  bool retains_grad() const { return true; }",
       "  std::vector<std::function<void(const Tensor&)>> hooks;  // on the gradient", "};", "struct Unrelated {",
       "  int member;", "};"}};
  CHECK(lasting_variables(file) == std::set<std::string>{"cache", "global", "hooks", "pair", "tracer"});
}
