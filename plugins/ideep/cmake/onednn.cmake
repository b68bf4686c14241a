# Finds oneDNN 3: the one that dnnl_ROOT names, else Intel's wheel, else any that CMake knows.
# Defines the target DNNL::dnnl, and onednn_rpath, where the extension looks for the library.

if(NOT dnnl_ROOT AND NOT DEFINED ENV{dnnl_ROOT})
  execute_process(
    COMMAND "${Python_EXECUTABLE}" -c [[
from importlib.metadata import files
config = next(f for f in files("onednn-devel-cpu-gomp") if f.name == "dnnl-config.cmake")
print(config.locate().resolve().parent)
]]
    OUTPUT_VARIABLE wheel_config OUTPUT_STRIP_TRAILING_WHITESPACE ERROR_QUIET)
endif()

find_package(dnnl CONFIG QUIET HINTS ${wheel_config})
if(NOT dnnl_FOUND OR NOT dnnl_VERSION_MAJOR EQUAL 3)
  message(FATAL_ERROR
    "kusari-ideep needs oneDNN 3, and Intel's wheels exist only for x86-64 Linux. Install oneDNN "
    "and set dnnl_ROOT to its prefix, or use Kusari without this plugin.")
endif()
if(NOT DNNL_CPU_THREADING_RUNTIME STREQUAL "OMP")
  message(WARNING "This oneDNN does not use OpenMP, so its threads will compete with the plugin's.")
endif()

if(wheel_config)
  # The build's copy of the wheel may be temporary. The installed one is in the environment's lib/.
  set(onednn_rpath "$ORIGIN/../../..")
else()
  get_target_property(library DNNL::dnnl LOCATION)
  get_filename_component(onednn_rpath "${library}" DIRECTORY)
endif()
