// MLIR's container: its sections, and the tree of operations. LLVM's docs/BytecodeFormat.md describes it.
#include <algorithm>
#include <array>
#include <climits>
#include <optional>

#include "core/limits.h"
#include "frontends/stablehlo/cursor.h"
#include "frontends/stablehlo/dialects.h"
#include "frontends/stablehlo/module.h"

namespace runnel::stablehlo {
namespace {

constexpr std::string_view kMagic = "ML\xefR";

// The version of the container that brought each feature.
enum FormatVersion : uint8_t {
  kDialectVersions = 1,
  kNestedSections = 2,
  kUseListOrders = 3,
  kOptionalLocations = 4,
  kNativeProperties = 5,
  kLatestFormat = 6,
};

enum SectionId : uint8_t {
  kStringSection = 0,
  kDialectSection = 1,
  kTableSection = 2,
  kTableSizeSection = 3,
  kOperationSection = 4,
  kPropertySection = 8,
  kSectionCount = 9,
};

// What an operation's record holds.
enum OperationMask : uint8_t {
  kHasDictionary = 1,
  kHasResults = 2,
  kHasOperands = 4,
  kHasSuccessors = 8,
  kHasRegions = 16,
  kHasUseLists = 32,
  kHasProperties = 64,
};

class BytecodeReader {
 public:
  BytecodeReader(std::string_view bytes, Module& module) : file_(bytes), module_(module) {}

  void Read(const Context* context) {
    Cursor cursor(file_.substr(kMagic.size()));
    version_ = cursor.Unsigned();
    if (version_ > kLatestFormat)
      Throw(Unimplemented("the module is in version ", version_, " of MLIR's bytecode, which is too new"));
    while (cursor.Byte() != 0) {  // The producer's name.
    }
    std::array<std::string_view, kSectionCount> sections;
    while (!cursor.empty()) {
      const auto [id, bytes] = ReadSection(cursor);
      sections[Cursor::Position(id, kSectionCount)] = bytes;
    }
    ReadStrings(sections[kStringSection]);
    ReadDialects(Cursor(sections[kDialectSection]));
    ReadTables(Cursor(sections[kTableSizeSection]), Cursor(sections[kTableSection]), context);
    ReadProperties(Cursor(sections[kPropertySection]));
    Cursor operations(sections[kOperationSection]);
    Scope scope;
    ReadBlock(operations, scope, /*next=*/0, 0, module_.top);
    FindFunctions();
  }

 private:
  struct Section {
    uint8_t id;
    std::string_view bytes;
  };
  struct OperationName {
    std::string_view name;
    std::span<const std::string_view> properties;
  };
  // The file numbers values afresh in each isolated region. This gives the module's number for each, once it
  // is defined.
  using Scope = std::vector<int>;

  Section ReadSection(Cursor& cursor) const {
    constexpr uint8_t kIsAligned = 0x80;
    const uint8_t id = cursor.Byte();
    const uint64_t size = cursor.Unsigned();
    if ((id & kIsAligned) != 0) {
      const uint64_t alignment = std::max<uint64_t>(cursor.Unsigned(), 1);
      cursor.Bytes((alignment - (cursor.rest().data() - file_.data()) % alignment) % alignment);
    }
    return {static_cast<uint8_t>(id & ~kIsAligned), cursor.Bytes(size)};
  }

  // The sizes come last string first. Each counts a closing zero byte.
  void ReadStrings(std::string_view section) {
    module_.strings = section;
    Cursor cursor(module_.strings);
    strings_.resize(cursor.Count());
    size_t end = section.size();
    for (auto text = strings_.rbegin(); text != strings_.rend(); ++text) {
      const size_t length = Cursor::Position(cursor.Unsigned() - 1, end);
      end -= length + 1;
      *text = std::string_view(module_.strings).substr(end, length);
    }
  }

  std::string_view StringAt(uint64_t index) const {
    return strings_[Cursor::Position(index, strings_.size())];
  }

  void ReadDialects(Cursor cursor) {
    for (int count = cursor.Count(); count > 0; --count) {
      const auto [name, has_version] =
          version_ >= kDialectVersions ? cursor.WithFlag() : Cursor::Flagged{cursor.Unsigned(), false};
      dialects_.push_back(StringAt(name));
      if (has_version) ReadSection(cursor);
    }
    if (version_ >= kOptionalLocations) cursor.Unsigned();  // The number of names.
    while (!cursor.empty()) {
      const std::string_view dialect = dialects_[cursor.Index(dialects_.size())];
      for (int count = cursor.Count(); count > 0; --count) {
        const uint64_t name = version_ >= kNativeProperties ? cursor.WithFlag().value : cursor.Unsigned();
        names_.push_back(NameOperation(dialect, StringAt(name)));
      }
    }
  }

