// CacheDataset: the first whole pass is kept, in memory or in files, and later passes read that.
#include <mutex>

#include "core/environment.h"
#include "formats/checkpoint.h"
#include "formats/sealed_file.h"
#include "ops/data/file_sequence.h"
#include "ops/data/stages.h"

namespace runnel::data {
namespace {

using Elements = std::shared_ptr<const std::vector<Element>>;

// What PREFIX.runnel-cache says of the files beside it.
struct CacheIndex {
  static std::string PathOf(const std::string& prefix) { return prefix + ".runnel-cache"; }

  static absl::StatusOr<CacheIndex> Read(const FileSystem& files, const std::string& prefix) {
    ASSIGN_OR_RETURN(const std::string bytes, files.Read(PathOf(prefix)));
    const absl::StatusOr<Unsealed> contents = kCacheIndexFormat.Unseal(bytes);
    RETURN_IF_ERROR(Within(PathOf(prefix), contents.status()));
    ByteReader reader(contents->payload);
    CacheIndex index{reader.Fixed<int64_t>(), reader.Fixed<int64_t>(), reader.Fixed<int64_t>()};
    index.run = reader.rest();
    if (reader.ok() && index.elements >= 0 && index.parts >= 0 && index.parts <= PartWriter::kMaxParts)
      return index;
    return DataLoss(PathOf(prefix), " is not a valid index");
  }

  absl::Status Write(const FileSystem& files, const std::string& prefix) const {
    std::string payload;
    for (int64_t number : {elements, components, parts}) AppendFixed(payload, number);
    return files.Write(PathOf(prefix), kCacheIndexFormat.Seal(payload + run));
  }

  std::string PartPrefix(const std::string& prefix) const { return Cat(PathOf(prefix), '-', run, '-'); }

  int64_t elements = 0;
  int64_t components = 0;
  int64_t parts = 0;
  std::string run = {};
};

// TensorFlow's own cache is a checkpoint, whose keys are two numbers padded with spaces.
std::string TensorFlowKey(int64_t element, size_t component, size_t components) {
  constexpr size_t kElementDigits = 7;
  const auto padded = [](std::string digits, size_t width) {
    return digits.insert(0, width - std::min(width, digits.size()), ' ');
  };
  return Cat(padded(Cat(element), kElementDigits), '_', padded(Cat(component), Cat(components - 1).size()));
}

class Cache final : public Alias {
 public:
  explicit Cache(Arguments& args) : Alias(args), prefix_(args.Text("filename")) {}

  IteratorPtr Begin() const override {
    if (prefix_.empty()) return std::make_unique<MemoryPass>(*this);
    return std::make_unique<FilePass>(*this);
  }

  void SharedFields(Archive& archive) const override {
    const Elements kept = Kept();
    if (!archive.Flag("complete", kept != nullptr)) return Keep(nullptr);
    std::vector<Element> elements = kept ? *kept : std::vector<Element>();
    archive.Field("elements", elements);
    if (archive.restoring()) Keep(std::make_shared<std::vector<Element>>(std::move(elements)));
  }

 private:
  Elements Kept() const {
    const std::lock_guard lock(mutex_);
    return kept_;
  }
  void Keep(Elements elements) const {
    const std::lock_guard lock(mutex_);
    kept_ = std::move(elements);
  }

  // Files from an earlier run are what a pass reads, whatever the input has become.
  Cardinality Count(Context& context) const override {
    const FileSystem& files = context.environment().files();
    if (prefix_.empty()) return input().Size(context);
    if (const absl::StatusOr<CacheIndex> index = CacheIndex::Read(files, prefix_); index.ok())
      return index->elements;
    const absl::StatusOr<runnel::Checkpoint> theirs = runnel::Checkpoint::Open(files, prefix_);
    if (!theirs.ok()) return input().Size(context);
    int64_t count = 0;
    while (theirs->Has(TensorFlowKey(count, 0, types().size()))) ++count;
    return count;
  }
  std::optional<RowCounts> CountRows(RowSurvey& survey, int64_t count) const override {
    return Size(survey.context) == input().Size(survey.context) ? input().Rows(survey, count) : std::nullopt;
  }

