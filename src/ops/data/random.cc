// Stages that draw random numbers. With seeds, they give TensorFlow's streams.
#include <deque>
#include <mutex>
#include <random>

#include "core/environment.h"
#include "core/prefetch.h"
#include "graph/define.h"
#include "ops/data/stages.h"
#include "ops/random/counter.h"
#include "ops/random/permutation.h"

namespace runnel::data {
namespace {

class RandomStream {
 public:
  RandomStream(int64_t seed, int64_t seed2) : seed_(seed), seed2_(seed2), words_(Philox(seed, seed2)) {}

  uint32_t operator()() {
    ++drawn_;
    return words_();
  }

  void Checkpoint(Archive& archive) {
    archive.Field("seed", seed_);
    archive.Field("seed2", seed2_);
    archive.Field("drawn", drawn_, 0, INT64_MAX - 1);
    words_ = PhiloxWords(Philox(seed_, seed2_), drawn_);
  }

  int64_t seed() const { return seed_; }
  int64_t seed2() const { return seed2_; }
  RandomStream Restarted() const { return {seed_, seed2_}; }

 private:
  int64_t seed_;
  int64_t seed2_;
  int64_t drawn_ = 0;
  PhiloxWords words_;
};

// Gives each pass its stream: the same one, or a new one each time. Two zero seeds mean unpredictable ones.
class SeedGenerator final : public Object {
 public:
  static constexpr std::string_view kKind = kSeedGeneratorKind;

  // `node` is the name of the one that makes it.
  SeedGenerator(Context& context, const std::string& node, int64_t seed, int64_t seed2, bool reseeds)
      : reseeds_(reseeds),
        source_(seed != 0 || seed2 != 0 ? RandomStream(seed, seed2) : Unseeded(context, node)) {}
  std::string_view kind() const override { return kKind; }

  // That of the argument "seed_generator", if it has one.
  static std::shared_ptr<SeedGenerator> For(const Arguments& args, bool reseeds) {
    if (args.Has("seed_generator")) {
      const absl::StatusOr<std::shared_ptr<SeedGenerator>> given =
          ObjectOf<SeedGenerator>(args.Get("seed_generator"));
      if (given.ok()) return *given;
    }
    const bool seeded = args.Has("seed");
    return std::make_shared<SeedGenerator>(args.context(), args.stage().name, seeded ? args.Int("seed") : 0,
                                           seeded ? args.Int("seed2") : 0, reseeds);
  }

  RandomStream Next() {
    const std::lock_guard lock(mutex_);
    if (!reseeds_) return source_;
    const uint32_t seed = source_();
    return {seed, source_()};
  }

  RandomStream Fixed() {
    const std::lock_guard lock(mutex_);
    return source_.Restarted();
  }

  void Checkpoint(Archive& archive) {
    const std::lock_guard lock(mutex_);
    source_.Checkpoint(archive);
  }

 private:
  static RandomStream Unseeded(Context& context, const std::string& node) {
    if (node.starts_with(kAgreedPrefix)) {
      const Philox::Block bits =
          RandomCounter::Named(context.environment().state(), node, 0, 0)->Reserve(1)();
      return {bits[0], bits[1]};
    }
    std::random_device device;
    std::uniform_int_distribution<int64_t> any;
    return {any(device), any(device)};
  }

  const bool reseeds_;
  std::mutex mutex_;
  RandomStream source_;
};

class Seeded : public Dataset {
 public:
  Seeded(Arguments& args, bool reseeds) : Dataset(args), seeds_(SeedGenerator::For(args, reseeds)) {}
  void SharedFields(Archive& archive) const override { seeds_->Checkpoint(archive); }

 protected:
  const std::shared_ptr<SeedGenerator> seeds_;
};

// Shuffles, and in some versions repeats. Epochs share the buffer but do not mix.
class Shuffle final : public Seeded {
 public:
  explicit Shuffle(Arguments& args)
      : Seeded(args, args.attrs().GetOr("reshuffle_each_iteration", true)),
        capacity_(args.Int("buffer_size")),
        epochs_(args.Has("count") ? args.Int("count", kForever) : 1) {
    Require(capacity_ > 0 || capacity_ == kWholeEpoch, "buffer_size must be positive, but is ", capacity_);
    Require(epochs_ != 0, "count must be positive or -1, but is 0");
  }
  IteratorPtr Begin() const override { return std::make_unique<Pass>(*this); }

