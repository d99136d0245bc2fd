# From the checkout's root: docker build -f deploy/Dockerfile -t tailsift .
FROM python:3.11-slim-bookworm AS build
WORKDIR /source
COPY pyproject.toml constraints.txt README.md ./
COPY streams streams
RUN python -m venv /opt/tailsift \
 && /opt/tailsift/bin/pip install --no-cache-dir --constraint constraints.txt .

FROM python:3.11-slim-bookworm
COPY --from=build /opt/tailsift /opt/tailsift
# The kernels are compiled for the processor that the container runs on, and kept here.
ENV PATH=/opt/tailsift/bin:$PATH NUMBA_CACHE_DIR=/var/cache/tailsift
# The console's token goes in /var/lib/tailsift, where `docker exec ... tailsift search` finds it.
ENV XDG_STATE_HOME=/var/lib
RUN useradd --uid 10001 --no-create-home tailsift \
 && install --directory --owner tailsift /var/cache/tailsift \
 && install --directory --owner tailsift --mode 700 /var/lib/tailsift
# What bouncers were sent, and the challenge's secret, are there too, and must outlast the container.
VOLUME /var/lib/tailsift
USER 10001
WORKDIR /tmp
ENTRYPOINT ["tailsift"]
CMD ["worker"]
