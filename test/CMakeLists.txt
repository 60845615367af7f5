find_program(ATTN_PYTHON NAMES python3 HINTS /usr/bin)
configure_file(lit.site.cfg.py.in lit.site.cfg.py @ONLY)

# A folder whose tests need programs of their own builds them itself.
file(GLOB test_builds CONFIGURE_DEPENDS */CMakeLists.txt)
foreach(test_build ${test_builds})
  get_filename_component(folder ${test_build} DIRECTORY)
  add_subdirectory(${folder})
endforeach()
