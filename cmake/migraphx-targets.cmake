if(TARGET migraphx::c)
  return()
endif()

# Links are resolved first: through /lib -> /usr/lib, three folders up would miss /usr.
get_filename_component(_migraphx_prefix "${CMAKE_CURRENT_LIST_DIR}" REALPATH)
get_filename_component(_migraphx_prefix "${_migraphx_prefix}/../../.." ABSOLUTE)

add_library(migraphx::c SHARED IMPORTED)
set_target_properties(migraphx::c PROPERTIES INTERFACE_INCLUDE_DIRECTORIES "${_migraphx_prefix}/include")
if(WIN32)
  set_target_properties(migraphx::c PROPERTIES
    IMPORTED_LOCATION "${_migraphx_prefix}/bin/migraphx_c.dll"
    IMPORTED_IMPLIB "${_migraphx_prefix}/lib/migraphx_c.lib")
else()
  set_target_properties(migraphx::c PROPERTIES
    IMPORTED_LOCATION "${_migraphx_prefix}/lib/libmigraphx_c.so.3"
    IMPORTED_SONAME libmigraphx_c.so.3)
endif()

add_library(migraphx::migraphx_c INTERFACE IMPORTED)
set_target_properties(migraphx::migraphx_c PROPERTIES INTERFACE_LINK_LIBRARIES migraphx::c)

unset(_migraphx_prefix)
