#include "cli/dot.h"

#include <algorithm>
#include <array>
#include <map>

#include "absl/strings/str_join.h"
#include "absl/strings/str_replace.h"
#include "absl/strings/str_split.h"
#include "cli/json.h"
#include "cli/status.h"
#include "runnel/tensor_io.h"

namespace runnel::cli {
namespace {

// Names are bytes. JSON's escapes leave valid UTF-8 with no control character; doubling their backslashes
// keeps DOT from reading them, as it would also read HTML's entities.
std::string Escaped(std::string_view text) {
  const std::string json = JsonText(text);
  return absl::StrReplaceAll(json.substr(1, json.size() - 2),
                             {{R"(\")", R"(\")"}, {R"(\\)", R"(\\)"}, {R"(\)", R"(\\)"}, {"&", "&amp;"}});
}

struct Box {
  std::string id;
  std::vector<std::string> path;  // Its name, split at the slashes.
  std::string detail;
  std::string_view colour;
};

class Drawing {
 public:
  std::string Draw(const Plan& plan, const Graph& graph) {
    for (int i = 0; i < graph.arg_count; ++i)
      AddEnd(Cat("n_", i), plan.inputs()[i].name, graph.nodes[i].outputs[0]);
    AddGraph(graph, "n");
    for (size_t i = 0; i < graph.results.size(); ++i) {
      const Edge result = graph.results[i];
      AddEnd(Cat("out", i), plan.outputs()[i].name, graph.type(result));
      if (graph.constant(result) == nullptr) text_ += Cat("n_", result.node, " -> out", i, "\n");
    }
    text_ += "subgraph cluster_devices {\nlabel=devices\n";
    for (const auto& [device, colour] : colours_) {
      text_ += Cat("device", ++serial_, " [label=\"", Escaped(device), "\" fillcolor=\"", colour, "\"]\n");
    }
    return Cat(R"(digraph plan {
graph [fontname=Helvetica fontsize=10 labeljust=l style=rounded color=gray60 ranksep=0.25 compound=true]
node [fontname=Helvetica fontsize=10 shape=box style="rounded,filled" color=gray30]
edge [color=gray30 arrowsize=0.6]
)",
               text_, "}\n}");
  }

 private:
  static std::string TypeText(const TensorType& type) { return Cat(type.dtype, type.shape); }

  void AddEnd(const std::string& id, const std::string& name, const TensorType& type) {
    text_ +=
        Cat(id, " [shape=ellipse fillcolor=white label=\"", Escaped(name), "\\n", TypeText(type), "\"]\n");
  }

  std::string_view ColourOf(const std::string& device) {
    constexpr std::array<std::string_view, 4> kOthers = {"#fdd0a2", "#c7e9c0", "#dadaeb", "#fcbba1"};
    if (const auto known = colours_.find(device); known != colours_.end()) return known->second;
    return colours_[device] = device == "cpu" ? "#c6dbef" : kOthers[other_devices_++ % kOthers.size()];
  }

  Box BoxOf(const Node& node, std::string id) {
    const auto* cluster = node.As<op::Cluster>();
    const std::string* device = cluster == nullptr ? nullptr : &cluster->device;
    std::string detail = Escaped(cluster == nullptr ? std::string(node.op.name()) : cluster->label);
    if (!node.outputs.empty())
      detail += Cat("\\n", TypeText(node.outputs[0]), node.outputs.size() > 1 ? ", ..." : "");
    return {std::move(id), absl::StrSplit(node.origin ? node.origin->name : "", '/'), std::move(detail),
            ColourOf(cluster != nullptr ? *device : "cpu")};
  }

  // Constants are left out, and so are a body's arguments.
  void AddGraph(const Graph& graph, const std::string& prefix) {
    const auto is_drawn = [&](int id) {
      return graph.nodes[id].op != OpId::kConst && (id >= graph.arg_count || prefix == "n");
    };
    std::vector<Box> boxes;
    std::string links;
    for (int id = graph.arg_count; id < std::ssize(graph.nodes); ++id) {
      if (!is_drawn(id)) continue;
      boxes.push_back(BoxOf(graph.nodes[id], Cat(prefix, '_', id)));
      std::vector<int> sources;
      for (const Edge input : graph.nodes[id].inputs) sources.push_back(input.node);
      std::sort(sources.begin(), sources.end());
      sources.erase(std::unique(sources.begin(), sources.end()), sources.end());
      for (const int source : sources) {
        if (is_drawn(source)) links += Cat(prefix, '_', source, " -> ", boxes.back().id, "\n");
      }
      AddBodies(graph.nodes[id], boxes.back().id, links);
    }
    std::stable_sort(boxes.begin(), boxes.end(), [](const Box& a, const Box& b) { return a.path < b.path; });
    if (!boxes.empty()) AddScope(boxes, SharedDepth(boxes));
    text_ += links;
  }

  void AddBodies(const Node& node, const std::string& id, std::string& links) {
    for (size_t i = 0; i < node.bodies.size(); ++i) {
      const std::string body = Cat(id, 'b', i);
      const std::string role = node.op == OpId::kWhile ? (i == 0 ? "condition" : "step")
                               : node.op == OpId::kIf  ? (i == 0 ? "then" : "else")
                                                       : Cat("case ", i);
      text_ += Cat("subgraph cluster_", body, " {\nstyle=dashed label=\"", role, "\"\n", body,
                   " [shape=point style=invis]\n");
      AddGraph(*node.bodies[i], body);
      text_ += "}\n";
      links += Cat(id, " -> ", body, " [style=dashed lhead=cluster_", body, "]\n");
    }
  }

  // How many scopes all of these sorted boxes lie in.
  static size_t SharedDepth(std::span<const Box> boxes) {
    const std::vector<std::string>&first = boxes.front().path, &last = boxes.back().path;
    return std::mismatch(first.begin(), first.end() - 1, last.begin(), last.end() - 1).first - first.begin();
  }

  // A scope gets a frame only if it holds several boxes, and scopes that hold the same ones share it.
  void AddScope(std::span<const Box> boxes, size_t depth, int frames = 0) {
    constexpr int kMostFrames = 8;
    while (!boxes.empty()) {
      const Box& first = boxes.front();
      const auto shares_scope = [&](const Box& box) {
        return box.path.size() > depth + 1 && box.path[depth] == first.path[depth];
      };
      const size_t count = frames < kMostFrames
                               ? std::find_if_not(boxes.begin(), boxes.end(), shares_scope) - boxes.begin()
                               : 0;
      if (count > 1) {
        const size_t inner = SharedDepth(boxes.first(count));
        text_ += Cat("subgraph cluster_", ++serial_, " {\nlabel=\"", Name(first, depth, inner), "\"\n");
        AddScope(boxes.first(count), inner, frames + 1);
        text_ += "}\n";
      } else {
        text_ += Cat(first.id, " [fillcolor=\"", first.colour, "\" label=\"",
                     Name(first, depth, first.path.size()), "\\n", first.detail, "\"]\n");
      }
      boxes = boxes.subspan(std::max<size_t>(count, 1));
    }
  }

  static std::string Name(const Box& box, size_t begin, size_t end) {
    return Escaped(absl::StrJoin(std::span(box.path).first(end).subspan(std::min(begin, end)), "/"));
  }

  std::string text_;
  std::map<std::string, std::string_view> colours_;
  size_t other_devices_ = 0;
  int serial_ = 0;
};

}  // namespace

std::string ToDot(const Plan& plan, const Graph& placed) { return Drawing().Draw(plan, placed); }

}  // namespace runnel::cli
