# The short way in: each target installs what it needs. CMakeLists.txt is the build itself.
.PHONY: all demo test wheel symbols bench-setup clean

BUILD = scripts/build.sh build -DSNUG_PYTHON=ON -USNUG_CUDA_ARCHITECTURES

all:
	scripts/setup.sh build
	$(BUILD)

# The GPU's kernels are most of the build, so without a GPU the demo leaves them out. The setting is
# then forgotten, so that a later build has them.
demo:
	scripts/setup.sh build demo
	if nvidia-smi -L >/dev/null 2>&1; then $(BUILD); else \
	    $(BUILD) -DSNUG_CUDA=OFF && sed -i '/^SNUG_CUDA:/s/=OFF/=AUTO/' build/CMakeCache.txt; fi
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
