# Finds a library by its header and file name, since the names of its CMake and pkg-config packages
# differ between versions, and defines the target plankey_dep_<id>. Unless OPTIONAL, a missing
# library stops the build with the package to install.
function(plankey_find id)
  cmake_parse_arguments(PARSE_ARGV 1 arg "OPTIONAL" "HEADER;PACKAGE" "NAMES")
  find_path(PLANKEY_${id}_INCLUDE_DIR ${arg_HEADER})
  find_library(PLANKEY_${id}_LIBRARY NAMES ${arg_NAMES} NAMES_PER_DIR)
  mark_as_advanced(PLANKEY_${id}_INCLUDE_DIR PLANKEY_${id}_LIBRARY)
  if(PLANKEY_${id}_INCLUDE_DIR AND PLANKEY_${id}_LIBRARY)
    add_library(plankey_dep_${id} UNKNOWN IMPORTED GLOBAL)
    set_target_properties(plankey_dep_${id} PROPERTIES
      IMPORTED_LOCATION "${PLANKEY_${id}_LIBRARY}"
      INTERFACE_INCLUDE_DIRECTORIES "${PLANKEY_${id}_INCLUDE_DIR}")
  elseif(NOT arg_OPTIONAL)
    message(FATAL_ERROR "plankey needs ${id} (${arg_HEADER}). Install ${arg_PACKAGE}, or add its "
                        "prefix to CMAKE_PREFIX_PATH.")
  endif()
endfunction()

find_package(Threads REQUIRED)
plankey_find(msgpack HEADER msgpack.h NAMES msgpack-c msgpackc
             PACKAGE "libmsgpack-dev (Debian 12), libmsgpack-c-dev (Debian 13) or msgpack-c (conda)")
plankey_find(openssl HEADER openssl/core_names.h NAMES crypto
             PACKAGE "version 3 of libssl-dev (Debian) or openssl (conda)")
plankey_find(xxhash HEADER xxhash.h NAMES xxhash PACKAGE "libxxhash-dev (Debian) or xxhash (conda)")
set(plankey_dependencies msgpack openssl xxhash)

# A fully static link also needs what libcrypto.a calls, which on Debian 13 is zlib and zstd. This
# lists the variables that hold the paths of those that are installed.
set(plankey_beneath_crypto "")
find_package(PkgConfig QUIET)
if(PkgConfig_FOUND)
  pkg_check_modules(PLANKEY_crypto QUIET libcrypto)
  foreach(name IN LISTS PLANKEY_crypto_STATIC_LIBRARIES)
    if(NOT name MATCHES "^(crypto|dl|pthread)$")
      find_library(PLANKEY_${name}_LIBRARY ${name})
      mark_as_advanced(PLANKEY_${name}_LIBRARY)
      if(PLANKEY_${name}_LIBRARY)
        list(APPEND plankey_beneath_crypto PLANKEY_${name}_LIBRARY)
      endif()
    endif()
  endforeach()
endif()

include(CheckCSourceCompiles)
include(CMakePushCheckState)
cmake_push_check_state(RESET)
set(CMAKE_REQUIRED_INCLUDES ${PLANKEY_xxhash_INCLUDE_DIR})
set(CMAKE_REQUIRED_LIBRARIES ${PLANKEY_xxhash_LIBRARY})
check_c_source_compiles("#include <xxh_x86dispatch.h>
  int main(void) { return (int)XXH3_128bits_dispatch(\"\", 0).low64; }" PLANKEY_HAVE_XXH_DISPATCH)
cmake_pop_check_state()

if(PLANKEY_REDIS)
  if(PLANKEY_REDIS STREQUAL AUTO)
    set(optional OPTIONAL)
  endif()
  plankey_find(hiredis HEADER hiredis/hiredis.h NAMES hiredis ${optional}
               PACKAGE "libhiredis-dev (Debian) or libhiredis (conda)")
  if(TARGET plankey_dep_hiredis)
    plankey_find(ssl HEADER openssl/ssl.h NAMES ssl
                 PACKAGE "version 3 of libssl-dev (Debian) or openssl (conda)")
    list(PREPEND plankey_dependencies hiredis ssl)
  endif()
endif()
