file(GLOB_RECURSE emulator_sources CONFIGURE_DEPENDS *.c)
add_library(attn-emu SHARED ${emulator_sources})
attn_publish_library(attn-emu include)
# For <attn/device.h>. The library itself does not call the runtime.
target_include_directories(attn-emu PUBLIC $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/runtime/include>)
target_compile_definitions(attn-emu PRIVATE _DEFAULT_SOURCE)
# Kernels' arithmetic must round as written, and loops over lanes must vectorise.
target_compile_options(attn-emu PRIVATE -ffp-contract=off -fno-math-errno -fno-trapping-math
                                        -fopenmp-simd)
target_link_libraries(attn-emu PRIVATE attn-llvm m)