  OperationName NameOperation(std::string_view dialect, std::string_view name) {
    const std::vector<std::string_view>* properties = dialect == "vhlo" ? PropertyNames(name) : nullptr;
    if (properties != nullptr) return {name.substr(0, name.rfind('_')), *properties};
    constexpr size_t kLongestName = 100;
    module_.full_names.push_back(std::make_unique<std::string>(
        Cat(dialect.substr(0, kLongestName), ".", name.substr(0, kLongestName))));
    return {*module_.full_names.back()};
  }

  void ReadTables(Cursor sizes, Cursor data, const Context* context) {
    const size_t attribute_count = sizes.Count(), type_count = sizes.Count();
    std::vector<Encoded> entries;
    while (!sizes.empty()) {
      const std::string_view dialect = dialects_[sizes.Index(dialects_.size())];
      for (int count = sizes.Count(); count > 0; --count) {
        const auto [size, is_binary] = sizes.WithFlag();
        entries.push_back({is_binary ? dialect : "", data.Bytes(size)});
      }
    }
    if (entries.size() != attribute_count + type_count) ThrowDamaged("attributes or types are missing");
    const std::span<const Encoded> all = entries;
    DecodeTables(all.subspan(attribute_count), all.first(attribute_count), strings_, context, module_);
  }

  void ReadProperties(Cursor cursor) {
    for (int count = cursor.empty() ? 0 : cursor.Count(); count > 0; --count)
      properties_.push_back(cursor.Bytes(cursor.Unsigned()));
  }

  // They only restore the order in which MLIR lists a value's uses.
  static void SkipUseLists(Cursor& cursor, int values) {
    for (int lists = values > 1 ? cursor.Count() : 1; lists > 0; --lists) {
      if (values > 1) cursor.Unsigned();
      for (uint64_t count = cursor.WithFlag().value; count > 0; --count) cursor.Unsigned();
    }
  }

  // Gives the first one's number.
  int Define(const std::vector<int>& types, Scope& scope, size_t& next) {
    const auto first = static_cast<int>(module_.value_types.size());
    for (const int type : types) {
      scope[Cursor::Position(next++, scope.size())] = static_cast<int>(module_.value_types.size());
      module_.value_types.push_back(type);
    }
    return first;
  }

  std::vector<int> ReadArgumentTypes(Cursor& cursor, std::vector<int>& locations) const {
    std::vector<int> types(cursor.Count());
    for (int& type : types) {
      const auto [index, has_location] =
          version_ >= kOptionalLocations ? cursor.WithFlag() : Cursor::Flagged{cursor.Unsigned(), true};
      type = Cursor::Position(index, module_.types.size());
      locations.push_back(has_location ? cursor.Index(module_.attributes.size()) : kAbsent);
    }
    if (version_ >= kUseListOrders && cursor.Byte() != 0)
      SkipUseLists(cursor, static_cast<int>(types.size()));
    return types;
  }

  void ReadBlock(Cursor& cursor, Scope& scope, size_t next, int depth, Region& region) {
    const auto [count, has_arguments] = cursor.WithFlag();
    const std::vector<int> types =
        has_arguments ? ReadArgumentTypes(cursor, region.argument_locations) : std::vector<int>();
    region.first_argument = Define(types, scope, next);
    region.argument_count = static_cast<int>(types.size());
    const auto note_captures = [&](const std::vector<int>& values) {
      std::copy_if(values.begin(), values.end(), std::back_inserter(region.captures),
                   [&](int value) { return value < region.first_argument; });
    };
    for (uint64_t i = 0; i < count; ++i) {
      const Operation& operation = region.operations.emplace_back(ReadOperation(cursor, scope, next, depth));
      note_captures(operation.operands);
      for (const Region& inner : operation.regions) note_captures(inner.captures);
    }
    std::sort(region.captures.begin(), region.captures.end());
    region.captures.erase(std::unique(region.captures.begin(), region.captures.end()), region.captures.end());
  }

