# An environment for the nox sessions. BASE is any Debian or Ubuntu image with Python 3.11 or later and pip.
ARG BASE=python:3.11-slim-bookworm
FROM ${BASE}

RUN apt-get update \
    && apt-get install --yes --no-install-recommends pocl-opencl-icd oclgrind \
    && rm -rf /var/lib/apt/lists/*
RUN python3 -m pip install --no-cache-dir nox

WORKDIR /tensmith
ENTRYPOINT ["python3", "-m", "nox", "--envdir=/tmp/nox"]
