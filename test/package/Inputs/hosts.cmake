# The example host, as C and as C++.
foreach(language c cpp)
  configure_file(${HOST} host.${language} COPYONLY)
  add_executable(host-${language} ${PROJECT_BINARY_DIR}/host.${language})
  target_link_libraries(host-${language} PRIVATE attn::attn attn::attn-runtime attn::attn-emu)
endforeach()
