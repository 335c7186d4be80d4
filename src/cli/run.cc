#include "cli/command.h"
#include "cli/model_flags.h"
#include "cli/print.h"
#include "cli/progress.h"
#include "cli/row_flags.h"
#include "cli/shards.h"
#include "cli/status.h"
#include "cli/stream.h"
#include "runnel/tensor_io.h"

namespace runnel::cli {
namespace {

absl::Status Print(const Plan& plan, const std::vector<Tensor>& results, bool json) {
  NamedTensors outputs;
  for (const Tensor& result : results) outputs.Add(plan.outputs()[outputs.size()].name, result);
  return PrintOutputs(outputs, json);
}

absl::Status Write(const Plan& plan, const std::vector<Tensor>& results, const std::string& out, bool json) {
  if (RowWriter::IsText(out)) {
    ASSIGN_OR_RETURN(RowWriter writer, RowWriter::Create(out, {}, plan.outputs(), json));
    RETURN_IF_ERROR(writer.Append(results));
    return writer.Commit();
  }
  ASSIGN_OR_RETURN(const std::vector<std::string> paths, NpyPaths(out, plan.outputs()));
  NamedTensors tensors;
  for (const Tensor& result : results) tensors.Add(plan.outputs()[tensors.size()].name, result);
  return WriteNpyFiles(paths, tensors);
}

class RunCommand : public Command {
 public:
  Usage Declare() override {
    Usage usage{.name = "run",
                .summary = "Run a model and print its outputs",
                .examples = {"runnel run saved_model/ --feed image=@image.npy",
                             "runnel run frozen.pb --feed 'x=[[1, 2]]' --fetch logits --out results/",
                             "runnel run saved_model/ --data orders.csv --keep order_id --out scores.csv",
                             "runnel run saved_model/ --data pipeline.pb --out results/",
                             "runnel run model.meta --feed x=@x.csv --fetch loss --target train --steps 10"}};
    flags_.Declare(usage);
    usage.flags.push_back({"--steps", "N", "Repeat the run; variables and iterators carry over", &steps_});
    rows_.Declare(usage);
    usage.flags.push_back(
        {"--keep", "COLUMN", "Copy this column of --data to the rows of --out", &rows_.keep});
    usage.flags.push_back(
        {"--rejects", "FILE", "Set bad rows aside there, with the reasons, and go on", &rejects_});
    usage.flags.push_back({"--out", "DIR|FILE",
                           "Write the last step's outputs, or all of --data's: to DIR/NAME.npy, or as rows "
                           "of .csv, .tsv or .jsonl",
                           &out_});
    usage.flags.push_back(
        {"--distributed", "", "Be one rank of a job that mpirun or srun started", &distributed_});
    return usage;
  }

  absl::Status Run(const Settings& settings) override {
    const bool has_data = !rows_.data.empty();
    if (has_data && steps_ != 1)
      return WrongCall(Invalid("--data decides the number of steps, so it cannot go with --steps"));
    RETURN_IF_ERROR(rows_.Check());
    if (distributed_ && has_data && out_.empty())
      return WrongCall(Invalid("--distributed with --data needs --out"));
    if (rows_.names_rows()) return RunRows(settings);
    if (!rejects_.empty()) return WrongCall(Invalid("--rejects needs --data with files of rows"));
    const bool writes_rows = RowWriter::IsText(out_);
    if (!rows_.keep.empty() && !writes_rows)
      return WrongCall(Invalid("--keep with a pipeline needs --out FILE.csv or FILE.jsonl"));
    if (!distributed_) return has_data ? RunPipeline(settings) : RunSteps(settings, out_);
    if (writes_rows)
      return WrongCall(Invalid("the ranks of this job each write a folder, so --out must be one"));
    ASSIGN_OR_RETURN(const Job job, Job::Join());
    return job.Agree(has_data ? WriteShards(job, flags_, rows_.binds, rows_.data[0], out_, settings)
                              : RunSteps(settings, out_.empty() ? "" : Cat(out_, "/rank-", job.rank())),
                     settings.run);
  }

