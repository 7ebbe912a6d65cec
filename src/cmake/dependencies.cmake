# Finds a library by its header and file name, since the names of its CMake and pkg-config packages
# differ between versions. It defines the target plankey_dep_<id> and adds <id> to
# plankey_dependencies. WANTED is ON, OFF or AUTO; with ON, a missing library goes into `missing`.
function(plankey_find id)
  cmake_parse_arguments(PARSE_ARGV 1 arg "" "HEADER;PACKAGE;WANTED" "NAMES")
  if(NOT arg_WANTED)
    return()
  endif()
  find_path(PLANKEY_${id}_INCLUDE_DIR ${arg_HEADER})
  find_library(PLANKEY_${id}_LIBRARY NAMES ${arg_NAMES} NAMES_PER_DIR)
  mark_as_advanced(PLANKEY_${id}_INCLUDE_DIR PLANKEY_${id}_LIBRARY)
  if(PLANKEY_${id}_INCLUDE_DIR AND PLANKEY_${id}_LIBRARY)
    add_library(plankey_dep_${id} UNKNOWN IMPORTED GLOBAL)
    set_target_properties(plankey_dep_${id} PROPERTIES
      IMPORTED_LOCATION "${PLANKEY_${id}_LIBRARY}"
      INTERFACE_INCLUDE_DIRECTORIES "${PLANKEY_${id}_INCLUDE_DIR}")
    set(plankey_dependencies ${id} ${plankey_dependencies} PARENT_SCOPE)
  elseif(NOT arg_WANTED STREQUAL AUTO)
    set(missing "${missing}\n  ${id} (${arg_HEADER}): ${arg_PACKAGE}" PARENT_SCOPE)
  endif()
endfunction()

set(plankey_dependencies "")
set(missing "")
set(wants_json ${PLANKEY_JSON})
if(PLANKEY_CLI OR PLANKEY_PYTHON)
  set(wants_json ON)
endif()

find_package(Threads REQUIRED)
plankey_find(msgpack WANTED ON HEADER msgpack.h NAMES msgpack-c msgpackc
             PACKAGE "libmsgpack-dev (Debian 12), libmsgpack-c-dev (Debian 13) or msgpack-c (conda)")
plankey_find(openssl WANTED ON HEADER openssl/core_names.h NAMES crypto
             PACKAGE "version 3 of libssl-dev (Debian) or openssl (conda)")
plankey_find(xxhash WANTED ON HEADER xxhash.h NAMES xxhash
             PACKAGE "libxxhash-dev (Debian) or xxhash (conda)")
plankey_find(jansson WANTED ${wants_json} HEADER jansson.h NAMES jansson
             PACKAGE "libjansson-dev (Debian) or jansson (conda)")
plankey_find(hiredis WANTED ${PLANKEY_REDIS} HEADER hiredis/hiredis.h NAMES hiredis
             PACKAGE "libhiredis-dev (Debian) or libhiredis (conda)")
if(TARGET plankey_dep_hiredis)
  plankey_find(ssl WANTED ON HEADER openssl/ssl.h NAMES ssl
               PACKAGE "version 3 of libssl-dev (Debian) or openssl (conda)")
endif()
if(missing)
  message(FATAL_ERROR "plankey needs these libraries. Install them, or add their prefix to "
                      "CMAKE_PREFIX_PATH.${missing}")
endif()
if(NOT TARGET plankey_dep_jansson)
  message(STATUS "plankey: without Jansson, the library reads msgpack files and no JSON")
endif()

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
