# Writes HEADER, which defines a digest of the library's sources under ROOT.
file(GLOB_RECURSE sources ${ROOT}/src/*.c ${ROOT}/src/*.h ${ROOT}/src/*.cu ${ROOT}/src/*.cuh
     ${ROOT}/include/*.h)
set(digests "")
foreach(source ${sources})
  file(SHA256 ${source} digest)
  string(APPEND digests ${digest})
endforeach()
string(SHA256 digest "${digests}")
file(WRITE ${HEADER} "#define SN_SOURCE_DIGEST \"${digest}\"\n")
