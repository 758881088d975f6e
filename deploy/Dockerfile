# `snug serve` on NVIDIA's CUDA 13 and cuDNN images. UNTESTED: this image has never been built.
#
#   docker build -f deploy/Dockerfile -t snug .
#   docker run --gpus all -p 127.0.0.1:8000:8000 -v /srv/models:/mnt/models:ro snug
ARG CUDA_VERSION=13.0.2

FROM nvidia/cuda:${CUDA_VERSION}-cudnn-devel-ubuntu24.04 AS build
# Ubuntu withdraws the versions that it has patched, so none is pinned.
# hadolint ignore=DL3008
RUN apt-get update \
    && DEBIAN_FRONTEND=noninteractive apt-get install -y --no-install-recommends \
        build-essential cmake ninja-build pkg-config libdnnl-dev libexif-dev \
        libjansson-dev libjpeg-dev libmicrohttpd-dev libpng-dev libunistring-dev \
        libnghttp2-dev libwebp-dev libxxhash-dev zlib1g-dev \
    && rm -rf /var/lib/apt/lists/*
WORKDIR /source
COPY . .
RUN cmake -S . -B build -G Ninja -DSNUG_CPU=ON -DSNUG_CUDA=ON \
    && cmake --build build \
    && cmake --install build --prefix /opt/snug --strip

FROM nvidia/cuda:${CUDA_VERSION}-cudnn-runtime-ubuntu24.04
# hadolint ignore=DL3008
RUN apt-get update \
    && DEBIAN_FRONTEND=noninteractive apt-get install -y --no-install-recommends \
        libdnnl3 libexif12 libgomp1 libjansson4 libjpeg8 libmicrohttpd12t64 libpng16-16t64 \
        libnghttp2-14 libunistring5 libwebp7 libwebpdemux2 zlib1g \
    && rm -rf /var/lib/apt/lists/* \
    && useradd --uid 10001 --no-create-home --shell /usr/sbin/nologin snug \
    && install -d /mnt/models \
    && install -d -o snug -g snug /var/cache/snug
COPY --from=build /opt/snug /opt/snug
ENV PATH=/opt/snug/bin:$PATH SNUG_CACHE_DIR=/var/cache/snug CUDA_CACHE_PATH=/var/cache/snug/driver
# A number, so that Kubernetes can see that it is not root.
USER 10001
EXPOSE 8000 8001
# Arguments after the image's name are further flags.
ENTRYPOINT ["snug", "serve", "/mnt/models", "--host", "0.0.0.0"]