 private:
  absl::Status RunSteps(const Settings& settings, const std::string& folder) const {
    ASSIGN_OR_RETURN(const ReadyRun ready, flags_.Prepare(settings));
    for (int64_t step = 0; step < steps_; ++step) {
      ASSIGN_OR_RETURN(const std::vector<Tensor> results, ready.plan.RunInOrder(ready.feeds, settings.run));
      if (!folder.empty() && step + 1 == steps_)
        RETURN_IF_ERROR(Write(ready.plan, results, folder, settings.json));
      if (folder == "-") continue;
      if (steps_ > 1 && !settings.json) RETURN_IF_ERROR(PrintLine(Cat("step ", step + 1)));
      RETURN_IF_ERROR(Print(ready.plan, results, settings.json));
    }
    return absl::OkStatus();
  }

  absl::Status RunRows(const Settings& settings) const {
    ScoreOptions options{.out = out_.empty() ? "-" : out_, .prints_json = settings.json, .rejects = rejects_};
    ASSIGN_OR_RETURN(options.rows, rows_.Options());
    std::optional<Job> job;
    if (distributed_) {
      ASSIGN_OR_RETURN(job, Job::Join());
      options.job = &*job;
    }
    const absl::StatusOr<StreamJob> model = StreamJob::Prepare(flags_, {}, settings);
    if (!model.ok()) return job ? job->Agree(model.status(), settings.run) : model.status();
    options.feeds = model->fixed_feeds();
    const bool reports = !job || job->rank() == 0;
    Progress progress(kUnknownCardinality, /*is_quiet=*/options.out != "-",
                      /*is_forwarded=*/job && !settings.json);
    if (reports)
      options.on_progress = [&](int64_t rows, double share) { progress.Show(rows, share, "rows"); };
    ASSIGN_OR_RETURN(const ScoreCounts counts, ScoreRows(model->plan(), rows_.data, options, settings.run));
    progress.Clear();
    if (!reports) return absl::OkStatus();
    const std::string aside = rejects_.empty() ? "" : Cat("; set ", counts.rejected, " aside in ", rejects_);
    const std::string line = Cat("scored ", counts.scored, counts.scored == 1 ? " row" : " rows",
                                 options.out == "-" ? "" : " into " + out_, aside);
    if (options.out != "-")
      return PrintLine(settings.json ? JsonText({{"rows", counts.scored}, {"rejected", counts.rejected}})
                                     : line);
    if (!rejects_.empty()) std::fprintf(stderr, "%s\n", Printable(line).c_str());
    return absl::OkStatus();
  }

  absl::StatusOr<int64_t> WriteRows(const StreamJob& job, const Dataset& dataset, Progress& progress,
                                    const Settings& settings) const {
    ASSIGN_OR_RETURN(RowWriter writer,
                     RowWriter::Create(out_, rows_.keep, job.plan().outputs(), settings.json));
    int64_t elements = 0;
    const auto append = [&](const std::vector<Tensor>& columns) {
      progress.Advance();
      ++elements;
      return writer.Append(columns);
    };
    RETURN_IF_ERROR(job.ForEach(dataset, settings.run, append, rows_.keep));
    RETURN_IF_ERROR(writer.Commit());
    return elements;
  }

  absl::Status RunPipeline(const Settings& settings) const {
    const bool is_quiet = !out_.empty() && out_ != "-";
    ASSIGN_OR_RETURN(const Dataset dataset, LoadPipeline(rows_.data[0], /*must_end=*/is_quiet, settings));
    ASSIGN_OR_RETURN(const StreamJob job, StreamJob::Prepare(flags_, rows_.binds, settings));
    Progress progress(dataset.Cardinality().value_or(kUnknownCardinality), is_quiet);
    if (out_.empty()) {
      return job.ForEach(dataset, settings.run, [&](const std::vector<Tensor>& results) {
        progress.Advance();
        return Print(job.plan(), results, settings.json);
      });
    }
    const auto advance = [&] {
      progress.Advance();
      return absl::OkStatus();
    };
    ASSIGN_OR_RETURN(const int64_t elements, RowWriter::IsText(out_)
                                                 ? WriteRows(job, dataset, progress, settings)
                                                 : job.Write(dataset, out_, settings.run, advance));
    progress.Clear();
    if (!is_quiet) return absl::OkStatus();
    return PrintLine(settings.json ? JsonText({{"elements", elements}})
                                   : Cat("wrote the outputs for ", elements, " elements to ", out_));
  }

  RunFlags flags_;
  int64_t steps_ = 1;
  RowFlags rows_;
  std::string rejects_;
  std::string out_;
  bool distributed_ = false;
};

}  // namespace

std::unique_ptr<Command> MakeRunCommand() { return std::make_unique<RunCommand>(); }

}  // namespace runnel::cli
