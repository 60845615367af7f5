find_program(ATTN_PYTHON NAMES python3 HINTS /usr/bin)
find_path(ATTN_HIP_INCLUDE_DIR hip/hip_runtime_api.h HINTS /opt/rocm/include)
find_path(ATTN_CUDA_DIR include/cuda.h HINTS /usr/local/cuda) # and bin/ptxas
file(REAL_PATH ${PROJECT_BINARY_DIR} real_build)
file(REAL_PATH ${PROJECT_SOURCE_DIR} real_source)
file(RELATIVE_PATH build_to_source ${real_build} ${real_source})
configure_file(lit.site.cfg.py.in lit.site.cfg.py @ONLY)

# A folder whose tests need programs of their own builds them itself.
file(GLOB test_builds CONFIGURE_DEPENDS */CMakeLists.txt)
foreach(test_build ${test_builds})
  get_filename_component(folder ${test_build} DIRECTORY)
  add_subdirectory(${folder})
endforeach()
