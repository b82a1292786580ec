// A pickle is a program for a stack machine. Each one-byte opcode, with the operands that follow it, pushes a value,
// combines the top values into a container, or calls a Python function on them. A mark notes the height of the stack,
// so that a later opcode can take all values above it, and the memo is a numbered list of values that can be pushed
// again. The machine here runs the opcodes that protocols 1 to 5 commonly use, but imports and calls nothing: a call
// becomes an Object that records the function's name and its arguments.

#include "io/src/pickle.hpp"

#include <algorithm>
#include <charconv>
#include <cstring>

namespace hem::detail::io {
namespace {

// Each opcode adds at most a few values, so these bound the memory.
constexpr int64_t max_opcodes = 1 << 24;
constexpr int64_t max_objects = 1 << 21;

// With the names of Python's pickletools.
enum class Opcode : std::uint8_t {
  Mark = '(',
  EmptyTuple = ')',
  Stop = '.',
  Pop = '0',
  PopMark = '1',
  Dup = '2',
  BinBytes = 'B',
  ShortBinBytes = 'C',
  BinFloat = 'G',
  Int = 'I',
  BinInt = 'J',
  BinInt1 = 'K',
  Long = 'L',
  BinInt2 = 'M',
  None = 'N',
  BinPersId = 'Q',
  Reduce = 'R',
  BinString = 'T',
  ShortBinString = 'U',
  BinUnicode = 'X',
  EmptyList = ']',
  Append = 'a',
  Build = 'b',
  Global = 'c',
  Appends = 'e',
  BinGet = 'h',
  LongBinGet = 'j',
  Obj = 'o',
  BinPut = 'q',
  LongBinPut = 'r',
  SetItem = 's',
  Tuple = 't',
  SetItems = 'u',
  EmptyDict = '}',
  Proto = 0x80,
  NewObj = 0x81,
  Tuple1 = 0x85,
  Tuple2 = 0x86,
  Tuple3 = 0x87,
  NewTrue = 0x88,
  NewFalse = 0x89,
  Long1 = 0x8A,
  Long4 = 0x8B,
  ShortBinUnicode = 0x8C,
  EmptySet = 0x8F,
  AddItems = 0x90,
  FrozenSet = 0x91,
  NewObjEx = 0x92,
  StackGlobal = 0x93,
  Memoize = 0x94,
  Frame = 0x95,
  ByteArray8 = 0x96
};

}  // namespace

// The stack machine that fills a Pickle's tables.
class Pickle::Machine {
 public:
  // `rest` has the bytes that follow those which the pickle already holds.
  Machine(Pickle& pickle, ByteStream rest) : pickle_(pickle), bytes_(pickle.bytes_), rest_(std::move(rest)) {}

  void run() {
    std::size_t start = 0;
    try {
      for (;; start = position_) {
        require(++opcodes_ <= max_opcodes, "oversized: it has more than ", max_opcodes, " opcodes");
        const auto opcode = static_cast<Opcode>(read_number(1));
        if (opcode == Opcode::Stop) break;
        step(opcode);
      }
      pickle_.root_ = pop();
      bytes_.resize(position_);
    } catch (const Error& error) {
      fail("byte ", start, " of the pickle: ", error.what());
    }
  }