  Operation ReadOperation(Cursor& cursor, Scope& scope, size_t& next, int depth) {
    const OperationName& name = names_[cursor.Index(names_.size())];
    const uint8_t mask = cursor.Byte();
    const size_t attribute_count = module_.attributes.size();
    Operation operation{
        .name = name.name, .location = cursor.Index(attribute_count), .property_names = name.properties};
    if ((mask & kHasDictionary) != 0) operation.dictionary = cursor.Index(attribute_count);
    if ((mask & kHasProperties) != 0) {
      Cursor properties(properties_[cursor.Index(properties_.size())]);
      operation.properties.resize(name.properties.size());
      for (int& property : operation.properties) property = properties.Index(attribute_count);
    }
    std::vector<int> types((mask & kHasResults) != 0 ? cursor.Count() : 0);
    for (int& type : types) type = cursor.Index(module_.types.size());
    operation.operands.resize((mask & kHasOperands) != 0 ? cursor.Count() : 0);
    for (int& operand : operation.operands) {
      operand = scope[cursor.Index(scope.size())];
      if (operand == kAbsent) ThrowDamaged("a value is used before it is defined");
    }
    if ((mask & kHasSuccessors) != 0) ThrowDamaged("an operation branches between blocks");
    operation.result_count = static_cast<int>(types.size());
    if ((mask & kHasUseLists) != 0) SkipUseLists(cursor, operation.result_count);
    if ((mask & kHasRegions) != 0) operation.regions = ReadRegions(cursor, scope, depth + 1);
    operation.first_result = Define(types, scope, next);
    return operation;
  }

  std::vector<Region> ReadRegions(Cursor& outer, Scope& outer_scope, int depth) {
    if (depth > kMaxNesting) Throw(Exhausted("regions nest deeper than ", kMaxNesting));
    const auto [count, is_isolated] = outer.WithFlag();
    std::optional<Cursor> section;
    if (is_isolated && version_ >= kNestedSections) section.emplace(ReadSection(outer).bytes);
    Cursor& cursor = section ? *section : outer;
    Scope own_scope;
    Scope& scope = is_isolated ? own_scope : outer_scope;
    std::vector<Region> regions;
    for (uint64_t i = 0; i < count; ++i) {
      Region& region = regions.emplace_back();
      const uint64_t blocks = cursor.Unsigned();
      if (blocks > 1) ThrowDamaged("a region has several blocks");
      if (blocks == 0) continue;
      const size_t first = scope.size(), values = cursor.Count();
      // Each value takes a byte of the file for its type.
      promised_values_ += values;
      if (promised_values_ > file_.size()) ThrowDamaged("a count or an index is out of range");
      scope.resize(first + values, kAbsent);
      ReadBlock(cursor, scope, first, depth, region);
      scope.resize(first);
    }
    return regions;
  }

  void FindFunctions() {
    const std::vector<Operation>& top = module_.top.operations;
    if (top.size() != 1 || top[0].regions.size() != 1) ThrowDamaged("it holds no module");
    for (const Operation& operation : top[0].regions[0].operations) {
      if (operation.name == "func.func")
        Throw(Unimplemented("the module is not a portable artifact; serialize it with StableHLO's own API"));
      const Attribute* name = operation.name == "func" ? module_.Find(operation, "sym_name") : nullptr;
      if (name == nullptr || operation.regions.size() != 1) continue;
      if (!operation.regions[0].captures.empty()) ThrowDamaged("a function uses a value from outside");
      module_.functions.emplace(name->text, &operation);
    }
  }

  const std::string_view file_;
  Module& module_;
  uint64_t version_ = 0;
  size_t promised_values_ = 0;
  std::vector<std::string_view> strings_;
  std::vector<std::string_view> dialects_;
  std::vector<std::string_view> properties_;
  std::vector<OperationName> names_;
};

}  // namespace

bool IsBytecode(std::string_view bytes) { return bytes.starts_with(kMagic); }

absl::StatusOr<std::shared_ptr<const Module>> ReadModule(std::string_view bytes, const Context* context) {
  if (!IsBytecode(bytes))
    return Unimplemented("the module is not MLIR bytecode; serialize it as a StableHLO portable artifact");
  if (bytes.size() > INT_MAX) return Exhausted("the module is above the limit of 2 GB");
  return Catching([&]() -> absl::StatusOr<std::shared_ptr<const Module>> {
    auto module = std::make_shared<Module>();
    BytecodeReader(bytes, *module).Read(context);
    return std::shared_ptr<const Module>(std::move(module));
  });
}

}  // namespace runnel::stablehlo
