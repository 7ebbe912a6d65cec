find_package(Python 3.10 REQUIRED COMPONENTS Interpreter Development.Module)