  class MemoryPass final : public Cursor<Cache> {
    using Cursor::Cursor;

    absl::StatusOr<bool> Advance(PullContext& pull, Element& out) override {
      if (input_ == nullptr) {
        if (kept_ == nullptr) kept_ = stage().Kept();
        if (kept_ == nullptr || next_ >= std::ssize(*kept_)) return false;
        out = (*kept_)[next_++];
        return true;
      }
      RETURN_IF_ERROR(pull.CheckRoomToHold(seen_.size(), stage()));
      ASSIGN_OR_RETURN(const bool more, input_->Next(pull, out));
      if (more) seen_.push_back(out);
      // A reader that knows the size may never ask for the end.
      if (!more || stage().input().Size(pull) == std::ssize(seen_)) {
        if (stage().Kept() == nullptr) stage().Keep(std::make_shared<std::vector<Element>>(std::move(seen_)));
        seen_.clear();
      }
      return more;
    }

    void Fields(Archive& archive) override {
      archive.Field("next", next_, 0, INT64_MAX);
      archive.Field("seen", seen_);
      archive.Child("input", input_, stage().input());
      if (archive.restoring()) kept_ = nullptr;
    }

    Elements kept_ = stage().Kept();
    int64_t next_ = 0;
    std::vector<Element> seen_;
    IteratorPtr input_ = kept_ ? nullptr : stage().input().Begin();
  };

  class FilePass final : public Cursor<Cache> {
    using Cursor::Cursor;
    enum Mode : int64_t { kUndecided, kWriting, kReading, kReadingTensorFlows };

    absl::StatusOr<bool> Advance(PullContext& pull, Element& out) override {
      const FileSystem& files = pull.environment().files();
      if (mode_ == kUndecided) {
        mode_ = files.Exists(CacheIndex::PathOf(prefix())) ? kReading
                : files.Exists(prefix() + ".index")        ? kReadingTensorFlows
                                                           : kWriting;
      }
      if (mode_ == kWriting) return Write(pull, out);
      // A cache that cannot be opened gives one error, and ends.
      if (failed_) return false;
      const absl::Status opened = Open(files);
      failed_ = !opened.ok();
      RETURN_IF_ERROR(opened);
      return mode_ == kReading ? ReadOwn(pull, out) : ReadTensorFlows(pull, out);
    }

    absl::StatusOr<bool> ReadOwn(PullContext& pull, Element& out) {
      absl::StatusOr<bool> more = ReadElement(pull, *parts_, stage().types(), out);
      if (more.ok() && read_ != kUncounted &&
          (*more ? read_++ == index_.elements : read_ != index_.elements)) {
        more = DataLoss("the cache ", prefix(), " should have ", index_.elements,
                        " elements, but its parts hold ", *more ? "more" : Cat(read_), "; delete it");
      }
      failed_ = !more.ok() && !pull.Interrupted(more.status());
      return more;
    }

    absl::Status Open(const FileSystem& files) {
      if (parts_ || theirs_) return absl::OkStatus();
      if (mode_ == kReadingTensorFlows) {
        ASSIGN_OR_RETURN(theirs_, runnel::Checkpoint::Open(files, prefix()));
        return absl::OkStatus();
      }
      ASSIGN_OR_RETURN(index_, CacheIndex::Read(files, prefix()));
      if (index_.components != std::ssize(stage().types())) {
        return FailedPrecondition("the cache ", prefix(), " has elements of ", index_.components,
                                  " components, so it is another pipeline's");
      }
      for (int64_t part = 0; part < index_.parts; ++part) {
        paths_.push_back(PartWriter::PathOf(index_.PartPrefix(prefix()), part));
      }
      parts_.emplace(paths_, Compression::kNone);
      return absl::OkStatus();
    }

