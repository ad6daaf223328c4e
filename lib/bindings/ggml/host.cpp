#include "bindings/ggml/host.hpp"

#include <dlfcn.h>
#include <fmt/format.h>
#include <link.h>
#include <strings.h>

#include <algorithm>
#include <array>
#include <stdexcept>
#include <utility>

namespace tftune::ggml {
namespace {

/// The functions that ggml's plain CPU buffers and their type have. Their other slots are null, but for Ollama's
/// free_buffer.
constexpr std::array filled_slots{"get_name",   "alloc_buffer", "get_alignment", "is_host", "get_base",
                                  "set_tensor", "get_tensor",   "memset_tensor", "clear",   "cpy_tensor"};

/// The handle is never closed, so the library stays loaded.
void* library_of(const void* address) {
  Dl_info info{};
  return dladdr(address, &info) != 0 ? dlopen(info.dli_fname, RTLD_LAZY | RTLD_NOLOAD) : nullptr;
}

/// Whether the table at the start of `object` is as listed. `word_after` is ggml's accessor for the member that follows
/// the table. Given words that each point to themselves, it shows the table's length.
bool has_table(Words object, const Slots& table, Words (*word_after)(Words)) {
  std::array<void*, 128> probe{};
  for (void*& word : probe) word = &word;
  if (word_after(probe.data()) != &probe[table.size()]) return false;
  return std::ranges::all_of(table, [&](const std::string_view& name) {
    return name == "free_buffer" ||
           (object[&name - table.data()] != nullptr) == (std::ranges::count(filled_slots, name) > 0);
  });
}

}  // namespace

void say(const std::string& message) { std::fputs(("tftune: " + message + "\n").c_str(), stderr); }

void* Host::address_of(const char* name) const {
  void* const address = cpu_library_ != nullptr ? dlsym(cpu_library_, name) : nullptr;
  return address != nullptr ? address : find_anywhere_(name);
}

Host::Symbol Host::find(const char* name) const {
  void* const address = address_of(name);
  if (address == nullptr) throw std::runtime_error(fmt::format("this program's ggml does not export {}", name));
  return {address};
}

Host::Host(Words cpu_backend, FindAnywhere find_anywhere)
    : cpu_library_(library_of(cpu_backend)), find_anywhere_(find_anywhere), abi(matching_abi(cpu_backend)) {
  if (abi == nullptr || !has_known_classes() || !has_known_tensors()) throw std::runtime_error(unknown_abi());
  cpu_device = device_of(cpu_backend, 0);
  if (address_of("ggml_backend_dev_by_type") != nullptr) find_other_devices();
}

void Host::find_other_devices() {
  constexpr int discrete = 1, integrated = 2;
  void* (*const of_type)(int) = find("ggml_backend_dev_by_type");
  void* (*const named)(const char*) = find("ggml_backend_dev_by_name");
  has_gpu = of_type(discrete) != nullptr || of_type(integrated) != nullptr;
  blas_device = named("BLAS");
}

std::string Host::version() const {
  const char* (*const number)() = find("ggml_version");
  return number() != nullptr ? number() : fmt::format("in {}", program_invocation_short_name);
}

std::string Host::unknown_abi() const {
  return fmt::format("ggml {} has an ABI that tftune {} does not know", version(), tftune::version());
}

const Abi* Host::matching_abi(Words cpu_backend) const {
  alignas(64) std::array<std::byte, 64> memory{};
  Words buffer = buffer_over(memory.data(), memory.size());
  const auto found = std::ranges::find_if(known_abis, [&](const Abi& one) {
    return one.api_version == *reinterpret_cast<const int*>(cpu_backend) &&
           has_table(plain_buffer_type(), one.buffer_type, find("ggml_backend_buft_get_device")) &&
           has_table(buffer, one.buffer, find("ggml_backend_buffer_get_type")) &&
           buffer[one.buffer.size() + 1] == memory.data();
  });
  free_buffer(buffer);
  return found == known_abis.end() ? nullptr : &*found;
}

/// Each has a destructor and two methods, which make a virtual table of six words.
bool Host::has_known_classes() const {
  return std::ranges::all_of(std::array{"_ZTVN4ggml3cpu13tensor_traitsE", "_ZTVN4ggml3cpu17extra_buffer_typeE"},
                             [&](const char* table) {
                               Dl_info info{};
                               ElfW(Sym)* symbol = nullptr;
                               dladdr1(find(table).address, &info, reinterpret_cast<void**>(&symbol), RTLD_DL_SYMENT);
                               return symbol != nullptr && symbol->st_size == 6 * sizeof(void*);
                             });
}

bool Host::has_known_tensors() const {
  size_t (*const overhead)() = find("ggml_tensor_overhead");
  const char* (*const name_of)(const Tensor*) = find("ggml_get_name");
  constexpr size_t object_header_bytes = 32;
  if (overhead() != sizeof(Tensor) + object_header_bytes) return false;
  void* const arena = new_arena({4 * overhead(), nullptr, true});
  Tensor* const w = new_matrix(arena, f32_type, 3, 5);
  Tensor* const x = new_matrix(arena, f32_type, 3, 7);
  const Tensor* const y = new_product(arena, w, x);
  // The op comes last, since ggml looks up its name without checking the number.
  const bool known = y->extents[1] == 7 && y->strides[1] == 20 && y->sources[0] == w && y->sources[1] == x &&
                     name_of(y) == y->name && is_op(*y, "MUL_MAT");
  free_arena(arena);
  return known;
}

const WeightFormat* Host::format_of(int type) const {
  static const auto* const formats = new std::vector(weight_formats());
  const auto found = std::ranges::find(*formats, type, &WeightFormat::gguf_type);
  if (found == formats->end()) return nullptr;
  // Every thread asks for every product. The names end in a zero, as they are literals.
  const bool is_same = strcasecmp(type_name(type), found->name.data()) == 0 &&
                       found->block_weights == block_weights(type) &&
                       std::cmp_equal(found->block_bytes, block_bytes(type));
  return is_same ? &*found : nullptr;
}

bool Host::is_view(const Tensor& node) const {
  constexpr std::array<std::string_view, 5> names{"NONE", "VIEW", "RESHAPE", "PERMUTE", "TRANSPOSE"};
  return std::ranges::count(names, op_name(node.op)) > 0;
}

bool Host::is_on_gpu(Words buffer) const {
  return !is_in_host_memory(buffer) && std::ranges::count(extra_buffer_types(), type_of(buffer)) == 0;
}

}  // namespace tftune::ggml
