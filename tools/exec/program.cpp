#include "tools/exec/program.hpp"

#include <elf.h>
#include <fmt/core.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <filesystem>
#include <fstream>
#include <span>
#include <sstream>
#include <vector>

namespace tutti::tools {
namespace {

std::string path_of_program(const std::string& command) {
  if (command.find('/') != std::string::npos) return command;
  const char* variable = std::getenv("PATH");
  std::istringstream folders(variable ? variable : "/bin:/usr/bin");
  for (std::string folder; std::getline(folders, folder, ':');) {
    const std::filesystem::path path = std::filesystem::path(folder) / command;
    if (access(path.c_str(), X_OK) == 0 && is_regular_file(path)) return path;
  }
  return "";
}

// A part that lies outside the file reads as empty.
class ElfFile {
 public:
  ElfFile(const std::string& path, std::uint64_t size) : file_(path, std::ios::binary), size_(size) {
    const auto headers = read<Elf64_Ehdr>(0, 1);
    if (headers.empty() ||
        !std::ranges::equal(std::span(headers[0].e_ident, SELFMAG), std::string_view(ELFMAG)) ||
        headers[0].e_ident[EI_CLASS] != ELFCLASS64)
      return;
    segments_ = read<Elf64_Phdr>(headers[0].e_phoff, headers[0].e_phnum);
    sections_ = read<Elf64_Shdr>(headers[0].e_shoff, headers[0].e_shnum);
    section_names_ = text_of_section(headers[0].e_shstrndx);
  }

  [[nodiscard]] bool lacks_loader() const {
    return !segments_.empty() && std::ranges::count(segments_, PT_INTERP, &Elf64_Phdr::p_type) == 0;
  }

  // Gives visit(name, is_defined) each symbol.
  template <typename Visit>
  void for_each_symbol(const Visit& visit) {
    for (const Elf64_Shdr& table : sections_) {
      if (table.sh_type != SHT_SYMTAB && table.sh_type != SHT_DYNSYM) continue;
      const std::string names = text_of_section(table.sh_link);
      for (const Elf64_Sym& symbol : read<Elf64_Sym>(table.sh_offset, table.sh_size / sizeof(Elf64_Sym)))
        visit(name_in(names, symbol.st_name), symbol.st_shndx != SHN_UNDEF);
    }
  }

  std::string constants() {
    const auto found = std::ranges::find_if(sections_, [&](const Elf64_Shdr& each) {
      return name_in(section_names_, each.sh_name) == ".rodata";
    });
    return text_of_section(found - sections_.begin());
  }

 private:
  static std::string_view name_in(const std::string& names, std::size_t offset) {
    return offset < names.size() ? &names[offset] : "";
  }

  template <typename Item>
  std::vector<Item> read(std::uint64_t offset, std::uint64_t count) {
    if (offset > size_ || count > (size_ - offset) / sizeof(Item)) return {};
    std::vector<Item> items(count);
    file_.seekg(static_cast<std::streamoff>(offset));
    file_.read(reinterpret_cast<char*>(items.data()), static_cast<std::streamsize>(count * sizeof(Item)));
    return items;
  }

  std::string text_of_section(std::size_t index) {
    if (index >= sections_.size()) return "";
    const auto text = read<char>(sections_[index].sh_offset, sections_[index].sh_size);
    return {text.data(), text.size()};
  }

  std::ifstream file_;
  std::uint64_t size_;
  std::vector<Elf64_Phdr> segments_;
  std::vector<Elf64_Shdr> sections_;
  std::string section_names_;
};

bool contains_nccl(ElfFile& program) {
  const std::string constants = program.constants();
  const auto has_text = [&](const std::string& text) { return constants.find(text) != std::string::npos; };
  // NCCL's log format outlasts strip. It is put together here, so that this program does not contain it.
  if (has_text(fmt::format("[%d] {} INFO ", "NCCL"))) return true;
  bool defines = false;
  bool imports = false;
  program.for_each_symbol([&](std::string_view name, bool is_defined) {
    defines |= is_defined && (name.starts_with("ncclCommInit") || name == "ncclGetUniqueId");
    imports |= !is_defined && (name.starts_with("nccl") || name.starts_with("pnccl"));
  });
  // A profiler's wrappers, or stubs that open the library, have NCCL's names too.
  return defines && !imports && !has_text("libnccl.so");
}

}  // namespace

Linking linking_of(const std::string& command) {
  const std::string path = path_of_program(command);
  struct stat status {};
  if (stat(path.c_str(), &status) != 0 || !S_ISREG(status.st_mode)) return Linking::dynamic;
  if (((status.st_mode & S_ISUID) != 0 && status.st_uid != getuid()) ||
      ((status.st_mode & S_ISGID) != 0 && status.st_gid != getgid()))
    return Linking::changes_user;
  ElfFile program(path, status.st_size);
  if (contains_nccl(program)) return Linking::static_nccl;
  return program.lacks_loader() ? Linking::no_loader : Linking::dynamic;
}

}  // namespace tutti::tools
