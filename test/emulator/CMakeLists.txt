add_executable(emulator-api-test Inputs/api.c)
target_link_libraries(emulator-api-test PRIVATE attn-emu)
