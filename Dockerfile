ARG BASE=python:3.11-slim-bookworm

FROM ${BASE} AS build
RUN python -m venv /opt/lossflow && /opt/lossflow/bin/pip install --no-cache-dir uv
WORKDIR /build
ENV VIRTUAL_ENV=/opt/lossflow UV_NO_CACHE=1 UV_COMPILE_BYTECODE=1
# The dependencies come first, so that a change to the code does not install them again.
COPY pyproject.toml constraints.txt README.md ./
RUN /opt/lossflow/bin/uv pip install --constraint constraints.txt --requirement pyproject.toml
COPY src src
COPY flows flows
COPY tasks tasks
COPY schemas schemas
RUN /opt/lossflow/bin/uv pip install --no-deps . && /opt/lossflow/bin/pip uninstall --yes uv

FROM ${BASE}
# LightGBM links the system's OpenMP.
RUN apt-get update \
    && apt-get install --yes --no-install-recommends libgomp1 \
    && rm -rf /var/lib/apt/lists/* \
    && useradd --create-home --uid 1000 lossflow \
    && install --directory --owner lossflow --group lossflow /store /book
COPY --from=build /opt/lossflow /opt/lossflow
COPY prefect.yaml /etc/lossflow/prefect.yaml
# Numba and Prefect's UI would otherwise write beside their code, which belongs to root.
ENV PATH=/opt/lossflow/bin:$PATH \
    HOME=/home/lossflow \
    NUMBA_CACHE_DIR=/home/lossflow/.cache/numba \
    PREFECT_SERVER_UI_STATIC_DIRECTORY=/home/lossflow/.cache/prefect-ui \
    PREFECT_SERVER_UI_SHOW_PROMOTIONAL_CONTENT=false \
    DO_NOT_TRACK=1 \
    GX_ANALYTICS_ENABLED=false \
    PREFECT_CLOUD_ENABLE_ORCHESTRATION_TELEMETRY=false \
    PREFECT_SERVER_ANALYTICS_ENABLED=false \
    PREFECT_TELEMETRY_ENABLE_RESOURCE_METRICS=false \
    PYTHONUNBUFFERED=1
USER 1000:1000
WORKDIR /book
CMD ["lossflow", "--help"]
