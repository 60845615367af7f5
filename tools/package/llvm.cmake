# Finds LLVM 22 as the target attn-llvm. It asks llvm-config, since LLVM's own CMake package needs
# a C++ compiler and the development files of LLVM's dependencies.
if(LLVM_DIR)
  file(REAL_PATH ${LLVM_DIR} llvm_package)
  set(llvm_hints ${llvm_package}/../../../bin ${llvm_package}/bin)
endif()
find_program(ATTN_LLVM_CONFIG NAMES llvm-config-22 llvm-config NAMES_PER_DIR
             HINTS ${llvm_hints} /usr/lib/llvm-22/bin)
foreach(part version includedir libdir bindir)
  execute_process(COMMAND ${ATTN_LLVM_CONFIG} --${part} OUTPUT_VARIABLE LLVM_${part}
                  OUTPUT_STRIP_TRAILING_WHITESPACE)
endforeach()
if(NOT LLVM_version MATCHES "^22\\." OR NOT EXISTS ${LLVM_includedir}/llvm-c/Core.h)
  unset(ATTN_LLVM_CONFIG CACHE)
  message(FATAL_ERROR "LLVM 22 and its headers were not found. Install them (Debian: llvm-22-dev "
          "and lld-22), pass -DLLVM_DIR=PREFIX/lib/cmake/llvm, or pass -DATTN_RUNTIME_ONLY=ON.")
endif()

add_library(attn-llvm INTERFACE)
target_include_directories(attn-llvm SYSTEM INTERFACE ${LLVM_includedir})

if(ATTN_SHARED_LLVM)
  find_library(ATTN_LLVM_LIBRARY NAMES LLVM-22 LLVM PATHS ${LLVM_libdir} NO_DEFAULT_PATH)
  if(NOT ATTN_LLVM_LIBRARY)
    message(FATAL_ERROR "${LLVM_libdir} has no shared libLLVM. Build LLVM with "
            "-DLLVM_BUILD_LLVM_DYLIB=ON, or pass -DATTN_SHARED_LLVM=OFF.")
  endif()
  target_link_libraries(attn-llvm INTERFACE ${ATTN_LLVM_LIBRARY})
  return()
endif()

# Two LLVMs that see each other's symbols crash the process, and Triton brings one of its own. So
# each library gets a private copy of the parts that it uses.
execute_process(COMMAND ${ATTN_LLVM_CONFIG} --link-static --libfiles --system-libs amdgpu nvptx passes
                OUTPUT_VARIABLE llvm_libraries RESULT_VARIABLE llvm_config_failed)
if(llvm_config_failed)
  message(FATAL_ERROR "${LLVM_libdir} lacks LLVM's archives for AMDGPU and NVPTX. Install them, or "
          "pass -DATTN_SHARED_LLVM=ON.")
endif()
separate_arguments(llvm_libraries UNIX_COMMAND ${llvm_libraries})
target_link_libraries(attn-llvm INTERFACE ${llvm_libraries} stdc++)
target_link_options(attn-llvm INTERFACE -B${LLVM_bindir} -fuse-ld=lld
                    LINKER:--exclude-libs,ALL,--gc-sections,--as-needed)
