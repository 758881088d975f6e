# The short way in: each target installs what it needs. CMakeLists.txt is the build itself.
.PHONY: all demo test bench-setup clean

all:
	scripts/setup.sh build
	scripts/build.sh build -DSNUG_PYTHON=ON -USNUG_CUDA_ARCHITECTURES

demo: all
	scripts/setup.sh demo
	. scripts/environment.sh && python examples/demo.py --snug build/snug --folder build/demo

test:
	scripts/setup.sh build demo test
	scripts/test.sh

bench-setup: all
	scripts/setup.sh bench

clean:
	rm -rf build build-*
