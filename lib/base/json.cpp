#include "base/json.hpp"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <istream>
#include <span>

#include "base/fail.hpp"
#include "base/file.hpp"

namespace tftune {
namespace {

/// Used because nlohmann's own callback parser takes time quadratic in the length of an array of objects.
class DocumentBuilder final : public nlohmann::json_sax<Json> {
 public:
  DocumentBuilder(Json& root, const JsonVisitor& visit, bool spelled) : root_(root), visit_(visit), spelled_(spelled) {}

  bool null() override { return add(nullptr); }
  bool boolean(bool value) override { return add(value); }
  bool number_integer(number_integer_t value) override { return add(value); }
  bool number_unsigned(number_unsigned_t value) override { return add(value); }
  bool number_float(number_float_t value, const string_t& text) override {
    return add(spelled_ ? Json(text) : Json(value));
  }
  bool string(string_t& value) override { return add(std::move(value)); }
  bool binary(binary_t& /*value*/) override { return false; }
  bool start_array(size_t /*size*/) override { return open(Json::array()); }

  bool start_object(size_t /*size*/) override {
    open(Json::object());
    keys_.emplace_back();
    return true;
  }
  bool key(string_t& name) override {
    keys_.back() = name;
    return true;
  }
  bool end_object() override {
    keys_.pop_back();
    if (visit_) visit_(keys_, *open_.back());
    return end_array();
  }
  bool end_array() override {
    open_.pop_back();
    return true;
  }
  bool parse_error(size_t /*position*/, const std::string& /*token*/, const Json::exception& error) override {
    // Keep the text between nlohmann's error code and its echo of the input, which may be huge or binary.
    std::string_view message = error.what();
    message.remove_prefix(message.find("] ") + 2);
    reject("not valid JSON in UTF-8: {}", message.substr(0, std::min<size_t>(message.find("; last read"), 200)));
  }

 private:
  Json& place(Json value) {
    if (open_.empty()) return root_ = std::move(value);
    if (open_.back()->is_array()) return open_.back()->emplace_back(std::move(value));
    const auto [member, added] = open_.back()->get_ref<Json::object_t&>().try_emplace(keys_.back(), std::move(value));
    if (!added) reject("the key '{}' appears twice in one object", keys_.back());
    return member->second;
  }
  bool add(Json value) {
    place(std::move(value));
    return true;
  }
  bool open(Json container) {
    if (open_.size() >= max_json_depth) reject("JSON is nested deeper than the limit of {} levels", max_json_depth);
    open_.push_back(&place(std::move(container)));
    return true;
  }

  Json& root_;
  const JsonVisitor& visit_;
  bool spelled_;
  std::vector<Json*> open_;
  std::vector<std::string> keys_;
};

/// Streams the blocks that `next` returns, up to the first empty one.
class BlockStream final : public std::streambuf {
 public:
  explicit BlockStream(std::function<std::span<char>()> next) : next_(std::move(next)) {}

 private:
  int_type underflow() override {
    const std::span<char> block = next_();
    setg(block.data(), block.data(), block.data() + block.size());
    return block.empty() ? traits_type::eof() : traits_type::to_int_type(block.front());
  }

  std::function<std::span<char>()> next_;
};

Json parse_input(auto& input, const JsonVisitor& visit, bool spelled = false) {
  Json root;
  DocumentBuilder builder(root, visit, spelled);
  Json::sax_parse(input, &builder);
  return root;
}

const Json& member_at(const Json& object, std::string_view key, bool (Json::*is_type)() const noexcept,
                      const char* expected) {
  const auto member = object.find(key);
  if (member == object.end()) reject("'{}' is missing", key);
  if (!((*member).*is_type)()) reject("'{}' must be {}; got {}", key, expected, dump(*member).substr(0, 60));
  return *member;
}

}  // namespace

Json parse_json(std::string_view text, const JsonVisitor& visit) { return parse_input(text, visit); }

Json parse_json_as_spelled(std::string_view text) { return parse_input(text, {}, true); }

Json read_json(const std::filesystem::path& file, int64_t limit_bytes, const JsonVisitor& visit) {
  const Descriptor input(open(file.c_str(), O_RDONLY | O_CLOEXEC));
  struct stat status {};
  if (!input.valid() || fstat(input.get(), &status) != 0) fail_on_file("read", file);
  char block[16384];
  int64_t total = 0;  // A pipe has no size to check beforehand.
  BlockStream blocks([&] {
    const ssize_t count = TEMP_FAILURE_RETRY(read(input.get(), block, sizeof block));
    if (count < 0) fail_on_file("read", file);
    total += count;
    if (std::max<int64_t>(total, status.st_size) > limit_bytes) {
      reject("the file is larger than the limit of {}", format_bytes(limit_bytes));
    }
    return std::span(block, count);
  });
  std::istream stream(&blocks);
  return in_context(file.string(), [&] { return parse_input(stream, visit); });
}

std::string dump(const Json& json, int indent) { return json.dump(indent, ' ', false, Json::error_handler_t::replace); }

Json bytes_json(std::string_view text) { return std::vector<unsigned char>(text.begin(), text.end()); }

std::string text_from_bytes(const Json& bytes) {
  const auto letters = bytes.get<std::vector<unsigned char>>();
  return {letters.begin(), letters.end()};
}

const Json& object_at(const Json& object, std::string_view key) {
  return member_at(object, key, &Json::is_object, "an object");
}

const Json& array_at(const Json& object, std::string_view key) {
  return member_at(object, key, &Json::is_array, "a list");
}

const std::string& text_at(const Json& object, std::string_view key) {
  return member_at(object, key, &Json::is_string, "text").get_ref<const std::string&>();
}

double number_at(const Json& object, std::string_view key) {
  return member_at(object, key, &Json::is_number, "a number").get<double>();
}

int64_t integer_from(const Json& value, std::string_view key, int64_t low, int64_t high) {
  // JSON has one type of number, and some writers give every number a fraction.
  if (value.is_number_float() && std::abs(value.get<double>()) < 0x1p53 && value == value.get<int64_t>()) {
    return integer_from(value.get<int64_t>(), key, low, high);
  }
  const bool fits = value.is_number_integer() && (!value.is_number_unsigned() || value.get<uint64_t>() <= INT64_MAX);
  if (!fits || value.get<int64_t>() < low || value.get<int64_t>() > high) {
    const std::string range = high < INT64_MAX  ? fmt::format(" from {} to {}", low, high)
                              : low > INT64_MIN ? fmt::format(" of at least {}", low)
                                                : "";
    reject("'{}' must be a whole number{}; got {}", key, range, dump(value).substr(0, 60));
  }
  return value.get<int64_t>();
}

int64_t integer_at(const Json& object, std::string_view key, int64_t low, int64_t high) {
  return integer_from(member_at(object, key, &Json::is_number, "a whole number"), key, low, high);
}

}  // namespace tftune