 private:
  static constexpr int64_t kForever = -1;
  static constexpr int64_t kWholeEpoch = Cardinality::kUnknown;

  Cardinality Count(Context& context) const override {
    return input().Size(context) * (epochs_ == kForever ? Cardinality::kInfinite : epochs_);
  }
  std::optional<RowCounts> CountRows(RowSurvey& survey, int64_t count) const override {
    const std::optional<RowCounts> rows = RepeatedRows(input(), survey, count, true);
    return rows ? rows : Dataset::CountRows(survey, count);
  }

  // The first steps of a Fisher-Yates shuffle of all the positions.
  absl::StatusOr<Element> Find(Context& context, int64_t index) const override {
    const int64_t size = input().Size(context).value();
    RandomStream random = seeds_->Fixed();
    std::map<int64_t, int64_t> moved;
    const auto at = [&](int64_t position) -> int64_t& {
      return moved.try_emplace(position, position).first->second;
    };
    for (int64_t i = 0; i <= index % size; ++i) {
      RETURN_IF_ERROR(context.CheckInterrupt());
      std::swap(at(i), at(i + random() % (size - i)));
    }
    return input().At(context, at(index % size));
  }

  // Most large shuffles are of short records, which are held without a tensor around them.
  struct Slot {
    std::string record;
    Element element;  // Empty for a record.
  };

  class Pass final : public Cursor<Shuffle> {
    using Cursor::Cursor;

    absl::StatusOr<bool> Advance(PullContext& pull, Element& out) override {
      while (WantsMore()) RETURN_IF_ERROR(ReadOne(pull));
      if (buffer_.empty()) return false;
      while (held_.front() == 0) {
        held_.erase(held_.begin());
        random_ = stage().seeds_->Next();
        scout_.reset();
      }
      PrefetchChoices();
      Slot& chosen = buffer_[random_() % held_.front()];
      record_memory_.Remove(chosen.record.size());
      if (!chosen.element.empty()) {
        out = std::exchange(chosen.element, {});
      } else {
        // Threads take turns here, and would wait for each other's heaps if one freed what another had read.
        if (OwnRecord(out) == nullptr) out = {Tensor::Scalar(std::string())};
        *OwnRecord(out) = chosen.record;
        if (std::string* room = OwnRecord(incoming_)) room->swap(chosen.record);
      }
      --held_.front();
      std::swap(chosen, buffer_.front());
      buffer_.pop_front();
      return true;
    }

    // The string of an element that is only a short one, and that nothing else holds.
    static std::string* OwnRecord(Element& element) {
      constexpr size_t kMostBytes = 1024;
      if (element.size() != 1) return nullptr;
      Tensor& only = element[0];
      if (only.dtype() != DType::kString || only.rank() != 0 || !only.is_exclusive()) return nullptr;
      return only.data<std::string>()->capacity() <= kMostBytes ? only.mutable_data<std::string>() : nullptr;
    }

    // An element is up to three pointers away, and in a large buffer each is a cache miss. A copy of the
    // random stream runs ahead, and the choices that it foresees are fetched one pointer at a time.
    void PrefetchChoices() {
      constexpr size_t kLeastBuffer = 1024, kStride = kForeseen / 3;
      if (buffer_.size() < kLeastBuffer) return scout_.reset();
      if (!scout_) {
        scout_ = random_;
        for (size_t i = 0; i < kForeseen; ++i) (*scout_)();
      }
      // By the time of a choice, the buffer has moved on by one place for each choice before it.
      const auto foreseen = [&](size_t steps) -> const Slot& {
        return buffer_[std::min(draws_[(pull_ + steps) % kForeseen] + steps, buffer_.size() - 1)];
      };
      draws_[++pull_ % kForeseen] =
          (*scout_)() % static_cast<uint32_t>(std::min<int64_t>(held_.front(), UINT32_MAX));
      PrefetchBytes(&foreseen(kForeseen), sizeof(Slot));
      if (const Slot& slot = foreseen(2 * kStride); slot.element.empty()) {
        PrefetchBytes(slot.record.data(), slot.record.size());
      } else {
        PrefetchBytes(slot.element.data(), sizeof(Tensor));
      }
      for (const Tensor& component : foreseen(kStride).element) {
        __builtin_prefetch(component.data<std::byte>());
        __builtin_prefetch(component.data<std::byte>() - Allocator::kAlignment);  // Its count of owners.
      }
    }

