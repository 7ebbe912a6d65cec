# For a build with clang's AddressSanitizer: a copy of the package that holds this build's extension,
# and the script `python`, which can load it.

execute_process(COMMAND ${CMAKE_C_COMPILER}
                        -print-file-name=libclang_rt.asan-${CMAKE_SYSTEM_PROCESSOR}.so
                OUTPUT_VARIABLE asan_runtime OUTPUT_STRIP_TRAILING_WHITESPACE)
configure_file(${CMAKE_CURRENT_LIST_DIR}/python-under-asan.in ${PROJECT_BINARY_DIR}/python @ONLY)

set(package ${PROJECT_BINARY_DIR}/package/plankey)
set_target_properties(plankey_python PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${package})
file(MAKE_DIRECTORY ${package})
file(GLOB entries CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR}/plankey plankey/*)
list(FILTER entries EXCLUDE REGEX "\\.so$|__pycache__")
foreach(entry IN LISTS entries)
  file(CREATE_LINK ${CMAKE_CURRENT_SOURCE_DIR}/plankey/${entry} ${package}/${entry} SYMBOLIC)
endforeach()
