add_library(attn-runtime SHARED
  bind.c call.c code-object.c formula.c hip.c json.c launch.c plan.c pool.c program.c sample.c)
attn_publish_library(attn-runtime include)
target_link_libraries(attn-runtime PRIVATE ${CMAKE_DL_LIBS})

if(TARGET attn-emu)
  target_sources(attn-emu PRIVATE emulator-device.c)
  target_include_directories(attn-emu PUBLIC $<BUILD_INTERFACE:${CMAKE_CURRENT_SOURCE_DIR}/include>)
endif()
