# The command, as a library that the executable and the Python extension share. Only those two read
# models' files.

file(GLOB sources CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/src/cli/*.c
     ${PROJECT_SOURCE_DIR}/src/model/*.c)
list(FILTER sources EXCLUDE REGEX "/main\\.c$")
add_library(plankey_command STATIC ${sources})
target_link_libraries(plankey_command PUBLIC plankey_static plankey_internal)

if(PLANKEY_CLI)
  add_executable(plankey_cli src/cli/main.c)
  set_target_properties(plankey_cli PROPERTIES OUTPUT_NAME plankey)
  target_link_libraries(plankey_cli PRIVATE plankey_command)
endif()