    // Each element given, but the last, is replaced before the next.
    void Anticipate(int64_t count) override {
      if (input_ == nullptr) return;
      const int64_t room =
          stage().capacity_ == kWholeEpoch ? INT64_MAX : stage().capacity_ - std::ssize(buffer_);
      if (held_.size() == 1) input_->Expect(AddDims(std::max<int64_t>(room, 0), count - 1));
    }

    bool WantsMore() const {
      constexpr size_t kMaxEpochsHeld = 3;
      if (input_ == nullptr && (epoch_ == stage().epochs_ || (epoch_ > 0 && !yielded_))) return false;
      if (buffer_.empty()) return true;
      if (stage().capacity_ == kWholeEpoch) return input_ != nullptr;
      return held_.size() <= kMaxEpochsHeld && std::ssize(buffer_) < stage().capacity_;
    }

    absl::Status ReadOne(PullContext& pull) {
      if (input_ == nullptr) {
        input_ = stage().input().Begin();
        held_.push_back(0);
        ++epoch_;
        yielded_ = false;
      }
      // By then a map before this knows whether it may run in parallel.
      if (buffer_.size() == 1) Anticipate(1);
      RETURN_IF_ERROR(pull.CheckRoomToHold(buffer_.size(), stage()));
      ASSIGN_OR_RETURN(const bool more, input_->Next(pull, incoming_));
      if (more) {
        Slot& slot = buffer_.emplace_back();
        if (std::string* record = OwnRecord(incoming_)) {
          slot.record.swap(*record);
        } else {
          slot.element.swap(incoming_);
        }
        ++held_.back();
        yielded_ = true;
        RETURN_IF_ERROR(record_memory_.Add(pull.environment().allocator(), slot.record.size()));
      } else {
        input_.reset();
      }
      return WantsMore() ? pull.Poll() : absl::OkStatus();
    }

    void Fields(Archive& archive) override {
      random_.Checkpoint(archive);
      scout_.reset();
      archive.Field("epoch", epoch_, 0, stage().epochs_ == kForever ? INT64_MAX - 1 : stage().epochs_);
      archive.Field("yielded", yielded_);
      archive.List("buffer", buffer_, [&](Slot& slot) {
        if (!archive.restoring() && slot.element.empty()) slot.element = {Tensor::Scalar(slot.record)};
        archive.Field("", slot.element);
        archive.Check(!slot.element.empty(), "an element has no components");
      });
      int64_t unclaimed = std::ssize(buffer_);
      archive.List("held", held_, [&](int64_t& count) {
        archive.Field("", count, 0, unclaimed);
        unclaimed -= count;
      });
      archive.Child("input", input_, stage().input());
      archive.Check(unclaimed == 0 && (input_ == nullptr || !held_.empty()),
                    "the epochs do not fill the buffer");
    }

    RandomStream random_ = stage().seeds_->Next();
    int64_t epoch_ = 0;
    bool yielded_ = false;  // Whether the last epoch had an element.
    std::deque<Slot> buffer_;
    Reservation record_memory_;
    Element incoming_;           // Kept so that a source may use its memory again.
    std::vector<int64_t> held_;  // The elements of each epoch in the buffer.
    IteratorPtr input_;

    static constexpr size_t kForeseen = 18;
    std::optional<RandomStream> scout_;
    std::array<uint32_t, kForeseen> draws_ = {};
    size_t pull_ = 0;
  };

  const int64_t capacity_;
  const int64_t epochs_;
};

// Reads its input by random access, in the order of a permutation.
class GlobalShuffle final : public Seeded {
 public:
  explicit GlobalShuffle(Arguments& args)
      : Seeded(args, args.attrs().Bool("reshuffle_each_iteration")),
        size_(input().Size(args.context()).value()) {
    Require(size_ > 0, "a global shuffle needs a finite, known and positive number of elements, not ", size_);
  }
  IteratorPtr Begin() const override { return std::make_unique<Pass>(*this); }

 private:
  Cardinality Count(Context& /*context*/) const override { return size_; }
  std::optional<RowCounts> CountRows(RowSurvey& survey, int64_t count) const override {
    return RepeatedRows(input(), survey, count, true);
  }

  class Pass final : public Cursor<GlobalShuffle> {
    using Cursor::Cursor;

