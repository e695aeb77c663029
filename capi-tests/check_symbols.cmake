# The library under PREFIX has the right soname and exports exactly what its headers declare,
# and abi_test.c, null_test.c and the C++ wrapper of the additions leave none of those functions out.

cmake_minimum_required(VERSION 3.25)

function(require_none names what)
  if(names)
    message(FATAL_ERROR "${what}: ${names}")
  endif()
endfunction()

set(library "${PREFIX}/lib/libmigraphx_c.so")
execute_process(COMMAND "${OBJDUMP}" -p "${library}" OUTPUT_VARIABLE dynamic COMMAND_ERROR_IS_FATAL ANY)
if(NOT dynamic MATCHES "SONAME +libmigraphx_c\\.so\\.3\n")
  message(FATAL_ERROR "The soname is not libmigraphx_c.so.3")
endif()

string(REGEX MATCHALL "NEEDED +[^\n]+" needed "${dynamic}")
list(FILTER needed EXCLUDE REGEX " (lib(c|m|dl|rt|pthread|gcc_s)\\.so|ld-linux)")
require_none("${needed}" "Links more than the C runtime")

execute_process(COMMAND "${NM}" -D --defined-only "${library}" OUTPUT_VARIABLE table COMMAND_ERROR_IS_FATAL ANY)
string(REGEX MATCHALL "[^ \n]+\n" exported "${table}")
list(TRANSFORM exported STRIP)

file(READ "${PREFIX}/include/migraphx/migraphx.h" mirror)
file(READ "${PREFIX}/include/migraphx/migraphx_ext.h" additions)
string(REGEX MATCHALL "migraphx_status migraphx_[a-z0-9_]+" declared "${mirror}${additions}")
list(TRANSFORM declared REPLACE "migraphx_status " "")

set(undeclared ${exported})
list(REMOVE_ITEM undeclared ${declared})
require_none("${undeclared}" "Exported but not declared")

set(missing ${declared})
list(REMOVE_ITEM missing ${exported})
require_none("${missing}" "Declared but not exported")

file(READ "${CMAKE_CURRENT_LIST_DIR}/abi_test.c" abi_test)
string(REGEX MATCHALL "migraphx_status migraphx_[a-z0-9_]+" frozen "${abi_test}")
list(TRANSFORM frozen REPLACE "migraphx_status " "")
set(unfrozen ${exported})
list(REMOVE_ITEM unfrozen ${frozen})
require_none("${unfrozen}" "Not in abi_test.c")
list(REMOVE_ITEM frozen ${exported})
require_none("${frozen}" "Published, but no longer exported")

file(READ "${CMAKE_CURRENT_LIST_DIR}/null_test.c" null_test)
string(REGEX MATCHALL "migraphx_[a-z0-9_]+" tested "${null_test}")
string(REGEX MATCHALL "CHECK_HANDLE\\([a-z0-9_]+" handles "${null_test}")
foreach(handle IN LISTS handles)
  string(REPLACE "CHECK_HANDLE(" "migraphx_" handle "${handle}")
  list(APPEND tested ${handle}_destroy ${handle}_assign_to)
endforeach()
list(REMOVE_ITEM declared ${tested})
require_none("${declared}" "Not in null_test.c")

file(GLOB wrappers "${PREFIX}/include/migraphx/*/*.hpp")
set(unwrapped ${exported})
list(FILTER unwrapped INCLUDE REGEX "^migraphx_ext_")
foreach(wrapper IN LISTS wrappers)
  file(READ "${wrapper}" text)
  string(REGEX MATCHALL "migraphx_ext_[a-z0-9_]+" wrapped "${text}")
  list(REMOVE_ITEM unwrapped ${wrapped} "")
endforeach()
require_none("${unwrapped}" "Not in the C++ wrapper")
