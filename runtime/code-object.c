#include "runtime/code-object.h"

#include "runtime/error.h"
#include <elf.h>
#include <string.h>

enum { OSABI_AMDGPU_HSA = 64 };

// The image may lie at any address, so its records are copied out.
static Elf64_Ehdr header_of(const char *image) {
  Elf64_Ehdr header;
  memcpy(&header, image, sizeof header);
  return header;
}

static Elf64_Shdr section_at(const char *image, size_t index) {
  Elf64_Shdr section;
  memcpy(&section, image + header_of(image).e_shoff + index * sizeof section, sizeof section);
  return section;
}

static bool fits(uint64_t offset, uint64_t length, size_t bytes) {
  return offset <= bytes && length <= bytes - offset;
}

static bool is_whole(const char *image, size_t bytes) {
  Elf64_Ehdr header = header_of(image);
  if (header.e_phentsize != sizeof(Elf64_Phdr) || header.e_shentsize != sizeof(Elf64_Shdr) ||
      !fits(header.e_phoff, header.e_phnum * sizeof(Elf64_Phdr), bytes) ||
      !fits(header.e_shoff, header.e_shnum * sizeof(Elf64_Shdr), bytes) ||
      header.e_shstrndx >= header.e_shnum)
    return false;
  for (size_t i = 0; i < header.e_phnum; i++) {
    Elf64_Phdr segment;
    memcpy(&segment, image + header.e_phoff + i * sizeof segment, sizeof segment);
    if (!fits(segment.p_offset, segment.p_filesz, bytes))
      return false;
  }
  for (size_t i = 0; i < header.e_shnum; i++) {
    Elf64_Shdr section = section_at(image, i);
    if (section.sh_type != SHT_NOBITS && !fits(section.sh_offset, section.sh_size, bytes))
      return false;
  }
  return section_at(image, header.e_shstrndx).sh_type == SHT_STRTAB;
}

bool is_elf(const void *image, size_t bytes) {
  return image && bytes >= SELFMAG && memcmp(image, ELFMAG, SELFMAG) == 0;
}

bool code_object_check(const void *image, size_t bytes, AttnError *error) {
  if (!is_elf(image, bytes))
    return FAIL(error, "not a code object: it has no ELF header");
  if (bytes < sizeof(Elf64_Ehdr))
    return FAIL(error, "the code object is truncated: it has only %zu bytes", bytes);
  Elf64_Ehdr header = header_of(image);
  if (header.e_ident[EI_CLASS] != ELFCLASS64 || header.e_ident[EI_DATA] != ELFDATA2LSB ||
      header.e_machine != EM_AMDGPU || header.e_ident[EI_OSABI] != OSABI_AMDGPU_HSA)
    return FAIL(error, "not a code object: it is an ELF file for another machine than amdgcn-hsa");
  if (header.e_type != ET_DYN)
    return FAIL(error, "not a code object: it has not been linked with ld.lld -shared");
  return is_whole(image, bytes) ||
         FAIL(error, "the code object is truncated or damaged: it refers past its %zu bytes",
              bytes);
}

const char *code_object_section(const void *image, const char *name, size_t *size) {
  const char *start = image;
  Elf64_Ehdr header = header_of(start);
  Elf64_Shdr names = section_at(start, header.e_shstrndx);
  size_t length = strlen(name) + 1;
  for (size_t i = 0; i < header.e_shnum; i++) {
    Elf64_Shdr section = section_at(start, i);
    if (section.sh_type != SHT_NOBITS && fits(section.sh_name, length, names.sh_size) &&
        memcmp(start + names.sh_offset + section.sh_name, name, length) == 0) {
      *size = section.sh_size;
      return start + section.sh_offset;
    }
  }
  return NULL;
}
