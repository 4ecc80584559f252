# The image for every node of a cluster. With PyPI's torch it can use NVIDIA GPUs.
FROM python:3.11-slim

# KubeRay's probes call wget.
RUN apt-get update && apt-get install -y --no-install-recommends wget && rm -rf /var/lib/apt/lists/*
WORKDIR /opt/flowsift
COPY . .
RUN pip install --no-cache-dir -c constraints.txt .

RUN useradd --create-home flowsift
USER flowsift
ENV RAY_USAGE_STATS_ENABLED=0 MLFLOW_DISABLE_TELEMETRY=true
# With this file, Ray's dashboard asks no cloud metadata address where it runs.
RUN echo '{}' > ~/ray_bootstrap_config.yaml
CMD ["flowsift", "--help"]
