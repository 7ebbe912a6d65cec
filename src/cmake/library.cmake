# plankey::plankey and plankey::static, from one set of objects.

set(folders base canon key diff context plan cache store planner tensor json pin)
if(TARGET plankey_dep_hiredis)
  list(APPEND folders store/redis)
endif()
list(TRANSFORM folders REPLACE ".+" "${PROJECT_SOURCE_DIR}/src/\\0/*.c")
file(GLOB sources CONFIGURE_DEPENDS ${folders})
if(NOT TARGET plankey_dep_jansson)
  list(FILTER sources EXCLUDE REGEX "/json/(parse|errors|aside|scan)\\.c$")
endif()

# What code inside this project compiles with: the uninstalled headers and what they include.
add_library(plankey_internal INTERFACE)
target_include_directories(plankey_internal INTERFACE include src)
target_compile_definitions(plankey_internal INTERFACE _GNU_SOURCE _FILE_OFFSET_BITS=64
  $<$<BOOL:${PLANKEY_HAVE_XXH_DISPATCH}>:PK_HAVE_XXH_DISPATCH>
  $<$<TARGET_EXISTS:plankey_dep_hiredis>:PK_HAVE_REDIS>
  $<$<TARGET_EXISTS:plankey_dep_jansson>:PK_HAVE_JANSSON>)
list(TRANSFORM plankey_dependencies PREPEND plankey_dep_ OUTPUT_VARIABLE targets)
target_link_libraries(plankey_internal INTERFACE ${targets} Threads::Threads m)

add_library(plankey_objects OBJECT ${sources})
target_link_libraries(plankey_objects PRIVATE plankey_internal)

# Public functions call each other on hot paths, and are not there to be interposed.
target_compile_options(plankey_objects PRIVATE -fno-semantic-interposition)

add_library(plankey_shared SHARED $<TARGET_OBJECTS:plankey_objects>)
add_library(plankey_static STATIC $<TARGET_OBJECTS:plankey_objects>)
add_library(plankey::plankey ALIAS plankey_shared)
add_library(plankey::static ALIAS plankey_static)
set_target_properties(plankey_shared PROPERTIES OUTPUT_NAME plankey EXPORT_NAME plankey
                      VERSION ${PROJECT_VERSION} SOVERSION ${PROJECT_VERSION_MAJOR})
set_target_properties(plankey_static PROPERTIES OUTPUT_NAME plankey EXPORT_NAME static)
target_link_options(plankey_shared PRIVATE LINKER:-Bsymbolic-functions)

# The references to xxHash's dispatch are weak, and those alone take nothing from an archive.
if(PLANKEY_HAVE_XXH_DISPATCH)
  target_link_options(plankey_shared PRIVATE LINKER:-u,XXH3_128bits_dispatch)
  target_link_options(plankey_internal INTERFACE LINKER:-u,XXH3_128bits_dispatch)
endif()

# The static library gives its dependencies by name where it can: once installed, because paths on
# the build machine mean nothing, and before that, so that `-static` can choose their archives.
set(plankey_link_flags "")
list(TRANSFORM plankey_dependencies REPLACE ".+" "PLANKEY_\\0_LIBRARY" OUTPUT_VARIABLE variables)
foreach(variable IN LISTS variables plankey_beneath_crypto)
  set(path "${${variable}}")
  get_filename_component(name "${path}" NAME_WE)
  get_filename_component(folder "${path}" DIRECTORY)
  string(REGEX REPLACE "^lib" "-l" flag "${name}")
  list(APPEND plankey_link_flags ${flag})
  if(path MATCHES "\\.so$" AND folder IN_LIST CMAKE_C_IMPLICIT_LINK_DIRECTORIES)
    set(path ${flag})
  endif()
  target_link_libraries(plankey_static PRIVATE "$<BUILD_INTERFACE:${path}>"
                        $<INSTALL_INTERFACE:${flag}>)
endforeach()
target_link_libraries(plankey_static PRIVATE -pthread m)
target_link_libraries(plankey_shared PRIVATE ${targets} Threads::Threads m)

foreach(target plankey_shared plankey_static)
  target_include_directories(${target} PUBLIC $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include>
                             $<INSTALL_INTERFACE:${CMAKE_INSTALL_INCLUDEDIR}>)
endforeach()