    absl::StatusOr<bool> ReadTensorFlows(Context& context, Element& out) {
      const std::vector<TensorType>& types = stage().types();
      std::vector<CheckpointItem> items;
      for (size_t i = 0; i < types.size(); ++i) {
        items.push_back({.key = TensorFlowKey(index_.elements, i, types.size()), .dtype = types[i].dtype});
      }
      if (!theirs_->Has(items[0].key)) return false;
      ++index_.elements;
      ASSIGN_OR_RETURN(out, theirs_->ReadAll(context, items));
      return true;
    }

    absl::StatusOr<bool> Write(PullContext& pull, Element& out) {
      if (input_ == nullptr) {
        input_ = stage().input().Begin();
        index_ = {.components = std::ssize(stage().types()), .run = NewRunId()};
      }
      if (std::exchange(is_resumed_, false) && !failed_) RETURN_IF_ERROR(BeginOwnRun(pull));
      ASSIGN_OR_RETURN(const bool more, input_->Next(pull, out));
      if (failed_) return more;
      const absl::Status status = more ? Append(pull, out) : Complete(pull);
      // What lacks an element must never become the cache.
      failed_ = !status.ok();
      RETURN_IF_ERROR(status);
      return more;
    }

    absl::Status BeginOwnRun(Context& context) {
      failed_ = true;
      // Then there is nothing left to write.
      if (context.environment().files().Exists(CacheIndex::PathOf(prefix()))) return absl::OkStatus();
      const std::string earlier = index_.PartPrefix(prefix());
      index_.run = NewRunId();
      RETURN_IF_ERROR(writer_.LinkParts(context, earlier, index_.PartPrefix(prefix())));
      failed_ = false;
      return absl::OkStatus();
    }

    absl::Status Append(Context& context, const Element& element) {
      ++index_.elements;
      return writer_.Append(context, index_.PartPrefix(prefix()), Compression::kNone, element);
    }

    absl::Status Complete(Context& context) {
      const FileSystem& files = context.environment().files();
      // Another pass may have finished first, and be read already.
      if (files.Exists(CacheIndex::PathOf(prefix()))) return absl::OkStatus();
      RETURN_IF_ERROR(writer_.EndPart());
      index_.parts = writer_.parts();
      return index_.Write(files, prefix());
    }

    void Fields(Archive& archive) override {
      archive.Field("mode", mode_, kUndecided, kReadingTensorFlows);
      archive.Field("failed", failed_);
      archive.Field("elements", index_.elements, 0, INT64_MAX - 1);
      if (mode_ == kWriting) {
        index_.components = std::ssize(stage().types());
        archive.Field("run", index_.run);
        writer_.Checkpoint(archive);
        archive.Child("input", input_, stage().input());
        is_resumed_ |= archive.restoring();
      } else if (mode_ == kReading && !failed_) {
        OrThrow(Open(archive.pull().environment().files()));
        std::string run = index_.run;
        if (archive.version() >= 2) {
          archive.Field("run", run);
          archive.Field("read", read_, kUncounted, INT64_MAX - 1);
        } else {
          read_ = kUncounted;
        }
        if (run != index_.run)
          Throw(FailedPrecondition("the cache ", prefix(),
                                   " has been written again since the state was saved"));
        parts_->Checkpoint(archive);
      }
    }

    const std::string& prefix() const { return stage().prefix_; }

    int64_t mode_ = kUndecided;
    bool failed_ = false;  // While writing, it goes on without.
    bool is_resumed_ = false;
    int64_t read_ = 0;
    CacheIndex index_;  // Its count of elements is also the position in TensorFlow's files.
    IteratorPtr input_;
    PartWriter writer_;
    std::vector<std::string> paths_;
    std::optional<FileSequence> parts_;
    std::optional<runnel::Checkpoint> theirs_;
  };

  const std::string prefix_;
  mutable std::mutex mutex_;
  mutable Elements kept_;
};

}  // namespace

void AddCacheStages(StageTable& stages) { stages.Add<Cache>({"CacheDataset", "CacheDatasetV2"}); }

}  // namespace runnel::data
