# One image for the head, CPU nodes and GPU nodes. From the root of a checkout:
#
#   docker build --file deploy/Dockerfile --tag selfplay:0.2.0 .
#
# torch's Linux wheel brings its own CUDA libraries, so a GPU node needs only NVIDIA's driver and
# container toolkit. The libraries are CUDA 13's: docs/guides/gpu.md says what that needs.
FROM python:3.11-slim-bookworm

# Each node compiles the network's C passes for its own processor. KubeRay's probes use wget.
RUN apt-get update \
    && apt-get install --yes --no-install-recommends gcc libc6-dev wget \
    && rm -rf /var/lib/apt/lists/*

# The large wheels have a layer of their own, which a change to the code leaves alone. Ray's
# `default` extra is the job server and the dashboard agent. There is no virtual environment,
# because KubeRay may start Ray from a login shell, which resets PATH.
COPY constraints.txt /opt/constraints.txt
RUN pip install --no-cache-dir --constraint /opt/constraints.txt mlflow numba "ray[default]" torch

COPY . /opt/selfplay
RUN pip install --no-cache-dir --constraint /opt/constraints.txt /opt/selfplay

# Without that file in its home, Ray's head asks the clouds' metadata addresses where it is.
RUN useradd --create-home --uid 1000 --user-group selfplay \
    && echo "{}" > /home/selfplay/ray_bootstrap_config.yaml \
    && install --directory --owner selfplay --group selfplay /data

ENV HOME=/home/selfplay \
    PYTHONUNBUFFERED=1 \
    RAY_USAGE_STATS_ENABLED=0 \
    RAY_USAGE_STATS_REPORT_URL=disabled \
    RAY_ENABLE_UV_RUN_RUNTIME_ENV=0 \
    MLFLOW_DISABLE_TELEMETRY=true \
    MLFLOW_MODEL_CATALOG_URI="" \
    MLFLOW_SERVER_ENABLE_JOB_EXECUTION=false

# GKE mounts NVIDIA's driver here, and tells neither the linker nor the shell. Without the
# libraries, Ray and torch find no GPU.
ENV LD_LIBRARY_PATH=/usr/local/nvidia/lib64 \
    PATH=$PATH:/usr/local/nvidia/bin

# By number, so that Kubernetes can tell that it is not root.
USER 1000:1000
WORKDIR /data
CMD ["selfplay", "--help"]
