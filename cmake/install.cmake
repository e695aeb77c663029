# The installed layout. No installed file names the prefix, so an install can be moved.

include(CMakePackageConfigHelpers)

set(staging "${PROJECT_BINARY_DIR}/package")
file(MAKE_DIRECTORY "${staging}")

configure_file(cmake/migraphx.pc.in "${staging}/migraphx.pc" @ONLY)
write_basic_package_version_file("${staging}/migraphx-config-version.cmake" COMPATIBILITY SameMajorVersion)

if(SKBUILD)
  # The prefix is the Python package.
  install(PROGRAMS "${MIGRAPHX_BUILT_DRIVER}" DESTINATION "${SKBUILD_SCRIPTS_DIR}")
else()
  install(PROGRAMS "${MIGRAPHX_BUILT_DRIVER}" DESTINATION bin)
  install(DIRECTORY src/python/migraphx DESTINATION lib PATTERN __pycache__ EXCLUDE)
endif()

if(WIN32)
  install(PROGRAMS "${MIGRAPHX_BUILT_LIBRARY}" DESTINATION bin)
  install(FILES "${MIGRAPHX_BUILT_IMPORT_LIBRARY}" DESTINATION lib RENAME migraphx_c.lib)
elseif(SKBUILD)
  # A wheel cannot hold links, so the linker gets a script.
  file(WRITE "${staging}/libmigraphx_c.so" "INPUT(libmigraphx_c.so.3)\n")
  install(PROGRAMS "${MIGRAPHX_BUILT_LIBRARY}" DESTINATION lib RENAME libmigraphx_c.so.3)
  install(FILES "${staging}/libmigraphx_c.so" DESTINATION lib)
else()
  file(CREATE_LINK libmigraphx_c.so.3.0 "${staging}/libmigraphx_c.so.3" SYMBOLIC)
  file(CREATE_LINK libmigraphx_c.so.3 "${staging}/libmigraphx_c.so" SYMBOLIC)
  install(PROGRAMS "${MIGRAPHX_BUILT_LIBRARY}" DESTINATION lib RENAME libmigraphx_c.so.3.0)
  install(FILES "${staging}/libmigraphx_c.so.3" "${staging}/libmigraphx_c.so" DESTINATION lib)
  # Under /usr, this is where Debian's Python looks.
  file(CREATE_LINK ../../migraphx "${staging}/migraphx" SYMBOLIC)
  install(FILES "${staging}/migraphx" DESTINATION lib/python3/dist-packages)
endif()
install(FILES "${staging}/migraphx.pc" DESTINATION lib/pkgconfig)
install(FILES cmake/migraphx-config.cmake cmake/migraphx-targets.cmake "${staging}/migraphx-config-version.cmake"
  DESTINATION lib/cmake/migraphx)
install(DIRECTORY include/migraphx DESTINATION include)
install(FILES LICENSE DESTINATION share/doc/migraphx)
