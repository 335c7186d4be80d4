#include "devices/cpu/dense/fusion.h"

#include <algorithm>

#include "core/status.h"
#include "devices/cpu/dense/inner_shapes.h"
#include "devices/cpu/vector/unfused.h"

namespace runnel::cpu::dense {
namespace {

// A cluster stops growing here, which keeps matching linear in the graph's size.
constexpr size_t kMaxNodes = 96;

class FusedKernel final : public Kernel {
 public:
  FusedKernel(std::unique_ptr<const FastPath> path, const Graph& graph, const Cluster& cluster)
      : path_(std::move(path)), unfused_(graph, cluster) {}

  absl::Status Run(Context& context, std::span<Tensor> inputs, std::span<Tensor> outputs) const override {
    if (outputs[0].has_value()) outputs[0] = Tensor();
    RETURN_IF_ERROR(path_->Run(context, inputs, outputs[0]));
    return outputs[0].has_value() ? absl::OkStatus() : unfused_.Run(context, inputs, outputs);
  }

 private:
  const std::unique_ptr<const FastPath> path_;
  const Unfused unfused_;
};

}  // namespace

std::optional<float> Fusion::Scalar(Edge edge, Edge operand) const {
  const Tensor* value = constant(edge);
  if (value == nullptr || value->dtype() != DType::kFloat32 || value->size() != 1 ||
      value->rank() > std::max(shape(operand).rank(), 0)) {
    return std::nullopt;
  }
  return *value->data<float>();
}

bool Fusion::Has(int id) const {
  return std::find(cluster_.nodes.begin(), cluster_.nodes.end(), id) != cluster_.nodes.end();
}

bool Fusion::IsFree(int id) const {
  return id != Claims::kResult && !claims_->is_taken(id) && node(id).effect == Effect::kNone &&
         node(id).kernel != nullptr && node(id).outputs.size() == 1 && !Has(id);
}

bool Fusion::IsDerived(int user) const { return derives_shapes_ && IsFree(user) && node(user).op == "Shape"; }

std::vector<int> Fusion::Users(Edge edge) const {
  std::vector<int> users = claims_->users(edge);
  std::erase_if(users, [&](int user) { return IsDerived(user); });
  return users;
}

int Fusion::SoleUser(Edge edge) const {
  const std::vector<int> users = Users(edge);
  return cluster_.nodes.size() < kMaxNodes && users.size() == 1 && IsFree(users[0]) ? users[0] : -1;
}

bool Fusion::IsPrivate(Edge edge, std::string_view op) const {
  return cluster_.nodes.size() < kMaxNodes && node(edge.node).op == op && IsFree(edge.node) &&
         Users(edge).size() == 1;
}

int Fusion::AddInput(Edge edge) {
  cluster_.inputs.push_back(edge);
  return static_cast<int>(cluster_.inputs.size()) - 1;
}

void Fusion::AddLabel(std::string_view part) {
  if (!cluster_.label.empty()) cluster_.label += '+';
  cluster_.label += part;
}

void Fusion::AddProducts(Edge result, int64_t depth) {
  if (depth < 0 || !shape(result).is_static()) return;
  cluster_.flops += 2.0 * static_cast<double>(shape(result).num_elements()) * static_cast<double>(depth);
}

void Fusion::Commit(std::unique_ptr<const FastPath> path) {
  cluster_.outputs = {path->output()};
  for (const int id : cluster_.nodes) {
    for (const int user : claims_->users({id, 0})) {
      if (id != path->output().node && IsDerived(user)) ClaimInnerShape(*claims_, cluster_.nodes, user);
    }
  }
  cluster_.kernel = std::make_shared<FusedKernel>(std::move(path), claims_->graph(), cluster_);
  claims_->Add(std::move(cluster_));
}

}  // namespace runnel::cpu::dense