 private:
  void step(Opcode opcode) {
    // clang-format off
    switch (opcode) {
      case Opcode::Proto: return require(read_number(1) <= 5, "its protocol is newer than 5");
      case Opcode::Frame: return skip(8);
      case Opcode::Mark: return marks_.push_back(stack_.size());
      case Opcode::Pop: return drop(1);
      case Opcode::Dup: return stack_.push_back(Value(*top(1)));
      case Opcode::PopMark: return drop(close_mark());

      case Opcode::None: return push_other(0);
      case Opcode::BinFloat: return push_other(8);
      case Opcode::ShortBinBytes: return push_other(read_number(1));
      case Opcode::BinBytes: return push_other(read_number(4));
      case Opcode::ByteArray8: return push_other(read_number(8));
      case Opcode::NewFalse: return push_integer(0);
      case Opcode::NewTrue: return push_integer(1);
      case Opcode::BinInt1: return push_integer(read_number(1));
      case Opcode::BinInt2: return push_integer(read_number(2));
      case Opcode::BinInt: return push_signed(4);
      case Opcode::Int: case Opcode::Long: return push_digits();
      case Opcode::Long1: return push_signed(read_number(1));
      case Opcode::Long4: return push_signed(read_number(4));
      case Opcode::ShortBinString: case Opcode::ShortBinUnicode: return push_text(read_number(1));
      case Opcode::BinString: case Opcode::BinUnicode: return push_text(read_number(4));

      case Opcode::EmptyTuple: return pack(Kind::Tuple, 0);
      case Opcode::Tuple1: return pack(Kind::Tuple, 1);
      case Opcode::Tuple2: return pack(Kind::Tuple, 2);
      case Opcode::Tuple3: return pack(Kind::Tuple, 3);
      case Opcode::Tuple: case Opcode::FrozenSet: return pack(Kind::Tuple, close_mark());
      case Opcode::EmptyList: case Opcode::EmptyDict: case Opcode::EmptySet: return push_object({}, {});
      case Opcode::Append: return add_items(1, false);
      case Opcode::Appends: case Opcode::AddItems: return add_items(close_mark(), false);
      case Opcode::SetItem: return add_items(2, true);
      case Opcode::SetItems: return add_items(close_mark(), true);

      case Opcode::Global: push_line(); push_line(); return pack(Kind::Global, 2);
      case Opcode::StackGlobal: return pack(Kind::Global, 2);
      case Opcode::BinPersId: pack(Kind::Persistent, 1); return pickle_.persistent_.push_back(stack_.back());
      case Opcode::NewObjEx: drop(1); return push_call();
      case Opcode::Reduce: case Opcode::NewObj: return push_call();
      case Opcode::Obj: return push_old_instance(close_mark());
      case Opcode::Build: return set_state();

      case Opcode::BinPut: return remember(read_number(1));
      case Opcode::LongBinPut: return remember(read_number(4));
      case Opcode::Memoize: return remember(memo_.size());
      case Opcode::BinGet: return recall(read_number(1));
      case Opcode::LongBinGet: return recall(read_number(4));
      case Opcode::Stop: return;
    }
    // clang-format on
    fail("unknown opcode ", static_cast<int>(opcode), "; hem reads protocols 1 to 5");
  }

  // Makes `count` bytes after the position available.
  void fetch(std::size_t count) {
    constexpr int64_t chunk_bytes = 1 << 16;
    const std::size_t held = bytes_.size();
    if (count <= held - position_) return;
    require(count <= held - position_ + rest_.size, "truncated: it needs ", count, " more bytes");
    require(position_ + count <= max_pickle_bytes, "oversized: it has more than ", max_pickle_bytes, " bytes");
    const int64_t more = std::min(std::max(static_cast<int64_t>(position_ + count - held), chunk_bytes), rest_.size);
    bytes_.resize(held + more);
    rest_.read(bytes_.data() + held, more);
    rest_.size -= more;
  }

  void skip(std::size_t count) {
    fetch(count);
    position_ += count;
  }

  std::uint64_t read_number(std::size_t count) {
    skip(count);
    std::uint64_t number = 0;
    std::memcpy(&number, bytes_.data() + position_ - count, count);
    return number;
  }

  // Skips the `count` bytes of a value that hem has no use for, and pushes a placeholder.
  void push_other(std::size_t count) {
    skip(count);
    stack_.emplace_back();
  }

  void push_integer(std::uint64_t bits) { stack_.push_back({Kind::Integer, 0, static_cast<int64_t>(bits)}); }

  void push_signed(std::size_t count) {
    if (count > 8) return push_other(count);
    const std::uint64_t sign = count == 0 ? 0 : std::uint64_t{1} << (8 * count - 1);
    push_integer((read_number(count) ^ sign) - sign);
  }

  void push_text(std::size_t count) {
    skip(count);
    stack_.push_back({Kind::Text, static_cast<std::uint32_t>(count), static_cast<int64_t>(position_ - count)});
  }

  void push_line() {
    std::size_t length = 0;
    for (fetch(1); bytes_[position_ + length] != '\n'; fetch(length + 1)) ++length;
    push_text(length);
    skip(1);
  }

  void push_digits() {
    push_line();
    const std::string_view digits = pickle_.string(pop());
    int64_t number = 0;
    if (std::from_chars(digits.data(), digits.data() + digits.size(), number).ec != std::errc()) return push_other(0);
    push_integer(number);
  }

  void push_object(Value callable, Value arguments) {
    require(std::ssize(pickle_.objects_) < max_objects, "oversized: it has more than ", max_objects, " objects");
    stack_.push_back({Kind::Object, 0, std::ssize(pickle_.objects_)});
    pickle_.objects_.push_back({callable, arguments, {}, {}});
  }

