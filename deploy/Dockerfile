# From the top of the repository: docker build -f deploy/Dockerfile -t clicksift .

FROM python:3.15.1-slim-trixie AS base
# numba keys its cache by CPU. Generic kernels fit any machine of the image's architecture.
ENV PATH=/opt/clicksift/bin:$PATH \
    NUMBA_CPU_NAME=generic \
    NUMBA_CACHE_DIR=/tmp/clicksift-kernels

FROM base AS build
WORKDIR /src
COPY . .
RUN python -m venv /opt/clicksift \
    && pip install --no-cache-dir --constraint constraints.txt '.[crawl,clusters]'
RUN NUMBA_CACHE_DIR=/opt/clicksift/kernels sh deploy/image/compile-kernels.sh \
    && install deploy/image/entrypoint.sh /opt/clicksift/bin/entrypoint \
    && chmod -R a+rX /opt/clicksift

FROM base
RUN useradd --uid 10001 --user-group --no-create-home --shell /usr/sbin/nologin clicksift \
    && install -d -o 10001 -g 10001 /var/lib/clicksift /logs
COPY --from=build /opt/clicksift /opt/clicksift
USER 10001:10001
WORKDIR /var/lib/clicksift
EXPOSE 9477
ENTRYPOINT ["entrypoint"]
CMD ["--help"]
