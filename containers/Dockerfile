# From the root of the checkout: docker build -f containers/Dockerfile -t cairnfs .
FROM debian:bookworm-slim AS base
RUN apt-get update \
    && apt-get install -y --no-install-recommends bubblewrap ca-certificates fuse3 git iproute2 nftables python3 \
    && rm -rf /var/lib/apt/lists/*

FROM base AS build
RUN apt-get update \
    && apt-get install -y --no-install-recommends gcc libc6-dev libfuse3-dev pkg-config python3-dev python3-venv
COPY requirements /source/requirements
RUN python3 -m venv /opt/cairnfs \
    && /opt/cairnfs/bin/pip install --no-cache-dir --no-deps --require-hashes -r /source/requirements/build.txt \
    && /opt/cairnfs/bin/pip install --no-cache-dir --no-deps --no-build-isolation --require-hashes \
        -r /source/requirements/runtime.txt
COPY . /source
RUN /opt/cairnfs/bin/pip install --no-cache-dir --no-deps --no-build-isolation /source

FROM base
COPY --from=build /opt/cairnfs /opt/cairnfs
RUN useradd --uid 1000 --user-group --home-dir /data cairnfs && install -d -o cairnfs -g cairnfs /data
ENV PATH=/opt/cairnfs/bin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin \
    MOUNTCTL_HOME=/data/home \
    XDG_CACHE_HOME=/data/cache \
    CREDENTIALS_DIRECTORY=/run/secrets
USER 1000:1000
EXPOSE 8420
ENTRYPOINT ["mountctl"]
CMD ["serve", "--host", "0.0.0.0", "--no-link"]