    Permutation::Key NewKey() const {
      const RandomStream first = stage().seeds_->Next(), second = stage().seeds_->Next();
      return {first.seed(), first.seed2(), second.seed()};
    }

    absl::StatusOr<bool> Advance(PullContext& pull, Element& out) override {
      if (next_ == stage().size_) return false;
      if (!permutation_) permutation_.emplace(stage().size_ - 1, key_, /*rounds=*/8);
      absl::StatusOr<Element> element =
          stage().input().At(pull, static_cast<int64_t>((*permutation_)(next_)));
      if (!pull.Interrupted(element.status())) ++next_;
      ASSIGN_OR_RETURN(out, std::move(element));
      return true;
    }
    void Fields(Archive& archive) override {
      for (int64_t& word : key_) archive.Field("key", word);
      archive.Field("next", next_, 0, stage().size_);
    }

    Permutation::Key key_ = NewKey();
    std::optional<Permutation> permutation_;
    int64_t next_ = 0;
  };

  const int64_t size_;
};

class Random final : public Seeded {
 public:
  explicit Random(Arguments& args) : Seeded(args, args.attrs().GetOr("rerandomize_each_iteration", false)) {}
  IteratorPtr Begin() const override { return std::make_unique<Pass>(*this); }

 private:
  Cardinality Count(Context& /*context*/) const override { return Cardinality::kInfinite; }

  class Pass final : public Cursor<Random> {
    using Cursor::Cursor;

    absl::StatusOr<bool> Advance(PullContext& /*pull*/, Element& out) override {
      out = {Tensor::Scalar<int64_t>(random_())};
      return true;
    }
    void Fields(Archive& archive) override { random_.Checkpoint(archive); }

    RandomStream random_ = stage().seeds_->Next();
  };
};

class Sampling final : public Seeded {
 public:
  explicit Sampling(Arguments& args)
      : Seeded(args, false), rate_(OrThrow(ScalarReal(args.Get("rate"), "rate"))) {}
  IteratorPtr Begin() const override { return std::make_unique<Pass>(*this); }

 private:
  class Pass final : public Cursor<Sampling> {
    using Cursor::Cursor;

    absl::StatusOr<bool> Advance(PullContext& pull, Element& out) override {
      while (true) {
        ASSIGN_OR_RETURN(const bool more, input_->Next(pull, out));
        if (!more || UniformFloat(random_()) < stage().rate_) return more;
        RETURN_IF_ERROR(pull.Poll());
      }
    }
    void Fields(Archive& archive) override {
      random_.Checkpoint(archive);
      input_->Checkpoint(archive);
    }

    RandomStream random_ = stage().seeds_->Next();
    const IteratorPtr input_ = stage().input().Begin();
  };

  const double rate_;
};

struct NewSeedGenerator {
  std::string name;

  static NewSeedGenerator Parse(NodeSpec& node) { return {std::string(node.name())}; }
  absl::Status Run(Context& context, const Tensor& seed, const Tensor& seed2, Inputs reshuffle,
                   Tensor& handle, Tensor& deleter) const {
    ASSIGN_OR_RETURN(const int64_t first, ScalarInt(seed, "seed"));
    ASSIGN_OR_RETURN(const int64_t second, ScalarInt(seed2, "seed2"));
    ASSIGN_OR_RETURN(const bool reseeds, reshuffle.empty() ? 1 : ScalarInt(reshuffle[0], "reshuffle"));
    handle = ResourceTensor(std::make_shared<SeedGenerator>(context, name, first, second, reseeds));
    deleter = VariantTensor(nullptr);
    return absl::OkStatus();
  }
};

}  // namespace

void AddRandomStages(StageTable& stages) {
  stages.Add<Shuffle>({"ShuffleDataset", "ShuffleDatasetV2", "ShuffleDatasetV3", "ShuffleAndRepeatDataset",
                       "ShuffleAndRepeatDatasetV2"});
  stages.Add<Random>({"RandomDataset", "RandomDatasetV2"});
  stages.Add<GlobalShuffle>({"GlobalShuffleDataset"});
  stages.Add<Sampling>({"SamplingDataset"});
}

void RegisterSeedOps(OpRegistry& ops) {
  for (const char* name : {"AnonymousSeedGenerator", "AnonymousRandomSeedGenerator"}) {
    ops.Host<NewSeedGenerator>(name, {Effect::kReads});
  }
}

}  // namespace runnel::data
