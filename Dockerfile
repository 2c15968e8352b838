# Any image with glibc, GNU coreutils, Python 3.11 or later and pip. NVIDIA's library needs glibc, so Alpine will not do.
ARG BASE_IMAGE=docker.io/library/python:3.13-slim

FROM ${BASE_IMAGE} AS build
ENV PIP_NO_CACHE_DIR=1 PIP_DISABLE_PIP_VERSION_CHECK=1
WORKDIR /src
COPY requirements/build.lock requirements/runtime.lock ./
RUN python -m venv /opt/build \
 && python -m venv --without-pip /opt/memslope \
 && /opt/build/bin/pip install --quiet --require-hashes -r build.lock \
 && /opt/build/bin/pip --python /opt/memslope/bin/python install --quiet --no-compile --require-hashes -r runtime.lock \
 && rm -rf /opt/memslope/lib/python*/site-packages/kubernetes/aio
COPY pyproject.toml README.md LICENSE ./
COPY exporter exporter
RUN /opt/build/bin/hatchling build --target wheel \
 && /opt/build/bin/pip --python /opt/memslope/bin/python install --quiet --no-deps dist/*.whl \
 && cp -R exporter/memslope/probe /opt/memslope/probe \
 && chmod -R a+rX /opt/memslope
# A job sees its sidecar's processes. Under this name, its `pkill -f python` does not end them.
RUN ln -s python /opt/memslope/bin/memslope-exe && sed -i '1s|/python$|/memslope-exe|' /opt/memslope/bin/memslope

FROM ${BASE_IMAGE}
LABEL org.opencontainers.image.title="memslope" \
      org.opencontainers.image.description="Finds memory leaks in training jobs before they kill the job" \
      org.opencontainers.image.licenses="Apache-2.0"
COPY --from=build /opt/memslope /opt/memslope
ENV PATH=/opt/memslope/bin:$PATH
# Nothing can cache bytecode on a read-only file system, so compile what is imported, and no more.
RUN python -c "import memslope.cli.main, memslope.cli.agent, memslope.collectors.gpu.vendors._nvml_helper" \
 && python -c "from memslope.collectors.gpu.registry import all_backends; all_backends()" \
 && python -c "import memslope.cli.injector, memslope.cli.controller, memslope.kube.node.monitor" \
 && env --block-signal=TERM memslope --version \
 && echo "memslope:x:65532:65532::/nonexistent:/usr/sbin/nologin" >>/etc/passwd \
 && echo "memslope:x:65532:" >>/etc/group
USER 65532:65532
EXPOSE 9847
ENTRYPOINT ["memslope"]
CMD ["agent"]
