# What CPack makes of the install: a .tar.gz and a .deb, or on Windows a .zip.

file(STRINGS Cargo.toml version_line REGEX "^version = " LIMIT_COUNT 1)
string(REGEX MATCH "[0-9][^\"]*" CPACK_PACKAGE_VERSION "${version_line}")
set(CPACK_PACKAGE_NAME migraphx-rs)
set(CPACK_PACKAGE_DESCRIPTION_SUMMARY "An inference compiler and runtime with MIGraphX's interfaces")
set(CPACK_PACKAGE_DESCRIPTION "The C library, its headers and CMake package, the driver and the Python package.")
set(CPACK_PACKAGE_CONTACT "The migraphx-rs project")
string(TOLOWER "${CMAKE_SYSTEM_NAME}-${CMAKE_SYSTEM_PROCESSOR}" CPACK_SYSTEM_NAME)

if(WIN32)
  set(CPACK_GENERATOR ZIP)
else()
  set(CPACK_GENERATOR TGZ DEB)
endif()
set(CPACK_DEBIAN_FILE_NAME DEB-DEFAULT)
set(CPACK_DEBIAN_PACKAGE_SECTION science)
set(CPACK_DEBIAN_PACKAGE_SHLIBDEPS ON)
set(CPACK_DEBIAN_PACKAGE_SUGGESTS "python3 (>= 3.10)")

include(CPack)
