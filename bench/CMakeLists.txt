add_executable(bench_planner planner.c)
target_include_directories(bench_planner PRIVATE ${PROJECT_SOURCE_DIR}/src)
target_link_libraries(bench_planner PRIVATE snug_static m)

add_executable(bench_planning planning.c)
target_include_directories(bench_planning PRIVATE ${PROJECT_SOURCE_DIR}/src)
target_link_libraries(bench_planning PRIVATE snug_static m)
