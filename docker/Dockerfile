# An environment for the nox sessions. BASE is any image with Python 3.11 or later and pip.
ARG BASE=python:3.11-slim
FROM ${BASE}

RUN python3 -m pip install --no-cache-dir nox

WORKDIR /tensmith
ENTRYPOINT ["python3", "-m", "nox", "--envdir=/tmp/nox"]
