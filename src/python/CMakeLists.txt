# plankey._core: one module on the stable ABI, which holds the library and the command.

find_package(Python 3.10 REQUIRED COMPONENTS Interpreter Development.Module)

file(GLOB_RECURSE sources CONFIGURE_DEPENDS ext/*.c)
Python_add_library(plankey_python MODULE ${sources})
set_target_properties(plankey_python PROPERTIES OUTPUT_NAME _core SUFFIX .abi3.so)
target_compile_definitions(plankey_python PRIVATE Py_LIMITED_API=0x030A0000)
target_compile_options(plankey_python PRIVATE -fno-plt) # the stable ABI takes a call for each item
target_include_directories(plankey_python PRIVATE .)
target_link_libraries(plankey_python PRIVATE plankey_command)

# Another copy of the library in the process must neither see this one nor replace its functions.
target_link_options(plankey_python PRIVATE LINKER:--exclude-libs,ALL)

if(SKBUILD)
  install(TARGETS plankey_python DESTINATION plankey)
  include(${PROJECT_SOURCE_DIR}/src/cmake/notices.cmake)
elseif(PLANKEY_SANITIZED_PYTHON)
  include(${PROJECT_SOURCE_DIR}/tests/sanitized_python.cmake)
else()
  set_target_properties(plankey_python PROPERTIES
                        LIBRARY_OUTPUT_DIRECTORY ${CMAKE_CURRENT_SOURCE_DIR}/plankey)
endif()
