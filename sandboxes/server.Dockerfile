# `arlenvs serve`. Build it from the top of the repository.
FROM python:3.12-slim
COPY pyproject.toml README.md LICENSE /src/
COPY arlenvs /src/arlenvs
COPY arlenvs_train /src/arlenvs_train
COPY arlenvs_verifiers /src/arlenvs_verifiers
ARG EXTRAS=serve
RUN pip install --no-cache-dir "/src[$EXTRAS]" && rm -r /src
USER 65534:65534
ENTRYPOINT ["arlenvs", "serve"]
