# From the repository's root:
#   docker build -f deploy/Dockerfile -t streamagent .
#   docker build -f deploy/Dockerfile -t streamagent:cuda --build-arg TORCH_BACKEND=cu132 .
# PyTorch's CUDA wheels carry their own libraries, so both builds have the same base.
FROM python:3.11-slim AS build
ARG TORCH_BACKEND=cpu
RUN pip install --no-cache-dir uv==0.14.0 && uv venv /opt/streamagent
ENV VIRTUAL_ENV=/opt/streamagent UV_COMPILE_BYTECODE=1 UV_NO_CACHE=1
WORKDIR /src
COPY pyproject.toml constraints.txt ./
# Each build of torch pins its own CUDA libraries.
RUN grep -Ev '^(cuda|nvidia)-' constraints.txt >pins.txt \
    && uv pip install --torch-backend "$TORCH_BACKEND" -c pins.txt -r pyproject.toml
COPY README.md ./
COPY streamagent streamagent
RUN uv pip install --no-deps .

FROM python:3.11-slim
RUN groupadd --gid 10001 streamagent \
    && useradd --uid 10001 --gid 10001 --no-create-home --home-dir /tmp streamagent \
    && install -d -o streamagent -g streamagent /var/lib/streamagent
COPY --from=build /opt/streamagent /opt/streamagent
ENV PATH=/opt/streamagent/bin:$PATH
USER 10001:10001
WORKDIR /var/lib/streamagent
EXPOSE 9464
HEALTHCHECK --start-period=60s \
    CMD ["python", "-c", "import urllib.request as r; r.urlopen('http://127.0.0.1:9464/-/ready')"]
ENTRYPOINT ["streamagent"]
CMD ["run", "-c", "/etc/streamagent/config.yaml", "--set", "http.host=0.0.0.0"]
