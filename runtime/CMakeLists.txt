file(GLOB runtime_sources CONFIGURE_DEPENDS *.c devices/*.c)
add_library(attn-runtime SHARED ${runtime_sources})
attn_publish_library(attn-runtime include)
target_link_libraries(attn-runtime PRIVATE ${CMAKE_DL_LIBS})
