# The library hides its inner layers, so their tests link the sources.
file(GLOB lowest_layers CONFIGURE_DEPENDS
     ${PROJECT_SOURCE_DIR}/ir/support/*.c ${PROJECT_SOURCE_DIR}/ir/expr/*.c
     ${PROJECT_SOURCE_DIR}/ir/ops.c ${PROJECT_SOURCE_DIR}/ir/scalar.c)
add_library(unit-lowest-layers OBJECT ${lowest_layers})
target_include_directories(unit-lowest-layers
                           PUBLIC ${PROJECT_SOURCE_DIR} ${PROJECT_SOURCE_DIR}/ir/include)
foreach(program derivatives invariant monotonicity)
  add_executable(unit-${program} Inputs/${program}.c)
  target_link_libraries(unit-${program} PRIVATE unit-lowest-layers m)
endforeach()
