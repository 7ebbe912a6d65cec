add_executable(greedy_planner greedy/main.c greedy/planner.c)
target_link_libraries(greedy_planner PRIVATE plankey::plankey)

add_subdirectory(consumer)
