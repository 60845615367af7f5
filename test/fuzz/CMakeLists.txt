# To fuzz, from the top of the tree:
#   CC=clang cmake -B build-fuzz -G Ninja -DATTN_SANITIZE=address,undefined,fuzzer-no-link
#   ninja -C build-fuzz attn-fuzz && mkdir -p build-fuzz/found
#   build-fuzz/bin/attn-fuzz -max_total_time=600 -max_len=4096 build-fuzz/found test/parse test/import
add_executable(attn-fuzz harness.c)
target_link_libraries(attn-fuzz PRIVATE attn)
if(ATTN_SANITIZE MATCHES "fuzzer-no-link")
  target_sources(attn-fuzz PRIVATE mutate.c)
  target_link_options(attn-fuzz PRIVATE -fsanitize=fuzzer)
else()
  target_sources(attn-fuzz PRIVATE replay.c)
endif()