  // The first of the top `count` values. Those under an open mark are out of reach.
  std::vector<Value>::iterator top(std::size_t count) {
    require(count <= stack_.size() - (marks_.empty() ? 0 : marks_.back()), "the stack has too few values");
    return stack_.end() - static_cast<std::ptrdiff_t>(count);
  }

  void drop(std::size_t count) { stack_.erase(top(count), stack_.end()); }

  Value pop() {
    const Value value = *top(1);
    stack_.pop_back();
    return value;
  }

  // Gives the number of values above the mark.
  std::size_t close_mark() {
    require(!marks_.empty(), "there is no mark on the stack");
    const std::size_t count = stack_.size() - marks_.back();
    marks_.pop_back();
    return count;
  }

  // Replaces the top `count` values with one tuple of them.
  void pack(Kind kind, std::size_t count) {
    const Value packed{kind, static_cast<std::uint32_t>(count), std::ssize(pickle_.elements_)};
    pickle_.elements_.insert(pickle_.elements_.end(), top(count), stack_.end());
    drop(count);
    stack_.push_back(packed);
  }

  Object& mutable_object(Value value) {
    require(value.kind == Kind::Object, "it changes a value that is no list, dict or object");
    return pickle_.objects_[value.number];
  }

  void add_items(std::size_t count, bool with_keys) {
    Object& target = mutable_object(*top(count + 1));
    require(!with_keys || count % 2 == 0, "a key has no value");
    require(target.items.empty() || target.has_keys == with_keys, "it uses one object as a list and as a dict");
    target.has_keys = with_keys;
    target.items.insert(target.items.end(), top(count), stack_.end());
    drop(count);
  }

  void push_call() {
    const Value arguments = pop();
    push_object(pop(), arguments);
  }

  // Python 2's old kind of class. The top `count` values are the class and its arguments.
  void push_old_instance(std::size_t count) {
    require(count > 0, "an instance has no class");
    pack(Kind::Tuple, count - 1);
    push_call();
  }

  void set_state() {
    const Value state = pop();
    mutable_object(*top(1)).state = state;
  }

  // Writers number the memo from 0 or 1 without gaps. An index that skips ahead is refused, since a huge one would
  // allocate a huge memo.
  void remember(std::size_t index) {
    require(index <= memo_.size() + static_cast<std::size_t>(memo_.empty()), "the memo index ", index, " skips ahead");
    if (index >= memo_.size()) memo_.resize(index + 1);
    memo_[index] = *top(1);
  }

  void recall(std::size_t index) {
    require(index < memo_.size(), "the memo has no entry ", index);
    stack_.push_back(memo_[index]);
  }

  Pickle& pickle_;
  std::string& bytes_;
  ByteStream rest_;
  std::size_t position_ = 0;
  int64_t opcodes_ = 0;
  std::vector<Value> stack_;
  std::vector<std::size_t> marks_;
  std::deque<Value> memo_;
};

Pickle::Pickle(std::string bytes) : bytes_(std::move(bytes)) {
  require(size() <= max_pickle_bytes, "oversized: the pickle has more than ", max_pickle_bytes, " bytes");
  Machine(*this, {.place = {}, .size = 0, .read = {}}).run();
}

Pickle::Pickle(ByteStream stream) { Machine(*this, std::move(stream)).run(); }

int64_t Pickle::integer(Value value) const {
  require(value.kind == Kind::Integer, "the pickle has something else where an integer belongs");
  return value.number;
}

std::string_view Pickle::string(Value value) const {
  require(value.kind == Kind::Text, "the pickle has something else where a string belongs");
  return std::string_view(bytes_).substr(value.number, value.size);
}

Pickle::Value Pickle::element(Value tuple, int64_t index) const {
  require(tuple.kind != Kind::Text && index < tuple.size, "the pickle has something else where a tuple of at least ",
          index + 1, " belongs");
  return elements_[tuple.number + index];
}

const Pickle::Object& Pickle::object(Value value) const {
  require(value.kind == Kind::Object, "the pickle has something else where an object belongs");
  return objects_[value.number];
}

std::string Pickle::global_name(Value value) const {
  if (value.kind != Kind::Global) return {};
  constexpr std::size_t longest = 100;
  return std::string(string(element(value, 0)).substr(0, longest))
      .append(".")
      .append(string(element(value, 1)).substr(0, longest));
}

}  // namespace hem::detail::io
