// Only the C interface is used.
#define OMPI_SKIP_MPICXX
#define MPICH_SKIP_MPICXX
#include <mpi.h>
#include <sched.h>

#include <algorithm>
#include <cstdlib>

#include "framework/src/check.hpp"
#include "framework/src/kernels/dtype_dispatch.hpp"
#include "training/src/launcher.hpp"
#include "training/src/parallel/communicator.hpp"

namespace hem::detail {
namespace {

bool mpi_has_started() {
  int flag = 0;
  MPI_Initialized(&flag);
  return flag != 0;
}

bool mpi_has_ended() {
  int flag = 0;
  MPI_Finalized(&flag);
  return flag != 0;
}

// MPI counts elements in an int.
template <class Send>
void in_pieces(int64_t count, const Send& send) {
  constexpr int64_t most = int64_t{1} << 27;
  for (int64_t first = 0; first < count; first += most) send(first, static_cast<int>(std::min(most, count - first)));
}

class Mpi final : public Communicator {
 public:
  Mpi() {
    // A communicator of its own keeps hem's messages apart from the program's.
    MPI_Comm_dup(MPI_COMM_WORLD, &world_);
    MPI_Comm_set_errhandler(world_, MPI_ERRORS_ARE_FATAL);
    MPI_Comm_rank(world_, &rank);
    MPI_Comm_size(world_, &size);
    survey_machine();
    // MPI_Finalize starts by deleting the attributes of MPI_COMM_SELF, last first, while MPI still works. So this rank
    // also leaves if the program calls that, or std::exit, which destroys no local variable.
    MPI_Comm_create_keyval(MPI_COMM_NULL_COPY_FN, leave, &key_, nullptr);
    MPI_Comm_set_attr(MPI_COMM_SELF, key_, this);
  }
  Mpi(const Mpi&) = delete;
  Mpi& operator=(const Mpi&) = delete;
  ~Mpi() override {
    if (mpi_has_ended()) return;
    MPI_Comm_delete_attr(MPI_COMM_SELF, key_);
    MPI_Comm_free_keyval(&key_);
  }

  std::vector<std::uint32_t> roll_call(std::uint32_t topic) override {
    require(!mpi_has_ended(), "DataParallel: the program has called MPI_Finalize");
    const Words answers = first_gone_ < 0 ? exchange(topic) : Words();
    require(first_gone_ < 0, "DataParallel: rank ", first_gone_,
            " has stopped, after an error, MPI_Finalize or fewer steps than the others");
    return {answers.begin(), answers.end()};
  }

  std::vector<Words> gather(const Words& words) override {
    const int count = static_cast<int>(words.size());
    Words flat(words.size() * size);
    MPI_Allgather(words.data(), count, MPI_UINT64_T, flat.data(), count, MPI_UINT64_T, world_);
    std::vector<Words> all;
    for (auto first = flat.begin(); first != flat.end(); first += count) all.emplace_back(first, first + count);
    return all;
  }

  std::string broadcast(std::string bytes, int root) override {
    roll_call(0);
    bytes.resize(gather({bytes.size()})[root].front());
    roll_call(0);  // a rank may have run out of memory
    in_pieces(std::ssize(bytes),
              [&](int64_t first, int count) { MPI_Bcast(bytes.data() + first, count, MPI_BYTE, root, world_); });
    return bytes;
  }

  void sum(const Array& values) override {
    roll_call(0);
    with_real_type(values.dtype, [&]<class T>(T) {
      in_pieces(values.numel(), [&](int64_t first, int count) {
        MPI_Allreduce(MPI_IN_PLACE, values.data<T>() + first, count, std::is_same_v<T, float> ? MPI_FLOAT : MPI_DOUBLE,
                      MPI_SUM, world_);
      });
    });
  }

 private:
  static constexpr std::uint64_t leaving = UINT64_MAX;

  static int leave(MPI_Comm /*self*/, int /*key*/, void* attribute, void* /*extra*/) {
    Mpi& mpi = *static_cast<Mpi*>(attribute);
    if (mpi.first_gone_ < 0) mpi.exchange(leaving);
    return MPI_Comm_free(&mpi.world_);
  }

  Words exchange(std::uint64_t answer) {
    Words answers(size);
    MPI_Allgather(&answer, 1, MPI_UINT64_T, answers.data(), 1, MPI_UINT64_T, world_);
    if (const auto gone = std::ranges::find(answers, leaving); gone != answers.end())
      first_gone_ = static_cast<int>(gone - answers.begin());
    return answers;
  }

  // A launcher may have bound each rank to a core or a socket, or to nothing.
  void survey_machine() {
    MPI_Comm machine = MPI_COMM_NULL;
    MPI_Comm_split_type(world_, MPI_COMM_TYPE_SHARED, rank, MPI_INFO_NULL, &machine);
    MPI_Comm_rank(machine, &local_rank);
    MPI_Comm_size(machine, &local_size);
    cpu_set_t own{};
    sched_getaffinity(0, sizeof own, &own);
    std::vector<cpu_set_t> all(local_size);
    MPI_Allgather(&own, sizeof own, MPI_BYTE, all.data(), sizeof own, MPI_BYTE, machine);
    MPI_Comm_free(&machine);
    int sharers = 0;
    for (cpu_set_t& other : all) {
      CPU_AND(&other, &other, &own);
      sharers += CPU_COUNT(&other) > 0 ? 1 : 0;
    }
    cpu_share = std::max(CPU_COUNT(&own) / std::max(sharers, 1), 1);
  }

  MPI_Comm world_ = MPI_COMM_NULL;
  int key_ = MPI_KEYVAL_INVALID;
  int first_gone_ = -1;
};

// MPI cannot start twice, so it runs until the process ends. By then a failed rank has also printed its error.
void end_mpi() {
  if (!mpi_has_ended()) MPI_Finalize();
}

}  // namespace

std::unique_ptr<Communicator> connect_ranks() {
  const Launch launch = find_launch();
  if (!mpi_has_started()) {
    if (launch.is_surely_alone()) return nullptr;
    int provided = 0;
    MPI_Init_thread(nullptr, nullptr, MPI_THREAD_SERIALIZED, &provided);
    std::atexit(end_mpi);
  }
  require(!mpi_has_ended(), "DataParallel: the program has called MPI_Finalize");
  int size = 0;
  MPI_Comm_size(MPI_COMM_WORLD, &size);
  require(size > 1 || launch.is_surely_alone(), "DataParallel: the launcher started ", launch,
          ", but MPI sees one; use the mpirun of the MPI that hem was built with, or for one rank no launcher");
  if (size == 1) return nullptr;
  // This one lasts until MPI ends, so that a rank that stops between two DataParallels is noticed too.
  static Mpi& lasting = *new Mpi;
  lasting.roll_call(0);
  return std::make_unique<Mpi>();
}

}  // namespace hem::detail
