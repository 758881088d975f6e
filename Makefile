# The short way in: each target installs what it needs. CMakeLists.txt is the build itself.
.PHONY: all demo test wheel symbols bench-setup clean

all:
	scripts/setup.sh build
	scripts/build.sh build -DSNUG_PYTHON=ON -USNUG_CUDA_ARCHITECTURES

demo: all
	scripts/setup.sh demo
	. scripts/environment.sh && python examples/demo.py --snug build/snug --folder build/demo

test:
	scripts/setup.sh build demo wheel onnxruntime test
	scripts/test.sh

wheel:
	scripts/setup.sh build wheel onnxruntime toolkit
	scripts/wheel.sh dist

symbols:
	scripts/symbols.sh --update

bench-setup: all
	scripts/setup.sh bench

clean:
	rm -rf build build-*
